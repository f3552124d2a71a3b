//! The order of tasks on one host.

use futures::future::{BoxFuture, FutureExt};
use serde_json::json;

use super::delegation::TaskTarget;
use super::halt::{Halt, invalid_task};
use super::handlers::{Handlers, state_dir_of};
use super::nesting::{Frame, Nesting};
use super::prefetch::ProbeCache;
use super::state_dir::StateDir;
use super::strategy::Strategy;
use super::task::{Body, Context, Job, Task, Tasks, all_hold};
use super::{BatchHost, Role, RoleResult, Run, Tags};
use crate::ansible::template::{self, Scope};
use crate::base::event::Outcome;
use crate::base::lock;

/// Builds a future in a stack frame of its own, which nested includes then do not pile up.
fn apart<'a, F: Future + Send + 'a>(make: impl FnOnce() -> F) -> BoxFuture<'a, F::Output> {
    make().boxed()
}

pub(crate) struct Runner<'r, 'a> {
    pub role: &'r Role,
    pub run: &'r Run<'a>,
    pub tags: Tags,
    /// The variables outside any task.
    pub base: Scope,
    /// A plan has skipped an include that it could not resolve, which may have set any variable.
    pub has_unknown_vars: bool,
    pub state_dir: StateDir,
    pub handlers: Handlers<'a>,
    pub strategy: Strategy,
    pub target: TaskTarget,
    pub cache: ProbeCache,
    pub nesting: Nesting,
    pub ran: RoleResult,
}

impl<'r, 'a> Runner<'r, 'a> {
    pub(crate) fn new(role: &'r Role, run: &'r Run<'a>) -> Self {
        let controller = run.batch_host.map(|host| &**host.controller());
        let base = role.base(&run.scope, controller, run.mode);
        let earlier = run.batch_host.and_then(|batch_host| {
            let assumed = &batch_host.controller().assumed;
            lock(assumed).remove(batch_host.name())
        });
        Self {
            role,
            run,
            tags: controller.map(|c| c.tags.clone()).unwrap_or_default(),
            state_dir: state_dir_of(role, run, &base, run.keep_previous),
            base,
            has_unknown_vars: false,
            handlers: Handlers::new(role, run),
            strategy: Strategy::default(),
            target: TaskTarget::new(run),
            cache: ProbeCache {
                assumed: earlier.unwrap_or_default(),
                ..ProbeCache::default()
            },
            nesting: Nesting::default(),
            ran: RoleResult::default(),
        }
    }

    pub(crate) fn scope(&self, context: &Context) -> Scope {
        let (batch, connection) = (self.strategy.variables(), &self.target.connection);
        let layers = batch.into_iter().chain(connection);
        context.scope(&layers.fold(self.base.clone(), |scope, layer| scope.with(layer)))
    }

    /// What a failure to render means.
    pub(crate) fn halt(&self, error: template::Error) -> Halt {
        match error {
            template::Error::Undefined(problem) if self.has_unknown_vars => {
                Halt::Unknown(problem.message)
            }
            error => error.into(),
        }
    }

    pub(crate) async fn run_role(mut self) -> Result<RoleResult, Halt> {
        let role = self.role;
        let mut end = self.run_tasks(0, &role.tasks, &role.context).await;
        let is_forced =
            role.forces_handlers || self.play_context().is_some_and(|p| p.force_handlers);
        if end.is_ok() || (is_forced && matches!(end, Err(Halt::Failed(_)))) {
            let flushed = self.finish(end.is_ok()).await;
            end = end.and(flushed);
        }
        if let (Some(batch_host), Some(_)) = (self.run.batch_host, self.play_context()) {
            self.cache.assumed.after_change = false;
            lock(&batch_host.controller().assumed)
                .insert(batch_host.name().into(), self.cache.assumed);
        }
        match (end, self.run.batch_host) {
            (Ok(()) | Err(Halt::RoleEnded | Halt::HostEnded), _) => Ok(self.ran),
            (Err(halt), batch_host) => {
                batch_host.into_iter().for_each(BatchHost::fail);
                Err(halt)
            }
        }
    }

    async fn finish(&mut self, is_whole: bool) -> Result<(), Halt> {
        self.wait_for_batch_at(&[1]).await?;
        self.strategy.position.push(2);
        let flushed = self.flush(is_whole).await;
        self.strategy.position.pop();
        flushed?;
        self.wait_for_batch_at(&[3]).await
    }

