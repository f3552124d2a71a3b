//! Certificates, in kubeadm's layout and with kubeadm's subjects.
//!
//! Keys are read from the hosts or made in memory. They never touch the operator's disk.

pub mod encryption;
mod inspect;
pub mod kubeconfig;
mod leaf;
mod leaves;
mod new_keys;
mod rotation;
pub mod secrets;
pub mod stamp;
mod trust;

pub use inspect::Renewal;
pub use leaf::{Leaf, Leaves, kubelet_names};
pub use leaves::{control_plane_files, etcd_files, kubelet_file};
pub use rotation::{Part, Rotation, Stage};
pub use trust::{SIGNER_FILE, Trust};
