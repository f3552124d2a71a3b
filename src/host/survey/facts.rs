//! What a host says about its hardware, system and networks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Enforcer, PodNetwork, Setup};
use crate::base::shell::Script;
use crate::config::{RuntimeLayout, layout};

const SYSTEMD: &str = "/run/systemd/system";
const BRIDGE_NETFILTER: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";
const RESOLVER: &str = "/etc/resolv.conf";
const RESOLVED_UPSTREAMS: &str = "/run/systemd/resolve/resolv.conf";
const IPVS: &str = "/proc/net/ip_vs";
const NETWORK_MANAGER: &str = "/etc/NetworkManager/conf.d";
const NETWORKD: &str = "/run/systemd/netif/state";
const CAP_SYS_RESOURCE: u32 = 24;

/// What shows a containerd or a Docker, from a package or from upstream's archives.
pub(super) const OTHER_CONTAINERDS: [&str; 5] = [
    "/usr/bin/containerd",
    "/usr/bin/dockerd",
    "/usr/local/bin/containerd",
    "/usr/local/bin/dockerd",
    layout::RUNTIME_SOCKET,
];

/// What Kubernetes, etcd or a runtime leave on a host, whoever installed them.
pub(crate) const TRACES: [&str; 9] = [
    layout::KUBELET_KUBECONFIG,
    layout::API_SERVER_MANIFEST,
    "/etc/kubernetes/pki/ca.crt",
    "/etc/kubernetes/admin.conf",
    "/var/lib/kubelet/config.yaml",
    layout::ETCD_DATA,
    "/var/lib/rancher/k3s",
    "/var/lib/rancher/rke2",
    "/var/lib/k0s",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub device: String,
    /// The address with its prefix length.
    pub network: IpNet,
    pub primary: bool,
    pub mtu: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// The host's clock, in seconds since 1970.
    pub time: i64,
    pub system: String,
    pub machine: String,
    /// The first two numbers of its version.
    pub kernel: Option<(u32, u32)>,
    /// `ID` and `ID_LIKE` from os-release.
    pub os: Vec<String>,
    pub os_name: String,
    pub machine_id: Option<String>,
    pub product_uuid: Option<String>,
    /// The kernel is someone else's: modules, swap and kernel-wide settings are out of reach.
    pub container: bool,
    pub cpus: u64,
    pub memory_mib: u64,
    pub swap: bool,
    /// The least free space among the file systems that the cluster fills.
    pub free_mib: Option<u64>,
    /// The sysctls that a node needs raised, by name: the highest value in force or set for boot.
    pub limits: BTreeMap<String, u64>,
    pub overlay: bool,
    pub cgroup_v2: bool,
    pub cgroup_controllers: BTreeSet<String>,
    pub addresses: Vec<Address>,
    pub listening: BTreeSet<u16>,
    /// The UDP ports in use.
    pub bound: BTreeSet<u16>,
    pub programs: BTreeSet<String>,
    /// The devices for which the kernel takes IPv6 routes from routers.
    pub router_advertised: BTreeSet<String>,
    /// The file that the API server's manifest names for encrypting Secrets.
    pub encryption_config: Option<String>,
    /// Whether that manifest names an audit policy.
    pub audits: bool,
    /// Those of the API server's files in whose place it has one of the user's.
    pub users_files: BTreeSet<String>,
    /// All that our authentication file lets anonymous requests reach, if it limits them.
    pub anonymous_paths: BTreeSet<String>,
    pub proxy_record: Option<String>,
    /// The files that we wrote for registries.
    pub registry_files: Vec<String>,
    /// By unit, each data folder that is not the usual one.
    pub data_dirs: BTreeMap<String, String>,
    /// The units whose data a run has begun to move.
    pub moving: BTreeSet<String>,
    /// The update of `node patch` is running.
    pub is_updating: bool,
    /// The end of its log, if it has failed.
    pub failed_update: Vec<String>,
    pub setup: Setup,
    pub pod_network: PodNetwork,
    pub enforcer: Enforcer,
    capabilities: u64,
    present: BTreeSet<String>,
    nameservers: Vec<(String, IpAddr)>,
}

