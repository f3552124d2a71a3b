//! The Events about an object.

use k8s_openapi::api::core::v1::Event;
use serde_json::Value;

use super::{Api, escape, text};

const EVENTS_SHOWN: usize = 3;

/// The last warnings about an object.
pub(crate) async fn events(api: &Api, object: &Value) -> Vec<String> {
    let namespace = match text(object, "/metadata/namespace") {
        "" => "default",
        namespace => namespace,
    };
    let selector = escape(&format!(
        "involvedObject.uid={},type=Warning",
        text(object, "/metadata/uid")
    ));
    let path = format!(
        "/api/v1/namespaces/{}/events?fieldSelector={selector}",
        escape(namespace)
    );
    let mut events: Vec<Event> = api.list_as(&path).await.unwrap_or_default();
    events.sort_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp));
    let last = events.drain(events.len().saturating_sub(EVENTS_SHOWN)..);
    last.map(|event| {
        let [reason, message] = [event.reason, event.message].map(Option::unwrap_or_default);
        format!("event {reason}: {message}")
    })
    .collect()
}
