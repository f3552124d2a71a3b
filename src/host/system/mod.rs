//! What a host's operating system must be given, decided from the cluster's file and the survey.

pub mod firewall;
pub mod firewalld;
pub mod node;
pub mod packages;
pub mod proxy;
pub mod ufw;
