//! Observes the host for the task at hand, and in the same round trip for the tasks to come.
//!
//! A forecast only decides what is fetched early. Answers are filed by question, so a wrong guess
//! costs a round trip and never a wrong result.

use std::path::PathBuf;

use super::ahead::{Sight, Visit, Visitor, Walk};
use super::call::Call;
use super::runner::{Halt, Runner};
use super::task::{Context, all_hold};
use crate::ansible::modules::{Batch, Observed, Query};
use crate::ansible::template::Scope;
use crate::base::event::Mode;
use crate::base::shell::Script;
use crate::ssh::User;

/// How far to look after a change. Where one thing changed more will, and each starts afresh.
const QUERIES_AFTER_CHANGE: usize = 60;
/// Where change follows change, what is seen beyond the next task is out of date before its turn.
const QUERIES_AMID_CHANGES: usize = 2;
/// Changes with no more than this many turns from one to the next follow each other.
const CLOSE_TOGETHER: usize = 2;

struct Forecast<'a> {
    user: &'a User,
    default_user: &'a User,
    exports: &'a Script,
    start: Option<PathBuf>,
    observed: &'a Observed,
    mode: Mode,
    queries: Vec<Query>,
    enough: usize,
    /// Of the task being visited. Later turns of a loop that is under way are taken not to be.
    is_registered: bool,
}

impl Forecast<'_> {
    fn note(&mut self, call: &Call, context: &Context, scope: &Scope, is_sure: bool) {
        if call.stays_here() || context.settings.contains_key("delegate_to") {
            return;
        }
        if is_sure && self.mode == Mode::Apply && call.is_bare_command() {
            // It outdates whatever is seen before it, and carries the next probes itself.
            self.enough = 0;
        } else if context.user(self.default_user, scope).as_ref() == Ok(self.user) {
            let (mut args, _) = call.render(context, scope);
            args.is_registered = self.is_registered;
            let own = context.exports(scope).unwrap_or_default();
            let exports = Script::from_iter([self.exports.clone(), own]);
            let paths = call.paths(&exports, self.start.as_deref());
            self.queries.extend(paths.queries(&mut args, self.observed));
        }
    }
}

impl Visitor for Forecast<'_> {
    fn call(&mut self, call: &Call, visit: &Visit) {
        let is_sure = visit.is_sure && !visit.context.settings.contains_key("run_once");
        self.is_registered = visit.task.register.is_some();
        if visit.task.faults.is_empty() {
            self.note(call, visit.context, visit.scope, is_sure);
        }
    }

    fn has_enough(&self) -> bool {
        self.queries.len() >= self.enough
    }
}

impl Runner<'_, '_> {
    fn forecast(&self, user: &User, enough: usize) -> Vec<Query> {
        if self.is_away {
            return Vec::new();
        }
        let forecast = Forecast {
            user,
            default_user: &self.run.default_user,
            exports: &self.run.exports,
            start: self.start_of_paths(),
            observed: self.observed.get(user).unwrap_or(&self.assumed),
            mode: self.run.mode,
            queries: Vec::new(),
            enough,
            is_registered: false,
        };
        let scope = self.scope(&Context::default());
        let mut walk = Walk::new(&scope, Sight::Guess, &self.tags, forecast);
        if let Some((call, contexts)) = &self.turns_ahead {
            for context in contexts {
                if walk.visitor.has_enough() {
                    break;
                }
                let scope = context.scope(&walk.scope);
                match all_hold(&context.when, &scope) {
                    Ok(false) => {}
                    holds => walk.visitor.note(call, context, &scope, holds.is_ok()),
                }
            }
        }
        for frame in self.frames.iter().rev() {
            let rest = frame.tasks.get(frame.next..).unwrap_or_default();
            walk.tasks(rest, &frame.context, true);
        }
        walk.tags = None;
        for handler in (self.duties.expected()).filter_map(|at| self.handlers.get(at)) {
            walk.tasks(std::slice::from_ref(&handler.task), &handler.context, true);
        }
        let mut queries = walk.visitor.queries;
        if self.must_read_ledger() && *user == self.ledger.user {
            queries.push(self.ledger.query());
        }
        queries
    }

    pub fn observed(&mut self, user: &User) -> &mut Observed {
        self.observed
            .entry(user.clone())
            .or_insert_with(|| self.assumed.clone())
    }

    /// Makes sure that `needed` is answered.
    pub async fn observe(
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
            self.forecast(user, usize::MAX),
        ]
        .concat();
        if let Some(shared) = self.run.probes.as_ref().filter(|_| *user == User::Root) {
            let (host, all) = (self.host.clone(), std::mem::take(&mut wanted));
            shared.observe(&host, &all, self.observed(user)).await?;
        }
        for mut queries in [wanted, vec![needed.clone()]] {
            queries.retain(|query| !self.observed(user).knows(query));
            let batch = Batch::new(queries);
            let outputs = self.host.probe(user, &batch.scripts()).await?;
            batch.record(&outputs, self.observed(user));
        }
        match self.observed(user).knows(&needed) {
            true => Ok(()),
            false => Err(Halt::Fatal(crate::base::event::Failure::new(
                "the host left a probe unanswered",
            ))),
        }
    }

    /// The probes to send along with a change.
    pub fn probes_after_change(&mut self, user: &User) -> Batch {
        let enough = match self.turns_since_change.replace(0) {
            Some(..=CLOSE_TOGETHER) => QUERIES_AMID_CHANGES,
            _ => QUERIES_AFTER_CHANGE,
        };
        Batch::new(self.forecast(user, enough))
    }
}
