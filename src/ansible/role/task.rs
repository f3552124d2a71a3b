//! Tasks as they were written: typed, but not yet rendered for a host.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Tags;
use super::call::Call;
pub(crate) use super::context::Context;
use super::include::Include;
use super::parse::unknown;
use crate::ansible::modules::Type;
use crate::ansible::template::{Error, Scope, is_template, text_of};
use crate::base::problem::{Location, Problem, Problems};

pub(crate) type Tasks = Arc<[Task]>;

/// A value that may hold templates, and its place.
#[derive(Clone)]
pub(crate) struct Written {
    pub value: Value,
    pub at: Location,
}

impl Written {
    pub(crate) fn invalid(&self, message: String) -> Error {
        Error::Invalid(Problem::at(&self.at, message))
    }

    /// The rendered value as a `kind`, unless it is null or `omit`.
    pub(crate) fn read(
        &self,
        name: &str,
        kind: Type,
        scope: &Scope,
    ) -> Result<Option<Value>, Error> {
        let value = match kind {
            Type::Expressions => Some(self.value.clone()),
            _ => scope.resolve(&self.value, &self.at)?,
        };
        let value = value.filter(|value| kind == Type::Any || !value.is_null());
        let read = value.map(|value| kind.read(value)).transpose();
        read.map_err(|fault| self.invalid(format!("`{name}` {fault}")))
    }

    pub(crate) fn seconds(&self, name: &str, scope: &Scope) -> Result<Option<Duration>, Error> {
        let Some(text) = self.read(name, Type::Text, scope)? else {
            return Ok(None);
        };
        let time = text_of(&text).parse().ok();
        let time = time.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let fault = || self.invalid(format!("`{name}` must be a number of seconds"));
        time.map(Some).ok_or_else(fault)
    }
}

/// A list's items as text, or a lone value's.
pub(crate) fn texts(value: Option<Value>) -> Vec<String> {
    match value {
        Some(Value::Array(items)) => items.iter().map(text_of).collect(),
        None | Some(Value::Null) => Vec::new(),
        Some(lone) => vec![text_of(&lone)],
    }
}

/// Whether every condition holds. Those after the first that does not are not evaluated.
pub(crate) fn all_hold(conditions: &[Written], scope: &Scope) -> Result<bool, Error> {
    for condition in conditions {
        if !scope.holds(&text_of(&condition.value), &condition.at)? {
            return Ok(false);
        }
    }
    Ok(true)
}

#[derive(Clone)]
pub(crate) struct Task {
    pub name: Option<String>,
    pub location: Location,
    pub body: Body,
    pub context: Context,
    pub items: Option<Loop>,
    pub register: Option<String>,
    pub changed_when: Vec<Written>,
    pub failed_when: Vec<Written>,
    pub until: Vec<Written>,
    pub listen: Vec<String>,
    /// Why it cannot be run.
    pub faults: Problems,
    /// Part of every play, and not written in one.
    pub is_implied: bool,
}

/// A task that calls a module, with the keywords and variables in force for it.
#[derive(Clone, Copy)]
pub(crate) struct Job<'t>(pub &'t Task, pub &'t Call, pub &'t Context);

#[derive(Clone)]
pub(crate) enum Body {
    Call(Call),
    /// `block`, `rescue` and `always`. Also an import, and a role with its dependencies.
    Block([Tasks; 3]),
    /// A role's own tasks. Of those with the same `once`, one runs in a play.
    Role {
        once: Option<String>,
        body: Tasks,
    },
    Include(Arc<Include>),
    Meta(Meta),
    Implicit(Implicit),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Meta {
    FlushHandlers,
    Noop,
    EndRole,
    EndHost,
    EndBatch,
    EndPlay,
    ClearFacts,
    ClearHostErrors,
    ResetConnection,
}

const METAS: [(&str, Meta); 9] = [
    ("flush_handlers", Meta::FlushHandlers),
    ("noop", Meta::Noop),
    ("end_role", Meta::EndRole),
    ("end_host", Meta::EndHost),
    ("end_batch", Meta::EndBatch),
    ("end_play", Meta::EndPlay),
    ("clear_facts", Meta::ClearFacts),
    ("clear_host_errors", Meta::ClearHostErrors),
    ("reset_connection", Meta::ResetConnection),
];

impl Meta {
    pub(crate) fn named(name: &str, at: &Location) -> Result<Self, Problem> {
        let found = METAS.iter().find(|(known, _)| *known == name);
        found.map(|(_, meta)| *meta).ok_or_else(|| {
            let names = METAS.map(|m| m.0);
            let message = format!("`meta: {name}` is not supported");
            let help = format!("there are {}", names.join(", "));
            unknown(at, message, name, names, &help)
        })
    }
}

/// A task that a play or a role implies.
#[derive(Clone)]
pub(crate) enum Implicit {
    /// `vars_files`, where their names depend on the host.
    ReadVars {
        files: Vec<Written>,
        is_last_try: bool,
    },
    /// The `options` of a role's `argument_specs`.
    CheckArguments(Value),
}

impl Body {
    pub(crate) fn block(body: Tasks) -> Self {
        Self::Block([body, Tasks::default(), Tasks::default()])
    }
}

#[derive(Clone)]
pub(crate) struct Loop {
    pub list: Written,
    /// The NAME of `with_NAME`.
    pub lookup: Option<String>,
    pub variable: String,
    pub index_variable: Option<String>,
    pub label: Option<Written>,
    pub pause: Option<Written>,
    pub extended: Option<Written>,
    pub break_when: Vec<Written>,
}

impl Task {
    pub(crate) fn new(location: &Location, body: Body, context: Context) -> Self {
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
            faults: Problems::default(),
            is_implied: false,
        }
    }

