//! kube-proxy and cluster DNS, and the proof that they and the pod network carry traffic.

use std::net::IpAddr;
use std::ops::Bound;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};

use super::addon::{apply_built_in, is_blind};
use crate::addon::rollout;
use crate::api::{Api, count, text};
use crate::event::{Change, Failure, Outcome};
use crate::network::{self, proof};
use crate::spec::{Plugin, ProxyMode};
use crate::workflow::run::{Site, Stage};
use crate::{node, wait};

/// Every node is Ready by then, so traffic that has not passed in this time is being dropped.
const PROOF_LIMIT: Duration = Duration::from_secs(60);

/// Whether this is a plan with no API to ask. If so, reports what can be said about `task`.
pub async fn plan_is_blind(stage: &Stage, task: &str, on_new_cluster: Vec<Change>) -> bool {
    if !is_blind(stage).await {
        return false;
    }
    let outcome = match stage.view.founding {
        true => Outcome::of(on_new_cluster),
        false => Outcome::Unknown("no API server is ready".to_owned()),
    };
    stage.step.task(task, outcome);
    true
}

fn has_proxy(stage: &Stage) -> bool {
    stage.cluster().network.proxy.mode != ProxyMode::None
}

async fn kube_proxy(stage: &Stage) -> Result<(), Failure> {
    match has_proxy(stage) {
        true => apply_built_in(stage, "kube-proxy").await,
        // It goes in the step `proxy-removal`.
        false => Ok(()),
    }
}

pub async fn addons(stage: Stage) -> Result<(), Failure> {
    // They share settings with the hosts, and a feature gate that broke those would break them.
    if stage.run.turns.halted.is_cancelled() {
        return Err(Failure::stopped("a change failed on a host"));
    }
    if stage.view.between_versions {
        return Ok(());
    }
    futures::try_join!(kube_proxy(&stage), apply_built_in(&stage, "coredns")).map(drop)
}

fn window(size: usize) -> Value {
    json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": size}}}})
}

/// A DaemonSet's pod on a node that is down takes up its window for good. If a killed run leaves
/// the window wide, that is drift.
async fn widen(api: &Api, path: &str) -> Result<bool, Failure> {
    let set = api.get(path).await?.unwrap_or_default();
    let is_current = count(&set, "/status/observedGeneration")
        >= count(&set, "/metadata/generation")
        && count(&set, "/status/updatedNumberScheduled")
            >= count(&set, "/status/desiredNumberScheduled");
    if is_current {
        return Ok(false);
    }
    let nodes = api.list(node::NODES).await?;
    let down = nodes
        .iter()
        .filter(|node| node::ready(node).is_err())
        .count();
    if down > 0 {
        api.merge(path, &window(down + 1)).await?;
    }
    Ok(down > 0)
}

pub async fn rollouts(stage: Stage) -> Result<(), Failure> {
    // CoreDNS reaches the API through a Service, so without kube-proxy it waits for the user's.
    if stage.is_plan() || !has_proxy(&stage) {
        return Ok(());
    }
    // Either every node has failed and said why, or the run has touched none.
    if stage.run.ready_nodes().is_empty() {
        return Ok(());
    }
    let api = &stage.view.api;
    let excused = stage
        .view
        .roster
        .nodes()
        .count()
        .saturating_sub(stage.run.ready_nodes().len()) as u64;
    let lacks_network = super::pod_network::is_missing(&stage).await?;
    // Read together, so that a run with nothing to wait for spends one round trip on all.
    let paths = rollout::BUILT_IN.map(|workload| workload.path());
    let reading = async { Ok(try_join_all(paths.iter().map(|path| api.get(path))).await?) };
    let found = stage.waiting("kube-proxy and coredns", reading).await?;
    let is_settled = (found.iter()).all(|own| {
        own.as_ref()
            .is_some_and(|own| rollout::rolled_out(own, 0).is_ok())
    });
    for workload in rollout::BUILT_IN {
        let (name, app, path) = (workload.name, workload.app, workload.path());
        if lacks_network && name != "kube-proxy" {
            continue;
        }
        let rolled_out = async {
            let check = |workload: &_| rollout::rolled_out(workload, excused);
            let why = tokio::select! {
                end = api.watch_until(&path, stage.timeout(), check) => match end {
                    Ok(_) => return Ok(()),
                    Err(why) => why,
                },
                why = rollout::hopeless(api, app) => why,
            };
            Err(Failure::new(format!("{name} has not rolled out: {why}"))
                .with_output(rollout::explain(api, app).await))
        };
        if !is_settled {
            let is_widened = excused > 0 && name == "kube-proxy" && widen(api, &path).await?;
            let result = stage.waiting(name, Box::pin(rolled_out)).await;
            if is_widened {
                api.merge(&path, &window(1)).await?;
            }
            result?;
        }
        stage
            .step
            .task(format!("check that {name} has rolled out"), Outcome::Ok);
    }
    Ok(())
}

