//! The entries that are addons: their options, refusals and manual.

use std::path::Path;

use serde_json::{Value, json};

use super::{SCHEMA, kube_vip};
use crate::ansible::inventory::tests::folder_of;
use crate::base::problem::Problems;
use crate::config::entry::{Entry, Facts, Role};
use crate::config::keys::Key;
use crate::config::{Cluster, Overrides, addresses, load};
use crate::host::membership::MemberRecord;

fn loaded(settings: &str) -> Result<Cluster, Problems> {
    let mut file = crate::base::yaml::parse(settings, Path::new("settings"))
        .unwrap()
        .to_value();
    file["kubernetes"]["version"] = json!("1.34");
    (file["apiVersion"], file["name"], file["inventory"]) =
        (json!("provision/v1"), json!("a"), json!("hosts.ini"));
    let folder = folder_of(&[
        ("cluster.yaml", &file.to_string()),
        (
            "hosts.ini",
            "[kube_control_plane]\ncp ip=10.0.0.1\n[kube_node]\nw ansible_host=10.0.0.2",
        ),
        (
            "ca.crt",
            crate::base::x509::Ca::create("test").unwrap().certificate(),
        ),
    ]);
    load(
        &SCHEMA,
        &folder.path().join("cluster.yaml"),
        &Overrides::default(),
    )
}

fn member() -> MemberRecord {
    let member = json!({"name": "cp", "address": "10.0.0.1", "access": "10.0.0.1", "subnet": "10.0.0.0/24", "control_plane": true, "worker": false});
    serde_json::from_value(member).unwrap()
}

/// All that the file makes of its one addon.
fn outcome(settings: &Value) -> String {
    let cluster =
        loaded(&settings.to_string()).unwrap_or_else(|found| panic!("{settings}: {found}"));
    let mut addon = cluster.addons[0].addon(&Facts::offline(&cluster)).unwrap();
    addon.location = None;
    let pod = (cluster.options::<kube_vip::KubeVip>()).map(|vip| vip.pod("1", &member(), "eth0"));
    format!(
        "{addon:?} {pod:?} {:?}",
        cluster.options::<super::tools::Completion>()
    )
}

/// `base` with the key's example as its value.
pub(super) fn with_example(base: &Value, key: &Key) -> Value {
    let (mut settings, steps) = (base.clone(), key.path.split('.'));
    let slot = steps.fold(&mut settings, |parent, name| match parent {
        Value::Array(items) => &mut items[0][name],
        map => &mut map[name],
    });
    let example = crate::base::yaml::parse(key.example.unwrap(), Path::new("example"));
    *slot = example.unwrap().to_value();
    settings
}

#[test]
fn every_option_changes_what_is_installed() {
    let peer = json!({"name": "edge", "address": "192.0.2.3", "asn": 1, "my_asn": 2});
    let proxied = json!({"https_proxy": "http://a.example.org"});
    let bases = json!({
        "metallb": {"pools": [{"name": "a", "addresses": "10.1.0.0/24", "advertise": ["l2", "bgp"]}], "peers": [peer]},
        "kube-vip": {"address": "10.0.0.9", "services": true, "bgp": {"my_asn": 1, "peers": [{"address": "192.0.2.3", "asn": 2}]}},
        "node-local-dns": {"zones": [{"names": "a.example", "servers": "192.0.2.1"}]},
        "cert-manager": proxied, "kapp-controller": proxied,
    });
    for entry in SCHEMA.with_role(Role::Addon) {
        for key in entry.keys.iter().filter(|key| key.example.is_some()) {
            let mut base =
                json!({"addons": {entry.name: bases.get(entry.name).unwrap_or(&json!({}))}});
            match key.path {
                "addons.kube-vip.services" => base["addons"][entry.name]["services"] = json!(false),
                "addons.metallb.speaker.enabled" | "addons.metallb.peers" => {
                    base["addons"][entry.name] = json!({})
                }
                _ => {}
            }
            let settings = with_example(&base, key);
            assert_ne!(
                outcome(&settings),
                outcome(&base),
                "{} is ignored",
                key.path
            );
        }
    }
}

