//! Replaces a file atomically.

use super::attributes::{Attributes, chmod};
use super::observed::{Answer, FileType, Kind, Stat, becomes, becomes_unknown};
use super::{Args, Decision, Observed, Param, Query, Stop, Type, labels, metadata};
use crate::base::event::Change;
use crate::base::hash::sha256;
use crate::base::shell::{Script, quote};
use crate::sh;

pub(crate) const VALIDATE: Param = Param::optional(&["validate"], Type::Text);
pub(crate) const BACKUP: Param = Param::optional(&["backup"], Type::Bool);

/// Text up to this size travels inside its script, and is shown in diffs.
const MAX_INLINE_TEXT: usize = 256 << 10;

pub(crate) fn folder_of(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((folder, _)) => folder,
        None => ".",
    }
}

pub(crate) fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn inside(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// Always the same name, so that the next run finds what a killed one left.
pub(crate) fn temporary_beside(path: &str) -> String {
    let name = name_of(path);
    let name = if name.len() > 200 {
        &sha256(name.as_bytes())
    } else {
        name
    };
    format!(
        "{}/.{name}.provision-new",
        folder_of(path).trim_end_matches('/')
    )
}

/// The shell word for the file that [`replace`] renames.
pub(crate) fn new_file() -> Script {
    Script::code(r#""$new""#)
}

/// Runs `make`, which creates `"$new"` beside `path`, and renames that over `path`.
pub(crate) fn replace(path: &str, make: Script) -> Script {
    sh!(
        r#"new={new}
[ -d {folder} ] || {{ printf 'the folder %s does not exist\n' {folder} >&2; exit 1; }}
trap 'rm -f -- "$new"' EXIT
trap 'exit 1' HUP INT PIPE TERM
if [ -e "$new" ] || [ -L "$new" ]; then rm -f -- "$new" || exit; fi
{make}
mv -fT -- "$new" {path} || exit
trap - EXIT
sync -d -- {folder} 2>/dev/null || :"#,
        new = temporary_beside(path),
        folder = folder_of(path),
        make = make,
        path = path,
    )
}

/// Comes before the redirection that fills `"$new"`. Only a file that replaces none is to get its
/// folder's default ACL.
fn prepare(old: Option<&Stat>) -> Script {
    match old {
        Some(_) => metadata::blank(&new_file()),
        None => sh!("umask 077; set -C"),
    }
}

/// Replaces `path` with standard input, after running `finish` on `"$new"`.
pub(crate) fn replace_with_input(
    path: &str,
    old: Option<&Stat>,
    sha256: &str,
    finish: Script,
) -> Script {
    let make = sh!(
        r#"({prepare}; exec cat >"$new") || exit
case $(sha256sum <"$new") in
  {sha256}' '*) ;;
  *) printf '%s arrived damaged: its SHA-256 differs\n' {path} >&2; exit 1 ;;
esac
sync -d -- "$new" || exit
{finish}"#,
        prepare = prepare(old),
        sha256 = sha256,
        path = path,
        finish = finish,
    );
    replace(path, make)
}

/// As [`replace_with_input`], for text that is a part of the script. printf is built into the
/// shell, so the text is on no command line.
fn replace_with_text(
    path: &str,
    old: Option<&Stat>,
    text: &str,
    sha256: &str,
    finish: Script,
) -> Script {
    // A script runs only if it has arrived whole, but shells have mangled bytes beyond ASCII.
    if !text.is_ascii() {
        let script = replace_with_input(path, old, sha256, finish);
        return sh!("printf %s {} | (\n{}\n)", text, script);
    }
    // dash's printf does not say why it failed, so cat tries again and does.
    let make = sh!(
        r#"({}; exec >"$new" || exit; set -- {}
printf %s "$1" 2>/dev/null || {{ printf %s "$1" | cat; exit 1; }}
exec sync -d -- "$new") || exit
{}"#,
        prepare(old),
        text,
        finish
    );
    sh!("exec </dev/null\n{}", replace(path, make))
}

