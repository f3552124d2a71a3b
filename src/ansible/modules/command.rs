//! `command` and `shell`.

use super::observed::{Kind, becomes_unknown};
use super::param::{flag, list, loose_path, path, text};
use super::{Args, Decision, Module, ModuleKind, Observed, Param, Query, Reader, Stop};
use crate::base::event::Change;
use crate::base::secret::redact;
use crate::base::shell::{Script, quote};
use crate::sh;
use crate::ssh::Output;

const STRIP: Param = flag(&["strip_empty_ends"]);
pub(crate) const CMD: Param = text(&["cmd"]);
pub(crate) const CREATES: Param = loose_path(&["creates"]);
pub(crate) const REMOVES: Param = loose_path(&["removes"]);
pub(crate) const CHDIR: Param = path(&["chdir"]);
const STDIN: Param = text(&["stdin"]);
const NEWLINE: Param = flag(&["stdin_add_newline"]);

pub(crate) const COMMAND: Module = Module {
    names: &["command"],
    kind: ModuleKind::ReadOnly,
    params: &[
        CMD,
        list(&["argv"]),
        CREATES,
        REMOVES,
        CHDIR,
        STDIN,
        NEWLINE,
        STRIP,
        flag(&["expand_argument_vars"]),
    ],
    one_of: &["cmd", "argv"],
    probe,
    compare: command,
};

pub(crate) const SHELL: Module = Module {
    names: &["shell"],
    kind: ModuleKind::ReadOnly,
    params: &[
        CMD,
        text(&["executable"]),
        CREATES,
        REMOVES,
        CHDIR,
        STDIN,
        NEWLINE,
        STRIP,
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
    let path = args.given(name)?;
    Some(match args.text("chdir") {
        Some(folder) if !path.starts_with('/') => format!("{folder}/{path}"),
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
        path
    ))
}

pub(crate) fn probe(args: &Args) -> Vec<Query> {
    let guards = ["creates", "removes"]
        .into_iter()
        .filter_map(|name| guard(name, args));
    guards.map(|path| existence(&path)).collect()
}

fn command(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let words = match (args.text("cmd"), args.list("argv")) {
        (Some(command), argv) if argv.is_empty() => split(command)?,
        (None, argv) => argv.into_iter().map(str::to_owned).collect(),
        _ => bail!("give either `cmd` or `argv`"),
    };
    if words.is_empty() {
        bail!("the command is empty");
    }
    let line = match args.allows("expand_argument_vars") {
        true => Script::code(Vec::from_iter(words.iter().map(|word| expanded(word))).join(" ")),
        false => Script::words(&words),
    };
    let script = with_stdin(sh!("exec {}", line), args);
    let mut decision = run(&words.join(" "), script, args, host)?;
    decision.returns("cmd", words);
    Ok(decision)
}

/// One shell word in which a leading `~` and variables that are set are replaced, and nothing else.
fn expanded(word: &str) -> String {
    let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (mut code, mut rest) = (String::new(), word);
    if let Some(path) = word.strip_prefix('~') {
        let user = path.split('/').next().unwrap_or(path);
        if user.chars().all(|c| is_name(c) || c == '-') {
            match path.split_once('/') {
                Some((_, inside)) => (code, rest) = (format!("~{user}/"), inside),
                None => return word.to_owned(),
            }
        }
    }
    let mut parts = rest.split('$');
    code += &quote(parts.next().unwrap_or_default());
    for part in parts {
        let (name, after) = match part.strip_prefix('{').and_then(|p| p.split_once('}')) {
            Some(braced) => braced,
            None => part.split_at(part.find(|c| !is_name(c)).unwrap_or(part.len())),
        };
        if name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_name) {
            let written = part.strip_suffix(after).unwrap_or(part).replace('}', r"\}");
            code += &format!(r#""${{{name}-\${written}}}"{}"#, quote(after));
        } else {
            code += &quote(&format!("${part}"));
        }
    }
    code
}

/// The code is not given to `sh -c`, where every user of the host could read it.
pub(crate) fn shell(args: &Args, host: &Observed) -> Result<Decision, Stop> {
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
    let format = match args.allows("stdin_add_newline") {
        true => r"%s\n",
        false => "%s",
    };
    match args.text("stdin") {
        Some(text) => sh!("printf {} {} | {}", format, text, script),
        None => script,
    }
}

/// Why `creates` or `removes` rules the task out, if one does: "PATH exists", say.
pub(crate) fn ruled_out(
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<Option<String>, Stop> {
    for (name, runs_if_found) in [("creates", false), ("removes", true)] {
        let Some(path) = guard(name, args) else {
            continue;
        };
        let query = existence(&path);
        let is_found = host.stat(query.clone())?.is_some()
            || host.bytes(query)?.is_some_and(|found| !found.is_empty());
        if is_found != runs_if_found {
            decision.effects.clear();
            let fact = if is_found { "exists" } else { "does not exist" };
            return Ok(Some(format!("{} {fact}", args.required(name)?)));
        }
        let reason = format!("{path} depends on a command that a plan does not run");
        decision.effects.extend(becomes_unknown(&path, &reason));
    }
    Ok(None)
}

/// Adds the times, by the controller's clock. With `is_whole`, the output keeps its last newlines.
pub(crate) fn reader(is_whole: bool) -> Reader {
    let start = jiff::Zoned::now();
    Box::new(move |output: &Output, decision: &mut Decision| {
        let end = jiff::Zoned::now();
        let took = end.duration_since(&start);
        let (seconds, micros) = (took.as_secs(), took.subsec_micros());
        let (hours, minutes, seconds) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
        decision.returns(
            "delta",
            format!("{hours}:{minutes:02}:{seconds:02}.{micros:06}"),
        );
        for (name, time) in [("start", &start), ("end", &end)] {
            decision.returns(name, time.strftime("%Y-%m-%d %H:%M:%S.%6f").to_string());
        }
        decision.returns("msg", "");
        if is_whole {
            decision.returns_output(output);
        }
    })
}

pub(crate) fn run(
    shown: &str,
    script: Script,
    args: &Args,
    host: &Observed,
) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    if let Some(reason) = ruled_out(args, host, &mut decision)? {
        decision.returns_output(&Output {
            stdout: format!("skipped, since {reason}").into(),
            ..Output::default()
        });
        decision.returns("rc", 0);
        decision.returns("msg", format!("not run, since {reason}"));
        return Ok(decision);
    }
    decision.reader = Some(reader(!args.allows("strip_empty_ends")));
    let enter = match args.text("chdir") {
        Some(folder) => sh!("cd -- {} || exit", folder),
        None => sh!("cd 2>/dev/null"),
    };
    decision.then(Script::from_iter([enter, script]));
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
    use super::*;
    use crate::ansible::modules::table::{Host, check};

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
    fn only_homes_and_set_variables_are_expanded() {
        for (word, expected) in [
            ("~/a b", "/h/a b"),
            ("$A-${A}x$", "1 *-1 *x$"),
            ("$B ${B} $1 $(id) ${A:-x} a~", "$B ${B} $1 $(id) ${A:-x} a~"),
        ] {
            let script = format!("HOME=/h A='1 *'; unset B; printf '[%s]' {}", expanded(word));
            let output = std::process::Command::new("sh")
                .args(["-c", &script])
                .output();
            assert_eq!(output.unwrap().stdout, format!("[{expected}]").as_bytes());
        }
    }

    #[test]
    fn splits_like_python() {
        let words = split(r#"a\ b '' "c\"\d"'e f' #g $h"#).unwrap();
        assert_eq!(words, ["a b", "", r#"c"\de f"#, "#g", "$h"]);
    }
}
