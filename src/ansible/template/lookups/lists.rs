//! Lookups that only rearrange their terms.

use minijinja::Value;

use crate::ansible::template::args::Args;
use crate::ansible::template::filters::random::Random;
use crate::ansible::template::filters::{lists, maps};
use crate::ansible::template::functions::range;
use crate::ansible::template::value::{
    R, dict, entries, get, int, invalid, is_dict, is_list, items, list, string, tuple,
};
use crate::ansible::template::{budget, print};

/// Opens the terms that are lists.
pub(crate) fn spread(terms: Vec<Value>) -> R<Vec<Value>> {
    lists::flatten(terms, 1, false)
}

pub(crate) fn dict_items(args: Args) -> R<Vec<Value>> {
    spread(
        args.rest()?
            .iter()
            .map(|term| maps::dict2items(term, Args::default()))
            .collect::<R<_>>()?,
    )
}

pub(crate) fn indexed(args: Args) -> R<Vec<Value>> {
    let all = spread(args.rest()?)?.into_iter().enumerate();
    Ok(all
        .map(|(index, item)| tuple([index.into(), item]))
        .collect())
}

fn each_as_list(args: Args) -> R<Vec<Vec<Value>>> {
    match args.rest()?.as_slice() {
        [] => Err(invalid("it needs at least one list")),
        terms => terms.iter().map(items).collect(),
    }
}

fn spread_rows(rows: Vec<Vec<Value>>) -> R<Vec<Value>> {
    rows.into_iter().map(|row| spread(row).map(list)).collect()
}

pub(crate) fn nested(args: Args) -> R<Vec<Value>> {
    spread_rows(lists::product(each_as_list(args)?.iter())?)
}

pub(crate) fn together(args: Args) -> R<Vec<Value>> {
    let all = each_as_list(args)?;
    spread_rows(lists::rows(
        &all,
        all.iter().map(Vec::len).max().unwrap_or(0),
        &().into(),
    )?)
}

pub(crate) fn random_choice(args: Args) -> R<Vec<Value>> {
    match args.rest()?.as_slice() {
        [] => Ok(Vec::new()),
        terms => Ok(vec![Random::System.choose(terms)?.clone()]),
    }
}

pub(crate) fn subelements(args: Args) -> R<Vec<Value>> {
    let [all, path, flags] = args.bind(["list", "key", "flags"])?;
    let is_set = |map: &Value, name: &str| super::is_on(get(map, &name.into())?.as_ref(), false);
    let (all, path, skips_missing) = (
        all.value()?,
        path.value()?,
        is_set(&flags.or(()), "skip_missing")?,
    );
    let mut pairs = Vec::new();
    if !is_list(all) && is_set(all, "skipped")? {
        return Ok(pairs);
    }
    for element in maps::members(all)? {
        if !is_set(&element, "skipped")? {
            let outer = without(&element, string(path)?, 0)?;
            let inner = maps::subelements(&element, path, skips_missing)?;
            pairs.extend(inner.into_iter().map(|inner| tuple([outer.clone(), inner])));
        }
    }
    Ok(pairs)
}

/// `element` without what a path such as `a.b` leads to.
fn without(element: &Value, path: &str, depth: usize) -> R {
    let (mut all, depth) = (entries(element)?, budget::descend(depth)?);
    match path.split_once('.') {
        None => drop(all.shift_remove(&Value::from(path))),
        Some((first, rest)) => {
            if let Some(inner) = all
                .get_mut(&Value::from(first))
                .filter(|inner| is_dict(inner))
            {
                *inner = without(inner, rest, depth)?;
            }
        }
    }
    Ok(dict(all))
}

pub(crate) fn sequence(mut args: Args) -> R<Vec<Value>> {
    const OPTIONS: [&str; 5] = ["start", "end", "stride", "count", "format"];
    let mut terms = std::mem::take(&mut args.list);
    terms.extend(terms.is_empty().then(|| "".into()));
    let mut found = Vec::new();
    for term in &terms {
        let mut options = args.clone();
        // The short form is `start-end/stride:format`.
        let short = super::inline_options(&print::text(term)?, &OPTIONS, &mut options);
        let (rest, format) = short.split_once(':').unwrap_or((&short, ""));
        let (rest, stride) = rest.split_once('/').unwrap_or((rest, ""));
        let (start, end) = rest.split_once('-').unwrap_or(("", rest));
        for (name, value) in OPTIONS.into_iter().zip([start, end, stride, "", format]) {
            options
                .named
                .extend((!value.is_empty()).then(|| (name.to_owned(), value.into())));
        }
        let [start, end, stride, count, format] = options.bind(OPTIONS)?;
        let (start, stride, format) = (start.int_or(1)?, stride.int_or(1)?, format.text_or("%d")?);
        let stop = match (end.given(), count.given()) {
            (Some(_), None) if end.int()?.saturating_sub(start).signum() * stride.signum() < 0 => {
                return Err(invalid("the stride leads away from the end"));
            }
            (Some(_), None) => end.int()?.saturating_add(stride.signum()),
            (None, Some(_)) => start.saturating_add(count.int()?.saturating_mul(stride)),
            _ => return Err(invalid("it needs either `end` or `count`")),
        };
        if stride != 0 {
            for number in range(start, stop, stride)? {
                found.push(print::percent(&format, &int(number))?.into());
            }
        }
    }
    Ok(found)
}
