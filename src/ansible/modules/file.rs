//! `file`: directories, links, removal and attributes.

use super::attributes::{Attributes, MODE, chmod, with_attributes};
use super::observed::{Answer, FileType, Kind, Stat, becomes};
use super::param::{choice, flag, loose_path, text};
use super::{
    Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, labels, link, tree,
    write,
};
use crate::base::shell::Script;
use crate::sh;

pub(crate) const FILE: Module = Module {
    names: &["file"],
    kind: ModuleKind::EditsFiles,
    params: with_attributes![
        Param::required(&["path", "dest", "name"], Type::Path),
        choice(
            &["state"],
            &["file", "directory", "link", "hard", "absent", "touch"]
        ),
        loose_path(&["src"]),
        flag(&["force"]),
        flag(&["follow"]),
        flag(&["recurse"]),
        text(&["modification_time"]),
        text(&["modification_time_format"]),
        text(&["access_time"]),
        text(&["access_time_format"]),
        MODE,
    ],
    one_of: &[],
    probe,
    compare,
};

/// Writes standard input beside `path`, private from the first byte, then verifies, syncs and
/// renames it.
pub(crate) fn replace_script(path: &str, sha256: &str, mode: u32) -> Script {
    let finish = chmod(mode, &write::new_file());
    write::replace_with_input(path, None, sha256, finish)
}

fn path_in(args: &Args) -> Result<&str, Stop> {
    Ok(match args.required("path")?.trim_end_matches('/') {
        "" => "/",
        path => path,
    })
}

fn subject(path: &str, args: &Args) -> Query {
    match args.flag("follow") {
        Some(false) => Kind::Stat.of(path),
        _ => Kind::Followed.of(path),
    }
}

fn probe(args: &Args) -> Vec<Query> {
    let Ok(path) = path_in(args) else {
        return Vec::new();
    };
    match args.text("state") {
        Some("absent") => vec![Kind::Stat.of(path)],
        Some("link" | "hard") => link::probe(path, args),
        _ if args.is("recurse") => vec![subject(path, args), tree::under(path, None, false)],
        _ => vec![subject(path, args)],
    }
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let path = path_in(args)?;
    let mut decision = Decision::default();
    decision.returns("path", path);
    if matches!(args.text("state"), Some("touch" | "link" | "hard")) {
        decision.returns("dest", path);
    }
    let state = args
        .text("state")
        .or(args.is("recurse").then_some("directory"));
    if args.is("recurse") && state != Some("directory") {
        bail!("`recurse` needs `state: directory`");
    }
    match state {
        Some("absent") => {
            decision.returns("state", "absent");
            remove(path, host, &mut decision)?;
            return Ok(decision);
        }
        Some("link") => link::symbolic(path, args, host, &mut decision)?,
        Some("hard") => link::hard(path, args, host, &mut decision)?,
        _ if args.given("src").is_some() => bail!("`src` needs `state: link` or `state: hard`"),
        _ => match host.stat(subject(path, args))? {
            Some(stat) => adjust(path, stat, args, host, &mut decision)?,
            None if state == Some("directory") => {
                directory(path, Attributes::of(args), host, &mut decision);
                labels::give(path, args, &mut decision);
                set_times(path, None, args, host, &mut decision)?;
            }
            None if state == Some("touch") => {
                let empty = write::Content::Bytes(b"");
                write::ensure(path, &empty, args, host, &mut decision)?;
                set_times(path, None, args, host, &mut decision)?;
            }
            None => return Err(Stop::Lacks(format!("{path} does not exist"))),
        },
    }
    decision.describes(path, args, host);
    if state == Some("hard") {
        decision.returns("state", "hard");
    }
    Ok(decision)
}

pub(super) fn remove(path: &str, host: &Observed, decision: &mut Decision) -> Result<(), Stop> {
    if path == "/" {
        bail!("refusing to remove /");
    }
    if host.stat(Kind::Stat.of(path))?.is_some() {
        let script = sh!("rm -rf --one-file-system -- {}", path);
        decision.change(format!("remove {path}"), script);
        decision.touches.push(path.to_owned());
        decision.effects.extend(becomes(path, None));
    }
    Ok(())
}

fn adjust(
    path: &str,
    stat: &Stat,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    let state = args.text("state");
    match (state, stat.kind == FileType::Directory) {
        (Some("directory"), false) => bail!("{path} exists and is not a directory"),
        (Some("file"), true) => bail!("{path} is a directory"),
        _ => {}
    }
    set_times(path, Some(stat), args, host, decision)?;
    let attributes = Attributes::of(args);
    attributes.enforce(path, stat, decision);
    // A folder that a plan has only foreseen holds nothing else.
    if args.is("recurse") && stat.inode.is_some() {
        let found = tree::read(tree::under(path, None, false), host)?;
        attributes.enforce_on_all(path, &found, decision);
    }
    labels::enforce(path, args, host, decision)
}

