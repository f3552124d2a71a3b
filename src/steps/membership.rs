//! The part of preflight that decides who leaves, who may come back, and who stays out.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;

use super::membership_change::{HostState, Leaver, Request, Verb};
use super::project::identity::{Answer, Surveys};
use super::rolling::quorum::{self, PASSING_FAULT};
use super::run::Run;
use super::state::{self, ClusterState};
use crate::base::event::Failure;
use crate::base::graph::Step;
use crate::base::problem::suggest;
use crate::cluster::health::quorum::Outage;
use crate::cluster::preflight::{self, shape::ENDPOINT};
use crate::config::layout;
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::Survey;
use crate::ssh::{self, Target};

fn check_known(membership: &Membership, name: &str) -> Result<(), Failure> {
    if membership.member(name).is_some() || membership.removed.contains(name) {
        return Ok(());
    }
    let known = membership.members.iter().map(|member| member.name.as_str());
    let help = suggest(name, known).unwrap_or("`provision status` lists the members".into());
    Err(failure!("{name} is not a member of the cluster").with_help(help))
}

/// A removed host comes back blank. A join that was killed early leaves only records and keys.
fn check_may_return(membership: &Membership, name: &str, survey: &Survey) -> Result<(), Failure> {
    let dirty =
        survey.identity.is_some() && (survey.joined() || survey.facts.has(layout::ETCD_DATA));
    if membership.removed.contains(name) && (dirty || membership.member(name).is_some()) {
        return Err(failure!("the removal of {name} is not finished")
            .with_help(format!("run `provision node remove {name}` first")));
    }
    Ok(())
}

pub(super) fn check_not_endpoint(
    run: &Run,
    membership: &Membership,
    leaver: &Leaver,
) -> Result<(), Failure> {
    let (cluster, endpoint) = (&run.project.cluster, membership.settings.get(ENDPOINT));
    let (Some(endpoint), Some(member)) = (endpoint, &leaver.record) else {
        return Ok(());
    };
    let names = [
        member.name.clone(),
        member.address.to_string(),
        member.access.to_string(),
    ];
    if names
        .iter()
        .any(|host| endpoint.starts_with(&format!("{host}:")))
    {
        return Err(failure!(
            "refused: every kubelet reaches the API at {endpoint}, which is {}",
            member.name
        )
        .at(&cluster.location(ENDPOINT))
        .with_help("first change the endpoint and apply; `provision node replace` rebuilds the host at the same address"));
    }
    Ok(())
}

/// Whether the member itself answers, but is to have another address.
fn has_moved(run: &Run, surveys: &Surveys, membership: &Membership, name: &str) -> bool {
    match (
        run.project.machine(name),
        surveys.get(name),
        membership.member(name),
    ) {
        (Some(machine), Some(survey), Some(was)) if survey.identity.is_some() => {
            preflight::has_moved((machine, &*survey.survey), was)
        }
        _ => false,
    }
}

