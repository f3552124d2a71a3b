//! `init`: ranges, more hosts for an existing inventory, and Terraform's outputs.

use std::fs;

use serde_json::{Value, json};

use crate::cli::{CLUSTER, Folder, holds};

fn read(folder: &Folder, name: &str) -> String {
    fs::read_to_string(folder.path(name)).unwrap()
}

/// Each host of each cluster group as `name=address`, or `name=address/ip`.
fn layout(folder: &Folder) -> [String; 3] {
    folder.run("validate").exited(0);
    let listing: Value =
        serde_json::from_str(&folder.run("inventory --list").exited(0).out).unwrap();
    ["kube_control_plane", "etcd", "kube_node"].map(|group| {
        let hosts = listing[group]["hosts"].as_array().into_iter().flatten();
        let shown = hosts.map(|name| {
            let name = name.as_str().unwrap();
            let vars = &listing["_meta"]["hostvars"][name];
            let addresses = ["ansible_host", "ip"]
                .into_iter()
                .filter_map(|key| vars[key].as_str());
            format!("{name}={}", Vec::from_iter(addresses).join("/"))
        });
        Vec::from_iter(shown)
            .join(" ")
            .replace("192.0.2.", "")
            .replace("198.51.100.", "p")
    })
}

#[test]
fn ranges_expand_and_later_hosts_rename_none() {
    for file in ["", "-i hosts.yml"] {
        let folder = Folder::new(&[]);
        folder
            .run(&format!("init {file} 192.0.2.1-2 192.0.2.[3:4]"))
            .exited(0);
        let ran = folder.run("init 192.0.2.9 192.0.2.4-192.0.2.5 192.0.2.1 gpu=192.0.2.20");
        holds(&ran.exited(0).out, "Added 3 hosts");
        let planes = "node1=1 node2=2 node3=3";
        assert_eq!(
            layout(&folder),
            [planes, "", "node4=4 node5=9 node6=5 gpu=20"]
        );
        folder.run("init -g etcd 192.0.2.30-31").exited(0);
        assert_eq!(layout(&folder)[1], format!("{planes} node7=30 node8=31"));
    }
}

#[test]
fn adding_hosts_leaves_every_other_byte() {
    for (name, before, after) in [
        (
            "hosts.ini",
            "\u{feff}[kube-node] # old\r\nw-07 ansible_host=192.0.2.7 # big\r\n\r\n; planes\r\n[kube-master]\r\ncp",
            "\u{feff}[kube-node] # old\r\nw-07 ansible_host=192.0.2.7 # big\r\nw-08 ansible_host=192.0.2.8\r\n\r\n; planes\r\n[kube-master]\r\ncp\r\n",
        ),
        (
            "hosts.yml",
            "all:\n    hosts:\n        cp: {ip: 192.0.2.7}  # first\n    # groups\n    children:\n        kube_node:\n            hosts: {}  # none\n        kube_control_plane: {hosts: cp}\n",
            "all:\n    hosts:\n        cp: {ip: 192.0.2.7}  # first\n        node1:\n          ansible_host: 192.0.2.8\n    # groups\n    children:\n        kube_node:\n            hosts:  # none\n              node1:\n        kube_control_plane: {hosts: cp}\n",
        ),
    ] {
        let cluster = CLUSTER.replace("hosts.ini", name);
        let folder = Folder::new(&[("cluster.yaml", &cluster), (name, before)]);
        folder.run("init 192.0.2.7-8").exited(0);
        assert_eq!(read(&folder, name), after);
        assert_eq!(read(&folder, "cluster.yaml"), cluster);
    }
    let inline = CLUSTER.replace(
        " hosts.ini",
        "\n  kube_control_plane:\n    hosts:\n      cp:\nssh: {user: a}",
    );
    let folder = Folder::new(&[("cluster.yaml", &inline)]);
    folder.run("init -u b 192.0.2.8").exited(0);
    assert_eq!(layout(&folder), ["cp=", "", "node1=8"]);
    holds(
        &folder.run("inventory --host node1").out,
        r#""ansible_user": "b""#,
    );
}

