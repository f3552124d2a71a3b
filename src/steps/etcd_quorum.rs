//! etcd as a whole: waiting for the members that a run has started, and checking the rest.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::context::ClusterContext;
use super::etcd::promote;
use super::rolling::quorum::{self, PASSING_FAULT};
use super::state::Member;
use crate::base::event::{Change, Failure, Outcome};
use crate::cluster::etcd::{EtcdMember, has_quorum};
use crate::cluster::health::quorum::Quorum;
use crate::cluster::health::{self, Alarm, Component, Fault, State};
use crate::config::layout;
use crate::host::membership::MemberRecord;
use crate::{sh, ssh};

async fn await_member(ctx: &ClusterContext, host: &Member, limit: Duration) -> Result<(), Failure> {
    let health = ctx.state.health(host);
    health.wait(&[Component::Etcd], limit).await?;
    // With that file, a member that lost its data would start afresh, perhaps as a new cluster.
    let forget = sh!(
        "[ ! -e {file} ] || {{ rm {file} && sync -d /etc/etcd; }}",
        file = layout::ETCD_FIRST_START
    );
    let forgotten = host.host.run(&ssh::User::Root, &forget).await?;
    forgotten.checked("ending etcd's first start").map(drop)
}

async fn probe(hosts: &[&Arc<Member>]) -> Vec<Result<Option<Alarm>, Fault>> {
    let probes = hosts.iter().map(|host| health::etcd(&host.host));
    join_all(Vec::from_iter(probes)).await
}

/// Waits for each member whose own step has succeeded, but only while they can make a quorum.
/// Gives those that have failed, and have been reported.
async fn await_members(ctx: &ClusterContext) -> Result<BTreeSet<String>, Failure> {
    let (state, started) = (&ctx.state, ctx.run.etcd_steps().clone());
    let all = state.membership.etcd_hosts().count();
    let hosts = Vec::from_iter(state.etcd_hosts());
    let has_hope = has_quorum(started.len(), all) || probe(&hosts).await.iter().any(Result::is_ok);
    let limit = match has_hope {
        true => ctx.timeout(),
        false => ctx.timeout().min(PASSING_FAULT),
    };
    let mut waits = FuturesUnordered::new();
    for host in hosts
        .iter()
        .copied()
        .filter(|host| started.contains_key(&host.record.name))
    {
        waits.push(async move { (host, await_member(ctx, host, limit).await) });
    }
    let mut failed = BTreeSet::new();
    while let Some((host, result)) = waits.next().await {
        // The check that follows names the members that are missing.
        let Some(mut failure) = result.err().filter(|_| has_hope) else {
            continue;
        };
        let name = &host.record.name;
        if all > 2 {
            let help = format!(
                "if the fault is in its data, `provision node replace {name}` rebuilds the member from the others"
            );
            failure.help.get_or_insert(help);
        }
        ctx.step
            .on_host(&host.machine.inventory_name)
            .fault(failure);
        failed.insert(name.clone());
        if !has_quorum(all.saturating_sub(failed.len()), all) {
            break;
        }
    }
    Ok(failed)
}

/// The voters that are not healthy, but for those that are leaving or `excused`.
fn down<'a>(
    ctx: &ClusterContext,
    quorum: &'a Quorum,
    excused: &BTreeSet<String>,
) -> Vec<(&'a str, State)> {
    let is_leaving = |name: &str| ctx.state.leavers.iter().any(|leaver| leaver.name == name);
    let voters = quorum
        .voters
        .iter()
        .map(|(name, state)| (name.as_str(), *state));
    voters
        .filter(|(name, state)| {
            *state != State::Healthy && !excused.contains(*name) && !is_leaving(name)
        })
        .collect()
}

