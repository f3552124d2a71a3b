//! `lineinfile`: one line of a file that others own.

use regex::Regex;

use super::attributes::{GROUP, MODE, OWNER};
use super::write::{self, Content, VALIDATE};
use super::{Args, Decision, Module, Observed, Param, Stop, Type};
use crate::sh;

pub const LINEINFILE: Module = Module {
    names: &["lineinfile"],
    params: &[
        Param::required(&["path", "dest", "destfile", "name"], Type::Path),
        Param::optional(&["line", "value"], Type::Text),
        Param::optional(&["regexp", "regex"], Type::Text),
        Param::optional(&["search_string"], Type::Text),
        Param::optional(&["state"], Type::Choice(&["present", "absent"])),
        Param::optional(&["insertafter"], Type::Text),
        Param::optional(&["insertbefore"], Type::Text),
        Param::optional(&["backrefs"], Type::Bool),
        Param::optional(&["firstmatch"], Type::Bool),
        Param::optional(&["create"], Type::Bool),
        MODE,
        OWNER,
        GROUP,
        VALIDATE,
    ],
    one_of: &["line", "regexp", "search_string"],
    probe: |args| {
        args.text("path")
            .map(write::probe_for_edit)
            .unwrap_or_default()
    },
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (path, before) = write::read_for_edit(args.required("path")?, host)?;
    let mut decision = Decision::default();
    if before.is_none() {
        if args.text("state") == Some("absent") {
            return Ok(decision);
        }
        if !args.is("create") {
            return Err(Stop::Lacks(format!(
                "{path} does not exist: `create: true` makes it"
            )));
        }
        decision.then(sh!("mkdir -p -- {}", write::folder_of(&path)));
    }
    let after = edit(&before.unwrap_or_default(), args)?;
    write::ensure(
        &path,
        &Content::Bytes(after.as_bytes()),
        args,
        host,
        &mut decision,
    )?;
    Ok(decision)
}

fn compile(pattern: &str) -> Result<Regex, Stop> {
    Regex::new(pattern).map_err(|error| Stop::failed(error.to_string()))
}

fn bare(line: &str) -> &str {
    line.trim_end_matches(['\r', '\n'])
}

fn edit(text: &str, args: &Args) -> Result<String, Stop> {
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    let literal = args.text("search_string").map(regex::escape);
    let pattern = args
        .text("regexp")
        .or(literal.as_deref())
        .map(compile)
        .transpose()?;
    if args.text("state") == Some("absent") {
        match &pattern {
            Some(pattern) => lines.retain(|line| !pattern.is_match(bare(line))),
            None => lines.retain(|line| Some(bare(line)) != args.text("line")),
        }
        return Ok(lines.concat());
    }

    let find = |pattern: &Regex| {
        let mut found = lines
            .iter()
            .enumerate()
            .filter(|(_, l)| pattern.is_match(bare(l)));
        let found = if args.is("firstmatch") {
            found.next()
        } else {
            found.next_back()
        };
        found.map(|(at, line)| (at, bare(line)))
    };
    let wanted = bare(args.required("line")?);
    let ending = if lines.first().is_some_and(|line| line.ends_with("\r\n")) {
        "\r\n"
    } else {
        "\n"
    };
    let (place, new) = match pattern.as_ref().and_then(|p| Some((p, find(p)?))) {
        Some((pattern, (at, old))) => {
            let found = pattern.captures(old).filter(|_| args.is("backrefs"));
            let new = found.map_or(wanted.into(), |found| {
                crate::template::expand(wanted, &found)
            });
            if new == old {
                return Ok(text.to_owned());
            }
            (at..at + 1, new)
        }
        None if args.is("backrefs") || lines.iter().any(|line| bare(line) == wanted) => {
            return Ok(text.to_owned());
        }
        None => {
            let at = match (args.text("insertbefore"), args.text("insertafter")) {
                (Some(_), Some(_)) => {
                    return Err(Stop::failed("give either `insertbefore` or `insertafter`"));
                }
                (Some("BOF"), _) | (_, Some("BOF")) => Some(0),
                (None, None | Some("EOF")) => None,
                (Some(before), _) => find(&compile(before)?).map(|(at, _)| at),
                (_, Some(after)) => find(&compile(after)?).map(|(at, _)| at + 1),
            };
            let at = at.unwrap_or(lines.len());
            (at..at, wanted.to_owned())
        }
    };
    let follows_open_line = place.start == lines.len() && !text.is_empty() && !text.ends_with('\n');
    lines.splice(
        place,
        [if follows_open_line { ending } else { "" }, &new, ending],
    );
    Ok(lines.concat())
}

#[cfg(test)]
mod tests {
    use super::super::table::{Host, args, check};
    use super::*;

    #[test]
    fn edits_once() {
        for (before, given, after) in [
            ("", "{line: a}", "a\n"),
            ("a", "{line: a}", "a"),
            ("a", "{line: b}", "a\nb\n"),
            ("a\r\n", "{line: b}", "a\r\nb\r\n"),
            ("k=1\nk=2\n", "{line: k=3, regexp: ^k=}", "k=1\nk=3\n"),
            (
                "k=1\nk=2\n",
                "{line: k=3, regexp: ^k=, firstmatch: yes}",
                "k=3\nk=2\n",
            ),
            ("#k\nz\n", "{line: k, regexp: ^#k}", "k\nz\n"),
            ("a\nc\n", "{line: b, insertafter: ^a}", "a\nb\nc\n"),
            ("a\nc\n", "{line: b, insertbefore: ^c$}", "a\nb\nc\n"),
            ("a\n", "{line: b, insertbefore: BOF}", "b\na\n"),
            (
                "x swap\n",
                r"{line: '#\1', regexp: '^([^#].*swap)', backrefs: yes}",
                "#x swap\n",
            ),
            ("a.\nab\na.\n", "{search_string: a., state: absent}", "ab\n"),
            ("a\nb\n", "{line: a, state: absent}", "b\n"),
        ] {
            let given = args(&LINEINFILE, given);
            assert_eq!(edit(before, &given).unwrap(), after);
            assert_eq!(edit(after, &given).unwrap(), after);
        }
    }

    #[test]
    fn a_missing_file_is_made_only_on_request() {
        check(
            &LINEINFILE,
            &Host::default(),
            &[
                (
                    "{path: /f, line: a}",
                    "lacks: /f does not exist: `create: true` makes it",
                ),
                ("{path: /f, line: a, create: yes}", "write /f"),
                ("{path: /f, line: a, state: absent}", ""),
            ],
        );
    }
}
