//! Upstream's pod networks against a real API server. The lab has none of their images, so no pod runs.
//!
//! `outside_*` tests read `UPSTREAM_MIRROR`: a folder that holds each download at `HOST/PATH`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE, Shape};
use crate::lab::{eventually, succeed};

const HOSTS: [&str; 4] = [
    "raw.githubusercontent.com",
    "github.com",
    "helm.cilium.io",
    "charts.antrea.io",
];

struct Bench {
    cluster: Cluster,
    plugin: &'static str,
    server: Child,
}

impl Drop for Bench {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

impl Bench {
    fn serving(name: &str, folder: &Path) -> Self {
        let cluster = Cluster::blank(name, 1, &Shape::new(&[1], &[1]));
        cluster
            .lab
            .sh(1, "ip address add fd00:77::11/64 dev eth0 nodad");
        let mut command = cluster.lab.command("python3");
        command.args(["-m", "http.server", "--bind", "127.0.0.1", "8000"]);
        let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
        let server = quiet.current_dir(folder).spawn().unwrap();
        let bench = Self {
            cluster,
            plugin: "none",
            server,
        };
        let listens = || {
            let sockets = succeed(bench.cluster.lab.command("ss").arg("-ltn"));
            sockets.contains(":8000").then_some(())
        };
        eventually("the mirror listens", PATIENCE, listens);
        bench
    }

