//! `template`: a file's whole content, rendered.

use serde_json::json;

use super::attributes::with_attributes;
use super::copy::{self, DEST, MODE};
use super::param::{choice, flag, text};
use super::write::{BACKUP, Content, VALIDATE};
use super::{Args, Decision, Module, Observed, Param, Stop, Type};
use crate::problem::Location;
use crate::template::{Layer, Rank, Scope};

pub const TEMPLATE: Module = Module {
    names: &["template"],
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

/// The task's scope, with the names that only a template file sees.
fn scope(file: &str, args: &Args) -> Scope {
    let path = args.sources.path(file);
    let controller = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let names = json!({
        "ansible_managed": "Ansible managed",
        "template_path": path.display().to_string(),
        "template_fullpath": std::path::absolute(&path).unwrap_or(path).display().to_string(),
        "template_destpath": args.text("dest"),
        "template_host": controller.trim(),
        "template_uid": std::env::var("USER").unwrap_or_default(),
        "template_run_date": jiff::Zoned::now().strftime("%Y-%m-%d %H:%M:%S.%6f").to_string(),
    });
    let mut names = names.as_object().cloned().unwrap_or_default();
    if args.scope.get("ansible_managed") != Ok(None) {
        names.remove("ansible_managed");
    }
    args.scope.with(&Layer::data(Rank::Data, &names))
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = args
        .sources
        .find("templates", args.required("src")?, &args.origin)?;
    let origin = Location::new(args.sources.path(&file), 0);
    let mut text = scope(&file, args).render_file(&args.sources.text(&file)?, &origin)?;
    if let Some(ending) = args.text("newline_sequence") {
        text = text.replace('\n', &ending.replace(r"\r", "\r").replace(r"\n", "\n"));
    }
    copy::place(
        &Content::Bytes(text.as_bytes()),
        &copy::with_mode_of(&file, args),
        host,
    )
}
