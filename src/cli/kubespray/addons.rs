//! Kubespray's addons that the catalogue has.

use serde_json::{Value, json};

use super::draft::Form::{Flag, List, Negated, Number, Same};
use super::draft::{Draft, Row, password_variable};
use super::metallb;
use super::variables::{is_empty, items, renamed};
use crate::ansible::template::text_of;

/// The variable that switches it on, its name here, and its options.
#[rustfmt::skip]
const ADDONS: &[(&str, &str, &[Row])] = &[
    ("enable_nodelocaldns", "node-local-dns", &[
        ("nodelocaldns_ip", "address", Same),
        ("nodelocaldns_health_port", "health_port", Number),
        ("nodelocaldns_prometheus_port", "metrics_port", Number),
    ]),
    ("metrics_server_enabled", "metrics-server", &[
        ("metrics_server_replicas", "replicas", Number),
        ("metrics_server_kubelet_insecure_tls", "verify_kubelets", Negated),
        ("metrics_server_kubelet_preferred_address_types", "address_types", List),
        ("metrics_server_metric_resolution", "resolution", Same),
        ("metrics_server_host_network", "host_network", Flag),
        ("metrics_server_container_port", "port", Number),
        ("metrics_server_nodeselector", "node_selector", Same),
        ("metrics_server_extra_tolerations", "tolerations", Same),
    ]),
    ("cert_manager_enabled", "cert-manager", &[
        ("cert_manager_leader_election_namespace", "leader_election_namespace", Same),
        ("cert_manager_dns_policy", "dns_policy", Same),
        ("cert_manager_dns_config", "dns_config", Same),
        ("cert_manager_controller_extra_args", "extra_args", Same),
        ("cert_manager_http_proxy", "http_proxy", Same),
        ("cert_manager_https_proxy", "https_proxy", Same),
        ("cert_manager_no_proxy", "no_proxy", List),
        ("cert_manager_nodeselector", "node_selector", Same),
        ("cert_manager_tolerations", "tolerations", Same),
    ]),
    ("local_path_provisioner_enabled", "local-path", &[
        ("local_path_provisioner_claim_root", "path", Same),
        ("local_path_provisioner_storage_class", "storage_class", Same),
        ("local_path_provisioner_is_default_storageclass", "default_class", Flag),
        ("local_path_provisioner_reclaim_policy", "reclaim_policy", Same),
        ("local_path_provisioner_namespace", "namespace", Same),
        ("local_path_provisioner_debug", "debug", Flag),
    ]),
    ("metallb_enabled", "metallb", &[
        ("metallb_log_level", "log_level", Same),
        ("metallb_loadbalancer_class", "load_balancer_class", Same),
        ("metallb_speaker_enabled", "speaker.enabled", Flag),
        ("metallb_speaker_nodeselector", "speaker.node_selector", Same),
        ("metallb_speaker_tolerations", "speaker.tolerations", Same),
        ("metallb_controller_nodeselector", "controller.node_selector", Same),
        ("metallb_controller_tolerations", "controller.tolerations", Same),
    ]),
    ("gateway_api_enabled", "gateway-api", &[("gateway_api_channel", "channel", Same)]),
    ("ingress_nginx_enabled", "traefik", &[
        ("ingress_nginx_insecure_port", "http_port", Number),
        ("ingress_nginx_secure_port", "https_port", Number),
        ("ingress_nginx_service_type", "service_type", Same),
        ("ingress_nginx_nodeselector", "node_selector", Same),
        ("ingress_nginx_tolerations", "tolerations", Same),
    ]),
    ("kube_network_plugin_multus", "multus", &[]),
    ("helm_enabled", "helm", &[]),
    ("krew_enabled", "krew", &[]),
];

pub(super) fn translate(draft: &mut Draft) {
    for &(switch, addon, rows) in ADDONS {
        let section = format!("addons.{addon}");
        if draft.is_on(switch) {
            draft.set_public(&[switch], &section, json!({}));
            draft.carry(&section, rows);
        } else if draft.changed(switch).is_some() {
            draft.set_public(&[switch], &section, Value::Null);
        }
    }
    if draft.is_on("enable_nodelocaldns") {
        zones(draft);
    }
    if draft.is_on("ingress_nginx_enabled") {
        let class = ("ingress_nginx_class", "nginx_class", Same);
        draft.keep("addons.traefik", &[class]);
        let note = "ingress-nginx is retired, and Traefik takes its place: it serves the same \
                    IngressClass, and most of its annotations. Check yours against Traefik's list";
        draft.note("ingress_nginx_enabled", note);
    }
    // Unset, it is not needed: here the cluster signs the kubelets' certificates.
    let insecure = "metrics_server_kubelet_insecure_tls";
    if draft.is_on("metrics_server_enabled") && draft.is_set(insecure) && draft.is_on(insecure) {
        draft.set(
            &[insecure],
            "addons.metrics-server.verify_kubelets",
            false.into(),
        );
        draft.note(
            insecure,
            "the key can go, since the cluster signs the kubelets' certificates",
        );
    }
    if draft.is_on("metallb_enabled") {
        metallb::translate(draft);
    }
    if draft.is_on("kube_vip_enabled") {
        kube_vip(draft);
    }
}

