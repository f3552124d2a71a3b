use serde_json::{Value, json};

use super::{assert_one, load};
use crate::config::kubelet_overrides::kubelet_arguments;

#[test]
fn a_hosts_flags_are_merged_over_the_clusters() {
    let settings = "  cloud_provider: external\n  kubelet: {extra_args: {--v: 2, max_pods: 9}}";
    let cluster = load(settings, "w2 kubelet_extra_args=\"{'v': 4}\"").unwrap();
    let flags = |index: usize| kubelet_arguments(&cluster, &cluster.machines[index]).join(" ");
    assert_eq!(flags(0), "--v=2 --max-pods=9 --cloud-provider=external");
    assert_eq!(flags(2), "--v=4 --max-pods=9 --cloud-provider=external");
    let refused = load("", "w2 kubelet_extra_args=\"{'node-ip': 'a'}\"").unwrap_err();
    assert_one(&refused.0, "hosts.ini:5", "set by provision");
}

#[test]
fn nested_fields_get_their_types() {
    let settings = "  kubelet: {config: {registerWithTaints: [{key: a, value: 1.10}]}}\n\
                    network: {proxy: {config: {conntrack: {min: 1, udpTimeout: 0}}}}";
    let cluster = load(settings, "").unwrap();
    let taints = &cluster.kubernetes.kubelet.config["registerWithTaints"];
    assert_eq!(*taints, json!([{"key": "a", "value": "1.10"}]));
    let expected = json!({"conntrack": {"min": 1, "udpTimeout": "0"}});
    assert_eq!(Value::from(cluster.network.proxy_config), expected);
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    #[rustfmt::skip]
    let table = [
        ("  kubelet: {extra_args: {root-dir: /a}}", "`root-dir` is set by provision"),
        ("  kubelet: {extra_args: {authorization-mode: AlwaysAllow}}", "every client"),
        ("  kubelet: {extra_args: {v: \"1\\n2\"}}", "not one line"),
        ("  kubelet: {config: {logging: {verbosty: 2}}}", "did you mean `verbosity`?"),
        ("  kubelet: {config: {authentication: {webhook: {cacheTTL: 2d}}}}", "webhook.cacheTTL"),
        ("  kubelet: {config: {registerWithTaints: [a]}}", "list of maps"),
        ("  kubelet: {config: {featureGates: {A: 'true'}}}", "true or false"),
        ("  patches: [{target: etcd, patch: {a: b}}]", "`etcd.extra_args`"),
        ("  patches: [{target: kube-scheduler, type: json, patch: {a: b}}]", "no JSON patch"),
        ("  patches: [{target: kube-scheduler, patch: [{op: remove, path: /a}]}]", "`type: json`"),
        ("  api: {authentication: {jwts: []}}", "did you mean `jwt`?"),
        ("  api: {authentication: {anonymous: {enabled: false}}}", "must be true"),
        ("  api: {authentication: {jwt: [{issuer: {url: a}}, {issuer: {url: a}}]}}", "twice"),
        ("  api: {authentication: {jwt: []}}\n  apiserver: {extra_args: {oidc-client-id: a}}", "one of the two"),
        ("network: {proxy: {config: {mode: ipvs}}}", "`network.proxy.mode`"),
        ("network: {proxy: {config: {clientConnection: {kubeconfig: a}}}}", "set by provision"),
        ("network: {proxy: {config: {healthzBindAddress: '127.0.0.1:1'}}}", "readiness probe"),
        ("network: {dns_zones: {local: 192.0.2.1}}", "own names"),
        ("network: {dns_zones: {a.example: []}}", "no address"),
        ("network: {dns_zones: {a.example: 127.0.0.1}}", "ask itself"),
        ("network: {dns_hosts: {'a }': 192.0.2.1}}", "not a DNS name"),
        ("network: {dns_hosts: {a.example: b}}", "not an IP address"),
    ];
    for (line, words) in table {
        assert_one(&load(line, "").unwrap_err().0, "cluster.yaml:6", words);
    }
}
