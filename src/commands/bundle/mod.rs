//! `bundle create`, `list` and `push`. None of them touches a host.

mod addons;
pub(crate) mod create;
mod helm;
mod images;
pub(crate) mod list;
pub(crate) mod push;
mod releases;
mod route;

use crate::artifacts::download::Progress;
use crate::base::problem::Problem;

/// Where a bundle command reports what it does.
#[derive(Clone, Copy)]
pub(crate) struct Callbacks<'a> {
    /// A line that stays.
    pub note: Progress<'a>,
    pub progress: Progress<'a>,
    pub warn: &'a (dyn Fn(Problem) + Sync),
}
