//! Filters on dictionaries.

use minijinja::Value;

use super::Table;
use super::lists::flatten;
use crate::ansible::template::args::Args;
use crate::ansible::template::hooks::step;
use crate::ansible::template::missing::sure;
use crate::ansible::template::value::{
    Entries, R, dict, entries, entry_tuples, expected, get, invalid, is_dict, is_list, items, key,
    list, tuple,
};
use crate::ansible::template::{budget, operators, print};

pub(crate) const FILTERS: Table = &[
    ("items", |value, args| args.none(list(entry_tuples(value)?))),
    ("dict2items", dict2items),
    ("items2dict", |value, args| {
        let [name, content] = args.bind(["key_name", "value_name"])?;
        let entry = |item: &Value| {
            Ok((
                key(&field(item, &name.or("key"))?)?,
                field(item, &content.or("value"))?,
            ))
        };
        only_list(value)?
            .iter()
            .map(entry)
            .collect::<R<Entries>>()
            .map(dict)
    }),
    ("combine", combine),
    ("extract", |first, args| {
        let [container, more] = args.bind(["container", "morekeys"])?;
        let path = flatten(Vec::from_iter(more.given().cloned()), 1, false)?;
        [first]
            .into_iter()
            .chain(&path)
            .try_fold(container.value()?.clone(), |value, key| {
                step(&value, key, "(...)")
            })
    }),
    ("subelements", |value, args| {
        let [path, skips_missing] = args.bind(["subelements", "skip_missing"])?;
        let mut pairs = Vec::new();
        for element in members(value)? {
            for inner in subelements(&element, path.value()?, skips_missing.flag())? {
                pairs.push(tuple([element.clone(), inner]));
            }
        }
        Ok(list(pairs))
    }),
    ("rekey_on_member", |value, args| {
        let [name, duplicates] = args.bind(["key", "duplicates"])?;
        let mut rekeyed = Entries::new();
        for member in members(value)? {
            let name = key(&field(&member, name.value()?)?)?;
            if rekeyed.insert(name.clone(), member).is_some()
                && duplicates.text_or("error")? != "overwrite"
            {
                return Err(invalid!("the key `{name}` is there twice"));
            }
        }
        Ok(dict(rekeyed))
    }),
];

fn field(item: &Value, name: &Value) -> R {
    let shown = print::text(name)?;
    get(item, name)?.ok_or_else(|| invalid!("an item has no `{shown}`"))
}

fn only_list(value: &Value) -> R<Vec<Value>> {
    if is_list(value) {
        items(value)
    } else {
        Err(expected("a list", value))
    }
}

/// A list's items, or a dictionary's values.
pub(crate) fn members(value: &Value) -> R<Vec<Value>> {
    if is_dict(value) {
        Ok(entries(value)?.into_values().collect())
    } else {
        only_list(value)
    }
}

pub(crate) fn dict2items(value: &Value, args: Args) -> R {
    let [name, content] = args.bind(["key_name", "value_name"])?;
    let names = [key(&name.or("key"))?, key(&content.or("value"))?];
    Ok(list(
        entries(value)?
            .into_iter()
            .map(|(k, v)| dict(names.clone().into_iter().zip([k, v]))),
    ))
}

/// The list that `path` leads to in `element`.
pub(crate) fn subelements(element: &Value, path: &Value, skips_missing: bool) -> R<Vec<Value>> {
    let names = path.as_str().map_or_else(
        || items(path),
        |path| Ok(path.split('.').map(Value::from).collect()),
    )?;
    let mut found = element.clone();
    for name in &names {
        if skips_missing && get(&found, name)?.is_none() {
            return Ok(Vec::new());
        }
        found = field(&found, name)?;
    }
    let inner = only_list(&found)?;
    budget::spend_items(inner.len() * 8).map(|()| inner)
}

fn combine(first: &Value, mut args: Args) -> R {
    const WAYS: &str = "replace keep append prepend append_rp prepend_rp";
    let is_recursive = args.take("recursive").flag();
    let lists = args.take("list_merge").text_or("replace")?;
    if !WAYS.split(' ').any(|way| way == lists) {
        return Err(invalid(
            "list_merge must be replace, keep, append, prepend, append_rp or prepend_rp",
        ));
    }
    args.list.insert(0, first.clone());
    let all = flatten(args.rest()?, 1, true)?;
    all.iter().try_fold(dict::<Value>([]), |old, new| {
        merge(&old, new, is_recursive, &lists, 0)
    })
}

fn merge(old: &Value, new: &Value, is_recursive: bool, lists: &str, depth: usize) -> R {
    let (mut merged, depth) = (entries(old)?, budget::descend(depth)?);
    for (name, new) in entries(sure(new)?)? {
        let value = match merged.get(&name) {
            Some(old) if is_recursive && is_dict(old) && is_dict(&new) => {
                merge(old, &new, true, lists, depth)?
            }
            Some(old) if is_list(old) && is_list(&new) && lists != "replace" => {
                merge_lists(old, &new, lists)?
            }
            _ => new,
        };
        merged.insert(name, value);
    }
    Ok(dict(merged))
}

fn merge_lists(old: &Value, new: &Value, how: &str) -> R {
    let mut kept = Vec::new();
    for item in items(old)? {
        if !how.ends_with("_rp") || !operators::contains(new, &item)? {
            kept.push(item);
        }
    }
    match how {
        "keep" => Ok(list(kept)),
        "append" | "append_rp" => operators::apply("+", &list(kept), new),
        _ => operators::apply("+", new, &list(kept)),
    }
}
