//! Taking one host out of the cluster. Each part looks first, so a second run does what is left.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use super::builder::Work;
use super::context::{ClusterContext, HostContext};
use super::etcd::entry_of;
use super::membership_change::{HostState, Leaver};
use super::rolling::quorum::{self, PASSING_FAULT};
use super::state::Member;
use super::verify::{Trigger, Verifier};
use super::{denial, services};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::wait;
use crate::cluster::etcd::membership::{self, Move};
use crate::cluster::etcd::{self, EtcdMember};
use crate::cluster::health::quorum::{Outage, Quorum};
use crate::cluster::network::proxy;
use crate::cluster::objects::Meta;
use crate::cluster::{drain, node, preflight};
use crate::config::{ProxyMode, layout};
use crate::host::clean;
use crate::host::membership::{MemberRecord, Membership};
use crate::{sh, ssh};

/// A voter that stays, with etcd's members as it lists them.
async fn listing(ctx: &ClusterContext) -> Result<(&Member, Vec<EtcdMember>), String> {
    let mut reason = "no etcd host that stays answers".to_owned();
    let hosts = ctx.state.etcd_hosts();
    for voter in Vec::from_iter(hosts.filter(|host| host.survey.facts.has(layout::ETCD_DATA))) {
        match etcd::etcd_members([&voter.host]).await {
            Ok((_, members)) => return Ok((voter, members)),
            Err(why) => reason = why.to_string(),
        }
    }
    Err(reason)
}

async fn await_listing(ctx: &ClusterContext) -> Result<(&Member, Vec<EtcdMember>), Failure> {
    let listed = wait::until(ctx.timeout(), || listing(ctx)).await;
    listed.map_err(|why| failure!("etcd does not list its members: {why}"))
}

/// The leaver as a member, if etcd still lists it.
async fn still_listed<'a>(
    ctx: &ClusterContext,
    leaver: &'a Leaver,
) -> Result<Option<&'a MemberRecord>, Failure> {
    let Some(member) = leaver
        .record
        .as_ref()
        .filter(|member| member.etcd.is_some())
    else {
        return Ok(None);
    };
    let (_, members) = await_listing(ctx).await?;
    Ok(entry_of(&members, member).map(|_| member))
}

async fn record(
    ctx: &ClusterContext,
    membership: &Membership,
    summary: &str,
) -> Result<(), Failure> {
    let file = membership.file();
    let holders = ctx
        .state
        .present
        .values()
        .filter(|host| host.survey.membership.is_some());
    let writes: Vec<_> = holders.map(|host| file.write(&host.host)).collect();
    let writing = async { try_join_all(writes).await.map(drop) };
    ctx.change("record the removal", vec![Change::new(summary)], writing)
        .await
}

/// The last look before the point of no return: a drain can take long.
async fn secure(ctx: &ClusterContext, leaver: &Leaver, leavers: &[Leaver]) -> Result<(), Failure> {
    let spares = |quorum: &Quorum| quorum.may_spare(&leaver.name, Outage::Removal);
    let check = quorum::check(&ctx.state, leavers, Outage::Removal, PASSING_FAULT, spares);
    ctx.unless_plan(check).await?;
    save_etcd(ctx, leaver).await
}

pub(super) async fn save_etcd(ctx: &ClusterContext, leaver: &Leaver) -> Result<(), Failure> {
    if still_listed(ctx, leaver).await?.is_none() {
        return Ok(());
    }
    let (voter, _) = await_listing(ctx).await?;
    let change = Change::new(format!(
        "save a snapshot at {} on {}",
        etcd::SAFETY_SNAPSHOT,
        voter.record.name
    ));
    let saving = etcd::snapshot(&voter.host, etcd::SAFETY_SNAPSHOT);
    ctx.change("save etcd's data", vec![change], saving).await
}

/// The member is removed while it runs: stopped first, it would count against the quorum.
pub(super) async fn leave_etcd(ctx: &ClusterContext, leaver: &Leaver) -> Result<(), Failure> {
    let Some(member) = still_listed(ctx, leaver).await? else {
        return Ok(());
    };
    let leaving = async {
        let (successor, members) = await_listing(ctx).await?;
        if let Some((host, successor)) = leaver.host().zip(entry_of(&members, &successor.record))
            && let Err(why) = membership::hand_over(host, successor).await
        {
            ctx.step.warn(format!(
                "etcd's leadership was not moved, so it will hold an election: {why}"
            ));
        }
        let gone = wait::until(ctx.timeout(), || async {
            let (voter, members) = listing(ctx).await?;
            let Some(entry) = entry_of(&members, member) else {
                return Ok(());
            };
            etcd::run(&voter.host, &Move::Remove(entry.id).script(member)).await?;
            Err("it is still listed".to_owned())
        });
        gone.await
            .map_err(|why| failure!("etcd did not remove {}: {why}", member.name))
    };
    let change = Change::new(format!(
        "remove {} from etcd, after moving leadership off it",
        member.name
    ));
    ctx.change("leave etcd", vec![change], leaving).await
}

