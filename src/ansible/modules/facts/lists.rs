//! `service_facts` and `package_facts`.

use serde_json::{Value, json};

use crate::ansible::modules::param::{choice, list};
use crate::ansible::modules::{Args, Decision, Module, ModuleKind, Observed, Query, Stop};
use crate::ansible::template::Vars;
use crate::base::shell::Script;

pub(crate) const SERVICE_FACTS: Module = Module {
    names: &["service_facts"],
    kind: ModuleKind::ReadOnly,
    params: &[],
    one_of: &[],
    probe: |_| vec![query(SERVICES)],
    compare: services,
};

pub(crate) const PACKAGE_FACTS: Module = Module {
    names: &["package_facts"],
    kind: ModuleKind::ReadOnly,
    params: &[list(&["manager"]), choice(&["strategy"], &["first", "all"])],
    one_of: &[],
    probe: |_| vec![query(PACKAGES)],
    compare: packages,
};

const SERVICES: &str = r#"systemctl list-units --no-legend --plain --type service --all | sed 's/^/unit /'
systemctl list-unit-files --no-legend --type service --all | sed 's/^/file /'
for script in /etc/init.d/*; do [ ! -x "$script" ] || echo "script ${script##*/}"; done"#;

const PACKAGES: &str = r#"! command -v dpkg-query >/dev/null ||
  dpkg-query -W -f 'apt\t${db:Status-Status}\t${Package}\t${Version}\t${Architecture}\t${Section}\n'
! command -v rpm >/dev/null ||
  rpm -qa --qf 'rpm\t%{NAME}\t%{VERSION}\t%{RELEASE}\t%{EPOCH}\t%{ARCH}\n'"#;

fn query(script: &str) -> Query {
    Query::script(&Script::code(script))
}

fn services(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let is_bad = |state: &&str| ["not-found", "masked", "failed"].contains(state);
    let mut found = Vars::new();
    for line in host.output(query(SERVICES))?.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let known = |name: &str, field: &str| found.get(name)?.get(field)?.as_str();
        let (name, state, status) = match *words.as_slice() {
            ["unit", name, load, active, sub, ..] => {
                let state = if sub == "running" { sub } else { "stopped" };
                (
                    name,
                    state,
                    Some(Some(load).filter(is_bad).unwrap_or(active)),
                )
            }
            ["file", name, status, ..] => {
                let unloaded = if name.contains("@.") {
                    "unknown"
                } else {
                    "inactive"
                };
                let status = known(name, "status").filter(is_bad).unwrap_or(status);
                (name, known(name, "state").unwrap_or(unloaded), Some(status))
            }
            ["script", name] => {
                let is_running = known(&format!("{name}.service"), "state") == Some("running");
                (name, if is_running { "running" } else { "stopped" }, None)
            }
            _ => continue,
        };
        let service = match status {
            Some(status) => {
                json!({"name": name, "state": state, "status": status, "source": "systemd"})
            }
            None => json!({"name": name, "state": state, "source": "sysv"}),
        };
        found.insert(name.to_owned(), service);
    }
    super::publish_one("services", found, args)
}

fn packages(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut sources = Vec::new();
    for manager in args.list("manager") {
        sources.extend(match manager.to_lowercase().as_str() {
            "auto" => &["apt", "rpm"][..],
            "apt" => &["apt"],
            "rpm" | "dnf" | "dnf5" | "yum" | "zypper" => &["rpm"],
            _ => bail!("the manager `{manager}` is not supported"),
        });
    }
    let mut found = Vars::new();
    for line in host.output(query(PACKAGES))?.lines() {
        let fields: Vec<&str> = line.split('\t').collect();
        let (name, package) = match *fields.as_slice() {
            [source, ..] if !sources.is_empty() && !sources.contains(&source) => continue,
            ["apt", "installed", name, version, arch, section] => (
                name,
                json!({
                    "name": name, "version": version, "arch": arch, "category": section, "source": "apt",
                }),
            ),
            ["rpm", name, version, release, epoch, arch] => (
                name,
                json!({
                    "name": name, "version": version, "release": release,
                    "epoch": epoch.parse::<u64>().ok(), "arch": arch, "source": "rpm",
                }),
            ),
            _ => continue,
        };
        if let Value::Array(all) = found.entry(name).or_insert(json!([])) {
            all.push(package);
        }
    }
    super::publish_one("packages", found, args)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, result};

    #[test]
    fn units_and_their_files_are_merged() {
        let listed = "unit a.service loaded active running A\nunit b.service not-found inactive dead b\n\
                      file a.service enabled enabled\nfile c.service static -\nscript a\n";
        let found = result(
            &SERVICE_FACTS,
            &Host::default().answer(query(SERVICES), listed),
            "{}",
        );
        let found = found["ansible_facts"]["services"]
            .as_object()
            .unwrap()
            .values();
        let found: Vec<_> = found
            .map(|each| json!([each["state"], each["status"]]))
            .collect();
        let expected = json!([
            ["running", "enabled"],
            ["stopped", "not-found"],
            ["inactive", "static"],
            ["running", null]
        ]);
        assert_eq!(json!(found), expected);
    }

    #[test]
    fn one_name_may_have_several_versions() {
        let listed = "rpm\tkernel\t5\t1\t(none)\tx86_64\nrpm\tkernel\t6\t1\t2\tx86_64\napt\tconfig-files\tb\t1\tall\t\n";
        let found = result(
            &PACKAGE_FACTS,
            &Host::default().answer(query(PACKAGES), listed),
            "{}",
        );
        let found = &found["ansible_facts"]["packages"];
        assert_eq!(
            (&found["kernel"][1]["epoch"], &found["b"]),
            (&json!(2), &Value::Null)
        );
    }
}
