//! What runs in the cluster: render, try, record, apply, wait, prune. `docs/addons.md` has the rules.

pub mod api_clients;
pub mod catalogue;
mod consent;
mod context;
mod converge;
mod diff;
mod documents;
pub mod helm;
pub mod helm_binary;
pub mod images;
pub mod needs;
pub mod object;
pub mod offline;
mod order;
mod ownership;
mod patch;
mod pods;
mod prune;
mod ready;
pub mod record;
pub mod release_name;
mod render;
pub mod retry;
mod review;
mod set;
mod settle;
pub mod status;
#[cfg(test)]
mod tests;

use crate::base::event::Failure;
use crate::base::problem::Problems;
use crate::cluster::api::Api;

pub use context::{Context, ControlPlane};
pub use converge::{Pass, Report};
pub use object::{Id, Object};
pub use ownership::Claims;
pub use record::{Entry, Record, State};
pub use render::{Part, Rendered, Upstream};
pub use review::creation;

/// Every object's failure, so that one run reports them all.
#[derive(Clone, Debug, Default)]
pub struct Faults(pub Vec<Failure>);

impl Faults {
    /// The value of `result`, or `None` with its faults noted here.
    pub fn take<T>(&mut self, result: Result<T, impl Into<Self>>) -> Option<T> {
        result.map_err(|found| self.0.extend(found.into().0)).ok()
    }

    /// `value`, if nothing was found.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() {
            Ok(value)
        } else {
            Err(self)
        }
    }
}

impl From<Failure> for Faults {
    fn from(failure: Failure) -> Self {
        Self(vec![failure])
    }
}

impl From<Problems> for Faults {
    fn from(problems: Problems) -> Self {
        Self(problems.0.into_iter().map(Failure::from).collect())
    }
}

/// Runs `requests` side by side, but only a few of all addons' at once. They must not nest.
async fn together<F: Future>(api: &Api, requests: Vec<F>) -> Vec<F::Output> {
    let mut queued = Vec::new();
    for request in requests {
        queued.push(api.in_turn(request));
    }
    futures::future::join_all(queued).await
}
