//! kube-vip on each control plane, and the wait for its address.

use std::net::IpAddr;

use futures::TryFutureExt;
use futures::future::join_all;
use serde_json::json;

use super::addons::versions;
use super::context::{ClusterContext, HostContext};
use super::rolling::RoleChange;
use super::state::Member;
use crate::addons::catalogue::kube_vip::{self, KubeVip};
use crate::base::event::{Failure, Outcome};
use crate::base::wait;
use crate::cluster::health::{self, Component};
use crate::cluster::preflight::{Findings, Seen};
use crate::config::{Cluster, layout};
use crate::host::membership::Membership;

const ROLE: &str = "kube_vip";

pub(crate) async fn pod(ctx: HostContext) -> Result<(), Failure> {
    let (cluster, member) = (ctx.cluster(), &ctx.member);
    let Some((vip, declared)) = cluster.entry::<KubeVip>() else {
        if member.survey.facts.has(layout::KUBE_VIP_SCRIPT) {
            ctx.run_role(ROLE, json!({"vip": null})).await?;
        }
        return Ok(());
    };
    let Some(version) = versions::of(&ctx, declared).await? else {
        return Ok(());
    };
    let manifest = kube_vip::manifest(cluster, &version, &member.record, &member.survey.facts)
        .map_err(|problems| Failure::new(problems.to_string()))?;
    ctx.converge(RoleChange {
        role: ROLE,
        variables: json!({"vip": {"address": vip.address, "manifest": manifest}}),
        components: &[Component::KubeVip],
        comes_up: declared.policy.wait,
        ..RoleChange::default()
    })
    .await
    .map(drop)
}

/// Passes once one of `hosts` finds an API server of this cluster at kube-vip's address.
pub(crate) async fn await_address(ctx: &ClusterContext, hosts: &[&Member]) -> Result<(), Failure> {
    let entry = ctx.cluster().entry::<KubeVip>();
    let Some((vip, declared)) = entry.filter(|(_, addon)| addon.policy.wait) else {
        return Ok(());
    };
    let address = vip.address;
    let answers = wait::until(declared.policy.timeout.unwrap_or(ctx.timeout()), || async {
        let answers = join_all(Vec::from_iter(
            hosts.iter().map(|host| serves(host, address)),
        ))
        .await;
        let first = answers.into_iter().reduce(Result::or);
        first.unwrap_or_else(|| Err("no control plane answers".to_owned()))
    });
    let silent = |why: String| {
        failure!("the API does not answer at kube-vip's address {address}: {why}")
            .at(&declared.location)
            .with_help("see `kubectl logs -n kube-system -l component=kube-vip`, and that the network lets the address pass")
    };
    (ctx.waiting("the API's address", answers.map_err(silent))).await?;
    ctx.step.task("check the API's address", Outcome::Ok);
    Ok(())
}

async fn serves(from: &Member, address: IpAddr) -> Result<(), String> {
    let served = health::served(&from.host, address, layout::API_PORT).await?;
    match served.names.contains(&address.to_string()) {
        true => Ok(()),
        false => Err("the certificate there is not for that address".to_owned()),
    }
}

pub(crate) async fn address(ctx: ClusterContext) -> Result<(), Failure> {
    // A run that leaves the control planes alone may not have started kube-vip yet.
    if ctx.run.is_limited() || ctx.state.between_versions {
        return Ok(());
    }
    let hosts = Vec::from_iter(ctx.state.control_planes().map(|host| &**host));
    await_address(&ctx, &hosts).await
}

/// For preflight: a patch must fit each control plane's static pod.
pub(crate) fn check_patches(
    cluster: &Cluster,
    membership: &Membership,
    seen: &[Seen<'_>],
    found: &mut Findings,
) {
    let control_planes = seen.iter().filter(|(machine, _)| machine.control_plane);
    let mut faults = control_planes.filter_map(|(machine, survey)| {
        kube_vip::manifest(
            cluster,
            &cluster.entry::<KubeVip>()?.1.version,
            membership.member(machine.name.as_str())?,
            &survey.facts,
        )
        .err()
    });
    let first = faults.next().unwrap_or_default().0.into_iter();
    found
        .faults
        .extend(first.map(|problem| (None, problem.into())));
}
