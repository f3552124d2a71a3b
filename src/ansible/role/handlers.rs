//! Handlers: recorded on the host as pending before a change, and cleared only once they succeed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::halt::Halt;
use super::lockstep::branch_id;
use super::runner::Runner;
use super::state_dir::{Entries, StateDir, entry_name};
use super::task::{Body, Context, Handler, Task, texts};
use super::{Gate, Role, Run, Tags};
use crate::ansible::modules::{Query, Type};
use crate::ansible::template::{Scope, is_template};
use crate::base::event::{Change, Mode, Outcome};
use crate::base::shell::Script;
use crate::ssh::User;

/// A run's handlers. The sets hold indices into `all`.
#[derive(Default)]
pub(crate) struct Handlers<'a> {
    /// The role's, then those of the roles that it has included.
    all: Vec<Arc<Handler>>,
    /// The present task is a handler, or inside one.
    pub is_running: bool,
    /// `before_disruption`, until it has been awaited.
    gate: Option<&'a Gate<'a>>,
    pub notified: BTreeSet<usize>,
    /// Notified by a task whose result a plan does not know.
    pub possible: BTreeSet<usize>,
    /// Named by a task that has been passed. A pending handler waits for that, or for the end: an
    /// earlier flush would run it before the killed run's change has been made.
    pub reached: BTreeSet<usize>,
    /// Recorded on the host.
    pending: BTreeSet<usize>,
    /// Recorded for handlers that are not known, or not yet.
    unclaimed: Vec<String>,
    after_restore: BTreeSet<usize>,
    is_read: bool,
}

impl<'a> Handlers<'a> {
    pub(crate) fn new(role: &Role, run: &Run<'a>) -> Self {
        Self {
            all: role.handlers.clone(),
            gate: run.before_disruption.filter(|_| run.mode == Mode::Apply),
            ..Self::default()
        }
    }

    /// Those that the next flush is likely to run.
    pub(crate) fn expected(&self) -> impl Iterator<Item = &Arc<Handler>> {
        let due = self.notified.union(&self.pending);
        due.filter_map(move |at| self.all.get(*at))
    }
}

/// The directory is root's if a task that records anything there may use `become`.
pub(crate) fn state_dir_of(role: &Role, run: &Run, base: &Scope, keeps_files: bool) -> StateDir {
    fn escalates(task: &Task, around: &Context, from: (&User, &Scope), is_recorded: bool) -> bool {
        let context = around.enter(&task.context);
        let mut children = task.children().iter().flat_map(|tasks| tasks.iter());
        let may_notify =
            context.settings.contains_key("notify") || matches!(task.body, Body::Include(_));
        let user = || context.user(from.0, &context.scope(from.1));
        ((is_recorded || may_notify) && user() != Ok(User::Login))
            || children.any(|child| escalates(child, &context, from, is_recorded))
    }
    let from = (&run.default_user, base);
    let needs_root = run.default_user == User::Root
        || (role.tasks.iter()).any(|task| escalates(task, &role.context, from, keeps_files))
        || (role.handlers.iter()).any(|h| escalates(&h.task, &h.context, from, true));
    let user = if needs_root { User::Root } else { User::Login };
    StateDir::new(&role.name, user, run.state_folder.as_deref())
}

impl Runner<'_, '_> {
    /// The handlers that a task in `context` notifies. Of several with one name, the last counts.
    pub(crate) fn notified_by(
        &self,
        context: &Context,
        scope: &Scope,
    ) -> Result<BTreeSet<usize>, Halt> {
        let mut found = BTreeSet::new();
        for name in texts(context.setting("notify", Type::Any, scope)?) {
            let (mut is_taken, mut keys) = (false, BTreeSet::new());
            for (at, handler) in self.handlers.all.iter().enumerate().rev() {
                let task = &handler.task;
                let answers_to = |raw: &String| match is_template(raw) {
                    true => handler.is_called(&task.title(&self.scope(&handler.context)), &name),
                    false => handler.is_called(raw, &name),
                };
                let is_named = !is_taken && task.name.as_ref().is_some_and(answers_to);
                is_taken |= is_named;
                if (is_named || task.listen.contains(&name)) && keys.insert(&handler.key) {
                    found.insert(at);
                }
            }
            if keys.is_empty() {
                return Err(Halt::Failed(failure!("there is no handler `{name}`")));
            }
        }
        Ok(found)
    }

