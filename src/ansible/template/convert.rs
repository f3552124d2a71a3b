//! Between JSON values and minijinja's.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use minijinja::Value as Jinja;
use serde_json::{Number, Value};

use super::value::{Dict, List, R, View, entries, items, view};
use super::{budget, print};
use crate::base::yaml::emit;

const MAX_VALUES: usize = 1_000_000;

/// The value of `omit`. It is random, so that no host's output can be taken for it.
pub(super) static OMIT: LazyLock<String> =
    LazyLock::new(|| format!("__omit_place_holder__{:x}", RandomState::new().hash_one(0)));

pub(super) fn is_omit(value: &Jinja) -> bool {
    value.as_str() == Some(&OMIT)
}

pub(super) fn to_jinja(value: &Value) -> Jinja {
    build(value, false)
}

/// A value that many evaluations see, and that none of them can change.
pub(super) fn to_shared(value: &Value) -> Jinja {
    build(value, true)
}

fn build(value: &Value, is_shared: bool) -> Jinja {
    let inner = |value| build(value, is_shared);
    match value {
        Value::Null => ().into(),
        Value::Bool(value) => (*value).into(),
        Value::Number(number) => (number.as_i64().map(Jinja::from))
            .or(number.as_u64().map(Jinja::from))
            .unwrap_or_else(|| number.as_f64().into()),
        Value::String(text) => text.into(),
        Value::Array(items) => List::value(items.iter().map(inner).collect(), false, is_shared),
        Value::Object(map) => Dict::value(
            map.iter().map(|(k, v)| (k.into(), inner(v))).collect(),
            is_shared,
        ),
    }
}

pub(super) fn to_json(value: &Jinja) -> R<Value> {
    convert(value, 0, &mut 0)
}

fn convert(value: &Jinja, depth: usize, count: &mut usize) -> R<Value> {
    *count += 1 + value.as_str().map_or(0, |text| text.len() / 64);
    if *count > MAX_VALUES {
        return Err(budget::exceeded("the value is too large"));
    }
    let depth = budget::descend(depth)?;
    let mut inner = |value: &Jinja| convert(value, depth, count);
    // What JSON has no room for keeps its digits as text.
    let number = |number: Option<Number>| {
        number.map_or_else(|| print::text(value).map(Value::from), |n| Ok(n.into()))
    };
    Ok(match view(value)? {
        View::None => Value::Null,
        View::Bool(value) => value.into(),
        View::Int(value) => number(Number::from_i128(value))?,
        View::Float(value) => number(Number::from_f64(value))?,
        View::List => items(value)?.iter().map(inner).collect::<R<_>>()?,
        View::Dict => {
            let entry = |(key, value): (Jinja, Jinja)| Ok((key_text(&key)?, inner(&value)?));
            Value::Object(entries(value)?.into_iter().map(entry).collect::<R<_>>()?)
        }
        View::Text(_) | View::Other => print::text(value)?.into(),
    })
}

/// A key as JSON spells it.
pub(super) fn key_text(key: &Jinja) -> R<String> {
    match view(key)? {
        View::None => Ok("null".to_owned()),
        View::Bool(key) => Ok(key.to_string()),
        _ => print::text(key),
    }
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
pub(crate) fn boolean(value: &Value) -> Option<bool> {
    match text_of(value).trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" | "1.0" | "y" | "t" => Some(true),
        "false" | "no" | "off" | "0" | "0.0" | "n" | "f" => Some(false),
        _ => None,
    }
}

/// A value as text: a scalar as a template prints it, anything else as JSON.
pub(crate) fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(_) | Value::Object(_) => emit::json(value),
        scalar => to_jinja(scalar).to_string(),
    }
}
