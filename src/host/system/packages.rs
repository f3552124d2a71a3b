//! The packages of the operating system that a cluster's features need.

use indexmap::IndexMap;

use crate::artifacts::download::Bucket;
use crate::config::{Cluster, Delivery, Machine, Plugin, ProxyMode, Runtime};
use crate::host::survey::{Facts, Selinux};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Debian,
    RedHat,
}

impl Family {
    pub(crate) const ALL: [Self; 2] = [Self::Debian, Self::RedHat];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Debian => "Debian",
            Self::RedHat => "Red Hat",
        }
    }

    fn manager(self) -> &'static str {
        match self {
            Self::Debian => "apt-get",
            Self::RedHat => "dnf",
        }
    }

    /// `ids` are `ID` and `ID_LIKE` of os-release.
    pub(crate) fn of(ids: &[String]) -> Option<Self> {
        ids.iter().find_map(|id| match id.as_str() {
            "debian" | "ubuntu" => Some(Self::Debian),
            "rhel" | "fedora" | "centos" => Some(Self::RedHat),
            _ => None,
        })
    }
}

/// What shows that a host needs a package.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lack {
    /// `survey/facts.sh` must look for it.
    Program(&'static str),
    /// `modprobe`, on a host with a kernel of its own.
    ModuleLoader,
    /// The parser, where the kernel has AppArmor on.
    AppArmor,
    /// The policy for containers, where SELinux is on.
    ContainerPolicy,
    /// Bridge netfilter or iptables' matches, for the running kernel.
    Modules,
    /// The system's list of CAs, with the program that adds to it.
    TrustStore,
    /// Any time service, on a host with a clock of its own.
    TimeService,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Package {
    pub debian: Option<&'static str>,
    pub red_hat: Option<&'static str>,
    /// What needs it, and on which hosts if not on all.
    pub reason: &'static str,
    pub lack: Lack,
}

impl Package {
    /// `None` where the family has no need of it.
    pub(crate) fn name(&self, family: Family) -> Option<&'static str> {
        match family {
            Family::Debian => self.debian,
            Family::RedHat => self.red_hat,
        }
    }
}

const fn package(name: &'static str, lack: Lack, reason: &'static str) -> Package {
    Package {
        debian: Some(name),
        red_hat: Some(name),
        reason,
        lack,
    }
}

const fn program(name: &'static str, reason: &'static str) -> Package {
    package(name, Lack::Program(name), reason)
}

const OF_EVERY_NODE: [Package; 5] = [
    Package {
        red_hat: Some("iptables-nft"),
        ..program("iptables", "the CNI plugin and host ports")
    },
    package("kmod", Lack::ModuleLoader, "loading kernel modules"),
    Package {
        red_hat: None,
        ..package("apparmor", Lack::AppArmor, "pods, where AppArmor is on")
    },
    Package {
        debian: None,
        ..package(
            "container-selinux",
            Lack::ContainerPolicy,
            "pods, where SELinux is on",
        )
    },
    Package {
        debian: None,
        ..package(
            "kernel-modules-extra",
            Lack::Modules,
            "bridge netfilter and iptables, on version 10",
        )
    },
];
const NFTABLES: Package = package("nftables", Lack::Program("nft"), "kube-proxy's tables");
const IPSET: Package = program("ipset", "the IP sets of IPVS, Calico and Antrea");
const FOR_PULLING: [Package; 4] = [
    program("curl", "the delivery `pull`"),
    program("tar", "the delivery `pull`"),
    program("gzip", "the delivery `pull`"),
    TRUST,
];
const IMAGE_STORE: Package = program("tar", "the images for CRI-O");
const FOR_BACKUPS: Package = program("tar", "encrypted backups");
const CHRONY: Package = package("chrony", Lack::TimeService, "keeping the clock in sync");
const TRUST: Package = package("ca-certificates", Lack::TrustStore, "trusting servers");

