//! Whether one host can do the job that the inventory gives it.

use std::time::Duration;

use super::{Findings, Seen};
use crate::artifacts::release::Release;
use crate::artifacts::release::rules::{self, Minor};
use crate::config::kubelet_overrides::allows_cgroup_v1;
use crate::config::{Cluster, Machine, ProxyMode, Runtime, addresses, layout};
use crate::host::membership::Membership;
use crate::host::survey::Survey;
use crate::host::system::packages::Family;
use crate::ssh;

/// kubeadm's own floor.
const CONTROL_PLANE_MEMORY_MIB: u64 = 1700;
/// What a machine sold with 1 GiB has left after the kernel's share.
const OTHER_MEMORY_MIB: u64 = 900;
/// Well inside the five minutes by which certificates are backdated.
const CLOCK_TOLERANCE_SECONDS: i64 = 30;
const CGROUP_CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
const DIAL_LIMIT: Duration = Duration::from_secs(3);

fn server_ports(control_plane: bool, etcd: bool) -> Vec<(u16, &'static str)> {
    let mut ports = Vec::new();
    if etcd {
        ports.push((layout::ETCD_CLIENT_PORT, "etcd"));
        ports.push((layout::ETCD_PEER_PORT, "etcd"));
        ports.push((layout::ETCD_METRICS_PORT, "etcd"));
    }
    if control_plane {
        ports.push((layout::API_PORT, "the API server"));
        ports.push((layout::CONTROLLER_MANAGER_PORT, "the controller manager"));
        ports.push((layout::SCHEDULER_PORT, "the scheduler"));
    }
    ports
}

fn needed_ports(cluster: &Cluster, machine: &Machine) -> Vec<(u16, &'static str)> {
    let mut ports = server_ports(machine.control_plane, machine.etcd);
    if machine.is_node() {
        if addresses::balances_locally(cluster) {
            ports.push((layout::BALANCER_PORT, "the API balancer"));
        }
        ports.push((layout::KUBELET_HEALTH_PORT, "the kubelet"));
        ports.push((layout::KUBELET_PORT, "the kubelet"));
        ports.push((layout::KUBE_PROXY_METRICS_PORT, "kube-proxy"));
        ports.push((layout::KUBE_PROXY_HEALTH_PORT, "kube-proxy"));
        if cluster.runtime == Runtime::CriO {
            ports.push((layout::IMAGE_STORE_PORT, "CRI-O's store of images"));
        }
    }
    ports
}

/// What is wrong with the host's clock, and what to do.
pub(crate) fn skew(survey: &Survey) -> Option<(String, &'static str)> {
    let offset = survey.clock_offset;
    let side = if offset > 0 { "ahead of" } else { "behind" };
    (offset.saturating_abs() > CLOCK_TOLERANCE_SECONDS).then(|| {
        (
            format!(
                "the clock is {} s {side} this machine's",
                offset.unsigned_abs()
            ),
            "set the time on both, for example with `timedatectl set-ntp true`",
        )
    })
}

