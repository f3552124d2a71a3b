//! The arguments of a filter, test, method or lookup, bound to names as Python binds them.

use indexmap::IndexMap;
use minijinja::Value;

use super::missing::Missing;
use super::print;
use super::value::{R, expected, invalid, view};

#[derive(Clone, Default)]
pub(crate) struct Args {
    pub(crate) list: Vec<Value>,
    pub(crate) named: IndexMap<String, Value>,
}

/// One parameter, which may not have been given.
pub(crate) struct Arg(&'static str, pub Option<Value>);

impl Args {
    pub(crate) fn new(mut list: Vec<Value>) -> Self {
        let mut named = IndexMap::new();
        if let Some(last) = list.pop_if(|last| last.is_kwargs()) {
            for name in last.try_iter().into_iter().flatten() {
                named.insert(name.to_string(), last.get_item(&name).unwrap_or_default());
            }
        }
        Self { list, named }
    }

    /// As minijinja passes them.
    pub(crate) fn into_values(mut self) -> Vec<Value> {
        if !self.named.is_empty() {
            self.list
                .push(minijinja::value::Kwargs::from_iter(self.named).into());
        }
        self.list
    }

    pub(crate) fn first_fault(&self) -> Option<&Value> {
        let mut all = self.list.iter().chain(self.named.values());
        all.find(|value| Missing::of(value).is_some())
    }

    /// Removes the first argument.
    pub(crate) fn shift(&mut self, name: &'static str) -> Arg {
        Arg(name, (!self.list.is_empty()).then(|| self.list.remove(0)))
    }

    /// Removes an argument that is given by name.
    pub(crate) fn take(&mut self, name: &'static str) -> Arg {
        Arg(name, self.named.shift_remove(name))
    }

    /// The unnamed arguments, where no named one may be left.
    pub(crate) fn rest(self) -> R<Vec<Value>> {
        match self.named.first() {
            Some((name, _)) => Err(invalid!("unexpected argument `{name}`")),
            None => Ok(self.list),
        }
    }

    pub(crate) fn bind<const N: usize>(mut self, names: [&'static str; N]) -> R<[Arg; N]> {
        let bound = names.map(|name| match self.list.is_empty() {
            true => self.take(name),
            false => self.shift(name),
        });
        match self.rest()?.is_empty() {
            true => Ok(bound),
            false => Err(invalid("too many arguments")),
        }
    }

    /// Gives `value`, where there may be no arguments.
    pub(crate) fn none(self, value: impl Into<Value>) -> R {
        self.bind([]).map(|_| value.into())
    }
}

impl Arg {
    /// The value, unless it is absent or `None`.
    pub(crate) fn given(&self) -> Option<&Value> {
        self.1.as_ref().filter(|value| !value.is_none())
    }

    pub(crate) fn value(&self) -> R<&Value> {
        let absent = || invalid!("the argument `{}` is missing", self.0);
        self.1.as_ref().ok_or_else(absent)
    }

    pub(crate) fn or(&self, default: impl Into<Value>) -> Value {
        self.1.clone().unwrap_or_else(|| default.into())
    }

    pub(crate) fn text(&self) -> R<String> {
        print::text(self.value()?)
    }

    pub(crate) fn maybe_text(&self) -> R<Option<String>> {
        self.given().map(print::text).transpose()
    }

    pub(crate) fn text_or(&self, default: &str) -> R<String> {
        Ok(self.maybe_text()?.unwrap_or_else(|| default.to_owned()))
    }

    pub(crate) fn int(&self) -> R<i128> {
        let value = self.value()?;
        let written = || value.as_str()?.trim().parse().ok();
        let number = view(value)?.int().or_else(written);
        number.ok_or_else(|| expected(&format!("a whole number for `{}`", self.0), value))
    }

    pub(crate) fn int_or(&self, default: i128) -> R<i128> {
        self.given().map_or(Ok(default), |_| self.int())
    }

    /// A size, for which anything below zero is zero.
    pub(crate) fn size_or(&self, default: usize) -> R<usize> {
        let size = self.int_or(default as i128)?.max(0);
        Ok(size.try_into().unwrap_or(usize::MAX))
    }

    /// A count, for which anything below zero means all.
    pub(crate) fn limit(&self) -> R<usize> {
        Ok(self.int_or(-1)?.try_into().unwrap_or(usize::MAX))
    }

    pub(crate) fn flag(&self) -> bool {
        self.flag_or(false)
    }

    pub(crate) fn flag_or(&self, default: bool) -> bool {
        self.1.as_ref().map_or(default, Value::is_true)
    }
}
