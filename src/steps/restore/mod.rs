//! The work of a restore's steps, in their order.

pub(crate) mod check;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use futures::TryFutureExt;
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;

use super::context::{ClusterContext, HostContext};
use super::etcd_members::Members;
use super::{data_dir, host, services, supply, variables};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::shell::Script;
use crate::base::wait;
use crate::cluster::backup::Backup;
use crate::cluster::etcd::restore::{self, Attempt};
use crate::cluster::etcd::saved::Checked;
use crate::cluster::etcd::{self, etcdctl, membership};
use crate::cluster::health::Component;
use crate::cluster::objects::{Meta, or_empty};
use crate::cluster::{drain, node, pki, rollout};
use crate::config::layout;
use crate::ssh::User;
use crate::{sh, steps};

/// A control plane whose etcd hosts have all moved stays down until `apply` has told it.
const COMEBACK_LIMIT: Duration = Duration::from_secs(60);

/// A host that was blank has nothing to stop or restart.
fn is_installed(ctx: &HostContext) -> bool {
    ctx.member.survey.identity.is_some()
}

/// First, so that `reset` knows a blank host on which a restore was given up.
pub(crate) async fn claim(ctx: HostContext) -> Result<(), Failure> {
    ctx.hold_files("claim the host", &[host::identity(&ctx)])
        .await
}

/// Builds the member's new data beside the old, while the cluster still runs.
pub(crate) async fn unpack(ctx: HostContext, restore: Arc<Restore>) -> Result<(), Failure> {
    Box::pin(steps::access::converge(ctx.clone())).await?;
    Box::pin(steps::prepare::try_packages(&ctx)).await?;
    supply::files(ctx.clone()).await?;
    Box::pin(data_dir::of_etcd(&ctx).converge(&ctx)).await?;
    let data = data_dir::of_etcd(&ctx).path("member");
    let (member, backup, attempt) = (&ctx.member, &restore.backup, &restore.attempt);
    let binaries = variables::files(ctx.run.project.release()?, member)?;
    let etcdutl = binaries.into_iter().find(|file| file.name == "etcdutl");
    let etcdutl = etcdutl
        .ok_or_else(|| Failure::new("the release has no etcdutl"))?
        .staged_path();
    let unpacking = async {
        let script = attempt.receive(&data, &etcdutl, &backup.snapshot.sha256);
        let (snapshot, mut output) = (backup.open_snapshot().await?, Vec::new());
        let host = &member.host;
        let received = (host.stream(&User::Root, &script, snapshot, &mut output)).await?;
        received.checked("verifying the snapshot on the host")?;
        let Checked { revision } = serde_json::from_slice(&output)
            .map_err(|error| failure!("etcdutl's answer cannot be read: {error}"))?;
        let highest = revision.max(restore.live_revision.get().copied().unwrap_or(0));
        let began = attempt.began.duration_since(UNIX_EPOCH);
        let now = began.unwrap_or_default().as_secs();
        let bump = restore
            .revision
            .get_or_init(|| restore::next_revision(highest, now))
            .saturating_sub(revision);
        let script = attempt.unpack(
            &data,
            &etcdutl,
            &member.record,
            &membership::founders(&ctx.state.membership),
            bump,
        );
        ctx.shell("unpacking the snapshot", script).await.map(drop)
    };
    let change =
        Change::new("send and verify the snapshot, and make new data from it at a higher revision");
    let unpacked = ctx
        .change("unpack the snapshot", vec![change], unpacking)
        .await;
    unpacked.map_err(|mut failure| {
        failure.help.get_or_insert_with(|| {
            format!("nothing was stopped; the host needs room beside {data} for the snapshot twice")
        });
        failure
    })
}

/// From here until `end`, other commands refuse to act.
pub(crate) async fn begin(ctx: HostContext, restore: Arc<Restore>) -> Result<(), Failure> {
    let record = restore.attempt.record(&restore.backup.snapshot.sha256);
    ctx.hold_files("record the restore", &[record]).await
}

pub(crate) async fn stop_control_plane(ctx: HostContext) -> Result<(), Failure> {
    if !is_installed(&ctx) {
        return Ok(());
    }
    let change = "stop the kubelet, the API server, the controller manager and the scheduler";
    let (changes, script) = (vec![Change::new(change)], etcd::stop::control_plane());
    ctx.change_by("stop the control plane", changes, script)
        .await
}

