//! NetworkPolicies with `bridge`: refused where the bundle has no enforcer, and enforced in a virtual machine.

use std::fs;

use serde_json::{Value, json};

use crate::builds::built;
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::play;
use crate::lab::{Lab, eventually};
use crate::nodes_witness::run;

const CAUSE: &str = "the bundle has no image of kube-network-policies";
const UNENFORCED: &str = "NetworkPolicies that are not enforced, such as default/deny";

fn policy(namespace: &str, name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": name, "namespace": namespace}, "spec": spec,
    })
}

fn settings(cluster: &Cluster) -> Value {
    serde_yaml::from_str(&fs::read_to_string(cluster.path("cluster.yaml")).unwrap()).unwrap()
}

/// Sets `network.policy`, and keeps the file's other settings.
fn choose(cluster: &Cluster, mode: Option<&str>) {
    let mut settings = settings(cluster);
    settings["network"]["policy"] = json!(mode);
    cluster.configure(settings);
}

/// Applies the policy `default/deny` once, and gives the API server's objection.
fn deny(cluster: &Cluster, direction: &str) -> Option<String> {
    let spec = json!({"podSelector": {"matchLabels": {"app": "db"}}, "policyTypes": [direction]});
    cluster.write("deny.json", &policy("default", "deny", spec).to_string());
    let mut kubectl = cluster.lab.command(cluster.lab.kubectl_path());
    kubectl.args(["--kubeconfig=admin.conf", "apply", "--filename=deny.json"]);
    kubectl.env("HOME", cluster.path("home"));
    let output = kubectl.current_dir(cluster.path("")).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

#[track_caller]
fn assert_refused(cluster: &Cluster, direction: &str) {
    let objection = deny(cluster, direction).unwrap_or_default();
    assert!(objection.contains(CAUSE), "{objection}");
}

fn refusals(cluster: &Cluster) -> String {
    let kinds = "validatingadmissionpolicies,validatingadmissionpolicybindings";
    cluster.kubectl(&["get", kinds, "-o", "name"])
}

fn ignoring_takes_a_yes(cluster: &Cluster) {
    choose(cluster, Some("ignore"));
    run(cluster, "apply", 1).says("no terminal to confirm that NetworkPolicies are to be ignored");
    assert_refused(cluster, "Ingress");

    // The addon comes in the run that lifts the refusal.
    let before = settings(cluster);
    let mut with_addon = before.clone();
    let spec = json!({"podSelector": {"matchLabels": {"app": "absent"}}});
    with_addon["addons"]["network-policy"] = json!({"manifests": [policy("default", "own", spec)]});
    cluster.configure(with_addon);
    run(cluster, "plan", 0).says("delete ValidatingAdmissionPolicy provision-network-policy");
    run(cluster, "apply --yes", 0).says("create NetworkPolicy default/own");
    assert_eq!(deny(cluster, "Ingress"), None);
    assert!(!refusals(cluster).contains("provision-network-policy"));
    cluster.configure(before);
    run(cluster, "apply --yes", 0).says("delete NetworkPolicy default/own");
}

/// `ignore` leaves no record, so without the key this is a cluster of an earlier release.
fn a_cluster_with_policies_has_to_choose(cluster: &Cluster) {
    assert!(!run(cluster, "status", 0).text().contains(UNENFORCED));
    choose(cluster, None);
    run(cluster, "status", 1).says(UNENFORCED);
    let sysctls = "/etc/sysctl.d/99-zz-provision.conf";
    cluster.lab.sh(1, &format!("rm {sysctls}"));
    for line in ["plan", "apply --yes", "upgrade --yes"] {
        let ran = run(cluster, line, 1).says(UNENFORCED);
        ran.says("network.policy: enforce");
    }
    cluster.lab.sh(1, &format!("test ! -e {sysctls}"));

    run(cluster, "node add node1 --yes", 0).says(UNENFORCED);
    cluster.lab.sh(1, &format!("test -e {sysctls}"));
    assert!(!refusals(cluster).contains("provision-network-policy"));
}

fn a_stored_policy_can_be_deleted_but_not_changed(cluster: &Cluster) {
    choose(cluster, Some("enforce"));
    run(cluster, "apply", 0).says(CAUSE).says(UNENFORCED);
    assert_refused(cluster, "Egress");
    // The garbage collector ends this one with an update.
    let delete = "delete networkpolicy deny --cascade=foreground --timeout=60s";
    cluster.kubectl(&Vec::from_iter(delete.split(' ')));
    choose(cluster, None);
}

/// For an installed cluster of one node, whose file lacks `network.policy`. Leaves it so.
pub(crate) fn policies_are_refused_unless_ignored(cluster: &Cluster) {
    assert_refused(cluster, "Ingress");
    run(cluster, "status", 0).says(CAUSE);
    ignoring_takes_a_yes(cluster);
    a_cluster_with_policies_has_to_choose(cluster);
    a_stored_policy_can_be_deleted_but_not_changed(cluster);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_without_an_enforcer_policies_are_refused_unless_ignored() {
    let cluster = Cluster::blank("policies", 1, &Shape::new(&[1], &[1]));
    cluster.install().says(CAUSE);
    policies_are_refused_unless_ignored(&cluster);
    // Steps that ran in order would warn again.
    let again = cluster.assert_converged().text();
    assert!(!again.contains(CAUSE), "{again}");
}

/// Each pod's namespace and name, which is also its label `app`. All listen on 8080 and 9090.
const PODS: [(&str, &str); 4] = [
    ("shop", "db"),
    ("shop", "web"),
    ("shop", "cache"),
    ("guest", "web"),
];
const TABLE: &str = "kube-network-policies";

fn address(cluster: &Cluster, (namespace, name): (&str, &str)) -> String {
    let field = "jsonpath={.status.podIP}";
    eventually("the pod has an address", 2 * PATIENCE, || {
        let found = cluster.try_kubectl(&["-n", namespace, "get", "pod", name, "-o", field]);
        found.filter(|address| !address.is_empty())
    })
}

fn start_pods(cluster: &Cluster) {
    cluster.lab.load_test_image(1);
    for name in ["shop", "guest"] {
        cluster
            .create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }
    let serve = "mkdir -p /www; hostname >/www/index.html; httpd -p 9090 -h /www; exec httpd -f -p 8080 -h /www";
    for (namespace, name) in PODS {
        cluster.create(&json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name, "namespace": namespace, "labels": {"app": name}},
            "spec": {"nodeName": "node1", "terminationGracePeriodSeconds": 0, "containers": [{
                "name": "server", "image": "docker.io/library/busybox:lab", "imagePullPolicy": "Never",
                "command": ["sh", "-c", serve],
            }]},
        }));
    }
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "db", "namespace": "shop"},
        "spec": {"selector": {"app": "db"}, "ports": [{"port": 80, "targetPort": 8080}]},
    }));
}

