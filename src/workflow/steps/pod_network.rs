//! A pod network that is not `bridge`: making room for it on a host, and proving it.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};

use crate::addon::rollout;
use crate::api::{items, text};
use crate::event::{Failure, Outcome};
use crate::network::{self, plugin, proof};
use crate::spec::{Plugin, ProxyMode};
use crate::workflow::run::{Site, Stage};
use crate::{node, sh, wait};

/// For a network that works elsewhere to reach a new node, before it is taken to be missing.
const ARRIVAL: Duration = Duration::from_secs(60);
/// Where a policy may be what drops the proof, every run would wait this long in vain.
const PATIENCE_UNDER_POLICY: Duration = Duration::from_secs(5);

pub async fn prepare(site: &Site) -> Result<(), Failure> {
    let network = &site.cluster().network;
    let variables = json!({"network": {
        "plugin": network.plugin,
        "pods": network.pods,
        "pods_ipv6": network.ipv6.map(|own| own.pods.to_string()).unwrap_or_default(),
    }});
    site.run_role("pod_network", variables).await
}

/// Whether pods have no network yet and the run does not answer for that, so none is waited for.
pub async fn is_missing(stage: &Stage) -> Result<bool, Failure> {
    if plugin::is_awaited(stage.cluster()) {
        return Ok(false);
    }
    let nodes = stage.view.api.list(node::NODES).await?;
    Ok(!nodes.iter().any(|node| node::ready(node).is_ok()))
}

/// Whether the node has become Ready. `false` only where its network is the user's to bring.
async fn await_ready(site: &Site) -> Result<bool, Failure> {
    let (api, path) = (&site.view.api, node::path(&site.here.member.name));
    if (api.get(&path).await?).is_some_and(|node| node::ready(&node).is_ok()) {
        return Ok(true);
    }
    let configured =
        sh!("ls /etc/cni/net.d 2>/dev/null | grep -E '\\.(conf|conflist|json)$' || true");
    let is_due = plugin::is_awaited(site.cluster())
        || !(site.shell("looking for a pod network", configured).await?).is_empty();
    // Once for all nodes, since it lists them all.
    let shared_answer = (site.run.lacks_network).get_or_try_init(|| is_missing(site));
    let limit = match is_due {
        true => site.timeout(),
        false if site.cluster().network.plugin != Plugin::None => return Ok(false),
        false if *shared_answer.await? => return Ok(false),
        false => ARRIVAL.min(site.timeout()),
    };
    let ready = async {
        match api.watch_until(&path, limit, node::ready).await {
            Err(why) if is_due => Err(Failure::new(format!("the node is not Ready: {why}"))
                .with_help(format!(
                    "see the pod network's pod on this node, and `journalctl -u {}`",
                    site.cluster().runtime.unit()
                ))),
            end => Ok(end.is_ok()),
        }
    };
    site.waiting("the pod network", ready).await
}

fn addresses(pod: &Value) -> impl Iterator<Item = IpAddr> {
    let all = items(pod, "/status/podIPs").iter();
    all.filter_map(|own| text(own, "/ip").parse().ok())
}

/// Asks each pod of cluster DNS at each of its addresses, wherever it runs, and then their Service.
async fn exchange(site: &Site, has_services: bool) -> Result<(), String> {
    let (host, network) = (&site.here.host, &site.cluster().network);
    let mut pods = rollout::pods(&site.view.api, "kube-dns").await;
    pods.retain(|pod| {
        rollout::is_ready(pod) && text(pod, "/metadata/deletionTimestamp").is_empty()
    });
    if pods.is_empty() {
        return Err("no pod of cluster DNS is ready".to_owned());
    }
    for pod in &pods {
        for address in Vec::from_iter(addresses(pod)) {
            let answer = proof::resolves(host, address, network).await;
            let there = text(pod, "/spec/nodeName");
            answer.map_err(|why| format!("it does not reach a pod on {there}: {why}"))?;
        }
    }
    if has_services {
        let answer = proof::resolves(host, network::dns_address(network), network).await;
        answer.map_err(|why| format!("it reaches pods, but not their Service: {why}"))?;
    }
    Ok(())
}

async fn has_policies(site: &Site) -> bool {
    for list in plugin::policy_lists(site.cluster().network.plugin) {
        let found = site.view.api.get(&format!("{list}?limit=1")).await;
        if matches!(found, Ok(Some(found)) if !items(&found, "/items").is_empty()) {
            return true;
        }
    }
    false
}

pub async fn verify(site: &Site) -> Result<(), Failure> {
    let (network, task) = (&site.cluster().network, "check pod traffic and DNS");
    if !await_ready(site).await? {
        site.step.warn(match network.plugin {
            Plugin::None => plugin::BRING_YOUR_OWN.to_owned(),
            own => format!(
                "the node is not Ready yet, and network.{}.wait is false",
                own.name()
            ),
        });
        site.step.task(task, Outcome::Skipped);
        return Ok(());
    }
    let has_services = network.proxy.mode != ProxyMode::None || network.replaces_proxy;
    let Err(why) = exchange(site, has_services).await else {
        site.step.task(task, Outcome::Ok);
        return Ok(());
    };
    let excuse = match has_services {
        false => Some("cluster DNS works once your own proxy serves Services"),
        true if has_policies(site).await => Some("a network policy may forbid that"),
        true => None,
    };
    let limit = excuse.map_or(site.timeout(), |_| PATIENCE_UNDER_POLICY);
    let passes = async { Ok(wait::until(limit, || exchange(site, has_services)).await) };
    let outcome = match (site.waiting("pod traffic to pass", passes).await?, excuse) {
        (Ok(()), _) => Outcome::Ok,
        (Err(_), Some(excuse)) => {
            let warning = format!("pod traffic from this node is not proven: {why}; {excuse}");
            site.step.warn(warning);
            Outcome::Skipped
        }
        (Err(why), None) => {
            let help = "let the pod network's ports pass between the nodes; where the network drops addresses that it did not hand out, use a tunnel for all traffic";
            return Err(
                Failure::new(format!("pod traffic from this node fails: {why}")).with_help(help),
            );
        }
    };
    site.step.task(task, outcome);
    Ok(())
}
