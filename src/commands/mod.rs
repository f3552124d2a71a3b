//! One module for each command. A command that changes hosts is a list of steps.

pub(crate) mod apply;
pub(crate) mod bundle;
pub(crate) mod certs;
pub(crate) mod diagnose;
pub(crate) mod etcd_defrag;
pub(crate) mod etcd_status;
pub(crate) mod kubeconfig;
pub(crate) mod node;
pub(crate) mod proxy;
pub(crate) mod reset;
pub(crate) mod restore;
pub(crate) mod rollback;
pub(crate) mod status;
pub(crate) mod updates;
pub(crate) mod upgrade;
pub(crate) mod verify;
