//! What one member says about itself, and whether several members are one cluster.

use serde::Deserialize;

use super::{Error, EtcdMember, Listing, query, run};
use crate::{sh, ssh};

pub(crate) const NO_SPACE: &str = "NOSPACE";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub cluster_id: u64,
    pub id: u64,
    /// Zero if it knows of none.
    pub leader: u64,
    pub revision: u64,
    pub version: String,
    pub size: u64,
    pub in_use: u64,
    pub learner: bool,
    pub alarms: Vec<String>,
    /// The member list, if a read that needs a quorum has succeeded.
    pub members: Option<Vec<EtcdMember>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    cluster_id: u64,
    member_id: u64,
    revision: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    header: Header,
    version: String,
    db_size: u64,
    db_size_in_use: u64,
    leader: u64,
    is_learner: bool,
    errors: Vec<String>,
}

#[derive(Deserialize)]
struct Endpoint {
    #[serde(rename = "Status")]
    status: Status,
}

impl State {
    /// Unlike `/health`, this tells a member with an alarm from one without a quorum.
    pub(crate) async fn ask(host: &ssh::Host) -> Result<Self, Error> {
        let script = sh!(
            "{} || {{ echo 'etcd does not answer' >&2; exit 1; }}\n{} >/dev/null && {}\nexit 0",
            query(["endpoint", "status"]),
            query(["get", "health"]),
            query(["member", "list"]),
        );
        Self::parse(&run(host, &script).await?).ok_or(Error::Unreadable)
    }

    fn parse(output: &str) -> Option<Self> {
        let mut lines = output.lines();
        let [Endpoint { status }] = serde_json::from_str::<[Endpoint; 1]>(lines.next()?).ok()?;
        let alarm = |error: &String| Some(error.split_once("alarm:")?.1.trim().to_owned());
        let mut alarms: Vec<String> = status.errors.iter().filter_map(alarm).collect();
        alarms.sort();
        alarms.dedup();
        let listing = lines
            .next()
            .and_then(|line| serde_json::from_str::<Listing>(line).ok());
        Some(Self {
            cluster_id: status.header.cluster_id,
            id: status.header.member_id,
            leader: status.leader,
            revision: status.header.revision,
            version: status.version,
            size: status.db_size,
            in_use: status.db_size_in_use,
            learner: status.is_learner,
            alarms,
            members: listing.map(|listing| listing.members),
        })
    }

    pub(crate) fn leads(&self) -> bool {
        self.leader == self.id
    }

    pub(crate) fn has_quorum(&self) -> bool {
        self.members.is_some()
    }
}

/// Whether these members, by name, are all voters of one working cluster with no other voter.
pub(crate) fn one_cluster(members: &[(&str, &State)]) -> Result<(), String> {
    let (first_name, first) = members.first().ok_or("etcd has no member")?;
    for (name, state) in members {
        let Some(listed) = &state.members else {
            let fault = if state.learner {
                "is still a learner"
            } else {
                "has no quorum"
            };
            return Err(format!("{name} {fault}"));
        };
        if state.cluster_id != first.cluster_id {
            return Err(format!(
                "{first_name} and {name} are in different etcd clusters"
            ));
        }
        if state.leader != first.leader {
            return Err(format!("{first_name} and {name} follow different leaders"));
        }
        let known = |member: &EtcdMember| {
            member.learner || members.iter().any(|(_, state)| state.id == member.id)
        };
        if let Some(member) = listed.iter().find(|member| !known(member)) {
            return Err(format!(
                "etcd has another member, at {}",
                member.peer_urls.join(", ")
            ));
        }
    }
    match members.iter().any(|(_, state)| state.leads()) {
        true => Ok(()),
        false => Err("etcd has no leader".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn etcdctl_is_read_with_and_without_a_quorum() {
        let status = r#"[{"Endpoint":"x","Status":{"header":{"cluster_id":14841639068965178418,"member_id":7,"revision":2},"version":"3.5.30","dbSize":20480,"dbSizeInUse":16384,"errors":["etcdserver: no leader","memberID:7 alarm:NOSPACE ","memberID:8 alarm:NOSPACE "]}}]"#;
        let alone = State::parse(status).unwrap();
        assert_eq!(
            (alone.cluster_id, alone.in_use),
            (14841639068965178418, 16384)
        );
        assert_eq!(alone.alarms, [NO_SPACE]);
        assert!(!alone.leads() && !alone.has_quorum());
        assert!(
            State::parse(&format!("{status}\n{{\"members\":[{{\"ID\":7}}]}}\n"))
                .unwrap()
                .has_quorum()
        );
        assert_eq!(State::parse("[]"), None);
    }

    #[test]
    fn a_split_is_never_one_cluster() {
        let members = |ids: &[u64]| {
            let member = |&id| EtcdMember {
                id,
                ..EtcdMember::default()
            };
            Some(ids.iter().map(member).collect())
        };
        let member = |cluster_id, id, leader, members| State {
            cluster_id,
            id,
            leader,
            members,
            ..State::default()
        };
        let first = member(9, 1, 1, members(&[1, 2]));
        let second = member(9, 2, 1, members(&[1, 2]));
        assert_eq!(one_cluster(&[("a", &first), ("b", &second)]), Ok(()));
        for (second, cause) in [
            (member(8, 2, 1, members(&[1, 2])), "different etcd clusters"),
            (member(9, 2, 2, members(&[1, 2])), "different leaders"),
            (member(9, 2, 1, None), "b has no quorum"),
            (member(9, 2, 1, members(&[1, 2, 3])), "another member"),
        ] {
            let why = one_cluster(&[("a", &first), ("b", &second)]).unwrap_err();
            assert!(why.contains(cause), "{why}");
        }
    }
}
