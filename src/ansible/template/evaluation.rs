//! One evaluation: looks names up lazily, renders each once, and notices loops.

use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::path::Path;
use std::sync::{Arc, Mutex};

use minijinja::value::Object;
use minijinja::{State, Value as Jinja};
use serde_json::Value;

use super::convert::{OMIT, to_jinja};
use super::engine::{self, Form, USUAL_SYNTAX};
use super::missing::{Missing, deferred, failed, no_variable};
use super::scope::Entry;
use super::value::{R, copy, dict, invalid, list};
use super::variables::{HostVars, LazyMap, Variables};
use super::{Error, Scope, Syntax, budget, files, functions, is_template};
use crate::ansible::inventory::size_of;
use crate::base::problem::{Location, closest};
use crate::base::yaml::{UNSAFE_KEY, VAULT_KEY};
use crate::base::{lock, vault};

/// The name under which hooks find the evaluation.
const SELF: &str = "__evaluation";

/// The host in `hostvars`, if any, and a variable's name with the keys that lead into it.
type Key = (Option<Arc<str>>, Vec<String>);

#[derive(Default)]
pub(crate) struct Progress {
    open: Vec<Key>,
    done: HashMap<Key, Jinja>,
    /// Where each included template came from, by its name in the environment.
    included: HashMap<String, Location>,
    /// A template changes values in place, so it needs its own copy of each.
    needs_copies: bool,
}

#[derive(Clone)]
pub(crate) struct Evaluation {
    pub(crate) scope: Arc<Scope>,
    /// The file of the task or template that is being evaluated.
    pub(crate) origin: Option<Location>,
    /// That file is a template, which has `ansible_managed` and the `template_*` variables.
    pub(crate) is_file: bool,
    pub(crate) syntax: Arc<Syntax>,
    /// The host whose `hostvars` these are.
    pub(crate) visited: Option<Arc<str>>,
    pub(crate) progress: Arc<Mutex<Progress>>,
}

impl Evaluation {
    /// Runs `work`, whose result must hold nothing that is still lazy. `subject` is what it
    /// evaluates: the same on every host.
    pub(crate) fn start<T: Send>(
        scope: &Scope,
        origin: Option<&Location>,
        subject: impl Hash,
        work: impl FnOnce(Self) -> R<T> + Send,
    ) -> Result<T, Error> {
        let evaluation = Self {
            scope: Arc::new(scope.current()),
            origin: origin.cloned(),
            is_file: false,
            syntax: USUAL_SYNTAX.clone(),
            visited: None,
            progress: Arc::default(),
        };
        let overruns = scope.host.as_ref().map(|(templar, _)| &templar.0.overruns);
        let subject = (origin, &subject);
        let allowance = overruns.map_or(budget::ALLOWANCE, |all| all.allowance(subject));
        let (result, wasted) = budget::within(allowance, || work(evaluation.clone()));
        let result = result.map_err(|error| {
            match (evaluation.explain(&error, origin), overruns.zip(wasted)) {
                (error @ Error::Invalid(_), Some((all, spent))) => all.note(subject, spent, error),
                (error, _) => error,
            }
        });
        // Lazy values refer back to the evaluation that remembers them.
        let remembered = std::mem::take(&mut lock(&evaluation.progress).done);
        drop(remembered);
        result
    }

    pub(crate) fn of(state: &State) -> R<Self> {
        let found = state
            .lookup(SELF)
            .and_then(|value| value.downcast_object_ref().cloned());
        found.ok_or_else(|| invalid("there are no variables here"))
    }

    pub(crate) fn run(
        &self,
        form: Form,
        source: &str,
        origin: Option<&Location>,
    ) -> Result<Jinja, Error> {
        let syntax = if form == Form::File {
            &self.syntax
        } else {
            &*USUAL_SYNTAX
        };
        let result = engine::compile(form, source, syntax).and_then(|compiled| {
            lock(&self.progress).needs_copies |= compiled.rewritten.mutates;
            let context = Jinja::from_object(Self {
                syntax: compiled.syntax.clone(),
                ..self.clone()
            });
            budget::nested(compiled.rewritten.recurses, || {
                engine::run(&compiled, context)
            })?
        });
        result.map_err(|error| self.explain(&error, origin))
    }

