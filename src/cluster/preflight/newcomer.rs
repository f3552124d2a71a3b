//! What a used or hardened host must shed before it becomes a member.

use std::collections::BTreeSet;
use std::iter::once;
use std::sync::LazyLock;

use regex::Regex;

use super::Findings;
use crate::cluster::network::obstacle;
use crate::config::kubelet_overrides::users_kubelet;
use crate::config::{Cluster, Machine, Plugin, Runtime, RuntimeLayout, layout};
use crate::host::survey::{DATA_FOLDERS, Newcomer, Survey};

/// Read in the order of their names, so that only a later one overrides ours.
const OUR_SYSCTLS: &str = "99-zz-provision.conf";

pub(super) fn check(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    let host = &survey.newcomer;
    let units = [
        (
            machine.is_node(),
            survey.runtime_layout(cluster.runtime).unit(),
        ),
        (machine.is_node(), "kubelet"),
        (machine.etcd, "etcd"),
    ];
    let is_ours = |unit: &str| units.contains(&(true, unit));
    if machine.is_node() {
        check_runtime(cluster, machine, survey, found);
        check_pod_network(cluster, machine, survey, found);
        check_sysctls(cluster, machine, host, found);
        check_nftables(cluster, machine, host, found);
        check_names(cluster, machine, host, found);
    }
    for (_, folder) in DATA_FOLDERS.iter().filter(|(unit, _)| is_ours(unit)) {
        if let Some(file) = host.data.get(*folder) {
            found.fault(
                machine,
                format!("{folder} holds files that provision did not make, such as {file}"),
                "move them elsewhere: `node remove` and `reset` erase that folder",
            );
        }
    }
    let mut obstacle = |message, help: &str| found.obstacle(cluster, machine, message, help);
    for (unit, file) in host.exec_starts.iter().filter(|(unit, _)| is_ours(unit)) {
        obstacle(
            format!("{file} would replace the command of our {unit}.service"),
            "remove the file, or purge the package that brought it",
        );
    }
    for mount in &host.noexec {
        obstacle(
            format!("{mount} is mounted noexec, and the cluster's binaries go there"),
            &format!("run `mount -o remount,exec {mount}`, and change /etc/fstab to match"),
        );
    }
    let is_written = |folder: &String| match DATA_FOLDERS.iter().find(|(_, data)| data == folder) {
        Some((unit, _)) => is_ours(unit),
        None => machine.is_node() || !folder.contains("/cni/"),
    };
    let read_only = (host.read_only.iter()).filter(|(wanted, _)| is_written(wanted));
    for folder in BTreeSet::from_iter(read_only.map(|(_, existing)| existing)) {
        obstacle(
            format!("{folder} is read-only, and the cluster's files go there"),
            "remount it with `rw` and change /etc/fstab to match, or clear its immutable flag",
        );
    }
    if host.fapolicyd {
        obstacle(
            "fapolicyd would refuse the cluster's binaries, which come from no package".to_owned(),
            "allow /opt/provision/bin/, /opt/cni/bin/ and /usr/local/libexec/provision/ in /etc/fapolicyd/rules.d",
        );
    }
}

fn check_runtime(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    if cluster.runtime == Runtime::Containerd {
        if let Some(path) = survey.own_containerd() {
            let ours = RuntimeLayout::SecondContainerd;
            let (unit, data) = (ours.unit(), ours.data());
            found.warn(machine, format!("the host has a containerd of its own ({path}), which is left alone; the cluster's is {unit}.service, with its images in {data}"));
        }
        return;
    }
    // A stopped one counts too: it holds the user's images and containers.
    let unit = survey.newcomer.units.get(RuntimeLayout::CriO.unit());
    let mut paths = [layout::CRI_O_SOCKET, layout::CRI_O_PACKAGED].into_iter();
    if let Some(path) = (unit.map(String::as_str)).or_else(|| paths.find(|at| survey.facts.has(at)))
    {
        let message = format!(
            "the host already has a CRI-O, whose configuration would be replaced: {path} exists"
        );
        found.fault(machine, message, "uninstall it, and remove /etc/crio");
    }
}

