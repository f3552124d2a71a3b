//! Cilium: upstream's chart, on the pod CIDRs that the Nodes hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::cni::{api_without_service, chart, chosen, flag, into_vars, mtu, passed_on, tcp, udp};
use super::gateway_api;
use crate::artifacts::release::rules;
use crate::base::json::merge;
use crate::base::problem::Problem;
use crate::cluster::node;
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Map, Texts};
use crate::config::keys::{Key, choice, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, Taint, values};

pub(crate) const ENTRY: Entry = Entry {
    name: "cilium",
    role: Role::Network,
    about: "Settings of Cilium.",
    version: "1.20.0",
    keys: KEYS,
    read,
};

const ENCAPSULATION: &str = "network.cilium.encapsulation";
const REPLACEMENT: &str = "network.cilium.kube_proxy_replacement";
const HUBBLE: &str = "network.cilium.hubble";
const HUBBLE_UI: &str = "network.cilium.hubble_ui";
const HUBBLE_METRICS: &str = "network.cilium.hubble_metrics";
const METRICS: &str = "network.cilium.metrics";
const WIREGUARD: &str = "network.cilium.wireguard";
const L2_ANNOUNCEMENTS: &str = "network.cilium.l2_announcements";
const BGP: &str = "network.cilium.bgp";
const MTU: &str = "network.cilium.mtu";
const VALUES: &str = "network.cilium.values";

#[rustfmt::skip]
const KEYS: &[Key] = &[
    key(ENCAPSULATION, choice(&["vxlan", "geneve", "none"], &[]), "How pod traffic travels. `none` needs all nodes on one subnet, or BGP.")
        .default("vxlan").example("geneve"),
    key(REPLACEMENT, Boolean, "Whether Cilium serves Services, in place of kube-proxy.").default("false").example("true"),
    key(HUBBLE, Boolean, "Whether Hubble and its relay run.").default("false").example("true"),
    key(HUBBLE_UI, Boolean, "Whether its web interface runs too. It switches Hubble on.").default("false").example("true"),
    key(HUBBLE_METRICS, Texts, "Hubble's metrics to serve on port 9965. They switch Hubble on.").example("[dns, drop]"),
    key(METRICS, Boolean, "Whether the agent serves metrics, on port 9962.").default("false").example("true"),
    key(WIREGUARD, Boolean, "Whether pod traffic between nodes is encrypted.").default("false").example("true"),
    key(L2_ANNOUNCEMENTS, Boolean, "Whether Cilium may answer ARP for Services. It needs the kube-proxy replacement.").default("false").example("true"),
    key(BGP, Boolean, "Whether Cilium's BGP control plane runs.").default("false").example("true"),
    key(MTU, Integer, "The MTU of the network under the tunnel. Without it, Cilium works it out.").example("1400"),
    key(VALUES, Map, "More values for the chart.").example("{bpf: {masquerade: true}}"),
];

const OWNED: &[(&str, &str)] = &[
    ("routingMode", ENCAPSULATION),
    ("tunnelProtocol", ENCAPSULATION),
    ("kubeProxyReplacement", REPLACEMENT),
    ("ipam.mode", "network.pods"),
    ("ipv6.enabled", "network.pods_ipv6"),
];

/// Where the chart's values name an image, and upstream's name for it.
const IMAGES: &[(&[&str], &str)] = &[
    (&[], "cilium"),
    (&["operator"], "operator"),
    (&["envoy"], "cilium-envoy"),
    (&["certgen"], "certgen"),
    (&["hubble", "relay"], "hubble-relay"),
    (&["hubble", "ui", "frontend"], "hubble-ui"),
    (&["hubble", "ui", "backend"], "hubble-ui-backend"),
];

