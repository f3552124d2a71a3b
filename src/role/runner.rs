//! The order of a role's tasks on one host: blocks and includes.

use std::collections::{HashMap, VecDeque};

use futures::future::{BoxFuture, FutureExt};
use serde_json::json;

use super::call::Call;
use super::handlers::{Duties, ledger_of};
use super::ledger::Ledger;
use super::parse::{DEEPEST_NESTING, Parser};
use super::task::{Body, Context, Task, Tasks, Written, all_hold};
use super::{Gate, Ran, Role, Run};
use crate::event::{Failure, Mode, Outcome};
use crate::problem::{Problem, Problems};
use crate::resource::{Observed, Stop, Type};
use crate::ssh::{self, User};
use crate::template::{self, Layer, Rank, Scope, Vars, text_of};

/// Why a task came to no result.
pub enum Halt {
    Failed(Failure),
    /// Not the task's own fault, so neither `ignore_errors` nor `rescue` applies.
    Fatal(Failure),
    Unknown(String),
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Failed(failure) => Self::Failed(failure),
            Stop::Lacks(what) => Self::Failed(Failure::new(what)),
            Stop::Unknown(reason) => Self::Unknown(reason),
            Stop::Needs(_) => Self::Fatal(Failure::new("the host left a probe unanswered")),
        }
    }
}

impl From<template::Error> for Halt {
    fn from(error: template::Error) -> Self {
        Stop::from(error).into()
    }
}

impl From<ssh::Error> for Halt {
    fn from(error: ssh::Error) -> Self {
        Self::Fatal(error.into())
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Failed(failure) | Halt::Fatal(failure) => failure,
            Halt::Unknown(reason) => Failure::new(reason),
        }
    }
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
    pub ledger: Ledger,
    pub duties: Duties,
    pub gate: Option<&'a Gate<'a>>,
    pub in_handler: bool,
    pub frames: Vec<Frame>,
    /// The turns of the current loop that have not begun.
    pub turns_ahead: Option<(Call, VecDeque<Context>)>,
    /// What each user has seen since the last change.
    pub observed: HashMap<User, Observed>,
    /// What every user starts from: in a plan, the effects of the changes so far.
    pub assumed: Observed,
    pub results: Layer,
    /// A plan has passed over tasks that it could not see, which may have set any variable.
    is_blind: bool,
    pub ran: Ran,
}

impl<'r, 'a> Runner<'r, 'a> {
    pub fn new(role: &'r Role, run: &'r Run<'a>) -> Self {
        let magic =
            Vars::from_iter([("ansible_check_mode".into(), (run.mode == Mode::Plan).into())]);
        Self {
            role,
            run,
            ledger: ledger_of(role, run, run.keep_previous),
            duties: Duties::default(),
            gate: run.before_disruption.filter(|_| run.mode == Mode::Apply),
            in_handler: false,
            frames: Vec::new(),
            turns_ahead: None,
            observed: HashMap::new(),
            assumed: Observed::default(),
            results: Layer::data(Rank::Results, &magic),
            is_blind: false,
            ran: Ran::default(),
        }
    }

    pub fn scope(&self, context: &Context) -> Scope {
        context.scope(&self.run.scope.with(&self.results))
    }

    pub fn set(&mut self, name: &str, value: serde_json::Value) {
        let vars = Vars::from_iter([(name.to_owned(), value)]);
        self.results.absorb(&Layer::data(Rank::Results, &vars));
    }

    /// What a failure to render means.
    pub fn halt(&self, error: template::Error) -> Halt {
        match error {
            template::Error::Undefined(problem) if self.is_blind => Halt::Unknown(problem.message),
            error => error.into(),
        }
    }

    pub async fn run_role(mut self) -> Result<Ran, Halt> {
        self.run_tasks(&self.role.tasks, &Context::default())
            .await?;
        self.flush(true).await?;
        Ok(self.ran)
    }

