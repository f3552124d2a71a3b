//! The filters of Jinja and Ansible. Each file has a table, in which a row lists its names.

mod address;
pub(crate) mod crypt;
mod encoding;
mod json;
mod layout;
pub(crate) mod lists;
pub(crate) mod maps;
mod network;
mod numbers;
pub(crate) mod paths;
mod query;
pub(crate) mod random;
pub(crate) mod regex;
mod select;
pub(crate) mod text;
pub(crate) mod time;
mod yaml;

use std::collections::HashMap;
use std::sync::LazyLock;

use minijinja::Value;

use super::args::Args;
use super::check::short_name;
use super::derived::followed;
use super::engine::ENVIRONMENT;
use super::missing::{Missing, deferred, is_undefined};
use super::value::{R, copy, invalid, truth, type_name};
use super::{budget, convert, print};

type Filter = fn(&Value, Args) -> R;
type Table = &'static [(&'static str, Filter)];

/// These are given undefined values. For any other filter, the result is then undefined too.
const OF_UNDEFINED: Table = &[
    ("default d", |value, args| {
        let [default, if_false] = args.bind(["default_value", "boolean"])?;
        let is_lacking = is_undefined(value)? || (if_false.flag() && !value.is_true());
        Ok(if is_lacking {
            default.or("")
        } else {
            value.clone()
        })
    }),
    ("mandatory", |value, args| {
        let [message] = args.bind(["msg"])?;
        match (is_undefined(value)?, Missing::of(value)) {
            (false, _) => Ok(value.clone()),
            (true, cause) => Err(invalid(
                message.text_or(&cause.map(Missing::to_string).unwrap_or_default())?,
            )),
        }
    }),
    ("ternary", |value, args| {
        let [yes, no, none] = args.bind(["true_val", "false_val", "none_val"])?;
        match none.given() {
            Some(none) if value.is_none() => Ok(none.clone()),
            _ => if truth(value)? { yes } else { no }.value().cloned(),
        }
    }),
    ("type_debug", |value, args| {
        is_undefined(value).and(args.none(type_name(value)))
    }),
];

/// minijinja's own, which Ansible lacks.
const BORROWED: [&str; 2] = ["chain", "lines"];

static FILTERS: LazyLock<HashMap<&str, Filter>> = LazyLock::new(|| {
    let tables = [
        OF_UNDEFINED,
        crypt::FILTERS,
        encoding::FILTERS,
        json::FILTERS,
        layout::FILTERS,
        lists::FILTERS,
        maps::FILTERS,
        network::FILTERS,
        numbers::FILTERS,
        paths::FILTERS,
        query::FILTERS,
        random::FILTERS,
        regex::FILTERS,
        select::FILTERS,
        text::FILTERS,
        time::FILTERS,
        yaml::FILTERS,
    ];
    let rows = tables.into_iter().flatten();
    rows.flat_map(|(names, filter)| names.split(' ').map(move |name| (name, *filter)))
        .collect()
});

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    let mut names: Vec<&str> = FILTERS.keys().copied().chain(BORROWED).collect();
    names.sort_unstable();
    names.into_iter()
}

pub(crate) fn exists(name: &str) -> bool {
    FILTERS.contains_key(name) || BORROWED.contains(&name)
}

/// A filter's fault is its result, to be raised where that is used.
pub(crate) fn apply(name: &str, value: &Value, args: Args) -> Value {
    let name = short_name(name);
    let result = match name {
        // These only choose among their arguments.
        "default" | "d" | "mandatory" | "ternary" => attempt(name, value, args),
        _ => followed(value, args, |args| attempt(name, value, args)),
    };
    result.unwrap_or_else(|error| deferred(name, &error))
}

fn attempt(name: &str, value: &Value, args: Args) -> R {
    if !exists(name) {
        return Err(invalid("there is no such filter"));
    }
    if !matches!(
        name,
        "default" | "d" | "mandatory" | "ternary" | "type_debug"
    ) {
        if let Some(fault) = Missing::of(value).map(|_| value).or(args.first_fault()) {
            return Ok(fault.clone());
        }
        budget::spend(value.as_str().map_or(0, str::len))?;
    }
    let result = match FILTERS.get(name) {
        Some(filter) => filter(value, args)?,
        None => {
            // Going through JSON bounds the size and depth of what minijinja sees.
            let mut args = args;
            args.list.insert(0, value.clone());
            for value in &mut args.list {
                print::repr(value)?;
                *value = convert::to_jinja(&convert::to_json(value)?);
            }
            let mut state = ENVIRONMENT.empty_state();
            copy(&state.apply_filter(name, &args.into_values())?)?
        }
    };
    budget::spend_text(result.as_str().map_or(0, str::len)).map(|()| result)
}
