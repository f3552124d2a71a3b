//! Running etcd on a host: as a founder, as a member already, or by taking a seat.

use serde_json::{Value, json};

use super::certificates::Certificates;
use super::context::{Site, Stage};
use super::membership_change::Verb;
use super::rolling::Guarded;
use super::state::{Present, View};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::wait;
use crate::cluster::etcd::membership::{self, Move};
use crate::cluster::etcd::{self, Seat};
use crate::cluster::health::{self, Component};
use crate::cluster::pki;
use crate::config::layout;
use crate::{sh, ssh};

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
        ..Guarded::default()
    }
}

fn first_start(view: &View, state: &str, peers: String) -> Value {
    json!({"peers": peers, "state": state, "token": view.roster.cluster_id})
}

/// Runs the role together with the certificates that the member lacks.
async fn converge(site: &Site, first_start: Value) -> Result<bool, Failure> {
    site.converge(Guarded {
        certificates: Certificates::of_etcd(site, site.renewal())?,
        ..role(first_start)
    })
    .await
}

/// Brings the member's certificates in line, and nothing else.
pub async fn renew(site: &Site, renewal: pki::Renewal) -> Result<(), Failure> {
    let renewing = site.converge(Guarded {
        variables: json!({"only_certificates": true}),
        certificates: Certificates::of_etcd(site, renewal)?,
        ..role(Value::Null)
    });
    let changed = renewing.await?;
    site.run
        .etcd_steps()
        .insert(site.here.member.name.clone(), changed);
    Ok(())
}

pub async fn member(site: Site) -> Result<(), Failure> {
    let changed = Box::pin(run_member(&site)).await?;
    site.run
        .etcd_steps()
        .insert(site.here.member.name.clone(), changed);
    Ok(())
}

async fn run_member(site: &Site) -> Result<bool, Failure> {
    let (here, view) = (&site.here, &site.view);
    if has_data(here) && health::etcd(&here.host).await.is_ok() {
        return converge(site, Value::Null).await;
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
    let is_replaced = (site.run.request.as_ref())
        .is_some_and(|request| request.verb == Verb::Replace && request.names(&here.member.name));
    match seats {
        // Its data is from a member that is gone, or is given up because it does not run on it.
        Some(seats) if is_replaced || !seated(&seats) => take_seat(site).await.map(|()| true),
        _ if has_data(here) => converge(site, Value::Null).await,
        None if view.founding => {
            let peers = membership::founders(&view.roster);
            converge(site, first_start(view, "new", peers)).await
        }
        _ => take_seat(site).await.map(|()| true),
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
        let peers = membership::founders(&view.roster);
        converge(site, first_start(view, "existing", peers)).await?;
        report();
        return Ok(());
    }

    let listed = wait::until(site.timeout(), || async {
        Ok(etcd::seats(others.clone()).await?)
    });
    let no_quorum =
        |why: String| Failure::new(format!("etcd has no quorum: {why}")).with_help(NO_QUORUM);
    let (witness, _) = site
        .waiting("etcd's quorum", async { listed.await.map_err(no_quorum) })
        .await?;
    site.step.hold(&site.run.turns.keepers).await?;
    site.await_quorum(&[Component::Etcd]).await?;
    site.step.progress(task);
    etcd::snapshot(witness, etcd::SAFETY_SNAPSHOT).await?;
    let set_aside = etcd::stop::etcd_then(sh!(
        r#"[ ! -e {data} ] || mv -T {data} {data}".before-$(date +%Y%m%dT%H%M%S)""#,
        data = layout::ETCD_DATA
    ));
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
        .map_err(|why| Failure::new(format!("etcd did not add the member: {why}")).in_task(task))?;
    let peers = membership::initial_cluster(
        &seats,
        member.etcd.as_deref().unwrap_or_default(),
        &peer_url,
    );
    converge(site, first_start(view, "existing", peers)).await?;
    view.health(here)
        .wait(&[Component::Etcd], site.timeout())
        .await?;
    promote(site, here).await?;
    report();
    Ok(())
}

/// Makes the host a voter. etcd refuses until the learner has caught up.
pub async fn promote(stage: &Stage, learner: &Present) -> Result<(), Failure> {
    let member = &learner.member;
    let promoted = wait::until(stage.timeout(), || async {
        let (witness, seats) = etcd::seats(witnesses(&stage.view, &member.name)).await?;
        match seats
            .iter()
            .find(|seat| seat.is_at(&member.etcd_peer_url()))
        {
            Some(seat) if seat.learner => {
                etcd::run(witness, &Move::Promote(seat.id).script(member)).await?;
                Err("it is still a learner".to_owned())
            }
            Some(_) => Ok(()),
            None => Err("it is no longer listed".to_owned()),
        }
    });
    promoted
        .await
        .map_err(|why| Failure::new(format!("etcd did not promote {}: {why}", member.name)))
}

/// The step of `apply` that keeps an etcd host's timer as the file describes it.
pub async fn schedule_backups(site: Site) -> Result<(), Failure> {
    let variables = serde_json::json!({"backup": site.cluster().etcd.backup});
    site.run_role("etcd_backup", variables).await
}
