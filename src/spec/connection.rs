//! How each host is reached: its own variables, then the command line, then the `ssh` section.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::host_vars::{HostVars, Sources};
use super::reader::{Findings, Reader};
use super::{Overrides, groups, values};
use crate::problem::{Location, Problem};
use crate::secret::Secret;
use crate::ssh::{self, HostKeys, Target};

const BASTION: &str = "bastion";

// Each variable's spellings. Where several are set, the last wins.
const ADDRESS: &[&str] = &["ansible_host", "ansible_ssh_host"];
const PORT: &[&str] = &["ansible_port", "ansible_ssh_port"];
const USER: &[&str] = &["ansible_user", "ansible_ssh_user"];
const KEY: &[&str] = &["ansible_private_key_file", "ansible_ssh_private_key_file"];
const PASSWORD: &[&str] = &[
    "ansible_password",
    "ansible_ssh_pass",
    "ansible_ssh_password",
];
const BECOME_PASSWORD: &[&str] = &[
    "ansible_become_password",
    "ansible_become_pass",
    "ansible_sudo_pass",
];
const KEY_CHECKING: &[&str] = &["ansible_host_key_checking", "ansible_ssh_host_key_checking"];

/// Variables whose words are added to ssh's options, in this order.
const ARGS: [&str; 3] = [
    "ansible_ssh_args",
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
];

pub(super) fn settings(reader: &Reader) -> ssh::Settings {
    let mut settings = ssh::Settings {
        config_file: reader.value("ssh.config", |text| groups::existing(text, reader.folder())),
        ..ssh::Settings::default()
    };
    if let Some(timeout) = reader.value("ssh.timeout", values::duration) {
        settings.connect_timeout = timeout;
    }
    settings
}

/// What holds for a host that sets nothing itself.
pub(super) fn defaults(reader: &Reader, overrides: &Overrides) -> Target {
    let (user, key) = (reader.value("ssh.user", user), reader.path("ssh.key"));
    let key = match &overrides.private_key {
        Some(given) => Some((given.clone(), Location::new("--private-key", 0))),
        None => key.map(|key| (key, reader.location("ssh.key"))),
    };
    Target {
        port: reader.value("ssh.port", values::port),
        user: overrides.user.clone().or(user),
        keys: Vec::from_iter(key.map(|(key, here)| noting_absence(key, &here, reader.findings))),
        password: overrides.password.clone(),
        become_password: overrides.become_password.clone(),
        known_hosts: reader.path("ssh.known_hosts"),
        host_keys: reader.choice("ssh.host_keys", &[HostKeys::Strict, HostKeys::AcceptNew]),
        ..Target::default()
    }
}

/// Only a warning, so that the files can be validated where the keys are not.
fn noting_absence(key: PathBuf, here: &Location, findings: &Findings) -> PathBuf {
    if !key.exists() {
        let problem = Problem::at(here, format!("the key {} does not exist", key.display()));
        findings.warn(problem.help("correct the path, or remove it to use your usual keys"));
    }
    key
}

/// The target of each of `hosts`, through the bastion if the inventory has one.
pub(super) fn targets<'a>(
    sources: &Sources<'a>,
    hosts: impl Iterator<Item = &'a str>,
    defaults: &Target,
    folder: &Path,
) -> IndexMap<String, Target> {
    let read = |name| Some(target(&sources.host(name)?, defaults, folder));
    let mut bastions = sources.inventory.group(BASTION);
    bastions.sort_unstable();
    if sources.inventory.has_host(BASTION) {
        bastions.insert(0, BASTION);
    }
    let jump = bastions.first().and_then(|name| read(name)).map(Box::new);
    let direct: HashSet<&str> = bastions.into_iter().collect();
    if let (Some(jump), Some(here), 2..) = (
        &jump,
        sources.inventory.group_location(BASTION),
        direct.len(),
    ) {
        let problem = Problem::at(here, format!("only `{}` is used as the bastion", jump.name));
        sources
            .findings
            .warn(problem.help("keep one host in the group"));
    }
    let mut targets = IndexMap::new();
    for name in hosts {
        if !targets.contains_key(name)
            && let Some(mut target) = read(name)
        {
            target.jump = jump.clone().filter(|_| !direct.contains(name));
            targets.insert(name.to_owned(), target);
        }
    }
    targets
}

