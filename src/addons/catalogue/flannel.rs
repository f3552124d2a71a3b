//! flannel: upstream's manifest, with the cluster's CIDRs and each node's address.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cni::{api_without_service, chosen, flag, mtu, refuse_idle, tcp, udp, upstream};
use crate::base::json::merge;
use crate::base::problem::Problem;
use crate::config::addon::{Addon, Manifest};
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Text};
use crate::config::keys::{Key, choice, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, values};

pub(crate) const ENTRY: Entry = Entry {
    name: "flannel",
    role: Role::Network,
    about: "Settings of flannel.",
    version: "0.28.9",
    keys: KEYS,
    read,
};

const CHECKSUMS: &[(&str, &str)] = &[(
    "0.28.9",
    "e875824be2f552b45711dbda91af81b17eb961d00025d914d9fef18fad8f09c0",
)];

const BACKENDS: &[&str] = &["vxlan", "host-gw", "wireguard"];
const BACKEND: &str = "network.flannel.backend";
const PORT: &str = "network.flannel.port";
const VNI: &str = "network.flannel.vni";
const DIRECT_ROUTING: &str = "network.flannel.direct_routing";
const MTU: &str = "network.flannel.mtu";
const INTERFACE: &str = "network.flannel.interface";
const INTERFACE_REGEX: &str = "network.flannel.interface_regex";

#[rustfmt::skip]
const KEYS: &[Key] = &[
    key(BACKEND, choice(BACKENDS, &[]), "How pod traffic travels. `host-gw` needs all nodes on one subnet.")
        .default("vxlan").example("host-gw"),
    key(PORT, Integer, "The tunnel's UDP port, in place of 8472 for VXLAN or 51820 for WireGuard.").example("4789"),
    key(VNI, Integer, "The VXLAN network identifier.").default("1").example("4096"),
    key(DIRECT_ROUTING, Boolean, "With `vxlan`: whether nodes on one subnet route without the tunnel.").default("false").example("true"),
    key(MTU, Integer, "The MTU of the network under the tunnel. Without it, the device's.").example("1400"),
    key(INTERFACE, Text, "The device that carries pod traffic. Without it, that of the node's address.").example("eth1"),
    key(INTERFACE_REGEX, Text, "A pattern for that device's name or address.").example("'^ens'"),
];

#[derive(Debug)]
struct Flannel {
    /// One of [`BACKENDS`]. A tunnel's is also its module's name.
    backend: &'static str,
    port: u16,
    vni: u32,
    direct_routing: bool,
    mtu: Option<u16>,
    interface: Option<String>,
    interface_regex: Option<String>,
}

const WIREGUARD_IPV6_PORT: u16 = 51821;

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let (port, mtu) = (reader.value(PORT, values::port), mtu(reader, MTU));
    let vni = reader.value(VNI, |text| values::integer(text, 1..=0xff_ffff));
    let direct_routing = flag(reader, DIRECT_ROUTING);
    let interface = reader.value(INTERFACE, values::line);
    let interface_regex = reader.value(INTERFACE_REGEX, values::line);
    if interface.is_some() {
        refuse_idle(reader, INTERFACE_REGEX, "beside `interface`");
    }
    let backend = reader.choice(BACKEND, BACKENDS)?;
    let idle: &[&str] = match backend {
        "host-gw" => &[PORT, VNI, DIRECT_ROUTING, MTU],
        "wireguard" => &[VNI, DIRECT_ROUTING],
        _ => &[],
    };
    for path in idle {
        refuse_idle(reader, path, &format!("with `{backend}`"));
    }
    Some(Arc::new(Flannel {
        backend,
        port: port.unwrap_or(if backend == "wireguard" { 51820 } else { 8472 }),
        vni: vni?,
        direct_routing,
        mtu,
        interface,
        interface_regex,
    }))
}

impl Flannel {
    fn net_conf(&self, cluster: &Cluster) -> Value {
        let backend = match self.backend {
            "host-gw" => json!({}),
            "wireguard" => json!({"ListenPort": self.port}),
            _ => json!({"VNI": self.vni, "Port": self.port, "DirectRouting": self.direct_routing}),
        };
        let mut conf = json!({"Network": cluster.network.pods, "Backend": backend});
        merge(&mut conf, &json!({"Backend": {"Type": self.backend}}));
        if let Some(mtu) = self.mtu {
            merge(&mut conf, &json!({"Backend": {"MTU": mtu}}));
        }
        if let Some(cidrs) = cluster.network.ipv6 {
            let ipv6 = json!({"EnableIPv6": true, "IPv6Network": cidrs.pods});
            merge(&mut conf, &ipv6);
        }
        conf
    }

    fn environment(&self, cluster: &Cluster) -> Vec<Value> {
        // flannel's own choice is the device of the default route, which may be another network's.
        let mut all = vec![match (&self.interface, &self.interface_regex) {
            (Some(name), _) => json!({"name": "FLANNELD_IFACE", "value": name}),
            (None, Some(pattern)) => json!({"name": "FLANNELD_IFACE_REGEX", "value": pattern}),
            (None, None) => {
                json!({"name": "FLANNELD_IFACE", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}})
            }
        }];
        if let Some((host, port)) = api_without_service(cluster) {
            all.push(json!({"name": "KUBERNETES_SERVICE_HOST", "value": host}));
            all.push(json!({"name": "KUBERNETES_SERVICE_PORT", "value": port.to_string()}));
        }
        all
    }
}

impl Options for Flannel {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let version = facts.version;
        let url = format!(
            "https://raw.githubusercontent.com/flannel-io/flannel/v{version}/Documentation/kube-flannel.yml"
        );
        let conf = self.net_conf(facts.cluster).to_string();
        let patches = [
            json!({"kind": "ConfigMap", "metadata": {"name": "kube-flannel-cfg"}, "data": {"net-conf.json": conf}}),
            json!({"kind": "DaemonSet", "metadata": {"name": "kube-flannel-ds"}, "spec": {"template": {
                // flannel reads its file only when it starts.
                "metadata": {"annotations": {"provision/net-conf": conf}},
                "spec": {
                    "tolerations": [{"operator": "Exists"}],
                    "containers": [{"name": "kube-flannel", "env": self.environment(facts.cluster)}],
                },
            }}}),
        ];
        Ok(Addon {
            sources: vec![upstream(url, version, CHECKSUMS)],
            patches: patches.map(Manifest::Value).into(),
            ..Addon::default()
        })
    }

    fn host_needs(&self, cluster: &Cluster, _: &Machine) -> HostNeeds {
        let has_tunnel = self.backend != "host-gw";
        let has_second = self.backend == "wireguard" && cluster.network.ipv6.is_some();
        HostNeeds {
            modules: chosen([(has_tunnel, self.backend)]),
            ports: chosen([
                (true, tcp(8081, "flannel's health check")),
                (has_tunnel, udp(self.port, "flannel's tunnel")),
                (has_second, udp(WIREGUARD_IPV6_PORT, "flannel's tunnel")),
            ]),
            ..HostNeeds::default()
        }
    }

    fn fixed(&self) -> Vec<(&'static str, String)> {
        vec![
            (BACKEND, self.backend.to_owned()),
            (PORT, self.port.to_string()),
            (VNI, self.vni.to_string()),
        ]
    }
}
