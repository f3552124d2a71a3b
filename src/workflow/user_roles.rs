//! The user's own roles, placed among the built-in steps.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::apply::{HOST_STEPS, Steps};
use super::run::{Run, Site};
use crate::event::Failure;
use crate::graph::{Graph, Step, StepId};
use crate::problem::{Problem, Problems, closest};
use crate::spec::UserRole;
use crate::{role, ssh};

/// In `before` or `after`, this places a role around each node's upgrade, and not in apply.
const UPGRADE: &str = "upgrade";

#[derive(Clone, Copy)]
pub enum Hook {
    Before,
    After,
}

pub async fn around_upgrade(site: &Site, hook: Hook) -> Result<(), Failure> {
    let host = &site.here.machine.inventory_name;
    for (index, entry) in site.cluster().roles.iter().enumerate() {
        let anchors = match hook {
            Hook::Before => &entry.before,
            Hook::After => &entry.after,
        };
        if anchors.iter().any(|anchor| anchor == UPGRADE) && entry.hosts.contains(host) {
            play(site.run.clone(), index, host.clone(), site.step.clone()).await?;
        }
    }
    Ok(())
}

fn is_only_for_upgrades(entry: &UserRole) -> bool {
    let mut anchors = entry.before.iter().chain(&entry.after).peekable();
    anchors.peek().is_some() && anchors.all(|anchor| anchor == UPGRADE)
}

/// The built-in step that `name` stands for. A built-in role's name counts as its step's.
fn built_in(name: &str) -> Option<&'static str> {
    let name = match name {
        "host" => "prepare",
        "containerd" => "runtime",
        "bridge" | "pod_network" => "network",
        "control_plane" => "control-plane",
        other => other,
    };
    HOST_STEPS.into_iter().find(|step| *step == name)
}

async fn play(run: Arc<Run>, index: usize, host: String, step: Step) -> Result<(), Failure> {
    let (project, cluster) = (&run.project, &run.project.cluster);
    let removed = run
        .view
        .get()
        .is_some_and(|view| view.roster.removed.contains(&host.to_lowercase()));
    let Some((entry, role)) = cluster
        .roles
        .get(index)
        .zip(project.user_roles.get(index))
        .filter(|_| run.selects(&host) && !removed)
    else {
        return Ok(());
    };
    let connection = project.host(&host)?;
    let scope = cluster
        .templar
        .scope(&host)
        .with_data(role::facts::gather(connection).await?)
        .with_vars(entry.vars.clone());
    let default_user = if entry.escalate {
        ssh::User::Root
    } else {
        ssh::User::Login
    };
    role.run(&role::Run {
        default_user,
        ..role::Run::new(connection, &step, scope, run.options.mode)
    })
    .await
    .map(drop)
}

pub fn check_anchors(roles: &[UserRole]) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let known = || {
        HOST_STEPS
            .into_iter()
            .chain([UPGRADE])
            .chain(roles.iter().map(|entry| entry.role.as_str()))
    };
    for entry in roles {
        for anchor in entry.before.iter().chain(&entry.after) {
            if built_in(anchor).is_none() && !known().any(|name| name == anchor) {
                let help = match closest(anchor, known()) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => format!(
                        "name another of your roles, `{UPGRADE}`, or one of {}",
                        HOST_STEPS.join(", ")
                    ),
                };
                problems.push(
                    Problem::at(
                        &entry.location,
                        format!("there is no step or role `{anchor}`"),
                    )
                    .help(help),
                );
            }
        }
    }
    problems.or(())
}

pub fn add_to(
    graph: &mut Graph,
    run: &Arc<Run>,
    preflight: StepId,
    lanes: &BTreeMap<&str, Steps>,
) -> Result<(), Problems> {
    let roles = &run.project.cluster.roles;
    check_anchors(roles)?;
    let mut by_host: BTreeMap<&str, Vec<(&UserRole, StepId)>> = BTreeMap::new();
    for (index, entry) in roles.iter().enumerate() {
        for host in entry.hosts.iter().filter(|_| !is_only_for_upgrades(entry)) {
            let (run, name) = (run.clone(), host.clone());
            let step = graph.add(Some(host), &entry.role, move |step| {
                play(run, index, name, step)
            });
            graph.needs(step, preflight);
            by_host.entry(host).or_default().push((entry, step));
        }
    }
    for (host, entries) in &by_host {
        let lane = |name: &str| lanes.get(host).and_then(|steps| steps.get(name)).copied();
        // On a host that lacks the step, the next one in the same direction stands in for it.
        let nearest = |name: &str, onwards: bool| match onwards {
            true => HOST_STEPS
                .into_iter()
                .skip_while(|step| *step != name)
                .find_map(lane),
            false => HOST_STEPS
                .into_iter()
                .rev()
                .skip_while(|step| *step != name)
                .find_map(lane),
        };
        let resolve = |anchor: &String, onwards: bool| -> Vec<StepId> {
            match built_in(anchor) {
                Some(name) => nearest(name, onwards).into_iter().collect(),
                None => entries
                    .iter()
                    .filter(|(other, _)| other.role == *anchor && anchor != UPGRADE)
                    .map(|(_, step)| *step)
                    .collect(),
            }
        };
        for (position, (entry, step)) in entries.iter().enumerate() {
            let mut earlier: Vec<StepId> = entry
                .after
                .iter()
                .flat_map(|anchor| resolve(anchor, false))
                .chain(lane("survey"))
                .collect();
            let mut later: Vec<StepId> = entry
                .before
                .iter()
                .flat_map(|anchor| resolve(anchor, true))
                .collect();
            // With no place of its own, a role prepares the host.
            if entry.before.is_empty() && entry.after.is_empty() {
                later.extend(lane("prepare").or(lane("files")));
            }
            // Roles in one place keep the order of the list.
            let same_place = |(other, _): &&(&UserRole, StepId)| {
                (&other.before, &other.after) == (&entry.before, &entry.after)
            };
            earlier.extend(
                entries
                    .iter()
                    .take(position)
                    .rfind(same_place)
                    .map(|(_, step)| *step),
            );
            earlier
                .into_iter()
                .for_each(|earlier| graph.needs(*step, earlier));
            later
                .into_iter()
                .for_each(|later| graph.needs(later, *step));
        }
    }
    Ok(())
}
