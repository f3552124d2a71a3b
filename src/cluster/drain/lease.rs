//! Whether a kubelet is still at work, by its Lease.
//!
//! The time in a Lease is by the node's clock, so only a renewal that is seen to happen counts.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::api::core::v1::Node;
use tokio::time::{Instant, sleep};

use crate::base::wait;
use crate::cluster::api::{Api, Error, escape};
use crate::cluster::node;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const PAUSE: Duration = Duration::from_millis(500);

/// A kubelet renews four times in each duration, so this allows for one renewal that fails.
fn window(lease: &LeaseSpec) -> Duration {
    let seconds = lease.lease_duration_seconds.unwrap_or_default();
    Duration::from_secs(u64::from(seconds.unsigned_abs()) / 2 + 2)
}

/// The node controller has watched the Lease run out already.
fn is_given_up(node: &Node) -> bool {
    node::ready_condition(node).is_some_and(|ready| ready.status == "Unknown")
}

async fn read(api: &Api, name: &str) -> Result<Option<LeaseSpec>, Error> {
    let lease: Option<Lease> = api.get_as(&format!("{LEASES}/{}", escape(name))).await?;
    Ok(lease.map(|lease| lease.spec.unwrap_or_default()))
}

/// Watches the Lease of the node `name` until it is renewed, or should have been.
pub(crate) async fn is_renewed(api: &Api, name: &str) -> Result<bool, Error> {
    let Some(first) = read(api, name).await? else {
        return Ok(false);
    };
    let deadline = wait::deadline(window(&first));
    loop {
        let is_last = Instant::now() >= deadline;
        let (now, node) = futures::try_join!(read(api, name), node::get(api, name))?;
        if now.is_some_and(|now| now.renew_time != first.renew_time) {
            return Ok(true);
        }
        if is_last || node.as_ref().is_some_and(is_given_up) {
            return Ok(false);
        }
        sleep(PAUSE).await;
    }
}
