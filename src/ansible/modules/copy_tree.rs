//! `copy` of a folder. With a slash at the end of `src`, only what is in it is copied.

use super::attributes::Attributes;
use super::observed::{FileType, Kind, Stat};
use super::write::{self, Content};
use super::{Args, Decision, Observed, Query, Stop, copy, file, link, metadata, tree};
use crate::base::shell::Script;
use crate::sh;

/// Ends a loop of links.
const MAX_DEPTH: usize = 40;

enum Entry {
    Folder,
    /// Its name among the role's files.
    File(String),
    Link(String),
}

fn top(args: &Args) -> Result<String, Stop> {
    let (src, dest) = (args.required("src")?, args.required("dest")?);
    let top = match write::name_of(src) {
        "" | "." => dest.trim_end_matches('/').to_owned(),
        name => write::inside(dest, name),
    };
    Ok(if top.is_empty() { "/".into() } else { top })
}

/// What is to be where, with each folder ahead of its content.
fn entries(args: &Args) -> Result<Vec<(String, Entry)>, Stop> {
    let folder = args.find_source("files", args.required("src")?)?;
    let mut found = Vec::new();
    walk(&folder, top(args)?, 0, args, &mut found)?;
    Ok(found)
}

fn walk(
    source: &str,
    path: String,
    depth: usize,
    args: &Args,
    found: &mut Vec<(String, Entry)>,
) -> Result<(), Stop> {
    let local = args.sources.path(source);
    let unreadable = |error| format!("{} cannot be read: {error}", local.display());
    let target = local.read_link().ok();
    if let Some(target) =
        target.filter(|_| depth > 0 && !(args.allows("local_follow") && local.exists()))
    {
        found.push((path, Entry::Link(target.display().to_string())));
    } else if !local.is_dir() {
        found.push((path, Entry::File(source.to_owned())));
    } else if depth > MAX_DEPTH {
        return Err(unreadable("its links form a loop".to_owned()).into());
    } else {
        let listed = local
            .read_dir()
            .and_then(|all| all.collect::<Result<Vec<_>, _>>());
        let listed = listed.map_err(|error| unreadable(error.to_string()))?;
        let mut names = Vec::from_iter(listed.iter().map(|e| e.file_name().display().to_string()));
        names.sort();
        found.push((path.clone(), Entry::Folder));
        for name in &names {
            walk(
                &write::inside(source, name),
                write::inside(&path, name),
                depth + 1,
                args,
                found,
            )?;
        }
    }
    Ok(())
}

/// `None` unless the source is one of the role's folders.
pub(crate) fn probe(args: &Args) -> Option<Vec<Query>> {
    let src = args.text("src").filter(|_| !args.is("remote_src"))?;
    let source = args.find_source("files", src).ok()?;
    args.sources.path(&source).is_dir().then_some(())?;
    let queries = |(path, entry): (String, Entry)| match entry {
        Entry::Folder => vec![Kind::Followed.of(&path)],
        Entry::File(_) => write::probe(&path),
        Entry::Link(_) => link::probe(&path, args),
    };
    Some(entries(args).ok()?.into_iter().flat_map(queries).collect())
}

pub(crate) fn from_role(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    // Each diff would cost a round trip.
    let args = &Args {
        wants_diff: false,
        ..args.clone()
    };
    for (path, entry) in entries(args)? {
        match entry {
            Entry::Folder if host.stat(Kind::Followed.of(&path))?.is_some() => {}
            Entry::Folder => file::directory(&path, copy::for_folders(args), host, &mut decision),
            _ if !args.allows("force") && host.stat(Kind::Stat.of(&path))?.is_some() => {}
            Entry::File(source) => {
                let content = Content::Bytes(&copy::read(&source, args)?);
                write::ensure(
                    &path,
                    &content,
                    &copy::with_mode_of(&source, args),
                    host,
                    &mut decision,
                )?;
            }
            Entry::Link(target) => {
                let args = args
                    .with("src", target)
                    .with("force", true)
                    .with("follow", false);
                link::symbolic(&path, &args, host, &mut decision)?;
            }
        }
    }
    decision.all_or_nothing = false;
    decision.returns("dest", write::inside(args.required("dest")?, ""));
    Ok(decision)
}

/// Makes `"$new"`. A file that replaces another takes only its content, mode and times from `from`.
fn copy_of(from: &str, stat: &Stat, to: &str, old: Option<&Stat>) -> Script {
    let both_are_files = |old: &&Stat| [old.kind, stat.kind] == [FileType::File; 2];
    let Some(old) = old.filter(both_are_files) else {
        return sh!(
            r#"cp -PT --preserve=mode,timestamps -- {} "$new" || exit"#,
            from
        );
    };
    let mode = format!("{:04o}", stat.mode);
    let attributes = Attributes {
        mode: Some(&mode),
        ..Attributes::default()
    };
    Script::from_iter([
        metadata::blank(&write::new_file()),
        sh!(r#"cp -T --preserve=timestamps -- {} "$new" || exit"#, from),
        write::inherit(to, old, attributes),
    ])
}

/// Files keep their modes, as in Ansible.
pub(crate) fn on_host(source: &str, args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (source, top) = (source.trim_end_matches('/'), top(args)?);
    if !host.is_directory(source)? {
        bail!("{source} is neither a file nor a folder");
    }
    let found = tree::read(tree::under(source, None, false), host)?;
    let moved = |path: &str| format!("{top}{}", path.strip_prefix(source).unwrap_or(path));
    let copies = Vec::from_iter(found.iter().map(|(path, _)| moved(path)));
    let copies = Vec::from_iter(copies.iter().map(String::as_str).chain([top.as_str()]));
    let existing = tree::read(tree::each(&copies), host)?;
    let old = |path: &str| {
        let at = existing.binary_search_by(|(p, _)| p.as_str().cmp(path));
        existing.get(at.ok()?).map(|(_, stat)| stat)
    };
    let files = found
        .iter()
        .chain(&existing)
        .filter(|(_, stat)| stat.kind == FileType::File);
    let sums = tree::checksums("sha256", &Vec::from_iter(files.map(|f| f.0.as_str())), host)?;

    let mut decision = Decision::default();
    let owners = Attributes {
        mode: None,
        ..Attributes::of(args)
    };
    let folder = |from: &str, to: &str| {
        sh!(
            "mkdir -p -- {to} && chmod --reference={from} -- {to}",
            from = from,
            to = to
        )
    };
    let mut made = Vec::new();
    if old(&top).is_none() {
        decision.change(format!("create directory {top}"), folder(source, &top));
        made.push(top.as_str());
    }
    for ((from, stat), to) in found.iter().zip(copies) {
        let is_same = sums.get(from) == sums.get(to) || !args.allows("force");
        let script = match stat.kind {
            _ if old(to).is_some() && is_same => continue,
            FileType::Directory => folder(from, to),
            _ => write::replace(to, copy_of(from, stat, to, old(to))),
        };
        decision.change(format!("write {to}"), script);
        made.push(to);
    }
    if !made.is_empty() && !owners.is_empty() {
        decision.then(owners.give_to_all(&made));
    }
    owners.enforce_on_all(&top, &existing, &mut decision);
    decision.returns("dest", args.required("dest")?);
    Ok(decision)
}
