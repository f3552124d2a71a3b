//! `template`: a file's whole content, rendered.

use serde_json::json;

use super::attributes::with_attributes;
use super::copy::{self, DEST, MODE};
use super::param::{choice, flag, text};
use super::write::{BACKUP, Content, VALIDATE};
use super::{Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type};
use crate::ansible::template::{Scope, Syntax, to_bytes};
use crate::base::problem::Location;

pub(crate) const TEMPLATE: Module = Module {
    names: &["template"],
    kind: ModuleKind::EditsFiles,
    params: with_attributes![
        DEST,
        Param::required(&["src"], Type::Text),
        flag(&["force"]),
        flag(&["follow"]),
        flag(&["trim_blocks"]),
        flag(&["lstrip_blocks"]),
        text(&["block_start_string"]),
        text(&["block_end_string"]),
        text(&["variable_start_string"]),
        text(&["variable_end_string"]),
        text(&["comment_start_string"]),
        text(&["comment_end_string"]),
        choice(
            &["newline_sequence"],
            &["\n", "\r", "\r\n", r"\n", r"\r", r"\r\n"]
        ),
        choice(&["output_encoding"], &["utf-8", "utf8", "UTF-8"]),
        BACKUP,
        VALIDATE,
        MODE,
    ],
    one_of: &[],
    probe: copy::probe,
    compare,
};

/// The task's scope, with the names that only this module knows.
fn scope(args: &Args) -> Scope {
    let names = [("template_path", "src"), ("template_destpath", "dest")];
    let names = names.map(|(name, argument)| (name.to_owned(), json!(args.text(argument))));
    args.scope.with_data(names.into_iter().collect())
}

fn syntax(args: &Args) -> Result<Syntax, String> {
    let mut syntax = Syntax::default();
    for name in ["trim_blocks", "lstrip_blocks"] {
        if let Some(flag) = args.flag(name) {
            syntax.set(name, &flag.into())?;
        }
    }
    let delimiters = ["block", "variable", "comment"]
        .map(|tag| [format!("{tag}_start_string"), format!("{tag}_end_string")]);
    let names = delimiters.iter().flatten().map(String::as_str);
    for name in names.chain(["newline_sequence"]) {
        if let Some(text) = args.text(name) {
            syntax.set(name, &text.into())?;
        }
    }
    Ok(syntax)
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = args.find_source("templates", args.required("src")?)?;
    let origin = Location::new(args.sources.path(&file), 0);
    let text = scope(args).render_with(&args.sources.text(&file)?, &origin, &syntax(args)?)?;
    copy::place(
        &Content::Bytes(&to_bytes(&text)),
        &copy::with_mode_of(&file, args),
        host,
    )
}
