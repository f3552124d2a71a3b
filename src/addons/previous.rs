//! What kube-proxy and CoreDNS were before a change, kept in their record until it has rolled out.

use serde_json::Value;

use super::object::{BOOKKEEPING, REVISION, annotation, take};
use super::record::{Previous, Record};
use super::review::{Action, Review};
use crate::base::event::Failure;
use crate::cluster::api::Api;
use crate::cluster::rollout;

/// So many that one pod that serves is enough.
const ANY_NUMBER: u64 = 1 << 32;

/// `live`, as it can be applied again.
fn applicable(live: &Value) -> Value {
    let mut body = live.clone();
    take(&mut body, "", "status");
    if let Some(metadata) = body.get_mut("metadata").and_then(Value::as_object_mut) {
        let kept = ["name", "namespace", "labels", "annotations"];
        metadata.retain(|field, _| kept.contains(&field.as_str()));
    }
    for name in BOOKKEEPING {
        take(&mut body, "/metadata/annotations", name);
    }
    body
}

/// `kept`, and the objects that new settings are about to change. Neither someone's edit nor a
/// workload that does not serve is worth going back to.
pub(super) fn extend(addon: &str, kept: &[Previous], reviews: &[&Review]) -> Vec<Previous> {
    let mut all = kept.to_vec();
    let Some(workload) = rollout::BUILT_IN.iter().find(|it| it.name == addon) else {
        return all;
    };
    let serves = reviews.iter().any(|review| {
        let live = (review.live.as_ref()).filter(|_| review.path() == workload.path());
        live.is_some_and(|live| rollout::rolled_out(live, ANY_NUMBER).is_ok())
    });
    if !serves && kept.is_empty() {
        return all;
    }
    for review in reviews.iter().filter(|it| it.action == Action::Update) {
        let path = review.path();
        if let Some(live) = &review.live
            && annotation(live, REVISION) != annotation(&review.object.body, REVISION)
            && kept.iter().all(|earlier| earlier.path != path)
        {
            let body = applicable(live);
            all.push(Previous { path, body });
        }
    }
    // New pods must find their old ConfigMap.
    all.sort_by_key(|previous| previous.path == workload.path());
    all
}

/// Ends the change: it has rolled out, or has been undone.
pub(crate) async fn forget(api: &Api, addon: &str) -> Result<(), Failure> {
    if let Some(mut record) = Record::read(api, addon).await? {
        record.previous.clear();
        record.write(api).await?;
    }
    Ok(())
}

pub(crate) async fn put_back(api: &Api, addon: &str) -> Result<(), Failure> {
    let record = Record::read(api, addon).await?.unwrap_or_default();
    for previous in &record.previous {
        api.apply(&previous.path, &previous.body, false).await?;
    }
    forget(api, addon).await
}
