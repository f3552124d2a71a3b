use serde_json::{Value, json};

use super::{Overrides, assert_one, load, load_files};
use crate::config::values;

#[test]
fn values_are_read_from_their_text() {
    let cluster = load(
        "  apiserver: {extra_args: &args {--mode: 0644, ratio: 1.10, profiling: no}}\n  \
         scheduler: {extra_args: {<<: *args, ratio: 2}}\n  \
         kubelet: {config: {failSwapOn: no, kubeReserved: {cpu: 1}, reservedSystemCPUs: 0}}\n\
         network:\n  dns_domain: k8s.example.org\naddons: {}\nssh:\n",
        "",
    )
    .unwrap();
    let kubernetes = &cluster.kubernetes;
    assert_eq!(kubernetes.version.to_string(), "1.30");
    assert_eq!(
        ["mode", "ratio", "profiling"].map(|flag| &kubernetes.apiserver.extra_args[flag]),
        ["0644", "1.10", "no"]
    );
    assert_eq!(kubernetes.scheduler.extra_args["ratio"], "2");
    assert_eq!(
        Value::from(kubernetes.kubelet.config.clone()),
        json!({"failSwapOn": false, "kubeReserved": {"cpu": "1"}, "reservedSystemCPUs": "0"})
    );
    assert_eq!(cluster.network.pods.to_string(), "10.233.64.0/18");
    assert_eq!(cluster.certificates.validity.as_secs(), 365 * 24 * 3600);
    assert_eq!(cluster.location("network.dns_domain").line, 10);
    assert_eq!(cluster.location("network.pods").line, 9);
}

#[test]
fn versions_and_endpoints_have_several_spellings() {
    for (text, meant) in [
        ("v1.34.3", "1.34.3"),
        ("1.30", "1.30"),
        ("1.34.3+acme.1", "1.34.3+acme.1"),
    ] {
        assert_eq!(values::version(text).unwrap().to_string(), meant);
    }
    for text in [
        "",
        "1",
        "latest",
        "1.34.x",
        "1.034",
        "1.34.3.1",
        "1.34.3+",
        "1.35.0-rc.1",
    ] {
        assert!(values::version(text).is_err(), "{text}");
    }
    for (text, meant) in [
        ("API.example.org", "api.example.org:6443"),
        ("192.0.2.1:443", "192.0.2.1:443"),
        ("2001:db8::1", "[2001:db8::1]:6443"),
        ("[2001:db8::1]:443", "[2001:db8::1]:443"),
    ] {
        assert_eq!(values::endpoint(text).unwrap().to_string(), meant);
    }
    for text in [
        "",
        "a:0",
        "a:",
        ":1",
        "a b",
        "192.0.2.256",
        "[2001:db8::1]443",
        "a/b",
    ] {
        assert!(values::endpoint(text).is_err(), "{text}");
    }
}

#[test]
fn each_fault_is_one_error_on_its_line() {
    for (line, words) in [
        ("netwrok: {}", "did you mean `network`?"),
        ("pods: 10.0.0.0/16", "`network.pods`"),
        ("name: again", "also on line 2"),
        ("ssh: ops", "expected a map"),
        ("ssh: {password:hunter2}", "space after the colon"),
        ("ssh: {user: [a]}", "expected a single value"),
        ("ssh: {user: !vault abc}", "Vault"),
        ("ssh: {port: 65536}", "1 to 65535"),
        ("ssh: {timeout: 30}", "a number and a unit"),
        ("ssh: {host_keys: accept_new}", "did you mean `accept-new`?"),
        ("ssh: {config: nowhere}", "does not exist"),
        ("runtime: {name: crio}", "did you mean `cri-o`?"),
        ("runtime: {oci: youki}", "use `runc` or `crun`"),
        (
            "runtime: {name: cri-o, registries: [{name: a, mirrors: 'https://m/hub'}]}",
            "not at /v2",
        ),
        (
            "runtime: {name: cri-o, registries: [{name: a, mirrors: 'https://m/v2x'}]}",
            "not at /v2",
        ),
        ("network: {plugin: calcio}", "did you mean `calico`?"),
        ("addons: {no-such-thing: {}}", "is not in the catalogue"),
        (
            "network: {pods: 'fd00::/56'}",
            "not supported by this release",
        ),
        (
            "network: {pods: 10.1.2.3/16}",
            "did you mean `10.1.0.0/16`?",
        ),
        ("network: {pods: 10.1.0.0}", "not a CIDR"),
        ("network: {pods: 127.0.0.0/16}", "cannot be routed"),
        ("network: {pods: 10.233.0.0/16}", "overlaps"),
        ("network: {pods: 10.1.0.0/24}", "only 1 of the 2 nodes"),
        ("network: {pods: 10.1.0.0/25}", "smaller than one node's"),
        ("network: {pods: 10.0.0.0/9, node_prefix: 26}", "65536"),
        ("network: {services: 10.0.0.0/11}", "larger than"),
        ("network: {services: 10.0.0.0/29}", "too small"),
        ("network: {dns_domain: Cluster_Local}", "not a DNS domain"),
        ("certificates: {validity: 30d}", "not less than"),
        ("  api: {endpoint: 'https://a.example.org'}", "URL"),
        ("  api: {sans: ['a.example.org:6443']}", "no port"),
        (
            "  apiserver: {extra_args: {--etcd_servers: x}}",
            "set by provision",
        ),
        (
            "  controller_manager: {extra_args: {cluster-cidr: x}}",
            "`network.pods`",
        ),
        ("  scheduler: {extra_args: {v: 1, --v: 2}}", "twice"),
        ("  scheduler: {extra_args: {v: }}", "found nothing"),
        ("  scheduler: {extra_args: [--v=2]}", "expected a map"),
        (
            "  kubelet: {config: {max_pods: 9}}",
            "did you mean `maxPods`?",
        ),
        ("  kubelet: {config: {maxPods: '9'}}", "whole number"),
        ("  kubelet: {config: {imageMaximumGCAge: 7d}}", "24h"),
        (
            "  kubelet: {config: {clusterDomain: a}}",
            "`network.dns_domain`",
        ),
        ("roles: [hardening]", "to be a map"),
        ("roles: [{hosts: all}]", "`roles.role` is required"),
        ("roles: [{role: ../a}]", "without a path"),
        (
            "roles: [{role: a, hosts: kube_nodes}]",
            "did you mean `kube_node`?",
        ),
        ("roles: [{role: a, become: root}]", "true or false"),
    ] {
        assert_one(&load(line, "").expect_err(line).0, "cluster.yaml:6", words);
    }
}