    pub(crate) fn run_or_defer(
        &self,
        form: Form,
        source: &str,
        origin: Option<&Location>,
    ) -> Jinja {
        self.run(form, source, origin).unwrap_or_else(failed)
    }

    /// Compiles the template file `name`, if there is one, and gives its name in the environment.
    pub(crate) fn include(&self, name: &str) -> R<Option<String>> {
        let Some(file) = self.find("templates", name).filter(|file| file.is_file()) else {
            return Ok(None);
        };
        let origin = Location::new(&file, 1);
        let compiled = engine::compile(Form::Included, &files::read(&file)?, &self.syntax);
        let compiled = compiled.map_err(|error| self.explain(&error, Some(&origin)))?;
        lock(&self.progress)
            .included
            .insert(compiled.name.clone(), origin);
        Ok(Some(compiled.name.clone()))
    }

    fn explain(&self, error: &minijinja::Error, origin: Option<&Location>) -> Error {
        let causes = std::iter::successors(Some(error), |error| {
            std::error::Error::source(*error)?.downcast_ref()
        });
        let innermost = causes.last().unwrap_or(error);
        let included = innermost
            .name()
            .and_then(|name| lock(&self.progress).included.get(name).cloned());
        let located = engine::problem(innermost, included.as_ref().or(origin));
        let Some(Missing { mut fault, name }) = Missing::behind(error).cloned() else {
            return Error::Invalid(located);
        };
        if let Error::Undefined(problem) | Error::Invalid(problem) = &mut fault {
            problem.location = problem.location.take().or(located.location);
            if let Some(name) = name {
                problem.help = Some(match closest(&name, self.scope.names()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("define it, or write `{name} | default(...)`"),
                });
            }
        }
        fault
    }

    /// Renders the strings in `value`. Where it is a variable, `path` leads to it, and the entries
    /// of its maps are rendered only when they are asked for.
    pub(crate) fn resolve(
        &self,
        value: &Value,
        origin: Option<&Location>,
        path: &[String],
    ) -> Jinja {
        let text = |text: &str| match is_template(text) {
            true => self.run_or_defer(Form::Value, text, origin),
            false => text.into(),
        };
        match value {
            Value::String(written) => text(written),
            Value::Array(items) => list(items.iter().enumerate().map(|(index, item)| match item {
                Value::Array(_) | Value::Object(_) if !path.is_empty() => {
                    self.resolve(item, origin, &[path, &[index.to_string()]].concat())
                }
                _ => self.resolve(item, origin, &[]),
            })),
            Value::Object(map) => {
                if let Some(text) = map.get(UNSAFE_KEY) {
                    return to_jinja(text);
                }
                if let Some(encrypted) = map.get(VAULT_KEY).and_then(Value::as_str) {
                    let text = vault::reveal(encrypted, origin).map_err(Error::Invalid);
                    return text.map_or_else(failed, Jinja::from);
                }
                let waits = !path.is_empty()
                    && holds_template(value)
                    && !map.keys().any(|key| is_template(key));
                if waits && !lock(&self.progress).needs_copies {
                    return Jinja::from_object(LazyMap {
                        evaluation: self.clone(),
                        path: path.to_vec(),
                        map: map.clone(),
                        at: origin.cloned(),
                    });
                }
                let entry = |(key, value): (&String, _)| {
                    Ok((
                        super::value::key(&text(key))?,
                        self.resolve(value, origin, &[]),
                    ))
                };
                let entries = map.iter().map(entry).collect::<R<Vec<_>>>();
                entries.map_or_else(|error| deferred("a key", &error), dict)
            }
            other => to_jinja(other),
        }
    }

