//! Running etcd on a host: in a new cluster, as an existing member, or by joining as a learner.

use futures::TryFutureExt;
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::context::{ClusterContext, HostContext};
use super::data_dir;
use super::membership_change::Verb;
use super::rolling::RoleChange;
use super::state::{ClusterState, Member};
use super::transaction::Done;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::wait;
use crate::cluster::etcd::membership::{self, Move};
use crate::cluster::etcd::{self, EtcdMember};
use crate::cluster::health::{self, Component};
use crate::cluster::pki;
use crate::host::membership::MemberRecord;
use crate::{sh, ssh};

const NO_QUORUM: &str = "bring back a majority of the etcd hosts";

/// The etcd hosts other than `name` that have data, and so may know the members.
fn etcd_peers<'a>(state: &'a ClusterState, name: &str) -> Vec<&'a ssh::Host> {
    state
        .etcd_hosts()
        .filter(|other| other.record.name != name && other.survey.has_etcd_data())
        .map(|other| &other.host)
        .collect()
}

/// The entry of `host` in etcd's member list.
pub(crate) fn entry_of<'a>(
    members: &'a [EtcdMember],
    host: &MemberRecord,
) -> Option<&'a EtcdMember> {
    let peer_url = host.etcd_peer_url();
    members.iter().find(|entry| entry.is_at(&peer_url))
}

pub(crate) fn role(first_start: Value) -> RoleChange<'static> {
    // Alone, a member cannot be healthy: `quorum` waits for all of them together.
    RoleChange {
        role: "etcd",
        variables: json!({"etcd": {"first_start": first_start}}),
        components: &[Component::Etcd],
        ..RoleChange::default()
    }
}

fn first_start(state: &ClusterState, initial: &str, peers: String) -> Value {
    json!({"peers": peers, "state": initial, "token": state.membership.cluster_id})
}

/// Runs the role together with the certificates that the member lacks.
async fn converge(ctx: &HostContext, first_start: Value) -> Result<bool, Failure> {
    ctx.converge(RoleChange {
        certificates: Certificates::of_etcd(ctx, ctx.renewal())?,
        ..role(first_start)
    })
    .await
}

/// Brings the member's certificates in line, and nothing else.
pub(crate) async fn renew(ctx: &HostContext, renewal: pki::Renewal) -> Result<(), Failure> {
    let renewing = ctx.converge(RoleChange {
        variables: json!({"only_certificates": true}),
        certificates: Certificates::of_etcd(ctx, renewal)?,
        ..role(Value::Null)
    });
    note_step(ctx, renewing).await
}

pub(crate) async fn member(ctx: HostContext) -> Result<(), Failure> {
    note_step(&ctx, Box::pin(run_member(&ctx))).await
}

/// Tells the step `quorum` that `work` has succeeded on this host, and whether it changed anything.
async fn note_step(ctx: &HostContext, work: Done<'_, bool>) -> Result<(), Failure> {
    let (name, changed) = (ctx.member.record.name.clone(), work.await?);
    ctx.run.etcd_steps().insert(name, changed);
    Ok(())
}

async fn run_member(ctx: &HostContext) -> Result<bool, Failure> {
    let (member, state) = (&ctx.member, &ctx.state);
    Box::pin(data_dir::of_etcd(ctx).converge(ctx)).await?;
    if member.survey.has_etcd_data() && health::etcd(&member.host).await.is_ok() {
        return converge(ctx, Value::Null).await;
    }
    let members = etcd::etcd_members(etcd_peers(state, &member.record.name))
        .await
        .ok()
        .map(|(_, members)| members);
    let is_replaced = (ctx.run.request.as_ref())
        .is_some_and(|request| request.verb == Verb::Replace && request.names(&member.record.name));
    match members {
        // Its data is from a member that is gone, or is given up because it does not run on it.
        Some(members) if is_replaced || entry_of(&members, &member.record).is_none() => {
            join_as_learner(ctx).await.map(|()| true)
        }
        _ if member.survey.has_etcd_data() => converge(ctx, Value::Null).await,
        None if state.founding => {
            let peers = membership::founders(&state.membership);
            converge(ctx, first_start(state, "new", peers)).await
        }
        _ => join_as_learner(ctx).await.map(|()| true),
    }
}

