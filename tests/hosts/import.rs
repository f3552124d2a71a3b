//! A cluster built from a Kubespray inventory.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};
use crate::lab::Lab;

/// The lab has no IPVS, and no image of Calico or the DNS cache.
const SETTINGS: &str = r#"
kube_version: v1.34.3
site: lyon
cluster_name: "{{ site }}.test"
kube_network_plugin: cni
kube_proxy_mode: nftables
enable_nodelocaldns: false
kube_service_addresses: 10.96.0.0/20
kube_pods_subnet: 10.200.0.0/16
kube_network_node_prefix: 25
kube_apiserver_node_port_range: 20000-20100
supplementary_addresses_in_ssl_keys: ["api.{{ dns_domain }}"]
kube_encrypt_secret_data: true
kubernetes_audit: true
kubelet_max_pods: 60
"#;

const WORKERS: &str = "
kubelet_max_pods: 40
system_reserved: true
system_cpu_reserved: 250m
node_labels: {tier: work}
node_taints: ['spare=yes:PreferNoSchedule']
";

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_an_imported_inventory_builds_a_cluster_with_its_settings() {
    let cluster = Cluster::blank("import", 2, &Shape::new(&[1], &[2]));
    let hosts = format!(
        "[kube-master]\nnode1 ansible_host={}\n[kube-node]\nnode2 ansible_host={}\n[etcd]\nnode1\n\
         [all:vars]\nansible_user=ops\nansible_ssh_private_key_file={}\n\
         ansible_ssh_common_args=-o UserKnownHostsFile={}\n",
        cluster.lab.address(1),
        cluster.lab.address(2),
        cluster.lab.key().display(),
        cluster.lab.known_hosts().display(),
    );
    cluster.write("old/inventory.ini", &hosts);
    cluster.write("old/group_vars/k8s_cluster/k8s-cluster.yml", SETTINGS);
    cluster.write("old/group_vars/kube_node.yml", WORKERS);
    let bundle = format!("--bundle={}", Lab::bundle().display());
    let import = [
        "import",
        "kubespray",
        "old/inventory.ini",
        "--force",
        &bundle,
    ];
    cluster
        .provision(&import)
        .exits(0)
        .says("Not supported (0)");
    // Kubespray's `cni` leaves the pod network to its user.
    let file = fs::read_to_string(cluster.path("cluster.yaml")).unwrap();
    cluster.write(
        "cluster.yaml",
        &file.replace("plugin: none", "plugin: bridge"),
    );
    cluster.install();

    let kubelet = |node: &str| {
        let config = cluster.kubectl(&[
            "get",
            "--raw",
            &format!("/api/v1/nodes/{node}/proxy/configz"),
        ]);
        serde_json::from_str::<Value>(&config).unwrap()["kubeletconfig"].clone()
    };
    let (first, second) = (
        cluster.get(&["node", "node1"]),
        cluster.get(&["node", "node2"]),
    );
    cluster.kubectl(&["create", "service", "nodeport", "web", "--tcp=80"]);
    cluster.kubectl(&[
        "create",
        "secret",
        "generic",
        "note",
        "--from-literal=a=plain-to-see",
    ]);
    let port = cluster.get(&["service", "web"])["spec"]["ports"][0]["nodePort"]
        .as_u64()
        .unwrap();
    let block = second["spec"]["podCIDR"].as_str().unwrap();
    let proxy = cluster.kubectl(&["get", "configmaps", "-n", "kube-system", "-o", "yaml"]);
    let by_name = cluster.try_kubectl(&["--tls-server-name=api.lyon.test", "get", "nodes"]);
    let count = |text: &str, path: &str| {
        cluster
            .lab
            .sh(1, &format!("grep -ras '{text}' {path} | wc -l"))
    };
    let found = json!({
        "version": second["status"]["nodeInfo"]["kubeletVersion"],
        "pods": [first["status"]["capacity"]["pods"], second["status"]["capacity"]["pods"]],
        "reserved": [kubelet("node1")["systemReserved"]["cpu"], kubelet("node2")["systemReserved"]["cpu"]],
        "domain": kubelet("node2")["clusterDomain"],
        "label": second["metadata"]["labels"]["tier"],
        "taint": second["spec"]["taints"][0]["key"],
        "service": cluster.get(&["service", "kubernetes"])["spec"]["clusterIP"],
        "block": block.starts_with("10.200.") && block.ends_with("/25"),
        "node port": (20000..=20100).contains(&port),
        "proxy": proxy.contains("mode: nftables"),
        "name in the certificate": by_name.is_some(),
        "encrypted": count("k8s:enc:secretbox", "/var/lib/etcd") != "0" && count("plain-to-see", "/var/lib/etcd") == "0",
        "audited": count("RequestResponse.*\"name\":\"web\"", "/var/log/kubernetes/audit") != "0",
    });
    let wanted = json!({
        "version": "v1.34.3", "pods": ["60", "40"], "reserved": [null, "250m"], "domain": "lyon.test",
        "label": "work", "taint": "spare", "service": "10.96.0.1", "block": true, "node port": true,
        "proxy": true, "name in the certificate": true, "encrypted": true, "audited": true,
    });
    assert_eq!(found, wanted);
}
