//! etcd, driven through `etcdctl` on whichever member answers.

pub(crate) mod membership;
pub(crate) mod restore;
pub(crate) mod saved;
pub(crate) mod state;
pub(crate) mod stop;

use serde::Deserialize;

use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::config::layout;
use crate::{sh, ssh};

/// The snapshot that is taken before each membership change, on the member that makes it.
pub(crate) const SAFETY_SNAPSHOT: &str = "/var/lib/provision/snapshots/before-membership-change.db";

/// Why `etcdctl` gave no result.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    /// Nothing is known of the member.
    #[error(transparent)]
    Ssh(#[from] ssh::Error),
    /// The last line of its standard error.
    #[error("{0}")]
    Failed(String),
    #[error("etcdctl's answer cannot be read")]
    Unreadable,
    #[error("no etcd member answers over SSH")]
    NoHost,
}

/// For retry loops, which keep the last reason as text.
impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

/// An entry in etcd's own list of members.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(crate) struct EtcdMember {
    #[serde(rename = "ID")]
    pub id: u64,
    pub name: String,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    pub learner: bool,
}

impl EtcdMember {
    /// A member publishes its client URLs when it first takes part.
    pub(crate) fn started(&self) -> bool {
        !self.client_urls.is_empty()
    }

    pub(crate) fn is_at(&self, peer_url: &str) -> bool {
        self.peer_urls.iter().any(|url| url == peer_url)
    }
}

/// What `etcdctl member list` prints.
#[derive(Deserialize)]
struct Listing {
    members: Vec<EtcdMember>,
}

/// `etcdctl`, talking to the member on the host where it runs.
pub(crate) fn etcdctl<S: AsRef<str>>(arguments: impl IntoIterator<Item = S>) -> Script {
    let local = format!("https://127.0.0.1:{}", layout::ETCD_CLIENT_PORT);
    etcdctl_at(&local, arguments)
}

/// [`etcdctl`], for a short answer in JSON.
fn query(command: [&str; 2]) -> Script {
    etcdctl([["--command-timeout=3s", "--write-out=json"], command].concat())
}

fn etcdctl_at<S: AsRef<str>>(endpoints: &str, arguments: impl IntoIterator<Item = S>) -> Script {
    sh!(
        "etcdctl --endpoints {} --cacert {} --cert {} --key {} {}",
        endpoints,
        layout::pki("etcd/ca.crt"),
        layout::pki("etcd/healthcheck-client.crt"),
        layout::pki("etcd/healthcheck-client.key"),
        Script::words(arguments),
    )
}

/// Runs `script`, and gives its output.
pub(crate) async fn run(host: &ssh::Host, script: &Script) -> Result<String, Error> {
    let output = host.run(&ssh::User::Root, script).await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let last = complaint.lines().last().unwrap_or("etcdctl failed");
    match output.success() {
        true => Ok(output.text()),
        false => Err(Error::Failed(last.to_owned())),
    }
}

/// The members, and the host that listed them. Only a member with a quorum behind it answers.
pub(crate) async fn etcd_members<'a>(
    hosts: impl IntoIterator<Item = &'a ssh::Host>,
) -> Result<(&'a ssh::Host, Vec<EtcdMember>), Error> {
    let script = query(["member", "list"]);
    let mut last = Error::NoHost;
    for host in hosts {
        let parse = |text: String| serde_json::from_str(&text).map_err(|_| Error::Unreadable);
        last = match run(host, &script).await.and_then(parse) {
            Ok(Listing { members }) => return Ok((host, members)),
            Err(Error::Failed(why)) => Error::Failed(format!("{}: {why}", host.name())),
            Err(error) => error,
        };
    }
    Err(last)
}

/// Whether `member` serves a read that needs a quorum, asked from another member's host.
pub(crate) async fn serves(member: &EtcdMember, from: &ssh::Host) -> bool {
    let read = ["--dial-timeout=2s", "--command-timeout=3s", "get", "health"];
    let script = etcdctl_at(&member.client_urls.join(","), read);
    member.started() && run(from, &script).await.is_ok()
}

/// Saves the member's data at `path` on its own host, readable by root alone.
pub(crate) async fn snapshot(host: &ssh::Host, path: &str) -> Result<(), Failure> {
    let save = etcdctl(["snapshot", "save", path]);
    let script = sh!(r#"umask 077 && mkdir -p "$(dirname {})" && {}"#, path, save);
    let saved = run(host, &script).await;
    saved
        .map(drop)
        .map_err(|why| failure!("cannot take an etcd snapshot on {}: {why}", host.name()))
}

/// Whether `voters` members keep a quorum when only `healthy` of them work.
pub(crate) fn has_quorum(healthy: usize, voters: usize) -> bool {
    healthy > voters / 2
}
