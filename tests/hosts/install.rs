//! From blank hosts to a working cluster, in each shape.

use serde_json::json;

use crate::backups;
use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{Lab, eventually};

#[test]
#[ignore = "needs the lab: run make test"]
fn a_highly_available_cluster_survives_power_cuts() {
    let shape = Shape::new(&[1, 2, 3], &[4, 5]).with(
        5,
        r#"node_labels="{'zone': 'b'}" node_taints="['slow=yes:PreferNoSchedule']""#,
    );
    let cluster = Cluster::blank("install", 5, &shape);
    let (lab, all) = (&cluster.lab, 1..=5);

    let install = cluster.install();
    println!(
        "install on 3 + 2 hosts: {:.1} s",
        install.took.as_secs_f64()
    );
    assert_eq!(
        cluster.ready_nodes(),
        ["node1", "node2", "node3", "node4", "node5"]
    );
    assert_eq!(
        cluster.get(&["-n", "kube-system", "deployment", "coredns"])["status"]["availableReplicas"],
        2
    );
    eventually(
        "every kubelet has told of starting the check's pod",
        PATIENCE,
        || {
            let started = "get events -n kube-system --field-selector reason=Started --no-headers -o custom-columns=N:.source.host,P:.involvedObject.name";
            let started = cluster.kubectl(&Vec::from_iter(started.split(' ')));
            let has_run = |i| {
                let mut lines = started.lines();
                lines.any(|line| {
                    line.starts_with(&format!("node{i} ")) && line.contains("provision-verify-")
                })
            };
            (1..=5).all(has_run).then_some(())
        },
    );
    let node5 = cluster.get(&["node", "node5"]);
    assert_eq!(node5["metadata"]["labels"]["zone"], "b");
    assert_eq!(
        node5["spec"]["taints"],
        json!([{"key": "slow", "value": "yes", "effect": "PreferNoSchedule"}])
    );
    let tokens = cluster.get(&[
        "secrets",
        "-A",
        "--field-selector",
        "type=bootstrap.kubernetes.io/token",
    ]);
    assert_eq!(tokens["items"], json!([]));

    // Each host has only what it runs, and a worker has no key but its kubelet's.
    assert_eq!(
        lab.sh(4, "ls /usr/local/bin | grep -c -e etcd -e kubectl || true"),
        "0"
    );
    assert!(
        !lab.sh(4, "ctr -n k8s.io images ls -q")
            .contains("kube-apiserver")
    );
    assert_eq!(
        lab.sh(
            4,
            "grep -rl 'PRIVATE KEY' /etc/kubernetes /var/lib/provision /run/provision || true"
        ),
        ""
    );
    assert_eq!(
        lab.sh(1, "find /etc/kubernetes -name '*.key' ! -perm 600"),
        ""
    );
    // The result is an ordinary kubeadm cluster.
    assert!(
        lab.sh(2, "kubeadm certs check-expiration")
            .contains("apiserver-kubelet-client")
    );

    cluster.deploy_web(&[4, 5]);
    cluster.assert_web_answers(&[4, 5]);
    // The lab's gateway has no route to pods, so an answer from it shows the masquerade.
    let outside = "wget -T 5 -qO- http://10.77.0.1:9 2>&1 || true";
    assert!(
        cluster
            .kubectl(&["exec", "web-4", "--", "sh", "-c", outside])
            .contains("refused")
    );

    let before: Vec<_> = all.clone().map(|i| cluster.processes(i)).collect();
    let second = cluster.assert_converged();
    println!("second run: {:.2} s", second.took.as_secs_f64());
    assert_eq!(
        all.clone()
            .map(|i| cluster.processes(i))
            .collect::<Vec<_>>(),
        before
    );
    cluster.provision(&["status"]).exits(0).says("is healthy");

    lab.power_off(1);
    cluster.fetch_kubeconfig();
    eventually("the API takes a write", PATIENCE, || {
        cluster.try_kubectl(&["label", "--overwrite", "node", "node4", "seen=yes"])
    });
    eventually("the other nodes stay Ready", PATIENCE, || {
        (cluster.ready_nodes() == ["node2", "node3", "node4", "node5"]).then_some(())
    });
    cluster.assert_web_answers(&[4, 5]);
    cluster
        .provision(&["status"])
        .exits(1)
        .says("node1 Unreachable");

    (2..=5).for_each(|i| lab.power_off(i));
    all.for_each(|i| lab.power_on(i));
    cluster.assert_web_answers(&[4, 5]);
    eventually("all is healthy again", PATIENCE, || {
        (cluster.provision(&["status"]).code == Some(0)).then_some(())
    });
    assert_eq!(cluster.ready_nodes().len(), 5);
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_one_hardened_and_cut_off_host_is_a_cluster_that_can_be_upgraded() {
    let cluster = Cluster::blank("single", 1, &Shape::new(&[1], &[1]));
    cluster.lab.sh(
        1,
        r"
        printf 'AllowTcpForwarding no\nMaxSessions 2\n' >/etc/ssh/sshd_config.d/hardened.conf
        echo 'Defaults umask=0077' >/etc/sudoers.d/hardened
        echo 'https_proxy=http://proxy.invalid:3128' >>/etc/environment
        mount -t tmpfs -o noexec tmp /tmp
        ip route delete default
        : >/etc/resolv.conf
        systemctl restart ssh",
    );
    let bundle = Lab::bundle_with(&["--containerd", "1.7", "1.33.4"]);
    cluster.configure(json!({"kubernetes": {"version": "1.33"}, "artifacts": {"bundle": bundle}}));
    cluster.install();
    let node = cluster.get(&["node", "node1"]);
    assert!(
        node["status"]["nodeInfo"]["containerRuntimeVersion"]
            .as_str()
            .unwrap()
            .starts_with("containerd://1.7.")
    );
    assert!(node["spec"]["taints"].is_null());
    assert_eq!(
        cluster
            .lab
            .try_sh(1, "grep -r proxy.invalid /etc/kubernetes"),
        None
    );
    assert!(
        std::fs::read_to_string(cluster.path("cluster.lock"))
            .unwrap()
            .contains("1.33.4")
    );
    cluster.deploy_web(&[1]);
    cluster.assert_web_answers(&[1]);
    cluster.assert_converged();

    cluster.configure(json!({"kubernetes": {"version": "1.34"}}));
    let upgraded = cluster.provision(&["upgrade", "--yes"]).exits(0);
    upgraded.says("containerd 2.1.9 2.1.9 yes node1");
    crate::upgrade::assert_runs(&cluster, 1, "1.34.3");
    assert!(
        std::fs::read_to_string(cluster.path("cluster.lock"))
            .unwrap()
            .contains("1.34.3")
    );
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_separate_etcd_and_nodes_on_two_subnets() {
    let shape = Shape {
        etcd: vec![4, 5, 6],
        ..Shape::new(&[1], &[2, 3])
    };
    let cluster = Cluster::on(Lab::up_routed("routed", 6, &[3]), &shape);
    cluster.configure(json!({"etcd": {"backup": {"recipients": [backups::own_key(&cluster)]}}}));
    cluster.provision(&["apply", "--forks", "1"]).exits(0);
    cluster.fetch_kubeconfig();
    backups::assert_a_scheduled_backup_is_whole(&cluster);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
    assert_eq!(cluster.lab.sh(4, "cd /etc/kubernetes/pki && ls"), "etcd");
    assert_eq!(
        cluster
            .lab
            .try_sh(4, "command -v kubelet || command -v containerd"),
        None
    );
    let routes = cluster.lab.sh(2, "ip route show proto 233");
    assert!(
        routes.contains("via 10.77.0.11 dev eth0") && routes.contains("dev provision.vx"),
        "{routes}"
    );
    cluster.deploy_web(&[2, 3]);
    cluster.assert_web_answers(&[2, 3]);
    cluster.lab.power_off(3);
    cluster.lab.power_on(3);
    cluster.assert_web_answers(&[3, 2]);
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_in_a_cloud_the_private_address_and_vxlan_are_chosen() {
    let cluster = Cluster::blank("dropped", 2, &Shape::new(&[1], &[2]));
    let choose = |encapsulation: &str| {
        let api = json!({"endpoint": "10.77.0.11:6443"});
        cluster.configure(
            json!({"kubernetes": {"api": api}, "network": {"encapsulation": encapsulation}}),
        );
    };
    let [from, to] = crate::lab::FOREIGN_ADDRESSES;
    let without_vxlan = [from, to, "ip daddr 10.77.0.12 udp dport 4789"];
    cluster.lab.sh(2, "ip address add 203.0.113.2/24 dev eth0");

    cluster.lab.drop_between_hosts(&without_vxlan);
    let before = cluster.disk(2);
    for (encapsulation, command) in [("vxlan", "plan"), ("auto", "apply")] {
        choose(encapsulation);
        let ran = cluster.provision(&[command]).exits(1);
        ran.says("node1 cannot reach UDP port 4789")
            .says("found 1 problem");
    }
    assert_eq!(cluster.disk(2), before);

    cluster.lab.drop_between_hosts(&[from, to]);
    let plan = cluster.provision(&["plan"]);
    plan.says("apply chooses VXLAN if");
    let ran = cluster.install();
    ran.says("use VXLAN: pods' addresses do not pass between node1 and node2")
        .says("private address 10.77.0.12");
    cluster.assert_converged();
    for i in [1, 2] {
        let lent = "ip -o address show dev lo to 10.233.64.0/18; ip route show dev eth0 proto 233 root 10.233.64.0/18";
        assert_eq!(cluster.lab.sh(i, lent), "");
    }
    assert_eq!(cluster.lab.try_sh(2, "pgrep haproxy"), None);
    cluster.deploy_web(&[1, 2]);
    cluster.assert_web_answers(&[2, 1]);

    cluster.lab.drop_between_hosts(&without_vxlan);
    let ran = cluster.provision(&["verify", "--timeout", "5s"]).exits(1);
    ran.says("a pod on this node does not reach a pod on node")
        .says("UDP port 4789");

    // After a spell of `vxlan`, `auto` tries the network as it is now.
    for (dropped, device) in [(&[from, to][..], "provision.vx"), (&[], "eth0")] {
        cluster.lab.drop_between_hosts(dropped);
        for encapsulation in ["vxlan", "auto"] {
            choose(encapsulation);
            cluster.provision(&["apply"]).exits(0);
        }
        let route = cluster.lab.sh(2, "ip route show 10.233.64.0/24");
        assert!(route.contains(&format!(" dev {device} ")), "{route}");
        cluster.assert_web_answers(&[2, 1]);
        cluster.assert_converged();
    }
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_failing_control_plane_is_never_reported_as_created() {
    let cluster = Cluster::blank("failing", 1, &Shape::new(&[1], &[1]));
    cluster.configure(
        json!({"kubernetes": {"scheduler": {"extra_args": {"no-such-flag": "a 'b' $(c) $$"}}}}),
    );
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("kube-scheduler keeps crashing")
        .says("unknown flag: --no-such-flag");
    assert!(
        cluster
            .lab
            .sh(1, "cat /etc/kubernetes/manifests/kube-scheduler.yaml")
            .contains("--no-such-flag=a 'b' $$(c) $$$$")
    );
    cluster.configure(json!({}));
    cluster.install();
    assert_eq!(cluster.ready_nodes(), ["node1"]);
}
