//! Colleagues, kills and cut links.

use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::eventually;

/// The same moments on every run, unless `SEED` asks for others.
pub struct Dice(u64);

impl Dice {
    pub fn seeded() -> Dice {
        let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
        println!("SEED={seed}");
        Dice(seed)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }
}

pub fn start(cluster: &Cluster, arguments: &[&str]) -> Child {
    cluster
        .command(arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

/// Runs the command again and again, each time killed at a random moment, every third time after
/// the link of one of `hosts` has been cut. Then it must finish.
pub fn finishes_despite_kills(
    cluster: &Cluster,
    arguments: &[&str],
    hosts: &[usize],
    rounds: u64,
    longest: Duration,
    dice: &mut Dice,
) {
    for round in 1..=rounds {
        let mut run = start(cluster, arguments);
        let moment = Duration::from_millis(dice.below(longest.as_millis() as u64));
        std::thread::sleep(moment);
        let cut = (round % 3 == 0).then(|| hosts[dice.below(hosts.len() as u64) as usize]);
        println!("{arguments:?}: killed after {moment:?}, link cut: {cut:?}");
        cut.inspect(|i| cluster.lab.cut_link(*i));
        let finished = run
            .try_wait()
            .unwrap()
            .is_some_and(|status| status.success());
        run.kill().unwrap();
        run.wait().unwrap();
        cut.inspect(|i| cluster.lab.restore_link(*i));
        if finished {
            break;
        }
    }
    cluster.provision(arguments).exits(0);
}

/// No learner, cordon or token is left, and nothing is left to do.
pub fn assert_tidy(cluster: &Cluster, etcd_host: usize, members: usize) {
    cluster.fetch_kubeconfig();
    let list = "cd /etc/kubernetes/pki/etcd; etcdctl --endpoints https://127.0.0.1:2379 --cacert ca.crt --cert peer.crt --key peer.key member list";
    let list = cluster.lab.sh(etcd_host, list);
    assert_eq!(list.lines().count(), members, "{list}");
    assert!(
        list.lines()
            .all(|line| line.contains(", started,") && line.ends_with("false")),
        "{list}"
    );
    assert!(
        !cluster
            .kubectl(&["get", "nodes"])
            .contains("SchedulingDisabled")
    );
    assert_eq!(
        cluster.get(&[
            "secrets",
            "-A",
            "--field-selector",
            "type=bootstrap.kubernetes.io/token"
        ])["items"],
        json!([])
    );
    cluster.assert_converged();
}

#[test]
#[ignore = "needs the lab: run make test"]
fn a_second_operator_is_refused_and_a_dead_one_leaves_no_lock() {
    let cluster = Cluster::blank("lock", 1, &Shape::new(&[1], &[1]));
    let lab = &cluster.lab;
    let tasks = "- shell: touch /tmp/waiting; while [ ! -e /tmp/go ]; do sleep 0.2; done\n- fail: {msg: got through}\n";
    cluster.write("roles/linger/tasks/main.yml", tasks);
    cluster.configure(json!({"roles": [{"role": "linger"}]}));
    let start_and_linger = || {
        lab.sh(1, "rm -f /tmp/waiting /tmp/go");
        let run = cluster
            .command(&["apply"])
            .env("USER", "first")
            .env_remove("SUDO_USER")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the first run is under way", PATIENCE, || {
            lab.try_sh(1, "test -e /tmp/waiting")
        });
        run
    };

    let mut first = start_and_linger();
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("locked by first@")
        .says(&format!("(process {}) since 20", first.id()));
    assert!(!cluster.provision(&["plan"]).text().contains("is locked by"));
    first.kill().unwrap();
    first.wait().unwrap();
    lab.sh(1, "touch /tmp/go");
    cluster.provision(&["apply"]).exits(1).says("got through");

    // A frozen run keeps its connection open, as one behind a cut link seems to.
    let mut frozen = start_and_linger();
    crate::lab::succeed(
        std::process::Command::new("sh").args(["-c", &format!("kill -STOP {}", frozen.id())]),
    );
    lab.sh(1, "touch /tmp/go");
    let second = cluster.provision(&["apply"]);
    frozen.kill().unwrap();
    frozen.wait().unwrap();
    second.exits(1).says("got through");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_install_finishes_despite_kills_and_cut_links() {
    let cluster = Cluster::blank("kills", 4, &Shape::new(&[1, 2, 3], &[4]));
    finishes_despite_kills(
        &cluster,
        &["apply"],
        &[1, 2, 3, 4],
        12,
        Duration::from_secs(25),
        &mut Dice::seeded(),
    );
    assert_tidy(&cluster, 1, 3);
    assert_eq!(cluster.ready_nodes().len(), 4);
    assert_eq!(cluster.lab.sh(4, "pgrep -c kubelet"), "1");

    // A member that loses its data stays down until it has a new seat.
    cluster.lab.sh(
        2,
        "systemctl stop etcd; rm -r /var/lib/etcd/member; ! systemctl start etcd",
    );
    cluster
        .provision(&["apply"])
        .exits(0)
        .says("add node2 to etcd as a learner");
    assert_tidy(&cluster, 2, 3);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_full_disk_stops_one_host_until_there_is_room() {
    let cluster = Cluster::blank("obstacles", 2, &Shape::new(&[1], &[2]));
    let oldest = crate::lab::Lab::bundle_with(&["1.32.3"]);
    cluster
        .configure(json!({"kubernetes": {"version": "1.32.3"}, "artifacts": {"bundle": oldest}}));
    cluster.lab.sh(
        2,
        "mkdir -p /opt/provision && mount -t tmpfs -o size=50m small /opt/provision",
    );
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("FAILED node2")
        .says("No space left on device");
    assert_eq!(cluster.lab.sh(2, "find /opt/provision -name '*.new.*'"), "");
    cluster.lab.sh(2, "umount /opt/provision");
    cluster.provision(&["apply"]).exits(0);
    assert_tidy(&cluster, 1, 1);
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
}