impl Facts {
    pub(crate) fn probe() -> Script {
        let ours = [
            layout::IDENTITY,
            layout::RESTORE,
            layout::RESET,
            layout::REBOOT,
            layout::BALANCER_MANIFEST,
            layout::KUBE_VIP_MANIFEST,
            layout::KUBE_VIP_SCRIPT,
            layout::TOOLS_PROFILE,
            layout::DNS_CACHE_RECORD,
            layout::MULTUS_RECORD,
            layout::CRI_O_SOCKET,
            layout::CRI_O_PACKAGED,
            layout::ETCD_LOG,
            layout::ETCD_FIRST_START,
            layout::PROXY_EXEMPTIONS,
            layout::SWAP_BAN,
            layout::BACKUP_SETTINGS,
            layout::BACKUP_CREDENTIALS,
        ];
        let paths = ours
            .into_iter()
            .chain([SYSTEMD, BRIDGE_NETFILTER, IPVS, NETWORK_MANAGER, NETWORKD])
            .chain(layout::CONTROL_PLANE_MANIFESTS)
            .chain(OTHER_CONTAINERDS)
            .chain(TRACES);
        crate::sh!(
            "authentication={} audit_policy={} admission={} default_mark={} manifest={} proxy_record={} registries={} second_registries={} cas={}\nset -- {}\n{}\n{}\n{}",
            layout::AUTHENTICATION_CONFIG,
            layout::AUDIT_POLICY,
            layout::ADMISSION_CONFIG,
            layout::DEFAULT_MARK,
            layout::API_SERVER_MANIFEST,
            layout::PROXY_RECORD,
            RuntimeLayout::Containerd.registries(),
            RuntimeLayout::SecondContainerd.registries(),
            layout::CRI_O_CAS,
            Script::words(paths),
            PodNetwork::probe(),
            Enforcer::probe(),
            Script::code(concat!(
                include_str!("../data_dir/record.sh"),
                include_str!("facts.sh"),
                include_str!("setup.sh")
            ))
        )
    }

    pub(crate) fn parse(output: &str) -> Self {
        let mut facts = Self::default();
        for (key, value) in output.lines().filter_map(|line| line.split_once(' ')) {
            facts.note(key, value);
        }
        facts
    }

    /// Takes in one line. A line that makes no sense leaves its fact unknown.
    fn note(&mut self, key: &str, value: &str) -> Option<()> {
        let words: Vec<&str> = value.split_whitespace().collect();
        match (key, words.as_slice()) {
            ("time", [seconds]) => self.time = seconds.parse().ok()?,
            ("kernel", [system, .., machine]) => {
                (self.system, self.machine) = ((*system).into(), (*machine).into());
                let mut numbers = words.get(1)?.split(['.', '-', '+']).map(str::parse);
                self.kernel = Some((numbers.next()?.ok()?, numbers.next()?.ok()?));
            }
            ("os", ids) => self.os = ids.iter().map(|id| (*id).to_owned()).collect(),
            ("os_name", _) => self.os_name = value.to_owned(),
            ("machine_id", [id]) => self.machine_id = Some((*id).to_owned()),
            ("product_uuid", [id]) => self.product_uuid = Some((*id).to_owned()),
            ("container", _) => self.container = true,
            ("cgroup_v1" | "cgroup_v2", names) => {
                self.cgroup_v2 = key == "cgroup_v2";
                self.cgroup_controllers
                    .extend(names.iter().map(|name| (*name).to_owned()));
            }
            ("limit", _) => {
                let (name, limit) = value.split_once([':', '='])?;
                let limit: u64 = limit.trim().parse().ok()?;
                let name = name.trim_start_matches('-').trim().replace('/', ".");
                // The kernel has both names.
                let name = name.replace("net.nf_", "net.netfilter.nf_");
                let highest = self.limits.entry(name).or_default();
                *highest = limit.max(*highest);
            }
            ("overlay", _) => self.overlay = true,
            ("cpus", [count]) => self.cpus = count.parse().ok()?,
            ("memory_kib", [size]) => self.memory_mib = size.parse::<u64>().ok()? >> 10,
            ("swap_kib", [size]) => self.swap = *size != "0",
            ("capabilities", [mask]) => self.capabilities = u64::from_str_radix(mask, 16).ok()?,
            ("free", [blocks, size]) => {
                let free = blocks
                    .parse::<u64>()
                    .ok()?
                    .saturating_mul(size.parse().ok()?)
                    >> 20;
                self.free_mib = Some(self.free_mib.map_or(free, |least| least.min(free)));
            }
            ("nameserver", [file, address]) => self
                .nameservers
                .push(((*file).to_owned(), address.parse().ok()?)),
            ("advertised", [device]) => self.router_advertised.extend([(*device).to_owned()]),
            ("enforcer", _) => self.enforcer.note(value),
            ("encryption", _) => self.encryption_config = Some(value.to_owned()),
            ("audit" | "admission", _) => {
                self.audits |= key == "audit";
                let ours = match key {
                    "audit" => layout::AUDIT_POLICY,
                    _ => layout::ADMISSION_CONFIG,
                };
                self.users_files
                    .extend((value != ours).then(|| ours.to_owned()));
            }
            ("anonymous", [path]) => {
                let path = path.trim_matches(['"', '\'']);
                self.anonymous_paths.insert(path.to_owned());
            }
            ("users_file", [path]) => self.users_files.extend([(*path).to_owned()]),
            ("proxy", _) => self.proxy_record = Some(value.to_owned()),
            ("registry", [path]) => self.registry_files.push((*path).to_owned()),
            ("data_dir", [unit, folder]) => self
                .data_dirs
                .extend([((*unit).to_owned(), (*folder).to_owned())]),
            ("moving", [unit]) => self.moving.extend([(*unit).to_owned()]),
            ("update", _) => self.is_updating = true,
            ("update_failed", _) => self.failed_update.push(value.trim().to_owned()),
            ("program", [name]) => self.programs.extend([(*name).to_owned()]),
            ("present", [path]) => self.present.extend([(*path).to_owned()]),
            ("listening", [port]) => self.listening.extend([u16::from_str_radix(port, 16).ok()?]),
            ("bound", [port]) => self.bound.extend([u16::from_str_radix(port, 16).ok()?]),
            ("address", [device, network, rank, mtu]) => self.addresses.push(Address {
                device: (*device).to_owned(),
                // A point-to-point address is printed without a prefix length.
                network: network
                    .parse()
                    .or_else(|_| network.parse::<IpAddr>().map(IpNet::from))
                    .ok()?,
                primary: *rank == "primary",
                mtu: mtu.parse().ok()?,
            }),
            _ => (self.pod_network.note(key, value)).or_else(|| self.setup.note(key, value))?,
        }
        Some(())
    }

