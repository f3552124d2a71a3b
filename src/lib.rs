//! Builds and runs Kubernetes clusters over SSH. `docs/architecture.md` describes the layers.

pub mod artifact;

pub mod event;

pub mod inventory;

pub mod graph;

pub mod problem;

pub mod release;

pub mod report;

pub mod resource;

pub mod role;

pub mod secret;

pub mod shell;

pub mod spec;

pub mod template;

pub mod yaml;

pub mod ssh;
