//! Python's methods of text.

use minijinja::Value;
use minijinja::formatting::FormatStyle;

use super::args::{Arg, Args};
use super::operators::pick;
use super::value::{R, invalid, items, list, one_or_many, string, tuple};
use super::{budget, print};

pub(crate) fn method(text: &str, name: &str, args: Args) -> R<Option<Value>> {
    budget::spend(text.len())?;
    let all = |is: fn(char) -> bool| !text.is_empty() && text.chars().all(is);
    let cased =
        |is: fn(char) -> bool, not: fn(char) -> bool| text.contains(is) && !text.contains(not);
    Ok(Some(match name {
        "lower" | "casefold" => args.none(text.to_lowercase())?,
        "upper" => args.none(text.to_uppercase())?,
        "capitalize" => args.none(recase(text, |before| before.is_none()))?,
        "title" => args.none(title(text))?,
        "swapcase" => {
            let swap = |c: char| {
                if c.is_uppercase() {
                    c.to_lowercase().to_string()
                } else {
                    c.to_uppercase().to_string()
                }
            };
            args.none(text.chars().map(swap).collect::<String>())?
        }
        "isdigit" | "isdecimal" | "isnumeric" => args.none(all(char::is_numeric))?,
        "isalpha" => args.none(all(char::is_alphabetic))?,
        "isalnum" => args.none(all(char::is_alphanumeric))?,
        "isspace" => args.none(all(char::is_whitespace))?,
        "isascii" => args.none(text.is_ascii())?,
        "islower" => args.none(cased(char::is_lowercase, char::is_uppercase))?,
        "isupper" => args.none(cased(char::is_uppercase, char::is_lowercase))?,
        "istitle" => args.none(text.contains(char::is_uppercase) && title(text) == text)?,
        "encode" | "decode" => text.into(),
        "strip" | "lstrip" | "rstrip" => {
            let [set] = args.bind(["chars"])?;
            let set: Option<std::collections::BTreeSet<char>> =
                set.maybe_text()?.map(|set| set.chars().collect());
            let is_cut = |c: char| {
                set.as_ref()
                    .map_or(c.is_whitespace(), |set| set.contains(&c))
            };
            match name {
                "lstrip" => text.trim_start_matches(is_cut).into(),
                "rstrip" => text.trim_end_matches(is_cut).into(),
                _ => text.trim_matches(is_cut).into(),
            }
        }
        "removeprefix" | "removesuffix" => {
            let [part] = args.bind(["affix"])?;
            let part = part.text()?;
            let rest = if name == "removeprefix" {
                text.strip_prefix(&part)
            } else {
                text.strip_suffix(&part)
            };
            rest.unwrap_or(text).into()
        }
        "startswith" | "endswith" => {
            let [parts, start, end] = args.bind(["affix", "start", "end"])?;
            let (_, text) = window(text, &start, &end)?;
            let parts = one_or_many(parts.value()?)?;
            let parts = parts.iter().map(string).collect::<R<Vec<_>>>()?;
            let has = |part: &&str| {
                if name == "startswith" {
                    text.starts_with(part)
                } else {
                    text.ends_with(part)
                }
            };
            parts.iter().any(has).into()
        }
        "find" | "rfind" | "index" | "rindex" | "count" => {
            let [part, start, end] = args.bind(["sub", "start", "end"])?;
            let (part, (skipped, text)) = (string(part.value()?)?, window(text, &start, &end)?);
            let found = if name.starts_with('r') {
                text.rfind(part)
            } else {
                text.find(part)
            };
            match found.and_then(|at| text.get(..at)) {
                _ if name == "count" => text.matches(part).count().into(),
                Some(before) => (skipped + before.chars().count()).into(),
                None if name.ends_with("find") => (-1).into(),
                None => return Err(invalid!("{name}: the text is not there")),
            }
        }
        "replace" => {
            let [old, new, count] = args.bind(["old", "new", "count"])?;
            replace(text, &old.text()?, &new.text()?, count.limit()?)?.into()
        }
        "split" | "rsplit" => {
            let [separator, most] = args.bind(["sep", "maxsplit"])?;
            split(
                text,
                separator.maybe_text()?.as_deref(),
                most.limit()?,
                name == "rsplit",
            )?
        }
        "splitlines" => {
            let [keeps_ends] = args.bind(["keepends"])?;
            list(lines(text, keeps_ends.flag())?)
        }
        "partition" | "rpartition" => {
            let [separator] = args.bind(["sep"])?;
            let separator = string(separator.value()?)?;
            let (found, otherwise) = match name {
                "partition" => (text.split_once(separator), [text, "", ""]),
                _ => (text.rsplit_once(separator), ["", "", text]),
            };
            tuple(found.map_or(otherwise, |(before, after)| [before, separator, after]))
        }
        "join" => {
            let [parts] = args.bind(["iterable"])?;
            print::join(&items(parts.value()?)?, text)?.into()
        }
        "format" => print::format(FormatStyle::StrFormat, text, &args.into_values())?.into(),
        "ljust" | "rjust" | "center" | "zfill" => {
            let [width, fill] = args.bind(["width", "fillchar"])?;
            pad(text, name, width.size_or(0)?, &fill.text_or(" ")?)?.into()
        }
        _ => return Ok(None),
    }))
}

