//! Telling a pod that will never work from one that is slow.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};

use crate::base::event::Failure;
use crate::cluster::api::Api;
use crate::cluster::network::obstacle::Obstacle;
use crate::cluster::network::probe::Start;
use crate::cluster::node;
use crate::cluster::objects::{Meta, PodExt, or_empty};
use crate::config::Plugin;
use crate::host::survey::PodNetwork;
use crate::steps::context::ClusterContext;

pub(crate) const PAUSE: Duration = Duration::from_secs(2);
/// After this, an obstacle that may be harmless is taken for the cause.
pub(crate) const DOUBT: Duration = Duration::from_secs(10);
/// A kubelet has tried twice more by then.
const RETRIES: Duration = Duration::from_secs(30);
/// A CNI plugin's agent may be starting, after a reboot even on a node that is Ready.
const AGENT_START: Duration = Duration::from_secs(120);
const EVENTS: &str = "/api/v1/namespaces/kube-system/events";

/// The pod's last warning of each kind.
pub(crate) async fn warnings(api: &Api, pod: &Pod) -> String {
    let uid = pod.uid();
    let path = format!("{EVENTS}?fieldSelector=type%3DWarning,involvedObject.uid%3D{uid}");
    let mut events = api.list_as::<Event>(&path).await.unwrap_or_default();
    events.sort_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0));
    let pairs = (events.iter()).map(|event| (or_empty(&event.reason), or_empty(&event.message)));
    let last = std::collections::BTreeMap::from_iter(pairs).into_iter();
    Vec::from_iter(last.map(|(reason, message)| format!("{reason}: {message}"))).join("\n")
}

pub(crate) fn no_start(ctx: &ClusterContext, node: &str, why: &str) -> Failure {
    let (runtime, host) = (ctx.cluster().runtime, ctx.state.present.get(node));
    let runtime = host
        .map_or(runtime.usual_layout(), |host| {
            host.survey.runtime_layout(runtime)
        })
        .unit();
    let help = match why.contains("ImagePull") {
        true => "`provision apply` gives the node the images that it lacks".to_owned(),
        false => format!("see `journalctl -u kubelet -u {runtime}` on {node}"),
    };
    failure!("a pod does not start on {node}: {why}").with_help(help)
}

/// What stands now in the way of a pod's start on `node`, or else of its traffic.
pub(crate) async fn obstacle(ctx: &ClusterContext, node: &str, of_start: bool) -> Option<Obstacle> {
    let found = PodNetwork::read(&ctx.state.present.get(node)?.host).await;
    let all = Obstacle::find(&found.ok()?, &ctx.cluster().network);
    all.into_iter()
        .find(|obstacle| obstacle.stops_start() == of_start)
}

/// Why a pod in kube-system, which is not ready after `waited`, is no longer worth waiting for.
pub(crate) async fn why_stuck(
    ctx: &ClusterContext,
    pod: &Pod,
    waited: Duration,
) -> Option<Failure> {
    let (api, node) = (&ctx.state.api, pod.node());
    let has_agent = ctx.cluster().network.plugin != Plugin::Bridge;
    match Start::of(pod) {
        Start::Creating | Start::Running if has_agent && waited < AGENT_START => None,
        Start::Unseen => {
            let found = node::get(api, node).await.ok()??;
            let ready = node::ready_condition(&found)?;
            (ready.status == "Unknown" && waited >= DOUBT)
                .then(|| no_start(ctx, node, or_empty(&ready.message)))
        }
        Start::Creating if waited >= DOUBT => {
            let events = warnings(api, pod).await;
            if !events.contains("FailedCreatePodSandBox") {
                return None;
            }
            let failure = match obstacle(ctx, node, true).await {
                Some(cause) => no_start(ctx, node, &cause.to_string()).with_help(cause.cure()),
                None if waited >= RETRIES => no_start(ctx, node, "its sandbox cannot be made"),
                None => return None,
            };
            Some(failure.with_output(events))
        }
        Start::Failing(why) if waited >= RETRIES && !why.starts_with("CrashLoopBackOff") => {
            Some(no_start(ctx, node, &why).with_output(warnings(api, pod).await))
        }
        Start::Running if waited >= DOUBT * 2 => {
            let cause = obstacle(ctx, node, false).await?;
            let message = format!("a pod on {node} does not become ready: {cause}");
            Some(Failure::new(message).with_help(cause.cure()))
        }
        _ => None,
    }
}
