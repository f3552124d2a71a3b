//! The CNI plugin and kube-proxy, and the checks that pods can reach each other.

pub(crate) mod obstacle;
pub(crate) mod plugin;
pub(crate) mod policy;
pub(crate) mod probe;
pub(crate) mod proof;
pub(crate) mod proxy;
pub(crate) mod verified;
