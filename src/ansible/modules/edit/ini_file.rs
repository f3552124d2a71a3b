//! `ini_file`: an option or a section.

use super::{Original, joined, probe};
use crate::ansible::modules::attributes::{MODE, with_attributes};
use crate::ansible::modules::param::{STATE, flag, list, text};
use crate::ansible::modules::write::BACKUP;
use crate::ansible::modules::{Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type};

pub(crate) const INI_FILE: Module = Module {
    names: &["ini_file"],
    kind: ModuleKind::EditsFiles,
    params: with_attributes![
        Param::required(&["path", "dest"], Type::Path),
        text(&["section"]),
        text(&["option"]),
        text(&["value"]),
        list(&["values"]),
        STATE,
        flag(&["exclusive"]),
        flag(&["no_extra_spaces"]),
        flag(&["ignore_spaces"]),
        flag(&["allow_no_value"]),
        flag(&["modify_inactive_option"]),
        flag(&["create"]),
        flag(&["follow"]),
        BACKUP,
        MODE,
    ],
    one_of: &[],
    probe,
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = Original::read(args.required("path")?, host)?;
    let mut decision = Decision::default();
    decision.returns("path", args.text("path"));
    file.required(args.allows("create"))?;
    let (after, msg) = edit(&file.text, args)?;
    decision.returns("msg", if after == file.text { "OK" } else { msg });
    if file.exists || !args.wants_absent() {
        file.becomes(&after, args, host, &mut decision)?;
        decision.describes(&file.path, args, host);
    }
    Ok(decision)
}

/// The value that `line` gives to `option`, and whether the line is a comment.
fn value_in<'a>(line: &'a str, option: &str) -> Option<(&'a str, bool)> {
    let line = line.trim_start();
    let active = line.strip_prefix(['#', ';']).unwrap_or(line).trim_start();
    let rest = active.strip_prefix(option)?.trim_start();
    let value = if rest.is_empty() {
        rest
    } else {
        rest.strip_prefix('=')?.trim_start()
    };
    Some((value, active.len() < line.len()))
}

/// `None` stands for an option without a value.
fn values(args: &Args) -> Result<Vec<Option<&str>>, Stop> {
    args.either("value", "values")?;
    let all = args.text("value").into_iter().chain(args.list("values"));
    let all = indexmap::IndexSet::<_>::from_iter(all.map(Some));
    match all.is_empty() && args.has("option") && !args.wants_absent() {
        true if args.is("allow_no_value") => Ok(vec![None]),
        true => Err(Stop::failed(
            "`option` needs `value`, `values` or `allow_no_value`",
        )),
        false => Ok(Vec::from_iter(all)),
    }
}

fn edit(text: &str, args: &Args) -> Result<(String, &'static str), Stop> {
    // Ansible reads the file as `utf-8-sig`, so an edit drops the byte order mark.
    let bare = text.trim_start_matches('\u{feff}');
    let mut lines: Vec<String> = bare.lines().map(str::to_owned).collect();
    let unedited = lines.clone();
    // Ansible starts a new file with an empty line.
    if lines.is_empty() && !args.wants_absent() {
        lines.push(String::new());
    }
    let section = args.given("section").map(str::trim);
    let is_header = |line: &String| {
        line.strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
            .map(|(name, _)| name.trim())
            == section
    };
    let mut msg = None;
    let start = match section.map(|name| (name, lines.iter().position(is_header))) {
        None => 0,
        Some((_, Some(at))) => at + 1,
        Some(_) if args.wants_absent() => return Ok((text.to_owned(), "OK")),
        Some((name, None)) => {
            msg = Some(if args.has("option") {
                "section and option added"
            } else {
                "only section added"
            });
            lines.push(format!("[{name}]"));
            lines.len()
        }
    };
    let length = lines
        .iter()
        .skip(start)
        .take_while(|line| !line.starts_with('['))
        .count();
    let mut body: Vec<String> = lines.drain(start..start + length).collect();
    let values = values(args)?;
    let done = match args.given("option") {
        None if args.wants_absent() => {
            lines.drain(start.saturating_sub(1)..start);
            return Ok((joined(&lines), "section removed"));
        }
        None => "OK",
        Some(option) if args.wants_absent() => {
            let goes = |(value, is_comment): (&str, bool)| {
                !is_comment && (args.allows("exclusive") || values.contains(&Some(value)))
            };
            body.retain(|line| !value_in(line, option).is_some_and(goes));
            "option changed"
        }
        Some(option) => set(&mut body, option, values, args),
    };
    lines.splice(start..start, body);
    Ok((
        if lines == unedited {
            text.to_owned()
        } else {
            joined(&lines)
        },
        msg.unwrap_or(done),
    ))
}

