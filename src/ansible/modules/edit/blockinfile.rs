//! `blockinfile`: the lines between two markers.

use super::{Original, PATH, bare, end_line, probe};
use crate::ansible::modules::attributes::{MODE, with_attributes};
use crate::ansible::modules::param::{STATE, flag, text};
use crate::ansible::modules::write::{BACKUP, VALIDATE};
use crate::ansible::modules::{Args, Decision, Module, ModuleKind, Observed, Stop};
use crate::ansible::template::Pattern;

pub(crate) const BLOCKINFILE: Module = Module {
    names: &["blockinfile"],
    kind: ModuleKind::EditsFiles,
    params: with_attributes![
        PATH,
        text(&["block", "content"]),
        STATE,
        text(&["marker"]),
        text(&["marker_begin"]),
        text(&["marker_end"]),
        text(&["insertafter"]),
        text(&["insertbefore"]),
        flag(&["prepend_newline"]),
        flag(&["append_newline"]),
        flag(&["create"]),
        BACKUP,
        VALIDATE,
        MODE,
    ],
    one_of: &[],
    probe,
    compare,
};

fn block(args: &Args) -> Option<&str> {
    args.given("block").filter(|_| !args.wants_absent())
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = Original::read(args.required("path")?, host)?;
    let mut decision = Decision::default();
    if !file.exists && args.wants_absent() {
        decision.returns("msg", format!("File {} not present", file.path));
        return Ok(decision);
    }
    file.required(args.is("create"))?;
    let msg = match block(args) {
        _ if !file.exists => "File created",
        Some(_) => "Block inserted",
        None => "Block removed",
    };
    file.edited(&edit(&file.text, args)?, msg, args, host, &mut decision)?;
    Ok(decision)
}

/// The line before which a new block goes, unless that is the end.
fn place(text: &str, args: &Args) -> Result<Option<usize>, Stop> {
    let (anchor, is_after) = match (args.text("insertbefore"), args.text("insertafter")) {
        (Some("BOF"), _) => return Ok(Some(0)),
        (None, None | Some("EOF")) => return Ok(None),
        (Some(before), _) => (before, false),
        (_, Some(after)) => (after, true),
    };
    let (pattern, mut line) = (Pattern::new(anchor)?, None);
    let flags = anchor
        .strip_prefix("(?")
        .and_then(|rest| rest.split(')').next());
    if flags.is_some_and(|flags| flags.contains('m') && flags.chars().all(char::is_alphabetic)) {
        let span = pattern.search(text)?.map(|found| found.span());
        let before = span.and_then(|(start, end)| text.get(..if is_after { end } else { start }));
        line = before.map(|before| before.matches('\n').count());
    } else {
        for (at, each) in text.split_inclusive('\n').enumerate() {
            line = pattern.is_match(each)?.then_some(at).or(line);
        }
    }
    Ok(line.map(|line| line + usize::from(is_after)))
}

fn edit(text: &str, args: &Args) -> Result<String, Stop> {
    args.either("insertbefore", "insertafter")?;
    let marker = args
        .text("marker")
        .unwrap_or("# {mark} ANSIBLE MANAGED BLOCK");
    let [begin, end] = [("marker_begin", "BEGIN"), ("marker_end", "END")]
        .map(|(name, default)| marker.replace("{mark}", args.text(name).unwrap_or(default)));
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let last = |marker: &str| lines.iter().rposition(|line| bare(line) == marker);
    let (from, to) = match last(&begin).zip(last(&end)) {
        Some((a, b)) => (a.min(b), a.max(b) + 1),
        None if block(args).is_none() => return Ok(text.to_owned()),
        None => place(text, args)?.map_or((lines.len(), lines.len()), |at| (at, at)),
    };
    let mut edited: String = lines.iter().take(from).copied().collect();
    let rest: String = lines.iter().skip(to).copied().collect();
    if let Some(block) = block(args) {
        end_line(&mut edited);
        if args.is("prepend_newline") && edited.lines().next_back().is_some_and(|l| !l.is_empty()) {
            edited.push('\n');
        }
        edited += &format!(
            "{begin}\n{}\n{end}\n",
            block.strip_suffix('\n').unwrap_or(block)
        );
        if args.is("append_newline") && !rest.is_empty() && !rest.starts_with('\n') {
            edited.push('\n');
        }
    }
    Ok(edited + &rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::check_edits;

    #[test]
    fn keeps_one_block() {
        let old = "a\nBEGIN\nx\nEND\nz\n";
        check_edits(
            &BLOCKINFILE,
            |text, args| edit(text, &args.with("marker", "{mark}")),
            &[
                ("a", "{block: x}", "a\nBEGIN\nx\nEND\n"),
                ("a\nz\n", "{block: x, insertafter: ^a}", old),
                ("a\nz\n", "{block: x, insertbefore: '(?m)^z'}", old),
                (
                    old,
                    "{block: w, insertbefore: BOF}",
                    "a\nBEGIN\nw\nEND\nz\n",
                ),
                (
                    old,
                    "{block: x, prepend_newline: yes, append_newline: yes}",
                    "a\n\nBEGIN\nx\nEND\n\nz\n",
                ),
                (old, "{block: x, state: absent}", "a\nz\n"),
                (old, "{block: ''}", "a\nz\n"),
            ],
        );
    }
}