pub(crate) fn probe(path: &str) -> Vec<Query> {
    vec![
        Kind::Stat.of(path),
        Kind::Sha256.of(path),
        Kind::Stat.of(&temporary_beside(path)),
    ]
}

/// Removes what a killed run left beside a path that needs no change.
pub(crate) fn tidy(path: &str, host: &Observed, decision: &mut Decision) -> Result<(), Stop> {
    let left = temporary_beside(path);
    if host.stat(Kind::Stat.of(&left))?.is_some() {
        decision.then(sh!("rm -f -- {}", left));
        decision.upkeep = Some("an interrupted run left a temporary file, which apply will remove");
    }
    Ok(())
}

pub(crate) enum Content<'a> {
    Bytes(&'a [u8]),
    /// A file on the host.
    Remote {
        path: &'a str,
        sha256: &'a str,
    },
}

fn small_text(bytes: &[u8]) -> Option<&str> {
    let is_small_text = bytes.len() <= MAX_INLINE_TEXT && !bytes.contains(&0);
    std::str::from_utf8(bytes).ok().filter(|_| is_small_text)
}

/// Adds what it takes for `path` to hold `content`, with the attributes in `args`.
pub(crate) fn ensure(
    path: &str,
    content: &Content,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    let attributes = Attributes::of(args);
    let sum = match content {
        Content::Bytes(bytes) => sha256(bytes),
        Content::Remote { sha256, .. } => sha256.to_string(),
    };
    let old = match host.stat(Kind::Stat.of(path))? {
        Some(stat) if stat.kind == FileType::File => Some(stat),
        Some(stat) if stat.kind != FileType::Link => bail!("{path} exists and is not a file"),
        _ => None,
    };
    if let Some(old) = old
        && host.text(Kind::Sha256.of(path))?.as_ref() == Some(&sum)
    {
        attributes.enforce(path, old, decision);
        labels::enforce(path, args, host, decision)?;
        return tidy(path, host, decision);
    }

    let mut new = attributes.applied(old.unwrap_or(&Stat::new(FileType::File, 0o644)));
    new.inode = None;
    let mut finish = finish(path, args, old, new.mode)?;
    if old.is_some() {
        finish.push(supersede(path, args, decision));
    }
    let from_input = |finish| replace_with_input(path, old, &sum, finish);
    let mut change = Change::of_file(
        format!("write {path}"),
        host.stat(Kind::Stat.of(path))?.is_none(),
    );
    let mut content_after = Answer::Unknown(format!("{path} is not copied in a plan"));
    match *content {
        Content::Remote { path, .. } => {
            decision.then(sh!("exec <{}\n{}", path, from_input(finish)))
        }
        Content::Bytes(bytes) => {
            if let Some(text) = small_text(bytes) {
                decision.then(replace_with_text(path, old, text, &sum, finish));
                change.diff = args
                    .wants_diff
                    .then(|| diff(path, old, text, host))
                    .transpose()?
                    .flatten();
                content_after = Answer::text(text);
            } else {
                // Several files may share the input.
                decision.then(sh!(
                    "head -c {} | (\n{}\n)",
                    bytes.len(),
                    from_input(finish)
                ));
                decision.input.get_or_insert_default().extend(bytes);
            }
            new.size = bytes.len() as u64;
        }
    }
    decision.all_or_nothing = decision.changes.is_empty();
    decision.changes.push(change);
    decision.touches.push(path.to_owned());
    decision.effects.extend(becomes(path, Some(new)));
    decision.predicts(Kind::Sha256.of(path), Answer::text(sum));
    decision.predicts(Kind::Content.of(path), content_after);
    labels::give(path, args, decision);
    Ok(())
}

pub(crate) fn ensure_text(
    path: &str,
    text: &str,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    ensure(path, &Content::Bytes(text.as_bytes()), args, host, decision)
}

