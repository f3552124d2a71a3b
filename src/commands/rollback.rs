//! `upgrade --rollback`: clean the hosts that an upgrade has moved, and restore its backup onto them.
//!
//! Neither etcd, the kubelet nor the runtime can go back in place. The project is loaded at the
//! backup's version.

use std::sync::{Arc, OnceLock};

use super::{apply, reset, restore};
use crate::base::event::Failure;
use crate::base::graph::{Graph, Step};
use crate::base::problem::Problems;
use crate::config::Machine;
use crate::host::clean;
use crate::steps::builder::{Builder, On};
use crate::steps::project::Project;
use crate::steps::project::identity::Surveys;
use crate::steps::run::{Options, Run};
use crate::steps::upgrade::rollback::{self, Rollback};

pub(crate) fn graph(
    project: &Arc<Project>,
    request: Rollback,
    options: Options,
) -> Result<Graph, Problems> {
    let members = request
        .saved
        .members
        .iter()
        .map(|member| member.name.clone());
    let gone = Vec::from_iter(members.filter(|name| project.machine(name).is_none()));
    // Built now, so that a fault in the files is found before a host is cleaned.
    let restore = restore::graph(project, &request.backup, &gone, None, options.clone())?;
    let mut repair = Builder::new(Run::on_all(project, options.clone()));
    apply::add_to(&mut repair, apply::Purpose::Repair)?;
    let repair = repair.graph;

    let (mut b, moved) = (
        Builder::new(Run::on_all(project, options)),
        Arc::new(OnceLock::new()),
    );
    let found = moved.clone();
    let check = |run: Arc<Run>, step: Step| async move {
        let hosts = Box::pin(rollback::check(&run, &step, &request)).await?;
        found.get_or_init(|| hosts);
        Ok(())
    };
    b.before_preflight("check", check, []);
    let run = b.run.clone();
    b.graph.then(move || match moved.get().cloned().flatten() {
        Some(hosts) => clean_then(run, hosts, restore),
        // A killed rollback may have left hosts to join.
        None => repair,
    });
    Ok(b.graph)
}

fn clean_then(run: Arc<Run>, hosts: Surveys, restore: Graph) -> Graph {
    if run.is_plan() {
        return Graph::new();
    }
    let (hosts, mut b) = (Arc::new(hosts), Builder::new(run));
    let has_moved = |machine: &Machine| hosts.contains_key(machine.name.as_str());
    let on_each = |is_record: bool| {
        let hosts = hosts.clone();
        move |run: Arc<Run>, machine: Machine, step: Step| async move {
            let found = hosts.get(machine.name.as_str());
            let host = found
                .ok_or_else(|| Failure::new("the host was not observed"))?
                .host();
            match is_record {
                true => reset::record(host, &step, run.options.mode).await,
                false => clean::host(host, &step, run.options.mode).await,
            }
        }
    };
    let record = b.before_preflight_on("record", On::those(&has_moved), on_each(true), []);
    let recorded = b.barrier("recorded", [record]);
    b.before_preflight_on("clean", On::those(&has_moved), on_each(false), [recorded]);
    b.graph.then(move || restore);
    b.graph
}
