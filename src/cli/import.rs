//! `import kubespray`.

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand, ValueHint};
use serde_json::{Value, json};

use super::flags::{HostFlags, Vault};
use super::kubespray::{self, Imported};
use super::offline::validate;
use super::session::Session;
use super::{Error, Exit};
use crate::base::problem::Problem;
use crate::steps::project::Project;

const EXAMPLES: &str = "\
Your files are not changed, and no host is contacted. A cluster that Kubespray
built is not adopted: the new file builds a new cluster.

Examples:
  provision import kubespray inventory/prod/hosts.yaml --out prod
  provision import kubespray inventory/prod --out prod -e @hardening.yaml";

#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub(crate) enum Import {
    /// Turn a Kubespray inventory and its variables into a cluster.yaml
    Kubespray(Kubespray),
}

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Kubespray {
    /// The inventory's file, or its folder
    #[arg(value_hint = ValueHint::AnyPath)]
    inventory: PathBuf,
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = ".", value_hint = ValueHint::DirPath)]
    out: PathBuf,
    /// Replace the files of an earlier import
    #[arg(long)]
    force: bool,
    /// What you gave Kubespray with -e
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
    /// The cluster's name, in place of cluster_name
    #[arg(long)]
    name: Option<String>,
    /// The version, in place of kube_version
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<String>,
    /// The bundle's folder or archive
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    vault: Vault,
}

impl Import {
    pub(super) fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let Self::Kubespray(flags) = self;
        let hosts = HostFlags {
            extra_vars: flags.extra_vars.clone(),
            vault: flags.vault.clone(),
            ..HostFlags::default()
        };
        let overrides = session.overrides(&hosts, None, Some(&flags.out))?;
        let request = kubespray::Request {
            inventory: flags.inventory.clone(),
            out: flags.out.clone(),
            overwrite: flags.force || session.global.yes,
            name: flags.name.clone(),
            version: flags.kubernetes.clone(),
            bundle: flags.bundle.clone(),
        };
        let done = kubespray::import(&request, &overrides)?;
        session.warn(&done.warnings);
        let refusals = refusals(&done)?;
        let problems = Vec::from_iter(done.problems.iter().chain(&refusals));

        let files = Vec::from_iter(done.files.iter().map(|file| file.display().to_string()));
        let mut text = format!("{}Wrote {}.\n", done.report.text(), files.join(", "));
        if !problems.is_empty() {
            text += "\nMend these before the first run:\n";
        }
        for problem in &problems {
            text += &format!("  {}\n", problem.to_string().replace('\n', "\n  "));
        }
        let file = done.cluster_file.display().to_string();
        let file = shlex::try_quote(&file).unwrap_or_default();
        text += "\nThe file builds a new cluster: one that Kubespray built is not adopted.\n";
        text +=
            &format!("Read it over, then:\n  provision validate {file}\n  provision plan {file}");

        let mut fields = done.report.json();
        fields.insert("files".into(), files.into());
        fields.insert("valid".into(), refusals.is_empty().into());
        fields.insert(
            "problems".into(),
            problems.into_iter().map(as_json).collect(),
        );
        session.print("imported", &text, fields.into())?;
        Ok(Exit::Done)
    }
}

/// What `validate` has against the result.
fn refusals(done: &Imported) -> Result<Vec<Problem>, Error> {
    let project = Project::load(&done.cluster_file, &done.overrides).map_err(Error::from);
    match project.and_then(|project| validate(&Arc::new(project))) {
        Ok(()) => Ok(Vec::new()),
        Err(Error::Input(problems)) => Ok(problems.0),
        Err(other) => Err(other),
    }
}

fn as_json(problem: &Problem) -> Value {
    json!({
        "file": problem.location.as_ref().map(|at| at.file.display().to_string()),
        "line": problem.location.as_ref().map(|at| at.line),
        "message": problem.message,
        "help": problem.help,
    })
}
