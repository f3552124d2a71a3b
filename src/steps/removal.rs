//! Taking one host out of the cluster. Each part looks first, so a second run does what is left.

use futures::future::try_join_all;

use super::context::Stage;
use super::membership_change::{Leaver, Remains};
use super::rolling::quorum::{self, PASSING_FAULT};
use super::state::Present;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::wait;
use crate::cluster::etcd::membership::{self, Move};
use crate::cluster::etcd::{self, Seat};
use crate::cluster::health::quorum::Outage;
use crate::cluster::{drain, node};
use crate::config::layout;
use crate::host::clean;
use crate::host::membership::{Member, Roster};
use crate::{sh, ssh};

/// The hosts that stay and hold etcd's data.
fn witnesses(stage: &Stage) -> Vec<&Present> {
    let hosts = stage
        .view
        .etcd_hosts()
        .filter(|one| one.survey.facts.has(layout::ETCD_DATA));
    hosts.map(AsRef::as_ref).collect()
}

/// A voter that stays, with etcd's members as it lists them.
async fn listing(stage: &Stage) -> Result<(&Present, Vec<Seat>), String> {
    let mut reason = "no etcd host that stays answers".to_owned();
    for witness in witnesses(stage) {
        match etcd::seats([&witness.host]).await {
            Ok((_, seats)) => return Ok((witness, seats)),
            Err(why) => reason = why.to_string(),
        }
    }
    Err(reason)
}

async fn patient_listing(stage: &Stage) -> Result<(&Present, Vec<Seat>), Failure> {
    let listed = wait::until(stage.timeout(), || listing(stage)).await;
    listed.map_err(|why| Failure::new(format!("etcd does not list its members: {why}")))
}

fn seat_of<'a>(seats: &'a [Seat], member: &Member) -> Option<&'a Seat> {
    seats
        .iter()
        .find(|seat| seat.is_at(&member.etcd_peer_url()))
}

/// The leaver as a member, if etcd still lists it.
async fn seated<'a>(stage: &Stage, leaver: &'a Leaver) -> Result<Option<&'a Member>, Failure> {
    let Some(member) = leaver
        .member
        .as_ref()
        .filter(|member| member.etcd.is_some())
    else {
        return Ok(None);
    };
    let (_, seats) = patient_listing(stage).await?;
    Ok(seat_of(&seats, member).map(|_| member))
}

async fn record(stage: &Stage, roster: &Roster, summary: &str) -> Result<(), Failure> {
    let file = roster.file();
    let keepers = stage
        .view
        .present
        .values()
        .filter(|one| one.survey.roster.is_some());
    let writes: Vec<_> = keepers.map(|one| file.write(&one.host)).collect();
    let writing = async { try_join_all(writes).await.map(drop) };
    stage
        .change("record the removal", vec![Change::new(summary)], writing)
        .await
}

/// The last look before the point of no return: a drain can take long.
async fn secure(stage: &Stage, leaver: &Leaver, leavers: &[Leaver]) -> Result<(), Failure> {
    if !stage.is_plan() {
        quorum::check(
            &stage.view,
            leavers,
            Outage::Removal,
            PASSING_FAULT,
            |quorum| quorum.may_spare(&leaver.name, Outage::Removal),
        )
        .await?;
    }
    if seated(stage, leaver).await?.is_none() {
        return Ok(());
    }
    let (witness, _) = patient_listing(stage).await?;
    let change = Change::new(format!(
        "save a snapshot at {} on {}",
        etcd::SAFETY_SNAPSHOT,
        witness.member.name
    ));
    stage
        .change(
            "save etcd's data",
            vec![change],
            etcd::snapshot(&witness.host, etcd::SAFETY_SNAPSHOT),
        )
        .await
}

