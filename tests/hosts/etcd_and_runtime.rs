//! The settings of etcd and of the runtime, on a running cluster.

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::etcd::{mark, play, restore, set_mark};
use crate::lab::eventually;

const HOSTS: [usize; 3] = [1, 2, 3];
/// A host's root is an overlay, which cannot hold containers.
const IMAGES: &str = "/var/lib/containers/moved";

fn apply(cluster: &Cluster, settings: Value) -> Ran {
    cluster.configure(settings);
    cluster.provision(&["apply", "--timeout", "120s"])
}

/// The folder of the database that etcd has open.
fn etcd_folder(cluster: &Cluster, i: usize) -> String {
    let open = "etcdctl endpoint health >&2 && ls -l /proc/$(pgrep -x etcd)/fd | grep -o '/[^ ]*/member/snap/db$'";
    let path = eventually("etcd serves", PATIENCE, || cluster.lab.try_sh(i, open));
    path.trim().replace("/member/snap/db", "")
}

fn metrics(cluster: &Cluster, from: usize, to: usize) -> Option<String> {
    let address = cluster.lab.address(to);
    let ask = format!(
        r#"timeout 10 bash -c 'exec 3<>/dev/tcp/{address}/9379 && printf "GET /metrics HTTP/1.0\r\n\r\n" >&3 && grep ^etcd_server_quota <&3'"#
    );
    cluster.lab.try_sh(from, &ask)
}

fn settings_come_and_go(cluster: &Cluster) {
    let lab = &cluster.lab;
    let binary = "#!/bin/sh\ntouch /run/traced\nexec /usr/local/bin/runc \"$@\"";
    lab.sh(
        2,
        &format!("cd /usr/local/bin; cat >traced <<'END'\n{binary}\nEND\nchmod +x traced"),
    );
    let mine = "/etc/containerd/conf.d/mine.toml";
    lab.sh(
        2,
        &format!("printf 'version = 3\\noom_score = 7\\n' >{mine}"),
    );
    let settings = json!({
        "etcd": {"extra_args": {"quota-backend-bytes": 3_000_000_000_u64, "listen-metrics-urls": "http://0.0.0.0:9379"}},
        "runtime": {
            "handlers": {"traced": {"binary": "/usr/local/bin/traced", "hosts": "node2"}},
            "config": {"metrics": {"address": "127.0.0.1:1338"}},
        },
    });
    apply(cluster, settings).exits(0);
    cluster.assert_converged();
    assert!(metrics(cluster, 2, 3).unwrap().contains("3e+09"));
    let listens = |i| {
        lab.try_sh(i, "bash -c 'exec 3<>/dev/tcp/127.0.0.1/1338'")
            .is_some()
    };
    let has_handler = |i| {
        lab.sh(i, "containerd config dump")
            .contains("runtimes.traced")
    };
    assert!(listens(1) && has_handler(2) && !has_handler(1));
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "traced"},
        "spec": {"runtimeClassName": "traced", "restartPolicy": "Never", "tolerations": [{"operator": "Exists"}],
            "containers": [{"name": "main", "image": "docker.io/library/busybox:lab", "imagePullPolicy": "Never", "command": ["true"]}]},
    }));
    let pod = eventually("the pod has run", PATIENCE, || {
        Some(cluster.get(&["pod", "traced"])).filter(|pod| pod["status"]["phase"] == "Succeeded")
    });
    assert_eq!(pod["spec"]["nodeName"], "node2");
    lab.sh(2, "test -e /run/traced");
    cluster.kubectl(&["delete", "pod", "traced"]);

    apply(cluster, json!({})).exits(0);
    assert!(metrics(cluster, 2, 3).is_none() && !listens(1) && !has_handler(2));
    assert_eq!(cluster.kubectl(&["get", "runtimeclass", "-o", "name"]), "");
    assert!(
        lab.sh(2, "containerd config dump")
            .contains("oom_score = 7")
    );
}