/// What `machine` must have. A package is installed only where its [`Lack`] shows.
fn of_machine(cluster: &Cluster, machine: &Machine) -> Vec<Package> {
    let (network, is_node) = (&cluster.network, machine.is_node());
    let mode = network.proxy.mode;
    let has_sets =
        mode == ProxyMode::Ipvs || matches!(network.plugin, Plugin::Calico | Plugin::Antrea);
    let has_ca = (cluster.proxy.as_ref()).is_some_and(|proxy| proxy.ca.is_some());
    let (backup, backs_up) = (&cluster.etcd.backup, cluster.etcd.backup.runs_on(machine));
    let features: &[(bool, &[Package])] = &[
        (is_node, &OF_EVERY_NODE),
        (is_node && mode == ProxyMode::Nftables, &[NFTABLES]),
        (is_node && has_sets, &[IPSET]),
        (is_node && cluster.runtime == Runtime::CriO, &[IMAGE_STORE]),
        (cluster.system.ntp, &[CHRONY]),
        (has_ca, &[TRUST]),
        (backs_up && !backup.recipients.is_empty(), &[FOR_BACKUPS]),
        (
            backs_up && (backup.s3.as_ref()).is_some_and(Bucket::needs_system_cas),
            &[TRUST],
        ),
        (cluster.artifacts.delivery != Delivery::Push, &FOR_PULLING),
    ];
    let chosen = features.iter().filter(|(is_chosen, _)| *is_chosen);
    let of_addons = cluster.host_needs(machine).packages.into_iter();
    let of_addons =
        of_addons.map(|(binary, name)| package(name, Lack::Program(binary), "an addon"));
    distinct(
        chosen
            .flat_map(|(_, all)| all.iter().copied())
            .chain(of_addons),
    )
}

/// What any host of the cluster may need.
pub(crate) fn of_cluster(cluster: &Cluster) -> Vec<Package> {
    distinct((cluster.machines.iter()).flat_map(|machine| of_machine(cluster, machine)))
}

fn distinct(packages: impl Iterator<Item = Package>) -> Vec<Package> {
    let by_lack: IndexMap<Lack, Package> = packages.map(|entry| (entry.lack, entry)).collect();
    by_lack.into_values().collect()
}

/// The family whose package manager the host has. Another distribution that has apt or dnf counts too.
pub(crate) fn family(facts: &Facts) -> Option<Family> {
    let has_manager = |family: &Family| facts.programs.contains(family.manager());
    (Family::of(&facts.os).into_iter().chain(Family::ALL)).find(has_manager)
}

impl Lack {
    fn shows(self, facts: &Facts) -> bool {
        let (setup, has) = (&facts.setup, |name: &str| facts.programs.contains(name));
        match self {
            Self::Program(name) => !has(name),
            Self::TrustStore => !setup.trust_store,
            _ if facts.container => false,
            Self::ModuleLoader => !has("modprobe"),
            Self::AppArmor => setup.apparmor && !has("apparmor_parser"),
            Self::ContainerPolicy => setup.selinux != Selinux::Off && !setup.container_policy,
            Self::TimeService => setup.time_services.is_empty(),
            Self::Modules => setup.lacks_modules,
        }
    }
}

/// Without the version, dnf would bring the newest kernel's modules, which this one cannot load.
fn extra_modules(release: &str) -> String {
    match release.split_once('+') {
        Some((release, variant)) => format!("kernel-{variant}-modules-extra-{release}"),
        None if release.contains("uek") => format!("kernel-uek-modules-extra-{release}"),
        None => format!("kernel-modules-extra-{release}"),
    }
}

/// The packages to install on this host, by the names of its own family.
pub(crate) fn missing(cluster: &Cluster, machine: &Machine, facts: &Facts) -> Vec<String> {
    let family = (family(facts).or(Family::of(&facts.os))).unwrap_or(Family::Debian);
    let name = |package: Package| {
        Some(match (package.lack, package.name(family)?) {
            (Lack::Modules, _) => extra_modules(&facts.setup.kernel_release),
            (_, "iptables-nft") if facts.setup.os_major == Some(8) => "iptables".to_owned(),
            (_, name) => name.to_owned(),
        })
    };
    let packages = of_machine(cluster, machine).into_iter();
    (packages.filter(|package| package.lack.shows(facts)))
        .filter_map(name)
        .collect()
}
