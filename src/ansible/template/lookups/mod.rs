//! Lookups: `lookup`, `query` and the loops `with_NAME`. They run on the controller.

mod command;
mod files;
mod lists;
mod password;

use minijinja::Value;

use super::args::Args;
use super::check::short_name;
use super::derived::followed;
use super::evaluation::Evaluation;
use super::filters::regex;
use super::missing::{Missing, deferred, is_undefined, no_variable, sure, undefined};
use super::value::{R, copy_where, items, list, ok, one_or_many, string};
use super::{boolean, budget, convert, print};

/// The terms are the arguments without a name, and the options those with one.
type Lookup = fn(&Evaluation, Args) -> R<Vec<Value>>;

const LOOKUPS: &[(&str, Lookup)] = &[
    ("dict", |_, args| lists::dict_items(args)),
    ("env", environment),
    ("file", files::file),
    ("fileglob", files::glob),
    ("first_found", |evaluation, args| {
        files::first_found(evaluation, args, "files")
    }),
    ("flattened", |_, args| {
        super::filters::lists::flatten(args.rest()?, usize::MAX, true)
    }),
    ("indexed_items", |_, args| lists::indexed(args)),
    ("ini", files::ini),
    ("inventory_hostnames", hostnames),
    ("items", |_, args| lists::spread(args.rest()?)),
    ("lines", |evaluation, args| {
        computed(command::lines, evaluation, args)
    }),
    ("list", |_, args| args.rest()),
    ("nested", |_, args| lists::nested(args)),
    ("cartesian", |_, args| lists::nested(args)),
    ("password", |evaluation, args| {
        computed(password::lookup, evaluation, args)
    }),
    ("pipe", |evaluation, args| {
        computed(command::pipe, evaluation, args)
    }),
    ("random_choice", |_, args| lists::random_choice(args)),
    ("sequence", |_, args| lists::sequence(args)),
    ("subelements", |_, args| lists::subelements(args)),
    ("template", files::template),
    ("together", |_, args| lists::together(args)),
    ("unvault", files::whole_file),
    ("varnames", variable_names),
    ("vars", variables),
];

/// Runs a lookup that makes something new of its terms, which may be secret.
fn computed(lookup: Lookup, evaluation: &Evaluation, args: Args) -> R<Vec<Value>> {
    let work = |args: Args| lookup(evaluation, args).map(list);
    items(&followed(&Value::from(()), args, work)?)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    LOOKUPS.iter().map(|(name, _)| *name)
}

pub(crate) fn exists(name: &str) -> bool {
    names().any(|known| known == name)
}

fn find(name: &str) -> R<Lookup> {
    let found = LOOKUPS.iter().find(|(known, _)| *known == short_name(name));
    found
        .map(|(_, lookup)| *lookup)
        .ok_or_else(|| invalid!("there is no lookup `{name}`"))
}

/// `lookup(name, terms...)`.
pub(crate) fn call(evaluation: &Evaluation, mut args: Args) -> R {
    let name = args.shift("name").text()?;
    let (wants_list, errors) = (
        args.take("wantlist").flag(),
        args.take("errors").text_or("strict")?,
    );
    let lookup = find(&name)?;
    if let Some(fault) = args.first_fault().filter(|_| short_name(&name) != "env") {
        return Ok(fault.clone());
    }
    let found = match lookup(evaluation, args) {
        Ok(found) => found,
        Err(error)
            if errors == "strict"
                || Missing::behind(&error)
                    .is_some_and(|missing| !matches!(missing.fault, super::Error::Invalid(_))) =>
        {
            return Ok(deferred(&format!("lookup `{name}`"), &error));
        }
        Err(error) => {
            if errors == "warn" {
                tracing::warn!("lookup `{name}`: {}", error.detail().unwrap_or_default());
            }
            return if wants_list {
                Ok(list::<Value>([]))
            } else {
                ok(())
            };
        }
    };
    match found.as_slice() {
        [only] if !wants_list => Ok(only.clone()),
        [_, ..] if !wants_list && found.iter().all(|item| item.as_str().is_some()) => {
            ok(print::join(&found, ",")?)
        }
        _ => Ok(list(found)),
    }
}

