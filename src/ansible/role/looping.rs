//! Loops: runs a task for each item, and reports the results as one.

use std::time::Duration;

use serde_json::{Value, json};

use super::halt::Halt;
use super::outcome::{Attempt, Effect, command_output};
use super::runner::Runner;
use super::task::{Context, Job, Task, all_hold};
use crate::ansible::modules::Type;
use crate::ansible::template::{Error, Layer, Rank, Scope, Vars, text_of};
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::secret::redact;

/// An item of a loop. A task without a loop has one, with no variables.
pub(crate) struct LoopItem {
    /// The loop's variables.
    pub vars: Vars,
    pub layer: Layer,
}

pub(crate) fn loop_items(task: &Task, scope: &Scope) -> Result<Vec<LoopItem>, Error> {
    let item = |vars| LoopItem {
        layer: Layer::data(Rank::Data, &vars),
        vars,
    };
    let Some(items) = &task.items else {
        return Ok(vec![item(Vars::new())]);
    };
    let (terms, at) = (&items.list.value, &items.list.at);
    let list = match &items.lookup {
        // `with_first_found` looks where the task's module would.
        Some(name) => scope.lookup_for(task.action(), name, terms, at)?,
        None => match scope.resolve(terms, at)? {
            Some(Value::Array(list)) => list,
            _ => {
                let fault = "`loop` needs a list (for a map, add `| dict2items`)";
                return Err(items.list.invalid(fault.into()));
            }
        },
    };
    let extended = items.extended.as_ref();
    let extended = extended.map(|flag| flag.read("extended", Type::Bool, scope));
    let is_extended = extended.transpose()?.flatten() == Some(true.into());
    let vars = |(index, item): (usize, &Value)| {
        let mut vars = Vars::from_iter([
            (items.variable.clone(), item.clone()),
            ("ansible_loop_var".into(), items.variable.as_str().into()),
        ]);
        if let Some(name) = &items.index_variable {
            vars.insert(name.clone(), index.into());
            vars.insert("ansible_index_var".into(), name.as_str().into());
        }
        vars.extend(is_extended.then(|| ("ansible_loop".into(), position(&list, index))));
        vars
    };
    Ok(list.iter().enumerate().map(vars).map(item).collect())
}

/// `ansible_loop`.
fn position(list: &[Value], index: usize) -> Value {
    let left = list.len() - index;
    let mut position = json!({
        "allitems": list, "length": list.len(), "index": index + 1, "index0": index,
        "revindex": left, "revindex0": left - 1, "first": index == 0, "last": left == 1,
    });
    let neighbours = [
        ("previtem", index.checked_sub(1)),
        ("nextitem", Some(index + 1)),
    ];
    let neighbour = |(name, at): (&str, Option<usize>)| Some((name.into(), list.get(at?)?.clone()));
    if let Value::Object(position) = &mut position {
        position.extend(neighbours.into_iter().filter_map(neighbour));
    }
    position
}

impl LoopItem {
    /// A few words that tell this item from the others.
    pub(crate) fn label(&self, task: &Task, scope: &Scope) -> Option<String> {
        let items = task.items.as_ref()?;
        let label = match &items.label {
            Some(label) => scope.resolve(&label.value, &label.at).ok()??,
            None => self.vars.get(&items.variable)?.clone(),
        };
        let label = redact(&text_of(&label)).to_string();
        Some(label.chars().take_while(|c| *c != '\n').take(60).collect())
    }
}

impl Runner<'_, '_> {
    /// A `when` that is false excuses a list that is undefined, as in Ansible.
    pub(crate) fn loop_items(&self, task: &Task, context: &Context) -> Result<Vec<LoopItem>, Halt> {
        let scope = self.scope(context);
        loop_items(task, &scope).or_else(|error| match all_hold(&context.when, &scope) {
            Ok(false) => Ok(Vec::new()),
            Err(Error::Unknown(reason)) => Err(Halt::Unknown(reason)),
            _ => Err(self.halt(error)),
        })
    }