fn zones(draft: &mut Draft) {
    const NAME: &str = "nodelocaldns_external_zones";
    for zone in items(&draft.changed(NAME).unwrap_or_default()) {
        let names = [
            ("zones", "names"),
            ("nameservers", "servers"),
            ("cache", "cache"),
        ];
        draft.set(
            &[NAME],
            "addons.node-local-dns.zones",
            json!([renamed(&zone, &names)]),
        );
        if zone.get("rewrite").is_some() {
            draft.refuse(
                NAME,
                "`rewrite` is left out: add it with the addon's `patches`",
            );
        }
    }
}

fn kube_vip(draft: &mut Draft) {
    const SECTION: &str = "addons.kube-vip";
    if !draft.is_on("kube_vip_controlplane_enabled") {
        let note =
            "here kube-vip always holds the API's address: for Services alone, use `metallb`";
        return draft.refuse("kube_vip_enabled", note);
    }
    let switches = ["kube_vip_enabled", "kube_vip_controlplane_enabled"];
    draft.set_public(&switches, SECTION, json!({}));
    let rows = [
        ("kube_vip_address", "address", Same),
        ("kube_vip_interface", "interface", Same),
        ("kube_vip_services_enabled", "services", Flag),
    ];
    draft.carry(SECTION, &rows);
    // Kubespray's default is shorter than ours, and counts only where a leader is elected.
    let seconds = match draft.is_on("kube_vip_bgp_enabled") {
        true => draft.changed("kube_vip_leaseduration"),
        false => draft.written("kube_vip_leaseduration"),
    };
    if let Some(seconds) = seconds {
        let lease = format!("{}s", text_of(&seconds));
        draft.set(
            &["kube_vip_leaseduration"],
            "addons.kube-vip.lease",
            lease.into(),
        );
    }
    if draft.is_on("kube_vip_bgp_enabled") {
        kube_vip_bgp(draft);
    } else {
        draft.set(
            &["kube_vip_arp_enabled"],
            "addons.kube-vip.bgp",
            Value::Null,
        );
    }
}

fn kube_vip_bgp(draft: &mut Draft) {
    const LIST: &str = "kube_vip_bgppeers";
    const SINGLE: [&str; 3] = [
        "kube_vip_bgp_peeraddress",
        "kube_vip_bgp_peeras",
        "kube_vip_bgp_peerpass",
    ];
    let asn = Number.apply(draft.get("kube_vip_local_as"));
    draft.set(
        &["kube_vip_bgp_enabled", "kube_vip_local_as"],
        "addons.kube-vip.bgp.my_asn",
        asn,
    );
    let add = |draft: &mut Draft, names: &[&str], fields: &[&str]| {
        let field = |place: usize| fields.get(place).copied().unwrap_or_default();
        let mut peer = json!({"address": field(0), "asn": Number.apply(field(1).into())});
        if !field(2).is_empty() {
            let variable = password_variable(&format!("bgp_{}", field(0)));
            let note = format!("set {variable}, since the password is not copied");
            draft.note("kube_vip_bgp_enabled", &note);
            super::draft::merge(&mut peer, json!({ "password_env": variable }));
        }
        if field(3) == "true" {
            super::draft::merge(&mut peer, json!({"multihop": true}));
        }
        draft.set(names, "addons.kube-vip.bgp.peers", json!([peer]));
    };
    // Each is ADDRESS:AS:PASSWORD:MULTIHOP.
    for peer in items(&draft.get(LIST)).iter().map(text_of) {
        add(draft, &[LIST], &Vec::from_iter(peer.split(':')));
    }
    let [address, number, password] = SINGLE;
    let (address, number) = (draft.text(address), draft.text(number));
    let password = draft.variables.definition(draft.host, password);
    let has_password = password.is_some_and(|password| !is_empty(&password.value));
    if !address.is_empty() {
        add(
            draft,
            &SINGLE,
            &[&address, &number, if has_password { "*" } else { "" }],
        );
    }
}
