//! Reads one host's variables, rendered, with errors placed where each was set.

use serde_json::Value;

use super::reader::{Findings, place};
use crate::ansible::inventory::{Inventory, Lookup, Vars, size_of};
use crate::ansible::template::{Scope, Templar, is_template};
use crate::base::problem::{Location, Problem};
use crate::base::yaml::{UNSAFE_KEY, VAULT_KEY};

/// All that gives hosts their variables.
pub(super) struct Sources<'a> {
    pub inventory: &'a Inventory,
    pub templar: &'a Templar,
    pub extra: &'a Vars,
    pub findings: &'a Findings,
}

pub(super) struct HostVars<'a> {
    pub name: &'a str,
    pub location: Location,
    pub findings: &'a Findings,
    variables: Lookup<'a>,
    extra: &'a Vars,
    templar: &'a Templar,
    /// Where a play's variables count too.
    scope: Option<&'a Scope>,
}

impl<'a> Sources<'a> {
    pub(crate) fn host(&self, name: &'a str) -> Option<HostVars<'a>> {
        (self.inventory.has_host(name)).then(|| self.any_host(name, None))
    }

    /// Also for a host that the inventory lacks.
    pub(crate) fn any_host(&self, name: &'a str, scope: Option<&'a Scope>) -> HostVars<'a> {
        let location = self.inventory.host_location(name).cloned();
        HostVars {
            name,
            location: location.unwrap_or_else(|| Location::new(name, 0)),
            findings: self.findings,
            variables: self.inventory.lookup(name),
            extra: self.extra,
            templar: self.templar,
            scope,
        }
    }
}

impl HostVars<'_> {
    /// Where the variable was set.
    pub(crate) fn origin(&self, name: &str) -> Location {
        match self.variables.get(name) {
            _ if self.extra.contains_key(name) => Location::new(super::extra_vars::FLAG, 0),
            Some(variable) => variable.location.clone(),
            None => self.location.clone(),
        }
    }

    /// Of several spellings of one variable, the last that is set, which is Ansible's choice.
    pub(crate) fn spelling<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        let is_set = |name: &&str| match self.scope {
            Some(scope) => !matches!(scope.get(name), Ok(None)),
            None => self.extra.contains_key(*name) || self.variables.get(name).is_some(),
        };
        names.iter().copied().rfind(is_set)
    }

    pub(crate) fn accept<T>(&self, name: &str, parsed: Result<T, Problem>) -> Option<T> {
        self.findings
            .take(parsed.map_err(|problem| place(problem, name, &self.origin(name))))
    }

    /// The rendered value, unless it is unset or null. Numbers are text as written, where known.
    pub(crate) fn value(&self, name: &str) -> Option<Value> {
        self.typed_and_written(name).map(|(_, written)| written)
    }

    /// The rendered value with Ansible's types, and as [`Self::value`] gives it.
    pub(crate) fn typed_and_written(&self, name: &str) -> Option<(Value, Value)> {
        let variable = self
            .variables
            .get(name)
            .filter(|_| !self.extra.contains_key(name));
        let raw = (self.extra.get(name)).or(variable.map(|variable| &variable.value));
        let pay = |value: &Value| self.findings.charge(|| size_of(value), &self.origin(name));
        raw.map_or(Some(()), pay)?;
        let rendered = match self.scope.is_some() || needs_rendering(raw?) {
            true => self.render(name).filter(|value| pay(value).is_some())?,
            false => raw?.clone(),
        };
        let value = match raw.zip(variable.and_then(|variable| variable.as_written.as_ref())) {
            Some((raw, written)) => restore(rendered.clone(), raw, written),
            None => rendered.clone(),
        };
        (!value.is_null()).then_some((rendered, value))
    }

    fn render(&self, name: &str) -> Option<Value> {
        let scope = (self.scope.cloned()).unwrap_or_else(|| self.templar.scope(self.name));
        let rendered = scope.get(name).map_err(|problem| {
            // A template's error quotes the template.
            match name.contains("_pass") && !problem.message.contains("Vault") {
                true => Problem::new("its template cannot be rendered").help(
                    "define the variables it names, or mark a password that holds `{{` as !unsafe",
                ),
                false => problem,
            }
        });
        self.accept(name, rendered)?
    }

    /// The variable as text. An empty one counts as unset.
    pub(crate) fn parse<T>(
        &self,
        names: &[&str],
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Option<T> {
        let name = self.spelling(names)?;
        let text = self
            .accept(name, text(&self.value(name)?))
            .filter(|text| !text.is_empty())?;
        self.accept(name, parse(&text))
    }
}

/// Plain values do without the cost of a scope.
fn needs_rendering(value: &Value) -> bool {
    match value {
        Value::String(text) => is_template(text),
        Value::Array(items) => items.iter().any(needs_rendering),
        Value::Object(map) => (map.iter())
            .any(|(key, value)| key == UNSAFE_KEY || key == VAULT_KEY || needs_rendering(value)),
        _ => false,
    }
}

/// Puts back the written text of each part that rendering left alone.
fn restore(rendered: Value, raw: &Value, written: &Value) -> Value {
    match rendered {
        Value::Object(map) => {
            let each =
                map.into_iter()
                    .map(|(key, value)| match (raw.get(&key), written.get(&key)) {
                        (Some(raw), Some(written)) => (key, restore(value, raw, written)),
                        _ => (key, value),
                    });
            Value::Object(each.collect())
        }
        same if same == *raw => written.clone(),
        other => other,
    }
}

/// A single value as text. The problem never shows the value.
pub(super) fn text(value: &Value) -> Result<String, Problem> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) if number.is_f64() => {
            Err(Problem::new("a decimal number loses its trailing zeros").help("put it in quotes"))
        }
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        Value::Array(_) | Value::Object(_) => Err(Problem::new(
            "expected a single value, found a list or a map",
        )
        .help(r#"put it in quotes; on a host's line in an INI file, in both kinds: "'text'""#)),
    }
}