/// `old` is missing for a path that is being made.
fn set_times(
    path: &str,
    old: Option<&Stat>,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    let fallback = if args.text("state") == Some("touch") {
        "now"
    } else {
        "preserve"
    };
    let mut script = Script::default();
    for (at, name, flag) in [(0, "access_time", "-a"), (1, "modification_time", "-m")] {
        match args.text(name).unwrap_or(fallback) {
            "preserve" => {}
            "now" if old.is_none() => {}
            "now" => script.push(sh!("touch {} -- {} || exit", flag, path)),
            written => {
                let format = args
                    .text(&format!("{name}_format"))
                    .unwrap_or("%Y%m%d%H%M.%S");
                let time = jiff::civil::DateTime::strptime(format, written)
                    .map_err(|_| format!("`{name}` must be `now`, `preserve` or like {format}"))?;
                // The host knows its own time zone.
                let seconds = host.output(Query::script(&sh!("date -d {} +%s", time)))?;
                let seconds = seconds.trim();
                let now = old.and_then(|old| old.inode.as_ref()?.times.get(at));
                if now.is_none_or(|now| (now / 1_000_000).to_string() != seconds) {
                    script.push(sh!("touch {} -d @{} -- {} || exit", flag, seconds, path));
                }
            }
        }
    }
    match old {
        _ if script.is_empty() => {}
        Some(_) => decision.change(format!("touch {path}"), script),
        None => decision.then(script),
    }
    Ok(())
}

/// As in Ansible, every folder that is made on the way gets the attributes too.
pub(super) fn directory(
    path: &str,
    attributes: Attributes,
    host: &Observed,
    decision: &mut Decision,
) {
    let stat = attributes.applied(&Stat::new(FileType::Directory, 0o755));
    let each = Script::code(r#""$d""#);
    let mut finish = attributes.chown(&each, FileType::Directory);
    if attributes.mode.is_some() {
        finish.push(chmod(stat.mode, &each));
    }
    let ends = path
        .match_indices('/')
        .map(|(at, _)| at)
        .chain([path.len()]);
    let folders = ends
        .filter_map(|end| path.get(..end))
        .filter(|folder| !folder.is_empty());
    let script = sh!(
        r#"for d in {folders}; do
  [ -d "$d" ] && continue
  mkdir -p -- "$d" || exit
  {finish}
done"#,
        folders = Script::words(folders.clone()),
        finish = finish,
    );
    decision.change_file(format!("create directory {path}"), true, script);
    let is_absent = |query| host.answers.get(&query) == Some(&Answer::Absent);
    for folder in folders {
        if is_absent(Kind::Followed.of(folder)) || is_absent(Kind::Stat.of(folder)) {
            decision.effects.extend(becomes(folder, Some(stat.clone())));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn compares_each_state() {
        let host = Host::default()
            .file("/f", "")
            .directory("/d")
            .link("/l", "/f");
        check(
            &FILE,
            &host,
            &[
                ("{path: /d/, state: directory, mode: '755'}", ""),
                (
                    "{path: /d, state: directory, owner: ops}",
                    "change /d: owner root to ops",
                ),
                (
                    "{path: /d/a/b, state: directory}",
                    "create directory /d/a/b",
                ),
                (
                    "{path: /f, state: directory}",
                    "fails: /f exists and is not a directory",
                ),
                ("{path: /l, state: link, src: /f}", ""),
                ("{path: /l, state: link, src: /d}", "link /l to /d"),
                (
                    "{path: /f, state: link, src: /d, force: yes}",
                    "link /f to /d",
                ),
                (
                    "{path: /f, state: link, src: /d}",
                    "fails: /f exists and is not a link: `force: true` replaces it",
                ),
                ("{path: /l, state: absent}", "remove /l"),
                ("{path: /x, state: absent}", ""),
                ("{path: //, state: absent}", "fails: refusing to remove /"),
                ("{path: /x, state: touch}", "write /x"),
                ("{path: /f, state: touch}", "touch /f"),
                (
                    "{path: /f, state: touch, access_time: preserve, modification_time: preserve}",
                    "",
                ),
                ("{path: /x, state: hard, src: /f}", "link /x to /f"),
                (
                    "{path: /x, state: hard, src: /y}",
                    "lacks: /y does not exist",
                ),
                (
                    "{path: /f, state: file, recurse: yes}",
                    "fails: `recurse` needs `state: directory`",
                ),
                (
                    "{path: /l, state: link, src: /f, mode: '600'}",
                    "change /f: mode 0644 to 0600",
                ),
                ("{path: /x, mode: '600'}", "lacks: /x does not exist"),
            ],
        );
    }
}
