//! Upgrades, judged by kubectl and by the processes on the hosts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::crashes::{Dice, assert_tidy, finishes_despite_kills};
use crate::lab::{Lab, eventually, succeed};
use crate::traffic::{self, Traffic};

const UPGRADE: [&str; 2] = ["upgrade", "--yes"];

pub fn release(version: &str, bundle: &Path) -> Value {
    json!({"kubernetes": {"version": version}, "artifacts": {"bundle": bundle}})
}

fn upgrade(cluster: &Cluster, more: &[&str]) -> crate::cluster::Ran {
    cluster.provision(&[&UPGRADE, more].concat())
}

pub fn node_info(cluster: &Cluster, i: usize, field: &str) -> String {
    let node = cluster.get(&["node", &format!("node{i}")]);
    let said = node["status"]["nodeInfo"][field].as_str().unwrap();
    provision::host::installed::stated_version(said)
        .unwrap()
        .to_string()
}

fn api_version(cluster: &Cluster) -> String {
    let version: Value =
        serde_json::from_str(&cluster.kubectl(&["get", "--raw", "/version"])).unwrap();
    version["gitVersion"].as_str().unwrap().to_owned()
}

fn etcd_version(cluster: &Cluster, i: usize) -> String {
    cluster
        .lab
        .sh(i, "/proc/$(pgrep -x etcd)/exe --version | head -n 1")
}

/// Every Node, and each of Kubernetes' own pods, is at `version`.
#[track_caller]
pub fn assert_runs(cluster: &Cluster, hosts: usize, version: &str) {
    assert!(api_version(cluster).contains(version));
    for i in 1..=hosts {
        assert_eq!(node_info(cluster, i, "kubeletVersion"), version);
    }
    eventually("the API shows the new pods", PATIENCE, || {
        let images = "jsonpath={.items[*].spec.containers[*].image}";
        let images = cluster.try_kubectl(&["get", "pods", "-n", "kube-system", "-o", images])?;
        let mut own = images.split(' ').filter(|image| image.contains("/kube-"));
        own.all(|image| image.ends_with(version)).then_some(())
    });
}

fn certificates(cluster: &Cluster, i: usize) -> Vec<String> {
    let files = "cd /etc/kubernetes; sha256sum pki/apiserver.crt pki/etcd/peer.crt scheduler.conf";
    cluster
        .lab
        .sh(i, files)
        .lines()
        .map(str::to_owned)
        .collect()
}

/// A Deployment of one pod that can run only on host `i`.
pub fn pin_pod(cluster: &Cluster, name: &str, i: usize) {
    cluster.lab.load_test_image(i);
    let labels = json!({"app": name, "kind": "pinned"});
    cluster.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {
            "nodeSelector": {"kubernetes.io/hostname": format!("node{i}")},
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": "main", "image": "docker.io/library/busybox:lab",
                "imagePullPolicy": "Never", "command": ["sleep", "9999"]}],
        }}},
    }));
    await_pod(cluster, name);
}

fn await_pod(cluster: &Cluster, name: &str) {
    eventually("the pod is ready", PATIENCE, || {
        (cluster.get(&["deployment", name])["status"]["readyReplicas"] == 1).then_some(())
    });
}

/// Its ReplicaSet has made one pod, and one more after each eviction.
fn evictions(cluster: &Cluster, name: &str) -> usize {
    await_pod(cluster, name);
    let events = cluster.kubectl(&[
        "get",
        "events",
        "--field-selector",
        "reason=SuccessfulCreate",
    ]);
    events.matches(&format!("Created pod: {name}-")).count() - 1
}

fn copy_of(cluster: &Cluster, bundle: &Path, name: &str) -> PathBuf {
    let copy = cluster.path(name);
    succeed(Command::new("cp").arg("-al").arg(bundle).arg(&copy));
    copy
}

