//! Observes the host for the task at hand, and in the same round trip for the tasks to come.
//!
//! A forecast only decides what is fetched early. Answers are filed by question, so a wrong guess
//! costs a round trip and never a wrong result.

use super::call::Call;
use super::looping::turns;
use super::runner::{Halt, Runner};
use super::task::{Body, Context, Task, all_hold};
use crate::resource::{Args, Batch, Observed, Query};
use crate::ssh::User;
use crate::template::{Layer, Rank, Scope};

/// How far to look after a change. Where one thing changed more will, and each starts afresh.
const QUERIES_AFTER_CHANGE: usize = 60;

/// What `call` is likely to ask.
pub fn queries(call: &Call, args: &Args) -> Vec<Query> {
    let homes = call.paths_in_homes(args);
    match homes.is_empty() {
        true => (call.module.probe)(args),
        false => homes.iter().map(|(_, user, _)| Query::home(user)).collect(),
    }
}

struct Forecast<'a> {
    user: &'a User,
    default_user: &'a User,
    /// The run's variables, and the facts that the tasks passed so far would set.
    scope: Scope,
    queries: Vec<Query>,
    enough: usize,
}

impl Forecast<'_> {
    fn tasks(&mut self, tasks: &[Task], around: &Context) {
        for task in tasks {
            if self.queries.len() >= self.enough {
                return;
            }
            let context = around.enter(&task.context);
            for turn in turns(task, &context.scope(&self.scope)).unwrap_or_default() {
                let mut context = context.clone();
                context.layers.push(turn.layer);
                match &task.body {
                    Body::Call(call) => self.call(call, &context),
                    Body::Block { body, always, .. } => {
                        self.tasks(body, &context);
                        self.tasks(always, &context);
                    }
                    Body::Include {
                        tasks: Some(tasks), ..
                    } => self.tasks(tasks, &context),
                    _ => {}
                }
            }
        }
    }

    fn call(&mut self, call: &Call, context: &Context) {
        let scope = context.scope(&self.scope);
        if self.queries.len() >= self.enough || all_hold(&context.when, &scope) == Ok(false) {
            return;
        }
        let (args, _) = call.render(&scope);
        if call.fact_names().next().is_some() {
            self.scope = self.scope.with(&Layer::data(Rank::Results, &args.values));
        }
        if context.user(self.default_user, &scope).as_ref() == Ok(self.user) {
            self.queries.extend(queries(call, &args));
        }
    }
}

impl Runner<'_, '_> {
    fn forecast(&self, user: &User, enough: usize) -> Vec<Query> {
        let mut forecast = Forecast {
            user,
            default_user: &self.run.default_user,
            scope: self.scope(&Context::default()),
            queries: Vec::new(),
            enough,
        };
        if let Some((call, contexts)) = &self.turns_ahead {
            contexts
                .iter()
                .for_each(|context| forecast.call(call, context));
        }
        for frame in self.frames.iter().rev() {
            forecast.tasks(
                frame.tasks.get(frame.next..).unwrap_or_default(),
                &frame.context,
            );
        }
        for handler in self
            .duties
            .expected()
            .filter_map(|at| self.role.handlers.get(at))
        {
            forecast.tasks(std::slice::from_ref(&handler.task), &handler.context);
        }
        if self.must_read_ledger() && *user == self.ledger.user {
            forecast.queries.push(self.ledger.query());
        }
        forecast.queries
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
        let wanted = [
            vec![needed.clone()],
            likely,
            self.forecast(user, usize::MAX),
        ]
        .concat();
        for mut queries in [wanted, vec![needed.clone()]] {
            queries.retain(|query| !self.observed(user).knows(query));
            let batch = Batch::new(queries);
            let outputs = self.run.host.probe(user, &batch.scripts()).await?;
            batch.record(&outputs, self.observed(user));
        }
        match self.observed(user).knows(&needed) {
            true => Ok(()),
            false => Err(Halt::Fatal(crate::event::Failure::new(
                "the host left a probe unanswered",
            ))),
        }
    }

    /// The probes to send along with a change.
    pub fn probes_after_change(&self, user: &User) -> Batch {
        Batch::new(self.forecast(user, QUERIES_AFTER_CHANGE))
    }
}
