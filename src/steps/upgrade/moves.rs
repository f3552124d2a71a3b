//! The work of an upgrade's steps.

use std::sync::Arc;

use semver::Version;
use serde_json::{Value, json};

use super::route::{Leg, Route};
use crate::artifacts::release::rules::{Minor, plain};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::wait;
use crate::cluster::api::text;
use crate::cluster::health::{self, Component};
use crate::cluster::upgrade::{Host, Work};
use crate::cluster::{drain, etcd, network, node};
use crate::config::{addresses, layout};
use crate::host::installed::{Mark, Part, stated_version};
use crate::host::survey::Survey;
use crate::sh;
use crate::ssh::User;
use crate::steps::context::{Site, Stage};
use crate::steps::transaction::{Aftermath, KeptBy, Transaction};
use crate::steps::user_roles::Hook;
use crate::steps::{
    control_plane, encryption, etcd as etcd_steps, host, runtime, services, supply,
};

const SNAPSHOTS: &str = "/var/lib/provision/snapshots";

/// Nothing here disturbs anything, and everything here can fail for lack of room.
pub async fn stage(site: Site, route: Arc<Route>) -> Result<(), Failure> {
    let (files, images) = route.supplies(site.cluster(), &site.here)?;
    supply::send_files(&site, &files).await?;
    // A killed move may have left the runtime down, and sends the images itself once it is back.
    match site.here.survey.installed.moving_to(Part::Node) {
        Some(_) => Ok(()),
        None => supply::send_images(&site, &images).await,
    }
}

pub async fn snapshot(stage: Stage, route: Arc<Route>) -> Result<(), Failure> {
    let mut moving = route
        .hosts_moving(Part::Etcd)
        .chain(route.hosts_moving(Part::ApiServer));
    let hosts = &route.observed.hosts;
    let servers = Vec::from_iter(hosts.iter().filter_map(|host| host.api_server.as_ref()));
    let Some((_, from)) = moving
        .next()
        .zip(servers.iter().map(|at| &at.version).min())
    else {
        return Ok(());
    };
    let source = hosts
        .iter()
        .find(|host| host.etcd.is_some() && !host.etcd_is_down);
    let Some(source) = source.and_then(|host| stage.view.present.get(&host.name)) else {
        stage
            .step
            .warn("no snapshot is taken, since the run that was killed left etcd down");
        return Ok(());
    };
    // The first may be the only one from before a point of no return, so it is never replaced.
    let first = format!("{SNAPSHOTS}/upgrade-from-{from}.db");
    let exists = source
        .host
        .run(&User::Root, &sh!("test -e {}", first))
        .await?;
    let path = match exists.success() {
        true => format!("{SNAPSHOTS}/upgrade-from-{from}-latest.db"),
        false => first,
    };
    let change = Change::new(format!("save {path} on {}", source.member.name));
    let saving = etcd::snapshot(&source.host, &path);
    stage
        .change("take a snapshot of etcd", vec![change], saving)
        .await
}

pub async fn renew_etcd(site: Site, route: Arc<Route>) -> Result<(), Failure> {
    // A killed run has renewed them before it began the move, which is not for this step to settle.
    match site.here.survey.installed.moving_to(Part::Etcd) {
        Some(_) => Ok(()),
        None => etcd_steps::renew(&site, route.renewal(&site)).await,
    }
}

/// From here on, apply takes the file's version for the cluster's.
pub async fn record(site: Site) -> Result<(), Failure> {
    site.hold_files("record the release", &[site.view.roster.file()])
        .await?;
    match site.is_plan() {
        true => Ok(()),
        false => site.run.project.pin_release(),
    }
}

pub async fn addons(stage: Stage, leg: Arc<Leg>) -> Result<(), Failure> {
    let stage = stage.at(leg.release.clone());
    services::addons(stage.clone()).await?;
    services::rollouts_on_open_nodes(&stage).await
}

fn unit_versions<'a>(
    was: &'a Host,
    runtime: &'static str,
) -> impl Iterator<Item = (&'static str, &'a Version)> {
    let of = |part| was.part(part).map(|at| &at.version);
    let units = [
        ("etcd", of(Part::Etcd)),
        (runtime, was.runtime.as_ref()),
        ("kubelet", of(Part::Node)),
    ];
    units
        .into_iter()
        .filter_map(|(name, version)| Some((name, version?)))
}

fn summaries(part: Part, leg: &Leg, was: &Host) -> Vec<Change> {
    let what = match part {
        Part::Etcd => "etcd",
        Part::ApiServer => "the API server",
        Part::Controllers => "the controller manager and the scheduler",
        Part::Node => "the kubelet",
    };
    let (name, runtime) = (
        leg.release.runtime(),
        super::route::stop(&leg.release).runtime,
    );
    let moves_runtime = part == Part::Node && was.runtime != Some(plain(&runtime));
    let runtime = moves_runtime.then(|| format!("move {name} to {runtime}"));
    let own = format!("move {what} to {}", leg.version());
    runtime.into_iter().chain([own]).map(Change::new).collect()
}

