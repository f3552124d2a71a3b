//! Modules that use the network as the host sees it, or wait for the host.

mod connect;
pub(crate) mod get_url;
pub(crate) mod http;
pub(crate) mod reboot;
pub(crate) mod uri;
pub(crate) mod wait_for;