    /// Runs every item and reports them as one. False if all were skipped.
    pub(crate) async fn run_call(&mut self, job: Job<'_>, title: &str) -> Result<bool, Halt> {
        let Job(task, call, context) = job;
        let scope = self.scope(context);
        let handlers = self.notified_by(context, &scope).unwrap_or_default();
        self.handlers.reached.extend(&handlers);
        let attempts = match self.loop_items(task, context) {
            Ok(loop_items) => self.run_items(job, title, loop_items).await,
            Err(halt) => Attempt::halted(halt).map(|attempt| vec![attempt]),
        };
        self.cache.items_ahead = None;
        let ignores = |runner: &Self, key| context.flag(key, &runner.scope(context));
        let attempts = match attempts {
            Err(Halt::Lost(failure)) if ignores(self, "ignore_unreachable")? == Some(true) => {
                let result = json!({"unreachable": true, "changed": false, "msg": failure.message});
                task.register
                    .iter()
                    .for_each(|name| self.set(name, result.clone()));
                self.count(|recap| recap.ok += 1);
                self.ignore(title, &failure);
                return Ok(true);
            }
            attempts => attempts?,
        };
        let mut whole = Attempt::merged(attempts, task.items.is_some());

        if let Effect::Unknown(reason) = &whole.effect {
            self.handlers.possible.extend(handlers);
            let reason = format!("it depends on `{title}`: {reason}");
            let reason: String = reason.chars().take(200).collect();
            for name in task.register.iter().chain(call.fact_names()) {
                self.remember(&Layer::unknown(Rank::Results, name, &reason));
            }
        } else if let Some(name) = &task.register {
            self.set(name, whole.result.clone().into());
        }
        if let Some(failure) = whole.failure.take() {
            if ignores(self, "ignore_errors")? != Some(true) {
                // A loop's other items may have changed the host, and that must not go unsaid.
                if task.items.is_some() && !whole.changes.is_empty() {
                    self.report_changes(title, whole.changes);
                }
                self.nesting.failed_result = Some(whole.result);
                return Err(Halt::Failed(failure));
            }
            self.ignore(title, &failure);
        }
        if self.handlers.is_running
            && self.play_context().is_none()
            && self.run.mode == Mode::Plan
            && whole.effect == Effect::Made
            && whole.changes.is_empty()
        {
            whole.changes.push(Change::new("run the handler"));
        }
        self.count(|recap| match whole.effect {
            Effect::Skipped | Effect::Withheld(_) => recap.skipped += 1,
            Effect::Unknown(_) if whole.changes.is_empty() => recap.unknown += 1,
            _ => {
                recap.ok += 1;
                recap.changed += usize::from(!whole.changes.is_empty());
            }
        });
        match whole.effect {
            _ if !whole.changes.is_empty() => self.report_changes(title, whole.changes),
            Effect::Made => self.run.step.task(title, Outcome::Ok),
            Effect::Unknown(reason) | Effect::Withheld(reason) => {
                self.run.step.task(title, Outcome::Unknown(reason))
            }
            Effect::Skipped => {
                self.run.step.task(title, Outcome::Skipped);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn ignore(&self, title: &str, failure: &Failure) {
        self.count(|recap| recap.ignored += 1);
        let text = format!("{title} failed, and that is ignored: {failure}");
        self.run.step.warn(text);
    }

    /// Applies `break_when` and `pause`. False if the loop is to end.
    async fn continues_loop(&mut self, task: &Task, scope: &Scope) -> Result<bool, Halt> {
        let Some(items) = &task.items else {
            return Ok(true);
        };
        if !items.break_when.is_empty() && all_hold(&items.break_when, scope)? {
            return Ok(false);
        }
        let ahead = self.cache.items_ahead.as_ref();
        let is_last = ahead.is_none_or(|(_, ahead)| ahead.is_empty());
        let pauses = !is_last && self.run.mode == Mode::Apply;
        if let Some(pause) = items.pause.as_ref().filter(|_| pauses) {
            tokio::time::sleep(pause.seconds("pause", scope)?.unwrap_or(Duration::ZERO)).await;
            self.cache.observed.clear();
        }
        Ok(true)
    }

    fn report_changes(&mut self, title: &str, changes: Vec<Change>) {
        self.ran.changed = true;
        self.run.step.task(title, Outcome::Changed(changes));
    }

    async fn run_if_due(&mut self, job: Job<'_>) -> Result<Attempt, Halt> {
        let Job(task, call, context) = job;
        let scope = self.scope(context);
        for condition in &context.when {
            match all_hold(std::slice::from_ref(condition), &scope) {
                Ok(true) => {}
                Ok(false) => return Ok(Attempt::skipped(condition.value.clone())),
                Err(error) => {
                    let halt = self.halt(error);
                    let (args, _) = call.render(context, &scope, task.register.is_some());
                    self.mark_unknown(call, &args, &halt);
                    return Err(halt);
                }
            }
        }
        self.run_on_target(job).await
    }

    async fn run_items(
        &mut self,
        job: Job<'_>,
        title: &str,
        loop_items: Vec<LoopItem>,
    ) -> Result<Vec<Attempt>, Halt> {
        let Job(task, call, context) = job;
        let within = |item: &LoopItem| {
            let mut context = context.clone();
            context.layers.push(item.layer.clone());
            context
        };
        self.cache.items_ahead = Some((call.clone(), loop_items.iter().map(within).collect()));
        let mut attempts = Vec::new();
        for item in loop_items {
            if let Some((_, ahead)) = &mut self.cache.items_ahead {
                ahead.pop_front();
            }
            let context = &within(&item);
            let scope = self.scope(context);
            let is_hidden = context.is_hidden(&scope);
            let label = item.label(task, &scope).filter(|_| !is_hidden);
            let text = label.as_ref().map(|label| format!("{title}: {label}"));
            let text = text.unwrap_or(title.to_owned());
            self.run.step.progress(text.clone());
            let attempt = self.run_if_due(Job(task, call, context)).await;
            let mut attempt = attempt.or_else(Attempt::halted)?;
            if let (Some(failure), Some(label)) = (&mut attempt.failure, label) {
                failure.message = format!("{} (item {label})", failure.message);
            }
            if is_hidden {
                attempt.hide();
            } else if self.play_context().is_some_and(|play| play.shows_output)
                && let Some(output) = command_output(&attempt.result)
                && !output.is_empty()
            {
                self.run.step.message(format!("{text}\n{output}"));
            }
            attempt.result.extend(item.vars);
            if let Some(name) = task.register.as_ref().filter(|_| task.items.is_some()) {
                self.set(name, attempt.result.clone().into());
            }
            attempts.push(attempt);
            if !self.continues_loop(task, &self.scope(context)).await? {
                break;
            }
        }
        Ok(attempts)
    }
}
