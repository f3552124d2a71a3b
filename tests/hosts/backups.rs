//! Encrypted backups: to a real S3 server and back, and as the way back from an upgrade.

use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::etcd::{mark, set_mark};
use crate::lab::{Lab, eventually, succeed};
use crate::upgrade::assert_runs;

const ENDPOINT: &str = "http://10.77.0.1:8333";
const SECRET: &str = "it's a $ecret";

/// SeaweedFS on the operator's side, with the bucket `backups`.
struct S3(Child);

impl S3 {
    fn start(cluster: &Cluster) -> S3 {
        let weed = succeed(&mut Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/lab/seaweedfs"
        )));
        let user = json!({"name": "lab", "actions": ["Admin", "Read", "Write", "List"],
            "credentials": [{"accessKey": "lab-key", "secretKey": SECRET}]});
        cluster.write("s3/users.json", &json!({"identities": [user]}).to_string());
        let flags = "server -dir=. -ip=10.77.0.1 -master.volumeSizeLimitMB=64 -volume.max=100 -s3 -s3.config=users.json";
        let mut command = cluster.lab.command(weed);
        command
            .args(flags.split(' '))
            .current_dir(cluster.path("s3"));
        S3(command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap())
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn s5cmd(cluster: &Cluster, line: &str) -> Option<String> {
    let mut command = cluster
        .lab
        .command(Lab::bundle().join("files/s5cmd/2.3.0/amd64/s5cmd"));
    command
        .args(["--retry-count=0", "--endpoint-url", ENDPOINT])
        .args(line.split(' '));
    command.envs([
        ("AWS_ACCESS_KEY_ID", "lab-key"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("AWS_REGION", "us-east-1"),
    ]);
    let output = command.output().unwrap();
    (output.status.success()).then(|| String::from_utf8(output.stdout).unwrap())
}

#[track_caller]
fn run_with(cluster: &Cluster, secret: &str, line: &str) -> Ran {
    let mut command = cluster.command(&Vec::from_iter(line.split(' ')));
    command.envs([("KEY", "lab-key"), ("SECRET", secret)]);
    let ran = Ran::of(&mut command);
    println!("provision {line}: {:.0} s", ran.took.as_secs_f64());
    assert!(!ran.text().contains(secret), "{}", ran.text());
    ran
}

/// The public half of the key that logs in to the lab.
pub(crate) fn own_key(cluster: &Cluster) -> String {
    succeed(Command::new("ssh-keygen").arg("-yf").arg(cluster.lab.key()))
}

/// By the real age and tar, and then by a restore's own checks.
pub(crate) fn assert_a_scheduled_backup_is_whole(cluster: &Cluster) {
    let take = "systemctl start provision-etcd-backup || journalctl -u provision-etcd-backup >&2
cat \"$(ls -d /var/backups/provision-etcd/*.tar.age | tail -n 1)\"";
    let taken = cluster.lab.sh_output(1, take);
    assert!(
        taken.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&taken.stderr)
    );
    fs::write(cluster.path("scheduled"), taken.stdout).unwrap();
    let mut open = Command::new("sh");
    open.args(["-c", r#"age -d -i "$0" "$1" | tar t"#]);
    let listing = succeed(open.arg(cluster.lab.key()).arg(cluster.path("scheduled")));
    for entry in [
        "pki/ca.key",
        "pki/encryption.key",
        "roster.json",
        "snapshot.db",
    ] {
        assert!(listing.contains(entry), "{listing}");
    }
    assert_eq!(cluster.lab.sh(1, "ls -A /var/lib/provision/snapshots"), "");
    let plan = cluster.provision(&["etcd", "restore", "--check", "--from", "scheduled"]);
    plan.exits(0).says("move the old data");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_upgrade_is_rolled_back_and_a_wiped_cluster_returns_from_s3() {
    let cluster = Cluster::blank("backups", 2, &Shape::new(&[1], &[2]));
    let _server = S3::start(&cluster);
    let configure = |version: &str| {
        let s3 = json!({"endpoint": ENDPOINT, "bucket": "backups", "access_key_env": "KEY", "secret_key_env": "SECRET"});
        cluster.configure(json!({
            "kubernetes": {"version": version},
            "artifacts": {"bundle": Lab::bundle_with(&["1.33.4", "1.34.3"])},
            "etcd": {"backup": {"keep": 2, "recipients": [own_key(&cluster)], "s3": s3}},
        }));
    };
    let run = |line: &str| run_with(&cluster, SECRET, line);
    configure("1.33.4");
    eventually("the bucket is made", PATIENCE, || {
        s5cmd(&cluster, "mb s3://backups")
    });
    (cluster.provision(&["apply"]).exits(1)).says("the environment variable KEY is not set");
    (run_with(&cluster, "mistyped-secret", "apply").exits(1))
        .says("cannot write, list and delete in s3://backups/lab");
    run("apply --diff").exits(0);
    run("plan --exit-code").exits(0);
    cluster.fetch_kubeconfig();
    set_mark(&cluster, "saved");
    cluster.deploy_web(&[2]);
    cluster.assert_web_answers(&[2]);

    run("status").exits(0).says("Off the hosts: none");
    let stored = || s5cmd(&cluster, "ls --show-fullpath s3://backups/lab/*").unwrap();
    assert_a_scheduled_backup_is_whole(&cluster);
    let first = stored();
    eventually("the oldest leaves the bucket", PATIENCE, || {
        cluster.lab.sh(
            1,
            "systemctl reset-failed; systemctl start provision-etcd-backup",
        );
        (!stored().contains(&first)).then_some(())
    });
    assert_eq!(stored().lines().count(), 2, "{}", stored());
    run("status").exits(0).says("old, in S3");

    let workload = || cluster.lab.sh(2, "ps -C httpd -o pid=,lstart=");
    let before = workload();
    run("upgrade --rollback --yes")
        .exits(1)
        .says("holds no backup");
    configure("1.34.3");
    (run("upgrade --control-plane-only --yes").exits(0)).says("before-upgrade-");
    set_mark(&cluster, "later");
    // As on another operator's machine.
    fs::remove_dir_all(cluster.path("home/.local/state/provision/backups")).unwrap();
    let plan = run("upgrade --rollback --check").exits(0);
    let plan = plan
        .says("lose every change")
        .says("reset and install node1");
    assert!(!plan.text().contains("install node2"), "{}", plan.text());
    configure("1.33.3");
    (run("upgrade --rollback --yes").exits(1)).says("not of an upgrade to or from 1.33.3");
    configure("1.34.3");
    run("upgrade --rollback").exits(1).says("--yes");
    run("upgrade --rollback --yes").exits(0).says("is lost");
    assert_runs(&cluster, 2, "1.33.4");
    assert_eq!((mark(&cluster), workload()), ("saved".into(), before));
    set_mark(&cluster, "newest");
    run("upgrade --rollback --yes")
        .exits(0)
        .says("no data is restored");
    configure("1.33.4");
    run("plan --exit-code").exits(0);

    cluster.lab.sh(1, "systemctl start provision-etcd-backup");
    cluster.lab.wipe(1);
    cluster.lab.wipe(2);
    run("etcd restore --yes --from s3://backups/other")
        .exits(1)
        .says("there is no backup");
    run("etcd restore --yes --from s3://backups/lab").exits(0);
    assert_eq!(mark(&cluster), "newest");
    run("status").exits(0);

    run("etcd backup --out b")
        .exits(0)
        .says(&cluster.lab.key().to_string_lossy());
    succeed(
        Command::new("age")
            .args(["-d", "-o", "/dev/null", "-i"])
            .arg(cluster.lab.key())
            .arg(cluster.path("b")),
    );
}
