//! Admission webhooks that a control plane cannot connect to.

use futures::future::join_all;
use serde_json::Value;

use super::finding::{Check, Finding, Notes};
use super::ports::DIAL_LIMIT;
use crate::cluster::api::{self, Api, count, escape, items, text};
use crate::ssh;

/// Why the webhook cannot be called from `host`, if it cannot. An error is not knowing.
async fn why_dead(api: &Api, host: &ssh::Host, hook: &Value) -> Result<Option<String>, String> {
    let (address, port, what) = match hook.pointer("/clientConfig/service") {
        Some(reference) => {
            let (namespace, name) = (text(reference, "/namespace"), text(reference, "/name"));
            let what = format!("its Service {namespace}/{name}");
            let path = format!(
                "/api/v1/namespaces/{}/services/{}",
                escape(namespace),
                escape(name)
            );
            let found: Result<String, api::Error> = api.get_once(&path).await;
            let service: Value = match found {
                Ok(found) => serde_json::from_str(&found).map_err(|error| error.to_string())?,
                Err(error) if error.is(404) => return Ok(Some(format!("{what} does not exist"))),
                Err(error) => return Err(error.to_string()),
            };
            let address = match text(&service, "/spec/externalName") {
                "" => text(&service, "/spec/clusterIP"),
                external => external,
            };
            (
                address.to_owned(),
                u16::try_from(count(reference, "/port")).ok(),
                what,
            )
        }
        None => {
            let url = text(hook, "/clientConfig/url").parse::<http::Uri>();
            let url = url.map_err(|error| error.to_string())?;
            let address = url.host().unwrap_or_default().trim_matches(['[', ']']);
            (address.to_owned(), url.port_u16(), "its URL".to_owned())
        }
    };
    let port = port.filter(|port| *port > 0).unwrap_or(443);
    match host.dial_within(&address, port, DIAL_LIMIT).await {
        Ok(_) => Ok(None),
        Err(error) if error.is_refused() || error.kind == ssh::ErrorKind::Dial => {
            Ok(Some(format!("nothing answers at {what}: {error}")))
        }
        Err(error) => Err(error.to_string()),
    }
}

/// `configurations` are by their kind. `host` is a control plane, since its API server is the caller.
pub(crate) async fn look(
    api: &Api,
    host: &ssh::Host,
    configurations: [(&str, &[Value]); 2],
    has_proxy: bool,
) -> Notes {
    let mut asks = Vec::new();
    for (kind, all) in configurations {
        for configuration in all {
            let hooks = items(configuration, "/webhooks").iter();
            for hook in hooks.filter(|hook| !items(hook, "/rules").is_empty()) {
                let owner = text(configuration, "/metadata/name");
                asks.push(async move { (kind, owner, hook, why_dead(api, host, hook).await) });
            }
        }
    }
    let mut notes = Notes::default();
    for (kind, owner, hook, answer) in join_all(asks).await {
        let name = text(hook, "/name");
        match answer {
            Ok(None) => {}
            Ok(Some(why)) => {
                let refuses = text(hook, "/failurePolicy") != "Ignore";
                let effect = if refuses { "refuses" } else { "lets through" };
                let message = format!(
                    "the admission webhook {name} does not answer, so the API {effect} the requests that it matches"
                );
                let help = format!(
                    "bring its server back, or run `kubectl delete {kind}webhookconfiguration {owner}`"
                );
                // The API server may get to a URL through the HTTP proxy.
                let is_certain = !has_proxy || hook.pointer("/clientConfig/service").is_some();
                let found = Finding::new(Check::Webhook, message, help).showing([why]);
                notes.findings.push(found.fails_if(refuses && is_certain));
            }
            Err(why) => notes.unchecked.push(format!("the webhook {name}: {why}")),
        }
    }
    notes
}
