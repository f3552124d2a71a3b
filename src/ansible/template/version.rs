//! The `version` test.

use std::cmp::Ordering;

use minijinja::Value;

use super::args::Args;
use super::print;
use super::value::{R, invalid};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(u128),
    Word(String),
}

/// Runs of digits, of letters and of other characters, as in Python's `LooseVersion`.
fn loose(version: &str) -> Vec<Part> {
    let part = |run: &[u8]| {
        let run = String::from_utf8_lossy(run).into_owned();
        run.parse().map_or(Part::Word(run), Part::Number)
    };
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_lowercase());
    let fields = version.as_bytes().split(|byte| *byte == b'.');
    fields
        .flat_map(|field| field.chunk_by(move |a, b| class(a) == class(b)))
        .map(part)
        .collect()
}

/// The numbers of a release without their last zeros, then its stage and the stage's number.
fn staged(version: &str) -> R<(Vec<u128>, usize, u128)> {
    let mut parts = loose(version.trim_start_matches('v'))
        .into_iter()
        .filter(|part| *part != Part::Word("-".to_owned()))
        .peekable();
    let mut release = Vec::new();
    while let Some(Part::Number(number)) = parts.next_if(|part| matches!(part, Part::Number(_))) {
        release.push(number);
    }
    let stage = |word: &str| {
        ["dev", "a", "b", "rc", "", "post"]
            .iter()
            .position(|stage| *stage == word)
    };
    let suffix = match (parts.next(), parts.next(), parts.next()) {
        _ if release.is_empty() => None,
        (None, ..) => stage("").zip(Some(0)),
        (Some(Part::Word(word)), Some(Part::Number(number)), None) => {
            stage(&word).zip(Some(number))
        }
        _ => None,
    };
    while release.pop_if(|last| *last == 0).is_some() {}
    let (stage, number) =
        suffix.ok_or_else(|| invalid!("`{version}` is not a version of this type"))?;
    Ok((release, stage, number))
}

pub(crate) fn version(value: &Value, args: Args) -> R<bool> {
    let [other, operator, is_strict, kind] =
        args.bind(["version", "operator", "strict", "version_type"])?;
    let (a, b) = (print::text(value)?, other.text()?);
    if a.is_empty() || b.is_empty() || value.is_none() || a.len().max(b.len()) > 1000 {
        return Err(invalid("a version is empty or too long"));
    }
    let order = match kind
        .text_or(if is_strict.flag() { "strict" } else { "loose" })?
        .as_str()
    {
        "loose" => loose(&a).cmp(&loose(&b)),
        "strict" | "pep440" => staged(&a)?.cmp(&staged(&b)?),
        "semver" | "semantic" => {
            let parse = |text| semver::Version::parse(text).map_err(invalid);
            parse(&a)?.cmp_precedence(&parse(&b)?)
        }
        _ => {
            return Err(invalid(
                "version_type must be loose, strict, semver or pep440",
            ));
        }
    };
    let holds: fn(Ordering) -> bool = match operator.text_or("eq")?.as_str() {
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        other => return Err(invalid!("`{other}` does not compare versions")),
    };
    Ok(holds(order))
}
