//! One evaluation: looks names up lazily, renders each once, and notices loops.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use minijinja::value::{Enumerator, Object};
use minijinja::{ErrorKind, Value as Jinja};
use serde_json::Value;

use super::engine::{self, Form};
use super::scope::Entry;
use super::{Error, Scope, Templar, convert, is_template};
use crate::problem::{Location, Problem, closest};

/// Variables that refer to variables. Each level costs a deep stack frame.
const DEEPEST_REFERENCE: usize = 20;

/// A variable's host and name.
type Key = (Option<Arc<str>>, String);

#[derive(Default)]
struct Progress {
    open: Vec<Key>,
    done: HashMap<Key, Result<Jinja, Error>>,
    /// Why a lookup failed: minijinja's own error cannot carry it.
    fault: Option<Error>,
    /// The last name that had no value, with the cause if it is defined by an undefined one.
    missing: Option<(String, Option<Problem>)>,
}

#[derive(Clone)]
pub(super) struct Evaluation {
    scope: Arc<Scope>,
    progress: Arc<Mutex<Progress>>,
}

impl Evaluation {
    pub fn new(scope: &Scope) -> Self {
        Self {
            scope: Arc::new(scope.current()),
            progress: Arc::default(),
        }
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn run(&self, form: Form, source: &str, origin: Option<&Location>) -> Result<Jinja, Error> {
        let result = engine::run(form, source, Jinja::from_object(self.clone()));
        // Some filters pass over a failed lookup, so a result does not prove that there was none.
        if let Some(mut fault) = self.progress().fault.take() {
            if let Error::Invalid(problem) = &mut fault {
                let line = result.as_ref().err().and_then(minijinja::Error::line);
                problem.location = problem.location.take().or(engine::locate(origin, line));
            }
            return Err(fault);
        }
        result.map_err(|error| self.explain(&error, origin))
    }

    fn explain(&self, error: &minijinja::Error, origin: Option<&Location>) -> Error {
        let mut problem = engine::problem(error, origin);
        let missing = self.progress().missing.take();
        let detail = error.detail().unwrap_or_default();
        if error.kind() != ErrorKind::UndefinedError && !detail.contains("undefined") {
            return Error::Invalid(problem);
        }
        let is_about = |name: &str| !detail.contains('`') || detail.contains(name);
        match missing.filter(|(name, _)| is_about(name)) {
            Some((name, Some(cause))) => {
                problem.message = format!("{}, needed for `{name}`", cause.message);
                problem.location = cause.location.or(problem.location);
                problem.help = cause.help;
            }
            Some((name, None)) => {
                if !detail.contains('`') {
                    problem.message = format!("`{name}` is undefined");
                }
                problem.help = Some(match closest(&name, self.scope.names()) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("define it, or write `{name} | default(...)`"),
                });
            }
            None => {}
        }
        Error::Undefined(problem)
    }

    pub fn resolve(&self, value: &Value, origin: Option<&Location>) -> Result<Jinja, Error> {
        match value {
            Value::String(text) => self.resolve_text(text, origin),
            Value::Array(items) => items.iter().map(|v| self.resolve(v, origin)).collect(),
            Value::Object(map) => {
                if let Some(text) = map.get("__ansible_unsafe") {
                    return Ok(convert::to_jinja(text));
                }
                if let Some(encrypted) = map.get("__ansible_vault").and_then(Value::as_str) {
                    let text = crate::vault::reveal(encrypted, origin);
                    return text.map(Jinja::from).map_err(Error::Invalid);
                }
                let mut pairs = Vec::new();
                for (key, value) in map {
                    pairs.push((
                        self.resolve_text(key, origin)?,
                        self.resolve(value, origin)?,
                    ));
                }
                Ok(Jinja::from_pairs(pairs))
            }
            other => Ok(convert::to_jinja(other)),
        }
    }

    fn resolve_text(&self, text: &str, origin: Option<&Location>) -> Result<Jinja, Error> {
        if is_template(text) {
            self.run(Form::Value, text, origin)
        } else {
            Ok(text.into())
        }
    }

    pub fn lookup(&self, name: &str) -> Result<Option<Jinja>, Error> {
        let templar = self.scope.host.as_ref().map(|(templar, _)| templar);
        match (name, templar) {
            ("omit", _) => return Ok(Some(convert::OMIT.as_str().into())),
            ("groups", Some(templar)) => return Ok(Some(templar.0.groups.clone())),
            ("hostvars", Some(templar)) => {
                return Ok(Some(Jinja::from_object(HostVars {
                    templar: templar.clone(),
                    progress: Arc::downgrade(&self.progress),
                })));
            }
            _ => {}
        }
        match self.scope.entry(name) {
            None => Ok(None),
            Some(Entry::Data(value)) => Ok(Some(value.clone())),
            Some(Entry::Unknown(reason)) => Err(Error::Unknown(reason.clone())),
            Some(Entry::Lazy(value, at)) => self.force(name, value, at.as_ref()).map(Some),
        }
    }

    fn force(&self, name: &str, value: &Value, at: Option<&Location>) -> Result<Jinja, Error> {
        let host = self.scope.host.as_ref().map(|(_, host)| host.clone());
        let key = (host, name.to_owned());
        {
            let mut progress = self.progress();
            if let Some(done) = progress.done.get(&key) {
                return done.clone();
            }
            let start = progress.open.iter().position(|open| *open == key);
            if start.is_some() || progress.open.len() >= DEEPEST_REFERENCE {
                let open = progress.open.iter().skip(start.unwrap_or(0));
                let chain: Vec<&str> = open.map(|(_, name)| name.as_str()).chain([name]).collect();
                let fault = match start {
                    Some(_) => "variables are defined by each other".to_owned(),
                    None => format!("variables refer more than {DEEPEST_REFERENCE} deep"),
                };
                let mut problem = Problem::new(format!("{fault}: {}", chain.join(" -> ")))
                    .help("give one of them a plain value");
                problem.location = at.cloned();
                return Err(Error::Invalid(problem));
            }
            progress.open.push(key.clone());
        }
        let result = self.resolve(value, at);
        let mut progress = self.progress();
        progress.open.pop();
        progress.done.insert(key, result.clone());
        result
    }
}

impl Object for Evaluation {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let name = key.as_str()?;
        let cause = match self.lookup(name) {
            Ok(Some(value)) => return Some(value),
            Ok(None) if engine::is_global(name) => return None,
            Ok(None) => None,
            Err(Error::Undefined(cause)) => Some(cause),
            Err(fault) => {
                self.progress().fault.get_or_insert(fault);
                return Some(convert::invalid("a variable has no value").into());
            }
        };
        self.progress().missing = Some((name.to_owned(), cause));
        None
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.scope.names().into_iter().map(Jinja::from).collect())
    }
}

impl fmt::Debug for Evaluation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("variables")
    }
}

/// `hostvars`: another host's variables, rendered as that host sees them, and only when asked for.
#[derive(Debug)]
struct HostVars {
    templar: Templar,
    progress: std::sync::Weak<Mutex<Progress>>,
}

impl Object for HostVars {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let name = key.as_str()?;
        self.templar.0.inventory.hosts().find(|h| *h == name)?;
        Some(Jinja::from_object(Evaluation {
            scope: Arc::new(self.templar.scope(name).current()),
            progress: self.progress.upgrade().unwrap_or_default(),
        }))
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.templar.0.inventory.hosts().map(Jinja::from).collect())
    }
}
