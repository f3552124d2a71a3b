//! Running etcd on a host: as a founder, as a member already, or by taking a seat.

use futures::future::{join_all, try_join_all};
use serde_json::{Value, json};

use crate::etcd::membership::{self, Move};
use crate::etcd::{self, Seat};
use crate::event::{Change, Failure, Outcome};
use crate::health::{self, Component};
use crate::workflow::certs::replace;
use crate::workflow::observe::{Present, View};
use crate::workflow::run::{Site, Stage};
use crate::workflow::turn::Guarded;
use crate::{layout, sh, ssh, wait};

const NO_QUORUM: &str = "bring back a majority of the etcd hosts";

fn has_data(host: &Present) -> bool {
    host.survey.has_etcd_data()
}

/// The etcd hosts other than `name` that have data, and so may know the members.
fn witnesses<'a>(view: &'a View, name: &str) -> Vec<&'a ssh::Host> {
    view.etcd_hosts()
        .filter(|other| other.member.name != name && has_data(other))
        .map(|other| &other.host)
        .collect()
}

pub fn role(first_start: Value) -> Guarded<'static> {
    // Alone, a member cannot be healthy: `quorum` waits for all of them together.
    Guarded {
        role: "etcd",
        variables: json!({"etcd": {"first_start": first_start}}),
        components: &[Component::Etcd],
        comes_up: false,
    }
}

fn first_start(view: &View, state: &str, peers: String) -> Value {
    json!({"peers": peers, "state": state, "token": view.roster.cluster_id})
}

pub async fn member(site: Site) -> Result<(), Failure> {
    let (here, view) = (&site.here, &site.view);
    Box::pin(replace::etcd(&site, site.renewal())).await?;

    if has_data(here) && health::etcd(&here.host).await.is_ok() {
        return site.converge(role(Value::Null)).await;
    }
    let seats = etcd::seats(witnesses(view, &here.member.name))
        .await
        .ok()
        .map(|(_, seats)| seats);
    let seated = |seats: &[Seat]| {
        seats
            .iter()
            .any(|seat| seat.is_at(&here.member.etcd_peer_url()))
    };
    match seats {
        // Its data is from a seat that is gone.
        Some(seats) if !seated(&seats) => take_seat(&site).await,
        _ if has_data(here) => site.converge(role(Value::Null)).await,
        None if view.founding => {
            site.converge(role(first_start(
                view,
                "new",
                membership::founders(&view.roster),
            )))
            .await
        }
        _ => take_seat(&site).await,
    }
}

/// Joins a running etcd as a learner, which cannot cost it its quorum, and is then promoted.
async fn take_seat(site: &Site) -> Result<(), Failure> {
    let (here, view) = (&site.here, &site.view);
    let (member, peer_url) = (&here.member, here.member.etcd_peer_url());
    let others = witnesses(view, &member.name);
    if others.is_empty() {
        return Err(Failure::new("no host that answered holds etcd's data").with_help(NO_QUORUM));
    }
    let task = "join etcd";
    let changes = [
        format!("save a snapshot at {} on a member", etcd::SAFETY_SNAPSHOT),
        format!(
            "add {} to etcd as a learner, in place of any seat that it had, then promote it",
            member.name
        ),
    ];
    let report = || {
        site.step
            .task(task, Outcome::of(changes.clone().map(Change::new)))
    };
    if site.is_plan() {
        site.converge(role(first_start(
            view,
            "existing",
            membership::founders(&view.roster),
        )))
        .await?;
        report();
        return Ok(());
    }

    let listed = wait::until(site.timeout(), || etcd::seats(others.clone()));
    let no_quorum =
        |why: String| Failure::new(format!("etcd has no quorum: {why}")).with_help(NO_QUORUM);
    let (witness, _) = site
        .waiting("etcd's quorum", async { listed.await.map_err(no_quorum) })
        .await?;
    site.step.hold(&site.run.turns.keepers).await?;
    site.step.progress(task);
    etcd::snapshot(witness, etcd::SAFETY_SNAPSHOT).await?;
    let set_aside = sh!(
        r#"systemctl stop etcd 2>/dev/null; [ ! -e {data} ] || mv {data} {data}".before-$(date +%Y%m%dT%H%M%S)""#,
        data = layout::ETCD_DATA
    );
    site.shell("setting old etcd data aside", set_aside).await?;

    let seated = wait::until(site.timeout(), || async {
        let (witness, seats) = etcd::seats(others.clone()).await?;
        let Some(next) = membership::towards_seat(&seats, &peer_url) else {
            return Ok(seats);
        };
        etcd::run(witness, &next.script(member)).await?;
        Err("the list of members is still changing".to_owned())
    });
    let seats = seated
        .await
        .map_err(|why| Failure::new(format!("etcd gave no seat: {why}")).in_task(task))?;
    let peers = membership::initial_cluster(
        &seats,
        member.etcd.as_deref().unwrap_or_default(),
        &peer_url,
    );
    site.converge(role(first_start(view, "existing", peers)))
        .await?;
    view.health(here)
        .wait(&[Component::Etcd], site.timeout())
        .await?;
    promote(site, here).await?;
    report();
    Ok(())
}

