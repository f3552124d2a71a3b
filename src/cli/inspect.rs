//! `status` and `kubeconfig`: they ask the hosts, and change nothing.

use clap::Args;

use super::flags::{Login, Source};
use super::session::Session;
use super::{Error, Exit};
use crate::event::Failure;
use crate::workflow::{kubeconfig, status};

#[derive(Debug, Args)]
#[command(after_help = "\
The exit status is 0 if the cluster is healthy, and 1 if not.

Examples:
  provision status cluster.yaml
  provision status --output json")]
pub struct Status {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    login: Login,
}

impl Status {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.any_version = true;
        let project = session.load_for_hosts(&self.source, &self.login)?;
        let status = session
            .unless_interrupted(status::observe(&project))
            .await?;
        let fields = serde_json::to_value(&status)
            .map_err(|error| Failure::new(format!("cannot encode the status: {error}")))?;
        session.print("status", &status.to_string(), fields)?;
        Ok(if status.healthy {
            Exit::Done
        } else {
            Exit::Failed
        })
    }
}

#[derive(Debug, Args)]
#[command(after_help = "\
The output holds an administrator's key: keep it private.

Examples:
  (umask 077; provision kubeconfig > admin.conf)
  provision kubeconfig --server https://api.example.org:6443")]
pub struct Kubeconfig {
    #[command(flatten)]
    source: Source,
    /// The API address to put in the kubeconfig
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    #[command(flatten)]
    login: Login,
}

impl Kubeconfig {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let project = session.load_for_hosts(&self.source, &self.login)?;
        let issuing = kubeconfig::issue(&project, self.server.clone());
        let text = session.unless_interrupted(issuing).await??;
        session.print_document("kubeconfig", &text)?;
        Ok(Exit::Done)
    }
}
