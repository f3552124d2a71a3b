//! The catalogue's own templates and its parts on hosts. The lab has none of the entries' images, so
//! BusyBox stands in for kube-vip and CoreDNS for the DNS cache, and the other pods do not start.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{eventually, succeed};
use crate::mirror::Mirror;

const BUSYBOX: &str = "docker.io/library/busybox:lab";
const ADDRESS: &str = "10.77.0.100";
const CACHE: &str = "169.254.25.10";

/// Like a kube-vip that is killed, it leaves its address behind.
pub(crate) const HOLD_THE_ADDRESS: &str = "test -s /etc/kubernetes/admin.conf || exit
mkdir /www; echo OK >/www/metrics; httpd -p 2112 -h /www
ip address add $address/$vip_subnet dev $vip_interface
trap exit TERM; sleep 9999 & wait";

pub(crate) fn kube_vip(script: &str) -> Value {
    let container = json!({"name": "kube-vip", "image": BUSYBOX, "command": ["sh", "-c", script]});
    json!({"patches": [{"kind": "Pod", "metadata": {"name": "kube-vip"}, "spec": {"containers": [container]}}]})
}

fn dns_cache(cluster: &Cluster) -> Value {
    let coredns = cluster.get(&["-n", "kube-system", "deployment", "coredns"]);
    let image = &coredns["spec"]["template"]["spec"]["containers"][0]["image"];
    let container = json!({"name": "node-cache", "image": image, "args": ["-conf", "/etc/coredns/Corefile.base"]});
    json!({
        "zones": [{"names": ["a.example", "b.example"], "servers": ["10.77.0.1:5353"], "cache": 0}],
        "patches": [{"target": {"kind": "DaemonSet"}, "merge": {"spec": {"template": {"spec": {"containers": [container]}}}}}],
    })
}

/// What the real cache does at its start.
fn lay_the_cache(cluster: &Cluster, i: usize) {
    cluster.lab.sh(i, &format!(
        "ip link add nodelocaldns type bridge; ip address add {CACHE}/32 dev nodelocaldns
iptables -I INPUT -p udp -d {CACHE} --dport 53 -j ACCEPT -m comment --comment 'NodeLocal DNS Cache: allow DNS traffic'"
    ));
}

fn serve_krew(cluster: &Cluster) -> Mirror {
    let folder = "mirror/github.com/kubernetes-sigs/krew/releases/download/v0.5.0";
    cluster.write(
        &format!("{folder}/krew-linux_amd64"),
        "#!/bin/sh\necho \"stand-in $*\"\n",
    );
    let mut tar = cluster.lab.command("tar");
    tar.args(["czf", "krew-linux_amd64.tar.gz", "./krew-linux_amd64"]);
    succeed(tar.current_dir(cluster.path(folder)));
    // The lab has no mirror of packages, and a host that has the program needs none.
    cluster.lab.sh(1, "ln -s /bin/true /usr/bin/git");
    Mirror::serve(cluster, &cluster.path("mirror"))
}

/// What is on a host of any entry.
fn traces(cluster: &Cluster, i: usize) -> String {
    cluster.lab.sh(i, &format!(
        "find /etc /opt /usr/local /var/lib/provision -name '*kube-vip*' -o -name '*krew*' -o -name '*helm*' \
           -o -name dns-cache -o -name provision.sh -o -name completion 2>/dev/null | grep -v '^/usr/local/bin/helm$' || true
{{ ip -o address; iptables-save; }} | grep -e {ADDRESS}/ -e nodelocaldns -e NodeLocal || true"
    ))
}

fn check_tools(cluster: &Cluster) {
    let logged_in = |line: &str| {
        cluster
            .lab
            .sh(1, &format!("HOME=/root bash -lic '{line}' 2>/dev/null"))
    };
    assert_eq!(logged_in("helm list -A -o json"), "[]");
    assert_eq!(logged_in("k krew version"), "stand-in version");
    for (line, offered) in [
        ("k get node nod", "node2"),
        ("kubectl ro", "rollout"),
        ("helm unin", "uninstall"),
    ] {
        let program = line.split(' ').next().unwrap();
        let words = logged_in(&format!(
            "COMP_LINE=\"{line}\" COMP_POINT={}; $(complete -p {program} | cut -d \" \" -f 5) {program}; echo \"${{COMPREPLY[@]}}\"",
            line.len()
        ));
        assert!(words.contains(offered), "{line}: {words}");
    }
    assert!(
        fs::read_to_string(cluster.path("cluster.lock"))
            .unwrap()
            .contains("krew-linux_amd64.tar.gz")
    );
    assert_eq!(traces(cluster, 2), "");
}

