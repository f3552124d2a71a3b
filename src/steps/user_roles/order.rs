//! Placing the user's roles among the built-in steps.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::{UPGRADE, cast, fleet, is_only_for_upgrades, play};
use crate::ansible::role::Cast;
use crate::base::graph::{Graph, StepId};
use crate::base::problem::{Problem, Problems};
use crate::config::UserRole;
use crate::steps::host_step::{HostStep, Steps};
use crate::steps::run::Run;

/// The built-in step that `name` stands for. A built-in role's name counts as its step's.
fn built_in(name: &str) -> Option<HostStep> {
    let name = match name {
        "host" => "prepare",
        "containerd" | "cri_o" => "runtime",
        "bridge" | "pod_network" => "network",
        "control_plane" => "control-plane",
        other => other,
    };
    HostStep::ANCHORS
        .into_iter()
        .find(|step| step.name() == name)
}

pub fn check_anchors(roles: &[UserRole]) -> Result<(), Problems> {
    let mut problems = Problems::default();
    let known = || {
        HostStep::ANCHORS
            .map(HostStep::name)
            .into_iter()
            .chain([UPGRADE])
            .chain(roles.iter().map(|entry| entry.role.as_str()))
    };
    for entry in roles {
        for anchor in entry.before.iter().chain(&entry.after) {
            if built_in(anchor).is_none() && !known().any(|name| name == anchor) {
                let help = match problems.suggest(anchor, known()) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => format!(
                        "name another of your roles, `{UPGRADE}`, or one of {}",
                        HostStep::ANCHORS.map(HostStep::name).join(", ")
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
    // Where hosts wait for each other inside a role, all must be able to start it.
    let mut meetings: HashMap<StepId, StepId> = HashMap::new();
    for (index, (entry, role)) in roles.iter().zip(&run.project.user_roles).enumerate() {
        let meeting = role.needs_lockstep().then(|| graph.settle(&entry.role, []));
        let cast = Cast {
            is_free: meeting.is_none(),
            ..cast(run, entry)
        };
        let seats = cast.seats(fleet(run)).into_iter();
        let mut seats: HashMap<_, _> = seats.map(|s| (s.name().to_owned(), s)).collect();
        for host in entry.hosts.iter().filter(|_| !is_only_for_upgrades(entry)) {
            let (run, seat) = (run.clone(), seats.remove(host));
            let step = graph.add(Some(host), &entry.role, move |step| async move {
                match seat {
                    Some(seat) => play(run, index, seat, step).await,
                    None => Ok(()),
                }
            });
            graph.needs(step, preflight);
            meetings.extend(meeting.map(|meeting| (step, meeting)));
            by_host.entry(host).or_default().push((entry, step));
        }
    }
    for (host, entries) in &by_host {
        let lane = |kind: HostStep| lanes.get(host).and_then(|steps| steps.get(&kind)).copied();
        // On a host that lacks the step, the next one in the same direction stands in for it.
        let nearest = |name: HostStep, onwards: bool| match onwards {
            true => HostStep::ANCHORS
                .into_iter()
                .skip_while(|step| *step != name)
                .find_map(lane),
            false => HostStep::ANCHORS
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
                .chain(lane(HostStep::Survey))
                .chain(lane(HostStep::Access))
                .collect();
            let mut later: Vec<StepId> = entry
                .before
                .iter()
                .flat_map(|anchor| resolve(anchor, true))
                .collect();
            // With no place of its own, a role prepares the host.
            if entry.before.is_empty() && entry.after.is_empty() {
                later.extend(lane(HostStep::Prepare).or(lane(HostStep::Files)));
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
            if let Some(&meeting) = meetings.get(step) {
                graph.follows(*step, meeting);
                earlier
                    .iter()
                    .for_each(|earlier| graph.follows(meeting, *earlier));
            }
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
