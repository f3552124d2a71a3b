//! The cluster's addresses: the API's, DNS's, and each node's block of pod addresses.

pub mod obstacle;
pub mod plugin;
pub mod probe;
pub mod proof;
pub mod proxy;
pub mod verified;