async fn delete_node(ctx: &ClusterContext, leaver: &Leaver) -> Result<(), Failure> {
    let (api, path) = (&ctx.state.api, node::path(&leaver.name));
    let change = Change::new(format!("delete the Node {}", leaver.name));
    let changes = Vec::from_iter(api.get(&path).await?.map(|_| change));
    let deleting = async {
        // A kubelet that starts again would register again.
        if let Some(host) = leaver.host() {
            let stop = sh!(
                "[ ! -e /etc/systemd/system/kubelet.service ] || systemctl --quiet disable --now kubelet"
            );
            host.run(&ssh::User::Root, &stop)
                .await?
                .checked("stopping the kubelet")?;
        }
        api.delete(&path).await?;
        Ok(())
    };
    ctx.change("delete the Node", changes, deleting).await
}

pub(super) async fn warn_of_snapshots(
    ctx: &ClusterContext,
    host: &ssh::Host,
) -> Result<(), Failure> {
    let folder = &ctx.cluster().etcd.backup.folder;
    let look = sh!("ls {}/snapshot-*.db", folder);
    if host.run(&ssh::User::Root, &look).await?.success() {
        ctx.step.warn(format!(
            "the scheduled snapshots in {folder} stay, and hold every Secret"
        ));
    }
    Ok(())
}

/// The removed hosts, but for those whose turn comes after `leaver`: a drain needs the kubelet.
fn denied(ctx: &ClusterContext, leaver: &Leaver, leavers: &[Leaver]) -> BTreeSet<String> {
    let mut removed = ctx.state.membership.removed.clone();
    let later = leavers.iter().skip_while(|other| other.name != leaver.name);
    for other in later.skip(1).filter(|other| other.record.is_some()) {
        removed.remove(&other.name);
    }
    removed
}

async fn depart(ctx: &ClusterContext, leaver: &Leaver, leavers: &[Leaver]) -> Result<(), Failure> {
    let name = leaver.name.as_str();
    let has_left = leaver.record.is_none();
    let is_wiped = matches!(leaver.host_state, HostState::Wiped);
    if has_left && is_wiped && ctx.state.api.get(&node::path(name)).await?.is_some() {
        ctx.step.warn(format!("{name} has a Node again. To clean the machine behind it, list that in the inventory and run this again"));
    }
    // Without its host, the kubelet has been seen to be silent, and would end no evicted pod.
    let mut undrained = Vec::new();
    if let Some(request) = ctx.run.request.as_ref().filter(|_| leaver.host().is_some()) {
        Box::pin(ctx.drain(name, "remove", &request.drain)).await?;
    } else if leaver.record.as_ref().is_none_or(MemberRecord::is_node) {
        undrained = drain::undrained(&ctx.state.api, name).await?;
    }
    if let Some([marked, _]) = &leaver.memberships {
        ctx.or_uncordon(name, Box::pin(secure(ctx, leaver, leavers)))
            .await?;
        let summary = "mark the host as removed, so that apply does not join it again";
        record(ctx, marked, summary).await?;
    }
    Box::pin(leave_etcd(ctx, leaver)).await?;
    Box::pin(denial::converge(ctx, &denied(ctx, leaver, leavers))).await?;
    Box::pin(delete_node(ctx, leaver)).await?;
    match (&leaver.host_state, leaver.credentials()) {
        (HostState::Answers(host), _) => {
            clean::host(host, &ctx.step, ctx.mode()).await?;
            warn_of_snapshots(ctx, host).await?;
        }
        (HostState::Silent(why), Some(credentials)) => ctx.step.warn(format!(
            "{name} does not answer ({why}), so it is not cleaned. Its disk still holds {credentials}. \
             Erase that disk, or list the host in the inventory when it is back and run `provision node remove {name}`"
        )),
        (HostState::Silent(why), None) => ctx.step.warn(format!("{name} does not answer ({why}), so it is not cleaned")),
        (HostState::Wiped, _) => {}
    }
    if let Some(warning) = leaver.s3_warning(ctx.cluster().etcd.backup.s3.is_some()) {
        ctx.step.warn(warning);
    }
    let forgetting = drain::forget_pods(&ctx.state.api, name);
    ctx.unless_plan(forgetting).await?;
    ctx.step
        .task("delete the node's pods", Outcome::of(undrained));
    match &leaver.memberships {
        Some([_, gone]) => record(ctx, gone, "drop the host from the membership").await,
        None => Ok(()),
    }
}

/// Its pods are deleted with no word from its kubelet, which is safe only if that has stopped.
async fn demand_silence(ctx: &ClusterContext, leaver: &Leaver) -> Result<(), Failure> {
    let name = &leaver.name;
    let (how, cure) = match &leaver.host_state {
        HostState::Answers(_) => return Ok(()),
        HostState::Silent(why) => (
            format!("SSH does not reach it ({why})"),
            "repair its SSH access",
        ),
        HostState::Wiped => (
            "not on the machine that answers under its name".to_owned(),
            "list the old machine in the inventory and `provision node remove` it",
        ),
    };
    if !drain::lease::is_renewed(&ctx.state.api, name).await? {
        return Ok(());
    }
    Err(failure!("refused: {name} still runs and renews its Lease, but {how}. Its pods cannot be stopped, and could run twice; nothing was changed")
    .with_help(format!("{cure}, or switch it off; then run this again")))
}

