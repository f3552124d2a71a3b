//! Whether a new node's disk stays above the level at which its kubelet evicts pods.

use serde_json::Value;

use super::Findings;
use crate::config::kubelet_overrides::users_kubelet;
use crate::config::{Cluster, Machine};
use crate::host::survey::{DATA_FOLDERS, Survey};

/// What an install fills.
const INSTALL_MIB: u64 = 2048;

/// The MiB that `signal` keeps free on a disk of `size_mib`.
pub(crate) fn threshold(
    kubelet: &Value,
    signal: &str,
    default: &str,
    size_mib: u64,
) -> Option<u64> {
    let thresholds = kubelet.get("evictionHard").filter(|set| set.is_object());
    // Naming any threshold switches the defaults of the others off.
    let merges = kubelet.get("mergeDefaultEvictionSettings") == Some(&Value::Bool(true));
    let text = (thresholds.and_then(|set| set.get(signal)?.as_str()))
        .or((thresholds.is_none() || merges).then_some(default))
        .filter(|text| *text != "100%")?;
    let number = text.trim_end_matches(|c: char| !c.is_ascii_digit());
    let mib = f64::from(1 << 20);
    let unit = match text.strip_prefix(number)? {
        "%" => size_mib as f64 / 100.0,
        "Mi" => 1.0,
        "Gi" => 1024.0,
        "Ti" => mib,
        "M" => 1e6 / mib,
        "G" => 1e9 / mib,
        "T" => 1e12 / mib,
        "" => 1.0 / mib,
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * unit) as u64)
}

fn shortage(
    cluster: &Cluster,
    machine: &Machine,
    folder: &str,
    (free, size): (u64, u64),
    (signal, default): (&str, &str),
    fills: u64,
) -> Option<String> {
    let kubelet = users_kubelet(cluster, machine.name.as_str());
    let least = threshold(&kubelet, signal, default, size)?;
    (free.saturating_sub(fills) < least).then(|| {
        format!(
            "the disk of {folder} has {free} MiB free, the install takes {fills}, and the kubelet evicts pods below {least} ({signal})"
        )
    })
}

/// Why a disk, with its free and total MiB, is too full for images of `fills` MiB, or else for an install's.
pub(crate) fn image_shortage(
    cluster: &Cluster,
    machine: &Machine,
    folder: &str,
    disk: (u64, u64),
    fills: Option<u64>,
) -> Option<String> {
    let (signal, fills) = (("imagefs.available", "15%"), fills.unwrap_or(INSTALL_MIB));
    shortage(cluster, machine, folder, disk, signal, fills)
}

pub(super) fn check(cluster: &Cluster, machine: &Machine, survey: &Survey, found: &mut Findings) {
    if let Some(free) = survey.facts.free_mib.filter(|free| *free < INSTALL_MIB) {
        let message = format!("the disk has {free} MiB free and the install needs {INSTALL_MIB}");
        return found.fault(machine, message, "make room under /var/lib and /opt");
    }
    let disk_of = |unit: &str| {
        let (_, folder) = DATA_FOLDERS.iter().find(|(of, _)| *of == unit)?;
        Some((*folder, *survey.newcomer.disks.get(*folder)?))
    };
    // The disk of `runtime.data_dir` is judged together with that folder.
    let of_images = disk_of(survey.runtime_layout(cluster.runtime).unit())
        .filter(|_| cluster.runtime_settings.data_dir.is_none())
        .and_then(|(folder, disk)| image_shortage(cluster, machine, folder, disk, None));
    let message = of_images.or_else(|| {
        let (folder, disk) = disk_of("kubelet")?;
        shortage(
            cluster,
            machine,
            folder,
            disk,
            ("nodefs.available", "10%"),
            0,
        )
    });
    if let Some(message) = message.filter(|_| machine.is_node()) {
        let help = "make room there, or lower kubernetes.kubelet.config.evictionHard";
        found.obstacle(cluster, machine, message, help);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_threshold_is_the_users_or_the_kubelets_default() {
        let of = |value: &str| json!({"evictionHard": {"imagefs.available": value}});
        let other = json!({"memory.available": "1Gi"});
        for (kubelet, expected) in [
            (json!({}), Some(15_000)),
            (of("2.5%"), Some(2500)),
            (of("100%"), None),
            (of("5Gi"), Some(5120)),
            (of("1G"), Some(953)),
            (json!({"evictionHard": other}), None),
            (
                json!({"evictionHard": other, "mergeDefaultEvictionSettings": true}),
                Some(15_000),
            ),
        ] {
            let found = threshold(&kubelet, "imagefs.available", "15%", 100_000);
            assert_eq!(found, expected, "{kubelet}");
        }
    }
}