/// [`rollouts`], for a run that has not seen to the nodes itself.
pub async fn rollouts_on_open_nodes(stage: &Stage) -> Result<(), Failure> {
    if stage.is_plan() {
        return Ok(());
    }
    let nodes = stage.view.api.list(node::NODES).await?;
    let open = nodes
        .iter()
        .filter(|node| node::ready(node).is_ok() && node.pointer("/spec/unschedulable").is_none());
    *stage.run.ready_nodes() = open
        .map(|node| text(node, "/metadata/name").to_owned())
        .collect();
    rollouts(stage.clone()).await
}

/// The Service's address. Without kube-proxy, that of a ready pod.
async fn dns_server(stage: &Stage) -> Option<IpAddr> {
    if has_proxy(stage) {
        return Some(network::dns_address(&stage.cluster().network));
    }
    let pods = rollout::pods(&stage.view.api, "kube-dns").await;
    let mut serving = pods.iter().filter(|pod| {
        rollout::is_ready(pod) && text(pod, "/metadata/deletionTimestamp").is_empty()
    });
    serving.find_map(|pod| text(pod, "/status/podIP").parse().ok())
}

/// Each node tries the next one's pods, so that the checks form a ring, and cluster DNS.
pub async fn verify(site: Site) -> Result<(), Failure> {
    if site.is_plan() {
        return Ok(());
    }
    if site.cluster().network.plugin != Plugin::Bridge {
        return Box::pin(super::pod_network::verify(&site)).await;
    }
    let limit = PROOF_LIMIT.min(site.timeout());
    let server = dns_server(&site).await;
    let dns = async {
        match server {
            Some(server) => ask_dns(&site, server, limit).await,
            None => Ok(()),
        }
    };
    let both = async {
        let (traffic, dns) = futures::join!(reach_next_node(&site, limit), dns);
        // Dropped traffic explains silent DNS.
        traffic.and(dns)
    };
    site.waiting("pod traffic and DNS", Box::pin(both)).await?;
    if server.is_none() {
        site.step.warn("cluster DNS is not checked: with network.proxy.mode none, it works once your own proxy serves Services");
    }
    let task = server.map_or("check pod traffic", |_| "check pod traffic and DNS");
    site.step.task(task, Outcome::Ok);
    Ok(())
}

async fn reach_next_node(site: &Site, limit: Duration) -> Result<(), Failure> {
    let here = &site.here;
    let next = {
        let ready = site.run.ready_nodes();
        let mut ring = ready
            .range::<str, _>((Bound::Excluded(here.member.name.as_str()), Bound::Unbounded))
            .chain(ready.iter());
        ring.find(|name| **name != here.member.name)
            .and_then(|name| site.view.present.get(name))
    };
    let Some(next) = next.map(|next| &next.member) else {
        return Ok(());
    };
    let blocks = [next.pod_block, next.ipv6.map(|own| own.pod_block)];
    for block in blocks.into_iter().flatten() {
        let dropped = |why: String| {
            Failure::new(format!("pod traffic from this node does not reach {} ({block}): {why}", next.name))
                .with_help("clouds drop routed pod traffic: set network.encapsulation to vxlan, and let UDP port 4789 pass between nodes")
        };
        let passes = wait::until(limit, || proof::reaches_block(&here.host, block));
        passes.await.map_err(dropped)?;
    }
    Ok(())
}

async fn ask_dns(site: &Site, server: IpAddr, limit: Duration) -> Result<(), Failure> {
    let silent = |why: String| {
        Failure::new(format!("cluster DNS does not answer on this node: {why}"))
            .with_help("see the log of kube-proxy's pod on this node")
    };
    // A question sent before kube-proxy has written its rules is never answered.
    let answers = wait::until_any(limit, || {
        proof::resolves(&site.here.host, server, &site.cluster().network)
    });
    answers.await.map_err(silent)
}
