//! What is refused before the first change, and that nothing is touched then.

use serde_json::json;

use crate::cluster::{Cluster, Shape};
use crate::lab::Lab;

#[test]
#[ignore = "needs the lab: run make test"]
fn every_problem_comes_in_one_report_and_no_host_is_touched() {
    let cluster = Cluster::blank(
        "preflight",
        5,
        &Shape::new(&[1, 2, 3], &[4, 5]).with(3, "ip=10.77.0.99"),
    );
    let lab = &cluster.lab;
    lab.sh(
        1,
        "systemd-run --quiet --socket-property=ListenStream=6443 --unit taken /bin/true",
    );
    lab.sh(1, "iptables -A INPUT -s 10.77.0.15 -p tcp --dport 6443 -j REJECT --reject-with icmp-host-prohibited");
    lab.add_network(2);
    lab.sh(
        2,
        "mkdir /etc/kubernetes && touch /etc/kubernetes/kubelet.conf",
    );
    // Containers share the clock, so the host is given a `date` that is wrong.
    lab.sh(3, r#"printf '#!/bin/sh\nexec /usr/bin/date -d "+10 min" "$@"\n' >/usr/local/bin/date && chmod +x /usr/local/bin/date"#);
    lab.sh(4, "mount -t tmpfs -o size=100m small /opt");
    lab.sh(
        4,
        "echo 'MemTotal: 500000 kB' >/run/meminfo && mount --bind /run/meminfo /proc/meminfo",
    );
    lab.sh(
        5,
        &format!(
            "echo {} >/run/id && mount --bind /run/id /etc/machine-id",
            lab.sh(4, "cat /etc/machine-id")
        ),
    );
    lab.sh(
        5,
        "ip link add docker0 type bridge && ip address add 10.233.70.1/24 dev docker0",
    );
    let before: Vec<_> = (1..=5).map(|i| cluster.disk(i)).collect();

    cluster
        .provision(&["apply"])
        .exits(1)
        .says("port 6443 is in use")
        .says("cannot reach port 6443 of node1")
        .says("its address is ambiguous")
        .says("provision did not build")
        .says("10.77.0.99 is not an address of the host")
        .says("s ahead of this machine's")
        .says("the disk has 100 MiB free")
        .says("488 MiB of memory")
        .says("same machine id as node4")
        .says("overlaps the host's network 10.233.70.0/24")
        .says("hosts.ini:");
    assert_eq!((1..=5).map(|i| cluster.disk(i)).collect::<Vec<_>>(), before);
}

#[test]
#[ignore = "needs the lab: run make test"]
fn no_cluster_is_made_past_a_silent_host_a_stranger_or_a_damaged_bundle() {
    let cluster = Cluster::blank("refusals", 3, &Shape::new(&[1, 2, 3], &[]));
    let lab = &cluster.lab;
    let before = cluster.disk(1);

    lab.power_off(3);
    cluster.provision(&["apply"]).exits(1).says("node3 did not");
    lab.power_on(3);

    let identity = json!({"format": 1, "cluster": "other", "cluster_id": "abc", "node": "node2"});
    lab.sh(
        2,
        &format!("mkdir /var/lib/provision && echo '{identity}' >/var/lib/provision/identity.json"),
    );
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("belongs to another cluster: other");
    lab.sh(2, "rm -r /var/lib/provision");

    let copy = cluster.path("bundle");
    crate::lab::succeed(
        std::process::Command::new("cp")
            .arg("-rL")
            .arg(Lab::bundle())
            .arg(&copy),
    );
    let runc = glob::glob(&format!("{}/files/runc/*/*/runc", copy.display()))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    let mut bytes = std::fs::read(&runc).unwrap();
    bytes[1000] ^= 1;
    std::fs::write(&runc, bytes).unwrap();
    cluster.configure(json!({"artifacts": {"bundle": "bundle"}}));
    cluster
        .provision(&["apply"])
        .exits(1)
        .says("the bundle is damaged")
        .says("runc");
    assert_eq!(cluster.disk(1), before);
}

#[test]
#[ignore = "needs the lab: run make test"]
fn a_failed_host_stops_only_what_depends_on_it() {
    let cluster = Cluster::blank("failed-role", 2, &Shape::new(&[1], &[2]));
    cluster.write("roles/greet/tasks/main.yml", "- name: Greet\n  copy: {dest: /tmp/greeting, content: \"{{ greeting }}\"}\n- name: Trip\n  shell: echo last words; exit 3\n  when: inventory_hostname == 'node2'\n");
    let greeting = "it's \"$(reboot)\"\n`x`";
    cluster.configure(
        json!({"roles": [{"role": "greet", "before": "runtime", "vars": {"greeting": greeting}}]}),
    );
    let ran = cluster
        .provision(&["apply"])
        .exits(1)
        .says("Trip")
        .says("tasks/main.yml:3")
        .says("last words");
    assert!(!ran.text().contains("PRIVATE KEY"));
    assert_eq!(
        cluster
            .lab
            .sh(1, "cat /tmp/greeting; stat -c ' %U' /tmp/greeting"),
        format!("{greeting} ops")
    );
    cluster.fetch_kubeconfig();
    assert_eq!(cluster.ready_nodes(), ["node1"]);
}
