//! Settings that change a second time and go again: under traffic, with kills, and before an upgrade.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::crashes::{assert_tidy, start};
use crate::etcd::{mark, play, set_mark};
use crate::lab::{Lab, eventually, succeed};
use crate::nodes_witness::run;
use crate::reconfigure_servers::{ISSUER, Servers};
use crate::traffic::{self, Traffic};
use crate::upgrade::{assert_runs, pin_pod, release};

const LIMIT: Duration = Duration::from_secs(60);
const APPLY: &str = "apply --yes --timeout 120s";
const SERVERS: [usize; 3] = [1, 2, 3];
/// Also has the user's balancer and the clients, and is the bastion.
const WORKER: usize = 4;
/// Two further addresses of the worker.
const ENDPOINTS: [&str; 2] = ["10.77.0.100:8443", "10.77.0.101:8443"];
const USUAL_ETCD: &str = "/var/lib/etcd";
const MOVED_ETCD: [&str; 2] = ["/srv/etcd", "/srv/other"];
/// A host's root is an overlay, which cannot hold containers.
const MOVED_IMAGES: [&str; 2] = ["/var/lib/containers/first", "/var/lib/containers/second"];

/// etcd has its database open in `folder`, and no other folder has a copy.
#[track_caller]
fn assert_etcd_in(cluster: &Cluster, hosts: &[usize], folder: &str) {
    let open = format!("ls -l /proc/$(pgrep -x etcd)/fd | grep ' {folder}/member/snap/db$'");
    let copies =
        "ls -d /var/lib/etcd/member /srv/*/member /var/lib/provision/moving-* 2>/dev/null || true";
    for &i in hosts {
        cluster.lab.sh(i, &open);
        assert_eq!(cluster.lab.sh(i, copies), format!("{folder}/member"));
    }
    assert_eq!(mark(cluster), "kept");
}

/// Kills an apply once `moment` has an answer, and gives that.
fn kill_apply_at(cluster: &Cluster, moment: impl Fn() -> Option<String>) -> String {
    let mut child = start(cluster, &Vec::from_iter(APPLY.split(' ')));
    let answer = eventually("the moment to kill", PATIENCE, || {
        moment().or_else(|| child.try_wait().unwrap().map(|end| end.to_string()))
    });
    child.kill().unwrap();
    if child.wait().unwrap().code().is_some() {
        let again = run(cluster, APPLY, 0);
        panic!("it ended by itself, with {answer}; then:\n{}", again.text());
    }
    answer
}

/// `value` tells one set of settings from the next.
fn tuned(value: u64) -> Value {
    let handler = json!({"binary": format!("/usr/bin/traced-{value}"), "hosts": "node4"});
    json!({
        "etcd": {"extra_args": {"quota-backend-bytes": value * 1_000_000_000}},
        "runtime": {
            "handlers": {"traced": handler},
            "config": {"metrics": {"address": format!("127.0.0.1:133{value}")}},
        },
    })
}

fn retuned(endpoint: &str, etcd: Option<&str>) -> Value {
    let mut file = tuned(4);
    file["kubernetes"] = json!({"api": {"endpoint": endpoint}});
    if let Some(folder) = etcd {
        file["etcd"]["data_dir"] = json!(folder);
    }
    file
}

/// A user's own balancer: a copy of the node's, at `ENDPOINTS`.
fn start_balancer(cluster: &Cluster) {
    let lab = &cluster.lab;
    for (address, _) in ENDPOINTS.map(|endpoint| endpoint.split_once(':').unwrap()) {
        lab.sh(WORKER, &format!("ip address add {address}/32 dev eth0"));
    }
    let config = lab.sh(WORKER, "cat /etc/kubernetes/api-balancer/haproxy.cfg");
    let config = config.replace("127.0.0.1:7445", &ENDPOINTS.join(",")) + "\n";
    let image = "ctr -n k8s.io images ls -q | grep -m 1 '/haproxy:'";
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "balancer"},
        "data": {"haproxy.cfg": config},
    }));
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "balancer"},
        "spec": {
            "nodeName": "node4", "hostNetwork": true,
            "volumes": [{"name": "config", "configMap": {"name": "balancer"}}],
            "containers": [{
                "name": "main", "image": lab.sh(WORKER, image), "imagePullPolicy": "Never",
                "volumeMounts": [{"name": "config", "mountPath": "/usr/local/etc/haproxy"}],
            }],
        },
    }));
}

