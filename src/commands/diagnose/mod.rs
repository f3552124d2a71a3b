//! `diagnose`: what is wrong, what shows it, and what mends it. It only reads, and needs only SSH.

mod archive;
mod components;
mod etcd;
mod finding;
mod hosts;
mod log;
mod objects;
mod pods;
mod ports;
mod scrub;
mod system;
mod webhooks;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};

use self::archive::Contents;
use self::finding::{Check, Diagnosis, Finding, Notes};
use super::certs;
use crate::host::membership::Membership;
use crate::steps::project::Project;
use crate::steps::project::identity::Hosts;
use crate::steps::state::{self, ClusterState};
use crate::steps::unfinished;

const HOSTS_AT_ONCE: usize = 100;
/// A host with a hung disk may log in and then never answer.
const HOST_LIMIT: Duration = Duration::from_secs(60);

/// What every check starts from.
#[derive(Clone, Copy)]
struct Context<'a> {
    project: &'a Project,
    hosts: &'a Hosts,
    /// Absent while no control plane or etcd host answers.
    membership: Option<&'a Membership>,
    /// Absent also while the CAs cannot be read.
    state: Option<&'a ClusterState>,
    /// Whether an archive is wanted.
    gathers: bool,
}

/// What the records on the hosts say of commands that have not ended.
fn of_records(ctx: Context<'_>) -> Vec<Finding> {
    let mut found = Vec::new();
    for command in [unfinished::RESET, unfinished::RESTORE] {
        if let Err(failure) = command.refuse(ctx.project, &ctx.hosts.surveys) {
            found.push(Finding::of(Check::Unfinished, &failure));
        }
    }
    for text in unfinished::of_apply(&ctx.hosts.surveys, ctx.membership) {
        found.push(Finding::of_sentence(Check::Unfinished, &text));
    }
    // `--keep-old` stops there on purpose.
    let rotation = (ctx.state).and_then(|state| certs::check::unfinished_rotation(&state.trust));
    found.extend(rotation.map(|text| Finding::of_sentence(Check::Unfinished, &text).warning()));
    let Some(membership) = ctx.membership else {
        return found;
    };
    for name in unfinished::with_other_roles(ctx.project, membership) {
        let due = Finding::new(
            Check::Unfinished,
            unfinished::OTHER_ROLES,
            "run `provision apply`",
        );
        found.push(due.on(name).warning());
    }
    for member in &membership.members {
        let name = &member.name;
        if membership.removed.contains(name) {
            let help = format!("run `provision node remove {name}` again");
            found.push(
                Finding::new(Check::Unfinished, "its removal has not finished", help).on(name),
            );
        } else if ctx.project.machine(name).is_none() {
            let message = "it is a member, but not in the inventory, and was not looked at";
            let help = format!("list it again, or run `provision node remove {name}`");
            found.push(Finding::new(Check::Host, message, help).on(name));
        }
    }
    found
}

/// The contents are empty unless `gathers`.
pub(crate) async fn observe(project: &Project, gathers: bool) -> (Diagnosis, Contents) {
    let hosts = Hosts::survey_within(project, |_| true, HOST_LIMIT).await;
    let membership = state::newest_membership(project, &hosts.surveys);
    let state = ClusterState::recorded(project, &hosts.surveys);
    let ctx = Context {
        project,
        hosts: &hosts,
        membership: membership.as_ref(),
        state: state.as_ref().ok(),
        gathers,
    };
    let mut notes = Notes {
        findings: of_records(ctx),
        ..Notes::default()
    };
    if let Err(failure) = &state {
        // Its advice is for a cluster that is gone, and this one may only be out of reach.
        if membership.is_some() {
            notes
                .findings
                .push(Finding::of(Check::Certificate, failure));
        } else if hosts.first_absence().is_none() {
            notes.findings.push(Finding::of(Check::Host, failure));
        }
        let what = "the API, and the components' ports and health endpoints";
        notes.unchecked.push(format!("{what}: {failure}"));
    }

    let of_hosts = async {
        let looks = (project.cluster.machines.iter()).map(|machine| hosts::look(ctx, machine));
        let looks: Vec<_> = stream::iter(looks)
            .buffer_unordered(HOSTS_AT_ONCE)
            .collect()
            .await;
        let (mut all, mut listening) = (Notes::default(), BTreeMap::new());
        for look in looks {
            all.add(look.notes);
            listening.insert(look.name, look.listening);
        }
        if let Some(state) = ctx.state {
            all.findings.extend(ports::look(state, &listening).await);
        }
        all
    };
    let (of_hosts, of_etcd, of_api) = tokio::join!(
        Box::pin(of_hosts),
        Box::pin(etcd::look(ctx)),
        Box::pin(objects::look(ctx))
    );
    for part in [of_hosts, of_etcd, of_api] {
        notes.add(part);
    }
    let diagnosis = Diagnosis::new(&project.cluster.name, notes.findings, notes.unchecked);
    (
        diagnosis,
        Contents {
            files: notes.files,
            secrets: notes.secrets,
        },
    )
}
