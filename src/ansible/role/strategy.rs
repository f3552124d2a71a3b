//! One host's side of the strategy: waiting for its batch, and failing with it.

use std::sync::atomic::Ordering;

use super::controller::{Controller, PlayContext};
use super::halt::Halt;
use super::lockstep::{BatchStatus, Position};
use super::runner::Runner;
use super::task::Context;
use crate::ansible::template::Layer;
use crate::base::event::{Failure, Recap};

#[derive(Default)]
pub(crate) struct Strategy {
    pub position: Position,
    /// The present task is `run_once`: its result and its failure are the whole batch's.
    pub is_run_once: bool,
    seen: Seen,
}

impl Strategy {
    /// `ansible_play_hosts` and its like.
    pub(crate) fn variables(&self) -> Option<&Layer> {
        self.seen.status.as_ref().map(|status| &status.variables)
    }
}

/// What a host knew of the others when its present task began.
#[derive(Default)]
struct Seen {
    status: Option<BatchStatus>,
    delegated_changes: u64,
    inventory_changes: u64,
    /// This host's failure in the task counts for the whole batch.
    failed_for_all: bool,
    has_acted: bool,
}

impl<'a> Runner<'_, 'a> {
    pub(crate) fn controller(&self) -> Option<&'a Controller> {
        Some(self.run.batch_host?.controller())
    }

    pub(crate) fn play_context(&self) -> Option<&'a PlayContext> {
        self.controller()?.play_context.as_ref()
    }

    pub(crate) fn count(&self, add: impl FnOnce(&mut Recap)) {
        if let Some(batch_host) = self.run.batch_host {
            batch_host.controller().count(batch_host.name(), add);
        }
    }

    /// Waits for the other hosts and applies their failures. True on the host that runs `run_once`.
    pub(crate) async fn wait_for_batch(&mut self) -> Result<bool, Halt> {
        let Some(batch_host) = self.run.batch_host else {
            return Ok(true);
        };
        let controller = batch_host.controller();
        let status = batch_host
            .arrive(&self.strategy.position, self.run.step)
            .await;
        let now = Seen {
            status: Some(status.clone()),
            delegated_changes: controller.delegated_changes.load(Ordering::Relaxed),
            inventory_changes: controller.inventory_changes.load(Ordering::Relaxed),
            ..Seen::default()
        };
        let before = std::mem::replace(&mut self.strategy.seen, now);
        let (fatal_errors, commands) = before
            .status
            .map_or((0, 0), |old| (old.fatal_errors, old.commands));
        // A host that acted has just looked again. One that did not may be what a command changed.
        let missed_a_command = status.commands != commands && !before.has_acted;
        if (missed_a_command && batch_host.is_linear())
            || before.delegated_changes != self.strategy.seen.delegated_changes
        {
            self.cache.observed.clear();
        }
        if before.inventory_changes != self.strategy.seen.inventory_changes {
            self.base = self.base.moved_to(&controller.templar());
        }
        if controller.is_stopping() {
            Err(Halt::Fatal(Failure::stopped("the run was interrupted")))
        } else if status.too_many_failed {
            let reason = "more hosts failed than `max_fail_percentage` allows";
            Err(Halt::Fatal(Failure::stopped(reason)))
        } else if status.fatal_errors != fatal_errors && !before.failed_for_all {
            Err(Halt::Failed(Failure::stopped("another host failed")))
        } else if status.is_over {
            Err(Halt::HostEnded)
        } else {
            Ok(batch_host.leads(&status))
        }
    }

    pub(crate) async fn wait_for_batch_at(&mut self, within: &[u64]) -> Result<(), Halt> {
        let outer = self.strategy.position.len();
        self.strategy.position.extend(within);
        let end = self.wait_for_batch().await;
        self.strategy.position.truncate(outer);
        end.map(drop)
    }

    /// Counts a task's failure. With `any_errors_fatal` or `run_once` it fails the whole batch.
    pub(crate) fn note_failure(&mut self, halt: &Halt, context: &Context) {
        let is_rescued = matches!(halt, Halt::Failed(_)) && self.nesting.rescue_depth > 0;
        self.count(|recap| match halt {
            _ if is_rescued => recap.rescued += 1,
            Halt::Lost(_) => recap.unreachable += 1,
            _ => recap.failed += 1,
        });
        let Some(batch_host) = self.run.batch_host else {
            return;
        };
        let is_fatal = context.flag("any_errors_fatal", &self.scope(context)) == Ok(Some(true));
        if (is_fatal || self.strategy.is_run_once) && batch_host.is_linear() {
            self.strategy.seen.failed_for_all = true;
            batch_host.update_status(|status| status.fatal_errors += 1);
        }
        if !is_rescued {
            batch_host.fail();
        }
    }

    /// Says that this host has run a command, or made a change.
    pub(crate) fn note_action(&mut self, is_command: bool) {
        let Some(batch_host) = self.run.batch_host else {
            return;
        };
        if self.target.is_delegated {
            let changes = &batch_host.controller().delegated_changes;
            changes.fetch_add(1, Ordering::Relaxed);
            return;
        }
        self.strategy.seen.has_acted = true;
        if is_command {
            batch_host.update_status(|status| status.commands += 1);
        }
    }
}
