//! How each host is reached: its own variables, then the defaults.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::host_vars::{HostVars, Sources};
use super::reader::Findings;
use super::ssh_defaults::Defaults;
use super::values;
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
const BECOME_USER: &[&str] = &["ansible_become_user", "ansible_sudo_user"];
const KEY_CHECKING: &[&str] = &["ansible_host_key_checking", "ansible_ssh_host_key_checking"];

/// Variables whose words are added to ssh's options, in this order.
const ARGS: [&str; 3] = [
    "ansible_ssh_args",
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
];

/// How to reach a host, and whom its variables say to become there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub target: Target,
    /// Its tasks run on this machine: `ansible_connection=local`, or the implicit `localhost`.
    pub is_local: bool,
    /// `ansible_become`, which beats the keyword, `-b` and `ansible.cfg`.
    pub escalate: Option<bool>,
    /// `ansible_become_user`, likewise.
    pub become_user: Option<String>,
    pub warnings: Vec<Problem>,
}

/// Only a warning, so that the files can be validated where the keys are not.
pub(super) fn noting_absence(key: PathBuf, here: &Location, findings: &Findings) -> PathBuf {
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
    defaults: &Defaults,
    folder: &Path,
) -> IndexMap<String, Target> {
    let read = |name| {
        let host = sources.host(name)?;
        let connection = read(&host, defaults, folder);
        if connection.is_local {
            host.parse(&["ansible_connection"], |text| only(text, &[]));
        }
        Some(connection.target)
    };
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

pub(super) fn read(host: &HostVars, defaults: &Defaults, folder: &Path) -> Connection {
    let is_local = host.parse(&["ansible_connection"], |text| {
        only(text, &["ssh", "smart", "paramiko", "paramiko_ssh", "local"])?;
        Ok(text.ends_with("local"))
    });
    host.parse(&["ansible_become_method"], become_method);
    Connection {
        target: target(host, defaults, folder),
        is_local: is_local.unwrap_or_default(),
        escalate: host.parse(&["ansible_become"], values::boolean),
        become_user: host.parse(BECOME_USER, user),
        warnings: Vec::new(),
    }
}

pub(super) fn become_method(text: &str) -> Result<(), Problem> {
    only(text, &["sudo"])
}

/// ssh takes the first value of each option, so the order is Ansible's.
fn arguments(host: &HostVars, defaults: &Defaults) -> Vec<String> {
    let each = ARGS.iter().zip(&defaults.args);
    let mut lists = each.map(|(name, usual)| match host.spelling(&[name]) {
        Some(_) => host.parse(&[name], ssh_options).unwrap_or_default(),
        None => usual.clone(),
    });
    let mut words = lists.next().unwrap_or_default();
    let timeout = host.parse(&["ansible_ssh_timeout"], |text| {
        values::integer(text, 1..=u32::MAX)
    });
    words.extend(timeout.map(|seconds| format!("-oConnectTimeout={seconds}")));
    words.extend(lists.flatten());
    words
}

fn target(host: &HostVars, defaults: &Defaults, folder: &Path) -> Target {
    let args = arguments(host, defaults);
    let defaults = defaults.target.clone();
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
    // ssh reads a host that is named `user@address` as both.
    let (named_user, named_address) = match host.name.rsplit_once('@') {
        Some((user, address)) if host.spelling(ADDRESS).is_none() => (Some(user), address),
        _ => (None, host.name),
    };
    Target {
        name: host.name.into(),
        address: (host.parse(ADDRESS, address)).unwrap_or_else(|| named_address.into()),
        port: host.parse(PORT, values::port).or(defaults.port),
        user: host
            .parse(USER, user)
            .or(named_user.map(String::from))
            .or(defaults.user),
        keys: key.unwrap_or(defaults.keys),
        password: secret(PASSWORD).or(defaults.password),
        become_password: secret(BECOME_PASSWORD).or(defaults.become_password),
        host_keys: host_keys.or(defaults.host_keys),
        args,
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

pub(super) fn ssh_options(text: &str) -> Result<Vec<String>, Problem> {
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
