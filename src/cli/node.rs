//! `node add`, `remove`, `replace` and `reboot`.

use std::path::Path;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::flags::{self, DEFAULT_FILE};
use super::run::{Changing, Job};
use super::session::Session;
use super::{Error, Exit};
use crate::base::problem::Problem;
use crate::commands::node;
use crate::steps::membership_change::{Request, Verb};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  provision node add worker4              Join a host of the inventory
  provision node remove cp1 --check       See what removing it takes
  provision node replace prod.yaml cp2    Rebuild a wiped host
  provision node reboot kube_node --yes   Reboot the workers, one at a time")]
pub(crate) struct Node {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Join hosts of the inventory, also ones that were removed
    Add(Shared),
    /// Drain hosts, take them out of the cluster and clean them
    Remove(Draining),
    /// Rebuild wiped or dead hosts under the same names
    Replace(Draining),
    /// Drain and reboot hosts or groups, one host at a time
    Reboot(Draining),
}

#[derive(Debug, Args)]
struct Shared {
    #[command(flatten)]
    flags: Changing,
    /// The hosts; FILE may be left out
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

#[derive(Debug, Args)]
struct Draining {
    #[command(flatten)]
    shared: Shared,
    /// The limit of each drain [default: --timeout]
    #[arg(long, value_name = "TIME", value_parser = flags::timeout)]
    drain_timeout: Option<Duration>,
}

/// Whether the first word is a host. Its name may have dots, but no slash.
fn is_name(word: &Path) -> bool {
    let ending = word.extension().and_then(|ending| ending.to_str());
    !(word.is_file()
        || word.to_string_lossy().contains('/')
        || matches!(ending, Some("yaml" | "yml" | "json")))
}

impl Node {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let (verb, shared, drain_timeout) = match &self.action {
            Action::Add(shared) => (Verb::Add, shared, None),
            Action::Remove(args) => (Verb::Remove, &args.shared, args.drain_timeout),
            Action::Replace(args) => (Verb::Replace, &args.shared, args.drain_timeout),
            Action::Reboot(args) => (Verb::Reboot, &args.shared, args.drain_timeout),
        };
        session.plan_if(shared.flags.check);
        session.installs_nothing = verb == Verb::Remove;
        let (mut source, mut names) = (shared.flags.source.clone(), shared.names.clone());
        if is_name(&source.file) {
            let name = std::mem::replace(&mut source.file, DEFAULT_FILE.into());
            names.insert(0, name.to_string_lossy().into_owned());
        }
        if names.is_empty() {
            let problem = Problem::new("no host is named");
            return Err(problem.help("give one or more names after the file").into());
        }
        let project = session.load_for_hosts(&source, &shared.flags.login).await?;
        let request = Request {
            verb,
            names,
            drain_limit: drain_timeout.unwrap_or(shared.flags.running.timeout),
        };
        let build = |options| node::graph(&project, options, &request);
        let listed = request.names.iter().any(|name| {
            let mut machines = project.cluster.machines.iter();
            machines.any(|machine| machine.name.as_str().eq_ignore_ascii_case(name))
        });
        let advice =
            "A removed host stays out until `provision node add`, and can now leave the inventory.";
        let job = Job {
            destructive: verb != Verb::Add,
            advice: (verb == Verb::Remove && listed).then(|| advice.to_owned()),
            ..Job::new(&shared.flags.running, &build)
        };
        job.check_or_apply(session).await
    }
}
