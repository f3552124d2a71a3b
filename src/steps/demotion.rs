//! Making a control plane or etcd host a plain node.
//!
//! It comes before the new membership is recorded, so the next run finds an unfinished one again.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::context::{ClusterContext, HostContext};
use super::membership_change::{HostState, Leaver};
use super::rolling::quorum::{self, PASSING_FAULT};
use super::state::{self, ClusterState, Member};
use super::{backup_timer, endpoint, membership, removal};
use crate::base::event::{Change, Failure};
use crate::cluster::etcd;
use crate::cluster::health::Component;
use crate::cluster::health::quorum::{Outage, Quorum};
use crate::cluster::preflight::shape::{self, Demotion};
use crate::config::layout;
use crate::host::clean;
use crate::host::survey::Survey;

/// The quorum check for all of `demotions`, on the cluster as it was recorded.
async fn check_quorum(before: &ClusterState, demotions: &[Demotion]) -> Result<(), Failure> {
    let mut hosts = Vec::new();
    for lost in demotions {
        let roles = [
            (lost.control_plane, Component::ApiServer),
            (lost.etcd, Component::Etcd),
        ];
        hosts.push((lost.was.name.clone(), Vec::from_iter(super::those(roles))));
    }
    let spares = |quorum: &Quorum| quorum.may_demote(&hosts);
    quorum::check(before, &[], Outage::Removal, PASSING_FAULT, spares).await
}

async fn stop_control_plane(ctx: &HostContext) -> Result<(), Failure> {
    // With an endpoint, its kubelet has used this very API server.
    Box::pin(endpoint::point_kubelet(ctx)).await?;
    if ctx.member.survey.facts.has(layout::KUBE_VIP_SCRIPT) {
        ctx.run_role("kube_vip", json!({"vip": null})).await?;
    }
    let change = Change::new("stop the API server, the controller manager and the scheduler");
    let script = etcd::stop::control_plane_for_good();
    ctx.change_by("stop the control plane", vec![change], script)
        .await
}

/// The host's later steps must not act on files that the demotion has changed or removed.
async fn survey_again(ctx: &HostContext) -> Result<(), Failure> {
    let was = &ctx.member;
    let survey = Arc::new(Survey::take(&was.host).await?);
    let member = Arc::new(Member {
        machine: was.machine.clone(),
        record: was.record.clone(),
        survey,
        host: was.host.clone(),
        probes: Arc::default(),
    });
    ctx.run.demoted().insert(was.record.name.clone(), member);
    Ok(())
}

async fn demote(ctx: &HostContext, lost: &Demotion, leaver: &Leaver) -> Result<(), Failure> {
    let (host, now) = (&ctx.member.host, &ctx.member.record);
    // On any other host, the steps `renewal` and `backups` follow.
    if !now.is_control_plane_or_etcd() {
        let off = json!({"renewal": {"lacks_kubeadm": false, "enabled": false}});
        ctx.run_role("renewal", off).await?;
        Box::pin(backup_timer::schedule(ctx.clone())).await?;
    }
    if lost.control_plane {
        Box::pin(stop_control_plane(ctx)).await?;
    }
    if lost.etcd {
        Box::pin(removal::save_etcd(ctx, leaver)).await?;
        Box::pin(removal::leave_etcd(ctx, leaver)).await?;
    }
    clean::demoted(host, &ctx.step, ctx.mode(), [&lost.was, now]).await?;
    ctx.unless_plan(survey_again(ctx)).await?;
    removal::warn_of_snapshots(ctx, host).await
}

pub(crate) async fn all(ctx: ClusterContext) -> Result<(), Failure> {
    let (project, surveys) = (&ctx.run.project, ctx.run.surveys()?);
    let Some(recorded) = state::newest_membership(project, surveys) else {
        return Ok(());
    };
    let demotions = shape::demotions(&recorded, &ctx.state.membership);
    if demotions.is_empty() {
        return Ok(());
    }
    let mut hosts = Vec::new();
    for lost in &demotions {
        let name = &lost.was.name;
        let member = ctx.state.present.get(name);
        let member = member.ok_or_else(|| failure!("{name} does not answer"))?;
        let leaver = Leaver {
            name: name.clone(),
            record: Some(lost.was.clone()),
            host_state: HostState::Answers(member.host.clone()),
            exposes: BTreeSet::new(),
            memberships: None,
        };
        if lost.control_plane {
            membership::check_not_endpoint(&ctx.run, &recorded, &leaver)?;
        }
        ctx.run.demand_yes(&format!("the demotion of {name}"))?;
        hosts.push((removal::about(&ctx, &leaver).on(member.clone()), leaver));
    }
    let before = ClusterState::recorded(project, surveys)?;
    for (place, (lost, (host, leaver))) in demotions.iter().zip(&hosts).enumerate() {
        if ctx.step.is_stopping() {
            return Err(Failure::stopped("the run was interrupted"));
        }
        if place == 0 || !ctx.is_plan() {
            let left = demotions.get(place..).unwrap_or_default();
            Box::pin(check_quorum(&before, left)).await?;
        }
        Box::pin(demote(host, lost, leaver)).await?;
    }
    Ok(())
}
