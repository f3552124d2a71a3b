//! The work of an upgrade's steps.

pub(crate) mod check;
mod gates;
mod look;
pub(crate) mod moves;
pub(crate) mod plan;
pub(crate) mod prune;
pub(crate) mod rollback;
pub(crate) mod verify;

use super::backup::automatic::Automatic;
use crate::cluster::drain;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// Leaves the workers as they are.
    pub control_plane_only: bool,
    pub backup: Option<Automatic>,
    pub keep_certificates: bool,
    pub allow_removed_apis: bool,
    pub drain: drain::Policy,
}