/// Those who must go, in an order that is safe, or the reason why there is none.
async fn leavers(
    run: &Run,
    request: &Request,
    surveys: &Surveys,
    membership: &Membership,
) -> Result<Vec<Leaver>, Failure> {
    let mut names = request.names.clone();
    match request.verb {
        Verb::Remove => names
            .iter()
            .try_for_each(|name| check_known(membership, name))?,
        // Any other host with an identity is the new machine already.
        Verb::Replace => names.retain(|name| {
            membership.member(name).is_some()
                && (has_moved(run, surveys, membership, name)
                    || surveys
                        .get(name)
                        .is_some_and(|survey| survey.identity.is_none()))
        }),
        Verb::Add | Verb::Reboot | Verb::Patch => names.clear(),
    }
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let finds = Vec::from_iter(
        names
            .iter()
            .map(|name| locate(run, surveys, membership, name)),
    );
    let found = names.iter().zip(join_all(finds).await);
    let mut leavers = Vec::from_iter(found.map(|(name, host_state)| Leaver {
        name: name.clone(),
        record: membership.member(name).cloned(),
        host_state,
        exposes: BTreeSet::new(),
        memberships: None,
    }));
    for leaver in &leavers {
        if request.verb == Verb::Remove || has_moved(run, surveys, membership, &leaver.name) {
            check_not_endpoint(run, membership, leaver)?;
        }
    }
    // One that a killed run has taken out already costs the cluster nothing more.
    names.retain(|name| membership.member(name).is_some());
    if names.is_empty() {
        return Ok(leavers);
    }
    let state = ClusterState::recorded(&run.project, surveys)?;
    for leaver in &mut leavers {
        let is_cleaned = match leaver.host_state {
            HostState::Answers(_) => true,
            // By a killed run, or else that run has noted the keys. Any other blank disk may be a new one.
            HostState::Wiped => membership.removed.contains(&leaver.name),
            HostState::Silent(_) => false,
        };
        if let Some(member) = leaver.record.as_ref().filter(|_| !is_cleaned) {
            leaver.exposes = state.trust.held_by(member);
        }
    }
    let order = quorum::check(&state, &leavers, Outage::Removal, PASSING_FAULT, |quorum| {
        quorum.order(&names)
    });
    let order = order.await?;
    leavers.sort_by_key(|leaver| order.iter().position(|name| *name == leaver.name));
    Ok(leavers)
}

async fn grant(
    run: &Run,
    request: &Request,
    surveys: &Surveys,
    membership: &mut Membership,
) -> Result<Vec<Leaver>, Failure> {
    let mut leavers = leavers(run, request, surveys, membership).await?;
    // These can join only once they have been cleaned, so they stay out of this graph.
    let mut moved = request.names.clone();
    moved.retain(|name| request.verb == Verb::Replace && has_moved(run, surveys, membership, name));
    for leaver in &mut leavers {
        leaver.strike_from(membership);
    }
    for (name, survey) in surveys
        .iter()
        .filter(|(name, _)| request.joins() && request.names(name) && !moved.contains(*name))
    {
        check_may_return(membership, name, survey)?;
        if membership.removed.remove(name) {
            membership.serial = membership.serial.saturating_add(1);
        }
    }
    Ok(leavers)
}

fn warn_of_removed(run: &Run, surveys: &Surveys, membership: &Membership, step: &Step) {
    for name in membership.removed.iter().filter(|name| {
        !run.request
            .as_ref()
            .is_some_and(|request| request.names(name))
    }) {
        let machine = run.project.machine(name);
        let dirty = surveys
            .get(name)
            .is_some_and(|survey| survey.identity.is_some());
        if dirty || membership.member(name).is_some() {
            step.warn(format!(
                "the removal of {name} is not finished; run `provision node remove {name}`"
            ));
        } else if let Some(machine) = machine.filter(|machine| run.selects(&machine.inventory_name))
        {
            let text = "this host was removed from the cluster and stays out; `provision node add` joins it again";
            step.on_host(&machine.inventory_name).warn(text);
        }
    }
}

/// The surveys that preflight is to judge: without removed hosts, and with the membership as it will
/// be once the leavers have gone. Also gives those.
pub(crate) async fn amend(run: &Run, step: &Step) -> Result<(Surveys, Vec<Leaver>), Failure> {
    let mut surveys = run.surveys()?.clone();
    let Some(recorded) = state::newest_membership(&run.project, &surveys) else {
        return match run.request {
            Some(_) => Err(state::no_cluster(&run.project)),
            None => Ok((surveys, Vec::new())),
        };
    };
    let mut membership = recorded.clone();
    let leavers = match &run.request {
        Some(request) => grant(run, request, &surveys, &mut membership).await?,
        None => Vec::new(),
    };
    warn_of_removed(run, &surveys, &membership, step);
    // A removal joins nobody.
    surveys.retain(|name, survey| {
        !membership.removed.contains(name) && (survey.identity.is_some() || !run.removes())
    });
    for survey in surveys.values_mut().filter(|_| membership != recorded) {
        if survey
            .membership
            .as_ref()
            .is_some_and(|copy| copy.cluster_id == membership.cluster_id)
        {
            Arc::make_mut(&mut survey.survey).membership = Some(membership.clone());
        }
    }
    Ok((surveys, leavers))
}

