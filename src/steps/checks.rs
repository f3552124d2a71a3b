//! The steps that come before any change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use super::builder::{Builder, On, Steps};
use super::project::identity::{self, Surveys};
use super::run::Run;
use super::state::{self, ClusterState};
use super::supply::verify_extras;
use super::user_roles::UserRoles;
use super::{backup_timer, encryption, kube_vip, variables};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::graph::Step;
use crate::base::hash;
use crate::cluster::hardening;
use crate::cluster::preflight::routing::{self, Stage};
use crate::cluster::preflight::versions::{self, Kept};
use crate::cluster::preflight::{self, Findings, Verdict};
use crate::config::Machine;
use crate::host::bridge;
use crate::host::files::HostFiles;
use crate::host::membership::{MemberRecord, Membership};

/// Adds the step `survey` of each of `hosts`.
pub(crate) fn add_surveys(steps: &mut Builder, hosts: On) -> Steps {
    let machines = steps.run.project.cluster.machines.iter();
    let awaited = machines
        .filter(|machine| hosts.includes(machine) && On::CONTROL_PLANES_AND_ETCD.includes(machine));
    let awaited = awaited.map(|machine| machine.name.to_string()).collect();
    steps.run.surveying.awaited.send_replace(awaited);
    steps.before_preflight_on("survey", hosts, survey, [])
}

/// Whether the run can do without this host: it was removed, or is about to be.
async fn may_be_silent(run: &Run, name: &str, step: &Step) -> bool {
    let named = run.request.as_ref().filter(|request| request.names(name));
    if named.is_some_and(|request| request.joins() || run.removes()) {
        return run.removes();
    }
    let mut awaited = run.surveying.awaited.subscribe();
    step.without_fork(async {
        tokio::select! {
            _ = async { awaited.wait_for(|names| names.is_empty()).await.is_ok() } => {}
            () = step.stopping() => {}
        }
    })
    .await;
    identity::recorded_membership(&run.project, &run.answers())
        .is_some_and(|membership| membership.removed.contains(name))
}

async fn survey(run: Arc<Run>, machine: Machine, step: Step) -> Result<(), Failure> {
    step.progress("connecting");
    let selected = run.selects(&machine.inventory_name);
    let name = machine.name.as_str();
    let taken = run.project.survey(&machine).await;
    // A blank host outside the limit is none of this run's business.
    let taken = taken.map(|answer| {
        if selected || !answer.is_blank() {
            run.answers().insert(name.to_owned(), answer);
            step.task("look at the host", Outcome::Ok);
        }
    });
    run.surveying
        .awaited
        .send_if_modified(|names| names.remove(name));
    let Err(failure) = taken else {
        return Ok(());
    };
    run.silent()
        .insert(name.to_owned(), failure.message.clone());
    let is_member = || {
        identity::recorded_membership(&run.project, &run.answers())
            .is_some_and(|membership| membership.member(name).is_some())
    };
    match may_be_silent(&run, name, &step).await {
        true => {}
        false if selected => return Err(failure.in_task("look at the host").at(&machine.location)),
        // It will not learn of the host that joins.
        false if run.joiners().next().is_some() && is_member() => {
            step.fault(failure.at(&machine.location))
        }
        false => step.warn(failure.message.clone()),
    }
    Ok(())
}

pub(crate) fn report(findings: Findings, step: &Step) -> Result<(), Failure> {
    let about = |host: &Option<String>| {
        host.as_ref()
            .map_or_else(|| step.clone(), |host| step.on_host(host))
    };
    for (host, text) in findings.warnings {
        about(&host).warn(text);
    }
    let count = findings.faults.len();
    for (host, failure) in findings.faults {
        about(&host).fault(failure);
    }
    let plural = if count == 1 { "" } else { "s" };
    let message = format!("preflight found {count} problem{plural}; nothing was changed");
    match count {
        0 => Ok(()),
        _ => Err(Failure::new(message)),
    }
}

async fn kept_units(
    run: &Run,
    surveys: &Surveys,
    found: &mut Findings,
) -> Result<BTreeMap<String, Kept>, Failure> {
    let (project, mut all) = (&run.project, BTreeMap::new());
    let release = project.release()?;
    let asks = surveys
        .values()
        .map(|host| versions::kept(host.host(), host, release));
    let seen = state::seen(project, surveys);
    for ((machine, _), kept) in seen.iter().zip(try_join_all(Vec::from_iter(asks)).await?) {
        for (unit, version) in &kept {
            found.warn(
                machine,
                format!("{unit} stays at {version} until `provision upgrade` moves it"),
            );
        }
        all.insert(machine.name.to_string(), kept);
    }
    Ok(all)
}

