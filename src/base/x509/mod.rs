//! Certificates and keys, apart from what a cluster does with them.

mod ca;
pub(crate) mod details;
mod key_type;
pub(crate) mod pem;
pub(crate) mod profile;

pub use ca::Ca;
pub(crate) use ca::Pair;
pub(crate) use key_type::KeyType;

pub(crate) use details::Details;

pub use profile::Profile;
