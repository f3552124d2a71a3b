//! Whole runs against a socket of the test's own, which hangs up or stays silent.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::cli::{CLUSTER, Folder, Ran, holds};

/// A cluster of one host behind the listener, with a bundle that is whole but of no use.
fn cluster() -> (Folder, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let hosts = format!(
        "[kube_control_plane]\ncp1 ansible_host=127.0.0.1 ansible_port={port}\n[kube_node]\ncp1\n"
    );
    let file = format!("{CLUSTER}artifacts: {{bundle: bundle}}\nssh: {{user: ops}}\n");
    let folder = Folder::new(&[("cluster.yaml", &file), ("hosts.ini", &hosts)]);
    write_bundle(&folder);
    (folder, listener)
}

pub(crate) fn write_bundle(folder: &Folder) {
    let sum = |text: &str| hex::encode(digest(&SHA256, text.as_bytes()));
    let blob = |text: &str| {
        folder.write(&format!("bundle/images/blobs/sha256/{}", sum(text)), text);
        json!({"digest": format!("sha256:{}", sum(text)), "size": text.len()})
    };
    let manifest = blob(&json!({"config": blob("{}"), "layers": [blob("layer")]}).to_string());
    let mut components = serde_json::Map::new();
    for (component, names) in [
        ("kubeadm", "kubeadm"),
        ("kubelet", "kubelet"),
        ("kubectl", "kubectl"),
        ("containerd", "containerd containerd-shim-runc-v2 ctr"),
        ("runc", "runc"),
        ("cni-plugins", "bridge host-local loopback portmap"),
        ("etcd", "etcd etcdctl etcdutl"),
    ] {
        let file = |name| json!({"name": name, "arch": "amd64", "path": "file", "size": 1, "sha256": sum("x")});
        let files = Value::from_iter(names.split(' ').map(file));
        components.insert(
            component.into(),
            json!({"version": "1.34.3", "files": files}),
        );
    }
    let images =
        "kube-apiserver kube-controller-manager kube-scheduler kube-proxy pause coredns haproxy";
    for name in images.split(' ') {
        let image = json!({"name": format!("example.org/{name}:1"), "arch": "amd64", "digest": manifest["digest"]});
        components.insert(name.into(), json!({"version": "1.34.3", "images": [image]}));
    }
    let release = json!({"format": 1, "version": "1.34.3", "components": components});
    folder.write("bundle/releases/1.34.3.yaml", &release.to_string());
    folder.write("bundle/bundle.yaml", "format: 1\n");
    folder.write("bundle/file", "x");
}

/// A cluster whose host hangs up on every connection.
fn unusable_cluster() -> Folder {
    let (folder, listener) = cluster();
    // A hang-up looks like a busy sshd, and is tried again for this long.
    folder.write(".ssh/config", "ConnectTimeout 1\n");
    std::thread::spawn(move || listener.incoming().for_each(drop));
    folder
}

fn signal(child: &Child, name: &str) {
    let script = format!("kill -{name} {}", child.id());
    assert!(
        Command::new("sh")
            .args(["-c", &script])
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_failed_run_names_its_host_and_a_private_log_without_passwords() {
    let folder = unusable_cluster();
    let ran = folder.run_with_input("-vvv -k -K cluster.yaml", "ssh-secret\r\nsudo-secret");
    let ran = ran.exited(1);
    holds(&ran.out, "FAILED cp1: ");
    assert!(
        ran.out
            .lines()
            .last()
            .unwrap()
            .starts_with("ok: 0  changed: 0  failed: ")
    );
    let log = ran
        .out
        .lines()
        .find_map(|line| line.strip_prefix("Log: "))
        .unwrap();
    assert!(log.starts_with(folder.path(".local/state/provision").to_str().unwrap()));
    assert_eq!(
        fs::metadata(log).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let logged = fs::read_to_string(log).unwrap();
    holds(&logged, r#""end":"failed""#);
    for text in [&logged, &ran.out, &ran.err] {
        assert!(
            !text.contains("-secret") && !text.contains('\u{1b}'),
            "{text}"
        );
    }
}

#[test]
fn a_failed_run_names_diagnose_which_says_what_it_could_not_look_at() {
    let folder = unusable_cluster();
    holds(
        &folder.run("plan").exited(1).out,
        "cause: provision diagnose\n",
    );
    holds(
        &folder.run("kubeconfig").exited(1).err,
        "provision diagnose",
    );
    let events = folder.run("plan --output json").exited(1).events();
    assert!(events.contains(&json!({"event": "hint", "command": "provision diagnose"})));

    let ran = folder.run("diagnose --out a.tar.gz").exited(1);
    for words in ["error: cp1: ", "Not looked at:", "Wrote a.tar.gz."] {
        holds(&ran.out, words);
    }
    let archive = fs::metadata(folder.path("a.tar.gz")).unwrap();
    assert_eq!(archive.permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_failed_plan_ends_with_its_summary_even_without_a_log() {
    let folder = unusable_cluster();
    folder.write(".local", "a file where a folder should be");
    let ran = folder
        .run("cluster.yaml -C --exit-code --output json")
        .exited(1);
    holds(&ran.err, "warning: going on without a log file");
    let counts = json!({"ok": 0, "changed": 0, "failed": 1, "unknown": 0});
    assert_eq!(ran.summary()["hosts"], json!({"cp1": counts}));
}

#[test]
fn a_run_outlives_its_readers() {
    let folder = unusable_cluster();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command("apply -vv --output json --log-file run.log");
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    Ran::from(command.output().unwrap()).exited(1);
    let logged = fs::read_to_string(folder.path("run.log")).unwrap();
    holds(logged.lines().last().unwrap(), r#"{"event":"summary""#);
}

#[test]
fn the_second_signal_cuts_a_run_short_and_the_summary_still_comes_last() {
    let (folder, listener) = cluster();
    // An apply would still be asking for the lock, where the first signal ends it.
    let mut command = folder.command("plan --output json");
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let _silent = listener.accept().unwrap();
    signal(&child, "INT");
    let mut lines = BufReader::new(child.stdout.take().unwrap());
    let mut out = String::new();
    while !out.contains(r#"{"event":"stopping"}"#) {
        assert!(lines.read_line(&mut out).unwrap() > 0, "{out}");
    }
    signal(&child, "TERM");
    lines.read_to_string(&mut out).unwrap();
    let ran = Ran {
        out,
        ..child.wait_with_output().unwrap().into()
    };
    assert_eq!(ran.exited(1).summary()["hosts"]["cp1"]["failed"], 0);
}
