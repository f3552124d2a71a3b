//! CIDRs and the CNI plugins.

use serde_json::{Value, json};

use super::draft::Form::{Flag, List, Number, Same};
use super::draft::{Draft, Row};
use super::variables::{is_empty, items, renamed};
use crate::ansible::template::text_of;

/// In place of Kubespray's default /112, which has no /64 for each node.
const PODS_IPV6: &str = "fd85:ee78:d8a6:8700::/56";

#[rustfmt::skip]
const CALICO: &[Row] = &[
    ("calico_pool_blocksize", "block_size", Number),
    ("nat_outgoing", "nat_outgoing", Flag),
    ("calico_mtu", "mtu", Number),
    ("calico_veth_mtu", "mtu", Number),
    ("calico_ip_auto_method", "address_detection", Same),
    ("calico_wireguard_enabled", "wireguard", Flag),
    ("calico_bpf_enabled", "ebpf", Flag),
    ("calico_felix_prometheusmetricsenabled", "metrics", Flag),
    ("calico_felix_log_severity_screen", "felix.logSeverityScreen", Same),
    ("calico_felix_chaininsertmode", "felix.chainInsertMode", Same),
    ("calico_feature_detect_override", "felix.featureDetectOverride", Same),
    ("calico_vxlan_vni", "felix.vxlanVNI", Number),
    ("calico_vxlan_port", "felix.vxlanPort", Number),
    ("typha_enabled", "typha.enabled", Flag),
];

#[rustfmt::skip]
const TYPHA: &[Row] = &[
    ("typha_replicas", "replicas", Number),
    ("typha_prometheusmetricsenabled", "metrics", Flag),
    ("typha_prometheusmetricsport", "metrics_port", Number),
];

#[rustfmt::skip]
const BGP: &[Row] = &[
    ("global_as_num", "as_number", Number),
    ("calico_advertise_cluster_ips", "advertise_cluster_ips", Flag),
    ("calico_advertise_service_external_ips", "advertise_external_ips", List),
    ("calico_advertise_service_loadbalancer_ips", "advertise_load_balancer_ips", List),
];

#[rustfmt::skip]
const CILIUM: &[Row] = &[
    ("cilium_enable_hubble", "hubble", Flag),
    ("cilium_enable_prometheus", "metrics", Flag),
    ("cilium_l2announcements", "l2_announcements", Flag),
    ("cilium_enable_bgp_control_plane", "bgp", Flag),
    ("cilium_mtu", "mtu", Number),
    ("cilium_debug", "values.debug.enabled", Flag),
    ("cilium_loadbalancer_mode", "values.loadBalancer.mode", Same),
    ("cilium_enable_bandwidth_manager", "values.bandwidthManager.enabled", Flag),
    ("cilium_enable_bandwidth_manager_bbr", "values.bandwidthManager.bbr", Flag),
    ("cilium_enable_bpf_masquerade", "values.bpf.masquerade", Flag),
    ("cilium_enable_ipv4_masquerade", "values.enableIPv4Masquerade", Flag),
    ("cilium_enable_ipv6_masquerade", "values.enableIPv6Masquerade", Flag),
    ("cilium_enable_host_firewall", "values.hostFirewall.enabled", Flag),
    ("cilium_policy_audit_mode", "values.policyAuditMode", Flag),
    ("cilium_gateway_api_enabled", "values.gatewayAPI.enabled", Flag),
    ("cilium_cni_exclusive", "values.cni.exclusive", Flag),
    ("cilium_operator_replicas", "values.operator.replicas", Number),
    ("cilium_cluster_id", "values.cluster.id", Number),
    ("cilium_cluster_name", "values.cluster.name", Same),
    ("cilium_extra_values", "values", Same),
];