/// Fails without a quorum, and reports each member that is down, whatever the inventory lists.
async fn check(
    ctx: &ClusterContext,
    excused: &BTreeSet<String>,
) -> Result<Vec<EtcdMember>, Failure> {
    let (cluster, leavers) = (&ctx.state, &ctx.state.leavers);
    let observe = || async {
        let (quorum, members) = quorum::observe_etcd(cluster, leavers).await;
        let is_healthy = quorum.takes_writes().is_ok() && down(ctx, &quorum, excused).is_empty();
        let is_final = is_healthy || quorum.alarm.is_some();
        ((quorum, members), is_final)
    };
    let (quorum, members) = quorum::poll(PASSING_FAULT.min(ctx.timeout()), observe).await;
    quorum.takes_writes()?;
    for (name, state) in down(ctx, &quorum, excused) {
        let help = match cluster.membership.member(name) {
            Some(_) => format!("bring it back, or run `provision node remove {name}`"),
            None => format!("bring it back, or run `etcdctl member remove {name}` on an etcd host"),
        };
        ctx.step
            .fault(failure!("the etcd member {name} {state}").with_help(help));
    }
    Ok(members)
}

/// The closing step of a command that has no step `quorum`, or has changed hosts since.
pub(crate) async fn members(ctx: ClusterContext) -> Result<(), Failure> {
    Box::pin(check(&ctx, &BTreeSet::new())).await?;
    ctx.step.task("check etcd's members", Outcome::Ok);
    Ok(())
}

/// Warns of what apply would see to. False if there is no etcd to ask before then.
async fn preview(ctx: &ClusterContext, changing: &BTreeSet<String>) -> bool {
    let hosts = Vec::from_iter(ctx.state.etcd_hosts());
    let is_pending = |host: &Member| {
        changing.contains(&host.record.name) || host.survey.facts.has(layout::ETCD_FIRST_START)
    };
    if !hosts.iter().any(|host| is_pending(host)) {
        return hosts.iter().any(|host| host.survey.has_etcd_data());
    }
    let probes = probe(&hosts).await;
    for (host, probe) in hosts.iter().zip(&probes) {
        let step = ctx.step.on_host(&host.machine.inventory_name);
        match probe {
            _ if !is_pending(host) || !host.survey.has_etcd_data() => {}
            Err(why) => step.warn(format!("etcd is not healthy: {why}")),
            Ok(_) if host.survey.facts.has(layout::ETCD_FIRST_START) => step.warn(
                "an interrupted run left etcd's first start unfinished, which apply will end",
            ),
            Ok(_) => {}
        }
    }
    probes.iter().any(Result::is_ok)
}

/// Waits for each member that this run has started, and finishes what a killed run began.
pub(crate) async fn quorum(ctx: ClusterContext) -> Result<(), Failure> {
    let (state, steps) = (&ctx.state, ctx.run.etcd_steps().clone());
    let excused = if ctx.is_plan() {
        let changing = steps.into_iter().filter(|(_, changes)| *changes);
        let changing = changing.map(|(name, _)| name).collect();
        if !Box::pin(preview(&ctx, &changing)).await {
            return Ok(());
        }
        changing
    } else {
        let mut failed = ctx.waiting("etcd", await_members(&ctx)).await?;
        // Their own steps have said why.
        let selected = state
            .etcd_hosts()
            .filter(|host| ctx.run.selects(&host.machine.inventory_name));
        let names = selected.map(|host| host.record.name.clone());
        failed.extend(names.filter(|name| !steps.contains_key(name)));
        failed
    };
    let members = ctx.waiting("etcd's quorum", check(&ctx, &excused)).await?;
    for entry in &members {
        let is_at = |member: &MemberRecord| entry.is_at(&member.etcd_peer_url());
        let leaving = ctx.state.leavers.iter().flat_map(|leaver| &leaver.record);
        match state.etcd_hosts().find(|host| is_at(&host.record)) {
            Some(host) if entry.learner && host.survey.has_etcd_data() => {
                let change = Change::new(format!("promote etcd's learner {}", host.record.name));
                ctx.change("promote a learner", vec![change], promote(&ctx, host))
                    .await?;
            }
            None if !state.membership.etcd_hosts().chain(leaving).any(is_at) => {
                ctx.step.warn(format!(
                    "etcd has a member that provision did not add: {} at {}",
                    entry.name,
                    entry.peer_urls.join(", ")
                ));
            }
            _ => {}
        }
    }
    ctx.step.task("check etcd's quorum", Outcome::Ok);
    Ok(())
}
