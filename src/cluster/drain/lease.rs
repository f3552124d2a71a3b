//! Whether a kubelet is still at work, by its Lease.
//!
//! The time in a Lease is by the node's clock, so only a renewal that is seen to happen counts.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::base::wait;
use crate::cluster::api::{Api, Error, condition, count, escape, text};
use crate::cluster::node;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const PAUSE: Duration = Duration::from_millis(500);

/// A kubelet renews four times in each duration, so this allows for one renewal that fails.
fn window(lease: &Value) -> Duration {
    Duration::from_secs(count(lease, "/spec/leaseDurationSeconds") / 2 + 2)
}

/// The node controller has watched the Lease run out already.
fn is_given_up(node: &Value) -> bool {
    condition(node, "Ready").is_some_and(|ready| text(ready, "/status") == "Unknown")
}

/// Watches the Lease of the node `name` until it is renewed, or should have been.
pub(crate) async fn is_renewed(api: &Api, name: &str) -> Result<bool, Error> {
    let (path, node) = (format!("{LEASES}/{}", escape(name)), node::path(name));
    let Some(first) = api.get(&path).await? else {
        return Ok(false);
    };
    let deadline = wait::deadline(window(&first));
    loop {
        let is_last = Instant::now() >= deadline;
        let (now, node) = futures::try_join!(api.get(&path), api.get(&node))?;
        if now.is_some_and(|now| text(&now, "/spec/renewTime") != text(&first, "/spec/renewTime")) {
            return Ok(true);
        }
        if is_last || node.as_ref().is_some_and(is_given_up) {
            return Ok(false);
        }
        sleep(PAUSE).await;
    }
}