/// Waits until shop/web, shop/cache and guest/web reach exactly these of `targets`, each `NAME=HOST:PORT`.
#[track_caller]
fn assert_reached(cluster: &Cluster, targets: &str, wanted: [&str; 3]) {
    let ask = format!(
        "for to in {targets}; do (timeout 8 wget -qO- http://${{to#*=}} >/dev/null 2>&1 && echo ${{to%=*}}) & done; wait"
    );
    let reached = |(namespace, name): (&str, &str)| {
        let said = cluster.try_kubectl(&["-n", namespace, "exec", name, "--", "sh", "-c", &ask])?;
        let mut names = Vec::from_iter(said.lines());
        names.sort_unstable();
        Some(names.join(" "))
    };
    let wanted = wanted.map(|names| Some(names.to_owned()));
    eventually(&format!("the pods reach {wanted:?}"), PATIENCE, || {
        let found = [PODS[1], PODS[2], PODS[3]].map(reached);
        println!("reached: {found:?}");
        (found == wanted).then_some(())
    });
}

/// No policy selects the cache, so it shows that a pod's traffic passes at all.
#[track_caller]
fn assert_pods_reached(cluster: &Cluster, wanted: [&str; 3]) {
    let (db, cache) = (address(cluster, PODS[0]), address(cluster, PODS[2]));
    let targets = format!("cache={cache}:8080 db:8080={db}:8080 db:9090={db}:9090");
    assert_reached(cluster, &targets, wanted);
}

