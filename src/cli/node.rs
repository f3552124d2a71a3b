//! `node add`, `remove`, `replace`, `reboot` and `patch`.

use std::path::Path;

use clap::{Args, Subcommand};

use super::drain::{DrainFlags, OptionalDrain};
use super::flags::DEFAULT_FILE;
use super::run::{Changing, Job};
use super::session::Session;
use super::{Error, Exit};
use crate::base::problem::Problem;
use crate::cluster::drain::Policy;
use crate::commands::node;
use crate::steps::membership_change::{Request, Verb};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  provision node add worker4              Join a host of the inventory
  provision node remove cp1 --check       See what removing it takes
  provision node replace prod.yaml cp2    Rebuild a wiped host
  provision node reboot kube_node --yes   Reboot the workers, one at a time
  provision node patch all --check        See the packages to update")]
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
    /// Rebuild hosts that are wiped, dead or at a new address
    Replace(Draining),
    /// Drain and reboot hosts or groups, one host at a time
    Reboot(Servicing),
    /// Update the operating system of hosts or groups, one host at a time
    Patch(Servicing),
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
    #[command(flatten)]
    drain: DrainFlags,
}

#[derive(Debug, Args)]
struct Servicing {
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    drain: OptionalDrain,
}

impl Draining {
    fn policy(&self) -> Policy {
        self.drain.policy(&self.shared.flags.running)
    }
}

impl Servicing {
    fn policy(&self) -> Policy {
        self.drain.policy(&self.shared.flags.running)
    }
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
        let (verb, shared, drain) = match &self.action {
            Action::Add(shared) => (Verb::Add, shared, Policy::default()),
            Action::Remove(args) => (Verb::Remove, &args.shared, args.policy()),
            Action::Replace(args) => (Verb::Replace, &args.shared, args.policy()),
            Action::Reboot(args) => (Verb::Reboot, &args.shared, args.policy()),
            Action::Patch(args) => (Verb::Patch, &args.shared, args.policy()),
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
        let request = Request { verb, names, drain };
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
