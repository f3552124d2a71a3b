//! Certificates and keys, apart from what a cluster does with them.

pub mod ca;
pub mod details;
pub mod key_type;
pub mod pem;
pub mod profile;

pub use ca::{Ca, Pair};
pub use key_type::KeyType;

pub use details::Details;

pub use profile::Profile;
