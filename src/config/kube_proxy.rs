//! `network.proxy.config`.

use serde_json::Value;

use super::fields::{Fields, LOGGING, Type};
use super::reader::Reader;
use crate::ansible::inventory::Vars;
use crate::base::problem::Problem;

const PATH: &str = "network.proxy.config";

/// From `config/v1alpha1/types.go` in k8s.io/kube-proxy, without the fields for Windows.
const KNOWN: &[(Type, &str)] = &[
    (
        Type::Map,
        "clientConnection conntrack detectLocal iptables ipvs nftables",
    ),
    (Type::BooleanMap, "featureGates"),
    (Type::List, "nodePortAddresses ipvs.excludeCIDRs"),
    (Type::Number, "clientConnection.qps"),
    (
        Type::Boolean,
        "bindAddressHardFail enableProfiling conntrack.tcpBeLiberal iptables.localhostNodePorts \
         iptables.masqueradeAll nftables.masqueradeAll",
    ),
    (
        Type::Integer,
        "oomScoreAdj clientConnection.burst conntrack.maxPerCore conntrack.min \
         iptables.masqueradeBit nftables.masqueradeBit",
    ),
    (
        Type::Text,
        "bindAddress detectLocalMode healthzBindAddress metricsBindAddress portRange \
         showHiddenMetricsForVersion clientConnection.acceptContentTypes \
         clientConnection.contentType detectLocal.bridgeInterface \
         detectLocal.interfaceNamePrefix ipvs.scheduler",
    ),
    (
        Type::Duration,
        "configSyncPeriod conntrack.tcpCloseWaitTimeout conntrack.tcpEstablishedTimeout \
         conntrack.udpStreamTimeout conntrack.udpTimeout iptables.minSyncPeriod \
         iptables.syncPeriod ipvs.minSyncPeriod ipvs.syncPeriod ipvs.tcpFinTimeout \
         ipvs.tcpTimeout ipvs.udpTimeout nftables.minSyncPeriod nftables.syncPeriod",
    ),
];

const FIELDS: Fields = Fields {
    component: "kube-proxy",
    kind: "KubeProxyConfiguration v1alpha1",
    known: &[KNOWN, LOGGING],
    owned: &[
        ("apiVersion", "remove it: list only the settings"),
        ("kind", "remove it: list only the settings"),
        ("mode", "set `network.proxy.mode` instead"),
        ("ipvs.strictARP", "set `network.proxy.strict_arp` instead"),
        ("clusterCIDR", "set `network.pods` instead"),
        ("hostnameOverride", "remove it: it is each node's name"),
        (
            "clientConnection.kubeconfig",
            "remove it: it follows from `kubernetes.api.endpoint`",
        ),
    ],
};

/// Where the readiness probe finds it.
const PROBED: [&str; 4] = ["0.0.0.0", "0.0.0.0:10256", "::", "[::]:10256"];

fn workable(name: &str, value: Value) -> Result<Value, Problem> {
    match name == "healthzBindAddress" && PROBED.iter().all(|address| value != *address) {
        true => Err(problem!("`{name}` cannot be {value}")
            .help("remove it: the readiness probe uses each node's address and the usual port")),
        false => Ok(value),
    }
}

pub(super) fn read(reader: &Reader, mode: &str) -> Vars {
    let mut config = Vars::new();
    for (name, at, node) in reader.entries(PATH) {
        let checked = FIELDS.check(name, &node.to_value(), &node.to_text_value());
        let Some(value) = reader.accept(PATH, at, checked.and_then(|it| workable(name, it))) else {
            continue;
        };
        // IPVS takes its masquerading from the section `iptables`.
        let is_idle = match name {
            "ipvs" | "nftables" => mode != name,
            "iptables" => !matches!(mode, "iptables" | "ipvs"),
            _ => mode == "none",
        };
        if is_idle {
            let problem = problem!(at, "{PATH}: `{name}` has no effect in the mode `{mode}`");
            let help = "remove it, or change `network.proxy.mode`";
            reader.findings.warn(problem.help(help));
        }
        config.insert(name.into(), value);
    }
    config
}
