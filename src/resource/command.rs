//! `command` and `shell`.

use super::observed::{Kind, becomes_unknown};
use super::{Args, Decision, Module, Observed, Param, Query, Stop, Type};
use crate::event::Change;
use crate::secret::redact;
use crate::sh;
use crate::shell::Script;

const CMD: Param = Param::optional(&["cmd"], Type::Text);
const CREATES: Param = Param::optional(&["creates"], Type::Text);
const REMOVES: Param = Param::optional(&["removes"], Type::Text);
const CHDIR: Param = Param::optional(&["chdir"], Type::Path);
const STDIN: Param = Param::optional(&["stdin"], Type::Text);
const NEWLINE: Param = Param::optional(&["stdin_add_newline"], Type::Bool);

pub const COMMAND: Module = Module {
    names: &["command"],
    params: &[
        CMD,
        Param::optional(&["argv"], Type::List),
        CREATES,
        REMOVES,
        CHDIR,
        STDIN,
        NEWLINE,
    ],
    one_of: &["cmd", "argv"],
    probe,
    compare: command,
};

pub const SHELL: Module = Module {
    names: &["shell"],
    params: &[
        CMD,
        Param::optional(&["executable"], Type::Text),
        CREATES,
        REMOVES,
        CHDIR,
        STDIN,
        NEWLINE,
    ],
    one_of: &["cmd"],
    probe,
    compare: shell,
};

/// Splits as Python's `shlex.split`, for which `#` starts no comment.
pub(super) fn split(command: &str) -> Result<Vec<String>, Stop> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = command.chars().peekable();
    while let Some(c) = characters.next() {
        let kept = match (quote, c) {
            (None, c) if c.is_ascii_whitespace() => {
                words.extend(word.take());
                continue;
            }
            (None, '\\') => characters.next(),
            (Some('"'), '\\') => characters
                .next_if(|next| "\"\\".contains(*next))
                .or(Some(c)),
            (None, '"' | '\'') => quote.replace(c),
            (Some(open), c) if open == c => quote.take().and(None),
            _ => Some(c),
        };
        word.get_or_insert_default().extend(kept);
    }
    words.extend(word);
    match quote {
        Some(open) => Err(Stop::failed(format!("the command has an unclosed {open}"))),
        None => Ok(words),
    }
}

/// The path or glob in `creates` or `removes`.
fn guard(name: &str, args: &Args) -> Option<String> {
    let path = args.text(name).filter(|path| !path.is_empty())?;
    Some(match args.text("chdir") {
        Some(folder) if !path.starts_with(['/', '~']) => format!("{folder}/{path}"),
        _ => path.to_owned(),
    })
}

fn existence(path: &str) -> Query {
    if path.starts_with('/') && !path.contains(['*', '?', '[']) {
        return Kind::Stat.of(path);
    }
    Query::script(&sh!(
        r#"cd 2>/dev/null; IFS=; pattern={}
for path in $pattern; do if [ -e "$path" ]; then echo found; break; fi; done"#,
        path.strip_prefix("~/").unwrap_or(path)
    ))
}

fn probe(args: &Args) -> Vec<Query> {
    let guards = ["creates", "removes"]
        .into_iter()
        .filter_map(|name| guard(name, args));
    guards.map(|path| existence(&path)).collect()
}

fn command(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let words = match (args.text("cmd"), args.list("argv")) {
        (Some(command), argv) if argv.is_empty() => split(command)?,
        (None, argv) => argv.into_iter().map(str::to_owned).collect(),
        _ => return Err(Stop::failed("give either `cmd` or `argv`")),
    };
    if words.is_empty() {
        return Err(Stop::failed("the command is empty"));
    }
    let script = with_stdin(sh!("exec {}", Script::words(&words)), args);
    let mut decision = run(&words.join(" "), script, args, host)?;
    decision.returns("cmd", words);
    Ok(decision)
}

/// The code is not given to `sh -c`, where every user of the host could read it.
fn shell(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let code = args.required("cmd")?;
    let script = match args.text("executable") {
        None => with_stdin(sh!("eval {}", code), args),
        Some(shell) => {
            let reader = with_stdin(sh!("exec {} /dev/fd/3", shell), args);
            sh!("printf '%s\\n' {} | ( {} ) 3<&0 </dev/null", code, reader)
        }
    };
    let mut decision = run(code, script, args, host)?;
    decision.returns("cmd", code);
    Ok(decision)
}

fn with_stdin(script: Script, args: &Args) -> Script {
    let format = if args.flag("stdin_add_newline") == Some(false) {
        "%s"
    } else {
        r"%s\n"
    };
    match args.text("stdin") {
        Some(text) => sh!("printf {} {} | {}", format, text, script),
        None => script,
    }
}

fn run(shown: &str, script: Script, args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    for (name, runs_if_found) in [("creates", false), ("removes", true)] {
        let Some(path) = guard(name, args) else {
            continue;
        };
        let query = existence(&path);
        let is_found = host.stat(query.clone())?.is_some()
            || host.bytes(query)?.is_some_and(|found| !found.is_empty());
        if is_found != runs_if_found {
            let result = serde_json::json!({
                "rc": 0, "stdout": "", "stderr": "", "stdout_lines": [], "stderr_lines": [],
                "msg": format!("not run, because of `{name}: {path}`"),
            });
            let result = result.as_object().cloned().unwrap_or_default();
            return Ok(Decision {
                result,
                ..Decision::default()
            });
        }
        let reason = format!("{path} depends on a command that a plan does not run");
        decision.effects.extend(becomes_unknown(&path, &reason));
    }
    decision.script = match args.text("chdir") {
        Some(folder) => sh!("cd -- {} || exit", folder),
        None => sh!("cd 2>/dev/null"),
    };
    decision.script.push(script);
    decision.is_command = true;
    // Masked before it is cut, since half a secret is no longer recognised.
    let shown = redact(shown.trim());
    let start: String = shown.chars().take_while(|c| *c != '\n').take(100).collect();
    let more = if start.len() < shown.len() {
        " ..."
    } else {
        ""
    };
    decision
        .changes
        .push(Change::new(format!("run {start}{more}")));
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::super::table::{Host, check};
    use super::*;

    #[test]
    fn runs_unless_guarded() {
        check(
            &COMMAND,
            &Host::default().file("/d/f", ""),
            &[
                ("{cmd: make all}", "run make all"),
                ("{argv: [make], creates: /d/f}", ""),
                ("{argv: [make], creates: f, chdir: /d}", ""),
                ("{argv: [make], creates: /d/g}", "run make"),
                ("{argv: [make], removes: /d/g}", ""),
                ("{argv: []}", "fails: the command is empty"),
                ("{cmd: \"echo 'a\"}", "fails: the command has an unclosed '"),
            ],
        );
    }

    #[test]
    fn splits_like_python() {
        let words = split(r#"a\ b '' "c\"\d"'e f' #g $h"#).unwrap();
        assert_eq!(words, ["a b", "", r#"c"\de f"#, "#g", "$h"]);
    }
}
