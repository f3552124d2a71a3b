//! What the pod must do: resolve a Service's name, reach a pod on another node, and be reached.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::{select_ok, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;
use tokio::time::Instant;

use super::pods::Pods;
use super::stuck;
use crate::base::event::Failure;
use crate::base::wait;
use crate::cluster::api::items;
use crate::cluster::network::proof::{self, DNS_PORT};
use crate::cluster::network::{plugin, probe};
use crate::cluster::node;
use crate::cluster::objects::{Meta, PodExt, list_in};
use crate::cluster::rollout::PODS;
use crate::config::{Plugin, ProxyMode, addresses};
use crate::steps::context::HostContext;
use crate::steps::proxy;

pub(crate) const NO_PROXY: &str = "cluster DNS is not checked: with network.proxy.mode none, it works once your own proxy serves Services";
/// `bridge` has nothing to converge, so traffic that has not passed in this time is being dropped.
const BRIDGE_LIMIT: Duration = Duration::from_secs(60);
/// Traffic is tried this long between two looks for a cause.
const ROUND: Duration = Duration::from_secs(5);
/// One may be on a node that is broken itself.
const PEERS: usize = 2;

pub(crate) enum Fault {
    Broken(Failure),
    /// The check has no verdict, for this reason.
    Unknown(String),
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Broken(failure)
    }
}

/// A pod that answers DNS questions, with an address in each family.
#[derive(Clone, PartialEq)]
struct Peer {
    node: String,
    addresses: Vec<SocketAddr>,
}

fn addresses(pod: &Pod) -> Vec<IpAddr> {
    let all = list_in(&pod.status, |status| &status.pod_ips).iter();
    all.filter_map(|entry| entry.ip.parse().ok()).collect()
}

impl Peer {
    fn of(pod: &Pod, port: u16) -> Self {
        let addresses = addresses(pod).into_iter().map(|ip| (ip, port).into());
        Self {
            node: pod.node().to_owned(),
            addresses: addresses.collect(),
        }
    }
}

/// The ready pods of cluster DNS.
pub(crate) struct DnsPods {
    ready: Vec<Peer>,
    /// False until the user's own proxy lets CoreDNS reach the API.
    pub can_serve: bool,
}

fn has_services(ctx: &HostContext) -> bool {
    let network = &ctx.cluster().network;
    network.proxy.mode != ProxyMode::None || network.replaces_proxy
}

/// Whether pods on `name` can stand for pods on another node. A dead host's stay ready for a while.
fn is_other_node(ctx: &HostContext, name: &str) -> bool {
    name != ctx.member.record.name
        && !ctx.run.silent().contains_key(name)
        && !ctx.state.membership.removed.contains(name)
}

impl DnsPods {
    pub(crate) async fn list(ctx: &HostContext) -> Result<Self, Failure> {
        let path = format!("{PODS}?labelSelector=k8s-app%3Dkube-dns");
        let pods = ctx.state.api.list_as::<Pod>(&path).await?;
        let serving = (pods.iter()).filter(|pod| pod.is_ready() && !pod.is_terminating());
        let mut ready = Vec::from_iter(serving.map(|pod| Peer::of(pod, DNS_PORT)));
        ready.retain(|peer| !peer.addresses.is_empty());
        let can_serve = has_services(ctx) || !ready.is_empty();
        Ok(Self { ready, can_serve })
    }

    fn elsewhere(&self, ctx: &HostContext) -> Vec<Peer> {
        let others = (self.ready.iter()).filter(|peer| is_other_node(ctx, &peer.node));
        others.take(PEERS).cloned().collect()
    }
}

/// The cheap probe: the host itself asks cluster DNS, at its Service and on other nodes.
pub(crate) async fn passes_from_host(ctx: &HostContext, dns: &DnsPods) -> bool {
    let (host, network) = (&ctx.member.host, &ctx.cluster().network);
    let service = has_services(ctx).then(|| (addresses::dns_address(network), DNS_PORT).into());
    let pods = dns.elsewhere(ctx).into_iter();
    let servers = pods.flat_map(|peer| peer.addresses).chain(service);
    let asks = servers.map(|server| proof::resolves(host, server, network));
    try_join_all(asks).await.is_ok()
}

