//! Credentials end when they should, and a removal carries out nothing else: all on one small cluster.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::certs::{kubectl_with, local};
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::etcd::play;
use crate::lab::{eventually, succeed};
use crate::nodes_witness::{knows_of, run};
use crate::traffic;

const DENIED: &str = "this node was removed from the cluster";
const ALL_KEYS: &str = "kubernetes,etcd,front-proxy,service-account-key,secrets-key";

fn settings() -> Value {
    json!({"kubernetes": {"encrypt_secrets": true}})
}

fn kubectl(cluster: &Cluster, line: &str) -> String {
    cluster.kubectl(&Vec::from_iter(line.split(' ')))
}

fn exposed_keys(cluster: &Cluster) -> Value {
    cluster.provision(&["status", "--output", "json"]).summary()["exposed_keys"].take()
}

fn names_the_operator_in_a_private_file(cluster: &Cluster) {
    cluster.write("ada.conf", "readable by all");
    local(cluster, "chmod 644 ada.conf");
    let mut command = cluster.command(&["kubeconfig", "--out", "ada.conf"]);
    assert_eq!(succeed(command.env("SUDO_USER", "ada")), "Wrote ada.conf.");
    let file = cluster.path("ada.conf").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    let who = kubectl_with(cluster, "ada.conf", "auth whoami").unwrap();
    assert!(who.contains("admin:ada@"), "{who}");
    kubectl_with(cluster, "ada.conf", "get secrets").unwrap();
    run(cluster, "kubeconfig --out absent/ada.conf", 2).says("cannot write absent/ada.conf");
    run(cluster, "kubeconfig --out .", 2).says("not a regular file");
}

fn removes_the_dead_and_leaves_pending_edits(cluster: &Cluster) {
    let lab = &cluster.lab;
    assert_eq!(exposed_keys(cluster), json!([]));
    [2, 3].into_iter().for_each(|i| lab.power_off(i));
    cluster.configure(json!({
        "kubernetes": {
            "encrypt_secrets": false,
            "apiserver": {"extra_args": {"no-such-flag": "x"}},
            "kubelet": {"config": {"maxPods": 77}},
        },
        "network": {"dns_upstreams": ["192.0.2.53"], "encapsulation": "vxlan"},
        "artifacts": {"bundle": "gone"},
    }));
    let untouched = || {
        let files = "/etc/kubernetes/manifests/* /var/lib/kubelet/config.yaml /etc/cni/net.d/*";
        let processes = "pgrep -x 'kubelet|kube-apiserver|etcd'";
        let maps = "-n kube-system get configmap coredns kubeadm-config -o jsonpath={..data}";
        (
            lab.sh(1, &format!("sha256sum {files}; {processes}")),
            kubectl(cluster, maps),
        )
    };
    let before = untouched();
    let removal = cluster.provision(&["node", "remove", "node2", "node3", "--yes"]);
    cluster.configure(settings());
    cluster.reshape(&Shape::new(&[1], &[1]));
    removal.exits(0).says(&format!("--only {ALL_KEYS}"));
    assert_eq!(untouched(), before);
    assert_eq!(kubectl(cluster, "get nodes -o name"), "node/node1");
    let lists = "/etc/provision/renewal.conf /etc/provision/forwarding.conf";
    for gone in [2, 3] {
        assert_eq!(knows_of(cluster, 1, gone), [""; 0]);
        let address = lab.address(gone);
        let left = format!("{{ ip route; cat {lists}; }} | grep -F {address} || true");
        assert_eq!(lab.sh(1, &left), "");
    }
    let dns = cluster.get(&["-n", "kube-system", "deployment", "coredns"]);
    assert_eq!(dns["spec"]["replicas"], 1);
}

