//! Kubernetes and etcd. Decisions are pure functions of what was observed.

pub mod admission;
pub mod api;
pub mod backup;
pub mod drain;
pub mod etcd;
pub mod health;
pub mod kubeadm;
pub mod network;
pub mod node;
pub mod pki;
pub mod preflight;
pub mod rollout;
pub mod upgrade;
