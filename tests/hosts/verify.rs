//! Exit 0 means that pods work: the check with a real pod, and the hosts that fail it.

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::etcd::play;
use crate::lab::eventually;
use crate::nodes_witness::run;

const FOREIGN_CNI: &str = "/etc/cni/net.d/10-flannel.conflist";
const REJECT: &str = "-j REJECT --reject-with icmp-host-prohibited";
/// The timer would mend what these scenes break.
const STOP_TIMER: &str = "systemctl stop provision-network.timer provision-network.service";
const ON_BOTH: [&str; 2] = [
    "node1: start a pod, resolve a Service, reach a pod on node2",
    "node2: start a pod, resolve a Service, reach a pod on node1",
];

/// What the pods of a run with `--output json` have shown, as "host: task".
pub(crate) fn pods_started(ran: &Ran) -> Vec<String> {
    let events = (ran.stdout.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap());
    let shown = |event: Value| {
        let (host, task) = (event["host"].as_str()?, event["task"].as_str()?);
        (task.starts_with("start a pod")).then(|| format!("{host}: {task}"))
    };
    let mut all = Vec::from_iter(events.filter_map(shown));
    all.sort();
    all
}

fn leftovers(cluster: &Cluster) -> String {
    let words = "get pods,jobs -A -l provision/verify -o name";
    cluster.kubectl(&Vec::from_iter(words.split(' ')))
}

fn leave_cni_config(cluster: &Cluster) {
    let config = json!({"name": "old", "cniVersion": "1.0.0", "plugins": [{"type": "flannel"}]});
    let write = format!("mkdir -p /etc/cni/net.d; echo '{config}' >{FOREIGN_CNI}");
    cluster.lab.sh(2, &write);
}

/// Kills `verify` while its pod waits for a sandbox that node2 cannot make.
fn kill_a_check(cluster: &Cluster) {
    leave_cni_config(cluster);
    let mut command = cluster.command(&["verify", "--limit", "node2"]);
    let mut child = command.spawn().unwrap();
    eventually("the check has a pod", PATIENCE, || {
        leftovers(cluster).contains("pod/").then_some(())
    });
    child.kill().unwrap();
    child.wait().unwrap();
    cluster.lab.sh(2, &format!("rm {FOREIGN_CNI}"));
}

fn passes_a_cordon_a_taint_and_pod_security(cluster: &Cluster) {
    let kubectl = |words: &str| cluster.kubectl(&Vec::from_iter(words.split(' ')));
    kubectl("label namespace kube-system pod-security.kubernetes.io/enforce=restricted");
    kubectl("cordon node2");
    kubectl("taint node node2 theirs=1:NoSchedule");
    let ran = run(cluster, "verify --output json", 0);
    assert_eq!(pods_started(&ran), ON_BOTH);
    assert_eq!(leftovers(cluster), "");
    kubectl("label namespace kube-system pod-security.kubernetes.io/enforce-");
    kubectl("uncordon node2");
    kubectl("taint node node2 theirs-");
    assert_eq!(pods_started(&cluster.assert_converged()), [""; 0]);
}

