//! Ansible's filters on lists and dictionaries.

use std::collections::HashSet;

use minijinja::value::{Kwargs, Rest, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, Value as Jinja};
use serde_json::{Value, json};

use super::Vars;
use super::convert::{invalid, text_of, to_jinja, to_json};

pub(super) fn register(env: &mut Environment) {
    env.add_filter("dict2items", dict2items);
    env.add_filter("items2dict", items2dict);
    env.add_filter("combine", combine);
    env.add_filter("union", |a: &Jinja, b: &Jinja| select(a, b, |_, _| true));
    env.add_filter("intersect", |a: &Jinja, b: &Jinja| {
        select(a, b, |a, b| a && b)
    });
    env.add_filter("difference", |a: &Jinja, b: &Jinja| select(a, b, |_, b| !b));
    env.add_filter("symmetric_difference", |a: &Jinja, b: &Jinja| {
        select(a, b, |a, b| a != b)
    });
    env.add_filter(
        "flatten",
        |items: &Jinja, levels: Option<usize>, options: Kwargs| {
            let levels = levels.or(options.get("levels")?).unwrap_or(usize::MAX);
            options.assert_all_used()?;
            Ok::<_, Error>(to_jinja(&flatten(list(items)?, levels).into()))
        },
    );
    env.add_filter(
        "extract",
        |key: &Jinja, from: &Jinja, more: Option<Jinja>| {
            let path = match more {
                Some(more) if more.as_object().is_some() => {
                    list(&more)?.iter().map(to_jinja).collect()
                }
                more => Vec::from_iter(more),
            };
            let first = from.get_item(key)?;
            path.iter()
                .try_fold(first, |value, key| value.get_item(key))
        },
    );
}

pub(super) fn list(value: &Jinja) -> Result<Vec<Value>, Error> {
    match to_json(value)? {
        Value::Array(items) => Ok(items),
        _ => Err(invalid(format!("expected a list, not a {}", value.kind()))),
    }
}

fn dictionary(value: Value) -> Result<Vars, Error> {
    match value {
        Value::Object(map) => Ok(map),
        other => Err(invalid(format!(
            "expected a dictionary, not a {}",
            to_jinja(&other).kind()
        ))),
    }
}

fn field_names(options: &Kwargs) -> Result<(&str, &str), Error> {
    let key = options.get::<Option<&str>>("key_name")?.unwrap_or("key");
    let value = options
        .get::<Option<&str>>("value_name")?
        .unwrap_or("value");
    options.assert_all_used()?;
    Ok((key, value))
}

fn dict2items(map: &Jinja, options: Kwargs) -> Result<Jinja, Error> {
    let (key, value) = field_names(&options)?;
    let entries = dictionary(to_json(map)?)?.into_iter();
    Ok(entries
        .map(|(k, v)| to_jinja(&json!({key: k, value: v})))
        .collect())
}

fn items2dict(items: &Jinja, options: Kwargs) -> Result<Jinja, Error> {
    let (key, value) = field_names(&options)?;
    let entry = |item: &Value| Some((text_of(item.get(key)?), item.get(value)?.clone()));
    let map: Option<Vars> = list(items)?.iter().map(entry).collect();
    let map = map.ok_or_else(|| invalid(format!("every item needs `{key}` and `{value}`")))?;
    Ok(to_jinja(&map.into()))
}

fn combine(arguments: Rest<ValueOrKwargs>) -> Result<Jinja, Error> {
    let arguments: Vec<Jinja> = arguments.0.into_iter().map(Jinja::from).collect();
    let (maps, options): (&[Jinja], Kwargs) = from_args(&arguments)?;
    let recursive = options.get::<Option<bool>>("recursive")?.unwrap_or(false);
    let lists = options
        .get::<Option<&str>>("list_merge")?
        .unwrap_or("replace");
    options.assert_all_used()?;
    if !["replace", "keep", "append", "prepend"].contains(&lists) {
        return Err(invalid(
            "list_merge must be replace, keep, append or prepend",
        ));
    }
    let mut combined = Vars::new();
    for map in flatten(maps.iter().map(to_json).collect::<Result<_, _>>()?, 1) {
        merge(&mut combined, dictionary(map)?, recursive, lists);
    }
    Ok(to_jinja(&combined.into()))
}

fn merge(into: &mut Vars, from: Vars, recursive: bool, lists: &str) {
    for (key, new) in from {
        match (into.entry(key).or_insert(Value::Null), new, lists) {
            (Value::Object(old), Value::Object(new), _) if recursive => {
                merge(old, new, true, lists)
            }
            (Value::Array(_), Value::Array(_), "keep") => {}
            (Value::Array(old), Value::Array(new), "append") => old.extend(new),
            (Value::Array(old), Value::Array(new), "prepend") => drop(old.splice(..0, new)),
            (old, new, _) => *old = new,
        }
    }
}

/// The distinct items of both lists for which `keep(in the first, in the second)` holds.
fn select(a: &Jinja, b: &Jinja, keep: fn(bool, bool) -> bool) -> Result<Jinja, Error> {
    let (a, b) = (list(a)?, list(b)?);
    let (in_a, in_b): (HashSet<_>, HashSet<_>) = (a.iter().collect(), b.iter().collect());
    let mut seen = HashSet::new();
    let distinct = a.iter().chain(&b).filter(|item| seen.insert(*item));
    let kept = distinct.filter(|item| keep(in_a.contains(item), in_b.contains(item)));
    Ok(kept.map(to_jinja).collect())
}

fn flatten(items: Vec<Value>, levels: usize) -> Vec<Value> {
    let parts = |item| match item {
        Value::Array(inner) if levels > 0 => flatten(inner, levels - 1),
        Value::Null => Vec::new(),
        other => vec![other],
    };
    items.into_iter().flat_map(parts).collect()
}
