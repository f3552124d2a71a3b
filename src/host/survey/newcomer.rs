//! What a host brings along before it is a member: leftovers, and baselines that would override ours.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::shell::Script;
use crate::config::{RuntimeLayout, layout};

/// The folders that `reset` erases, each with the unit that fills it. A unit's first one holds its data.
/// /var/log/pods is left out, since any kubelet clears it of others' files.
pub(crate) const DATA_FOLDERS: [(&str, &str); 7] = [
    ("containerd", RuntimeLayout::Containerd.data()),
    (
        "provision-containerd",
        RuntimeLayout::SecondContainerd.data(),
    ),
    ("crio", RuntimeLayout::CriO.data()),
    ("crio", "/var/lib/crio"),
    ("crio", "/var/log/crio"),
    ("etcd", layout::ETCD_FOLDER),
    ("kubelet", "/var/lib/kubelet"),
];

/// Empty for a member.
#[derive(Clone, Debug, Default)]
pub(crate) struct Newcomer {
    /// For each unit of one of our names, its file.
    pub units: BTreeMap<String, String>,
    /// Such a unit, and a drop-in that replaces its command.
    pub exec_starts: Vec<(String, String)>,
    /// A sysctl, and a file that sets it to 0.
    pub sysctls_off: Vec<(String, String)>,
    /// For each of [`DATA_FOLDERS`] that is not empty, one of its files.
    pub data: BTreeMap<String, String>,
    /// For each of them, the free and the total MiB of its disk.
    pub disks: BTreeMap<String, (u64, u64)>,
    /// The files in /etc/cni/net.d that a runtime reads.
    pub cni_configs: BTreeSet<String>,
    /// The destinations of the routes that no address accounts for.
    pub routes: Vec<IpNet>,
    /// The mounts that forbid executables where ours go.
    pub noexec: BTreeSet<String>,
    /// A folder that an install may write in and root cannot, and the part of its path that exists.
    pub read_only: BTreeMap<String, String>,
    /// It runs, and has no rule about our binaries.
    pub fapolicyd: bool,
    pub cloud_setup: bool,
    /// The lines of `nft list ruleset`.
    pub nftables: Vec<String>,
    /// The file with which an enabled nftables.service flushes every rule.
    pub flushes: Option<String>,
    /// It has neither ::1 nor `localhost` in /etc/hosts.
    pub lacks_localhost: bool,
    /// The search domains under which every name resolves.
    pub wildcards: BTreeSet<String>,
}

impl Newcomer {
    pub(crate) fn probe() -> Script {
        crate::sh!(
            "identity={}\nset -- {}\n{}",
            layout::IDENTITY,
            Script::words(DATA_FOLDERS.map(|(_, folder)| folder)),
            Script::code(include_str!("newcomer.sh"))
        )
    }

    pub(crate) fn parse(output: &str) -> Self {
        let mut newcomer = Self::default();
        for (key, value) in output.lines().filter_map(|line| line.split_once(' ')) {
            newcomer.note(key, value.trim());
        }
        newcomer
    }

    fn note(&mut self, key: &str, value: &str) -> Option<()> {
        let pair =
            || (value.split_once(' ')).map(|(first, rest)| (first.to_owned(), rest.trim().into()));
        match key {
            "unit" => self.units.extend(pair()),
            "exec_start" => self.exec_starts.extend(pair()),
            "sysctl_off" => {
                let (name, file): (String, String) = pair()?;
                self.sysctls_off.push((name.replace('/', "."), file));
            }
            "data" => self.data.extend(pair()),
            "disk" => {
                let (folder, numbers) = pair()?;
                let numbers = Vec::from_iter(numbers.split(' ').flat_map(str::parse::<u64>));
                let [free, total, block] = numbers.try_into().ok()?;
                let mib = |blocks: u64| blocks.saturating_mul(block) >> 20;
                self.disks.insert(folder, (mib(free), mib(total)));
            }
            "cni_config" => self.cni_configs.extend([value.to_owned()]),
            // A route's type, such as blackhole, comes before its destination.
            "route" => self
                .routes
                .extend(value.split(' ').take(2).find_map(|word| {
                    (word
                        .parse()
                        .or_else(|_| word.parse::<IpAddr>().map(IpNet::from)))
                    .ok()
                })),
            "mount" => {
                let (options, target) = pair()?;
                if options.split(',').any(|option| option == "noexec") {
                    self.noexec.insert(target);
                }
            }
            "read_only" => self.read_only.extend(pair()),
            "fapolicyd" => self.fapolicyd = true,
            "cloud_setup" => self.cloud_setup = true,
            "nft" => self.nftables.push(value.to_owned()),
            "flushes" => self.flushes = Some(value.to_owned()),
            "lacks_localhost" => self.lacks_localhost = true,
            "wildcard" => self.wildcards.extend([value.to_owned()]),
            _ => {}
        }
        Some(())
    }
}