/// For `encapsulation: auto`. It comes first, since the firewalls and the pods' MTU follow from it.
async fn choose_encapsulation(
    run: &Run,
    step: &Step,
    surveys: &Surveys,
    membership: &mut Membership,
) -> Option<Outcome> {
    let stage = |node: &MemberRecord| {
        let survey = surveys.get(&node.name)?;
        let is_selected = run.selects(&run.project.machine(&node.name)?.inventory_name);
        match (survey.joined(), survey.facts.pod_network.routes_directly) {
            (true, true) => Some(Stage::Routes),
            (true, false) => Some(Stage::Joined),
            (false, _) => is_selected.then_some(Stage::New),
        }
    };
    let untried = routing::untried(&run.project.cluster, membership, stage);
    if untried.is_empty() {
        return None;
    } else if run.is_plan() {
        let why = "apply chooses VXLAN if the network drops pods' addresses";
        return Some(Outcome::Unknown(why.to_owned()));
    }
    let tries = untried.into_iter().map(async |untried| {
        let host = |node: &MemberRecord| Some(surveys.get(&node.name)?.host());
        let place = match untried.pair {
            Some([first, second]) => format!("between {} and {}", first.name, second.name),
            None => format!("in {}", untried.subnet),
        };
        let drops = async {
            let [first, second] = untried.pair?;
            routing::drops_pod_traffic([(first, host(first)?), (second, host(second)?)]).await
        };
        let unknown = format!("it is not known whether pods' addresses pass {place}");
        match drops.await {
            Some(drops) => drops.then(|| format!("use VXLAN: pods' addresses do not pass {place}")),
            None if untried.is_tunnelled => Some(format!("keep VXLAN: {unknown}")),
            None => {
                step.warn(format!(
                    "{unknown}, so they are routed; in a cloud, set network.encapsulation to vxlan"
                ));
                None
            }
        }
    });
    let reasons = join_all(Vec::from_iter(tries)).await;
    let reason = reasons.into_iter().flatten().next();
    if reason.is_some() {
        bridge::remember_vxlan(membership);
    }
    Some(Outcome::of(reason.map(Change::new)))
}

/// Warns of what the file takes away from the control planes, and refuses that without a yes.
pub(crate) fn guard_against_weakening(
    run: &Run,
    state: &ClusterState,
    step: &Step,
) -> Result<(), Failure> {
    let cluster = &run.project.cluster;
    let lost = (state.control_planes())
        .flat_map(|host| hardening::weakenings(cluster, &host.survey.facts));
    let lost = Vec::from_iter(BTreeSet::from_iter(lost)).join(" and ");
    if !lost.is_empty() {
        run.demand_yes(&lost)?;
        step.warn(format!("cluster.yaml weakens the cluster, by {lost}"));
    }
    Ok(())
}

/// For `node remove`, which installs nothing, and so judges neither the hosts nor the file's settings.
pub(crate) async fn before_removal(run: Arc<Run>, step: Step) -> Result<(), Failure> {
    let (surveys, leavers) = Box::pin(super::membership::amend(&run, &step)).await?;
    let project = &run.project;
    let state = ClusterState {
        leavers,
        ..ClusterState::recorded(project, &surveys)?
    };
    if let Ok(release) = project.release() {
        versions::refuse_stale(&project.cluster, release, &state.membership)?;
    }
    for MemberRecord { name, .. } in &state.membership.members {
        if project.machine(name).is_none() {
            step.warn(format!(
                "{name} is a member of the cluster but not in the inventory; it does not learn of the removal"
            ));
        }
    }
    run.state.get_or_init(|| Arc::new(state));
    step.task("check every host", Outcome::Ok);
    Ok(())
}

