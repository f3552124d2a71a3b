//! `network.plugin: none`, and a pod network that the user brings.

use serde_json::{Value, json};

use crate::cluster::{Cluster, Shape};

/// Writes the CNI file, for a bridge on the block that `values` gives the node.
const OWN_NETWORK: &str = r#"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: own-network, namespace: kube-system}
spec:
  selector: {matchLabels: {app: own-network}}
  template:
    metadata: {labels: {app: own-network}}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 0
      tolerations: [{operator: Exists}]
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d}}]
      containers:
        - name: install
          image: docker.io/library/busybox:lab
          imagePullPolicy: Never
          volumeMounts: [{name: cni, mountPath: /cni}]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          command:
            - sh
            - -c
            - |
              case $NODE in node1) block={{ blocks[0] }} ;; *) block={{ blocks[1] }} ;; esac
              ipam='{"type": "host-local", "subnet": "'$block'"}'
              bridge='{"type": "bridge", "bridge": "own0", "isDefaultGateway": true, "hairpinMode": true, "ipam": '$ipam'}'
              echo '{"cniVersion": "1.0.0", "name": "own", "plugins": ['$bridge']}' >/cni/new
              mv /cni/new /cni/10-own.conflist
              exec sleep 100000
"#;

const OWN_ROUTES: &str = "
- command: ip route replace {{ routes[inventory_hostname] }}
  changed_when: false
- command: ip route replace 10.233.0.0/18 dev eth0
  changed_when: false
";

fn installs_without_a_network(cluster: &Cluster) {
    cluster.configure(json!({"network": {"plugin": "none"}}));
    cluster.install().says("until you install a CNI plugin");
    assert_eq!(cluster.ready_nodes(), [""; 0]);
    assert_eq!(cluster.lab.sh(2, "ls /etc/cni/net.d"), "");
    let status = cluster.provision(&["status"]).exits(1);
    status.says("until you install a CNI plugin");
}

fn brings_a_network(cluster: &Cluster) -> Value {
    let block = |node| cluster.get(&["node", node])["spec"]["podCIDR"].clone();
    let blocks = [block("node1"), block("node2")];
    let route = |i: usize| {
        let block = blocks[i - 1].as_str().unwrap();
        format!("{block} via {}", cluster.lab.address(i))
    };
    cluster.write("own-network.yaml", OWN_NETWORK);
    cluster.write("roles/routes/tasks/main.yml", OWN_ROUTES);
    (1..=2).for_each(|i| cluster.lab.load_test_image(i));
    let routes = json!({"node1": route(2), "node2": route(1)});
    let settings = json!({
        "network": {"plugin": "none"},
        "addons": {"own-network": {"manifests": ["own-network.yaml"], "values": {"blocks": blocks}}},
        "roles": [{"role": "routes", "become": true, "vars": {"routes": routes}}],
    });
    cluster.configure(settings.clone());
    let ran = cluster.install();
    assert!(!ran.text().contains("until you install"), "{}", ran.text());
    assert_eq!(cluster.ready_nodes(), ["node1", "node2"]);
    cluster.deploy_web(&[1, 2]);
    cluster.assert_web_answers(&[1, 2]);
    settings
}

fn notices_dropped_traffic(cluster: &Cluster) {
    let dropped = "iptables -t raw -I PREROUTING -i eth0 -s 10.233.64.0/18 -j DROP";
    cluster.lab.sh(2, dropped);
    // With both pods of DNS on node2, no cheap probe would cross the rule.
    cluster.lab.sh(2, "rm /var/lib/provision/verified");
    let ran = cluster.provision(&["apply", "--timeout", "3s"]).exits(1);
    ran.says("a pod on this node does not reach a pod on node");
    cluster.create(&json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"name": "deny", "namespace": "kube-system"}, "spec": {"podSelector": {}},
    }));
    let ran = cluster.provision(&["apply"]).exits(0);
    ran.says("a network policy may forbid that");
    let ran = cluster.provision(&["verify"]).exits(1);
    ran.says("a network policy may forbid that");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_a_cluster_without_a_network_works_once_the_user_brings_one() {
    let cluster = Cluster::blank("own-network", 2, &Shape::new(&[1], &[2]));
    // The network's own rules would come too late, if it had any.
    cluster.lab.sh(1, "iptables -A FORWARD -j REJECT");
    cluster.lab.sh(
        2,
        "iptables -N REST; iptables -A REST -j LOG; iptables -A REST -j DROP; iptables -A FORWARD -j REST",
    );
    installs_without_a_network(&cluster);
    let settings = brings_a_network(&cluster);

    // As the installers of Cilium and Calico do.
    let replace = "cd /opt/cni/bin && cp loopback new && echo >>new && mv new loopback";
    cluster.lab.sh(2, replace);
    cluster.assert_converged();

    cluster.configure(json!({}));
    let refused = cluster.provision(&["apply", "--yes"]).exits(1);
    refused.says("network.plugin is none on the running cluster and cannot become bridge");
    cluster.configure(settings);
    notices_dropped_traffic(&cluster);

    let reset = cluster.provision(&["reset", "--yes"]).exits(0);
    reset.says("your own pod network stay");
    assert_eq!(cluster.lab.sh(1, "ls /etc/cni/net.d"), "10-own.conflist");
    let rules = cluster.lab.sh(2, "iptables -S");
    assert!(
        rules.contains("-j REST") && !rules.contains("PROVISION"),
        "{rules}"
    );
}

