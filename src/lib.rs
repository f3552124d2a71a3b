//! Builds and runs Kubernetes clusters over SSH. `docs/architecture.md` describes the layers.

pub mod addon;
pub mod ansible_cfg;
pub mod api;
pub mod backup;
pub mod clean;
pub mod download;
pub mod drain;
pub mod etcd;
pub mod health;
pub mod held;
pub mod installed;
pub mod kubeadm;
pub mod kubespray;
pub mod layout;
pub mod lock;
pub mod network;
pub mod node;
pub mod pins;
pub mod pki;
pub mod preflight;
pub mod program;
pub mod roster;
pub mod survey;
pub mod table;
pub mod upgrade;
pub mod vault;
pub mod wait;
pub mod workflow;

pub mod artifact;

pub mod cli;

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
