//! Backups on the operator's side.

pub(crate) mod automatic;
pub(crate) mod find;
pub(crate) mod take;
