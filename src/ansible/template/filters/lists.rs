//! Filters on lists.

use indexmap::IndexMap;
use minijinja::Value;

use super::Table;
use crate::ansible::template::args::Args;
use crate::ansible::template::missing::undefined;
use crate::ansible::template::value::{
    R, View, expected, invalid, is_list, items, key, list, try_list, tuple, view,
};
use crate::ansible::template::{budget, print};

pub(crate) const FILTERS: Table = &[
    ("list", |value, args| args.none(list(items(value)?))),
    ("length count", |value, args| match view(value)? {
        View::Text(text) => args.none(text.chars().count()),
        View::List | View::Dict => args.none(value.len()),
        _ => Err(expected("text, a list or a dictionary", value)),
    }),
    ("first", |value, args| args.none(end(items(value)?.first()))),
    ("last", |value, args| args.none(end(items(value)?.last()))),
    ("reverse", |value, args| match value.as_str() {
        Some(text) => args.none(text.chars().rev().collect::<String>()),
        None => args.none(list(items(value)?.into_iter().rev())),
    }),
    ("batch", batch),
    ("slice", slice),
    ("flatten", |value, args| {
        let [levels, skips_nulls] = args.bind(["levels", "skip_nulls"])?;
        flatten(
            items(value)?,
            levels.size_or(usize::MAX)?,
            skips_nulls.flag_or(true),
        )
        .map(list)
    }),
    ("union", |a, args| sets(a, args, |_, _| true)),
    ("intersect", |a, args| sets(a, args, |a, b| a && b)),
    ("difference", |a, args| sets(a, args, |_, b| !b)),
    ("symmetric_difference", |a, args| {
        sets(a, args, |a, b| a != b)
    }),
    ("zip", |value, mut args| {
        let is_strict = args.take("strict").flag();
        let lists = all_lists(value, args)?;
        let shortest = lists.iter().map(Vec::len).min().unwrap_or(0);
        if is_strict && lists.iter().any(|list| list.len() != shortest) {
            return Err(invalid("the lists differ in length"));
        }
        rows(&lists, shortest, &().into()).map(tuples)
    }),
    ("zip_longest", |value, mut args| {
        let fill = args.take("fillvalue").or(());
        let lists = all_lists(value, args)?;
        let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
        rows(&lists, longest, &fill).map(tuples)
    }),
    ("product", |value, mut args| {
        let times = args.take("repeat").size_or(1)?;
        let lists = all_lists(value, args)?;
        budget::spend_items(lists.len().saturating_mul(times))?;
        product(lists.iter().cycle().take(lists.len() * times)).map(tuples)
    }),
    ("permutations", |value, args| {
        choices(value, args, |chosen, next| !chosen.contains(&next))
    }),
    ("combinations", |value, args| {
        choices(value, args, |chosen, next| {
            chosen.last().is_none_or(|last| *last < next)
        })
    }),
];

fn tuples(rows: Vec<Vec<Value>>) -> Value {
    list(rows.into_iter().map(tuple))
}

fn end(item: Option<&Value>) -> Value {
    item.cloned()
        .unwrap_or_else(|| undefined("an empty list has no first or last item"))
}

/// A key that equal values share.
pub(crate) fn identity(value: &Value) -> R {
    match view(value)? {
        View::List | View::Dict | View::Other => {
            Ok(Value::from_bytes(print::sorted_repr(value)?.into()))
        }
        _ => key(value),
    }
}

/// The distinct items of both lists for which `keep(in the first, in the second)` holds.
fn sets(first: &Value, args: Args, keep: fn(bool, bool) -> bool) -> R {
    let [second] = args.bind(["b"])?;
    let mut all = IndexMap::new();
    for item in items(first)? {
        all.entry(identity(&item)?).or_insert((item, true, false));
    }
    for item in items(second.value()?)? {
        all.entry(identity(&item)?).or_insert((item, false, true)).2 = true;
    }
    Ok(list(
        all.into_values()
            .filter(|(_, a, b)| keep(*a, *b))
            .map(|(item, ..)| item),
    ))
}