    /// The name to show. One that cannot be rendered is shown as written.
    pub(crate) fn title(&self, scope: &Scope) -> String {
        match (&self.name, &self.body) {
            (Some(name), _) if is_template(name) => {
                scope.render(name, &self.location).unwrap_or(name.clone())
            }
            (Some(name), _) => name.clone(),
            (None, _) => self.action().into(),
        }
    }

    pub(crate) fn action(&self) -> &str {
        match &self.body {
            Body::Call(call) => &call.name,
            Body::Include(include) => include.action(),
            Body::Meta(_) => "meta",
            Body::Implicit(_) => "vars_files",
            Body::Block(_) | Body::Role { .. } => "task",
        }
    }

    /// `ansible_failed_task`.
    pub(crate) fn description(&self) -> Value {
        let arguments = match &self.body {
            Body::Call(call) => Some(&call.args),
            _ => None,
        };
        let arguments = arguments.into_iter().flatten();
        let arguments = arguments.map(|(name, (_, written))| (name.clone(), written.value.clone()));
        json!({
            "name": self.name.as_deref().unwrap_or_default(),
            "action": self.action(),
            "args": Value::from_iter(arguments),
            "tags": self.context.tags,
        })
    }

    pub(crate) fn skipped_result(&self) -> Value {
        json!({"changed": false, "skipped": true, "skip_reason": "Conditional result was False"})
    }

    /// Whether it is judged and reported itself, and not only a group of others.
    pub(crate) fn is_leaf(&self) -> bool {
        !matches!(self.body, Body::Block(_) | Body::Role { .. }) || !self.faults.is_empty()
    }

    pub(crate) fn is_selected(&self, context: &Context, tags: &Tags, outer: &Scope) -> bool {
        match &self.body {
            Body::Include(include) if include.is_import => true,
            Body::Meta(_) | Body::Implicit(_) if self.is_implied => true,
            _ if !context.tags.iter().any(|tag| is_template(tag)) => tags.select(&context.tags),
            _ => {
                let scope = context.scope(outer);
                let rendered =
                    |tag: &String| match scope.resolve(&tag.as_str().into(), &self.location) {
                        Ok(Some(Value::Array(tags))) => tags.iter().map(text_of).collect(),
                        Ok(Some(tag)) => vec![text_of(&tag)],
                        _ => vec![tag.clone()],
                    };
                tags.select(&Vec::from_iter(context.tags.iter().flat_map(rendered)))
            }
        }
    }

    /// Whether the first host runs it for all.
    pub(crate) fn runs_once(&self, context: &Context, scope: &Scope) -> bool {
        match &self.body {
            Body::Call(call) if ["pause", "add_host"].contains(&call.name.as_str()) => true,
            Body::Meta(meta) => matches!(meta, Meta::EndBatch | Meta::EndPlay),
            Body::Implicit(_) => false,
            Body::Include(include) if include.is_import => false,
            _ => context.flag("run_once", scope) == Ok(Some(true)),
        }
    }

    /// The lists of tasks inside this one that are known before it runs.
    pub(crate) fn children(&self) -> &[Tasks] {
        match &self.body {
            Body::Block(parts) => parts,
            Body::Role { body, .. } => std::slice::from_ref(body),
            _ => &[],
        }
    }
}

pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[derive(Clone)]
pub(crate) struct Handler {
    /// Identifies it on the host, from one run to the next.
    pub key: String,
    pub role: Option<String>,
    /// What surrounds the task.
    pub context: Context,
    pub task: Task,
}

impl Handler {
    /// With the keywords and variables of what brought it, but not its conditions.
    pub(crate) fn within(&self, around: &Context) -> Self {
        let mut around = around.clone();
        around.when.clear();
        around.settings.remove("notify");
        Self {
            context: around.enter(&self.context),
            ..self.clone()
        }
    }

    /// Whether `notified` is `name`, or `ROLE : name`.
    pub(crate) fn is_called(&self, name: &str, notified: &str) -> bool {
        let role = notified
            .strip_suffix(name)
            .and_then(|r| r.strip_suffix(" : "));
        notified == name
            || role.zip(self.role.as_deref()).is_some_and(|(named, full)| {
                named == full || full.rsplit('.').next() == Some(named)
            })
    }

    pub(crate) fn replaces(&self, earlier: &Handler) -> bool {
        (&self.key, &self.role) == (&earlier.key, &earlier.role)
    }

    /// The names that notify it.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &str> {
        let Task { name, listen, .. } = &self.task;
        name.iter().chain(listen).map(String::as_str)
    }
}
