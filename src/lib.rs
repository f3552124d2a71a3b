//! Builds and runs Kubernetes clusters over SSH. `docs/architecture.md` describes the layers.

#[macro_use]
pub mod base;

pub mod addons;
pub mod ansible;
pub mod artifacts;
pub mod cli;
pub mod cluster;
mod commands;
pub mod config;
pub mod host;
pub mod ssh;
pub mod steps;