/// Moves one part of one host: marked first, proven at the end, and undone if that fails.
pub async fn part(site: Site, part: Part, leg: Arc<Leg>, route: Arc<Route>) -> Result<(), Failure> {
    let name = site.here.member.name.clone();
    let was = route
        .host(&name)
        .ok_or_else(|| Failure::new("the host was not observed"))?;
    let site = site.at(leg.release.clone());
    if leg.wave.work == Work::Workers {
        site.step.hold(&site.run.turns.workers).await?;
    }
    if !site.is_plan() {
        let missed: &[Component] = match part {
            Part::Etcd => &[Component::Etcd],
            Part::ApiServer | Part::Node if site.here.member.control_plane => {
                &[Component::ApiServer]
            }
            _ => &[],
        };
        site.await_quorum(missed).await?;
        let from = unit_versions(was, site.cluster().runtime.name())
            .map(|(unit, version)| (unit.to_owned(), version.clone()));
        let mark = Mark::new(part, leg.version().clone(), from.collect());
        mark.file().write(&site.here.host).await?;
    }

    let transaction = begin(&site, part);
    let is_resumed = was.part(part).is_some_and(|at| at.moving_to.is_some());
    let moving = async {
        // A lone control plane's API stops only after the drain, and returns only with the kubelet.
        if part == Part::Node && (!is_resumed || site.view.api.any_ready().await.is_ok()) {
            route.roles.around_upgrade(&site, Hook::Before).await?;
            site.drain(&name, "upgrade", route.request.drain_limit)
                .await?;
        }
        // What a release on the way leaves behind cannot be compared with the host as it is now.
        match site.is_plan() && !leg.is_final {
            true => Ok(()),
            false => replace(&site.within(Some(transaction.clone())), part, &leg, &route).await,
        }
    };
    let moved = Box::pin(moving).await;
    if site.is_plan() {
        moved?;
    } else {
        if moved.is_err() {
            site.run.turns.workers.close();
        }
        if let Err((failure, aftermath)) = Box::pin(transaction.end(moved)).await {
            Box::pin(withdraw(&site, aftermath, is_resumed)).await;
            return Err(failure);
        }
        transaction.commit().await?;
    }
    site.step
        .task("upgrade", Outcome::of(summaries(part, &leg, was)));
    if part == Part::Node {
        Box::pin(route.roles.around_upgrade(&site, Hook::After)).await?;
        Box::pin(site.uncordon()).await?;
    }
    unmark(&site).await
}

async fn unmark(site: &Site) -> Result<(), Failure> {
    if !site.is_plan() {
        site.shell("ending the move", sh!("rm -f {}", layout::UPGRADE_MARK))
            .await?;
    }
    Ok(())
}

fn begin(site: &Site, part: Part) -> Arc<Transaction> {
    let components = site.here.components(site.cluster());
    let transaction = Transaction::in_turn(Arc::new(site.clone()), &components);
    if part == Part::Node {
        // A killed run may have got further than this one will. This is all that their handlers read.
        let variables = json!({"kubelet": {"has_credentials": true}});
        for role in [
            "registries",
            runtime::role(site.cluster().runtime),
            "kubelet",
            "balancer",
        ] {
            transaction.include(role, site.previous(role, variables.clone()), KeptBy::None);
        }
    }
    Arc::new(transaction)
}

/// The mark and the cordon of a failed move go only if the host is known to be as it was.
async fn withdraw(site: &Site, aftermath: Aftermath, is_resumed: bool) {
    let is_as_it_was = match aftermath {
        Aftermath::RolledBack => true,
        Aftermath::NothingKept => !is_resumed,
        Aftermath::Unfinished => false,
    };
    if is_as_it_was
        && let Err(trouble) = async {
            site.uncordon().await?;
            unmark(site).await
        }
        .await
    {
        site.step.warn(format!(
            "the next upgrade will move this host again: {trouble}"
        ));
    }
}

