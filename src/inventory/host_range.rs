//! Host names with ranges and ports: `node[01:20:2]`, `db-[a:c]:2222`, `[2001:db8::1]:22`.

use crate::problem::{Location, Problem};

pub const MAX_HOSTS: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 1024;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

pub(super) fn too_many(here: &Location) -> Problem {
    Problem::at(here, format!("more than the limit of {MAX_HOSTS} hosts"))
        .help("check the bounds of the ranges")
}

/// The names that `pattern` stands for, and its port.
pub fn expand(pattern: &str, here: &Location) -> Result<(Vec<String>, Option<u16>), Problem> {
    if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
        let cause = format!("a host name must have 1 to {MAX_PATTERN_BYTES} characters");
        return Err(Problem::at(here, cause));
    }
    let refuse = |cause: &str| Problem::at(here, format!("`{}`: {cause}", pattern.escape_debug()));
    let bad_range = |cause| refuse(cause).help("write a range as [1:9], [01:20:2] or [a:f]");
    let (mut rest, port) = split_port(pattern);
    let port = port.map(str::parse).transpose();
    let port = port.map_err(|_| refuse("the port is above 65535"))?;
    let mut names = vec![String::new()];
    while let Some((head, tail)) = rest.split_once('[') {
        let unclosed = || bad_range("the `[` is never closed");
        let (bounds, tail) = tail.split_once(']').ok_or_else(unclosed)?;
        let steps = range(bounds).map_err(bad_range)?;
        if names.len().saturating_mul(steps.len()) > MAX_HOSTS {
            return Err(too_many(here));
        }
        names = (names.iter())
            .flat_map(|name| steps.iter().map(move |step| format!("{name}{head}{step}")))
            .collect();
        rest = tail;
    }
    Ok((names.into_iter().map(|name| name + rest).collect(), port))
}

/// A bare IPv6 address has no port, however it ends.
fn split_port(pattern: &str) -> (&str, Option<&str>) {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
    let Some((host, port)) = pattern.rsplit_once(':').filter(|(_, p)| is_number(p)) else {
        return (pattern, None);
    };
    let inside = host.strip_prefix('[').and_then(|h| h.strip_suffix(']'));
    match inside.filter(|inside| {
        inside.find('[') <= inside.find(']') && inside.contains('[') == inside.contains(']')
    }) {
        Some(inside) => (inside, Some(port)),
        None if host.is_empty() || split_outside_brackets(host).len() > 1 => (pattern, None),
        None => (host, Some(port)),
    }
}

/// Splits at each colon that is not within a range.
pub(super) fn split_outside_brackets(text: &str) -> Vec<&str> {
    let mut inside = false;
    let is_divider = move |c| {
        inside = c == '[' || (inside && c != ']');
        c == ':' && !inside
    };
    text.split(is_divider).collect()
}

/// The range's members, or one more than the limit if it has more.
fn range(bounds: &str) -> Result<Vec<String>, &'static str> {
    let (first, last, step) = match bounds.split(':').collect::<Vec<_>>().as_slice() {
        [first, last] => (*first, *last, "1"),
        [first, last, step] => (*first, *last, *step),
        _ => return Err("a range needs a start and an end"),
    };
    let first = if first.is_empty() { "0" } else { first };
    let step = step.parse::<usize>().ok().filter(|step| *step > 0);
    let step = step.ok_or("the step of a range must be a number above 0")?;
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    if let (Some(first), Some(last)) = (letter(first), letter(last)) {
        let letters = LETTERS.get(first..=last).filter(|_| first <= last);
        let letters = letters.ok_or("the range ends before it starts")?;
        return Ok(letters.chars().step_by(step).map(String::from).collect());
    }
    let (Ok(from), Ok(to)) = (first.parse::<u64>(), last.parse::<u64>()) else {
        return Err("the ends of a range must be two numbers or two letters");
    };
    let is_padded = first.len() > 1 && first.starts_with('0');
    if is_padded && first.len() != last.len() {
        return Err("the ends of a zero-padded range must be equally long");
    }
    let width = if is_padded { first.len() } else { 0 };
    let numbers = (from..=to).step_by(step).take(MAX_HOSTS + 1);
    Ok(numbers.map(|number| format!("{number:0width$}")).collect())
}
