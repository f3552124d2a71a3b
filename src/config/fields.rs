//! The fields of a component's configuration file. The kubelet and kube-proxy skip a field that they
//! do not know, and fail to start on one of the wrong type, so both are caught here.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use crate::ansible::inventory::Vars;
use crate::base::problem::{Problem, suggest};

#[derive(Clone, Copy)]
pub(super) enum Type {
    Boolean,
    Integer,
    Number,
    Text,
    Duration,
    TextMap,
    BooleanMap,
    List,
    Map,
    /// A number or text, as it is written.
    Scalar,
}

pub(super) struct Fields {
    pub component: &'static str,
    /// The file's kind and version.
    pub kind: &'static str,
    /// Dotted paths, with spaces between them. Those below a list are the fields of its items.
    pub known: &'static [&'static [(Type, &'static str)]],
    /// Those that provision sets, each with what to do instead.
    pub owned: &'static [(&'static str, &'static str)],
}

/// `LoggingConfiguration` of k8s.io/component-base.
pub(super) const LOGGING: &[(Type, &str)] = &[
    (
        Type::Map,
        "logging logging.options logging.options.text logging.options.json",
    ),
    (Type::List, "logging.vmodule"),
    (Type::Text, "logging.format logging.vmodule.filePattern"),
    (Type::Integer, "logging.verbosity logging.vmodule.verbosity"),
    (
        Type::Boolean,
        "logging.options.text.splitStream logging.options.json.splitStream",
    ),
    (
        Type::Scalar,
        "logging.flushFrequency logging.options.text.infoBufferSize \
         logging.options.json.infoBufferSize",
    ),
];

/// A duration as Go spells it, which has no days.
const DURATION: &str = r"^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$";

fn is_duration(text: &str) -> bool {
    static SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(DURATION).ok());
    SHAPE.as_ref().is_some_and(|shape| shape.is_match(text))
}

impl Type {
    /// What to write instead, if `value` is not of this type.
    fn misfit(self, value: &Value) -> Option<&'static str> {
        let is_map_of = |fits: fn(&Value) -> bool| {
            (value.as_object()).is_some_and(|map| map.values().all(fits))
        };
        let (fits, wanted) = match self {
            Self::Boolean => (value.is_boolean(), "true or false, without quotes"),
            Self::Integer => (value.is_i64(), "a whole number, without quotes"),
            Self::Number => (value.is_number(), "a number, without quotes"),
            Self::Text => (value.is_string(), "a single value"),
            Self::Scalar => (value.is_string() || value.is_number(), "a single value"),
            Self::Duration => (
                value.as_str().is_some_and(is_duration),
                "a time such as 90s, 5m or 24h",
            ),
            Self::TextMap => (is_map_of(Value::is_string), "a map of single values"),
            Self::BooleanMap => (is_map_of(Value::is_boolean), "a map of true or false"),
            Self::List => (value.is_array(), "a list"),
            Self::Map => (value.is_object(), "a map"),
        };
        (!fits).then_some(wanted)
    }
}

impl Fields {
    /// The fields directly below `parent`, which is empty at the top, that a user may set.
    fn below(&self, parent: &str) -> Vec<(&'static str, Type)> {
        let mut found = Vec::new();
        for &(kind, paths) in self.known.iter().copied().flatten() {
            for path in paths.split(' ') {
                let (above, name) = path.rsplit_once('.').unwrap_or(("", path));
                if above == parent && self.owned.iter().all(|(owned, _)| *owned != path) {
                    found.push((name, kind));
                }
            }
        }
        found
    }

    /// Checks a top-level field, given with YAML's types and as the text that was written.
    pub(super) fn check(&self, name: &str, typed: &Value, text: &Value) -> Result<Value, Problem> {
        self.field("", name, typed, text)
    }

    fn field(
        &self,
        parent: &str,
        name: &str,
        typed: &Value,
        text: &Value,
    ) -> Result<Value, Problem> {
        let path = match parent {
            "" => name.to_owned(),
            _ => format!("{parent}.{name}"),
        };
        if let Some((_, help)) = self.owned.iter().find(|(owned, _)| *owned == path) {
            return Err(problem!("`{path}` is set by provision").help(*help));
        }
        let known = self.below(parent);
        let Some(&(_, kind)) = known.iter().find(|(known, _)| *known == name) else {
            let (shown, component) = (path.escape_debug(), self.component);
            let help = suggest(name, known.iter().map(|(name, _)| *name))
                .unwrap_or_else(|| format!("use the field names of {}", self.kind));
            return Err(problem!("`{shown}` is not a {component} setting").help(help));
        };
        let value = match kind {
            Type::Text | Type::Duration | Type::TextMap => text,
            _ => typed,
        };
        if let Some(wanted) = kind.misfit(value) {
            return Err(problem!("`{path}` has the wrong type").help(format!("write {wanted}")));
        }
        match value {
            _ if self.below(&path).is_empty() => Ok(value.clone()),
            Value::Array(items) => (items.iter().enumerate())
                .map(|(index, item)| self.entries(&path, item, text.get(index).unwrap_or(item)))
                .collect(),
            _ => self.entries(&path, value, text),
        }
    }

    fn entries(&self, path: &str, typed: &Value, text: &Value) -> Result<Value, Problem> {
        let map = typed.as_object().ok_or_else(|| {
            problem!("`{path}` has an item of the wrong type").help("write a list of maps")
        })?;
        let mut checked = Vars::new();
        for (name, value) in map {
            let value = match value {
                Value::Null => Value::Null,
                _ => self.field(path, name, value, text.get(name).unwrap_or(value))?,
            };
            checked.insert(name.clone(), value);
        }
        Ok(checked.into())
    }

    /// The JSON Schema of the top-level fields.
    pub(super) fn schema(&self) -> Value {
        let property = |(name, kind): (&str, Type)| {
            let kind = match kind {
                Type::Boolean => json!("boolean"),
                Type::Integer => json!("integer"),
                Type::Number => json!("number"),
                Type::Text | Type::Duration | Type::Scalar => json!(["string", "number"]),
                Type::TextMap | Type::BooleanMap | Type::Map => json!("object"),
                Type::List => json!("array"),
            };
            (name.to_owned(), json!({ "type": kind }))
        };
        let properties: Vars = self.below("").into_iter().map(property).collect();
        json!({"type": "object", "properties": properties, "additionalProperties": false})
    }
}