/// The items of the loop `with_NAME`, on a task that runs `module`.
pub(crate) fn for_loop(
    evaluation: &Evaluation,
    name: &str,
    terms: Value,
    module: &str,
) -> R<Vec<Value>> {
    if short_name(name) != "first_found" {
        return find(name)?(evaluation, Args::new(one_or_many(sure(&terms)?)?));
    }
    let subfolder = ["templates", "vars"]
        .into_iter()
        .find(|folder| module.contains(folder.trim_end_matches('s')));
    // It passes over a name that needs an undefined variable.
    let defined = copy_where(&terms, 0, |value| !is_undefined(value).unwrap_or(false))?;
    let args = Args::new(one_or_many(&defined)?);
    files::first_found(evaluation, args, subfolder.unwrap_or("files"))
}

/// An option that may have been written as a word.
fn is_on(option: Option<&Value>, default: bool) -> R<bool> {
    let written = option.map(convert::to_json).transpose()?;
    Ok(written.as_ref().and_then(boolean).unwrap_or(default))
}

/// Moves the `name=value` words of `term` into the options, and gives the other words.
fn inline_options(term: &str, known: &[&str], args: &mut Args) -> String {
    let (mut others, mut rest) = (Vec::new(), term.trim_start());
    while !rest.is_empty() {
        let (mut word, mut after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
        match rest
            .split_once('=')
            .filter(|(name, _)| known.contains(name))
        {
            Some((name, value)) => {
                let quoted = |quote| value.strip_prefix(quote)?.split_once(quote);
                (word, after) = quoted('"')
                    .or(quoted('\''))
                    .unwrap_or((word.get(name.len() + 1..).unwrap_or_default(), after));
                args.named.insert(name.to_owned(), word.into());
            }
            None => others.push(word),
        }
        rest = after.trim_start();
    }
    others.join(" ")
}

fn environment(_: &Evaluation, mut args: Args) -> R<Vec<Value>> {
    let default = args.take("default").or("");
    let look_up = |term: &Value| {
        let name = string(term)?.split_whitespace().next().unwrap_or_default();
        let found = std::env::var_os(name).map(|value| value.to_string_lossy().into());
        Ok(found.unwrap_or_else(|| match Missing::of(&default) {
            Some(missing) if missing.is_undefined() => {
                undefined(format!("the environment variable `{name}` is not set"))
            }
            _ => default.clone(),
        }))
    };
    args.rest()?.iter().map(look_up).collect()
}

fn variables(evaluation: &Evaluation, mut args: Args) -> R<Vec<Value>> {
    let default = args.take("default");
    let look_up = |term: &Value| {
        let name = string(term)?;
        Ok(evaluation
            .variable(name)
            .or(default.given().cloned())
            .unwrap_or_else(|| no_variable(name)))
    };
    args.rest()?.iter().map(look_up).collect()
}

fn variable_names(evaluation: &Evaluation, args: Args) -> R<Vec<Value>> {
    let mut found = Vec::new();
    for term in args.rest()? {
        regex::with(string(&term)?, |pattern| {
            for name in evaluation.scope.names() {
                budget::spend(0)?;
                if pattern.is_match(name).map_err(budget::exceeded)? {
                    found.push(name.into());
                }
            }
            Ok(())
        })?;
    }
    Ok(found)
}

fn hostnames(evaluation: &Evaluation, args: Args) -> R<Vec<Value>> {
    let pattern = print::join(&lists::spread(args.rest()?)?, ",")?;
    let Some((templar, _)) = &evaluation.scope.host else {
        return Ok(Vec::new());
    };
    let hosts = templar.0.inventory.select(&pattern).unwrap_or_default();
    let found = Vec::from_iter(hosts.into_iter().map(Value::from));
    budget::spend_items(found.len()).map(|()| found)
}
