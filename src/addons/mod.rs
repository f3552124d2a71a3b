//! What runs in the cluster: render, try, record, apply, wait, prune. `docs/addons.md` has the rules.

pub(crate) mod api_clients;
pub mod catalogue;
mod consent;
mod context;
mod converge;
mod definition;
mod diff;
mod documents;
pub(crate) mod helm;
pub mod helm_binary;
pub(crate) mod images;
mod managed_fields;
pub mod needs;
mod object;
pub(crate) mod offline;
mod order;
mod ownership;
mod patch;
pub(crate) mod plain_http;
pub(crate) mod pods;
pub(crate) mod previous;
mod prune;
mod ready;
mod record;
pub(crate) mod release_name;
mod render;
mod retry;
mod review;
mod set;
mod settle;
pub(crate) mod status;
#[cfg(test)]
mod tests;
pub(crate) mod versions;

use crate::base::event::Failure;
use crate::base::problem::Problems;
use crate::cluster::api::Api;

pub use context::Context;
pub(crate) use context::ControlPlane;
pub use converge::{Pass, Report};
pub(crate) use object::{Id, Object};
pub use ownership::Claims;
pub(crate) use record::Entry;
pub use record::Record;
pub use render::Rendered;
pub(crate) use render::{Part, Upstream};
pub(crate) use review::creation;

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
