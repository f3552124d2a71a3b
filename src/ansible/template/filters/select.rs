//! Filters that pick, order and group items, by themselves or by an attribute.

use std::cmp::Ordering;

use indexmap::IndexMap;
use minijinja::Value;

use super::Table;
use super::lists::identity;
use crate::ansible::template::args::{Arg, Args};
use crate::ansible::template::hooks::step;
use crate::ansible::template::missing::{is_undefined, undefined};
use crate::ansible::template::operators::{self, equal, order, sorted, sorted_by};
use crate::ansible::template::value::{
    R, entry_tuples, invalid, items, list, map_items, ok, truth, try_list, tuple,
};
use crate::ansible::template::{budget, predicates, print};

pub(crate) const FILTERS: Table = &[
    ("map", map),
    ("select", |value, args| select(value, args, false, true)),
    ("reject", |value, args| select(value, args, false, false)),
    ("selectattr", |value, args| select(value, args, true, true)),
    ("rejectattr", |value, args| select(value, args, true, false)),
    ("attr", |value, mut args| {
        step(value, args.shift("name").value()?, "(...)")
    }),
    ("join", |value, args| {
        let [separator, path] = args.bind(["d", "attribute"])?;
        ok(print::join(
            &map_items(value, |item| attribute(item, path.given()))?,
            &print::text(&separator.or(""))?,
        )?)
    }),
    ("sum", |value, args| {
        let [path, start] = args.bind(["attribute", "start"])?;
        map_items(value, |item| attribute(item, path.given()))?
            .iter()
            .try_fold(start.or(0), |sum, item| operators::apply("+", &sum, item))
    }),
    ("min", |value, args| extreme(value, args, Ordering::Less)),
    ("max", |value, args| extreme(value, args, Ordering::Greater)),
    ("sort", sort),
    ("dictsort", dictsort),
    ("unique", |value, args| {
        let [keeps_case, path] = args.bind(["case_sensitive", "attribute"])?;
        let mut seen = IndexMap::new();
        for item in items(value)? {
            seen.entry(identity(&folded(
                attribute(&item, path.given())?,
                &keeps_case,
            )?)?)
            .or_insert(item);
        }
        Ok(list(seen.into_values()))
    }),
    ("groupby", groupby),
];

/// Follows a path such as `a.0.b`.
fn attribute(item: &Value, path: Option<&Value>) -> R {
    let Some(text) = path.and_then(Value::as_str) else {
        return path.map_or_else(|| Ok(item.clone()), |index| step(item, index, "item"));
    };
    text.split('.').try_fold(item.clone(), |value, part| {
        step(
            &value,
            &part
                .parse::<u64>()
                .map_or_else(|_| part.into(), Value::from),
            "item",
        )
    })
}

fn attribute_or(item: &Value, path: &Arg, default: &Arg) -> R {
    match (attribute(item, Some(path.value()?))?, default.given()) {
        (found, Some(default)) if is_undefined(&found)? => Ok(default.clone()),
        (found, _) => Ok(found),
    }
}

fn folded(key: Value, keeps_case: &Arg) -> R {
    match key.as_str().filter(|_| !keeps_case.flag()) {
        Some(text) => budget::spend(text.len()).map(|()| text.to_lowercase().into()),
        None => Ok(key),
    }
}

/// Jinja's `map` and `select` take anything false for an empty list.
fn items_if_any(value: &Value) -> R<Vec<Value>> {
    if value.is_true() {
        items(value)
    } else {
        Ok(Vec::new())
    }
}

fn map(value: &Value, mut args: Args) -> R {
    let all = items_if_any(value)?;
    if args.list.is_empty() {
        let [path, default] = args.bind(["attribute", "default"])?;
        return try_list(all.iter().map(|item| attribute_or(item, &path, &default)));
    }
    let name = args.shift("filter").text()?;
    // `map('map', 'map', ...)` recurses once for each argument.
    budget::descend(args.list.len())?;
    try_list(
        all.iter()
            .map(|item| budget::spend(0).map(|()| super::apply(&name, item, args.clone()))),
    )
}

fn select(value: &Value, mut args: Args, by_attribute: bool, wanted: bool) -> R {
    let path = by_attribute
        .then(|| args.shift("attribute").value().cloned())
        .transpose()?;
    let test = args.shift("test").maybe_text()?;
    let mut kept = Vec::new();
    for item in items_if_any(value)? {
        let tested = attribute(&item, path.as_ref())?;
        let holds = match &test {
            Some(test) => predicates::apply(test, &tested, args.clone())?,
            None => truth(&tested)?,
        };
        kept.extend((holds == wanted).then_some(item));
    }
    Ok(list(kept))
}

fn extreme(value: &Value, args: Args, wanted: Ordering) -> R {
    let [keeps_case, path] = args.bind(["case_sensitive", "attribute"])?;
    let mut best: Option<(Value, Value)> = None;
    for item in items(value)? {
        let key = folded(attribute(&item, path.given())?, &keeps_case)?;
        if best
            .as_ref()
            .map_or(Ok(wanted), |(best, _)| order(&key, best))?
            == wanted
        {
            best = Some((key, item));
        }
    }
    Ok(best.map_or_else(
        || undefined("an empty list has no least or greatest item"),
        |(_, item)| item,
    ))
}

fn sort(value: &Value, args: Args) -> R {
    let [reverse, keeps_case, paths] = args.bind(["reverse", "case_sensitive", "attribute"])?;
    let key_at = |item: &Value, path: Option<&Value>| folded(attribute(item, path)?, &keeps_case);
    let key = |item: &Value| match paths.given().and_then(Value::as_str) {
        Some(paths) => try_list(paths.split(',').map(|at| key_at(item, Some(&at.into())))),
        None => key_at(item, paths.given()),
    };
    sorted_by(items(value)?, reverse.flag(), &key).map(list)
}

fn dictsort(value: &Value, args: Args) -> R {
    let [keeps_case, by, reverse] = args.bind(["case_sensitive", "by", "reverse"])?;
    let by = by.text_or("key")?;
    let index = ["key", "value"].iter().position(|name| *name == by);
    let index = index.ok_or_else(|| invalid("`by` must be key or value"))?;
    let key = |pair: &Value| folded(pair.get_item_by_index(index)?, &keeps_case);
    sorted_by(entry_tuples(value)?, reverse.flag(), &key).map(list)
}

fn groupby(value: &Value, args: Args) -> R {
    let [path, default, keeps_case] = args.bind(["attribute", "default", "case_sensitive"])?;
    let keyed = |item: Value| {
        let shown = attribute_or(&item, &path, &default)?;
        Ok((folded(shown.clone(), &keeps_case)?, (shown, item)))
    };
    let mut groups: Vec<(Value, Value, Vec<Value>)> = Vec::new();
    for (key, (shown, item)) in sorted(
        items(value)?.into_iter().map(keyed).collect::<R<_>>()?,
        false,
    )? {
        match groups.last_mut() {
            Some((last, _, members)) if equal(last, &key)? => members.push(item),
            _ => groups.push((key, shown, vec![item])),
        }
    }
    Ok(list(
        groups
            .into_iter()
            .map(|(_, shown, members)| tuple([shown, list(members)])),
    ))
}
