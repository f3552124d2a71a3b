//! Certificates, in kubeadm's layout and with kubeadm's subjects.
//!
//! Keys are read from the hosts or made in memory. They never touch the operator's disk.

mod authority;
pub mod encryption;
mod inspect;
mod key_type;
pub mod kubeconfig;
mod leaf;
mod leaves;
pub mod pem;
mod rotation;
pub mod secrets;
pub mod stamp;
mod succession;
mod trust;

pub use authority::{Authority, Pair};
pub use inspect::{Details, Renewal};
pub use key_type::KeyType;
pub use leaf::{Leaf, Leaves, kubelet_names};
pub use leaves::{Profile, control_plane_files, etcd_files, kubelet_client, kubelet_file};
pub use rotation::{Part, Rotation, Stage};
pub use trust::{SIGNER_FILE, Trust};

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    let algorithm = &aws_lc_rs::digest::SHA256;
    hex::encode(aws_lc_rs::digest::digest(algorithm, bytes.as_ref()))
}

/// `length` random characters from `0-9a-v`.
pub fn random_name(length: usize) -> Result<String, crate::event::Failure> {
    let mut bytes = vec![0; length];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| crate::event::Failure::new("the system gave no random numbers"))?;
    let digit = |byte: &u8| char::from_digit(u32::from(byte % 32), 32);
    Ok(bytes.iter().filter_map(digit).collect())
}

/// A short hash that tells one content from another.
pub fn revision(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes).chars().take(16).collect()
}