/// SSH settings for a member that the inventory does not list: what all the listed hosts have in common.
fn shared_login(listed: &[&Target], member: &MemberRecord) -> Target {
    fn shared<T: Clone + Default + PartialEq>(listed: &[&Target], part: fn(&Target) -> &T) -> T {
        let mut parts = listed.iter().map(|target| part(target));
        let first = parts
            .next()
            .filter(|first| parts.all(|other| other == *first));
        first.cloned().unwrap_or_default()
    }
    let by_name = listed.iter().all(|target| target.address == target.name);
    Target {
        name: member.name.clone(),
        address: if by_name {
            member.name.clone()
        } else {
            member.access.to_string()
        },
        port: shared(listed, |target| &target.port),
        user: shared(listed, |target| &target.user),
        keys: shared(listed, |target| &target.keys),
        password: shared(listed, |target| &target.password),
        become_password: shared(listed, |target| &target.become_password),
        sudo: shared(listed, |target| &target.sudo),
        known_hosts: shared(listed, |target| &target.known_hosts),
        host_keys: shared(listed, |target| &target.host_keys),
        jump: shared(listed, |target| &target.jump),
        args: shared(listed, |target| &target.args),
    }
}

async fn locate(run: &Run, surveys: &Surveys, membership: &Membership, name: &str) -> HostState {
    let (project, survey) = (&run.project, surveys.get(name));
    if let Some(why) = run.silent().get(name) {
        return HostState::Silent(why.clone());
    }
    let member = match (survey, membership.member(name)) {
        (Some(survey), _) if survey.identity.is_some() => {
            return HostState::Answers(survey.host().clone());
        }
        (Some(survey), Some(member)) if survey.facts.address(member.address).is_some() => {
            return HostState::Wiped;
        }
        (_, None) => return HostState::Wiped,
        // It has left the inventory, or the inventory has given its name to another machine.
        (_, Some(member)) => member,
    };
    let cluster = &project.cluster;
    let logins: Vec<&Target> = cluster
        .machines
        .iter()
        .filter_map(|machine| cluster.targets.get(&machine.inventory_name))
        .collect();
    let mut login = shared_login(&logins, member);
    if project.machine(name).is_some() {
        login.address = member.access.to_string();
    }
    let host = ssh::Connector::new(cluster.ssh.clone()).host(login);
    let answer = Answer::of(host).await;
    match answer.map(|answer| answer.identify(Some(&membership.cluster_id), name)) {
        Ok(Ok(found)) if found.identity.is_some() => HostState::Answers(found.host().clone()),
        Ok(_) => HostState::Wiped,
        Err(failure) => HostState::Silent(failure.message.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::membership::tests::member;

    #[test]
    fn an_unlisted_host_gets_only_what_all_listed_ones_share() {
        let target = |name: &str, address: &str, port| Target {
            name: name.into(),
            address: address.into(),
            user: Some("ops".into()),
            port: Some(port),
            ..Target::default()
        };
        let gone = member("c", "10.0.0.3");
        let login = shared_login(
            &[&target("a", "a", 22), &target("b", "10.0.0.2", 2222)],
            &gone,
        );
        assert_eq!(
            (login.address.as_str(), login.user.as_deref(), login.port),
            ("10.0.0.3", Some("ops"), None)
        );
        assert_eq!(shared_login(&[&target("a", "a", 22)], &gone).address, "c");
    }
}
