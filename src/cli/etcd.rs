//! `etcd status`, `defrag`, `backup` and `restore`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand, ValueHint};

use super::backup_first::BackupFirst;
use super::flags::{Login, Source};
use super::run::{Changing, Job};
use super::session::Session;
use super::{Error, Exit};
use crate::commands::{etcd_defrag, etcd_status, restore};
use crate::steps::backup::find::Found;
use crate::steps::backup::take::{self, Recipients};

#[derive(Debug, Subcommand)]
#[command(after_help = "\
Examples:
  provision etcd status
  provision etcd backup --out demo.tar.age
  provision etcd restore --from demo.tar.age")]
pub(crate) enum Etcd {
    /// Show each member's health and size, the leader and the last backup
    Status(Status),
    /// Give free space back to the disk, one member at a time
    Defrag(Defrag),
    /// Save a snapshot and the cluster's keys in one file
    Backup(Backup),
    /// Replace the cluster's data with a backup's
    Restore(Restore),
}

#[derive(Debug, Args)]
#[command(after_help = "\
The exit status is 0 if every member is healthy, and 1 if not.

Examples:
  provision etcd status cluster.yaml
  provision etcd status --output json")]
pub(crate) struct Status {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    login: Login,
}

#[derive(Debug, Args)]
#[command(after_help = "\
The leader goes last, and all members must be healthy before each one. An etcd
that is full is compacted first, and its alarm cleared afterwards.

Examples:
  provision etcd defrag --check   See how much each member would shrink
  provision etcd defrag")]
pub(crate) struct Defrag {
    #[command(flatten)]
    shared: Changing,
}

#[derive(Debug, Args)]
#[command(after_help = "\
The file holds the cluster's keys and every Secret. It is encrypted with age, to
etcd.backup.recipients or else to your SSH key.

Examples:
  provision etcd backup --out demo.tar.age
  provision etcd backup --out demo.tar.age --recipient age1...")]
pub(crate) struct Backup {
    #[command(flatten)]
    source: Source,
    /// The file to write
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    out: PathBuf,
    /// Encrypt to this public age or SSH key instead; repeatable
    #[arg(long, value_name = "KEY")]
    recipient: Vec<String>,
    /// Do not encrypt
    #[arg(long, conflicts_with = "recipient")]
    plain: bool,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    login: Login,
}

#[derive(Debug, Args)]
#[command(after_help = "\
Works on a running cluster, after etcd has lost its quorum, and onto blank
hosts. Old data is moved aside. If it is interrupted, run it again.

Examples:
  provision etcd restore --from demo.tar.age --check
  provision etcd restore --from s3://backups/prod --identity key.txt
  provision etcd restore --from demo.tar.age --without node2,node3")]
pub(crate) struct Restore {
    /// A backup's file; or s3://BUCKET/PREFIX, for the newest there
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    from: PathBuf,
    /// Decrypt with the key in this file, not your SSH key
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    identity: Option<PathBuf>,
    /// Members that are switched off for good and out of the inventory
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    without: Vec<String>,
    #[command(flatten)]
    first: BackupFirst,
    #[command(flatten)]
    shared: Changing,
}

impl Etcd {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.installs_nothing = !matches!(self, Self::Restore(_));
        match self {
            Self::Status(Status { source, login }) => {
                let project = session.load_for_hosts(source, login).await?;
                let status = etcd_status::observe(&project);
                let status = session.interrupts.unless_interrupted(status).await??;
                session.print_result("etcd", &status)?;
                Ok(Exit::of(status.healthy))
            }
            Self::Defrag(Defrag { shared }) => {
                let project = shared.load(session).await?;
                let build = |options| Ok(etcd_defrag::graph(&project, options));
                Job::new(&shared.running, &build)
                    .check_or_apply(session)
                    .await
            }
            Self::Backup(command) => {
                let project = session
                    .load_for_hosts(&command.source, &command.login)
                    .await?;
                let recipients =
                    Recipients::choose(&project.cluster, &command.recipient, command.plain)?;
                let destination = recipients.destination(&command.out, command.force)?;
                let written = take::save(&project, destination, &recipients, None);
                let written = session.interrupts.unless_interrupted(written).await??;
                session.print_result("backup", &written)?;
                Ok(Exit::Done)
            }
            Self::Restore(Restore {
                from,
                identity,
                without,
                first,
                shared,
            }) => {
                let project = shared.load(session).await?;
                let found = Found::named(&project, from);
                let found = session.interrupts.unless_interrupted(found).await??;
                let backup = found.verify(&project, identity.as_ref());
                let backup = Arc::new(session.interrupts.unless_interrupted(backup).await??);
                let first = first.of(&project, "restore")?;
                let build =
                    |options| restore::graph(&project, &backup, without, first.clone(), options);
                let job = Job {
                    destructive: true,
                    ..Job::new(&shared.running, &build)
                };
                job.check_or_apply(session).await
            }
        }
    }
}
