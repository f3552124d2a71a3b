//! Handlers: owed on the host before a change, run once, and settled only when they succeed.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ledger::{Entries, Ledger, entry_name};
use super::runner::{Halt, Runner};
use super::task::{Context, Task};
use super::{Role, Run};
use crate::event::{Change, Failure, Mode, Outcome};
use crate::resource::{Query, Type};
use crate::shell::Script;
use crate::ssh::User;
use crate::template::{Scope, text_of};

/// Handlers, by their place in the role.
#[derive(Default)]
pub struct Duties {
    pub notified: BTreeSet<usize>,
    /// Notified by a task whose result a plan does not know.
    pub possible: BTreeSet<usize>,
    /// Named by a task that has been passed. An owed handler waits for that, or for the end: an
    /// earlier flush would run it before the killed run's change has been made.
    pub reached: BTreeSet<usize>,
    /// Recorded on the host.
    owed: BTreeSet<usize>,
    after_restore: BTreeSet<usize>,
    is_read: bool,
}

impl Duties {
    pub fn expected(&self) -> impl Iterator<Item = usize> {
        self.notified.union(&self.owed).copied()
    }
}

/// Root keeps the ledger if the role may act as another user in any way that it records.
pub fn ledger_of(role: &Role, run: &Run, keeps_files: bool) -> Ledger {
    fn escalates(task: &Task, around: &Context, run: &Run, is_recorded: bool) -> bool {
        let context = around.enter(&task.context);
        let mut children = task.children().into_iter().flat_map(|tasks| tasks.iter());
        let user = || context.user(&run.default_user, &context.scope(&run.scope));
        ((is_recorded || context.settings.contains_key("notify")) && user() != Ok(User::Login))
            || children.any(|child| escalates(child, &context, run, is_recorded))
    }
    let needs_root = run.default_user == User::Root
        || role
            .tasks
            .iter()
            .any(|task| escalates(task, &Context::default(), run, keeps_files))
        || role
            .handlers
            .iter()
            .any(|handler| escalates(&handler.task, &handler.context, run, true));
    let user = if needs_root { User::Root } else { User::Login };
    Ledger::new(&role.name, user, run.state_folder.as_deref())
}