/// A second pod on the next Ready node, for where no other node has a pod of cluster DNS.
async fn start_peer(ctx: &HostContext, pods: &Pods<'_>) -> Result<Option<Peer>, Fault> {
    let names = || ctx.state.membership.nodes().map(|node| node.name.as_str());
    let ring = names().skip_while(|name| *name != ctx.member.record.name);
    let ring = ring.chain(names().take_while(|name| *name != ctx.member.record.name));
    for name in Vec::from_iter(ring) {
        if !is_other_node(ctx, name) {
            continue;
        }
        let found = node::get(&ctx.state.api, name).await;
        if (found.map_err(Failure::from)?).is_some_and(|found| node::is_ready(&found)) {
            let pod = pods.start(name, &corefile(ctx, &[])).await?;
            return Ok(Some(Peer::of(&pod, probe::OWN_PORT)));
        }
    }
    Ok(None)
}

fn corefile(ctx: &HostContext, peers: &[Peer]) -> String {
    let network = &ctx.cluster().network;
    let (address, name) = (
        addresses::api_service_address(network),
        proof::name(network),
    );
    let targets = peers.iter().flat_map(|peer| peer.addresses.iter().copied());
    probe::corefile(&format!("{address} {name}"), targets)
}

/// A running pod of the check.
struct Probe<'a> {
    ctx: &'a HostContext,
    pod: Pod,
    peers: Vec<Peer>,
}

impl Probe<'_> {
    /// The host only hands the question to its own pod. What leaves the node is the pod's traffic.
    async fn ask_through(&self, port: u16) -> Result<(), String> {
        let address = addresses(&self.pod).first().copied();
        let server = (address.ok_or("it has no address")?, port).into();
        proof::resolves(&self.ctx.member.host, server, &self.ctx.cluster().network).await
    }

    async fn exchange(&self, peer: &Peer, ports: Vec<u16>) -> Result<(), String> {
        let (there, network) = (&peer.node, &self.ctx.cluster().network);
        for (address, port) in peer.addresses.iter().zip(ports) {
            self.ask_through(port).await.map_err(|why| {
                let address = address.ip();
                format!("a pod on this node does not reach a pod on {there} ({address}): {why}")
            })?;
        }
        // A filter may let only replies in.
        let Some(from) = self.ctx.state.present.get(there) else {
            return Ok(());
        };
        for server in Peer::of(&self.pod, probe::OWN_PORT).addresses {
            let answer = proof::resolves(&from.host, server, network).await;
            answer.map_err(|why| format!("{there} does not reach a pod on this node: {why}"))?;
        }
        Ok(())
    }

    /// The node of a peer with which traffic passes both ways, if there is another node.
    async fn crosses(&self) -> Result<Option<&str>, String> {
        if self.peers.is_empty() {
            return Ok(None);
        }
        let (mut ports, mut exchanges) = (probe::target_ports(), Vec::new());
        for peer in &self.peers {
            let of_peer = Vec::from_iter(ports.by_ref().take(peer.addresses.len()));
            exchanges.push(Box::pin(async move {
                self.exchange(peer, of_peer).await?;
                Ok::<_, String>(peer.node.as_str())
            }));
        }
        Ok(Some(select_ok(exchanges).await?.0))
    }

    async fn resolves(&self) -> Result<(), String> {
        self.ask_through(probe::RESOLVER_PORT).await.map_err(|why| {
            let name = proof::name(&self.ctx.cluster().network);
            format!("a pod on this node cannot resolve {name}: {why}")
        })
    }

    /// Tries for one [`ROUND`], and says what was shown. A lost question holds up no later one.
    async fn round(&self, asks_dns: bool) -> Result<String, Failure> {
        let crossing = wait::until_any(ROUND, || self.crosses());
        let resolving = async {
            match asks_dns {
                true => wait::until_any(ROUND, || self.resolves()).await,
                false => Ok(()),
            }
        };
        let (crossed, resolved) = futures::join!(Box::pin(crossing), Box::pin(resolving));
        // Dropped traffic explains silent DNS.
        let there = crossed.map_err(|why| {
            Failure::new(why).with_help(match self.ctx.cluster().network.plugin {
                Plugin::Bridge => "let UDP port 4789 pass between nodes; if the network has begun to drop routed pod traffic, set network.encapsulation to vxlan",
                _ => "let the CNI plugin's ports pass between the nodes; where the network drops addresses that it did not hand out, use a tunnel for all traffic",
            })
        })?;
        resolved.map_err(|why| {
            Failure::new(why).with_help(
                "see the logs of CoreDNS and of kube-proxy's pod on this node, and the kubelet's clusterDNS",
            )
        })?;
        let resolved = asks_dns.then(|| ", resolve a Service".to_owned());
        let reached = there.map(|there| format!(", reach a pod on {there}"));
        Ok(String::from_iter(
            [Some("start a pod".to_owned()), resolved, reached]
                .into_iter()
                .flatten(),
        ))
    }

    /// Adds to `failure` what stands in the way on either side, and says whether anything does.
    async fn explain(&self, failure: &mut Failure) -> bool {
        let others = self.peers.iter().map(|peer| &peer.node);
        for node in Vec::from_iter([&self.ctx.member.record.name].into_iter().chain(others)) {
            if let Some(obstacle) = stuck::obstacle(self.ctx, node, false).await {
                failure.message += &format!("; on {node}, {obstacle}");
                failure.help = Some(format!("on {node}, {}", obstacle.cure()));
                return true;
            }
        }
        false
    }
}

