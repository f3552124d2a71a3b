//! The flags of the commands that drain nodes.

use std::time::Duration;

use clap::Args;

use super::flags::{self, Running};
use crate::cluster::drain::Policy;

#[derive(Debug, Args)]
pub(crate) struct DrainFlags {
    /// The limit of each drain [default: --timeout]
    #[arg(long, value_name = "TIME", value_parser = flags::timeout)]
    drain_timeout: Option<Duration>,
    /// Delete the pods of this PodDisruptionBudget (NAMESPACE/NAME); repeatable
    #[arg(long, value_name = "PDB", value_parser = pdb)]
    ignore_pdb: Vec<String>,
}

/// For a command after which the node goes on serving.
#[derive(Debug, Args)]
pub(crate) struct OptionalDrain {
    #[command(flatten)]
    flags: DrainFlags,
    /// Cordon each node, and leave its pods on it
    #[arg(long, conflicts_with_all = ["drain_timeout", "ignore_pdb"])]
    no_drain: bool,
}

fn pdb(text: &str) -> Result<String, &'static str> {
    let parts = Vec::from_iter(text.split('/'));
    match parts.len() == 2 && !parts.contains(&"") {
        true => Ok(text.to_owned()),
        false => Err("give a namespace and a name, such as default/web"),
    }
}

impl DrainFlags {
    pub(crate) fn policy(&self, running: &Running) -> Policy {
        Policy {
            limit: self.drain_timeout.unwrap_or(running.timeout),
            ignored_pdbs: self.ignore_pdb.iter().cloned().collect(),
            keeps_pods: false,
        }
    }
}

impl OptionalDrain {
    pub(crate) fn policy(&self, running: &Running) -> Policy {
        Policy {
            keeps_pods: self.no_drain,
            ..self.flags.policy(running)
        }
    }
}
