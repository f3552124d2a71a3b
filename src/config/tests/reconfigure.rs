use serde_json::json;

use super::{HEAD, Overrides, assert_one, load, load_files};
use crate::config::kubelet_overrides::users_kubelet;
use crate::config::{MaxUnavailable, layout};

#[test]
fn max_unavailable_is_never_none() {
    for (text, workers, at_once) in [("20%", 4, 1), ("20%", 14, 2), ("100%", 7, 7), ("3", 50, 3)] {
        assert_eq!(MaxUnavailable::parse(text).unwrap().of(workers), at_once);
    }
}

#[test]
fn sections_become_flags_and_files() {
    let cluster = load(
        "  feature_gates: {B: yes, A: false}\n  \
         apiserver: {extra_args: {feature-gates: A=true, audit-log-maxage: 7}}\n  \
         audit: {policy: {rules: [{level: None}]}, max_files: 2}\n  \
         admission: {enable: [AlwaysPullImages, NodeRestriction], config: {X: {kind: Y}}}\n",
        "",
    )
    .unwrap();
    let kubernetes = &cluster.kubernetes;
    assert_eq!(
        json!(kubernetes.apiserver.extra_args),
        json!({
            "feature-gates": "A=false,B=true,A=true",
            "audit-policy-file": layout::AUDIT_POLICY,
            "audit-log-path": "/var/log/kubernetes/audit/audit.log",
            "audit-log-maxage": "7", "audit-log-maxbackup": "2", "audit-log-maxsize": "100",
            "enable-admission-plugins": "NodeRestriction,AlwaysPullImages",
            "admission-control-config-file": layout::ADMISSION_CONFIG,
        })
    );
    assert_eq!(
        kubernetes.scheduler.extra_args["feature-gates"],
        "A=false,B=true"
    );
    assert!(kubernetes.apiserver_files[layout::AUDIT_POLICY].contains("kind: Policy"));
    assert_eq!(kubernetes.apiserver.extra_volumes.len(), 2);
}

#[test]
fn the_users_own_flags_keep_their_effect_and_node_restriction() {
    for (own, flag, expected) in [
        (
            "enable-admission-plugins: A",
            "enable-admission-plugins",
            Some("NodeRestriction,A"),
        ),
        (
            "enable-admission-plugins: ''",
            "enable-admission-plugins",
            Some("NodeRestriction"),
        ),
        ("audit-policy-file: /a", "audit-log-path", None),
        ("audit-log-path: '-'", "audit-log-path", Some("-")),
        (
            "admission-control-config-file: /a",
            "admission-control-config-file",
            Some("/a"),
        ),
    ] {
        let cluster = load(&format!("  apiserver: {{extra_args: {{{own}}}}}"), "").unwrap();
        let flags = cluster.kubernetes.apiserver.extra_args;
        assert_eq!(flags.get(flag).map(String::as_str), expected, "{own}");
    }
    let own_key = "  apiserver: {extra_args: {encryption-provider-config: /a}}";
    let encrypts = ["", own_key].map(|line| load(line, "").unwrap().kubernetes.encrypt_secrets);
    assert_eq!(encrypts, [true, false]);
}

#[test]
fn a_hosts_kubelet_config_replaces_its_groups_and_merges_over_the_clusters() {
    let settings = format!(
        "{HEAD}  feature_gates: {{A: true}}\n  \
         kubelet: {{config: {{maxPods: 9}}, reserved: {{system: {{cpu: 1, memory: 1Gi}}}}}}\n"
    );
    let files = [
        ("cluster.yaml", settings.as_str()),
        ("group_vars/all.yml", "kubelet_config: {maxPods: 20}"),
        (
            "host_vars/w1.yml",
            "kubelet_config: {systemReserved: {cpu: 1.50}, featureGates: {B: no}, podsPerCore: '{{ 1 + 1 }}'}",
        ),
    ];
    let cluster = load_files(&files, &Overrides::default()).unwrap();
    assert_eq!(users_kubelet(&cluster, "cp")["maxPods"], 20);
    assert_eq!(
        users_kubelet(&cluster, "w1"),
        json!({"featureGates": {"A": true, "B": false}, "maxPods": 9, "podsPerCore": 2,
            "systemReserved": {"cpu": "1.50", "memory": "1Gi"}})
    );
    let misspelt = load("", "w2 kubelet_config=\"{'max_pods': 9}\"\n").unwrap_err();
    assert_one(&misspelt.0, "hosts.ini:5", "did you mean `maxPods`?");
}

