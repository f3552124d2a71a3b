//! Runs the tasks that hold other tasks: roles, blocks and includes.

use std::collections::HashSet;

use serde_json::json;

use super::halt::{Halt, invalid_task};
use super::include::{Include, NotLoaded};
use super::lockstep::branch_id;
use super::runner::Runner;
use super::task::{Context, Task, Tasks, all_hold};
use crate::ansible::template::{self, Vars};
use crate::base::event::Failure;

/// A file may include itself until a condition ends that. Each level costs stack.
const MAX_INCLUDE_DEPTH: usize = 48;

/// A list of tasks that is being run.
pub(crate) struct Frame {
    pub tasks: Tasks,
    pub context: Context,
    pub next: usize,
}

#[derive(Default)]
pub(crate) struct Nesting {
    pub frames: Vec<Frame>,
    /// The blocks around the present task that would rescue it.
    pub rescue_depth: usize,
    /// For `ansible_failed_result`.
    pub failed_result: Option<Vars>,
    pub tasks_run: usize,
    include_depth: usize,
    roles_done: HashSet<String>,
}

impl Runner<'_, '_> {
    /// `once` names a role that is not run again after it has done something.
    pub(crate) async fn run_once_in_play(
        &mut self,
        once: &Option<String>,
        body: &Tasks,
        context: &Context,
    ) -> Result<bool, Halt> {
        if matches!(once, Some(key) if self.nesting.roles_done.contains(key)) {
            return Ok(false);
        }
        let before = self.nesting.tasks_run;
        match self.run_tasks(0, body, context).await {
            Ok(()) | Err(Halt::RoleEnded) => {}
            Err(halt) => return Err(halt),
        }
        if self.nesting.tasks_run > before {
            self.nesting.roles_done.extend(once.clone());
        }
        Ok(true)
    }

    /// Hosts wait for each other at both ends of each part, so that `any_errors_fatal` finds them
    /// all inside the same block.
    pub(crate) async fn run_block(
        &mut self,
        [body, rescue, always]: &[Tasks; 3],
        context: &Context,
    ) -> Result<(), Halt> {
        if rescue.is_empty() && always.is_empty() {
            return self.run_tasks(0, body, context).await;
        }
        self.wait_for_batch().await?;
        self.nesting.frames.push(Frame {
            tasks: always.clone(),
            context: context.clone(),
            next: 0,
        });
        self.nesting.rescue_depth += usize::from(!rescue.is_empty());
        let mut end = self.run_part(0, body, context).await;
        self.nesting.rescue_depth -= usize::from(!rescue.is_empty());
        if let (Err(Halt::Failed(failure)), false) = (&end, rescue.is_empty()) {
            if let Some(title) = &failure.task {
                let text = format!("{title} failed, and is rescued: {failure}");
                self.run.step.warn(text);
            }
            end = self.run_part(1, rescue, context).await;
        }
        self.nesting.frames.pop();
        if matches!(end, Ok(()) | Err(Halt::Failed(_))) {
            self.run_part(2, always, context).await?;
        }
        end
    }

    async fn run_part(&mut self, part: u64, tasks: &Tasks, context: &Context) -> Result<(), Halt> {
        self.run_tasks(part, tasks, context).await?;
        self.wait_for_batch_at(&[part, u64::MAX]).await
    }

    pub(crate) async fn include(
        &mut self,
        task: &Task,
        include: &Include,
        [around, context]: [&Context; 2],
        title: &str,
    ) -> Result<bool, Halt> {
        if self.nesting.include_depth >= MAX_INCLUDE_DEPTH {
            let failure = Failure::new("tasks include each other without end");
            return Err(Halt::Fatal(failure));
        }
        // As in Ansible, every loop item is decided before the first included task runs.
        let mut chosen = Vec::new();
        for (index, item) in (0..).zip(self.loop_items(task, context)?) {
            let scope = self.scope(context).with(&item.layer);
            let mut inner = include.inner(task, around, &item.layer);
            let holds = all_hold(&context.when, &scope);
            let loaded = match &holds {
                Ok(false) if !include.is_import => continue,
                _ => include.load(&scope),
            };
            match (holds, &loaded) {
                (Ok(false), Err(_)) => continue,
                (Ok(_), _) => {}
                // Each included task inherits the condition, and so is unknown too.
                (Err(template::Error::Unknown(_)), Ok(_)) => inner.when = context.when.clone(),
                (Err(error), _) => return Err(self.halt(error)),
            }
            let loaded = loaded.map_err(|fault| match fault {
                NotLoaded::Name(error) => self.halt(error),
                NotLoaded::Faults(faults) => Halt::Failed(invalid_task(&faults)),
            })?;
            chosen.push((index, inner, loaded));
        }
        if let Some(name) = &task.register {
            let result = match chosen.is_empty() {
                true => task.skipped_result(),
                false => json!({"changed": false, "failed": false}),
            };
            self.set(name, result);
        }
        if !include.is_import && self.play_context().is_some() {
            match chosen.len() {
                0 => self.skip(title),
                count => self.count(|recap| recap.ok += count),
            }
        }
        self.strategy.is_run_once = false;
        let has_run = !chosen.is_empty();
        for (index, mut inner, loaded) in chosen {
            inner.layers.splice(..0, loaded.variables.iter().cloned());
            if include.is_public {
                self.base = (loaded.variables.iter()).fold(self.base.clone(), |s, l| s.with(l));
            }
            self.add_handlers(&loaded.handlers, &inner);
            self.strategy.position.push(index);
            self.nesting.include_depth += 1;
            let end = self.run_tasks(branch_id(&loaded.key), &loaded.tasks, &inner);
            let end = end.await;
            self.nesting.include_depth -= 1;
            self.strategy.position.pop();
            end?;
        }
        Ok(has_run)
    }
}