/// The member is removed while it runs: stopped first, it would count against the quorum.
async fn leave_etcd(stage: &Stage, leaver: &Leaver) -> Result<(), Failure> {
    let Some(member) = seated(stage, leaver).await? else {
        return Ok(());
    };
    let leaving = async {
        let (heir, seats) = patient_listing(stage).await?;
        if let Some((host, heir)) = leaver.host().zip(seat_of(&seats, &heir.member))
            && let Err(why) = membership::hand_over(host, heir).await
        {
            stage.step.warn(format!(
                "etcd's leadership was not moved, so it will hold an election: {why}"
            ));
        }
        let gone = wait::until(stage.timeout(), || async {
            let (witness, seats) = listing(stage).await?;
            let Some(seat) = seat_of(&seats, member) else {
                return Ok(());
            };
            etcd::run(&witness.host, &Move::Remove(seat.id).script(member)).await?;
            Err("it is still listed".to_owned())
        });
        gone.await
            .map_err(|why| Failure::new(format!("etcd did not remove {}: {why}", member.name)))
    };
    let change = Change::new(format!(
        "remove {} from etcd, after moving leadership off it",
        member.name
    ));
    stage.change("leave etcd", vec![change], leaving).await
}

async fn delete_node(stage: &Stage, leaver: &Leaver) -> Result<(), Failure> {
    let (api, path) = (&stage.view.api, node::path(&leaver.name));
    let changes = Vec::from_iter(
        api.get(&path)
            .await?
            .map(|_| Change::new(format!("delete the Node {}", leaver.name))),
    );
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
    stage.change("delete the Node", changes, deleting).await
}

async fn warn_of_snapshots(stage: &Stage, host: &ssh::Host) -> Result<(), Failure> {
    let folder = &stage.cluster().etcd.backup.folder;
    let look = sh!("ls {}/snapshot-*.db", folder);
    if host.run(&ssh::User::Root, &look).await?.success() {
        stage.step.warn(format!(
            "the scheduled snapshots in {folder} stay, and hold every Secret"
        ));
    }
    Ok(())
}

async fn depart(stage: &Stage, leaver: &Leaver, leavers: &[Leaver]) -> Result<(), Failure> {
    let name = leaver.name.as_str();
    let has_left = leaver.member.is_none();
    let is_wiped = matches!(leaver.remains, Remains::Wiped);
    if has_left && is_wiped && stage.view.api.get(&node::path(name)).await?.is_some() {
        stage.step.warn(format!("{name} has a Node again. To clean the machine behind it, list that in the inventory and run this again"));
    }
    // Without its host, the kubelet has been seen to be silent, and would end no evicted pod.
    let mut undrained = Vec::new();
    if let Some(request) = stage
        .run
        .request
        .as_ref()
        .filter(|_| leaver.host().is_some())
    {
        Box::pin(stage.drain(name, "remove", request.drain_limit)).await?;
    } else if leaver.member.as_ref().is_none_or(Member::is_node) {
        undrained = drain::undrained(&stage.view.api, name).await?;
    }
    if let Some([marked, _]) = &leaver.rosters {
        stage
            .or_uncordon(name, Box::pin(secure(stage, leaver, leavers)))
            .await?;
        record(
            stage,
            marked,
            "mark the host as removed, so that apply does not join it again",
        )
        .await?;
    }
    Box::pin(leave_etcd(stage, leaver)).await?;
    Box::pin(delete_node(stage, leaver)).await?;
    match (&leaver.remains, leaver.credentials()) {
        (Remains::Answers(host), _) => {
            clean::host(host, &stage.step, stage.mode()).await?;
            warn_of_snapshots(stage, host).await?;
        }
        (Remains::Silent(why), Some(credentials)) => stage.step.warn(format!(
            "{name} does not answer ({why}), so it is not cleaned. Its disk still holds {credentials}. \
             Erase that disk, or list the host in the inventory when it is back and run `provision node remove {name}`"
        )),
        (Remains::Silent(why), None) => stage.step.warn(format!("{name} does not answer ({why}), so it is not cleaned")),
        (Remains::Wiped, _) => {}
    }
    if !stage.is_plan() {
        drain::forget_pods(&stage.view.api, name).await?;
    }
    stage
        .step
        .task("delete the node's pods", Outcome::of(undrained));
    match &leaver.rosters {
        Some([_, gone]) => record(stage, gone, "drop the host from the roster").await,
        None => Ok(()),
    }
}

