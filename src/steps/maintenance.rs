//! Taking a host out of service, rebooting it and bringing it back: what `node reboot` and `patch` share.

use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use tokio::time::timeout;

use super::builder::Work;
use super::context::HostContext;
use super::rolling::quorum::{self, PASSING_FAULT};
use super::run::Run;
use super::services;
use super::state::ClusterState;
use super::unfinished;
use super::verify::{Trigger, Verifier};
use crate::base::event::{Change, Failure};
use crate::base::graph::Step;
use crate::base::wait;
use crate::cluster::health::quorum::{Outage, Quorum};
use crate::cluster::network::plugin;
use crate::cluster::preflight::versions::refuse_stale;
use crate::cluster::{drain, node};
use crate::sh;
use crate::ssh::{self, User};

/// A connection to a host that has gone down may never say so.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
const CORDON: &str = "maintenance";

pub(crate) fn check(run: &Run, names: &[String], step: &Step) -> Result<(), Failure> {
    let surveys = run.surveys()?;
    let state = ClusterState::recorded(&run.project, surveys)?;
    unfinished::refuse_other_shape(&run.project, &state.membership)?;
    // A reboot takes no setting from the file, and so can go on.
    if let Ok(release) = run.project.release()
        && let Err(stale) = refuse_stale(&run.project.cluster, release, &state.membership)
    {
        step.warn(stale.message.clone());
    }
    for name in names {
        if state.membership.removed.contains(name) {
            step.warn(format!(
                "{name} was removed from the cluster, and is left out"
            ));
        } else if !surveys.contains_key(name) {
            // It may be the one that a killed run has taken down.
            return Err(failure!("{name} does not answer; nothing was changed")
                .with_help("run this again once it is back, or leave it out"));
        } else if !state.present.contains_key(name) {
            return Err(
                failure!("{name} is not installed as a member of this cluster")
                    .with_help("`provision node add` joins it"),
            );
        }
    }
    run.state.get_or_init(|| Arc::new(state));
    Ok(())
}

/// What tells this boot from any other, and the host's time. A container has its machine's boot id.
pub(super) async fn boot(host: &ssh::Host) -> Result<(String, Option<Timestamp>), Failure> {
    let script = sh!(
        r#"id=$(cat /proc/sys/kernel/random/boot_id) && start=$(cut -d ' ' -f 22 /proc/1/stat) &&
echo "$id/$start $(date -u +%Y-%m-%dT%H:%M:%SZ)""#
    );
    let output = host.run(&User::Root, &script).await?;
    let line = output.checked("reading the boot id")?.text();
    let (id, time) = line.trim().split_once(' ').unwrap_or_default();
    Ok((id.to_owned(), time.parse().ok()))
}

async fn restart(ctx: &HostContext, old_boot: &str) -> Result<(), Failure> {
    let host = &ctx.member.host;
    match timeout(
        ANSWER_LIMIT,
        host.run(&User::Root, &sh!("systemctl reboot")),
    )
    .await
    {
        // The shutdown may end the command before its reply.
        Ok(Ok(output)) if output.status < 128 => drop(output.checked("systemctl reboot")?),
        Ok(Err(error)) if error.kind != ssh::ErrorKind::Lost => return Err(error.into()),
        _ => {}
    }
    let back = wait::until(ctx.timeout(), || async {
        match timeout(ANSWER_LIMIT, boot(host)).await {
            Ok(Ok((id, _))) if id != old_boot => Ok(()),
            Ok(Ok(_)) => Err("it has not gone down".to_owned()),
            Ok(Err(failure)) => Err(failure.message.clone()),
            Err(_) => {
                host.close().await;
                Err("it does not answer".to_owned())
            }
        }
    });
    let lost = |why: String| {
        failure!("the host has not come back: {why}")
            .with_help("look at its console; --timeout allows more time")
    };
    ctx.waiting("the host to come back", back.map_err(lost))
        .await
}

/// Waits for each component, and for a Ready that the kubelet has reported after `since`.
async fn recover(ctx: &HostContext, since: Option<Timestamp>) -> Result<(), Failure> {
    let member = &ctx.member.record;
    let components = ctx.member.components(ctx.cluster());
    let health = ctx.state.health(&ctx.member);
    let healthy = health.wait(&components, ctx.timeout());
    ctx.waiting("its components", healthy).await?;
    if !member.is_node() {
        return Ok(());
    }
    let (path, is_ready) = (node::path(&member.name), plugin::readiness(ctx.cluster()));
    let is_back = |node: &Node| {
        let beat = node::ready_condition(node).and_then(|ready| ready.last_heartbeat_time.as_ref());
        match beat.map(|time| time.0) > since {
            true => is_ready(node),
            false => Err("its kubelet has not reported since the reboot".to_owned()),
        }
    };
    let ready = ctx.state.api.watch_as(&path, ctx.timeout(), is_back);
    let not_ready = |why: String| failure!("the node is not Ready: {why}");
    let ready = ready.map_ok(drop).map_err(not_ready);
    ctx.waiting("the node to be Ready", ready).await
}

async fn check_quorum(ctx: &HostContext, warns: bool) -> Result<(), Failure> {
    let (name, step) = (ctx.member.record.name.as_str(), &ctx.step);
    let spares = |quorum: &Quorum| -> Result<(), Failure> {
        quorum.may_spare(name, Outage::Reboot)?;
        if warns && quorum.depends_on(name) {
            step.warn(
                "the cluster is too small to spare this host: the API is down while it reboots",
            );
        }
        Ok(())
    };
    quorum::check(&ctx.state, &[], Outage::Reboot, PASSING_FAULT, spares).await
}

/// Drains the host, if the cluster can spare it.
pub(super) async fn take_out(ctx: &HostContext, policy: &drain::Policy) -> Result<(), Failure> {
    Box::pin(check_quorum(ctx, true)).await?;
    let name = &ctx.member.record.name;
    Box::pin(ctx.drain(name, CORDON, policy)).await?;
    // A drain can take long.
    let again = ctx.unless_plan(check_quorum(ctx, false));
    ctx.or_uncordon(name, again).await
}

/// One task: reboots a host that has been taken out, and gives the host's time before that.
pub(super) async fn reboot(ctx: &HostContext, summary: &str) -> Result<Option<Timestamp>, Failure> {
    let (this_boot, now) = boot(&ctx.member.host).await?;
    let rebooting = async {
        // So can an update.
        Box::pin(check_quorum(ctx, false)).await?;
        Box::pin(restart(ctx, &this_boot)).await
    };
    let rebooting = ctx.change("reboot", vec![Change::new(summary)], rebooting);
    ctx.or_uncordon(&ctx.member.record.name, rebooting).await?;
    Ok(now)
}

/// Sees the host work again, whether this run has taken it out or a killed one.
pub(super) async fn bring_back(
    ctx: &HostContext,
    since: Option<Timestamp>,
    is_taken_out: bool,
) -> Result<(), Failure> {
    let name = &ctx.member.record.name;
    let recovering = ctx.unless_plan(recover(ctx, since));
    match is_taken_out {
        true => ctx.or_uncordon(name, recovering).await?,
        false => recovering.await?,
    }
    let found = node::get(&ctx.state.api, name).await?;
    if is_taken_out || found.as_ref().and_then(drain::our_cordon) == Some(CORDON) {
        Box::pin(ctx.uncordon(name)).await?;
    }
    ctx.unless_plan(services::rollouts_on_open_nodes(ctx))
        .await?;
    Verifier::work(Trigger::Upkeep).start(ctx.clone()).await
}
