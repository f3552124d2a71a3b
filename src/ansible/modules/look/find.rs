//! `find`: the files in folders that pass some tests.

use serde_json::json;

use crate::ansible::modules::attributes::{MODE, apply_mode};
use crate::ansible::modules::observed::{FileType, Kind, Stat};
use crate::ansible::modules::param::{choice, count, flag, list, text};
use crate::ansible::modules::{
    Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, digest, tree, write,
};
use crate::ansible::template::{Pattern, Vars};
use crate::base::shell::Script;
use crate::sh;

pub(crate) const FIND: Module = Module {
    names: &["find"],
    kind: ModuleKind::ReadOnly,
    params: &[
        Param::required(&["paths", "name", "path"], Type::Paths),
        list(&["patterns", "pattern"]),
        list(&["excludes", "exclude"]),
        flag(&["use_regex"]),
        text(&["contains"]),
        flag(&["read_whole_file"]),
        choice(&["file_type"], &["any", "directory", "file", "link"]),
        text(&["age"]),
        choice(&["age_stamp"], &["atime", "mtime", "ctime"]),
        text(&["size"]),
        flag(&["recurse"]),
        count(&["depth"]),
        flag(&["hidden"]),
        flag(&["follow"]),
        flag(&["get_checksum"]),
        digest::ALGORITHM,
        MODE,
        flag(&["exact_mode"]),
        count(&["limit"]),
    ],
    one_of: &[],
    probe,
    compare,
};

fn listing(folder: &str, args: &Args) -> Query {
    let depth = if args.is("recurse") {
        args.count("depth").filter(|depth| *depth > 0)
    } else {
        Some(1)
    };
    tree::under(folder, depth, args.is("follow"))
}

fn clock() -> Query {
    Query::script(&sh!("date +%s%6N"))
}

fn probe(args: &Args) -> Vec<Query> {
    let folders = args.list("paths").into_iter();
    let queries = folders.flat_map(|folder| [Kind::Followed.of(folder), listing(folder, args)]);
    queries.chain(args.has("age").then(clock)).collect()
}

/// A number with a unit, such as `-2w`. `worths` has what each letter of `units` stands for.
fn amount(name: &str, units: &str, worths: [i64; 5], args: &Args) -> Result<Option<i64>, Stop> {
    let read = |written: &str| {
        let written = written.to_lowercase();
        let mut units = units.chars().zip(worths);
        let unit = units.find_map(|(unit, worth)| Some((written.strip_suffix(unit)?, worth)));
        let (number, worth) = unit.unwrap_or((&written, 1));
        let amount = number
            .parse::<i64>()
            .ok()
            .and_then(|number| number.checked_mul(worth));
        amount.ok_or_else(|| Stop::failed(format!("`{name}` cannot be `{written}`")))
    };
    args.text(name).map(read).transpose()
}

/// A negative bound means "at most".
fn within(bound: Option<i64>, value: i64) -> bool {
    bound.is_none_or(|bound| {
        if bound < 0 {
            value <= bound.saturating_neg()
        } else {
            value >= bound
        }
    })
}

enum Name {
    Glob(Option<glob::Pattern>),
    Regex(Pattern),
}

fn names(name: &str, args: &Args) -> Result<Vec<Name>, Stop> {
    let compile = |pattern: &str| match args.is("use_regex") {
        true => Ok(Name::Regex(Pattern::new(pattern)?)),
        false => Ok(Name::Glob(
            glob::Pattern::new(&pattern.replace("**", "*")).ok(),
        )),
    };
    args.list(name).into_iter().map(compile).collect()
}

/// As Python's `re.match`.
fn starts(pattern: &Pattern, text: &str) -> Result<bool, String> {
    Ok((pattern.search(text)?).is_some_and(|found| found.span().0 == 0))
}

/// A pattern that gives up is an error: taking it for "no match" would let an excluded file through.
fn any(mut verdicts: impl Iterator<Item = Result<bool, String>>) -> Result<bool, String> {
    verdicts.find(|is| *is != Ok(false)).unwrap_or(Ok(false))
}

fn matches_any(names: &[Name], path: &str) -> Result<bool, String> {
    let name = write::name_of(path);
    any(names.iter().map(|pattern| match pattern {
        Name::Glob(glob) => Ok(glob.as_ref().is_some_and(|glob| glob.matches(name))),
        Name::Regex(pattern) => starts(pattern, name),
    }))
}

fn keep(
    found: &mut Vec<(String, Stat)>,
    mut is_wanted: impl FnMut(&str) -> Result<bool, String>,
) -> Result<(), String> {
    for entry in std::mem::take(found) {
        found.extend(is_wanted(&entry.0)?.then_some(entry));
    }
    Ok(())
}