    /// The value of a variable, which may be a fault.
    pub(crate) fn variable(&self, name: &str) -> Option<Jinja> {
        let templar = self.scope.host.as_ref().map(|(templar, _)| templar);
        let path = || vec![name.to_owned()];
        let data = |value: &Jinja| {
            if value.as_object().is_none() || !lock(&self.progress).needs_copies {
                return value.clone();
            }
            let copied = || copy(value).unwrap_or_else(|error| deferred(name, &error));
            self.once(path(), None, copied)
        };
        Some(match (name, templar, self.scope.entry(name)) {
            ("omit", ..) => OMIT.as_str().into(),
            ("groups", Some(templar), _) => data(templar.groups()),
            ("hostvars", Some(_), _) => Jinja::from_object(HostVars(self.clone())),
            (.., Some(Entry::Data(value))) => data(value),
            (.., Some(Entry::Unknown(reason))) => failed(Error::Unknown(reason.clone())),
            (.., Some(Entry::Lazy(value, at))) => self.force(path(), value, at.as_ref()),
            ("vars", ..) => Jinja::from_object(Variables(self.clone())),
            ("ansible_search_path", ..) => {
                list(self.folders().iter().map(|folder| files::text(folder)))
            }
            _ => {
                let file: &Path = &self.origin.as_ref().filter(|_| self.is_file)?.file;
                files::about_template(name, file)?
            }
        })
    }

    pub(crate) fn force(&self, path: Vec<String>, value: &Value, at: Option<&Location>) -> Jinja {
        // Hosts share a variable, but each use makes a copy.
        let refusal = || {
            let error = budget::spend(size_of(value)).err()?;
            Some(deferred(&path.join("."), &error))
        };
        if !value.is_array() && !value.is_object() && !holds_template(value) {
            return refusal().unwrap_or_else(|| to_jinja(value));
        }
        self.once(path.clone(), at, || {
            let resolved = refusal().unwrap_or_else(|| self.resolve(value, at, &path));
            match Missing::of(&resolved).map(|missing| missing.fault.clone()) {
                Some(Error::Undefined(mut cause)) => {
                    cause.message += &format!(", needed for `{}`", path.join("."));
                    failed(Error::Undefined(cause))
                }
                _ => resolved,
            }
        })
    }

    /// What has been rendered for `path`, if anything.
    pub(crate) fn remembered(&self, path: Vec<String>) -> Option<Jinja> {
        let key = (self.visited.clone(), path);
        lock(&self.progress).done.get(&key).cloned()
    }

    fn once(
        &self,
        path: Vec<String>,
        at: Option<&Location>,
        make: impl FnOnce() -> Jinja,
    ) -> Jinja {
        let key = (self.visited.clone(), path);
        {
            let mut progress = lock(&self.progress);
            if let Some(done) = progress.done.get(&key) {
                return done.clone();
            }
            if let Some(start) = progress.open.iter().position(|open| *open == key) {
                let open = progress.open.iter().skip(start).chain([&key]);
                let chain: Vec<String> = open.map(|(_, path)| path.join(".")).collect();
                let mut problem = problem!(
                    "variables are defined by each other: {}",
                    chain.join(" -> ")
                )
                .help("give one of them a plain value");
                problem.location = at.cloned();
                return failed(Error::Invalid(problem));
            }
            progress.open.push(key.clone());
        }
        let made = make();
        let mut progress = lock(&self.progress);
        progress.open.pop();
        progress.done.insert(key, made.clone());
        made
    }
}

fn holds_template(value: &Value) -> bool {
    match value {
        Value::String(text) => is_template(text),
        Value::Array(items) => items.iter().any(holds_template),
        Value::Object(map) => map.contains_key(VAULT_KEY) || map.values().any(holds_template),
        _ => false,
    }
}

/// As a template's context, in which a name that is not there is a fault.
impl Object for Evaluation {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        match key.as_str()? {
            SELF => Some(Jinja::from_dyn_object(self.clone())),
            "__out" | "__spend" => None,
            name if functions::NAMES.contains(&name) => self.variable(name),
            name => Some(self.variable(name).unwrap_or_else(|| no_variable(name))),
        }
    }
}

impl fmt::Debug for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("variables")
    }
}
