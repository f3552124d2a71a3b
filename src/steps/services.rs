//! kube-proxy and cluster DNS.

use std::time::Duration;

use futures::future::try_join_all;
use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::addons::pass::{apply_built_in, is_dns_current, wanted_dns_placement};
use super::context::{ClusterContext, plan_is_blind};
use super::those;
use super::variables::DnsPlacement;
use super::verify::why_stuck;
use crate::addons::previous;
use crate::base::event::{Change, Failure, Outcome};
use crate::cluster::api::{Api, items, text};
use crate::cluster::node;
use crate::cluster::objects::{Meta, PodExt};
use crate::cluster::rollout::{self, Workload};
use crate::config::ProxyMode;

const DNS: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
const STUCK_CHECK_PAUSE: Duration = Duration::from_secs(2);

fn has_proxy(ctx: &ClusterContext) -> bool {
    ctx.cluster().network.proxy.mode != ProxyMode::None
}

/// All that a `node` command changes here: a replica of CoreDNS must have a node that it can run on.
async fn place_dns(ctx: &ClusterContext) -> Result<(), Failure> {
    let (api, task) = (&ctx.state.api, "fit coredns to the nodes");
    if plan_is_blind(ctx, task, Vec::new()).await {
        return Ok(());
    }
    let Some(live) = api.get(DNS).await? else {
        return Ok(());
    };
    let (mut placed, wanted) = (DnsPlacement::of(&live), wanted_dns_placement(ctx));
    let mut managers = items(&live, "/metadata/managedFields").iter();
    if managers.any(|manager| text(manager, "/subresource") == "scale") {
        // Any higher number is an autoscaler's.
        placed.replicas = placed.replicas.clamp(1, wanted.replicas.max(2));
    }
    // Applied whole, it leaves `apply` nothing to do. But no other edit may come along.
    if is_dns_current(ctx, &placed).await {
        return apply_built_in(ctx, "coredns").await;
    }
    let change = Change::new("update the replicas and tolerations of coredns");
    let changes = Vec::from_iter((wanted != placed).then_some(change));
    let patch = wanted.patch(&placed);
    let patching = async {
        api.merge(DNS, &patch).await?;
        Ok(())
    };
    ctx.change(task, changes, patching).await
}

pub(crate) async fn addons(ctx: ClusterContext) -> Result<(), Failure> {
    // They share settings with the hosts, and a feature gate that broke those would break them.
    ctx.run.pools.refuse_if_halted()?;
    if ctx.state.between_versions {
        return Ok(());
    }
    if ctx.run.request.is_some() && !ctx.state.founding {
        return Box::pin(place_dns(&ctx)).await;
    }
    // Without a mode, kube-proxy goes in the step `proxy-removal`.
    let names = those([(has_proxy(&ctx), "kube-proxy"), (true, "coredns")]);
    let applying = Vec::from_iter(names.map(|name| apply_built_in(&ctx, name)));
    try_join_all(applying).await.map(drop)
}

fn window(size: usize) -> Value {
    json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": size}}}})
}

/// A DaemonSet's pod on a node that is down takes up its window for good. If a killed run leaves
/// the window wide, that is drift.
async fn widen(api: &Api, path: &str) -> Result<bool, Failure> {
    let set: DaemonSet = api.get_as(path).await?.unwrap_or_default();
    let status = set.status.unwrap_or_default();
    let is_current = status.observed_generation >= set.metadata.generation
        && status.updated_number_scheduled.unwrap_or(0) >= status.desired_number_scheduled;
    if is_current {
        return Ok(false);
    }
    let nodes = node::list(api).await?;
    let down = nodes.iter().filter(|node| !node::is_ready(node)).count();
    if down > 0 {
        api.merge(path, &window(down + 1)).await?;
    }
    Ok(down > 0)
}

/// Returns once a pod of cluster DNS, on a node that the run answers for, is stuck for good.
async fn stuck_dns(ctx: &ClusterContext) -> Failure {
    let began = Instant::now();
    loop {
        sleep(STUCK_CHECK_PAUSE).await;
        for pod in rollout::pods(&ctx.state.api, "kube-dns").await {
            let is_awaited = !pod.is_ready()
                && !pod.is_terminating()
                && ctx.run.ready_nodes().contains(pod.node());
            if is_awaited && let Some(failure) = why_stuck(ctx, &pod, began.elapsed()).await {
                return failure;
            }
        }
    }
}