fn names_a_foreign_cni_config(cluster: &Cluster) {
    leave_cni_config(cluster);
    run(cluster, "status", 1).says(FOREIGN_CNI);
    let ran = run(cluster, "apply", 1);
    ran.says("a pod does not start on node2")
        .says(FOREIGN_CNI)
        .says(r#"failed to find plugin "flannel""#);
    assert_eq!(leftovers(cluster), "");
    cluster.lab.sh(2, &format!("rm {FOREIGN_CNI}"));
    run(cluster, "status", 1).says("node2: its last check with a pod failed");
    assert_eq!(pods_started(&cluster.assert_converged()), ON_BOTH[1..]);
    run(cluster, "status", 0);
}

fn names_a_rejecting_rule(cluster: &Cluster) {
    cluster
        .lab
        .sh(2, &format!("{STOP_TIMER}; iptables -I FORWARD {REJECT}"));
    let ran = cluster.provision(&["verify", "--limit", "node2", "--timeout", "5s"]);
    cluster.lab.sh(2, &format!("iptables -D FORWARD {REJECT}"));
    ran.exits(1)
        .says("does not reach a pod on node1")
        .says(&format!(
            "on node2, the iptables rule `-A FORWARD {REJECT}`"
        ));
}

fn notices_that_forwarding_is_off(cluster: &Cluster) {
    cluster.lab.sh(
        2,
        &format!("{STOP_TIMER}; echo 0 >/proc/sys/net/ipv4/ip_forward"),
    );
    for command in ["status", "verify --limit node2"] {
        run(cluster, command, 1).says("net.ipv4.ip_forward is 0");
    }
    let ran = run(cluster, "apply --output json", 0);
    assert_eq!(pods_started(&ran), ON_BOTH[1..]);
}

fn names_what_refuses_its_pod(cluster: &Cluster) {
    let kubectl = |words: &str| cluster.kubectl(&Vec::from_iter(words.split(' ')));
    kubectl("-n kube-system create quota no-more --hard pods=0");
    eventually("the quota counts", PATIENCE, || {
        let quota = cluster.get(&["-n", "kube-system", "quota", "no-more"]);
        quota["status"]["used"]["pods"].as_str().map(drop)
    });
    let ran = cluster.provision(&["verify", "--limit", "node2"]);
    kubectl("-n kube-system delete quota no-more");
    ran.exits(1).says("exceeded quota: no-more");
    assert_eq!(leftovers(cluster), "");
}

fn finishes_a_killed_check(cluster: &Cluster) {
    kill_a_check(cluster);
    assert_eq!(pods_started(&cluster.assert_converged()), ON_BOTH[1..]);
    assert_eq!(leftovers(cluster), "");
}

/// The same bytes under another path, which a drop-in makes the unit start.
fn notices_another_binary(cluster: &Cluster) {
    let folder = "/etc/systemd/system/containerd.service.d";
    let restart = "systemctl daemon-reload && systemctl restart containerd";
    cluster.lab.sh(2, &format!(
        r"cp /usr/local/bin/containerd /opt/containerd-other && mkdir -p {folder} &&
        printf '[Service]\nExecStart=\nExecStart=/opt/containerd-other\n' >{folder}/other.conf && {restart}"
    ));
    let ran = cluster.provision(&["apply"]);
    let undo = format!("rm {folder}/other.conf && {restart} && rm /opt/containerd-other");
    cluster.lab.sh(2, &undo);
    ran.exits(1).says("containerd is not the release's");
}

/// For a healthy cluster of node1 and node2.
pub(crate) fn judges_a_running_cluster(cluster: &Cluster) {
    play(
        cluster,
        &[
            ("restricted", passes_a_cordon_a_taint_and_pod_security),
            ("foreign CNI", names_a_foreign_cni_config),
            ("reject", names_a_rejecting_rule),
            ("forwarding", notices_that_forwarding_is_off),
            ("quota", names_what_refuses_its_pod),
            ("kill", finishes_a_killed_check),
            ("binary", notices_another_binary),
        ],
    );
}

fn an_addon_that_breaks_the_network_fails_its_own_run(cluster: &Cluster) {
    cluster.lab.load_test_image(2);
    let apply = |script: &str| {
        let labels = json!({"app": "faulty"});
        let pod = json!({
            "nodeName": "node2", "hostNetwork": true, "terminationGracePeriodSeconds": 0,
            "volumes": [{"name": "etc", "hostPath": {"path": "/etc/cni"}}],
            "containers": [{"name": "main", "image": "docker.io/library/busybox:lab", "command": ["sh", "-c", script],
                "volumeMounts": [{"name": "etc", "mountPath": "/etc/cni"}]}],
        });
        let faulty = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "faulty"},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}});
        cluster.configure(json!({"addons": {"faulty": {"manifests": [faulty]}}}));
        run(cluster, "apply --timeout 15s", 1)
    };
    apply("sleep 1; exit 1").says("the addon faulty is not ready");
    let config = json!({"name": "old", "cniVersion": "1.0.0", "plugins": [{"type": "flannel"}]});
    apply(&format!("echo '{config}' >{FOREIGN_CNI}; exec sleep 999"))
        .says("a pod does not start on node2");
    cluster.lab.sh(2, &format!("rm {FOREIGN_CNI}"));
    cluster.configure(json!({}));
    run(cluster, "apply --yes", 0);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_install_fails_until_pods_work_and_a_killed_check_clears_itself() {
    let cluster = Cluster::blank("verify", 2, &Shape::new(&[1], &[2]));
    // A host with a role gets past preflight, since the role might clear the way.
    cluster.write("roles/idle/tasks/main.yml", "- ping:\n");
    cluster.configure(json!({"roles": [{"role": "idle"}]}));
    leave_cni_config(&cluster);
    let ran = run(&cluster, "apply", 1);
    ran.says("a pod does not start on node2").says(FOREIGN_CNI);
    cluster.lab.sh(2, &format!("rm {FOREIGN_CNI}"));
    assert_eq!(pods_started(&cluster.assert_converged()), ON_BOTH);
    cluster.fetch_kubeconfig();

    an_addon_that_breaks_the_network_fails_its_own_run(&cluster);

    // With one pod of cluster DNS, its node needs a pod of the check's own on the other.
    let scale = "-n kube-system scale deployment coredns --replicas 1";
    cluster.kubectl(&Vec::from_iter(scale.split(' ')));
    eventually("one pod of cluster DNS is left", PATIENCE, || {
        let pods = cluster.get(&["-n", "kube-system", "pods", "-l", "k8s-app=kube-dns"]);
        (pods["items"].as_array().unwrap().len() == 1).then_some(())
    });
    let ran = run(&cluster, "verify --output json", 0);
    assert_eq!(pods_started(&ran), ON_BOTH);

    kill_a_check(&cluster);
    eventually("the cluster deletes the check's objects", PATIENCE, || {
        leftovers(&cluster).is_empty().then_some(())
    });
}
