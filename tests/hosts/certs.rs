//! Checking and renewing certificates, with openssl and kubectl as the witnesses.

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::eventually;

/// Runs a script on the operator's side, beside cluster.yaml.
pub(crate) fn try_local(cluster: &Cluster, script: &str) -> Result<String, String> {
    let mut command = cluster.lab.command("sh");
    let output = command.args(["-ec", script]).current_dir(cluster.path(""));
    let output = output.output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stderr)),
    }
}

#[track_caller]
pub(crate) fn local(cluster: &Cluster, script: &str) -> String {
    try_local(cluster, script).unwrap()
}

/// What `openssl x509 OPTIONS` says of the certificate that a port serves.
pub(crate) fn served(cluster: &Cluster, i: usize, port: u16, options: &str) -> Option<String> {
    let address = cluster.lab.address(i);
    let ask = format!("timeout 10 openssl s_client -connect {address}:{port} </dev/null 2>&1");
    try_local(cluster, &format!("{ask} | openssl x509 -noout {options}")).ok()
}

#[track_caller]
pub(crate) fn serial(cluster: &Cluster, i: usize, port: u16) -> String {
    let read = || served(cluster, i, port, "-serial");
    eventually(&format!("node{i} serves {port}"), PATIENCE, read).replace("serial=", "")
}

/// Whether a client that trusts only `file` accepts the port under the host's address.
pub(crate) fn verifies(cluster: &Cluster, i: usize, port: u16, file: &str) -> bool {
    let address = cluster.lab.address(i);
    let ask = format!(
        "openssl s_client -connect {address}:{port} -verify_ip {address} -CAfile {file} </dev/null 2>&1 | \
         grep -x 'Verification: OK'"
    );
    try_local(cluster, &ask).is_ok()
}

/// Makes `NAME.crt` and `NAME.key`: an authority under `root.crt`, which is made if need be.
pub(crate) fn make_intermediate(cluster: &Cluster, name: &str) {
    let script = format!(
        "[ -e root.crt ] || openssl req -x509 -newkey rsa:2048 -nodes -subj /O=Example/CN=root -keyout root.key -out root.crt
openssl req -x509 -newkey rsa:2048 -nodes -subj /C=NO/O=Example/CN={name} -days 900 -CA root.crt -CAkey root.key \
  -addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign -keyout {name}.key -out {name}.crt
cat root.crt >>{name}.crt"
    );
    local(cluster, &script);
}

/// `kubectl`, with another kubeconfig than the cluster's own.
pub(crate) fn kubectl_with(cluster: &Cluster, file: &str, words: &str) -> Result<String, String> {
    let kubectl = cluster.lab.kubectl_path();
    let options = format!("--kubeconfig {file} --cache-dir home/cache --request-timeout 20s");
    try_local(cluster, &format!("{} {options} {words}", kubectl.display()))
}

/// DNS, a Service, `kubectl exec` and `kubectl logs`, with the pods of `deploy_web`.
#[track_caller]
pub(crate) fn assert_works(cluster: &Cluster, hosts: &[usize]) {
    cluster.assert_web_answers(hosts);
    for i in hosts {
        cluster.kubectl(&["logs", &format!("web-{i}")]);
    }
}

#[track_caller]
pub(crate) fn check(cluster: &Cluster, code: i32) -> Value {
    let ran = cluster.provision(&["certs", "check", "--output", "json"]);
    let ran = ran.exits(code);
    let lines = ran
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    lines
        .into_iter()
        .find(|line: &Value| line["event"] == "certificates")
        .unwrap()
}

pub(crate) fn listed<'a>(report: &'a Value, host: usize, name: &str) -> &'a Value {
    let mut all = report["certificates"].as_array().unwrap().iter();
    all.find(|one| one["host"] == format!("node{host}") && one["name"] == name)
        .unwrap_or_else(|| panic!("no {name} on node{host} in {report}"))
}