pub(crate) fn check(
    cluster: &Cluster,
    release: &Release,
    machine: &Machine,
    survey: &Survey,
    found: &mut Findings,
) {
    let facts = &survey.facts;
    let mut fault = |message: String, help: &str| found.fault(machine, message, help);
    if facts.system != "Linux" || !facts.systemd() {
        return fault(
            "the host does not run Linux with systemd".into(),
            "use a Debian or Red Hat family system",
        );
    }
    if !survey.arch().is_some_and(|arch| release.supports(arch)) {
        let message = format!(
            "release {} has no files for {}",
            release.version, facts.machine
        );
        fault(message, "use a bundle that covers this architecture");
    }
    if let Some((message, help)) = skew(survey) {
        fault(message, help);
    }
    for (binary, package) in [
        ("ip", "iproute2"),
        ("grep", "grep"),
        ("sed", "sed"),
        ("unshare", "util-linux"),
        ("flock", "util-linux"),
    ] {
        if !facts.programs.contains(binary) {
            fault(
                format!("the binary `{binary}` is missing"),
                &format!("install {package}"),
            );
        }
    }
    if machine.is_node() {
        for controller in CGROUP_CONTROLLERS
            .iter()
            .filter(|name| !facts.cgroup_controllers.contains(**name))
        {
            let message =
                format!("the cgroup controller `{controller}` is off, and the kubelet needs it");
            fault(
                message,
                &format!("boot with cgroup_enable={controller}, or delegate it to the container"),
            );
        }
        if rules::refuses_cgroup_v1(Minor::of(&release.version))
            && !facts.cgroup_v2
            && !allows_cgroup_v1(cluster, machine.name.as_str())
        {
            let message = format!(
                "the host uses cgroup v1, which Kubernetes {} refuses",
                release.version
            );
            fault(
                message,
                "boot with systemd.unified_cgroup_hierarchy=1, or set the kubelet's failCgroupV1 to false",
            );
        }
    }
    if machine.is_node() && facts.container {
        for (module, loaded) in [
            ("overlay", facts.overlay),
            ("br_netfilter", facts.bridge_netfilter()),
            (
                "ip_vs",
                facts.ipvs() || cluster.network.proxy.mode != ProxyMode::Ipvs,
            ),
        ] {
            if !loaded {
                let message =
                    format!("the host is a container, and its kernel lacks the module {module}");
                fault(
                    message,
                    &format!("run `modprobe {module}` on the machine that holds it"),
                );
            }
        }
    }
    check_limits(release, machine, survey, found);
    // A member that has grown short of something must still be repairable.
    if survey.identity.is_none() {
        check_newcomer(cluster, machine, survey, found);
    }
}

/// A host that runs the release already must stay repairable, whatever limit was set since.
fn check_limits(release: &Release, machine: &Machine, survey: &Survey, found: &mut Findings) {
    let (facts, version) = (&survey.facts, &release.version);
    let binary = if machine.is_node() { "kubelet" } else { "etcd" };
    let linked = |arch| survey.installed.links_to(release, binary, arch);
    for why in release.marks.objections(version, &facts.machine, &facts.os) {
        match survey.arch().is_some_and(linked) {
            true => found.warn(machine, why),
            false => found.fault(machine, why, "choose another release, or another host"),
        }
    }
}

/// A withdrawn release is only for the cluster that runs it already.
pub(crate) fn check_release(
    cluster: &Cluster,
    release: &Release,
    recorded: &Membership,
    found: &mut Findings,
) {
    const KEY: &str = "kubernetes.version";
    let mut warnings = release.advice();
    match release.withdrawn() {
        Some(why) if recorded.settings.get(KEY) == Some(&release.version.to_string()) => {
            warnings.push(format!(
                "{why}; `provision upgrade --list` shows where to move"
            ));
        }
        Some(why) => found.cluster_fault(&cluster.location(KEY), why, "choose another release"),
        None => {}
    }
    found
        .warnings
        .extend(warnings.into_iter().map(|text| (None, text)));
}

fn check_size(machine: &Machine, survey: &Survey, found: &mut Findings) {
    let facts = &survey.facts;
    let memory = if machine.control_plane {
        CONTROL_PLANE_MEMORY_MIB
    } else {
        OTHER_MEMORY_MIB
    };
    if facts.memory_mib < memory {
        let message = format!(
            "the host has {} MiB of memory and needs {memory}",
            facts.memory_mib
        );
        found.fault(machine, message, "give it more memory");
    }
    if machine.control_plane && facts.cpus < 2 {
        found.warn(
            machine,
            "a control plane should have 2 CPUs, and this one has 1",
        );
    }
}

fn port_in_use(machine: &Machine, port: u16, user: &str, found: &mut Findings) {
    let help = format!("stop what listens there; `ss -ltnp sport = :{port}` names it");
    let message = format!("port {port} is in use, and {user} needs it");
    found.fault(machine, message, &help);
}

