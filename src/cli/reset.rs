//! `reset`.

use clap::Args;

use super::run::{Changing, Job};
use super::session::Session;
use super::{Error, Exit};
use crate::commands::reset;

#[derive(Debug, Args)]
#[command(after_help = "\
Destroys the cluster with all its data and keys. Your own files, firewall rules
and backups stay.

Examples:
  provision reset --check           See what would be removed
  provision reset cluster.yaml -y   Remove it without being asked")]
pub(crate) struct Reset {
    #[command(flatten)]
    shared: Changing,
    /// Taken only to be refused with a reason.
    #[arg(short, long, hide = true)]
    limit: Option<String>,
}

impl Reset {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.installs_nothing = true;
        let project = self.shared.load(session).await?;
        let build = |options| reset::graph(&project, options);
        let job = Job {
            limit: self.limit.clone(),
            destructive: true,
            ..Job::new(&self.shared.running, &build)
        };
        job.check_or_apply(session).await
    }
}
