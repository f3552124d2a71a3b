//! What in a host's operating system would stop the install halfway.

use super::Findings;
use crate::config::{Cluster, Machine, ProxyMode};
use crate::host::survey::Survey;
use crate::host::system::{firewall, packages};

pub(crate) fn check(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    let (facts, setup) = (&survey.facts, &survey.facts.setup);
    let missing = packages::missing(cluster, machine, facts).join(", ");
    let mut obstacle = |message: String, help: &str| match survey.identity.is_some() {
        true => found.warn(machine, format!("{message}; {help}")),
        false => found.obstacle(cluster, machine, message, help),
    };
    if !missing.is_empty() && packages::family(facts).is_none() {
        obstacle(
            format!("the host lacks {missing}, and has neither apt-get nor dnf"),
            "install that with the system's own package manager",
        );
    }
    // It comes before every zone and policy, so no rule of ours can help.
    if setup.firewalld_strict && machine.is_node() && cluster.network.proxy.mode != ProxyMode::None
    {
        obstacle(
            "with StrictForwardPorts, firewalld rejects every connection to a Service".to_owned(),
            "set it to `no` in /etc/firewalld/firewalld.conf, and reload firewalld",
        );
    }
    if firewall::is_managed(cluster, facts) && setup.firewalld && !setup.firewalld_policies {
        found.fault(
            machine,
            "firewalld is older than 0.9, and has no policies to open the cluster's ports with",
            "update it, or open the ports yourself and set `system.firewall: keep`",
        );
    }
}
