//! `certs check`, `renew` and `rotate-ca`.

use std::collections::BTreeSet;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};

use super::backup_first::BackupFirst;
use super::flags::{Login, Source};
use super::report::Format;
use super::run::{Changing, Job};
use super::session::Session;
use super::{Error, Exit};
use crate::base::problem::Problem;
use crate::cluster::pki::{Leaf, Part};
use crate::commands::certs::{self, check, rotate};
use crate::steps::backup::automatic::Automatic;

#[derive(Debug, Subcommand)]
#[command(after_help = "\
Examples:
  provision certs check
  provision certs renew
  provision certs rotate-ca --keep-old")]
pub(crate) enum Certs {
    /// List every certificate on every host
    Check(Check),
    /// Issue certificates again, also after they have expired
    Renew(Renew),
    /// Replace the cluster's CAs, with no outage
    RotateCa(RotateCa),
}

#[derive(Debug, Args)]
#[command(after_help = "\
The exit status is 1 if a certificate is due, missing or not the one that its
port serves, or if a member does not answer.

Examples:
  provision certs check cluster.yaml
  provision certs check --output json
  provision certs check --prometheus > certificates.prom")]
pub(crate) struct Check {
    #[command(flatten)]
    source: Source,
    /// Print metrics in Prometheus's text format
    #[arg(long)]
    prometheus: bool,
    #[command(flatten)]
    login: Login,
}

#[derive(Debug, Args)]
#[command(after_help = "\
Goes one host at a time, and changes nothing but certificates. Whatever is due
is renewed too, even if --only does not name it.

Examples:
  provision certs renew
  provision certs renew --only apiserver,admin -l node1")]
pub(crate) struct Renew {
    /// Renew only these, as `certs check` names them
    #[arg(
        long,
        value_name = "NAME",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    #[arg(value_parser = one_of(Leaf::all().collect(), Leaf::name))]
    only: Vec<Leaf>,
    /// Change only the hosts that match
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
    #[command(flatten)]
    shared: Changing,
}

#[derive(Debug, Args)]
#[command(after_help = "\
Trusts both, reissues everything, checks, and then drops the old. If it is
interrupted, run it again. Kubeconfigs from before stop working at the end.
While running pods know only the old CA, it lists them and stops before the
drop, with exit status 1.

Examples:
  provision certs rotate-ca --keep-old   Stop before the old ones are dropped
  provision certs rotate-ca              Do all of it, or the rest
  provision certs rotate-ca --restart-workloads
  provision certs rotate-ca --only etcd")]
pub(crate) struct RotateCa {
    /// Rotate these, not the three CAs and the exposed keys
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = one_of(Part::ALL.into(), Part::name))]
    only: Vec<Part>,
    /// Also rotate the key that signs service account tokens
    #[arg(long)]
    service_account_key: bool,
    /// Also rotate the key that encrypts Secrets
    #[arg(long)]
    secrets_key: bool,
    /// Stop while the old keys are still trusted
    #[arg(long)]
    keep_old: bool,
    /// Roll the workloads whose pods know only the old CA
    #[arg(long)]
    restart_workloads: bool,
    /// Drop the old CA even if running pods know no other
    #[arg(long, conflicts_with = "keep_old")]
    drop_old: bool,
    #[command(flatten)]
    first: BackupFirst,
    #[command(flatten)]
    shared: Changing,
}

fn one_of<T: Copy + Send + Sync + 'static>(
    all: Vec<T>,
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|item| name(*item))).try_map(move |given| {
        let found = all.iter().copied().find(|item| name(*item) == given);
        found.ok_or("it is not known")
    })
}

impl RotateCa {
    fn request(&self, backup: Option<Automatic>) -> rotate::Request {
        let mut parts = BTreeSet::from_iter(self.only.iter().copied());
        parts.extend(self.service_account_key.then_some(Part::ServiceAccount));
        parts.extend(self.secrets_key.then_some(Part::Secrets));
        let names_keys = !parts.is_empty();
        if self.only.is_empty() {
            parts.extend(Part::CAS);
        }
        rotate::Request {
            parts: names_keys.then_some(parts),
            keep_old: self.keep_old,
            backup,
            restart_workloads: self.restart_workloads,
            drop_old: self.drop_old,
        }
    }

    fn advice(&self) -> &'static str {
        match self.keep_old {
            true => {
                "The old keys are still trusted. Restart the workloads that use the API, fetch\n\
                 new kubeconfigs, and then run `provision certs rotate-ca` to drop the old keys."
            }
            false => {
                "The old keys are dropped. If the Kubernetes CA was among them, fetch new\n\
                 kubeconfigs, and restart any pod that was listed. Take a new backup."
            }
        }
    }
}

impl Check {
    async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        if self.prometheus && session.global.output == Format::Json {
            let problem = Problem::new("--prometheus cannot be used with --output json");
            return Err(problem.help("keep one of the two").into());
        }
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let report = check::observe(&project);
        let report = session.interrupts.unless_interrupted(report).await??;
        match self.prometheus {
            true => session.print_document("metrics", &report.metrics())?,
            false => session.print_result("certificates", &report)?,
        }
        Ok(Exit::of(report.healthy))
    }
}

impl Certs {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.installs_nothing = true;
        match self {
            Self::Check(command) => command.run(session).await,
            Self::Renew(Renew {
                only,
                limit,
                shared,
            }) => {
                let project = shared.load(session).await?;
                let is_named = |leaf: &Leaf| only.is_empty() || only.contains(leaf);
                let forced = Leaf::all().filter(is_named).collect();
                let build = |options| certs::renew(&project, forced, options);
                let job = Job {
                    limit: limit.clone(),
                    ..Job::new(&shared.running, &build)
                };
                job.check_or_apply(session).await
            }
            Self::RotateCa(command) => {
                let project = command.shared.load(session).await?;
                let request = command.request(command.first.of(&project, "rotation")?);
                let build = |options| Ok(rotate::graph(&project, request.clone(), options));
                let job = Job {
                    destructive: true,
                    advice: Some(command.advice().to_owned()),
                    ..Job::new(&command.shared.running, &build)
                };
                job.check_or_apply(session).await
            }
        }
    }
}