/// Does `change` while clients call the Service, and the API at `endpoint`. Gives the lost calls.
fn lost_during(cluster: &Cluster, endpoint: &str, change: impl FnOnce()) -> Vec<String> {
    let traffic = Traffic::through(cluster, WORKER, endpoint);
    // The Service's client runs on from one scene to the next.
    let earlier = traffic.service();
    change();
    let (service, api) = (traffic.service(), traffic.api());
    println!("Service: {service:?}\nAPI: {api:?}");
    assert!(service.made > earlier.made + 10 && api.made > 10);
    let of_service = service.lost.iter().skip(earlier.lost.len());
    let of_service = of_service.map(|call| format!("Service: {call}"));
    let of_api = api.lost.iter().map(|call| format!("API: {call}"));
    of_service.chain(of_api).collect()
}

#[track_caller]
fn assert_endpoint(cluster: &Cluster, endpoint: &str) {
    let uses = format!("grep -F {endpoint} /etc/kubernetes/kubelet.conf");
    cluster.lab.sh(WORKER, &uses);
    let proxy = cluster.get(&["-n", "kube-system", "configmap", "kube-proxy"]);
    assert!(proxy["data"].to_string().contains(endpoint), "{proxy}");
    let (address, _) = endpoint.split_once(':').unwrap();
    let name = format!("--tls-server-name={address}");
    for i in SERVERS {
        let server = format!("--server=https://{}:6443", cluster.lab.address(i));
        cluster.kubectl(&[&server, &name, "get", "--raw", "/readyz"]);
    }
    for i in 1..=WORKER {
        cluster.lab.sh(i, "test ! -e /etc/kubernetes/api-balancer");
    }
    assert_tidy(cluster, 1, 3);
    assert!(cluster.kubectl(&["config", "view"]).contains(endpoint));
    assert_eq!(cluster.ready_nodes().len(), 4);
}

/// Waits until every API server answers the issuer's token with `words`.
#[track_caller]
fn assert_token_gets(cluster: &Cluster, words: &str) {
    let token = fs::read_to_string(cluster.path("token")).unwrap();
    let token = format!("--token={token}");
    cluster.kubectl(&["config", "set-credentials", "ada", &token]);
    for i in SERVERS {
        let server = format!("--server=https://{}:6443", cluster.lab.address(i));
        eventually(&format!("node{i} says {words}"), LIMIT, || {
            let said = cluster.kubectl_output(&[&server, "--user=ada", "auth", "whoami"], "");
            let said = [said.stdout, said.stderr].concat();
            String::from_utf8_lossy(&said).contains(words).then_some(())
        });
    }
}

fn adds_an_endpoint(cluster: &Cluster) {
    let ca = fs::read_to_string(cluster.path("ca.crt")).unwrap();
    let mut file = retuned(ENDPOINTS[0], Some(MOVED_ETCD[0]));
    file["kubernetes"]["api"]["authentication"] = json!({"jwt": [{
        "issuer": {"url": ISSUER, "audiences": ["lab"], "certificateAuthority": ca},
        "claimMappings": {"username": {"claim": "sub", "prefix": "jwt:"}},
    }]});
    cluster.configure(file);
    let lost = lost_during(cluster, ENDPOINTS[0], || {
        let has_moved = "grep server: /etc/kubernetes/kubelet.conf | grep -v 127.0.0.1:7445";
        kill_apply_at(cluster, || {
            (1..=WORKER).find_map(|i| cluster.lab.try_sh(i, has_moved))
        });
        run(cluster, APPLY, 0);
    });
    assert_endpoint(cluster, ENDPOINTS[0]);
    assert_etcd_in(cluster, &SERVERS, MOVED_ETCD[0]);
    assert_token_gets(cluster, "jwt:ada");
    assert_eq!(lost, [""; 0]);
}

