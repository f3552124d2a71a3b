//! `mount`: a file system, now and in `fstab`.

use super::edit::{Original, joined};
use super::param::{flag, loose_path, path, text};
use super::write::{self, BACKUP};
use super::{Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type};
use crate::base::secret::Secret;
use crate::base::shell::Script;
use crate::sh;

const STATES: &[&str] = &[
    "mounted",
    "present",
    "unmounted",
    "remounted",
    "ephemeral",
    "absent",
    "absent_from_fstab",
];

pub(crate) const MOUNT: Module = Module {
    names: &["mount"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["path", "name"], Type::LoosePath),
        Param::required(&["state"], Type::Choice(STATES)),
        loose_path(&["src"]),
        text(&["fstype"]),
        text(&["opts"]),
        flag(&["opts_no_log"]),
        text(&["dump"]),
        text(&["passno"]),
        flag(&["boot"]),
        path(&["fstab"]),
        BACKUP,
    ],
    one_of: &[],
    probe: |args| {
        [
            write::probe_for_edit(fstab(args)),
            Vec::from_iter(args.text("path").map(source_at)),
        ]
        .concat()
    },
    compare,
};

fn fstab(args: &Args) -> &str {
    args.text("fstab").unwrap_or("/etc/fstab")
}

/// What is mounted at `path`, if anything.
fn source_at(path: &str) -> Query {
    Query::script(&sh!("findmnt -n -o SOURCE -M {} || [ $? = 1 ]", path))
}

fn options(args: &Args) -> String {
    let written = args.given("opts").unwrap_or("defaults");
    let is_late = !args.allows("boot") && !written.split(',').any(|option| option == "noauto");
    // Masked wherever the line is shown.
    for option in written
        .split(',')
        .filter(|o| args.is("opts_no_log") || o.starts_with("password="))
    {
        Secret::new(option);
    }
    format!("{written}{}", if is_late { ",noauto" } else { "" })
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (path, state, options) = (
        args.required("path")?,
        args.required("state")?,
        options(args),
    );
    let file = Original::read(fstab(args), host)?;
    let after = edit(&file.text, args)?;
    let is_edited = after != file.text;
    let source = host.output(source_at(path))?;
    let is_mounted = !source.is_empty();
    let mut decision = Decision::default();
    decision.returns_all(serde_json::json!({
        "name": path, "src": args.text("src"), "fstype": args.text("fstype"), "opts": options,
        "dump": args.text("dump").unwrap_or("0"), "passno": args.text("passno").unwrap_or("0"),
        "fstab": fstab(args), "boot": if args.allows("boot") { "yes" } else { "no" }, "backup_file": "",
    }));
    // The kernel goes first: what it refuses must not be left to break the next boot. The entry
    // travels in a private table, since options may hold a password.
    let mount = |flags: &str| {
        let flags = Script::code(flags);
        Ok::<_, Stop>(sh!(
            r#"table=$(mktemp) || exit
printf '%s\n' {} >"$table" && mount {} -T "$table" --target {}
status=$?; rm -f -- "$table"; exit $status"#,
            entry(args)?.join(" "),
            flags,
            path
        ))
    };
    match state {
        "mounted" | "ephemeral" if !is_mounted => {
            let script = sh!(
                "[ -e {p} ] || mkdir -p -- {p} || exit\n{mount}",
                p = path,
                mount = mount("")?
            );
            decision.change(format!("mount {path}"), script);
            decision.predicts(source_at(path), Answer::text(args.required("src")?));
        }
        "ephemeral" if !source.contains(args.required("src")?) => {
            return Err(format!("{path} is mounted from {}", source.trim()).into());
        }
        "mounted" | "ephemeral" if is_edited || state == "ephemeral" => {
            let script = sh!(
                "({}) || {{ umount -- {} && ({}); }}",
                mount("-o remount")?,
                path,
                mount("")?
            );
            decision.change(format!("remount {path}"), script);
        }
        "remounted" => {
            let options = args
                .given("opts")
                .map_or("remount".into(), |opts| format!("remount,{opts}"));
            let script = sh!("mount -o {} -T {} --target {}", options, fstab(args), path);
            decision.change(format!("remount {path}"), script);
        }
        "unmounted" | "absent" if is_mounted && (is_edited || state == "unmounted") => {
            decision.change(format!("unmount {path}"), sh!("umount -- {}", path));
            decision.predicts(source_at(path), Answer::Absent);
        }
        _ => {}
    }
    if is_edited {
        file.becomes(&after, args, host, &mut decision)?;
        if state == "absent" && path.starts_with('/') {
            decision.then(sh!("[ ! -d {p} ] || rmdir -- {p}", p = path));
        }
    }
    Ok(decision)
}

