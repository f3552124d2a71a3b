//! Antrea: upstream's chart, after the manifest of its CRDs.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cni::{
    api_without_service, chart, chosen, flag, into_vars, mtu, passed_on, refuse_idle, tcp, udp,
    upstream,
};
use crate::base::json::merge;
use crate::base::problem::Problem;
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Map, Text};
use crate::config::keys::{Key, choice, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, addresses, values};

pub(crate) const ENTRY: Entry = Entry {
    name: "antrea",
    role: Role::Network,
    about: "Settings of Antrea.",
    version: "2.7.0",
    keys: KEYS,
    read,
};

const ENCAPSULATION: &str = "network.antrea.encapsulation";
const CROSS_SUBNET: &str = "network.antrea.cross_subnet";
const REPLACEMENT: &str = "network.antrea.kube_proxy_replacement";
const WIREGUARD: &str = "network.antrea.wireguard";
const MTU: &str = "network.antrea.mtu";
const INTERFACE: &str = "network.antrea.interface";
const VALUES: &str = "network.antrea.values";

#[rustfmt::skip]
const KEYS: &[Key] = &[
    key(ENCAPSULATION, choice(&["geneve", "vxlan", "none"], &[]), "How pod traffic travels. `none` needs a network that routes the pod CIDR.")
        .default("geneve").example("vxlan"),
    key(CROSS_SUBNET, Boolean, "Whether nodes on one subnet route without the tunnel: Antrea's `hybrid`.").default("false").example("true"),
    key(REPLACEMENT, Boolean, "Whether Antrea serves all Services, in place of kube-proxy.").default("false").example("true"),
    key(WIREGUARD, Boolean, "Whether pod traffic between nodes is encrypted.").default("false").example("true"),
    key(MTU, Integer, "The MTU of pods. Without it, Antrea works it out.").example("1400"),
    key(INTERFACE, Text, "The device that carries pod traffic. Without it, that of the node's address.").example("eth1"),
    key(VALUES, Map, "More values for the chart.").example("{nodePortLocal: {enable: true}}"),
];

const OWNED: &[(&str, &str)] = &[
    ("trafficEncapMode", ENCAPSULATION),
    ("tunnelType", ENCAPSULATION),
    ("antreaProxy.proxyAll", REPLACEMENT),
    ("nodeIPAM", "network.pods"),
];

#[derive(Debug)]
struct Antrea {
    /// `geneve` or `vxlan`, which is also the module's name.
    tunnel: Option<&'static str>,
    cross_subnet: bool,
    replaces_proxy: bool,
    wireguard: bool,
    mtu: Option<u16>,
    interface: Option<String>,
    values: Value,
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let tunnel = reader.choice(ENCAPSULATION, &[Some("geneve"), Some("vxlan"), None]);
    let (cross_subnet, wireguard) = (flag(reader, CROSS_SUBNET), flag(reader, WIREGUARD));
    if tunnel == Some(None) && cross_subnet {
        refuse_idle(reader, CROSS_SUBNET, "without encapsulation");
    }
    if wireguard && (tunnel == Some(None) || cross_subnet) {
        let problem = Problem::new("Antrea encrypts only if all traffic takes the tunnel");
        let help = "use `geneve` or `vxlan`, without `cross_subnet`";
        reader.refuse(WIREGUARD, problem.help(help));
    }
    Some(Arc::new(Antrea {
        cross_subnet,
        replaces_proxy: flag(reader, REPLACEMENT),
        wireguard,
        mtu: mtu(reader, MTU),
        interface: reader.value(INTERFACE, values::line),
        values: passed_on(reader, VALUES, OWNED),
        tunnel: tunnel?,
    }))
}

impl Antrea {
    fn chart_values(&self, facts: &Facts) -> Value {
        let (cluster, network) = (facts.cluster, &facts.cluster.network);
        let mode = match (self.tunnel, self.cross_subnet) {
            (None, _) => "noEncap",
            (Some(_), true) => "hybrid",
            (Some(_), false) => "encap",
        };
        let api = api_without_service(cluster);
        let api = api.map(|_| format!("https://{}", addresses::api_endpoint(cluster)));
        let image = |name| json!({"repository": facts.image(name)});
        let mut all = json!({
            "trafficEncapMode": mode,
            "tunnelType": self.tunnel.unwrap_or("geneve"),
            "trafficEncryptionMode": if self.wireguard { "wireGuard" } else { "none" },
            "serviceCIDR": network.services,
            "serviceCIDRv6": network.ipv6.map(|ipv6| ipv6.services.to_string()).unwrap_or_default(),
            "defaultMTU": self.mtu.unwrap_or(0),
            "transportInterface": self.interface.as_deref().unwrap_or_default(),
            "antreaProxy": {"proxyAll": self.replaces_proxy},
            "kubeAPIServerOverride": api.unwrap_or_default(),
            "cni": {"skipBinaries": ["loopback", "portmap"]},
            "agentImage": image("docker.io/antrea/antrea-agent-ubuntu"),
            "controllerImage": image("docker.io/antrea/antrea-controller-ubuntu"),
        });
        merge(&mut all, &self.values);
        all
    }
}

impl Options for Antrea {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let version = facts.version;
        let crds = format!(
            "https://github.com/antrea-io/antrea/releases/download/v{version}/antrea-crds.yml"
        );
        Ok(Addon {
            namespace: Some("kube-system".to_owned()),
            sources: vec![
                upstream(crds, version, &[]),
                chart("https://charts.antrea.io", "antrea"),
            ],
            values: into_vars(self.chart_values(facts)),
            ..Addon::default()
        })
    }

    fn host_needs(&self, _: &Cluster, _: &Machine) -> HostNeeds {
        let ports = [
            (true, tcp(10349, "Antrea's controller")),
            (true, tcp(10350, "Antrea's agent")),
            (true, tcp(10351, "Antrea's agent")),
            (true, udp(10351, "Antrea's agent")),
            (self.tunnel == Some("geneve"), udp(6081, "Antrea's Geneve")),
            (self.tunnel == Some("vxlan"), udp(4789, "Antrea's VXLAN")),
            (self.wireguard, udp(51820, "Antrea's WireGuard")),
        ];
        let mut modules = chosen([(true, "openvswitch"), (self.wireguard, "wireguard")]);
        modules.extend(self.tunnel);
        HostNeeds {
            modules,
            ports: chosen(ports),
            ..HostNeeds::default()
        }
    }

    fn fixed(&self) -> Vec<(&'static str, String)> {
        vec![
            (ENCAPSULATION, self.tunnel.unwrap_or("none").to_owned()),
            (CROSS_SUBNET, self.cross_subnet.to_string()),
        ]
    }
}