    pub(crate) async fn run_tasks(
        &mut self,
        part: u64,
        tasks: &Tasks,
        context: &Context,
    ) -> Result<(), Halt> {
        self.nesting.frames.push(Frame {
            tasks: tasks.clone(),
            context: context.clone(),
            next: 0,
        });
        let (outer, mut end) = (self.strategy.position.len(), Ok(()));
        for (index, task) in (0..).zip(tasks.iter()) {
            if let Some(frame) = self.nesting.frames.last_mut() {
                frame.next += 1;
            }
            self.strategy.position.extend([part, index]);
            end = self.run_task(task, context).await.map(drop);
            self.strategy.position.truncate(outer);
            if end.is_err() {
                break;
            }
        }
        self.nesting.frames.pop();
        end
    }

    /// False if the task was skipped.
    pub(crate) fn run_task<'s>(
        &'s mut self,
        task: &'s Task,
        around: &'s Context,
    ) -> BoxFuture<'s, Result<bool, Halt>> {
        async move {
            let context = around.enter(&task.context);
            match &task.body {
                Body::Block(parts) if task.faults.is_empty() => {
                    let block = apart(|| self.run_block(parts, &context));
                    block.await.map(|()| true)
                }
                Body::Role { once, body } => {
                    apart(|| self.run_once_in_play(once, body, &context)).await
                }
                _ if self.handlers.is_running
                    || task.is_selected(&context, &self.tags, &self.base) =>
                {
                    apart(|| self.run_leaf(task, around, &context)).await
                }
                _ => Ok(false),
            }
        }
        .boxed()
    }

    async fn run_leaf(
        &mut self,
        task: &Task,
        around: &Context,
        context: &Context,
    ) -> Result<bool, Halt> {
        let leads = self.wait_for_batch().await?;
        let scope = self.scope(context);
        let is_once = task.runs_once(context, &scope);
        if is_once && !leads {
            return Ok(false);
        }
        self.strategy.is_run_once =
            is_once && self.run.batch_host.is_some_and(BatchHost::is_linear);
        let title = task.title(&scope);
        let end = match &task.body {
            _ if !task.faults.is_empty() => self.fail_if_reached(task, context, &title),
            Body::Call(call) => apart(|| self.run_call(Job(task, call, context), &title)).await,
            Body::Include(include) => {
                apart(|| self.include(task, include, [around, context], &title)).await
            }
            Body::Meta(action) => apart(|| self.meta(*action, context)).await,
            Body::Implicit(implicit) => self.run_implicit(implicit, context, &title),
            Body::Block(_) | Body::Role { .. } => Ok(false),
        };
        let end = match end {
            Err(Halt::Unknown(reason)) => {
                self.has_unknown_vars |= matches!(task.body, Body::Include(_));
                self.count(|recap| recap.unknown += 1);
                self.run.step.task(title, Outcome::Unknown(reason));
                Ok(true)
            }
            Err(mut halt) => {
                // An included task's failure has its name already.
                if (halt.failure_mut()).is_some_and(|f| f.task.is_none() && !f.stopped) {
                    self.note_failure(&halt, context);
                    self.describe_failure(task, &title, &mut halt);
                }
                Err(halt)
            }
            ran => ran,
        };
        self.strategy.is_run_once = false;
        self.nesting.tasks_run += usize::from(!matches!(end, Ok(false)));
        end
    }

    fn describe_failure(&mut self, task: &Task, title: &str, halt: &mut Halt) {
        let Some(failure) = halt.failure_mut() else {
            return;
        };
        *failure = failure.clone().in_task(title).at(&task.location);
        let result = self.nesting.failed_result.take();
        if self.nesting.rescue_depth > 0 {
            self.strategy.is_run_once = false;
            let plain = json!({"failed": true, "changed": false, "msg": failure.message});
            self.set("ansible_failed_result", result.map_or(plain, Into::into));
            self.set("ansible_failed_task", task.description());
        }
    }

    pub(crate) fn skip(&self, title: &str) {
        self.count(|recap| recap.skipped += 1);
        self.run.step.task(title, Outcome::Skipped);
    }

    /// An invalid task fails only if its `when` holds.
    fn fail_if_reached(
        &mut self,
        task: &Task,
        context: &Context,
        title: &str,
    ) -> Result<bool, Halt> {
        for item in self.loop_items(task, context)? {
            let scope = self.scope(context).with(&item.layer);
            if all_hold(&context.when, &scope).map_err(|error| self.halt(error))? {
                return Err(Halt::Fatal(invalid_task(&task.faults)));
            }
        }
        if let Some(name) = &task.register {
            self.set(name, task.skipped_result());
        }
        self.skip(title);
        Ok(false)
    }
}
