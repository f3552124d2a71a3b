//! `node add`, `remove`, `replace` and `reboot`.
//!
//! The first three are `apply` with an amended membership: preflight decides who leaves and who may
//! join, the leavers go one by one, and apply's own steps bring the other hosts in line.

use std::sync::Arc;

use super::apply;
use crate::base::graph::Graph;
use crate::base::problem::{Problem, Problems, suggest};
use crate::config::Machine;
use crate::steps::builder::{Builder, On, apply_only, with};
use crate::steps::membership_change::{Request, Verb};
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};
use crate::steps::{checks, etcd_quorum, reboot};

/// The node names that `word` stands for.
fn resolve(project: &Project, verb: Verb, word: &str) -> Result<Vec<String>, Problem> {
    let (cluster, name) = (&project.cluster, word.to_lowercase());
    // Only the membership knows a host that has left the inventory.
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
    let known = cluster.machines.iter().map(|machine| machine.name.as_str());
    let help = suggest(&name, known);
    let help = help.unwrap_or_else(|| "list it in kube_node, kube_control_plane or etcd".into());
    let message = format!("the inventory has no node `{word}`");
    Err(Problem::at(&cluster.location("inventory"), message).help(help))
}

pub(crate) fn graph(
    project: &Arc<Project>,
    options: Options,
    request: &Request,
) -> Result<Graph, Problems> {
    let (mut problems, mut names) = (Problems::default(), Vec::new());
    for word in &request.names {
        let resolved = problems.take(resolve(project, request.verb, word));
        for name in resolved.unwrap_or_default() {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    if request.verb != Verb::Reboot {
        problems.take(project.check_release());
    }
    let request = problems.or(Request {
        names,
        ..request.clone()
    })?;
    // A removal selects every host, since all must learn of it.
    let mut run = Run::on_all(project, options);
    if request.verb != Verb::Remove {
        run = run.only(|machine| request.names(machine.name.as_str()));
    }
    run.request = Some(request.clone());
    let mut steps = Builder::new(run);
    match request.verb {
        Verb::Reboot => reboot_one_by_one(&mut steps, &request),
        _ => _ = apply::add_to(&mut steps, apply::Purpose::Repair)?,
    }
    Ok(steps.graph)
}

fn reboot_one_by_one(steps: &mut Builder, request: &Request) {
    let is_concerned = |host: &Machine| {
        On::CONTROL_PLANES_AND_ETCD.includes(host) || request.names(host.name.as_str())
    };
    let survey = checks::add_surveys(steps, On::those(&is_concerned));
    let names = request.names.clone();
    let check = |run: Arc<Run>, step| async move { reboot::check(&run, &names, &step) };
    steps.last = steps.before_preflight("preflight", check, [survey.ended()]);
    for name in &request.names {
        let is_next = |host: &Machine| host.name.as_str() == name;
        let reboot = with(&request.drain_limit, reboot::reboot);
        steps.then_on("reboot", On::those(&is_next), reboot);
    }
    steps.then("members", apply_only(etcd_quorum::members));
}
