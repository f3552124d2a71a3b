//! What a running step holds: its event sender, the stop signal and its pool slots.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use petgraph::graph::NodeIndex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::base::event::{Event, Events, Failure, Outcome, Overview, StepName};
use crate::base::lock;
use crate::base::timeline::{self, Lap};

/// A limit on how many steps may be in their disruptive part at once.
#[derive(Clone, Debug)]
pub struct Pool {
    name: Arc<str>,
    slots: Arc<Semaphore>,
}

impl Pool {
    /// Gives no more slots, as when a holder has failed.
    pub fn close(&self) {
        self.slots.close();
    }

    /// With `size` slots, and at least one.
    pub(crate) fn new(name: &str, size: usize) -> Self {
        Self {
            name: name.into(),
            slots: Arc::new(Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS))),
        }
    }
}

/// From a step to the scheduler.
#[derive(Debug)]
pub(super) enum Request {
    /// The step only waits, so its host's fork may go to another.
    Pause(NodeIndex),
    /// Answered once the host has a fork again.
    Resume(NodeIndex, oneshot::Sender<()>),
}

/// The hosts on which a graph's steps have reported a change. `None` is the cluster.
pub(super) type Changed = Arc<Mutex<HashSet<Option<Arc<str>>>>>;

#[derive(Clone, Debug)]
pub(super) struct Scheduler {
    pub node: NodeIndex,
    pub forks: usize,
    pub changed: Changed,
    pub requests: mpsc::UnboundedSender<Request>,
}

impl Scheduler {
    fn resume(&self) -> oneshot::Receiver<()> {
        let (answer, answered) = oneshot::channel();
        let _ = self.requests.send(Request::Resume(self.node, answer));
        answered
    }
}

/// Asks for the fork back even when the wait is dropped half way.
struct Paused<'a>(Option<&'a Scheduler>);

impl Drop for Paused<'_> {
    fn drop(&mut self) {
        if let Some(scheduler) = self.0 {
            scheduler.resume();
        }
    }
}

#[derive(Debug)]
struct Shared {
    events: Events,
    stop: CancellationToken,
    scheduler: Option<Scheduler>,
    slots: Mutex<Vec<OwnedSemaphorePermit>>,
    /// Held while asking for a slot, so that two clones of a step never take two.
    asking: tokio::sync::Mutex<()>,
    faulted: AtomicBool,
    lap: Lap,
}

/// The handle that a step's work is given.
#[derive(Clone, Debug)]
pub struct Step {
    name: StepName,
    shared: Arc<Shared>,
}

impl Step {
    pub(super) fn new(
        name: StepName,
        events: Events,
        stop: CancellationToken,
        scheduler: Option<Scheduler>,
        after: Option<timeline::Id>,
    ) -> Self {
        let shared = Arc::new(Shared {
            lap: Lap::begin(&name, after),
            events,
            stop,
            scheduler,
            slots: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
            faulted: AtomicBool::new(false),
        });
        Self { name, shared }
    }

    /// A step outside any graph. It is never asked to stop, and holds its slots until dropped.
    pub fn detached(host: Option<&str>, name: &str, events: Events) -> Self {
        let name = StepName::new(host, name);
        Self::new(name, events, CancellationToken::new(), None, None)
    }

    pub fn name(&self) -> &StepName {
        &self.name
    }

    pub(crate) fn lap(&self) -> &Lap {
        &self.shared.lap
    }

    /// The same step, with its events attributed to `host`.
    pub(crate) fn on_host(&self, host: &str) -> Self {
        let mut step = self.clone();
        step.name.host = Some(host.into());
        step
    }

    pub(crate) fn task(&self, name: impl Into<String>, outcome: Outcome) {
        let task: String = name.into();
        self.lap().task(self.name.host.as_ref(), &task);
        if let (Outcome::Changed(_), Some(mut changed)) = (&outcome, self.changed()) {
            changed.insert(self.name.host.clone());
        }
        self.shared.events.send(Event::Task {
            step: self.name.clone(),
            task,
            outcome,
        });
    }

    /// Whether a step of this graph has so far changed this step's host, or the cluster as a whole.
    pub(crate) fn follows_change(&self) -> bool {
        (self.changed()).is_some_and(|all| all.contains(&None) || all.contains(&self.name.host))
    }

