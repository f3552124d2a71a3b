//! The order of tasks on one host.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt};
use serde_json::json;

use super::call::Call;
use super::controller::lock;
use super::halt::halt_on;
pub use super::halt::{Ending, Halt};
use super::handlers::{Handlers, state_dir_of};
use super::lockstep::Position;
use super::state_dir::StateDir;
use super::strategy::Seen;
use super::task::{Body, Context, Handler, Task, Tasks, all_hold};
use super::{Gate, Ran, Role, Run, Tags};
use crate::ansible::modules::Observed;
use crate::ansible::template::{self, Layer, Scope, Vars};
use crate::base::event::{Mode, Outcome};
use crate::ssh::{Host, User};

/// Builds a future in a stack frame of its own, which nested includes then do not pile up.
fn apart<'a, F: Future + Send + 'a>(make: impl FnOnce() -> F) -> BoxFuture<'a, F::Output> {
    make().boxed()
}

/// A list of tasks that is being run.
pub struct Frame {
    pub tasks: Tasks,
    pub context: Context,
    pub next: usize,
}

pub struct Runner<'r, 'a> {
    pub role: &'r Role,
    pub run: &'r Run<'a>,
    pub tags: Tags,
    /// The variables outside any task.
    pub base: Scope,
    /// The role's, then those of the roles that it has included.
    pub handlers: Vec<Arc<Handler>>,
    pub state_dir: StateDir,
    pub duties: Handlers,
    pub gate: Option<&'a Gate<'a>>,
    pub in_handler: bool,
    pub frames: Vec<Frame>,
    /// The items of the current loop that have not begun.
    pub items_ahead: Option<(Call, VecDeque<Context>)>,
    /// What each user has seen since the last change.
    pub observed: HashMap<User, Observed>,
    /// What every user starts from: in a plan, the effects of the changes so far.
    pub assumed: Observed,
    /// Where the present task acts: `home`, unless it `is_away`.
    pub host: Host,
    pub inventory_host: Host,
    /// `ansible_user` and the like, as `home` has them.
    pub connection: Option<Layer>,
    pub is_delegated: bool,
    pub is_connected: bool,
    pub delegate: Option<String>,
    pub facts_host: Option<String>,
    /// The present task is `run_once`.
    pub is_run_once: bool,
    pub position: Position,
    pub seen: Seen,
    /// The blocks around the present task that would rescue it.
    pub rescue_depth: usize,
    pub failed_result: Option<Vars>,
    /// A plan has skipped an include that it could not resolve, which may have set any variable.
    pub has_unknown_vars: bool,
    pub include_depth: usize,
    pub roles_done: HashSet<String>,
    pub tasks_run: usize,
    pub items_since_change: Option<usize>,
    pub ran: Ran,
}

/// Part of a [`Position`]. One include or handler slot can hold different tasks on different hosts,
/// and those must not count as the same task.
pub fn branch_id(text: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text)
}

impl<'r, 'a> Runner<'r, 'a> {
    pub fn new(role: &'r Role, run: &'r Run<'a>) -> Self {
        let base = role.base(&run.scope, run.seat.map(|s| &**s.fleet()), run.mode);
        let earlier = run.seat.and_then(|seat| {
            let assumed = &seat.fleet().assumed;
            lock(assumed).remove(seat.name())
        });
        Self {
            role,
            run,
            tags: (run.seat.map(|seat| seat.fleet().tags.clone())).unwrap_or_default(),
            state_dir: state_dir_of(role, run, &base, run.keep_previous),
            base,
            handlers: role.handlers.clone(),
            duties: Handlers::default(),
            gate: run.before_disruption.filter(|_| run.mode == Mode::Apply),
            in_handler: false,
            frames: Vec::new(),
            items_ahead: None,
            observed: HashMap::new(),
            assumed: earlier.unwrap_or_default(),
            host: run.host.clone(),
            inventory_host: run.host.clone(),
            connection: run.seat.map(|_| super::connections::described(run.host)),
            is_delegated: false,
            is_connected: false,
            delegate: None,
            facts_host: None,
            is_run_once: false,
            position: Position::new(),
            seen: Seen::default(),
            rescue_depth: 0,
            failed_result: None,
            has_unknown_vars: false,
            include_depth: 0,
            roles_done: HashSet::new(),
            tasks_run: 0,
            items_since_change: None,
            ran: Ran::default(),
        }
    }

    pub fn scope(&self, context: &Context) -> Scope {
        let status = self.seen.status.iter().map(|status| &status.variables);
        let layers = status.chain(&self.connection);
        context.scope(&layers.fold(self.base.clone(), |scope, layer| scope.with(layer)))
    }

