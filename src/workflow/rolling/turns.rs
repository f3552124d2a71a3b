//! Whose turn it is to be disturbed.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::quorum;
use super::transaction::{Canary, Done, Host};
use crate::event::Failure;
use crate::graph::{Graph, Pool};
use crate::health::Component;
use crate::health::quorum::Outage;
use crate::roster::Member;
use crate::spec::Cluster;
use crate::workflow::run::Site;

/// How long a host in its turn waits for the others to be fit to carry the cluster without it.
const QUORUM_LIMIT: Duration = Duration::from_secs(60);

pub struct Turns {
    /// Control plane and etcd hosts: one at a time.
    pub keepers: Pool,
    pub workers: Pool,
    /// By change: whether a host has come through it. Until then, hosts go singly.
    proven: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<bool>>>>,
    /// A change has failed, so no other host may start one.
    pub halted: CancellationToken,
}

impl Turns {
    pub fn new(cluster: &Cluster, graph: &mut Graph) -> Self {
        let workers = cluster
            .machines
            .iter()
            .filter(|machine| !machine.control_plane && !machine.etcd)
            .count();
        Self {
            keepers: graph.pool("control plane and etcd", 1),
            workers: graph.pool("workers", cluster.max_unavailable.of(workers)),
            proven: Mutex::default(),
            halted: CancellationToken::new(),
        }
    }

    pub fn pool_of(&self, member: &Member) -> &Pool {
        match member.is_keeper() {
            true => &self.keepers,
            false => &self.workers,
        }
    }

    fn refuse_if_halted(&self) -> Result<(), Failure> {
        match self.halted.is_cancelled() {
            true => Err(Failure::stopped("a change failed on another host")),
            false => Ok(()),
        }
    }
}

impl Site {
    /// Waits until the other hosts can carry the cluster while these components restart.
    pub async fn await_quorum(&self, without: &[Component]) -> Result<(), Failure> {
        let (outage, limit) = (Outage::Restart(without), QUORUM_LIMIT.min(self.timeout()));
        let spared = quorum::check(&self.view, &[], outage, limit, |quorum| {
            quorum.may_spare(&self.here.member.name, outage)
        });
        self.step.without_fork(Box::pin(spared)).await
    }
}

impl Host for Site {
    fn queue<'a>(&'a self, name: &'a str) -> Done<'a, Option<Canary>> {
        Box::pin(async move {
            let turns = &self.run.turns;
            self.step.hold(turns.pool_of(&self.here.member)).await?;
            let proven = {
                let mut all = turns.proven.lock().unwrap_or_else(PoisonError::into_inner);
                all.entry(name.to_owned()).or_default().clone()
            };
            let proven = self.step.without_fork(proven.lock_owned()).await;
            turns.refuse_if_halted()?;
            Ok((!*proven).then_some(proven))
        })
    }

    fn check_quorum<'a>(&'a self, without: &'a [Component]) -> Done<'a> {
        Box::pin(async move {
            self.await_quorum(without).await?;
            // The host that it waited for may have come back by undoing this very change.
            self.run.turns.refuse_if_halted()
        })
    }

    fn verify<'a>(&'a self, components: &'a [Component]) -> Done<'a> {
        Box::pin(async move {
            self.step.progress("checking health");
            let health = self.view.health(&self.here);
            let proven = Box::pin(health.prove(components, self.timeout()));
            self.step.without_fork(proven).await
        })
    }

    fn halt(&self) {
        self.run.turns.halted.cancel();
    }
}
