//! Waiting for the kind that a CRD defines.

use std::time::Duration;

use serde_json::Value;

use super::ready::{self, Readiness};
use crate::base::wait;
use crate::cluster::api::{Api, items, text};

/// How long the API servers may take to serve a kind that has just been defined.
pub(super) const KIND_TIMEOUT: Duration = Duration::from_secs(30);

/// Until the CRD is established, and each of its versions is in discovery.
pub(super) async fn await_definition(
    api: &Api,
    path: &str,
    body: &Value,
    limit: Duration,
) -> Result<Value, String> {
    let attempt = || async {
        let live = api
            .get(path)
            .await
            .map_err(|error| error.to_string())?
            .unwrap_or_default();
        match ready::judge(&live, 0) {
            Readiness::Ready => {}
            Readiness::Waiting(why) | Readiness::Failed(why) => return Err(why),
        }
        for version in items(body, "/spec/versions")
            .iter()
            .filter(|entry| is_served(entry))
        {
            let api_version = format!("{}/{}", text(body, "/spec/group"), text(version, "/name"));
            let found = api
                .resource(&api_version, text(body, "/spec/names/kind"))
                .await;
            found
                .ok()
                .flatten()
                .ok_or(format!("{api_version} is not in discovery"))?;
        }
        Ok(live)
    };
    wait::until(limit.min(2 * KIND_TIMEOUT), attempt).await
}

pub(super) fn is_served(version: &Value) -> bool {
    version.get("served") == Some(&Value::Bool(true))
}
