//! One host among others: keeping step, failing together, and acting on another host.

use std::sync::atomic::Ordering;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::call::Call;
use super::controller::Playing;
use super::lockstep::BatchStatus;
use super::outcome::Attempt;
use super::runner::{Ending, Halt, Runner};
use super::task::{Context, Task};
use crate::ansible::modules::Type;
use crate::ansible::template::{Scope, text_of};
use crate::base::event::{Failure, Recap};

/// What a host knew of the others when its present task began.
#[derive(Default)]
pub struct Seen {
    pub status: Option<BatchStatus>,
    delegated_changes: u64,
    inventory_changes: u64,
    /// This host's failure in the task counts for the whole batch.
    failed_for_all: bool,
    pub has_acted: bool,
}

impl<'a> Runner<'_, 'a> {
    pub fn playing(&self) -> Option<&'a Playing> {
        self.run.seat?.fleet().playing.as_ref()
    }

    pub fn count(&self, add: impl FnOnce(&mut Recap)) {
        if let Some(seat) = self.run.seat {
            seat.fleet().count(seat.name(), add);
        }
    }

    /// Waits for the other hosts and applies their failures. True on the host that runs `run_once`.
    pub async fn wait_for_batch(&mut self) -> Result<bool, Halt> {
        let Some(seat) = self.run.seat else {
            return Ok(true);
        };
        let (status, fleet) = (
            seat.arrive(&self.position, self.run.step).await,
            seat.fleet(),
        );
        let now = Seen {
            status: Some(status.clone()),
            delegated_changes: fleet.delegated_changes.load(Ordering::Relaxed),
            inventory_changes: fleet.inventory_changes.load(Ordering::Relaxed),
            ..Seen::default()
        };
        let before = std::mem::replace(&mut self.seen, now);
        let (fatal_errors, commands) = before
            .status
            .map_or((0, 0), |old| (old.fatal_errors, old.commands));
        // A host that acted has just looked again. One that did not may be what a command changed.
        let missed_a_command = status.commands != commands && !before.has_acted;
        if (missed_a_command && !seat.cast().is_free)
            || before.delegated_changes != self.seen.delegated_changes
        {
            self.observed.clear();
        }
        if before.inventory_changes != self.seen.inventory_changes {
            self.base = self.base.moved_to(&fleet.templar());
        }
        if self.playing().is_some_and(|play| play.stop.is_cancelled()) {
            Err(Halt::Fatal(Failure::stopped("the run was interrupted")))
        } else if status.too_many_failed {
            let reason = "more hosts failed than `max_fail_percentage` allows";
            Err(Halt::Fatal(Failure::stopped(reason)))
        } else if status.fatal_errors != fatal_errors && !before.failed_for_all {
            Err(Halt::Failed(Failure::stopped("another host failed")))
        } else if status.is_over {
            Err(Halt::Ended(Ending::Host))
        } else {
            Ok(seat.leads(&status))
        }
    }

    /// Counts a task's failure. With `any_errors_fatal` or `run_once` it fails the whole batch.
    pub fn note_failure(&mut self, halt: &Halt, context: &Context) {
        let is_rescued = matches!(halt, Halt::Failed(_)) && self.rescue_depth > 0;
        self.count(|recap| match halt {
            _ if is_rescued => recap.rescued += 1,
            Halt::Lost(_) => recap.unreachable += 1,
            _ => recap.failed += 1,
        });
        let Some(seat) = self.run.seat else { return };
        let is_fatal = context.flag("any_errors_fatal", &self.scope(context)) == Ok(Some(true));
        if (is_fatal || self.is_run_once) && !seat.cast().is_free {
            self.seen.failed_for_all = true;
            seat.update_status(|status| status.fatal_errors += 1);
        }
        if !is_rescued {
            seat.fail();
        }
    }

    /// Says that this host has run a command, or made a change.
    pub fn note_action(&mut self, is_command: bool) {
        let Some(seat) = self.run.seat else { return };
        if self.is_delegated {
            let changes = &seat.fleet().delegated_changes;
            changes.fetch_add(1, Ordering::Relaxed);
            return;
        }
        self.seen.has_acted = true;
        if is_command {
            seat.update_status(|status| status.commands += 1);
        }
    }

    async fn queue(&self, task: &Task, host: &str, most: usize) -> Option<OwnedSemaphorePermit> {
        let gate = self.run.seat?.fleet().throttle(&task.location, host, most);
        let permit = Semaphore::acquire_owned(gate);
        self.run.step.without_fork(permit).await.ok()
    }

    /// The variables that say how to reach the host of a task, and whom to become there.
    pub fn scope_of_target(&self, context: &Context) -> Scope {
        match (self.run.seat, &self.delegate) {
            (Some(seat), Some(name)) => {
                let host_scope = seat.fleet().templar().scope(name);
                context.scope(
                    &self
                        .role
                        .base(&host_scope, Some(seat.fleet()), self.run.mode),
                )
            }
            _ => match &self.seen.status {
                Some(status) => context.scope(&self.base.with(&status.variables)),
                None => context.scope(&self.base),
            },
        }
    }

    /// Runs a loop item on the play's host, or on that of `delegate_to`.
    pub async fn run_on_target(
        &mut self,
        task: &Task,
        call: &Call,
        context: &Context,
    ) -> Result<Attempt, Halt> {
        let scope = self.scope(context);
        let delegate = context.setting("delegate_to", Type::Text, &scope);
        let delegate = delegate.map_err(|error| self.halt(error))?;
        let delegate = delegate.as_ref().map(text_of).filter(|n| !n.is_empty());
        let Some(seat) = self.run.seat else {
            return match delegate {
                Some(name) => Err(Halt::Failed(Failure::new(format!(
                    "this run has no other host to delegate to, such as {name}"
                )))),
                None => self.run_item(task, call, context).await,
            };
        };
        if context.flag("delegate_facts", &scope)? == Some(true) {
            self.facts_host = delegate.clone();
        }
        self.delegate = delegate.filter(|name| name != seat.name());
        let end = match call.needs_no_host() {
            true => self.run_item(task, call, context).await,
            false => self.connect_and_run(task, call, context, &scope).await,
        };
        (self.delegate, self.facts_host) = (None, None);
        end
    }

    async fn connect_and_run(
        &mut self,
        task: &Task,
        call: &Call,
        context: &Context,
        scope: &Scope,
    ) -> Result<Attempt, Halt> {
        let Some(seat) = self.run.seat else {
            return self.run_item(task, call, context).await;
        };
        let (fleet, name) = (seat.fleet(), self.delegate.as_deref());
        let name = name.unwrap_or(seat.name());
        let host_scope = self.scope_of_target(context);
        let host = fleet.connections.host(name, context, &host_scope);
        let host = host.map_err(|faults| Halt::Failed(super::connections::failure(faults)))?;
        let is_delegated = self.delegate.is_some() || host.is_local();

        let most = context.setting("throttle", Type::Count, scope)?;
        let _throttled = match most.and_then(|most| usize::try_from(most.as_u64()?).ok()) {
            Some(most @ 1..) => self.queue(task, "", most).await,
            _ => None,
        };
        // Hosts edit a delegate's file one at a time, so that each sees the others' lines.
        let _alone = match is_delegated && call.edits_files() {
            true if host.is_local() => self.queue(task, "localhost", 1).await,
            true => self.queue(task, name, 1).await,
            false => None,
        };
        let _fork = match self.playing() {
            Some(play) => play.forks.acquire().await.ok(),
            None => None,
        };
        if !is_delegated {
            if !host.is_same(&self.inventory_host) {
                self.observed.clear();
                self.connection = Some(super::connections::described(&host));
                (self.host, self.inventory_host) = (host.clone(), host);
            }
            self.is_connected = true;
            let end = self.run_item(task, call, context).await;
            self.is_connected = !matches!(end, Err(Halt::Lost(_)));
            return end;
        }
        let saved = (
            std::mem::take(&mut self.observed),
            std::mem::take(&mut self.assumed),
        );
        (self.host, self.is_delegated) = (host, true);
        let end = self.run_item(task, call, context).await;
        (self.host, self.is_delegated) = (self.inventory_host.clone(), false);
        (self.observed, self.assumed) = saved;
        end
    }
}