    /// No pod runs, so one cluster can stand for several: the roster is told that it always had `plugin`.
    fn turn_to(&mut self, plugin: &'static str) {
        self.plugin = plugin;
        let edit = format!(r#"s/"network.plugin": "[a-z]*"/"network.plugin": "{plugin}"/"#);
        let script = format!("f=/var/lib/provision/roster.json; [ ! -e $f ] || sed -i '{edit}' $f");
        self.cluster.lab.sh(1, &script);
    }

    fn configure(&self, mut options: Value, mut network: Value) {
        options["wait"] = json!(false);
        network["plugin"] = json!(self.plugin);
        network[self.plugin] = options;
        let mirror = |host| {
            (
                format!("https://{host}"),
                json!(format!("http://127.0.0.1:8000/{host}")),
            )
        };
        let mirrors = serde_json::Map::from_iter(HOSTS.map(mirror));
        let settings = json!({"network": network, "artifacts": {"mirrors": mirrors}});
        self.cluster.configure(settings);
    }

    #[track_caller]
    fn applies(&self, options: Value, network: Value) {
        self.configure(options, network);
        let ran = self
            .cluster
            .provision(&["apply", "--yes", "--timeout", "60s"])
            .exits(0);
        ran.says("the node is not Ready yet");
        if !self.cluster.path("admin.conf").exists() {
            self.cluster.fetch_kubeconfig();
        }
    }

    #[track_caller]
    fn refuses(&self, options: Value, network: Value, words: &str) {
        self.configure(options, network);
        self.cluster
            .provision(&["apply", "--yes", "--timeout", "60s"])
            .exits(1)
            .says(words);
    }

    /// Each row is kubectl's object, a JSONPath, and text that its value holds.
    #[track_caller]
    fn holds(&self, rows: &[(&str, &str, &str)]) {
        let differs = |(object, path, text): &(&str, &str, &str)| {
            let output = format!("--output=jsonpath={{{path}}}");
            let found =
                self.cluster
                    .try_kubectl(&["get", "--namespace=kube-system", object, &output]);
            let holds = found.as_ref().is_some_and(|found| found.contains(text));
            (!holds).then(|| format!("{object} {path}: no {text:?} in {found:?}"))
        };
        let differences = Vec::from_iter(rows.iter().filter_map(differs));
        assert!(differences.is_empty(), "{}", differences.join("\n"));
    }

    #[track_caller]
    fn lacks(&self, object: &str) {
        let get = [
            "get",
            "--namespace=kube-system",
            "--ignore-not-found",
            object,
        ];
        assert_eq!(self.cluster.kubectl(&get), "");
    }
}

fn dual_stack() -> Value {
    json!({"pods_ipv6": "fd00:10:233::/56", "services_ipv6": "fd00:10:96::/112"})
}

fn shared_mirror() -> tempfile::TempDir {
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/upstream/manifests");
    let folder = tempfile::tempdir().unwrap();
    #[rustfmt::skip]
    let files = [
        ("kube-flannel-v0.28.9.yaml", "flannel-io/flannel/v0.28.9/Documentation/kube-flannel.yml"),
        ("calico-typha-v3.31.7.yaml", "projectcalico/calico/v3.31.7/manifests/calico-typha.yaml"),
        ("calico-typha-v3.32.1.yaml", "projectcalico/calico/v3.32.1/manifests/calico-typha.yaml"),
        ("calico-vxlan-v3.32.1.yaml", "projectcalico/calico/v3.32.1/manifests/calico-vxlan.yaml"),
    ];
    for (name, path) in files {
        let link = folder.path().join(HOSTS[0]).join(path);
        fs::create_dir_all(link.parent().unwrap()).unwrap();
        symlink(shared.join(name).canonicalize().unwrap(), link).unwrap();
    }
    folder
}

fn flannel(bench: &mut Bench) {
    bench.turn_to("flannel");
    let (cluster, network) = (&bench.cluster, dual_stack());
    cluster
        .lab
        .sh(1, "ip link add taken up type vxlan id 9 dstport 8472");
    bench.refuses(json!({}), network.clone(), "UDP port 8472 is in use");
    cluster.lab.sh(1, "ip link delete taken");

    bench.applies(
        json!({"direct_routing": true, "mtu": 1400}),
        network.clone(),
    );
    cluster.assert_converged();
    let config = cluster.get(&["--namespace=kube-flannel", "configmap/kube-flannel-cfg"]);
    let conf: Value =
        serde_json::from_str(config["data"]["net-conf.json"].as_str().unwrap()).unwrap();
    assert_eq!(
        conf,
        json!({
            "Network": "10.233.64.0/18", "EnableIPv6": true, "IPv6Network": "fd00:10:233::/56",
            "Backend": {"Type": "vxlan", "VNI": 1, "Port": 8472, "DirectRouting": true, "MTU": 1400},
        })
    );

    bench.applies(json!({"interface": "eth0"}), network.clone());
    let set = cluster.get(&["--namespace=kube-flannel", "daemonset/kube-flannel-ds"]);
    let environment = set["spec"]["template"]["spec"]["containers"][0]["env"]
        .as_array()
        .unwrap();
    assert!(environment.contains(&json!({"name": "FLANNELD_IFACE", "value": "eth0"})));
    assert_eq!(set["status"]["desiredNumberScheduled"], 1);
    bench.refuses(
        json!({"backend": "host-gw"}),
        network.clone(),
        "network.flannel.backend is vxlan",
    );

    bench.configure(json!({}), network);
    let file = fs::read_to_string(cluster.path("cluster.yaml")).unwrap();
    cluster.write("cluster.yaml", &file.replace("wait: false", "timeout: 3s"));
    let failed = cluster
        .provision(&["apply", "--yes", "--timeout", "60s"])
        .exits(1);
    failed.says("ghcr.io/flannel-io/flannel");
}

fn calico(bench: &mut Bench) {
    bench.turn_to("calico");
    let (cluster, network) = (&bench.cluster, dual_stack());
    let hosts = fs::read_to_string(cluster.path("hosts.ini")).unwrap();
    cluster.write(
        "hosts.ini",
        &format!("{hosts}[calico_rr]\nnode1 local_as=65009\n"),
    );
    let mut options = json!({
        "version": "3.31.7", "cross_subnet": true, "mtu": 1400, "wireguard": true, "ebpf": true,
        "address_detection": "interface=eth0", "typha": {"metrics": true}, "felix": {"logSeverityScreen": "Warning"},
        "bgp": {
            "as_number": 65001, "advertise_cluster_ips": true, "advertise_load_balancer_ips": ["203.0.113.0/24"],
            "peers": [{"address": "192.0.2.1", "as_number": 4_200_000_000_u32}, {"address": "[2001:db8::1]:1179", "as_number": 1}],
        },
    });
    bench.applies(options.clone(), network.clone());
    let (node, typha) = ("daemonset/calico-node", "deployment/calico-typha");
    bench.holds(&[(node, "..containers[0].image", "node:v3.31.7")]);
    options["version"] = json!("3.32.1");
    bench.applies(options, network.clone());
    cluster.assert_converged();
    #[rustfmt::skip]
    bench.holds(&[
        (node, "..containers[0].image", "node:v3.32.1"),
        (node, "..containers[0].env", r#"{"name":"FELIX_IPV6SUPPORT","value":"true"}"#),
        (node, "..containers[0].readinessProbe", "-bird-ready"),
        (typha, "..containers[0].env", r#"{"name":"TYPHA_PROMETHEUSMETRICSENABLED","value":"true"}"#),
        (typha, "..containers[0].ports[*].containerPort", "5473 9093"),
        ("configmap/calico-config", ".data.cni_network_config", r#""mtu":__CNI_MTU__"#),
        ("configmap/kubernetes-services-endpoint", ".data.KUBERNETES_SERVICE_PORT", "7445"),
        ("ippool/default-ipv6-ippool", ".spec.vxlanMode", "CrossSubnet"),
        ("bgpconfiguration/default", ".spec.nodeToNodeMeshEnabled", "false"),
        ("bgpconfiguration/default", ".spec.serviceLoadBalancerIPs", "203.0.113.0/24"),
        ("bgppeers", "..peerIP", "[2001:db8::1]:1179"),
        ("node/node1", ".metadata.annotations", r#"RouteReflectorClusterID":"244.0.0.1"#),
    ]);
    bench.lacks("daemonset/kube-proxy");

    // As calico-node makes it, if it starts before a killed run has written ours.
    cluster.kubectl(&["delete", "bgpconfiguration/default"]);
    cluster.create(&json!({"apiVersion": "crd.projectcalico.org/v1", "kind": "BGPConfiguration", "metadata": {"name": "default"}}));
    cluster.write("hosts.ini", &hosts);
    let misspelt = json!({"felix": {"logSeverity": "Info"}});
    bench.refuses(misspelt, network.clone(), "logSeverity");
    bench.applies(json!({}), network.clone());
    for object in [typha, "service/calico-typha-metrics", "bgppeers"] {
        bench.lacks(object);
    }
    bench.holds(&[("configmap/calico-config", ".data.calico_backend", "vxlan")]);
    assert!(!cluster.get(&["node/node1"]).to_string().contains("65009"));
    bench.refuses(
        json!({"block_size": 24}),
        network,
        "network.calico.block_size is 26",
    );
}

fn cilium(bench: &mut Bench) {
    bench.turn_to("cilium");
    let network = dual_stack();
    bench.applies(json!({}), network.clone());
    let options = json!({
        "kube_proxy_replacement": true, "hubble_ui": true, "hubble_metrics": ["dns"], "wireguard": true,
        "l2_announcements": true, "bgp": true, "metrics": true, "mtu": 1400, "values": {"bpf": {"masquerade": true}},
    });
    bench.applies(options, network.clone());
    bench.cluster.assert_converged();
    let config = "configmap/cilium-config";
    #[rustfmt::skip]
    bench.holds(&[
        (config, ".data.ipam", "kubernetes"),
        (config, ".data.kube-proxy-replacement", "true"),
        (config, ".data.enable-ipv6", "true"),
        (config, ".data.enable-wireguard", "true"),
        (config, ".data.enable-l2-announcements", "true"),
        (config, ".data.enable-bgp-control-plane", "true"),
        (config, ".data.enable-bpf-masquerade", "true"),
        (config, ".data.hubble-metrics", "dns"),
        (config, ".data.mtu", "1400"),
        ("daemonset/cilium", "..containers[0].env", r#"{"name":"KUBERNETES_SERVICE_PORT","value":"7445"}"#),
        ("deployment/cilium-operator", ".spec.replicas", "1"),
        ("deployment/hubble-ui", ".metadata.name", "hubble-ui"),
    ]);
    bench.lacks("daemonset/kube-proxy");
    bench.refuses(
        json!({"encapsulation": "none"}),
        network,
        "network.cilium.encapsulation is vxlan",
    );
}

fn antrea(bench: &mut Bench) {
    bench.turn_to("antrea");
    let network = dual_stack();
    bench.applies(json!({}), network.clone());
    let options = json!({"kube_proxy_replacement": true, "wireguard": true, "mtu": 1400, "interface": "eth0"});
    bench.applies(options, network);
    bench.cluster.assert_converged();
    let (config, agent) = ("configmap/antrea-config", r".data.antrea-agent\.conf");
    #[rustfmt::skip]
    bench.holds(&[
        (config, agent, r#"kubeAPIServerOverride: "https://127.0.0.1:7445""#),
        (config, agent, "proxyAll: true"),
        (config, agent, r#"trafficEncryptionMode: "wireGuard""#),
        (config, agent, r#"serviceCIDRv6: "fd00:10:96::/112""#),
        (config, agent, "defaultMTU: 1400"),
        ("daemonset/antrea-agent", "..initContainers[0].env", "loopback,portmap"),
        ("daemonset/antrea-agent", "..containers[0].image", "antrea-agent-ubuntu:v2.7.0"),
    ]);
}

#[test]
#[ignore = "needs the lab and ../shared: run make e2e"]
fn shared_e2e_flannel_and_calico_are_accepted() {
    let mirror = shared_mirror();
    let mut bench = Bench::serving("manifests", mirror.path());
    flannel(&mut bench);
    calico(&mut bench);
}

#[test]
#[ignore = "needs the lab and UPSTREAM_MIRROR"]
fn outside_e2e_cilium_and_antrea_are_accepted() {
    let mirror = PathBuf::from(std::env::var_os("UPSTREAM_MIRROR").expect("set UPSTREAM_MIRROR"));
    let mut bench = Bench::serving("charts", &mirror);
    cilium(&mut bench);
    antrea(&mut bench);
}