fn check_kube_vip(cluster: &Cluster, configure: impl Fn(Value)) {
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
    assert!(
        cluster
            .lab
            .sh(2, "cat /etc/kubernetes/kubelet.conf")
            .contains(ADDRESS)
    );
    let restarts = || {
        let path = "jsonpath={.status.containerStatuses[0].restartCount}";
        cluster.try_kubectl(&[
            "get",
            "-n",
            "kube-system",
            "pod",
            "kube-vip-node1",
            "-o",
            path,
        ])
    };
    assert_eq!(
        eventually("the pod is mirrored", PATIENCE, || restarts()
            .filter(|count| !count.is_empty())),
        "0"
    );
    cluster
        .provision(&["certs", "renew", "--only", "admin", "--yes"])
        .exits(0);
    eventually("kube-vip restarts", PATIENCE, || {
        restarts().filter(|count| count != "0")
    });

    configure(json!({}));
    cluster
        .provision(&["apply", "--yes"])
        .exits(1)
        .says("kube-vip would be removed");
    configure(json!({"kube-vip": kube_vip("exit 1")}));
    let broken = cluster
        .provision(&["apply", "--yes", "--timeout", "20s"])
        .exits(1);
    broken.says("its previous files are back, and it is healthy again");
}

fn check_objects(cluster: &Cluster) {
    let deployment = cluster.get(&["-n", "kube-system", "deployment", "metrics-server"]);
    let pod = &deployment["spec"]["template"]["spec"];
    assert!(
        !pod["containers"][0]["args"]
            .to_string()
            .contains("insecure")
    );
    let account = "--as=system:serviceaccount:kube-system:metrics-server";
    assert_eq!(
        cluster.kubectl(&[
            "auth",
            "can-i",
            "get",
            "nodes",
            "--subresource=metrics",
            account
        ]),
        "yes"
    );
    // What it will do: reach a kubelet at its address, trusting only the cluster's authority.
    cluster.write(
        "ca.crt",
        &cluster.lab.sh(1, "cat /etc/kubernetes/pki/ca.crt"),
    );
    let token = cluster.kubectl(&["-n", "kube-system", "create", "token", "metrics-server"]);
    let mut ask = cluster.lab.command(cluster.lab.kubectl_path());
    ask.args([
        "--kubeconfig=/dev/null",
        "--certificate-authority=ca.crt",
        "--token",
        &token,
    ]);
    ask.args([
        "--server=https://10.77.0.12:10250",
        "get",
        "--raw",
        "/metrics/resource",
    ]);
    assert!(succeed(ask.current_dir(cluster.path(""))).contains("node_cpu_usage_seconds_total"));

    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    cluster.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "a"}, "spec": claim}));
    assert_eq!(
        cluster.get(&["pvc", "a"])["spec"]["storageClassName"],
        "local-path"
    );

    cluster.deploy_web(&[2]);
    cluster.assert_web_answers(&[2]);
    let resolver = cluster.kubectl(&["exec", "web-2", "--", "cat", "/etc/resolv.conf"]);
    assert!(
        resolver.contains(&format!("nameserver {CACHE}\nnameserver 10.233.0.10")),
        "{resolver}"
    );
    let answer = cluster.kubectl(&[
        "exec",
        "web-2",
        "--",
        "nslookup",
        "-type=a",
        "kubernetes.default.svc.cluster.local",
        CACHE,
    ]);
    assert!(answer.contains("10.233.0.1"), "{answer}");
}