pub(crate) async fn stop_etcd(ctx: HostContext) -> Result<(), Failure> {
    if !is_installed(&ctx) {
        return Ok(());
    }
    let (task, script) = ("stop etcd", etcd::stop::etcd_then(Script::default()));
    ctx.change_by(task, vec![Change::new(task)], script).await
}

pub(crate) async fn swap(ctx: HostContext, restore: Arc<Restore>) -> Result<(), Failure> {
    let data = data_dir::of_etcd(&ctx).path("member");
    let change = match ctx.member.survey.facts.has(layout::ETCD_DATA) {
        true if ctx.is_plan() => {
            format!("move the old data to {data}.before-restore-TIME, and the new in its place")
        }
        true => format!(
            "move the old data to {}, and the new in its place",
            restore.attempt.old_data(&data)
        ),
        false => "put the new data in place".to_owned(),
    };
    let script = etcd::stop::etcd_then(restore.attempt.swap(&data));
    let changes = vec![Change::new(change)];
    ctx.change_by("replace etcd's data", changes, script).await
}

pub(crate) async fn start_etcd(ctx: HostContext) -> Result<(), Failure> {
    let member = &ctx.member;
    let certificates = pki::etcd_files(
        &member.record,
        &member.survey.host_files,
        &ctx.state.trust,
        ctx.renewal(),
    )?;
    ctx.hold_files("issue etcd's certificates", &certificates)
        .await?;
    let (task, starting) = ("start etcd", ctx.converge(steps::etcd::role(Value::Null)));
    ctx.plan_as(task, task.to_owned(), starting).await
}

/// No API server starts before all members have shown one cluster id, one leader and the new data.
pub(crate) async fn one_cluster(ctx: ClusterContext, restore: Arc<Restore>) -> Result<(), Failure> {
    let Some(&revision) = restore.revision.get() else {
        return Ok(());
    };
    let cluster = &ctx.state;
    let members = Members {
        hosts: cluster
            .etcd_hosts()
            .map(|host| (host.record.name.clone(), Ok(host.host.clone())))
            .collect(),
    };
    let restored = wait::until(ctx.timeout(), || async {
        for (name, host, state) in members.whole().await? {
            if state.revision < revision {
                return Err(format!(
                    "{name} is at revision {}, short of the restored {revision}",
                    state.revision
                ));
            }
            // A snapshot carries the alarms of the members that it came from.
            if !state.alarms.is_empty() {
                etcd::run(host, &etcdctl(["alarm", "disarm"])).await?;
                return Err(format!("{name} has the alarm {}", state.alarms.join(", ")));
            }
        }
        Ok(())
    });
    let split = |why: String| {
        failure!("the restored members are not one cluster: {why}").with_help(
            "see `journalctl -u etcd` on the etcd hosts, then run the same command again",
        )
    };
    ctx.waiting("one cluster with one leader", restored.map_err(split))
        .await?;
    for host in cluster.etcd_hosts() {
        cluster
            .health(host)
            .wait(&[Component::Etcd], ctx.timeout())
            .await?;
    }
    ctx.step
        .task("check for one cluster and one leader", Outcome::Ok);
    Ok(())
}

/// A kubelet that starts forgets what it had cached, and starts the control plane's pods anew.
pub(crate) async fn restart_kubelet(ctx: HostContext) -> Result<(), Failure> {
    if !ctx.member.survey.joined() {
        return Ok(());
    }
    let change = match ctx.member.record.control_plane {
        true => "start the kubelet, and with it the control plane",
        false => "restart the kubelet",
    };
    let script = sh!("systemctl --quiet enable kubelet && systemctl restart kubelet");
    ctx.change_by("restart the kubelet", vec![Change::new(change)], script)
        .await?;
    if !ctx.member.survey.facts.has(layout::API_SERVER_MANIFEST) {
        return Ok(());
    }
    // Only a control plane that is healthy takes the file's pending edits as a rolling restart, with a rollback.
    let (health, limit) = (
        ctx.state.health(&ctx.member),
        COMEBACK_LIMIT.min(ctx.timeout()),
    );
    let healthy = health.wait(&Component::CONTROL_PLANE, limit);
    match ctx
        .unless_plan(ctx.waiting("the control plane", healthy))
        .await
    {
        Err(failure) if !failure.stopped => {
            ctx.step.warn(format!("with its old settings, {failure}"))
        }
        result => return result,
    }
    Ok(())
}

