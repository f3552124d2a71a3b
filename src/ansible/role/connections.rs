//! How a task reaches its host: as the inventory says, unless the play or the task says otherwise.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::Value;

use super::task::Context;
use crate::ansible::modules::Type;
use crate::ansible::template::{Layer, Rank, Scope, Vars, text_of};

use crate::base::lock;
use crate::base::problem::{Problem, Problems};
use crate::ssh::{Connector, Host, Target};

pub(crate) const KINDS: &[&str] = &[
    "ssh",
    "local",
    "smart",
    "paramiko",
    "ansible.builtin.ssh",
    "ansible.builtin.local",
];

const VARIABLES: &[&str] = &[
    "ansible_connection",
    "ansible_host",
    "ansible_ssh_host",
    "ansible_port",
    "ansible_ssh_port",
    "ansible_user",
    "ansible_ssh_user",
    "ansible_private_key_file",
    "ansible_ssh_private_key_file",
    "ansible_password",
    "ansible_ssh_pass",
    "ansible_ssh_password",
    "ansible_become_password",
    "ansible_become_pass",
    "ansible_become_method",
    "ansible_ssh_args",
    "ansible_ssh_common_args",
    "ansible_ssh_extra_args",
];

/// A host's target by its variables, and whether that is this machine.
type Locate = dyn Fn(&str, &Scope) -> Result<(Target, bool), Problems> + Send + Sync;

/// The keywords and variables with which a task overrides the inventory.
type Overrides = Vec<(&'static str, Value)>;

#[derive(Default)]
struct Known {
    is_refused: bool,
    by_overrides: Vec<(Overrides, Host)>,
    by_target: Vec<(Target, Host)>,
}

pub(crate) struct Connections {
    connector: Connector,
    locate: Box<Locate>,
    known: Mutex<HashMap<String, Known>>,
}

impl Connections {
    pub(crate) fn new(
        connector: Connector,
        locate: impl Fn(&str, &Scope) -> Result<(Target, bool), Problems> + Send + Sync + 'static,
    ) -> Self {
        Self {
            connector,
            locate: Box::new(locate),
            known: Mutex::default(),
        }
    }

    /// Uses a connection that exists already.
    pub(crate) fn adopt(&self, target: &Target, host: &Host) {
        let known = Known {
            is_refused: false,
            by_overrides: vec![(Vec::new(), host.clone())],
            by_target: vec![(target.clone(), host.clone())],
        };
        lock(&self.known).insert(target.name.clone(), known);
    }

    /// The hosts that have been asked for so far, by name.
    pub(crate) fn hosts(&self) -> Vec<Host> {
        let known = lock(&self.known);
        let all = known.values().flat_map(|entry| &entry.by_target);
        let mut hosts = Vec::from_iter(all.map(|(_, host)| host.clone()));
        hosts.sort_by(|a, b| a.name().cmp(b.name()));
        hosts
    }

    pub(crate) fn refuse(&self, name: &str) {
        lock(&self.known).entry(name.into()).or_default().is_refused = true;
    }

    /// `scope` is that of the host to be reached.
    pub(super) fn host(
        &self,
        name: &str,
        context: &Context,
        scope: &Scope,
    ) -> Result<Host, Problems> {
        let mut overrides = Overrides::new();
        for (keyword, kind, variable) in [
            ("connection", Type::Choice(KINDS), "ansible_connection"),
            ("remote_user", Type::Text, "ansible_user"),
            ("port", Type::Count, "ansible_port"),
        ] {
            let value = context.setting(keyword, kind, scope);
            if let Some(value) = value.map_err(Problem::from)?
                && scope.get(variable)?.is_none()
            {
                overrides.push((keyword, value));
            }
        }
        for variable in scope.set_by_tasks(VARIABLES) {
            overrides.push((variable, scope.get(variable)?.unwrap_or_default()));
        }
        if let Some(known) = lock(&self.known).get(name)
            && let Some((_, host)) = known.by_overrides.iter().find(|k| k.0 == overrides)
        {
            return Ok(host.clone());
        }
        let (mut target, mut is_local) = (self.locate)(name, scope)?;
        for (keyword, value) in &overrides {
            match *keyword {
                "connection" => is_local |= text_of(value).ends_with("local"),
                "remote_user" => target.user = Some(text_of(value)),
                "port" => target.port = text_of(value).parse().ok(),
                _ => {}
            }
        }
        let mut known = lock(&self.known);
        let known = known.entry(name.into()).or_default();
        if known.is_refused {
            return Err(problem!("{name} has not answered under that name").into());
        }
        let same = |(made, host): &&(Target, Host)| *made == target && host.is_local() == is_local;
        let host = match known.by_target.iter().find(same) {
            Some((_, host)) => host.clone(),
            None if is_local => self.connector.local(target.clone()),
            None => self.connector.host(target.clone()),
        };
        known.by_target.push((target, host.clone()));
        known.by_overrides.push((overrides, host.clone()));
        Ok(host)
    }
}

/// What Ansible tells tasks of their connection, where no variable does.
pub(super) fn described(host: &Host) -> Layer {
    let (target, kind) = (host.target(), if host.is_local() { "local" } else { "ssh" });
    let mut vars = Vars::from_iter([("ansible_connection".into(), kind.into())]);
    let address = Some(target.address.as_str().into());
    let user = target.user.clone().map(Value::from);
    let port = target.port.map(Value::from);
    for (name, value) in [("host", address), ("user", user), ("port", port)] {
        for prefix in ["ansible", "ansible_ssh"] {
            let key = format!("{prefix}_{name}");
            vars.extend(value.clone().map(|value| (key, value)));
        }
    }
    Layer::data(Rank::RoleDefaults, &vars)
}