/// Judges a member that gains a role as a newcomer is judged. Its survey lists no ports.
pub(crate) async fn check_promotion(
    recorded: &Membership,
    (machine, survey): Seen<'_>,
    host: &ssh::Host,
    found: &mut Findings,
) {
    let was = recorded.member(machine.name.as_str());
    let Some(was) = was.filter(|_| survey.identity.is_some()) else {
        return;
    };
    // A role is recorded before anything of it starts, so nothing found here is ours.
    let control_plane = machine.control_plane && !was.control_plane;
    let etcd = machine.etcd && was.etcd.is_none();
    if control_plane {
        check_size(machine, survey, found);
    }
    if etcd && survey.facts.has(layout::ETCD_DATA) {
        let help = "move it elsewhere: a demotion, `node remove` and `reset` erase that folder";
        let message = format!("{} holds another etcd's data", layout::ETCD_FOLDER);
        found.fault(machine, message, help);
    }
    for (port, user) in server_ports(control_plane, etcd) {
        for address in ["127.0.0.1".to_owned(), was.address.to_string()] {
            if host.dial_within(&address, port, DIAL_LIMIT).await.is_ok() {
                port_in_use(machine, port, user, found);
                break;
            }
        }
    }
}

fn check_newcomer(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    let facts = &survey.facts;
    check_size(machine, survey, found);
    super::disk::check(cluster, machine, survey, found);
    for (port, user) in needed_ports(cluster, machine) {
        if facts.listening.contains(&port) {
            port_in_use(machine, port, user, found);
        }
    }
    super::newcomer::check(cluster, machine, survey, found);
    if Family::of(&facts.os).is_none() {
        found.warn(
            machine,
            format!(
                "{} is of neither the Debian nor the Red Hat family",
                facts.os_name
            ),
        );
    }
}

/// Cluster DNS passes other names to the resolver of whichever node it runs on.
pub(crate) fn check_resolvers(cluster: &Cluster, seen: &[Seen<'_>], found: &mut Findings) {
    if addresses::sets_dns_upstream(cluster) {
        return;
    }
    let nodes = seen.iter().filter(|(machine, _)| machine.is_node());
    let (with, without): (Vec<&Seen<'_>>, Vec<_>) =
        nodes.partition(|(_, survey)| survey.facts.pod_resolver().is_some());
    let message = "/etc/resolv.conf names no server that a pod can reach";
    for (machine, survey) in without {
        match with.is_empty() || survey.identity.is_some() {
            true => found.warn(machine, format!("{message}, so names outside the cluster will not resolve; set network.dns_upstreams")),
            false => found.fault(machine, message, "set network.dns_upstreams, or name a server in it that is not on a loopback address"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::inventory::tests::folder_of;
    use crate::artifacts::release::tests::release_text;
    use crate::config::{Overrides, load};
    use crate::host::survey::Facts;

    #[test]
    fn cgroup_v1_is_refused_from_1_35_unless_that_kubelet_allows_it() {
        let allows = "kubelet_config=\"{'failCgroupV1': False}\"";
        for (version, shared, of_host, refused) in [
            ("1.34.3", "{}", "", false),
            ("1.35.0", "{}", "", true),
            ("1.35.0", "{failCgroupV1: false}", "", false),
            ("1.35.0", "{failCgroupV1: true}", allows, false),
        ] {
            let file = format!(
                "apiVersion: provision/v1\nname: a\ninventory: hosts.ini\nkubernetes: {{version: {version}, kubelet: {{config: {shared}}}}}"
            );
            let hosts = format!("[kube_control_plane]\ncp {of_host}\n[kube_node]\ncp");
            let folder = folder_of(&[("cluster.yaml", &file), ("hosts.ini", &hosts)]);
            let path = folder.path().join("cluster.yaml");
            let cluster =
                load(&crate::config::tests::SCHEMA, &path, &Overrides::default()).unwrap();
            let sum = "0".repeat(64);
            let text = release_text(version, &sum, 1, &format!("sha256:{sum}"));
            let release = Release::parse(&text, &path).unwrap();
            let facts = "kernel Linux 6 x86_64\npresent /run/systemd/system\ncgroup_v1 cpu";
            let survey = Survey {
                facts: Facts::parse(facts),
                ..Survey::default()
            };
            let mut found = Findings::default();
            check(
                &cluster,
                &release,
                &cluster.machines[0],
                &survey,
                &mut found,
            );
            let of_v1 =
                |(_, fault): &(_, crate::base::event::Failure)| fault.message.contains("cgroup v1");
            assert_eq!(found.faults.iter().any(of_v1), refused, "{file}");
        }
    }
}
