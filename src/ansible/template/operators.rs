//! Python's operators.

use std::cmp::Ordering;

use minijinja::Value;

use super::filters::time;
use super::value::{
    R, View, entries, expected, get, int, invalid, is_tuple, items, like, ok, string, type_name,
    view,
};
use super::{budget, print};

pub(crate) fn apply(operator: &str, a: &Value, b: &Value) -> R {
    match operator {
        "==" => ok(equal(a, b)?),
        "!=" => ok(!equal(a, b)?),
        "<" => ok(order(a, b)?.is_lt()),
        "<=" => ok(order(a, b)?.is_le()),
        ">" => ok(order(a, b)?.is_gt()),
        ">=" => ok(order(a, b)?.is_ge()),
        "in" => ok(contains(b, a)?),
        "not in" => ok(!contains(b, a)?),
        "~" => ok(print::join(&[a.clone(), b.clone()], "")?),
        _ => arithmetic(operator, a, b),
    }
}

fn mismatch(operator: &str, a: &Value, b: &Value) -> minijinja::Error {
    invalid!(
        "`{operator}` does not apply to {} and {}",
        type_name(a),
        type_name(b)
    )
}

fn arithmetic(operator: &str, a: &Value, b: &Value) -> R {
    budget::spend(0)?;
    let (left, right) = (view(a)?, view(b)?);
    let times = |n: i128| usize::try_from(n.max(0)).unwrap_or(usize::MAX);
    match (left, operator, right) {
        (View::Text(_), "+", View::Text(_)) => apply("~", a, b),
        (View::Text(pattern), "%", _) => ok(print::percent(pattern, b)?),
        (View::Text(text), "*", View::Int(n)) => ok(print::repeat(text, times(n))?),
        (View::Int(_), "*", View::Text(_) | View::List) => arithmetic("*", b, a),
        (View::List, "+", View::List) => {
            let both = [items(a)?, items(b)?].concat();
            budget::spend_items(both.len()).map(|()| like(a, both))
        }
        (View::List, "*", View::Int(n)) => {
            let once = items(a)?;
            let length = once.len().saturating_mul(times(n));
            budget::spend_items(length)?;
            Ok(like(a, once.into_iter().cycle().take(length).collect()))
        }
        (View::Other, "+" | "-", View::Other) => {
            time::arithmetic(operator, a, b).ok_or_else(|| mismatch(operator, a, b))
        }
        _ => match (left.float(), right.float()) {
            (Some(_), Some(0.0)) if matches!(operator, "/" | "//" | "%") => {
                Err(invalid("division by zero"))
            }
            (Some(x), Some(y)) => match (left.int(), right.int()) {
                (Some(x), Some(y)) if operator != "/" && (operator != "**" || y >= 0) => {
                    whole(operator, x, y)
                        .map(int)
                        .ok_or_else(|| invalid("the number is too large"))
                }
                _ => ok(fractional(operator, x, y)),
            },
            _ => Err(mismatch(operator, a, b)),
        },
    }
}

fn whole(operator: &str, x: i128, y: i128) -> Option<i128> {
    let remainder = || {
        let r = x.checked_rem(y)?;
        Some(r + if r != 0 && (r < 0) != (y < 0) { y } else { 0 })
    };
    match operator {
        "+" => x.checked_add(y),
        "-" => x.checked_sub(y),
        "*" => x.checked_mul(y),
        "%" => remainder(),
        "//" => x.checked_sub(remainder()?)?.checked_div(y),
        _ => x.checked_pow(y.try_into().ok()?),
    }
}

fn fractional(operator: &str, x: f64, y: f64) -> f64 {
    let remainder = match x % y {
        r if r != 0.0 && (r < 0.0) != (y < 0.0) => r + y,
        r => r,
    };
    match operator {
        "+" => x + y,
        "-" => x - y,
        "*" => x * y,
        "/" => x / y,
        "%" => remainder,
        "//" => ((x - remainder) / y).round(),
        _ => x.powf(y),
    }
}

pub(crate) fn equal(a: &Value, b: &Value) -> R<bool> {
    equal_at(a, b, 0)
}

