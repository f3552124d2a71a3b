//! Certificates, in kubeadm's layout and with kubeadm's subjects.
//!
//! Keys are read from the hosts or made in memory. They never touch the operator's disk.

pub(crate) mod encryption;
mod exposure;
mod inspect;
pub mod kubeconfig;
mod leaf;
mod leaves;
mod new_keys;
mod rotation;
pub(crate) mod secrets;
pub(crate) mod stamp;
mod trust;

pub(crate) use exposure::rotate_command;
pub(crate) use inspect::Renewal;
pub(crate) use leaf::{Leaf, Leaves, kubelet_names};
pub(crate) use leaves::{control_plane_files, etcd_files, kubelet_file};
pub(crate) use rotation::{Part, Rotation, Stage};
pub(crate) use trust::{SIGNER_FILE, Trust};