fn all_is_open(cluster: &Cluster) {
    assert_pods_reached(cluster, ["cache db:8080 db:9090"; 3]);
}

fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

fn ingress_is_denied(cluster: &Cluster) {
    cluster.create(&policy("shop", "deny", json!({"podSelector": app("db")})));
    assert_pods_reached(cluster, ["cache"; 3]);
}

fn selectors_and_ports_let_in(cluster: &Cluster) {
    let guests = json!({"matchLabels": {"kubernetes.io/metadata.name": "guest"}});
    let ingress = json!([
        {"from": [{"podSelector": app("web")}], "ports": [{"port": 8080}]},
        {"from": [{"namespaceSelector": guests}], "ports": [{"port": 9090}]},
    ]);
    let spec = json!({"podSelector": app("db"), "ingress": ingress});
    cluster.create(&policy("shop", "let-in", spec));
    assert_pods_reached(cluster, ["cache db:8080", "cache", "cache db:9090"]);
}

fn egress_is_limited(cluster: &Cluster) {
    let egress = json!([
        {"to": [{"podSelector": app("db")}]},
        {"ports": [{"protocol": "UDP", "port": 53}]},
    ]);
    let spec = json!({"podSelector": app("web"), "policyTypes": ["Egress"], "egress": egress});
    cluster.create(&policy("shop", "let-out", spec));
    assert_pods_reached(cluster, ["db:8080", "cache", "cache db:9090"]);
}

fn a_service_is_no_way_around(cluster: &Cluster) {
    assert_reached(cluster, "db=db.shop.svc.cluster.local:80", ["db", "", ""]);
}

fn the_plan_is_empty(cluster: &Cluster) {
    run(cluster, "plan --exit-code", 0);
}

/// Frozen, it also cannot delete its own table when `ignore` ends it.
fn a_hung_enforcer_lets_nothing_in(cluster: &Cluster) {
    cluster.lab.sh(1, "kill -STOP $(pgrep -x netpol)");
    assert_pods_reached(cluster, ["", "cache", "cache"]);
}

fn ignore_clears_the_rules(cluster: &Cluster) {
    assert!(cluster.lab.sh(1, "nft list tables").contains(TABLE));
    choose(cluster, Some("ignore"));
    run(cluster, "apply --yes --timeout 10m", 0);
    let tables = cluster.lab.sh(1, "nft list tables");
    assert!(!tables.contains(TABLE), "{tables}");
    all_is_open(cluster);
}

#[test]
#[ignore = "needs virtual machines, and UPSTREAM_BUILDS"]
fn outside_e2e_policies_hold_on_real_traffic_until_they_are_ignored() {
    let bundle = built("bundle");
    let cluster = Cluster::on(Lab::up_vms("vm-policies", 1), &Shape::new(&[1], &[1]));
    cluster.configure(json!({"artifacts": {"bundle": bundle}}));
    let installed = run(&cluster, "apply --timeout 10m", 0).text();
    assert!(!installed.contains("are refused"), "{installed}");
    cluster.fetch_kubeconfig();
    start_pods(&cluster);
    play(
        &cluster,
        &[
            ("no policy", all_is_open),
            ("deny", ingress_is_denied),
            ("ingress", selectors_and_ports_let_in),
            ("egress", egress_is_limited),
            ("service", a_service_is_no_way_around),
            ("plan", the_plan_is_empty),
            ("hung enforcer", a_hung_enforcer_lets_nothing_in),
            ("ignore", ignore_clears_the_rules),
        ],
    );
}
