//! The one minijinja environment, which compiles each distinct template once for all hosts.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};

use super::hooks::{self, Output};
use super::rewrite::{Rewritten, Writer};
use super::value::R;
use super::{Syntax, budget, functions, print, source};
use crate::base::lock;
use crate::base::problem::{Location, Problem};

/// How a piece of source is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    File,
    /// A file that another includes, imports or extends.
    Included,
    /// A string in YAML, in whose expressions backslashes are literal.
    Value,
    /// An expression without braces.
    Expression,
}

pub(crate) struct Compiled {
    /// Its name in the environment.
    pub name: String,
    pub rewritten: Rewritten,
    /// With what its header sets.
    pub syntax: Arc<Syntax>,
    /// The result, if it is text, ends in at least this many newlines, as the source does.
    last_newlines: usize,
    /// How those are written, which a header does not change.
    newline: String,
}

type Variants = Vec<(Form, Syntax, Arc<Compiled>)>;

pub(crate) static USUAL_SYNTAX: LazyLock<Arc<Syntax>> = LazyLock::new(Arc::default);
static BY_TEXT: LazyLock<Mutex<HashMap<String, Variants>>> = LazyLock::new(Mutex::default);
static BY_NAME: LazyLock<Mutex<HashMap<String, Arc<Compiled>>>> = LazyLock::new(Mutex::default);

pub(crate) static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut env = Environment::new();
    env.set_debug(false);
    env.set_auto_reload(false);
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_formatter(|out, _, value| {
        if !value.is_none() && !super::convert::is_omit(value) {
            out.write_str(&print::output(value)?)?;
        }
        Ok(())
    });
    env.set_loader(|name| {
        Ok(lock(&BY_NAME)
            .get(name)
            .map(|found| found.rewritten.source.clone()))
    });
    env.remove_global("debug");
    hooks::register(&mut env);
    functions::register(&mut env);
    env
});

pub(crate) fn compile(form: Form, text: &str, syntax: &Syntax) -> R<Arc<Compiled>> {
    let cached = lock(&BY_TEXT).get(text).and_then(|variants| {
        let found = variants.iter().find(|(f, s, _)| *f == form && s == syntax);
        found.map(|(.., compiled)| compiled.clone())
    });
    if let Some(compiled) = cached {
        return Ok(compiled);
    }
    let compiled = budget::nested(true, || translate(form, text, syntax.clone()))??;
    let variant = (form, syntax.clone(), compiled.clone());
    lock(&BY_TEXT)
        .entry(text.to_owned())
        .or_default()
        .push(variant);
    Ok(compiled)
}

fn translate(form: Form, text: &str, mut syntax: Syntax) -> R<Arc<Compiled>> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    budget::spend_text(text.len())?;
    let newline = syntax.newline.clone();
    let is_expression = form == Form::Expression;
    let header = match form {
        Form::File | Form::Value => syntax.read_header(text),
        Form::Included | Form::Expression => Ok(None),
    };
    let body = header.map_err(|fault| Error::new(ErrorKind::SyntaxError, fault))?;
    let braced = is_expression.then(|| format!("{{{{ ({text}) }}}}"));
    let whole = match (body, &braced) {
        // A comment keeps the header's line, so that the others keep their numbers.
        (Some(body), _) => {
            let [.., [open, close]] = &syntax.delimiters;
            let (before, after) = if syntax.trim_blocks {
                ("", "\n")
            } else {
                ("\n", "")
            };
            &format!("{open} {before}{close}{after}{body}")
        }
        (None, Some(braced)) => braced,
        (None, None) => text,
    };
    let prepared = source::prepare(whole, &syntax, form == Form::Value)?;
    let parsed = minijinja::machinery::parse(&prepared, "", syntax.config()?)?;
    let writer = Writer {
        is_native: form != Form::Included,
        embeds: is_expression,
        newline: &syntax.newline,
        ..Writer::default()
    };
    let rewritten = writer.template(&parsed);
    let compiled = Arc::new(Compiled {
        name: COUNT.fetch_add(1, Ordering::Relaxed).to_string(),
        rewritten,
        syntax: Arc::new(syntax),
        newline,
        last_newlines: if is_expression {
            0
        } else {
            last_newlines(text)
        },
    });
    lock(&BY_NAME).insert(compiled.name.clone(), compiled.clone());
    ENVIRONMENT.get_template(&compiled.name)?;
    Ok(compiled)
}

fn last_newlines(text: &str) -> usize {
    text.bytes().rev().take_while(|byte| *byte == b'\n').count()
}

pub(crate) fn run(compiled: &Compiled, context: Value) -> R {
    let rendered = ENVIRONMENT
        .get_template(&compiled.name)?
        .render_captured(context)?;
    let result = match rendered.state().get_extension::<Output>() {
        Some(output) => output.value(),
        None if rendered.output().is_empty() => ().into(),
        None => rendered.output().into(),
    };
    let Some(text) = result
        .as_str()
        .filter(|_| !super::convert::is_omit(&result))
    else {
        return Ok(result);
    };
    budget::text_fits(text.len())?;
    Ok(
        match compiled.last_newlines.saturating_sub(last_newlines(text)) {
            0 => result,
            lacking => format!("{text}{}", compiled.newline.repeat(lacking)).into(),
        },
    )
}

/// The place of a template's line, given where the template starts.
pub(crate) fn locate(origin: Option<&Location>, line: Option<usize>) -> Option<Location> {
    origin.map(|origin| Location {
        file: origin.file.clone(),
        line: line.map_or(origin.line, |n| origin.line.max(1) + n.saturating_sub(1)),
    })
}

pub(crate) fn problem(error: &Error, origin: Option<&Location>) -> Problem {
    let message = match (error.kind(), error.detail()) {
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
