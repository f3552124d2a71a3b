//! The patches to Calico's manifest, and the objects that go with it.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Calico, Encapsulation};
use crate::addons::catalogue::cni::api_without_service;
use crate::addons::object::ADOPT;
use crate::artifacts::release::rules;
use crate::base::json::merge;
use crate::config::{Cluster, ProxyMode};

/// Calico's default, which gives a block 64 addresses as in IPv4.
const IPV6_BLOCK_SIZE: u8 = 122;

/// One of Calico's own objects, in the form in which Calico stores it.
pub(super) fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "crd.projectcalico.org/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The object `default` of a kind. calico-node makes one if it starts first, as after a killed run.
pub(super) fn default_resource(kind: &str, spec: Value) -> Value {
    let mut object = resource(kind, "default", spec);
    merge(
        &mut object,
        &json!({"metadata": {"annotations": {ADOPT: "true"}}}),
    );
    object
}

fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

/// Calico's address manager hands out IPv6 only if the CNI file asks for it.
fn dual_stack_cni() -> String {
    let calico = json!({
        "type": "calico",
        "datastore_type": "kubernetes",
        "nodename": "__KUBERNETES_NODE_NAME__",
        "kubernetes": {"kubeconfig": "__KUBECONFIG_FILEPATH__"},
        "mtu": "__CNI_MTU__",
        "ipam": {"type": "calico-ipam", "assign_ipv4": "true", "assign_ipv6": "true"},
        "policy": {"type": "k8s"},
        "log_level": "info",
        "log_file_path": "/var/log/calico/cni/cni.log",
    });
    let portmap = json!({"type": "portmap", "snat": true, "capabilities": {"portMappings": true}});
    let list =
        json!({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": [calico, portmap]});
    // The installer puts a number in this one's place.
    list.to_string().replace("\"__CNI_MTU__\"", "__CNI_MTU__")
}

impl Calico {
    fn pool(&self, name: &str, cidr: IpNet, block_size: u8) -> Value {
        let mode = |of| match (self.encapsulation == of, self.cross_subnet) {
            (false, _) => "Never",
            (true, false) => "Always",
            (true, true) => "CrossSubnet",
        };
        // Calico's own clients fill in the last two, and nothing does so for a stored object.
        let spec = json!({
            "cidr": cidr,
            "blockSize": block_size,
            "vxlanMode": mode(Encapsulation::Vxlan),
            "ipipMode": mode(Encapsulation::Ipip),
            "natOutgoing": self.nat_outgoing,
            "nodeSelector": "all()",
            "allowedUses": ["Workload", "Tunnel"],
        });
        resource("IPPool", name, spec)
    }

    pub(super) fn resources(&self, cluster: &Cluster) -> Vec<Value> {
        let network = &cluster.network;
        let mut all = vec![self.pool("default-ipv4-ippool", network.pods, self.block_size)];
        let ipv6 = network.ipv6.iter();
        all.extend(ipv6.map(|v6| self.pool("default-ipv6-ippool", v6.pods, IPV6_BLOCK_SIZE)));

        // Felix's rules must be in the same firewall as kube-proxy's.
        let is_nftables = network.proxy.mode == ProxyMode::Nftables;
        let mut felix = json!({
            "nftablesMode": if is_nftables { "Enabled" } else { "Disabled" },
            "bpfEnabled": self.ebpf,
            "wireguardEnabled": self.wireguard,
            "wireguardEnabledV6": self.wireguard && network.ipv6.is_some(),
            "prometheusMetricsEnabled": self.metrics,
            // calico-node would add these two, and drop the object's labels and annotations.
            "reportingInterval": "0s",
            "logSeverityScreen": "Info",
        });
        merge(&mut felix, &self.felix);
        all.push(default_resource("FelixConfiguration", felix));

        all.extend(api_without_service(cluster).map(|(host, port)| json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "kubernetes-services-endpoint", "namespace": "kube-system"},
            "data": {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port.to_string()},
        })));
        all.extend(self.typha_metrics_port.map(|port| json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "calico-typha-metrics", "namespace": "kube-system", "labels": {"k8s-app": "calico-typha"}},
            "spec": {
                "clusterIP": "None",
                "selector": {"k8s-app": "calico-typha"},
                "ports": [{"name": "metrics", "port": port, "protocol": "TCP"}],
            },
        })));
        all
    }

    fn node_container(&self, cluster: &Cluster, version: &str) -> Value {
        // The pools are ours, since calico-node would make them once and never change them.
        let mut environment = vec![
            variable("NO_DEFAULT_POOLS", "true"),
            variable("IP_AUTODETECTION_METHOD", &self.detection),
        ];
        if cluster.network.ipv6.is_some() {
            environment.extend([
                variable("IP6", "autodetect"),
                variable("IP6_AUTODETECTION_METHOD", &self.detection_ipv6),
                variable("FELIX_IPV6SUPPORT", "true"),
            ]);
        }
        let (binary, dashes) = match rules::calico_has_one_binary(version) {
            true => ("calico component node health", "--"),
            false => ("/bin/calico-node", "-"),
        };
        let probe = |state: &str| {
            let mut command = Vec::from_iter(binary.split(' ').map(str::to_owned));
            command.push(format!("{dashes}felix-{state}"));
            command.extend(
                self.runs_bgp(cluster)
                    .then(|| format!("{dashes}bird-{state}")),
            );
            json!({"exec": {"command": command}})
        };
        json!({
            "name": "calico-node",
            "env": environment,
            "livenessProbe": probe("live"),
            "readinessProbe": probe("ready"),
        })
    }

    pub(super) fn patches(
        &self,
        cluster: &Cluster,
        version: &str,
        typhas: Option<usize>,
    ) -> Vec<Value> {
        let backend = if self.runs_bgp(cluster) {
            "bird"
        } else {
            "vxlan"
        };
        let mtu = self.mtu.unwrap_or(0).to_string();
        let mut config = json!({"calico_backend": backend, "veth_mtu": mtu});
        if cluster.network.ipv6.is_some() {
            merge(
                &mut config,
                &json!({"cni_network_config": dual_stack_cni()}),
            );
        }
        // Pods read the ConfigMaps only when they start.
        let api = api_without_service(cluster).map(|(host, port)| format!("{host}:{port}"));
        let api = api.as_deref().unwrap_or("service");
        let restart = json!({"annotations": {"provision/settings": format!("backend={backend} mtu={mtu} api={api}")}});
        let skipped = variable("SKIP_CNI_BINARIES", "host-local,loopback,portmap");
        let mut all = vec![
            json!({"kind": "ConfigMap", "metadata": {"name": "calico-config"}, "data": config}),
            json!({"kind": "DaemonSet", "metadata": {"name": "calico-node"}, "spec": {"template": {
                "metadata": restart,
                "spec": {
                    "initContainers": [{"name": "install-cni", "env": [skipped]}],
                    "containers": [self.node_container(cluster, version)],
                },
            }}}),
        ];
        let Some(replicas) = typhas else {
            return all;
        };
        let mut typha = json!({"name": "calico-typha"});
        if let Some(port) = self.typha_metrics_port {
            let metrics = json!({
                "env": [
                    variable("TYPHA_PROMETHEUSMETRICSENABLED", "true"),
                    variable("TYPHA_PROMETHEUSMETRICSPORT", &port.to_string()),
                ],
                "ports": [{"name": "metrics", "containerPort": port, "protocol": "TCP"}],
            });
            merge(&mut typha, &metrics);
        }
        all.push(
            json!({"kind": "Deployment", "metadata": {"name": "calico-typha"}, "spec": {
                "replicas": replicas,
                "template": {"metadata": restart, "spec": {"containers": [typha]}},
            }}),
        );
        all
    }
}
