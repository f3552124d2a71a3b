//! The pod networks' options: each reaches the addon, is in the manual, and is refused where it is idle.

use serde_json::{Value, json};

use super::SCHEMA;
use super::addon_tests::{row, with_example};
use crate::base::problem::Problems;
use crate::cluster::network::plugin;
use crate::config::entry::{Facts, Role};
use crate::config::keys::Shape;
use crate::config::tests::{assert_one, load_with};
use crate::config::{Cluster, ProxyMode};

fn load(settings: &str, hosts: &str) -> Result<Cluster, Problems> {
    load_with(&SCHEMA, settings, hosts)
}

fn addon(cluster: &Cluster) -> crate::config::addon::Addon {
    let declared = plugin::addon(cluster).unwrap();
    let built = declared.addon(&Facts::offline(cluster)).unwrap();
    crate::config::addon::Addon {
        location: None,
        ..built
    }
}

#[test]
fn every_option_changes_what_is_applied() {
    let applied =
        |file: &Value| addon(&load(&format!("network: {}", file["network"]), "").unwrap());
    for entry in SCHEMA.with_role(Role::Network) {
        for key in entry.keys.iter().filter(|key| key.shape != Shape::Section) {
            let mut base = json!({"plugin": entry.name, "pods_ipv6": "fd01::/56", "services_ipv6": "fd02::/112"});
            match key.path {
                "network.calico.typha.metrics_port" => {
                    base["calico"] = json!({"typha": {"metrics": true}})
                }
                "network.cilium.l2_announcements" => {
                    base["cilium"] = json!({"kube_proxy_replacement": true})
                }
                path if path.starts_with("network.calico.bgp") => {
                    base["calico"] =
                        json!({"bgp": {"peers": [{"address": "192.0.2.9", "as_number": 1}]}});
                }
                _ => {}
            }
            let base = json!({"network": base});
            let changed = with_example(&base, key);
            assert!(
                applied(&changed) != applied(&base),
                "{} is ignored",
                key.path
            );
        }
    }
}

#[test]
fn the_manual_lists_every_option() {
    let manual = include_str!("../../../docs/network-options.md");
    let mut missing = Vec::new();
    for entry in SCHEMA.with_role(Role::Network) {
        missing.push(format!("## `{}` {}", entry.section(), entry.version));
        for key in entry.keys.iter().filter(|key| key.shape != Shape::Section) {
            missing.push(row(entry, key).replacen("[].", ".", 1));
        }
    }
    missing.retain(|row| !manual.lines().any(|line| line == row));
    assert!(missing.is_empty(), "it lacks:\n{}", missing.join("\n"));
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    let dual = "pods_ipv6: 'fd01::/56', services_ipv6: 'fd02::/112'";
    #[rustfmt::skip]
    let cases = [
        ("bridge, calico: {mtu: 1400}", "has no effect with another CNI plugin"),
        ("calico, encapsulation: vxlan", "only with `bridge`"),
        ("flannel, flannel: {backend: host-gw, vni: 2}", "no effect with `host-gw`"),
        ("flannel, flannel: {interface: a, interface_regex: b}", "beside `interface`"),
        (&format!("flannel, {dual}, flannel: {{mtu: 1200}}"), "not a number in range"),
        (&format!("calico, {dual}, calico: {{encapsulation: ipip}}"), "dual stack"),
        ("calico, calico: {address_detection_ipv6: first-found}", "without dual stack"),
        ("calico, calico: {address_detection: eth0}", "one of Calico's methods"),
        ("calico, calico: {encapsulation: none, cross_subnet: true}", "without encapsulation"),
        ("calico, pods: 10.1.0.0/22, calico: {block_size: 22}", "1 blocks of /22, for 2 nodes"),
        ("calico, calico: {typha: {replicas: 3}}", "do not fit on 2 nodes"),
        ("calico, calico: {typha: {enabled: false, metrics: true}}", "without Typha"),
        ("calico, calico: {encapsulation: none, bgp: {mesh: false}}", "no node would learn"),
        ("calico, calico: {bgp: {advertise_load_balancer_ips: [192.0.2.1/24]}}", "not a CIDR"),
        ("calico, calico: {bgp: {peers: [{address: a, as_number: 1}]}}", "not a router's address"),
        ("calico, calico: {felix: {bpfEnabled: true}}", "is set by provision"),
        ("cilium, proxy: {mode: ipvs}, cilium: {kube_proxy_replacement: true}", "without kube-proxy"),
        ("cilium, cilium: {l2_announcements: true}", "replaces kube-proxy"),
        ("cilium, cilium: {hubble: false, hubble_ui: true}", "need Hubble"),
        ("cilium, cilium: {values: {ipam: {mode: eni}}}", "is set by provision"),
        ("antrea, antrea: {wireguard: true, cross_subnet: true}", "takes the tunnel"),
    ];
    for (settings, words) in cases {
        let found = load(&format!("network: {{plugin: {settings}}}"), "").expect_err(settings);
        assert_one(&found.0, "cluster.yaml:6", words);
    }
}