    async fn run_tasks(&mut self, tasks: &Tasks, context: &Context) -> Result<(), Halt> {
        self.frames.push(Frame {
            tasks: tasks.clone(),
            context: context.clone(),
            next: 0,
        });
        let mut end = Ok(());
        for task in tasks.iter() {
            self.frames
                .last_mut()
                .into_iter()
                .for_each(|frame| frame.next += 1);
            end = self.run_task(task, context).await.map(drop);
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
            let title = task.title(&self.scope(&context));
            let end = match &task.body {
                Body::Call(call) => self.run_call(task, call, &context, &title).boxed().await,
                Body::Block {
                    body,
                    rescue,
                    always,
                } => self
                    .run_block([body, rescue, always], &context)
                    .await
                    .map(|()| true),
                Body::Include { file, tasks } => {
                    self.include(task, file, tasks.as_ref(), &context)
                        .boxed()
                        .await
                }
                Body::FlushHandlers => match all_hold(&context.when, &self.scope(&context)) {
                    Ok(true) if !self.in_handler => self.flush(false).boxed().await.map(|()| true),
                    holds => holds.map_err(|error| self.halt(error)),
                },
            };
            let placed = |failure: Failure| failure.in_task(&title).at(&task.location);
            match end {
                Err(Halt::Failed(failure)) => Err(Halt::Failed(placed(failure))),
                Err(Halt::Fatal(failure)) => Err(Halt::Fatal(placed(failure))),
                Err(Halt::Unknown(reason)) => {
                    self.is_blind |= matches!(task.body, Body::Include { .. });
                    self.run.step.task(title, Outcome::Unknown(reason));
                    Ok(true)
                }
                ran => ran,
            }
        }
        .boxed()
    }

    async fn run_block(
        &mut self,
        [body, rescue, always]: [&Tasks; 3],
        context: &Context,
    ) -> Result<(), Halt> {
        self.frames.push(Frame {
            tasks: always.clone(),
            context: context.clone(),
            next: 0,
        });
        let mut end = self.run_tasks(body, context).await;
        if let (Err(Halt::Failed(failure)), false) = (&end, rescue.is_empty()) {
            let title = failure.task.clone().unwrap_or_default();
            self.run
                .step
                .warn(format!("{title} failed, and is rescued: {failure}"));
            self.set("ansible_failed_task", json!({"name": title}));
            self.set(
                "ansible_failed_result",
                json!({"failed": true, "msg": failure.message}),
            );
            end = self.run_tasks(rescue, context).await;
        }
        self.frames.pop();
        if !matches!(end, Err(Halt::Fatal(_))) {
            self.run_tasks(always, context).await?;
        }
        end
    }

    async fn include(
        &mut self,
        task: &Task,
        file: &Written,
        tasks: Option<&Tasks>,
        context: &Context,
    ) -> Result<bool, Halt> {
        // A block takes two frames.
        if self.frames.len() > 2 * DEEPEST_NESTING {
            return Err(Halt::Fatal(Failure::new(
                "tasks include each other without end",
            )));
        }
        let mut has_run = false;
        for turn in self.turns(task, context)? {
            let mut context = context.clone();
            context.layers.push(turn.layer);
            let scope = self.scope(&context);
            match all_hold(&context.when, &scope) {
                Ok(false) => continue,
                Ok(true) => context.when.clear(),
                // Each included task inherits the condition, and so is unknown too.
                Err(template::Error::Unknown(_)) if tasks.is_some() => {}
                Err(error) => return Err(self.halt(error)),
            }
            let tasks = tasks
                .cloned()
                .map_or_else(|| read_included(file, &context, &scope), Ok)?;
            self.run_tasks(&tasks, &context).await?;
            has_run = true;
        }
        Ok(has_run)
    }
}

/// Reads a file whose name depends on the host.
fn read_included(file: &Written, context: &Context, scope: &Scope) -> Result<Tasks, Halt> {
    let failed = |problem: Problem| Halt::Failed(problem.into());
    let name = text_of(&file.read("file", Type::Path, scope)?.unwrap_or_default());
    let sources = context
        .sources
        .as_ref()
        .ok_or(failed(Problem::new("there is no role to look in")))?;
    let found = sources.find("tasks", &name, &file.at).map_err(failed)?;
    let mut problems = Problems::default();
    let tasks = Parser::new(sources, &mut problems).file(&found);
    problems.or(tasks).map_err(|problems| {
        Halt::Fatal(
            Failure::new(format!("{found} cannot be run")).with_output(problems.to_string()),
        )
    })
}
