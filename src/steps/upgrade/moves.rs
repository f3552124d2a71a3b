//! The work of an upgrade's steps.

use std::sync::Arc;

use futures::FutureExt;
use k8s_openapi::api::core::v1::Node;
use semver::Version;
use serde_json::{Value, json};

use super::plan::{UpgradePlan, Wave};
use crate::artifacts::release::rules::{Minor, plain};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::wait;
use crate::cluster::health::{self, Component};
use crate::cluster::upgrade::{Host, Work};
use crate::cluster::{etcd, network, node};
use crate::config::{addresses, layout};
use crate::host::installed::{Mark, Part, stated_version};
use crate::host::survey::Survey;
use crate::sh;
use crate::ssh::User;
use crate::steps::context::{ClusterContext, HostContext};
use crate::steps::transaction::{KeptBy, Rollback, Transaction};
use crate::steps::user_roles::Hook;
use crate::steps::{
    control_plane, encryption, etcd as etcd_steps, host, runtime, services, supply,
};

const SNAPSHOTS: &str = "/var/lib/provision/snapshots";

/// Nothing here disturbs anything, and everything here can fail for lack of room.
pub(crate) async fn stage(ctx: HostContext, plan: Arc<UpgradePlan>) -> Result<(), Failure> {
    let (files, images) = plan.supplies(ctx.cluster(), &ctx.member)?;
    supply::send_files(&ctx, &files).await?;
    // A killed move may have left the runtime down, and sends the images itself once it is back.
    match ctx.member.survey.installed.moving_to(Part::Node) {
        Some(_) => Ok(()),
        None => supply::send_images(&ctx, &images).await,
    }
}

/// Only before the first move of etcd or an API server: `--rollback` goes back to the newest one.
pub(crate) async fn backup(ctx: ClusterContext, plan: Arc<UpgradePlan>) -> Result<(), Failure> {
    let is_moving = |part| plan.hosts_moving(part).next().is_some();
    let recorded = ctx
        .state
        .present
        .values()
        .filter_map(|host| host.survey.membership.as_ref());
    let recorded = recorded.max_by_key(|membership| membership.serial);
    let has_begun = |part, key: &str| {
        let was =
            recorded.and_then(|membership| Version::parse(membership.settings.get(key)?).ok());
        let mut all = plan
            .observed
            .hosts
            .iter()
            .filter_map(|host| host.part(part));
        all.any(|at| {
            at.moving_to.is_some()
                || was
                    .as_ref()
                    .is_some_and(|was| plain(was) < plain(&at.version))
        })
    };
    let is_due = (is_moving(Part::Etcd) || is_moving(Part::ApiServer))
        && !has_begun(Part::Etcd, "etcd.version")
        && !has_begun(Part::ApiServer, "kubernetes.version");
    match plan.request.backup.as_ref().filter(|_| is_due) {
        Some(backup) => backup.demand(&ctx.run, &ctx.step).await,
        None => Ok(()),
    }
}

