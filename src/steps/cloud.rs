//! With `cloud_provider: external`: the nodes that no cloud controller has initialised yet.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use tokio::time::{Instant, sleep};

use super::context::ClusterContext;
use crate::addons::Report;
use crate::base::event::Failure;
use crate::cluster::api::{Api, Error};
use crate::cluster::node::{self, UNINITIALIZED};
use crate::cluster::objects::{Meta, PodExt, list_in};

const PAUSE: Duration = Duration::from_secs(2);
/// For a cloud controller's pod to appear, and then for it to do its work.
const GRACE: Duration = Duration::from_secs(20);
const CURE: &str = "add your cloud controller manager under `addons`, or install it yourself";

async fn uninitialized(api: &Api) -> Result<Vec<String>, Error> {
    let mut nodes = node::list(api).await?;
    nodes.retain(|it| (node::taints(it).iter()).any(|taint| taint.key == UNINITIALIZED));
    Ok(nodes.iter().map(|it| it.name().to_owned()).collect())
}

/// A cloud controller names the taint among its tolerations, as CoreDNS does.
fn may_initialize(pod: &Pod) -> bool {
    let mut tolerations = list_in(&pod.spec, |spec| &spec.tolerations).iter();
    pod.label("k8s-app") != Some("kube-dns")
        && tolerations.any(|it| it.key.as_deref() == Some(UNINITIALIZED))
}

/// Whether the taint keeps a pod of the addon off the nodes, and no pod is there to lift it.
async fn is_held_up(api: &Api, report: &Report) -> Result<bool, Error> {
    if uninitialized(api).await?.is_empty() {
        return Ok(false);
    }
    let pods = api.list_as::<Pod>("/api/v1/pods").await?;
    let waits = |pod: &Pod| {
        let mut workloads = report.watched.iter().map(|watched| &watched.id);
        pod.node().is_empty()
            && pod.unscheduled().contains("taint")
            && workloads
                .any(|id| id.namespace == pod.namespace() && pod.name().starts_with(&id.name))
    };
    Ok(pods.iter().any(waits) && !pods.iter().any(may_initialize))
}

/// Returns, with a warning, once waiting for the addon is of no use.
pub(crate) async fn holds_up(ctx: &ClusterContext, addon: &str, report: &Report) {
    if !ctx.cluster().kubernetes.has_external_cloud {
        return std::future::pending::<()>().await;
    }
    let mut since = Instant::now();
    while since.elapsed() < GRACE {
        sleep(PAUSE).await;
        if !is_held_up(&ctx.state.api, report).await.unwrap_or(false) {
            since = Instant::now();
        }
    }
    ctx.step.warn(format!(
        "{addon} is applied but not ready: its pods wait for a cloud controller to initialise the nodes; {CURE}"
    ));
}

/// Gives a cloud controller a moment, and names the nodes that it has not seen to.
pub(crate) async fn report(ctx: ClusterContext) -> Result<(), Failure> {
    let api = &ctx.state.api;
    if ctx.run.ready_nodes().is_empty() {
        return Ok(());
    }
    let looking = async {
        let (began, mut left) = (Instant::now(), uninitialized(api).await?);
        if !left.is_empty() {
            let pods = api.list_as::<Pod>("/api/v1/pods").await?;
            let is_expected = pods.iter().any(may_initialize);
            while is_expected && !left.is_empty() && began.elapsed() < GRACE {
                sleep(PAUSE).await;
                left = uninitialized(api).await?;
            }
        }
        Ok::<_, Failure>(left)
    };
    let left = ctx.waiting("the cloud controller", looking).await?;
    if !left.is_empty() {
        ctx.step.warn(format!(
            "no cloud controller has initialised {}, so your pods are not scheduled there; {CURE}",
            left.join(", ")
        ));
    }
    Ok(())
}