#[test]
fn all_faults_are_reported_together_in_order() {
    let settings = "apiVersion: v1\nname: My Cluster\nkubernetes:\n  version: new\n  version: newer\n\
        inventory: hosts.ini\nnetwork: {pods: x}\nextra: 1\n";
    let hosts = "[kube_control_plane]\na ip=x\nb_c\n";
    let files = [("cluster.yaml", settings), ("hosts.ini", hosts)];
    let found = load_files(&files, &Overrides::default()).unwrap_err();
    let lines: Vec<usize> = found
        .0
        .iter()
        .map(|p| p.location.as_ref().unwrap().line)
        .collect();
    assert_eq!(lines, [1, 2, 5, 5, 7, 8, 2, 3], "{found}");
}

#[test]
fn four_keys_are_required() {
    let load = |text| load_files(&[("cluster.yaml", text)], &Overrides::default()).unwrap_err();
    assert_eq!(load("{}").to_string().matches("is required").count(), 4);
    assert_one(&load("").0, "cluster.yaml:1", "provision init");
    let misnamed = super::HEAD.replace("hosts.ini", "host.ini");
    assert_one(
        &load(&misnamed).0,
        "cluster.yaml:3",
        "did you mean `hosts.ini`?",
    );
}

#[test]
fn roles_reach_hosts_outside_the_cluster() {
    let roles = "roles:\n- {role: a, before: kubelet}\n- {role: b, hosts: [nfs, cp], after: [a], become: yes}\n";
    let cluster = load(
        roles,
        "[nfs]\nstore\n[other]\nunused ansible_connection=local\n",
    )
    .unwrap();
    let [a, b] = &cluster.roles[..] else { panic!() };
    assert_eq!(
        json!([a.hosts, a.before, a.escalate]),
        json!([["cp", "w1"], ["kubelet"], false])
    );
    assert_eq!(
        json!([b.hosts, b.after, b.escalate]),
        json!([["cp", "store"], ["a"], true])
    );
    assert_eq!(b.location.line, 8);
    assert_eq!(
        Vec::from_iter(cluster.targets.keys()),
        ["cp", "w1", "store"]
    );
}

#[test]
fn a_flood_of_faults_is_cut_short() {
    let keys: String = (0..5000).map(|n| format!("key{n}: 1\n")).collect();
    let found = load(&keys, "").unwrap_err().0;
    assert_eq!(found.len(), 201);
    assert_eq!(found[200].message, "only the first 200 are shown");
}

#[test]
fn network_policy_is_refused_where_it_would_not_hold() {
    for (keys, wants_enforcer) in [
        ("plugin: bridge", Some(true)),
        ("plugin: flannel, policy: enforce", Some(true)),
        ("plugin: bridge, policy: ignore", Some(false)),
        ("plugin: calico, policy: enforce", Some(false)),
        ("plugin: calico, policy: ignore", None),
        ("plugin: none", Some(false)),
        ("plugin: none, policy: enforce", None),
    ] {
        let loaded = load(&format!("network: {{{keys}}}\n"), "");
        if let Err(problems) = &loaded {
            assert_one(&problems.0, "cluster.yaml:6", "CNI plugin");
        }
        let found = loaded.ok().map(|cluster| cluster.network.wants_enforcer());
        assert_eq!(found, wants_enforcer, "{keys}");
    }
}
