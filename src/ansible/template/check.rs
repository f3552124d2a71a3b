//! What can be found wrong with a template without rendering it.

use super::engine::{self, Form, USUAL_SYNTAX};
use super::rewrite::Use;
use super::{filters, is_template, lookups, predicates};
use crate::base::problem::{Location, Problem, Problems, closest};

/// Checks a template file's syntax, filters, tests and lookups.
pub(crate) fn check(template: &str, origin: &Location) -> Result<(), Problems> {
    check_as(Form::File, template, origin)
}

/// Like [`check`], for a string in YAML.
pub(crate) fn check_text(text: &str, origin: &Location) -> Result<(), Problems> {
    match is_template(text) {
        true => check_as(Form::Value, text, origin),
        false => Ok(()),
    }
}

/// Like [`check_text`], but lets unknown filters, tests and lookups pass.
pub(crate) fn check_syntax(text: &str, origin: &Location) -> Result<(), Problem> {
    if is_template(text) {
        let compiled = engine::compile(Form::Value, text, &USUAL_SYNTAX);
        compiled.map_err(|error| engine::problem(&error, Some(origin)))?;
    }
    Ok(())
}

/// Like [`check`], for an expression without braces.
pub(crate) fn check_condition(expression: &str, origin: &Location) -> Result<(), Problems> {
    let (form, text) = condition_form(expression);
    check_as(form, text, origin)
}

/// A condition may also be written in braces, as a whole template.
pub(super) fn condition_form(condition: &str) -> (Form, &str) {
    let text = condition.trim();
    let is_braced = (text.starts_with("{{") || text.starts_with("{%")) && text.ends_with('}');
    (
        if is_braced {
            Form::Value
        } else {
            Form::Expression
        },
        text,
    )
}

fn check_as(form: Form, text: &str, origin: &Location) -> Result<(), Problems> {
    let compiled = engine::compile(form, text, &USUAL_SYNTAX);
    let compiled = compiled.map_err(|error| engine::problem(&error, Some(origin)))?;
    let mut problems = Problems::default();
    for Use { kind, name, line } in &compiled.rewritten.uses {
        let short = short_name(name);
        let known: Vec<&str> = match *kind {
            "filter" if !filters::exists(short) => filters::names().collect(),
            "test" if !predicates::exists(short) => predicates::names().collect(),
            "lookup" if !lookups::exists(short) => lookups::names().collect(),
            _ => continue,
        };
        problems.push(Problem {
            location: engine::locate(Some(origin), Some(*line)),
            message: format!("there is no {kind} `{name}`"),
            help: Some(match closest(short, known) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("docs/templates.md lists the {kind}s"),
            }),
        });
    }
    problems.or(())
}

/// `ansible.builtin.quote` is `quote`.
pub(super) fn short_name(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((
            "ansible.builtin" | "ansible.legacy" | "ansible.utils" | "ansible.netcommon"
            | "community.general",
            short,
        )) => short,
        _ => name,
    }
}