impl<'r> Runner<'r, '_> {
    /// The handlers that a task in `context` notifies.
    pub fn notified_by(&self, context: &Context, scope: &Scope) -> Result<BTreeSet<usize>, Halt> {
        let names = match context.setting("notify", Type::Any, scope)? {
            Some(Value::Array(names)) => names,
            name => Vec::from_iter(name.filter(|name| !name.is_null())),
        };
        let mut found = BTreeSet::new();
        for name in names.iter().map(text_of) {
            let listeners = self
                .role
                .handlers
                .iter()
                .enumerate()
                .filter(|(_, handler)| {
                    handler.topics().any(|topic| topic == name)
                        || handler.task.title(&self.scope(&handler.context)) == name
                });
            let listeners: Vec<usize> = listeners.map(|(at, _)| at).collect();
            if listeners.is_empty() {
                return Err(Halt::Failed(Failure::new(format!(
                    "there is no handler `{name}`"
                ))));
            }
            found.extend(listeners);
        }
        Ok(found)
    }

    fn keys(&self, handlers: &BTreeSet<usize>) -> Vec<&'r str> {
        let handlers = handlers.iter().filter_map(|at| self.role.handlers.get(*at));
        handlers.map(|handler| handler.key.as_str()).collect()
    }

    /// Writes to the ledger. A plan never does.
    pub async fn record(&self, script: Script) -> Result<(), Halt> {
        if self.run.mode == Mode::Apply && !script.is_empty() {
            let output = self.run.host.run(&self.ledger.user, &script).await?;
            output
                .checked("recording the role's state on the host")
                .map_err(Halt::Fatal)?;
        }
        Ok(())
    }

    async fn ask_ledger(&mut self, query: Query) -> Result<String, Halt> {
        let user = self.ledger.user.clone();
        self.observe(&user, query.clone(), Vec::new()).await?;
        Ok(self.observed(&user).text(query)?.unwrap_or_default())
    }

    pub fn must_read_ledger(&self) -> bool {
        !self.duties.is_read && (self.run.keep_previous || !self.role.handlers.is_empty())
    }

    pub async fn read_ledger(&mut self) -> Result<(), Halt> {
        let listing = self.ask_ledger(self.ledger.query()).await?;
        let entries = Entries::parse(&listing).map_err(Halt::Fatal)?;
        let place = |entry: &String| {
            self.role
                .handlers
                .iter()
                .position(|h| entry_name(&h.key) == *entry)
        };
        self.duties.is_read = true;
        self.duties.owed = entries.owed.iter().filter_map(place).collect();
        self.duties.after_restore = entries.after_restore.iter().filter_map(place).collect();
        self.ran.kept_previous = entries.has_kept;
        let orphans: Vec<String> = entries
            .owed
            .into_iter()
            .filter(|e| place(e).is_none())
            .collect();
        if !orphans.is_empty() {
            self.run.step.warn(format!(
                "an earlier run of the role {} owed a handler that the role no longer has",
                self.role.name
            ));
        }
        self.record(self.ledger.settle(orphans)).await
    }

    /// Records `handlers` as owed and keeps `paths`. Returns those that were not owed before.
    pub async fn owe(
        &mut self,
        handlers: &BTreeSet<usize>,
        paths: &[String],
    ) -> Result<BTreeSet<usize>, Halt> {
        if self.must_read_ledger() {
            self.read_ledger().await?;
        }
        let new = handlers - &self.duties.owed;
        let mut script = Script::default();
        if self.run.keep_previous && !paths.is_empty() {
            script.push(self.ledger.keep(paths, &self.keys(handlers)));
            self.ran.kept_previous = true;
        }
        if !new.is_empty() {
            script.push(self.ledger.owe(&self.keys(&new)));
        }
        self.record(script).await?;
        self.duties.owed.extend(&new);
        Ok(new)
    }

    pub async fn settle(&mut self, handlers: &BTreeSet<usize>) -> Result<(), Halt> {
        self.record(
            self.ledger
                .settle(self.keys(handlers).into_iter().map(entry_name)),
        )
        .await?;
        self.duties.owed.retain(|at| !handlers.contains(at));
        Ok(())
    }

    /// Waits for leave to disrupt, once. True if it waited, and so forgot what it had observed.
    pub async fn pass_gate(&mut self) -> Result<bool, Halt> {
        let Some(gate) = self.gate.take() else {
            return Ok(false);
        };
        gate().await.map_err(Halt::Fatal)?;
        self.observed.clear();
        Ok(true)
    }

    /// Runs each due handler once, in the order of their definitions.
    pub async fn flush(&mut self, is_end: bool) -> Result<(), Halt> {
        if self.must_read_ledger() {
            self.read_ledger().await?;
        }
        let mut done = BTreeSet::new();
        loop {
            let Duties {
                notified,
                possible,
                reached,
                owed,
                ..
            } = &self.duties;
            let is_due = |at: &usize| {
                notified.contains(at) || (owed.contains(at) && (is_end || reached.contains(at)))
            };
            let mut handlers = self.role.handlers.iter().enumerate();
            let next = handlers
                .find(|(at, _)| !done.contains(at) && (is_due(at) || possible.contains(at)));
            let Some((at, handler)) = next else {
                return Ok(());
            };
            let title = handler.task.title(&self.scope(&handler.context));
            let is_certain = is_due(&at);
            done.insert(at);
            self.duties.possible.remove(&at);
            self.duties.notified.remove(&at);
            if !is_certain {
                let reason = "it runs if a task whose result is unknown changes something";
                self.run.step.task(title, Outcome::Unknown(reason.into()));
                continue;
            }
            self.pass_gate().await?;
            self.in_handler = true;
            let ran = self.run_task(&handler.task, &handler.context).await;
            self.in_handler = false;
            if ran? {
                self.ran.handlers.push(title);
            }
            self.settle(&BTreeSet::from([at])).await?;
        }
    }

    pub async fn restore(mut self) -> Result<bool, Halt> {
        self.read_ledger().await?;
        if !self.ran.kept_previous {
            return Ok(false);
        }
        let paths = self.ask_ledger(self.ledger.kept_paths()).await?;
        let paths: Vec<&str> = paths.split_terminator('\0').collect();
        self.pass_gate().await?;
        let handlers = self.duties.after_restore.clone();
        self.owe(&handlers, &[]).await?;
        self.record(
            paths
                .iter()
                .map(|path| self.ledger.put_back(path))
                .collect(),
        )
        .await?;
        self.observed.clear();
        self.assumed.after_change = true;
        let changes = paths
            .iter()
            .map(|path| Change::new(format!("restore {path}")));
        self.run.step.task(
            "Put the previous files back",
            Outcome::Changed(changes.collect()),
        );
        self.flush(true).await?;
        self.record(self.ledger.forget_previous()).await?;
        Ok(true)
    }
}