#[test]
fn what_cannot_be_added_changes_nothing() {
    let hosts = "kube_control_plane: {hosts: {cp: }}\nkube_node: {hosts: {w1: }}\n";
    let folder = Folder::new(&[
        ("cluster.yaml", &CLUSTER.replace(".ini", ".yml")),
        ("hosts.yml", hosts),
    ]);
    for (arguments, cause) in [
        ("192.0.2.1", "without rewriting"),
        ("cp=192.0.2.1", "another address"),
        ("192.0.2.9-3", "not a range"),
        ("192.0.2.1-300", "not a range"),
        ("10.0.0.0-11.0.0.0", "too many"),
        ("a=192.0.2.1-2", "several hosts"),
        ("192.0.2.1-3 192.0.2.3", "given twice"),
        ("--name other 192.0.2.1", "change `name`"),
        ("--terraform hosts.yml", "not JSON"),
    ] {
        holds(
            &folder.run(&format!("init {arguments}")).exited(2).err,
            cause,
        );
        assert_eq!(read(&folder, "hosts.yml"), hosts);
    }
}

#[test]
fn terraform_outputs_of_the_usual_shapes_are_read() {
    let pair = |n: u8| json!({"private_ip": format!("192.0.2.{n}"), "public_ip": format!("198.51.100.{n}")});
    for (outputs, expected) in [
        (
            json!({"control_plane_ips": ["192.0.2.1"], "etcd_ips": ["192.0.2.1"], "lb_ip": "192.0.2.99",
                   "worker_nodes": "192.0.2.2\n192.0.2.3", "db_ip": "192.0.2.98", "token": "hunter2"}),
            ["node1=1", "node1=1", "node2=2 node3=3"],
        ),
        (
            json!({"master_ip_addresses": {"m-0": pair(1)}, "worker_ip_addresses": {"w-0": pair(2)}}),
            ["m-0=p1/1", "", "w-0=p2/2"],
        ),
        (
            json!({"master_public_ips": ["198.51.100.1"], "masters_private_ips": ["192.0.2.1"],
                   "master_names": ["boss"], "etcd": ["192.0.2.1"]}),
            ["boss=p1/1", "boss=p1/1", "boss=p1/1"],
        ),
        (
            json!({"nodes": [{"name": "a", "ip": "192.0.2.1", "roles": ["worker"], "gateway": "192.0.2.254"},
                             {"name": "b", "ip": "192.0.2.2", "roles": ["control-plane", "etcd"]}]}),
            ["b=2", "b=2", "a=1"],
        ),
        (
            json!({"bastion_ip": "198.51.100.9", "instances": {"vm1": pair(1)}}),
            ["vm1=1/1", "", "vm1=1/1"],
        ),
        (
            json!({"web": ["192.0.2.1", "192.0.2.2"]}),
            ["node1=1", "", "node1=1 node2=2"],
        ),
    ] {
        let wrapped = outputs.as_object().unwrap().iter();
        let wrapped = wrapped.map(|(name, value)| {
            (
                name,
                json!({"sensitive": false, "type": "x", "value": value}),
            )
        });
        let (folder, text) = (Folder::new(&[]), Value::from_iter(wrapped).to_string());
        let ran = folder.run_with_input("init --terraform -", &text).exited(0);
        assert_eq!(
            ran.err.contains("`db_ip`"),
            text.contains("db_ip"),
            "{}",
            ran.err
        );
        assert_eq!(layout(&folder), expected, "{outputs}");
        let again = folder.run_with_input("init --terraform -", &text).exited(0);
        holds(&again.out, "already");
    }
}

#[test]
fn the_version_is_the_bundles_newest_or_else_the_newest_that_has_run() {
    let folder = crate::bundle::project("");
    for (out, flags, version) in [
        ("plain", "", "1.36"),
        ("bundled", " --bundle ../source", "1.34"),
        ("named", " --bundle ../source --kubernetes 1.33", "1.33"),
        ("later", " --bundle absent.tar", "1.36"),
    ] {
        folder
            .run(&format!("init --out {out} 192.0.2.1{flags}"))
            .exited(0);
        let file = read(&folder, &format!("{out}/cluster.yaml"));
        holds(&file, &format!("version: \"{version}\""));
    }
    folder.run("validate bundled/cluster.yaml").exited(0);
}
