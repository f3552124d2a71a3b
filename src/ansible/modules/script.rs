//! `raw`, `script` and `tempfile`.

use super::command::{self, CHDIR, CMD, CREATES, REMOVES};
use super::param::{choice, flag, path, text};
use super::{Args, Decision, Module, ModuleKind, Observed, Stop, copy, write};
use crate::base::shell::Script;
use crate::sh;

pub(crate) const RAW: Module = Module {
    names: &["raw"],
    kind: ModuleKind::ReadOnly,
    params: &[CMD, text(&["executable"])],
    one_of: &["cmd"],
    probe: |_| Vec::new(),
    compare: |args, host| command::shell(&args.with("strip_empty_ends", false), host),
};

pub(crate) const SCRIPT: Module = Module {
    names: &["script"],
    kind: ModuleKind::ReadOnly,
    params: &[
        CMD,
        CREATES,
        REMOVES,
        CHDIR,
        text(&["executable"]),
        flag(&["decrypt"]),
    ],
    one_of: &["cmd"],
    probe: command::probe,
    compare: script,
};

pub(crate) const TEMPFILE: Module = Module {
    names: &["tempfile"],
    kind: ModuleKind::Other,
    params: &[
        choice(&["state"], &["file", "directory"]),
        path(&["path"]),
        text(&["prefix"]),
        text(&["suffix"]),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: tempfile,
};

fn script(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let line = args.required("cmd")?.trim();
    let words = command::split(line)?;
    let name = words.first().ok_or(Stop::failed("the command is empty"))?;
    // The arguments are for a shell, and so stay as they were written.
    let ends = line
        .match_indices(char::is_whitespace)
        .map(|(at, _)| line.split_at(at));
    let mut ends =
        ends.filter(|(first, _)| command::split(first).is_ok_and(|w| w == [name.as_str()]));
    let arguments = ends.next().map_or("", |(_, rest)| rest);
    let file = args.find_source("files", name)?;
    // The home comes first, since /tmp may be mounted noexec.
    let run = sh!(
        r#"folder=$(mktemp -d ~/.provision.XXXXXXXX 2>/dev/null || mktemp -d) || exit
trap 'rm -rf -- "$folder"' EXIT
program=$folder/{name}
cat >"$program" && chmod 700 "$program" || exit
(eval {line}) </dev/null"#,
        name = write::name_of(name),
        line = format!(
            r#"{} "$program"{arguments}"#,
            args.text("executable").unwrap_or_default()
        ),
    );
    let mut decision = command::run(line, run, &args.with("strip_empty_ends", false), host)?;
    if !decision.is_command {
        decision.result.retain(|name, _| name == "msg");
        decision.returns("skipped", true);
    }
    decision.input = Some(copy::read(&file, args)?);
    Ok(decision)
}

fn tempfile(args: &Args, _: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision {
        needs_a_run: Some("make a temporary file".into()),
        ..Decision::default()
    };
    let state = args.text("state").unwrap_or("file");
    let mut script = sh!(
        "made=$(mktemp {} --tmpdir={} --suffix={} -- {}XXXXXXXX) || exit",
        Script::words((state == "directory").then_some("-d")),
        args.text("path")
            .map_or(Script::code(r#""${TMPDIR:-/tmp}""#), |path| sh!("{}", path)),
        args.text("suffix").unwrap_or_default(),
        args.text("prefix").unwrap_or("ansible.")
    );
    script.push(decision.reports("path", r#""$made""#));
    script.push(decision.reports("owner", r#""$(id -un)""#));
    script.push(decision.reports("group", r#""$(id -gn)""#));
    decision.change(format!("make a temporary {state}"), script);
    decision.returns("state", state);
    decision.returns("mode", if state == "file" { "0600" } else { "0700" });
    Ok(decision)
}
