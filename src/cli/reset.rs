//! `reset`.

use clap::Args;

use super::flags::{Login, Running, Source};
use super::run::Job;
use super::session::Session;
use super::{Error, Exit};
use crate::base::event::Mode;
use crate::commands::reset;
use crate::steps::run::Options;

#[derive(Debug, Args)]
#[command(after_help = "\
Destroys the cluster with all its data and keys. Your own files, firewall rules
and backups stay.

Examples:
  provision reset --check           See what would be removed
  provision reset cluster.yaml -y   Remove it without being asked")]
pub(crate) struct Reset {
    #[command(flatten)]
    source: Source,
    /// Only show the plan
    #[arg(short = 'C', long)]
    check: bool,
    /// Taken only to be refused with a reason.
    #[arg(short, long, hide = true)]
    limit: Option<String>,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    login: Login,
}

impl Reset {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.mode = if self.check { Mode::Plan } else { Mode::Apply };
        session.installs_nothing = true;
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let build = |mode| {
            reset::graph(
                &project,
                Options {
                    mode,
                    limit: self.limit.clone(),
                    timeout: self.running.timeout,
                },
            )
        };
        let job = Job {
            build: &build,
            flags: &self.running,
            destructive: true,
            advice: None,
        };
        job.check_or_apply(session, self.check).await
    }
}
