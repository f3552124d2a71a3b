//! Modules that use the network as the host sees it, or wait for the host.

mod connect;
pub mod get_url;
pub mod http;
pub mod reboot;
pub mod uri;
pub mod wait_for;
