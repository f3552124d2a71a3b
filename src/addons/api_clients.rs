//! The addons' workloads that talk to the API, and so must restart for a new CA.

use std::time::Duration;

use serde_json::Value;

use super::ready::{self, Readiness};
use super::settle::{self, Watched};
use super::{Id, Record, prune};
use crate::base::event::Failure;
use crate::cluster::api::{Api, text};
use crate::cluster::rollout::BUILT_IN;

pub(crate) struct ApiClient {
    pub at: Watched,
    pub live: Value,
    /// The addon, if its rollouts are waited for.
    awaited_as: Option<String>,
}

fn rolls(id: &Id) -> bool {
    id.is("Deployment") || id.is("DaemonSet") || id.is("StatefulSet")
}

/// The default service account may do nothing, so only a pod with another has a use for the API.
fn uses_api(workload: &Value) -> bool {
    let account = text(workload, "/spec/template/spec/serviceAccountName");
    !matches!(account, "" | "default")
}

/// Those of every addon but kube-proxy and CoreDNS.
pub(crate) async fn find(api: &Api) -> Result<Vec<ApiClient>, Failure> {
    let mut clients = Vec::new();
    for record in Record::read_all(api).await? {
        if BUILT_IN.iter().any(|workload| workload.name == record.name) {
            continue;
        }
        let mut found = Vec::new();
        for entry in &record.objects {
            if rolls(&entry.id)
                && !entry.kept
                && let Some((id, path, live)) = prune::find(api, entry).await?
            {
                found.push((Watched { id, path }, live));
            }
        }
        for release in &record.releases {
            for at in settle::of_release(api, release).await? {
                if rolls(&at.id) {
                    let live = api.get(&at.path).await?;
                    found.push((at, live.unwrap_or_default()));
                }
            }
        }
        found.retain(|(_, live)| uses_api(live));
        clients.extend(found.into_iter().map(|(at, live)| ApiClient {
            at,
            live,
            awaited_as: record.wait.then(|| record.name.clone()),
        }));
    }
    Ok(clients)
}

/// Waits until the workload at `path`, which need not be an addon's, has replaced its pods.
pub(crate) async fn rolled_out(api: &Api, path: &str, limit: Duration) -> Result<(), String> {
    let check = |live: &Value| match ready::judge(live, 0) {
        Readiness::Ready => Ok(()),
        Readiness::Waiting(why) | Readiness::Failed(why) => Err(why),
    };
    api.watch_until(path, limit, check).await.map(drop)
}

/// Waits until each has rolled out, unless its addon says not to.
pub(crate) async fn wait(api: &Api, limit: Duration) -> Result<(), Failure> {
    for client in find(api).await? {
        if let Some(addon) = client.awaited_as {
            settle::wait(api, &addon, vec![client.at], limit).await?;
        }
    }
    Ok(())
}