#[rustfmt::skip]
const FLANNEL: &[Row] = &[
    ("flannel_backend_type", "backend", Same),
    ("flannel_vxlan_vni", "vni", Number),
    ("flannel_vxlan_port", "port", Number),
    ("flannel_vxlan_direct_routing", "direct_routing", Flag),
    ("flannel_interface", "interface", Same),
    ("flannel_interface_regexp", "interface_regex", Same),
];

pub(super) fn translate(draft: &mut Draft) {
    const PLUGIN: &str = "kube_network_plugin";
    let chosen = draft.text(PLUGIN);
    let is_known = ["calico", "cilium", "flannel"].contains(&chosen.as_str());
    let plugin = if is_known { chosen.as_str() } else { "none" };
    draft.set_public(&[PLUGIN], "network.plugin", plugin.into());
    let is_dual = cidrs(draft);
    let replaces_proxy = match chosen.as_str() {
        "calico" => calico(draft, is_dual),
        "cilium" => cilium(draft),
        "flannel" => {
            draft.carry("network.flannel", FLANNEL);
            false
        }
        "none" | "cni" => false,
        other => {
            let note = format!(
                "provision has no `{other}`, so the file says `none`: bring it as an addon with \
                 `before_nodes: true`, or choose calico, cilium, flannel, antrea or bridge"
            );
            draft.refuse(PLUGIN, &note);
            false
        }
    };
    super::kube_proxy::translate(draft, replaces_proxy);
}

/// Gives whether the cluster is dual stack.
fn cidrs(draft: &mut Draft) -> bool {
    const SWITCHES: [&str; 2] = ["ipv6_stack", "enable_dual_stack_networks"];
    const PODS: &str = "kube_pods_subnet_ipv6";
    const SERVICES: &str = "kube_service_addresses_ipv6";
    for (name, key) in [
        ("kube_pods_subnet", "network.pods"),
        ("kube_service_addresses", "network.services"),
        ("kube_network_node_prefix", "network.node_prefix"),
    ] {
        if let Some(value) = draft.changed(name) {
            draft.set_public(&[name], key, value);
        }
    }
    if !draft.is_on("ipv6_stack") {
        for name in [
            PODS,
            SERVICES,
            "kube_network_node_prefix_ipv6",
            "calico_ip6_auto_method",
        ] {
            draft.unneeded(name, "it has no effect without dual stack");
        }
        return false;
    }
    let services = draft.get(SERVICES);
    for names in [&SWITCHES[..], &[SERVICES]] {
        draft.set_public(names, "network.services_ipv6", services.clone());
    }
    let pods = draft.changed(PODS);
    if pods.is_none() {
        draft.refuse(
            PODS,
            "each node needs a /64, so a larger private CIDR stands in",
        );
    }
    draft.set_public(
        &[PODS],
        "network.pods_ipv6",
        pods.unwrap_or(json!(PODS_IPV6)),
    );
    true
}

/// Gives whether it takes kube-proxy's place.
fn calico(draft: &mut Draft, is_dual: bool) -> bool {
    const SECTION: &str = "network.calico";
    let names = [
        "calico_vxlan_mode",
        "calico_ipip_mode",
        "calico_network_backend",
    ];
    let [vxlan, ipip, backend] = names.map(|name| draft.text(name));
    // Before VXLAN became the default, setting IPIP alone was enough.
    let (encapsulation, mode) = match (vxlan.as_str(), ipip.as_str()) {
        ("Never", "Never") => ("none", &vxlan),
        (_, "Never") => ("vxlan", &vxlan),
        _ => ("ipip", &ipip),
    };
    if names.iter().any(|name| draft.changed(name).is_some()) {
        draft.set_public(&names, "network.calico.encapsulation", encapsulation.into());
    }
    if mode == "CrossSubnet" {
        draft.set_public(&names, "network.calico.cross_subnet", true.into());
    }
    draft.carry(SECTION, CALICO);
    if is_dual {
        draft.carry(
            SECTION,
            &[("calico_ip6_auto_method", "address_detection_ipv6", Same)],
        );
    }
    if draft.is_on("typha_enabled") {
        draft.carry("network.calico.typha", TYPHA);
    }
    if !is_empty(&draft.get("calico_pool_cidr")) && draft.changed("calico_pool_cidr").is_some() {
        draft.refuse("calico_pool_cidr", "the pool is all of `network.pods`");
    }
    if backend == "bird" || encapsulation != "vxlan" {
        bgp(draft);
    } else {
        let names = BGP
            .iter()
            .map(|row| row.0)
            .chain(["peers", "peer_with_router"]);
        names.for_each(|name| draft.unneeded(name, "Calico's `vxlan` backend runs no BGP"));
    }
    draft.is_on("calico_bpf_enabled")
}