pub(crate) async fn preflight(
    run: Arc<Run>,
    step: Step,
    roles: Arc<UserRoles>,
) -> Result<(), Failure> {
    let (surveys, leavers) = Box::pin(super::membership::amend(&run, &step)).await?;
    let project = &run.project;
    project.complete_release(&surveys, &step).await?;
    let (cluster, release) = (&project.cluster, project.release()?);
    let Verdict {
        recorded,
        mut membership,
        founding,
        mut findings,
    } = preflight::judge(
        cluster,
        release,
        &state::seen(project, &surveys),
        hash::random_name(16)?,
    );
    versions::refuse_stale(cluster, release, &recorded)?;
    if founding && run.is_limited() {
        findings.faults.push((
            None,
            Failure::new("a new cluster cannot be built under --limit")
                .with_help("run without --limit"),
        ));
    }
    let seen = state::seen(project, &surveys);
    kube_vip::check_patches(cluster, &membership, &seen, &mut findings);
    let host_of = |machine: &Machine| Some(surveys.get(machine.name.as_str())?.host());
    let settled = preflight::without_closed(cluster, &seen);
    preflight::check_paths(&membership, &settled, host_of, &mut findings).await;
    let kept = Box::pin(kept_units(&run, &surveys, &mut findings)).await?;
    let difference = versions::difference(release, &recorded, &seen);
    if difference.is_none() {
        versions::check_kept(cluster, release, &recorded, &kept, &mut findings);
    }
    let is_whole = run.is_apply() && !run.is_limited() && difference.is_none();
    // A restore has replaced the data by now, and no `apply` can run until it has finished.
    let is_restore = !run.follows_file() && run.request.is_none();
    if !is_restore || !preflight::shape::demotions(&recorded, &membership).is_empty() {
        let both = [&recorded, &membership];
        preflight::shape::check(cluster, both, &seen, is_whole, &mut findings);
    }
    for (name, host) in &surveys {
        if let Some(machine) = project.machine(name) {
            let seen = (machine, &*host.survey);
            let check = preflight::check_promotion(&recorded, seen, host.host(), &mut findings);
            Box::pin(check).await;
        }
    }
    Box::pin(roles.precheck(&run, false, &mut findings)).await;
    let mut encapsulation = None;
    if findings.faults.is_empty() {
        let choice = choose_encapsulation(&run, &step, &surveys, &mut membership);
        encapsulation = Box::pin(choice).await;
    }
    let check = preflight::check_tunnels(cluster, &membership, &seen, host_of, &mut findings);
    Box::pin(check).await;
    report(findings, &step)?;
    if let Some(outcome) = encapsulation {
        step.task("try routed pod traffic", outcome);
    }
    if let Some(difference) = &difference {
        let message = format!("an upgrade is unfinished, so this run only repairs: {difference}");
        step.fault(Failure::new(message).with_help("run `provision upgrade`"));
    }
    // A killed run may have recorded the newcomer already.
    let joining = |(machine, survey): &preflight::Seen<'_>| {
        machine.is_node() && !survey.joined() && run.selects(&machine.inventory_name)
    };
    let grown = membership.members.len() > recorded.members.len()
        || membership.reshaping
        || seen.iter().any(joining)
        || run.joiners().next().is_some();
    let mut state = ClusterState {
        leavers,
        grown,
        kept,
        between_versions: difference.is_some(),
        ..ClusterState::new(
            project,
            &surveys,
            membership,
            founding,
            &HostFiles::default(),
        )?
    };
    let ca = cluster.certificates.ca.as_ref();
    if ca.is_some_and(|ca| !state.trust.kubernetes.trusts(&ca.certificate)) {
        return Err(
            Failure::new("the cluster has another CA than certificates.ca names")
                .at(&cluster.location("certificates.ca"))
                .with_help("`provision certs rotate-ca --only kubernetes` changes over to it"),
        );
    }
    let ending = state.trust.expiring_cas(cluster.certificates.renew_before);
    ending.for_each(|text| step.warn(text));
    encryption::prepare(&run, &mut state, &step)?;
    guard_against_weakening(&run, &state, &step)?;
    if !hardening::is_restricted(&state.membership) {
        // The yes that another command takes is for something else.
        let is_agreed = run.is_apply() && run.is_confirmed() && !run.is_limited();
        if recorded.members.is_empty() {
            hardening::restrict(&mut state.membership);
        } else if is_agreed {
            hardening::restrict(&mut state.membership);
            let change = Change::new(hardening::RESTRICTIVE);
            step.task("take on new defaults", Outcome::of([change]));
        } else {
            step.warn(format!("`apply --yes` will {}", hardening::RESTRICTIVE));
        }
    }
    if run.is_apply() {
        backup_timer::check(cluster, release)?;
    }

    step.progress("verifying binaries and images");
    let verify = async |host: &state::Member| {
        let (files, images) = (
            variables::files(release, host)?,
            variables::images(cluster, release, host)?,
        );
        super::supply::make_ready(&run, &step, &files, &images).await
    };
    let newcomers: Vec<_> = state
        .present
        .values()
        .filter(|host| {
            host.survey.identity.is_none() || (host.record.is_node() && !host.survey.joined())
        })
        .map(|host| verify(host))
        .collect();
    if let Some(bundle) = project
        .bundle()
        .filter(|bundle| bundle.contents().is_some())
        && !newcomers.is_empty()
    {
        verify_extras(bundle, release).await?;
    }
    try_join_all(newcomers).await?;

    run.unless_plan(async { project.pin_release() }).await?;
    run.state.get_or_init(|| Arc::new(state));
    step.task("check every host", Outcome::Ok);
    Ok(())
}