#[test]
fn what_cannot_work_is_refused() {
    let peers = "peers: [{name: a, address: 10.0.0.9, asn: 1, my_asn: 2}]";
    let (bgp6, mute) = (
        format!("{{addresses: 'fd00::/120', {peers}}}"),
        format!("{{speaker: {{enabled: false}}, {peers}}}"),
    );
    let (vip, ipvs) = (
        "kubernetes: {api: {endpoint: 10.0.0.9}}",
        "network: {proxy: {mode: ipvs, strict_arp: false}}",
    );
    #[rustfmt::skip]
    let cases = [
        ("metrics-server", "{resolution: 10s}", "", "too short"),
        ("metrics-server", "{host_network: true, port: 10250}", "", "kubelet's port"),
        ("metrics-server", "{}", "kubernetes: {kubelet: {config: {serverTLSBootstrap: false}}}", "cannot verify"),
        ("metrics-server", "{tolerations: [{kee: a}]}", "", "not a field"),
        ("metrics-server", "{node_selector: {'a b': c}}", "", "not a valid key"),
        ("metallb", "{addresses: 10.0.0.9-10.0.0.3}", "", "not a range"),
        ("metallb", "{addresses: 10.0.0.2/31}", "", "the host `w`"),
        ("metallb", "{addresses: 10.233.0.7}", "", "network.services"),
        ("metallb", "{addresses: 10.1.0.0/24, pools: [{name: a, addresses: 10.1.0.7}]}", "", "the pool `default`"),
        ("metallb", "{addresses: 10.1.0.1, pools: [{name: default, addresses: 10.1.0.7}]}", "", "another one"),
        ("metallb", "{pools: [{name: a, addresses: []}]}", "", "empty"),
        ("metallb", "{pools: [{name: a, addresses: 10.1.0.7, local_pref: 1}]}", "", "unless `advertise` has `bgp`"),
        ("metallb", "{pools: [{name: a, addresses: 10.1.0.7, advertise: bgp, peers: b}]}", "", "name of a peer"),
        ("metallb", bgp6.as_str(), "", "IPv6"),
        ("metallb", mute.as_str(), "", "without the speaker"),
        ("metallb", "{}", ipvs, "needs strict ARP"),
        ("metallb", "{addresses: 10.0.0.8/29}, kube-vip: {}", vip, "the API"),
        ("metallb", "{}, kube-vip: {services: true}", vip, "both serve"),
        ("traefik", "{host_ports: false, http_port: 81}", "", "without `host_ports`"),
        ("traefik", "{https_port: 80}", "", "the same port"),
        ("traefik", "{nginx_class: traefik}", "", "own class"),
        ("kube-vip", "{}", "", "needs an address"),
        ("kube-vip", "{address: 10.0.0.1}", "", "the host `cp`"),
        ("kube-vip", "{address: 10.0.0.8}", vip, "would use 10.0.0.9"),
        ("kube-vip", "{}", "kubernetes: {api: {endpoint: '10.0.0.9:8443'}}", "forwards no port"),
        ("kube-vip", "{bgp: {my_asn: 1, peers: [{address: 10.0.0.7, asn: 2, password: 'a:b'}]}}", vip, "cannot read a password"),
        ("kube-vip", "{bgp: {my_asn: 1, peers: [{address: 10.0.0.7, asn: 2, password_file: gone}]}}", vip, "password is missing"),
        ("node-local-dns", "{address: 10.233.0.10}", "", "network.services"),
        ("node-local-dns", "{zones: [{names: cluster.local., servers: 10.0.0.7}]}", "", "has a server already"),
        ("node-local-dns", "{zones: [{names: 'a {', servers: 10.0.0.7}]}", "", "not a domain"),
        ("node-local-dns", "{}", "kubernetes: {kubelet: {config: {clusterDNS: [10.0.0.7]}}}", "bypasses"),
        ("local-path", "{path: /}", "", "cannot hold volumes"),
        ("cert-manager", "{dns_policy: None}", "", "no DNS server"),
        ("kapp-controller", "{no_proxy: a}", "", "without a proxy"),
        ("helm", "{version: 3.1.0}", "", "no effect"),
        ("kubectl-completion", "{alias: 'k; x'}", "", "not a command's name"),
    ];
    let wrong = cases.iter().filter_map(|(name, options, more, cause)| {
        let error = loaded(&format!("addons: {{{name}: {options}}}\n{more}"))
            .err()
            .map(|found| found.to_string());
        (!error.as_ref().is_some_and(|text| text.contains(cause)))
            .then(|| format!("{name} {options}: {error:?}"))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

#[test]
fn kube_proxy_and_the_kubelet_get_what_the_mode_needs() {
    let cache = ["169.254.25.10", "10.233.0.10"];
    for (mode, addons, strict, servers) in [
        ("ipvs", "", false, &cache[1..]),
        ("ipvs", "metallb: {}, node-local-dns: {}", true, &cache[..]),
        (
            "ipvs",
            "metallb: {speaker: {enabled: false}}",
            false,
            &cache[1..],
        ),
        ("ipvs", "kube-vip: {address: 10.0.0.9}", false, &cache[1..]),
        (
            "ipvs",
            "kube-vip: {address: 10.0.0.9, services: true}",
            true,
            &cache[1..],
        ),
        (
            "iptables",
            "metallb: {}, node-local-dns: {}",
            false,
            &cache[1..],
        ),
        ("nftables", "node-local-dns: {}", false, &cache[..]),
    ] {
        let cluster = loaded(&format!(
            "network: {{proxy: {{mode: {mode}}}}}\naddons: {{{addons}}}"
        ))
        .unwrap();
        let found = (
            cluster.network.proxy.strict_arp,
            json!(addresses::cluster_dns(&cluster)),
        );
        assert_eq!(found, (strict, json!(servers)), "{mode} {addons}");
    }
}

#[test]
fn kubelets_name_the_cache_where_the_cni_plugin_would_bypass_it() {
    for (plugin, servers) in [("calico", 1), ("antrea", 2), ("cilium", 2)] {
        let settings = format!("network: {{plugin: {plugin}}}\naddons: {{node-local-dns: {{}}}}");
        let found = addresses::cluster_dns(&loaded(&settings).unwrap());
        assert_eq!(found.len(), servers, "{plugin}");
    }
}

#[test]
fn metallbs_speaker_needs_the_ports_of_its_version() {
    for (options, expected) in [
        ("", &[7946, 7946, 9120, 17472][..]),
        ("version: 0.15.3", &[7472, 7946, 7946][..]),
        ("speaker: {enabled: false}", &[][..]),
    ] {
        let cluster = loaded(&format!("addons: {{metallb: {{{options}}}}}")).unwrap();
        let needs = cluster.host_needs(&cluster.machines[0]);
        let mut ports = Vec::from_iter(needs.ports.iter().map(|port| port.number));
        ports.sort_unstable();
        assert_eq!(ports, expected, "{options}");
    }
}

#[test]
fn calico_needs_the_ports_that_felix_is_given() {
    let moved = "vxlanPort: 1, wireguardListeningPort: 2, prometheusMetricsPort: 3";
    for (felix, expected) in [("", [4789, 9091, 9099, 51820]), (moved, [1, 2, 3, 9099])] {
        let options = format!("{{wireguard: true, metrics: true, felix: {{{felix}}}}}");
        let cluster = loaded(&format!("network: {{plugin: calico, calico: {options}}}")).unwrap();
        let needs = cluster.host_needs(&cluster.machines[0]);
        let mut ports = Vec::from_iter(needs.ports.iter().map(|port| port.number));
        ports.sort_unstable();
        assert_eq!(ports, expected, "{felix}");
    }
}

#[test]
fn kube_vips_pod_carries_its_routers_and_the_private_registry() {
    let peer = "{address: 'fd00::1', asn: 2, password: $(x), multihop: true}";
    let cluster = loaded(&format!(
        "artifacts: {{image_registry: r.example.org}}\naddons: {{kube-vip: {{address: 10.0.0.9, bgp: {{my_asn: 1, peers: [{peer}]}}}}}}"
    ));
    let manifest =
        kube_vip::manifest(&cluster.unwrap(), "1", &member(), &Default::default()).unwrap();
    for part in [
        "[fd00::1]:2:$$(x):true:179",
        "r.example.org/kube-vip/kube-vip:v",
        "value: lo\n",
    ] {
        assert!(manifest.contains(part), "no {part} in {manifest}");
    }
    assert!(!manifest.contains("health_check_port"), "{manifest}");
}

#[test]
fn entries_adapt_to_their_neighbours() {
    #[rustfmt::skip]
    let rows = [
        ("addons: {traefik: {}}", "traefik", "/providers", Value::Null),
        ("addons: {traefik: {}, gateway-api: {}}", "traefik", "/providers/kubernetesGateway/enabled", json!(true)),
        ("addons: {traefik: {nginx_class: a}}", "traefik", "/ingressClass/isDefaultClass", json!(false)),
        ("network: {plugin: cilium}", "cilium", "/cni/exclusive", Value::Null),
        ("network: {plugin: cilium}\naddons: {multus: {}}", "cilium", "/cni/exclusive", json!(false)),
    ];
    for (settings, name, pointer, expected) in rows {
        let cluster = loaded(settings).unwrap();
        let declared = cluster.addons.iter().find(|addon| addon.name == name);
        let addon = declared.unwrap().addon(&Facts::offline(&cluster)).unwrap();
        let values = Value::from(addon.values);
        let found = values.pointer(pointer).unwrap_or(&Value::Null);
        assert_eq!(*found, expected, "{settings}");
    }
}

#[test]
fn traefik_refuses_an_older_chart_and_older_crds() {
    for (addons, cause) in [
        ("traefik: {version: 39.0.0}", "40.0.0 or later"),
        (
            "traefik: {}, gateway-api: {version: 1.4.1}",
            "needs Gateway API 1.5.1",
        ),
    ] {
        let cluster = loaded(&format!("addons: {{{addons}}}")).unwrap();
        let declared = cluster.addons.iter().find(|addon| addon.name == "traefik");
        let built = declared.unwrap().addon(&Facts::offline(&cluster));
        let message = built.unwrap_err().message;
        assert!(message.contains(cause), "{message}");
    }
}

pub(super) fn row(entry: &Entry, key: &Key) -> String {
    (key.manual_row(&SCHEMA.keys)).replacen(&format!("{}.", entry.section()), "", 1)
}

#[test]
fn the_manual_lists_every_version_and_option() {
    let manual = include_str!("../../../docs/catalogue.md");
    let mut missing = Vec::new();
    for entry in SCHEMA.with_role(Role::Addon) {
        let head = format!("| `{}` | {}", entry.name, entry.version);
        let rows = Vec::from_iter(entry.keys.iter().map(|key| row(entry, key)));
        missing.extend(
            [head, rows.join("\n")]
                .into_iter()
                .filter(|text| !manual.contains(text)),
        );
    }
    assert!(
        missing.is_empty(),
        "docs/catalogue.md should have:\n{}",
        missing.join("\n\n")
    );
}

#[test]
fn every_example_loads_without_warnings() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("inventory")
        .read_dir()
        .unwrap();
    let load = |example: std::io::Result<std::fs::DirEntry>| {
        load(
            &SCHEMA,
            &example.unwrap().path().join("cluster.yaml"),
            &Overrides::default(),
        )
        .unwrap()
    };
    let clusters: Vec<Cluster> = examples.map(load).collect();
    assert!(clusters.len() >= 3);
    for cluster in &clusters {
        assert_eq!(cluster.warnings, []);
    }
    let separate = clusters.iter().find(|c| c.name == "separate-etcd").unwrap();
    let gpu = &separate.targets["gpu1"];
    assert_eq!(gpu.address, "198.51.100.41");
    assert_eq!(gpu.jump.as_ref().unwrap().address, "203.0.113.10");
    assert_eq!(separate.machines.iter().filter(|m| !m.is_node()).count(), 3);
}
