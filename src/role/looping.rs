//! A task's turns: one for each item of its loop.

use serde_json::Value;

use super::call::Call;
use super::outcome::{Attempt, Effect};
use super::runner::{Halt, Runner};
use super::task::{Context, Task, all_hold};
use crate::event::{Change, Mode, Outcome};
use crate::secret::redact;
use crate::template::{Error, Layer, Rank, Scope, Vars, text_of};

/// One turn of a loop, or the only turn of a task without one.
pub struct Turn {
    /// The loop's variables.
    pub vars: Vars,
    pub layer: Layer,
}

pub fn turns(task: &Task, scope: &Scope) -> Result<Vec<Turn>, Error> {
    let turn = |vars| Turn {
        layer: Layer::data(Rank::Data, &vars),
        vars,
    };
    let Some(items) = &task.items else {
        return Ok(vec![turn(Vars::new())]);
    };
    let spread = |item| match item {
        Value::Array(inner) if items.flattens => inner,
        item => vec![item],
    };
    let list = match scope.resolve(&items.list.value, &items.list.at)? {
        Some(Value::Array(list)) => list.into_iter().flat_map(spread).collect(),
        Some(Value::Object(map)) if items.flattens => {
            map.keys().cloned().map(Value::from).collect()
        }
        lone if items.flattens => Vec::from_iter(lone.filter(|item| !item.is_null())),
        _ => {
            return Err(items
                .list
                .invalid("`loop` needs a list (for a map, add `| dict2items`)".into()));
        }
    };
    let vars = |(index, item): (usize, Value)| {
        let index = items
            .index_variable
            .clone()
            .map(|name| (name, index.into()));
        [(items.variable.clone(), item)]
            .into_iter()
            .chain(index)
            .collect()
    };
    Ok(list.into_iter().enumerate().map(vars).map(turn).collect())
}

impl Turn {
    /// A few words that tell this turn from the others.
    pub fn label(&self, task: &Task, scope: &Scope) -> Option<String> {
        let items = task.items.as_ref()?;
        let label = match &items.label {
            Some(label) => scope.resolve(&label.value, &label.at).ok()??,
            None => self.vars.get(&items.variable)?.clone(),
        };
        Some(
            redact(&text_of(&label))
                .chars()
                .take_while(|c| *c != '\n')
                .take(60)
                .collect(),
        )
    }
}

impl Runner<'_, '_> {
    /// A `when` that is false excuses a list that is undefined, as in Ansible.
    pub fn turns(&self, task: &Task, context: &Context) -> Result<Vec<Turn>, Halt> {
        let scope = self.scope(context);
        turns(task, &scope).or_else(|error| match all_hold(&context.when, &scope) {
            Ok(false) => Ok(Vec::new()),
            Err(Error::Unknown(reason)) => Err(Halt::Unknown(reason)),
            _ => Err(self.halt(error)),
        })
    }

    /// Runs every turn and reports them as one. False if all were skipped.
    pub async fn run_call(
        &mut self,
        task: &Task,
        call: &Call,
        context: &Context,
        title: &str,
    ) -> Result<bool, Halt> {
        let scope = self.scope(context);
        let handlers = self.notified_by(context, &scope).unwrap_or_default();
        self.duties.reached.extend(&handlers);
        let attempts = match self.turns(task, context) {
            Ok(turns) => self.run_turns(task, call, context, title, turns).await,
            Err(halt) => Attempt::halted(halt).map(|attempt| vec![attempt]),
        };
        self.turns_ahead = None;
        let attempts = attempts?;
        let mut whole = Attempt::merged(attempts, task.items.is_some());

        if let Effect::Unknown(reason) = &whole.effect {
            self.duties.possible.extend(handlers);
            let reason = format!("it depends on `{title}`: {reason}")
                .chars()
                .take(200)
                .collect::<String>();
            for name in task.register.iter().chain(call.fact_names()) {
                self.results
                    .absorb(&Layer::unknown(Rank::Results, name, &reason));
            }
        } else if let Some(name) = &task.register {
            self.set(name, whole.result.into());
        }
        if let Some(failure) = whole.failure.take() {
            if context.flag("ignore_errors", &self.scope(context))? != Some(true) {
                // A loop's other turns may have changed the host, and that must not go unsaid.
                if task.items.is_some() && !whole.changes.is_empty() {
                    self.report_changes(title, whole.changes);
                }
                return Err(Halt::Failed(failure));
            }
            self.run
                .step
                .warn(format!("{title} failed, and that is ignored: {failure}"));
        }
        if self.in_handler
            && self.run.mode == Mode::Plan
            && whole.effect == Effect::Made
            && whole.changes.is_empty()
        {
            whole.changes.push(Change::new("run the handler"));
        }
        match whole.effect {
            _ if !whole.changes.is_empty() => self.report_changes(title, whole.changes),
            Effect::Made => self.run.step.task(title, Outcome::Ok),
            Effect::Unknown(reason) => self.run.step.task(title, Outcome::Unknown(reason)),
            Effect::Skipped => {
                self.run.step.task(title, Outcome::Skipped);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn report_changes(&mut self, title: &str, changes: Vec<Change>) {
        self.ran.changed = true;
        self.run.step.task(title, Outcome::Changed(changes));
    }

    async fn run_turns(
        &mut self,
        task: &Task,
        call: &Call,
        context: &Context,
        title: &str,
        turns: Vec<Turn>,
    ) -> Result<Vec<Attempt>, Halt> {
        let within = |turn: &Turn| {
            let mut context = context.clone();
            context.layers.push(turn.layer.clone());
            context
        };
        self.turns_ahead = Some((call.clone(), turns.iter().map(within).collect()));
        let mut attempts = Vec::new();
        for turn in turns {
            self.turns_ahead
                .iter_mut()
                .for_each(|(_, ahead)| drop(ahead.pop_front()));
            let context = within(&turn);
            let scope = self.scope(&context);
            let is_hidden = context.is_hidden(&scope);
            let label = turn.label(task, &scope).filter(|_| !is_hidden);
            self.run.step.progress(
                label
                    .as_ref()
                    .map_or(title.to_owned(), |l| format!("{title}: {l}")),
            );
            let mut attempt = self
                .run_turn(task, call, &context)
                .await
                .or_else(Attempt::halted)?;
            if let (Some(failure), Some(label)) = (&mut attempt.failure, label) {
                failure.message = format!("{} (item {label})", failure.message);
            }
            if is_hidden {
                attempt.hide();
            }
            attempt.result.extend(turn.vars);
            attempts.push(attempt);
        }
        Ok(attempts)
    }
}
