//! A host's disks, memory and units, read in one round trip.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::finding::{Check, Finding};
use crate::base::shell::Script;
use crate::cluster::health::Component;
use crate::cluster::preflight;
use crate::config::{RuntimeLayout, layout};
use crate::sh;

/// Beside the data folders of the kubelet, the runtime and etcd.
const FOLDERS: [&str; 5] = [
    layout::KUBERNETES,
    "/var/lib/provision",
    "/opt/provision",
    "/var/log",
    layout::AUDIT_LOGS,
];
/// Below a twentieth, a disk or the memory is short, unless that is more than these.
const AMPLE_DISK_MIB: u64 = 2048;
const AMPLE_MEMORY_MIB: u64 = 512;
/// etcd logs each sync that takes over a second.
const SLOW_SYNCS: usize = 3;

#[derive(Debug)]
struct Disk {
    /// The kubelet's `nodefs` or `imagefs`, or `other`.
    role: String,
    folder: String,
    device: String,
    is_writable: bool,
    free_mib: u64,
    size_mib: u64,
    free_inodes: u64,
    inodes: u64,
}

#[derive(Debug, Default)]
pub(crate) struct System {
    disks: Vec<Disk>,
    /// By unit and property.
    units: BTreeMap<(String, String), String>,
    /// By static pod.
    restarts: BTreeMap<String, u64>,
    memory_mib: u64,
    available_mib: Option<u64>,
    processes: Vec<String>,
    oom_kills: Vec<String>,
    slow_syncs: Vec<String>,
    failed_units: Vec<String>,
    pending: Vec<String>,
    /// Each component that has skipped a field, with its log line.
    skipped: Vec<(String, String)>,
    holder: Option<String>,
    pub listening: BTreeSet<u16>,
}

impl Disk {
    fn parse(line: &str) -> Option<Self> {
        let words = Vec::from_iter(line.splitn(9, ' '));
        let [
            role,
            mode,
            device,
            free,
            blocks,
            size,
            free_inodes,
            inodes,
            folder,
        ] = <[&str; 9]>::try_from(words).ok()?;
        let size: u64 = size.parse().ok()?;
        Some(Self {
            role: role.to_owned(),
            folder: folder.to_owned(),
            device: device.to_owned(),
            is_writable: mode == "rw",
            free_mib: free.parse::<u64>().ok()?.saturating_mul(size) >> 20,
            size_mib: blocks.parse::<u64>().ok()?.saturating_mul(size) >> 20,
            free_inodes: free_inodes.parse().ok()?,
            inodes: inodes.parse().ok()?,
        })
    }

    fn fault(&self, kubelet: &Value) -> Option<Finding> {
        let (folder, free, size) = (&self.folder, self.free_mib, self.size_mib);
        let found = |what: String, help: String| {
            Some(Finding::new(
                Check::Disk,
                format!("the disk of {folder} {what}"),
                help,
            ))
        };
        let room =
            format!("make room; `du -xh -d 2 {folder} | sort -h` shows what fills the folder");
        let signal = format!("{}.available", self.role);
        let least = match self.role.as_str() {
            "nodefs" => preflight::eviction_threshold(kubelet, &signal, "10%", size),
            "imagefs" => preflight::eviction_threshold(kubelet, &signal, "15%", size),
            _ => None,
        };
        if !self.is_writable {
            let help = "`journalctl -k` shows why; repair the file system, and mount it again";
            found("is read-only".to_owned(), help.to_owned())
        } else if free.saturating_mul(20) < size && free < AMPLE_DISK_MIB {
            found(format!("is full: {free} of {size} MiB are free"), room)
        } else if let Some(least) = least.filter(|least| free < *least) {
            let limit = format!("the kubelet evicts pods below {least} ({signal})");
            found(format!("has {free} MiB free, and {limit}"), room)
        } else if self.free_inodes < self.inodes / 20 {
            found(
                format!("has {} of {} inodes free", self.free_inodes, self.inodes),
                format!("delete files; `du -x --inodes -d 2 {folder} | sort -n` counts them"),
            )
        } else {
            None
        }
    }
}

