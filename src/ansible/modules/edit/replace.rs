//! `replace`: every match of a regular expression.

use super::{Original, PATH, probe};
use crate::ansible::modules::attributes::{MODE, with_attributes};
use crate::ansible::modules::param::{choice, text};
use crate::ansible::modules::write::{BACKUP, VALIDATE};
use crate::ansible::modules::{Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type};
use crate::ansible::template::Pattern;

pub(crate) const REPLACE: Module = Module {
    names: &["replace"],
    kind: ModuleKind::EditsFiles,
    params: with_attributes![
        PATH,
        Param::required(&["regexp"], Type::Text),
        text(&["replace"]),
        text(&["after"]),
        text(&["before"]),
        choice(&["encoding"], &["utf-8", "utf8", "UTF-8"]),
        BACKUP,
        VALIDATE,
        MODE,
    ],
    one_of: &[],
    probe,
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = Original::existing(args.required("path")?, host)?;
    let (after, count) = edit(&file.text, args)?;
    let mut decision = Decision::default();
    decision.returns("rc", 0);
    let msg = format!("{count} replacements made");
    file.edited(&after, &msg, args, host, &mut decision)?;
    Ok(decision)
}

/// The part of `text` between `after` and `before`.
fn section(text: &str, args: &Args) -> Result<Option<(usize, usize)>, Stop> {
    let compile = |name| {
        args.given(name)
            .map(|p| Pattern::new(&format!("(?s){p}")))
            .transpose()
    };
    let (after, before) = (compile("after")?, compile("before")?);
    let start = match &after {
        Some(after) => after.search(text)?.map(|found| found.span().1),
        None => Some(0),
    };
    let (Some(start), Some(before)) = (start, before) else {
        return Ok(start.map(|start| (start, text.len())));
    };
    let ends = before.find_all(text).map(|found| Ok(found?.span().0));
    let ends = ends.collect::<Result<Vec<usize>, Stop>>()?;
    // Between two marks the section is the shortest, and up to one the longest.
    let mut ends = ends.into_iter().filter(|end| *end >= start);
    let end = if after.is_some() {
        ends.next()
    } else {
        ends.next_back()
    };
    Ok(end.map(|end| (start, end)))
}

fn edit(text: &str, args: &Args) -> Result<(String, usize), Stop> {
    let pattern = Pattern::new(&format!("(?m){}", args.required("regexp")?))?;
    let mut edited = text.to_owned();
    let Some((start, end)) = section(text, args)? else {
        return Ok((edited, 0));
    };
    let with = args.text("replace").unwrap_or_default();
    let (new, count) = pattern.replace(text.get(start..end).unwrap_or_default(), with, 0)?;
    edited.replace_range(start..end, &new);
    Ok((edited, count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::check_edits;

    #[test]
    fn replaces_within_the_section() {
        check_edits(
            &REPLACE,
            |text, args| Ok(edit(text, args)?.0),
            &[
                (
                    "a=1\nb=2\n",
                    r"{regexp: '^(\w)=\d$', replace: '\1'}",
                    "a\nb\n",
                ),
                ("x[x]x]x", r"{regexp: x, after: '\['}", "x[]]"),
                ("x[x]x]x", r"{regexp: x, before: '\]'}", "[]]x"),
                (
                    "x[x]x]x",
                    r"{regexp: x, after: '\[', before: '\]'}",
                    "x[]x]x",
                ),
                ("x", "{regexp: x, after: z}", "x"),
            ],
        );
    }
}
