//! Seating a host in a running etcd cluster, one observed move at a time.
//!
//! Each move is chosen from a fresh member list, so a lost reply or a killed run leaves
//! nothing that the next look does not explain.

use serde_json::Value;

use super::{Error, EtcdMember, etcdctl, run};
use crate::base::shell::Script;
use crate::host::membership::{MemberRecord, Membership};
use crate::ssh;

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    Remove(u64),
    AddLearner,
    Promote(u64),
}

impl Move {
    pub fn script(&self, member: &MemberRecord) -> Script {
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

/// The next move towards an unstarted seat for a host that has no data. `None` once it has one.
pub fn towards_membership(etcd_members: &[EtcdMember], peer_url: &str) -> Option<Move> {
    let own = etcd_members
        .iter()
        .find(|etcd_member| etcd_member.is_at(peer_url));
    // etcd allows one learner at a time.
    let learner = etcd_members.iter().find(|etcd_member| etcd_member.learner);
    match (own, learner) {
        // A member that has forgotten its votes must not vote again under the same id.
        (Some(own), _) if own.started() => Some(Move::Remove(own.id)),
        (Some(_), _) => None,
        (None, Some(learner)) if learner.started() => Some(Move::Promote(learner.id)),
        (None, Some(learner)) => Some(Move::Remove(learner.id)),
        (None, None) => Some(Move::AddLearner),
    }
}

/// Makes `heir` the leader, if the member on `host` is that now. Only a leader can hand over.
pub async fn hand_over(host: &ssh::Host, heir: &EtcdMember) -> Result<(), Error> {
    let status = etcdctl([
        "--command-timeout=2s",
        "--write-out=json",
        "endpoint",
        "status",
    ]);
    // A member that does not answer leads nobody.
    let status: Value =
        serde_json::from_str(&run(host, &status).await.unwrap_or_default()).unwrap_or_default();
    let leader = status.pointer("/0/Status/leader");
    if leader.is_some() && leader == status.pointer("/0/Status/header/member_id") {
        run(host, &etcdctl(["move-leader", &format!("{:x}", heir.id)])).await?;
    }
    Ok(())
}

/// `ETCD_INITIAL_CLUSTER` for the members that found a cluster.
pub fn founders(membership: &Membership) -> String {
    let entry = |member: &MemberRecord| {
        Some(format!(
            "{}={}",
            member.etcd.as_ref()?,
            member.etcd_peer_url()
        ))
    };
    membership
        .members
        .iter()
        .filter_map(entry)
        .collect::<Vec<_>>()
        .join(",")
}

/// `ETCD_INITIAL_CLUSTER` for a host that takes its seat among `seats`.
pub fn initial_cluster(etcd_members: &[EtcdMember], name: &str, peer_url: &str) -> String {
    let entries = etcd_members.iter().flat_map(|etcd_member| {
        let name = match etcd_member.name.as_str() {
            _ if etcd_member.is_at(peer_url) => name.to_owned(),
            "" => format!("{:x}", etcd_member.id),
            known => known.to_owned(),
        };
        etcd_member
            .peer_urls
            .iter()
            .map(move |url| format!("{name}={url}"))
    });
    entries.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn etcd_member(id: u64, learner: bool, started: bool) -> EtcdMember {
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
            (etcd_member(2, false, true), Some(Move::AddLearner)),
            (etcd_member(9, true, false), None),
            (etcd_member(9, false, false), None),
            (etcd_member(9, false, true), Some(Move::Remove(9))),
            (etcd_member(9, true, true), Some(Move::Remove(9))),
            (etcd_member(2, true, true), Some(Move::Promote(2))),
            (etcd_member(2, true, false), Some(Move::Remove(2))),
        ] {
            assert_eq!(
                towards_membership(&[etcd_member(1, false, true), second.clone()], "u9"),
                expected,
                "{second:?}"
            );
        }
    }

    #[test]
    fn a_newcomer_names_itself() {
        let etcd_members = [
            etcd_member(1, false, true),
            etcd_member(9, true, false),
            etcd_member(10, false, false),
        ];
        assert_eq!(
            initial_cluster(&etcd_members, "new", "u9"),
            "m1=u1,new=u9,a=u10"
        );
    }
}
