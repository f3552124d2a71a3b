//! The cluster that a plan is for, as its summary describes it.

use std::sync::Arc;

use futures::future::BoxFuture;

use super::project::Project;
use super::run::Run;
use super::state::{ClusterState, Member};
use crate::base::event::{Failure, Overview};
use crate::base::graph::Step;
use crate::cluster::preflight::{self, shape::ENDPOINT};
use crate::config::{Plugin, layout};
use crate::host::membership::{MemberRecord, Membership};

const VERSION: &str = "kubernetes.version";

/// The name under which events speak of the node `name`.
fn host_name(project: &Project, name: &str) -> String {
    let machine = project.machine(name);
    machine.map_or_else(|| name.to_owned(), |it| it.inventory_name.clone())
}

/// The members of both that are a control plane or an etcd host only in `to`.
fn with_new_role(from: &Membership, to: &Membership) -> Vec<String> {
    let gaining = to.members.iter().filter(|now| {
        from.member(&now.name).is_some_and(|was| {
            (now.control_plane && !was.control_plane) || (now.etcd.is_some() && was.etcd.is_none())
        })
    });
    gaining.map(|member| member.name.clone()).collect()
}

/// The cluster as the run leaves it. `was` is the membership that the hosts hold now.
pub(crate) fn of(project: &Project, membership: &Membership, was: Option<&Membership>) -> Overview {
    let hosts = |has_role: fn(&MemberRecord) -> bool| {
        let members = membership.members.iter().filter(|member| has_role(member));
        Vec::from_iter(members.map(|member| host_name(project, &member.name)))
    };
    let setting = |key: &str| membership.settings.get(key).cloned();
    let cidrs = |keys: [&str; 2]| Vec::from_iter(keys.into_iter().filter_map(setting));
    let (version, pods) = (
        setting(VERSION),
        cidrs(["network.pods", "network.pods_ipv6"]),
    );
    let previous = was.and_then(|was| was.settings.get(VERSION));
    let endpoints =
        (was.and_then(|was| was.settings.get(ENDPOINT).cloned())).zip(setting(ENDPOINT));
    let gaining = |from: Option<&Membership>, to: Option<&Membership>| {
        let names = from
            .zip(to)
            .map(|(from, to)| with_new_role(from, to))
            .unwrap_or_default();
        Vec::from_iter(names.iter().map(|name| host_name(project, name)))
    };
    // The default is not recorded.
    let default = (!pods.is_empty()).then(|| Plugin::Bridge.name().to_owned());
    Overview {
        name: project.cluster.name.clone(),
        previous_version: previous
            .filter(|was| Some(*was) != version.as_ref())
            .cloned(),
        version,
        control_planes: hosts(|member| member.control_plane),
        etcd: hosts(|member| member.etcd.is_some()),
        workers: hosts(|member| member.worker),
        promoted: gaining(was, Some(membership)),
        demoted: gaining(Some(membership), was),
        endpoint_change: endpoints.filter(|(was, now)| was != now).map(Into::into),
        plugin: setting("network.plugin").or(default),
        pods,
        services: cidrs(["network.services", "network.services_ipv6"]),
        ..Overview::default()
    }
}

fn of_state(project: &Project, state: &ClusterState) -> Overview {
    let held = (state.present.values()).filter_map(|host| host.survey.membership.as_ref());
    let was = held.max_by_key(|membership| membership.serial);
    let new = state.present.values().filter(|host| {
        host.survey.identity.is_none() || (host.record.is_node() && !host.survey.joined())
    });
    let those = |is_it: fn(&Member) -> bool| {
        let hosts = state.present.values().filter(|host| is_it(host));
        Vec::from_iter(hosts.map(|host| host.machine.inventory_name.clone()))
    };
    let leaving = state.leavers.iter();
    let mut overview = Overview {
        is_new: state.founding,
        new_hosts: (new.map(|host| host.machine.inventory_name.clone())).collect(),
        new_control_planes: those(|host| {
            host.record.control_plane && !host.survey.facts.has(layout::API_SERVER_MANIFEST)
        }),
        new_etcd: those(|host| host.record.etcd.is_some() && !host.survey.has_etcd_data()),
        leaving: leaving.map(|it| host_name(project, &it.name)).collect(),
        ..of(project, &state.membership, was)
    };
    if state.founding {
        overview.fixed = preflight::fixed_at_install(&project.cluster);
    }
    overview
}

/// Does a step's `work`. In a plan, the step that finds the cluster's state then describes it.
pub(super) async fn after(
    run: Arc<Run>,
    step: Step,
    work: BoxFuture<'static, Result<(), Failure>>,
) -> Result<(), Failure> {
    let is_due = run.is_plan() && run.state.get().is_none();
    let result = work.await;
    if let Some(state) = run.state.get().filter(|_| is_due) {
        step.overview(of_state(&run.project, state));
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::membership::tests::member;

    #[test]
    fn only_a_member_that_stays_gains_a_role() {
        let of_one = |(name, control_plane, etcd): (&str, bool, bool)| Membership {
            members: vec![MemberRecord {
                control_plane,
                etcd: etcd.then(String::new),
                ..member(name, "10.0.0.1")
            }],
            ..Membership::new("id".into())
        };
        for (from, to, count) in [
            (("a", false, false), ("a", true, false), 1),
            (("a", true, false), ("a", true, true), 1),
            (("a", true, true), ("a", true, false), 0),
            (("a", false, false), ("b", true, true), 0),
        ] {
            let found = with_new_role(&of_one(from), &of_one(to));
            assert_eq!(found.len(), count, "{from:?} {to:?}");
        }
    }
}