    /// Takes on the handlers of an included role.
    pub(crate) fn add_handlers(&mut self, handlers: &[Handler], around: &Context) {
        let all = &mut self.handlers.all;
        for handler in handlers.iter().map(|h| Arc::new(h.within(around))) {
            match all.iter_mut().find(|old| handler.replaces(old)) {
                Some(old) => *old = handler,
                None => all.push(handler),
            }
        }
        self.claim();
    }

    fn index_of(&self, entry: &str) -> Option<usize> {
        (self.handlers.all.iter()).rposition(|handler| entry_name(&handler.key) == entry)
    }

    fn claim(&mut self) {
        for entry in std::mem::take(&mut self.handlers.unclaimed) {
            match self.index_of(&entry) {
                Some(at) => self.handlers.pending.extend([at]),
                None => self.handlers.unclaimed.push(entry),
            }
        }
    }

    fn keys(&self, handlers: &BTreeSet<usize>) -> Vec<&str> {
        let handlers = handlers.iter().filter_map(|at| self.handlers.all.get(*at));
        handlers.map(|handler| handler.key.as_str()).collect()
    }

    /// Writes to the state directory. A plan never does.
    pub(crate) async fn record(&self, script: Script) -> Result<(), Halt> {
        if self.run.mode == Mode::Apply && !script.is_empty() {
            let host = &self.target.inventory_host;
            let output = host.run(&self.state_dir.user, &script).await?;
            output
                .checked("recording the role's state on the host")
                .map_err(Halt::Fatal)?;
        }
        Ok(())
    }

    async fn query_state(&mut self, query: Query) -> Result<String, Halt> {
        let user = self.state_dir.user.clone();
        self.observe(&user, query.clone(), Vec::new()).await?;
        Ok(self.observed(&user).text(query)?.unwrap_or_default())
    }

    pub(crate) fn must_read_state(&self) -> bool {
        // A play logs in to no host only to look at its records.
        let is_at_hand = !self.target.is_delegated
            && (self.target.is_connected || self.play_context().is_none());
        !self.handlers.is_read
            && is_at_hand
            && (self.run.keep_previous || !self.handlers.all.is_empty())
    }

    async fn read_state(&mut self) -> Result<(), Halt> {
        let listing = match self.query_state(self.state_dir.query()).await {
            // The tasks that would need root may never run.
            Err(Halt::Failed(_))
                if self.run.default_user == User::Login && self.state_dir.user == User::Root =>
            {
                let folder = self.run.state_folder.as_deref();
                self.state_dir = StateDir::new(&self.role.name, User::Login, folder);
                self.query_state(self.state_dir.query()).await?
            }
            listing => listing?,
        };
        let entries = Entries::parse(&listing).map_err(Halt::Fatal)?;
        let restored = entries.after_restore.iter();
        self.handlers.after_restore = restored.filter_map(|entry| self.index_of(entry)).collect();
        (self.handlers.is_read, self.handlers.unclaimed) = (true, entries.pending);
        (self.ran.kept_previous, self.ran.found_previous) = (entries.has_kept, entries.has_kept);
        self.claim();
        Ok(())
    }

    /// A run of some tags may have left out the role that has the handler.
    async fn drop_unclaimed(&mut self) -> Result<(), Halt> {
        if self.handlers.unclaimed.is_empty() || self.tags != Tags::default() {
            return Ok(());
        }
        let warning = "a pending handler of an earlier run no longer exists";
        self.run.step.warn(warning);
        let entries = std::mem::take(&mut self.handlers.unclaimed);
        self.record(self.state_dir.clear_pending(entries)).await
    }

    /// Records `handlers` as pending and keeps `paths`. Returns those that were not pending before.
    pub(crate) async fn mark_pending(
        &mut self,
        handlers: &BTreeSet<usize>,
        paths: &[String],
    ) -> Result<BTreeSet<usize>, Halt> {
        if self.must_read_state() {
            self.read_state().await?;
        }
        if !self.handlers.is_read {
            return Ok(BTreeSet::new());
        }
        let new = handlers - &self.handlers.pending;
        let mut script = Script::default();
        if self.run.keep_previous && !paths.is_empty() {
            script.push(self.state_dir.keep(paths, &self.keys(handlers)));
            self.ran.kept_previous = true;
        }
        if !new.is_empty() {
            script.push(self.state_dir.mark_pending(&self.keys(&new)));
        }
        self.record(script).await?;
        self.handlers.pending.extend(&new);
        Ok(new)
    }

