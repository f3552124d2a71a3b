//! What a restore does on one host. `steps::restore` has the order.

use serde_json::json;

use crate::base::shell::Script;
use crate::config::layout;
use crate::host::files::DesiredFile;
use crate::host::membership::MemberRecord;
use crate::sh;

/// More revisions than any etcd makes in a second.
const REVISIONS_PER_SECOND: u64 = 100_000;
const LEAST_BUMP: u64 = 1_000_000_000;

/// The revision to restore at, which must be above any that a client has seen.
///
/// A lost cluster cannot say how far it got, and may itself have come from this snapshot. The
/// clock can: a revision that is taken from it is beyond all that followed any earlier restore.
pub(crate) fn next_revision(highest_known: u64, unix_time: u64) -> u64 {
    match unix_time.saturating_mul(REVISIONS_PER_SECOND) {
        by_clock if by_clock > highest_known => by_clock,
        _ => highest_known.saturating_add(LEAST_BUMP),
    }
}

/// One run of `etcd restore`. A killed one is not resumed: the next starts over, with a new token.
pub(crate) struct Attempt {
    /// etcd derives its cluster id from this, so no member of an earlier cluster can join.
    pub token: String,
    pub began: std::time::SystemTime,
}

impl Attempt {
    fn time(&self) -> String {
        humantime::format_rfc3339_seconds(self.began).to_string()
    }

    /// Beside `data`, the host's folder `member`, so that a rename puts it in place.
    fn folder(&self, data: &str) -> String {
        format!("{data}.restoring-{}", self.token)
    }

    pub(crate) fn old_data(&self, data: &str) -> String {
        format!(
            "{data}.before-restore-{}",
            self.time().replace([':', '-'], "")
        )
    }

    pub(crate) fn record(&self, snapshot_sha256: &str) -> DesiredFile {
        let record = json!({"format": 1, "began": self.time(), "snapshot_sha256": snapshot_sha256});
        DesiredFile::public(layout::RESTORE, format!("{record}\n"))
    }

    /// Stores the snapshot on standard input, and prints what `etcdutl` finds in it.
    pub(crate) fn receive(&self, data: &str, etcdutl: &str, sha256: &str) -> Script {
        sh!(
            r#"umask 077 && rm -rf {data}.restoring-* && mkdir -p {folder} && cd {folder} || exit
cat >snapshot.db && echo {sum} | sha256sum --check --quiet >&2 &&
  {etcdutl} --write-out=json snapshot status snapshot.db || {{ rm -rf {folder}; exit 1; }}"#,
            data = data,
            folder = self.folder(data),
            sum = format!("{sha256}  snapshot.db"),
            etcdutl = etcdutl,
        )
    }

    /// Makes the member's new data from the snapshot that it has received.
    pub(crate) fn unpack(
        &self,
        data: &str,
        etcdutl: &str,
        member: &MemberRecord,
        peers: &str,
        bump: u64,
    ) -> Script {
        let flags = [
            format!("--name={}", member.etcd.as_deref().unwrap_or_default()),
            format!("--initial-advertise-peer-urls={}", member.etcd_peer_url()),
            format!("--initial-cluster={peers}"),
            format!("--initial-cluster-token={}", self.token),
            format!("--bump-revision={bump}"),
        ];
        sh!(
            r#"umask 077 && cd {folder} || exit
{etcdutl} snapshot restore snapshot.db --data-dir=data --mark-compacted {flags} &&
  rm snapshot.db && sync -d data/member/*/* data/member/* data/member || {{ rm -rf {folder}; exit 1; }}"#,
            folder = self.folder(data),
            etcdutl = etcdutl,
            flags = Script::words(flags),
        )
    }

    pub(crate) fn swap(&self, data: &str) -> Script {
        sh!(
            r#"set -e
[ -d {folder}/data/member ]
[ ! -e {data} ] || mv -T {data} {old}
mv -T {folder}/data/member {data}
rm -rf {folder}
sync -d "$(dirname {data})""#,
            folder = self.folder(data),
            data = data,
            old = self.old_data(data),
        )
    }
}
