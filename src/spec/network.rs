//! The `network` section, and whether its ranges fit each other and the machines.

use std::net::IpAddr;

use indexmap::IndexMap;
use ipnet::IpNet;
use serde::Serialize;

use super::reader::Reader;
use super::{Machine, names, values};
use crate::problem::Problem;
use crate::ssh::Target;

/// kubeadm takes no more than 20 host bits, and gives the tenth address to cluster DNS.
const SERVICE_PREFIXES: std::ops::RangeInclusive<u8> = 12..=28;
/// kubeadm refuses a pod range of more than 2^16 blocks.
const MOST_BLOCK_BITS: u8 = 16;
const LONGEST_NODE_PREFIX: u8 = 28;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    pub plugin: Plugin,
    pub pods: IpNet,
    pub services: IpNet,
    /// The prefix length of each node's block of `pods`.
    pub node_prefix: u8,
    pub encapsulation: Encapsulation,
    pub dns_domain: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Plugin {
    Bridge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Encapsulation {
    Auto,
    Vxlan,
}

pub(super) fn read(
    reader: &Reader,
    machines: &[Machine],
    targets: &IndexMap<String, Target>,
) -> Option<Network> {
    let plugin = reader.choice("network.plugin", &[Plugin::Bridge]);
    let pods = reader.value("network.pods", values::range);
    let services = reader.value("network.services", service_range);
    let node_prefix = reader.value("network.node_prefix", |text| {
        values::integer(text, 8..=LONGEST_NODE_PREFIX)
    });
    let encapsulation = reader.choice(
        "network.encapsulation",
        &[Encapsulation::Auto, Encapsulation::Vxlan],
    );
    let dns_domain = reader.value("network.dns_domain", names::dns_domain);

    for (path, range) in [("network.pods", pods), ("network.services", services)] {
        if let Some(problem) = range.and_then(|range| holds_a_host(range, machines, targets)) {
            reader.refuse(path, problem);
        }
    }
    if let (Some(pods), Some(services)) = (pods, services) {
        check_overlap(reader, pods, services);
    }
    let nodes = machines.iter().filter(|machine| machine.is_node()).count();
    if let Some(problem) = blocks_misfit(pods?, node_prefix?, nodes) {
        reader.refuse("network.pods", problem);
    }
    Some(Network {
        plugin: plugin?,
        pods: pods?,
        services: services?,
        node_prefix: node_prefix?,
        encapsulation: encapsulation?,
        dns_domain: dns_domain?,
    })
}

fn service_range(text: &str) -> Result<IpNet, Problem> {
    let range = values::range(text)?;
    let cause = match range.prefix_len() {
        length if SERVICE_PREFIXES.contains(&length) => return Ok(range),
        length if length < *SERVICE_PREFIXES.start() => "is larger than Kubernetes accepts",
        _ => "is too small to hold the address of cluster DNS",
    };
    Err(values::refuse(text, cause).help("use a prefix length from 12 to 28"))
}

fn check_overlap(reader: &Reader, pods: IpNet, services: IpNet) {
    if !pods.contains(&services) && !services.contains(&pods) {
        return;
    }
    let (path, cause) = match reader.node("network.services") {
        Some(_) => (
            "network.services",
            format!("{services} overlaps `network.pods`, {pods}"),
        ),
        None => (
            "network.pods",
            format!("{pods} overlaps the default `network.services`, {services}"),
        ),
    };
    reader.refuse(
        path,
        Problem::new(cause).help("give pods and services separate ranges"),
    );
}

fn holds_a_host(
    range: IpNet,
    machines: &[Machine],
    targets: &IndexMap<String, Target>,
) -> Option<Problem> {
    let mut inside = machines.iter().filter_map(|machine| {
        let reached_at = targets
            .get(&machine.inventory_name)
            .and_then(|t| t.address.parse::<IpAddr>().ok());
        let mut addresses = [machine.ip, machine.access_ip, reached_at]
            .into_iter()
            .flatten();
        Some((machine, addresses.find(|address| range.contains(address))?))
    });
    let (machine, address) = inside.next()?;
    let others = match inside.count() {
        0 => String::new(),
        count => format!(", and those of {count} more"),
    };
    let cause = format!(
        "{range} holds {address}, the address of `{}` ({}){others}",
        machine.inventory_name, machine.location
    );
    Some(Problem::new(cause).help("choose a range that the hosts' networks do not use"))
}

fn blocks_misfit(pods: IpNet, node_prefix: u8, nodes: usize) -> Option<Problem> {
    let problem = match node_prefix.checked_sub(pods.prefix_len()) {
        None => Problem::new(format!(
            "{pods} is smaller than one node's /{node_prefix} block"
        )),
        Some(bits) if bits > MOST_BLOCK_BITS => {
            let cause = format!("{pods} has more than 65536 blocks of /{node_prefix}");
            return Some(
                Problem::new(cause).help("narrow the range, or lower `network.node_prefix`"),
            );
        }
        Some(bits) if 1 << bits < nodes => Problem::new(format!(
            "{pods} has a /{node_prefix} block for only {} of the {nodes} nodes",
            1 << bits
        )),
        Some(_) => return None,
    };
    Some(problem.help("widen the range, or raise `network.node_prefix`"))
}
