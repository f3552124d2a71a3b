//! `certs check`, `renew` and `rotate-ca`, and the certificate work that `apply` shares with them.

pub mod check;
mod pass;
pub mod rotate;

use std::sync::Arc;

use crate::base::graph::Graph;
use crate::base::problem::Problems;
use crate::cluster::pki::Leaves;
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};

/// Renews `forced` and whatever is due. It needs neither the API nor etcd to be up.
pub fn renew(project: &Arc<Project>, forced: Leaves, options: Options) -> Result<Graph, Problems> {
    let mut graph = Graph::new();
    let run = Run::new(project, options, &mut graph)?;
    run.certs.get_or_init(|| forced);
    let checked = pass::add_look(&mut graph, &run, |_, _| Ok(()));
    pass::add_hosts(&mut graph, &run, checked, pass::First::Kubelets);
    Ok(graph)
}