fn check_options(cluster: &Cluster) {
    let deployment = cluster.get(&["-n", "kube-system", "deployment", "metrics-server"]);
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(pod["containers"][0]["ports"][0]["containerPort"], 4443);
    assert_eq!(
        (&pod["hostNetwork"], &pod["tolerations"][0]["key"]),
        (&json!(true), &json!("pool"))
    );
    assert_eq!(
        cluster.get(&["storageclass", "local"])["reclaimPolicy"],
        "Retain"
    );
    assert_eq!(
        cluster.try_kubectl(&["get", "storageclass", "local-path"]),
        None
    );
    let labels = &cluster.get(&["namespace", "storage"])["metadata"]["labels"];
    assert_eq!(labels["pod-security.kubernetes.io/enforce"], "privileged");
    let config = cluster.get(&["-n", "storage", "configmap", "local-path-config"]);
    let paths: Value =
        serde_json::from_str(config["data"]["config.json"].as_str().unwrap()).unwrap();
    assert_eq!(paths["nodePathMap"][0]["paths"], json!(["/srv/a \"b\""]));
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_catalogues_own_entries_come_change_and_go() {
    let cluster = Cluster::blank("catalogue", 2, &Shape::new(&[1], &[2]));
    let _mirror = serve_krew(&cluster);
    cluster.lab.sh(1, "echo theirs >/usr/local/bin/helm");
    let configure = |addons: Value| {
        cluster.configure(json!({
            "kubernetes": {"api": {"endpoint": ADDRESS}},
            "network": {"proxy": {"mode": "nftables"}},
            "artifacts": {"mirrors": Mirror::settings()},
            "addons": addons,
        }));
    };
    let on_hosts = json!({"kube-vip": kube_vip(HOLD_THE_ADDRESS), "helm": {}, "krew": {}, "kubectl-completion": {"alias": "k"}});
    configure(on_hosts.clone());
    cluster.install_with_test_image();
    // Each of these prints its fault, and the rest still runs.
    let passes = |check: &dyn Fn()| catch_unwind(AssertUnwindSafe(check)).is_ok();
    let mut passed = passes(&|| check_tools(&cluster));
    passed &= passes(&|| check_kube_vip(&cluster, configure));

    let mut all = on_hosts.clone();
    all["metrics-server"] = json!({"wait": false});
    all["local-path"] = json!({"wait": false});
    all["node-local-dns"] = dns_cache(&cluster);
    (1..=2).for_each(|i| lay_the_cache(&cluster, i));
    configure(all.clone());
    cluster.install();
    passed &= passes(&|| check_objects(&cluster));
    passed &= passes(&|| drop(cluster.assert_converged()));

    let scheduling = json!(["pool=a:NoSchedule", {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}]);
    all["metrics-server"] = json!({
        "wait": false, "replicas": 2, "host_network": true, "verify_kubelets": false, "resolution": "1m",
        "node_selector": {"pool": "a"}, "tolerations": scheduling,
    });
    all["local-path"] = json!({
        "wait": false, "namespace": "storage", "storage_class": "local", "reclaim_policy": "Retain",
        "default_class": false, "debug": true, "path": "/srv/a \"b\"",
    });
    configure(all);
    cluster.provision(&["apply", "--yes"]).exits(0);
    passed &= passes(&|| check_options(&cluster));

    configure(json!({"kube-vip": on_hosts["kube-vip"]}));
    // A limited run leaves the cache's DaemonSet, and so its device.
    cluster
        .provision(&["apply", "--yes", "--limit", "node2"])
        .exits(0);
    assert!(traces(&cluster, 2).contains("nodelocaldns"));
    cluster.provision(&["apply", "--yes"]).exits(0);
    let kinds =
        "deployments,daemonsets,services,configmaps,clusterroles,storageclasses,apiservices";
    let left = cluster.kubectl(&["get", "-A", "-o", "name", kinds]);
    // The record stays for as long as the namespace does.
    let left = left.replace("configmap/provision-addon-local-path", "");
    for name in [
        "metrics-server",
        "metrics.k8s.io",
        "local-path",
        "storageclass",
        "node-local-dns",
        "kube-dns-upstream",
    ] {
        assert!(!left.contains(name), "{name} in {left}");
    }
    assert!(
        !cluster
            .lab
            .sh(2, "cat /var/lib/kubelet/config.yaml")
            .contains(CACHE)
    );
    assert_eq!(cluster.lab.sh(1, "cat /usr/local/bin/helm"), "theirs");
    configure(json!({"kube-vip": {"enabled": false}}));
    cluster
        .provision(&["apply", "--yes", "--limit", "node1"])
        .exits(0);
    assert_eq!([traces(&cluster, 1), traces(&cluster, 2)], ["", ""]);

    configure(on_hosts);
    cluster
        .provision(&["apply", "--yes", "--limit", "node1"])
        .exits(0);
    assert!(traces(&cluster, 1).contains(ADDRESS));
    lay_the_cache(&cluster, 2);
    cluster.provision(&["reset", "--yes"]).exits(0);
    assert_eq!([traces(&cluster, 1), traces(&cluster, 2)], ["", ""]);
    assert_eq!(cluster.lab.sh(1, "cat /usr/local/bin/helm"), "theirs");
    assert!(passed, "a check above has failed");
}
