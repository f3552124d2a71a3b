//! The Events about an object.

use k8s_openapi::api::core::v1::Event;
use serde_json::Value;

use super::{Api, escape, text};
use crate::cluster::objects::or_empty;

const EVENTS_SHOWN: usize = 3;

/// None if they cannot be read, since they only explain.
pub(crate) async fn about(api: &Api, namespace: &str, uid: &str) -> Vec<Event> {
    let namespace = escape(if namespace.is_empty() {
        "default"
    } else {
        namespace
    });
    let selector = escape(&format!("involvedObject.uid={uid}"));
    let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector={selector}");
    api.list_as(&path).await.unwrap_or_default()
}

/// The last warnings about an object.
pub(crate) async fn events(api: &Api, object: &Value) -> Vec<String> {
    let namespace = text(object, "/metadata/namespace");
    let mut events = about(api, namespace, text(object, "/metadata/uid")).await;
    events.retain(|event| or_empty(&event.type_) == "Warning");
    events.sort_by(|a, b| a.last_timestamp.cmp(&b.last_timestamp));
    let last = events.drain(events.len().saturating_sub(EVENTS_SHOWN)..);
    last.map(|event| {
        let [reason, message] = [event.reason, event.message].map(Option::unwrap_or_default);
        format!("event {reason}: {message}")
    })
    .collect()
}
