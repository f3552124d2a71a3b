//! Keeps a template that runs into a limit from using a whole allowance again on every host.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;

use super::Error;
use super::budget::ALLOWANCE;
use crate::base::lock;

/// Always left, so that a host on which the template is cheap still gets its result.
const MIN_ALLOWANCE: usize = 1 << 20;

struct Overrun {
    spent: usize,
    /// Of the first evaluation, which had the whole allowance and so names the real cause.
    error: Error,
}

/// By a hash of what was evaluated and where it is written.
#[derive(Default)]
pub(crate) struct Overruns(Mutex<HashMap<u64, Overrun>>);

impl Overruns {
    /// What is left for `subject` after its evaluations that ended at a limit.
    pub(crate) fn allowance(&self, subject: impl Hash) -> usize {
        let all = lock(&self.0);
        let key = (!all.is_empty()).then(|| all.hasher().hash_one(subject));
        let spent = key.and_then(|key| all.get(&key)).map_or(0, |old| old.spent);
        ALLOWANCE.saturating_sub(spent).max(MIN_ALLOWANCE)
    }

    /// Notes an evaluation that ended at a limit, and gives the error to report.
    pub(crate) fn note(&self, subject: impl Hash, spent: usize, error: Error) -> Error {
        let mut all = lock(&self.0);
        let key = all.hasher().hash_one(subject);
        let overrun = all.entry(key).or_insert(Overrun { spent: 0, error });
        overrun.spent = overrun.spent.saturating_add(spent);
        overrun.error.clone()
    }
}
