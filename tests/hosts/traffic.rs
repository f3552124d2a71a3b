//! Clients that call a Service and the API without pause, and say afterwards what was lost.

use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE};
use crate::lab::eventually;

const IMAGE: &str = "docker.io/library/busybox:lab";

/// One line for each call: the seconds since boot at its end, and how it went.
fn calls(call: &str) -> String {
    format!(
        "while :; do if {call} >/dev/null 2>/tmp/why; then end=ok; else end=\"lost $(tail -n 1 /tmp/why)\"; fi; \
         read -r now _ </proc/uptime; echo \"$now $end\"; sleep 0.2; done"
    )
}

fn container(command: &str) -> Value {
    json!({"name": "main", "image": IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", command]})
}

fn workload(kind: &str, name: &str, pod: Value) -> Value {
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    })
}

/// Two replicas on `hosts`, behind the Service and the disruption budget `served`.
pub fn serve(cluster: &Cluster, hosts: &[usize]) {
    hosts.iter().for_each(|i| cluster.lab.load_test_image(*i));
    let mut server =
        container("mkdir /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www");
    server["readinessProbe"] =
        json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5});
    // httpd ignores SIGTERM, so it serves on while kube-proxy learns that it is leaving.
    let names = Vec::from_iter(hosts.iter().map(|i| format!("node{i}")));
    let among = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": names});
    let pod = json!({
        "containers": [server],
        "terminationGracePeriodSeconds": 5,
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution":
            {"nodeSelectorTerms": [{"matchExpressions": [among]}]}}},
    });
    let mut deployment = workload("Deployment", "served", pod);
    deployment["spec"]["replicas"] = json!(2);
    cluster.create(&deployment);
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": "served"},
        "spec": {"selector": {"app": "served"}, "ports": [{"port": 80, "targetPort": 8080}]},
    }));
    cluster.create(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "served"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "served"}}},
    }));
    eventually("both replicas are ready", PATIENCE, || {
        (cluster.get(&["deployment", "served"])["status"]["readyReplicas"] == 2).then_some(())
    });
}

/// What one client saw.
#[derive(Debug)]
pub struct Calls {
    pub made: usize,
    pub lost: Vec<String>,
    /// The longest time between two calls that succeeded.
    pub longest_gap: Duration,
}

impl Calls {
    fn read(log: &str) -> Calls {
        let lines: Vec<_> = log
            .lines()
            .filter_map(|line| line.split_once(' '))
            .collect();
        let lines: Vec<_> = lines
            .into_iter()
            .skip_while(|(_, end)| *end != "ok")
            .collect();
        let (ok, lost): (Vec<_>, Vec<_>) = lines.iter().partition(|(_, end)| *end == "ok");
        let times = ok.iter().copied().chain(lines.last());
        let times: Vec<f64> = times.map(|(time, _)| time.parse().unwrap()).collect();
        let gap = times
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .fold(0.0, f64::max);
        Calls {
            made: lines.len(),
            lost: lost
                .iter()
                .map(|(time, end)| format!("{time} {end}"))
                .collect(),
            longest_gap: Duration::from_secs_f64(gap),
        }
    }
}

/// Both clients run on one node, where no drain reaches them.
pub struct Traffic<'a> {
    cluster: &'a Cluster,
    host: usize,
    api_client: std::process::Child,
}

impl Traffic<'_> {
    /// Calls the Service of [`serve`] by its DNS name from a pod on `host`, and the API through
    /// that host's balancer. Returns once both have had an answer.
    pub fn start(cluster: &Cluster, host: usize) -> Traffic<'_> {
        Traffic::through(cluster, host, "127.0.0.1:7445")
    }

    /// Like [`Self::start`], with the API at the address `api`.
    pub fn through<'a>(cluster: &'a Cluster, host: usize, api: &str) -> Traffic<'a> {
        let call = "timeout 10 wget -qO- http://served.default.svc.cluster.local.";
        let pod = json!({
            "containers": [container(&calls(call))],
            "nodeSelector": {"kubernetes.io/hostname": format!("node{host}")},
            "terminationGracePeriodSeconds": 0,
        });
        cluster.create(&workload("DaemonSet", "caller", pod));
        // Anybody may ask it, so it outlives any change of credentials. It reads from etcd.
        let ask = format!(
            r"printf 'GET /healthz HTTP/1.0\r\n\r\n' | socat -t 5 -T 5 - OPENSSL:{api},verify=0,shut-none | grep -q '^HTTP/1.. 200'"
        );
        let log = std::fs::File::create(cluster.path("api-calls")).unwrap();
        // Ahead of the hosts in the queue for the processor, so that a gap is the API's.
        let mut client = cluster.lab.command_in_network_of(host, "nice");
        let client = client.args([
            "-n",
            "-15",
            "sh",
            "-c",
            &calls(&ask).replace("/tmp/why", "api-why"),
        ]);
        let api_client = client
            .current_dir(cluster.path(""))
            .stdout(log)
            .spawn()
            .unwrap();
        let traffic = Traffic {
            cluster,
            host,
            api_client,
        };
        eventually("both clients have an answer", PATIENCE, || {
            (traffic.service().made > 0 && traffic.api().made > 0).then_some(())
        });
        traffic
    }

    pub fn service(&self) -> Calls {
        let read = "cut -d ' ' -f 4- /var/log/pods/default_caller-*/main/*.log";
        Calls::read(&self.cluster.lab.try_sh(self.host, read).unwrap_or_default())
    }

    pub fn api(&self) -> Calls {
        Calls::read(&std::fs::read_to_string(self.cluster.path("api-calls")).unwrap())
    }
}

impl Drop for Traffic<'_> {
    fn drop(&mut self) {
        let _ = self.api_client.kill();
        let _ = self.api_client.wait();
    }
}
