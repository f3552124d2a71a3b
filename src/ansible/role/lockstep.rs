//! Hosts that go through the same tasks together.
//!
//! Every task has a place, and places are ordered as the tasks are. A host says which place it has
//! come to and waits until no other is at an earlier one. The earliest host therefore never waits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;

use super::Fleet;
use crate::ansible::template::{Layer, Rank, Vars};
use crate::base::graph::Step;

pub type Place = Vec<u64>;

/// What hosts learn of each other between two tasks.
#[derive(Clone, Debug)]
pub struct News {
    /// The first of the hosts that are at this task.
    pub leader: usize,
    /// Failures that are every host's.
    pub alarms: u64,
    /// Commands that have run. One may change any host.
    pub commands: u64,
    /// `end_batch` or `end_play`.
    pub is_over: bool,
    pub too_many_failed: bool,
    /// `ansible_play_hosts` and its like, shared by all hosts.
    pub variables: Layer,
}

/// The hosts of a play, and those of them that run now.
#[derive(Clone, Debug, Default)]
pub struct Cast {
    /// Shared, since `serial: 1` makes a cast for each host.
    pub all: Arc<[String]>,
    pub batch: Vec<String>,
    /// `strategy: free`: no host waits for another.
    pub is_free: bool,
    pub max_fail_percentage: Option<f64>,
}

struct State {
    places: Vec<Option<Place>>,
    hosts_at: BTreeMap<Place, BTreeSet<usize>>,
    failed: BTreeSet<usize>,
    latest: News,
    /// `latest` as it was when the last host came to the present task, so that all see the same.
    told: News,
}

struct Company {
    fleet: Arc<Fleet>,
    cast: Cast,
    state: watch::Sender<State>,
}

/// One host's part in a run of several. Dropping it lets the others go on without the host.
pub struct Seat {
    company: Arc<Company>,
    index: usize,
    name: String,
}

impl Cast {
    pub fn variables(&self, fleet: &Fleet) -> Layer {
        let batch: Value = fleet.without_failed(&self.batch).into();
        let vars = [
            ("ansible_play_hosts", fleet.without_failed(&self.all).into()),
            ("ansible_play_hosts_all", self.all.to_vec().into()),
            ("ansible_play_batch", batch.clone()),
            ("play_hosts", batch),
        ];
        let vars = Vars::from_iter(vars.map(|(name, value)| (name.to_owned(), value)));
        Layer::data(Rank::Data, &vars)
    }

    /// A seat for each host of the batch, in its order.
    pub fn seats(self, fleet: &Arc<Fleet>) -> Vec<Seat> {
        let news = News {
            leader: 0,
            alarms: 0,
            commands: 0,
            is_over: false,
            too_many_failed: false,
            variables: self.variables(fleet),
        };
        let count = self.batch.len();
        let state = watch::Sender::new(State {
            places: vec![Some(Place::new()); count],
            hosts_at: BTreeMap::from([(Place::new(), (0..count).collect())]),
            failed: BTreeSet::new(),
            told: news.clone(),
            latest: news,
        });
        let company = Arc::new(Company {
            fleet: fleet.clone(),
            cast: self,
            state,
        });
        let seat = |(index, name): (usize, &String)| Seat {
            company: company.clone(),
            index,
            name: name.clone(),
        };
        company.cast.batch.iter().enumerate().map(seat).collect()
    }
}

impl State {
    /// True if the earliest place is now another.
    fn moves(&mut self, host: usize, to: Option<Place>) -> bool {
        let earliest = self.hosts_at.keys().next().cloned();
        let slot = self.places.get_mut(host);
        if let Some(from) = slot.and_then(|slot| std::mem::replace(slot, to.clone()))
            && let Some(hosts) = self.hosts_at.get_mut(&from)
            && hosts.remove(&host)
            && hosts.is_empty()
        {
            self.hosts_at.remove(&from);
        }
        if let Some(place) = to {
            self.hosts_at.entry(place).or_default().insert(host);
        }
        match self.hosts_at.first_key_value() {
            Some((place, hosts)) if Some(place) != earliest.as_ref() => {
                self.latest.leader = hosts.first().copied().unwrap_or_default();
                self.told = self.latest.clone();
                true
            }
            _ => false,
        }
    }

    fn has_reached(&self, place: &Place) -> bool {
        self.hosts_at.keys().next().is_none_or(|at| at >= place)
    }
}

impl Seat {
    /// The host's inventory name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.company.fleet
    }

    pub(super) fn cast(&self) -> &Cast {
        &self.company.cast
    }

    pub(super) fn news(&self) -> News {
        self.company.state.borrow().latest.clone()
    }

    pub(super) fn leads(&self, news: &News) -> bool {
        self.cast().is_free || news.leader == self.index
    }

    /// Waits until every other host has done all that comes before `place`.
    pub(super) async fn arrive(&self, place: &Place, step: &Step) -> News {
        let state = &self.company.state;
        if self.cast().is_free {
            return self.news();
        }
        state.send_if_modified(|state| state.moves(self.index, Some(place.clone())));
        if !state.borrow().has_reached(place) {
            let mut changes = state.subscribe();
            let wait = async { changes.wait_for(|s| s.has_reached(place)).await.is_ok() };
            step.without_fork(wait).await;
            step.lap().skip();
        }
        state.borrow().told.clone()
    }

    /// The others hear of it at their next task.
    pub(super) fn tell(&self, change: impl FnOnce(&mut News)) {
        self.company.state.send_if_modified(|state| {
            change(&mut state.latest);
            false
        });
    }

    /// Takes the host out of the play, though it may still have `always` tasks to run.
    pub(super) fn fail(&self) {
        let (fleet, cast) = (self.fleet(), self.cast());
        fleet.mark_failed(&self.name);
        self.company.state.send_if_modified(|state| {
            if state.failed.insert(self.index) {
                let share = 100.0 * state.failed.len() as f64 / cast.batch.len() as f64;
                let latest = &mut state.latest;
                latest.too_many_failed =
                    !cast.is_free && cast.max_fail_percentage.is_some_and(|most| share > most);
                latest.variables = cast.variables(fleet);
            }
            false
        });
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let state = &self.company.state;
        state.send_if_modified(|state| state.moves(self.index, None));
    }
}
