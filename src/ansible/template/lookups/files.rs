//! Lookups that read the controller's files.

use indexmap::IndexMap;
use minijinja::Value;

use super::is_on;
use crate::ansible::template::args::Args;
use crate::ansible::template::convert::to_json;
use crate::ansible::template::engine::Form;
use crate::ansible::template::evaluation::Evaluation;
use crate::ansible::template::filters::lists::flatten;
use crate::ansible::template::filters::{paths, regex};
use crate::ansible::template::value::{R, copy, entries, invalid, is_dict, string};
use crate::ansible::template::{Syntax, Vars, budget, files, print};
use crate::base::problem::Location;
use crate::base::yaml;

pub(crate) fn file(evaluation: &Evaluation, mut args: Args) -> R<Vec<Value>> {
    let trims_start = is_on(args.take("lstrip").given(), false)?;
    let trims_end = is_on(args.take("rstrip").given(), true)?;
    let load = |name: &Value| {
        let text = files::read(&evaluation.require("files", string(name)?)?)?;
        let text = if trims_start {
            text.trim_start()
        } else {
            &text
        };
        Ok(if trims_end { text.trim_end() } else { text }.into())
    };
    args.rest()?.iter().map(load).collect()
}

pub(crate) fn whole_file(evaluation: &Evaluation, mut args: Args) -> R<Vec<Value>> {
    args.named.insert("rstrip".to_owned(), false.into());
    file(evaluation, args)
}

pub(crate) fn template(evaluation: &Evaluation, mut args: Args) -> R<Vec<Value>> {
    let more = args
        .take("template_vars")
        .given()
        .map(to_json)
        .transpose()?;
    let more: Vars = more
        .and_then(|more| more.as_object().cloned())
        .unwrap_or_default();
    let (scope, mut syntax) = (evaluation.scope.with_data(more), Syntax::default());
    for ignored in ["convert_data", "jinja2_native"] {
        args.take(ignored);
    }
    for (name, value) in &args.named {
        syntax.set(name, &to_json(value)?).map_err(invalid)?;
    }
    let load = |name: &Value| {
        let file = evaluation.require("templates", string(name)?)?;
        let (text, origin) = (files::read(&file)?, Location::new(&file, 1));
        Ok(Evaluation::start(
            &scope,
            Some(&origin),
            (),
            |mut inner| {
                (inner.is_file, inner.syntax) = (true, syntax.clone().into());
                copy(&inner.run(Form::File, &text, Some(&origin))?)
            },
        )?)
    };
    args.list.iter().map(load).collect()
}

pub(crate) fn glob(evaluation: &Evaluation, args: Args) -> R<Vec<Value>> {
    let mut all = Vec::new();
    for term in flatten(args.rest()?, 1, true)? {
        let term = string(&term)?;
        let (folder, pattern) = term.split_at(term.rfind('/').map_or(0, |at| at + 1));
        for place in evaluation.places("files", folder) {
            let found = files::matching(&paths::join(
                glob::Pattern::escape(&files::text(&place)),
                pattern,
            )?)?;
            all.extend(found.iter().map(Value::from));
            if !found.is_empty() {
                break;
            }
        }
    }
    Ok(all)
}

