//! Filters on paths, as Python's `os.path` has them.

use minijinja::Value;

use super::{Table, regex};
use crate::ansible::template::args::Args;
use crate::ansible::template::value::{R, invalid, items, list, ok, string, tuple};
use crate::ansible::template::{Pattern, files, print};
use crate::base::program;

pub(crate) const FILTERS: Table = &[
    ("basename", |path, args| {
        args.none(string(path)?.rsplit('/').next())
    }),
    ("dirname", |path, args| {
        let folder = string(path)?.trim_end_matches(|c| c != '/');
        args.none(
            Some(folder.trim_end_matches('/'))
                .filter(|rest| !rest.is_empty())
                .unwrap_or(folder),
        )
    }),
    ("splitext", |path, args| {
        let path = string(path)?;
        let name = path
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .trim_start_matches('.');
        let length = name.rfind('.').map_or(0, |at| name.len() - at);
        args.none(tuple(<[&str; 2]>::from(path.split_at(path.len() - length))))
    }),
    ("path_join", |parts, args| match parts.as_str() {
        Some(path) => args.none(path),
        None => args.none(
            items(parts)?
                .iter()
                .try_fold(String::new(), |path, part| join(path, string(part)?))?,
        ),
    }),
    ("normpath", |path, args| args.none(normal(string(path)?))),
    ("expanduser", |path, args| {
        args.none(expand_user(string(path)?))
    }),
    ("expandvars", |path, args| {
        let text = string(path)?;
        args.none(regex::with(VARIABLE, |pattern| {
            expand_variables(pattern, text)
        })?)
    }),
    ("realpath", |path, args| {
        let whole = absolute(string(path)?)?;
        let mut known = std::path::Path::new(&whole).ancestors();
        let real = known.find_map(|start| {
            Some(
                files::text(&start.canonicalize().ok()?)
                    + "/"
                    + whole.get(start.as_os_str().len()..)?,
            )
        });
        args.none(normal(&real.unwrap_or_default().replace("//", "/")))
    }),
    ("relpath", |path, args| {
        let [start] = args.bind(["start"])?;
        let (path, start) = (absolute(string(path)?)?, absolute(&start.text_or(".")?)?);
        let shared = parts(&path)
            .zip(parts(&start))
            .take_while(|(a, b)| a == b)
            .count();
        let steps: Vec<&str> = parts(&start)
            .skip(shared)
            .map(|_| "..")
            .chain(parts(&path).skip(shared))
            .collect();
        ok(normal(&steps.join("/")))
    }),
    ("commonpath", common),
    ("fileglob", |pattern, args| {
        args.none(list(files::matching(string(pattern)?)?))
    }),
];

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}

pub(crate) fn join(mut path: String, part: &str) -> R<String> {
    if part.starts_with('/') {
        path.clear();
    } else if !path.is_empty() && !path.ends_with('/') {
        path.push('/');
    }
    print::append(&mut path, part).map(|()| path)
}

pub(crate) fn normal(path: &str) -> String {
    let (root, mut kept) = (if path.starts_with('/') { "/" } else { "" }, Vec::new());
    for part in parts(path) {
        if part != ".." || (kept.pop_if(|last| *last != "..").is_none() && root.is_empty()) {
            kept.push(part);
        }
    }
    Some(root.to_owned() + &kept.join("/"))
        .filter(|path| !path.is_empty())
        .unwrap_or(".".to_owned())
}

fn absolute(path: &str) -> R<String> {
    let cwd = std::env::current_dir().map_err(invalid)?;
    Ok(normal(&join(files::text(&cwd), path)?))
}

fn common(paths: &Value, args: Args) -> R {
    let paths = items(paths)?;
    let first = string(paths.first().ok_or_else(|| invalid("there are no paths"))?)?;
    let mut shared: Vec<&str> = parts(first).collect();
    for path in &paths {
        let path = string(path)?;
        if path.starts_with('/') != first.starts_with('/') {
            return Err(invalid("absolute and relative paths are mixed"));
        }
        shared.truncate(
            parts(path)
                .zip(&shared)
                .take_while(|(a, b)| a == *b)
                .count(),
        );
    }
    args.none(
        [
            if first.starts_with('/') { "/" } else { "" },
            &shared.join("/"),
        ]
        .concat(),
    )
}

/// A field of the controller's account whose field `by` is `wanted`.
pub(crate) fn account(by: usize, wanted: &str, field: usize) -> Option<String> {
    let accounts = match cfg!(target_os = "macos") {
        // macOS keeps users out of /etc/passwd. `id -P` has three more fields after the group.
        true => {
            let record = program::printed_by("id", &["-P", "--", wanted])?;
            let fields = || record.split(':');
            Vec::from_iter(fields().take(4).chain(fields().skip(7))).join(":")
        }
        false => std::fs::read_to_string("/etc/passwd").ok()?,
    };
    let line = accounts
        .lines()
        .find(|line| line.split(':').nth(by) == Some(wanted))?;
    line.split(':').nth(field).map(str::to_owned)
}

pub(crate) fn expand_user(path: &str) -> String {
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let home = match first.strip_prefix('~') {
        Some("") => std::env::home_dir().map(|home| files::text(&home)),
        Some(user) => account(0, user, 5),
        None => None,
    };
    home.map_or_else(|| path.to_owned(), |home| home + rest)
}

const VARIABLE: &str = r"\$(?:(\w+)|\{([^}=]+)\})";

fn expand_variables(pattern: &Pattern, text: &str) -> R<String> {
    let (mut out, mut copied) = (String::new(), 0);
    for found in pattern.find_all(text) {
        let found = found.map_err(invalid)?;
        if let Ok(value) = std::env::var(found.group(1).or(found.group(2)).unwrap_or_default()) {
            print::append(
                &mut out,
                text.get(copied..found.span().0).unwrap_or_default(),
            )?;
            print::append(&mut out, &value)?;
            copied = found.span().1;
        }
    }
    Ok(out + text.get(copied..).unwrap_or_default())
}
