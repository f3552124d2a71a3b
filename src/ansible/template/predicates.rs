//! The tests of Jinja and Ansible: what can follow `is`.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use indexmap::IndexSet;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::args::Args;
use super::check::short_name;
use super::filters::{self, regex};
use super::missing::{is_undefined, sure};
use super::operators::{self, contains};
use super::value::{
    R, View, expected, get, invalid, is_dict, is_list, items, map_items, string, truth, view,
};
use super::version::version;
use super::{budget, convert, print, strings};

type Test = fn(&Value, Args) -> R<bool>;

const TESTS: &[(&str, Test)] = &[
    ("defined", |value, _| Ok(!is_undefined(value)?)),
    ("undefined", |value, _| is_undefined(value)),
    ("none", |value, _| Ok(value.is_none())),
    ("boolean", |value, _| Ok(value.kind() == ValueKind::Bool)),
    ("true", |value, _| {
        Ok(matches!(view(value)?, View::Bool(true)))
    }),
    ("false", |value, _| {
        Ok(matches!(view(value)?, View::Bool(false)))
    }),
    ("integer int", |value, _| Ok(value.is_integer())),
    ("float", |value, _| {
        Ok(matches!(view(value)?, View::Float(_)))
    }),
    ("number", |value, _| Ok(view(value)?.float().is_some())),
    ("nan isnan", |value, _| {
        Ok(view(value)?.float().is_some_and(f64::is_nan))
    }),
    ("string", |value, _| {
        Ok(value.as_str().is_some() && !convert::is_omit(value))
    }),
    ("mapping", |value, _| Ok(is_dict(value))),
    ("iterable sequence", |value, _| {
        Ok(matches!(
            view(value)?,
            View::Text(_) | View::List | View::Dict
        ))
    }),
    ("callable escaped safe", |_, _| Ok(false)),
    ("lower", |value, args| by_method(value, "islower", args)),
    ("upper", |value, args| by_method(value, "isupper", args)),
    ("startingwith", |value, args| {
        by_method(value, "startswith", args)
    }),
    ("endingwith", |value, args| {
        by_method(value, "endswith", args)
    }),
    ("even", |value, _| divides(&2.into(), value)),
    ("odd", |value, _| Ok(!divides(&2.into(), value)?)),
    ("divisibleby", |value, args| divides(&other(args)?, value)),
    ("== eq equalto", |value, args| compare("==", value, args)),
    ("!= ne", |value, args| compare("!=", value, args)),
    ("< lt lessthan", |value, args| compare("<", value, args)),
    ("<= le", |value, args| compare("<=", value, args)),
    ("> gt greaterthan", |value, args| compare(">", value, args)),
    (">= ge", |value, args| compare(">=", value, args)),
    ("in", |value, args| compare("in", value, args)),
    ("sameas", |value, args| {
        let other = other(args)?;
        Ok(value.kind() == other.kind() && operators::equal(value, &other)?)
    }),
    ("contains", |value, args| contains(value, &other(args)?)),
    ("subset issubset", |value, args| {
        is_subset(value, &other(args)?)
    }),
    ("superset issuperset", |value, args| {
        is_subset(&other(args)?, value)
    }),
    ("any", |value, _| {
        Ok(map_items(value, truth)?.contains(&true))
    }),
    ("all", |value, _| {
        Ok(!map_items(value, truth)?.contains(&false))
    }),
    ("truthy", is_truthy),
    ("falsy", |value, args| Ok(!is_truthy(value, args)?)),
    ("filter", |value, _| {
        Ok(filters::exists(short_name(string(value)?)))
    }),
    ("test", |value, _| Ok(exists(short_name(string(value)?)))),
    ("changed change", is_changed),
    ("failed failure", |result, _| field(result, "failed", false)),
    ("succeeded success successful", |result, _| {
        Ok(!field(result, "failed", false)?)
    }),
    ("skipped skip", |result, _| field(result, "skipped", false)),
    ("unreachable", |result, _| {
        field(result, "unreachable", false)
    }),
    ("reachable", |result, _| {
        Ok(!field(result, "unreachable", false)?)
    }),
    ("timedout", |result, _| field(result, "timedout", false)),
    ("started", |result, _| field(result, "started", true)),
    ("finished", |result, _| field(result, "finished", true)),
    ("match", |value, args| matches(value, args, "match")),
    ("search regex", |value, args| matches(value, args, "search")),
    ("version version_compare", version),
    ("abs is_abs", |value, _| Ok(path(value)?.is_absolute())),
    ("exists", |value, _| Ok(path(value)?.exists())),
    ("file is_file", |value, _| Ok(path(value)?.is_file())),
    ("directory is_dir", |value, _| Ok(path(value)?.is_dir())),
    ("link is_link", |value, _| Ok(path(value)?.is_symlink())),
    ("link_exists", |value, _| {
        Ok(path(value)?.symlink_metadata().is_ok())
    }),
    ("same_file is_same_file", |value, args| {
        Ok(inode(path(value)?)? == inode(path(&other(args)?)?)?)
    }),
    ("mount is_mount", |value, _| {
        let (folder, parent) = (
            inode(path(value)?).ok(),
            inode(&path(value)?.join("..")).ok(),
        );
        Ok(folder
            .zip(parent)
            .is_some_and(|(folder, parent)| folder.0 != parent.0 || folder == parent))
    }),
];

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    TESTS.iter().flat_map(|(names, _)| names.split(' '))
}

