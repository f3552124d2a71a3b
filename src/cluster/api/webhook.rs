//! Telling an admission webhook that is gone from one whose pods are being replaced.

use std::time::Duration;

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ServiceReference, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::{Pod, Service};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Api, escape, items, label_query, parse};
use crate::cluster::objects::PodExt;

/// Time for a controller to make the pod that will answer.
pub(crate) const GRACE: Duration = Duration::from_secs(5);
const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

/// The webhook that, by the API server's `message`, gave no answer.
pub(crate) fn silent(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once("failed calling webhook \"")?;
    Some(rest.split_once('"')?.0)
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
        let path = |kind| format!("{ADMISSION}/{kind}webhookconfigurations");
        let found: Vec<MutatingWebhookConfiguration> = self.peek_list(&path("mutating")).await?;
        let hooks = found.into_iter().filter_map(|it| it.webhooks).flatten();
        let mut all = Vec::from_iter(hooks.map(|hook| (hook.name, hook.client_config.service)));
        let found: Vec<ValidatingWebhookConfiguration> =
            self.peek_list(&path("validating")).await?;
        let hooks = found.into_iter().filter_map(|it| it.webhooks).flatten();
        all.extend(hooks.map(|hook| (hook.name, hook.client_config.service)));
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
        let pods: Vec<Pod> = self.peek_list(&path).await?;
        // A terminating pod counts, since its replacement may be next.
        Some(!pods.iter().all(Pod::has_ended))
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
