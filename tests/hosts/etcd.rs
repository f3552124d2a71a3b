//! Backups, the timer and restores, with one etcd member.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::Instant;

use provision::cluster::backup::{self, About, Backup, Source};
use provision::host::files::DesiredFile;
use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::etcd_quorum::kill_restore_at;
use crate::lab::{eventually, succeed};

pub(crate) const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd; etcdctl() { command etcdctl --endpoints https://127.0.0.1:2379 --cacert ca.crt --cert peer.crt --key peer.key \"$@\"; }";
const JOB: &str = "provision-etcd-backup";

pub(crate) type Scene = (&'static str, fn(&Cluster));

/// A cluster is slow to build, so a scene that fails does not keep the later ones from running.
pub(crate) fn play(cluster: &Cluster, scenes: &[Scene]) {
    let mut failed = Vec::new();
    for (name, scene) in scenes {
        let start = Instant::now();
        if catch_unwind(AssertUnwindSafe(|| scene(cluster))).is_err() {
            failed.push(name);
        }
        println!("== {name}: {:.0} s", start.elapsed().as_secs_f64());
    }
    assert!(failed.is_empty(), "{failed:?}");
}

pub(crate) fn restore(cluster: &Cluster, from: &str, more: &[&str]) -> Ran {
    cluster.provision(
        &[
            &[
                "etcd",
                "restore",
                "--yes",
                "--timeout",
                "100s",
                "--from",
                from,
            ],
            more,
        ]
        .concat(),
    )
}

pub(crate) fn header(cluster: &Cluster, host: usize) -> Value {
    let status = cluster
        .lab
        .sh(host, &format!("{ETCDCTL}; etcdctl -w json endpoint status"));
    serde_json::from_str::<Value>(&status).unwrap()[0]["Status"]["header"].take()
}

pub(crate) fn set_mark(cluster: &Cluster, value: &str) {
    cluster.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mark"}, "stringData": {"value": value}}));
}

pub(crate) fn mark(cluster: &Cluster) -> String {
    cluster.kubectl(&[
        "get",
        "secret",
        "mark",
        "-o",
        "go-template={{.data.value | base64decode}}",
    ])
}

pub(crate) fn set_aside(cluster: &Cluster, host: usize) -> usize {
    cluster
        .lab
        .sh(host, "ls -d /var/lib/etcd/member.before-restore-*/wal")
        .lines()
        .count()
}

pub(crate) fn shown(ran: Ran) -> Ran {
    println!("{}", ran.stdout);
    assert!(ran.stdout.lines().all(|line| line.chars().count() <= 80));
    ran
}

fn copy_from_host(cluster: &Cluster, pattern: &str, name: &str) {
    let output = cluster
        .lab
        .sh_output(1, &format!("cat \"$(ls -d {pattern} | tail -n 1)\""));
    assert!(output.status.success());
    fs::write(cluster.path(name), output.stdout).unwrap();
}

fn backs_up(cluster: &Cluster) {
    set_mark(cluster, "saved");
    let backup = |more: &[&str]| cluster.provision(&[&["etcd", "backup", "--out"], more].concat());
    cluster
        .provision(&["status"])
        .exits(0)
        .says("Last backup: none");
    shown(backup(&["b.tar", "--plain"]).exits(0).says("NOT encrypted"));
    assert_eq!(
        cluster
            .path("b.tar")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    let listing = succeed(Command::new("tar").arg("tf").arg(cluster.path("b.tar")));
    assert!(
        listing.contains("pki/sa.key") && listing.ends_with("snapshot.db"),
        "{listing}"
    );
    backup(&["b.tar"]).exits(2).says("exists already");
    assert_eq!(cluster.lab.sh(1, "ls /var/lib/provision/snapshots"), "");
    shown(
        cluster
            .provision(&["status"])
            .exits(0)
            .says("leader node1")
            .says("by `etcd backup`"),
    );

    succeed(
        Command::new("age-keygen")
            .arg("-o")
            .arg(cluster.path("key")),
    );
    let recipient = succeed(
        Command::new("age-keygen")
            .arg("-y")
            .arg(cluster.path("key")),
    );
    backup(&["b.age", "--recipient", "age1mistyped"])
        .exits(2)
        .says("cannot encrypt");
    backup(&["b.age", "--recipient", &recipient])
        .exits(0)
        .says("encrypted with age");
    assert!(
        fs::read(cluster.path("b.age"))
            .unwrap()
            .starts_with(b"age-encryption.org/")
    );
}

fn saves_on_a_schedule(cluster: &Cluster) {
    let lab = &cluster.lab;
    lab.sh(
        1,
        &format!("systemctl is-active {JOB}.timer; systemctl start {JOB}"),
    );
    assert_eq!(
        lab.sh(
            1,
            "stat -c %a /var/backups/provision-etcd /var/backups/provision-etcd/*"
        ),
        "700\n600"
    );
    copy_from_host(cluster, "/var/backups/provision-etcd/*", "bare.db");

    let apply = |backup: Value| {
        cluster.configure(json!({"etcd": {"backup": backup}}));
        cluster.provision(&["apply"])
    };
    apply(json!({"schedule": "25:61"})).exits(1).says("25:61");
    lab.sh(1, "mkdir '/srv/a b%'; echo mine >'/srv/a b%/notes'");
    apply(json!({"schedule": "*:*:0/2", "keep": 2, "folder": "/srv/a b%"})).exits(0);
    let list = || lab.sh(1, "ls '/srv/a b%'");
    let first = eventually("a snapshot", PATIENCE, || {
        Some(list().lines().nth(1)?.to_owned())
    });
    eventually("the oldest goes", PATIENCE, || {
        (!list().contains(&first)).then_some(())
    });

    // The job waits while an operator holds the lock. The timer may have used up its start limit.
    lab.sh(1, &format!(
        "systemctl stop {JOB}.timer {JOB}; exec 9>>/run/provision.lock; flock 9; before=$(ls '/srv/a b%')
systemctl reset-failed; systemctl start --no-block {JOB}
timeout 120 sh -c 'until pgrep -f \"^flock --shared\" >/dev/null; do sleep 0.1; done'
[ \"$(ls '/srv/a b%')\" = \"$before\" ]; flock -u 9; systemctl start {JOB}"
    ));
    let kept = list();
    assert!(
        kept.starts_with("notes\n") && kept.lines().count() == 3,
        "{kept}"
    );

    // A snapshot that cannot be verified is not kept, and costs no old one.
    lab.sh(
        1,
        &format!(
            "cd /usr/local/bin; mv etcdutl away; systemctl start {JOB} || true; mv away etcdutl"
        ),
    );
    assert_eq!(lab.sh(1, "ls -A '/srv/a b%'"), kept);
    shown(
        cluster
            .provision(&["status"])
            .says("scheduled, on node1")
            .says("scheduled backup failed"),
    );

    apply(json!({"enabled": false})).exits(0);
    assert_eq!(
        lab.sh(
            1,
            &format!("systemctl list-units --all --no-legend '{JOB}*'")
        ),
        ""
    );
    assert_eq!(list(), kept);
    cluster.configure(json!({}));
}

/// The backup as it would be from another cluster of the same name.
fn write_foreign_backup(cluster: &Cluster, name: &str) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let ours = Backup::verify(Source::new("b.tar", &cluster.path("b.tar"), &[]).unwrap())
            .await
            .unwrap();
        let about = About {
            cluster_id: "another".into(),
            ..ours.about.clone().unwrap()
        };
        let files: Vec<_> = ours
            .files
            .iter()
            .map(|(path, text)| DesiredFile::private(path, text))
            .collect();
        let (mut bytes, snapshot) = (Vec::new(), ours.open_snapshot().await.unwrap());
        backup::write(&mut bytes, &about, &files, &ours.snapshot, snapshot)
            .await
            .unwrap();
        fs::write(cluster.path(name), bytes).unwrap();
    });
}

fn refuses_before_anything_stops(cluster: &Cluster) {
    let mut bytes = fs::read(cluster.path("b.tar")).unwrap();
    let middle = bytes.len() / 2;
    fs::write(cluster.path("short"), &bytes[..middle]).unwrap();
    bytes[middle] ^= 1;
    fs::write(cluster.path("flipped"), bytes).unwrap();
    write_foreign_backup(cluster, "foreign.tar");
    cluster.lab.sh(1, "cd /srv; u=http://127.0.0.1:32379
etcd --data-dir other --listen-client-urls $u --advertise-client-urls $u --listen-peer-urls http://127.0.0.1:32380 >/dev/null 2>&1 &
etcdctl --endpoints $u --command-timeout 30s put a b; etcdctl --endpoints $u snapshot save foreign.db; kill $!; wait $! || true");
    copy_from_host(cluster, "/srv/foreign.db", "foreign.db");

    let look = || {
        (
            cluster.processes(1),
            cluster.disk(1),
            cluster.lab.sh(1, "ls /var/lib/etcd"),
        )
    };
    let before = look();
    restore(cluster, "short", &[]).exits(2).says("truncated");
    restore(cluster, "flipped", &[]).exits(2).says("damaged");
    restore(cluster, "b.age", &[]).exits(2).says("--identity");
    restore(cluster, "b.age", &["--identity", "hosts.ini"])
        .exits(2)
        .says("cannot decrypt");
    println!(
        "{}",
        restore(cluster, "foreign.tar", &[])
            .exits(1)
            .says("from another cluster")
            .text()
    );
    restore(cluster, "foreign.db", &[])
        .exits(1)
        .says("this cluster's CA certificate");
    cluster
        .provision(&["etcd", "restore", "--from", "b.tar"])
        .exits(1)
        .says("--yes");
    println!(
        "{}",
        restore(cluster, "b.tar", &["--check"])
            .exits(0)
            .says("move the old data")
            .stdout
    );
    assert_eq!(look(), before);
}

fn restores_a_live_cluster_from_a_bare_snapshot(cluster: &Cluster) {
    set_mark(cluster, "later");
    let kubelet = || cluster.lab.sh(2, "systemctl show -p InvocationID kubelet");
    let (before, old_kubelet) = (header(cluster, 1), kubelet());
    println!("{}", restore(cluster, "bare.db", &[]).exits(0).text());
    let after = header(cluster, 1);
    assert_eq!(mark(cluster), "saved");
    assert_ne!(after["cluster_id"], before["cluster_id"]);
    assert!(
        after["revision"].as_u64().unwrap() > before["revision"].as_u64().unwrap() + 1_000_000_000
    );
    let old_read = format!(
        "{ETCDCTL}; etcdctl get x --rev {} 2>&1 || true",
        before["revision"]
    );
    assert!(cluster.lab.sh(1, &old_read).contains("compacted"));
    assert_ne!(kubelet(), old_kubelet);
    assert_eq!(set_aside(cluster, 1), 1);
    cluster.provision(&["status"]).exits(0);
    cluster.assert_converged();
}

/// node2 is a worker that survives, and node3 one that does not.
fn restores_after_total_loss(cluster: &Cluster) {
    let before = header(cluster, 1);
    cluster.lab.wipe(1);
    cluster.lab.wipe(3);
    restore(cluster, "bare.db", &[])
        .exits(1)
        .says("has no keys");
    kill_restore_at(cluster, r#""step":"swap""#);
    cluster
        .provision(&["reset", "--check"])
        .exits(0)
        .says("remove the data in /var/lib/etcd");
    kill_restore_at(cluster, r#""host":"node3","step":"record""#);
    restore(cluster, "b.age", &["--identity", "key"]).exits(0);
    // With the kubeconfig from before the loss.
    assert_eq!(mark(cluster), "saved");
    assert_eq!(cluster.ready_nodes(), ["node1", "node2", "node3"]);
    assert!(header(cluster, 1)["revision"].as_u64() > before["revision"].as_u64());
    cluster.provision(&["status"]).exits(0);
    cluster.assert_converged();
    cluster.deploy_web(&[2, 3]);
    cluster.assert_web_answers(&[2, 3]);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_etcd_backups_bring_back_a_live_or_a_lost_cluster() {
    let cluster = Cluster::blank("etcd-one", 3, &Shape::new(&[1], &[2, 3]));
    cluster.install();
    play(
        &cluster,
        &[
            ("backup", backs_up),
            ("schedule", saves_on_a_schedule),
            ("refusals", refuses_before_anything_stops),
            ("live restore", restores_a_live_cluster_from_a_bare_snapshot),
            ("total loss", restores_after_total_loss),
        ],
    );
}