pub(super) fn about(ctx: &ClusterContext, leaver: &Leaver) -> ClusterContext {
    let machine = ctx.run.project.machine(&leaver.name);
    let host = machine.map_or(&leaver.name, |machine| &machine.inventory_name);
    ClusterContext {
        step: ctx.step.on_host(host),
        ..ctx.clone()
    }
}

/// What must be known of all leavers before the first of them is touched.
async fn look_ahead(ctx: &ClusterContext, leavers: &[Leaver]) -> Result<(), Failure> {
    if leavers.iter().any(|leaver| leaver.record.is_none()) {
        // A killed run may have been restarting the only API server.
        ctx.await_api(ctx.timeout()).await?;
    }
    let is_node = |leaver: &&Leaver| leaver.record.as_ref().is_none_or(MemberRecord::is_node);
    let nodes = Vec::from_iter(leavers.iter().filter(is_node));
    let watches = Vec::from_iter(nodes.iter().map(|leaver| demand_silence(ctx, leaver)));
    ctx.waiting(
        "a sign of life from hosts that do not answer",
        try_join_all(watches),
    )
    .await?;
    for leaver in nodes {
        if leaver.record.is_some() {
            let losses = drain::volumes::losses(&ctx.state.api, &leaver.name, leaver.host());
            let outcome = Outcome::of(losses.await?);
            about(ctx, leaver)
                .step
                .task("look for volumes on the node", outcome);
        }
    }
    Ok(())
}

/// One host at a time, in the order that preflight chose.
pub(crate) async fn departures(ctx: ClusterContext) -> Result<(), Failure> {
    let leavers = &ctx.state.leavers;
    Box::pin(look_ahead(&ctx, leavers)).await?;
    for leaver in leavers {
        if ctx.step.is_stopping() {
            return Err(Failure::stopped("the run was interrupted"));
        }
        ctx.step
            .progress(format!("draining and removing {}", leaver.name));
        depart(&about(&ctx, leaver), leaver, leavers).await?;
    }
    if let Some(warning) = ctx.state.trust.exposure_warning(&ctx.state.membership) {
        ctx.step.warn(warning);
    }
    Ok(())
}

pub(crate) async fn api(ctx: ClusterContext) -> Result<(), Failure> {
    ctx.await_api(ctx.timeout()).await
}

/// Why the file misdescribes the running network so much that a check by it would fail.
fn misleading_edit(ctx: &ClusterContext) -> Option<String> {
    let has_proxy = |host: &Member| {
        proxy::recorded(host.survey.facts.proxy_record.as_deref()).mode != ProxyMode::None
    };
    let mut nodes = (ctx.state.present.values()).filter(|host| host.survey.joined());
    let lacks_proxy =
        ctx.cluster().network.proxy.mode != ProxyMode::None && !nodes.any(|host| has_proxy(host));
    preflight::impossible_edit(ctx.cluster(), &ctx.state.membership)
        .or_else(|| lacks_proxy.then(|| "kube-proxy is yet to be applied".to_owned()))
}

/// Finds the nodes on which pods can be checked, and waits for kube-proxy and CoreDNS there.
pub(crate) async fn rollouts(ctx: ClusterContext) -> Result<(), Failure> {
    if let Some(edit) = misleading_edit(&ctx) {
        ctx.step.warn(format!("pods are not checked: {edit}"));
        return Ok(());
    }
    for found in node::list(&ctx.state.api).await? {
        let name = found.name();
        match node::ready(&found) {
            _ if !ctx.state.present.contains_key(name) => {}
            Ok(()) => drop(ctx.run.ready_nodes().insert(name.to_owned())),
            Err(why) => ctx.step.warn(format!("{name} is not Ready: {why}")),
        }
    }
    services::rollouts(ctx).await
}

/// The step `verify`, on the nodes that [`rollouts`] has found.
pub(crate) fn verify() -> impl Work<HostContext> {
    let work = Verifier::work(Trigger::Upkeep);
    move |ctx: HostContext| async move {
        let is_ready = ctx.run.ready_nodes().contains(&ctx.member.record.name);
        match is_ready {
            true => work.start(ctx).await,
            false => Ok(()),
        }
    }
}

/// Asks the cluster once more, now that the hosts that stay have learnt of the removal.
pub(crate) async fn confirm(ctx: ClusterContext) -> Result<(), Failure> {
    for leaver in &ctx.state.leavers {
        let name = &leaver.name;
        if still_listed(&ctx, leaver).await?.is_some() {
            return Err(failure!("etcd lists {name} again"));
        }
        if ctx.state.api.get(&node::path(name)).await?.is_some() {
            return Err(failure!("the Node {name} is still there").with_help(
                "a finalizer holds it, or its kubelet has registered again: switch the machine off, and run again",
            ));
        }
        ctx.step
            .task(format!("check that {name} is gone"), Outcome::Ok);
    }
    Ok(())
}