fn set(
    body: &mut Vec<String>,
    option: &str,
    mut values: Vec<Option<&str>>,
    args: &Args,
) -> &'static str {
    let equals = if args.is("no_extra_spaces") {
        "="
    } else {
        " = "
    };
    let written = |value: Option<&str>| match value {
        Some(value) if !value.is_empty() || !args.is("allow_no_value") => {
            format!("{option}{equals}{value}")
        }
        _ => option.to_owned(),
    };
    // Lines that have a wanted value keep it. The others take the remaining values, or go.
    let mut others = Vec::new();
    for (at, line) in body.iter_mut().enumerate() {
        let found = value_in(line, option);
        let Some((old, is_comment)) =
            found.filter(|found| !found.1 || args.allows("modify_inactive_option"))
        else {
            continue;
        };
        match values
            .iter()
            .position(|value| value.is_none_or(|value| value == old))
        {
            Some(wanted) => {
                let value = values.remove(wanted);
                if is_comment || !args.is("ignore_spaces") || value.is_none() {
                    *line = written(value);
                }
            }
            None if args.allows("exclusive") && !args.is("allow_no_value") => others.push(at),
            None => {}
        }
    }
    let mut values = values.into_iter();
    let keep = |(at, line): (usize, String)| match others.contains(&at) {
        true => values.next().map(written),
        false => Some(line),
    };
    *body = std::mem::take(body)
        .into_iter()
        .enumerate()
        .filter_map(keep)
        .collect();
    let is_setting =
        |line: &String| !line.trim().is_empty() && !line.trim_start().starts_with(['#', ';']);
    let end = body.iter().rposition(is_setting).map_or(0, |at| at + 1);
    let msg = if values.len() == 0 {
        "option changed"
    } else {
        "option added"
    };
    body.splice(end..end, values.map(written));
    msg
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::check_edits;

    #[test]
    fn edits_one_section() {
        let old = "[a]\n;k=0\nj=1\n\n[b]\nk=1\n";
        check_edits(
            &INI_FILE,
            |text, args| Ok(edit(text, args)?.0),
            &[
                ("", "{section: a, option: k, value: 1}", "\n[a]\nk = 1\n"),
                (
                    old,
                    "{section: a, option: k, value: 2}",
                    "[a]\nk = 2\nj=1\n\n[b]\nk=1\n",
                ),
                (
                    old,
                    "{section: a, option: m, allow_no_value: yes}",
                    "[a]\n;k=0\nj=1\nm\n\n[b]\nk=1\n",
                ),
                (
                    old,
                    "{section: b, option: k, value: 1, ignore_spaces: yes}",
                    old,
                ),
                (
                    "\u{feff}[a]\n",
                    "{section: a, option: k, value: 1}",
                    "[a]\nk = 1\n",
                ),
                (old, "{section: a, state: absent}", "[b]\nk=1\n"),
                (
                    "k=1\nk=2\nk=3\n",
                    "{option: k, values: [2, 4], no_extra_spaces: yes}",
                    "k=4\nk=2\n",
                ),
                (
                    "k=1\nk=2\n",
                    "{option: k, value: 1, state: absent, exclusive: no}",
                    "k=2\n",
                ),
            ],
        );
    }
}
