//! Reads the keywords that stand beside a task's module.

use serde_json::Value;

use super::parse::{Parser, unknown};
use super::task::{Context, Items, Written, is_identifier};
use crate::resource::Type;
use crate::template::{self, Layer, Rank, text_of};
use crate::yaml::Node;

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
pub const ON_LOOPS: &[&str] = &["loop", "with_items", "with_list", "loop_control"];
pub const ON_CALLS: &[&str] = &["args", "register", "changed_when", "failed_when", "until"];
const OTHERS: &[&str] = &["name", "listen", "rescue", "always"];
pub fn is_passed_down(key: &str) -> bool {
    PASSED_DOWN.contains(&key) || SETTINGS.iter().any(|(name, _)| *name == key)
}

pub fn keywords() -> impl Iterator<Item = &'static str> {
    let lists = [PASSED_DOWN, ON_LOOPS, ON_CALLS, OTHERS]
        .into_iter()
        .flatten()
        .copied();
    lists.chain(SETTINGS.iter().map(|(name, _)| *name))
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

pub fn written(node: &Node) -> Written {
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

impl Parser<'_> {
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

    pub fn conditions(&mut self, node: Option<&Node>) -> Vec<Written> {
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

    pub fn words(&mut self, node: Option<&Node>) -> Vec<String> {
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

    pub fn variable(&mut self, node: Option<&Node>) -> Option<String> {
        let name = node?.as_text().filter(|name| is_identifier(name));
        if name.is_none() {
            self.fault(
                &node?.location,
                "a variable's name is made of letters, digits and `_`",
            );
        }
        name.map(str::to_owned)
    }

    pub fn items(&mut self, task: &Node) -> Option<Items> {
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