/// Makes the host a voter. etcd refuses until the learner has caught up.
async fn promote(stage: &Stage, learner: &Present) -> Result<(), Failure> {
    let member = &learner.member;
    let promoted = wait::until(stage.timeout(), || async {
        let (witness, seats) = etcd::seats(witnesses(&stage.view, &member.name)).await?;
        match seats
            .iter()
            .find(|seat| seat.is_at(&member.etcd_peer_url()))
        {
            Some(seat) if seat.learner => {
                etcd::run(witness, &Move::Promote(seat.id).script(member))
                    .await
                    .and(Err("it is still a learner".to_owned()))
            }
            Some(_) => Ok(()),
            None => Err("it is no longer listed".to_owned()),
        }
    });
    promoted
        .await
        .map_err(|why| Failure::new(format!("etcd did not promote {}: {why}", member.name)))
}

/// Waits for one member. One that fails is its host's fault, since the others may hold a quorum.
async fn settle(stage: &Stage, host: &Present) -> Result<(), Failure> {
    let settling = async {
        if health::etcd(&host.host).await.is_err() {
            let state = sh!("systemctl show --value -p ActiveState etcd");
            // Its own step did not get as far as starting it, and has said why.
            if !host
                .host
                .run(&ssh::User::Root, &state)
                .await?
                .text()
                .starts_with("activ")
            {
                return Ok(());
            }
            stage
                .view
                .health(host)
                .wait(&[Component::Etcd], stage.timeout())
                .await?;
        }
        // With that file, a member that lost its data would start afresh, perhaps as a new cluster.
        let forget = sh!(
            "[ ! -e {file} ] || {{ rm {file} && sync /etc/etcd; }}",
            file = layout::ETCD_FIRST_START
        );
        host.host
            .run(&ssh::User::Root, &forget)
            .await?
            .checked("ending etcd's first start")?;
        Ok(())
    };
    match settling.await {
        Err(failure) if stage.view.etcd_hosts().count() > 2 => stage
            .step
            .on_host(&host.machine.inventory_name)
            .fault(failure),
        result => return result,
    }
    Ok(())
}

/// Waits for each member that this run has started, and finishes what a killed run began.
pub async fn quorum(stage: Stage) -> Result<(), Failure> {
    let view = &stage.view;
    let hosts: Vec<_> = view.etcd_hosts().collect();
    if stage.is_plan() {
        let answers = join_all(hosts.iter().map(|host| health::etcd(&host.host))).await;
        for (host, answer) in hosts
            .iter()
            .zip(&answers)
            .filter(|(host, _)| has_data(host))
        {
            let step = stage.step.on_host(&host.machine.inventory_name);
            if let Err(why) = answer {
                step.warn(format!("etcd is not healthy: {why}"));
            } else if host.survey.facts.has(layout::ETCD_FIRST_START) {
                step.warn(
                    "an interrupted run left etcd's first start unfinished, which apply will end",
                );
            }
        }
        if answers.iter().all(Result::is_err) {
            return Ok(());
        }
    } else {
        let selected = hosts
            .iter()
            .filter(|host| stage.run.selects(&host.machine.inventory_name));
        let waits: Vec<_> = selected.map(|host| settle(&stage, host)).collect();
        stage.waiting("etcd", try_join_all(waits)).await?;
    }
    let listed = etcd::seats(hosts.iter().map(|host| &host.host).collect::<Vec<_>>()).await;
    let (_, seats) = listed
        .map_err(|why| Failure::new(format!("etcd has no quorum: {why}")).with_help(NO_QUORUM))?;
    for seat in &seats {
        match hosts
            .iter()
            .find(|host| seat.is_at(&host.member.etcd_peer_url()))
        {
            Some(host) if seat.learner && has_data(host) => {
                let change = Change::new(format!("promote etcd's learner {}", host.member.name));
                stage
                    .change("promote a learner", vec![change], promote(&stage, host))
                    .await?;
            }
            None if !view
                .roster
                .etcd_hosts()
                .chain(stage.run.leavers().iter().flat_map(|leaver| &leaver.member))
                .any(|member| seat.is_at(&member.etcd_peer_url())) =>
            {
                stage.step.warn(format!(
                    "etcd has a member that provision did not add: {} at {}",
                    seat.name,
                    seat.peer_urls.join(", ")
                ));
            }
            _ => {}
        }
    }
    stage.step.task("check etcd's quorum", Outcome::Ok);
    Ok(())
}