#[derive(Debug)]
struct Cilium {
    /// `vxlan` or `geneve`, which is also the module's name.
    tunnel: Option<&'static str>,
    replaces_proxy: bool,
    hubble: bool,
    hubble_ui: bool,
    hubble_metrics: Vec<String>,
    metrics: bool,
    wireguard: bool,
    l2_announcements: bool,
    bgp: bool,
    mtu: Option<u16>,
    values: Value,
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let (replaces_proxy, hubble_ui) = (flag(reader, REPLACEMENT), flag(reader, HUBBLE_UI));
    let hubble_metrics = reader.values(HUBBLE_METRICS, values::line);
    let (is_asked, is_implied) = (
        flag(reader, HUBBLE),
        hubble_ui || !hubble_metrics.is_empty(),
    );
    if is_implied && !is_asked && reader.node(HUBBLE).is_some() {
        let problem = Problem::new("`hubble_ui` and `hubble_metrics` need Hubble");
        reader.refuse(HUBBLE, problem.help("set it to true, or remove those"));
    }
    let l2_announcements = flag(reader, L2_ANNOUNCEMENTS);
    if l2_announcements && !replaces_proxy {
        let problem = Problem::new("works only where Cilium replaces kube-proxy");
        let help = format!("set `{REPLACEMENT}: true`");
        reader.refuse(L2_ANNOUNCEMENTS, problem.help(help));
    }
    Some(Arc::new(Cilium {
        replaces_proxy,
        hubble: is_asked || is_implied,
        hubble_ui,
        hubble_metrics,
        metrics: flag(reader, METRICS),
        wireguard: flag(reader, WIREGUARD),
        l2_announcements,
        bgp: flag(reader, BGP),
        mtu: mtu(reader, MTU),
        values: passed_on(reader, VALUES, OWNED),
        tunnel: reader.choice(ENCAPSULATION, &[Some("vxlan"), Some("geneve"), None])?,
    }))
}

/// The taints that the chart's operator tolerates.
const OPERATOR_TOLERATES: [&str; 3] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/not-ready",
];

/// Two replicas never share a node, and one that finds none would keep the chart from being ready.
fn operator(nodes: &[&Machine]) -> Value {
    let repels = |taint: &&Taint| {
        taint.effect != "PreferNoSchedule" && !OPERATOR_TOLERATES.contains(&taint.key.as_str())
    };
    let open = (nodes.iter()).filter(|node| node.taints.iter().filter(repels).count() == 0);
    let mut operator = json!({"rollOutPods": true, "replicas": open.clone().count().clamp(1, 2)});
    if open.count() == 0 {
        // By key, since an operator that tolerates everything returns to a drained node.
        let taints = nodes.iter().flat_map(|node| &node.taints);
        let keys = BTreeSet::from_iter(
            taints
                .map(|taint| taint.key.as_str())
                .chain(OPERATOR_TOLERATES),
        );
        let toleration = |key| json!({"key": key, "operator": "Exists"});
        operator["tolerations"] = keys.into_iter().map(toleration).collect();
    }
    operator
}

impl Cilium {
    fn routing(&self, cluster: &Cluster) -> Value {
        let network = &cluster.network;
        match self.tunnel {
            Some(tunnel) => json!({"routingMode": "tunnel", "tunnelProtocol": tunnel}),
            None => json!({
                "routingMode": "native",
                "autoDirectNodeRoutes": true,
                "directRoutingSkipUnreachable": self.bgp,
                "ipv4NativeRoutingCIDR": network.pods,
                "ipv6NativeRoutingCIDR": network.ipv6.map(|ipv6| ipv6.pods.to_string()).unwrap_or_default(),
            }),
        }
    }

    fn hubble(&self, cluster: &Cluster) -> Value {
        let mut hubble = json!({
            "enabled": self.hubble,
            "relay": {"enabled": self.hubble, "rollOutPods": true},
            "ui": {"enabled": self.hubble_ui, "rollOutPods": true},
            "peerService": {"clusterDomain": cluster.network.dns_domain},
            // The certificates that Helm would make last a year, and nothing renews them.
            "tls": {"auto": {"method": "cronJob"}},
        });
        if !self.hubble_metrics.is_empty() {
            let metrics = json!({"metrics": {"enabled": self.hubble_metrics}});
            merge(&mut hubble, &metrics);
        }
        hubble
    }

