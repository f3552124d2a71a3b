//! `lineinfile`: one line of a file that others own.

use super::{Original, PATH, bare, probe};
use crate::ansible::modules::attributes::{MODE, with_attributes};
use crate::ansible::modules::param::{STATE, flag, text};
use crate::ansible::modules::write::{BACKUP, VALIDATE};
use crate::ansible::modules::{Args, Decision, Module, ModuleKind, Observed, Stop};
use crate::ansible::template::Pattern;

pub(crate) const LINEINFILE: Module = Module {
    names: &["lineinfile"],
    kind: ModuleKind::EditsFiles,
    params: with_attributes![
        PATH,
        text(&["line", "value"]),
        text(&["regexp", "regex"]),
        text(&["search_string"]),
        STATE,
        text(&["insertafter"]),
        text(&["insertbefore"]),
        flag(&["backrefs"]),
        flag(&["firstmatch"]),
        flag(&["create"]),
        BACKUP,
        VALIDATE,
        MODE,
    ],
    one_of: &["line", "regexp", "search_string"],
    probe,
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = Original::read(args.required("path")?, host)?;
    let mut decision = Decision::default();
    if !file.exists && args.wants_absent() {
        decision.returns("msg", "file not present");
        return Ok(decision);
    }
    file.required(args.is("create"))?;
    let after = edit(&file.text, args)?;
    let (had, has) = (file.text.lines().count(), after.lines().count());
    let msg = if args.wants_absent() {
        decision.returns("found", had - has);
        &format!("{} line(s) removed", had - has)
    } else if has > had {
        "line added"
    } else {
        "line replaced"
    };
    decision.returns("backup", "");
    file.edited(&after, msg, args, host, &mut decision)?;
    Ok(decision)
}

/// The numbers of the lines in which `pattern` is found.
fn matching(pattern: &Pattern, lines: &[&str]) -> Result<Vec<usize>, Stop> {
    let mut found = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        if pattern.is_match(&line.replace("\r\n", "\n"))? {
            found.push(at);
        }
    }
    Ok(found)
}

fn edit(text: &str, args: &Args) -> Result<String, Stop> {
    args.either("insertbefore", "insertafter")?;
    args.either("regexp", "search_string")?;
    if args.is("backrefs") && !args.wants_absent() {
        args.required("regexp")?;
    }
    let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
    let literal = args.text("search_string").map(Pattern::escape);
    let pattern = args
        .text("regexp")
        .or(literal.as_deref())
        .map(Pattern::new)
        .transpose()?;
    let found = pattern.as_ref().map(|p| matching(p, &lines)).transpose()?;
    if args.wants_absent() {
        let stays = |(at, line): &(usize, &str)| match &found {
            Some(found) => found.binary_search(at).is_err(),
            None => Some(bare(line)) != args.text("line"),
        };
        return Ok(lines
            .into_iter()
            .enumerate()
            .filter(stays)
            .map(|(_, line)| line)
            .collect());
    }

    let pick = |found: Vec<usize>| {
        if args.is("firstmatch") {
            found.first().copied()
        } else {
            found.last().copied()
        }
    };
    let wanted = args.required("line")?;
    let ending = if lines.first().is_some_and(|line| line.ends_with("\r\n")) {
        "\r\n"
    } else {
        "\n"
    };
    let same = lines.iter().rposition(|line| bare(line) == bare(wanted));
    let (place, new) = match found.and_then(pick).or(same) {
        Some(at) => {
            let old = lines.get(at).unwrap_or(&"").replace("\r\n", "\n");
            let pattern = pattern.as_ref().filter(|_| args.is("backrefs"));
            let new = match pattern.map(|p| p.search(&old)).transpose()?.flatten() {
                Some(groups) => groups.expand(wanted)?,
                None => wanted.to_owned(),
            };
            let new = new.strip_suffix('\n').unwrap_or(&new);
            if old.strip_suffix('\n') == Some(new) {
                return Ok(text.to_owned());
            }
            (at..at + 1, new.to_owned())
        }
        None if args.is("backrefs") => return Ok(text.to_owned()),
        None => {
            let find = |anchor| Ok::<_, Stop>(pick(matching(&Pattern::new(anchor)?, &lines)?));
            let at = match (args.given("insertbefore"), args.given("insertafter")) {
                (Some("BOF"), _) | (_, Some("BOF")) => Some(0),
                (None, None | Some("EOF")) => None,
                (Some(before), _) => find(before)?,
                (_, Some(after)) => find(after)?.map(|at| at + 1),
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
    use super::*;
    use crate::ansible::modules::table::{Host, args, check};

    #[test]
    fn edits_once() {
        for (before, given, after) in [
            ("", "{line: a}", "a\n"),
            ("a", "{line: a}", "a\n"),
            ("#k\nk\n", r"{line: k 1, regexp: '^(?!#)k\s'}", "#k\nk 1\n"),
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