fn the_changed_values_are_in_effect(cluster: &Cluster) {
    let lab = &cluster.lab;
    let quota = r#"timeout 10 bash -c 'exec 3<>/dev/tcp/127.0.0.1/2381 && printf "GET /metrics HTTP/1.0\r\n\r\n" >&3 && grep ^etcd_server_quota <&3'"#;
    for i in SERVERS {
        assert_eq!(lab.sh(i, quota), "etcd_server_quota_backend_bytes 4e+09");
    }
    for i in 1..=WORKER {
        let connect = |port: u16| lab.try_sh(i, &format!("bash -c ': </dev/tcp/127.0.0.1/{port}'"));
        let listens = [1333, 1334].map(|port| connect(port).is_some());
        assert_eq!(listens, [false, true], "node{i}");
    }
    // containerd asks each handler for its features when it starts.
    lab.sh(WORKER, "rm -f /run/traced-*");
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "traced"},
        "spec": {"runtimeClassName": "traced", "restartPolicy": "Never", "containers": [
            {"name": "main", "image": "docker.io/library/busybox:lab", "imagePullPolicy": "Never", "command": ["true"]},
        ]},
    }));
    eventually("the pod has run", LIMIT, || {
        (cluster.get(&["pod", "traced"])["status"]["phase"] == "Succeeded").then_some(())
    });
    assert_eq!(lab.sh(WORKER, "ls /run/traced-*"), "/run/traced-4");
}

fn changes_the_endpoint(cluster: &Cluster) {
    let lab = &cluster.lab;
    // A move is over in a moment, so this keeps it at the point where etcd has stopped.
    lab.sh(
        2,
        r#"touch /run/hold
mkdir -p /run/systemd/system/etcd.service.d
cat >/run/systemd/system/etcd.service.d/hold.conf <<'END'
[Service]
ExecStopPost=+/bin/sh -c 'while test -e /run/hold; do sleep 0.1; done'
END
systemctl daemon-reload"#,
    );
    cluster.configure(retuned(ENDPOINTS[1], Some(MOVED_ETCD[1])));
    let lost = lost_during(cluster, ENDPOINTS[0], || {
        let mover = "test -e /var/lib/provision/moving-etcd
ps -C systemctl -o ppid=,args= | sed -n 's/ systemctl stop etcd.service$//p' | grep .";
        let script = kill_apply_at(cluster, || lab.try_sh(2, mover));
        // The move's script outlives the run, and would finish by itself.
        lab.sh(2, &format!("kill -KILL {script}; rm /run/hold"));
        lab.sh(2, "test -e /var/lib/provision/moving-etcd");
        run(cluster, APPLY, 0);
    });
    let former = format!("--server=https://{}", ENDPOINTS[0]);
    cluster.kubectl(&[&former, "get", "--raw", "/readyz"]);
    assert_endpoint(cluster, ENDPOINTS[1]);
    assert_etcd_in(cluster, &SERVERS, MOVED_ETCD[1]);
    assert_token_gets(cluster, "Unauthorized");
    assert_eq!(lost, [""; 0]);
}

fn etcds_data_goes_back(cluster: &Cluster) {
    cluster.lab.sh(2, "rm -f /run/hold");
    cluster.configure(retuned(ENDPOINTS[1], None));
    let lost = lost_during(cluster, ENDPOINTS[1], || {
        run(cluster, APPLY, 0);
    });
    assert_etcd_in(cluster, &SERVERS, USUAL_ETCD);
    assert_tidy(cluster, 1, 3);
    assert_eq!(lost, [""; 0]);
}

/// The last scene, since it takes away the operator's routes to the control planes.
fn the_proxy_goes_through_a_bastion(cluster: &Cluster) {
    let lab = &cluster.lab;
    for i in SERVERS {
        let route = ["route", "add", "unreachable", &lab.address(i)];
        succeed(lab.command("ip").args(route));
    }
    run(cluster, "kubeconfig", 1);
    let hosts = fs::read_to_string(cluster.path("hosts.ini")).unwrap();
    let gate = format!("[bastion]\ngate ansible_host={}\n", lab.address(WORKER));
    cluster.write("hosts.ini", &(hosts + &gate));

    let mut command = cluster.command(&["proxy", "--out", "proxy.conf"]);
    let mut proxy = command.stdout(Stdio::null()).spawn().unwrap();
    let path = cluster.path("proxy.conf");
    let kubeconfig = format!("--kubeconfig={}", path.display());
    eventually("the kubeconfig is written", PATIENCE, || {
        (path.exists() || proxy.try_wait().unwrap().is_some()).then_some(())
    });
    let said = cluster.try_kubectl(&[&kubeconfig, "exec", "daemonset/caller", "--", "echo", "in"]);
    proxy.kill().unwrap();
    proxy.wait().unwrap();
    assert_eq!(said.as_deref(), Some("in"));
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains("https://127.0.0.1:"));
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_endpoint_and_etcds_data_move_under_traffic_despite_kills() {
    let cluster = Cluster::blank("live", 4, &Shape::new(&SERVERS, &[2, 3, WORKER]));
    let servers = Servers::start(&cluster);
    cluster.write("token", &servers.token());
    cluster.lab.sh(
        WORKER,
        r#"for name in traced-3 traced-4; do
  printf '#!/bin/sh\ntouch /run/%s\nexec /usr/local/bin/runc "$@"\n' $name >/usr/bin/$name
  chmod +x /usr/bin/$name
done"#,
    );
    cluster.configure(tuned(3));
    cluster.install();
    set_mark(&cluster, "kept");
    start_balancer(&cluster);
    cluster.lab.load_test_image(WORKER);
    traffic::serve(&cluster, &[2, 3]);
    play(
        &cluster,
        &[
            ("add an endpoint", adds_an_endpoint),
            ("changed values", the_changed_values_are_in_effect),
            ("change the endpoint", changes_the_endpoint),
            ("etcd's data goes back", etcds_data_goes_back),
            ("bastion", the_proxy_goes_through_a_bastion),
        ],
    );
}

