//! `upgrade`: move the cluster to the file's release, or list what it can move to.

use std::time::Duration;

use clap::Args;

use super::flags::{self, Login, Running, Source};
use super::run::Job;
use super::session::Session;
use super::{Error, Exit};
use crate::commands::{updates, upgrade};
use crate::steps::upgrade::Request;

#[derive(Debug, Args)]
#[command(after_help = "\
Set kubernetes.version first. Killed at any point, the same command resumes.

Examples:
  provision upgrade --list                 See the updates that are available
  provision upgrade --check                See every step, and change nothing
  provision upgrade --control-plane-only   Leave the workers for later
  provision upgrade -l worker1             Then try one worker
  provision upgrade cluster.yaml --yes     Move everything that is left")]
pub(crate) struct Upgrade {
    #[command(flatten)]
    source: Source,
    /// Show the updates that are available; changes nothing
    #[arg(long, conflicts_with_all = ["check", "control_plane_only", "limit", "keep_certificates", "allow_removed_apis", "drain_timeout"])]
    list: bool,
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
    /// The limit of each drain [default: --timeout]
    #[arg(long, value_name = "TIME", value_parser = flags::timeout)]
    drain_timeout: Option<Duration>,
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
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let request = Request {
            control_plane_only: self.control_plane_only,
            keep_certificates: self.keep_certificates,
            allow_removed_apis: self.allow_removed_apis,
            drain_limit: self.drain_timeout.unwrap_or(self.running.timeout),
        };
        let build = |options| upgrade::graph(&project, options, &request);
        let job = Job {
            limit: self.limit.clone(),
            destructive: true,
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