fn check_pod_network(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    let (host, network) = (&survey.newcomer, &cluster.network);
    if host.cloud_setup {
        found.warn(machine, "nm-cloud-setup is enabled, and its routing rules can take pod traffic the wrong way; if that fails, disable its service and timer, and reboot");
    }
    let Some(ours) = obstacle::cni_config(network.plugin) else {
        return;
    };
    let mut obstacle = |message, help: &str| found.obstacle(cluster, machine, message, help);
    // An addon writes its file only once the kubelet runs, and until then any other is used.
    let is_bridge = network.plugin == Plugin::Bridge;
    for file in (host.cni_configs.iter()).filter(|file| !is_bridge || file.as_str() < ours) {
        obstacle(
            format!("/etc/cni/net.d/{file} would give pods another network than this cluster's"),
            "move the file out of that folder",
        );
    }
    let mut addresses = survey.facts.addresses.iter();
    if let Some(old) = addresses.find(|address| address.device == "cni0")
        && matches!(network.plugin, Plugin::Bridge | Plugin::Flannel)
    {
        obstacle(
            format!("the bridge cni0 has an earlier address, {}", old.network),
            "run `ip link delete cni0`, or reboot the host",
        );
    }
    // With other plugins, a host may learn its routes to pods from a router.
    let cidrs = once(network.pods).chain(network.ipv6.map(|ipv6| ipv6.pods));
    for pods in cidrs.filter(|_| is_bridge) {
        if let Some(route) = (host.routes.iter()).find(|to| pods.contains(*to) && **to != pods) {
            let family = if pods.addr().is_ipv4() { 4 } else { 6 };
            obstacle(
                format!("the host has a route to {route}, inside the pod CIDR {pods}"),
                &format!(
                    "if an earlier cluster left it, run `ip -{family} route flush root {pods}`; otherwise choose another CIDR"
                ),
            );
        }
    }
}

fn check_sysctls(cluster: &Cluster, machine: &Machine, host: &Newcomer, found: &mut Findings) {
    for (name, file) in &host.sysctls_off {
        let is_needed = match name.as_str() {
            "net.ipv4.ip_forward"
            | "net.ipv4.conf.all.forwarding"
            | "net.bridge.bridge-nf-call-iptables" => true,
            "net.ipv6.conf.all.forwarding" | "net.bridge.bridge-nf-call-ip6tables" => {
                cluster.network.ipv6.is_some()
            }
            _ => false,
        };
        // The files outside sysctl.d count whenever `sysctl -p` or ufw reads them.
        let at_boot = file.split_once("/sysctl.d/").map(|(_, name)| name);
        if !is_needed || at_boot.is_some_and(|name| name < OUR_SYSCTLS) {
            continue;
        }
        // No fault, since a timer switches it on again.
        let text = format!(
            "{file} sets {name} to 0 after our file, and pods need it on; remove that line"
        );
        found.warn(machine, text);
    }
}

fn check_nftables(cluster: &Cluster, machine: &Machine, host: &Newcomer, found: &mut Findings) {
    if let Some(file) = &host.flushes {
        found.warn(machine, format!("nftables.service flushes the cluster's rules at each reload, and hostPorts then stay closed until their pods are replaced; in {file}, replace `flush ruleset` with a flush of your own tables"));
    }
    for chain in closed_forward_chains(&host.nftables, cluster.network.ipv6.is_some()) {
        found.obstacle(
            cluster,
            machine,
            format!("the nftables chain `{chain}` drops all that the host forwards"),
            &format!(
                "accept traffic from {} there, and to it replies, `ct status dnat` and what the nodes send; change /etc/nftables.conf to match",
                cluster.network.pods
            ),
        );
    }
}

/// Those that accept no new connection. A packet must pass every table, so no rule of ours helps.
fn closed_forward_chains(ruleset: &[String], is_dual_stack: bool) -> Vec<String> {
    // The policy, or a rule that has no match and at most notes the packet first.
    static DROPS_ALL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let notes = r#"counter packets \d+ bytes \d+ |log (prefix "[^"]*" |(level|flags) \w+ )*"#;
        Regex::new(&format!("policy drop;$|^({notes})*(drop|reject)")).ok()
    });
    let (mut table, mut closed) = ("", Vec::new());
    let mut lines = ruleset.iter().map(String::as_str);
    while let Some(line) = lines.next() {
        let opens = |kind| line.strip_prefix(kind)?.strip_suffix(" {");
        table = opens("table ").unwrap_or(table);
        let Some(chain) = opens("chain ") else {
            continue;
        };
        let body = Vec::from_iter(lines.by_ref().take_while(|line| *line != "}"));
        let has = |line: &str, words: &[&str]| {
            (line.split([' ', ',', ';'])).any(|word| words.contains(&word))
        };
        let drops = |line: &&str| DROPS_ALL.as_ref().is_some_and(|all| all.is_match(line));
        let admits = |line: &&str| {
            !line.starts_with("type ")
                && has(line, &["accept", "jump", "goto", "vmap", "queue"])
                && (!has(line, &["established"]) || has(line, &["new"]))
        };
        // iptables' own chain is the one that our rules go in.
        let (family, name) = table.split_once(' ').unwrap_or_default();
        if (matches!(family, "ip" | "inet") || (family == "ip6" && is_dual_stack))
            && (family == "inet" || (name, chain) != ("filter", "FORWARD"))
            && body.iter().any(|line| line.contains(" hook forward "))
            && body.iter().any(drops)
            && !body.iter().any(admits)
        {
            closed.push(format!("{table} {chain}"));
        }
    }
    closed
}

