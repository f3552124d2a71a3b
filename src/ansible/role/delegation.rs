//! Which host a task acts on: `delegate_to`, local connections and `throttle`.

use std::mem::take;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::halt::{Halt, invalid_task};
use super::outcome::Attempt;
use super::runner::Runner;
use super::task::{Context, Job, Task};
use super::{BatchHost, Run, connections};
use crate::ansible::modules::Type;
use crate::ansible::template::{Layer, Scope, text_of};
use crate::ssh::Host;

pub(crate) struct TaskTarget {
    /// Where the present task acts: `inventory_host`, unless it `is_delegated`.
    pub host: Host,
    pub inventory_host: Host,
    /// `ansible_user` and the like, as `inventory_host` has them.
    pub connection: Option<Layer>,
    /// By `delegate_to`, or by a local connection.
    pub is_delegated: bool,
    /// A task has reached `inventory_host`.
    pub is_connected: bool,
    /// The host that gets the task's facts, under `delegate_facts`.
    pub facts_host: Option<String>,
    delegate: Option<String>,
}

impl TaskTarget {
    pub(crate) fn new(run: &Run) -> Self {
        Self {
            host: run.host.clone(),
            inventory_host: run.host.clone(),
            connection: run.batch_host.map(|_| connections::described(run.host)),
            is_delegated: false,
            is_connected: false,
            facts_host: None,
            delegate: None,
        }
    }
}

impl Runner<'_, '_> {
    async fn queue(&self, task: &Task, host: &str, most: usize) -> Option<OwnedSemaphorePermit> {
        let gate = self.controller()?.throttle(&task.location, host, most);
        let permit = Semaphore::acquire_owned(gate);
        self.run.step.without_fork(permit).await.ok()
    }

    /// The variables that say how to reach the host of a task, and whom to become there.
    pub(crate) fn scope_of_target(&self, context: &Context) -> Scope {
        match (self.controller(), &self.target.delegate) {
            (Some(controller), Some(name)) => {
                let scope = controller.templar().scope(name);
                context.scope(&self.role.base(&scope, Some(controller), self.run.mode))
            }
            _ => match self.strategy.variables() {
                Some(batch) => context.scope(&self.base.with(batch)),
                None => context.scope(&self.base),
            },
        }
    }

    /// Runs a loop item on the play's host, or on that of `delegate_to`.
    pub(crate) async fn run_on_target(&mut self, job: Job<'_>) -> Result<Attempt, Halt> {
        let Job(_, call, context) = job;
        let scope = self.scope(context);
        let delegate = context.setting("delegate_to", Type::Text, &scope);
        let delegate = delegate.map_err(|error| self.halt(error))?;
        let delegate = delegate.as_ref().map(text_of).filter(|n| !n.is_empty());
        let Some(batch_host) = self.run.batch_host else {
            return match delegate {
                Some(name) => Err(Halt::failed(format!(
                    "this run has no other host to delegate to, such as {name}"
                ))),
                None => self.run_item(job).await,
            };
        };
        if context.flag("delegate_facts", &scope)? == Some(true) {
            self.target.facts_host = delegate.clone();
        }
        self.target.delegate = delegate.filter(|name| name != batch_host.name());
        let end = match call.needs_no_host() {
            true => self.run_item(job).await,
            false => self.connect_and_run(job, batch_host, &scope).await,
        };
        (self.target.delegate, self.target.facts_host) = (None, None);
        end
    }

    async fn connect_and_run(
        &mut self,
        job: Job<'_>,
        batch_host: &BatchHost,
        scope: &Scope,
    ) -> Result<Attempt, Halt> {
        let Job(task, call, context) = job;
        let (controller, name) = (batch_host.controller(), self.target.delegate.as_deref());
        let name = name.unwrap_or(batch_host.name());
        let host_scope = self.scope_of_target(context);
        let host = controller.connections.host(name, context, &host_scope);
        let host = host.map_err(|faults| Halt::Failed(invalid_task(&faults)))?;
        let is_delegated = self.target.delegate.is_some() || host.is_local();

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
        let _fork = match self.play_context() {
            Some(play) => play.forks.acquire().await.ok(),
            None => None,
        };
        if !is_delegated {
            if !host.is_same(&self.target.inventory_host) {
                self.cache.observed.clear();
                self.target.connection = Some(connections::described(&host));
                (self.target.host, self.target.inventory_host) = (host.clone(), host);
            }
            self.target.is_connected = true;
            let end = self.run_item(job).await;
            self.target.is_connected = !matches!(end, Err(Halt::Lost(_)));
            return end;
        }
        let saved = (
            take(&mut self.cache.observed),
            take(&mut self.cache.assumed),
        );
        (self.target.host, self.target.is_delegated) = (host, true);
        let end = self.run_item(job).await;
        (self.target.host, self.target.is_delegated) = (self.target.inventory_host.clone(), false);
        (self.cache.observed, self.cache.assumed) = saved;
        end
    }
}
