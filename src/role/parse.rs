//! Reads task files, and notes every fault in them.

use super::call::{module_named, short_name};
use super::keywords::{ON_CALLS, ON_LOOPS, holds_template, keywords, written};
use super::task::{Body, Task, Tasks, Written};
use crate::problem::{Location, Problem, Problems, closest};
use crate::resource::{MODULES, Sources, Type};
use crate::template::Rank;
use crate::yaml::{self, Node};

pub const DEEPEST_NESTING: usize = 24;
const MOST_TASKS: usize = 20_000;

const STRUCTURES: &[&str] = &["block", "import_tasks", "include_tasks", "meta"];

pub fn unknown<'a>(
    at: &Location,
    message: String,
    word: &str,
    known: impl IntoIterator<Item = &'a str>,
    otherwise: &str,
) -> Problem {
    let help = closest(word, known).map(|near| format!("did you mean `{near}`?"));
    Problem::at(at, message).help(help.unwrap_or(otherwise.to_owned()))
}

pub struct Parser<'a> {
    pub sources: &'a Sources,
    pub problems: &'a mut Problems,
    /// The files being read, outermost first.
    open: Vec<String>,
    depth: usize,
    count: usize,
}

impl<'a> Parser<'a> {
    pub fn new(sources: &'a Sources, problems: &'a mut Problems) -> Self {
        Self {
            sources,
            problems,
            open: Vec::new(),
            depth: 0,
            count: 0,
        }
    }

    pub fn fault(&mut self, at: &Location, message: impl Into<String>) {
        self.problems.push(Problem::at(at, message));
    }

    pub fn document(&mut self, file: &str) -> Option<Node> {
        let text = self.problems.take(self.sources.text(file))?;
        self.problems
            .take(yaml::parse(&text, &self.sources.path(file)))
    }

    pub fn file(&mut self, file: &str) -> Tasks {
        let document = self.document(file);
        self.open.push(file.to_owned());
        let tasks = self.tasks(document.as_ref());
        self.open.pop();
        tasks
    }

    fn tasks(&mut self, list: Option<&Node>) -> Tasks {
        let Some(list) = list.filter(|list| !list.is_null() && self.count <= MOST_TASKS) else {
            return Tasks::default();
        };
        self.count += list.as_seq().map_or(0, <[_]>::len);
        let fault = match list.as_seq() {
            None => format!("expected a list of tasks, found {}", list.describe()),
            Some(_) if self.count > MOST_TASKS => format!("a role may have {MOST_TASKS} tasks"),
            Some(_) if self.depth >= DEEPEST_NESTING => {
                format!("tasks may nest {DEEPEST_NESTING} deep")
            }
            Some(nodes) => {
                self.depth += 1;
                let tasks = nodes.iter().filter_map(|node| self.task(node)).collect();
                self.depth -= 1;
                return tasks;
            }
        };
        self.fault(&list.location, fault);
        Tasks::default()
    }