    fn changed(&self) -> Option<MutexGuard<'_, HashSet<Option<Arc<str>>>>> {
        let changed = &self.shared.scheduler.as_ref()?.changed;
        Some(lock(changed))
    }

    pub(crate) fn progress(&self, text: impl Into<String>) {
        let (step, text) = (self.name.clone(), text.into());
        self.lap().note(step.host.as_ref(), &text);
        self.shared.events.send(Event::Progress { step, text });
    }

    pub(crate) fn message(&self, text: impl Into<String>) {
        let (step, text) = (self.name.clone(), text.into());
        self.shared.events.send(Event::Message { step, text });
    }

    /// What the command has to show at its end: `text` for a person, and `data` for a script.
    pub(crate) fn result(&self, text: String, data: serde_json::Value) {
        self.shared.events.send(Event::Result { text, data });
    }

    pub(crate) fn overview(&self, overview: Overview) {
        self.shared.events.send(Event::Overview(Box::new(overview)));
    }

    pub(crate) fn warn(&self, text: impl Into<String>) {
        let (step, text) = (self.name.clone(), text.into());
        self.shared.events.send(Event::Warning { step, text });
    }

    /// Reports one of several faults. The run then ends as failed, but only the step's own result
    /// decides whether later steps are blocked.
    pub(crate) fn fault(&self, failure: Failure) {
        self.shared.faulted.store(true, Ordering::Relaxed);
        let step = self.name.clone();
        self.shared.events.send(Event::Fault { step, failure });
    }

    /// How many hosts may work at once, for a step that runs a graph of its own.
    pub(crate) fn forks(&self) -> usize {
        self.shared.scheduler.as_ref().map_or(1, |s| s.forks)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.shared.stop.is_cancelled()
    }

    /// Completes once the run is asked to stop.
    pub(crate) async fn stopping(&self) {
        self.shared.stop.cancelled().await;
    }

    /// Takes a slot of `pool` until this step ends, unless it has one already.
    ///
    /// Gives [`Failure::stopped`] instead once a holder has failed or the run is stopping, since a
    /// slot is permission to begin something disruptive.
    pub(crate) async fn hold(&self, pool: &Pool) -> Result<(), Failure> {
        let _asking = self.shared.asking.lock().await;
        if self.holds(pool) {
            return Ok(());
        }
        let slot = match pool.slots.clone().try_acquire_owned() {
            Ok(slot) => Some(slot),
            Err(_) if pool.slots.is_closed() => None,
            Err(_) => {
                self.progress(format!("waiting for its turn ({})", pool.name));
                self.without_fork(async {
                    tokio::select! {
                        slot = pool.slots.clone().acquire_owned() => slot.ok(),
                        () = self.stopping() => None,
                    }
                })
                .await
            }
        };
        match slot {
            _ if self.is_stopping() => Err(Failure::stopped("the run was interrupted")),
            // Another holder may have failed while this one waited for its fork.
            Some(slot) if !pool.slots.is_closed() => {
                self.slots().push(slot);
                Ok(())
            }
            _ => Err(Failure::stopped(format!(
                "an earlier step failed in its turn ({})",
                pool.name
            ))),
        }
    }

    pub fn holds(&self, pool: &Pool) -> bool {
        (self.slots().iter()).any(|slot| Arc::ptr_eq(slot.semaphore(), &pool.slots))
    }

    /// Gives the slot back before the step ends.
    pub(crate) fn release(&self, pool: &Pool) {
        (self.slots()).retain(|slot| !Arc::ptr_eq(slot.semaphore(), &pool.slots));
    }

    /// Lends this host's fork out during `wait`. A step that waits for other hosts' steps (for a
    /// quorum, say) must do so, or a small `--forks` would keep those from starting.
    pub(crate) async fn without_fork<T>(&self, wait: impl Future<Output = T>) -> T {
        let Some(scheduler) = &self.shared.scheduler else {
            return wait.await;
        };
        let _ = scheduler.requests.send(Request::Pause(scheduler.node));
        let mut paused = Paused(Some(scheduler));
        let result = wait.await;
        paused.0 = None;
        let _ = scheduler.resume().await;
        result
    }

    pub(super) fn has_faulted(&self) -> bool {
        self.shared.faulted.load(Ordering::Relaxed)
    }

    /// A failed holder closes its pools before its slots come free, so that no waiter slips in.
    pub(super) fn release_slots(&self, failed: bool) {
        for slot in self.slots().drain(..) {
            if failed {
                slot.semaphore().close();
            }
        }
    }

    fn slots(&self) -> MutexGuard<'_, Vec<OwnedSemaphorePermit>> {
        lock(&self.shared.slots)
    }
}