fn denies_a_removed_host_that_comes_back(cluster: &Cluster) {
    let lab = &cluster.lab;
    // As an earlier release, or a backup from before the removal, leaves the cluster.
    kubectl(
        cluster,
        "delete validatingadmissionpolicy,validatingadmissionpolicybinding provision-removed-nodes",
    );
    (cluster.provision(&["status"])).says("a removed host could register again");
    run(cluster, "apply", 0).says("deny node2, node3");

    lab.power_on(3);
    let own = lab.sh(3, "cat /var/lib/kubelet/pki/kubelet-client-current.pem");
    cluster.write("node3.pem", &format!("{own}\n"));
    let request = local(
        cluster,
        "openssl req -new -key node3.pem -subj /O=system:nodes/CN=system:node:node3 | base64 -w 0",
    );
    let renewal = json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
        "metadata": {"name": "renewal"},
        "spec": {
            "request": request, "usages": ["digital signature", "client auth"],
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
        },
    });
    cluster.write("renewal.json", &renewal.to_string());
    let as_node3 = format!(
        "--server https://{}:6443 --insecure-skip-tls-verify --client-certificate node3.pem --client-key node3.pem",
        lab.address(1)
    );
    let renew = format!("{as_node3} create --validate=false -f renewal.json");
    let refusal = kubectl_with(cluster, "/dev/null", &renew).unwrap_err();
    assert!(refusal.contains(DENIED), "{refusal}");
    // The kubelet takes a refusal for a Node that exists already, and logs only its search for that.
    let refused =
        "journalctl -u kubelet | grep -q 'Unable to register.*error getting existing node'";
    eventually("the kubelet is refused", PATIENCE, || {
        lab.try_sh(3, refused)
    });
    assert_eq!(kubectl(cluster, "get nodes -o name"), "node/node1");
    lab.power_off(3);
}

fn rotates_the_exposed_keys_but_spares_running_pods(cluster: &Cluster) {
    let exposed = ALL_KEYS.split(',');
    let exposed = Value::from_iter(exposed.map(|key| json!({"key": key, "hosts": ["node2"]})));
    assert_eq!(exposed_keys(cluster), exposed);
    run(cluster, "status", 0).says("these keys are exposed");

    cluster.deploy_web(&[1]);
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tokenless"},
        "spec": {"automountServiceAccountToken": false, "containers": [{
            "name": "main", "image": "docker.io/library/busybox:lab", "imagePullPolicy": "Never",
            "command": ["sh", "-c", "sleep 3600"],
        }]},
    }));
    traffic::serve(cluster, &[1]);
    kubectl(
        cluster,
        "wait --for condition=Ready pod/web-1 pod/tokenless",
    );
    let token = kubectl(cluster, "create token default");
    local(cluster, "cp admin.conf old.conf");
    let server = format!("--server https://{}:6443", cluster.lab.address(1));
    let old_credentials = || {
        let ask = "--insecure-skip-tls-verify get --raw /api";
        [
            kubectl_with(cluster, "old.conf", ask).is_ok(),
            kubectl_with(
                cluster,
                "/dev/null",
                &format!("{server} --token {token} {ask}"),
            )
            .is_ok(),
        ]
    };
    let generation = || cluster.get(&["deployment", "served"])["metadata"]["generation"].take();

    let stopped = run(cluster, "certs rotate-ca --yes", 1)
        .says("default/web-1 (no controller)")
        .says("(Deployment served)")
        .says("--restart-workloads");
    for spared in ["default/tokenless", "kube-system/"] {
        assert!(!stopped.stdout.contains(spared), "{}", stopped.stdout);
    }
    assert_eq!((old_credentials(), generation()), ([true; 2], json!(1)));
    assert_eq!(exposed_keys(cluster), exposed);

    let rolled = run(cluster, "certs rotate-ca --yes --restart-workloads", 1)
        .says("default/web-1 (no controller)");
    assert!(
        !rolled.stdout.contains("Deployment served"),
        "{}",
        rolled.stdout
    );
    assert_eq!(generation(), 2);

    // A pod that starts now has both CAs.
    kubectl(cluster, "delete pod web-1");
    cluster.deploy_web(&[1]);
    kubectl(cluster, "wait --for condition=Ready pod/web-1");
    run(cluster, "certs rotate-ca --yes", 0);
    cluster.fetch_kubeconfig();
    assert_eq!(old_credentials(), [false; 2]);
    assert_eq!(exposed_keys(cluster), json!([]));
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_dead_hosts_are_denied_and_their_keys_rotated() {
    let shape = Shape {
        etcd: vec![1],
        ..Shape::new(&[1, 2], &[1, 3])
    };
    let cluster = Cluster::blank("credentials", 3, &shape);
    cluster.configure(settings());
    cluster.install();
    play(
        &cluster,
        &[
            ("kubeconfig", names_the_operator_in_a_private_file),
            ("remove", removes_the_dead_and_leaves_pending_edits),
            ("deny", denies_a_removed_host_that_comes_back),
            ("rotate", rotates_the_exposed_keys_but_spares_running_pods),
        ],
    );
}
