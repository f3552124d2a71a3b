//! The `linear` strategy: the hosts of a batch go through the tasks together.
//!
//! Every task has a position, ordered as the tasks are. A host reports the position that it has
//! reached and waits until no other is at an earlier one. The earliest host therefore never waits.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;

use super::Controller;
use crate::ansible::template::{Layer, Rank, Vars};
use crate::base::graph::Step;

pub(crate) type Position = Vec<u64>;

/// Part of a position. Hosts may get different files from one include, whose tasks must not count
/// as the same.
pub(crate) fn branch_id(key: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
}

/// What hosts learn of each other between two tasks.
#[derive(Clone, Debug)]
pub(crate) struct BatchStatus {
    /// The first of the hosts that are at this task.
    pub leader: usize,
    /// Failures under `any_errors_fatal` or `run_once`, which fail every host.
    pub fatal_errors: u64,
    /// Commands that have run. One may change any host.
    pub commands: u64,
    /// `end_batch` or `end_play`.
    pub is_over: bool,
    pub too_many_failed: bool,
    /// `ansible_play_hosts` and its like, shared by all hosts.
    pub variables: Layer,
}

/// The hosts of a play, and the batch of them that runs now.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlayHosts {
    /// Shared, since `serial: 1` makes a batch of each host.
    pub all: Arc<[String]>,
    pub batch: Vec<String>,
    /// `strategy: free`: no host waits for another.
    pub is_free: bool,
    pub max_fail_percentage: Option<f64>,
}

struct State {
    positions: Vec<Option<Position>>,
    hosts_at: BTreeMap<Position, BTreeSet<usize>>,
    failed: BTreeSet<usize>,
    latest: BatchStatus,
    /// `latest` as it was when the last host came to the present task, so that all see the same.
    snapshot: BatchStatus,
}

struct Lockstep {
    controller: Arc<Controller>,
    play_hosts: PlayHosts,
    state: watch::Sender<State>,
}

/// One host of a running batch. Dropping it lets the others go on without the host.
pub struct BatchHost {
    lockstep: Arc<Lockstep>,
    index: usize,
    name: String,
}

impl PlayHosts {
    pub(crate) fn variables(&self, controller: &Controller) -> Layer {
        let batch: Value = controller.without_failed(&self.batch).into();
        let active: Value = controller.without_failed(&self.all).into();
        let vars = [
            ("ansible_play_hosts", active),
            ("ansible_play_hosts_all", self.all.to_vec().into()),
            ("ansible_play_batch", batch.clone()),
            ("play_hosts", batch),
        ];
        let vars = Vars::from_iter(vars.map(|(name, value)| (name.to_owned(), value)));
        Layer::data(Rank::Data, &vars)
    }

    /// Starts the batch, and returns its hosts in order.
    pub(crate) fn batch_hosts(self, controller: &Arc<Controller>) -> Vec<BatchHost> {
        let status = BatchStatus {
            leader: 0,
            fatal_errors: 0,
            commands: 0,
            is_over: false,
            too_many_failed: false,
            variables: self.variables(controller),
        };
        let count = self.batch.len();
        let state = watch::Sender::new(State {
            positions: vec![Some(Position::new()); count],
            hosts_at: BTreeMap::from([(Position::new(), (0..count).collect())]),
            failed: BTreeSet::new(),
            snapshot: status.clone(),
            latest: status,
        });
        let lockstep = Arc::new(Lockstep {
            controller: controller.clone(),
            play_hosts: self,
            state,
        });
        let batch_host = |(index, name): (usize, &String)| BatchHost {
            lockstep: lockstep.clone(),
            index,
            name: name.clone(),
        };
        let names = lockstep.play_hosts.batch.iter();
        names.enumerate().map(batch_host).collect()
    }
}

impl State {
    /// True if the earliest position has changed.
    fn moves(&mut self, host: usize, to: Option<Position>) -> bool {
        let earliest = self.hosts_at.keys().next().cloned();
        let slot = self.positions.get_mut(host);
        if let Some(from) = slot.and_then(|slot| std::mem::replace(slot, to.clone()))
            && let Some(hosts) = self.hosts_at.get_mut(&from)
            && hosts.remove(&host)
            && hosts.is_empty()
        {
            self.hosts_at.remove(&from);
        }
        if let Some(position) = to {
            self.hosts_at.entry(position).or_default().insert(host);
        }
        match self.hosts_at.first_key_value() {
            Some((position, hosts)) if Some(position) != earliest.as_ref() => {
                self.latest.leader = hosts.first().copied().unwrap_or_default();
                self.snapshot = self.latest.clone();
                true
            }
            _ => false,
        }
    }

    fn has_reached(&self, position: &Position) -> bool {
        self.hosts_at.keys().next().is_none_or(|at| at >= position)
    }
}

impl BatchHost {
    /// The host's inventory name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn controller(&self) -> &Arc<Controller> {
        &self.lockstep.controller
    }

    pub(super) fn play_hosts(&self) -> &PlayHosts {
        &self.lockstep.play_hosts
    }

    pub(super) fn is_linear(&self) -> bool {
        !self.play_hosts().is_free
    }

    pub(super) fn status(&self) -> BatchStatus {
        self.lockstep.state.borrow().latest.clone()
    }

    pub(super) fn leads(&self, status: &BatchStatus) -> bool {
        self.play_hosts().is_free || status.leader == self.index
    }

    /// Waits until every other host has done all that comes before `position`.
    pub(super) async fn arrive(&self, position: &Position, step: &Step) -> BatchStatus {
        let state = &self.lockstep.state;
        if self.play_hosts().is_free {
            return self.status();
        }
        state.send_if_modified(|state| state.moves(self.index, Some(position.clone())));
        if !state.borrow().has_reached(position) {
            let mut changes = state.subscribe();
            let wait = async { changes.wait_for(|s| s.has_reached(position)).await.is_ok() };
            step.without_fork(wait).await;
            step.lap().skip();
        }
        state.borrow().snapshot.clone()
    }

    /// The other hosts see the change at their next task.
    pub(super) fn update_status(&self, change: impl FnOnce(&mut BatchStatus)) {
        self.lockstep.state.send_if_modified(|state| {
            change(&mut state.latest);
            false
        });
    }

    /// Takes the host out of the play, though it may still have `always` tasks to run.
    pub(super) fn fail(&self) {
        let (controller, play_hosts) = (self.controller(), self.play_hosts());
        controller.mark_failed(&self.name);
        self.lockstep.state.send_if_modified(|state| {
            if state.failed.insert(self.index) {
                let share = 100.0 * state.failed.len() as f64 / play_hosts.batch.len() as f64;
                let latest = &mut state.latest;
                latest.too_many_failed = !play_hosts.is_free
                    && play_hosts
                        .max_fail_percentage
                        .is_some_and(|most| share > most);
                latest.variables = play_hosts.variables(controller);
            }
            false
        });
    }
}

impl Drop for BatchHost {
    fn drop(&mut self) {
        let state = &self.lockstep.state;
        state.send_if_modified(|state| state.moves(self.index, None));
    }
}