#[test]
fn a_replacement_for_kube_proxy_is_told_where_the_api_is() {
    let network = "network: {plugin: cilium, cilium: {kube_proxy_replacement: true}}";
    for (api, host, port) in [
        ("", "127.0.0.1", 7445),
        (
            "  api: {endpoint: 'a.example.org:443'}\n",
            "a.example.org",
            443,
        ),
    ] {
        let cluster = load(&format!("{api}{network}"), "").unwrap();
        assert_eq!(cluster.network.proxy.mode, ProxyMode::None);
        let values = addon(&cluster).values;
        assert_eq!(values["k8sServiceHost"], host);
        assert_eq!(values["k8sServicePort"], port);
    }
}

#[test]
fn cilium_serves_host_ports_and_runs_hubble_without_workers() {
    for (options, chaining) in [
        ("hubble: true", json!("portmap")),
        ("kube_proxy_replacement: true", Value::Null),
        ("values: {cni: {chainingTarget: other}}", Value::Null),
    ] {
        let mut cluster = load(
            &format!("network: {{plugin: cilium, cilium: {{{options}}}}}"),
            "",
        )
        .unwrap();
        let values = Value::from(addon(&cluster).values);
        assert_eq!(values["cni"]["chainingMode"], chaining, "{options}");
        assert_eq!(values["certgen"]["tolerations"], Value::Null);

        cluster
            .machines
            .iter_mut()
            .for_each(|host| host.worker = false);
        let values = Value::from(addon(&cluster).values);
        for pod in [
            &values["certgen"],
            &values["hubble"]["relay"],
            &values["hubble"]["ui"],
        ] {
            assert_eq!(
                pod["tolerations"],
                json!([crate::cluster::node::control_plane_taint()])
            );
        }
    }
}

#[test]
fn a_route_reflector_is_a_node_only_under_calico() {
    let hosts = "[calico-rr]\nw1\nrr cluster_id=1.0.0.1 local_as=65001\n";
    let cluster = load("network: {plugin: calico}", hosts).unwrap();
    let marks = cluster.machines.iter().map(|machine| {
        let annotations = Vec::from_iter(machine.annotations.values().map(String::as_str));
        (machine.is_node(), machine.taints.len(), annotations)
    });
    let expected = [
        (true, 0, vec![]),
        (true, 1, vec!["65001", "1.0.0.1"]),
        (true, 0, vec!["244.0.0.1"]),
    ];
    assert_eq!(Vec::from_iter(marks), expected);

    let cluster = load("", hosts).unwrap();
    assert_eq!(cluster.machines.len(), 2);
    let mut warnings = cluster.warnings.iter();
    assert!(warnings.any(|warning| warning.message.contains("no effect without Calico")));
}

