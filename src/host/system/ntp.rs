//! The host's time service, and the servers that it is given.

use serde_json::{Value, json};

use super::packages::{self, Family};
use crate::config::System;
use crate::host::survey::Facts;

const TIMESYNCD: &str = "systemd-timesyncd";

/// Each unit, and its configuration. `survey/setup.sh` and `clean/system.sh` list the same.
const SERVICES: [(&str, &str); 7] = [
    ("chrony", "/etc/chrony/chrony.conf"),
    ("chronyd", "/etc/chrony.conf"),
    ("ntpsec", "/etc/ntpsec/ntp.conf"),
    ("ntp", "/etc/ntp.conf"),
    ("ntpd", "/etc/ntp.conf"),
    ("openntpd", "/etc/openntpd/ntpd.conf"),
    (TIMESYNCD, "/etc/systemd/timesyncd.conf"),
];

fn block(unit: &str, servers: &[String]) -> String {
    let (options, end) = match unit {
        _ if servers.is_empty() => return String::new(),
        TIMESYNCD => return format!("[Time]\nNTP={}\n", servers.join(" ")),
        "openntpd" => ("", ""),
        // Without `require`, chrony waits for a server with NTS if it has any, as on Ubuntu.
        "chrony" | "chronyd" => (" iburst prefer require", ""),
        // Debian's file has it wait for three servers.
        "ntpsec" => (" iburst prefer", "tos minsane 1\n"),
        _ => (" iburst prefer", ""),
    };
    let lines = servers
        .iter()
        .map(|name| format!("server {name}{options}\n"));
    lines.chain([end.to_owned()]).collect()
}

/// The variables of the role `ntp`, unless it has nothing to do.
pub(crate) fn variables(system: &System, facts: &Facts) -> Option<Value> {
    let is_on = system.ntp && !facts.container;
    let setup = &facts.setup;
    if !is_on && setup.ntp_servers_in.is_empty() {
        return None;
    }
    let unit = match (setup.time_services.first(), packages::family(facts)) {
        (Some(unit), _) => unit.as_str(),
        (None, Some(Family::RedHat)) => "chronyd",
        (None, _) => "chrony",
    };
    let (_, file) = SERVICES.into_iter().find(|(name, _)| *name == unit)?;
    let servers: &[String] = if is_on { &system.ntp_servers } else { &[] };
    let stale = setup.ntp_servers_in.iter();
    let stale = Vec::from_iter(stale.filter(|other| servers.is_empty() || other.as_str() != file));
    Some(json!({"ntp": {
        "is_on": is_on, "unit": unit, "file": file, "block": block(unit, servers), "stale": stale,
        // systemd ships its own in /usr, or none.
        "creates": unit == TIMESYNCD,
    }}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_own_service_gets_the_servers_and_loses_them_with_the_key() {
        let both = "time_service_installed chrony;time_service_enabled systemd-timesyncd";
        let held = "time_service_enabled chronyd;ntp_servers_in /etc/chrony.conf";
        #[rustfmt::skip]
        let rows = [
            (false, "", both, None),
            (true, "a", "container yes", None),
            (true, "", "", Some(("chrony", "", 0))),
            (true, "", "os rocky rhel;program dnf", Some(("chronyd", "", 0))),
            (true, "a b", both, Some((TIMESYNCD, "[Time]\nNTP=a b\n", 0))),
            (true, "a", held, Some(("chronyd", "server a iburst prefer require\n", 0))),
            (true, "a", "time_service_enabled ntpsec", Some(("ntpsec", "server a iburst prefer\ntos minsane 1\n", 0))),
            (true, "", held, Some(("chronyd", "", 1))),
            (false, "", held, Some(("chronyd", "", 1))),
        ];
        for (ntp, servers, survey, expected) in rows {
            let system = System {
                opens_firewall: true,
                relaxes_selinux: false,
                ntp,
                ntp_servers: servers.split_whitespace().map(String::from).collect(),
            };
            let found = variables(&system, &Facts::parse(&survey.replace(';', "\n")));
            let found = found.as_ref().map(|all| {
                let text = |key: &str| all["ntp"][key].as_str().unwrap();
                let stale = all["ntp"]["stale"].as_array().unwrap();
                (text("unit"), text("block"), stale.len())
            });
            assert_eq!(found, expected, "{ntp} {servers} {survey}");
        }
    }

    #[test]
    fn the_survey_and_the_cleaning_know_every_file() {
        let scripts = [
            include_str!("../survey/setup.sh"),
            include_str!("../clean/system.sh"),
        ];
        for (_, file) in SERVICES {
            assert!(scripts.iter().all(|script| script.contains(file)), "{file}");
        }
    }
}
