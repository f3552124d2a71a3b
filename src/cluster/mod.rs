//! Kubernetes and etcd. Decisions are pure functions of what was observed.

pub(crate) mod admission;
pub mod api;
pub mod backup;
pub(crate) mod ca_readers;
pub(crate) mod drain;
pub(crate) mod etcd;
pub(crate) mod hardening;
pub(crate) mod health;
pub(crate) mod kubeadm;
pub(crate) mod network;
pub(crate) mod node;
pub(crate) mod objects;
pub mod pki;
pub(crate) mod preflight;
pub(crate) mod rollout;
pub(crate) mod upgrade;