fn bgp(draft: &mut Draft) {
    draft.carry("network.calico.bgp", BGP);
    if !draft.is_on("peer_with_router") {
        return draft.unneeded("peers", "it has no effect without `peer_with_router`");
    }
    let peers = items(&draft.get("peers"));
    let peer = |peer| {
        Value::from(renamed(
            peer,
            &[("router_id", "address"), ("as", "as_number")],
        ))
    };
    let names = ["peer_with_router", "peers"];
    draft.set(
        &names,
        "network.calico.bgp.peers",
        peers.iter().map(peer).collect(),
    );
    // Kubespray ends the mesh as soon as there are routers to peer with.
    draft.set(
        &["peer_with_router"],
        "network.calico.bgp.mesh",
        false.into(),
    );
    let fields = peers
        .iter()
        .filter_map(Value::as_object)
        .flat_map(|peer| peer.keys());
    for field in fields.filter(|field| !["router_id", "as", "scope"].contains(&field.as_str())) {
        let note = format!("a peer's `{field}` is left out: add a BGPPeer as an addon");
        draft.refuse("peers", &note);
    }
}

/// Gives whether it takes kube-proxy's place.
fn cilium(draft: &mut Draft) -> bool {
    const REPLACEMENT: &str = "cilium_kube_proxy_replacement";
    const ENCRYPTION: [&str; 2] = ["cilium_encryption_enabled", "cilium_encryption_type"];
    const METRICS: [&str; 2] = ["cilium_enable_hubble_metrics", "cilium_hubble_metrics"];
    const HUBBLE: [&str; 2] = ["cilium_enable_hubble", "cilium_enable_hubble_ui"];
    let key = |name: &str| format!("network.cilium.{name}");
    if let Some(mode) = draft.changed("cilium_tunnel_mode") {
        let mode = text_of(&mode).replace("disabled", "none");
        draft.set_public(&["cilium_tunnel_mode"], &key("encapsulation"), mode.into());
    }
    let replaces = draft.is_on(REPLACEMENT) || draft.text(REPLACEMENT) == "strict";
    if replaces {
        draft.set(&[REPLACEMENT], &key("kube_proxy_replacement"), true.into());
    }
    draft.carry("network.cilium", CILIUM);
    if HUBBLE.iter().all(|name| draft.is_on(name)) {
        draft.set(&HUBBLE, &key("hubble_ui"), true.into());
    } else if draft.changed("cilium_enable_hubble_ui") == Some(json!(false)) {
        draft.set(&["cilium_enable_hubble_ui"], &key("hubble_ui"), Value::Null);
    }
    if draft.is_on("cilium_enable_hubble")
        && let Some(metrics) = draft.changed("cilium_hubble_metrics")
    {
        draft.set(&METRICS, &key("hubble_metrics"), List.apply(metrics));
    }
    if draft.is_on("cilium_encryption_enabled") {
        match draft.text("cilium_encryption_type") == "wireguard" {
            true => draft.set(&ENCRYPTION, &key("wireguard"), true.into()),
            false => draft.refuse(
                "cilium_encryption_enabled",
                "IPsec is left out, so traffic is NOT encrypted: set `network.cilium.wireguard`",
            ),
        }
    }
    replaces
}
