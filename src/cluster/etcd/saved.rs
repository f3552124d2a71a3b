//! Snapshots on an etcd host: the scheduled ones, and one on its way to the operator.

use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::{etcdctl, run};
use crate::base::shell::Script;
use crate::{sh, ssh};

pub(crate) const BACKUP_JOB: &str = "provision-etcd-backup.service";
const WORK_FOLDER: &str = "/var/lib/provision/snapshots";
/// Empty. Its time is that of the last `etcd backup`.
const LAST_BACKUP: &str = "/var/lib/provision/last-backup";
/// The URL of the last scheduled backup that has reached S3.
const LAST_UPLOAD: &str = "/var/lib/provision/last-upload";

/// What `etcdutl snapshot status` says, once it has checked the database's pages.
#[derive(Debug, Deserialize)]
pub(crate) struct Checked {
    pub revision: u64,
}

/// Prints a line for [`Outgoing::parse`] and then a new snapshot, of which nothing stays behind.
pub(crate) fn export() -> Script {
    sh!(
        r#"umask 077 && mkdir -p {folder} && cd {folder} && exec 9>.lock && flock --timeout 600 9 || exit
trap 'rm -f outgoing.db outgoing.db.part' EXIT
{save} >&2 && checked=$(etcdutl --write-out=json snapshot status outgoing.db) || exit
line="$(stat -c %s outgoing.db) $(sha256sum <outgoing.db | cut -c 1-64) $checked"
exec <outgoing.db && rm outgoing.db && trap - EXIT && exec 9>&- || exit
printf '%s\n' "$line" && cat"#,
        folder = WORK_FOLDER,
        save = etcdctl(["snapshot", "save", "outgoing.db"]),
    )
}

pub(crate) struct Outgoing {
    pub size: u64,
    pub sha256: String,
    pub revision: u64,
}

impl Outgoing {
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let mut words = line.splitn(3, ' ');
        Some(Self {
            size: words.next()?.parse().ok()?,
            sha256: words.next()?.to_owned(),
            revision: serde_json::from_str::<Checked>(words.next()?)
                .ok()?
                .revision,
        })
    }
}

pub(crate) async fn note_backup(host: &ssh::Host) -> Result<(), super::Error> {
    run(host, &sh!("touch {}", LAST_BACKUP)).await.map(drop)
}

/// What a host knows of past backups.
#[derive(Debug, Default)]
pub(crate) struct History {
    /// The time and path of the newest scheduled snapshot.
    pub scheduled: Option<(SystemTime, String)>,
    /// The same for the newest that it has sent to S3.
    pub uploaded: Option<(SystemTime, String)>,
    pub by_command: Option<SystemTime>,
    pub job_failed: bool,
}

impl History {
    pub(crate) async fn ask(host: &ssh::Host, folder: &str) -> Result<Self, String> {
        let script = sh!(
            r#"stat -c 'scheduled %Y %n' {folder}/snapshot-*Z-* | sort | tail -n 1
[ ! -e {upload} ] || echo "uploaded $(stat -c %Y {upload}) $(cat {upload})"
stat -c 'command %Y %n' {command}
! systemctl is-failed --quiet {job} || echo 'failed 0 -'"#,
            folder = folder,
            upload = LAST_UPLOAD,
            command = LAST_BACKUP,
            job = BACKUP_JOB,
        );
        let mut history = Self::default();
        for line in run(host, &script).await?.lines() {
            let [kind, seconds, path] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            // Any later time could not be printed as a date.
            let time = seconds
                .parse::<u32>()
                .ok()
                .map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()));
            match kind {
                "scheduled" => history.scheduled = time.map(|time| (time, path.to_owned())),
                "uploaded" => history.uploaded = time.map(|time| (time, path.to_owned())),
                "command" => history.by_command = time,
                _ => history.job_failed = true,
            }
        }
        Ok(history)
    }
}
