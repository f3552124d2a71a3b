//! `upgrade`: move the cluster to the file's release, or list what it can move to.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, ValueHint};

use super::backup_first::{self, BackupFirst};
use super::drain::OptionalDrain;
use super::flags::{Login, Running, Source};
use super::run::Job;
use super::session::Session;
use super::{Error, Exit};
use crate::base::problem::Problem;
use crate::commands::{rollback, updates, upgrade};
use crate::config::values;
use crate::host::membership::Membership;
use crate::steps::backup::find::Found;
use crate::steps::upgrade::Request;
use crate::steps::upgrade::rollback::Rollback;

#[derive(Debug, Args)]
#[command(after_help = "\
Set kubernetes.version first. Killed at any point, the same command resumes.

Examples:
  provision upgrade --list                 See the updates that are available
  provision upgrade --check                See every step, and change nothing
  provision upgrade --control-plane-only   Leave the workers for later
  provision upgrade -l worker1             Then try one worker
  provision upgrade cluster.yaml --yes     Move everything that is left
  provision upgrade --rollback --check     See what going back would lose")]
pub(crate) struct Upgrade {
    #[command(flatten)]
    source: Source,
    /// Show the updates that are available; changes nothing
    #[arg(long, conflicts_with_all = ["check", "control_plane_only", "limit", "keep_certificates", "allow_removed_apis", "drain_timeout", "ignore_pdb", "no_drain"])]
    list: bool,
    /// Go back to the release and the data from before the last upgrade
    #[arg(long, conflicts_with_all = ["list", "control_plane_only", "limit", "keep_certificates", "allow_removed_apis", "drain_timeout", "ignore_pdb", "no_drain"])]
    rollback: bool,
    /// With --rollback: the backup to go back to
    #[arg(long, value_name = "PATH", requires = "rollback", value_hint = ValueHint::FilePath)]
    from: Option<PathBuf>,
    /// With --rollback: the key that opens it
    #[arg(long, value_name = "PATH", requires = "rollback", value_hint = ValueHint::FilePath)]
    identity: Option<PathBuf>,
    /// Only show the plan
    #[arg(short = 'C', long)]
    check: bool,
    /// Leave the workers as they are
    #[arg(long)]
    control_plane_only: bool,
    /// Move only the hosts that match
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
    /// Renew only the certificates that are due
    #[arg(long)]
    keep_certificates: bool,
    /// Go on although clients have called APIs that the release removes
    #[arg(long)]
    allow_removed_apis: bool,
    #[command(flatten)]
    drain: OptionalDrain,
    #[command(flatten)]
    first: BackupFirst,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    login: Login,
}

impl Upgrade {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        if self.list {
            return self.list(session).await;
        }
        session.plan_if(self.check);
        if self.rollback {
            return self.roll_back(session).await;
        }
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let request = Request {
            backup: self.first.of(&project, "upgrade")?,
            control_plane_only: self.control_plane_only,
            keep_certificates: self.keep_certificates,
            allow_removed_apis: self.allow_removed_apis,
            drain: self.drain.policy(&self.running),
        };
        let build = |options| upgrade::graph(&project, options, &request);
        let job = Job {
            limit: self.limit.clone(),
            destructive: true,
            ..Job::new(&self.running, &build)
        };
        job.check_or_apply(session).await
    }

    async fn roll_back(&self, session: &mut Session) -> Result<Exit, Error> {
        session.any_version = true;
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let finding = async {
            match &self.from {
                Some(from) => Found::named(&project, from).await,
                None => Found::before_upgrade(&project, &backup_first::folder(&project)?).await,
            }
        };
        let found = session.interrupts.unless_interrupted(finding).await??;
        let backup = found.verify(&project, self.identity.as_ref());
        let backup = Arc::new(session.interrupts.unless_interrupted(backup).await??);
        let bare = || {
            Problem::new("a bare snapshot has no keys, and names no release")
                .help("name a whole backup")
        };
        let saved = Membership::read(&backup.files)?.ok_or_else(bare)?;
        let version = saved.settings.get("kubernetes.version").ok_or_else(bare)?;

        let found_for = self
            .from
            .is_none()
            .then(|| project.cluster.kubernetes.version.clone());
        let project = session.reload_at(&self.source, &self.login, values::version(version)?)?;
        let request = Rollback {
            backup,
            saved: saved.clone(),
            found_for,
            first: self.first.of(&project, "rollback")?,
        };
        let build = |options| rollback::graph(&project, request.clone(), options);
        let job = Job {
            destructive: true,
            advice: Some(format!(
                "The cluster runs Kubernetes {version}. Let kubernetes.version say so too."
            )),
            ..Job::new(&self.running, &build)
        };
        job.check_or_apply(session).await
    }

    async fn list(&self, session: &mut Session) -> Result<Exit, Error> {
        session.any_version = true;
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let updates = updates::observe(&project);
        let updates = session.interrupts.unless_interrupted(updates).await??;
        session.print_result("updates", &updates)?;
        Ok(Exit::Done)
    }
}
