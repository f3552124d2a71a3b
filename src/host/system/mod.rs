//! What a host's operating system must be given, decided from the cluster's file and the survey.

pub(crate) mod firewall;
pub(crate) mod firewalld;
pub(crate) mod forwarding;
pub(crate) mod node;
pub(crate) mod ntp;
pub(crate) mod packages;
pub(crate) mod proxy;
pub(crate) mod ufw;
pub(crate) mod updates;