    fn chart_values(&self, facts: &Facts) -> Value {
        let cluster = facts.cluster;
        let has_ipv6 = cluster.network.ipv6.is_some();
        let mut all = json!({
            "ipam": {"mode": "kubernetes"},
            "k8s": {"requireIPv4PodCIDR": true, "requireIPv6PodCIDR": has_ipv6},
            "ipv6": {"enabled": has_ipv6},
            "kubeProxyReplacement": self.replaces_proxy,
            "MTU": self.mtu.unwrap_or(0),
            "encryption": {"enabled": self.wireguard, "type": "wireguard"},
            "l2announcements": {"enabled": self.l2_announcements},
            "bgpControlPlane": {"enabled": self.bgp},
            "prometheus": {"enabled": self.metrics},
            "hubble": self.hubble(cluster),
            "rollOutCiliumPods": true,
            "envoy": {"rollOutPods": true},
            "operator": operator(&facts.nodes),
        });
        merge(&mut all, &self.routing(cluster));
        if !self.replaces_proxy && self.values.pointer("/cni/chainingTarget").is_none() {
            // Only the replacement serves `hostPort` itself. The chart takes any chaining for a
            // reason to switch the DNS proxy's usual mode off.
            let ports = json!({"cni": {"chainingMode": "portmap"}, "dnsProxy": {"enableTransparentMode": true}});
            merge(&mut all, &ports);
        }
        if cluster.options::<super::multus::Multus>().is_some() {
            // Otherwise the agent moves Multus' configuration away.
            merge(&mut all, &json!({"cni": {"exclusive": false}}));
        }
        if !facts.nodes.iter().any(|node| node.worker) {
            let pod = json!({"tolerations": [node::control_plane_taint()]});
            merge(
                &mut all,
                &json!({"certgen": pod, "hubble": {"relay": pod, "ui": pod}}),
            );
        }
        if let Some((host, port)) = api_without_service(cluster) {
            let api = json!({"k8sServiceHost": host, "k8sServicePort": port});
            merge(&mut all, &api);
        }
        for (path, name) in IMAGES.iter().filter(|_| cluster.image_registry.is_some()) {
            // Most ways of copying an image to another registry change its digest.
            let repository = facts.image(&format!("quay.io/cilium/{name}"));
            let image = json!({"image": {"repository": repository, "useDigest": false}});
            let nested = path.iter().rfold(image, |inner, key| json!({*key: inner}));
            merge(&mut all, &nested);
        }
        merge(&mut all, &self.values);
        all
    }
}

impl Options for Cilium {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let serves_gateways = self.values.pointer("/gatewayAPI/enabled") == Some(&json!(true));
        if let Some(least) =
            rules::gateway_api_for_cilium(facts.version).filter(|_| serves_gateways)
        {
            let user = format!("the Gateway controller of Cilium {}", facts.version);
            gateway_api::demand(facts, &least, &user)?;
        }
        Ok(Addon {
            needs: gateway_api::if_enabled(facts.cluster),
            namespace: Some("kube-system".to_owned()),
            sources: vec![chart("https://helm.cilium.io", "cilium")],
            values: into_vars(self.chart_values(facts)),
            ..Addon::default()
        })
    }

    fn host_needs(&self, _: &Cluster, _: &Machine) -> HostNeeds {
        let ports = [
            (true, tcp(4240, "Cilium's health check")),
            (true, tcp(9879, "Cilium's agent")),
            (true, tcp(9878, "Cilium's Envoy")),
            (true, tcp(9964, "Cilium's Envoy")),
            (true, tcp(9234, "Cilium's operator")),
            (true, tcp(9963, "Cilium's operator")),
            (self.tunnel == Some("vxlan"), udp(8472, "Cilium's VXLAN")),
            (self.tunnel == Some("geneve"), udp(6081, "Cilium's Geneve")),
            (self.wireguard, udp(51871, "Cilium's WireGuard")),
            (self.metrics, tcp(9962, "Cilium's metrics")),
            (self.hubble, tcp(4244, "Hubble")),
            (
                !self.hubble_metrics.is_empty(),
                tcp(9965, "Hubble's metrics"),
            ),
        ];
        let wireguard = self.wireguard.then_some("wireguard");
        HostNeeds {
            modules: self.tunnel.into_iter().chain(wireguard).collect(),
            ports: chosen(ports),
            ..HostNeeds::default()
        }
    }

    fn fixed(&self) -> Vec<(&'static str, String)> {
        vec![(ENCAPSULATION, self.tunnel.unwrap_or("none").to_owned())]
    }
}