fn select(found: &mut Vec<(String, Stat)>, args: &Args, host: &Observed) -> Result<(), Stop> {
    let (patterns, excludes) = (names("patterns", args)?, names("excludes", args)?);
    let age = amount("age", "smhdw", [1, 60, 3600, 86400, 604_800], args)?;
    let bytes = [1, 1 << 10, 1 << 20, 1 << 30, 1 << 40];
    let size = amount("size", "bkmgt", bytes, args)?;
    let now: i64 = match age {
        Some(_) => host.output(clock())?.trim().parse().unwrap_or(0),
        None => 0,
    };
    let mode = args
        .text("mode")
        .and_then(|mode| apply_mode(mode, 0, false));
    found.retain(|(path, stat)| {
        let [atime, mtime, ctime] = stat.inode.as_ref().map_or([0; 3], |inode| inode.times);
        let time = match args.text("age_stamp") {
            Some("atime") => atime,
            Some("ctime") => ctime,
            _ => mtime,
        };
        let is_of_kind = match args.text("file_type") {
            Some("any") => true,
            Some("directory") => stat.kind == FileType::Directory,
            Some("link") => stat.kind == FileType::Link,
            _ => stat.kind == FileType::File,
        };
        let has_mode = |mode| {
            if args.allows("exact_mode") {
                stat.mode == mode
            } else {
                stat.mode & mode != 0
            }
        };
        is_of_kind
            && (args.is("hidden") || !write::name_of(path).starts_with('.'))
            && within(age, now.saturating_sub(time) / 1_000_000)
            && (stat.kind != FileType::File || within(size, stat.size as i64))
            && mode.is_none_or(has_mode)
    });
    keep(found, |path| {
        Ok(
            (patterns.is_empty() || matches_any(&patterns, path)?)
                && !matches_any(&excludes, path)?,
        )
    })?;
    if let Some(pattern) = args
        .text("contains")
        .filter(|_| matches!(args.text("file_type"), None | Some("file")))
    {
        let pattern = Pattern::new(pattern)?;
        let contents = host.output(Query::script(&sh!(
            r#"for p in {}; do tr -d '\0' <"$p"; printf '\0'; done"#,
            Script::words(found.iter().map(|(path, _)| path))
        )))?;
        let mut contents = contents.split('\0');
        keep(found, |_| match contents.next().unwrap_or_default() {
            text if args.is("read_whole_file") => pattern.is_match(text),
            text => any(text
                .split_inclusive('\n')
                .map(|line| starts(&pattern, line))),
        })?;
    }
    Ok(())
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (mut found, mut skipped) = (Vec::new(), Vec::new());
    for folder in args.list("paths") {
        match host.stat(Kind::Followed.of(folder))? {
            Some(stat) if stat.kind == FileType::Directory => {
                found.extend(tree::read(listing(folder, args), host)?)
            }
            _ => skipped.push((
                folder.to_owned(),
                json!(format!("'{folder}' is not a directory")),
            )),
        }
    }
    let examined = found.len();
    select(&mut found, args, host)?;
    found.truncate(
        args.count("limit")
            .map_or(usize::MAX, |limit| limit as usize),
    );
    let files = found
        .iter()
        .filter(|(_, stat)| args.is("get_checksum") && stat.kind == FileType::File);
    let files = Vec::from_iter(files.map(|(path, _)| path.as_str()));
    let sums = tree::checksums(
        args.text("checksum_algorithm").unwrap_or("sha1"),
        &files,
        host,
    )?;
    let describe = |(path, stat): &(String, Stat)| {
        let mut file = super::describe(path, stat);
        file.extend(
            sums.get(path)
                .map(|sum| ("checksum".to_owned(), json!(sum))),
        );
        file
    };
    let mut decision = Decision::default();
    decision.returns_all(json!({
        "files": Vec::from_iter(found.iter().map(describe)),
        "matched": found.len(),
        "examined": examined,
        "msg": if skipped.is_empty() { "All paths examined" } else { "Not all paths examined" },
        "skipped_paths": Vars::from_iter(skipped),
    }));
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, args, result};

    #[test]
    fn each_test_narrows_the_list() {
        let record = |path, mode, size, time| {
            format!("{path}|{mode}|0|root|0|root|{size}|1 1 1 1 1 0 {time} 0|").replace("|", "\0")
        };
        let listed = [
            record("/d/a.log", "81a4", 2048, 100),
            record("/d/b.txt", "8180", 1, 90_000),
            record("/d/.c.log", "81a4", 1, 100),
            record("/d/e", "41ed", 1, 100),
        ];
        let host = (Host::default()
            .directory("/d")
            .answer(clock(), "90001000000"))
        .answer(listing("/d", &args(&FIND, "{}")), &listed.concat());
        for (given, expected) in [
            ("", "/d/a.log /d/b.txt"),
            ("patterns: '*.log', hidden: yes", "/d/.c.log /d/a.log"),
            ("patterns: log, use_regex: yes", ""),
            ("excludes: 'a*', file_type: any", "/d/b.txt /d/e"),
            ("age: 1d", "/d/a.log"),
            ("size: -1k", "/d/b.txt"),
            ("mode: o=r, exact_mode: no", "/d/a.log"),
        ] {
            let found = result(&FIND, &host, &format!("{{paths: /d, {given}}}"));
            let files = found["files"].as_array().unwrap().iter();
            let paths: Vec<_> = files.map(|file| file["path"].as_str().unwrap()).collect();
            assert_eq!(paths.join(" "), expected, "{given}");
        }
    }
}