pub(crate) fn first_found(
    evaluation: &Evaluation,
    mut args: Args,
    subfolder: &str,
) -> R<Vec<Value>> {
    let listed = |value: Option<&Value>, separators: &[char]| {
        let all = flatten(Vec::from_iter(value.cloned()), usize::MAX, true)?;
        let texts = all.iter().map(print::text).collect::<R<Vec<_>>>()?;
        R::Ok(Vec::from_iter(
            texts
                .iter()
                .flat_map(|text| text.split(separators))
                .map(str::to_owned),
        ))
    };
    let mut terms = flatten(std::mem::take(&mut args.list), usize::MAX, true)?;
    terms.extend(
        args.named
            .get("files")
            .filter(|_| terms.is_empty())
            .cloned(),
    );
    let mut tried = Vec::new();
    for term in &terms {
        if is_dict(term) {
            args.named = entries(term)?
                .into_iter()
                .map(|(name, value)| (name.to_string(), value))
                .collect();
        }
        let names = listed(
            if is_dict(term) {
                args.named.get("files")
            } else {
                Some(term)
            },
            &[',', ';'],
        )?;
        let mut folders = listed(args.named.get("paths"), &[',', ':', ';'])?;
        folders.extend(folders.is_empty().then(String::new));
        for (folder, name) in folders
            .iter()
            .flat_map(|folder| names.iter().map(move |name| (folder, name)))
        {
            let name = paths::join(folder.clone(), name)?;
            budget::spend(8192)?;
            if let Some(found) = evaluation
                .find(subfolder, &name)
                .filter(|_| !name.is_empty())
            {
                return Ok(vec![paths::normal(&files::text(&found)).into()]);
            }
            tried.push(name);
        }
    }
    match is_on(args.take("skip").given(), false)? {
        true => Ok(Vec::new()),
        false => Err(invalid!(
            "none of these files is there: {}",
            tried.join(", ")
        )),
    }
}

pub(crate) fn ini(evaluation: &Evaluation, mut args: Args) -> R<Vec<Value>> {
    const OPTIONS: [&str; 8] = [
        "type",
        "section",
        "file",
        "re",
        "default",
        "case_sensitive",
        "encoding",
        "allow_no_value",
    ];
    let mut found = Vec::new();
    for term in std::mem::take(&mut args.list) {
        let mut options = args.clone();
        let wanted = super::inline_options(string(&term)?, &OPTIONS, &mut options);
        let [kind, section, file, is_pattern, default, keeps_case, ..] = options.bind(OPTIONS)?;
        let keeps_case = is_on(keeps_case.given(), false)?;
        let fold = |key: &str| {
            if keeps_case {
                key.to_owned()
            } else {
                key.to_lowercase()
            }
        };
        let section = if kind.text_or("ini")? == "properties" {
            String::new()
        } else {
            section.text_or("global")?
        };
        let file = evaluation.require("files", &file.text_or("ansible.ini")?)?;
        let text = yaml::decode(&files::read_bytes(&file)?, &file).map_err(invalid)?;
        if !section.is_empty() && !text.contains(&format!("[{section}]")) {
            return Err(invalid!("there is no section `{section}`"));
        }
        let settings = [settings(&text, "DEFAULT"), settings(&text, &section)]
            .into_iter()
            .flatten();
        let settings: IndexMap<String, String> = settings
            .map(|(key, value)| (fold(key), value.replace("%%", "%")))
            .collect();
        if is_on(is_pattern.given(), false)? {
            regex::with(&format!("^(?:{wanted})"), |pattern| {
                for (key, value) in &settings {
                    if pattern.is_match(key).map_err(budget::exceeded)? {
                        found.push(value.into());
                    }
                }
                Ok(())
            })?;
        } else {
            found.push(
                settings
                    .get(&fold(&wanted))
                    .map_or_else(|| default.or(""), Value::from),
            );
        }
    }
    Ok(found)
}

/// The keys and values of one section. An indented line continues the value before it.
fn settings<'a>(text: &'a str, wanted: &str) -> Vec<(&'a str, String)> {
    let (mut section, mut key_margin, mut found) = ("", usize::MAX, Vec::<(&str, String)>::new());
    for whole in text.lines() {
        let (line, margin) = (whole.trim(), whole.len() - whole.trim_start().len());
        if let Some((name, _)) = line
            .strip_prefix('[')
            .and_then(|rest| rest.rsplit_once(']'))
        {
            (section, key_margin) = (name, usize::MAX);
        } else if section != wanted || line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        } else if let Some((_, value)) = found.last_mut().filter(|_| margin > key_margin) {
            value.extend(["\n", line]);
        } else {
            let (key, value) = line.split_once(['=', ':']).unwrap_or((line, ""));
            key_margin = margin;
            found.push((key.trim(), value.trim().to_owned()));
        }
    }
    found
}