/// What a network's pods make, by name only: a device, a chain, a CNI file and a route.
fn leftovers(device: &str, chain: &str, file: &str, range: &str) -> String {
    format!(
        "ip link add {device} type bridge && ip route add blackhole {range} &&
        mkdir -p /etc/cni/net.d && touch /etc/cni/net.d/{file} &&
        iptables -N {chain} && iptables -A FORWARD -m comment --comment 'a b' -j {chain}"
    )
}

/// An eBPF program with the name of Cilium's, which passes every packet.
fn attach_ciliums_filter(cluster: &Cluster) {
    const EM_BPF: u8 = 247;
    let source =
        ".section classifier,\"ax\"; .globl cil_from_netdev; .type cil_from_netdev,@function
        cil_from_netdev: .quad 0xb7, 0x95; .size cil_from_netdev,16\n";
    cluster.write("filter.s", source);
    let (source, object) = (cluster.path("filter.s"), cluster.path("filter.o"));
    crate::lab::succeed(
        std::process::Command::new("as")
            .arg(source)
            .arg("-o")
            .arg(&object),
    );
    let mut bytes = std::fs::read(object).unwrap();
    bytes[18] = EM_BPF;
    let bytes = String::from_iter(bytes.iter().map(|byte| format!("\\{byte:03o}")));
    let attach =
        "tc filter add dev lo ingress pref 1 handle 1 bpf da obj /run/filter.o sec classifier";
    cluster
        .lab
        .sh(1, &format!("printf '{bytes}' >/run/filter.o; {attach}"));
}

#[test]
#[ignore = "needs the lab: run make test"]
fn reset_removes_what_each_network_left_and_no_more() {
    let cluster = Cluster::blank("leftovers", 1, &Shape::new(&[1], &[1]));
    let show =
        "ls /sys/class/net /etc/cni/net.d; iptables -S; ip route; tc filter show dev lo ingress";
    let lab = &cluster.lab;
    lab.sh(1, &leftovers("theirs", "THEIRS", "theirs", "10.9.0.0/26"));
    lab.sh(1, "tc qdisc add dev lo clsact; tc filter add dev lo ingress pref 1 handle 2 bpf bytecode '1,6 0 0 0'");
    let before = lab.sh(1, show);
    #[rustfmt::skip]
    let networks = [
        ("flannel", "flannel.1", "FLANNEL-FWD", "10-flannel.conflist"),
        ("calico", "vxlan.calico", "cali-FORWARD", "10-calico.conflist"),
        ("cilium", "cilium_host", "CILIUM_FORWARD", "05-cilium.conflist"),
        ("antrea", "antrea-gw0", "ANTREA-FORWARD", "10-antrea.conflist"),
    ];
    for (plugin, device, chain, file) in networks {
        let identity = json!({"format": 1, "cluster": "lab", "cluster_id": "a", "node": "node1"});
        lab.sh(1, &format!(
            "mkdir -p /var/lib/provision /etc/provision && echo '{identity}' >/var/lib/provision/identity.json &&
            printf '%s\\n' '# Managed by provision.' plugin={plugin} pods=10.233.64.0/18 pods6= >/etc/provision/network"
        ));
        lab.sh(1, &leftovers(device, chain, file, "10.233.65.0/26"));
        if plugin == "calico" {
            lab.sh(
                1,
                "iptables -A FORWARD -m comment --comment cali:a1-_ -j ACCEPT",
            );
        }
        if plugin == "cilium" {
            lab.sh(1, "cd /etc/cni/net.d; mv theirs theirs.cilium_bak");
            attach_ciliums_filter(&cluster);
        }
        if plugin == "antrea" {
            lab.sh(1, "ip link add genev_sys_6081 type bridge");
        }
        cluster.provision(&["reset", "--yes"]).exits(0);
        assert_eq!(lab.sh(1, show), before, "{plugin}");
    }
}
