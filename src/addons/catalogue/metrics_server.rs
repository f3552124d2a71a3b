//! metrics-server, which serves `kubectl top` and the autoscalers.

use std::sync::Arc;

use serde_json::json;

use super::parts::{self, flag};
use super::scheduling::{self, Scheduling};
use crate::base::problem::{Problem, Problems};
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Text, Texts};
use crate::config::keys::key;
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, kubelet_overrides, values};

const ADDRESS_TYPES: [&str; 5] = [
    "InternalIP",
    "ExternalIP",
    "Hostname",
    "InternalDNS",
    "ExternalDNS",
];
/// Firewalls let the control planes reach this port, since it is the kubelet's too.
const POD_PORT: u16 = 10250;
const HOST_PORT: u16 = 4443;

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "metrics-server",
    role: Role::Addon,
    about: "CPU and memory of nodes and pods, for `kubectl top` and the autoscalers.",
    version: "0.8.1",
    keys: &[
        key("addons.metrics-server.replicas", Integer, "How many pods.").default("1").example("2"),
        key("addons.metrics-server.verify_kubelets", Boolean, "Whether a kubelet's certificate must come from the cluster's CA.")
            .default("true").example("false"),
        key("addons.metrics-server.address_types", Texts, "Which of a node's addresses to try, in order. Without it, `InternalIP`.")
            .example("[InternalIP, Hostname]"),
        key("addons.metrics-server.resolution", Text, "How often kubelets are asked: 12s or more.").default("15s").example("60s"),
        key("addons.metrics-server.host_network", Boolean, "Whether it runs in the node's network, for control planes that cannot reach pods.")
            .default("false").example("true"),
        key("addons.metrics-server.port", Integer, "Its port. Without it 10250, or 4443 in the node's network.").example("8443"),
        parts::extra_args("addons.metrics-server.extra_args"),
        scheduling::node_selector("addons.metrics-server.node_selector"),
        scheduling::tolerations("addons.metrics-server.tolerations"),
    ],
    read,
};

#[derive(Debug)]
struct MetricsServer {
    replicas: u32,
    verify_kubelets: bool,
    address_types: Vec<String>,
    resolution: u64,
    host_network: bool,
    port: u16,
    extra_args: Vec<String>,
    scheduling: Scheduling,
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let replicas = reader.value("addons.metrics-server.replicas", |text| {
        values::integer(text, 1..=100)
    });
    // Nine tenths of it must cover the 10 s that a kubelet has to answer.
    let resolution = reader.value("addons.metrics-server.resolution", |text| {
        let seconds = Some(values::duration(text)?.as_secs()).filter(|seconds| *seconds >= 12);
        seconds.ok_or_else(|| values::refuse(text, "is too short").help("write 12s or more"))
    });
    let address_types = reader.values("addons.metrics-server.address_types", |text| {
        let is_known = ADDRESS_TYPES.contains(&text);
        let help = format!("list some of {}", ADDRESS_TYPES.join(", "));
        parts::valid(text, is_known, "is not a type of address", &help)
    });
    let host_network = flag(reader, "addons.metrics-server.host_network");
    let port = reader.value("addons.metrics-server.port", |text| {
        let taken = "is the kubelet's port in the node's network";
        match values::integer(text, 1024..=u16::MAX)? {
            POD_PORT if host_network => Err(values::refuse(text, taken).help("remove the key")),
            port => Ok(port),
        }
    });
    Some(Arc::new(MetricsServer {
        verify_kubelets: flag(reader, "addons.metrics-server.verify_kubelets"),
        address_types,
        host_network,
        port: port.unwrap_or(if host_network { HOST_PORT } else { POD_PORT }),
        extra_args: reader.values("addons.metrics-server.extra_args", values::line),
        scheduling: Scheduling::read(reader, "addons.metrics-server"),
        replicas: replicas?,
        resolution: resolution?,
    }))
}

impl Options for MetricsServer {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let address_types = match self.address_types.is_empty() {
            true => "InternalIP".to_owned(),
            false => self.address_types.join(","),
        };
        let mut arguments = vec![
            "--cert-dir=/tmp".to_owned(),
            format!("--secure-port={}", self.port),
            format!("--metric-resolution={}s", self.resolution),
            format!("--kubelet-preferred-address-types={address_types}"),
            "--kubelet-use-node-status-port".to_owned(),
        ];
        // Without this it trusts its service account's CA, which is the one that signs kubelets.
        arguments.extend((!self.verify_kubelets).then(|| "--kubelet-insecure-tls".to_owned()));
        arguments.extend(self.extra_args.iter().cloned());
        let values = json!({
            "image": format!("registry.k8s.io/metrics-server/metrics-server:v{}", facts.version),
            "arguments": arguments,
            "replicas": self.replicas,
            "port": self.port,
            "host_network": self.host_network,
            "scheduling": self.scheduling.fields(facts),
        });
        Ok(parts::templated(
            "addons/metrics-server/objects.yaml.j2",
            values,
        ))
    }

    fn check(&self, cluster: &Cluster) -> Problems {
        let signs_itself = |machine: &&Machine| {
            let kubelet = kubelet_overrides::users_kubelet(cluster, machine.name.as_str());
            machine.is_node()
                && kubelet.get("tlsCertFile").is_none()
                && !kubelet_overrides::signs_kubelet(cluster, machine.name.as_str())
        };
        let found = cluster.machines.iter().find(signs_itself);
        let problem = found.filter(|_| self.verify_kubelets).map(|machine| {
            let cause = format!(
                "metrics-server cannot verify the kubelet of `{}`, which signs its own certificate",
                machine.inventory_name
            );
            Problem::at(&cluster.location("addons.metrics-server"), cause).help(
                "remove the kubelet's `serverTLSBootstrap: false`, or set `verify_kubelets: false`",
            )
        });
        Problems(Vec::from_iter(problem))
    }

    fn host_needs(&self, _: &Cluster, _: &Machine) -> HostNeeds {
        HostNeeds {
            ports: parts::chosen([(self.host_network, parts::tcp(self.port, "metrics-server"))]),
            ..HostNeeds::default()
        }
    }
}
