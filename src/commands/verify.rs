//! `verify`: show with a real pod on each node that the cluster works.

use std::sync::Arc;

use crate::base::event::Failure;
use crate::base::graph::{Graph, Step};
use crate::base::problem::{Problem, Problems};
use crate::config::Machine;
use crate::steps::builder::{Builder, On, apply_only};
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};
use crate::steps::state::ClusterState;
use crate::steps::verify::{Trigger, Verifier};
use crate::steps::{checks, etcd_quorum};

pub(crate) fn graph(project: &Arc<Project>, options: Options) -> Result<Graph, Problems> {
    let run = Arc::new(Run::new(project, options)?);
    let is_tried = |host: &Machine| host.is_node() && run.selects(&host.inventory_name);
    if !project.cluster.machines.iter().any(is_tried) {
        return Err(Problem::new("--limit matches no host that runs pods").into());
    }
    let mut steps = Builder::new(run.clone());
    let survey = checks::add_surveys(&mut steps, On::ALL);
    let check = |run: Arc<Run>, step| async move { check(&run, &step).await };
    let preflight = steps.before_preflight("preflight", check, [survey.ended()]);
    steps.on_cluster("members", apply_only(etcd_quorum::members), [preflight]);
    let work = Verifier::work(Trigger::Request);
    steps.on_hosts("verify", On::those(&is_tried), work, [survey, preflight]);
    Ok(steps.graph)
}

/// A node on which no pod will be tried is a fault, so that success speaks for all.
async fn check(run: &Run, step: &Step) -> Result<(), Failure> {
    let (project, surveys) = (&run.project, run.surveys()?);
    let state = ClusterState::recorded(project, surveys)?;
    state.api.any_ready().await.map_err(|why| {
        failure!("no API server is ready: {why}").with_help("`provision status` shows what is down")
    })?;
    let stays = |name: &str| !state.membership.removed.contains(name);
    for machine in &project.cluster.machines {
        let name = machine.name.as_str();
        let is_due = machine.is_node() && run.selects(&machine.inventory_name) && stays(name);
        let is_node = (state.present.get(name)).is_some_and(|host| host.record.is_node());
        if is_due && surveys.contains_key(name) && !is_node {
            let failure = Failure::new("it is not installed as a node of this cluster");
            (step.on_host(&machine.inventory_name))
                .fault(failure.with_help("`provision apply` joins it"));
        }
    }
    for member in state
        .membership
        .nodes()
        .filter(|_| run.options.limit.is_none())
    {
        let name = &member.name;
        if stays(name) && !project.machine(name).is_some_and(|host| host.is_node()) {
            let failure = failure!("{name} is a node, but not in the inventory");
            step.fault(failure.with_help(format!(
                "list it again, or run `provision node remove {name}`"
            )));
        }
    }
    run.state.get_or_init(|| Arc::new(state));
    Ok(())
}
