//! `pamd`: the rules of one PAM service.

use std::fmt;

use super::{Original, joined};
use crate::ansible::modules::param::{choice, list, path, text};
use crate::ansible::modules::write::{self, BACKUP};
use crate::ansible::modules::{Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type};

const TYPES: &[&str] = &[
    "account",
    "-account",
    "auth",
    "-auth",
    "password",
    "-password",
    "session",
    "-session",
];
const CONTROLS: [&str; 7] = [
    "required",
    "requisite",
    "sufficient",
    "optional",
    "include",
    "substack",
    "definitive",
];
const STAMP: &str = "# Updated by Ansible";

pub(crate) const PAMD: Module = Module {
    names: &["pamd"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name"], Type::Text),
        Param::required(&["type"], Type::Choice(TYPES)),
        Param::required(&["control"], Type::Text),
        Param::required(&["module_path"], Type::Text),
        choice(&["new_type"], TYPES),
        text(&["new_control"]),
        text(&["new_module_path"]),
        list(&["module_arguments"]),
        choice(
            &["state"],
            &[
                "absent",
                "after",
                "args_absent",
                "args_present",
                "before",
                "updated",
            ],
        ),
        path(&["path"]),
        BACKUP,
    ],
    one_of: &[],
    probe: |args| file(args).map_or(Vec::new(), |file| write::probe_for_edit(&file)),
    compare,
};

fn file(args: &Args) -> Result<String, Stop> {
    Ok(write::inside(
        args.text("path").unwrap_or("/etc/pam.d"),
        args.required("name")?,
    ))
}

#[derive(Clone, PartialEq)]
enum Line {
    /// Type, control and module; then the arguments.
    Rule([String; 3], Vec<String>),
    Other(String),
}

/// Words, of which those in square brackets may hold spaces.
fn words(text: &str) -> Vec<String> {
    let mut is_open = false;
    let is_gap = |c: char| {
        is_open = c == '[' || is_open && c != ']';
        c.is_whitespace() && !is_open
    };
    text.split(is_gap)
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

impl Line {
    fn read(line: &str) -> Self {
        match words(line).split_first_chunk::<3>() {
            Some((head, arguments)) if TYPES.contains(&head[0].as_str()) => {
                Self::Rule(head.clone(), arguments.to_vec())
            }
            _ => Self::Other(line.to_owned()),
        }
    }

    fn is_comment(&self) -> bool {
        matches!(self, Self::Other(text) if !text.trim_start().starts_with('@'))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Other(text) => f.write_str(text),
            Self::Rule([kind, control, module], arguments) => {
                write!(f, "{kind:<11}{control} {module}")?;
                arguments.iter().try_for_each(|word| write!(f, " {word}"))
            }
        }
    }
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = Original::existing(&file(args)?, host)?;
    let (mut lines, count) = edit(&file.text, args)?;
    let mut decision = Decision::default();
    decision.returns("change_count", count);
    decision.returns("backupdest", "");
    if count > 0 {
        let stamp = format!(
            "{STAMP} - {}",
            jiff::Zoned::now().strftime("%Y-%m-%dT%H:%M:%S.%6f")
        );
        lines.retain(|line| !line.starts_with(STAMP));
        lines.insert(lines.len().min(1), stamp);
        file.becomes(&joined(&lines), args, host, &mut decision)?;
    }
    Ok(decision)
}

/// The new lines, and the number of rules that changed.
fn edit(text: &str, args: &Args) -> Result<(Vec<String>, usize), Stop> {
    let state = args.text("state").unwrap_or("updated");
    let wanted = [
        args.required("type")?,
        args.required("control")?,
        args.required("module_path")?,
    ];
    let new = ["new_type", "new_control", "new_module_path"].map(|name| match state {
        "before" | "after" => args.required(name).map(Some),
        _ => Ok(args.given(name)),
    });
    let [kind, control, module] = new;
    let new = [kind?, control?, module?];
    if let Some(control) =
        new[1].filter(|c| !(CONTROLS.contains(c) || c.starts_with('[') && c.ends_with(']')))
    {
        bail!("`{control}` is not a PAM control");
    }
    let new_head = [0, 1, 2].map(|at| new[at].unwrap_or(wanted[at]).to_owned());
    let given = words(&args.list("module_arguments").join(" "));
    let lines: Vec<Line> = text.lines().map(Line::read).collect();
    let (mut edited, mut count) = (Vec::<Line>::new(), 0);
    for (at, line) in lines.iter().enumerate() {
        let (head, mut arguments) = match line {
            Line::Rule(head, arguments) if *head == wanted => (head.clone(), arguments.clone()),
            _ => {
                edited.push(line.clone());
                continue;
            }
        };
        let is_new =
            |line: Option<&Line>| matches!(line, Some(Line::Rule(head, _)) if *head == new_head);
        let added = Line::Rule(new_head.clone(), given.clone());
        let replacement = match state {
            "absent" => vec![],
            "before" if is_new(edited.iter().rfind(|l| !l.is_comment())) => vec![line.clone()],
            "before" => vec![added, line.clone()],
            "after" if is_new(lines.iter().skip(at + 1).find(|l| !l.is_comment())) => {
                vec![line.clone()]
            }
            "after" => vec![line.clone(), added],
            "args_absent" => {
                arguments.retain(|word| !given.contains(word));
                vec![Line::Rule(head, arguments)]
            }
            "args_present" => {
                for word in &given {
                    match arguments
                        .iter_mut()
                        .find(|old| old.split('=').next() == word.split('=').next())
                    {
                        Some(old) => old.clone_from(word),
                        None => arguments.push(word.clone()),
                    }
                }
                vec![Line::Rule(head, arguments)]
            }
            _ if args.has("module_arguments") => vec![added],
            _ => vec![Line::Rule(new_head.clone(), arguments)],
        };
        count += usize::from(replacement != std::slice::from_ref(line));
        edited.extend(replacement);
    }
    Ok((edited.iter().map(Line::to_string).collect(), count))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::check_edits;

    #[test]
    fn edits_the_matching_rules() {
        let edit = |text: &str, args: &Args| {
            let args = args
                .with("type", "auth")
                .with("control", "[a=1 b=2]")
                .with("module_path", "m.so");
            Ok(joined(&edit(text, &args)?.0))
        };
        let old = "# c\nauth [a=1 b=2] m.so x k=1\n";
        check_edits(
            &PAMD,
            edit,
            &[
                (old, "{state: absent}", "# c\n"),
                (
                    old,
                    "{new_control: required}",
                    "# c\nauth       required m.so x k=1\n",
                ),
                (
                    old,
                    "{state: args_present, module_arguments: k=2 z}",
                    "# c\nauth       [a=1 b=2] m.so x k=2 z\n",
                ),
                (
                    old,
                    "{state: after, new_type: auth, new_control: optional, new_module_path: n.so}",
                    "# c\nauth       [a=1 b=2] m.so x k=1\nauth       optional n.so\n",
                ),
            ],
        );
    }
}
