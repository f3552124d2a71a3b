//! What holds for a host that sets nothing itself: flags, then `ssh:`, then `ansible.cfg`.

use std::time::Duration;

use super::warn_if_missing;
use crate::ansible::cfg::Setting;
use crate::base::problem::{Location, Problem};
use crate::base::secret::Secret;
use crate::config::reader::{Findings, Reader, place};
use crate::config::{Overrides, connection, groups, values};
use crate::ssh::{self, HostKeys, Target};

#[derive(Clone)]
pub(crate) struct Defaults {
    pub target: Target,
    /// `ssh_args`, `ssh_common_args` and `ssh_extra_args`. A host replaces each by itself.
    pub args: [Vec<String>; 3],
    pub become_exe: Option<String>,
    pub become_flags: Vec<String>,
    pub settings: ssh::Settings,
}

fn checked<T>(
    setting: Option<Setting>,
    findings: &Findings,
    parse: impl Fn(&str) -> Result<T, Problem>,
) -> Option<T> {
    let setting = setting?;
    let placed = |problem| Problem {
        location: Some(setting.location.clone()),
        ..problem
    };
    findings.take(parse(&setting.text).map_err(placed))
}

impl Defaults {
    /// From the command line and `ansible.cfg`.
    pub(crate) fn read(overrides: &Overrides, findings: &Findings) -> Self {
        let config = &overrides.config;
        let user = config.get(&["defaults.remote_user"], &["ANSIBLE_REMOTE_USER"]);
        let port = config.get(&["defaults.remote_port"], &["ANSIBLE_REMOTE_PORT"]);
        let key = config.get(
            &["defaults.private_key_file"],
            &["ANSIBLE_PRIVATE_KEY_FILE"],
        );
        let key = match &overrides.private_key {
            Some(given) => Some((given.clone(), Location::new("--private-key", 0))),
            None => key.map(|key| (key.path(), key.location)),
        };
        let checking = config.get(
            &[
                "defaults.host_key_checking",
                "ssh_connection.host_key_checking",
            ],
            &["ANSIBLE_HOST_KEY_CHECKING", "ANSIBLE_SSH_HOST_KEY_CHECKING"],
        );
        let checking = checking.and_then(|checking| findings.take(checking.boolean()));
        let timeout = config.get(
            &["defaults.timeout", "ssh_connection.timeout"],
            &["ANSIBLE_TIMEOUT", "ANSIBLE_SSH_TIMEOUT"],
        );
        let timeout = timeout.and_then(|timeout| findings.take(timeout.count()));
        let become_password = config.get(
            &["sudo_become_plugin.password"],
            &["ANSIBLE_BECOME_PASS", "ANSIBLE_SUDO_PASS"],
        );
        let method = config.get(
            &["privilege_escalation.become_method"],
            &["ANSIBLE_BECOME_METHOD"],
        );
        checked(method, findings, connection::become_method);
        let exe = config.get(
            &[
                "privilege_escalation.become_exe",
                "sudo_become_plugin.executable",
            ],
            &["ANSIBLE_BECOME_EXE", "ANSIBLE_SUDO_EXE"],
        );
        let flags = config.get(
            &[
                "privilege_escalation.become_flags",
                "sudo_become_plugin.flags",
            ],
            &["ANSIBLE_BECOME_FLAGS", "ANSIBLE_SUDO_FLAGS"],
        );
        let args = |name: &str, given: Option<&String>| {
            let (key, variable) = (format!("ssh_connection.{name}"), name.to_uppercase());
            let setting = config.get(&[&key], &[&format!("ANSIBLE_{variable}")]);
            let Some(given) = given else {
                return checked(setting, findings, connection::ssh_options).unwrap_or_default();
            };
            let flag = Location::new(format!("--{}", name.replace('_', "-")), 0);
            let words = connection::ssh_options(given).map_err(|why| place(why, name, &flag));
            findings.take(words).unwrap_or_default()
        };
        let mut settings = ssh::Settings::default();
        if let Some(timeout) = (overrides.connect_timeout).or(timeout.map(Duration::from_secs)) {
            settings.connect_timeout = timeout;
        }
        Self {
            target: Target {
                port: checked(port, findings, values::port),
                user: (overrides.user.clone()).or(checked(user, findings, connection::user)),
                keys: Vec::from_iter(key.map(|(key, at)| warn_if_missing(key, &at, findings))),
                password: overrides.password.clone(),
                become_password: (overrides.become_password.clone())
                    .or(become_password.map(|password| Secret::new(password.text))),
                // With checking on, Ansible leaves the choice to ssh's own options.
                host_keys: (checking == Some(false)).then_some(HostKeys::AcceptNew),
                ..Target::default()
            },
            args: [
                args("ssh_args", None),
                args("ssh_common_args", overrides.ssh_common_args.as_ref()),
                args("ssh_extra_args", overrides.ssh_extra_args.as_ref()),
            ],
            become_exe: exe
                .and_then(|set| connection::become_exe(&set.text, &set.location, findings)),
            become_flags: checked(flags, findings, connection::become_flags).unwrap_or_default(),
            settings,
        }
    }

    /// With a cluster file's `ssh` section between the two.
    pub(crate) fn of_cluster(reader: &Reader, overrides: &Overrides) -> Self {
        let mut defaults = Self::read(overrides, reader.findings);
        let (target, settings) = (&mut defaults.target, &mut defaults.settings);
        let user = reader.value("ssh.user", connection::user);
        target.user = overrides.user.clone().or(user).or(target.user.take());
        target.port = reader.value("ssh.port", values::port).or(target.port);
        if let (Some(key), None) = (reader.path("ssh.key"), &overrides.private_key) {
            let at = reader.location("ssh.key");
            target.keys = vec![warn_if_missing(key, &at, reader.findings)];
        }
        target.known_hosts = reader.path("ssh.known_hosts");
        let host_keys = reader.choice("ssh.host_keys", &[HostKeys::Strict, HostKeys::AcceptNew]);
        target.host_keys = host_keys.or(target.host_keys);
        settings.config_file =
            reader.value("ssh.config", |text| groups::existing(text, reader.folder()));
        if let Some(timeout) = reader.value("ssh.timeout", values::duration) {
            settings.connect_timeout = overrides.connect_timeout.unwrap_or(timeout);
        }
        defaults
    }
}
