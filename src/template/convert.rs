//! Between JSON values and minijinja's.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Error, ErrorKind, Value as Jinja};
use serde_json::Value;

const MOST_VALUES: usize = 1_000_000;
const DEEPEST: usize = 100;

/// The value of `omit`. It is random, so that no host's output can be taken for it.
pub(super) static OMIT: LazyLock<String> =
    LazyLock::new(|| format!("__omit_place_holder__{:x}", RandomState::new().hash_one(0)));

pub(super) fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

pub(super) fn to_jinja(value: &Value) -> Jinja {
    match value {
        Value::Null => ().into(),
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => (number.as_i64().map(Jinja::from))
            .or(number.as_u64().map(Jinja::from))
            .unwrap_or_else(|| number.as_f64().into()),
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().map(to_jinja).collect(),
        Value::Object(map) => Jinja::from_pairs(map.iter().map(|(k, v)| (k, to_jinja(v)))),
    }
}

pub(super) fn to_json(value: &Jinja) -> Result<Value, Error> {
    convert(value, 0, &mut 0)
}

/// `value` with nothing left in it that is lazy, undefined or too large.
pub(super) fn settled(value: &Jinja) -> Result<Jinja, Error> {
    match value.as_object() {
        Some(_) => Ok(to_jinja(&to_json(value)?)),
        None => Ok(value.clone()),
    }
}

fn convert(value: &Jinja, depth: usize, count: &mut usize) -> Result<Value, Error> {
    *count += 1 + value.as_str().map_or(0, |text| text.len() / 64);
    if *count > MOST_VALUES || depth > DEEPEST {
        return Err(invalid("the value is too large or too deeply nested"));
    }
    let mut inner = |value: &Jinja| convert(value, depth + 1, count);
    Ok(match value.kind() {
        ValueKind::Undefined => return Err(ErrorKind::UndefinedError.into()),
        ValueKind::Invalid => return Err(invalid(value)),
        ValueKind::None => Value::Null,
        ValueKind::Bool => value.is_true().into(),
        ValueKind::Number if value.is_integer() => match value.as_i64() {
            Some(integer) => integer.into(),
            None => u64::try_from(value.clone())?.into(),
        },
        ValueKind::Number => f64::try_from(value.clone())?.into(),
        ValueKind::Seq | ValueKind::Iterable => {
            let items = value.try_iter()?.map(|item| inner(&item));
            items.collect::<Result<_, _>>()?
        }
        ValueKind::Map => {
            let entry = |key: Jinja| Ok((key.to_string(), inner(&value.get_item(&key)?)?));
            Value::Object(value.try_iter()?.map(entry).collect::<Result<_, Error>>()?)
        }
        _ => value.to_string().into(),
    })
}

pub(super) fn without_omitted(value: Value) -> Option<Value> {
    match value {
        Value::String(text) if text == *OMIT => None,
        Value::Array(items) => Some(items.into_iter().filter_map(without_omitted).collect()),
        Value::Object(map) => {
            let entry = |(key, value)| Some((key, without_omitted(value)?));
            Some(Value::Object(map.into_iter().filter_map(entry).collect()))
        }
        other => Some(other),
    }
}

/// The truth that a value spells, as Ansible reads it.
pub fn boolean(value: &Value) -> Option<bool> {
    match text_of(value).trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" | "1.0" | "y" | "t" => Some(true),
        "false" | "no" | "off" | "0" | "0.0" | "n" | "f" => Some(false),
        _ => None,
    }
}

/// A value as text: a scalar as a template prints it, anything else as JSON.
pub fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(_) | Value::Object(_) => super::emit::json(value, None),
        scalar => to_jinja(scalar).to_string(),
    }
}
