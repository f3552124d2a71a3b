//! Everything that an upgrade settles before its first change.

use std::sync::Arc;

use futures::future::try_join_all;

use super::plan::{self, UpgradePlan, Wave};
use super::{Request, gates, look};
use crate::base::event::{Failure, NO_RETURN, Outcome};
use crate::base::graph::Step;
use crate::cluster::objects::Meta;
use crate::cluster::preflight::{self, Findings, Verdict};
use crate::cluster::{node, upgrade};
use crate::host::files::HostFiles;
use crate::steps::run::Run;
use crate::steps::state::{self, ClusterState, Member};
use crate::steps::supply::make_ready;
use crate::steps::user_roles::UserRoles;
use crate::steps::{checks, kube_vip};

/// The members alone, with the membership as it will be recorded. An upgrade joins nobody.
fn members(run: &Run, step: &Step) -> Result<(ClusterState, Findings), Failure> {
    let (project, mut surveys) = (&run.project, run.surveys()?.clone());
    let release = project.release()?;
    let recorded =
        state::newest_membership(project, &surveys).ok_or_else(|| state::no_cluster(project))?;
    preflight::versions::refuse_stale(&project.cluster, release, &recorded)?;
    surveys.retain(|name, survey| {
        let is_blank = survey.identity.is_none();
        if is_blank && !recorded.removed.contains(name) {
            step.warn(format!(
                "{name} is not installed; `provision apply` joins it after the upgrade"
            ));
        }
        !is_blank
    });
    let seen = state::seen(project, &surveys);
    let Verdict {
        mut membership,
        mut findings,
        ..
    } = preflight::judge_any_version(&project.cluster, release, &seen, String::new());
    kube_vip::check_patches(&project.cluster, &membership, &seen, &mut findings);
    let both = [&recorded, &membership];
    preflight::shape::check(&project.cluster, both, &seen, false, &mut findings);
    preflight::versions::record(&mut membership, release);
    let state = ClusterState::new(project, &surveys, membership, false, &HostFiles::default())?;
    for member in &state.membership.members {
        if member.is_control_plane_or_etcd() && !state.present.contains_key(&member.name) {
            findings.cluster_fault(
                &project.cluster.location("inventory"),
                format!(
                    "an upgrade needs every control plane and etcd host, and {} is missing",
                    member.name
                ),
                "bring it back, or take it out with `provision node remove`",
            );
        }
    }
    Ok((state, findings))
}

pub(crate) async fn everything(
    run: Arc<Run>,
    step: Step,
    request: Request,
    roles: Arc<UserRoles>,
) -> Result<UpgradePlan, Failure> {
    let surveys = run.surveys()?;
    run.project.complete_release(surveys, &step).await?;
    let (cluster, release) = (&run.project.cluster, run.project.release()?);
    let (mut state, mut findings) = members(&run, &step)?;
    Box::pin(roles.precheck(&run, true, &mut findings)).await;
    checks::report(findings, &step)?;
    checks::guard_against_weakening(&run, &state, &step)?;

    let mut found = Findings::default();
    step.progress("checking health");
    gates::health(&run, &state, &mut found).await;
    let nodes = match state.api.any_ready().await {
        Ok(_) => Some(node::list(&state.api).await?),
        Err(_) => None,
    };
    // A sick worker that is left out is known by its Node alone, like one that does not answer.
    for node in nodes.iter().flatten().filter(|node| !node::is_ready(node)) {
        let name = node.name();
        let is_left_out = |host: &Arc<Member>| {
            !host.record.is_control_plane_or_etcd() && !run.selects(&host.machine.inventory_name)
        };
        if state.present.get(name).is_some_and(is_left_out) {
            state.present.remove(name);
        }
    }
    let observed = look::observe(&run, &state, nodes.as_deref(), &mut found).await?;
    let available = gates::usable(&run, &state);
    let stops = Vec::from_iter(available.iter().map(plan::stop));
    let planned_waves = upgrade::plan(
        cluster.runtime.name(),
        &observed,
        &plan::stop(release),
        &stops,
    );
    let planned_waves = planned_waves.unwrap_or_else(|refusal| {
        let at = cluster.location("kubernetes.version");
        found.cluster_fault(&at, refusal.reason, &refusal.help);
        Vec::new()
    });
    let mut waves = Vec::new();
    for planned in planned_waves {
        let mut wave = Wave::new(planned, release, &available);
        for release in wave.runtime_stops.values_mut().chain([&mut wave.release]) {
            *release = Arc::new(run.project.completed(release, surveys, &step).await?);
        }
        waves.push(Arc::new(wave));
    }
    let plan = UpgradePlan {
        request,
        roles,
        target: release.clone(),
        observed,
        waves,
    };
    if nodes.is_some() {
        gates::disruption_budgets(&state, &plan, &mut found).await?;
        gates::removed_apis(&run, &state, &plan, &mut found).await?;
    }
    checks::report(found, &step)?;

    step.progress("verifying binaries and images");
    let verify = async |host: &Arc<Member>| {
        let (files, images) = plan.supplies(cluster, host)?;
        make_ready(&run, &step, &files, &images).await
    };
    let moving = state.present.values().filter(|host| {
        let mut waves = plan.waves.iter();
        waves.any(|wave| wave.planned.hosts.contains(&host.record.name))
    });
    try_join_all(Vec::from_iter(moving.map(verify))).await?;
    // An upgrade that is resumed must find the checksums and digests that it began with.
    let pinning = async { run.project.downloads().keep_pins() };
    run.unless_plan(pinning).await?;

    for reason in plan
        .waves
        .iter()
        .filter_map(|wave| wave.planned.point_of_no_return.as_ref())
    {
        step.warn(format!("{NO_RETURN}{reason}"));
    }
    run.state.get_or_init(|| Arc::new(state));
    step.task("check the way to the release", Outcome::Ok);
    Ok(plan)
}