fn find(name: &str) -> Option<Test> {
    static BY_NAME: std::sync::LazyLock<std::collections::HashMap<&str, Test>> =
        std::sync::LazyLock::new(|| {
            TESTS
                .iter()
                .flat_map(|(names, test)| names.split(' ').map(move |name| (name, *test)))
                .collect()
        });
    BY_NAME.get(name).copied()
}

pub(crate) fn exists(name: &str) -> bool {
    find(name).is_some()
}

pub(crate) fn apply(name: &str, value: &Value, args: Args) -> R<bool> {
    let name = short_name(name);
    let test = find(name).ok_or_else(|| invalid!("there is no test `{name}`"))?;
    if !matches!(name, "defined" | "undefined") {
        sure(value)?;
        args.first_fault().map(sure).transpose()?;
    }
    budget::spend(0)?;
    test(value, args)
}

fn other(args: Args) -> R {
    let [other] = args.bind(["other"])?;
    other.value().cloned()
}

fn compare(operator: &str, value: &Value, args: Args) -> R<bool> {
    Ok(operators::apply(operator, value, &other(args)?)?.is_true())
}

fn divides(divisor: &Value, value: &Value) -> R<bool> {
    Ok(!operators::apply("%", value, divisor)?.is_true())
}

fn by_method(value: &Value, name: &str, args: Args) -> R<bool> {
    Ok(strings::method(&print::text(value)?, name, args)?.is_some_and(|answer| answer.is_true()))
}

fn is_subset(part: &Value, whole: &Value) -> R<bool> {
    let set = |value| map_items(value, filters::lists::identity).map(IndexSet::<_>::from_iter);
    Ok(set(part)?.is_subset(&set(whole)?))
}

fn is_truthy(value: &Value, args: Args) -> R<bool> {
    let [reads_words] = args.bind(["convert_bool"])?;
    let spelled = value
        .as_str()
        .filter(|_| reads_words.flag())
        .and_then(|text| convert::boolean(&text.into()));
    Ok(spelled.unwrap_or(value.is_true()))
}

fn field(result: &Value, name: &str, default: bool) -> R<bool> {
    if !is_dict(result) {
        return Err(expected("a registered result", result));
    }
    get(result, &name.into())?
        .as_ref()
        .map_or(Ok(default), truth)
}

fn is_changed(result: &Value, _: Args) -> R<bool> {
    let mut any_changed = false;
    if let Some(results) = get(result, &"results".into())?.filter(is_list) {
        any_changed = items(&results)?
            .iter()
            .any(|item| field(item, "changed", false).unwrap_or(false));
    }
    field(result, "changed", any_changed)
}

fn path(value: &Value) -> R<&Path> {
    budget::spend(1024).and(string(value)).map(Path::new)
}

fn inode(path: &Path) -> R<(u64, u64)> {
    path.metadata()
        .map(|found| (found.dev(), found.ino()))
        .map_err(invalid)
}

fn matches(value: &Value, args: Args, how: &str) -> R<bool> {
    let [pattern, ignores_case, is_multiline, chosen] =
        args.bind(["pattern", "ignorecase", "multiline", "match_type"])?;
    let (mut pattern, how, text) = (pattern.text()?, chosen.text_or(how)?, print::text(value)?);
    if how == "fullmatch" {
        pattern = format!(r"\A(?:{pattern})\Z");
    }
    let pattern = regex::flagged(&pattern, &ignores_case, &is_multiline);
    regex::with(&pattern, |pattern| {
        let found = pattern.search(&text).map_err(budget::exceeded)?;
        Ok(found.is_some_and(|found| how == "search" || found.span().0 == 0))
    })
}
