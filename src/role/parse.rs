//! Reads task files, and notes every fault in them.

use serde_json::Value;

use super::call::{module_named, short_name};
use super::task::{Body, Context, Items, Task, Tasks, Written, is_identifier};
use crate::problem::{Location, Problem, Problems, closest};
use crate::resource::{MODULES, Sources, Type};
use crate::template::{self, Layer, Rank, text_of};
use crate::yaml::{self, Node};

pub const DEEPEST_NESTING: usize = 24;
const MOST_TASKS: usize = 20_000;

/// Keywords of which the innermost counts.
const SETTINGS: &[(&str, Type)] = &[
    ("become", Type::Bool),
    ("become_user", Type::Text),
    ("become_method", Type::Choice(&["sudo"])),
    ("check_mode", Type::Bool),
    ("diff", Type::Bool),
    ("ignore_errors", Type::Bool),
    ("no_log", Type::Bool),
    ("notify", Type::Any),
    ("retries", Type::Count),
    ("delay", Type::Count),
];
const PASSED_DOWN: &[&str] = &["when", "vars", "environment", "tags"];
const ON_LOOPS: &[&str] = &["loop", "with_items", "with_list", "loop_control"];
const ON_CALLS: &[&str] = &["args", "register", "changed_when", "failed_when", "until"];
const OTHERS: &[&str] = &["name", "listen", "rescue", "always"];
const STRUCTURES: &[&str] = &["block", "import_tasks", "include_tasks", "meta"];

pub fn is_passed_down(key: &str) -> bool {
    PASSED_DOWN.contains(&key) || SETTINGS.iter().any(|(name, _)| *name == key)
}

fn keywords() -> impl Iterator<Item = &'static str> {
    let lists = [PASSED_DOWN, ON_LOOPS, ON_CALLS, OTHERS]
        .into_iter()
        .flatten()
        .copied();
    lists.chain(SETTINGS.iter().map(|(name, _)| *name))
}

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

/// A node's value, with the digits of every `mode` as they were written.
pub fn value_of(node: &Node) -> Value {
    let entry = |(key, _, node): (&str, _, &Node)| {
        let is_octal = |text: &&str| text.len() >= 3 && u32::from_str_radix(text, 8).is_ok();
        let mode = node.as_text().filter(|_| key == "mode").filter(is_octal);
        (
            key.to_owned(),
            mode.map_or_else(|| value_of(node), Value::from),
        )
    };
    match (node.as_seq(), node.as_map()) {
        (Some(items), _) => items.iter().map(value_of).collect(),
        (_, Some(_)) => Value::Object(node.entries().map(entry).collect()),
        _ => node.to_value(),
    }
}

/// Every string in `value` that a scope would render.
fn strings(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings).collect(),
        Value::Object(map) if !map.contains_key("__ansible_unsafe") => {
            map.values().flat_map(strings).collect()
        }
        _ => Vec::new(),
    }
}

pub fn holds_template(value: &Value) -> bool {
    strings(value).into_iter().any(template::is_template)
}

fn written(node: &Node) -> Written {
    Written {
        value: value_of(node),
        at: node.location.clone(),
    }
}

/// A list's items, or a lone value.
fn one_or_many(node: Option<&Node>) -> &[Node] {
    let node = node.filter(|node| !node.is_null());
    node.map_or(&[], |node| {
        node.as_seq().unwrap_or(std::slice::from_ref(node))
    })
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

    pub fn context(&mut self, node: &Node, vars: Rank) -> Context {
        let mut context = Context {
            layers: Vec::from_iter(node.get("vars").map(|node| self.variables(node, vars))),
            when: self.conditions(node.get("when")),
            tags: self.words(node.get("tags")),
            ..Context::default()
        };
        for environment in one_or_many(node.get("environment")).iter().map(written) {
            self.check_typed("environment", &environment, Type::Any);
            context.environment.push(environment);
        }
        for (name, kind) in SETTINGS {
            if let Some(value) = node.get(name).map(written) {
                self.check_typed(name, &value, *kind);
                context.settings.insert(name, value);
            }
        }
        context
    }

    /// Only the syntax is checked: a filter that is unknown does no harm in a variable never used.
    pub fn variables(&mut self, node: &Node, rank: Rank) -> Layer {
        if node.as_map().is_none() && !node.is_null() {
            self.fault(
                &node.location,
                format!("expected variables, found {}", node.describe()),
            );
        }
        let mut variables = Vec::new();
        for (name, _, value) in node.entries() {
            let Written { value, at } = written(value);
            for text in strings(&value) {
                self.problems.take(template::check_syntax(text, &at));
            }
            variables.push((name.to_owned(), value, at));
        }
        Layer::located(rank, variables)
    }

    /// Checks the templates in a value, or its type if it has none.
    pub fn check_typed(&mut self, name: &str, written: &Written, kind: Type) {
        let Written { value, at } = written;
        if kind == Type::Expressions {
            for expression in value
                .as_array()
                .map_or(std::slice::from_ref(value), Vec::as_slice)
            {
                self.problems
                    .take(template::check_condition(&text_of(expression), at));
            }
        } else if holds_template(value) {
            for text in strings(value) {
                self.problems.take(template::check_text(text, at));
            }
        } else if let (false, Err(fault)) = (value.is_null(), kind.read(value.clone())) {
            self.fault(at, format!("`{name}` {fault}"));
        }
    }

    fn conditions(&mut self, node: Option<&Node>) -> Vec<Written> {
        let conditions: Vec<Written> = one_or_many(node).iter().map(written).collect();
        for condition in &conditions {
            if condition.value.is_object() {
                self.fault(
                    &condition.at,
                    "a condition that holds `: ` must be in quotes",
                );
            }
            self.check_typed("when", condition, Type::Expressions);
        }
        conditions
    }

    fn words(&mut self, node: Option<&Node>) -> Vec<String> {
        let mut words = Vec::new();
        for node in one_or_many(node) {
            match node.as_text() {
                Some(word) => words.push(word.to_owned()),
                None => self.fault(
                    &node.location,
                    format!("expected a name, found {}", node.describe()),
                ),
            }
        }
        words
    }

    fn variable(&mut self, node: Option<&Node>) -> Option<String> {
        let name = node?.as_text().filter(|name| is_identifier(name));
        if name.is_none() {
            self.fault(
                &node?.location,
                "a variable's name is made of letters, digits and `_`",
            );
        }
        name.map(str::to_owned)
    }

    fn items(&mut self, task: &Node) -> Option<Items> {
        let mut lists = task
            .entries()
            .filter(|(key, ..)| ON_LOOPS.contains(key) && *key != "loop_control");
        let (key, _, list) = lists.next()?;
        if let Some((second, at, _)) = lists.next() {
            self.fault(
                at,
                format!("one task cannot have both `{key}` and `{second}`"),
            );
        }
        let control = task.get("loop_control");
        let known = ["loop_var", "index_var", "label"];
        for (key, at, _) in control.into_iter().flat_map(Node::entries) {
            if !known.contains(&key) {
                let message = format!("`loop_control` has no `{key}`");
                self.problems.push(unknown(
                    at,
                    message,
                    key,
                    known,
                    "it takes loop_var, index_var, label",
                ));
            }
        }
        let option = |name| control?.get(name);
        let items = Items {
            list: written(list),
            flattens: key == "with_items",
            variable: self.variable(option("loop_var")).unwrap_or("item".into()),
            index_variable: self.variable(option("index_var")),
            label: option("label").map(written),
        };
        for written in items.label.iter().chain([&items.list]) {
            self.check_typed(key, written, Type::Any);
        }
        Some(items)
    }
}
