//! Tests that need neither root nor the lab.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod ssh;
pub mod sshd;
