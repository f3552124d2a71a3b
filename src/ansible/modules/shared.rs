//! One set of observations for several roles that look at a host together and change nothing.

use std::sync::Mutex;

use super::{Batch, Observed, Query};
use crate::base::lock;
use crate::ssh::{self, Host, User};

/// Probes as root. Queries that arrive while others are in flight go out as one batch.
#[derive(Default)]
pub struct SharedProbes {
    waiting: Mutex<Vec<Query>>,
    seen: tokio::sync::Mutex<Observed>,
}

impl SharedProbes {
    /// Adds to `observed` those answers to `queries` that the host gave.
    pub(crate) async fn observe(
        &self,
        host: &Host,
        queries: &[Query],
        observed: &mut Observed,
    ) -> Result<(), ssh::Error> {
        lock(&self.waiting).extend_from_slice(queries);
        let mut seen = self.seen.lock().await;
        if !queries.iter().all(|query| seen.knows(query)) {
            let all = std::mem::take(&mut *lock(&self.waiting));
            let batch = Batch::new(all.into_iter().filter(|query| !seen.knows(query)));
            let outputs = host.probe(&User::Root, &batch.scripts()).await?;
            batch.record(&outputs, &mut seen);
        }
        for (query, answer) in queries.iter().filter_map(|q| seen.answers.get_key_value(q)) {
            let entry = observed.answers.entry(query.clone());
            entry.or_insert_with(|| answer.clone());
        }
        Ok(())
    }
}
