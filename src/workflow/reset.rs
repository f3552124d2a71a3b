//! `reset`: take the cluster off its hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::run::Run;
use super::{Options, Project};
use crate::clean;
use crate::event::{Failure, Outcome};
use crate::graph::{Graph, Step};
use crate::problem::{Problem, Problems};
use crate::spec::Machine;
use crate::survey::{Survey, TRACES};

pub fn graph(project: &Arc<Project>, options: Options) -> Result<Graph, Problems> {
    if options.limit.is_some() {
        let problem =
            Problem::new("reset takes no --limit: it would leave the other hosts a broken cluster");
        return Err(problem
            .help("`provision node remove NAME` takes one host out, and cleans it")
            .into());
    }
    let mut graph = Graph::new();
    let run = Run::new(project, options, &mut graph)?;
    let checking = run.clone();
    let checked = graph.add(None, "preflight", |step| async move {
        one_cluster(&checking, &step)
    });
    for machine in &project.cluster.machines {
        let host = Some(machine.inventory_name.as_str());
        let (surveying, own) = (run.clone(), machine.clone());
        let surveyed = graph.add(host, "survey", |step| survey(surveying, own, step));
        let (cleaning, own) = (run.clone(), machine.clone());
        let cleaned = graph.add(host, "clean", |step| clean(cleaning, own, step));
        graph.follows(checked, surveyed);
        graph.needs(cleaned, surveyed);
        graph.needs(cleaned, checked);
    }
    Ok(graph)
}

/// Keeps the survey only of a host that says that it belongs to this cluster.
async fn survey(run: Arc<Run>, machine: Machine, step: Step) -> Result<(), Failure> {
    let task = "look at the host";
    step.progress("connecting");
    let survey = Survey::take(run.project.host(&machine.inventory_name)?).await;
    let survey = survey.map_err(|failure| failure.in_task(task).at(&machine.location))?;
    match &survey.identity {
        Some(identity) if identity.cluster != run.project.cluster.name => {
            let message = format!(
                "the host belongs to another cluster, {}, and is left as it is",
                identity.cluster
            );
            return Err(Failure::new(message)
                .at(&machine.location)
                .with_help("take it out of the inventory"));
        }
        Some(_) => drop(
            run.surveys()
                .insert(machine.name.to_string(), Arc::new(survey)),
        ),
        None => {
            if let Some(trace) = TRACES.iter().find(|path| survey.facts.has(path)) {
                step.warn(format!(
                    "provision did not install {trace}, so the host is left as it is"
                ));
            }
        }
    }
    step.task(task, Outcome::Ok);
    Ok(())
}

/// No vote picks among namesakes: once one is reset, a second run would pick the other.
fn one_cluster(run: &Run, step: &Step) -> Result<(), Failure> {
    let surveys = run.surveys().clone();
    let mut by_id: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, survey) in &surveys {
        if let Some(identity) = &survey.identity {
            by_id.entry(&identity.cluster_id).or_default().push(name);
        }
    }
    if by_id.len() > 1 {
        let groups: Vec<String> = by_id
            .iter()
            .map(|(id, hosts)| format!("{id} on {}", hosts.join(", ")))
            .collect();
        let message = format!(
            "the hosts hold different clusters named {}: {}; nothing was changed",
            run.project.cluster.name,
            groups.join("; ")
        );
        return Err(Failure::new(message)
            .with_help("give -i an inventory with the hosts of only one of them"));
    }
    let rosters = surveys.values().filter_map(|survey| survey.roster.as_ref());
    let members = rosters
        .max_by_key(|roster| roster.serial)
        .into_iter()
        .flat_map(|roster| &roster.members);
    let names: BTreeSet<&str> = members.map(|member| member.name.as_str()).collect();
    for name in names
        .into_iter()
        .filter(|name| run.project.machine(name).is_none())
    {
        step.warn(format!("{name} is a member but not in the inventory, and is left as it is; list it and reset again to clean it"));
    }
    Ok(())
}

async fn clean(run: Arc<Run>, machine: Machine, step: Step) -> Result<(), Failure> {
    if !run.surveys().contains_key(machine.name.as_str()) {
        return Ok(());
    }
    clean::host(
        run.project.host(&machine.inventory_name)?,
        &step,
        run.options.mode,
    )
    .await
}
