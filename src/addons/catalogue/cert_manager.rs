//! cert-manager: its release manifest, with patches.

use std::sync::Arc;

use serde_json::{Value, json};

use super::egress::{self, Egress};
use super::gateway_api::{self, GatewayApi};
use super::parts;
use super::scheduling::{self, Scheduling};
use crate::base::hash;
use crate::base::problem::Problem;
use crate::base::yaml::Node;
use crate::config::addon::{Addon, Manifest, Source};
use crate::config::entry::{Entry, Facts, Options, Role};
use crate::config::keys::Shape::{Integer, Map, Text};
use crate::config::keys::{choice, key};
use crate::config::reader::Reader;
use crate::config::values;

const DNS_POLICIES: &[&str] = &["ClusterFirst", "Default", "None"];
const LEASE_NAMESPACE: &str = "kube-system";
const CAS: &str = "cert-manager-trusted-authorities";

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "cert-manager",
    role: Role::Addon,
    about: "Issues and renews certificates for workloads.",
    version: "1.21.1",
    keys: &[
        key("addons.cert-manager.replicas", Integer, "How many pods each of its three parts has.").default("1").example("2"),
        key("addons.cert-manager.leader_election_namespace", Text, "Where its leases are.").default(LEASE_NAMESPACE).example("cert-manager"),
        key("addons.cert-manager.dns_policy", choice(DNS_POLICIES, &[]), "The controller's `dnsPolicy`.").default("ClusterFirst").example("Default"),
        key("addons.cert-manager.dns_config", Map, "The controller's `dnsConfig`.").example("{nameservers: [192.0.2.53]}"),
        parts::extra_args("addons.cert-manager.extra_args"),
        egress::ca_file("addons.cert-manager.ca_file"),
        egress::proxy("addons.cert-manager.http_proxy"),
        egress::proxy("addons.cert-manager.https_proxy"),
        egress::no_proxy("addons.cert-manager.no_proxy"),
        scheduling::node_selector("addons.cert-manager.node_selector"),
        scheduling::tolerations("addons.cert-manager.tolerations"),
    ],
    read,
};

#[derive(Debug)]
struct CertManager {
    replicas: u32,
    lease_namespace: String,
    dns_policy: &'static str,
    dns_config: Option<Value>,
    extra_args: Vec<String>,
    egress: Egress,
    scheduling: Scheduling,
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let replicas = reader.value("addons.cert-manager.replicas", |text| {
        values::integer(text, 1..=100)
    });
    let dns_policy = reader.choice("addons.cert-manager.dns_policy", DNS_POLICIES);
    if dns_policy == Some("None")
        && reader
            .node("addons.cert-manager.dns_config.nameservers")
            .is_none()
    {
        let problem = Problem::new("`None` leaves the controller with no DNS server");
        reader.refuse(
            "addons.cert-manager.dns_policy",
            problem.help("set `dns_config.nameservers`"),
        );
    }
    Some(Arc::new(CertManager {
        dns_config: reader
            .node("addons.cert-manager.dns_config")
            .map(Node::to_text_value),
        extra_args: reader.values("addons.cert-manager.extra_args", values::line),
        egress: Egress::read(reader, "addons.cert-manager"),
        scheduling: Scheduling::read(reader, "addons.cert-manager"),
        lease_namespace: reader.value(
            "addons.cert-manager.leader_election_namespace",
            values::namespace,
        )?,
        replicas: replicas?,
        dns_policy: dns_policy?,
    }))
}

fn controller(template: Value) -> Value {
    json!({"kind": "Deployment", "metadata": {"name": "cert-manager"}, "spec": {"template": template}})
}

impl CertManager {
    fn moved_leases(&self) -> Vec<Value> {
        let to = &self.lease_namespace;
        if to == LEASE_NAMESPACE {
            return Vec::new();
        }
        let flag = [format!("--leader-election-namespace={to}")];
        let users = ["cert-manager", "cert-manager-cainjector"];
        let mut patches = Vec::from_iter(
            users
                .iter()
                .filter_map(|name| parts::more_arguments("Deployment", name, &flag)),
        );
        patches.extend(users.map(|name| {
            json!({
                "target": {"name": format!("{name}:leaderelection")},
                "json": [{"op": "replace", "path": "/metadata/namespace", "value": to}],
            })
        }));
        patches
    }

    fn proxies(&self, facts: &Facts) -> Option<Value> {
        let named = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"]
            .into_iter()
            .zip(self.egress.proxies(facts.cluster));
        let env = Vec::from_iter(
            named.filter_map(|(name, value)| Some(json!({"name": name, "value": value?}))),
        );
        (!env.is_empty()).then(|| {
            controller(
                json!({"spec": {"containers": [{"name": "cert-manager-controller", "env": env}]}}),
            )
        })
    }
}

impl Options for CertManager {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let (cluster, version) = (facts.cluster, facts.version);
        let url = format!(
            "https://github.com/cert-manager/cert-manager/releases/download/v{version}/cert-manager.yaml"
        );
        let mut sources = vec![parts::upstream(url, version, &[])];
        let has_gateways = cluster.options::<GatewayApi>().is_some();
        let mut arguments = Vec::from_iter(has_gateways.then(|| "--enable-gateway-api".to_owned()));
        if cluster.image_registry.is_some() {
            let solver = facts.image(&format!(
                "quay.io/jetstack/cert-manager-acmesolver:v{version}"
            ));
            arguments.push(format!("--acme-http01-solver-image={solver}"));
        }
        arguments.extend(self.extra_args.iter().cloned());

        let mut patches = vec![
            self.scheduling.patch(facts, json!({"kind": "Deployment"})),
            json!({"target": {"kind": "Deployment"}, "merge": {"spec": {"replicas": self.replicas}}}),
            controller(json!({"spec": {"dnsPolicy": self.dns_policy}})),
        ];
        patches.extend(
            (self.dns_config.iter())
                .map(|config| controller(json!({"spec": {"dnsConfig": config}}))),
        );
        patches.extend(self.moved_leases());
        patches.extend(self.proxies(facts));
        patches.extend(parts::more_arguments(
            "Deployment",
            "cert-manager",
            &arguments,
        ));
        if let Some(cas) = &self.egress.cas {
            sources.push(Source::Manifests(Manifest::Value(json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": {"name": CAS, "namespace": "cert-manager"},
                "data": {"ca.crt": cas},
            }))));
            // Go trusts every file in this folder.
            let mount = json!({"name": "authorities", "subPath": "ca.crt", "mountPath": "/etc/ssl/certs/provision.crt"});
            patches.push(controller(json!({
                "metadata": {"annotations": {"provision/config": hash::sha256(cas)}},
                "spec": {
                    "containers": [{"name": "cert-manager-controller", "volumeMounts": [mount]}],
                    "volumes": [{"name": "authorities", "configMap": {"name": CAS}}],
                },
            })));
        }
        Ok(Addon {
            needs: gateway_api::if_enabled(cluster),
            sources,
            patches: parts::patches(patches),
            ..Addon::default()
        })
    }
}
