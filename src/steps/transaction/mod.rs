//! Change, verify, roll back: the one way in which a component that is in service is changed.

use std::sync::{Arc, Mutex, MutexGuard};

use futures::future::BoxFuture;
use tokio::sync::OwnedMutexGuard;

use crate::base::event::Failure;
use crate::base::lock;
use crate::cluster::health::{Component, State};

pub(crate) type Done<'a, T = ()> = BoxFuture<'a, Result<T, Failure>>;

/// Held by the first host to try a change, which sets it once the change has worked.
pub(crate) type Canary = OwnedMutexGuard<bool>;

/// What a transaction asks of its host and of the run.
pub(crate) trait Host: Send + Sync {
    /// Waits until this host is the next to be disturbed by the change `name`.
    fn queue<'a>(&'a self, name: &'a str) -> Done<'a, Option<Canary>>;
    fn check_quorum<'a>(&'a self, without: &'a [Component]) -> Done<'a>;
    fn verify<'a>(&'a self, components: &'a [Component]) -> Done<'a>;
    /// Lets no other host start a change.
    fn halt(&self);
}

/// The files that a role keeps on the host as they were before its changes.
pub(crate) trait Previous: Send + Sync {
    fn forget(&self) -> Done<'_>;
    /// Puts them back, and restarts what reads them. False if there are none.
    fn restore(&self) -> Done<'_, bool>;
    /// Puts them back, and restarts nothing.
    fn put_back(&self) -> Done<'_, bool>;
}

/// Which run has kept a role's previous files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KeptBy {
    /// The host is not known to hold any.
    None,
    ThisRun,
    /// It may have restarted components on the new ones.
    KilledRun,
}

/// The host's progress towards a slot in a rolling restart, and through the quorum check.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    NotNeeded,
    Due,
    Queued,
    Granted,
    Denied,
}

/// What a failed transaction has left on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rollback {
    NothingKept,
    RolledBack,
    Unfinished,
}

struct Kept {
    role: String,
    files: Arc<dyn Previous>,
    by: KeptBy,
}

struct Progress {
    slot: Slot,
    canary: Option<Canary>,
    kept: Vec<Kept>,
}

pub(crate) struct Transaction {
    host: Arc<dyn Host>,
    name: String,
    components: Vec<Component>,
    /// Those that may have been serving, and so must serve afterwards.
    worked: Vec<Component>,
    progress: Mutex<Progress>,
}

impl Transaction {
    /// `before` is the state of each component. A host where all are stopped needs no slot.
    pub(crate) fn begin(
        host: Arc<dyn Host>,
        name: &str,
        before: impl IntoIterator<Item = (Component, State)>,
    ) -> Self {
        let before = Vec::from_iter(before);
        let may_serve = |(_, state): &&(_, State)| matches!(state, State::Healthy | State::Unknown);
        let slot = match before.iter().all(|(_, state)| *state == State::Stopped) {
            true => Slot::NotNeeded,
            false => Slot::Due,
        };
        Self {
            host,
            name: name.to_owned(),
            components: before.iter().map(|(component, _)| *component).collect(),
            worked: before
                .iter()
                .filter(may_serve)
                .map(|(component, _)| *component)
                .collect(),
            progress: Mutex::new(Progress {
                slot,
                canary: None,
                kept: Vec::new(),
            }),
        }
    }

