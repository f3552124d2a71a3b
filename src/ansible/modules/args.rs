//! A module's parameters, and one task's rendered and typed values for them.

use serde_json::Value;

use super::{Sources, Stop, attributes};
use crate::ansible::template::{Scope, Vars, boolean, text_of};
use crate::base::problem::{Location, closest};
use crate::base::secret::Secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Text,
    /// A path on the host. One that is not absolute starts at the user's home.
    Path,
    /// A list of those.
    Paths,
    /// A path on the host that its module takes as it is if it is not absolute.
    LoosePath,
    /// A file of the role, or with `remote_src` a path on the host or a URL.
    Source,
    Bool,
    Count,
    Mode,
    /// A mode, or `preserve` for that of the source.
    ModeOrPreserve,
    Choice(&'static [&'static str]),
    /// A list of text, or text with commas.
    List,
    /// Expressions, which the module evaluates itself.
    Expressions,
    Any,
}

impl Type {
    /// `value` in this type's one form, or what is wrong with it.
    pub(crate) fn read(self, value: Value) -> Result<Value, String> {
        let text = text_of(&value);
        if self != Self::Text && self != Self::Any && text.contains('\0') {
            return Err("must not hold a NUL character".into());
        }
        Ok(match (self, value) {
            (Self::Any, value) | (Self::Expressions, value @ Value::Array(_)) => value,
            (Self::Expressions, value) => vec![value].into(),
            (Self::Text | Self::LoosePath | Self::Source, _) => text.into(),
            (Self::Path, Value::String(_)) if !text.is_empty() => text.into(),
            (Self::Path, _) => return Err("must be a path".into()),
            (Self::Bool, value) => boolean(&value).ok_or("must be true or false")?.into(),
            (Self::Count, _) => (text.parse::<u32>().or(Err("must be a whole number"))?).into(),
            (Self::ModeOrPreserve, _) if text == "preserve" => text.into(),
            (Self::Mode | Self::ModeOrPreserve, value) => attributes::read_mode(&value)?.into(),
            (Self::Choice(choices), _) if choices.contains(&text.as_str()) => text.into(),
            (Self::Choice(choices), _) => {
                return Err(match closest(&text, choices.iter().copied()) {
                    Some(near) => format!("cannot be `{text}`: did you mean `{near}`?"),
                    None => format!("must be one of {}", choices.join(", ")),
                });
            }
            (Self::List | Self::Paths, Value::Array(items)) => items.iter().map(text_of).collect(),
            (Self::List | Self::Paths, _) => (text.split(',').map(str::trim))
                .filter(|item| !item.is_empty())
                .collect(),
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Param {
    /// Its name, then its aliases. `*` stands for any name.
    pub names: &'static [&'static str],
    pub kind: Type,
    pub is_required: bool,
}

impl Param {
    pub(crate) const fn optional(names: &'static [&'static str], kind: Type) -> Self {
        Self {
            names,
            kind,
            is_required: false,
        }
    }

    pub(crate) const fn required(names: &'static [&'static str], kind: Type) -> Self {
        Self {
            names,
            kind,
            is_required: true,
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        self.names.first().copied().unwrap_or_default()
    }
}

/// Short ways to write an optional parameter.
pub(crate) mod param {
    use super::{Param, Type};

    type Names = &'static [&'static str];

    pub(crate) const STATE: Param = choice(&["state"], &["present", "absent"]);

    pub(crate) const fn text(names: Names) -> Param {
        Param::optional(names, Type::Text)
    }

    pub(crate) const fn path(names: Names) -> Param {
        Param::optional(names, Type::Path)
    }

    pub(crate) const fn loose_path(names: Names) -> Param {
        Param::optional(names, Type::LoosePath)
    }

    pub(crate) const fn flag(names: Names) -> Param {
        Param::optional(names, Type::Bool)
    }

    pub(crate) const fn count(names: Names) -> Param {
        Param::optional(names, Type::Count)
    }

    pub(crate) const fn list(names: Names) -> Param {
        Param::optional(names, Type::List)
    }

    pub(crate) const fn choice(names: Names, choices: Names) -> Param {
        Param::optional(names, Type::Choice(choices))
    }
}

#[derive(Clone)]
pub(crate) struct Args {
    /// By each parameter's first name, in the form that [`Type::read`] gives.
    pub values: Vars,
    pub scope: Scope,
    pub origin: Location,
    pub sources: Sources,
    pub wants_diff: bool,
    /// If not, return values that cost a process on the host may be left out.
    pub(crate) is_registered: bool,
    pub(crate) has_expanded_paths: bool,
}

impl Args {
    /// These arguments with one replaced.
    pub(crate) fn with(&self, name: &str, value: impl Into<Value>) -> Self {
        let mut args = self.clone();
        args.values.insert(name.to_owned(), value.into());
        args
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// Text that is not empty.
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.text(name).filter(|text| !text.is_empty())
    }

    /// A flag that is on unless the task turns it off.
    pub(crate) fn allows(&self, name: &str) -> bool {
        self.flag(name) != Some(false)
    }

    pub(crate) fn wants_absent(&self) -> bool {
        self.text("state") == Some("absent")
    }

    /// `copy: false` is the older way to say so.
    pub(crate) fn has_remote_src(&self) -> bool {
        self.is("remote_src") || !self.allows("copy")
    }

    /// Where the role's file `name` is.
    pub(crate) fn find_source(&self, folder: &str, name: &str) -> Result<String, Stop> {
        Ok(self.sources.find(folder, name, &self.origin)?)
    }

    /// Text that must never be shown.
    pub(crate) fn secret(&self, name: &str) -> Option<Secret> {
        self.text(name).map(Secret::new)
    }

    /// Refuses both of two arguments.
    pub(crate) fn either(&self, first: &str, second: &str) -> Result<(), Stop> {
        match self.has(first) && self.has(second) {
            true => Err(Stop::failed(format!("give either `{first}` or `{second}`"))),
            false => Ok(()),
        }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name)?.as_str()
    }

    /// Even a required argument can be missing, when it renders to `omit`.
    pub(crate) fn required(&self, name: &str) -> Result<&str, Stop> {
        self.text(name)
            .ok_or_else(|| Stop::failed(format!("`{name}` is required")))
    }

    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.values.get(name)?.as_bool()
    }

    pub(crate) fn is(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    pub(crate) fn count(&self, name: &str) -> Option<u64> {
        self.values.get(name)?.as_u64()
    }

    pub(crate) fn items(&self, name: &str) -> &[Value] {
        self.values
            .get(name)
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    pub(crate) fn list(&self, name: &str) -> Vec<&str> {
        self.items(name).iter().filter_map(Value::as_str).collect()
    }
}
