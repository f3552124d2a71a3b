//! Settings that change on a running cluster, as kubectl and the hosts see them.

use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Ran, Shape};
use crate::lab::eventually;
use crate::reconfigure_servers::{ISSUER, PASSWORD, REGISTRY, Servers};

/// Gathers what is wrong, so that one long run shows all of it.
struct Witness {
    start: Instant,
    faults: Vec<String>,
}

impl Witness {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            faults: Vec::new(),
        }
    }

    fn next(&self, stage: &str) {
        println!("[{:3} s] {stage}", self.start.elapsed().as_secs());
    }

    /// Looks for a while, since mirror pods and rules follow a change by some seconds.
    fn expects(&mut self, present: bool, words: &str, look: impl Fn() -> String) {
        let deadline = Instant::now() + Duration::from_secs(20);
        let mut text = look();
        while text.contains(words) != present && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(500));
            text = look();
        }
        if text.contains(words) != present {
            println!("expected {words:?} to be present: {present}\n{text:.3000}");
            self.faults.push(words.to_owned());
        }
    }

    fn finish(self) {
        self.next("done");
        assert!(self.faults.is_empty(), "{:?}", self.faults);
    }
}

/// Everything that kubectl prints, whether or not it succeeds.
fn kubectl(cluster: &Cluster, line: &str) -> String {
    let mut command = cluster.lab.command(cluster.lab.kubectl_path());
    command
        .env("HOME", cluster.path("home"))
        .current_dir(cluster.path(""));
    command.args(["--kubeconfig=admin.conf", "--request-timeout=20s"]);
    let output = command.args(line.split(' ')).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

fn on_host(cluster: &Cluster, i: usize, script: &str) -> String {
    cluster.lab.sh(i, &format!("({script}) 2>&1 || true"))
}

fn apply(cluster: &Cluster, settings: Value) -> Ran {
    cluster.configure(settings);
    cluster.provision(&["apply", "--yes", "--diff", "--timeout", "100s"])
}

fn many_settings() -> Value {
    let volumes = json!({"extra_volumes": [{"name": "extra", "host_path": "/srv/extra", "type": "DirectoryOrCreate"}]});
    let pod_security = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": "baseline"}, "exemptions": {"namespaces": ["kube-system"]},
    });
    json!({
        "max_unavailable": "50%",
        "kubernetes": {
            "apiserver": volumes, "controller_manager": volumes,
            "scheduler": {"extra_volumes": [{"name": "extra", "host_path": "/srv", "mount_path": "/srv/extra"}]},
            "feature_gates": {"ImageVolume": true},
            "kubelet": {"config": {"maxPods": 60}, "reserved": {"system": {"memory": "123Mi"}}},
            "audit": {"policy": "audit.yaml", "max_files": 2},
            "oidc": {"issuer_url": ISSUER, "client_id": "lab", "ca_file": "ca.crt",
                "username_prefix": "oidc:", "groups_claim": "groups"},
            "admission": {"enable": "DenyServiceExternalIPs", "disable": "DefaultTolerationSeconds",
                "config": {"PodSecurity": pod_security}},
        },
        "network": {"dns_upstreams": ["10.77.0.1", "10.77.0.1:5353"], "proxy": {"mode": "nftables"}},
        "runtime": {"registries": [
            {"name": "registry.test", "mirrors": format!("https://{REGISTRY}")},
            {"name": REGISTRY, "ca_file": "ca.crt", "username": "puller", "password_file": "password"},
        ]},
    })
}