impl System {
    pub(crate) fn probe(components: &[Component], runtime: RuntimeLayout) -> Script {
        let names = |are_units: bool| {
            let those = components.iter().filter(|it| it.is_unit() == are_units);
            Vec::from_iter(those.map(|it| it.name())).join(" ")
        };
        sh!(
            "units={} pods={} runtime={} settings={} images={} folders={} lock={}\n{}",
            names(true),
            names(false),
            runtime.unit(),
            runtime.settings(),
            runtime.data(),
            FOLDERS.join(" "),
            layout::LOCK,
            Script::code(include_str!("system.sh"))
        )
    }

    pub(crate) fn parse(output: &str) -> Self {
        let mut system = Self::default();
        for (key, value) in output.lines().filter_map(|line| line.split_once(' ')) {
            system.note(key, value.trim());
        }
        system
    }

    /// A line that makes no sense leaves its fact unknown.
    fn note(&mut self, key: &str, value: &str) -> Option<()> {
        let mebibytes = |kibibytes: &str| kibibytes.parse::<u64>().ok().map(|size| size >> 10);
        match key {
            "disk" => self.disks.push(Disk::parse(value)?),
            "unit" => {
                let (unit, rest) = value.split_once(' ')?;
                let (property, value) = rest.split_once('=')?;
                self.units
                    .insert((unit.to_owned(), property.to_owned()), value.to_owned());
            }
            "attempt" => {
                let (pod, count) = value.split_once(' ')?;
                let count: u64 = count.parse().ok()?;
                let most = self.restarts.entry(pod.to_owned()).or_default();
                *most = count.max(*most);
            }
            "memory" => self.memory_mib = mebibytes(value)?,
            "available" => self.available_mib = mebibytes(value),
            "process" => {
                let (size, name) = value.split_once(' ')?;
                self.processes
                    .push(format!("{name} holds {} MiB", mebibytes(size)?));
            }
            "oom" => self.oom_kills.push(value.to_owned()),
            "slow_sync" => self.slow_syncs.push(value.to_owned()),
            "failed" => self.failed_units.push(value.split(' ').next()?.to_owned()),
            "pending" => self.pending.push(value.to_owned()),
            "skipped" => {
                let (component, line) = value.split_once(' ')?;
                self.skipped.push((component.to_owned(), line.to_owned()));
            }
            "holder" if !value.is_empty() => self.holder = Some(value.to_owned()),
            "listening" => self
                .listening
                .extend([u16::from_str_radix(value, 16).ok()?]),
            _ => {}
        }
        Some(())
    }

    /// As `systemctl show` has it; empty for a static pod.
    pub(crate) fn property(&self, unit: Component, name: &str) -> &str {
        let found = self.units.get(&(unit.name().to_owned(), name.to_owned()));
        found.map_or("", String::as_str)
    }

    /// How often systemd has restarted the unit in five minutes, and since someone last did.
    pub(crate) fn crashes(&self, unit: Component) -> u64 {
        let count = |name: &str| self.property(unit, name).parse::<u64>().unwrap_or_default();
        count("NRestarts").min(count("RecentRestarts"))
    }

    pub(crate) fn restarts(&self, pod: Component) -> u64 {
        self.restarts.get(pod.name()).copied().unwrap_or_default()
    }

