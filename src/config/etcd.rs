//! The `etcd` section: scheduled backups.

use super::reader::Reader;
use super::values;
use crate::base::problem::Problem;

const SHORTHANDS: [&str; 9] = [
    "minutely",
    "hourly",
    "daily",
    "weekly",
    "monthly",
    "quarterly",
    "semiannually",
    "yearly",
    "annually",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// Snapshots there would be lost with what they are meant to replace, at a reboot, or in a reset.
const UNFIT_FOLDERS: &[&str] = &[
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/etc/kubernetes",
    "/opt/provision",
    "/usr/local/libexec/provision",
    "/var/lib/containerd",
    "/var/lib/containers/cri-o",
    "/var/lib/containers/provision-containerd",
    "/var/lib/etcd",
    "/var/lib/kubelet",
    "/var/lib/provision",
    "/var/log/containers",
    "/var/log/pods",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Etcd {
    pub(crate) backup: EtcdBackup,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) struct EtcdBackup {
    pub enabled: bool,
    /// A calendar event of systemd's.
    pub schedule: String,
    pub keep: u32,
    /// An absolute path on each etcd host.
    pub folder: String,
}

pub(super) fn read(reader: &Reader) -> Option<Etcd> {
    let enabled = reader.value("etcd.backup.enabled", values::boolean);
    let schedule = reader.value("etcd.backup.schedule", schedule);
    let keep = reader.value("etcd.backup.keep", |text| values::integer(text, 1..=10_000));
    let folder = reader.value("etcd.backup.folder", folder);
    Some(Etcd {
        backup: EtcdBackup {
            enabled: enabled?,
            schedule: schedule?,
            keep: keep?,
            folder: folder?,
        },
    })
}

/// Catches the usual mistakes. The host's own systemd has the last word, before the timer changes.
fn schedule(text: &str) -> Result<String, Problem> {
    const FORM: &str =
        "write a systemd calendar event, such as `daily`, `03:30` or `Mon *-*-* 03:30`";
    let words: Vec<&str> = text.split_whitespace().collect();
    let first = words.first().copied().unwrap_or_default().to_lowercase();
    if words.len() >= 5 || first.starts_with('@') {
        return Err(values::refuse(text, "looks like cron's syntax").help(FORM));
    }
    if ["off", "never", "none", "no", "false"].contains(&first.as_str()) {
        return Err(
            values::refuse(text, "is not a schedule").help("set etcd.backup.enabled to false")
        );
    }
    let plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || " *:/,.~+_-".contains(c));
    let shaped = SHORTHANDS.contains(&first.as_str())
        || WEEKDAYS.iter().any(|day| first.starts_with(day))
        || first.starts_with(|c: char| c == '*' || c.is_ascii_digit())
            && first.contains([':', '-', '~']);
    match plain && shaped {
        true => Ok(words.join(" ")),
        false => Err(values::refuse(text, "is not a schedule").help(FORM)),
    }
}

fn folder(text: &str) -> Result<String, Problem> {
    const EXAMPLE: &str = "name a folder on the etcd hosts, such as /var/backups/provision-etcd";
    let path = values::absolute(&values::line(text)?)
        .filter(|path| path != "/")
        .ok_or_else(|| {
            values::refuse(text, "is not the absolute path of a folder").help(EXAMPLE)
        })?;
    match UNFIT_FOLDERS
        .iter()
        .any(|unfit| std::path::Path::new(&path).starts_with(unfit))
    {
        true => Err(values::refuse(text, "is no safe place for a backup").help(EXAMPLE)),
        false => Ok(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_are_calendar_events() {
        for good in [
            "daily",
            "03:30",
            "*:0/15",
            "Mon..Fri *-*-* 03:30 Europe/Oslo",
            "*-*-01",
        ] {
            assert_eq!(schedule(good).unwrap(), good);
        }
        for bad in [
            "",
            "dayly",
            "6h",
            "0 3 * * *",
            "@daily",
            "off",
            "daily\nUnit=x",
            "03:%h",
        ] {
            assert!(schedule(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn no_folder_that_reset_erases_takes_backups() {
        let lines = include_str!("../host/clean/clean.sh").lines();
        let erased: Vec<&str> = lines
            .filter_map(|line| line.trim().strip_prefix("erase ")?.split(' ').next())
            .collect();
        assert!(erased.contains(&"/var/lib/provision"));
        for path in erased {
            assert!(folder(&format!("{path}/snapshots")).is_err(), "{path}");
        }
    }

    #[test]
    fn the_folder_is_absolute_and_outside_the_data() {
        assert_eq!(folder("/srv//a b/./").unwrap(), "/srv/a b");
        assert!(folder("/var/lib/etcd-backups").is_ok());
        for bad in [
            "backups",
            "~/x",
            "/",
            "/a/../b",
            "/var/lib//etcd/old",
            "/run/x",
        ] {
            assert!(folder(bad).is_err(), "{bad}");
        }
    }
}
