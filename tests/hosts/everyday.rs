//! A cluster imported from everyday Kubespray settings, with `run` and `proxy` on it.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Ran, Shape};
use crate::etcd::play;
use crate::lab::eventually;

const LIMIT: Duration = Duration::from_secs(60);

/// What the lab has, in place of Kubespray's defaults.
const OF_THE_LAB: &str = "kube_proxy_mode=nftables enable_nodelocaldns=false kube_network_plugin=cni \
                          ingress_nginx_enabled=false";

fn import(cluster: &Cluster) {
    let usual = provision::base::yaml::load(&cluster.path("cluster.yaml"));
    let usual = usual.unwrap().to_value();
    cluster.write(
        "group_vars/all.yml",
        include_str!("../fixtures/kubespray-everyday.yml"),
    );
    let words = "import kubespray hosts.ini --force --kubernetes 1.34.3 -e".split(' ');
    let words = Vec::from_iter(words.chain([OF_THE_LAB]));
    cluster.provision(&words).exits(0).says("Not supported (0)");
    let file = provision::base::yaml::load(&cluster.path("cluster.yaml"));
    let mut file = file.unwrap().to_value();
    file["network"]["plugin"] = json!("bridge");
    file["ssh"] = usual["ssh"].clone();
    cluster.configure(file);
}

fn settings_are_in_effect(cluster: &Cluster) {
    let mut curl = cluster.lab.command("curl");
    let url = |port: u16| format!("http://{}:{port}/metrics", cluster.lab.address(1));
    curl.args(["-s", "-m", "10", "--noproxy", "*", &url(2381), &url(10249)]);
    let metrics = Ran::of(&mut curl).stdout;
    let dns = cluster.get(&["-n", "kube-system", "deployment", "coredns"]);
    let dns_pod = &dns["spec"]["template"]["spec"];
    let corefile = cluster.get(&["-n", "kube-system", "configmap", "coredns"]);
    let server = cluster.get(&["-n", "kube-system", "pod", "kube-apiserver-node1"]);
    let kubelet = cluster.lab.sh(1, "ps -ww -C kubelet -o args=");
    let has_files = |path: &str| !cluster.lab.sh(1, &format!("ls {path}")).is_empty();
    let found = json!({
        "quota": metrics.contains("etcd_server_quota_backend_bytes 8.589934592e+09"),
        "proxy": metrics.contains("kubeproxy_"),
        "data": [has_files("/data/etcd/member"), has_files("/data/containerd")],
        "handler": cluster.get(&["runtimeclass", "nvidia"])["handler"],
        "dns": [dns["spec"]["replicas"], dns_pod["containers"][0]["resources"]["limits"]["memory"]],
        "names": corefile.to_string().contains("vault.corp.example"),
        "patch": server["metadata"]["annotations"]["a"],
        "kubelet": kubelet.contains("--v=4") && kubelet.contains("--cloud-provider=external"),
    });
    let wanted = json!({
        "quota": true, "proxy": true, "data": [true, true], "handler": "nvidia", "dns": [3, "500Mi"],
        "names": true, "patch": "b", "kubelet": true,
    });
    assert_eq!(found, wanted);
    cluster
        .assert_converged()
        .says("a container has its machine's clock");
}

fn run_takes_hosts_and_login_from_the_file(cluster: &Cluster) {
    let ran = cluster.provision(&["run", "all", "-a", "id -un"]).exits(0);
    assert_eq!(ran.stdout, "node1, node2 | CHANGED | rc=0\nops\n");
    let ran = cluster.provision(&["run", "node2", "-b", "-a", "id -un"]);
    assert_eq!(ran.exits(0).stdout, "node2 | CHANGED | rc=0\nroot\n");
}