/// The number of characters before `start`, and those from there to `end`.
fn window(text: &str, start: &Arg, end: &Arg) -> R<(usize, String)> {
    if start.given().is_none() && end.given().is_none() {
        return Ok((0, text.to_owned()));
    }
    let (all, start): (Vec<char>, _) = (text.chars().collect(), Some(start.int_or(0)?));
    let skipped = pick(all.clone(), (None, start, 1)).len();
    Ok((
        skipped,
        String::from_iter(pick(all, (start, Some(end.int_or(i128::MAX)?), 1))),
    ))
}

/// Lower case, but for the characters that `starts` a word, judging by the one before.
pub(crate) fn recase(text: &str, starts: fn(Option<char>) -> bool) -> String {
    let (mut out, mut before) = (String::new(), None);
    for c in text.chars() {
        match starts(before.replace(c)) {
            true => out.extend(c.to_uppercase()),
            false => out.extend(c.to_lowercase()),
        }
    }
    out
}

fn title(text: &str) -> String {
    recase(text, |before| !before.is_some_and(char::is_alphabetic))
}

fn replace(text: &str, old: &str, new: &str, most: usize) -> R<String> {
    let count = text.matches(old).take(most).count();
    let added = count.saturating_mul(new.len().saturating_sub(old.len()));
    budget::spend_text(text.len().saturating_add(added))?;
    Ok(text.replacen(old, new, most))
}

/// Replaces everywhere, one pair after another.
pub(crate) fn replace_each(text: String, pairs: &[(&str, &str)]) -> R<String> {
    let next = |text: String, (old, new): &(&str, &str)| replace(&text, old, new, usize::MAX);
    pairs.iter().try_fold(text, next)
}

fn split(text: &str, separator: Option<&str>, most: usize, from_end: bool) -> R {
    let (mut parts, mut rest) = (Vec::new(), text);
    loop {
        budget::spend(0)?;
        if separator.is_none() {
            rest = if from_end {
                rest.trim_end()
            } else {
                rest.trim_start()
            };
        }
        let cut = match (separator, from_end) {
            (Some(""), _) => return Err(invalid("the separator is empty")),
            _ if parts.len() >= most => None,
            (Some(separator), false) => rest.split_once(separator),
            (Some(separator), true) => rest.rsplit_once(separator).map(|(a, b)| (b, a)),
            (None, false) => rest.split_once(char::is_whitespace),
            (None, true) => rest.rsplit_once(char::is_whitespace).map(|(a, b)| (b, a)),
        };
        let Some((part, after)) = cut else { break };
        parts.push(part);
        rest = after;
    }
    parts.extend(Some(rest).filter(|rest| separator.is_some() || !rest.is_empty()));
    if from_end {
        parts.reverse();
    }
    Ok(list(parts))
}

pub(crate) fn lines(mut text: &str, keeps_ends: bool) -> R<Vec<&str>> {
    let is_break = |c| {
        matches!(
            c,
            '\n' | '\r' | '\x0b' | '\x0c' | '\x1c'..='\x1e' | '\u{85}' | '\u{2028}' | '\u{2029}'
        )
    };
    let mut lines = Vec::new();
    while !text.is_empty() {
        budget::spend(0)?;
        let (line, rest) = text.split_at(text.find(is_break).unwrap_or(text.len()));
        let end = if rest.starts_with("\r\n") {
            2
        } else {
            rest.chars().next().map_or(0, char::len_utf8)
        };
        let (whole, after) = text.split_at(line.len() + end);
        lines.push(if keeps_ends { whole } else { line });
        text = after;
    }
    Ok(lines)
}

pub(crate) fn pad(text: &str, how: &str, width: usize, fill: &str) -> R<String> {
    let room = width.saturating_sub(text.chars().count());
    let left = match how {
        "zfill" => {
            let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
            return Ok([sign, &print::repeat("0", room)?, digits].concat());
        }
        "ljust" => 0,
        "rjust" => room,
        _ => room / 2 + (room & width & 1),
    };
    Ok(print::repeat(fill, left)? + text + &print::repeat(fill, room - left)?)
}
