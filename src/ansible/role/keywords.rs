//! Reads the keywords that stand beside a task's module.

use serde_json::Value;

use super::call::short_name;
use super::parse::{Parser, unknown};
use super::task::{Context, Loop, Written, is_identifier};
use crate::ansible::modules::Type;
use crate::ansible::template::{self, Layer, Rank, text_of};
use crate::base::yaml::Node;

/// Keywords of which the innermost counts.
const SETTINGS: &[(&str, Type)] = &[
    ("become", Type::Bool),
    ("become_user", Type::Text),
    (
        "become_method",
        Type::Choice(&["sudo", "ansible.builtin.sudo"]),
    ),
    ("check_mode", Type::Bool),
    ("diff", Type::Bool),
    ("ignore_errors", Type::Bool),
    ("no_log", Type::Bool),
    ("notify", Type::Any),
    ("retries", Type::Count),
    ("delay", Type::Text),
    ("delegate_to", Type::Text),
    ("delegate_facts", Type::Bool),
    ("run_once", Type::Bool),
    ("any_errors_fatal", Type::Bool),
    ("ignore_unreachable", Type::Bool),
    ("throttle", Type::Count),
    ("timeout", Type::Count),
    ("connection", Type::Choice(super::connections::KINDS)),
    ("remote_user", Type::Text),
    ("port", Type::Count),
    ("debugger", Type::Choice(&["never"])),
];
const PASSED_DOWN: &[&str] = &[
    "when",
    "vars",
    "environment",
    "tags",
    "module_defaults",
    "collections",
];
const ON_LOOPS: &[&str] = &["loop", "loop_control"];
pub(crate) const ON_CALLS: &[&str] = &[
    "register",
    "changed_when",
    "failed_when",
    "until",
    "async",
    "poll",
];
const OTHERS: &[&str] = &["name", "args", "listen", "rescue", "always", "with_items"];
const LOOP_CONTROLS: [&str; 7] = [
    "loop_var",
    "index_var",
    "label",
    "pause",
    "extended",
    "extended_allitems",
    "break_when",
];

fn lookup_of(key: &str) -> Option<&str> {
    let name = short_name(key.strip_prefix("with_")?);
    template::is_lookup(name).then_some(name)
}

pub(crate) fn is_loop_keyword(key: &str) -> bool {
    ON_LOOPS.contains(&key) || lookup_of(key).is_some()
}

pub(crate) fn is_keyword(key: &str) -> bool {
    is_loop_keyword(key) || keywords().any(|keyword| keyword == key)
}

pub(crate) fn is_passed_down(key: &str) -> bool {
    PASSED_DOWN.contains(&key) || SETTINGS.iter().any(|(name, _)| *name == key)
}

pub(crate) fn keywords() -> impl Iterator<Item = &'static str> {
    let lists = [PASSED_DOWN, ON_LOOPS, ON_CALLS, OTHERS];
    let lists = lists.into_iter().flatten().copied();
    lists.chain(SETTINGS.iter().map(|(name, _)| *name))
}