/// Joins a running etcd as a learner, which cannot cost it its quorum, and is then promoted.
async fn join_as_learner(ctx: &HostContext) -> Result<(), Failure> {
    let (member, state) = (&ctx.member, &ctx.state);
    let (record, peer_url) = (&member.record, member.record.etcd_peer_url());
    let others = etcd_peers(state, &record.name);
    if others.is_empty() {
        return Err(Failure::new("no host that answered holds etcd's data").with_help(NO_QUORUM));
    }
    let task = "join etcd";
    let changes = [
        format!("save a snapshot at {} on a member", etcd::SAFETY_SNAPSHOT),
        format!(
            "add {} to etcd as a learner, in place of any earlier member at its address, then promote it",
            record.name
        ),
    ];
    let report = || {
        ctx.step
            .task(task, Outcome::of(changes.clone().map(Change::new)))
    };
    if ctx.is_plan() {
        let peers = membership::founders(&state.membership);
        converge(ctx, first_start(state, "existing", peers)).await?;
        report();
        return Ok(());
    }

    let listed = wait::until(ctx.timeout(), || async {
        Ok(etcd::etcd_members(others.clone()).await?)
    });
    let no_quorum = |why: String| failure!("etcd has no quorum: {why}").with_help(NO_QUORUM);
    let (voter, _) = ctx
        .waiting("etcd's quorum", listed.map_err(no_quorum))
        .await?;
    ctx.step.hold(&ctx.run.pools.control_plane).await?;
    ctx.await_quorum(&[Component::Etcd]).await?;
    ctx.step.progress(task);
    etcd::snapshot(voter, etcd::SAFETY_SNAPSHOT).await?;
    let set_aside = etcd::stop::etcd_then(sh!(
        r#"[ ! -e {data} ] || mv -T {data} {data}".before-$(date +%Y%m%dT%H%M%S)""#,
        data = data_dir::of_etcd(ctx).path("member")
    ));
    ctx.shell("setting old etcd data aside", set_aside).await?;

    let added = wait::until(ctx.timeout(), || async {
        let (voter, members) = etcd::etcd_members(others.clone()).await?;
        let Some(next) = membership::towards_membership(&members, &peer_url) else {
            return Ok(members);
        };
        etcd::run(voter, &next.script(record)).await?;
        Err("the list of members is still changing".to_owned())
    });
    let members = added
        .await
        .map_err(|why| failure!("etcd did not add the member: {why}").in_task(task))?;
    let peers = membership::initial_cluster(
        &members,
        record.etcd.as_deref().unwrap_or_default(),
        &peer_url,
    );
    converge(ctx, first_start(state, "existing", peers)).await?;
    state
        .health(member)
        .wait(&[Component::Etcd], ctx.timeout())
        .await?;
    promote(ctx, member).await?;
    report();
    Ok(())
}

/// Makes the host a voter. etcd refuses until the learner has caught up.
pub(crate) async fn promote(ctx: &ClusterContext, learner: &Member) -> Result<(), Failure> {
    let record = &learner.record;
    let promoted = wait::until(ctx.timeout(), || async {
        let (voter, members) = etcd::etcd_members(etcd_peers(&ctx.state, &record.name)).await?;
        match entry_of(&members, record) {
            Some(entry) if entry.learner => {
                etcd::run(voter, &Move::Promote(entry.id).script(record)).await?;
                Err("it is still a learner".to_owned())
            }
            Some(_) => Ok(()),
            None => Err("it is no longer listed".to_owned()),
        }
    });
    promoted
        .await
        .map_err(|why| failure!("etcd did not promote {}: {why}", record.name))
}
