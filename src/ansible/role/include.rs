//! Tasks and roles that are read when a host comes to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;

use super::assemble::{Entry, PARTS};
use super::free_form;

use super::keywords::{holds_template, is_passed_down, written};
use super::parse::{Origin, Parser, unknown};
use super::task::{Body, Context, Handler, Task, Tasks, Written};
use crate::ansible::modules::Type;
use crate::ansible::template::{Error, Layer, Rank, Scope, text_of};
use crate::base::lock;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml::Node;

const OF_ROLES: &[&str] = &[
    "name",
    "role",
    "tasks_from",
    "handlers_from",
    "defaults_from",
    "vars_from",
    "apply",
    "public",
    "allow_duplicates",
    "rolespec_validate",
];
/// Keywords that are about an include itself, and not about what it includes.
const NOT_INHERITED: [&str; 3] = ["run_once", "ignore_errors", "timeout"];

pub(crate) struct Include {
    is_role: bool,
    /// `file`, or a role's `name` and `tasks_from` and so on.
    names: IndexMap<String, Written>,
    /// An import whose name is a template. Its tasks inherit all its keywords.
    pub is_import: bool,
    /// Later tasks see the variables of the roles that it brings.
    pub is_public: bool,
    allows_duplicates: bool,
    validates: bool,
    apply: Context,
    origin: Origin,
    at: Location,
    /// Each file is read once, however many hosts include it.
    read: Mutex<HashMap<Vec<String>, Arc<Loaded>>>,
}

pub(crate) struct Loaded {
    /// The same for the same tasks.
    pub key: String,
    pub tasks: Tasks,
    pub handlers: Vec<Handler>,
    pub variables: Vec<Layer>,
}

pub(crate) enum NotLoaded {
    /// The name cannot be rendered.
    Name(Error),
    Faults(Problems),
}

impl Include {
    pub(crate) fn is_literal(&self) -> bool {
        !self.names.values().any(|name| holds_template(&name.value))
    }

    pub(crate) fn action(&self) -> &'static str {
        match (self.is_import, self.is_role) {
            (false, false) => "include_tasks",
            (false, true) => "include_role",
            (true, false) => "import_tasks",
            (true, true) => "import_role",
        }
    }

    /// What surrounds the included tasks.
    pub(crate) fn inner(&self, task: &Task, around: &Context, item: &Layer) -> Context {
        let mut context = task.context.clone();
        if !self.is_import {
            context.when.clear();
            context.tags.clear();
            context
                .settings
                .retain(|key, _| !NOT_INHERITED.contains(key));
        }
        context.layers.push(item.clone());
        around.enter(&context).enter(&self.apply)
    }

    pub(crate) fn load(&self, scope: &Scope) -> Result<Arc<Loaded>, NotLoaded> {
        let mut names = IndexMap::new();
        for (key, name) in &self.names {
            let name = name.read(key, Type::Text, scope).map_err(NotLoaded::Name)?;
            names.extend(name.map(|name| (key.as_str(), text_of(&name).trim().to_owned())));
        }
        let id: Vec<String> = names.iter().map(|(k, v)| format!("{k}={v}")).collect();
        if let Some(loaded) = lock(&self.read).get(&id) {
            return Ok(loaded.clone());
        }
        let mut parser = Parser::new(self.origin.clone());
        let tasks = self.read_with(&mut parser, &names);
        let loaded = Arc::new(Loaded {
            key: format!("{} {}", self.at, id.join(" ")),
            tasks,
            handlers: parser.found.handlers,
            variables: parser.found.variables,
        });
        let loaded = parser.problems.or(loaded).map_err(NotLoaded::Faults)?;
        lock(&self.read).insert(id, loaded.clone());
        Ok(loaded)
    }

    fn read_with(&self, parser: &mut Parser, names: &IndexMap<&str, String>) -> Tasks {
        let name = |key: &str| names.get(key).cloned();
        if !self.is_role {
            return parser.import(&name("file").unwrap_or_default(), &self.at);
        }
        let entry = Entry {
            name: name("name").unwrap_or_default(),
            at: Some(self.at.clone()),
            files: PARTS.map(|part| name(&format!("{part}_from"))),
            allows_duplicates: self.allows_duplicates,
            validates: self.validates,
            ..Entry::default()
        };
        parser.role(&entry).into_iter().collect()
    }
}

impl Parser {
    /// `action` is one of the two includes or the two imports, and `args` the task's own.
    pub(crate) fn include(
        &mut self,
        action: &str,
        value: &Node,
        args: Option<&Node>,
    ) -> Option<Body> {
        let (is_role, is_import) = (action.ends_with("role"), action.starts_with("import"));
        let main = if is_role { "name" } else { "file" };
        let known: &[&str] = if is_role {
            OF_ROLES
        } else {
            &["file", "apply"]
        };
        let (mut given, mut apply) = (Vec::new(), Context::default());
        if let Some(line) = value.as_text().filter(|_| !value.is_null()) {
            let (pairs, rest) = free_form::split(line, |key| known.contains(&key));
            let rest = (!rest.is_empty()).then_some((main, rest));
            for (key, text) in pairs.into_iter().chain(rest) {
                let (value, at) = (text.into(), value.location.clone());
                given.push((key, Written { value, at }));
            }
        }
        for (key, at, node) in value
            .entries()
            .chain(args.into_iter().flat_map(Node::entries))
        {
            match key {
                "apply" if !is_import => apply = self.applied(node),
                _ if known.contains(&key) && key != "apply" => given.push((key, written(node))),
                _ => {
                    let message = format!("`{action}` has no argument `{key}`");
                    let all = format!("it takes {}", known.join(", "));
                    let known = known.iter().copied().filter(|other| *other != key);
                    self.problems.push(unknown(at, message, key, known, &all));
                }
            }
        }
        let mut flag = |name: &str| {
            let (_, flag) = given.remove(given.iter().position(|(key, _)| *key == name)?);
            let read = flag.read(name, Type::Bool, &Scope::empty());
            self.problems.take(read.map_err(Problem::from))??.as_bool()
        };
        let mut include = Include {
            is_role,
            is_import,
            is_public: flag("public").unwrap_or(is_import || !is_role),
            allows_duplicates: flag("allow_duplicates").unwrap_or(true),
            validates: flag("rolespec_validate").unwrap_or(true),
            names: IndexMap::new(),
            apply,
            origin: self.origin.clone(),
            at: value.location.clone(),
            read: Mutex::default(),
        };
        for (key, name) in given {
            self.check_typed(key, &name, Type::Text);
            let key = if key == "role" { "name" } else { key };
            include.names.insert(key.to_owned(), name);
        }
        if !include.names.contains_key(main) {
            self.fault(&value.location, format!("`{action}` needs `{main}`"));
            return None;
        }
        if !is_import || !include.is_literal() {
            return Some(Body::Include(Arc::new(include)));
        }
        let names = include.names.iter();
        let names = names.map(|(key, name)| (key.as_str(), text_of(&name.value)));
        let exported = self.found.variables.len();
        let tasks = include.read_with(self, &names.collect());
        if !include.is_public {
            self.found.variables.truncate(exported);
        }
        Some(Body::block(tasks))
    }

    fn applied(&mut self, node: &Node) -> Context {
        if node.as_map().is_none() {
            self.fault(&node.location, "`apply` must be a map of keywords");
        }
        for (key, at, _) in node.entries() {
            if !is_passed_down(key) && key != "name" {
                self.fault(at, format!("`apply` cannot set `{key}`"));
            }
        }
        self.context(node, Rank::TaskVars)
    }
}
