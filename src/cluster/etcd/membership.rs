//! Seating a host in a running etcd cluster, one observed move at a time.
//!
//! Each move is chosen from a fresh member list, so a lost reply or a killed run leaves
//! nothing that the next look does not explain.

use serde_json::Value;

use super::{Error, Seat, etcdctl, run};
use crate::base::shell::Script;
use crate::host::membership::{Member, Roster};
use crate::ssh;

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    Remove(u64),
    AddLearner,
    Promote(u64),
}

impl Move {
    pub fn script(&self, member: &Member) -> Script {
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
pub fn towards_seat(seats: &[Seat], peer_url: &str) -> Option<Move> {
    let own = seats.iter().find(|seat| seat.is_at(peer_url));
    // etcd allows one learner at a time.
    let learner = seats.iter().find(|seat| seat.learner);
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
pub async fn hand_over(host: &ssh::Host, heir: &Seat) -> Result<(), Error> {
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
pub fn founders(roster: &Roster) -> String {
    let entry = |member: &Member| {
        Some(format!(
            "{}={}",
            member.etcd.as_ref()?,
            member.etcd_peer_url()
        ))
    };
    roster
        .members
        .iter()
        .filter_map(entry)
        .collect::<Vec<_>>()
        .join(",")
}

/// `ETCD_INITIAL_CLUSTER` for a host that takes its seat among `seats`.
pub fn initial_cluster(seats: &[Seat], name: &str, peer_url: &str) -> String {
    let entries = seats.iter().flat_map(|seat| {
        let name = match seat.name.as_str() {
            _ if seat.is_at(peer_url) => name.to_owned(),
            "" => format!("{:x}", seat.id),
            known => known.to_owned(),
        };
        seat.peer_urls
            .iter()
            .map(move |url| format!("{name}={url}"))
    });
    entries.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat(id: u64, learner: bool, started: bool) -> Seat {
        Seat {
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
            (seat(2, false, true), Some(Move::AddLearner)),
            (seat(9, true, false), None),
            (seat(9, false, false), None),
            (seat(9, false, true), Some(Move::Remove(9))),
            (seat(9, true, true), Some(Move::Remove(9))),
            (seat(2, true, true), Some(Move::Promote(2))),
            (seat(2, true, false), Some(Move::Remove(2))),
        ] {
            assert_eq!(
                towards_seat(&[seat(1, false, true), second.clone()], "u9"),
                expected,
                "{second:?}"
            );
        }
    }

    #[test]
    fn a_newcomer_names_itself() {
        let seats = [
            seat(1, false, true),
            seat(9, true, false),
            seat(10, false, false),
        ];
        assert_eq!(initial_cluster(&seats, "new", "u9"), "m1=u1,new=u9,a=u10");
    }
}
