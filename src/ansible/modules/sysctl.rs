//! `sysctl`: a kernel setting, now and after a reboot.

use super::edit::{Original, end_line};
use super::observed::{Answer, Kind};
use super::param::{STATE, flag, path, text};
use super::{Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, write};
use crate::ansible::template::boolean;
use crate::sh;

pub(crate) const SYSCTL: Module = Module {
    names: &["sysctl"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name", "key"], Type::Text),
        text(&["value", "val"]),
        STATE,
        path(&["sysctl_file"]),
        flag(&["sysctl_set"]),
        flag(&["reload"]),
        flag(&["ignoreerrors"]),
    ],
    one_of: &[],
    probe,
    compare,
};

fn file(args: &Args) -> &str {
    args.text("sysctl_file").unwrap_or("/etc/sysctl.conf")
}

/// In a name with dots between its parts, a slash stands for a dot, as in `eth0/10`.
fn live_path(name: &str) -> String {
    let is_dotted = name.chars().find(|c| "./".contains(*c)) == Some('.');
    let swap = |c| match c {
        '.' if is_dotted => '/',
        '/' if is_dotted => '.',
        c => c,
    };
    format!("/proc/sys/{}", name.chars().map(swap).collect::<String>())
}

fn probe(args: &Args) -> Vec<Query> {
    let mut queries = write::probe_for_edit(file(args));
    queries.extend(
        args.text("name")
            .map(|name| Kind::FirstLine.of(&live_path(name))),
    );
    queries
}

fn is_same(a: &str, b: &str) -> bool {
    a.split_whitespace().eq(b.split_whitespace())
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let name = args.required("name")?;
    let live = live_path(name);
    if name.is_empty() || name.contains(['\n', ' ', '=']) || live.contains("..") {
        bail!("`{name}` is not the name of a kernel setting");
    }
    let value = match args.wants_absent() {
        true => None,
        false => Some(args.required("value")?.trim()),
    };
    let value = value.map(|value| match boolean(&value.into()) {
        Some(true) => "1",
        Some(false) => "0",
        None => value,
    });
    if value.is_some_and(|value| value.contains('\n')) {
        bail!("`value` must be one line");
    }
    let mut decision = Decision::default();
    // The kernel goes first: what it refuses must not be left in the file.
    if let Some(value) = value.filter(|_| args.is("sysctl_set") || args.allows("reload")) {
        match host.text(Kind::FirstLine.of(&live))? {
            Some(now) if is_same(&now, value) => {}
            None if args.is("ignoreerrors") => {}
            _ => {
                let script = sh!(
                    "[ -e {live} ] || {{ echo 'the kernel has no such setting' >&2; exit 1; }}
printf '%s\\n' {value} >{live}",
                    live = live,
                    value = value,
                );
                decision.change(format!("set {name} to {value}"), script);
                decision.predicts(Kind::FirstLine.of(&live), Answer::text(value));
            }
        }
    }
    let before = Original::read(file(args), host)?;
    if before.exists || value.is_some() {
        let mut after = edit(&before.text, name, value);
        if after != before.text {
            after = after.lines().map(tidied).collect();
        }
        write::ensure_text(&before.path, &after, args, host, &mut decision)?;
    }
    Ok(decision)
}

/// A line as Ansible leaves it in a file that it writes.
fn tidied(line: &str) -> String {
    let line = line.trim();
    match line
        .split_once('=')
        .filter(|_| !line.starts_with(['#', ';']))
    {
        Some((name, value)) => format!("{}={}\n", name.trim(), value.trim()),
        None => format!("{line}\n"),
    }
}

/// `text` with one line for `name`, or with none.
fn edit(text: &str, name: &str, mut value: Option<&str>) -> String {
    let mut edited = String::new();
    for line in text.split_inclusive('\n') {
        match line.split_once('=').filter(|(key, _)| key.trim() == name) {
            None => edited.push_str(line),
            Some((_, old)) => match value.take() {
                Some(new) if is_same(old, new) => edited.push_str(line),
                Some(new) => edited.extend([name, "=", new, "\n"]),
                None => {}
            },
        }
    }
    if let Some(value) = value {
        end_line(&mut edited);
        edited.extend([name, "=", value, "\n"]);
    }
    edited
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn compares_the_kernel_and_the_file() {
        let host = (Host::default().file("/etc/sysctl.conf", "a.b = 1\na.c=1 2\na.d=1\n"))
            .answer(Kind::FirstLine.of("/proc/sys/a/b"), "1")
            .answer(Kind::FirstLine.of("/proc/sys/a/c"), "1\t3");
        check(
            &SYSCTL,
            &host,
            &[
                ("{name: a.b, value: yes}", ""),
                (
                    "{name: a.b, value: 2}",
                    "set a.b to 2; write /etc/sysctl.conf",
                ),
                ("{name: a.b, value: 1, sysctl_file: /new}", "write /new"),
                ("{name: a.c, value: 1 2}", "set a.c to 1 2"),
                ("{name: a.c, value: 1 2, reload: no}", ""),
                ("{name: a.d, value: 1, ignoreerrors: yes}", ""),
                ("{name: a.b, state: absent}", "write /etc/sysctl.conf"),
                (
                    "{name: a/../../x, value: 1}",
                    "fails: `a/../../x` is not the name of a kernel setting",
                ),
            ],
        );
    }

    #[test]
    fn keeps_one_line_and_the_comments() {
        assert_eq!(
            edit("#a=0\na = 1\nb=2\na=3", "a", Some("4")),
            "#a=0\na=4\nb=2\n"
        );
        assert_eq!(edit("b=2", "a", Some("4")), "b=2\na=4\n");
    }
}
