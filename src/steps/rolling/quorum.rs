//! Observing etcd and the API servers, for the quorum check.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::base::event::Failure;
use crate::base::wait;
use crate::cluster::etcd::{self, EtcdMember};
use crate::cluster::health::quorum::{Outage, Quorum, States};
use crate::cluster::health::{self, Alarm, Component, Fault, State};
use crate::host::membership::MemberRecord;
use crate::ssh;
use crate::steps::membership_change::Leaver;
use crate::steps::state::ClusterState;

/// Outlasts an election, and an API server's notice of a lost etcd member.
pub(crate) const PASSING_FAULT: Duration = Duration::from_secs(10);

/// Every control plane and etcd host, with its connection if it answers.
fn members<'a>(
    state: &'a ClusterState,
    leavers: &'a [Leaver],
) -> Vec<(&'a MemberRecord, Option<&'a ssh::Host>)> {
    let mut all = Vec::from_iter(&state.membership.members);
    let leaving = leavers.iter().flat_map(|leaver| &leaver.record);
    all.extend(leaving.filter(|member| !state.membership.members.contains(member)));
    let host_of = |member: &MemberRecord| {
        let leaver = leavers
            .iter()
            .find(|leaver| leaver.record.as_ref() == Some(member));
        let present = state
            .present
            .get(&member.name)
            .filter(|host| host.record == *member);
        present
            .map(|host| &host.host)
            .or(leaver.and_then(Leaver::host))
    };
    all.retain(|member| member.is_control_plane_or_etcd());
    all.into_iter()
        .map(|member| (member, host_of(member)))
        .collect()
}

async fn probe_etcd(host: Option<&ssh::Host>) -> Result<Option<Alarm>, Fault> {
    let host = host.ok_or(Fault::Unknown(String::new()))?;
    match health::etcd(host).await {
        Err(fault) => Err(health::confirmed(host, Component::Etcd, fault).await),
        healthy => healthy,
    }
}

/// etcd's part of a [`Quorum`], and its list of members, which is empty if it has no quorum.
pub(crate) async fn observe_etcd(
    cluster: &ClusterState,
    leavers: &[Leaver],
) -> (Quorum, Vec<EtcdMember>) {
    let mut members = members(cluster, leavers);
    members.retain(|(member, _)| member.etcd.is_some());
    let probes = join_all(Vec::from_iter(
        members.iter().map(|(_, host)| probe_etcd(*host)),
    ))
    .await;
    let probed = Vec::from_iter(members.into_iter().zip(probes));
    let alarm = probed.iter().find_map(|(_, probe)| match probe {
        Ok(Some(alarm)) | Err(Fault::Alarm(alarm)) => Some(alarm.clone()),
        _ => None,
    });
    let healthy = probed.iter().filter(|(_, probe)| probe.is_ok());
    let listing =
        etcd::etcd_members(Vec::from_iter(healthy.filter_map(|((_, host), _)| *host))).await;
    let mut quorum = Quorum {
        alarm,
        ..Quorum::default()
    };
    let Ok((source, listed)) = listing else {
        for ((member, _), probe) in &probed {
            // A healthy member would have given the list.
            let state = if probe.is_ok() {
                State::Unknown
            } else {
                State::of(probe)
            };
            quorum.voters.insert(member.name.clone(), state);
        }
        return (quorum, Vec::new());
    };
    let mut voters = Vec::new();
    for voter in listed.iter().filter(|voter| !voter.learner) {
        let known = probed
            .iter()
            .find(|((member, _), _)| voter.is_at(&member.etcd_peer_url()));
        let (name, state) = match known {
            Some(((member, _), probe)) => (member.name.clone(), State::of(probe)),
            None => (format!("{:x}", voter.id), State::Unknown),
        };
        // One that SSH does not reach may still serve its peers.
        voters.push(async move {
            let serves = state == State::Unknown && etcd::serves(voter, source).await;
            (name, if serves { State::Healthy } else { state })
        });
    }
    quorum.voters = join_all(voters).await.into_iter().collect();
    (quorum, listed)
}

async fn observe_api_servers(cluster: &ClusterState, leavers: &[Leaver]) -> States {
    let mut probes = Vec::new();
    for (member, _) in members(cluster, leavers) {
        if member.control_plane {
            probes.push(async move {
                let state = match cluster.present.get(&member.name) {
                    Some(host) => {
                        State::of(&cluster.health(host).probe(Component::ApiServer).await)
                    }
                    None => State::Unknown,
                };
                (member.name.clone(), state)
            });
        }
    }
    join_all(probes).await.into_iter().collect()
}

async fn observe(state: &ClusterState, leavers: &[Leaver], outage: Outage<'_>) -> Quorum {
    let mut quorum = Quorum::default();
    if outage.stops(Component::Etcd) {
        (quorum, _) = observe_etcd(state, leavers).await;
    }
    if outage.stops(Component::ApiServer) {
        quorum.api_servers = observe_api_servers(state, leavers).await;
    }
    quorum
}

/// Observes what `outage` bears on until `decide` agrees, so that a passing fault refuses nothing.
pub(crate) async fn check<T>(
    state: &ClusterState,
    leavers: &[Leaver],
    outage: Outage<'_>,
    limit: Duration,
    decide: impl Fn(&Quorum) -> Result<T, Failure>,
) -> Result<T, Failure> {
    poll(limit, || async {
        let quorum = Box::pin(observe(state, leavers, outage)).await;
        let verdict = decide(&quorum);
        let is_final = match &verdict {
            Ok(_) => true,
            // No wait clears an alarm, but a restart under one may be waiting for a member.
            Err(refusal) => quorum.alarm.is_some_and(|alarm| *refusal == alarm.into()),
        };
        (verdict, is_final)
    })
    .await
}

/// Repeats `attempt` until it calls its result final or `limit` has passed, and gives the last
/// result. Unlike [`wait::until`], it never cuts an attempt short.
pub(crate) async fn poll<T, F>(limit: Duration, attempt: impl Fn() -> F) -> T
where
    F: Future<Output = (T, bool)>,
{
    let deadline = wait::deadline(limit);
    loop {
        let (result, is_final) = attempt().await;
        if is_final || Instant::now() >= deadline {
            return result;
        }
        sleep(wait::LONGEST_PAUSE).await;
    }
}
