//! `verify`: show with a real pod on each node that the cluster works.

use std::sync::Arc;

use crate::base::event::Failure;
use crate::base::graph::{Graph, Step};
use crate::base::problem::{Problem, Problems};
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};
use crate::steps::state::View;
use crate::steps::verify::{Occasion, Verifier};
use crate::steps::{checks, etcd_quorum};

pub fn graph(project: &Arc<Project>, options: Options) -> Result<Graph, Problems> {
    let mut graph = Graph::new();
    let run = Run::new(project, options, &mut graph)?;
    let checking = run.clone();
    let preflight = graph.add(None, "preflight", |step| async move {
        check(&checking, &step).await
    });
    let members = run.on_cluster(&mut graph, "members", etcd_quorum::members);
    graph.needs(members, preflight);
    let (verifier, mut has_nodes) = (Verifier::new(Occasion::Request), false);
    for machine in &project.cluster.machines {
        let survey = checks::add_survey(&mut graph, &run, machine);
        graph.follows(preflight, survey);
        if machine.is_node() && run.selects(&machine.inventory_name) {
            let verify = verifier.add(&mut graph, &run, machine);
            graph.needs(verify, survey);
            graph.needs(verify, preflight);
            has_nodes = true;
        }
    }
    match has_nodes {
        true => Ok(graph),
        false => Err(Problem::new("--limit matches no host that runs pods").into()),
    }
}

/// A node on which no pod will be tried is a fault, so that success speaks for all.
async fn check(run: &Run, step: &Step) -> Result<(), Failure> {
    let (project, surveys) = (&run.project, run.surveys()?);
    let view = View::recorded(project, surveys)?;
    view.api.any_ready().await.map_err(|why| {
        Failure::new(format!("no API server is ready: {why}"))
            .with_help("`provision status` shows what is down")
    })?;
    let stays = |name: &str| !view.roster.removed.contains(name);
    for machine in &project.cluster.machines {
        let name = machine.name.as_str();
        let is_due = machine.is_node() && run.selects(&machine.inventory_name) && stays(name);
        let is_node = (view.present.get(name)).is_some_and(|own| own.member.is_node());
        if is_due && surveys.contains_key(name) && !is_node {
            let failure = Failure::new("it is not installed as a node of this cluster");
            (step.on_host(&machine.inventory_name))
                .fault(failure.with_help("`provision apply` joins it"));
        }
    }
    for member in view.roster.nodes().filter(|_| run.options.limit.is_none()) {
        let name = &member.name;
        if stays(name) && !project.machine(name).is_some_and(|own| own.is_node()) {
            let failure = Failure::new(format!("{name} is a node, but not in the inventory"));
            step.fault(failure.with_help(format!(
                "list it again, or run `provision node remove {name}`"
            )));
        }
    }
    run.view.get_or_init(|| Arc::new(view));
    Ok(())
}
