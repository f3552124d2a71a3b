//! Telling an admission webhook that is gone from one whose pods are being replaced.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ServiceReference, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::{Pod, Service};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, escape, items, label_query, parse};

/// Time for a controller to make the pod that will answer.
pub(crate) const GRACE: Duration = Duration::from_secs(5);
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// The webhook that, by the API server's `message`, gave no answer.
pub(crate) fn silent(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once("failed calling webhook \"")?;
    Some(rest.split_once('"')?.0)
}

/// A terminating pod counts, since its replacement may be next.
fn may_serve(pod: Pod) -> bool {
    let phase = pod.status.and_then(|status| status.phase);
    !matches!(phase.as_deref(), Some("Succeeded" | "Failed"))
}

impl Api {
    /// Null for what does not exist, and `None` where the server does not say.
    async fn peek(&self, path: &str) -> Option<Value> {
        match self.get_once(path).await {
            Ok(text) => serde_json::from_str(&text).ok(),
            Err(error) => error.is(404).then_some(Value::Null),
        }
    }

    async fn peek_list<T: DeserializeOwned>(&self, path: &str) -> Option<Vec<T>> {
        let list = self.peek(path).await?;
        items(&list, "/items")
            .iter()
            .map(|item| parse(item).ok())
            .collect()
    }

    /// Each webhook's name, and its Service unless it has a URL.
    async fn webhooks(&self) -> Option<Vec<(String, Option<ServiceReference>)>> {
        let mut all = Vec::new();
        let path = format!("{ADMISSION}/mutatingwebhookconfigurations");
        for found in self
            .peek_list::<MutatingWebhookConfiguration>(&path)
            .await?
        {
            let hooks = found.webhooks.into_iter().flatten();
            all.extend(hooks.map(|hook| (hook.name, hook.client_config.service)));
        }
        let path = format!("{ADMISSION}/validatingwebhookconfigurations");
        for found in self
            .peek_list::<ValidatingWebhookConfiguration>(&path)
            .await?
        {
            let hooks = found.webhooks.into_iter().flatten();
            all.extend(hooks.map(|hook| (hook.name, hook.client_config.service)));
        }
        Some(all)
    }

    pub(crate) async fn has_webhooks(&self) -> bool {
        self.webhooks().await.is_none_or(|all| !all.is_empty())
    }

    async fn has_pods(&self, service: Option<&ServiceReference>) -> Option<bool> {
        let Some(ServiceReference {
            namespace, name, ..
        }) = service
        else {
            return Some(false);
        };
        let root = format!("/api/v1/namespaces/{}", escape(namespace));
        let service = self
            .peek(&format!("{root}/services/{}", escape(name)))
            .await?;
        if service.is_null() {
            return Some(false);
        }
        // Someone else keeps the endpoints of a Service with no selector, and the API omits an empty one.
        let labels = label_query(&parse::<Service>(&service).ok()?.spec?.selector?);
        let path = format!("{root}/pods?labelSelector={labels}");
        Some(self.peek_list(&path).await?.into_iter().any(may_serve))
    }

    /// Whether `message` is of a silent webhook with no pod behind it that could yet answer.
    pub(crate) async fn is_of_dead_webhook(&self, message: &str) -> bool {
        let Some(name) = silent(message) else {
            return false;
        };
        let all = self.webhooks().await.unwrap_or_default();
        // One that has just been deleted stops refusing in a moment.
        let mut is_dead = false;
        for (_, service) in all.iter().filter(|(hook, _)| hook == name) {
            is_dead |= self.has_pods(service.as_ref()).await == Some(false);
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