    pub(crate) async fn clear_pending(&mut self, handlers: &BTreeSet<usize>) -> Result<(), Halt> {
        let pending = self.keys(&(handlers & &self.handlers.pending));
        let mut script = self
            .state_dir
            .clear_pending(pending.into_iter().map(entry_name));
        if !script.is_empty() && self.play_context().is_some() {
            script.push(self.state_dir.tidy());
        }
        self.record(script).await?;
        self.handlers.pending.retain(|at| !handlers.contains(at));
        Ok(())
    }

    /// Awaits `before_disruption`, once. True if it waited, and so forgot what it had observed.
    pub(crate) async fn pass_gate(&mut self) -> Result<bool, Halt> {
        let Some(gate) = self.handlers.gate.take() else {
            return Ok(false);
        };
        gate().await.map_err(Halt::Fatal)?;
        self.cache.observed.clear();
        Ok(true)
    }

    /// Runs each due handler once, in the order of their definitions.
    pub(crate) async fn flush(&mut self, is_end: bool) -> Result<(), Halt> {
        if self.must_read_state() {
            self.read_state().await?;
        }
        let (mut done, mut round) = (BTreeSet::new(), 0);
        loop {
            let handlers = &self.handlers;
            let is_due = |at: &usize| {
                let is_reached = is_end || handlers.reached.contains(at);
                handlers.notified.contains(at) || (is_reached && handlers.pending.contains(at))
            };
            let may_run = |at: &usize| is_due(at) || handlers.possible.contains(at);
            let mut all = handlers.all.iter().cloned().enumerate();
            let next = all.find(|(at, _)| !done.contains(at) && may_run(at));
            let Some((at, handler)) = next else {
                return if is_end {
                    self.drop_unclaimed().await
                } else {
                    Ok(())
                };
            };
            let title = handler.task.title(&self.scope(&handler.context));
            let is_certain = is_due(&at);
            round += u64::from(done.last().is_some_and(|last| *last > at));
            done.insert(at);
            self.handlers.possible.remove(&at);
            let is_left_over = !self.handlers.notified.remove(&at);
            if !is_certain {
                let reason = "it runs if a task whose result is unknown changes something";
                self.count(|recap| recap.unknown += 1);
                self.run.step.task(title, Outcome::Unknown(reason.into()));
                continue;
            }
            self.pass_gate().await?;
            // The change that called for it is an earlier run's, and still counts.
            if is_left_over && self.run.mode == Mode::Apply {
                self.cache.observed.clear();
                self.cache.assumed.after_change = true;
            }
            self.handlers.is_running = true;
            let outer = self.strategy.position.len();
            self.strategy
                .position
                .extend([round, at as u64, branch_id(&handler.key)]);
            let ran = self.run_task(&handler.task, &handler.context).await;
            self.strategy.position.truncate(outer);
            self.handlers.is_running = false;
            if ran? {
                self.ran.handlers.push(title);
            }
            self.clear_pending(&BTreeSet::from([at])).await?;
        }
    }

    /// Without `restarts`, the handlers stay pending.
    pub(crate) async fn restore(mut self, restarts: bool) -> Result<bool, Halt> {
        self.read_state().await?;
        if !self.ran.kept_previous {
            return Ok(false);
        }
        let paths = self.query_state(self.state_dir.kept_paths()).await?;
        let paths: Vec<&str> = paths.split_terminator('\0').collect();
        let handlers = self.handlers.after_restore.clone();
        self.mark_pending(&handlers, &[]).await?;
        let script = Script::from_iter(paths.iter().map(|path| self.state_dir.put_back(path)));
        self.record(script).await?;
        self.cache.observed.clear();
        self.cache.assumed.after_change = true;
        let change = |path: &&str| Change::new(format!("restore {path}"));
        let outcome = Outcome::Changed(paths.iter().map(change).collect());
        self.run.step.task("Put the previous files back", outcome);
        if restarts {
            self.flush(true).await?;
        }
        self.record(self.state_dir.forget_previous()).await?;
        Ok(true)
    }
}
