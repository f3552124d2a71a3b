//! The one minijinja environment, which compiles each distinct template once for all hosts.

use std::io;
use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value};

use super::convert::invalid;
use super::source::{self, Use};
use super::{collections, predicates, text};
use crate::problem::{Location, Problem, Problems, closest};

const LARGEST_OUTPUT: usize = 16 << 20;
const MOST_COUNTED: usize = 1_000_000;

/// How a piece of source is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// A template file, whose result is text.
    File,
    /// A string in YAML: one `{{ expression }}` keeps its type, and backslashes are literal.
    Value,
    /// An expression without braces.
    Expression,
}

impl Form {
    /// Starts a template's name, the rest of which is its source: the environment's cache of
    /// named templates then serves for all of them.
    fn mark(self) -> &'static str {
        match self {
            Self::File => "\0file ",
            Self::Value => "\0value ",
            Self::Expression => "\0expression ",
        }
    }
}

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut env = Environment::new();
    let mut syntax = SyntaxConfig::builder();
    if let Ok(syntax) = syntax.trim_blocks(true).keep_trailing_newline(true).build() {
        env.set_syntax(syntax);
    }
    // Debug mode is what makes an error name the undefined variable.
    env.set_debug(true);
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    env.set_recursion_limit(100);
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    env.set_formatter(|out, state, value| match value.is_none() {
        true => Ok(()),
        false => minijinja::escape_formatter(out, state, value),
    });
    env.set_loader(|name| {
        let forms = [Form::File, Form::Value, Form::Expression].into_iter();
        let mut found = forms.filter_map(|form| Some((form, name.strip_prefix(form.mark())?)));
        let prepared = found.next().map(|(form, text)| source::prepare(form, text));
        Ok(prepared.transpose()?.map(|prepared| prepared.source))
    });
    env.remove_global("debug");
    env.add_function("range", range);
    env.add_filter(source::STEP, |value: &Value, key: &Value| {
        value.get_item(key).unwrap_or(Value::UNDEFINED)
    });
    text::register(&mut env);
    collections::register(&mut env);
    predicates::register(&mut env);
    env
});

/// Jinja's `range`, with one allowance for a whole template, so that nested loops end.
fn range(
    state: &mut State,
    a: isize,
    b: Option<isize>,
    step: Option<isize>,
) -> Result<Value, Error> {
    struct Counted(usize);
    let range = minijinja::functions::range(a, b, step)?;
    let counted = state.get_or_insert_extension(Counted(0));
    counted.0 += range.len().unwrap_or(0);
    if counted.0 > MOST_COUNTED {
        return Err(invalid(format!("ranges count past {MOST_COUNTED} in all")));
    }
    Ok(range)
}

pub(super) fn is_global(name: &str) -> bool {
    ENVIRONMENT.globals().any(|(global, _)| global == name)
}

struct Bounded<'a>(&'a mut Vec<u8>);

impl io::Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > LARGEST_OUTPUT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn run(form: Form, text: &str, context: Value) -> Result<Value, Error> {
    let template = ENVIRONMENT.get_template(&[form.mark(), text].concat())?;
    let mut output = Vec::new();
    let rendered = template.render_captured_to(context, Bounded(&mut output))?;
    let state = rendered.state();
    let is_native = state.exports().contains(&source::RESULT);
    match is_native.then(|| state.lookup(source::RESULT)).flatten() {
        Some(value) if value.as_str().is_some_and(|s| s.len() > LARGEST_OUTPUT) => {
            Err(ErrorKind::WriteFailure.into())
        }
        Some(value) if !value.is_undefined() => super::convert::settled(&value),
        _ => Ok(String::from_utf8_lossy(&output).into()),
    }
}

/// The place of a template's line, given where the template starts.
pub(super) fn locate(origin: Option<&Location>, line: Option<usize>) -> Option<Location> {
    origin.map(|origin| Location {
        file: origin.file.clone(),
        line: line.map_or(origin.line, |n| origin.line.max(1) + n.saturating_sub(1)),
    })
}

pub(super) fn problem(error: &Error, origin: Option<&Location>) -> Problem {
    let message = match (error.kind(), error.detail()) {
        (ErrorKind::WriteFailure, _) => {
            format!("the result is larger than {} MiB", LARGEST_OUTPUT >> 20)
        }
        (ErrorKind::SyntaxError, Some(detail)) => format!("template syntax: {detail}"),
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    };
    Problem {
        location: locate(origin, error.line()),
        message,
        help: None,
    }
}

/// Checks a template file's syntax, filters and tests, without rendering it.
pub fn check(template: &str, origin: &Location) -> Result<(), Problems> {
    check_as(Form::File, template, origin)
}

/// Like [`check`], for a string in YAML.
pub fn check_text(text: &str, origin: &Location) -> Result<(), Problems> {
    match super::is_template(text) {
        true => check_as(Form::Value, text, origin),
        false => Ok(()),
    }
}

/// Like [`check_text`], but lets unknown filters and tests pass.
pub fn check_syntax(text: &str, origin: &Location) -> Result<(), Problem> {
    if super::is_template(text) {
        let compiled = ENVIRONMENT.get_template(&[Form::Value.mark(), text].concat());
        compiled.map_err(|error| problem(&error, Some(origin)))?;
    }
    Ok(())
}

/// Like [`check`], for an expression without braces.
pub fn check_condition(expression: &str, origin: &Location) -> Result<(), Problems> {
    check_as(Form::Expression, expression, origin)
}

fn check_as(form: Form, text: &str, origin: &Location) -> Result<(), Problems> {
    let explain = |error| problem(&error, Some(origin));
    let name = [form.mark(), text].concat();
    ENVIRONMENT.get_template(&name).map_err(explain)?;
    let mut problems = Problems::default();
    for Use { kind, name, line } in source::prepare(form, text).map_err(explain)?.uses {
        let is_known = |name: &str| {
            let mut state = ENVIRONMENT.empty_state();
            state.perform_test(kind, &[name.into()]).unwrap_or(false)
        };
        if !is_known(&name) {
            let known = COMMON.split_whitespace().filter(|name| is_known(name));
            problems.push(Problem {
                location: locate(Some(origin), Some(line)),
                message: format!("there is no {kind} `{name}`"),
                help: Some(match closest(&name, known) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => format!("docs/roles.md lists the {kind}s"),
                }),
            });
        }
    }
    problems.or(())
}

/// Candidates for a suggestion, since an environment cannot list its filters and tests.
const COMMON: &str = "b64decode b64encode basename bool changed combine default defined \
    dict2items difference dirname failed first flatten from_json from_yaml hash indent int \
    intersect items2dict join last length list lower mandatory map mapping match quote \
    regex_replace regex_search reject rejectattr replace search select selectattr skipped sort \
    split string succeeded systemd_quote ternary to_json to_nice_json to_nice_yaml to_yaml trim \
    undefined union unique upper version";
