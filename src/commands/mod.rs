//! One module for each command. A command that changes hosts is a list of steps.

pub mod apply;
pub mod backup;
pub mod bundle;
pub mod certs;
pub mod etcd_defrag;
pub mod etcd_status;
pub mod kubeconfig;
pub mod node;
pub mod reset;
pub mod restore;
pub mod status;
pub mod updates;
pub mod upgrade;
pub mod verify;
