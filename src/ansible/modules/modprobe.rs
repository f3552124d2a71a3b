//! `modprobe`: a kernel module, now and after a reboot.

use super::param::{STATE, choice, text};
use super::{
    Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, command, file,
    write,
};
use crate::base::shell::Script;
use crate::sh;

pub(crate) const MODPROBE: Module = Module {
    names: &["modprobe"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name"], Type::Text),
        STATE,
        text(&["params"]),
        choice(&["persistent"], &["disabled", "present", "absent"]),
    ],
    one_of: &[],
    probe,
    compare,
};

fn presence(name: &str) -> Query {
    Query::script(&sh!(
        r#"if [ -e /sys/module/{name}/initstate ]; then printf loaded; exit; fi
if [ -d /sys/module/{name} ]; then printf built-in; exit; fi
case $(tr - _ 2>/dev/null <"/lib/modules/$(uname -r)/modules.builtin") in
  */{name}.ko*) printf built-in ;;
esac"#,
        name = name.replace('-', "_")
    ))
}

/// The files that load the module at boot, with their content.
fn boot_files(name: &str, args: &Args) -> Vec<(String, String)> {
    let mut files = Vec::new();
    if matches!(args.text("persistent"), Some("present" | "absent")) {
        files.push((
            format!("/etc/modules-load.d/{name}.conf"),
            format!("{name}\n"),
        ));
        if let Some(params) = args.given("params") {
            let options = format!("options {name} {}\n", params.trim().replace('\n', " "));
            files.push((format!("/etc/modprobe.d/{name}.conf"), options));
        }
    }
    files
}

fn probe(args: &Args) -> Vec<Query> {
    let Some(name) = args.text("name") else {
        return Vec::new();
    };
    let files = boot_files(name, args).into_iter();
    files
        .flat_map(|(path, _)| write::probe(&path))
        .chain([presence(name)])
        .collect()
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let name = args.required("name")?;
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    {
        bail!("`{name}` is not the name of a kernel module");
    }
    let mut decision = Decision::default();
    decision.returns("name", name);
    decision.returns("state", args.text("state").unwrap_or("present"));
    decision.returns("params", args.text("params").unwrap_or_default());
    let found = host.output(presence(name))?;
    match (args.wants_absent(), found.as_str()) {
        (false, "") => {
            let params = Script::words(command::split(args.text("params").unwrap_or_default())?);
            let script = sh!("modprobe -- {} {}", name, params);
            decision.change(format!("load module {name}"), script);
            decision.predicts(presence(name), Answer::text("loaded"));
        }
        (true, "loaded") => {
            let script = sh!("modprobe -r -- {}", name);
            decision.change(format!("unload module {name}"), script);
            decision.predicts(presence(name), Answer::Absent);
        }
        (true, "built-in") => bail!("{name} is built into the kernel"),
        _ => {}
    }
    for (path, text) in boot_files(name, args) {
        if args.text("persistent") == Some("present") {
            write::ensure_text(&path, &text, args, host, &mut decision)?;
        } else {
            file::remove(&path, host, &mut decision)?;
        }
    }
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn loads_only_what_is_missing() {
        let host = (Host::default().answer(presence("a_b"), "loaded"))
            .answer(presence("c"), "built-in")
            .answer(presence("d"), "")
            .file("/etc/modules-load.d/c.conf", "c\n");
        check(
            &MODPROBE,
            &host,
            &[
                ("{name: a-b}", ""),
                ("{name: c, persistent: present}", ""),
                (
                    "{name: c, persistent: absent}",
                    "remove /etc/modules-load.d/c.conf",
                ),
                (
                    "{name: d, persistent: present}",
                    "load module d; write /etc/modules-load.d/d.conf",
                ),
                ("{name: a_b, state: absent}", "unload module a_b"),
                (
                    "{name: c, state: absent}",
                    "fails: c is built into the kernel",
                ),
            ],
        );
    }
}
