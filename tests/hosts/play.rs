//! Task and play keywords: against Ansible, in cluster.yaml's roles, and on a local connection.

use std::fs::File;

use serde_json::json;

use crate::cluster::{Cluster, Shape};
use crate::lab::{script, succeed};
use crate::twins::agree;

#[test]
#[ignore = "needs the lab: run make test"]
fn keywords_agree_with_ansible() {
    agree("keywords");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_failures_tags_and_check_mode_agree_with_ansible() {
    agree("keywords_failures");
}

const FIRST: &str = r#"
- {command: hostname, register: own}
- {command: hostname, run_once: true, register: once}
- lineinfile: {path: /tmp/met, line: "{{ own.stdout }}", create: true}
  delegate_to: node2
- {command: touch /tmp/slow, tags: slow}
- {win_ping: {}, when: ansible_os_family == wanted}
"#;
const SECOND: &str = r#"
- shell: echo $(id -un) {{ once.stdout }} {{ hostvars.node2.own.stdout }} >/tmp/seen
- {fail: {msg: far enough}, any_errors_fatal: true}
"#;
const LOCAL: &str = r#"
- hosts: localhost
  tasks:
    - {copy: {dest: made, content: "{{ ansible_user_id }}"}}
    - {shell: 'echo $(id -un) $(cat made) $(cat) >seen', args: {stdin: input}, become: true}
- hosts: all
  gather_facts: false
  tasks:
    - {lineinfile: {path: lines, line: "{{ inventory_hostname }}", create: true}, delegate_to: localhost}
    - {local_action: command touch by-action}
    - {command: touch by-keyword, connection: local}
"#;

#[test]
#[ignore = "needs the lab: run make test"]
fn cluster_roles_share_results_and_a_host_can_be_its_own_operator() {
    let cluster = Cluster::blank("play", 2, &Shape::new(&[1], &[2]));
    let lab = &cluster.lab;
    cluster.write("roles/first/tasks/main.yml", FIRST);
    cluster.write("roles/second/tasks/main.yml", SECOND);
    cluster.configure(json!({"roles": [{"role": "first"}, {"role": "second", "become": false}]}));

    let refused = cluster.provision(&["apply", "-y", "-e", "wanted=Debian"]);
    refused
        .exits(1)
        .says("main.yml:7")
        .says("nothing was changed");
    assert_eq!(lab.try_sh(1, "ls /var/lib/provision/identity.json"), None);
    let flags = [
        "apply",
        "-yb",
        "-f1",
        "-e",
        "wanted=Suse",
        "--skip-tags",
        "slow",
    ];
    cluster.provision(&flags).exits(1).says("far enough");
    assert_eq!(lab.sh(1, "cat /tmp/seen"), "ops node1 node2");
    assert_eq!(
        lab.sh(2, "sort /tmp/met; stat -c %U /tmp/met"),
        "node1\nnode2\nroot"
    );
    assert_eq!(lab.try_sh(1, "ls /tmp/slow"), None);

    let mut send = script("hosts");
    send.env("LAB_NAME", "play");
    send.args([
        "exec",
        "1",
        "sh",
        "-c",
        "cd /usr/bin; cat >provision; chmod +x provision",
    ]);
    succeed(send.stdin(File::open(env!("CARGO_BIN_EXE_provision")).unwrap()));
    let seen = lab.sh(
        1,
        &format!(
            "cd /home/ops; mkdir book; chown ops book; cat >book/site.yml <<'END'\n{LOCAL}\nEND
sudo -Hu ops provision play -i a,b, book/site.yml >&2
cd book; cat seen; sort lines; ls by-*"
        ),
    );
    assert_eq!(seen, "root ops input\na\nb\nby-action\nby-keyword");
}
