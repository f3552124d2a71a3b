//! One host among others: keeping step, failing together, and acting on another host.

use std::sync::atomic::Ordering;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::call::Call;
use super::fleet::Playing;
use super::lockstep::News;
use super::outcome::Attempt;
use super::runner::{Ending, Halt, Runner};
use super::task::{Context, Task};
use crate::ansible::modules::Type;
use crate::ansible::template::{Scope, text_of};
use crate::base::event::{Failure, Recap};

/// What a host has heard of the others so far.
#[derive(Default)]
pub struct Heard {
    pub news: Option<News>,
    delegated_changes: u64,
    inventory_changes: u64,
    /// Since the last task began, this host has failed for all, or has run something itself.
    raised_alarm: bool,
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

    /// Waits for the others, and acts on what has happened to them. True on the first host here.
    pub async fn keep_step(&mut self) -> Result<bool, Halt> {
        let Some(seat) = self.run.seat else {
            return Ok(true);
        };
        let (news, fleet) = (seat.arrive(&self.place, self.run.step).await, seat.fleet());
        let now = Heard {
            news: Some(news.clone()),
            delegated_changes: fleet.delegated_changes.load(Ordering::Relaxed),
            inventory_changes: fleet.inventory_changes.load(Ordering::Relaxed),
            ..Heard::default()
        };
        let before = std::mem::replace(&mut self.heard, now);
        let (alarms, commands) = before.news.map_or((0, 0), |old| (old.alarms, old.commands));
        // A host that acted has just looked again. One that did not may be what a command changed.
        let missed_a_command = news.commands != commands && !before.has_acted;
        if (missed_a_command && !seat.cast().is_free)
            || before.delegated_changes != self.heard.delegated_changes
        {
            self.observed.clear();
        }
        if before.inventory_changes != self.heard.inventory_changes {
            self.base = self.base.moved_to(&fleet.templar());
        }
        if self.playing().is_some_and(|play| play.stop.is_cancelled()) {
            Err(Halt::Fatal(Failure::stopped("the run was interrupted")))
        } else if news.too_many_failed {
            let reason = "more hosts failed than `max_fail_percentage` allows";
            Err(Halt::Fatal(Failure::stopped(reason)))
        } else if news.alarms != alarms && !before.raised_alarm {
            Err(Halt::Failed(Failure::stopped("another host failed")))
        } else if news.is_over {
            Err(Halt::Ended(Ending::Host))
        } else {
            Ok(seat.leads(&news))
        }
    }

    /// Counts a task's own failure, and tells the others of it.
    pub fn note_failure(&mut self, halt: &Halt, context: &Context) {
        let is_rescued = matches!(halt, Halt::Failed(_)) && self.rescuers > 0;
        self.count(|recap| match halt {
            _ if is_rescued => recap.rescued += 1,
            Halt::Lost(_) => recap.unreachable += 1,
            _ => recap.failed += 1,
        });
        let Some(seat) = self.run.seat else { return };
        let is_fatal = context.flag("any_errors_fatal", &self.scope(context)) == Ok(Some(true));
        if (is_fatal || self.acts_for_all) && !seat.cast().is_free {
            self.heard.raised_alarm = true;
            seat.tell(|news| news.alarms += 1);
        }
        if !is_rescued {
            seat.fail();
        }
    }

    /// Says that this host has run a command, or made a change.
    pub fn note_action(&mut self, is_command: bool) {
        let Some(seat) = self.run.seat else { return };
        if self.is_away {
            let changes = &seat.fleet().delegated_changes;
            changes.fetch_add(1, Ordering::Relaxed);
            return;
        }
        self.heard.has_acted = true;
        if is_command {
            seat.tell(|news| news.commands += 1);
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
                let theirs = seat.fleet().templar().scope(name);
                context.scope(&self.role.base(&theirs, Some(seat.fleet()), self.run.mode))
            }
            _ => match &self.heard.news {
                Some(news) => context.scope(&self.base.with(&news.variables)),
                None => context.scope(&self.base),
            },
        }
    }

    /// Runs a turn on the host that it is meant for.
    pub async fn run_there(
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
                None => self.run_turn(task, call, context).await,
            };
        };
        if context.flag("delegate_facts", &scope)? == Some(true) {
            self.owner_of_facts = delegate.clone();
        }
        self.delegate = delegate.filter(|name| name != seat.name());
        let end = match call.stays_here() {
            true => self.run_turn(task, call, context).await,
            false => self.travel(task, call, context, &scope).await,
        };
        (self.delegate, self.owner_of_facts) = (None, None);
        end
    }

    async fn travel(
        &mut self,
        task: &Task,
        call: &Call,
        context: &Context,
        scope: &Scope,
    ) -> Result<Attempt, Halt> {
        let Some(seat) = self.run.seat else {
            return self.run_turn(task, call, context).await;
        };
        let (fleet, name) = (seat.fleet(), self.delegate.as_deref());
        let name = name.unwrap_or(seat.name());
        let theirs = self.scope_of_target(context);
        let host = fleet.connections.host(name, context, &theirs);
        let host = host.map_err(|faults| Halt::Failed(super::connections::failure(faults)))?;
        let is_away = self.delegate.is_some() || host.is_local();

        let most = context.setting("throttle", Type::Count, scope)?;
        let _throttled = match most.and_then(|most| usize::try_from(most.as_u64()?).ok()) {
            Some(most @ 1..) => self.queue(task, "", most).await,
            _ => None,
        };
        // Hosts that edit one file take turns, so that each sees the others' lines.
        let _alone = match is_away && call.edits_files() {
            true if host.is_local() => self.queue(task, "localhost", 1).await,
            true => self.queue(task, name, 1).await,
            false => None,
        };
        let _fork = match self.playing() {
            Some(play) => play.forks.acquire().await.ok(),
            None => None,
        };
        if !is_away {
            if !host.is_same(&self.home) {
                self.observed.clear();
                self.connection = Some(super::connections::described(&host));
                (self.host, self.home) = (host.clone(), host);
            }
            self.has_been_home = true;
            let end = self.run_turn(task, call, context).await;
            self.has_been_home = !matches!(end, Err(Halt::Lost(_)));
            return end;
        }
        let at_home = (
            std::mem::take(&mut self.observed),
            std::mem::take(&mut self.assumed),
        );
        (self.host, self.is_away) = (host, true);
        let end = self.run_turn(task, call, context).await;
        (self.host, self.is_away) = (self.home.clone(), false);
        (self.observed, self.assumed) = at_home;
        end
    }
}
