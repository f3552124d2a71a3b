//! Host names with ranges and ports: `node[01:20:2]`, `db-[a:c]:2222`, `[2001:db8::1]:22`.

use super::limits::{MAX_HOSTS, too_many_hosts};
use crate::base::problem::{Location, Problem};

const MAX_PATTERN_BYTES: usize = 1024;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// A pattern that has been read, whose hosts can be counted before they are named.
pub(super) struct Hosts<'a> {
    /// Each range, after the text that leads up to it.
    parts: Vec<(&'a str, Range)>,
    end: &'a str,
    pub count: usize,
    pub port: Option<u16>,
}

struct Range {
    first: u64,
    step: u64,
    count: u64,
    /// The least number of digits. With none, the numbers are positions in [`LETTERS`].
    width: Option<usize>,
}

impl Hosts<'_> {
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let count = self.count as u64;
        (0..count).map(move |position| {
            let (mut name, mut run) = (String::new(), count);
            for (head, range) in &self.parts {
                run /= range.count;
                let number = range.first + position / run % range.count * range.step;
                name.push_str(head);
                match range.width {
                    Some(width) => name.push_str(&format!("{number:0width$}")),
                    None => name.extend(LETTERS.chars().nth(number as usize)),
                }
            }
            name + self.end
        })
    }
}

/// The names that `pattern` stands for, and its port.
pub(crate) fn expand(
    pattern: &str,
    origin: &Location,
) -> Result<(Vec<String>, Option<u16>), Problem> {
    let hosts = parse(pattern, origin)?;
    if hosts.count > MAX_HOSTS {
        return Err(too_many_hosts(origin));
    }
    Ok((hosts.names().collect(), hosts.port))
}

pub(super) fn parse<'a>(pattern: &'a str, origin: &Location) -> Result<Hosts<'a>, Problem> {
    if pattern.is_empty() || pattern.len() > MAX_PATTERN_BYTES {
        let cause = format!("a host name must have 1 to {MAX_PATTERN_BYTES} characters");
        return Err(Problem::at(origin, cause));
    }
    let refuse = |cause: &str| problem!(origin, "`{}`: {cause}", pattern.escape_debug());
    let bad_range = |cause| refuse(cause).help("write a range as [1:9], [01:20:2] or [a:f]");
    let (mut rest, port) = split_port(pattern);
    let port = port.map(str::parse).transpose();
    let port = port.map_err(|_| refuse("the port is above 65535"))?;
    let (mut parts, mut count) = (Vec::new(), 1_usize);
    while let Some((head, tail)) = rest.split_once('[') {
        let unclosed = || bad_range("the `[` is never closed");
        let (bounds, tail) = tail.split_once(']').ok_or_else(unclosed)?;
        let range = range(bounds).map_err(bad_range)?;
        count = count.saturating_mul(range.count.try_into().unwrap_or(usize::MAX));
        parts.push((head, range));
        rest = tail;
    }
    Ok(Hosts {
        parts,
        end: rest,
        count,
        port,
    })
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

fn range(bounds: &str) -> Result<Range, &'static str> {
    let (first, last, step) = match bounds.split(':').collect::<Vec<_>>().as_slice() {
        [first, last] => (*first, *last, "1"),
        [first, last, step] => (*first, *last, *step),
        _ => return Err("a range needs a start and an end"),
    };
    let first = if first.is_empty() { "0" } else { first };
    let step = step.parse::<u64>().ok().filter(|step| *step > 0);
    let step = step.ok_or("the step of a range must be a number above 0")?;
    let between = |first: u64, last: u64, width| Range {
        first,
        step,
        count: (last.checked_sub(first)).map_or(0, |span| (span / step).saturating_add(1)),
        width,
    };
    let letter = |text: &str| LETTERS.find(text).filter(|_| text.len() == 1);
    if let (Some(first), Some(last)) = (letter(first), letter(last)) {
        return match first <= last {
            true => Ok(between(first as u64, last as u64, None)),
            false => Err("the range ends before it starts"),
        };
    }
    let (Ok(from), Ok(to)) = (first.parse::<u64>(), last.parse::<u64>()) else {
        return Err("the ends of a range must be two numbers or two letters");
    };
    let is_padded = first.len() > 1 && first.starts_with('0');
    if is_padded && first.len() != last.len() {
        return Err("the ends of a zero-padded range must be equally long");
    }
    let width = if is_padded { first.len() } else { 0 };
    Ok(between(from, to, Some(width)))
}
