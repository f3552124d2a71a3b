//! The membership that the inventory asks for, given the one that the hosts recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Findings, Seen, address, shape};
use crate::artifacts::release::Release;
use crate::cluster::network::plugin;
use crate::config::{Cluster, Ipv6Cidrs, Machine, Plugin, addresses};
use crate::host::membership::{Ipv6, MemberRecord, Membership};
use crate::host::survey::Survey;

/// Each setting that is fixed at install: its key, its value, and why it is fixed.
fn fixed_settings(cluster: &Cluster) -> [(&'static str, String, &'static str); 4] {
    let network = &cluster.network;
    [
        (
            "network.pods",
            network.pods.to_string(),
            "running pods hold addresses from it",
        ),
        (
            "network.node_prefix",
            network.node_prefix.to_string(),
            "a node's pod CIDR cannot change",
        ),
        (
            "network.services",
            network.services.to_string(),
            "existing Services hold addresses from it",
        ),
        (
            "network.dns_domain",
            network.dns_domain.clone(),
            "running pods and service account tokens hold it",
        ),
    ]
}

fn ipv6_cidrs(cluster: &Cluster) -> [(&'static str, Option<IpNet>); 2] {
    let ipv6 = cluster.network.ipv6;
    [
        ("network.pods_ipv6", ipv6.map(|cidrs| cidrs.pods)),
        ("network.services_ipv6", ipv6.map(|cidrs| cidrs.services)),
    ]
}

/// Every setting that [`fix`] will not let change, by its key.
pub(crate) fn fixed_at_install(cluster: &Cluster) -> BTreeMap<String, String> {
    let mut all = vec![
        ("network.plugin", cluster.network.plugin.name().to_owned()),
        ("runtime.name", cluster.runtime.name().to_owned()),
        ("runtime.oci", cluster.oci_runtime.name().to_owned()),
    ];
    for (key, value, _) in fixed_settings(cluster) {
        all.push((key, value));
    }
    for (key, cidr) in ipv6_cidrs(cluster) {
        all.push((key, cidr.map_or("unset".into(), |cidr| cidr.to_string())));
    }
    let options = plugin::addon(cluster).and_then(|addon| addon.options.as_ref());
    all.extend(options.map(|options| options.fixed()).unwrap_or_default());
    let all = all.into_iter();
    all.map(|(key, value)| (key.to_owned(), value)).collect()
}

/// These are fixed too, but a single-stack cluster does not record them.
fn fix_families(
    cluster: &Cluster,
    recorded: &Membership,
    membership: &mut Membership,
    found: &mut Findings,
) {
    for (key, cidr) in ipv6_cidrs(cluster) {
        let was = recorded.settings.get(key).map(String::as_str);
        let now = cidr.map(|cidr| cidr.to_string());
        if !recorded.settings.is_empty() && was != now.as_deref() {
            let why = "a Node's pod CIDRs are set once, and pods and Services hold their addresses";
            let help = was.map_or("remove it: dual stack is chosen at install".into(), |was| {
                format!("set it back to {was}")
            });
            let [was, now] = [was, now.as_deref()].map(|value| value.unwrap_or("unset"));
            found.cannot_become(cluster, [key, was, now], why, &help);
        }
        membership
            .settings
            .extend(now.map(|now| (key.to_owned(), now)));
    }
}

fn moved_from(address: IpAddr) -> String {
    format!("the host joined at {address}, and only `node replace` changes a member's address")
}

const REPLACE: &str = "put the address back, or run `provision node replace` for this host";

/// Whether a member is to have another address than it joined with, and has that one.
pub(crate) fn has_moved((machine, survey): Seen<'_>, was: &MemberRecord) -> bool {
    let facts = &survey.facts;
    let has = |address: &IpAddr| facts.address(*address).is_some();
    let moves = |named: Option<IpAddr>, old: IpAddr| match named {
        Some(new) => new != old && has(&new),
        None => !has(&old),
    };
    let named = machine.ip.or(Some(was.address).filter(has));
    let moves_ipv6 = was.ipv6.is_some_and(|old| {
        moves(machine.ip6, old.address) && address::choose_ipv6(facts, machine.ip6).is_ok()
    });
    address::choose(facts, named.or(machine.access_ip.filter(has))).is_ok()
        && (moves(machine.ip, was.address)
            || machine.access_ip.unwrap_or(was.address) != was.access
            || moves_ipv6)
}

/// A node's second address, with the pod CIDR that it `had` or else a `free` one.
fn ipv6(
    (machine, survey): Seen<'_>,
    had: Option<Ipv6>,
    free: &mut impl Iterator<Item = IpNet>,
) -> Result<Ipv6, (String, &'static str)> {
    let named = machine.ip6.or(had.map(|had| had.address));
    let chosen = address::choose_ipv6(&survey.facts, named).map_err(|reason| {
        (
            reason,
            "dual stack needs an IPv6 address on each node; `ip6` in the inventory names it",
        )
    })?;
    if let Some(had) = had.filter(|had| had.address != chosen.network.addr()) {
        return Err((moved_from(had.address), REPLACE));
    }
    let cidr = had.map(|had| had.pod_block).or_else(|| free.next());
    Ok(Ipv6 {
        address: chosen.network.addr(),
        subnet: chosen.network.trunc(),
        pod_block: cidr.ok_or((
            "network.pods_ipv6 has no pod CIDR left for this node".to_owned(),
            "remove a node that is no longer used",
        ))?,
    })
}

fn describe(member: &MemberRecord) -> String {
    let mut kinds = Vec::from_iter(member.control_plane.then(|| "a control plane".to_owned()));
    kinds.extend(member.worker.then(|| "a worker".to_owned()));
    kinds.extend(member.etcd.iter().map(|name| format!("etcd member {name}")));
    kinds.join(" and ")
}

fn member(
    cluster: &Cluster,
    machine: &Machine,
    survey: &Survey,
    was: Option<&MemberRecord>,
    all: &BTreeSet<IpAddr>,
    found: &mut Findings,
) -> Option<MemberRecord> {
    if let Some(was) = was.filter(|was| has_moved((machine, survey), was)) {
        found.fault(machine, moved_from(was.access), REPLACE);
        return None;
    }
    let facts = &survey.facts;
    let local_access = machine
        .access_ip
        .filter(|address| facts.address(*address).is_some());
    let named = machine.ip.or(was.map(|was| was.address)).or(local_access);
    let named = named.or_else(|| {
        let private = address::private(facts, all)?;
        found.warn(machine, format!("the cluster uses the host's private address {private}; `ip` in the inventory names another"));
        Some(private)
    });
    let chosen = address::choose(facts, named)
        .map_err(|reason| {
            found.fault(
                machine,
                reason,
                "set `ip` for the host in the inventory to the address that the cluster should use",
            )
        })
        .ok()?;
    let ipv4_cidrs = [
        ("network.pods", Some(cluster.network.pods)),
        ("network.services", Some(cluster.network.services)),
    ];
    // A CNI plugin other than `bridge` puts addresses of these CIDRs on devices of any name.
    let runs_plugin = survey.joined() && cluster.network.plugin != Plugin::Bridge;
    for (key, cidr) in ipv4_cidrs.into_iter().chain(ipv6_cidrs(cluster)) {
        if let Some(cidr) = cidr.filter(|_| !runs_plugin)
            && let Some(hidden) = address::overlapping(facts, cidr)
        {
            let message = format!(
                "{key} ({cidr}) overlaps the host's network {} on {}",
                hidden.network.trunc(),
                hidden.device
            );
            found.fault(machine, message, &format!("choose another CIDR for {key}"));
        }
    }
    let member = MemberRecord {
        name: machine.name.to_string(),
        address: chosen.network.addr(),
        access: machine.access_ip.unwrap_or(chosen.network.addr()),
        subnet: chosen.network.trunc(),
        control_plane: machine.control_plane,
        worker: machine.worker,
        etcd: machine.etcd.then(|| machine.etcd_member_name.clone()),
        pod_block: was.and_then(|was| was.pod_block),
        ipv6: was.and_then(|was| was.ipv6),
        former_endpoints: BTreeSet::new(),
    };
    if let Some(was) = was {
        let help = "put the inventory back, or remove the node and add it again";
        let renames_etcd = member.etcd.is_some() && was.etcd.is_some() && was.etcd != member.etcd;
        let changes_role = (was.etcd.is_some() && member.etcd.is_none())
            || (was.is_node() && was.control_plane != member.control_plane);
        // Only a working node, which stays one, changes its role in place.
        if renames_etcd
            || (was.is_node() && !member.is_node())
            || (changes_role && !survey.joined())
        {
            let message = format!(
                "the host is {}, and cannot become {} in place",
                describe(was),
                describe(&member)
            );
            found.fault(machine, message, help);
        }
    }
    Some(member)
}

/// Records the settings that are fixed at install, and refuses a change of one.
fn fix(
    cluster: &Cluster,
    recorded: &Membership,
    membership: &mut Membership,
    found: &mut Findings,
) {
    for (key, value, why) in fixed_settings(cluster) {
        let was = membership.settings.insert(key.to_owned(), value.clone());
        if let Some(was) = was.filter(|was| *was != value) {
            let help = format!("set it back to {was}");
            found.cannot_become(cluster, [key, &was, &value], why, &help);
        }
    }
    fix_families(cluster, recorded, membership, found);
    super::runtime::fix(cluster, recorded, membership, found);
    super::network::fix(cluster, recorded, membership, found);
}

/// The first edit of a setting that is fixed at install, for a command that goes on in spite of it.
pub(crate) fn impossible_edit(cluster: &Cluster, recorded: &Membership) -> Option<String> {
    let mut found = Findings::default();
    fix(cluster, recorded, &mut recorded.clone(), &mut found);
    found.faults.first().map(|(_, fault)| fault.to_string())
}

/// `recorded`, with the hosts that answered brought up to date. Nobody is dropped.
pub(crate) fn next_membership(
    cluster: &Cluster,
    release: &Release,
    recorded: &Membership,
    seen: &[Seen<'_>],
    found: &mut Findings,
) -> Membership {
    let mut membership = recorded.clone();
    for (key, version) in super::versions::settings(release) {
        membership.settings.entry(key).or_insert(version);
    }
    fix(cluster, recorded, &mut membership, found);

    let known = || recorded.members.iter();
    let mut members = BTreeMap::from_iter(known().map(|was| (was.name.clone(), was.clone())));
    let mut owners = BTreeMap::from_iter(known().map(|was| (was.access, was.name.clone())));
    let taken = BTreeSet::from_iter(members.values().filter_map(|was| was.pod_block));
    let mut free = addresses::free_pod_cidrs(&cluster.network, taken);
    let taken6 = BTreeSet::from_iter(members.values().filter_map(|was| Some(was.ipv6?.pod_block)));
    let cidrs = cluster.network.ipv6.iter();
    let cidrs6 = cidrs
        .flat_map(|cidrs| cidrs.pods.subnets(Ipv6Cidrs::NODE_PREFIX))
        .flatten();
    let mut free6 = cidrs6.filter(|cidr| !taken6.contains(cidr));
    let newcomers =
        (seen.iter()).filter(|(machine, _)| !members.contains_key(machine.name.as_str()));
    let held = newcomers.flat_map(|(machine, survey)| {
        let held = (survey.facts.addresses.iter()).map(|found| found.network.addr());
        held.filter(|address| machine.ip.is_none_or(|named| named == *address))
    });
    let all = BTreeSet::from_iter(held.chain(known().map(|was| was.address)));
    for (machine, survey) in seen {
        let was = members.get(machine.name.as_str());
        let Some(mut member) = member(cluster, machine, survey, was, &all, found) else {
            continue;
        };
        if let Some(owner) = owners
            .insert(member.access, member.name.clone())
            .filter(|owner| *owner != member.name)
        {
            let message = format!(
                "the host has the same address as {owner}: {}",
                member.access
            );
            found.fault(
                machine,
                message,
                "list each machine once, with an address of its own",
            );
        }
        if member.is_node() && member.pod_block.is_none() {
            member.pod_block = free.next();
            if member.pod_block.is_none() {
                let message = format!(
                    "network.pods ({}) has no pod CIDR left for this node",
                    cluster.network.pods
                );
                found.fault(machine, message, "remove a node that is no longer used");
            }
        }
        if member.is_node() && cluster.network.ipv6.is_some() {
            match ipv6((machine, survey), member.ipv6, &mut free6) {
                Ok(ipv6) => member.ipv6 = Some(ipv6),
                Err((message, help)) => found.fault(machine, message, help),
            }
        }
        members.insert(member.name.clone(), member);
    }
    membership.members = members.into_values().collect();
    shape::record(cluster, recorded, &mut membership);
    if membership != *recorded {
        membership.serial = membership.serial.saturating_add(1);
    }
    membership
}
