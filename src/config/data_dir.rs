//! `etcd.data_dir` and `runtime.data_dir`: folders that are filled, moved and erased whole.

use std::path::Path;

use super::reader::Reader;
use super::{Cluster, values};
use crate::base::problem::Problem;

/// What lies there is lost at a reboot or in a reset.
pub(super) const UNFIT_FOLDERS: &[&str] = &[
    "/dev",
    "/proc",
    "/run",
    "/sys",
    "/etc/kubernetes",
    "/opt/provision",
    "/usr/local/libexec/provision",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/containers/cri-o",
    "/var/lib/containers/provision-containerd",
    "/var/lib/etcd",
    "/var/lib/kubelet",
    "/var/lib/provision",
    "/var/log/containers",
    "/var/log/pods",
];
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin", "/boot", "/etc", "/lib", "/sbin", "/tmp", "/usr", "/var/run", "/var/tmp",
];

fn overlap(one: &str, other: &str) -> bool {
    Path::new(one).starts_with(other) || Path::new(other).starts_with(one)
}

/// `hidden` are the folders that the component's unit cannot see.
fn folder(text: &str, usual: &str, hidden: &[&str]) -> Result<String, Problem> {
    const HELP: &str = "name a folder of its own below /srv, /mnt or /data";
    // Units and command lines give most other characters a meaning.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
    let path = values::absolute(text).filter(|path| path.chars().all(is_plain));
    let path = path.ok_or_else(|| {
        let cause = "is not an absolute path of letters, digits, `-`, `_` and `.`";
        values::refuse(text, cause).help(HELP)
    })?;
    let mut unfit = UNFIT_FOLDERS.iter().chain(SYSTEM_FOLDERS).chain(hidden);
    match unfit.find(|unfit| path != usual && overlap(&path, unfit)) {
        Some(unfit) => Err(values::refuse(text, &format!("overlaps {unfit}")).help(HELP)),
        None => Ok(path),
    }
}

/// `None` for the usual folder.
pub(super) fn read(reader: &Reader, key: &str, usual: &str, hidden: &[&str]) -> Option<String> {
    let path = reader.value(key, |text| folder(text, usual, hidden));
    path.filter(|path| path != usual)
}

/// Refuses a folder that holds another, which would be moved or erased with it.
pub(super) fn check_apart(cluster: &Cluster) -> Result<(), Problem> {
    let etcd = ("etcd.data_dir", cluster.etcd.data_dir.as_ref());
    let runtime = (
        "runtime.data_dir",
        cluster.runtime_settings.data_dir.as_ref(),
    );
    let backups = ("etcd.backup.folder", Some(&cluster.etcd.backup.folder));
    for ((key, one), (other_key, other)) in [(etcd, backups), (runtime, backups), (etcd, runtime)] {
        if one
            .zip(other)
            .is_some_and(|(one, other)| overlap(one, other))
        {
            let problem = problem!(&cluster.location(key), "{key} overlaps {other_key}");
            return Err(problem.help("give each a folder of its own"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_data_folder_is_plain_and_stands_alone() {
        for (text, expected) in [
            ("/srv//etcd/", Some("/srv/etcd")),
            ("/var/lib/etcd", Some("/var/lib/etcd")),
            ("/var/lib/etcd-2", Some("/var/lib/etcd-2")),
            ("/var/lib/etcd/new", None),
            ("/var/lib/containerd", None),
            ("/var/lib", None),
            ("/", None),
            ("/tmp/etcd", None),
            ("/home/etcd", None),
            ("srv/etcd", None),
            ("/srv/../etc", None),
            ("/srv/a b", None),
            ("/srv/%H", None),
        ] {
            let found = folder(text, "/var/lib/etcd", &["/home"]).ok();
            assert_eq!(found.as_deref(), expected, "{text}");
        }
    }
}