#[test]
fn ciliums_operator_asks_only_for_nodes_that_take_it() {
    let taint = |text: &str| crate::config::names::taint(text).unwrap();
    for (taints, replicas, tolerates_gpu) in [
        (
            [
                "a:PreferNoSchedule",
                "node-role.kubernetes.io/master:NoSchedule",
            ],
            2,
            false,
        ),
        (["a:PreferNoSchedule", "gpu=a:NoSchedule"], 1, false),
        (["gpu:NoExecute", "gpu=a:NoSchedule"], 1, true),
    ] {
        let mut cluster = load("network: {plugin: cilium}", "").unwrap();
        for (machine, text) in cluster.machines.iter_mut().zip(taints) {
            machine.taints = vec![taint(text)];
        }
        let operator = &addon(&cluster).values["operator"];
        assert_eq!(operator["replicas"], replicas, "{taints:?}");
        let tolerations = operator["tolerations"].to_string();
        assert_eq!(tolerations.contains("gpu"), tolerates_gpu, "{taints:?}");
    }
}

#[test]
fn cilium_comes_after_the_gateway_api() {
    for (addons, needs) in [("{}", &[][..]), ("{gateway-api: {}}", &["gateway-api"])] {
        let cluster = load(
            &format!("network: {{plugin: cilium}}\naddons: {addons}"),
            "",
        );
        assert_eq!(addon(&cluster.unwrap()).needs, needs);
    }
}

#[test]
fn calicos_probes_name_the_binary_of_its_version() {
    for (version, command) in [
        ("3.32.1", r#"["/bin/calico-node", "-felix-live"]"#),
        (
            "3.33.0",
            r#"["calico", "component", "node", "health", "--felix-live"]"#,
        ),
    ] {
        let settings = format!("network: {{plugin: calico, calico: {{version: {version}}}}}");
        let patches = format!("{:?}", addon(&load(&settings, "").unwrap()).patches);
        let patches = patches.replace("String(", "").replace(')', "");
        assert!(patches.contains(command), "{patches}");
    }
}

#[test]
fn flannel_is_told_the_inventorys_ipv6_address() {
    let settings =
        "network: {plugin: flannel, pods_ipv6: 'fd01::/56', services_ipv6: 'fd02::/112'}";
    let cluster = load(settings, "[kube_node]\nw1 ip6=fd03::7\n").unwrap();
    let key = "flannel.alpha.coreos.com/public-ipv6-overwrite";
    let told = cluster
        .machines
        .iter()
        .filter_map(|host| host.annotations.get(key));
    assert_eq!(Vec::from_iter(told), ["fd03::7"]);
}

#[test]
fn ciliums_gateway_controller_refuses_older_crds() {
    for (cilium, is_enabled, named, held, is_refused) in [
        ("1.20.0", true, "", None, false),
        ("1.20.0", true, "version: 1.5.1", None, true),
        ("1.20.0", true, "", Some("1.5.1"), false),
        ("1.20.0", false, "version: 1.5.1", None, false),
        ("1.19.6", true, "version: 1.4.1", None, false),
    ] {
        let options = json!({"version": cilium, "values": {"gatewayAPI": {"enabled": is_enabled}}});
        let settings = format!(
            "network: {{plugin: cilium, cilium: {options}}}\naddons: {{gateway-api: {{{named}}}}}"
        );
        let cluster = load(&settings, "").unwrap();
        let mut facts = Facts::offline(&cluster);
        (facts.versions).extend(held.map(|version| ("gateway-api".into(), version.into())));
        let built = plugin::addon(&cluster).unwrap().addon(&facts);
        let help = is_refused.then_some("set `addons.gateway-api.version: 1.6.1`");
        assert_eq!(
            built.err().and_then(|problem| problem.help).as_deref(),
            help,
            "{settings}"
        );
    }
}

#[test]
fn the_diffs_of_a_plugin_that_takes_values_are_the_users() {
    for (name, is_users) in [
        ("cilium", true),
        ("antrea", true),
        ("calico", false),
        ("flannel", false),
    ] {
        let cluster = load(&format!("network: {{plugin: {name}}}"), "").unwrap();
        assert_eq!(
            plugin::addon(&cluster).unwrap().has_users_content(),
            is_users,
            "{name}"
        );
    }
}
