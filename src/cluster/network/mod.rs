//! The CNI plugin and kube-proxy, and the checks that pods can reach each other.

pub mod obstacle;
pub mod plugin;
pub mod probe;
pub mod proof;
pub mod proxy;
pub mod verified;