/// A node's value, with the digits of every `mode` as they were written.
pub(crate) fn value_of(node: &Node) -> Value {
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

pub(crate) fn holds_template(value: &Value) -> bool {
    strings(value).into_iter().any(template::is_template)
}

pub(crate) fn written(node: &Node) -> Written {
    Written {
        value: value_of(node),
        at: node.location.clone(),
    }
}

/// A list's items, or a lone value.
pub(crate) fn one_or_many(node: Option<&Node>) -> &[Node] {
    let node = node.filter(|node| !node.is_null());
    node.map_or(&[], |node| {
        node.as_seq().unwrap_or(std::slice::from_ref(node))
    })
}

impl Parser {
    /// Also notes in the origin what the tasks inside are read with.
    pub(crate) fn context(&mut self, node: &Node, vars: Rank) -> Context {
        let maps = one_or_many(node.get("vars")).iter();
        let mut context = Context {
            layers: maps.map(|node| self.variables(node, vars)).collect(),
            when: self.conditions(node.get("when")),
            tags: super::tags::split(&self.words(node.get("tags"))),
            ..Context::default()
        };
        let collections = self.words(node.get("collections"));
        self.origin.collections.splice(..0, collections);
        let defaults = one_or_many(node.get("module_defaults"));
        for (module, _, arguments) in defaults.iter().flat_map(Node::entries) {
            self.origin.has_defaults = true;
            (context.module_defaults).push((short_name(module).to_owned(), written(arguments)));
        }
        // A time limit is all that `async` means to a task that is waited for.
        if let Some(limit) = node.get("async") {
            context.settings.insert("timeout", written(limit));
        }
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

    pub(crate) fn check_async(&mut self, task: &Node) {
        let is_zero = |key| task.get(key).and_then(Node::as_text) == Some("0");
        let is_detached = is_zero("poll") && !is_zero("async");
        if let Some(limit) = task.get("async").filter(|_| is_detached) {
            let fault = "`async` with `poll: 0` is not supported: a task is always waited for";
            self.fault(&limit.location, fault);
        }
    }

    /// Only the syntax is checked: a filter that is unknown does no harm in a variable never used.
    pub(crate) fn variables(&mut self, node: &Node, rank: Rank) -> Layer {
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
    pub(crate) fn check_typed(&mut self, name: &str, written: &Written, kind: Type) {
        let Written { value, at } = written;
        if kind == Type::Expressions {
            let single = std::slice::from_ref(value);
            for expression in value.as_array().map_or(single, Vec::as_slice) {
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

    /// A faulty condition is left out, and with it those that would be evaluated after it.
    pub(crate) fn conditions(&mut self, node: Option<&Node>) -> Vec<Written> {
        let (mut valid, faults_before) = (Vec::new(), self.problems.0.len());
        for mut condition in one_or_many(node).iter().map(written) {
            if condition.value.is_object() {
                let fault = "a condition that holds `: ` must be in quotes";
                self.fault(&condition.at, fault);
            } else if condition.value.is_null() || condition.value == "" {
                condition.value = true.into();
            }
            self.check_typed("when", &condition, Type::Expressions);
            if self.problems.0.len() == faults_before {
                valid.push(condition);
            }
        }
        valid
    }

    pub(crate) fn words(&mut self, node: Option<&Node>) -> Vec<String> {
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

    pub(crate) fn variable(&mut self, node: Option<&Node>) -> Option<String> {
        let name = node?.as_text().filter(|name| is_identifier(name));
        if name.is_none() {
            self.fault(
                &node?.location,
                "a variable's name is made of letters, digits and `_`",
            );
        }
        name.map(str::to_owned)
    }

    pub(crate) fn items(&mut self, task: &Node) -> Option<Loop> {
        let mut lists = task
            .entries()
            .filter(|(key, ..)| is_loop_keyword(key) && *key != "loop_control");
        let (key, _, list) = lists.next()?;
        if let Some((second, at, _)) = lists.next() {
            self.fault(
                at,
                format!("one task cannot have both `{key}` and `{second}`"),
            );
        }
        let control = task.get("loop_control");
        let known = LOOP_CONTROLS;
        for (key, at, _) in control.into_iter().flat_map(Node::entries) {
            if !known.contains(&key) {
                let message = format!("`loop_control` has no `{key}`");
                let help = format!("it takes {}", known.join(", "));
                self.problems.push(unknown(at, message, key, known, &help));
            }
        }
        let option = |name| control?.get(name);
        let items = Loop {
            list: written(list),
            lookup: lookup_of(key).map(String::from),
            variable: self.variable(option("loop_var")).unwrap_or("item".into()),
            index_variable: self.variable(option("index_var")),
            label: option("label").map(written),
            pause: option("pause").map(written),
            extended: option("extended").map(written),
            break_when: self.conditions(option("break_when")),
        };
        for written in items.label.iter().chain([&items.list]) {
            self.check_typed(key, written, Type::Any);
        }
        Some(items)
    }
}