    /// What a failure to render means.
    pub fn halt(&self, error: template::Error) -> Halt {
        match error {
            template::Error::Undefined(problem) if self.has_unknown_vars => {
                Halt::Unknown(problem.message)
            }
            error => error.into(),
        }
    }

    pub async fn run_role(mut self) -> Result<Ran, Halt> {
        let role = self.role;
        let mut end = self.run_tasks(0, &role.tasks, &role.context).await;
        let is_forced = role.forces_handlers || self.playing().is_some_and(|p| p.force_handlers);
        if end.is_ok() || (is_forced && matches!(end, Err(Halt::Failed(_)))) {
            let flushed = self.finish(end.is_ok()).await;
            end = end.and(flushed);
        }
        if let (Some(seat), Some(_)) = (self.run.seat, self.playing()) {
            self.assumed.after_change = false;
            lock(&seat.fleet().assumed).insert(seat.name().into(), self.assumed);
        }
        match (end, self.run.seat) {
            (Ok(()) | Err(Halt::Ended(_)), _) => Ok(self.ran),
            (Err(halt), seat) => {
                seat.into_iter().for_each(|seat| seat.fail());
                Err(halt)
            }
        }
    }

    async fn finish(&mut self, is_whole: bool) -> Result<(), Halt> {
        self.wait_for_batch_at(&[1]).await?;
        self.position.push(2);
        let flushed = self.flush(is_whole).await;
        self.position.pop();
        flushed?;
        self.wait_for_batch_at(&[3]).await
    }

    pub async fn wait_for_batch_at(&mut self, within: &[u64]) -> Result<(), Halt> {
        let outer = self.position.len();
        self.position.extend(within);
        let end = self.wait_for_batch().await;
        self.position.truncate(outer);
        end.map(drop)
    }

    pub async fn run_tasks(
        &mut self,
        part: u64,
        tasks: &Tasks,
        context: &Context,
    ) -> Result<(), Halt> {
        self.frames.push(Frame {
            tasks: tasks.clone(),
            context: context.clone(),
            next: 0,
        });
        let (outer, mut end) = (self.position.len(), Ok(()));
        for (index, task) in (0..).zip(tasks.iter()) {
            self.frames
                .last_mut()
                .into_iter()
                .for_each(|frame| frame.next += 1);
            self.position.extend([part, index]);
            end = self.run_task(task, context).await.map(drop);
            self.position.truncate(outer);
            if end.is_err() {
                break;
            }
        }
        self.frames.pop();
        end
    }

    /// False if the task was skipped.
    pub fn run_task<'s>(
        &'s mut self,
        task: &'s Task,
        around: &'s Context,
    ) -> BoxFuture<'s, Result<bool, Halt>> {
        async move {
            let context = around.enter(&task.context);
            match &task.body {
                Body::Block {
                    body,
                    rescue,
                    always,
                } if task.faults.is_empty() => {
                    let block = apart(|| self.run_block([body, rescue, always], &context));
                    block.await.map(|()| true)
                }
                Body::Role { once, body } => {
                    apart(|| self.run_once_in_play(once, body, &context)).await
                }
                _ if self.in_handler || task.is_selected(&context, &self.tags, &self.base) => {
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
        self.is_run_once = is_once && self.run.seat.is_some_and(|seat| !seat.cast().is_free);
        let title = task.title(&scope);
        let end = match &task.body {
            _ if !task.faults.is_empty() => self.fail_if_reached(task, context, &title),
            Body::Call(call) => apart(|| self.run_call(task, call, context, &title)).await,
            Body::Include(include) => {
                apart(|| self.include(task, include, [around, context], &title)).await
            }
            Body::Meta(action) => apart(|| self.meta(*action, context)).await,
            Body::Implicit(implicit) => self.run_implicit(implicit, context, &title),
            Body::Block { .. } | Body::Role { .. } => Ok(false),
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
        self.is_run_once = false;
        self.tasks_run += usize::from(!matches!(end, Ok(false)));
        end
    }

    fn describe_failure(&mut self, task: &Task, title: &str, halt: &mut Halt) {
        let Some(failure) = halt.failure_mut() else {
            return;
        };
        *failure = failure.clone().in_task(title).at(&task.location);
        let result = self.failed_result.take();
        if self.rescue_depth > 0 {
            self.is_run_once = false;
            let plain = json!({"failed": true, "changed": false, "msg": failure.message});
            self.set("ansible_failed_result", result.map_or(plain, Into::into));
            self.set("ansible_failed_task", task.description());
        }
    }

    pub fn skip(&self, title: &str) {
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
                return Err(halt_on(&task.faults));
            }
        }
        if let Some(name) = &task.register {
            self.set(name, task.skipped_result());
        }
        self.skip(title);
        Ok(false)
    }
}
