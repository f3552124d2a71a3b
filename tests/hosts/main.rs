//! Tests on the lab's hosts. They need root, so each is ignored until `make test` asks for it.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod interruptions;
mod lab;

mod addons;
pub mod addons_objects;
pub mod airgap;
mod api_server;
mod artifact;
mod bad_days;
mod catalogue;
mod catalogue_upstream;
mod certs;
mod certs_mishaps;
mod certs_renewal;
mod certs_rotation;
pub mod cluster;
pub mod crashes;
mod dead_ends;
mod distributions;
mod drift;
mod etcd;
mod etcd_quorum;
mod helm;
mod import;
mod install;
mod lab_hosts;
mod lifecycle;
mod lifecycle_quorum;
pub mod mirror;
mod modules;
mod networks;
mod networks_upstream;
mod nodes;
mod nodes_crashes;
pub mod nodes_witness;
mod play;
mod preflight;
mod reconfigure;
mod reconfigure_servers;
mod released;
mod role;
#[path = "../local/role_bench.rs"]
pub mod role_bench;
mod runtimes;
mod ssh;
pub mod traffic;
pub mod twins;
mod updates;
pub mod upgrade;
mod upstream;
pub mod upstream_servers;
mod used_hosts;
mod verify;
mod vms;
