//! Taking a backup: a snapshot, the membership and the shared keys, in one file on the operator's machine.
//!
//! It changes nothing in the cluster, so it takes no lock and works with most hosts down.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use futures::future::join_all;
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWrite, BufReader};

use crate::base::event::Failure;
use crate::base::problem::Problem;
use crate::base::table::mebibytes;
use crate::cluster::backup::{self, About, Destination, Sum};
use crate::cluster::etcd::saved::{self, Outgoing};
use crate::cluster::etcd::state::State;
use crate::config::Cluster;
use crate::host::files::DesiredFile;
use crate::ssh::{self, ErrorKind, User};
use crate::steps::etcd_members::{Members, survey_control_planes_and_etcd};
use crate::steps::project::Project;
use crate::steps::state::ClusterState;

/// Among the versions of a backup that an upgrade has saved: its target.
pub(crate) const UPGRADE_TO: &str = "upgrade_to";
pub(super) const NO_MEMBER: &str = "no etcd member answers";
const BUFFER: usize = 256 << 10;

#[derive(Debug, Serialize)]
pub(crate) struct Written {
    pub path: String,
    pub bytes: u64,
    pub encrypted: bool,
    /// The files of the private keys that open it, or else the public keys.
    pub opens_with: Vec<String>,
    /// The host whose member gave the snapshot.
    pub host: String,
    /// Without a quorum, that member may lack the last writes.
    pub quorum: bool,
    #[serde(flatten)]
    pub about: About,
}

/// Who can open a backup. With no keys, it is plain.
#[derive(Default)]
pub(crate) struct Recipients {
    keys: Vec<String>,
    pub names: Vec<String>,
}

impl Recipients {
    /// Those that are `given`, or else the file's, or else the operator's SSH keys.
    pub(crate) fn choose(
        cluster: &Cluster,
        given: &[String],
        plain: bool,
    ) -> Result<Self, Problem> {
        let keys = match given {
            _ if plain => return Ok(Self::default()),
            [] => &cluster.etcd.backup.recipients,
            given => given,
        };
        let own = cluster.age_ssh_keys();
        let mut keys = keys.to_vec();
        if keys.is_empty() {
            keys.extend(own.iter().map(|(_, key)| key.clone()));
        }
        if keys.is_empty() {
            return Err(Problem::at(
                &cluster.location("etcd.backup.recipients"),
                "there is no key to encrypt a backup to: no recipients, and no file with a private Ed25519 or RSA key for SSH",
            )
            .help("list a public key in etcd.backup.recipients; or add --plain, to write the cluster's keys in the clear"));
        }
        let name = |key: &String| match own.iter().find(|(_, own)| key.starts_with(own)) {
            Some((file, _)) => file.display().to_string(),
            None => format!("the private key of {key}"),
        };
        let names = keys.iter().map(name).collect();
        Ok(Self { keys, names })
    }

    pub(crate) fn destination(&self, path: &Path, replace: bool) -> Result<Destination, Problem> {
        Destination::create(path, &self.keys, replace)
    }
}

/// Streams a new snapshot from `host` into a backup, and fills in its revision.
async fn fetch(
    host: &ssh::Host,
    about: &mut About,
    files: &[DesiredFile],
    mut out: impl AsyncWrite + Unpin,
) -> Result<(), Failure> {
    let (sent, received) = tokio::io::duplex(BUFFER);
    let writing = async move {
        let (mut received, mut line) = (BufReader::new(received), String::new());
        (&mut received).take(4096).read_line(&mut line).await?;
        let Outgoing {
            size,
            sha256,
            revision,
        } = Outgoing::parse(&line)
            .ok_or_else(|| std::io::Error::other("the host sent no snapshot"))?;
        about.revision = revision;
        backup::write(&mut out, about, files, &Sum { size, sha256 }, received).await
    };
    let script = saved::export();
    let (streamed, written) = tokio::join!(
        host.stream(&User::Root, &script, tokio::io::empty(), sent),
        writing
    );
    // Either end's failure ends the other, so the first cause is picked.
    match streamed {
        Ok(output) => drop(output.checked(&format!("taking a snapshot on {}", host.name()))?),
        Err(error) if error.kind == ErrorKind::Local && written.is_err() => {}
        Err(error) => return Err(error.into()),
    }
    written.map_err(|error| failure!("cannot write the backup: {error}"))
}

pub(crate) async fn save(
    project: &Arc<Project>,
    destination: Destination,
    recipients: &Recipients,
    upgrade_to: Option<String>,
) -> Result<Written, Failure> {
    let hosts = survey_control_planes_and_etcd(project)
        .await
        .all_matched()?;
    let members = Members::find(project, &hosts)?;
    let recorded = ClusterState::recorded(project, &hosts.surveys)?;
    let mut files = recorded.trust.files(true)?;
    files.push(recorded.membership.file());

    let states = members.states().await;
    let answers = members.hosts.iter().zip(&states);
    let answers = answers.filter_map(|((name, host), state)| {
        Some((name, host.as_ref().ok()?, state.as_ref().ok()?))
    });
    let fitness = |state: &State| (state.has_quorum(), state.revision, state.leads());
    let Some((name, host, state)) = answers.max_by_key(|(.., state)| fitness(state)) else {
        let help = format!(
            "`provision etcd status` shows why; scheduled backups are in {} on the hosts",
            project.cluster.etcd.backup.folder
        );
        return Err(Failure::new(NO_MEMBER).with_help(help));
    };

    let kubernetes = recorded.membership.settings.get("kubernetes.version");
    let kubernetes = kubernetes.cloned().unwrap_or_default();
    let versions = [
        ("provision", env!("CARGO_PKG_VERSION").to_owned()),
        ("kubernetes", kubernetes),
        ("etcd", state.version.clone()),
    ];
    let mut about = About {
        cluster: project.cluster.name.clone(),
        cluster_id: recorded.membership.cluster_id.clone(),
        created: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        versions: versions
            .into_iter()
            .chain(upgrade_to.map(|version| (UPGRADE_TO, version)))
            .map(|(of, version)| (of.to_owned(), version))
            .collect(),
        revision: state.revision,
    };
    let path = destination.path.display().to_string();
    fetch(host, &mut about, &files, destination.writer().await?).await?;
    let bytes = destination.finish()?;

    // The backup is good even if `status` never hears of it.
    let reachable = members.reachable();
    join_all(reachable.map(|(_, host)| saved::note_backup(host))).await;
    Ok(Written {
        path,
        bytes,
        encrypted: !recipients.keys.is_empty(),
        opens_with: recipients.names.clone(),
        host: name.clone(),
        quorum: state.has_quorum(),
        about,
    })
}

impl fmt::Display for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Wrote {} ({}).", self.path, mebibytes(self.bytes))?;
        writeln!(
            f,
            "It holds {} at revision {}, verified, from {}.",
            self.about.cluster, self.about.revision, self.host
        )?;
        if !self.quorum {
            writeln!(f, "etcd has no quorum, so the last writes may be missing.")?;
        }
        match self.encrypted {
            true => write!(
                f,
                "It is encrypted with age. Keep a key that opens it:\n  {}",
                self.opens_with.join("\n  ")
            ),
            false => {
                f.write_str("It is NOT encrypted, and holds the cluster's keys and every Secret.")
            }
        }
    }
}