fn escaped(field: &str) -> String {
    let field = field
        .replace('\\', r"\134")
        .replace(' ', r"\040")
        .replace('&', r"\046");
    field.replace('\t', r"\011").replace('\n', r"\012")
}

fn entry(args: &Args) -> Result<[String; 6], Stop> {
    let number = |name| args.given(name).unwrap_or("0");
    let (src, path, kind) = (
        args.required("src")?,
        args.required("path")?,
        args.required("fstype")?,
    );
    Ok([
        src,
        path,
        kind,
        &options(args),
        number("dump"),
        number("passno"),
    ]
    .map(escaped))
}

fn edit(text: &str, args: &Args) -> Result<String, Stop> {
    let wanted = match args.required("state")? {
        "mounted" | "present" => Some(entry(args)?),
        "absent" | "absent_from_fstab" => None,
        _ => return Ok(text.to_owned()),
    };
    let (path, src) = (
        escaped(args.required("path")?),
        args.text("src").map(escaped),
    );
    let (mut lines, mut is_found) = (Vec::new(), false);
    for line in text.lines() {
        let mut fields: Vec<&str> = line
            .split_whitespace()
            .take_while(|field| !field.starts_with('#'))
            .collect();
        let is_ours = match fields.as_slice() {
            // All swap has the same path.
            [device, "none", "swap", _, ..] => {
                path == "none" && src.as_ref().is_none_or(|src| src == device)
            }
            [_, at, _, _, ..] => *at == path,
            _ => false,
        };
        fields.resize(6, "0");
        is_found |= is_ours;
        match &wanted {
            None if is_ours => {}
            Some(wanted) if is_ours && fields != wanted => lines.push(wanted.join(" ")),
            _ => lines.push(line.to_owned()),
        }
    }
    lines.extend(wanted.filter(|_| !is_found).map(|wanted| wanted.join(" ")));
    Ok(if text.lines().eq(&lines) {
        text.to_owned()
    } else {
        joined(&lines)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check, check_edits};

    #[test]
    fn mounts_before_it_writes() {
        let host = (Host::default().file("/etc/fstab", "/dev/a  /a  ext4  defaults\n"))
            .answer(source_at("/a"), "/dev/a\n");
        check(
            &MOUNT,
            &host,
            &[
                ("{path: /a, src: /dev/a, fstype: ext4, state: mounted}", ""),
                (
                    "{path: /a, src: /dev/a, fstype: ext4, opts: ro, state: mounted}",
                    "remount /a; write /etc/fstab",
                ),
                (
                    "{path: /b, src: /dev/b, fstype: ext4, state: mounted}",
                    "mount /b; write /etc/fstab",
                ),
                ("{path: /a, state: absent}", "unmount /a; write /etc/fstab"),
                ("{path: /b, state: unmounted}", ""),
                (
                    "{path: /a, src: /dev/b, fstype: ext4, state: ephemeral}",
                    "fails: /a is mounted from /dev/a",
                ),
            ],
        );
    }

    #[test]
    fn swap_is_told_apart_by_its_device() {
        let swap = "/a none swap sw 0 0\n/b none swap sw 0 0\n";
        check_edits(
            &MOUNT,
            edit,
            &[
                (
                    swap,
                    "{path: none, src: /a, state: absent}",
                    "/b none swap sw 0 0\n",
                ),
                (swap, "{path: none, state: absent}", ""),
                (
                    "",
                    "{path: /a b, src: x, fstype: t, boot: no, state: present}",
                    "x /a\\040b t defaults,noauto 0 0\n",
                ),
            ],
        );
    }
}