/// A bundle whose kubelet knows its version, and nothing else.
fn with_broken_kubelet(cluster: &Cluster, bundle: &Path) -> PathBuf {
    let copy = copy_of(cluster, bundle, "broken");
    let (program, listing) = (
        copy.join("files/kubelet/1.34.3/amd64/kubelet"),
        copy.join("releases/1.34.3.yaml"),
    );
    let describe = |bytes: &[u8]| {
        format!(
            "size: {}\n        sha256: {}",
            bytes.len(),
            provision::base::hash::sha256(bytes)
        )
    };
    let broken = "#!/bin/sh\n[ \"$1\" != --version ] || exec echo Kubernetes v1.34.3\necho 'bad build' >&2; exit 1\n";
    let text = fs::read_to_string(&listing).unwrap();
    let text = text.replace(
        &describe(&fs::read(&program).unwrap()),
        &describe(broken.as_bytes()),
    );
    for (path, content) in [(program, broken), (listing, &text)] {
        fs::remove_file(&path).unwrap();
        fs::write(path, content).unwrap();
    }
    copy
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_upgrade_of_five_hosts_loses_no_request() {
    let bundle = Lab::bundle_with(&["1.33.4", "1.34.3"]);
    let cluster = Cluster::blank("upgrade", 5, &Shape::new(&[1, 2, 3], &[4, 5]));
    cluster.configure(release("1.33.4", &bundle));
    cluster.install();
    traffic::serve(&cluster, &[4, 5]);
    let old_certificates = certificates(&cluster, 2);

    cluster.configure(release("1.34.3", &bundle));
    let disks = || [1, 4].map(|i| cluster.disk(i));
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("run `provision upgrade`");
    cluster.provision(&["upgrade"]).exits(1).says("--yes");
    let before = disks();
    let plan = cluster.provision(&["upgrade", "--check"]).exits(0);
    println!("{}", plan.text());
    plan.says("a point of no return")
        .says("move the API server to 1.34.3")
        .says("evict default/served-");
    assert_eq!(disks(), before);

    let traffic = Traffic::start(&cluster, 5);
    let ran = upgrade(&cluster, &["-v"]).exits(0);
    let (service, api) = (traffic.service(), traffic.api());
    drop(traffic);
    println!(
        "{}\nupgrade on 3 + 2 hosts: {:.0?}\nService: {service:?}\nAPI: {api:?}",
        ran.text(),
        ran.took
    );
    ran.says("kubelet 1.34.3 1.34.3 yes node1,node2,node3,node4,node5")
        .says("kube-apiserver 1.34.3 1.34.3 yes node1,node2,node3");
    assert_runs(&cluster, 5, "1.34.3");
    let renewed = certificates(&cluster, 2);
    assert!(renewed.iter().all(|line| !old_certificates.contains(line)));
    cluster.lab.sh(
        1,
        "etcdutl snapshot status /var/lib/provision/snapshots/upgrade-from-1.33.4.db",
    );

    let processes = || [1, 4].map(|i| cluster.processes(i));
    let before = processes();
    assert_eq!(
        upgrade(&cluster, &["--output", "json"]).exits(0).summary()["changed"],
        0
    );
    assert_tidy(&cluster, 1, 3);
    assert_eq!(processes(), before);
    assert!(service.made > 100 && service.lost.is_empty(), "{service:?}");
    assert!(
        api.made > 100 && api.longest_gap <= Duration::from_secs(2),
        "{api:?}"
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_two_minors_drain_a_worker_once_and_the_runtime_and_etcd_move_alone() {
    let old = Lab::bundle_with(&["--containerd", "1.7", "--etcd", "3.5.16", "1.32.3"]);
    let new = Lab::bundle_with(&["1.32.3", "1.33.4", "1.34.3"]);
    let cluster = Cluster::blank("minors", 2, &Shape::new(&[1], &[2]));
    cluster.configure(release("1.32.3", &old));
    cluster.install();
    pin_pod(&cluster, "witness", 2);
    assert_eq!(node_info(&cluster, 2, "containerRuntimeVersion"), "1.7.24");
    assert_eq!(etcd_version(&cluster, 1), "etcd Version: 3.5.16");

    cluster.configure(release("1.32.3", &new));
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("only an upgrade can make it 2.1.9");
    println!("{}", upgrade(&cluster, &[]).exits(0).text());
    for i in [1, 2] {
        assert_eq!(node_info(&cluster, i, "containerRuntimeVersion"), "2.1.9");
        cluster
            .lab
            .sh(i, "grep -qx 'version = 3' /etc/containerd/config.toml");
    }
    assert_eq!(etcd_version(&cluster, 1), "etcd Version: 3.5.30");
    assert_eq!(evictions(&cluster, "witness"), 1);
    cluster.assert_converged();

    let gap = copy_of(&cluster, &new, "gap");
    fs::remove_file(gap.join("releases/1.33.4.yaml")).unwrap();
    let before = cluster.processes(1);
    cluster.configure(release("1.34.3", &gap));
    upgrade(&cluster, &[]).exits(1).says("leads through 1.33");
    cluster.configure(release("1.32.3", &old));
    upgrade(&cluster, &[]).exits(1).says("would be a downgrade");
    assert_eq!(cluster.processes(1), before);

    let old_certificates = certificates(&cluster, 1);
    cluster.configure(release("1.34.3", &new));
    let ran = upgrade(&cluster, &["--keep-certificates"]).exits(0);
    println!("{}", ran.text());
    ran.says("move the API server to 1.33.4");
    assert_runs(&cluster, 2, "1.34.3");
    assert_eq!(evictions(&cluster, "witness"), 2);
    assert_eq!(certificates(&cluster, 1), old_certificates);
    assert_tidy(&cluster, 1, 1);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_gates_a_blocked_drain_and_a_broken_kubelet_stop_an_upgrade_cleanly() {
    let bundle = Lab::bundle_with(&["1.33.4", "1.34.3"]);
    let cluster = Cluster::blank("stops", 4, &Shape::new(&[1], &[2, 3, 4]));
    let lab = &cluster.lab;
    let note = "- shell: echo {{ moment }} $(kubelet --version) >>/var/tmp/hooks\n";
    cluster.write("roles/note/tasks/main.yml", note);
    // The first worker ends only once the last has, which a window of two allows and a batch does not.
    let slow = "- shell: while [ ! -e /var/tmp/go ]; do sleep 0.2; done\n";
    cluster.write("roles/slow/tasks/main.yml", slow);
    let configure = |version: &str, bundle: &Path, slow: bool| {
        let mut file = release(version, bundle);
        let old_api = "admissionregistration.k8s.io/v1beta1=true";
        file["kubernetes"]["apiserver"] = json!({"extra_args": {"runtime-config": old_api}});
        file["max_unavailable"] = json!(2);
        let hook =
            |moment: &str| json!({"role": "note", moment: "upgrade", "vars": {"moment": moment}});
        let slow = slow.then(|| json!({"role": "slow", "hosts": "node2", "before": "upgrade"}));
        file["roles"] = [hook("before"), hook("after")]
            .into_iter()
            .chain(slow)
            .collect();
        cluster.configure(file);
    };
    let cordoned = || {
        cluster
            .kubectl(&["get", "nodes"])
            .contains("SchedulingDisabled")
    };
    let units = || lab.sh(2, "ps -C containerd,kubelet -o comm=,pid=,lstart=");
    configure("1.33.4", &bundle, false);
    cluster.install();
    assert_eq!(lab.try_sh(2, "cat /var/tmp/hooks"), None);
    pin_pod(&cluster, "held", 2);
    let budget = |limit: Value| {
        let mut spec = limit;
        spec["selector"] = json!({"matchLabels": {"kind": "pinned"}});
        cluster.create(&json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "tight"}, "spec": spec,
        }));
        eventually("the budget is counted", PATIENCE, || {
            let found = cluster.get(&["pdb", "tight"]);
            (found["status"]["observedGeneration"] == found["metadata"]["generation"]).then_some(())
        });
    };

    // Every gate speaks at once, and nothing has changed.
    budget(json!({"minAvailable": 1}));
    cluster.kubectl(&[
        "get",
        "--raw",
        "/apis/admissionregistration.k8s.io/v1beta1/validatingadmissionpolicies",
    ]);
    // With a replica of CoreDNS on the sick worker, the other could not be evicted.
    cluster.kubectl(&["drain", "node3", "--ignore-daemonsets"]);
    cluster.kubectl(&[
        "rollout",
        "status",
        "-n",
        "kube-system",
        "deployment/coredns",
    ]);
    cluster.kubectl(&["uncordon", "node3"]);
    lab.sh(3, "systemctl stop kubelet");
    configure("1.34.3", &bundle, false);
    let before = lab.sh(1, "find /opt/provision /etc/kubernetes -printf '%p %T@\\n'");
    upgrade(&cluster, &["--timeout", "3s"])
        .exits(1)
        .says("kubelet is not healthy")
        .says("can never be drained: pod default/held-")
        .says("PodDisruptionBudget tight")
        .says("v1beta1/validatingadmissionpolicies (removed in 1.34)");
    upgrade(&cluster, &["--limit", "node2"])
        .exits(1)
        .says("node1 is left out");
    assert_eq!(
        lab.sh(1, "find /opt/provision /etc/kubernetes -printf '%p %T@\\n'"),
        before
    );

    // A sick worker can be left out. The cluster can stay half upgraded, and apply moves nobody.
    eventually("the sick worker is noticed", PATIENCE, || {
        (cluster.ready_nodes().len() == 3).then_some(())
    });
    upgrade(&cluster, &["--control-plane-only", "--allow-removed-apis"])
        .exits(0)
        .says("kubelet 1.34.3 1.33.4 no node2,node4");
    assert!(api_version(&cluster).contains("1.34.3"));
    let before = units();
    cluster
        .provision(&["apply"])
        .exits(0)
        .says("kubelet stays at 1.33.4");
    assert_eq!(units(), before);
    assert_eq!(node_info(&cluster, 2, "kubeletVersion"), "1.33.4");

    // This budget could be met, were the second pod not waiting for a node that does not exist.
    let mut absent = cluster.get(&["deployment", "held"]);
    absent["metadata"] = json!({"name": "absent"});
    absent["spec"]["selector"]["matchLabels"]["app"] = json!("absent");
    absent["spec"]["template"]["metadata"]["labels"]["app"] = json!("absent");
    absent["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": "none"});
    cluster.create(&absent);
    eventually("the budget counts two", PATIENCE, || {
        (cluster.get(&["pdb", "tight"])["status"]["expectedPods"] == 2).then_some(())
    });
    upgrade(&cluster, &["--limit", "node2", "--drain-timeout", "3s"])
        .exits(1)
        .says("node2 is not drained after 3s: pod default/held-")
        .says("PodDisruptionBudget tight");
    assert!(!cordoned());
    assert_eq!((units(), evictions(&cluster, "held")), (before, 0));
    cluster.kubectl(&["delete", "pdb", "tight"]);

    configure("1.34.3", &with_broken_kubelet(&cluster, &bundle), false);
    let ran = upgrade(&cluster, &["--limit", "node3"]).exits(1);
    println!("{}", ran.text());
    ran.says("kubelet keeps crashing; its previous files are back, and it is healthy again")
        .says("bad build");
    assert!(!cordoned());
    assert!(
        lab.sh(3, "/proc/$(pgrep -x kubelet)/exe --version")
            .contains("1.33.4")
    );

    configure("1.34.3", &bundle, true);
    lab.sh(4, "rm -f /var/tmp/hooks");
    std::thread::scope(|scope| {
        let run = scope.spawn(|| upgrade(&cluster, &[]));
        eventually("the others pass the slow node", PATIENCE, || {
            let done = |i| node_info(&cluster, i, "kubeletVersion") == "1.34.3";
            (run.is_finished() || (done(3) && done(4))).then_some(())
        });
        let slow = node_info(&cluster, 2, "kubeletVersion");
        lab.sh(2, "touch /var/tmp/go");
        run.join().unwrap().exits(0);
        assert_eq!(slow, "1.33.4");
    });
    let hooks = lab.sh(4, "cut -d - -f 1 /var/tmp/hooks");
    assert_eq!(hooks, "before Kubernetes v1.33.4\nafter Kubernetes v1.34.3");
    assert_runs(&cluster, 4, "1.34.3");
    assert_tidy(&cluster, 1, 1);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_upgrade_finishes_despite_kills_and_cut_links() {
    let old = Lab::bundle_with(&["--containerd", "1.7", "--etcd", "3.5.16", "1.33.4"]);
    let cluster = Cluster::blank("upgrade-kills", 4, &Shape::new(&[1, 2, 3], &[4]));
    cluster.configure(release("1.33.4", &old));
    cluster.install();
    cluster.configure(json!({}));
    let longest = Duration::from_secs(30);
    finishes_despite_kills(
        &cluster,
        &UPGRADE,
        &[1, 2, 3, 4],
        12,
        longest,
        &mut Dice::seeded(),
    );
    assert_runs(&cluster, 4, "1.34.3");
    for i in 1..=4 {
        assert_eq!(node_info(&cluster, i, "containerRuntimeVersion"), "2.1.9");
        assert_eq!(
            cluster.lab.sh(
                i,
                "find /var/lib/provision -name upgrade.json -o -name 'v1-*'"
            ),
            ""
        );
    }
    assert_eq!(
        [1, 2, 3].map(|i| etcd_version(&cluster, i)),
        ["etcd Version: 3.5.30"; 3]
    );
    assert_tidy(&cluster, 1, 3);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_uutils_hosts_are_upgraded_and_never_flushed_whole() {
    let bundle = Lab::bundle_with(&["1.33.4", "1.34.3"]);
    let cluster = Cluster::on(
        Lab::up_with_uutils("upgrade-uutils", 2),
        &Shape::new(&[1], &[2]),
    );
    // Without -d or -f, their `sync` ignores its arguments and flushes every file system.
    let spy = r#"rm /usr/bin/sync; printf '#!/bin/sh\necho "$1" >>/run/syncs\n' >/usr/bin/sync; chmod 755 /usr/bin/sync"#;
    cluster.lab.sh(1, spy);
    cluster.configure(release("1.33.4", &bundle));
    cluster.install();
    cluster.configure(release("1.34.3", &bundle));
    upgrade(&cluster, &[]).exits(0);
    assert_runs(&cluster, 2, "1.34.3");
    cluster.assert_converged();
    assert_eq!(
        cluster.lab.sh(1, "grep -vx -e -f /run/syncs | sort -u"),
        "-d"
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_shim_moves_with_its_daemon_and_the_old_release_is_pruned() {
    let old = Lab::bundle_with(&["--containerd", "1.7", "--etcd", "3.5.16", "1.33.4"]);
    let cluster = Cluster::blank("prune", 2, &Shape::new(&[1], &[2]));
    let lab = &cluster.lab;
    // The version of the daemon, and of the shim that it would start.
    let pair = || {
        let script = r"daemon=/proc/$(pgrep -x containerd); $daemon/exe --version
env $(tr '\0' '\n' <$daemon/environ | grep ^PATH=) containerd-shim-runc-v2 -v | grep Version";
        let said = lab.sh(2, script);
        let versions = said
            .lines()
            .filter_map(provision::host::installed::stated_version);
        Vec::from_iter(versions.map(|version| version.to_string())).join(" ")
    };
    let staged = |i, name: &str| lab.sh(i, &format!("ls /opt/provision/bin/*/{name} | wc -l"));
    let images = |i| lab.sh(i, "ctr -n k8s.io images ls");
    cluster.configure(release("1.33.4", &old));
    cluster.install();
    assert_eq!(pair(), "1.7.24 1.7.24");

    // A lost or damaged copy of a CNI plugin comes back.
    let plugins = "cd /opt/cni/bin; find . -type f -exec sha256sum {} + | sort";
    let whole = lab.sh(2, plugins);
    assert_eq!(whole.lines().count(), 4);
    lab.sh(2, "cd /opt/cni/bin; rm portmap; echo >>bridge");
    cluster.provision(&["apply"]).exits(0);
    assert_eq!(lab.sh(2, plugins), whole);

    cluster.configure(json!({}));
    println!("{}", upgrade(&cluster, &["--check"]).exits(0).text());
    upgrade(&cluster, &["--control-plane-only"]).exits(0);
    assert_eq!([1, 2].map(|i| staged(i, "kubelet")), ["1", "1"]);
    assert!(!images(1).contains(":v1.33.4"), "{}", images(1));
    assert!(images(2).contains("kube-proxy:v1.33.4"));

    cluster.configure(release(
        "1.34.3",
        &with_broken_kubelet(&cluster, &Lab::bundle()),
    ));
    upgrade(&cluster, &["--limit", "node2"])
        .exits(1)
        .says("its previous files are back");
    assert_eq!(pair(), "1.7.24 1.7.24");
    assert_eq!(staged(2, "kubelet"), "2");

    cluster.configure(json!({}));
    println!("{}", upgrade(&cluster, &["-v"]).exits(0).text());
    assert_eq!(pair(), "2.1.9 2.1.9");
    for i in [1, 2] {
        for name in ["kubelet", "kubeadm", "containerd", "runc"] {
            assert_eq!(staged(i, name), "1", "{name}");
        }
        let images = images(i);
        let is_pinned =
            |line: &&str| line.contains("pinned=pinned") && !line.starts_with("sha256:");
        let pinned = images.lines().filter(is_pinned);
        assert_eq!(pinned.count(), [7, 4][i - 1], "{images}");
        assert!(!images.contains(":v1.33.4"), "{images}");
        let missing = "for p in /proc/[0-9]*; do readlink $p/exe; done | grep -c 'provision.*deleted' || true";
        assert_eq!(lab.sh(i, missing), "0");
    }
    assert_tidy(&cluster, 1, 1);
}
