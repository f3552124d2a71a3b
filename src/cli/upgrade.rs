//! `upgrade`: what the cluster can move to.

use clap::Args;

use super::flags::{Login, Source};
use super::session::Session;
use super::{Error, Exit};
use crate::event::Failure;
use crate::workflow::updates;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  provision upgrade cluster.yaml --list
  provision upgrade --list --output json")]
pub struct Upgrade {
    #[command(flatten)]
    source: Source,
    /// Show the updates that are available; changes nothing
    #[arg(long, required = true)]
    list: bool,
    #[command(flatten)]
    login: Login,
}

impl Upgrade {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        self.list(session).await
    }

    async fn list(&self, session: &mut Session) -> Result<Exit, Error> {
        session.any_version = true;
        let project = session.load_for_hosts(&self.source, &self.login)?;
        let updates = session
            .unless_interrupted(updates::observe(&project))
            .await??;
        let fields = serde_json::to_value(&updates)
            .map_err(|error| Failure::new(format!("cannot encode the updates: {error}")))?;
        session.print("updates", &updates.to_string(), fields)?;
        Ok(Exit::Done)
    }
}