/// Only a NetworkPolicy's plain labels are read. Any other selector may select any pod.
fn may_concern_check(policy: &Value) -> bool {
    let labels = policy
        .pointer("/spec/podSelector/matchLabels")
        .and_then(Value::as_object);
    let mut labels = labels.into_iter().flatten();
    labels.all(|(key, value)| key == probe::LABEL || (key == "k8s-app" && value == "kube-dns"))
}

async fn has_policies(ctx: &HostContext) -> bool {
    let network = &ctx.cluster().network;
    let may_enforce = network.wants_enforcer() && ctx.member.survey.facts.enforcer.can_run;
    if network.plugin.lacks_policies() && !may_enforce {
        return false;
    }
    for list in plugin::policy_lists(network.plugin) {
        let found = ctx.state.api.get(list).await;
        if matches!(found, Ok(Some(found)) if items(&found, "/items").iter().any(may_concern_check))
        {
            return true;
        }
    }
    false
}

/// A scheduler whose API server has restarted may take a minute to see a new node's pod.
async fn awaits_kube_proxy(ctx: &HostContext) -> Result<bool, Failure> {
    if ctx.cluster().network.proxy.mode == ProxyMode::None {
        return Ok(false);
    }
    let pods = proxy::pods(ctx).await?;
    Ok(!pods.iter().any(|pod| pod.phase() == "Running"))
}

/// Gives what the pod has shown, as the name of a task.
pub(crate) async fn prove(ctx: &HostContext, pods: &Pods<'_>) -> Result<String, Fault> {
    let limit = match ctx.cluster().network.plugin {
        Plugin::Bridge => BRIDGE_LIMIT.min(ctx.timeout()),
        _ => ctx.timeout(),
    };
    let start = Instant::now();
    let (mut dns, mut tried) = (DnsPods::list(ctx).await?, Duration::ZERO);
    loop {
        let chosen = dns.elsewhere(ctx);
        let peers = match chosen.is_empty() {
            true => Vec::from_iter(Box::pin(start_peer(ctx, pods)).await?),
            false => chosen.clone(),
        };
        let config = corefile(ctx, &peers);
        let pod = Box::pin(pods.start(&ctx.member.record.name, &config)).await?;
        let (running, began) = (Probe { ctx, pod, peers }, Instant::now());
        loop {
            let mut failure = match Box::pin(running.round(dns.can_serve)).await {
                Ok(shown) => return Ok(shown),
                Err(failure) => failure,
            };
            dns = DnsPods::list(ctx).await?;
            match awaits_kube_proxy(ctx).await? {
                true => failure.message += "; kube-proxy's pod has not started on this node",
                false => tried += ROUND,
            }
            let is_late = tried >= limit || start.elapsed() >= ctx.timeout();
            // The pod's targets are fixed, so once they have been replaced it takes another pod.
            if !is_late && chosen.iter().any(|peer| !dns.ready.contains(peer)) {
                break;
            }
            if !is_late && began.elapsed() < stuck::DOUBT {
                continue;
            }
            if dns.ready.is_empty() && dns.can_serve {
                failure.message += "; no pod of cluster DNS is ready";
            }
            if !running.explain(&mut failure).await {
                if !dns.ready.is_empty() && has_policies(ctx).await {
                    let why = format!("{failure}; a network policy may forbid that");
                    return Err(Fault::Unknown(why));
                } else if !has_services(ctx)
                    && dns.ready.is_empty()
                    && running.crosses().await.is_ok()
                {
                    return Err(Fault::Unknown(NO_PROXY.to_owned()));
                } else if !is_late {
                    continue;
                }
            }
            return Err(failure.with_output(pods.log(&running.pod).await).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_for_other_pods_excuses_nothing() {
        for (spec, expected) in [
            (json!({"podSelector": {}}), true),
            (json!({"selector": "all()"}), true),
            (
                json!({"podSelector": {"matchLabels": {"k8s-app": "kube-dns"}}}),
                true,
            ),
            (
                json!({"podSelector": {"matchLabels": {"k8s-app": "metrics-server"}}}),
                false,
            ),
        ] {
            assert_eq!(
                may_concern_check(&json!({"spec": spec})),
                expected,
                "{spec}"
            );
        }
    }
}