pub(crate) async fn snapshot(ctx: ClusterContext, plan: Arc<UpgradePlan>) -> Result<(), Failure> {
    let mut moving = plan
        .hosts_moving(Part::Etcd)
        .chain(plan.hosts_moving(Part::ApiServer));
    let hosts = &plan.observed.hosts;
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
    let Some(source) = source.and_then(|host| ctx.state.present.get(&host.name)) else {
        ctx.step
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
    let change = Change::new(format!("save {path} on {}", source.record.name));
    let saving = etcd::snapshot(&source.host, &path);
    ctx.change("take a snapshot of etcd", vec![change], saving)
        .await
}

pub(crate) async fn renew_etcd(ctx: HostContext, plan: Arc<UpgradePlan>) -> Result<(), Failure> {
    // A killed run has renewed them before it began the move, which is not for this step to settle.
    match ctx.member.survey.installed.moving_to(Part::Etcd) {
        Some(_) => Ok(()),
        None => etcd_steps::renew(&ctx, plan.renewal(&ctx)).await,
    }
}

/// From here on, apply takes the file's version for the cluster's.
pub(crate) async fn record(ctx: HostContext) -> Result<(), Failure> {
    ctx.hold_files("record the release", &[ctx.state.membership.file()])
        .await?;
    ctx.unless_plan(async { ctx.run.project.pin_release() })
        .await
}

pub(crate) async fn addons(ctx: ClusterContext, wave: Arc<Wave>) -> Result<(), Failure> {
    let ctx = ctx.at(wave.release.clone());
    services::addons(ctx.clone()).await?;
    ctx.unless_plan(services::rollouts_on_open_nodes(&ctx))
        .await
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

fn summaries(part: Part, wave: &Wave, was: &Host) -> Vec<Change> {
    let what = match part {
        Part::Etcd => "etcd",
        Part::ApiServer => "the API server",
        Part::Controllers => "the controller manager and the scheduler",
        Part::Node => "the kubelet",
    };
    let (name, runtime) = (
        wave.release.runtime(),
        super::plan::stop(&wave.release).runtime,
    );
    let moves_runtime = part == Part::Node && was.runtime != Some(plain(&runtime));
    let stops = wave
        .planned
        .runtime_stops
        .get(&was.name)
        .into_iter()
        .flatten();
    let runtimes = (stops.map(|stop| &stop.runtime)).chain(moves_runtime.then_some(&runtime));
    let summary = format!("move {what} to {}", wave.version());
    runtimes
        .map(|version| format!("move {name} to {version}"))
        .chain([summary])
        .map(Change::new)
        .collect()
}

/// Moves one part of one host: marked first, proven at the end, and undone if that fails.
pub(crate) async fn part(
    ctx: HostContext,
    part: Part,
    wave: Arc<Wave>,
    plan: Arc<UpgradePlan>,
) -> Result<(), Failure> {
    let name = ctx.member.record.name.clone();
    let was = plan
        .host(&name)
        .ok_or_else(|| Failure::new("the host was not observed"))?;
    let ctx = ctx.at(wave.release.clone());
    if wave.planned.work == Work::Workers {
        ctx.step.hold(&ctx.run.pools.workers).await?;
    }
    ctx.unless_plan(mark(&ctx, part, &wave, was)).await?;

    let transaction = begin(&ctx, part);
    let is_resumed = was.part(part).is_some_and(|at| at.moving_to.is_some());
    let moving = async {
        // A lone control plane's API stops only after the drain, and returns only with the kubelet.
        if part == Part::Node && (!is_resumed || ctx.state.api.any_ready().await.is_ok()) {
            plan.roles.around_upgrade(&ctx, Hook::Before).await?;
            ctx.drain(&name, "upgrade", &plan.request.drain).await?;
        }
        // What a release on the way leaves behind cannot be compared with the host as it is now.
        match ctx.is_plan() && !wave.is_final {
            true => Ok(()),
            false => replace(&ctx.within(Some(transaction.clone())), part, &wave, &plan).await,
        }
    };
    let moved = Box::pin(moving).await;
    if ctx.is_plan() {
        moved?;
    } else {
        if moved.is_err() {
            ctx.run.pools.workers.close();
        }
        if let Err((failure, rollback)) = Box::pin(transaction.end(moved)).await {
            Box::pin(withdraw(&ctx, rollback, is_resumed)).await;
            return Err(failure);
        }
        transaction.commit().await?;
    }
    ctx.step
        .task("upgrade", Outcome::of(summaries(part, &wave, was)));
    if part == Part::Node {
        Box::pin(plan.roles.around_upgrade(&ctx, Hook::After)).await?;
        Box::pin(ctx.uncordon(&name)).await?;
    }
    unmark(&ctx).await
}

/// Records the move on the host, once the cluster can spare it.
async fn mark(ctx: &HostContext, part: Part, wave: &Wave, was: &Host) -> Result<(), Failure> {
    let missed: &[Component] = match part {
        Part::Etcd => &[Component::Etcd],
        Part::ApiServer | Part::Node if ctx.member.record.control_plane => &[Component::ApiServer],
        _ => &[],
    };
    ctx.await_quorum(missed).await?;
    let from = unit_versions(was, ctx.cluster().runtime.name())
        .map(|(unit, version)| (unit.to_owned(), version.clone()));
    let mark = Mark::new(part, wave.version().clone(), from.collect());
    mark.file().write(&ctx.member.host).await
}

async fn unmark(ctx: &HostContext) -> Result<(), Failure> {
    let script = sh!("rm -f {}", layout::UPGRADE_MARK);
    ctx.unless_plan(ctx.shell("ending the move", script)).await
}

fn begin(ctx: &HostContext, part: Part) -> Arc<Transaction> {
    let components = ctx.member.components(ctx.cluster());
    let transaction = Transaction::with_slot(Arc::new(ctx.clone()), &components);
    if part == Part::Node {
        // A killed run may have got further than this one will. This is all that their handlers read.
        let variables = json!({"kubelet": {"has_credentials": true}});
        for role in [
            "registries",
            "cni_plugins",
            runtime::role(ctx.cluster().runtime),
            "kubelet",
            "balancer",
        ] {
            transaction.include(role, ctx.previous(role, variables.clone()), KeptBy::None);
        }
    }
    Arc::new(transaction)
}

/// The mark and the cordon of a failed move go only if the host is known to be as it was.
async fn withdraw(ctx: &HostContext, rollback: Rollback, is_resumed: bool) {
    let is_as_it_was = match rollback {
        Rollback::RolledBack => true,
        Rollback::NothingKept => !is_resumed,
        Rollback::Unfinished => false,
    };
    if is_as_it_was
        && let Err(trouble) = async {
            if ctx.member.record.is_node() {
                ctx.uncordon(&ctx.member.record.name).await?;
            }
            unmark(ctx).await
        }
        .await
    {
        ctx.step.warn(format!(
            "the next upgrade will move this host again: {trouble}"
        ));
    }
}

async fn replace(
    ctx: &HostContext,
    part: Part,
    wave: &Wave,
    plan: &UpgradePlan,
) -> Result<(), Failure> {
    match part {
        Part::Etcd => {
            ctx.unless_plan(move_leader(ctx, wave).map(Ok)).await?;
            ctx.converge(etcd_steps::role(Value::Null)).await?;
            ctx.unless_plan(await_etcd_version(ctx, wave)).await
        }
        Part::ApiServer | Part::Controllers => {
            // An earlier move may have renewed certificates since the survey.
            let host_files = Survey::take(&ctx.member.host).await?.host_files;
            let renewal = match part == Part::ApiServer && wave.is_final {
                true => plan.renewal(ctx),
                false => ctx.renewal(),
            };
            let pods: &[Component] = match part {
                Part::ApiServer => &[Component::ApiServer],
                _ => &[Component::ControllerManager, Component::Scheduler],
            };
            let phase = encryption::first_phase(ctx, &ctx.member);
            let running = control_plane::run_some_pods(ctx, &host_files, phase, pods, renewal);
            Box::pin(running).await
        }
        Part::Node => {
            for stop in wave.runtime_stops_of(&ctx.member.record.name) {
                let passing = runtime::converge(ctx.clone().at(stop.clone()));
                ctx.unless_plan(Box::pin(passing)).await?;
            }
            Box::pin(runtime::converge(ctx.clone())).await?;
            if ctx.member.survey.installed.moving_to(Part::Node).is_some() {
                let (_, images) = plan.supplies(ctx.cluster(), &ctx.member)?;
                Box::pin(supply::send_images(ctx, &images)).await?;
            }
            Box::pin(stop_control_plane(ctx, wave, plan)).await?;
            Box::pin(host::kubelet(ctx.clone())).await?;
            if addresses::balances_locally(ctx.cluster()) {
                Box::pin(host::balancer(ctx.clone())).await?;
            }
            ctx.unless_plan(await_node(ctx)).await
        }
    }
}

/// etcd's leadership may have moved since the plan. It goes to the member that restarts last.
async fn move_leader(ctx: &HostContext, wave: &Wave) {
    let last = (wave.planned.hosts.last()).filter(|last| **last != ctx.member.record.name);
    let Some(last) = last.and_then(|last| ctx.state.present.get(last)) else {
        return;
    };
    let handing = async {
        let (_, members) = etcd::etcd_members([&last.host]).await?;
        match etcd_steps::entry_of(&members, &last.record) {
            Some(successor) => etcd::membership::hand_over(&ctx.member.host, successor).await,
            None => Ok(()),
        }
    };
    if let Err(why) = handing.await {
        ctx.step.warn(format!("etcd may hold an election: {why}"));
    }
}

/// A kubelet of another minor takes the static pods for new ones, and starts those while the old
/// still run. Balancers would then send requests to a server that has only opened its port.
async fn stop_control_plane(
    ctx: &HostContext,
    wave: &Wave,
    plan: &UpgradePlan,
) -> Result<(), Failure> {
    let member = &ctx.member.record;
    let was = plan.host(&member.name).and_then(|host| host.node.as_ref());
    let is_new_minor = was.is_some_and(|at| Minor::of(&at.version) != Minor::of(wave.version()));
    if !member.control_plane || !is_new_minor {
        return Ok(());
    }
    let script = etcd::stop::control_plane_gracefully();
    let change = Change::new("stop the control plane's pods, for the new kubelet to start");
    ctx.change_by("stop the control plane", vec![change], script)
        .await
}

/// A member refuses to start beside a cluster version that is two minors behind its own.
async fn await_etcd_version(ctx: &HostContext, wave: &Wave) -> Result<(), Failure> {
    if wave.planned.hosts.last() != Some(&ctx.member.record.name) {
        return Ok(());
    }
    let wanted = Minor::of(wave.version());
    let moved = wait::until(ctx.timeout(), || {
        health::etcd_cluster_version(&ctx.member.host, wanted)
    });
    moved
        .await
        .map_err(|why| failure!("etcd has not moved on: {why}"))
}

/// Only the new kubelet reports the new versions, so a Ready beside them is not stale.
async fn await_node(ctx: &HostContext) -> Result<(), Failure> {
    let (release, path) = (ctx.release()?, node::path(&ctx.member.record.name));
    let is_new = |node: &Node| {
        let (kubelet, runtime) = node::info(node).map_or(("", ""), |info| {
            (&info.kubelet_version, &info.container_runtime_version)
        });
        for (component, reported) in [("kubelet", kubelet), (release.runtime(), runtime)] {
            let wanted = release.component(component);
            if stated_version(reported) != wanted.map(|part| plain(&part.version)) {
                return Err(format!("it reports {reported}"));
            }
        }
        network::plugin::readiness(ctx.cluster())(node)
    };
    let (health, components) = (
        ctx.state.health(&ctx.member),
        ctx.member.components(ctx.cluster()),
    );
    ctx.step
        .without_fork(health.wait(&components, ctx.timeout()))
        .await?;
    ctx.step.progress("waiting for the node to be Ready");
    let ready = ctx.state.api.watch_as(&path, ctx.timeout(), is_new);
    ctx.step.without_fork(ready).await.map_err(|why| {
        failure!("the node is not Ready at the new version: {why}")
            .with_help("see `journalctl -u kubelet` on the host")
    })?;
    Ok(())
}
