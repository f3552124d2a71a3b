//! A CNI plugin other than `bridge`: making room for it on a host, and waiting for it.

use std::time::Duration;

use serde_json::json;
use tokio::sync::OnceCell;

use super::context::{ClusterContext, HostContext};
use crate::base::event::Failure;
use crate::cluster::network::plugin;
use crate::cluster::node;
use crate::config::Plugin;
use crate::sh;

/// For a network that works elsewhere to reach a new node, before it is taken to be missing.
const ARRIVAL: Duration = Duration::from_secs(60);

pub(crate) async fn prepare(ctx: &HostContext) -> Result<(), Failure> {
    let network = &ctx.cluster().network;
    let variables = json!({"network": {
        "plugin": network.plugin,
        "pods": network.pods,
        "pods_ipv6": network.ipv6.map(|ipv6| ipv6.pods.to_string()).unwrap_or_default(),
    }});
    ctx.run_role("pod_network", variables).await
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
