//! Traefik: upstream's chart, as a DaemonSet that needs no load balancer.

use std::sync::Arc;

use semver::Version;
use serde_json::{Value, json};

use super::cni::{chart, flag, into_vars, passed_on, refuse_idle};
use super::gateway_api::{self, GatewayApi};
use super::parts;
use super::scheduling::{self, Scheduling};
use crate::base::json::merge;
use crate::base::problem::Problem;
use crate::config::addon::{Addon, Manifest, Source};
use crate::config::entry::{Entry, Facts, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Map, Text};
use crate::config::keys::{choice, key};
use crate::config::reader::Reader;
use crate::config::values;

const HOST_PORTS: &str = "addons.traefik.host_ports";
const HTTP_PORT: &str = "addons.traefik.http_port";
const HTTPS_PORT: &str = "addons.traefik.https_port";
const SERVICE_TYPE: &str = "addons.traefik.service_type";
const NGINX_CLASS: &str = "addons.traefik.nginx_class";
const VALUES: &str = "addons.traefik.values";
const SERVICE_TYPES: &[&str] = &["ClusterIP", "NodePort", "LoadBalancer"];

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "traefik",
    role: Role::Addon,
    about: "An ingress and Gateway controller. Its version is the chart's.",
    version: "41.3.0",
    keys: &[
        key(HOST_PORTS, Boolean, "Whether it answers on the address of each node that it runs on.").default("true").example("false"),
        key(HTTP_PORT, Integer, "The nodes' port for HTTP.").default("80").example("8080"),
        key(HTTPS_PORT, Integer, "The nodes' port for HTTPS.").default("443").example("8443"),
        key(SERVICE_TYPE, choice(SERVICE_TYPES, &[]), "The type of its Service.").default("ClusterIP").example("LoadBalancer"),
        key(NGINX_CLASS, Text, "An IngressClass to create, whose Ingresses are read with ingress-nginx's annotations.").example("nginx"),
        scheduling::node_selector("addons.traefik.node_selector"),
        scheduling::tolerations("addons.traefik.tolerations"),
        key(VALUES, Map, "More values for the chart.").example("{accessLog: {enabled: true}}"),
    ],
    read,
};

#[derive(Debug)]
struct Traefik {
    /// For HTTP and HTTPS.
    host_ports: Option<(u16, u16)>,
    service_type: &'static str,
    nginx_class: Option<String>,
    scheduling: Scheduling,
    values: Value,
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let has_ports = flag(reader, HOST_PORTS);
    let [http, https] = [HTTP_PORT, HTTPS_PORT].map(|path| reader.value(path, values::port));
    if !has_ports {
        refuse_idle(reader, HTTP_PORT, "without `host_ports`");
        refuse_idle(reader, HTTPS_PORT, "without `host_ports`");
    } else if http.is_some() && http == https {
        let problem = Problem::new("HTTP has the same port").help("give each its own");
        reader.refuse(HTTPS_PORT, problem);
    }
    let nginx_class = reader.value(NGINX_CLASS, parts::object_name);
    if nginx_class.as_deref() == Some("traefik") {
        let problem = Problem::new("is the name of Traefik's own class");
        reader.refuse(
            NGINX_CLASS,
            problem.help("give the class that ingress-nginx had"),
        );
    }
    Some(Arc::new(Traefik {
        nginx_class,
        scheduling: Scheduling::read(reader, "addons.traefik"),
        values: passed_on(reader, VALUES, &[]),
        service_type: reader.choice(SERVICE_TYPE, SERVICE_TYPES)?,
        host_ports: has_ports.then_some((http?, https?)),
    }))
}

impl Traefik {
    fn chart_values(&self, facts: &Facts) -> Value {
        let mut all = json!({
            "deployment": {"kind": "DaemonSet"},
            "service": {"spec": {"type": self.service_type}},
            "serviceAccount": {"name": ENTRY.name},
            "global": {"checkNewVersion": false},
        });
        merge(&mut all, &self.scheduling.fields(facts));
        if let Some((http, https)) = self.host_ports {
            let ports = json!({
                "ports": {"web": {"hostPort": http}, "websecure": {"hostPort": https}},
                // A new pod cannot start beside the one that holds the ports.
                "updateStrategy": {"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}},
            });
            merge(&mut all, &ports);
        }
        if let Some(class) = &self.nginx_class {
            let provider = json!({
                "enabled": true, "ingressClass": class, "publishService": {"enabled": true},
            });
            // Traefik's own class ignores the annotations, also those that restrict access.
            let nginx = json!({
                "providers": {"kubernetesIngressNGINX": provider},
                "ingressClass": {"isDefaultClass": false},
            });
            merge(&mut all, &nginx);
        }
        if facts.cluster.options::<GatewayApi>().is_some() {
            let gateway = json!({
                "providers": {"kubernetesGateway": {"enabled": true}},
                "gateway": {"listeners": {"web": {"namespacePolicy": {"from": "All"}}}},
            });
            merge(&mut all, &gateway);
        }
        merge(&mut all, &self.values);
        all
    }
}

impl Options for Traefik {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        // An earlier chart has the Service's type under another key.
        if Version::parse(facts.version).is_ok_and(|version| version.major < 40) {
            let problem = Problem::new("Traefik's chart must be 40.0.0 or later");
            return Err(problem.help("`version` is the chart's, not Traefik's own"));
        }
        // With older CRDs its pods are ready, but serve no route.
        gateway_api::demand(facts, &Version::new(1, 5, 1), "Traefik")?;
        let class = self.nginx_class.iter().map(|name| {
            let default = json!({"ingressclass.kubernetes.io/is-default-class": "true"});
            Source::Manifests(Manifest::Value(json!({
                "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass",
                "metadata": {"name": name, "annotations": default},
                "spec": {"controller": "k8s.io/ingress-nginx"},
            })))
        });
        // With an object of ours in it, the namespace is made by us and not by Helm, with its label.
        let account = Source::Manifests(Manifest::Value(json!({
            "apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ENTRY.name},
            "automountServiceAccountToken": false,
        })));
        let chart = chart("https://traefik.github.io/charts", "traefik");
        Ok(Addon {
            needs: gateway_api::if_enabled(facts.cluster),
            namespace: Some("traefik".to_owned()),
            is_privileged: self.host_ports.is_some(),
            sources: class.chain([account, chart]).collect(),
            values: into_vars(self.chart_values(facts)),
            ..Addon::default()
        })
    }
}
