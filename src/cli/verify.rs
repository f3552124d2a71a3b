//! `verify`.

use std::time::Duration;

use clap::Args;

use super::flags::{self, Login, Running, Source};
use super::run::Job;
use super::session::Session;
use super::{Error, Exit};
use crate::commands::verify;

#[derive(Debug, Args)]
#[command(after_help = "\
On each node a pod starts, resolves a Service's name, reaches a pod on another
node, and is deleted. The exit status is 0 if all of that worked, and 1 if not.

Examples:
  provision verify cluster.yaml
  provision verify -l worker3 --output json")]
pub(crate) struct Verify {
    #[command(flatten)]
    source: Source,
    /// Check only the nodes that match
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
    /// How many hosts to work on at once [default: 100]
    #[arg(short, long, value_name = "N", value_parser = flags::forks)]
    forks: Option<usize>,
    /// The limit of each wait for a pod
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = flags::timeout)]
    timeout: Duration,
    #[command(flatten)]
    login: Login,
}

impl Verify {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.installs_nothing = true;
        // There is no plan to confirm.
        session.global.yes = true;
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let build = |options| verify::graph(&project, options);
        let nodes = (self.limit.as_ref()).map_or("every node", |_| "the nodes that match");
        let flags = Running {
            diff: false,
            forks: self.forks,
            timeout: self.timeout,
        };
        let job = Job {
            limit: self.limit.clone(),
            advice: Some(format!("Pods work on {nodes}.")),
            ..Job::new(&flags, &build)
        };
        job.apply(session).await
    }
}
