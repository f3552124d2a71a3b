//! Adding a host to a running etcd cluster, one observed move at a time.
//!
//! Each move is chosen from a fresh member list, so a lost reply or a killed run leaves
//! nothing that the next look does not explain.

use serde_json::Value;

use super::{Error, EtcdMember, etcdctl, run};
use crate::base::shell::Script;
use crate::host::membership::{MemberRecord, Membership};
use crate::ssh;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Move {
    Remove(u64),
    AddLearner,
    Promote(u64),
}

impl Move {
    pub(crate) fn script(&self, member: &MemberRecord) -> Script {
        match self {
            Self::Remove(id) => etcdctl(["member", "remove", &format!("{id:x}")]),
            Self::Promote(id) => etcdctl(["member", "promote", &format!("{id:x}")]),
            Self::AddLearner => {
                let urls = format!("--peer-urls={}", member.etcd_peer_url());
                etcdctl(["member", "add", "--learner", &urls, "--", &member.name])
            }
        }
    }
}

/// The next move towards an unstarted etcd member for a host that has no data. `None` once it has one.
pub(crate) fn towards_membership(members: &[EtcdMember], peer_url: &str) -> Option<Move> {
    let existing = members.iter().find(|member| member.is_at(peer_url));
    // etcd allows one learner at a time.
    let learner = members.iter().find(|member| member.learner);
    match (existing, learner) {
        // A member that has forgotten its votes must not vote again under the same id.
        (Some(existing), _) if existing.started() => Some(Move::Remove(existing.id)),
        (Some(_), _) => None,
        (None, Some(learner)) if learner.started() => Some(Move::Promote(learner.id)),
        (None, Some(learner)) => Some(Move::Remove(learner.id)),
        (None, None) => Some(Move::AddLearner),
    }
}

/// Makes `successor` the leader, if the member on `host` is that now. Only a leader can hand over.
pub(crate) async fn hand_over(host: &ssh::Host, successor: &EtcdMember) -> Result<(), Error> {
    let status = etcdctl([
        "--command-timeout=2s",
        "--write-out=json",
        "endpoint",
        "status",
    ]);
    // A member that does not answer is not the leader.
    let status: Value =
        serde_json::from_str(&run(host, &status).await.unwrap_or_default()).unwrap_or_default();
    let leader = status.pointer("/0/Status/leader");
    if leader.is_some() && leader == status.pointer("/0/Status/header/member_id") {
        run(
            host,
            &etcdctl(["move-leader", &format!("{:x}", successor.id)]),
        )
        .await?;
    }
    Ok(())
}

/// `ETCD_INITIAL_CLUSTER` for the first members of a new cluster.
pub(crate) fn founders(membership: &Membership) -> String {
    let entries = membership.members.iter().filter_map(|member| {
        let (name, url) = (member.etcd.as_ref()?, member.etcd_peer_url());
        Some(format!("{name}={url}"))
    });
    Vec::from_iter(entries).join(",")
}

/// `ETCD_INITIAL_CLUSTER` for a host that joins `members`.
pub(crate) fn initial_cluster(members: &[EtcdMember], name: &str, peer_url: &str) -> String {
    let entries = members.iter().flat_map(|member| {
        let name = match member.name.as_str() {
            _ if member.is_at(peer_url) => name.to_owned(),
            "" => format!("{:x}", member.id),
            known => known.to_owned(),
        };
        member
            .peer_urls
            .iter()
            .map(move |url| format!("{name}={url}"))
    });
    entries.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(id: u64, learner: bool, started: bool) -> EtcdMember {
        EtcdMember {
            id,
            name: if started {
                format!("m{id}")
            } else {
                String::new()
            },
            peer_urls: vec![format!("u{id}")],
            client_urls: Vec::from_iter(started.then(|| "c".to_owned())),
            learner,
        }
    }

    #[test]
    fn every_state_that_a_killed_run_leaves_has_a_next_move() {
        for (second, expected) in [
            (member(2, false, true), Some(Move::AddLearner)),
            (member(9, true, false), None),
            (member(9, false, false), None),
            (member(9, false, true), Some(Move::Remove(9))),
            (member(9, true, true), Some(Move::Remove(9))),
            (member(2, true, true), Some(Move::Promote(2))),
            (member(2, true, false), Some(Move::Remove(2))),
        ] {
            assert_eq!(
                towards_membership(&[member(1, false, true), second.clone()], "u9"),
                expected,
                "{second:?}"
            );
        }
    }

    #[test]
    fn a_newcomer_names_itself() {
        let members = [
            member(1, false, true),
            member(9, true, false),
            member(10, false, false),
        ];
        assert_eq!(initial_cluster(&members, "new", "u9"), "m1=u1,new=u9,a=u10");
    }
}
