//! Tests that need neither root nor the lab.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod ad_hoc;
mod bundle;
mod cli;
mod cli_run;
mod host_keys;
mod import;
mod import_shared;
mod init;
mod inventory;
mod inventory_ansible;
mod jinja;
mod layers;
mod limits;
mod module_metadata;
mod module_paths;
mod package;
mod play;
pub mod role_bench;
mod role_keywords;
mod role_load;
mod role_run;
mod secrets;
mod ssh;
mod ssh_config;
mod ssh_keys;
mod ssh_login;
mod ssh_network;
mod ssh_restrictions;
pub mod sshd;
mod suite;
mod timings;
