//! One host: what is found on it, what is recorded there, and how its system is prepared and cleaned.

pub(crate) mod bridge;
pub(crate) mod clean;
pub(crate) mod data_dir;
pub mod files;
pub mod installed;
pub(crate) mod lock;
pub(crate) mod member_lists;
pub mod membership;
pub(crate) mod survey;
pub(crate) mod system;