fn target(host: &HostVars, defaults: &Target, folder: &Path) -> Target {
    host.parse(&["ansible_connection"], |text| {
        only(text, &["ssh", "smart", "paramiko", "paramiko_ssh"])
    });
    host.parse(&["ansible_become_method"], |text| only(text, &["sudo"]));
    let defaults = defaults.clone();
    let secret = |names| host.parse(names, |text| Ok(Secret::new(text)));
    let key = host
        .parse(KEY, |text| values::path(text, folder))
        .map(|key| {
            let here = host.origin(host.spelling(KEY).unwrap_or_default());
            vec![noting_absence(key, &here, host.findings)]
        });
    let host_keys = host
        .parse(KEY_CHECKING, values::boolean)
        .map(|checked| match checked {
            true => HostKeys::Strict,
            false => HostKeys::AcceptNew,
        });
    let args = ARGS
        .iter()
        .filter_map(|name| host.parse(&[name], ssh_options));
    Target {
        name: host.name.into(),
        address: host
            .parse(ADDRESS, address)
            .unwrap_or_else(|| host.name.into()),
        port: host.parse(PORT, values::port).or(defaults.port),
        user: host.parse(USER, user).or(defaults.user),
        keys: key.unwrap_or(defaults.keys),
        password: secret(PASSWORD).or(defaults.password),
        become_password: secret(BECOME_PASSWORD).or(defaults.become_password),
        host_keys: host_keys.or(defaults.host_keys),
        args: args.flatten().collect(),
        ..defaults
    }
}

fn only(text: &str, supported: &[&str]) -> Result<(), Problem> {
    match supported.contains(&text.trim_start_matches("ansible.builtin.")) {
        true => Ok(()),
        false => Err(values::refuse(text, "is not supported")
            .help("remove it: provision connects with SSH and escalates with sudo")),
    }
}

fn ssh_options(text: &str) -> Result<Vec<String>, Problem> {
    let unclosed = || Problem::new("a quote is never closed").help("quote as in a shell");
    // Tried by themselves, so that a bad option is blamed on its own line.
    let trial = Target {
        address: "host".into(),
        user: Some("user".into()),
        args: shlex::split(text).ok_or_else(unclosed)?,
        ..Target::default()
    };
    let settings = ssh::Settings {
        config_file: Some("/dev/null".into()),
        ..ssh::Settings::default()
    };
    ssh::config::resolve(&trial, &settings).map(|_| trial.args)
}

/// An address, a DNS name, or an alias from ssh's configuration.
pub(super) fn address(text: &str) -> Result<String, Problem> {
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    let without_zone = bare.split('%').next().unwrap_or(bare);
    if without_zone.parse::<IpAddr>().is_ok() && is_plain(&bare.replace([':', '%'], ""), "") {
        return Ok(bare.into());
    }
    match is_plain(text, "+") && !values::is_numeric(text) {
        true => Ok(text.into()),
        // What precedes an `@` may hold a password.
        false => Err(values::refuse(
            text.rsplit('@').next().unwrap_or(text),
            match text.contains('@') {
                true => "has a user in front of it",
                false => "is not an address or a host name",
            },
        )
        .help(
            "write the address alone: the port goes in `ansible_port`, the user in `ansible_user`",
        )),
    }
}

pub(super) fn user(text: &str) -> Result<String, Problem> {
    let is_fit = !text.starts_with('-') && !text.contains('#');
    values::line(text).and_then(|name| match is_fit {
        true => Ok(name),
        false => Err(values::refuse(text, "is not a user name")
            .help("write the name alone: under [GROUP:vars], a comment needs a line of its own")),
    })
}

fn is_plain(text: &str, also: &str) -> bool {
    let fits = |c: char| c.is_alphanumeric() || "-_.".contains(c) || also.contains(c);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(fits)
}
