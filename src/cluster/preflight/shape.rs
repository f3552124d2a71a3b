//! The changes of a running cluster's shape: its API endpoint, and the roles of its nodes.

use std::collections::BTreeSet;

use super::{Findings, Seen, answer};
use crate::config::{Cluster, values};
use crate::host::membership::{MemberRecord, Membership};

pub(crate) const ENDPOINT: &str = "kubernetes.api.endpoint";
const UNSET: &str = "unset";

pub(super) fn endpoint(cluster: &Cluster) -> String {
    let endpoint = cluster.kubernetes.api.endpoint.as_ref();
    endpoint.map_or(UNSET.into(), ToString::to_string)
}

/// The recorded endpoint, if the file has another.
pub(crate) fn endpoint_edit<'a>(cluster: &Cluster, recorded: &'a Membership) -> Option<&'a str> {
    let was = recorded.settings.get(ENDPOINT)?;
    (*was != endpoint(cluster)).then_some(was.as_str())
}

/// The host of the recorded endpoint, if there is one and the file has another.
pub(super) fn former_endpoint(cluster: &Cluster, recorded: &Membership) -> Option<String> {
    let was = endpoint_edit(cluster, recorded).filter(|was| *was != UNSET)?;
    values::endpoint(was).ok().map(|endpoint| endpoint.host)
}

/// As it was and as it is to be: each member that is a control plane or etcd host in either.
fn pairs<'a>(
    recorded: &'a Membership,
    next: &'a Membership,
) -> impl Iterator<Item = (&'a MemberRecord, &'a MemberRecord)> {
    let servers = next
        .members
        .iter()
        .filter(|now| now.is_control_plane_or_etcd());
    let gaining = servers.filter_map(move |now| {
        let was = recorded.member(&now.name)?;
        (!was.is_control_plane_or_etcd()).then_some((was, now))
    });
    let servers = recorded
        .members
        .iter()
        .filter(|was| was.is_control_plane_or_etcd());
    gaining.chain(servers.filter_map(move |was| Some((was, next.member(&was.name)?))))
}

fn promotions<'a>(recorded: &'a Membership, next: &'a Membership) -> Vec<&'a str> {
    let promoted = pairs(recorded, next)
        .filter(|(was, now)| was.is_node() && !was.control_plane && now.control_plane);
    promoted.map(|(was, _)| was.name.as_str()).collect()
}

/// A member that stays, and gives up one role or both.
pub(crate) struct Demotion {
    pub was: MemberRecord,
    pub control_plane: bool,
    pub etcd: bool,
}

pub(crate) fn demotions(recorded: &Membership, next: &Membership) -> Vec<Demotion> {
    let all = pairs(recorded, next).map(|(was, now)| Demotion {
        was: was.clone(),
        control_plane: was.control_plane && !now.control_plane,
        etcd: was.etcd.is_some() && now.etcd.is_none(),
    });
    all.filter(|lost| lost.control_plane || lost.etcd).collect()
}

/// A host that gains the role in the same run has no keys and no data yet, so it does not count.
fn last_of_its_role(recorded: &Membership, demoted: &[Demotion]) -> Option<String> {
    let control_planes = Vec::from_iter(demoted.iter().filter(|lost| lost.control_plane));
    let members = Vec::from_iter(demoted.iter().filter(|lost| lost.etcd));
    let etcd = recorded.members.iter().filter(|was| was.etcd.is_some());
    let roles = [
        (
            "control plane",
            control_planes,
            recorded.control_planes().count(),
        ),
        ("etcd member", members, etcd.count()),
    ];
    roles.into_iter().find_map(|(role, lost, all)| {
        let last = lost.last().filter(|_| lost.len() == all)?;
        Some(format!("{} is the last {role}", last.was.name))
    })
}

/// Notes in `next` the file's endpoint, and what the run must do about a change.
pub(super) fn record(cluster: &Cluster, recorded: &Membership, next: &mut Membership) {
    let is_edited = endpoint_edit(cluster, recorded).is_some();
    let kept = recorded
        .control_planes()
        .flat_map(|was| &was.former_endpoints);
    let mut former = BTreeSet::from_iter(kept.cloned());
    // After an unfinished change, kubelets may use either endpoint.
    if is_edited && !recorded.reshaping {
        former.clear();
    }
    former.extend(former_endpoint(cluster, recorded));
    for member in next.members.iter_mut().filter(|now| now.control_plane) {
        member.former_endpoints.clone_from(&former);
    }
    next.settings.insert(ENDPOINT.to_owned(), endpoint(cluster));
    let promotes = !promotions(recorded, next).is_empty();
    next.reshaping = recorded.reshaping || is_edited || promotes;
}

