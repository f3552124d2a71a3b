//! `file`: directories, links, removal and attributes.

use super::attributes::{Attributes, GROUP, MODE, OWNER, chmod};
use super::observed::{Answer, FileType, Kind, Stat, becomes, becomes_unknown};
use super::{Args, Decision, Module, Observed, Param, Query, Stop, Type, write};
use crate::sh;
use crate::shell::Script;

const STATES: &[&str] = &["file", "directory", "link", "absent", "touch"];
const TIMES: Type = Type::Choice(&["preserve", "now"]);

pub const FILE: Module = Module {
    names: &["file"],
    params: &[
        Param::required(&["path", "dest", "name"], Type::Path),
        Param::optional(&["state"], Type::Choice(STATES)),
        Param::optional(&["src"], Type::Text),
        Param::optional(&["force"], Type::Bool),
        Param::optional(&["follow"], Type::Bool),
        Param::optional(&["modification_time"], TIMES),
        Param::optional(&["access_time"], TIMES),
        MODE,
        OWNER,
        GROUP,
    ],
    one_of: &[],
    probe,
    compare,
};

/// Writes standard input beside `path`, private from the first byte, then verifies, syncs and
/// renames it.
pub fn replace_script(path: &str, sha256: &str, mode: u32) -> Script {
    write::replace_with_input(path, sha256, chmod(mode, &Script::code(r#""$new""#)))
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
        Some("link") => vec![
            Kind::Stat.of(path),
            Kind::LinkTarget.of(path),
            Kind::Stat.of(&write::temporary_beside(path)),
        ],
        _ => vec![subject(path, args)],
    }
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let path = path_in(args)?;
    let mut decision = Decision::default();
    decision.returns("path", path);
    decision.returns("dest", path);
    match args.text("state") {
        Some("absent") => remove(path, host, &mut decision)?,
        Some("link") => link(path, args, host, &mut decision)?,
        _ if args.text("src").is_some() => return Err(Stop::failed("`src` needs `state: link`")),
        state => match host.stat(subject(path, args))? {
            Some(stat) => adjust(path, stat, args, &mut decision)?,
            None if state == Some("directory") => directory(path, args, host, &mut decision),
            None if state == Some("touch") => {
                let empty = write::Content::Bytes(b"");
                write::ensure(path, &empty, args, host, &mut decision)?;
            }
            None => return Err(Stop::Lacks(format!("{path} does not exist"))),
        },
    }
    Ok(decision)
}

pub(super) fn remove(path: &str, host: &Observed, decision: &mut Decision) -> Result<(), Stop> {
    if path == "/" {
        return Err(Stop::failed("refusing to remove /"));
    }
    if host.stat(Kind::Stat.of(path))?.is_some() {
        decision.change(
            format!("remove {path}"),
            sh!("rm -rf --one-file-system -- {}", path),
        );
        decision.touches.push(path.to_owned());
        decision.effects.extend(becomes(path, None));
    }
    Ok(())
}

fn adjust(path: &str, stat: &Stat, args: &Args, decision: &mut Decision) -> Result<(), Stop> {
    let state = args.text("state");
    match (state, stat.kind == FileType::Directory) {
        (Some("directory"), false) => {
            return Err(Stop::failed(format!(
                "{path} exists and is not a directory"
            )));
        }
        (Some("file"), true) => return Err(Stop::failed(format!("{path} is a directory"))),
        _ => {}
    }
    let is_now = |time| {
        args.text(time)
            .map_or(state == Some("touch"), |when| when == "now")
    };
    let times = [("modification_time", "-m"), ("access_time", "-a")];
    let flags: Vec<&str> = times
        .iter()
        .filter(|(time, _)| is_now(time))
        .map(|t| t.1)
        .collect();
    if !flags.is_empty() {
        decision.change(
            format!("touch {path}"),
            sh!("touch {} -- {}", Script::words(flags), path),
        );
    }
    Attributes::of(args).enforce(path, stat, decision);
    Ok(())
}

/// As in Ansible, every folder that is made on the way gets the attributes too.
fn directory(path: &str, args: &Args, host: &Observed, decision: &mut Decision) {
    let attributes = Attributes::of(args);
    let stat = attributes.applied(&Stat {
        kind: FileType::Directory,
        mode: 0o755,
        ..Stat::default()
    });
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
    decision.change(format!("create directory {path}"), script);
    let is_absent = |query| host.answers.get(&query) == Some(&Answer::Absent);
    for folder in folders {
        if is_absent(Kind::Followed.of(folder)) || is_absent(Kind::Stat.of(folder)) {
            decision.effects.extend(becomes(folder, Some(stat.clone())));
        }
    }
}

fn link(path: &str, args: &Args, host: &Observed, decision: &mut Decision) -> Result<(), Stop> {
    let (target, attributes) = (args.required("src")?, Attributes::of(args));
    let mut make = Script::default();
    if !args.is("force") {
        make.push(sh!(
            "(cd -- {folder} && [ -e {target} ]) || \
             {{ printf '%s does not exist: add `force: true` to link to it anyway\\n' {target} >&2; exit 1; }}",
            folder = write::folder_of(path),
            target = target,
        ));
    }
    let linked_to = host.text(Kind::LinkTarget.of(path))?;
    match host.stat(Kind::Stat.of(path))? {
        Some(stat) if linked_to.as_deref() == Some(target) => {
            attributes.enforce(path, stat, decision);
            return write::tidy(path, host, decision);
        }
        Some(stat) if stat.kind == FileType::Link => {}
        Some(_) if !args.is("force") => {
            let message = format!("{path} exists and is not a link: `force: true` replaces it");
            return Err(Stop::failed(message));
        }
        Some(stat) if stat.kind == FileType::Directory => {
            make.push(sh!("rmdir -- {} || exit", path))
        }
        _ => {}
    }
    make.push(sh!(r#"ln -sT -- {} "$new" || exit"#, target));
    make.push(attributes.chown(&Script::code(r#""$new""#), FileType::Link));
    decision.change(
        format!("link {path} to {target}"),
        write::replace(path, make),
    );
    decision.all_or_nothing = true;
    decision.touches.push(path.to_owned());
    let stat = attributes.applied(&Stat {
        kind: FileType::Link,
        mode: 0o777,
        ..Stat::default()
    });
    decision.effects.extend(becomes_unknown(
        path,
        &format!("{path} is not linked in a plan"),
    ));
    decision
        .effects
        .push((Kind::Stat.of(path), Answer::Stat(stat)));
    decision
        .effects
        .push((Kind::LinkTarget.of(path), Answer::text(target)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::table::{Host, check};
    use super::*;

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
                ("{path: /x, mode: '600'}", "lacks: /x does not exist"),
            ],
        );
    }
}
