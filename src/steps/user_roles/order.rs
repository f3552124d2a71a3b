//! Placing the user's roles among the built-in steps.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{UPGRADE, UserRoles, is_only_for_upgrades, play_hosts};
use crate::ansible::role::PlayHosts;
use crate::base::graph::StepId;
use crate::base::problem::Problems;
use crate::config::UserRole;
use crate::steps::builder::{Builder, Steps};

/// The built-in steps that a role can be put before or after.
#[derive(Default)]
pub(crate) struct Anchors {
    pub prepare: Steps,
    pub files: Steps,
    pub etcd: Steps,
    pub runtime: Steps,
    pub images: Steps,
    pub network: Steps,
    pub kubelet: Steps,
    pub balancer: Steps,
    pub control_plane: Steps,
    pub join: Steps,
    pub node: Steps,
    pub verify: Steps,
}

impl Anchors {
    fn in_order(&self) -> [(&'static str, Steps); 12] {
        [
            ("prepare", self.prepare),
            ("files", self.files),
            ("etcd", self.etcd),
            ("runtime", self.runtime),
            ("images", self.images),
            ("network", self.network),
            ("kubelet", self.kubelet),
            ("balancer", self.balancer),
            ("control-plane", self.control_plane),
            ("join", self.join),
            ("node", self.node),
            ("verify", self.verify),
        ]
    }

    fn names() -> [&'static str; 12] {
        Self::default().in_order().map(|(name, _)| name)
    }
}

/// The place among the anchors of the step `name`. A built-in role's name counts as its step's.
fn built_in(name: &str) -> Option<usize> {
    let name = match name {
        "host" => "prepare",
        "containerd" | "cri_o" => "runtime",
        "bridge" | "pod_network" => "network",
        "control_plane" => "control-plane",
        other => other,
    };
    Anchors::names().iter().position(|anchor| *anchor == name)
}

pub(crate) fn check_anchors(roles: &[UserRole]) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let known = || {
        Anchors::names()
            .into_iter()
            .chain([UPGRADE])
            .chain(roles.iter().map(|entry| entry.role.as_str()))
    };
    for entry in roles {
        for anchor in entry.before.iter().chain(&entry.after) {
            if built_in(anchor).is_none() && !known().any(|name| name == anchor) {
                let help = match problems.suggest(anchor, known()) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => format!(
                        "name another of your roles, `{UPGRADE}`, or one of {}",
                        Anchors::names().join(", ")
                    ),
                };
                problems.push(
                    problem!(&entry.location, "there is no step or role `{anchor}`").help(help),
                );
            }
        }
    }
    problems.or(())
}

impl UserRoles {
    /// Adds a step for each role and host. Each waits for `start`, on the cluster and on its host.
    pub(crate) fn add_to(
        self: &Arc<Self>,
        steps: &mut Builder,
        start: &[Steps],
        anchors: &Anchors,
    ) {
        let run = &steps.run.clone();
        let roles = &run.project.cluster.roles;
        let of_cluster = Vec::from_iter(start.iter().flat_map(|start| steps.ids(*start)));
        let graph = &mut steps.graph;
        let mut by_host: BTreeMap<&str, Vec<(&UserRole, StepId)>> = BTreeMap::new();
        // Where hosts wait for each other inside a role, all must be able to start it.
        let mut meetings: HashMap<StepId, StepId> = HashMap::new();
        for (index, (entry, role)) in roles.iter().zip(&run.project.user_roles).enumerate() {
            let meeting = role.needs_lockstep().then(|| graph.barrier(&entry.role));
            let play_hosts = PlayHosts {
                is_free: meeting.is_none(),
                ..play_hosts(run, entry)
            };
            let batch_hosts = play_hosts.batch_hosts(&self.controller).into_iter();
            let mut batch_hosts: HashMap<_, _> =
                batch_hosts.map(|s| (s.name().to_owned(), s)).collect();
            for host in entry.hosts.iter().filter(|_| !is_only_for_upgrades(entry)) {
                let (roles, run, batch_host) =
                    (self.clone(), run.clone(), batch_hosts.remove(host));
                let step = graph.add(Some(host), &entry.role, move |step| async move {
                    match batch_host {
                        Some(batch_host) => roles.play(run, index, batch_host, step).await,
                        None => Ok(()),
                    }
                });
                of_cluster
                    .iter()
                    .for_each(|earlier| graph.needs(step, *earlier));
                meetings.extend(meeting.map(|meeting| (step, meeting)));
                by_host.entry(host).or_default().push((entry, step));
            }
        }
        for (host, entries) in &by_host {
            let machine = run.project.machine(&host.to_lowercase());
            let machine = machine.filter(|machine| machine.inventory_name == *host);
            let on_host = |of: Steps| steps.id_on(of, machine?);
            let built_ins = anchors.in_order().map(|(_, of)| on_host(of));
            let first = Vec::from_iter(start.iter().copied().filter_map(on_host));
            let preparation = on_host(anchors.prepare).or(on_host(anchors.files));
            let graph = &mut steps.graph;
            // On a host that lacks the step, the next one in the same direction stands in for it.
            let nearest = |place: usize, onwards: bool| match onwards {
                true => built_ins.iter().skip(place).find_map(|id| *id),
                false => built_ins.iter().take(place + 1).rev().find_map(|id| *id),
            };
            let resolve = |anchor: &String, onwards: bool| -> Vec<StepId> {
                match built_in(anchor) {
                    Some(place) => nearest(place, onwards).into_iter().collect(),
                    None => entries
                        .iter()
                        .filter(|(other, _)| other.role == *anchor && anchor != UPGRADE)
                        .map(|(_, step)| *step)
                        .collect(),
                }
            };
            for (position, (entry, step)) in entries.iter().enumerate() {
                let after = entry.after.iter().flat_map(|anchor| resolve(anchor, false));
                let before = entry.before.iter().flat_map(|anchor| resolve(anchor, true));
                let mut earlier = Vec::from_iter(after.chain(first.iter().copied()));
                let mut later = Vec::from_iter(before);
                // With no place of its own, a role prepares the host.
                if entry.before.is_empty() && entry.after.is_empty() {
                    later.extend(preparation);
                }
                // Roles in one place keep the order of the list.
                let same_place = |(other, _): &&(&UserRole, StepId)| {
                    (&other.before, &other.after) == (&entry.before, &entry.after)
                };
                let previous = entries.iter().take(position).rfind(same_place);
                earlier.extend(previous.map(|(_, step)| *step));
                if let Some(&meeting) = meetings.get(step) {
                    graph.follows(*step, meeting);
                    earlier
                        .iter()
                        .for_each(|earlier| graph.follows(meeting, *earlier));
                }
                earlier
                    .into_iter()
                    .for_each(|earlier| graph.needs(*step, earlier));
                later
                    .into_iter()
                    .for_each(|later| graph.needs(later, *step));
            }
        }
    }
}
