//! Observes the host for the task at hand, and in the same round trip for the tasks to come.
//!
//! The guess only decides what is fetched early. Answers are cached by query, so a wrong guess
//! costs a round trip and never a wrong result.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

use super::call::Call;
use super::halt::Halt;
use super::runner::Runner;
use super::task::{Context, all_hold};
use super::walk::{Visit, Visitor, Walk, WalkMode};
use crate::ansible::modules::{Batch, Observed, Query, Stop};
use crate::ansible::template::Scope;
use crate::base::event::Mode;
use crate::base::shell::Script;
use crate::ssh::User;

/// Limited, since more changes are likely and each one empties the cache.
const QUERIES_AFTER_CHANGE: usize = 60;
/// In a series of changes, answers for all but the next task are stale before they are used.
const QUERIES_AMID_CHANGES: usize = 2;
/// Changes at most this many tasks or loop items apart count as a series.
const CLOSE_TOGETHER: usize = 2;

#[derive(Default)]
pub(crate) struct ProbeCache {
    /// What each user has seen since the last change.
    pub observed: HashMap<User, Observed>,
    /// What every user starts from: in a plan, the effects of the changes so far.
    pub assumed: Observed,
    /// The items of the current loop that have not begun.
    pub items_ahead: Option<(Call, VecDeque<Context>)>,
    pub items_since_change: Option<usize>,
}

struct Prefetch<'a> {
    user: &'a User,
    default_user: &'a User,
    exports: &'a Script,
    start: Option<PathBuf>,
    observed: &'a Observed,
    mode: Mode,
    queries: Vec<Query>,
    enough: usize,
}

impl Prefetch<'_> {
    fn note(
        &mut self,
        call: &Call,
        context: &Context,
        scope: &Scope,
        is_sure: bool,
        is_registered: bool,
    ) {
        if call.needs_no_host() || context.settings.contains_key("delegate_to") {
            return;
        }
        if is_sure && self.mode == Mode::Apply && call.is_bare_command() {
            // It outdates whatever is seen before it, and carries the next probes itself.
            self.enough = 0;
        } else if context.user(self.default_user, scope).as_ref() == Ok(self.user) {
            let (mut args, _) = call.render(context, scope, is_registered);
            let environment = context.exports(scope).unwrap_or_default();
            let exports = Script::from_iter([self.exports.clone(), environment]);
            let paths = call.paths(&exports, self.start.as_deref());
            self.queries.extend(paths.queries(&mut args, self.observed));
        }
    }
}

impl Visitor for Prefetch<'_> {
    fn call(&mut self, call: &Call, visit: &Visit) {
        let is_sure = visit.is_sure && !visit.context.settings.contains_key("run_once");
        let is_registered = visit.task.register.is_some();
        if visit.task.faults.is_empty() {
            self.note(call, visit.context, visit.scope, is_sure, is_registered);
        }
    }

    fn has_enough(&self) -> bool {
        self.queries.len() >= self.enough
    }
}

impl Runner<'_, '_> {
    fn prefetch(&self, user: &User, enough: usize) -> Vec<Query> {
        if self.target.is_delegated {
            return Vec::new();
        }
        let prefetch = Prefetch {
            user,
            default_user: &self.run.default_user,
            exports: &self.run.exports,
            start: self.working_dir(),
            observed: self.cache.observed.get(user).unwrap_or(&self.cache.assumed),
            mode: self.run.mode,
            queries: Vec::new(),
            enough,
        };
        let scope = self.scope(&Context::default());
        let mut walk = Walk::new(&scope, WalkMode::Guess, &self.tags, prefetch);
        if let Some((call, contexts)) = &self.cache.items_ahead {
            for context in contexts {
                if walk.visitor.has_enough() {
                    break;
                }
                let scope = context.scope(&walk.scope);
                match all_hold(&context.when, &scope) {
                    Ok(false) => {}
                    // A wrong guess about `register` costs only a round trip.
                    holds => walk
                        .visitor
                        .note(call, context, &scope, holds.is_ok(), false),
                }
            }
        }
        for frame in self.nesting.frames.iter().rev() {
            let rest = frame.tasks.get(frame.next..).unwrap_or_default();
            walk.tasks(rest, &frame.context, true);
        }
        walk.tags = None;
        for handler in self.handlers.expected() {
            walk.tasks(std::slice::from_ref(&handler.task), &handler.context, true);
        }
        let mut queries = walk.visitor.queries;
        if self.must_read_state() && *user == self.state_dir.user {
            queries.push(self.state_dir.query());
        }
        queries
    }

    pub(crate) fn observed(&mut self, user: &User) -> &mut Observed {
        let entry = self.cache.observed.entry(user.clone());
        entry.or_insert_with(|| self.cache.assumed.clone())
    }

    /// Makes sure that `needed` is answered.
    pub(crate) async fn observe(
        &mut self,
        user: &User,
        needed: Query,
        likely: Vec<Query>,
    ) -> Result<(), Halt> {
        if self.observed(user).knows(&needed) {
            return Ok(());
        }
        let mut wanted = [
            vec![needed.clone()],
            likely,
            self.prefetch(user, usize::MAX),
        ]
        .concat();
        if let Some(shared) = self.run.probes.as_ref().filter(|_| *user == User::Root) {
            let (host, all) = (self.target.host.clone(), std::mem::take(&mut wanted));
            shared.observe(&host, &all, self.observed(user)).await?;
        }
        for mut queries in [wanted, vec![needed.clone()]] {
            queries.retain(|query| !self.observed(user).knows(query));
            let batch = Batch::new(queries);
            let outputs = self.target.host.probe(user, &batch.scripts()).await?;
            batch.record(&outputs, self.observed(user));
        }
        match self.observed(user).knows(&needed) {
            true => Ok(()),
            false => Err(Stop::Needs(needed).into()),
        }
    }

    /// The probes to send along with a change.
    pub(crate) fn probes_after_change(&mut self, user: &User) -> Batch {
        let enough = match self.cache.items_since_change.replace(0) {
            Some(..=CLOSE_TOGETHER) => QUERIES_AMID_CHANGES,
            _ => QUERIES_AFTER_CHANGE,
        };
        Batch::new(self.prefetch(user, enough))
    }
}