fn equal_at(a: &Value, b: &Value, depth: usize) -> R<bool> {
    let depth = budget::descend(depth)?;
    let pairs: Vec<(Value, Option<Value>)> = match (view(a)?, view(b)?) {
        (View::None, View::None) => return Ok(true),
        (View::Text(a), View::Text(b)) if a.len() != b.len() => return Ok(false),
        (View::Text(a), View::Text(b)) => return budget::spend(a.len()).map(|()| a == b),
        (View::List, View::List) if is_tuple(a) == is_tuple(b) && a.len() == b.len() => items(a)?
            .into_iter()
            .zip(items(b)?.into_iter().map(Some))
            .collect(),
        (View::Dict, View::Dict) if a.len() == b.len() => {
            let pair = |(key, value)| Ok((value, get(b, &key)?));
            entries(a)?.into_iter().map(pair).collect::<R<_>>()?
        }
        (x, y) => {
            return Ok(scalar_order(x, y).or_else(|| time::order(a, b)) == Some(Ordering::Equal));
        }
    };
    for (a, b) in pairs {
        if !b.map_or(Ok(false), |b| equal_at(&a, &b, depth))? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn scalar_order(a: View, b: View) -> Option<Ordering> {
    match (a.int(), b.int()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.float()?.partial_cmp(&b.float()?),
    }
}

pub(crate) fn order(a: &Value, b: &Value) -> R<Ordering> {
    order_at(a, b, 0)
}

fn order_at(a: &Value, b: &Value, depth: usize) -> R<Ordering> {
    let depth = budget::descend(depth)?;
    match (view(a)?, view(b)?) {
        (View::Text(a), View::Text(b)) => budget::spend(a.len().min(b.len())).map(|()| a.cmp(b)),
        (View::List, View::List) => {
            let (a, b) = (items(a)?, items(b)?);
            for (a, b) in a.iter().zip(&b) {
                if !equal_at(a, b, depth)? {
                    return order_at(a, b, depth);
                }
            }
            Ok(a.len().cmp(&b.len()))
        }
        (x, y) => scalar_order(x, y)
            .or_else(|| time::order(a, b))
            .ok_or_else(|| invalid!("{} and {} cannot be compared", type_name(a), type_name(b))),
    }
}

/// A stable sort of keyed items. The standard one cannot fail, and may panic on a broken order.
pub(crate) fn sorted<T>(mut keyed: Vec<(Value, T)>, reverse: bool) -> R<Vec<(Value, T)>> {
    if keyed.len() < 2 {
        return Ok(keyed);
    }
    let mut merged = Vec::with_capacity(keyed.len());
    let mut second = sorted(keyed.split_off(keyed.len() / 2), reverse)?
        .into_iter()
        .peekable();
    let overtakes = if reverse {
        Ordering::Greater
    } else {
        Ordering::Less
    };
    for first in sorted(keyed, reverse)? {
        while second.peek().map_or(Ok(false), |next| {
            order(&next.0, &first.0).map(|o| o == overtakes)
        })? {
            merged.extend(second.next());
        }
        merged.push(first);
    }
    merged.extend(second);
    Ok(merged)
}

pub(crate) fn sorted_by(
    all: Vec<Value>,
    reverse: bool,
    key: &dyn Fn(&Value) -> R,
) -> R<Vec<Value>> {
    let keyed = all.into_iter().map(|item| Ok((key(&item)?, item)));
    let ordered = sorted(keyed.collect::<R<_>>()?, reverse)?;
    Ok(ordered.into_iter().map(|(_, item)| item).collect())
}

pub(crate) fn position(items: &[Value], wanted: &Value) -> R<Option<usize>> {
    for (index, item) in items.iter().enumerate() {
        let is_same = match (item.as_str(), wanted.as_str()) {
            (Some(a), Some(b)) if a.len() < 128 => a == b,
            _ => equal(item, wanted)?,
        };
        if is_same {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

pub(crate) fn contains(container: &Value, item: &Value) -> R<bool> {
    view(item)?;
    match view(container)? {
        View::Text(text) => budget::spend(text.len())
            .and(string(item))
            .map(|part| text.contains(part)),
        View::Dict => Ok(get(container, item)?.is_some()),
        View::List => Ok(position(&items(container)?, item)?.is_some()),
        _ => Err(expected(
            "text, a list or a dictionary after `in`",
            container,
        )),
    }
}

/// `value[start:stop:step]`.
pub(crate) fn slice(value: &Value, start: &Value, stop: &Value, step: &Value) -> R {
    let bound = |bound: &Value| match view(bound)? {
        View::None => Ok(None),
        other => other
            .int()
            .map(Some)
            .ok_or_else(|| expected("a whole number in a slice", bound)),
    };
    let bounds = (bound(start)?, bound(stop)?, bound(step)?.unwrap_or(1));
    match view(value)? {
        _ if bounds.2 == 0 => Err(invalid("the step of a slice cannot be zero")),
        View::Text(text) => {
            budget::spend(text.len())?;
            ok(String::from_iter(pick(text.chars().collect(), bounds)))
        }
        View::List => Ok(like(value, pick(items(value)?, bounds))),
        _ => Err(expected("text or a list to slice", value)),
    }
}

pub(crate) fn pick<T>(
    mut all: Vec<T>,
    (start, stop, step): (Option<i128>, Option<i128>, i128),
) -> Vec<T> {
    let length = all.len() as i128;
    let place = |at: i128| {
        let at = if at < 0 { at + length } else { at };
        let at = if step < 0 {
            (length - 1).saturating_sub(at)
        } else {
            at
        };
        at.clamp(0, length) as usize
    };
    if step < 0 {
        all.reverse();
    }
    all.truncate(stop.map_or(usize::MAX, place));
    let stride = step.unsigned_abs().try_into().unwrap_or(usize::MAX).max(1);
    all.into_iter()
        .skip(start.map_or(0, place))
        .step_by(stride)
        .collect()
}
