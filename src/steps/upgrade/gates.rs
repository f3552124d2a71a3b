//! What must hold on the running cluster before an upgrade may begin.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::{StreamExt, stream};

use super::look::HOSTS_AT_ONCE;
use super::plan::UpgradePlan;
use crate::artifacts::release::Release;
use crate::artifacts::release::rules::Minor;
use crate::base::event::Failure;
use crate::base::{lock, wait};
use crate::cluster::etcd::state::State;
use crate::cluster::network::plugin;
use crate::cluster::objects::Meta;
use crate::cluster::preflight::Findings;
use crate::cluster::upgrade::{At, removed_apis};
use crate::cluster::{drain, node};
use crate::host::installed::Part;
use crate::steps::rolling::quorum;
use crate::steps::run::Run;
use crate::steps::state::{ClusterState, Member};

/// What a killed run restarted may still be on its way up.
const SETTLING: Duration = Duration::from_secs(45);
const REPAIR: &str = "repair it first; `--limit` can leave a worker out";

async fn faults_of(
    run: &Run,
    cluster: &ClusterState,
    host: &Member,
    ready: &Result<BTreeSet<String>, String>,
) -> Vec<String> {
    let components = host.components(&run.project.cluster);
    let faults = cluster.health(host).faults(&components).await.into_iter();
    let mut faults =
        Vec::from_iter(faults.map(|(component, why)| format!("{component} is not healthy: {why}")));
    if host.record.etcd.is_some()
        && faults.is_empty()
        && State::ask(&host.host)
            .await
            .is_ok_and(|state| state.learner)
    {
        faults.push("its etcd member is still a learner".to_owned());
    }
    if host.record.is_node()
        && ready
            .as_ref()
            .is_ok_and(|ready| !ready.contains(&host.record.name))
    {
        faults.push("the node is not Ready".to_owned());
    }
    faults
}

/// A host whose move a killed run began is excused: finishing or undoing that move is its cure.
pub(crate) async fn health(run: &Run, state: &ClusterState, found: &mut Findings) {
    let is_judged = |host: &&Arc<Member>| {
        host.survey.installed.mark.is_none()
            && (host.record.is_control_plane_or_etcd() || run.selects(&host.machine.inventory_name))
    };
    let hosts = Vec::from_iter(state.present.values().filter(is_judged));
    // Without its only etcd member, or one of two, nothing else can be healthy.
    let is_marked = |host: &&Arc<Member>| host.survey.installed.moving_to(Part::Etcd).is_some();
    if state.etcd_hosts().count() < 3 && state.etcd_hosts().any(|host| is_marked(&host)) {
        return;
    }
    if let Some(alarm) = quorum::observe_etcd(state, &[]).await.0.alarm {
        return found.faults.push((None, alarm.into()));
    }
    let last = Mutex::new(Vec::new());
    let attempt = || async {
        let ready = async {
            state.api.any_ready().await?;
            let nodes = node::list(&state.api)
                .await
                .map_err(|error| error.to_string())?;
            let is_ready = plugin::readiness(&run.project.cluster);
            let ready = nodes.iter().filter(|node| is_ready(node).is_ok());
            Ok(ready.map(|node| node.name().to_owned()).collect())
        };
        let ready = ready.await;
        let asks = Vec::from_iter(hosts.iter().map(|host| faults_of(run, state, host, &ready)));
        let faults: Vec<Vec<String>> = stream::iter(asks).buffered(HOSTS_AT_ONCE).collect().await;
        let is_well = faults.iter().all(Vec::is_empty);
        *lock(&last) = faults;
        is_well.then_some(()).ok_or_else(String::new)
    };
    // The first look has no limit, so that a slow one is never taken for a good one.
    if attempt().await.is_ok()
        || wait::until(SETTLING.min(run.options.timeout), attempt)
            .await
            .is_ok()
    {
        return;
    }
    let last = std::mem::take(&mut *lock(&last));
    for (host, faults) in hosts.iter().zip(last) {
        for fault in faults {
            found.fault(&host.machine, fault, REPAIR);
        }
    }
}

/// The releases that an upgrade may pass through: those that suit every host.
pub(crate) fn usable(run: &Run, state: &ClusterState) -> Vec<Release> {
    let suits = |release: &Release, host: &Member| {
        let facts = &host.survey.facts;
        release.objections(&facts.machine, &facts.os).is_empty()
    };
    let releases = run.project.releases().iter();
    let usable = releases.filter(|release| {
        release.version.pre.is_empty()
            && release.withdrawn().is_none()
            && state.present.values().all(|host| suits(release, host))
    });
    usable.cloned().collect()
}

pub(crate) async fn disruption_budgets(
    state: &ClusterState,
    plan: &UpgradePlan,
    found: &mut Findings,
) -> Result<(), Failure> {
    let nodes = BTreeSet::from_iter(plan.hosts_moving(Part::Node).map(String::as_str));
    let policy = &plan.request.drain;
    let changes_minor = |name: &&str| {
        let now = plan.host(name).and_then(|host| host.node.as_ref());
        now.is_some_and(|at| Minor::of(&at.version) != Minor::of(&plan.target.version))
    };
    if policy.keeps_pods && nodes.iter().any(changes_minor) {
        let text = "--no-drain: Kubernetes does not support a kubelet of another minor taking over running pods, and their containers may restart";
        found.warnings.push((None, text.to_owned()));
    }
    for (name, why) in drain::never_drainable(&state.api, &nodes, policy).await? {
        if let Some(host) = state.present.get(name) {
            let help = "add replicas, pass the PodDisruptionBudget with --ignore-pdb NAMESPACE/NAME, or use --no-drain";
            found.fault(
                &host.machine,
                format!("the node can never be drained: {why}"),
                help,
            );
        }
    }
    Ok(())
}

pub(crate) async fn removed_apis(
    run: &Run,
    state: &ClusterState,
    plan: &UpgradePlan,
    found: &mut Findings,
) -> Result<(), Failure> {
    let target = Minor::of(&run.project.release()?.version);
    let mut in_use = BTreeSet::new();
    for host in &plan.observed.hosts {
        let is_behind = |at: &At| at.moving_to.is_none() && Minor::of(&at.version) < target;
        if host.api_server.as_ref().is_some_and(is_behind)
            && state.api.ready_on(&host.name).await.is_ok()
        {
            let metrics = state.api.metrics_on(&host.name).await?;
            in_use.extend(removed_apis::in_use(&metrics, target));
        }
    }
    for api in in_use {
        let message = format!("a client still calls {api}");
        match plan.request.allow_removed_apis {
            true => found.warnings.push((None, message)),
            false => found.cluster_fault(
                &run.project.cluster.location("kubernetes.version"),
                message,
                "move its clients to a later API; an API server remembers such calls until it restarts, so then add --allow-removed-apis",
            ),
        }
    }
    Ok(())
}
