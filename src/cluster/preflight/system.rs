//! What in a host's operating system would stop the install halfway.

use super::Findings;
use crate::config::{Cluster, Machine};
use crate::host::survey::Survey;
use crate::host::system::{firewall, packages};

pub(crate) fn check(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    let (facts, setup) = (&survey.facts, &survey.facts.setup);
    let mut obstacles = Vec::new();
    let missing = packages::missing(cluster, machine, facts);
    if !missing.is_empty() && packages::family(facts).is_none() {
        let names = missing.join(", ");
        obstacles.push((
            format!("the host lacks {names}, and has neither apt-get nor dnf"),
            "install that with the system's own package manager".to_owned(),
        ));
    }
    for mount in &setup.noexec {
        obstacles.push((
            format!("{mount} is mounted noexec, and the cluster's binaries go there"),
            format!("run `mount -o remount,exec {mount}`, and change /etc/fstab to match"),
        ));
    }
    if setup.fapolicyd {
        obstacles.push((
            "fapolicyd would refuse the cluster's binaries, which come from no package".to_owned(),
            "allow /opt/provision/bin/, /opt/cni/bin/ and /usr/local/libexec/provision/ in /etc/fapolicyd/rules.d".to_owned(),
        ));
    }
    // One of the user's roles may be about to clear the way.
    let has_role = (cluster.roles.iter()).any(|role| role.hosts.contains(&machine.inventory_name));
    for (message, help) in obstacles {
        match has_role || survey.identity.is_some() {
            true => found.warn(machine, format!("{message}; {help}")),
            false => found.fault(machine, message, &help),
        }
    }
    if firewall::is_managed(cluster, facts) && setup.firewalld && !setup.firewalld_policies {
        found.fault(
            machine,
            "firewalld is older than 0.9, and has no policies to open the cluster's ports with",
            "update it, or open the ports yourself and set `system.firewall: keep`",
        );
    }
    if setup.cloud_setup && machine.is_node() {
        found.warn(machine, "nm-cloud-setup is enabled, and its routing rules can take pod traffic the wrong way; if that fails, disable its service and timer, and reboot");
    }
}