/// Refuses a change of shape unless the run is an `apply` that reaches every member.
pub(crate) fn check(
    cluster: &Cluster,
    [recorded, next]: [&Membership; 2],
    seen: &[Seen<'_>],
    is_whole_apply: bool,
    found: &mut Findings,
) {
    let (edit, demoted) = (endpoint_edit(cluster, recorded), demotions(recorded, next));
    let mut changes =
        Vec::from_iter(edit.map(|was| format!("the change of {ENDPOINT} from {was}")));
    let promoted = promotions(recorded, next).into_iter();
    changes.extend(promoted.map(|name| format!("the promotion of {name}")));
    changes.extend(
        demoted
            .iter()
            .map(|lost| format!("the demotion of {}", lost.was.name)),
    );
    if changes.is_empty() && !recorded.reshaping {
        return;
    }
    let what = match changes.is_empty() {
        true => "the unfinished change of the endpoint or of a role".to_owned(),
        false => changes.join(" and "),
    };
    let at = cluster.location(if edit.is_some() {
        ENDPOINT
    } else {
        "inventory"
    });
    let members = recorded.members.iter().map(|member| member.name.as_str());
    let absent = Vec::from_iter(
        members.filter(|name| !recorded.removed.contains(*name) && answer(seen, name).is_none()),
    );
    if let Some(last) = last_of_its_role(recorded, &demoted) {
        let help = "first give another host that role, apply, and then demote this one";
        found.cluster_fault(&at, last, help);
    } else if !is_whole_apply {
        let message = format!("{what} takes an apply of the whole cluster, at one version");
        found.cluster_fault(&at, message, "run `provision apply` without --limit first");
    } else if !absent.is_empty() {
        let message = format!(
            "{what} must reach every member, and lacks {}",
            absent.join(", ")
        );
        let help = "bring the host back, or take it out with `provision node remove`";
        found.cluster_fault(&at, message, help);
    } else if !demoted.is_empty() && (edit.is_some() || recorded.reshaping) {
        let message = "a demotion cannot go with a new endpoint, or with an unfinished change";
        found.cluster_fault(
            &at,
            message,
            "put the roles back, apply, and then demote the host",
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::inventory::tests::folder_of;
    use crate::config::{Overrides, load};
    use crate::host::membership::tests::member;

    fn with_endpoint(endpoint: &str) -> Cluster {
        let api = match endpoint {
            UNSET => String::new(),
            other => format!(", api: {{endpoint: '{other}'}}"),
        };
        let file = format!(
            "apiVersion: provision/v1\nname: a\ninventory: hosts.ini\nkubernetes: {{version: 1.34.3{api}}}"
        );
        let hosts = "[kube_control_plane]\ncp\n[kube_node]\ncp";
        let folder = folder_of(&[("cluster.yaml", &file), ("hosts.ini", hosts)]);
        let path = folder.path().join("cluster.yaml");
        load(&crate::config::tests::SCHEMA, &path, &Overrides::default()).unwrap()
    }

    fn of_one(control_plane: bool, etcd: bool) -> Membership {
        let only = MemberRecord {
            control_plane,
            worker: true,
            etcd: etcd.then(String::new),
            ..member("cp", "10.0.0.1")
        };
        Membership {
            members: vec![only],
            ..Membership::new("id".into())
        }
    }

    #[test]
    fn certificates_name_every_endpoint_that_a_kubelet_may_use() {
        let mut recorded = of_one(true, true);
        for (endpoint, reshaping, former, finishes) in [
            (UNSET, false, "", true),
            ("a.test", true, "", true),
            ("a.test", false, "", true),
            ("b.test", true, "a.test", false),
            ("b.test", true, "a.test", false),
            ("c.test", true, "a.test b.test", true),
            (UNSET, true, "c.test", true),
            (UNSET, false, "c.test", true),
        ] {
            let mut next = recorded.clone();
            record(&with_endpoint(endpoint), &recorded, &mut next);
            let names = Vec::from_iter(next.members[0].former_endpoints.clone()).join(" ");
            assert_eq!(
                (next.reshaping, names.as_str()),
                (reshaping, former),
                "{endpoint}"
            );
            next.reshaping &= !finishes;
            recorded = next;
        }
    }

    #[test]
    fn each_role_is_gained_and_lost_by_itself() {
        for (was, now, is_promoted, lost) in [
            ((true, true), (true, true), false, None),
            ((false, false), (true, true), true, None),
            ((false, false), (false, true), false, None),
            ((true, true), (false, false), false, Some((true, true))),
            ((true, true), (false, true), false, Some((true, false))),
            ((false, true), (true, false), true, Some((false, true))),
        ] {
            let (recorded, next) = (of_one(was.0, was.1), of_one(now.0, now.1));
            assert_eq!(promotions(&recorded, &next).len(), usize::from(is_promoted));
            let last = last_of_its_role(&recorded, &demotions(&recorded, &next));
            let role = lost.map(|lost| {
                if lost.0 {
                    "control plane"
                } else {
                    "etcd member"
                }
            });
            assert_eq!(last, role.map(|role| format!("cp is the last {role}")));
            let found = demotions(&recorded, &next).pop();
            assert_eq!(found.map(|lost| (lost.control_plane, lost.etcd)), lost);
        }
    }
}