fn check_names(cluster: &Cluster, machine: &Machine, host: &Newcomer, found: &mut Findings) {
    if host.lacks_localhost && machine.control_plane {
        found.obstacle(
            cluster,
            machine,
            "localhost does not resolve, and with IPv6 off the API server calls itself by that name",
            "add the line `127.0.0.1 localhost` to /etc/hosts",
        );
    }
    let kubelet = || users_kubelet(cluster, machine.name.as_str());
    for domain in (host.wildcards.iter()).filter(|_| kubelet().get("resolvConf").is_none()) {
        found.warn(machine, format!("every name under the search domain {domain} resolves, so pods get that wildcard's address for names outside the cluster; take the domain out of /etc/resolv.conf, or set kubernetes.kubelet.config.resolvConf to a file without it"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::inventory::tests::folder_of;
    use crate::config::{Overrides, load};
    use crate::host::survey::Facts;

    /// Each finding about `host`, after "fault: " or "warning: ".
    fn findings(settings: &str, host: &str, probed: &str) -> Vec<String> {
        let file = format!(
            "apiVersion: provision/v1\nname: a\ninventory: hosts.ini\nkubernetes: {{version: 1.34.3}}\n{settings}"
        );
        let hosts = "[kube_control_plane]\ncp\n[etcd]\netcd\n[kube_node]\nworker";
        let folder = folder_of(&[
            ("cluster.yaml", &file),
            ("hosts.ini", hosts),
            ("roles/clear/tasks/main.yml", "[]"),
        ]);
        let path = folder.path().join("cluster.yaml");
        let cluster = load(&crate::config::tests::SCHEMA, &path, &Overrides::default()).unwrap();
        let survey = Survey {
            facts: Facts::parse(probed),
            newcomer: Newcomer::parse(probed),
            ..Survey::default()
        };
        let machine = (cluster.machines.iter()).find(|machine| machine.inventory_name == host);
        let mut found = Findings::default();
        check(&cluster, machine.unwrap(), &survey, &mut found);
        let faults = (found.faults.iter()).map(|(_, fault)| format!("fault: {}", fault.message));
        let warnings = (found.warnings.iter()).map(|(_, text)| format!("warning: {text}"));
        faults.chain(warnings).collect()
    }

    #[test]
    fn only_what_would_harm_this_host_in_this_cluster_is_named() {
        let (calico, none) = ("network: {plugin: calico}", "network: {plugin: none}");
        let dual = "network: {pods_ipv6: 'fd00:1::/56', services_ipv6: 'fd00:2::/112'}";
        let role = "roles: [{role: clear}]";
        let packaged = "unit containerd /usr/lib/systemd/system/containerd.service";
        let beside = Some("warning: the host has a containerd of its own");
        let etcd_data = "data /var/lib/etcd /var/lib/etcd/default/db";
        let late = "sysctl_off net/ipv4/ip_forward /etc/sysctl.d/hard.conf";
        let late_ipv6 = "sysctl_off net.ipv6.conf.all.forwarding /etc/sysctl.conf";
        #[rustfmt::skip]
        let table = [
            ("", "worker", packaged, beside),
            ("", "worker", "present /usr/bin/dockerd\nexec_start containerd /a", beside),
            ("", "worker", "data /var/lib/containerd /var/lib/containerd/a", beside),
            ("", "worker", "present /run/containerd/containerd.sock", beside),
            ("runtime: {name: cri-o}", "worker", packaged, None),
            ("runtime: {name: cri-o}", "worker", "unit crio /a", Some("fault: the host already has a CRI-O")),
            ("", "etcd", packaged, None),
            ("", "worker", "unit kubelet /usr/lib/systemd/system/kubelet.service", None),
            (role, "etcd", etcd_data, Some("fault: /var/lib/etcd holds files")),
            ("", "cp", etcd_data, None),
            ("", "worker", "data /var/lib/crio /var/lib/crio/a", None),
            ("", "worker", "exec_start kubelet /a b.conf", Some("fault: /a b.conf would replace")),
            (role, "worker", "exec_start kubelet /a", Some("warning: /a would replace")),
            ("", "worker", "exec_start etcd /a", None),
            ("", "etcd", "read_only /usr/local/a /usr/local\nread_only /usr/local/b /usr/local", Some("fault: /usr/local is read-only")),
            ("", "etcd", "read_only /etc/cni/net.d /etc/cni\nread_only /var/lib/kubelet /var/lib/kubelet", None),
            ("", "worker", "route 10.233.65.7 dev cali1", Some("fault: the host has a route to 10.233.65.7/32")),
            ("", "cp", "mount rw,noexec  /opt", Some("fault: /opt is mounted noexec")),
            ("", "cp", "mount rw,nosuid /opt", None),
            ("", "worker", "cni_config 10-flannel.conflist", Some("fault: /etc/cni/net.d/10-flannel")),
            ("", "worker", "cni_config 87-podman.conflist", None),
            (calico, "worker", "cni_config 87-podman.conflist", Some("fault: /etc/cni/net.d/87")),
            (none, "worker", "cni_config 00-mine.conf", None),
            ("", "worker", "address cni0 10.244.1.1/24 primary 1500", Some("fault: the bridge cni0")),
            ("", "worker", "route blackhole 10.233.65.0/26 proto bird", Some("fault: the host has a route to 10.233.65.0/26")),
            (calico, "worker", "route 10.233.65.0/26 via 192.0.2.1", None),
            ("", "worker", "route 10.233.64.0/18 via 192.0.2.1\nroute 10.0.0.0/8 dev a", None),
            (dual, "worker", "route fd00:1:0:1::/64 dev a", Some("fault: the host has a route to fd00:1")),
            ("", "worker", late, Some("warning: /etc/sysctl.d/hard.conf sets net.ipv4.ip_forward")),
            (calico, "worker", late, Some("warning: /etc/sysctl.d/hard.conf")),
            ("", "etcd", late, None),
            ("", "worker", "sysctl_off net.ipv4.ip_forward /etc/sysctl.d/60-cis.conf", None),
            ("", "worker", late_ipv6, None),
            (dual, "worker", late_ipv6, Some("warning: /etc/sysctl.conf")),
            ("", "cp", "lacks_localhost yes", Some("fault: localhost does not resolve")),
            ("", "worker", "lacks_localhost yes", None),
            ("", "worker", "wildcard a.example", Some("warning: every name under")),
            ("", "worker", "flushes /etc/nftables.conf", Some("warning: nftables.service flushes")),
        ];
        for (settings, host, probed, start) in table {
            let found = findings(settings, host, probed);
            assert_eq!(found.len(), start.iter().count(), "{probed}: {found:?}");
            for (found, start) in found.iter().zip(start) {
                assert!(found.starts_with(start), "{found}");
            }
        }
    }

    #[test]
    fn a_forward_chain_is_closed_if_nothing_new_can_pass() {
        let replies = "ct state established,related accept";
        #[rustfmt::skip]
        let table = [
            ("inet filter", "forward", "forward", "drop", "", true),
            ("ip mine", "FORWARD", "forward", "drop", replies, true),
            ("inet filter", "forward", "forward", "accept", "reject with icmpx admin-prohibited", true),
            ("inet filter", "forward", "forward", "accept", "iifname \"eth1\" drop", false),
            ("inet filter", "forward", "forward", "drop", "ip saddr 10.0.0.0/8 accept", false),
            ("inet filter", "forward", "forward", "drop", "ct state established,new accept", false),
            ("inet filter", "forward", "forward", "drop", "jump mine", false),
            ("inet filter", "forward", "forward", "accept", "counter packets 0 bytes 0 drop", true),
            ("inet filter", "forward", "forward", "accept", "counter packets 0 bytes 0", false),
            ("inet filter", "forward", "forward", "accept", "log prefix \"no \" level info reject", true),
            ("inet filter", "forward", "forward", "accept", "log prefix \"would drop \"", false),
            ("inet filter", "forward", "forward", "accept", "counter packets 0 bytes 0 ip saddr 192.0.2.1 drop", false),
            ("inet filter", "input", "input", "drop", "", false),
            ("ip filter", "FORWARD", "forward", "drop", "", false),
            ("ip6 mine", "forward", "forward", "drop", "", false),
        ];
        for (table, chain, hook, policy, rule, is_closed) in table {
            let ruleset = format!(
                "table {table} {{\nchain other {{\naccept\n}}\nchain {chain} {{\ntype filter hook {hook} priority filter; policy {policy};\n{rule}\n}}\n}}"
            );
            let lines = Vec::from_iter(ruleset.lines().map(str::to_owned));
            let expected = Vec::from_iter(is_closed.then(|| format!("{table} {chain}")));
            assert_eq!(closed_forward_chains(&lines, false), expected, "{ruleset}");
        }
    }
}