fn assert_keys_are_private(cluster: &Cluster) {
    let places = "/etc/kubernetes /etc/provision /var/lib/provision /var/lib/kubelet/pki";
    let holding = format!("grep -rlE 'PRIVATE KEY|client-key-data: ' {places}");
    let modes = format!("{holding} | xargs stat -c %a | sort -u");
    assert_eq!(cluster.lab.sh(1, &modes), "600");
    let on_worker = cluster.lab.sh(2, &holding);
    assert!(
        on_worker
            .lines()
            .all(|path| path.starts_with("/var/lib/kubelet/pki/")),
        "{on_worker}"
    );
    let line = local(cluster, "sed -n 5p own.key");
    assert_eq!(
        cluster
            .lab
            .try_sh(2, &format!("grep -rlF -- '{line}' {places}")),
        None
    );
    assert_eq!(
        local(
            cluster,
            "cat home/.local/state/provision/*.log | grep -c 'PRIVATE KEY' || true"
        ),
        "0"
    );
}

fn assert_users_get_short_credentials(cluster: &Cluster) {
    let issue = |file: &str, ttl: &str| {
        let words = [
            "kubeconfig",
            "-u",
            "ops",
            "--user",
            "alice",
            "--group",
            "dev",
            "--ttl",
            ttl,
        ];
        cluster.write(file, &cluster.provision(&words).exits(0).stdout);
    };
    issue("alice.conf", "8h");
    let who = kubectl_with(cluster, "alice.conf", "auth whoami").unwrap();
    assert!(who.contains("alice") && who.contains("[dev "), "{who}");
    let refusal = kubectl_with(cluster, "alice.conf", "get secrets").unwrap_err();
    assert!(refusal.contains("Forbidden"), "{refusal}");
    issue("brief.conf", "2s");
    eventually("the credentials expire", PATIENCE, || {
        let refusal = kubectl_with(cluster, "brief.conf", "get --raw /api").err();
        refusal.filter(|why| why.contains("logged in"))
    });
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_certificates_of_an_own_authority_are_listed_and_renewed() {
    let cluster = Cluster::blank("certs", 2, &Shape::new(&[1], &[2]));
    let lab = &cluster.lab;
    make_intermediate(&cluster, "own");
    cluster.configure(
        json!({"certificates": {"ca": {"cert_file": "own.crt", "key_file": "own.key"}}}),
    );
    cluster.install();
    let ca = json!({"cert_file": "own.crt"});
    cluster.configure(json!({"certificates": {"ca": ca}}));
    cluster.assert_converged();
    cluster.deploy_web(&[2]);
    assert_works(&cluster, &[2]);
    assert!(verifies(&cluster, 1, 6443, "root.crt") && verifies(&cluster, 2, 10250, "root.crt"));
    assert_eq!(lab.sh(2, "grep -c BEGIN /etc/kubernetes/pki/ca.crt"), "1");
    lab.sh(
        1,
        "pgrep -f 'kubelet-certificate-authority=/etc/kubernetes/pki/c[a].crt'",
    );
    assert_users_get_short_credentials(&cluster);

    let report = check(&cluster, 0);
    assert_eq!(report["certificates"].as_array().unwrap().len(), 16 + 3);
    let ports = [
        (1, "apiserver", 6443),
        (1, "etcd-peer", 2380),
        (2, "kubelet-server", 10250),
    ];
    for (host, name, port) in ports {
        let one = listed(&report, host, name);
        assert_eq!(one["serial"], serial(&cluster, host, port), "{one}");
        assert_eq!(one["served_serial"], one["serial"], "{one}");
    }
    assert_eq!(
        listed(&report, 2, "kubelet-server")["names"],
        json!([lab.address(2), "node2"])
    );
    let metrics = cluster
        .provision(&["certs", "check", "--prometheus"])
        .exits(0);
    println!("{}", cluster.provision(&["certs", "check"]).stdout);
    metrics.says("provision_certificates_healthy{cluster=\"lab\"} 1");

    // Renewal needs no bundle, and takes no other setting along.
    let (before, old) = (cluster.processes(1), serial(&cluster, 1, 6443));
    let pending = json!({"scheduler": {"extra_args": {"v": "3"}}});
    cluster.configure(json!({"artifacts": {"bundle": "gone"}, "kubernetes": pending}));
    for command in [
        "status",
        "kubeconfig",
        "etcd backup --out b.tar",
        "reset --check",
    ] {
        let ran = cluster.provision(&Vec::from_iter(command.split(' ')));
        ran.exits(0).says("gone is not a bundle");
    }
    cluster.provision(&["apply"]).exits(2);
    cluster
        .provision(&["certs", "renew", "--only", "apiserver"])
        .exits(0);
    let after = cluster.processes(1);
    let restarted = Vec::from_iter(before.lines().filter(|line| !after.contains(line)));
    assert!(
        restarted
            .iter()
            .any(|line| line.starts_with("kube-apiserver")),
        "{after}"
    );
    assert!(
        !restarted
            .iter()
            .any(|line| line.starts_with("etcd") || line.starts_with("kubelet"))
    );
    lab.sh(
        1,
        "! grep -e --v=3 /etc/kubernetes/manifests/kube-scheduler.yaml",
    );
    assert_ne!(serial(&cluster, 1, 6443), old);
    let kept = "cat /var/lib/provision/replaced/etc/kubernetes/pki/apiserver.crt";
    cluster.write("kept.crt", &lab.sh(1, kept));
    assert!(local(&cluster, "openssl x509 -noout -serial -in kept.crt").ends_with(&old));

    let current = "/var/lib/kubelet/pki/kubelet-server-current.pem";
    lab.sh(2, &format!("cp {current} /root/earlier.pem"));
    cluster
        .provision(&["certs", "renew", "-l", "node2"])
        .exits(0);
    lab.sh(2, &format!("cat /root/earlier.pem >{current}"));
    let differs = cluster.provision(&["certs", "check"]).exits(1);
    differs.says("node2: kubelet-server: port 10250 serves another certificate");

    lab.sh(2, r#"printf '#!/bin/sh\nexec /usr/bin/date -d "+10 min" "$@"\n' >/usr/local/bin/date; chmod +x /usr/local/bin/date"#);
    let disk = lab.sh(1, "cat /etc/kubernetes/pki/*.crt");
    cluster
        .provision(&["certs", "renew"])
        .exits(1)
        .says("node2")
        .says("the clock is");
    assert_eq!(lab.sh(1, "cat /etc/kubernetes/pki/*.crt"), disk);
    lab.sh(2, "rm /usr/local/bin/date");

    // What is due, or has another kind of key, is drift.
    let longer = json!({"ca": ca, "validity": "500d", "renew_before": "400d"});
    cluster.configure(json!({"certificates": longer}));
    assert!(listed(&check(&cluster, 1), 2, "kubelet-client")["due"].is_string());
    cluster
        .provision(&["plan", "--exit-code"])
        .exits(3)
        .says("peer.crt (expires on");
    let rsa = json!({"ca": ca, "validity": "500d", "renew_before": "400d", "key_type": "rsa-2048"});
    cluster.configure(json!({"certificates": rsa}));
    cluster.provision(&["apply"]).exits(0);
    assert!(
        served(&cluster, 1, 2379, "-text")
            .unwrap()
            .contains("(2048 bit)")
    );
    check(&cluster, 0);
    assert_works(&cluster, &[2]);
    assert_keys_are_private(&cluster);

    cluster
        .provision(&["etcd", "backup", "--out", "all.tar"])
        .exits(0);
    [1, 2].into_iter().for_each(|i| lab.wipe(i));
    cluster
        .provision(&["etcd", "restore", "--from", "all.tar", "--yes"])
        .exits(0);
    cluster.assert_converged();
    check(&cluster, 0);
    cluster.kubectl(&["get", "--raw", "/api/v1/nodes/node2/proxy/healthz"]);

    cluster.provision(&["reset", "--yes"]).exits(0);
    let ours = "/etc/kubernetes /etc/provision /var/lib/provision /var/lib/kubelet/pki /etc/systemd/system/*/provision-* /etc/systemd/system/provision-*";
    for i in [1, 2] {
        assert_eq!(lab.sh(i, &format!("find {ours} 2>/dev/null || true")), "");
    }
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_cluster_comes_back_after_everything_has_expired() {
    let cluster = Cluster::blank("expiry", 4, &Shape::new(&[1, 2, 3], &[4]));
    let lab = &cluster.lab;
    let brief = json!({"validity": "120s", "renew_before": "10s", "auto_renew": false});
    cluster.configure(json!({"certificates": brief}));
    cluster.install();
    cluster.kubectl(&["create", "configmap", "kept", "--from-literal", "a=b"]);
    // Kubelets renew their own for as long as the API is up.
    let stop = "systemctl stop kubelet";
    (1..=4).for_each(|i| drop(lab.sh(i, stop)));
    eventually("every certificate has expired", PATIENCE, || {
        std::thread::sleep(std::time::Duration::from_secs(3));
        let report = cluster.provision(&["certs", "check"]).stdout;
        let rows = report.lines().take_while(|line| !line.is_empty());
        let live = rows.filter(|row| row.split_whitespace().nth(2) != Some("expired"));
        // The heading and the authorities.
        (live.count() == 1 + 3 * 3 + 1).then_some(())
    });
    // One control plane keeps its processes, and the others start afresh.
    lab.sh(1, "systemctl start kubelet");
    (2..=4).for_each(|i| lab.power_off(i));
    (2..=4).for_each(|i| lab.power_on(i));
    assert_eq!(cluster.try_kubectl(&["get", "nodes"]), None);
    cluster
        .provision(&["status"])
        .exits(1)
        .says("a certificate has expired");
    eventually("etcd's peers refuse each other", PATIENCE, || {
        lab.try_sh(
            2,
            "journalctl -b -u etcd | grep -q 'certificate has expired'",
        )
    });

    cluster.configure(json!({}));
    let ran = cluster.provision(&["certs", "renew"]).exits(0);
    println!("back after {:?}", ran.took);
    cluster.fetch_kubeconfig();
    assert_eq!(cluster.get(&["configmap", "kept"])["data"]["a"], "b");
    assert_eq!(cluster.ready_nodes().len(), 4);
    cluster.deploy_web(&[4]);
    assert_works(&cluster, &[4]);
    check(&cluster, 0);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_api_server_may_reach_the_kubelets_and_nothing_else() {
    let cluster = Cluster::blank("kubelet-client", 1, &Shape::new(&[1], &[1]));
    cluster.install();
    let logs = || cluster.try_kubectl(&["logs", "-n", "kube-system", "kube-scheduler-node1"]);
    eventually("the logs come", PATIENCE, logs);
    let stem = "/etc/kubernetes/pki/apiserver-kubelet-client";
    let may_read_secrets = cluster.lab.sh(1, &format!(
        "kubectl --server https://127.0.0.1:6443 --certificate-authority /etc/kubernetes/pki/ca.crt \
           --client-certificate {stem}.crt --client-key {stem}.key auth can-i get secrets || true"
    ));
    assert_eq!(may_read_secrets, "no");

    // A cluster of an earlier release has no such binding.
    cluster.kubectl(&[
        "delete",
        "clusterrolebinding/provision:apiserver-kubelet-client",
    ]);
    cluster
        .provision(&[
            "certs",
            "renew",
            "--only",
            "apiserver-kubelet-client",
            "--yes",
        ])
        .exits(0);
    cluster.kubectl(&[
        "get",
        "clusterrolebinding/provision:apiserver-kubelet-client",
    ]);
    eventually("the logs come again", PATIENCE, logs);
    cluster.assert_converged();
}
