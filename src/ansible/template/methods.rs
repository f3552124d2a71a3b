//! Python's methods of lists and dictionaries, including those that change them.

use minijinja::{State, Value};

use super::args::Args;
use super::missing::Missing;
use super::operators::{equal, position, sorted_by};
use super::value::{
    Dict, Entries, List, R, View, dict, entries, entry_tuples, get, int, invalid, is_dict, items,
    key, list, map_items, tuple, type_name, view,
};
use super::{budget, print, strings};
use crate::base::lock;

pub(crate) fn mutates(method: &str) -> bool {
    matches!(
        method,
        "append"
            | "extend"
            | "insert"
            | "pop"
            | "popitem"
            | "remove"
            | "clear"
            | "sort"
            | "reverse"
            | "update"
            | "setdefault"
            | "__setitem__"
    )
}

pub(crate) fn call(state: &mut State, value: &Value, name: &str, args: Args) -> R {
    budget::spend(0)?;
    if Missing::of(value).is_some() {
        return fault(value, name);
    }
    let is_data = value.as_object().is_none() || super::hooks::storable(value).is_ok();
    if let Some(first) = args.first_fault().filter(|_| is_data) {
        return fault(first, name);
    }
    let result = match view(value)? {
        View::Text(text) => strings::method(text, name, args)?,
        View::List if mutates(name) => change_list(value, name, args)?,
        View::List => read_list(value, name, args)?,
        View::Dict if is_data && mutates(name) => change_dict(value, name, args)?,
        View::Dict if is_data => read_dict(value, name, args)?,
        View::Dict if name == "changed" => {
            // minijinja compares these itself, so they must be finite.
            let copies = items(&super::value::copy(&list(args.rest()?))?)?;
            return value.call_method(state, name, &copies);
        }
        View::Dict | View::Other => return value.call_method(state, name, &args.into_values()),
        View::Int(number) => bits(number, name, args)?,
        _ => None,
    };
    result.ok_or_else(|| invalid!("{} has no method `{name}`", type_name(value)))
}

/// A mutating method's result is usually discarded, which would hide a deferred error.
fn fault(value: &Value, method: &str) -> R {
    match Missing::of(value) {
        Some(missing) if mutates(method) && !missing.is_undefined() => Err(missing.raise()),
        _ => Ok(value.clone()),
    }
}

fn bits(number: i128, name: &str, mut args: Args) -> R<Option<Value>> {
    let other = args.shift("other");
    let places = || other.int().map(|n| u32::try_from(n).unwrap_or(u32::MAX));
    Ok(Some(int(match name {
        "__and__" => number & other.int()?,
        "__or__" => number | other.int()?,
        "__xor__" => number ^ other.int()?,
        "__rshift__" => number >> places()?.min(127),
        "__lshift__" => {
            let shifted = 2_i128
                .checked_pow(places()?)
                .and_then(|factor| number.checked_mul(factor));
            shifted.ok_or_else(|| invalid("the number is too large"))?
        }
        _ => return Ok(None),
    })))
}

fn read_list(value: &Value, name: &str, mut args: Args) -> R<Option<Value>> {
    let (all, wanted) = (items(value)?, args.shift("value"));
    Ok(Some(match name {
        "copy" => list(all),
        "index" => {
            let [start] = args.bind(["start"])?;
            let start = start.size_or(0)?;
            let found = position(all.get(start..).unwrap_or_default(), wanted.value()?)?;
            (start + found.ok_or_else(|| invalid("index: the value is not in the list"))?).into()
        }
        "count" => {
            let matches = all
                .iter()
                .map(|item| Ok(usize::from(equal(item, wanted.value()?)?)));
            matches.sum::<R<usize>>()?.into()
        }
        _ => return Ok(None),
    }))
}

fn unchangeable(value: &Value) -> minijinja::Error {
    invalid!("this {} cannot be changed in place", type_name(value))
}

