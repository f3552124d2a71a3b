//! A task's module and arguments.

use indexmap::IndexMap;
use serde_json::Value;

use super::free_form;
use super::keywords::{holds_template, value_of};
use super::parse::{Parser, unknown};
use super::task::{Written, is_identifier};
use crate::problem::{Location, Problem};
use crate::resource::{Args, MODULES, Module, Sources, Type};
use crate::template::{self, Error, Scope, Vars};
use crate::yaml::Node;

const COLLECTIONS: [&str; 4] = [
    "ansible.builtin.",
    "ansible.legacy.",
    "ansible.posix.",
    "community.general.",
];

pub fn short_name(name: &str) -> &str {
    COLLECTIONS
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
}

pub fn module_named(name: &str) -> Option<&'static Module> {
    MODULES
        .iter()
        .copied()
        .find(|module| module.names.contains(&short_name(name)))
}

#[derive(Clone)]
pub struct Call {
    pub name: String,
    pub module: &'static Module,
    pub args: IndexMap<String, (Type, Written)>,
    sources: Sources,
    location: Location,
}

impl Call {
    /// The arguments that can be rendered, and the first fault among the others.
    pub fn render(&self, scope: &Scope) -> (Args, Option<Error>) {
        let (mut values, mut fault) = (Vars::new(), None);
        for (name, (kind, written)) in &self.args {
            match written.read(name, *kind, scope) {
                Ok(value) => values.extend(value.map(|value| (name.clone(), value))),
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        let args = Args {
            values,
            scope: scope.clone(),
            origin: self.location.clone(),
            sources: self.sources.clone(),
            wants_diff: true,
        };
        (args, fault)
    }

    /// Each path argument that starts at a home: its name, the home's user and the rest.
    pub fn paths_in_homes(&self, args: &Args) -> Vec<(String, String, String)> {
        let paths = self
            .args
            .iter()
            .filter(|(_, (kind, _))| *kind == Type::Path);
        let in_home = |(name, _): (&String, _)| {
            let path = args.text(name).filter(|path| !path.starts_with('/'))?;
            let (user, rest) = match path.strip_prefix('~') {
                Some(path) => path.split_once('/').unwrap_or((path, "")),
                None => ("", path),
            };
            Some((name.clone(), user.to_owned(), rest.to_owned()))
        };
        paths.filter_map(in_home).collect()
    }

    /// The variables that a `set_fact` sets.
    pub fn fact_names(&self) -> impl Iterator<Item = &String> {
        self.args.keys().filter(|_| self.name == "set_fact")
    }
}

/// Where text is wanted, YAML's idea of a scalar's type must not turn `1.30` into `1.3`.
fn as_written(node: &Node, kind: Type) -> Value {
    match (node.as_text(), node.as_seq()) {
        _ if kind == Type::Any || node.is_null() => value_of(node),
        (Some(text), _) if !node.to_value().is_object() => text.into(),
        (_, Some(items)) if kind == Type::List => {
            items.iter().map(|i| as_written(i, kind)).collect()
        }
        _ => value_of(node),
    }
}

impl Parser<'_> {
    /// `nodes` are the module's own value and the task's `args`.
    pub fn call(&mut self, name: &str, at: &Location, nodes: [Option<&Node>; 2]) -> Option<Call> {
        let mut call = Call {
            name: short_name(name).to_owned(),
            module: module_named(name)?,
            args: IndexMap::new(),
            sources: self.sources.clone(),
            location: at.clone(),
        };
        let faults_before = self.problems.0.len();
        for node in nodes.into_iter().flatten().filter(|node| !node.is_null()) {
            match node.as_text() {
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
        if self.problems.0.len() == faults_before {
            self.check_complete(&call);
        }
        self.check_source(&call);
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
            pairs.push(("cmd", rest));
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
        let Some(param) = params
            .iter()
            .find(|p| p.names.contains(&key) || p.name() == "*")
        else {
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
        if !is_identifier(name) {
            self.fault(at, format!("`{key}` cannot name a variable"));
        }
        let written = value(param.kind);
        self.check_typed(key, &written, param.kind);
        if call
            .args
            .insert(name.to_owned(), (param.kind, written))
            .is_some()
        {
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

    /// The role's file that `copy` or `template` names must exist, and a template must parse.
    fn check_source(&mut self, call: &Call) {
        let folder = match call.name.as_str() {
            "template" => "templates",
            "copy" if !call.args.contains_key("remote_src") => "files",
            _ => return,
        };
        let Some((_, source)) = call.args.get("src") else {
            return;
        };
        let files = match source.value.as_str() {
            Some(name) if !holds_template(&source.value) => Vec::from_iter(
                self.problems
                    .take(self.sources.find(folder, name, &source.at)),
            ),
            _ => (self.sources.list(folder).iter())
                .filter(|name| name.ends_with(".j2"))
                .map(|name| format!("{folder}/{name}"))
                .collect(),
        };
        for file in files.iter().filter(|_| folder == "templates") {
            let Some(text) = self.problems.take(self.sources.text(file)) else {
                continue;
            };
            let origin = Location::new(self.sources.path(file), 1);
            self.problems.take(template::check(&text, &origin));
            if text.starts_with("#jinja2:") {
                let problem = Problem::at(&origin, "a `#jinja2:` header is not supported");
                self.problems
                    .push(problem.help("control white space with `{%-` and `-%}`"));
            }
        }
    }
}