    fn task(&mut self, node: &Node) -> Option<Task> {
        let (mut actions, faults_before) = (Vec::new(), self.problems.0.len());
        for (key, at, value) in node.entries() {
            if module_named(key).is_some() || STRUCTURES.contains(&short_name(key)) {
                actions.push((key, at, value));
            } else if !keywords().any(|keyword| keyword == key) {
                let modules = MODULES
                    .iter()
                    .flat_map(|module| module.names)
                    .chain(STRUCTURES);
                let message = format!("`{key}` is not a supported module or keyword");
                let known = modules.copied().chain(keywords());
                self.problems.push(unknown(
                    at,
                    message,
                    short_name(key),
                    known,
                    "docs/roles.md lists them",
                ));
            }
        }
        let body = match actions.as_slice() {
            [(key, at, value)] => self.body(key, at, value, node),
            [(first, ..), (second, at, _), ..] => {
                self.fault(
                    at,
                    format!("one task cannot be both `{first}` and `{second}`"),
                );
                None
            }
            [] if self.problems.0.len() > faults_before => None,
            [] => {
                self.fault(
                    &node.location,
                    "a task needs a module, such as `copy` or `command`",
                );
                None
            }
        };
        let vars = match body {
            Some(Body::Include { .. }) => Rank::IncludeParams,
            _ => Rank::TaskVars,
        };
        // A faulty task is still read to its end, for its other faults and for its name.
        let body = body.unwrap_or(Body::block(Tasks::default()));
        let mut task = Task::new(&node.location, body, self.context(node, vars));
        task.name = node.get("name").and_then(Node::as_text).map(str::to_owned);
        task.register = self.variable(node.get("register"));
        task.changed_when = self.conditions(node.get("changed_when"));
        task.failed_when = self.conditions(node.get("failed_when"));
        task.until = self.conditions(node.get("until"));
        task.listen = self.words(node.get("listen"));
        task.items = self.items(node);
        Some(task)
    }

    fn body(&mut self, key: &str, at: &Location, value: &Node, task: &Node) -> Option<Body> {
        let refused: &[&[&str]] = match short_name(key) {
            "block" => &[ON_LOOPS, ON_CALLS, &["retries", "delay", "listen"]],
            "import_tasks" | "meta" => &[
                ON_LOOPS,
                ON_CALLS,
                &["retries", "delay", "rescue", "always"],
            ],
            "include_tasks" => &[ON_CALLS, &["retries", "delay", "rescue", "always"]],
            _ => &[&["rescue", "always"]],
        };
        for (keyword, at, _) in task.entries() {
            if refused.iter().any(|list| list.contains(&keyword)) {
                self.fault(at, format!("`{keyword}` has no effect on `{key}`"));
            }
        }
        match short_name(key) {
            "block" => Some(Body::Block {
                body: self.tasks(Some(value)),
                rescue: self.tasks(task.get("rescue")),
                always: self.tasks(task.get("always")),
            }),
            "meta" if value.as_text() == Some("flush_handlers") => Some(Body::FlushHandlers),
            "meta" => {
                self.fault(at, "the only `meta` that is supported is `flush_handlers`");
                None
            }
            "import_tasks" => self.included(value, true).1.map(Body::block),
            "include_tasks" => {
                let (file, tasks) = self.included(value, false);
                Some(Body::Include { file, tasks })
            }
            _ => self
                .call(key, at, [Some(value), task.get("args")])
                .map(Body::Call),
        }
    }

    fn included(&mut self, value: &Node, is_import: bool) -> (Written, Option<Tasks>) {
        for (key, at, _) in value.entries().filter(|(key, ..)| *key != "file") {
            self.fault(at, format!("`{key}` is not supported here: only `file` is"));
        }
        let file = written(value.get("file").unwrap_or(value));
        self.check_typed("file", &file, Type::Path);
        if holds_template(&file.value) {
            if is_import {
                self.fault(
                    &file.at,
                    "an import's file cannot be a template: use `include_tasks`",
                );
            }
            return (file, None);
        }
        let Some(name) = file.value.as_str() else {
            return (file, None);
        };
        let folder = self.open.last().and_then(|file| file.rsplit_once('/'));
        let folder = folder.map_or("tasks", |(folder, _)| folder);
        let found = self.sources.find(folder, name, &file.at);
        let found =
            found.or_else(|fault| self.sources.find("tasks", name, &file.at).or(Err(fault)));
        let tasks = self.problems.take(found).and_then(|found| {
            if !self.open.contains(&found) {
                return Some(self.file(&found));
            }
            // An include may come back to itself, until its `when` ends that.
            if is_import {
                let cycle = self.open.join(" -> ");
                self.fault(
                    &file.at,
                    format!("files import each other: {cycle} -> {found}"),
                );
            }
            None
        });
        (file, tasks)
    }
}
