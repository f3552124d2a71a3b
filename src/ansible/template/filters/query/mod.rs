//! `json_query`: JMESPath, as the Python library that Ansible calls has it.
//!
//! No crate gives its results. `jmespath` 0.5 sorts the keys of every object. `jpx-core` 0.4 refuses
//! the bare literals of Ansible's own examples (``[?name == `web`]``), overflows on a slice's large
//! step, and cannot be held to a [`budget`], though `[@, @] | [@, @] | ...` doubles at each step.

mod parse;

use minijinja::Value;

use self::parse::{Query, Source};
use super::lists::flatten;
use super::{Table, json, numbers};
use crate::ansible::template::args::Args;
use crate::ansible::template::operators::{self, pick, sorted_by};
use crate::ansible::template::value::{
    Entries, R, View, dict, entries, get, int, is_dict, is_list, items, list, ok, string, try_list,
    view,
};
use crate::ansible::template::{budget, missing, print};

pub(crate) const FILTERS: Table = &[("json_query", |value, args| {
    let [query] = args.bind(["expr"])?;
    budget::nested(true, || run(&parse::parse(&query.text()?)?, value))?
})];

/// In JMESPath, zero is true.
fn holds(value: &Value) -> R<bool> {
    Ok(missing::sure(value)?.is_number() || value.is_true())
}

fn run(query: &Query, value: &Value) -> R {
    budget::spend(0)?;
    let on = |query: &Query| run(query, value);
    match (query, view(value)?) {
        (Query::Current, _) => Ok(value.clone()),
        (Query::Literal(literal), _) => Ok(literal.clone()),
        (Query::Field(name), View::Dict) => ok(get(value, &name.into())?),
        (Query::Index(index), View::List) => ok(get(value, &int(*index))?),
        (Query::Field(_) | Query::Index(_), _) | (Query::List(_) | Query::Map(_), View::None) => {
            ok(())
        }
        (Query::Then(first, second), _) => run(second, &on(first)?),
        (Query::List(queries), _) => try_list(queries.iter().map(on)),
        (Query::Map(queries), _) => queries
            .iter()
            .map(|(name, query)| Ok((name.into(), on(query)?)))
            .collect::<R<Entries>>()
            .map(dict),
        (Query::Not(query), _) => ok(!holds(&on(query)?)?),
        (Query::Each(source, query), _) => each(source, query, value),
        (Query::Call(name, arguments), _) => call(name, arguments, value),
        (Query::Binary(operator, left, right), _) => match (*operator, on(left)?) {
            ("||" | "&&", left) if holds(&left)? == (*operator == "||") => Ok(left),
            ("||" | "&&", _) => on(right),
            (_, left) => match (*operator, on(right)?) {
                ("==" | "!=", right) if left.kind() != right.kind() => ok(*operator == "!="),
                ("==" | "!=", right) => operators::apply(operator, &left, &right),
                (_, right)
                    if [&left, &right]
                        .iter()
                        .all(|side| side.is_number() || side.as_str().is_some()) =>
                {
                    operators::apply(operator, &left, &right)
                }
                _ => ok(()),
            },
        },
    }
}

fn each(source: &Source, query: &Query, value: &Value) -> R {
    let all = match source {
        Source::Values if is_dict(value) => entries(value)?.into_values().collect(),
        Source::Items | Source::Where(_) if is_list(value) => items(value)?,
        Source::Flattened if is_list(value) => flatten(items(value)?, 1, false)?,
        Source::Slice(start, stop, step) if is_list(value) => {
            pick(items(value)?, (*start, *stop, *step))
        }
        _ => return ok(()),
    };
    let mut results = Vec::new();
    for item in &all {
        if let Source::Where(condition) = source
            && !holds(&run(condition, item)?)?
        {
            continue;
        }
        results.extend(Some(run(query, item)?).filter(|result| !result.is_none()));
    }
    Ok(list(results))
}

fn call(name: &str, arguments: &[Query], value: &Value) -> R {
    match (name, arguments) {
        ("map", [query, all]) => {
            return try_list(
                items(&run(all, value)?)?
                    .iter()
                    .map(|item| run(query, item)),
            );
        }
        ("sort_by" | "min_by" | "max_by", [all, key]) => {
            return ordered(name, &run(all, value)?, key);
        }
        _ => {}
    }
    let arguments = arguments
        .iter()
        .map(|query| run(query, value))
        .collect::<R<Vec<_>>>()?;
    let filter = |name: &str, value: &Value| {
        missing::sure(&super::apply(name, value, Args::default())).cloned()
    };
    match (name, arguments.as_slice()) {
        ("length" | "abs" | "sum" | "reverse", [value]) => filter(name, value),
        ("sort" | "min" | "max", [all]) => ordered(name, all, &Query::Current),
        ("avg", [all]) if all.len() == Some(0) => ok(()),
        ("avg", [all]) => operators::apply("/", &filter("sum", all)?, &all.len().into()),
        ("ceil", [value]) => ok(view(value)?
            .float()
            .map(|number| int(number.ceil() as i128))),
        ("floor", [value]) => ok(view(value)?
            .float()
            .map(|number| int(number.floor() as i128))),
        ("contains", [all, wanted]) => ok(operators::contains(all, wanted)?),
        ("starts_with", [text, start]) => ok(string(text)?.starts_with(string(start)?)),
        ("ends_with", [text, end]) => ok(string(text)?.ends_with(string(end)?)),
        ("join", [separator, parts]) => ok(print::join(&items(parts)?, string(separator)?)?),
        ("keys", [map]) => Ok(list(entries(map)?.into_keys())),
        ("values", [map]) => Ok(list(entries(map)?.into_values())),
        ("merge", maps) => filter("combine", &list(maps)),
        ("not_null", all) => ok(all.iter().find(|value| !value.is_none())),
        ("to_array", [value]) => Ok(if is_list(value) {
            value.clone()
        } else {
            list([value])
        }),
        ("to_string", [value]) if value.as_str().is_some() => Ok(value.clone()),
        ("to_string", [value]) => {
            let named = [("separators".to_owned(), list([",", ":"]))].into();
            let list = Vec::new();
            ok(json::dump(value, Args { list, named }, None, false)?)
        }
        ("to_number", [value]) => match view(value)? {
            View::Text(text) => text
                .parse()
                .map_or_else(|_| ok(numbers::read_float(value)?), |whole| Ok(int(whole))),
            _ => ok(value.is_number().then_some(value)),
        },
        ("type", [value]) => ok(match view(value)? {
            View::None => "null",
            View::Bool(_) => "boolean",
            View::Int(_) | View::Float(_) => "number",
            View::Text(_) | View::Other => "string",
            View::List => "array",
            View::Dict => "object",
        }),
        _ => Err(invalid!(
            "there is no function `{name}` of {} arguments",
            arguments.len()
        )),
    }
}

fn ordered(name: &str, all: &Value, key: &Query) -> R {
    let ordered = sorted_by(items(all)?, name.starts_with("max"), &|item| run(key, item))?;
    if name.starts_with("sort") {
        Ok(list(ordered))
    } else {
        ok(ordered.first())
    }
}
