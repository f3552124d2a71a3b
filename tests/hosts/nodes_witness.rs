//! What the hosts themselves say of members that came and went.

use std::collections::BTreeSet;

use crate::cluster::{Cluster, Ran};

pub const ETCDCTL: &str = "cd /etc/kubernetes/pki/etcd; etcdctl --cacert ca.crt --cert healthcheck-client.crt --key healthcheck-client.key";

/// Runs `provision`, with the words of `line`, and demands this exit status.
#[track_caller]
pub fn run(cluster: &Cluster, line: &str, code: i32) -> Ran {
    let ran = cluster.provision(&line.split(' ').collect::<Vec<_>>());
    println!("provision {line}: {:.0} s", ran.took.as_secs_f64());
    ran.exits(code)
}

/// etcd's members as host `i` lists them. One that is no started voter has a question mark.
pub fn etcd_members(cluster: &Cluster, i: usize) -> Vec<String> {
    let listing = cluster.lab.sh(i, &format!("{ETCDCTL} member list"));
    let name = |line: &str| match line.split(", ").collect::<Vec<_>>()[..] {
        [_, "started", name, _, _, "false"] => name.to_owned(),
        _ => format!("{line}?"),
    };
    BTreeSet::from_iter(listing.lines().map(name))
        .into_iter()
        .collect()
}

/// Whether a host's API server, balancer or routes name host `other`.
pub fn knows_of(cluster: &Cluster, i: usize, other: usize) -> Vec<String> {
    let files = "/etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/api-balancer/haproxy.cfg /etc/provision/pod-network.conf";
    let found = cluster.lab.sh(
        i,
        &format!("grep -lsF {} {files} || true", cluster.lab.address(other)),
    );
    found.lines().map(str::to_owned).collect()
}

/// Paths, rules, devices, mounts and processes: all that a cleaned host must have as before.
/// The kubelet makes an empty /etc/ssl/certs where there is none, and scheduled snapshots and audit logs stay.
pub fn contents(cluster: &Cluster, i: usize) -> BTreeSet<String> {
    let script = "find /etc /opt /usr/local /usr/libexec /var/lib /var/log /var/backups -path /etc/ssl -prune -o -path /var/backups/provision-etcd -prune -o -path /var/log/kubernetes -prune -o -path /var/log/journal -prune -o -path /var/lib/systemd -prune -o -path /var/lib/sudo -prune -o -print
{ iptables-save; ip6tables-save; iptables-legacy-save; } 2>/dev/null | grep -e '^-A' -e '^:[^ ]* - ' || true
ip -o link | cut -d ' ' -f 2 | cut -d @ -f 1; ip route; findmnt -rno TARGET | grep -v -e ^/run/user -e ^/run/credentials -e ^/proc -e ^/sys
getent passwd etcd || true
ps -eo comm= | grep -E 'kube|container|etcd|pause|haproxy|dns|httpd' || true
systemctl list-units --all --plain --no-legend | grep -E 'kube|containerd|etcd|provision' || true";
    cluster
        .lab
        .sh(i, script)
        .lines()
        .map(str::to_owned)
        .collect()
}

#[track_caller]
pub fn assert_as_before(cluster: &Cluster, i: usize, before: &BTreeSet<String>) {
    let now = contents(cluster, i);
    let (left, lost): (Vec<_>, Vec<_>) = (
        now.difference(before).collect(),
        before.difference(&now).collect(),
    );
    assert!(
        left.is_empty() && lost.is_empty(),
        "node{i}: left {left:?}, lost {lost:?}"
    );
}
