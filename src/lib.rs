//! Builds and runs Kubernetes clusters over SSH. `docs/architecture.md` describes the layers.

pub mod addons;
pub mod ansible;
pub mod artifacts;
pub mod base;
pub mod cli;
pub mod cluster;
mod commands;
pub mod config;
pub mod host;
pub mod ssh;
pub mod steps;
