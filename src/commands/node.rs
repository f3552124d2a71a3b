//! `node add`, `remove`, `replace` and `reboot`.
//!
//! The first three are `apply` with an amended roster: preflight decides who leaves and who may
//! join, the leavers go one by one, and apply's own steps bring the other hosts in line.

use std::sync::Arc;

use super::apply;
use crate::base::graph::Graph;
use crate::base::problem::{Problem, Problems, closest};
use crate::steps::membership_change::{Request, Verb};
use crate::steps::project::Project;
use crate::steps::reboot;
use crate::steps::run::{Options, Run};

/// The node names that `word` stands for.
fn resolve(project: &Project, verb: Verb, word: &str) -> Result<Vec<String>, Problem> {
    let (cluster, name) = (&project.cluster, word.to_lowercase());
    // Only the roster knows a host that has left the inventory.
    if verb == Verb::Remove || project.machine(&name).is_some() {
        return Ok(vec![name]);
    }
    if verb == Verb::Reboot
        && let Ok(hosts) = cluster.inventory.select(word)
    {
        let names = hosts.into_iter().map(str::to_lowercase);
        let names: Vec<String> = names
            .filter(|name| project.machine(name).is_some())
            .collect();
        if !names.is_empty() {
            return Ok(names);
        }
    }
    let help = match closest(
        &name,
        cluster.machines.iter().map(|machine| machine.name.as_str()),
    ) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "list it in kube_node, kube_control_plane or etcd".to_owned(),
    };
    Err(Problem::at(
        &cluster.location("inventory"),
        format!("the inventory has no node `{word}`"),
    )
    .help(help))
}

pub fn graph(
    project: &Arc<Project>,
    options: Options,
    request: &Request,
) -> Result<Graph, Problems> {
    let (mut problems, mut names) = (Problems::default(), Vec::new());
    for word in &request.names {
        for name in problems
            .take(resolve(project, request.verb, word))
            .unwrap_or_default()
        {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    if request.verb != Verb::Reboot {
        problems.take(project.check_supply());
    }
    let request = problems.or(Request {
        names,
        ..request.clone()
    })?;
    let mut graph = Graph::new();
    let run = Run::for_nodes(project, options, request.clone(), &mut graph);
    match request.verb {
        Verb::Reboot => reboot::add_to(&mut graph, &run, &request),
        _ => drop(apply::add_to(&mut graph, &run)?),
    }
    Ok(graph)
}