    /// Whether one of the paths that [`Facts::probe`] asks about exists.
    pub(crate) fn has(&self, path: &str) -> bool {
        self.present.contains(path)
    }

    pub(crate) fn systemd(&self) -> bool {
        self.has(SYSTEMD)
    }

    pub(crate) fn bridge_netfilter(&self) -> bool {
        self.has(BRIDGE_NETFILTER)
    }

    pub(crate) fn has_network_manager(&self) -> bool {
        self.has(NETWORK_MANAGER)
    }

    pub(crate) fn has_networkd(&self) -> bool {
        self.has(NETWORKD)
    }

    pub(crate) fn ipvs(&self) -> bool {
        self.has(IPVS)
    }

    /// An unprivileged container shows every capability, but has none over the kernel's limits.
    pub(crate) fn can_lower_oom_score(&self) -> bool {
        !self.container && self.capabilities & (1 << CAP_SYS_RESOURCE) != 0
    }

    pub(crate) fn address(&self, address: IpAddr) -> Option<&Address> {
        self.addresses
            .iter()
            .find(|found| found.network.addr() == address)
    }

    /// A resolver file that pods can use. With a loopback server in it, cluster DNS would ask itself.
    pub(crate) fn pod_resolver(&self) -> Option<&'static str> {
        [RESOLVER, RESOLVED_UPSTREAMS].into_iter().find(|file| {
            let mut servers = self
                .nameservers
                .iter()
                .filter(|(of, _)| of == file)
                .peekable();
            servers.peek().is_some() && servers.all(|(_, server)| !server.is_loopback())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_never_get_a_loopback_resolver() {
        let stub = "nameserver /etc/resolv.conf 127.0.0.53\n";
        let upstream = "nameserver /run/systemd/resolve/resolv.conf 192.0.2.1\n";
        for (output, file) in [
            (
                "nameserver /etc/resolv.conf 192.0.2.1\n".to_owned(),
                Some(RESOLVER),
            ),
            (format!("{stub}{upstream}"), Some(RESOLVED_UPSTREAMS)),
            (stub.to_owned(), None),
            (String::new(), None),
        ] {
            assert_eq!(Facts::parse(&output).pod_resolver(), file, "{output}");
        }
    }

    #[test]
    fn the_probe_reads_a_real_system() {
        let script = Facts::probe();
        let output = std::process::Command::new("sh")
            .args(["-c", script.as_str()])
            .output()
            .unwrap();
        let facts = Facts::parse(&String::from_utf8_lossy(&output.stdout));
        assert_eq!(facts.machine, std::env::consts::ARCH);
        assert!(facts.kernel > Some((3, 0)));
        assert!(
            facts.time > 0 && facts.cpus > 0 && facts.memory_mib > 0 && facts.free_mib.is_some()
        );
    }
}
