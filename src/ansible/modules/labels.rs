//! A file's SELinux context and `chattr` flags. As in Ansible, a context needs SELinux to be on.

use super::{Args, Decision, Observed, Query, Stop};
use crate::base::shell::Script;
use crate::sh;

const CONTEXT: [(&str, &str); 4] = [
    ("seuser", "-u"),
    ("serole", "-r"),
    ("setype", "-t"),
    ("selevel", "-l"),
];

fn chcon(path: &str, args: &Args) -> Option<Script> {
    let parts = CONTEXT
        .iter()
        .filter_map(|(name, flag)| Some([*flag, args.given(name)?]));
    let (defaults, parts): (Vec<_>, Vec<_>) = parts.partition(|[_, part]| *part == "_default");
    let mut script = sh!("[ -e /sys/fs/selinux/enforce ] || exit 0");
    if !defaults.is_empty() {
        script.push(sh!("restorecon -F -- {} || exit", path));
    }
    if !parts.is_empty() {
        script.push(sh!(
            "chcon -h {} -- {}",
            Script::words(parts.concat()),
            path
        ));
    }
    (defaults.len() + parts.len() > 0).then_some(script)
}

/// The operator and the letters in `attributes`.
fn flags(args: &Args) -> Option<(char, &str)> {
    let written = args.given("attributes")?;
    let operator = written.chars().next().filter(|c| "+-".contains(*c));
    Some((
        operator.unwrap_or('='),
        written.trim_start_matches(['+', '-', '=']),
    ))
}

fn chattr(path: &str, (operator, letters): (char, &str)) -> Script {
    sh!("chattr {} {}", format!("{operator}{letters}"), path)
}

/// Labels a path that was just made.
pub(crate) fn give(path: &str, args: &Args, decision: &mut Decision) {
    for script in chcon(path, args)
        .into_iter()
        .chain(flags(args).map(|f| chattr(path, f)))
    {
        decision.then(script);
    }
}

/// Labels an existing path, where it differs.
pub(crate) fn enforce(
    path: &str,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    if let Some(script) = chcon(path, args) {
        let found = host.output(Query::script(&sh!(
            "[ ! -e /sys/fs/selinux/enforce ] || {{ stat -c %C -- {p}; matchpathcon -n {p} 2>/dev/null || :; }}",
            p = path
        )))?;
        let part = |line, at| found.lines().nth(line)?.splitn(4, ':').nth(at);
        let differs = |(at, (name, _)): (usize, &(&str, &str))| match args.given(name) {
            Some("_default") => part(1, at).is_some_and(|default| Some(default) != part(0, at)),
            wanted => wanted.is_some() && wanted != part(0, at),
        };
        if !found.is_empty() && CONTEXT.iter().enumerate().any(differs) {
            decision.change(format!("change the SELinux context of {path}"), script);
        }
    }
    if let Some((operator, letters)) = flags(args) {
        let found = host.output(Query::script(&sh!(
            "[ ! -e {p} ] || lsattr -d {p}",
            p = path
        )))?;
        let found = found.split(' ').next().unwrap_or_default();
        let has_others = found
            .chars()
            .any(|c| !"-e".contains(c) && !letters.contains(c));
        if letters
            .chars()
            .any(|c| found.contains(c) == (operator == '-'))
            || operator == '=' && has_others
        {
            let summary = format!("change the flags of {path}: {operator}{letters}");
            decision.change(summary, chattr(path, (operator, letters)));
        }
    }
    Ok(())
}
