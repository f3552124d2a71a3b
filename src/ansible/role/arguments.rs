//! Reads a module's arguments, as a map or on one line.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::call::{Call, module_named, short_name};
use super::free_form;
use super::keywords::value_of;
use super::parse::{Parser, unknown};
use super::task::{Written, is_identifier};
use crate::ansible::modules::Type;
use crate::ansible::template::is_template;
use crate::base::problem::Location;
use crate::base::yaml::Node;

/// Where text is wanted, YAML's idea of a scalar's type must not turn `1.30` into `1.3`.
fn as_written(node: &Node, kind: Type) -> Value {
    match (node.as_text(), node.as_seq()) {
        _ if kind == Type::Any || node.is_null() => value_of(node),
        (Some(text), _) if !node.to_value().is_object() => text.into(),
        (_, Some(items)) if matches!(kind, Type::List | Type::Paths) => {
            items.iter().map(|i| as_written(i, kind)).collect()
        }
        _ => value_of(node),
    }
}

impl Parser {
    /// `nodes` are the module's own value and the task's `args`.
    pub(crate) fn call(
        &mut self,
        name: &str,
        at: &Location,
        nodes: [Option<&Node>; 2],
    ) -> Option<Call> {
        let mut call = Call {
            name: short_name(name).to_owned(),
            module: module_named(name)?,
            args: IndexMap::new(),
            spread: Vec::new(),
            valid_templates: Arc::default(),
            search_path: self.search_path.clone(),
            sources: self.origin.sources.clone(),
            location: at.clone(),
        };
        let faults_before = self.problems.0.len();
        let [direct, _] = nodes;
        let takes_line = ["cmd", "file"]
            .iter()
            .any(|key| call.param(key).is_some_and(|p| p.name() != "*"));
        let is_one_map = |node: &Node, line: &str| {
            let is_line = takes_line && direct.is_some_and(|direct| std::ptr::eq(direct, node));
            !is_line
                && line.starts_with("{{")
                && line.trim_end().ends_with("}}")
                && free_form::split(line, |key| !key.contains('{'))
                    .0
                    .is_empty()
        };
        for node in nodes.into_iter().flatten().filter(|node| !node.is_null()) {
            match node.as_text() {
                Some(line) if is_one_map(node, line) => {
                    call.spread.push(super::keywords::written(node))
                }
                Some(line) => self.one_line(&mut call, line, &node.location),
                None if node.as_map().is_none() => {
                    self.fault(
                        &node.location,
                        format!("the arguments of `{name}` must be a map"),
                    );
                }
                None => {}
            }
            for (key, at, value) in node.entries() {
                let written = |kind| Written {
                    value: as_written(value, kind),
                    at: value.location.clone(),
                };
                self.argument(&mut call, key, at, written);
            }
        }
        // A misspelt argument is one fault, not also a missing one.
        if self.problems.0.len() == faults_before
            && call.spread.is_empty()
            && !self.origin.has_defaults
        {
            self.check_complete(&call);
        }
        Some(call)
    }

    fn one_line(&mut self, call: &mut Call, line: &str, at: &Location) {
        let params = call.module.params;
        let is_command = params.iter().any(|param| param.name() == "cmd");
        let (mut pairs, rest) = free_form::split(line, |key| match is_command {
            true => !["cmd", "argv"].contains(&key) && params.iter().any(|p| p.name() == key),
            false => is_identifier(&key.replace('-', "_")),
        });
        if is_command {
            pairs.extend((!rest.is_empty()).then_some(("cmd", rest)));
        } else if call.name == "include_vars" && !rest.is_empty() {
            pairs.push(("file", rest));
        } else if !rest.is_empty() {
            self.fault(
                at,
                format!("`{}` takes a map or key=value pairs", call.name),
            );
        }
        for (key, text) in pairs {
            self.argument(call, key, at, |_| Written {
                value: text.into(),
                at: at.clone(),
            });
        }
    }

    fn argument(
        &mut self,
        call: &mut Call,
        key: &str,
        at: &Location,
        value: impl FnOnce(Type) -> Written,
    ) {
        let params = call.module.params;
        let Some(param) = call.param(key) else {
            let names = params.iter().map(|param| param.name());
            let message = format!("`{}` has no argument `{key}`", call.name);
            let all = format!("it takes {}", names.clone().collect::<Vec<_>>().join(", "));
            return self.problems.push(unknown(at, message, key, names, &all));
        };
        let name = if param.name() == "*" {
            key
        } else {
            param.name()
        };
        if !is_identifier(name) && !is_template(name) {
            self.fault(at, format!("`{key}` cannot name a variable"));
        }
        let written = value(param.kind);
        self.check_typed(key, &written, param.kind);
        let earlier = call.args.insert(name.to_owned(), (param.kind, written));
        if earlier.is_some() {
            self.fault(at, format!("`{name}` is given twice"));
        }
    }

    fn check_complete(&mut self, call: &Call) {
        let required = call.module.params.iter().filter(|param| param.is_required);
        let needs = required
            .map(|param| vec![param.name()])
            .chain([call.module.one_of.to_vec()]);
        for names in needs.filter(|names| !names.is_empty()) {
            if !names.iter().any(|name| call.args.contains_key(*name)) {
                self.fault(
                    &call.location,
                    format!("`{}` needs `{}`", call.name, names.join("` or `")),
                );
            }
        }
    }
}