async fn replace(site: &Site, part: Part, leg: &Leg, route: &Route) -> Result<(), Failure> {
    match part {
        Part::Etcd => {
            Box::pin(leave_the_lead(site, leg)).await;
            site.converge(etcd_steps::role(Value::Null)).await?;
            await_etcd_version(site, leg).await
        }
        Part::ApiServer | Part::Controllers => {
            // An earlier move may have renewed certificates since the survey.
            let held = Survey::take(&site.here.host).await?.held;
            let renewal = match part == Part::ApiServer && leg.is_final {
                true => route.renewal(site),
                false => site.renewal(),
            };
            let pods: &[Component] = match part {
                Part::ApiServer => &[Component::ApiServer],
                _ => &[Component::ControllerManager, Component::Scheduler],
            };
            let phase = encryption::first_phase(site, &site.here);
            Box::pin(control_plane::run_some_pods(
                site, &held, phase, pods, renewal,
            ))
            .await
        }
        Part::Node => {
            Box::pin(runtime::converge(site.clone())).await?;
            if site.here.survey.installed.moving_to(Part::Node).is_some() {
                let (_, images) = route.supplies(site.cluster(), &site.here)?;
                Box::pin(supply::send_images(site, &images)).await?;
            }
            Box::pin(stop_control_plane(site, leg, route)).await?;
            Box::pin(host::kubelet(site.clone())).await?;
            if addresses::balances_locally(site.cluster()) {
                Box::pin(host::balancer(site.clone())).await?;
            }
            Box::pin(await_node(site)).await
        }
    }
}

/// The lead may have moved since the plan. It goes to the member that restarts last.
async fn leave_the_lead(site: &Site, leg: &Leg) {
    let last = leg
        .wave
        .hosts
        .last()
        .filter(|last| **last != site.here.member.name);
    let Some(last) = last
        .and_then(|last| site.view.present.get(last))
        .filter(|_| !site.is_plan())
    else {
        return;
    };
    let handing = async {
        let (_, seats) = etcd::seats([&last.host]).await?;
        match seats
            .iter()
            .find(|seat| seat.is_at(&last.member.etcd_peer_url()))
        {
            Some(heir) => etcd::membership::hand_over(&site.here.host, heir).await,
            None => Ok(()),
        }
    };
    if let Err(why) = handing.await {
        site.step.warn(format!("etcd may hold an election: {why}"));
    }
}

/// A kubelet of another minor takes the static pods for new ones, and starts those while the old
/// still run. Balancers would then send requests to a server that has only opened its port.
async fn stop_control_plane(site: &Site, leg: &Leg, route: &Route) -> Result<(), Failure> {
    let member = &site.here.member;
    let was = route.host(&member.name).and_then(|host| host.node.as_ref());
    let is_new_minor = was.is_some_and(|at| Minor::of(&at.version) != Minor::of(leg.version()));
    if !member.control_plane || !is_new_minor {
        return Ok(());
    }
    let script = etcd::stop::control_plane_gracefully();
    let stopping = async { site.shell("stopping the pods", script).await.map(drop) };
    let change = Change::new("stop the control plane's pods, for the new kubelet to start");
    site.change("stop the control plane", vec![change], stopping)
        .await
}

/// A member refuses to start beside a cluster version that is two minors behind its own.
async fn await_etcd_version(site: &Site, leg: &Leg) -> Result<(), Failure> {
    if site.is_plan() || leg.wave.hosts.last() != Some(&site.here.member.name) {
        return Ok(());
    }
    let wanted = Minor::of(leg.version());
    let moved = wait::until(site.timeout(), || {
        health::etcd_cluster_version(&site.here.host, wanted)
    });
    moved
        .await
        .map_err(|why| Failure::new(format!("etcd has not moved on: {why}")))
}

/// Only the new kubelet reports the new versions, so a Ready beside them is its own.
async fn await_node(site: &Site) -> Result<(), Failure> {
    if site.is_plan() {
        return Ok(());
    }
    let (release, path) = (site.release()?, node::path(&site.here.member.name));
    let is_new = |node: &Value| {
        for (component, field) in [
            ("kubelet", "kubeletVersion"),
            (release.runtime(), "containerRuntimeVersion"),
        ] {
            let said = text(node, &format!("/status/nodeInfo/{field}"));
            if stated_version(said) != release.component(component).map(|own| plain(&own.version)) {
                return Err(format!("it reports {said}"));
            }
        }
        network::plugin::readiness(site.cluster())(node)
    };
    let (health, components) = (
        site.view.health(&site.here),
        site.here.components(site.cluster()),
    );
    site.step
        .without_fork(health.wait(&components, site.timeout()))
        .await?;
    site.step.progress("waiting for the node to be Ready");
    let ready = site.view.api.watch_until(&path, site.timeout(), is_new);
    site.step.without_fork(ready).await.map_err(|why| {
        Failure::new(format!("the node is not Ready at the new version: {why}"))
            .with_help("see `journalctl -u kubelet` on the host")
    })?;
    Ok(())
}

impl Site {
    async fn uncordon(&self) -> Result<(), Failure> {
        let (api, name) = (&self.view.api, &self.here.member.name);
        if !self.here.member.is_node() {
            return Ok(());
        }
        let lifted = match self.is_plan() {
            true => {
                (api.get(&node::path(name)).await?).is_some_and(|node| drain::may_cordon(&node))
            }
            false => drain::uncordon(api, name).await?,
        };
        let change = lifted.then(|| Change::new("lift our cordon"));
        self.step.task("uncordon the node", Outcome::of(change));
        Ok(())
    }
}
