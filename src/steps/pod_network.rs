//! The pod network: what a node is given for it, and waiting for a CNI plugin other than `bridge`.

use std::time::Duration;

use serde_json::json;
use tokio::sync::OnceCell;

use super::context::{ClusterContext, HostContext};
use super::variables;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::problem::Location;
use crate::base::shell::Script;
use crate::cluster::network::plugin;
use crate::cluster::node;
use crate::config::{Plugin, addresses};
use crate::host::bridge;
use crate::host::system::forwarding;
use crate::sh;

/// For a network that works elsewhere to reach a new node, before it is taken to be missing.
const ARRIVAL: Duration = Duration::from_secs(60);
/// A plan cannot install these, so it sends them along.
const FORWARDING_SCRIPT: &str = include_str!("../../roles/pod_network/files/forwarding.sh");
const BRIDGE_SCRIPT: &str = include_str!("../../roles/bridge/files/pod-network.sh");
const BRIDGE_CONF: &str = include_str!("../../roles/bridge/templates/pod-network.conf.j2");

pub(crate) async fn converge(ctx: HostContext) -> Result<(), Failure> {
    let network = &ctx.cluster().network;
    let exposes_pods =
        ctx.member.survey.facts.pod_network.exposes_pods && super::access::keeps_pods_exposed(&ctx);
    let conf = forwarding::conf(
        ctx.cluster(),
        &ctx.member.record,
        &ctx.state.node_addresses,
        exposes_pods,
    );
    let mut scripts = vec![("forwarding", FORWARDING_SCRIPT, conf.clone())];
    if network.plugin == Plugin::Bridge {
        scripts.push(("pod-network", BRIDGE_SCRIPT, install_bridge(&ctx).await?));
    }
    let variables = json!({"network": {
        "plugin": network.plugin,
        "pods": network.pods,
        "pods_ipv6": network.ipv6.map(|ipv6| ipv6.pods.to_string()).unwrap_or_default(),
        "forwarding": conf,
    }});
    ctx.run_role("pod_network", variables).await?;
    let calls = scripts
        .iter()
        .map(|(name, code, conf)| match ctx.is_plan() {
            true => sh!("(set -- check {}\n{})", conf, Script::code(*code)),
            false => sh!("/usr/local/libexec/provision/{} apply", name),
        });
    let script = sh!("set -e\n{}", Script::from_iter(calls));
    let differences = ctx.shell("setting up the pod network", script).await?;
    let changes = differences.lines().map(Change::new);
    (ctx.step).task("set up the pod network", Outcome::of(changes));
    Ok(())
}

/// Gives the text of pod-network.conf.
async fn install_bridge(ctx: &HostContext) -> Result<String, Failure> {
    let (member, settings) = (&ctx.member.record, &ctx.cluster().network);
    let facts = &ctx.member.survey.facts;
    let (Some(block), Some(link)) = (member.pod_block, facts.address(member.address)) else {
        return Err(Failure::new("the node has no pod CIDR or no address"));
    };
    let peers = bridge::peers(member, &ctx.state.membership, settings.encapsulation);
    let ipv6 = member.ipv6.zip(settings.ipv6).map(|(node, ranges)| {
        let link = facts.address(node.address).unwrap_or(link);
        json!({
            "pods": ranges.pods,
            "block": node.pod_block,
            "gateway": addresses::gateway(node.pod_block),
            "device": link.device,
        })
    });
    let variables = json!({"bridge": {
        "ipv6": ipv6,
        "pods": settings.pods,
        "services": settings.services,
        "gateway": addresses::gateway(block),
        "device": link.device,
        "mtu": bridge::pod_mtu(link.mtu, &peers),
        "mac": bridge::tunnel_mac(block),
        "peers": peers,
    }});
    ctx.run_role("bridge", variables.clone()).await?;
    let origin = Location::new("roles/bridge/templates/pod-network.conf.j2", 1);
    Ok(variables::for_host(ctx, variables)?.render(BRIDGE_CONF, &origin)?)
}

/// Whether pods have no network yet and the run does not answer for that, so none is waited for.
pub(crate) async fn is_missing(ctx: &ClusterContext) -> Result<bool, Failure> {
    if plugin::is_awaited(ctx.cluster()) {
        return Ok(false);
    }
    let nodes = node::list(&ctx.state.api).await?;
    Ok(!nodes.iter().any(node::is_ready))
}

/// Whether the node has become Ready. `false` only where its network is the user's to bring.
pub(crate) async fn await_ready(
    ctx: &HostContext,
    lacks_network: &OnceCell<bool>,
) -> Result<bool, Failure> {
    let (api, path) = (&ctx.state.api, node::path(&ctx.member.record.name));
    if (api.get_as(&path).await?).is_some_and(|node| node::is_ready(&node)) {
        return Ok(true);
    }
    let configured =
        sh!("ls /etc/cni/net.d 2>/dev/null | grep -E '\\.(conf|conflist|json)$' || true");
    let is_due = plugin::is_awaited(ctx.cluster())
        || !(ctx
            .shell("looking for a CNI configuration", configured)
            .await?)
            .is_empty();
    // Once for all nodes, since it lists them all.
    let shared_answer = lacks_network.get_or_try_init(|| is_missing(ctx));
    let limit = match is_due {
        true => ctx.timeout(),
        false if ctx.cluster().network.plugin != Plugin::None => return Ok(false),
        false if *shared_answer.await? => return Ok(false),
        false => ARRIVAL.min(ctx.timeout()),
    };
    let ready = async {
        match api.watch_as(&path, limit, node::ready).await {
            Err(why) if is_due => Err(failure!("the node is not Ready: {why}").with_help(format!(
                "see the CNI plugin's pod on this node, and `journalctl -u {}`",
                ctx.runtime().unit()
            ))),
            end => Ok(end.is_ok()),
        }
    };
    ctx.waiting("the CNI plugin", ready).await
}