/// Records that the change makes the file `path`, whose content a plan lacks for `reason`.
pub(crate) fn foresee(path: &str, mode: u32, reason: &str, args: &Args, decision: &mut Decision) {
    let stat = Attributes::of(args).applied(&Stat::new(FileType::File, mode));
    decision.touches.push(path.to_owned());
    decision.effects.extend(becomes_unknown(path, reason));
    for kind in [Kind::Stat, Kind::Followed] {
        decision.predicts(kind.of(path), Answer::Stat(stat.clone()));
    }
}

/// Handles `backup` and `unsafe_writes`, once `"$new"` is ready.
fn supersede(path: &str, args: &Args, decision: &mut Decision) -> Script {
    let mut script = Script::default();
    if args.is("backup") {
        let mut names = ["backup", "backupdest"].into_iter();
        let name = names.find(|name| decision.result.contains_key(*name));
        script.push(sh!(
            r#"kept={path}.$$.$(date +%Y-%m-%d@%H:%M:%S)~
while [ -e "$kept" ]; do kept=$kept~; done
{blank}
cp -T --preserve=all -- {path} "$kept" || exit
{report}"#,
            path = path,
            blank = metadata::blank(&Script::code(r#""$kept""#)),
            report = decision.reports(name.unwrap_or("backup_file"), r#""$kept""#),
        ));
    }
    if args.is("unsafe_writes") {
        script.push(sh!(
            r#"mv -fT -- "$new" {p} 2>/dev/null || cat -- "$new" >{p}; exit"#,
            p = path
        ));
    }
    script
}

/// Gives `"$new"` the metadata of the file `old` at `path`, with `attributes` on top.
pub(crate) fn inherit(path: &str, old: &Stat, attributes: Attributes) -> Script {
    let (from, new, mode) = (sh!("{}", path), new_file(), attributes.applied(old).mode);
    let differing = attributes.differing_from(old);
    // Only root can give a file away: for anyone else, replacing a file takes it over, or fails if
    // the task names the owner. That is tried first, since any `chown` clears capabilities.
    let mut script = attributes.chown(&new, FileType::File);
    match mode == old.mode && differing.owner.or(differing.group).is_none() {
        true => script.push(metadata::copy(&from, &new)),
        false => script.push(metadata::copy_with(&from, &new, differing, mode)),
    }
    script
}

fn finish(path: &str, args: &Args, old: Option<&Stat>, mode: u32) -> Result<Script, Stop> {
    let (new, attributes) = (new_file(), Attributes::of(args));
    let mut script = match old {
        Some(old) => inherit(path, old, attributes),
        None => Script::from_iter([attributes.chown(&new, FileType::File), chmod(mode, &new)]),
    };
    if let Some(command) = args.text("validate") {
        if !command.contains("%s") {
            bail!("`validate` must hold %s, which stands for the new file");
        }
        let word = |word: &String| {
            let parts: Vec<String> = word.split("%s").map(quote).collect();
            parts.join(new.as_str())
        };
        let words: Vec<String> = super::command::split(command)?.iter().map(word).collect();
        script.push(sh!(
            "{} </dev/null || {{ echo 'the new content failed validation' >&2; exit 1; }}",
            Script::code(words.join(" "))
        ));
    }
    Ok(script)
}

fn diff(
    path: &str,
    old: Option<&Stat>,
    after: &str,
    host: &Observed,
) -> Result<Option<String>, Stop> {
    let before = match old {
        None => Some(""),
        Some(old) if old.size > MAX_INLINE_TEXT as u64 => None,
        Some(_) => match host.bytes(Kind::Content.of(path)) {
            Err(Stop::Unknown(_)) => None,
            content => content?.and_then(small_text),
        },
    };
    let diff = before.map(|before| super::diff(path, before, after));
    Ok(diff.filter(|diff| !diff.is_empty()))
}

pub(crate) fn probe_for_edit(path: &str) -> Vec<Query> {
    [probe(path), vec![Kind::Content.of(path)]].concat()
}
