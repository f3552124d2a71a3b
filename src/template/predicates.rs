//! Ansible's tests: what can follow `is`.

use std::cmp::Ordering;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};

use super::collections::list;
use super::convert::invalid;
use super::text::pattern;

pub(super) fn register(env: &mut Environment) {
    for (names, field, wanted) in [
        (["changed", "change"], "changed", true),
        (["failed", "failure"], "failed", true),
        (["succeeded", "success"], "failed", false),
        (["skipped", "skip"], "skipped", true),
    ] {
        for name in names {
            env.add_test(name, move |result: &Value| match result.kind() {
                ValueKind::Map => Ok(result.get_attr(field)?.is_true() == wanted),
                ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
                _ => Err(invalid(format!("`is {name}` needs a registered result"))),
            });
        }
    }
    env.add_test("match", |text: String, regex: &str, options: Kwargs| {
        let found = pattern(regex, &options)?.find(&text);
        Ok::<_, Error>(found.is_some_and(|found| found.start() == 0))
    });
    for name in ["search", "regex"] {
        env.add_test(name, |text: String, regex: &str, options: Kwargs| {
            Ok::<_, Error>(pattern(regex, &options)?.is_match(&text))
        });
    }
    env.add_test("version", version);
    env.add_test("version_compare", version);
    env.add_test("subset", subset);
    env.add_test("superset", |a: &Value, b: &Value| subset(b, a));
    env.add_test("contains", |items: &Value, item: Value| {
        Ok::<_, Error>(items.try_iter()?.any(|each| each == item))
    });
}

fn subset(a: &Value, b: &Value) -> Result<bool, Error> {
    let b = list(b)?;
    Ok(list(a)?.iter().all(|item| b.contains(item)))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(u128),
    Word(String),
}

/// Runs of digits and of other characters, as in Python's `LooseVersion`.
fn parts(version: &str) -> Vec<Part> {
    let part = |run: &[u8]| {
        let run = String::from_utf8_lossy(run).into_owned();
        run.parse().map_or(Part::Word(run), Part::Number)
    };
    let fields = version.as_bytes().split(|byte| *byte == b'.');
    let runs = fields.flat_map(|f| f.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()));
    runs.map(part).collect()
}

fn version(a: String, b: String, operator: Option<&str>, options: Kwargs) -> Result<bool, Error> {
    let operator = operator.or(options.get("operator")?).unwrap_or("eq");
    let order = match options.get::<Option<&str>>("version_type")? {
        Some("semver" | "semantic") => {
            let parse = |text| semver::Version::parse(text).map_err(invalid);
            parse(&a)?.cmp_precedence(&parse(&b)?)
        }
        None | Some("loose") => parts(&a).cmp(&parts(&b)),
        Some(other) => return Err(invalid(format!("no version_type `{other}`: use semver"))),
    };
    options.assert_all_used()?;
    let holds: fn(Ordering) -> bool = match operator {
        "==" | "=" | "eq" => Ordering::is_eq,
        "!=" | "<>" | "ne" => Ordering::is_ne,
        "<" | "lt" => Ordering::is_lt,
        "<=" | "le" => Ordering::is_le,
        ">" | "gt" => Ordering::is_gt,
        ">=" | "ge" => Ordering::is_ge,
        other => return Err(invalid(format!("`{other}` does not compare versions"))),
    };
    Ok(holds(order))
}