    /// For an upgrade, whose steps are ordered already and need no queue.
    pub(crate) fn with_slot(host: Arc<dyn Host>, components: &[Component]) -> Self {
        let before = components
            .iter()
            .map(|component| (*component, State::Unknown));
        let transaction = Self::begin(host, "upgrade", before);
        transaction.progress().slot = Slot::Granted;
        transaction
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    pub(crate) fn worked(&self) -> &[Component] {
        &self.worked
    }

    /// Makes the files of `role` part of the rollback. Roles are rolled back last first.
    pub(crate) fn include(&self, role: &str, files: Arc<dyn Previous>, by: KeptBy) {
        let kept = &mut self.progress().kept;
        match kept.iter_mut().find(|kept| kept.role == role) {
            Some(kept) => (kept.files, kept.by) = (files, kept.by.max(by)),
            None => kept.push(Kept {
                role: role.to_owned(),
                files,
                by,
            }),
        }
    }

    /// Comes before a change that could break a component, but restarts none.
    pub(crate) async fn queue(&self) -> Result<(), Failure> {
        if self.progress().slot != Slot::Due {
            return Ok(());
        }
        self.progress().slot = Slot::Denied;
        let canary = self.host.queue(&self.name).await?;
        let mut progress = self.progress();
        (progress.slot, progress.canary) = (Slot::Queued, canary);
        Ok(())
    }

    /// Comes before a restart.
    pub(crate) async fn before_restart(&self) -> Result<(), Failure> {
        self.queue().await?;
        if self.progress().slot == Slot::Queued {
            self.progress().slot = Slot::Denied;
            self.host.check_quorum(&self.components).await?;
            self.progress().slot = Slot::Granted;
        }
        Ok(())
    }

    /// Lets other hosts try the change, although this one has not proven it.
    pub(crate) fn give_way(&self) {
        self.progress().canary = None;
    }

    /// Accepts the host's files as they are now.
    pub(crate) async fn commit(&self) -> Result<(), Failure> {
        let kept = std::mem::take(&mut self.progress().kept);
        for kept in kept.iter().rev().filter(|kept| kept.by != KeptBy::None) {
            kept.files.forget().await?;
        }
        Ok(())
    }

    /// Takes the result of the change and its verification. A failure is rolled back, and then
    /// says how that went.
    pub(crate) async fn end(&self, result: Result<(), Failure>) -> Result<(), (Failure, Rollback)> {
        let Err(mut failure) = result else {
            if let Some(mut canary) = self.progress().canary.take() {
                *canary = true;
            }
            return Ok(());
        };
        let (rollback, report) = self.roll_back().await;
        // Before the next host wakes.
        let canary = self.progress().canary.take();
        if canary.is_some() && !failure.stopped {
            self.host.halt();
        }
        if let Some(report) = report {
            failure.message = format!("{}; {report}", failure.message);
            (failure.help).get_or_insert_with(|| "correct the cause and run again".to_owned());
        }
        Err((failure, rollback))
    }

    async fn roll_back(&self) -> (Rollback, Option<String>) {
        let (slot, kept) = {
            let mut progress = self.progress();
            (progress.slot, std::mem::take(&mut progress.kept))
        };
        let has_slot = matches!(slot, Slot::Granted | Slot::NotNeeded);
        let restarts = match kept.iter().map(|kept| kept.by).max() {
            _ if has_slot => true,
            // Without a slot, this run has restarted nothing on the new files.
            Some(KeptBy::ThisRun) => false,
            Some(KeptBy::KilledRun) if slot != Slot::Denied => true,
            _ => return (Rollback::Unfinished, None),
        };
        let restoring = async {
            let mut restored = false;
            if restarts {
                self.before_restart().await?;
            }
            for Kept { files, .. } in kept.iter().rev() {
                restored |= if restarts {
                    files.restore()
                } else {
                    files.put_back()
                }
                .await?;
            }
            Ok::<_, Failure>(restored)
        };
        let restored = restoring.await;
        if slot == Slot::Denied && restored.is_ok() {
            return (Rollback::RolledBack, None);
        }
        if restored != Ok(false) {
            self.host.halt();
        }
        let report = match restored {
            Ok(false) => return (Rollback::NothingKept, None),
            Ok(true) => match self.host.verify(&self.components).await {
                Ok(()) => {
                    let report = "its previous files are back, and it is healthy again";
                    return (Rollback::RolledBack, Some(report.to_owned()));
                }
                Err(still) => format!("its previous files are back, but {still}"),
            },
            Err(trouble) => format!("the rollback has failed too: {trouble}"),
        };
        (Rollback::Unfinished, Some(report))
    }
}

#[cfg(test)]
mod tests;