pub(crate) fn flatten(all: Vec<Value>, levels: usize, skips_nulls: bool) -> R<Vec<Value>> {
    let (mut flat, mut open) = (Vec::new(), vec![all.into_iter()]);
    while let Some(innermost) = open.last_mut() {
        match innermost.next() {
            None => drop(open.pop()),
            Some(item) if is_list(&item) && open.len() <= levels => {
                budget::descend(open.len())?;
                open.push(items(&item)?.into_iter());
            }
            Some(item) => {
                let is_null = matches!(view(&item)?, View::None | View::Text("None" | "null"));
                flat.extend((!skips_nulls || !is_null).then_some(item));
            }
        }
    }
    budget::spend_items(flat.len()).map(|()| flat)
}

fn all_lists(first: &Value, args: Args) -> R<Vec<Vec<Value>>> {
    [first]
        .into_iter()
        .chain(&args.rest()?)
        .map(items)
        .collect()
}

pub(crate) fn rows(lists: &[Vec<Value>], length: usize, fill: &Value) -> R<Vec<Vec<Value>>> {
    budget::spend_items(lists.len().saturating_mul(length))?;
    let row = |index: usize| {
        lists
            .iter()
            .map(|list| list.get(index).unwrap_or(fill).clone())
            .collect()
    };
    Ok((0..length).map(row).collect())
}

pub(crate) fn product<'a>(lists: impl Iterator<Item = &'a Vec<Value>>) -> R<Vec<Vec<Value>>> {
    let mut rows = vec![Vec::new()];
    for (width, list) in (1_usize..).zip(lists) {
        budget::spend_items(rows.len().saturating_mul(list.len()).saturating_mul(width))?;
        let longer = |row: &Vec<Value>| {
            list.iter()
                .map(|item| [row.as_slice(), std::slice::from_ref(item)].concat())
                .collect::<Vec<_>>()
        };
        rows = rows.iter().flat_map(longer).collect();
    }
    Ok(rows)
}

fn choices(value: &Value, args: Args, may_follow: fn(&[usize], usize) -> bool) -> R {
    let [length] = args.bind(["r"])?;
    let (all, mut rows) = (items(value)?, vec![Vec::new()]);
    for width in 1..=length.size_or(all.len())?.min(all.len() + 1) {
        budget::spend_items(rows.len().saturating_mul(all.len()).saturating_mul(width))?;
        let longer = |row: &Vec<usize>| {
            let next = (0..all.len()).filter(|next| may_follow(row, *next));
            next.map(|next| [row.as_slice(), &[next]].concat())
                .collect::<Vec<_>>()
        };
        rows = rows.iter().flat_map(longer).collect();
    }
    Ok(list(rows.iter().map(|row| {
        tuple(row.iter().filter_map(|index| all.get(*index)))
    })))
}

fn batch(value: &Value, args: Args) -> R {
    let [size, fill] = args.bind(["linecount", "fill_with"])?;
    let size = size.size_or(0)?.max(1);
    try_list(items(value)?.chunks(size).map(|row| {
        let mut row = row.to_vec();
        if let Some(fill) = fill.given() {
            budget::spend_items(size)?;
            row.resize(size, fill.clone());
        }
        Ok(list(row))
    }))
}

fn slice(value: &Value, args: Args) -> R {
    let [count, fill] = args.bind(["slices", "fill_with"])?;
    let (count, mut rest) = (count.size_or(0)?.max(1), items(value)?.into_iter());
    let (size, longer) = (rest.len() / count, rest.len() % count);
    budget::spend_items(count)?;
    Ok(list((0..count).map(|index| {
        let column = rest.by_ref().take(size + usize::from(index < longer));
        list(column.chain(fill.given().filter(|_| index >= longer).cloned()))
    })))
}
