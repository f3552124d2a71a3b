//! One host: what is found on it, what is recorded there, and how its system is prepared and cleaned.

pub mod bridge;
pub mod clean;
pub mod files;
pub mod installed;
pub mod lock;
pub mod membership;
pub mod survey;
pub mod system;
