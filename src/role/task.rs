//! Tasks as they were written: typed, but not yet rendered for a host.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::call::Call;
use crate::problem::{Location, Problem};
use crate::resource::{Sources, Type};
use crate::sh;
use crate::shell::Script;
use crate::ssh::User;
use crate::template::{Error, Layer, Scope, text_of};

pub type Tasks = Arc<[Task]>;

/// A value that may hold templates, and its place.
#[derive(Clone)]
pub struct Written {
    pub value: Value,
    pub at: Location,
}

impl Written {
    pub fn invalid(&self, message: String) -> Error {
        Error::Invalid(Problem::at(&self.at, message))
    }

    /// The rendered value as a `kind`, unless it is null or `omit`.
    pub fn read(&self, name: &str, kind: Type, scope: &Scope) -> Result<Option<Value>, Error> {
        let value = match kind {
            Type::Expressions => Some(self.value.clone()),
            _ => scope.resolve(&self.value, &self.at)?,
        };
        let value = value.filter(|value| kind == Type::Any || !value.is_null());
        let read = value.map(|value| kind.read(value)).transpose();
        read.map_err(|fault| self.invalid(format!("`{name}` {fault}")))
    }
}

/// Whether every condition holds. Those after the first that does not are not evaluated.
pub fn all_hold(conditions: &[Written], scope: &Scope) -> Result<bool, Error> {
    for condition in conditions {
        if !scope.holds(&text_of(&condition.value), &condition.at)? {
            return Ok(false);
        }
    }
    Ok(true)
}

#[derive(Clone)]
pub struct Task {
    pub name: Option<String>,
    pub location: Location,
    pub body: Body,
    pub context: Context,
    pub items: Option<Items>,
    pub register: Option<String>,
    pub changed_when: Vec<Written>,
    pub failed_when: Vec<Written>,
    pub until: Vec<Written>,
    pub listen: Vec<String>,
}

#[derive(Clone)]
pub enum Body {
    Call(Call),
    /// Also an `import_tasks`, and a whole role.
    Block {
        body: Tasks,
        rescue: Tasks,
        always: Tasks,
    },
    /// `tasks` is missing where the file depends on the host.
    Include {
        file: Written,
        tasks: Option<Tasks>,
    },
    FlushHandlers,
}

impl Body {
    pub fn block(body: Tasks) -> Self {
        Self::Block {
            body,
            rescue: Tasks::default(),
            always: Tasks::default(),
        }
    }
}

#[derive(Clone)]
pub struct Items {
    pub list: Written,
    /// `with_items` flattens one level and takes a lone value as a list.
    pub flattens: bool,
    pub variable: String,
    pub index_variable: Option<String>,
    pub label: Option<Written>,
}

impl Task {
    pub fn new(location: &Location, body: Body, context: Context) -> Self {
        Self {
            name: None,
            location: location.clone(),
            body,
            context,
            items: None,
            register: None,
            changed_when: Vec::new(),
            failed_when: Vec::new(),
            until: Vec::new(),
            listen: Vec::new(),
        }
    }

    /// The name to show. One that cannot be rendered is shown as written.
    pub fn title(&self, scope: &Scope) -> String {
        match (&self.name, &self.body) {
            (Some(name), _) if crate::template::is_template(name) => {
                scope.render(name, &self.location).unwrap_or(name.clone())
            }
            (Some(name), _) => name.clone(),
            (None, Body::Call(call)) => call.name.clone(),
            (None, Body::Include { .. }) => "include_tasks".into(),
            (None, Body::Block { .. }) => "block".into(),
            (None, Body::FlushHandlers) => "flush_handlers".into(),
        }
    }

    /// The lists of tasks inside this one that are known before it runs.
    pub fn children(&self) -> Vec<&Tasks> {
        match &self.body {
            Body::Block {
                body,
                rescue,
                always,
            } => vec![body, rescue, always],
            Body::Include { tasks, .. } => tasks.iter().collect(),
            _ => Vec::new(),
        }
    }
}

/// The keywords that a role, block or import passes down to its tasks.
#[derive(Clone, Default)]
pub struct Context {
    pub sources: Option<Sources>,
    pub layers: Vec<Layer>,
    pub when: Vec<Written>,
    pub environment: Vec<Written>,
    pub tags: Vec<String>,
    /// Keywords of which the innermost counts, such as `become`.
    pub settings: HashMap<&'static str, Written>,
}

impl Context {
    pub fn enter(&self, inner: &Context) -> Context {
        let mut context = self.clone();
        context.sources = inner.sources.clone().or(context.sources);
        context.layers.extend_from_slice(&inner.layers);
        context.when.extend_from_slice(&inner.when);
        context.environment.extend_from_slice(&inner.environment);
        context.tags.extend_from_slice(&inner.tags);
        context.settings.extend(inner.settings.clone());
        context
    }

    pub fn scope(&self, outer: &Scope) -> Scope {
        self.layers
            .iter()
            .fold(outer.clone(), |scope, layer| scope.with(layer))
    }

    pub fn setting(&self, name: &str, kind: Type, scope: &Scope) -> Result<Option<Value>, Error> {
        self.settings
            .get(name)
            .map_or(Ok(None), |value| value.read(name, kind, scope))
    }

    pub fn flag(&self, name: &str, scope: &Scope) -> Result<Option<bool>, Error> {
        Ok(self
            .setting(name, Type::Bool, scope)?
            .and_then(|value| value.as_bool()))
    }

    /// A `no_log` that cannot be rendered hides too.
    pub fn is_hidden(&self, scope: &Scope) -> bool {
        !matches!(self.flag("no_log", scope), Ok(None | Some(false)))
    }

    pub fn user(&self, default: &User, scope: &Scope) -> Result<User, Error> {
        if !self
            .flag("become", scope)?
            .unwrap_or(*default != User::Login)
        {
            return Ok(User::Login);
        }
        Ok(match self.setting("become_user", Type::Text, scope)? {
            Some(Value::String(name)) if name == "root" => User::Root,
            Some(Value::String(name)) => User::Named(name),
            _ if *default == User::Login => User::Root,
            _ => default.clone(),
        })
    }

    pub fn exports(&self, scope: &Scope) -> Result<Script, Error> {
        let mut script = Script::default();
        for written in &self.environment {
            let variables = match scope.resolve(&written.value, &written.at)? {
                Some(Value::Object(variables)) => variables,
                None | Some(Value::Null) => continue,
                Some(_) => return Err(written.invalid("`environment` must be a map".into())),
            };
            for (name, value) in variables {
                if !is_identifier(&name) {
                    return Err(written.invalid(format!("`{name}` cannot name a variable")));
                }
                script.push(sh!("export {}", format!("{name}={}", text_of(&value))));
            }
        }
        Ok(script)
    }
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub struct Handler {
    /// Identifies it on the host, from one run to the next.
    pub key: String,
    /// What surrounds the task.
    pub context: Context,
    pub task: Task,
}

impl Handler {
    /// The names that notify it.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.task
            .name
            .iter()
            .chain(&self.task.listen)
            .map(String::as_str)
    }
}
