//! How each host is reached: its own variables, then the defaults.

mod parse;
pub(crate) mod ssh_defaults;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use self::parse::only;
use self::ssh_defaults::Defaults;
use super::groups::{BASTION, ETCD};
use super::host_vars::{HostVars, Sources};
use super::reader::Findings;
use super::values;
use crate::base::problem::{Location, Problem};
use crate::base::secret::Secret;
use crate::ssh::{HostKeys, Target};

pub(crate) use parse::{address, become_exe, become_flags, become_method, ssh_options, user};

const SSH: &[&str] = &["ssh", "smart", "paramiko", "paramiko_ssh"];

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
const BECOME_EXE: &[&str] = &["ansible_become_exe", "ansible_sudo_exe"];
const BECOME_FLAGS: &[&str] = &["ansible_become_flags", "ansible_sudo_flags"];
const KEY_CHECKING: &[&str] = &["ansible_host_key_checking", "ansible_ssh_host_key_checking"];

/// Variables whose words are added to ssh's options, in this order.
const ARGS: [&str; 3] = [
    "ansible_ssh_args",
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
];

/// Variables that matter to Ansible's `ssh`, each with what to do instead.
const WITHOUT_EFFECT: [(&[&str], &str); 3] = [
    (
        &["ansible_ssh_executable"],
        "provision has its own SSH client: use `ProxyCommand` for a wrapper",
    ),
    (
        &["ansible_private_key", "ansible_ssh_private_key"],
        "name a key's file in `ansible_private_key_file`",
    ),
    (
        &["ansible_ssh_pkcs11_provider"],
        "add the key to your agent with `ssh-add -s`",
    ),
];

/// How to reach a host, and whom its variables say to become there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Connection {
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
pub(crate) fn warn_if_missing(key: PathBuf, at: &Location, findings: &Findings) -> PathBuf {
    if !key.exists() {
        let problem = problem!(at, "the key {} does not exist", key.display());
        findings.warn(problem.help("correct the path, or remove it to use your usual keys"));
    }
    key
}

/// The target of each of `hosts`, through the bastion if the inventory has one.
pub(crate) fn targets<'a>(
    sources: &Sources<'a>,
    hosts: impl Iterator<Item = &'a str>,
    defaults: &Defaults,
    folder: &Path,
) -> IndexMap<String, Target> {
    let read = |name| {
        let host = sources.host(name)?;
        host.parse(&["ansible_connection"], |text| only(text, SSH));
        Some(target(&host, defaults, folder))
    };
    let mut bastions = sources.inventory.group(BASTION);
    bastions.sort_unstable();
    if sources.inventory.has_host(BASTION) {
        bastions.insert(0, BASTION);
    }
    let jump = bastions.first().and_then(|name| read(name)).map(Box::new);
    let direct: HashSet<&str> = bastions.into_iter().collect();
    if let (Some(jump), Some(at), 2..) = (
        &jump,
        sources.inventory.group_location(BASTION),
        direct.len(),
    ) {
        let problem = problem!(at, "only `{}` is used as the bastion", jump.name);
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
            // These come from `ssh:` or from the bastion, so the host's own variables did not count them.
            let size = || {
                let both = [Some(&target), target.jump.as_deref()]
                    .into_iter()
                    .flatten();
                let words = both.flat_map(|hop| hop.args.iter().chain(&hop.sudo));
                words.map(|word| size_of::<String>() + word.len()).sum()
            };
            let at = sources.inventory.host_location(name);
            if at.is_some_and(|at| sources.findings.charge(size, at).is_none()) {
                break;
            }
            targets.insert(name.to_owned(), target);
        }
    }
    refuse_repeated_members(sources, &targets);
    targets
}

/// One machine under two names would count twice towards etcd's quorum.
fn refuse_repeated_members(sources: &Sources, targets: &IndexMap<String, Target>) {
    let mut seen = HashMap::new();
    for name in sources.inventory.group(ETCD) {
        if let Some(target) = targets.get(name)
            && let Some(at) = sources.inventory.host_location(name)
            && let way = (
                target.address.to_lowercase(),
                target.port.unwrap_or(22),
                &target.args,
            )
            && let Some(other) = seen.insert(way, name)
        {
            let cause = format!(
                "the etcd hosts `{other}` and `{name}` are one machine, {}",
                target.address
            );
            (sources.findings).error(Problem::at(at, cause).help("list it under one name"));
        }
    }
}

/// For a play, which may also run on this machine and leaves privilege to the variables.
pub(crate) fn read(host: &HostVars, defaults: &Defaults, folder: &Path) -> Connection {
    let is_local = host.parse(&["ansible_connection"], |text| {
        match only(text, &["local"]) {
            Ok(()) => Ok(true),
            Err(_) => only(text, SSH).map(|()| false),
        }
    });
    Connection {
        target: target(host, defaults, folder),
        is_local: is_local.unwrap_or_default(),
        escalate: host.parse(&["ansible_become"], values::boolean),
        become_user: host.parse(BECOME_USER, user),
        warnings: Vec::new(),
    }
}

fn sudo(host: &HostVars, defaults: &Defaults) -> Vec<String> {
    let exe = host.parse(BECOME_EXE, |text| {
        let at = host.origin(host.spelling(BECOME_EXE).unwrap_or_default());
        Ok(become_exe(text, &at, host.findings))
    });
    let exe = exe.unwrap_or(defaults.become_exe.clone());
    let flags = host.parse(BECOME_FLAGS, become_flags);
    let flags = flags.unwrap_or_else(|| defaults.become_flags.clone());
    let exe = exe.or((!flags.is_empty()).then(|| "sudo".into()));
    exe.into_iter().chain(flags).collect()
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
    host.parse(&["ansible_become_method"], become_method);
    for (names, help) in WITHOUT_EFFECT {
        if let Some(name) = host.spelling(names) {
            let problem = problem!(&host.origin(name), "`{name}` has no effect");
            host.findings.warn(problem.help(help));
        }
    }
    let (args, sudo) = (arguments(host, defaults), sudo(host, defaults));
    let defaults = defaults.target.clone();
    let secret = |names| host.parse(names, |text| Ok(Secret::new(text)));
    let key = host
        .parse(KEY, |text| values::path(text, folder))
        .map(|key| {
            let at = host.origin(host.spelling(KEY).unwrap_or_default());
            vec![warn_if_missing(key, &at, host.findings)]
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
        sudo,
        ..defaults
    }
}