pub(crate) async fn end(ctx: HostContext) -> Result<(), Failure> {
    let script = sh!("rm -f {}", layout::RESTORE);
    let changes = vec![Change::new(format!("remove {}", layout::RESTORE))];
    ctx.change_by("end the restore", changes, script).await
}

/// The backup may hold the Nodes of hosts that have been removed, and pods that seem to run there.
pub(crate) async fn forget_removed(ctx: ClusterContext) -> Result<(), Failure> {
    let (api, mut changes) = (&ctx.state.api, Vec::new());
    for name in &ctx.state.membership.removed {
        if api.delete(&node::path(name)).await? {
            changes.push(Change::new(format!("delete the Node {name}")));
        }
        drain::forget_pods(api, name).await?;
    }
    // A host that left and came back may have another pod CIDR, and a Node's cannot change.
    for found in node::list(api).await? {
        let (name, was) = (found.name(), node::pod_cidr(&found));
        let now = (ctx.state.membership.member(name)).and_then(|member| member.pod_block);
        if now.is_some_and(|now| !was.is_empty() && was != now.to_string()) {
            api.delete(&node::path(name)).await?;
            changes.push(Change::new(format!(
                "delete the Node {name}, which has the old pod CIDR {was}"
            )));
        }
    }
    ctx.step
        .task("delete the Nodes of removed hosts", Outcome::of(changes));
    Ok(())
}

/// A restored Node is Ready because it was then. A renewed lease shows who is at work now.
pub(crate) async fn fresh(ctx: ClusterContext, restore: Arc<Restore>) -> Result<(), Failure> {
    let restored = restore.revision.get().copied().unwrap_or(0);
    let renewed = |lease: &Lease| match or_empty(&lease.metadata.resource_version).parse::<u64>() {
        Ok(revision) if revision > restored => Ok(()),
        _ => Err("its lease is still the backup's".to_owned()),
    };
    let cluster = &ctx.cluster().kubernetes;
    let controllers = [
        (Component::ControllerManager, &cluster.controller_manager),
        (Component::Scheduler, &cluster.scheduler),
    ];
    // Flags of the user's may rename the lease, or do without one.
    let controllers = controllers.into_iter().filter(|(_, settings)| {
        !settings
            .extra_args
            .keys()
            .any(|flag| flag == "leader-elect" || flag.starts_with("leader-elect-resource"))
    });
    let controllers =
        controllers.map(|(component, _)| ("kube-system", component.name().to_owned()));
    let nodes = ctx.run.ready_nodes().clone();
    let kubelets = nodes.into_iter().map(|name| ("kube-node-lease", name));
    let mut waits = Vec::new();
    for (namespace, name) in controllers.chain(kubelets) {
        let (api, limit) = (&ctx.state.api, ctx.timeout());
        waits.push(async move {
            let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
            let seen = api.watch_as(&path, limit, renewed).await;
            seen.map_err(|why| failure!("{name} has not reported since the restore: {why}"))
        });
    }
    ctx.waiting("controllers and kubelets to report", try_join_all(waits))
        .await?;
    ctx.step
        .task("check that controllers and kubelets report", Outcome::Ok);
    // The controllers take their lease before they have looked at anything.
    for workload in rollout::BUILT_IN {
        let api = &ctx.state.api;
        let recounted = wait::until(ctx.timeout(), || async {
            let found = api.get(&workload.path()).await;
            let found = found.map_err(|error| error.to_string())?;
            let pods = rollout::pods(api, workload.app).await;
            rollout::status_matches_pods(&found.unwrap_or_default(), &pods)
        });
        let stale = |why| failure!("{} has the backup's status: {why}", workload.name);
        ctx.waiting(workload.name, recounted.map_err(stale)).await?;
    }
    services::rollouts(ctx).await
}

/// What the steps of one restore share.
pub(crate) struct Restore {
    pub backup: Arc<Backup>,
    /// Members that the operator has declared gone for good.
    pub without: Vec<String>,
    pub attempt: Attempt,
    /// The highest revision that a running member reported.
    pub live_revision: OnceLock<u64>,
    /// The revision at which the restored etcd starts.
    pub revision: OnceLock<u64>,
}