/// Other values are read only while the list is unlocked: one of them may be the list itself.
fn change_list(value: &Value, name: &str, args: Args) -> R<Option<Value>> {
    let target = value
        .downcast_object_ref::<List>()
        .filter(|list| !list.is_shared && !list.is_tuple);
    let target = &target.ok_or_else(|| unchangeable(value))?.items;
    let length = lock(target).len();
    let place = |at: i128| if at < 0 { at + length as i128 } else { at };
    let existing = |at: i128| {
        let index = usize::try_from(place(at))
            .ok()
            .filter(|index| *index < length);
        index.ok_or_else(|| invalid!("{name}: the index is out of range"))
    };
    if name != "append" {
        budget::spend_items(length)?;
    }
    let [first, second] = match name {
        "sort" => args.bind(["reverse", "_"])?,
        _ => args.bind(["value", "second value"])?,
    };
    match name {
        "append" => lock(target).push(first.value()?.clone()),
        "extend" => {
            let more = items(first.value()?)?;
            lock(target).extend(more);
        }
        "insert" => {
            let index = place(first.int()?).clamp(0, length as i128) as usize;
            lock(target).insert(index, second.value()?.clone());
        }
        "__setitem__" => {
            let index = existing(first.int()?)?;
            lock(target).splice(index..=index, [second.value()?.clone()]);
        }
        "pop" => {
            let index = existing(first.int_or(-1)?)?;
            return Ok(Some(lock(target).remove(index)));
        }
        "remove" => {
            let found = position(&items(value)?, first.value()?)?;
            let index = found.ok_or_else(|| invalid("remove: the value is not in the list"))?;
            let mut at = 0..;
            lock(target).retain(|_| at.next() != Some(index));
        }
        "clear" => lock(target).clear(),
        "reverse" => lock(target).reverse(),
        "sort" => {
            let ordered = sorted_by(items(value)?, first.flag(), &|item| Ok(item.clone()))?;
            *lock(target) = ordered;
        }
        _ => return Ok(None),
    }
    Ok(Some(().into()))
}

fn read_dict(value: &Value, name: &str, args: Args) -> R<Option<Value>> {
    Ok(Some(match name {
        "keys" => args.none(list(items(value)?))?,
        "values" => args.none(list(entries(value)?.into_values()))?,
        "items" => args.none(list(entry_tuples(value)?))?,
        "copy" => args.none(dict(entries(value)?))?,
        "get" => {
            let [name, default] = args.bind(["key", "default"])?;
            get(value, name.value()?)?.unwrap_or_else(|| default.or(()))
        }
        _ => return Ok(None),
    }))
}

fn change_dict(value: &Value, name: &str, args: Args) -> R<Option<Value>> {
    let target = value
        .downcast_object_ref::<Dict>()
        .filter(|dict| !dict.is_shared);
    let target = &target.ok_or_else(|| unchangeable(value))?.entries;
    if name == "update" {
        let more = pairs(args)?;
        lock(target).extend(more);
        return Ok(Some(().into()));
    }
    let [first, second] = args.bind(["key", "default"])?;
    let named = || key(first.value()?);
    Ok(Some(match name {
        "setdefault" => lock(target)
            .entry(named()?)
            .or_insert(second.or(()))
            .clone(),
        "__setitem__" => {
            lock(target).insert(named()?, second.value()?.clone());
            ().into()
        }
        "pop" => {
            budget::spend_items(value.len().unwrap_or(0))?;
            let (name, shown) = (named()?, print::repr(first.value()?)?);
            let removed = lock(target).shift_remove(&name).or(second.1);
            removed.ok_or_else(|| invalid!("pop: there is no key {shown}"))?
        }
        "popitem" => {
            let last = lock(target).pop();
            tuple(<[Value; 2]>::from(
                last.ok_or_else(|| invalid("popitem: the dictionary is empty"))?,
            ))
        }
        "clear" => {
            lock(target).clear();
            ().into()
        }
        _ => return Ok(None),
    }))
}

/// The entries that `dict(...)` makes of a dictionary or of pairs, and of named arguments.
pub(crate) fn pairs(mut args: Args) -> R<Entries> {
    let named = std::mem::take(&mut args.named);
    let [first] = args.bind(["entries"])?;
    let pair = |pair: &Value| match items(pair)?.as_slice() {
        [name, value] => Ok((key(name)?, value.clone())),
        _ => Err(invalid("expected pairs of a key and a value")),
    };
    let mut all = match first.given() {
        Some(map) if is_dict(map) => entries(map)?,
        Some(pairs) => Entries::from_iter(map_items(pairs, pair)?),
        None => Entries::new(),
    };
    all.extend(named.into_iter().map(|(name, value)| (name.into(), value)));
    Ok(all)
}
