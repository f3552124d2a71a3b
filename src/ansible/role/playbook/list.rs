//! `--list-hosts`, `--list-tasks` and `--list-tags`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Playbook;
use crate::ansible::role::task::{Body, Context, Task};
use crate::ansible::role::{Controller, Tags};
use crate::ansible::template::Scope;
use crate::base::event::Mode;
use crate::base::problem::Problem;

fn sorted(tags: &[String]) -> BTreeSet<&str> {
    tags.iter().map(String::as_str).collect()
}

/// As in Ansible, what an include would bring is not listed, and neither is a rescue.
fn list(tasks: &[Task], around: &Context, scope: &Scope, tags: &Tags, all: &mut Vec<Value>) {
    for task in tasks.iter().filter(|task| !task.is_implied) {
        let context = around.enter(&task.context);
        match &task.body {
            Body::Block([body, ..]) | Body::Role { body, .. } if !task.is_leaf() => {
                list(body, &context, scope, tags, all);
            }
            _ if task.is_selected(&context, tags, scope) => {
                let scope = context.scope(scope);
                let role = scope.get("ansible_role_name").ok().flatten();
                let title = task.name.clone().unwrap_or_else(|| task.title(&scope));
                all.push(json!({"role": role, "name": title, "tags": sorted(&context.tags)}));
            }
            _ => {}
        }
    }
}

impl Playbook {
    /// The file, and each play's name, patterns, tags, hosts and tasks.
    pub(crate) fn listing(
        &self,
        controller: &Controller,
        limit: Option<&str>,
    ) -> Result<Value, Problem> {
        let mut plays = Vec::new();
        for play in &self.plays {
            let scope = play.scope(controller, Mode::Plan);
            let (role, tags, mut tasks) = (&play.role, &controller.tags, Vec::new());
            list(&role.tasks, &role.context, &scope, tags, &mut tasks);
            plays.push(json!({
                "name": play.title(&scope),
                "pattern": play.patterns(&scope)?,
                "tags": sorted(&role.context.tags),
                "hosts": play.select(controller, limit, &scope)?.0,
                "tasks": tasks,
            }));
        }
        Ok(json!({"playbook": self.file.to_string_lossy(), "plays": plays}))
    }
}
