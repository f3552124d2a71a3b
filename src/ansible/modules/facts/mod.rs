//! `setup`, and what all modules that gather facts share.

pub(super) mod getent;
mod hardware;
pub(super) mod lists;
mod network;
mod system;

use std::collections::HashMap;

use serde_json::Value;

use super::param::{count, list, path};
use super::{Args, Decision, Module, ModuleKind, Observed, Query, Stop};
use crate::ansible::template::{Error, Vars};
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::LOGIN_ENVIRONMENT;

const FACT_PATH: &str = "/etc/ansible/facts.d";

/// The parts that are gathered only on request, each with the subsets that ask for it.
const PARTS: [(&str, &str); 3] = [
    (
        "hardware",
        "hardware devices mounts processor processor_cores processor_count",
    ),
    (
        "network",
        "network interfaces default_ipv4 default_ipv6 all_ipv4_addresses all_ipv6_addresses",
    ),
    (
        "virtual",
        "virtual virtualization_role virtualization_type virtualization_tech_guest \
         virtualization_tech_host",
    ),
];

/// Subsets that are always gathered, or that are accepted and yield nothing.
const OTHER_SUBSETS: &str = "min apparmor architecture caps chroot cmdline date_time distribution \
    distribution_major_version distribution_release distribution_version dns effective_group_ids \
    effective_user_id env facter fibre_channel_wwn fips is_chroot iscsi kernel kernel_version \
    loadavg local lsb machine machine_id nvme ohai os_family pkg_mgr platform python \
    python_version real_user_id selinux service_mgr ssh_host_key_dsa_public \
    ssh_host_key_ecdsa_public ssh_host_key_ed25519_public ssh_host_key_rsa_public \
    ssh_host_pub_keys ssh_pub_keys system system_capabilities system_capabilities_enforced systemd \
    user user_dir user_gecos user_gid user_id user_shell user_uid";

pub(crate) const SETUP: Module = Module {
    names: &["setup", "gather_facts"],
    kind: ModuleKind::ReadOnly,
    params: &[
        list(&["gather_subset"]),
        list(&["filter"]),
        path(&["fact_path"]),
        count(&["gather_timeout"]),
    ],
    one_of: &[],
    probe: |args| Vec::from_iter(query(args).ok()),
    compare,
};

fn script(parts: &[&str], fact_path: &str, seconds: u64) -> Script {
    let gather = include_str!("gather.sh").replace("timeout 5", &format!("timeout {seconds}"));
    sh!(
        "parts={} fact_path={} login_environment={}\n{}",
        parts.join(" "),
        fact_path,
        LOGIN_ENVIRONMENT,
        Script::code(gather)
    )
}

pub(crate) fn script_for_all() -> Script {
    script(&PARTS.map(|(part, _)| part), FACT_PATH, 10)
}

fn parts(subsets: &[&str]) -> Result<Vec<&'static str>, Stop> {
    let lists = |list: &str, name: &str| list.split(' ').any(|each| each == name);
    for subset in subsets.iter().filter(|subset| !subset.starts_with('!')) {
        let is_part = PARTS.iter().any(|(_, names)| lists(names, subset));
        if !is_part && *subset != "all" && !lists(OTHER_SUBSETS, subset) {
            bail!("there is no subset `{subset}`");
        }
    }
    let all = subsets.is_empty() || subsets.contains(&"all");
    let is_wanted = |(part, names): &(&str, &str)| {
        subsets.iter().any(|subset| lists(names, subset))
            || all && !subsets.contains(&"!all") && !subsets.contains(&format!("!{part}").as_str())
    };
    Ok(PARTS.into_iter().filter(is_wanted).map(|p| p.0).collect())
}

fn query(args: &Args) -> Result<Query, Stop> {
    Ok(Query::script(&script(
        &parts(&args.list("gather_subset"))?,
        args.text("fact_path").unwrap_or(FACT_PATH),
        args.count("gather_timeout").unwrap_or(10),
    )))
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut found = parse(&host.output(query(args)?)?);
    let filters = args.list("filter");
    let passes = |name: &str, filter: &str| {
        let bare = name.trim_start_matches("ansible_");
        glob::Pattern::new(filter).is_ok_and(|p| p.matches(name) || p.matches(bare))
    };
    if !filters.is_empty() {
        found.retain(|name, _| filters.iter().any(|filter| passes(name, filter)));
    }
    publish(found, args)
}

/// The variables that `found` sets, given the `ansible_facts` from before.
pub(crate) fn variables(found: &Vars, mut all: Vars) -> Vars {
    for (name, value) in found {
        let short = name.strip_prefix("ansible_").filter(|n| *n != "local");
        all.insert(short.unwrap_or(name).to_owned(), value.clone());
    }
    let mut variables = found.clone();
    variables.insert("ansible_facts".into(), all.into());
    variables
}

