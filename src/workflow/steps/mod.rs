//! The work of each step. The order is in the workflows that use them.

pub mod access;
pub mod addon;
pub mod checks;
pub mod control_plane;
mod cri_o;
mod drain;
pub mod encryption;
pub mod etcd;
pub mod etcd_quorum;
pub mod host;
pub mod join;
pub mod kube_vip;
pub mod misplaced;
pub mod pod_network;
pub mod prepare;
pub mod proxy;
pub mod registries;
pub mod runtime;
pub mod services;
pub mod supply;
pub mod tools;
pub mod verify;