    /// The parts of the probe that gave no answer.
    pub(crate) fn gaps(&self) -> Vec<&'static str> {
        let all = [
            (self.disks.is_empty(), "its disks"),
            (self.available_mib.is_none(), "its memory"),
        ];
        crate::steps::those(all).collect()
    }

    /// Whether a command is at work, so that what it has begun is not left over.
    pub(crate) fn is_locked(&self) -> bool {
        self.holder.is_some()
    }

    /// All that is wrong but for the components. `kubelet` is the user's part of its configuration.
    pub(crate) fn findings(&self, kubelet: &Value) -> Vec<Finding> {
        let (mut found, mut told) = (Vec::new(), BTreeSet::new());
        for disk in &self.disks {
            found.extend(disk.fault(kubelet).filter(|_| told.insert(&disk.device)));
        }
        if self.slow_syncs.len() >= SLOW_SYNCS {
            let message = "etcd's disk is slow: several syncs took over a second in ten minutes";
            let slow = Finding::new(Check::Disk, message, SLOW_DISK_HELP);
            found.push(slow.showing(self.slow_syncs.last()));
        }
        let (total, relief) = (
            self.memory_mib,
            "stop or limit what takes the memory, or add more",
        );
        let is_short = |free: &u64| *free < total / 20 && *free < AMPLE_MEMORY_MIB;
        if let Some(free) = self.available_mib.filter(is_short) {
            let message = format!("memory is short: {free} of {total} MiB are available");
            found.push(Finding::new(Check::Memory, message, relief).showing(&self.processes));
        }
        if !self.oom_kills.is_empty() {
            let message = "the kernel has run out of memory in the last 15 minutes";
            found.push(
                Finding::new(Check::Memory, message, relief)
                    .showing(&self.oom_kills)
                    .warning(),
            );
        }
        for unit in &self.failed_units {
            let help = format!("see `journalctl -u {unit}`, then run `systemctl restart {unit}`");
            found.push(Finding::new(Check::Unit, format!("{unit} has failed"), help).warning());
        }
        for (component, line) in &self.skipped {
            let message = format!(
                "{component} skips a field of its configuration that its version does not know"
            );
            let help =
                "remove the field from cluster.yaml or the inventory, or run `provision upgrade`";
            found.push(
                Finding::new(Check::Unit, message, help)
                    .showing([line])
                    .warning(),
            );
        }
        if let Some(holder) = &self.holder {
            let message = format!("a command of {holder} holds the lock");
            let help = "wait for its end: what it changes may show here as a fault";
            found.push(Finding::new(Check::Unfinished, message, help).warning());
            return found;
        }
        if !self.pending.is_empty() {
            let message = "a run has stopped between a change and its restart or check";
            let help = "run the same command again, or `provision apply`";
            found.push(Finding::new(Check::Unfinished, message, help).showing(&self.pending));
        }
        found
    }
}

pub(crate) const SLOW_DISK_HELP: &str =
    "stop what else writes to that disk, or move etcd to an SSD of its own with `etcd.data_dir`";

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_shortage_is_named_once_and_plenty_is_not() {
        let disk = |role: &str, free: u64, size: u64| {
            format!("disk {role} rw 7 {free} {size} 1048576 900 1000 /var/lib/a b\n")
        };
        let slow = "slow_sync {\"msg\":\"slow fdatasync\"}\n";
        #[rustfmt::skip]
        let table: [(String, &str); 17] = [
            (disk("imagefs", 20_000, 100_000), ""),
            (disk("imagefs", 14_000, 100_000), "evicts pods below 15000 (imagefs.available)"),
            (disk("nodefs", 14_000, 100_000), ""),
            (disk("other", 4000, 1_000_000), ""),
            (disk("other", 0, 8) + &disk("nodefs", 0, 8), "the disk of /var/lib/a b is full"),
            ("disk other rw 7 900 1000 1048576 3 1000 /a".into(), "3 of 1000 inodes"),
            ("disk other rw 7 900 1000 1048576 0 0 /a".into(), ""),
            ("disk other ro 7 900 1000 1048576 900 1000 /a".into(), "is read-only"),
            ("disk other rw 7  /a".into(), ""),
            ("memory 4194304\navailable 51200".into(), "50 of 4096 MiB"),
            ("memory 268435456\navailable 4194304".into(), ""),
            ("oom Out of memory: Killed process 9 (java)".into(), "run out of memory"),
            (slow.repeat(2), ""),
            (slow.repeat(3), "etcd's disk is slow"),
            ("pending /var/lib/provision/owed/etcd/v1-a".into(), "a run has stopped"),
            ("skipped kubelet unknown field".into(), "kubelet skips a field"),
            ("pending /a\nholder ann@desk".into(), "ann@desk holds the lock"),
        ];
        for (output, words) in table {
            let found = System::parse(&output).findings(&json!({}));
            assert_eq!(found.len(), usize::from(!words.is_empty()), "{output}");
            assert!(
                found.iter().all(|it| it.message.contains(words)),
                "{found:?}"
            );
        }
    }
}
