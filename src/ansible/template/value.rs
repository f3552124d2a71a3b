//! Looking at values and making them, in Python's terms.

use indexmap::IndexMap;
use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value};

use super::budget;
pub(crate) use super::containers::{Dict, List};
use super::missing::{Missing, sure};

pub(crate) type R<T = Value> = Result<T, Error>;
pub(crate) type Entries = IndexMap<Value, Value>;

pub(crate) fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

pub(crate) fn ok(value: impl Into<Value>) -> R {
    Ok(value.into())
}

#[derive(Clone, Copy)]
pub(crate) enum View<'a> {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(&'a str),
    List,
    Dict,
    Other,
}

/// Raises a fault. What an `if` without an `else` leaves is empty text.
pub(crate) fn view(value: &Value) -> R<View<'_>> {
    Ok(match value.kind() {
        ValueKind::Undefined => View::Text(""),
        ValueKind::None => View::None,
        ValueKind::Bool => View::Bool(value.is_true()),
        ValueKind::Number if value.is_integer() => {
            i128::try_from(value.clone()).map_or(View::Other, View::Int)
        }
        ValueKind::Number => View::Float(value.clone().try_into()?),
        ValueKind::String => View::Text(value.as_str().unwrap_or_default()),
        ValueKind::Seq | ValueKind::Iterable => View::List,
        ValueKind::Map => View::Dict,
        _ => sure(value).map(|_| View::Other)?,
    })
}

impl View<'_> {
    pub(crate) fn int(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn float(self) -> Option<f64> {
        match self {
            Self::Float(value) => Some(value),
            other => other.int().map(|value| value as f64),
        }
    }
}

/// Python's name for the type of `value`.
pub(crate) fn type_name(value: &Value) -> &'static str {
    match view(value) {
        Ok(View::None) => "NoneType",
        Ok(View::Bool(_)) => "bool",
        Ok(View::Int(_)) => "int",
        Ok(View::Float(_)) => "float",
        Ok(View::Text(_)) => "str",
        Ok(View::List) if is_tuple(value) => "tuple",
        Ok(View::List) => "list",
        Ok(View::Dict) => "dict",
        Ok(View::Other) => "object",
        Err(_) => "UndefinedMarker",
    }
}

pub(crate) fn expected(what: &str, value: &Value) -> Error {
    let wrong = || invalid!("expected {what}, found {}", type_name(value));
    Missing::of(value).map_or_else(wrong, Missing::raise)
}

pub(crate) fn int(number: i128) -> Value {
    i64::try_from(number).map_or_else(|_| number.into(), Value::from)
}

pub(crate) fn string(value: &Value) -> R<&str> {
    match view(value)? {
        View::Text(text) => Ok(text),
        _ => Err(expected("text", value)),
    }
}

pub(crate) fn truth(value: &Value) -> R<bool> {
    Ok(sure(value)?.is_true())
}

pub(crate) fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub(crate) fn is_dict(value: &Value) -> bool {
    value.kind() == ValueKind::Map
}

pub(crate) fn is_tuple(value: &Value) -> bool {
    value
        .downcast_object_ref::<List>()
        .is_some_and(|list| list.is_tuple)
}

/// What a loop over `value` gives: items, keys or characters.
pub(crate) fn items(value: &Value) -> R<Vec<Value>> {
    match view(value)? {
        View::Text(text) => {
            budget::spend_items(text.len())?;
            Ok(text.chars().map(Value::from).collect())
        }
        View::List | View::Dict => {
            let items: Vec<Value> = value.try_iter()?.collect();
            budget::spend_items(items.len()).map(|()| items)
        }
        _ => Err(expected("a list", value)),
    }
}

/// What `convert` makes of each of the [`items`].
pub(crate) fn map_items<T>(value: &Value, convert: impl FnMut(&Value) -> R<T>) -> R<Vec<T>> {
    items(value)?.iter().map(convert).collect()
}

/// A list's items, or else the value alone.
pub(crate) fn one_or_many(value: &Value) -> R<Vec<Value>> {
    match is_list(value) {
        true => items(value),
        false => Ok(vec![value.clone()]),
    }
}

pub(crate) fn entries(value: &Value) -> R<Entries> {
    if !is_dict(value) {
        return Err(expected("a dictionary", value));
    }
    budget::spend_items(value.len().unwrap_or(0))?;
    let entry = |key: Value| value.get_item(&key).map(|found| (key, found));
    items(value)?.into_iter().map(entry).collect()
}

/// Python's `items()`.
pub(crate) fn entry_tuples(value: &Value) -> R<Vec<Value>> {
    let pairs = entries(value)?.into_iter();
    Ok(pairs.map(|(key, value)| tuple([key, value])).collect())
}

/// `value` as the key of a dictionary.
pub(crate) fn key(value: &Value) -> R {
    match view(value)? {
        View::List | View::Dict | View::Other => Err(expected("text or a number as a key", value)),
        View::Text(text) => budget::spend(text.len()).map(|()| value.clone()),
        _ => Ok(value.clone()),
    }
}

/// `value[key]`, or `None` if it has no such item.
pub(crate) fn get(value: &Value, name: &Value) -> R<Option<Value>> {
    if let View::Text(text) = view(value)? {
        budget::spend(text.len())?;
    }
    let found = key(sure(name)?).and_then(|name| value.get_item(&name));
    Ok(found.ok().filter(|found| !found.is_undefined()))
}

/// A copy that can be changed without changing `value`.
pub(crate) fn copy(value: &Value) -> R {
    copy_where(value, 0, |_| true)
}

/// A copy without the items and entries, at any depth, that are not to be kept.
pub(crate) fn copy_where(value: &Value, depth: usize, keep: fn(&Value) -> bool) -> R {
    let depth = budget::descend(depth)?;
    let inner = |item: Value| copy_where(&item, depth, keep);
    if is_list(value) {
        let kept = items(value)?.into_iter().filter(keep);
        Ok(like(value, kept.map(inner).collect::<R<_>>()?))
    } else if is_dict(value) {
        let kept = entries(value)?.into_iter().filter(|(_, v)| keep(v));
        let copies = kept.map(|(k, v)| Ok((k, inner(v)?)));
        Ok(dict(copies.collect::<R<Entries>>()?))
    } else {
        Ok(value.clone())
    }
}

/// A tuple if `model` is one, or else a list.
pub(crate) fn like(model: &Value, items: Vec<Value>) -> Value {
    List::value(items, is_tuple(model), false)
}

pub(crate) fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    List::value(items.into_iter().map(Into::into).collect(), false, false)
}

pub(crate) fn try_list<T: Into<Value>>(items: impl IntoIterator<Item = R<T>>) -> R {
    let mut made = Vec::new();
    for item in items {
        made.push(item?.into());
        budget::spend(made.last().and_then(Value::as_str).map_or(0, str::len))?;
    }
    Ok(list(made))
}

pub(crate) fn tuple<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    List::value(items.into_iter().map(Into::into).collect(), true, false)
}

pub(crate) fn dict<K: Into<Value>>(entries: impl IntoIterator<Item = (K, Value)>) -> Value {
    Dict::value(
        entries.into_iter().map(|(k, v)| (k.into(), v)).collect(),
        false,
    )
}
