//! A fault as a value. It passes through filters and attributes, and is raised only where it is
//! used, so that `a.b | lower | default(1)` works and an unused branch does no harm.

use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr};
use minijinja::{State, Value};

use super::Error;
use super::value::{R, invalid};
use crate::base::problem::Problem;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", Problem::from(self.fault.clone()).message)]
pub(crate) struct Missing {
    pub fault: Error,
    /// The variable that does not exist, if that is the fault.
    pub name: Option<String>,
}

impl Missing {
    pub(crate) fn of(value: &Value) -> Option<&Self> {
        value.downcast_object_ref()
    }

    /// The fault that `error`, or one of its causes, was raised for.
    pub(crate) fn behind(error: &minijinja::Error) -> Option<&Self> {
        let first: &dyn std::error::Error = error;
        std::iter::successors(Some(first), |error| error.source()).find_map(|e| e.downcast_ref())
    }

    pub(crate) fn is_undefined(&self) -> bool {
        matches!(self.fault, Error::Undefined(_))
    }

    pub(crate) fn raise(&self) -> minijinja::Error {
        invalid(self).with_source(self.clone())
    }
}

impl From<Error> for Missing {
    fn from(fault: Error) -> Self {
        Self { fault, name: None }
    }
}

impl From<Error> for minijinja::Error {
    fn from(fault: Error) -> Self {
        Missing::from(fault).raise()
    }
}

impl Object for Missing {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, _: &[Value]) -> R {
        Err(self.raise())
    }
}

pub(crate) fn failed(fault: Error) -> Value {
    Value::from_object(Missing::from(fault))
}

pub(crate) fn undefined(message: impl Into<String>) -> Value {
    failed(Error::Undefined(Problem::new(message)))
}

pub(crate) fn no_variable(name: &str) -> Value {
    Value::from_object(Missing {
        fault: Error::Undefined(problem!("`{name}` is undefined")),
        name: Some(name.to_owned()),
    })
}

/// Keeps the error of `what` for later.
pub(crate) fn deferred(what: &str, error: &minijinja::Error) -> Value {
    match Missing::behind(error) {
        Some(missing) => Value::from_object(missing.clone()),
        None => {
            let cause = error
                .detail()
                .map_or_else(|| error.kind().to_string(), str::to_owned);
            failed(Error::Invalid(problem!("{what}: {cause}")))
        }
    }
}

/// Raises `value` if it is a fault.
pub(crate) fn sure(value: &Value) -> R<&Value> {
    Missing::of(value).map_or(Ok(value), |missing| Err(missing.raise()))
}

/// Whether `value` is undefined. Any other fault is raised.
pub(crate) fn is_undefined(value: &Value) -> R<bool> {
    match Missing::of(value) {
        Some(missing) if missing.is_undefined() => Ok(true),
        _ => Ok(sure(value)?.is_undefined()),
    }
}
