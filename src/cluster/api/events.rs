//! The Events about an object.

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
    let mut events = api.list(&path).await.unwrap_or_default();
    events.sort_by(|a, b| text(a, "/lastTimestamp").cmp(text(b, "/lastTimestamp")));
    let last = events
        .iter()
        .skip(events.len().saturating_sub(EVENTS_SHOWN));
    last.map(|event| {
        format!(
            "event {}: {}",
            text(event, "/reason"),
            text(event, "/message")
        )
    })
    .collect()
}
