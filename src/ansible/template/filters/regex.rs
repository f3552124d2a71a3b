//! Filters with regular expressions.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use minijinja::Value;

use super::Table;
use crate::ansible::template::args::{Arg, Args};
use crate::ansible::template::value::{R, invalid, ok, string, try_list, tuple};
use crate::ansible::template::{Pattern, budget, print};
use crate::base::lock;

pub(crate) const FILTERS: Table = &[
    ("regex_replace", replace),
    ("regex_search", search),
    ("regex_findall", find_all),
    ("regex_escape", |value, args| {
        let [kind] = args.bind(["re_type"])?;
        let text = print::text(value)?;
        let basic = |c| {
            "].[^$*\\"
                .contains(c)
                .then_some('\\')
                .into_iter()
                .chain([c])
        };
        match kind.text_or("python")?.as_str() {
            "python" => ok(Pattern::escape(&text)),
            "posix_basic" => ok(text.chars().flat_map(basic).collect::<String>()),
            _ => Err(invalid("re_type must be python or posix_basic")),
        }
    }),
];

/// Gives `work` the pattern, and pays for the time that compiling and searching take.
pub(crate) fn with<T>(pattern: &str, work: impl FnOnce(&Pattern) -> R<T>) -> R<T> {
    budget::timed(|left| work(&compiled(pattern)?.within(left)))
}

pub(crate) fn flagged(pattern: &str, ignores_case: &Arg, is_multiline: &Arg) -> String {
    let case = if ignores_case.flag() { "(?i)" } else { "" };
    let lines = if is_multiline.flag() { "(?m)" } else { "" };
    [case, lines, pattern].concat()
}

/// A pattern is usually applied to many items on many hosts, so the latest are kept.
fn compiled(pattern: &str) -> R<Arc<Pattern>> {
    static KEPT: LazyLock<Mutex<HashMap<String, Arc<Pattern>>>> = LazyLock::new(Mutex::default);
    if let Some(found) = lock(&KEPT).get(pattern) {
        return budget::spend(1024).map(|()| found.clone());
    }
    budget::spend(64 << 10)?;
    let made = Arc::new(Pattern::new(pattern).map_err(invalid)?);
    let mut kept = lock(&KEPT);
    if kept.len() >= 128 {
        kept.clear();
    }
    kept.insert(pattern.to_owned(), made.clone());
    Ok(made)
}

fn replace(value: &Value, args: Args) -> R {
    let [
        pattern,
        replacement,
        ignores_case,
        is_multiline,
        count,
        required,
    ] = args.bind([
        "pattern",
        "replacement",
        "ignorecase",
        "multiline",
        "count",
        "mandatory_count",
    ])?;
    let (text, replacement) = (print::text(value)?, replacement.text_or("")?);
    let pattern = flagged(&pattern.text_or("")?, &ignores_case, &is_multiline);
    let (text, made) = with(&pattern, |pattern| {
        (pattern.replace(&text, &replacement, count.size_or(0)?)).map_err(budget::exceeded)
    })?;
    budget::spend(made.saturating_mul(128))?;
    match required.size_or(0)? {
        required if required != 0 && required != made => {
            Err(invalid!("it matches {made} times, not {required}"))
        }
        _ => ok(text),
    }
}

fn search(value: &Value, mut args: Args) -> R {
    let (text, pattern) = (print::text(value)?, args.shift("regex").text_or("")?);
    let pattern = flagged(&pattern, &args.take("ignorecase"), &args.take("multiline"));
    with(&pattern, |pattern| first_match(pattern, &text, &args))
}

fn first_match(pattern: &Pattern, text: &str, args: &Args) -> R {
    let Some(found) = pattern.search(text).map_err(budget::exceeded)? else {
        return ok(());
    };
    if args.list.is_empty() {
        return ok(found.group(0));
    }
    try_list(args.list.iter().map(|group| {
        let name = string(group)?
            .strip_prefix('\\')
            .ok_or_else(|| invalid(r"name a group as \1 or \g<name>"))?;
        found
            .named(name.trim_start_matches("g<").trim_end_matches('>'))
            .map_err(invalid)
    }))
}

fn find_all(value: &Value, args: Args) -> R {
    let [pattern, is_multiline, ignores_case] = args.bind(["regex", "multiline", "ignorecase"])?;
    let text = print::text(value)?;
    let pattern = flagged(&pattern.text_or("")?, &ignores_case, &is_multiline);
    with(&pattern, |pattern| all_matches(pattern, &text))
}

fn all_matches(pattern: &Pattern, text: &str) -> R {
    try_list(pattern.find_all(text).map(|found| {
        let found = found.map_err(budget::exceeded)?;
        let group = |number| found.group(number).unwrap_or_default();
        budget::spend(
            (1..=found.groups())
                .map(|number| group(number).len() + 32)
                .sum(),
        )?;
        match found.groups() {
            only @ (0 | 1) => ok(group(only)),
            count => Ok(tuple((1..=count).map(group))),
        }
    }))
}
