//! The step `verify`: a real pod shows that a node works.
//!
//! Cheap probes only decide whether that pod is due. It alone gives the verdict.

mod pods;
mod stuck;
mod traffic;
pub(crate) mod versions;

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};

pub(crate) use self::stuck::why_stuck;

use self::pods::Pods;
use self::traffic::{DnsPods, Fault};
use super::builder::{Work, apply_only, with};
use super::context::HostContext;
use super::pod_network;
use crate::base::event::{Failure, Outcome};
use crate::cluster::api::text;
use crate::cluster::network::obstacle::Obstacle;
use crate::cluster::network::{plugin, verified};
use crate::cluster::{node, rollout};
use crate::config::{Plugin, layout};
use crate::host::survey::PodNetwork;
use crate::sh;

/// A waiting step gives up its fork, and all pods ask the same API and DNS servers.
const NODES_AT_ONCE: usize = 100;
const TASK: &str = "check that pods work";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trigger {
    Apply,
    /// It has compared the versions already.
    Upgrade,
    /// A command that installs nothing, such as a reboot.
    Upkeep,
    /// `provision verify`: a pod is always due, and what it cannot show is a failure.
    Request,
}

/// What the nodes of one run share.
pub(crate) struct Verifier {
    trigger: Trigger,
    shared: OnceCell<Shared>,
    lacks_network: OnceCell<bool>,
    slots: Semaphore,
}

struct Shared {
    dns: DnsPods,
    /// Those of kube-proxy, CoreDNS and the CNI plugin that exist. Untyped, since the record
    /// hashes every field of their templates.
    workloads: Vec<Value>,
}

impl Shared {
    async fn read(ctx: &HostContext) -> Result<Self, Failure> {
        let (api, network) = (&ctx.state.api, &ctx.cluster().network);
        let built_in = rollout::BUILT_IN.map(|workload| workload.path());
        let paths = Vec::from_iter(built_in.into_iter().chain(plugin::agent(network.plugin)));
        let reading = async { Ok(try_join_all(paths.iter().map(|path| api.get(path))).await?) };
        let (dns, workloads) = futures::try_join!(DnsPods::list(ctx), reading)?;
        let workloads = workloads.into_iter().flatten().collect();
        Ok(Self { dns, workloads })
    }

    fn workload(&self, name: &str) -> Option<&Value> {
        (self.workloads.iter()).find(|object| text(object, "/metadata/name") == name)
    }

    /// The record of a check that passes on this node as it is.
    fn record(&self, ctx: &HostContext, node: &PodNetwork) -> String {
        let templates = (self.workloads.iter()).map(|object| object.pointer("/spec/template"));
        let cluster = serde_json::json!([Vec::from_iter(templates), self.dns.can_serve]);
        let obstacles = Obstacle::find(node, &ctx.cluster().network);
        verified::passed(node, &obstacles, &cluster.to_string())
    }
}

fn image_of(workload: &Value) -> &str {
    text(workload, "/spec/template/spec/containers/0/image")
}

impl Verifier {
    /// The work of the step `verify`.
    pub(crate) fn work(trigger: Trigger) -> impl Work<HostContext> {
        let verifier = Arc::new(Self {
            trigger,
            shared: OnceCell::new(),
            lacks_network: OnceCell::new(),
            slots: Semaphore::new(NODES_AT_ONCE),
        });
        apply_only(with(&verifier, |ctx, verifier| verifier.verify(ctx)))
    }

    async fn verify(self: Arc<Self>, ctx: HostContext) -> Result<(), Failure> {
        if !ctx.member.record.is_node() {
            return Ok(());
        }
        let is_changed = ctx.step.follows_change();
        if !Box::pin(self.has_network(&ctx)).await? {
            return match is_changed {
                true => Box::pin(self.compare_versions(&ctx, None)).await,
                false => Ok(()),
            };
        }
        let reading = self.shared.get_or_try_init(|| Shared::read(&ctx));
        let shared = ctx.waiting("the API", reading).await?;
        if !shared.dns.can_serve {
            self.excuse(&ctx, traffic::NO_PROXY)?;
        }
        let surveyed = &ctx.member.survey.facts.pod_network;
        let holds = !is_changed
            && self.trigger != Trigger::Request
            && surveyed.record == Some(shared.record(&ctx, surveyed));
        if holds && Box::pin(traffic::passes_from_host(&ctx, &shared.dns)).await {
            ctx.step.task("check pod traffic and DNS", Outcome::Ok);
            return Ok(());
        }

        let _slot = ctx.step.without_fork(self.slots.acquire()).await;
        // First, so that the run after a killed one finds a pod due.
        let forgetting = sh!("rm -f {}", layout::VERIFIED);
        ctx.shell("forgetting the last check", forgetting).await?;
        let (tried, compared) = futures::join!(
            Box::pin(self.try_a_pod(&ctx, shared)),
            Box::pin(self.compare_versions(&ctx, Some(shared))),
        );
        match (tried, compared) {
            (Ok(Some(record)), Ok(())) => {
                verified::file(Some(&record)).write(&ctx.member.host).await
            }
            (Err(failure), _) if !failure.stopped => {
                // Only `status` reads this, and the failure matters more.
                let _ = verified::file(None).write(&ctx.member.host).await;
                Err(failure)
            }
            // A check without a verdict does not clear an earlier failure.
            (Ok(None), compared) if verified::has_failed(surveyed) => {
                (verified::file(None).write(&ctx.member.host).await).and(compared)
            }
            (tried, compared) => tried.and(compared),
        }
    }

