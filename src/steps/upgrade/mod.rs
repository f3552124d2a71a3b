//! The work of an upgrade's steps.

pub mod check;
pub mod gates;
pub mod look;
pub mod moves;
pub mod plan;
pub mod verify;

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Request {
    /// Leaves the workers as they are.
    pub control_plane_only: bool,
    pub keep_certificates: bool,
    pub allow_removed_apis: bool,
    pub drain_limit: Duration,
}
