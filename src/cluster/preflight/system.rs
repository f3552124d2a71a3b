//! What in a host's operating system would stop the install halfway.

use super::Findings;
use crate::config::{Cluster, Machine};
use crate::host::survey::Survey;
use crate::host::system::{firewall, packages};

pub(crate) fn check(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    let (facts, setup) = (&survey.facts, &survey.facts.setup);
    let missing = packages::missing(cluster, machine, facts).join(", ");
    if !missing.is_empty() && packages::family(facts).is_none() {
        let message = format!("the host lacks {missing}, and has neither apt-get nor dnf");
        let help = "install that with the system's own package manager";
        match survey.identity.is_some() {
            true => found.warn(machine, format!("{message}; {help}")),
            false => found.obstacle(cluster, machine, message, help),
        }
    }
    if firewall::is_managed(cluster, facts) && setup.firewalld && !setup.firewalld_policies {
        found.fault(
            machine,
            "firewalld is older than 0.9, and has no policies to open the cluster's ports with",
            "update it, or open the ports yourself and set `system.firewall: keep`",
        );
    }
}