    /// For what could not be shown, though nothing is known to be wrong.
    fn excuse(&self, ctx: &HostContext, why: &str) -> Result<(), Failure> {
        if self.trigger == Trigger::Request {
            return Err(Failure::new(why).in_task(TASK));
        }
        ctx.step.warn(why);
        Ok(())
    }

    async fn has_network(&self, ctx: &HostContext) -> Result<bool, Failure> {
        let network = ctx.cluster().network.plugin;
        if self.trigger == Trigger::Request {
            let found = node::get(&ctx.state.api, &ctx.member.record.name).await?;
            let ready = found.map_or(Err("it has no Node".to_owned()), |found| {
                node::ready(&found)
            });
            return ready.map(|()| true).map_err(|why| {
                failure!("the node is not Ready: {why}")
                    .with_help("see `provision status`, and `journalctl -u kubelet` on the host")
            });
        }
        if network == Plugin::Bridge || pod_network::await_ready(ctx, &self.lacks_network).await? {
            return Ok(true);
        }
        ctx.step.warn(match network {
            Plugin::None => plugin::BRING_YOUR_OWN.to_owned(),
            other => format!(
                "the node is not Ready yet, and network.{}.wait is false",
                other.name()
            ),
        });
        ctx.step.task(TASK, Outcome::Skipped);
        Ok(false)
    }

    async fn compare_versions(
        &self,
        ctx: &HostContext,
        shared: Option<&Shared>,
    ) -> Result<(), Failure> {
        let rolled_out = |name: &str| {
            let workload = shared?.workload(name)?;
            let is_done = rollout::rolled_out(workload, 0).is_ok();
            is_done.then(|| image_of(workload).to_owned())
        };
        match self.trigger {
            Trigger::Upgrade => Ok(()),
            other => versions::compare(ctx, other == Trigger::Apply, rolled_out).await,
        }
    }

    /// Gives the record if the pod has shown all that it could.
    async fn try_a_pod(
        &self,
        ctx: &HostContext,
        shared: &Shared,
    ) -> Result<Option<String>, Failure> {
        let node = PodNetwork::read(&ctx.member.host).await?;
        let obstacles = Obstacle::find(&node, &ctx.cluster().network);
        if let Some(obstacle) = obstacles.iter().find(|obstacle| obstacle.is_certain()) {
            let failure = failure!("pods cannot work on this node: {obstacle}");
            return Err(failure.with_help(obstacle.cure()).in_task(TASK));
        }
        // The Deployment names the image that the nodes have, whatever the file's release is.
        let image = shared.workload("coredns").map(image_of).ok_or_else(|| {
            Failure::new("the cluster has no Deployment kube-system/coredns")
                .with_help("`provision apply`, without --limit, makes it")
        })?;
        let pods = Pods::new(ctx, image)?;
        let trying = async { Ok(pods.hold(traffic::prove(ctx, &pods)).await) };
        let tried = ctx.waiting("a pod to work", trying).await;
        let removed = pods.remove(matches!(tried, Ok(Ok(_)))).await;
        let shown = match tried? {
            Ok(shown) => shown,
            Err(Fault::Broken(failure)) => return Err(failure.in_task(TASK)),
            Err(Fault::Unknown(why)) => {
                self.excuse(ctx, &format!("pods on this node are not proven: {why}"))?;
                ctx.step.task(TASK, Outcome::Skipped);
                return removed.map(|()| None);
            }
        };
        removed?;
        ctx.step.task(shown, Outcome::Ok);
        Ok(Some(shared.record(ctx, &node)))
    }
}
