//! Telling an admission webhook that is gone from one whose pods are being replaced.

use std::time::Duration;

use serde_json::Value;

use super::{Api, escape, items, selector, text};

/// Time for a controller to make the pod that will answer.
pub(crate) const GRACE: Duration = Duration::from_secs(5);
const CONFIGURATIONS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
];

/// The webhook that, by the API server's `message`, gave no answer.
pub(crate) fn silent(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once("failed calling webhook \"")?;
    Some(rest.split_once('"')?.0)
}

/// A terminating pod counts, since its replacement may be next.
fn may_serve(pod: &Value) -> bool {
    !matches!(text(pod, "/status/phase"), "Succeeded" | "Failed")
}

impl Api {
    /// Null for what does not exist, and `None` where the server does not say.
    async fn peek(&self, path: &str) -> Option<Value> {
        match self.get_once(path).await {
            Ok(text) => serde_json::from_str(&text).ok(),
            Err(error) => error.is(404).then_some(Value::Null),
        }
    }

    async fn webhooks(&self) -> Option<Vec<Value>> {
        let mut all = Vec::new();
        for path in CONFIGURATIONS {
            for configuration in items(&self.peek(path).await?, "/items") {
                all.extend_from_slice(items(configuration, "/webhooks"));
            }
        }
        Some(all)
    }

    pub(crate) async fn has_webhooks(&self) -> bool {
        self.webhooks().await.is_none_or(|all| !all.is_empty())
    }

    async fn has_pods(&self, webhook: &Value) -> Option<bool> {
        let [namespace, name] = ["namespace", "name"]
            .map(|field| escape(text(webhook, &format!("/clientConfig/service/{field}"))));
        if name.is_empty() {
            return Some(false);
        }
        let root = format!("/api/v1/namespaces/{namespace}");
        let service = self.peek(&format!("{root}/services/{name}")).await?;
        let labels = selector(&service, "/spec/selector");
        if labels.is_empty() {
            // Someone else keeps the endpoints of a Service with no selector.
            return service.is_null().then_some(false);
        }
        let path = format!("{root}/pods?labelSelector={labels}");
        let pods = self.peek(&path).await?;
        Some(items(&pods, "/items").iter().any(may_serve))
    }

    /// Whether `message` is of a silent webhook with no pod behind it that could yet answer.
    pub(crate) async fn is_of_dead_webhook(&self, message: &str) -> bool {
        let Some(name) = silent(message) else {
            return false;
        };
        let all = self.webhooks().await.unwrap_or_default();
        // One that has just been deleted stops refusing in a moment.
        let mut is_dead = false;
        for webhook in all.iter().filter(|hook| text(hook, "/name") == name) {
            is_dead |= self.has_pods(webhook).await == Some(false);
        }
        is_dead
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_webhook_that_gave_no_answer_is_silent() {
        for (message, name) in [
            (
                r#"Internal error occurred: failed calling webhook "a.example.org": failed to call webhook: service "gone" not found"#,
                Some("a.example.org"),
            ),
            (
                r#"admission webhook "a.example.org" denied the request"#,
                None,
            ),
            ("etcdserver: request timed out", None),
        ] {
            assert_eq!(silent(message), name);
        }
    }
}