fn a_flag_that_breaks_etcd_is_undone(cluster: &Cluster) {
    let ran = apply(cluster, json!({"etcd": {"extra_args": {"qouta": 1}}}));
    ran.exits(1).says("it is healthy again");
    cluster.lab.sh(1, "sudo etcdctl endpoint health --cluster");
    apply(cluster, json!({})).exits(0);
}

fn data_moves(cluster: &Cluster) {
    let lab = &cluster.lab;
    let settings = json!({"etcd": {"data_dir": "/srv/etcd"}, "runtime": {"data_dir": IMAGES}});
    set_mark(cluster, "moved");
    lab.sh(3, "mkdir -p /srv/etcd /srv/disk/lost+found; mount --bind /srv/disk /srv/etcd; touch /srv/etcd/theirs");
    let refused = apply(cluster, settings.clone());
    lab.sh(3, "rm /srv/etcd/theirs");
    refused.exits(1).says("such as /srv/etcd/theirs");
    assert_eq!(etcd_folder(cluster, 1), "/var/lib/etcd");

    // As a power cut in the middle of the copy leaves it.
    lab.sh(
        2,
        "mkdir -p /srv/etcd/member/wal; touch /srv/etcd/member/wal/half.wal
echo '1 /var/lib/etcd /srv/etcd ' >/var/lib/provision/moving-etcd; systemctl stop etcd",
    );
    cluster.configure(json!({}));
    cluster.provision(&["apply"]).exits(0);
    lab.sh(2, "test ! -e /srv/etcd");

    apply(cluster, settings).exits(1).says("add --yes");
    assert_eq!(etcd_folder(cluster, 1), "/var/lib/etcd");
    let plan = cluster.provision(&["plan"]);
    plan.says("the only API server restarts");
    cluster
        .provision(&["apply", "--yes", "--timeout", "120s"])
        .exits(0);
    cluster.assert_converged();
    for i in HOSTS {
        assert_eq!(etcd_folder(cluster, i), "/srv/etcd");
        assert_eq!(lab.sh(i, "ls /var/lib/etcd"), "");
    }
    assert_eq!(mark(cluster), "moved");
    for i in [1, 2] {
        lab.sh(
            i,
            &format!(
                "grep -q upperdir={IMAGES}/ /proc/mounts && test -z \"$(ls /var/lib/containerd)\""
            ),
        );
    }
    assert!(
        lab.sh(2, "ctr -n k8s.io images ls -q")
            .contains("busybox:lab")
    );
    assert!(
        !cluster
            .kubectl(&["get", "nodes"])
            .contains("SchedulingDisabled")
    );
}

fn other_commands_follow_the_host(cluster: &Cluster) {
    cluster.configure(json!({"etcd": {"data_dir": "/srv/other"}}));
    let before = HOSTS.map(|i| etcd_folder(cluster, i));
    set_mark(cluster, "saved");
    cluster
        .provision(&["etcd", "backup", "--plain", "--out", "b.tar"])
        .exits(0);
    set_mark(cluster, "later");
    restore(cluster, "b.tar", &[]).exits(0);
    assert_eq!(mark(cluster), "saved");
    assert_eq!(HOSTS.map(|i| etcd_folder(cluster, i)), before);

    cluster.provision(&["reset", "--yes"]).exits(0);
    for i in HOSTS {
        let left = format!(
            "ls -d /srv/etcd/member* /srv/other {IMAGES} /usr/local/bin/etcdctl /etc/systemd/system/*.d/00-provision-data.conf 2>/dev/null || true"
        );
        assert_eq!(cluster.lab.sh(i, &left), "");
    }
    cluster
        .lab
        .sh(2, "test -e /etc/containerd/conf.d/mine.toml");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_etcd_and_the_runtime_take_settings_and_move_their_data() {
    let shape = Shape {
        etcd: HOSTS.to_vec(),
        ..Shape::new(&[1], &[2])
    };
    let cluster = Cluster::blank("components", 3, &shape);
    cluster.install();
    cluster.lab.load_test_image(2);
    play(
        &cluster,
        &[
            ("settings", settings_come_and_go),
            ("undo", a_flag_that_breaks_etcd_is_undone),
            ("move", data_moves),
            ("restore and reset", other_commands_follow_the_host),
        ],
    );
}
