//! Carvel's kapp-controller: its release manifest, and the Secret that configures it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::egress::{self, Egress};
use super::parts;
use super::scheduling::{self, Scheduling};
use crate::artifacts::release::rules;
use crate::base::problem::Problem;
use crate::config::addon::{Addon, Manifest, Source};
use crate::config::entry::{Entry, Facts, Options, Role};
use crate::config::keys::{Shape, key};
use crate::config::values;

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "kapp-controller",
    role: Role::Addon,
    about: "Carvel's controller for apps and packages.",
    version: "0.53.1",
    keys: &[
        key("addons.kapp-controller.sync_period", Shape::Text, "How often an App that names no period is reconciled.").example("5m"),
        egress::ca_file("addons.kapp-controller.ca_file"),
        egress::proxy("addons.kapp-controller.http_proxy"),
        egress::proxy("addons.kapp-controller.https_proxy"),
        egress::no_proxy("addons.kapp-controller.no_proxy"),
        scheduling::node_selector("addons.kapp-controller.node_selector"),
        scheduling::tolerations("addons.kapp-controller.tolerations"),
    ],
    read: |reader| Some(Arc::new(KappController {
        sync_period: reader.value("addons.kapp-controller.sync_period", values::duration),
        egress: Egress::read(reader, "addons.kapp-controller"),
        scheduling: Scheduling::read(reader, "addons.kapp-controller"),
    })),
};

#[derive(Debug)]
struct KappController {
    sync_period: Option<Duration>,
    egress: Egress,
    scheduling: Scheduling,
}

impl Options for KappController {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let version = facts.version;
        let url = format!(
            "https://github.com/carvel-dev/kapp-controller/releases/download/v{version}/release.yml"
        );
        let mut sources = vec![parts::upstream(url, version, &[])];
        let [http, https, direct] = self.egress.proxies(facts.cluster);
        let settings = [
            ("caCerts", self.egress.cas.clone()),
            ("httpProxy", http),
            ("httpsProxy", https),
            ("noProxy", direct),
            (
                "appDefaultSyncPeriod",
                self.sync_period
                    .map(|period| format!("{}s", period.as_secs())),
            ),
        ];
        let data: BTreeMap<_, _> = (settings.into_iter())
            .filter_map(|(name, value)| Some((name, BASE64_STANDARD.encode(value?))))
            .collect();
        if !data.is_empty() {
            sources.push(Source::Manifests(Manifest::Value(json!({
                "apiVersion": "v1", "kind": "Secret",
                "metadata": {"name": "kapp-controller-config", "namespace": "kapp-controller"},
                "data": data,
            }))));
        }
        let scheduling = self.scheduling.patch(facts, json!({"kind": "Deployment"}));
        let no_flow_control = rules::kapp_watches_removed_api(version)
            .then(|| "-enable-api-priority-and-fairness=false".to_owned());
        let arguments = parts::more_arguments("Deployment", ENTRY.name, no_flow_control.as_slice());
        Ok(Addon {
            sources,
            patches: parts::patches([scheduling].into_iter().chain(arguments)),
            ..Addon::default()
        })
    }
}
