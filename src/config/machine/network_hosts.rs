//! What a CNI plugin learns about single hosts: from the inventory, by way of their Nodes.

use std::net::Ipv4Addr;

use crate::base::problem::Problem;
use crate::config::host_vars::{HostVars, Sources};
use crate::config::{Machine, Plugin, Taint, values};

const REFLECTORS: &str = "calico_rr";
/// The label of a route reflector, and the taint of a host that is nothing else.
pub(crate) const REFLECTOR: &str = "node-role.kubernetes.io/calico-rr";
/// Any will do, as long as the reflectors that serve the same nodes share it.
const DEFAULT_CLUSTER_ID: Ipv4Addr = Ipv4Addr::new(244, 0, 0, 1);

pub(crate) fn as_number(text: &str) -> Result<u32, Problem> {
    values::integer(text, 1..=u32::MAX)
}

/// The hosts that must be nodes because they reflect routes.
pub(super) fn reflectors<'a>(sources: &Sources<'a>, plugin: Option<Plugin>) -> Vec<&'a str> {
    let hosts = sources.inventory.group(REFLECTORS);
    if plugin == Some(Plugin::Calico) {
        return hosts;
    }
    let at = sources.inventory.group_location(REFLECTORS);
    if let Some(at) = at.filter(|_| !hosts.is_empty() && plugin.is_some()) {
        let cause = format!("the group `{REFLECTORS}` has no effect without Calico");
        let help = "set `network.plugin: calico`, or empty the group";
        sources.findings.warn(Problem::at(at, cause).help(help));
    }
    Vec::new()
}

fn reflect_routes(machine: &mut Machine, host: &HostVars) {
    let id = host.parse(&["cluster_id"], |text| {
        text.parse::<Ipv4Addr>().map_err(|_| {
            values::refuse(text, "is not a route reflector's cluster id")
                .help("write it like an IPv4 address")
        })
    });
    let id = id.unwrap_or(DEFAULT_CLUSTER_ID).to_string();
    let key = "projectcalico.org/RouteReflectorClusterID";
    machine.annotations.insert(key.to_owned(), id);
    machine.labels.insert(REFLECTOR.to_owned(), String::new());
    if !machine.is_node() {
        machine.worker = true;
        machine.taints.push(Taint {
            key: REFLECTOR.to_owned(),
            value: None,
            effect: "NoSchedule".into(),
        });
    }
}

pub(super) fn mark(machine: &mut Machine, host: &HostVars, plugin: Option<Plugin>, reflects: bool) {
    let annotation = match plugin {
        Some(Plugin::Calico) => {
            if reflects || machine.labels.contains_key(REFLECTOR) {
                reflect_routes(machine, host);
            }
            let number = host.parse(&["local_as"], as_number);
            number.map(|number| ("projectcalico.org/ASNumber", number.to_string()))
        }
        Some(Plugin::Flannel) => {
            // flannel would take the first IPv6 address of its device.
            let key = "flannel.alpha.coreos.com/public-ipv6-overwrite";
            let ip6 = machine.ip6.map(|ip| (key.to_owned(), ip.to_string()));
            machine.annotations.extend(ip6);
            let key = "flannel.alpha.coreos.com/public-ip-overwrite";
            let access = machine.access_ip.filter(|ip| Some(*ip) != machine.ip);
            access.map(|address| (key, address.to_string()))
        }
        _ => None,
    };
    let annotations = &mut machine.annotations;
    annotations.extend(annotation.map(|(key, value)| (key.to_owned(), value)));
}
