//! `certs check`, `renew` and `rotate-ca`.

pub(crate) mod check;
mod pass;
pub(crate) mod rotate;

use std::sync::Arc;

use crate::base::graph::Graph;
use crate::base::problem::Problems;
use crate::cluster::pki::Leaves;
use crate::steps::builder::Builder;
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};

/// Renews `forced` and whatever is due. It needs neither the API nor etcd to be up.
pub(crate) fn renew(
    project: &Arc<Project>,
    forced: Leaves,
    options: Options,
) -> Result<Graph, Problems> {
    let mut b = Builder::new(Run::new(project, options)?);
    pass::add_preflight(&mut b, move |_, state| {
        state.only_certificates = Some(forced);
        Ok(())
    });
    pass::add(&mut b, pass::First::Kubelets);
    Ok(b.graph)
}