/// The decision of a module that has found these facts.
pub(super) fn publish(found: Vars, args: &Args) -> Result<Decision, Stop> {
    let before = match args.scope.evaluate("ansible_facts", &args.origin) {
        Ok(Value::Object(before)) => before,
        Err(Error::Unknown(reason)) => return Err(Stop::Unknown(reason)),
        _ => Vars::new(),
    };
    let mut decision = Decision {
        facts: variables(&found, before),
        ..Decision::default()
    };
    decision.returns("ansible_facts", found);
    Ok(decision)
}

fn publish_one(name: &str, found: Vars, args: &Args) -> Result<Decision, Stop> {
    publish(Vars::from_iter([(name.to_owned(), found.into())]), args)
}

/// What `gather.sh` printed, by section.
struct Sections<'a>(HashMap<&'a str, &'a str>);

impl<'a> Sections<'a> {
    fn text(&self, name: &str) -> &'a str {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(self.text(name)).unwrap_or_default()
    }

    fn pairs(&self, name: &str, separator: char) -> Pairs<'a> {
        let pairs = self.text(name).lines();
        let pairs = pairs.filter_map(|line| line.split_once(separator));
        let bare = |(name, value): (&'a str, &'a str)| {
            (name.trim(), value.trim().trim_matches(['"', '\'']))
        };
        Pairs(pairs.map(bare).collect())
    }
}

struct Pairs<'a>(HashMap<&'a str, &'a str>);

impl<'a> Pairs<'a> {
    fn get(&self, name: &str) -> &'a str {
        self.or(name, "")
    }

    fn or(&self, name: &str, otherwise: &'a str) -> &'a str {
        let found = self.0.get(name).copied();
        found.filter(|text| !text.is_empty()).unwrap_or(otherwise)
    }

    /// The whole number that the value starts with.
    fn number(&self, name: &str) -> u64 {
        let digits = self.get(name).split([' ', '.']).next();
        digits.and_then(|n| n.parse().ok()).unwrap_or(0)
    }
}

/// The facts in the script's output, each named `ansible_NAME`.
pub(crate) fn parse(text: &str) -> Vars {
    let sections = text.split("\n\x1f");
    let sections = sections.map(|section| section.split_once('\n').unwrap_or((section, "")));
    let sections = Sections(sections.collect());
    let mut parts = system::facts(&sections);
    if sections.0.contains_key("cpus") {
        parts.extend(hardware::facts(&sections));
    }
    if sections.0.contains_key("addresses") {
        parts.extend(network::facts(&sections));
    }
    let facts = parts.iter().filter_map(Value::as_object).flatten();
    facts
        .map(|(name, value)| (format!("ansible_{name}"), value.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_ansible() {
        let found = parse(
            "\n\x1frelease\nID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVERSION_ID=\"9.4\"\n\
             \n\x1fsystem\nuname=Linux a.example.org 5.14 x86_64\n\
             \n\x1flocal app.fact\n[main]\nport = 80\n\
             \n\x1faddresses\n[{\"ifname\": \"br-0\", \"addr_info\": \
             [{\"family\": \"inet\", \"local\": \"10.0.0.5\", \"prefixlen\": 23}]}]\
             \n\x1froute4\n[{\"dev\": \"br-0\", \"prefsrc\": \"10.0.0.5\", \"gateway\": \"10.0.0.1\"}]",
        );
        let facts = variables(&found, Vars::new());
        assert_eq!(facts["ansible_distribution"], "Rocky");
        assert_eq!(facts["ansible_facts"]["os_family"], "RedHat");
        assert_eq!(facts["ansible_distribution_major_version"], "9");
        assert_eq!(facts["ansible_hostname"], "a");
        assert_eq!(facts["ansible_default_ipv4"]["gateway"], "10.0.0.1");
        assert_eq!(facts["ansible_br_0"]["ipv4"]["netmask"], "255.255.254.0");
        let local = &facts["ansible_facts"]["ansible_local"];
        assert_eq!(local["app"]["main"]["port"], "80");
    }

    #[test]
    fn subsets_choose_the_parts() {
        for (subsets, expected) in [
            ("all", "hardware network virtual"),
            ("all !hardware", "network virtual"),
            ("!hardware", ""),
            ("!all", ""),
            ("!all !min default_ipv4", "network"),
            ("distribution", ""),
        ] {
            let subsets: Vec<&str> = subsets.split(' ').collect();
            assert_eq!(parts(&subsets).unwrap().join(" "), expected);
        }
        assert!(parts(&["netwrok"]).is_err());
    }
}