/// Its pods are deleted with no word from its kubelet, which is safe only if that has stopped.
async fn demand_silence(stage: &Stage, leaver: &Leaver) -> Result<(), Failure> {
    let name = &leaver.name;
    let (how, cure) = match &leaver.remains {
        Remains::Answers(_) => return Ok(()),
        Remains::Silent(why) => (
            format!("SSH does not reach it ({why})"),
            "mend its SSH access",
        ),
        Remains::Wiped => (
            "not on the machine that answers under its name".to_owned(),
            "list the old machine in the inventory and `provision node remove` it",
        ),
    };
    if !drain::lease::is_renewed(&stage.view.api, name).await? {
        return Ok(());
    }
    Err(Failure::new(format!(
        "refused: {name} still runs and renews its Lease, but {how}. Its pods cannot be stopped, and could run twice; nothing was changed"
    ))
    .with_help(format!("{cure}, or switch it off; then run this again")))
}

fn about(stage: &Stage, leaver: &Leaver) -> Stage {
    let machine = stage.run.project.machine(&leaver.name);
    let host = machine.map_or(&leaver.name, |machine| &machine.inventory_name);
    Stage {
        step: stage.step.on_host(host),
        ..stage.clone()
    }
}

/// What must be known of all leavers before the first of them is touched.
async fn look_ahead(stage: &Stage, leavers: &[Leaver]) -> Result<(), Failure> {
    if leavers.iter().any(|leaver| leaver.member.is_none()) && !stage.is_plan() {
        // A killed run may have been restarting the only API server.
        let ready = wait::until(stage.timeout(), || stage.view.api.any_ready());
        let none = |why: String| Failure::new(format!("no API server is ready: {why}"));
        stage
            .waiting("the API", async { ready.await.map_err(none) })
            .await?;
    }
    let is_node = |leaver: &&Leaver| leaver.member.as_ref().is_none_or(Member::is_node);
    let nodes = Vec::from_iter(leavers.iter().filter(is_node));
    let watches = Vec::from_iter(nodes.iter().map(|leaver| demand_silence(stage, leaver)));
    stage
        .waiting(
            "a sign of life from hosts that do not answer",
            try_join_all(watches),
        )
        .await?;
    for leaver in nodes {
        if leaver.member.is_some() {
            let losses = drain::volumes::losses(&stage.view.api, &leaver.name, leaver.host());
            let outcome = Outcome::of(losses.await?);
            about(stage, leaver)
                .step
                .task("look for volumes on the node", outcome);
        }
    }
    Ok(())
}

/// One host at a time, in the order that preflight chose.
pub async fn departures(stage: Stage) -> Result<(), Failure> {
    let leavers = &stage.view.leavers;
    Box::pin(look_ahead(&stage, leavers)).await?;
    for leaver in leavers {
        if stage.step.is_stopping() {
            return Err(Failure::stopped("the run was interrupted"));
        }
        stage
            .step
            .progress(format!("draining and removing {}", leaver.name));
        depart(&about(&stage, leaver), leaver, leavers).await?;
    }
    Ok(())
}

/// Asks the cluster once more, now that the hosts that stay have been restarted.
pub async fn confirm(stage: Stage) -> Result<(), Failure> {
    for leaver in stage.view.leavers.iter().filter(|_| !stage.is_plan()) {
        let name = &leaver.name;
        if seated(&stage, leaver).await?.is_some() {
            return Err(Failure::new(format!("etcd lists {name} again")));
        }
        if stage.view.api.get(&node::path(name)).await?.is_some() {
            return Err(Failure::new(format!("the Node {name} is still there")).with_help(
                "a finalizer holds it, or its kubelet has registered again: switch the machine off, and run again",
            ));
        }
        stage
            .step
            .task(format!("check that {name} is gone"), Outcome::Ok);
    }
    Ok(())
}