fn describe(cluster: &Cluster, version: &str, etcd: Option<&str>, images: Option<&str>) {
    let mut file = release(version, &Lab::bundle_with(&["1.33.4", "1.34.3"]));
    for (key, folder) in [("etcd", etcd), ("runtime", images)] {
        if let Some(folder) = folder {
            file[key] = json!({"data_dir": folder});
        }
    }
    cluster.configure(file);
}

/// The pod's image is in no registry, so the pod runs only if the image was kept.
#[track_caller]
fn assert_held_runs(cluster: &Cluster) {
    eventually("the pod runs", LIMIT, || {
        cluster.try_kubectl(&["exec", "deployment/held", "--", "true"])
    });
}

fn move_images(cluster: &Cluster, from: &str, to: Option<&str>) {
    describe(cluster, "1.33.4", Some(MOVED_ETCD[0]), to);
    run(cluster, APPLY, 0);
    let to = to.unwrap_or("/var/lib/containerd");
    for i in [1, 2] {
        let moved = format!("grep -q upperdir={to}/ /proc/mounts && test ! -e {from}");
        cluster.lab.sh(i, &moved);
    }
    assert_held_runs(cluster);
    assert_tidy(cluster, 1, 1);
}

fn the_runtimes_folder_changes(cluster: &Cluster) {
    move_images(cluster, MOVED_IMAGES[0], Some(MOVED_IMAGES[1]));
}

fn the_runtimes_data_goes_back(cluster: &Cluster) {
    move_images(cluster, MOVED_IMAGES[1], None);
}

fn an_upgrade_passes_a_named_pdb(cluster: &Cluster) {
    assert_etcd_in(cluster, &[1], MOVED_ETCD[0]);
    cluster.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "held"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "held"}}},
    }));
    eventually("the pod is counted", LIMIT, || {
        (cluster.get(&["pdb", "held"])["status"]["currentHealthy"] == 1).then_some(())
    });
    let pods = || cluster.kubectl(&["get", "pods", "-l", "app=held", "-o", "name"]);
    let (pod, processes) = (pods(), cluster.processes(2));
    describe(cluster, "1.34.3", Some(MOVED_ETCD[0]), None);
    run(cluster, "upgrade --yes", 1)
        .says("can never be drained: pod default/held-")
        .says("--ignore-pdb");
    assert_eq!(pods(), pod);
    assert_eq!(cluster.processes(2), processes);

    run(cluster, "upgrade --yes --ignore-pdb default/held", 0);
    assert_runs(cluster, 2, "1.34.3");
    assert_held_runs(cluster);
    assert!(!pods().contains(&pod));
    assert_etcd_in(cluster, &[1], MOVED_ETCD[0]);
    assert_tidy(cluster, 1, 1);
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_runtimes_data_moves_twice_and_an_upgrade_passes_a_pdb() {
    let cluster = Cluster::blank("moved", 2, &Shape::new(&[1], &[2]));
    describe(&cluster, "1.33.4", None, Some(MOVED_IMAGES[0]));
    cluster.install();
    set_mark(&cluster, "kept");
    pin_pod(&cluster, "held", 2);
    play(
        &cluster,
        &[
            ("change the folder", the_runtimes_folder_changes),
            ("remove the folder", the_runtimes_data_goes_back),
            ("upgrade", an_upgrade_passes_a_named_pdb),
        ],
    );
}