/// Each of `many_settings` is in effect, or none is.
fn check_many(cluster: &Cluster, witness: &mut Witness, set: bool) {
    let configz = |node| format!("get --raw /api/v1/nodes/node{node}/proxy/configz");
    let pod = |name| format!("-n kube-system get pod kube-{name}-node1 -o yaml");
    let try_pod = "run p --image=none --dry-run=server -o yaml";
    let mut rows = vec![
        (configz(1), r#""maxPods":60"#, set),
        (configz(2), r#""maxPods":40"#, set),
        (configz(2), "123Mi", set),
        (configz(2), r#""ImageVolume":true"#, set),
        (configz(2), "/var/lib/kubelet/resolv.conf", set),
        (pod("apiserver"), "NodeRestriction", true),
        (pod("apiserver"), "audit-log-maxbackup=2", set),
        (
            format!("{try_pod} --privileged"),
            "forbidden: violates PodSecurity",
            set,
        ),
        (try_pod.into(), "tolerationSeconds", !set),
        (
            "create --dry-run=server -f service.json".into(),
            "external IPs is denied",
            set,
        ),
        ("create -o yaml -f review.json".into(), "oidc:ada", set),
        (
            "-n kube-system get cm coredns -o yaml".into(),
            "10.77.0.1:5353",
            set,
        ),
        (
            "-n kube-system get cm kube-proxy -o yaml".into(),
            "ImageVolume",
            set,
        ),
    ];
    for name in ["apiserver", "controller-manager", "scheduler"] {
        rows.push((pod(name), "--feature-gates=ImageVolume=true", set));
        rows.push((pod(name), "mountPath: /srv/extra", set));
    }
    for (line, words, present) in rows {
        witness.expects(present, words, || kubectl(cluster, &line));
    }
    for (i, script, words, present) in [
        (2, "nft list tables", "kube-proxy", set),
        (2, "iptables -t nat -S", "KUBE-SVC", !set),
        (2, "ls /etc/containerd/certs.d", "registry.test", set),
        (2, "cat /etc/containerd/config.toml", "auth", set),
        (
            1,
            "cat /etc/kubernetes/provision/audit-policy.yaml",
            "configmaps",
            set,
        ),
    ] {
        witness.expects(present, words, || on_host(cluster, i, script));
    }
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_settings_are_set_and_removed_on_a_live_cluster() {
    let mut witness = Witness::new();
    let shape = Shape::new(&[1], &[2]);
    let cluster = Cluster::blank("reconfigure", 2, &shape);
    let (lab, servers) = (&cluster.lab, Servers::start(&cluster));
    let policy =
        "rules: [{level: Metadata, verbs: [create], resources: [{resources: [configmaps]}]}]\n";
    cluster.write("audit.yaml", policy);
    cluster.write("password", &format!("{PASSWORD}\r\n"));
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": servers.token()}});
    cluster.write("review.json", &review.to_string());
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"},
        "spec": {"ports": [{"port": 80}], "externalIPs": ["192.0.2.1"]}});
    cluster.write("service.json", &service.to_string());
    cluster.install();

    witness.next("refusals");
    let network = json!({"dns_domain": "other.test", "proxy": {"mode": "ipvs"},
        "pods_ipv6": "fd00:1::/56", "services_ipv6": "fd00:2::/112"});
    let refused = apply(&cluster, json!({"network": network})).exits(1);
    let refused = refused
        .says("cannot become other.test")
        .says("cannot become fd00:1::/56");
    if lab.try_sh(1, "test -e /proc/net/ip_vs").is_none() {
        refused.says("lacks the module ip_vs");
    }

    witness.next("set many at once");
    cluster.reshape(&shape.clone().with(2, r#"kubelet_config="{'maxPods': 40}""#));
    let resolver = lab.sh(
        2,
        "cat /etc/resolv.conf; echo 'nameserver 127.0.0.1' >/etc/resolv.conf",
    );
    let mut output = apply(&cluster, many_settings()).exits(0).text();
    let login = on_host(
        &cluster,
        2,
        "grep '^auth = ' /etc/containerd/config.toml | cut -d '\"' -f 2",
    );
    check_many(&cluster, &mut witness, true);
    cluster.kubectl(&["create", "configmap", "audited"]);
    let audit_log = || {
        on_host(
            &cluster,
            1,
            "grep audited /var/log/kubernetes/audit/audit.log",
        )
    };
    witness.expects(true, r#""verb":"create""#, audit_log);
    cluster.assert_converged();

    witness.next("pull through the mirror");
    lab.load_test_image(1);
    let push = format!(
        "ctr -n k8s.io images push --local -k -u puller:{PASSWORD} {REGISTRY}/lab/busybox:1 docker.io/library/busybox:lab"
    );
    let pushed = on_host(&cluster, 1, &push);
    kubectl(
        &cluster,
        "run pulled --image=registry.test/lab/busybox:1 --command -- sleep 999",
    );
    witness.expects(true, "Successfully pulled", || {
        kubectl(
            &cluster,
            "get events --field-selector involvedObject.name=pulled",
        ) + &pushed
    });

    witness.next("a bad audit policy is undone");
    cluster.write(
        "audit.yaml",
        &format!("{policy}omitStages: [NoSuchStage]\n"),
    );
    let quiet = cluster
        .provision(&["plan"])
        .says("audit-policy.yaml")
        .text();
    assert!(!quiet.contains("NoSuchStage"), "{quiet}");
    cluster.provision(&["plan", "-D"]).says("NoSuchStage");
    let undone = apply(&cluster, many_settings()).exits(1);
    undone.says("NoSuchStage").says("it is healthy again");
    witness.expects(false, "NoSuchStage", || {
        on_host(&cluster, 1, "cat /etc/kubernetes/provision/*")
    });

    witness.next("remove them all");
    cluster.reshape(&shape);
    lab.sh(2, &format!("echo '{resolver}' >/etc/resolv.conf"));
    output += &apply(&cluster, json!({})).exits(0).text();
    check_many(&cluster, &mut witness, false);
    cluster.assert_converged();
    assert!(output.contains("auth = ") && !output.contains(PASSWORD) && !output.contains(&login));
    witness.finish();
}

/// A Secret's bytes in etcd.
fn stored(cluster: &Cluster, name: &str) -> String {
    let get = format!(
        "cd /etc/kubernetes/pki/etcd; etcdctl --endpoints https://{}:2379 --cacert ca.crt \
         --cert healthcheck-client.crt --key healthcheck-client.key get /registry/secrets/default/{name}",
        cluster.lab.address(1)
    );
    on_host(cluster, 1, &get)
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_dual_stack_cluster_encrypts_its_secrets_in_stages() {
    const ENCRYPTED: &str = "k8s:enc:secretbox:v1:";
    let mut witness = Witness::new();
    let shape = Shape::new(&[1, 2], &[1, 2]).with(1, "ip6=fd77::1");
    let cluster = Cluster::blank("dual-stack", 2, &shape);
    let settings = |encapsulation: &str, encrypt: bool| {
        json!({"kubernetes": {"encrypt_secrets": encrypt}, "network": {"encapsulation": encapsulation,
            "pods_ipv6": "fd00:1::/56", "services_ipv6": "fd00:2::/112"}})
    };
    for i in [1, 2] {
        cluster
            .lab
            .sh(i, &format!("ip address add fd77::{i}/64 dev eth0 nodad"));
    }
    apply(&cluster, settings("auto", false)).exits(0);
    cluster.fetch_kubeconfig();

    witness.next("IPv6 between pods, and through a Service");
    for words in ["fd00:1:0:1::/64", "fd77::2"] {
        witness.expects(true, words, || kubectl(&cluster, "get node node2 -o yaml"));
    }
    cluster.deploy_web(&[1, 2]);
    cluster.create(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "six"}, "spec": {
        "clusterIP": "fd00:2::66", "selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}}));
    let fetch = || {
        kubectl(
            &cluster,
            "exec web-1 -- timeout 3 wget -qO- http://[fd00:2::66]",
        )
    };
    witness.expects(true, "web-2\n", fetch);
    cluster.kubectl(&[
        "create",
        "secret",
        "generic",
        "old",
        "--from-literal=k=findable",
    ]);
    witness.expects(true, "findable", || stored(&cluster, "old"));

    witness.next("VXLAN and encryption, killed when the first server encrypts");
    cluster.configure(settings("vxlan", true));
    let mut command = cluster.command(&["apply", "--yes"]);
    let log = std::fs::File::create(cluster.path("killed.log")).unwrap();
    let mut run = command.stdout(Stdio::null()).stderr(log).spawn().unwrap();
    let phases = || {
        let flag = "grep -o 'secrets-[a-z]*' /etc/kubernetes/manifests/kube-apiserver.yaml";
        [1, 2].map(|i| on_host(&cluster, i, flag))
    };
    eventually("a server encrypts", PATIENCE, || {
        let log = std::fs::read_to_string(cluster.path("killed.log")).unwrap();
        assert!(run.try_wait().unwrap().is_none(), "{log}");
        phases()
            .contains(&"secrets-encrypted".to_owned())
            .then_some(())
    });
    run.kill().unwrap();
    run.wait().unwrap();
    let mut at_kill = phases();
    at_kill.sort();
    assert_eq!(at_kill, ["secrets-encrypted", "secrets-plain"]);

    witness.next("the same command finishes");
    let output = apply(&cluster, settings("vxlan", true)).exits(0).text();
    assert!(!output.contains(&cluster.lab.sh(1, "cat /etc/kubernetes/pki/encryption.key")));
    assert_eq!(phases(), ["secrets-encrypted"; 2]);
    witness.expects(true, ENCRYPTED, || stored(&cluster, "old"));
    witness.expects(true, "ZmluZGFibGU=", || {
        kubectl(&cluster, "get secret old -o yaml")
    });
    witness.expects(true, "provision.vx", || {
        on_host(&cluster, 1, "ip -6 route show proto 233")
    });
    witness.expects(true, "web-2\n", fetch);
    cluster.assert_converged();

    witness.next("off again");
    apply(&cluster, settings("vxlan", false)).exits(0);
    witness.expects(true, "findable", || stored(&cluster, "old"));
    cluster.assert_converged();
    witness.finish();
}