/// A container has no clock to set, so the role is run by itself, on a unit that only sleeps.
fn the_time_service_gets_and_loses_its_servers(cluster: &Cluster) {
    cluster.lab.sh(
        1,
        "echo 'pool own.example' >/etc/chrony.conf
        printf '[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n' \
            >/etc/systemd/system/chronyd.service
        systemctl daemon-reload",
    );
    let role = concat!(env!("CARGO_MANIFEST_DIR"), "/roles/ntp");
    let apply = |block: &str, stale: Value| {
        let ntp = json!({
            "is_on": true, "unit": "chronyd", "file": "/etc/chrony.conf", "creates": false,
            "block": block, "stale": stale,
        });
        let site = json!([{"hosts": "node1", "gather_facts": false, "vars": {"ntp": ntp}, "roles": [role]}]);
        cluster.write("ntp.yml", &site.to_string());
        let key = format!("--private-key={}", cluster.lab.key().display());
        let known = cluster.lab.known_hosts();
        let known = format!("--ssh-common-args=-oUserKnownHostsFile={}", known.display());
        let words = [
            "play",
            "-bi",
            "hosts.ini",
            "-u",
            "ops",
            &key,
            &known,
            "ntp.yml",
        ];
        cluster.provision(&words).exits(0);
        let state = "systemctl is-enabled -q chronyd && systemctl is-active -q chronyd &&
            systemctl show -p MainPID chronyd";
        (
            cluster.lab.sh(1, state),
            cluster.lab.sh(1, "cat /etc/chrony.conf"),
        )
    };
    let named = apply("server a.example\n", json!([]));
    assert!(named.1.contains("\nserver a.example\n"), "{}", named.1);
    assert_eq!(apply("server a.example\n", json!([])), named);
    let (process, file) = apply("", json!(["/etc/chrony.conf"]));
    assert_eq!(file, "pool own.example");
    assert_ne!(process, named.0);
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn the_proxy_fails_over(cluster: &Cluster) {
    let mut command = cluster.command(&["proxy", "--out", "proxy.conf"]);
    let _proxy = Running(command.stdout(Stdio::null()).spawn().unwrap());
    let path = cluster.path("proxy.conf");
    let text = eventually("the kubeconfig is written", LIMIT, || {
        fs::read_to_string(&path).ok()
    });
    assert!(text.contains("https://127.0.0.1:"));
    let kubeconfig = format!("--kubeconfig={}", path.display());
    let list = || cluster.kubectl(&[&kubeconfig, "get", "nodes", "-o", "name"]);
    assert_eq!(list(), "node/node1\nnode/node2");
    // Each in turn, since either may be the one in use. A stopped process answers nothing.
    for host in [1, 2] {
        let process = cluster.lab.sh(host, "ps -C kube-apiserver -o pid=");
        cluster.lab.sh(host, &format!("kill -STOP {process}"));
        let listed = cluster.try_kubectl(&[&kubeconfig, "get", "nodes", "-o", "name"]);
        cluster.lab.sh(host, &format!("kill -CONT {process}"));
        assert_eq!(listed.as_deref(), Some("node/node1\nnode/node2"));
    }
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_everyday_settings_are_imported_and_run_and_proxy_reach_their_cluster() {
    let shape = Shape {
        etcd: vec![1],
        ..Shape::new(&[1, 2], &[1, 2])
    };
    let cluster = Cluster::blank("everyday", 2, &shape);
    import(&cluster);
    for host in [1, 2] {
        let wrapper = "printf '#!/bin/sh\nexec /usr/local/bin/runc \"$@\"\n' >/usr/bin/nvidia-container-runtime
            chmod +x /usr/bin/nvidia-container-runtime";
        cluster.lab.sh(host, wrapper);
        // A host's root is an overlay, which cannot hold containers.
        let disk =
            "mkdir /data /var/lib/containers/disk; mount --bind /var/lib/containers/disk /data";
        cluster.lab.sh(host, disk);
    }
    cluster.install();
    play(
        &cluster,
        &[
            ("settings", settings_are_in_effect),
            ("run", run_takes_hosts_and_login_from_the_file),
            ("proxy", the_proxy_fails_over),
            ("clock", the_time_service_gets_and_loses_its_servers),
        ],
    );
}
