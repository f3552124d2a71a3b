//! Change, verify, roll back: the one way in which a component that is in service is changed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::BoxFuture;
use tokio::sync::OwnedMutexGuard;

use crate::base::event::Failure;
use crate::cluster::health::{Component, State};

pub type Done<'a, T = ()> = BoxFuture<'a, Result<T, Failure>>;

/// Held by the first host to try a change, which sets it once the change has worked.
pub type Canary = OwnedMutexGuard<bool>;

/// What a transaction asks of its host and of the run.
pub trait Host: Send + Sync {
    /// Waits until this host is the next to be disturbed by the change `name`.
    fn queue<'a>(&'a self, name: &'a str) -> Done<'a, Option<Canary>>;
    fn check_quorum<'a>(&'a self, without: &'a [Component]) -> Done<'a>;
    fn verify<'a>(&'a self, components: &'a [Component]) -> Done<'a>;
    /// Lets no other host start a change.
    fn halt(&self);
}

/// The files that a role keeps on the host as they were before its changes.
pub trait Previous: Send + Sync {
    fn forget(&self) -> Done<'_>;
    /// Puts them back, and restarts what reads them. False if there are none.
    fn restore(&self) -> Done<'_, bool>;
    /// Puts them back, and restarts nothing.
    fn put_back(&self) -> Done<'_, bool>;
}

/// Which run has kept a role's previous files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeptBy {
    /// The host is not known to hold any.
    None,
    ThisRun,
    /// It may have restarted components on the new ones.
    KilledRun,
}

/// How far the host has come in the queue of a rolling restart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    NotNeeded,
    Due,
    Queued,
    Granted,
    Denied,
}

/// What a failed transaction has left on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aftermath {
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
    turn: Turn,
    canary: Option<Canary>,
    kept: Vec<Kept>,
}

pub struct Transaction {
    host: Arc<dyn Host>,
    name: String,
    components: Vec<Component>,
    /// Those that may have been serving, and so must serve afterwards.
    worked: Vec<Component>,
    progress: Mutex<Progress>,
}

impl Transaction {
    /// `before` is the state of each component. A host where all are stopped needs no turn.
    pub fn begin(
        host: Arc<dyn Host>,
        name: &str,
        before: impl IntoIterator<Item = (Component, State)>,
    ) -> Self {
        let before = Vec::from_iter(before);
        let may_serve = |(_, state): &&(_, State)| matches!(state, State::Healthy | State::Unknown);
        let turn = match before.iter().all(|(_, state)| *state == State::Stopped) {
            true => Turn::NotNeeded,
            false => Turn::Due,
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
                turn,
                canary: None,
                kept: Vec::new(),
            }),
        }
    }

    /// For an upgrade, whose own order has given the host its turn.
    pub fn in_turn(host: Arc<dyn Host>, components: &[Component]) -> Self {
        let before = components
            .iter()
            .map(|component| (*component, State::Unknown));
        let transaction = Self::begin(host, "upgrade", before);
        transaction.progress().turn = Turn::Granted;
        transaction
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn worked(&self) -> &[Component] {
        &self.worked
    }

    /// Makes the files of `role` part of the rollback. Roles are rolled back last first.
    pub fn include(&self, role: &str, files: Arc<dyn Previous>, by: KeptBy) {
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
    pub async fn queue(&self) -> Result<(), Failure> {
        if self.progress().turn != Turn::Due {
            return Ok(());
        }
        self.progress().turn = Turn::Denied;
        let canary = self.host.queue(&self.name).await?;
        let mut progress = self.progress();
        (progress.turn, progress.canary) = (Turn::Queued, canary);
        Ok(())
    }

    /// Comes before a restart.
    pub async fn take_turn(&self) -> Result<(), Failure> {
        self.queue().await?;
        if self.progress().turn == Turn::Queued {
            self.progress().turn = Turn::Denied;
            self.host.check_quorum(&self.components).await?;
            self.progress().turn = Turn::Granted;
        }
        Ok(())
    }

    /// Lets other hosts try the change, although this one has not proven it.
    pub fn give_way(&self) {
        self.progress().canary = None;
    }

    /// Accepts the host's files as they are now.
    pub async fn commit(&self) -> Result<(), Failure> {
        let kept = std::mem::take(&mut self.progress().kept);
        for kept in kept.iter().rev().filter(|kept| kept.by != KeptBy::None) {
            kept.files.forget().await?;
        }
        Ok(())
    }

    /// Takes the result of the change and its verification. A failure is rolled back, and then
    /// says how that went.
    pub async fn end(&self, result: Result<(), Failure>) -> Result<(), (Failure, Aftermath)> {
        let Err(mut failure) = result else {
            if let Some(mut canary) = self.progress().canary.take() {
                *canary = true;
            }
            return Ok(());
        };
        let (aftermath, report) = self.roll_back().await;
        // Before the next host wakes.
        let canary = self.progress().canary.take();
        if canary.is_some() && !failure.stopped {
            self.host.halt();
        }
        if let Some(report) = report {
            failure.message = format!("{}; {report}", failure.message);
            (failure.help).get_or_insert_with(|| "correct the cause and run again".to_owned());
        }
        Err((failure, aftermath))
    }

    async fn roll_back(&self) -> (Aftermath, Option<String>) {
        let (turn, kept) = {
            let mut progress = self.progress();
            (progress.turn, std::mem::take(&mut progress.kept))
        };
        let has_turn = matches!(turn, Turn::Granted | Turn::NotNeeded);
        let restarts = match kept.iter().map(|kept| kept.by).max() {
            _ if has_turn => true,
            // Without its turn, this run has restarted nothing on the new files.
            Some(KeptBy::ThisRun) => false,
            Some(KeptBy::KilledRun) if turn != Turn::Denied => true,
            _ => return (Aftermath::Unfinished, None),
        };
        let restoring = async {
            let mut restored = false;
            if restarts {
                self.take_turn().await?;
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
        if turn == Turn::Denied && restored.is_ok() {
            return (Aftermath::RolledBack, None);
        }
        if restored != Ok(false) {
            self.host.halt();
        }
        let report = match restored {
            Ok(false) => return (Aftermath::NothingKept, None),
            Ok(true) => match self.host.verify(&self.components).await {
                Ok(()) => {
                    let report = "its previous files are back, and it is healthy again";
                    return (Aftermath::RolledBack, Some(report.to_owned()));
                }
                Err(still) => format!("its previous files are back, but {still}"),
            },
            Err(trouble) => format!("the rollback has failed too: {trouble}"),
        };
        (Aftermath::Unfinished, Some(report))
    }
}

#[cfg(test)]
mod tests;