/// Waits until `workload` runs its current template, but for `excused` pods.
async fn await_rollout(
    ctx: &ClusterContext,
    workload: &Workload,
    excused: u64,
) -> Result<(), Failure> {
    let (api, name, app, path) = (&ctx.state.api, workload.name, workload.app, workload.path());
    let rolled_out = async {
        let check = |workload: &_| rollout::rolled_out(workload, excused);
        let why = tokio::select! {
            end = api.watch_until(&path, ctx.timeout(), check) => match end {
                Ok(_) => return Ok(()),
                Err(why) => why,
            },
            why = rollout::hopeless(api, app) => why,
            mut failure = Box::pin(stuck_dns(ctx)), if name == "coredns" => {
                failure.message = format!("{name} has not rolled out: {failure}");
                return Err(failure);
            }
        };
        Err(failure!("{name} has not rolled out: {why}")
            .with_output(rollout::explain(api, app).await))
    };
    let is_widened = excused > 0 && name == "kube-proxy" && widen(api, &path).await?;
    let result = ctx.waiting(name, rolled_out).await;
    if is_widened {
        api.merge(&path, &window(1)).await?;
    }
    result
}

/// Undoes the change that has ended in `failure`, which it gives back as `Ok` if the workload works again.
async fn undo(
    ctx: &ClusterContext,
    workload: &Workload,
    excused: u64,
    mut failure: Failure,
) -> Result<Failure, Failure> {
    if let Err(why) = previous::put_back(&ctx.state.api, workload.name).await {
        failure.message = format!("{failure}; its previous settings could not be put back: {why}");
        return Err(failure);
    }
    failure.message = format!("{failure}; its previous settings are back");
    match await_rollout(ctx, workload, excused).await {
        Ok(()) => {
            failure.message.push_str(", and it is healthy again");
            Ok(failure)
        }
        Err(why) => {
            failure.message = format!("{failure}, but {why}");
            Err(failure)
        }
    }
}

/// Not for a plan: it waits, may patch kube-proxy, and undoes a change that does not roll out.
pub(crate) async fn rollouts(ctx: ClusterContext) -> Result<(), Failure> {
    let unproven = std::mem::take(&mut *ctx.run.unproven());
    // CoreDNS reaches the API through a Service, so without kube-proxy it waits for the user's,
    // unless it has served before this change.
    if !has_proxy(&ctx) && unproven.is_empty() {
        return Ok(());
    }
    // Either every node has failed and said why, or the run has touched none.
    if ctx.run.ready_nodes().is_empty() {
        return Ok(());
    }
    let api = &ctx.state.api;
    let all = ctx.state.membership.nodes().count();
    let excused = all.saturating_sub(ctx.run.ready_nodes().len()) as u64;
    let lacks_network = super::pod_network::is_missing(&ctx).await?;
    // Read together, so that a run with nothing to wait for spends one round trip on all.
    let paths = rollout::BUILT_IN.map(|workload| workload.path());
    let reading = async { Ok(try_join_all(paths.iter().map(|path| api.get(path))).await?) };
    let found = ctx.waiting("kube-proxy and coredns", reading).await?;
    let is_settled = (found.iter()).all(|workload| {
        workload
            .as_ref()
            .is_some_and(|workload| rollout::rolled_out(workload, 0).is_ok())
    });
    let mut failures = Vec::new();
    for workload in rollout::BUILT_IN {
        let name = workload.name;
        if !workload.is_installed(&ctx.cluster().network) || (lacks_network && name != "kube-proxy")
        {
            continue;
        }
        let end = match is_settled {
            true => Ok(()),
            false => Box::pin(await_rollout(&ctx, &workload, excused)).await,
        };
        let undone = match end {
            Ok(()) => {
                if unproven.contains(name) {
                    previous::forget(api, name).await?;
                }
                ctx.step
                    .task(format!("check that {name} has rolled out"), Outcome::Ok);
                continue;
            }
            // Another command's change follows from its nodes, and the next `apply` checks it.
            Err(failure) if unproven.contains(name) && ctx.run.is_apply() && !failure.stopped => {
                Box::pin(undo(&ctx, &workload, excused, failure)).await
            }
            Err(failure) => Err(failure),
        };
        match undone {
            Ok(failure) => failures.push(failure),
            Err(failure) => {
                failures.push(failure);
                break;
            }
        }
    }
    let last = failures.pop();
    for failure in failures {
        ctx.step.fault(failure);
    }
    last.map_or(Ok(()), Err)
}

/// [`rollouts`], for a run that has not seen to the nodes itself.
pub(crate) async fn rollouts_on_open_nodes(ctx: &ClusterContext) -> Result<(), Failure> {
    let nodes = node::list(&ctx.state.api).await?;
    let open = (nodes.iter()).filter(|node| node::is_ready(node) && !node::is_cordoned(node));
    *ctx.run.ready_nodes() = open.map(|node| node.name().to_owned()).collect();
    rollouts(ctx.clone()).await
}