#[test]
fn a_missing_password_is_only_a_warning() {
    let line = "runtime: {registries: [{name: a, username: u, password_file: nowhere}]}";
    assert_one(
        &load(line, "").unwrap().warnings,
        "cluster.yaml:6",
        "password is missing",
    );
}

#[test]
fn each_fault_is_one_error_on_its_line() {
    #[rustfmt::skip]
    let rows = [
        ("max_unavailable: 0", "1% to 100%"),
        ("max_unavailable: 120%", "1% to 100%"),
        ("  feature_gates: {A: maybe}", "true or false"),
        ("  feature_gates: {'A=true,B': true}", "not a name"),
        ("  scheduler: {extra_volumes: [{name: A, host_path: /a}]}", "volume's name"),
        ("  scheduler: {extra_volumes: [{name: kubeconfig, host_path: /a}]}", "in use"),
        ("  scheduler: {extra_volumes: [{name: a, host_path: a}]}", "absolute"),
        ("  apiserver: {extra_volumes: [{name: a, host_path: /etc/kubernetes/pki/}]}", "mounted already"),
        ("  kubelet: {reserved: {system: {memory: 1GB}}}", "not an amount"),
        ("  kubelet: {reserved: {system: {gpu: 1}}}", "cannot be reserved"),
        ("  kubelet: {reserved: {system: {cpu: 1}}, config: {systemReserved: {}}}", "one of the two"),
        ("  apiserver: {extra_args: {authorization-mode: 'Node,AlwaysAllow'}}", "RBAC"),
        ("  apiserver: {extra_args: {disable-admission-plugins: 'A,NodeRestriction'}}", "any kubelet"),
        ("  kubelet: {config: {authorization: {mode: AlwaysAllow}}}", "every client"),
        ("  audit: {max_files: 1}\n  apiserver: {extra_args: {audit-policy-file: /a}}", "one of the two"),
        ("etcd: {backup: {recipients: [age1mistyped]}}", "public key"),
        ("etcd: {backup: {recipients: AGE-SECRET-KEY-hunter2}}", "secret key"),
        ("etcd: {backup: {s3: {endpoint: 'https://a', bucket: b}}}", "recipients"),
        ("  audit: {policy: nowhere.yaml}", "not a file"),
        ("  audit: {policy: [a]}", "expected a map"),
        ("  audit: {policy: {rules: []}}", "no rules"),
        ("  audit: {policy: {rules: [{level: Metdata}]}}", "did you mean `Metadata`?"),
        ("  oidc: {issuer_url: 'http://a', client_id: a}", "https"),
        ("  oidc: {issuer_url: 'https://a', client_id: a, ca_file: hosts.ini}", "certificates alone"),
        ("  admission: {disable: NodeRestriction}", "cannot be disabled"),
        ("  admission: {enable: A, disable: A}", "enabled too"),
        ("  encrypt_secrets: yes\n  apiserver: {extra_args: {encryption-provider-config: /a}}", "one of the two"),
        ("network: {dns_upstreams: 127.0.0.53}", "ask itself"),
        ("network: {dns_upstreams: 10.233.0.10}", "ask itself"),
        ("network: {dns_upstreams: dns.example.org}", "not a server's address"),
        ("network: {proxy: {strict_arp: true}}", "no effect"),
        ("network: {pods_ipv6: 'fd00::/56'}", "`network.services_ipv6` too"),
        ("network: {pods_ipv6: 'fd00::/56', services_ipv6: 'fd01::/64'}", "/108 to /124"),
        ("network: {pods_ipv6: 'fd00::/56', services_ipv6: 'fd00::/112'}", "overlaps"),
        ("network: {pods_ipv6: 'fd00::/64', services_ipv6: 'fd01::/112'}", "only 1 of the 2"),
        ("runtime: {registries: [{name: 'https://u:hunter2@a'}]}", "host or host:port"),
        ("runtime: {registries: [{name: ../a}]}", "host or host:port"),
        ("runtime: {registries: [{name: a}, {name: A}]}", "twice"),
        ("runtime: {registries: [{name: a, mirrors: 'https://u:hunter2@b'}]}", "no query or credentials"),
        ("runtime: {registries: [{name: a, password: hunter2}]}", "incomplete"),
    ];
    for (line, words) in rows {
        assert_one(&load(line, "").expect_err(line).0, "cluster.yaml:6", words);
    }
}
