//! The hosts that make up the cluster.

pub(crate) mod network_hosts;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use indexmap::IndexSet;
use serde_json::Value;

use super::groups::{CONTROL_PLANE, ETCD, NODE};
use super::host_vars::{HostVars, Sources, text};
use super::kubelet_flags::{self, Flags};
use super::{NodeName, Plugin, Taint, kubelet, names, values};
use crate::ansible::inventory::Vars;
use crate::base::problem::{Location, Problem};

/// On the Nodes while `kubernetes.cloud_provider` is set, so that its taint can go with the key.
pub(crate) const CLOUD_PROVIDER: &str = "provision/cloud-provider";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    pub(crate) inventory_name: String,
    pub name: NodeName,
    pub etcd: bool,
    pub(crate) control_plane: bool,
    /// In `kube_node`, or a node only to reflect routes.
    pub(crate) worker: bool,
    pub(crate) ip: Option<IpAddr>,
    pub(crate) access_ip: Option<IpAddr>,
    pub(crate) ip6: Option<IpAddr>,
    /// Merged over `kubernetes.kubelet.config`.
    pub kubelet_config: Vars,
    /// Merged over `kubernetes.kubelet.extra_args`.
    pub(crate) kubelet_extra_args: Flags,
    pub labels: BTreeMap<String, String>,
    /// What the CNI plugin reads from the Node, and [`CLOUD_PROVIDER`].
    pub(crate) annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub(crate) etcd_member_name: String,
    /// Where the host first appears.
    pub(crate) location: Location,
}

impl Machine {
    /// Whether it runs a kubelet.
    pub(crate) fn is_node(&self) -> bool {
        self.control_plane || self.worker
    }
}

/// The members of the three groups and any route reflectors, sorted by name.
pub(super) fn read_all(sources: &Sources, plugin: Option<Plugin>) -> Vec<Machine> {
    let [etcd, control_planes, workers]: [HashSet<&str>; 3] =
        [ETCD, CONTROL_PLANE, NODE].map(|group| HashSet::from_iter(sources.inventory.group(group)));
    let reflectors: HashSet<&str> = HashSet::from_iter(network_hosts::reflectors(sources, plugin));
    let mut claims = Claims::default();
    let mut machines = Vec::new();
    for name in sources.inventory.hosts() {
        let duties = [&etcd, &control_planes, &workers].map(|group| group.contains(name));
        let reflects = reflectors.contains(name);
        if (duties.contains(&true) || reflects)
            && let Some(host) = sources.host(name)
            && let Some(mut machine) = read(&host, duties, sources.inventory.has_group(name))
        {
            network_hosts::mark(&mut machine, &host, plugin, reflects);
            claims.check(&machine, &host);
            machines.push(machine);
        }
    }
    machines.sort_by(|a, b| a.name.cmp(&b.name));
    machines
}

fn read(
    host: &HostVars,
    [etcd, control_plane, worker]: [bool; 3],
    is_group: bool,
) -> Option<Machine> {
    let ip = host.parse(&["ip"], values::node_address);
    let access_ip = host.parse(&["access_ip"], values::node_address);
    let ip6 = host.parse(&["ip6"], values::node_address6);
    let kubelet_config = kubelet::of_host(host);
    let kubelet_extra_args = kubelet_flags::of_host(host);
    let member_name = host.parse(&["etcd_member_name"], names::member_name);
    let (labels, taints) = (labels(host), taints(host));
    let name = host
        .findings
        .take(NodeName::new(host.name).map_err(|problem| {
            let problem = Problem {
                location: Some(host.location.clone()),
                ..problem
            };
            match is_group {
                true => {
                    problem.help("it is also a group: to include a group, use [GROUP:children]")
                }
                false => problem,
            }
        }))?;
    Some(Machine {
        inventory_name: host.name.into(),
        etcd_member_name: member_name.unwrap_or_else(|| name.to_string()),
        name,
        etcd,
        control_plane,
        worker,
        ip,
        access_ip,
        ip6,
        kubelet_config,
        kubelet_extra_args,
        labels,
        annotations: BTreeMap::new(),
        taints,
        location: host.location.clone(),
    })
}

fn labels(host: &HostVars) -> BTreeMap<String, String> {
    const NAME: &str = "node_labels";
    let label = |key: &str, value| Ok((names::label_key(key)?, names::label_value(&text(value)?)?));
    match &host.value(NAME) {
        None => BTreeMap::new(),
        Some(Value::Object(map)) => (map.iter())
            .filter_map(|(key, value)| host.accept(NAME, label(key, value)))
            .collect(),
        Some(_) => {
            let help = r#"write {zone: a} in YAML, or node_labels="{'zone': 'a'}" on a host's line in INI"#;
            host.accept(NAME, Err(Problem::new("expected a map").help(help)))
                .unwrap_or_default()
        }
    }
}

fn taints(host: &HostVars) -> Vec<Taint> {
    const NAME: &str = "node_taints";
    let items = match host.value(NAME) {
        Some(Value::Array(items)) => items,
        single => Vec::from_iter(single),
    };
    let mut seen = IndexSet::new();
    let mut taint = |item: &Value| {
        let written = item.as_str().filter(|text| !text.starts_with('[')).ok_or_else(|| {
            Problem::new("expected a list of key=value:Effect").help(
                r#"write [gpu=true:NoSchedule] in YAML, or node_taints="['gpu=true:NoSchedule']" on a host's line in INI"#,
            )
        })?;
        let taint = names::taint(written)?;
        match seen.insert((taint.key.clone(), taint.effect.clone())) {
            true => Ok(taint),
            false => {
                Err(values::refuse(written, "repeats a key and its effect")
                    .help("keep one of the two"))
            }
        }
    };
    items
        .iter()
        .filter_map(|item| host.accept(NAME, taint(item)))
        .collect()
}

/// The things that only one machine may have, each with the machine that has it.
#[derive(Default)]
struct Claims(HashMap<String, (String, Location)>);

impl Claims {
    fn check(&mut self, machine: &Machine, host: &HostVars) {
        let name = format!("the node name `{}`", machine.name);
        let is_unique = self.claim(
            name,
            host,
            host.location.clone(),
            "node names are in lower case: rename one",
        );
        for (variable, address) in [
            ("ip", machine.ip),
            ("access_ip", machine.access_ip),
            ("ip6", machine.ip6),
        ] {
            if let Some(address) = address {
                let help = format!("give each host its own `{variable}`");
                self.claim(
                    format!("the address {address}"),
                    host,
                    host.origin(variable),
                    &help,
                );
            }
        }
        if machine.etcd && is_unique {
            let member = format!("the etcd member name `{}`", machine.etcd_member_name);
            let help = "give each host its own `etcd_member_name`";
            self.claim(member, host, host.origin("etcd_member_name"), help);
        }
    }

    fn claim(&mut self, what: String, host: &HostVars, at: Location, help: &str) -> bool {
        let claim = || (host.name.to_owned(), at.clone());
        let (owner, first) = self.0.entry(what.clone()).or_insert_with(claim);
        if owner != host.name {
            let cause = format!("`{}` has {what}, and so has `{owner}` ({first})", host.name);
            host.findings.error(Problem::at(&at, cause).help(help));
        }
        owner == host.name
    }
}
