//! `node reboot`. Each named host holds a record until all are through, so that none reboots twice.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use futures::future::try_join_all;
use jiff::Timestamp;

use super::context::{ClusterContext, HostContext};
use super::maintenance;
use super::state::Member;
use crate::base::event::Failure;
use crate::base::hash;
use crate::cluster::drain;
use crate::config::layout;
use crate::host::files::DesiredFile;
use crate::sh;
use crate::ssh::User;

const DONE_BEFORE: &str = "an unfinished run of this command has rebooted the host already";
/// A run that was given up must not keep hosts out of a reboot that has another reason.
const RESUME_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    Due,
    /// The boot that was to end, and the host's time then.
    Begun(String, Option<Timestamp>),
    /// Its record has been removed already.
    Finished,
}

#[derive(Clone)]
pub(crate) struct Reboots {
    drain: drain::Policy,
    /// By node name.
    stages: Arc<OnceLock<BTreeMap<String, Stage>>>,
}

impl Reboots {
    pub(crate) fn new(drain: &drain::Policy) -> Self {
        Self {
            drain: drain.clone(),
            stages: Arc::default(),
        }
    }
}

fn named(ctx: &ClusterContext) -> Vec<&Arc<Member>> {
    let hosts = ctx.state.present.values();
    Vec::from_iter(hosts.filter(|host| ctx.run.selects(&host.machine.inventory_name)))
}

/// Only a command for the same hosts resumes.
fn request_id(ctx: &ClusterContext) -> String {
    let names = Vec::from_iter(named(ctx).into_iter().map(|host| host.record.name.as_str()));
    hash::revision(names.join(" "))
}

fn record(ctx: &ClusterContext, stage: &str) -> DesiredFile {
    DesiredFile::public(layout::REBOOT, format!("1 {} {stage}\n", request_id(ctx)))
}

fn parse(text: &str, request_id: &str) -> Option<Stage> {
    match Vec::from_iter(text.split_whitespace()).as_slice() {
        ["1", id, "due"] if *id == request_id => Some(Stage::Due),
        ["1", id, boot, time] if *id == request_id => {
            Some(Stage::Begun((*boot).to_owned(), time.parse().ok()))
        }
        _ => None,
    }
}

/// All records are written before the first reboot, and removed after the last.
fn stage_without_record(found: &[Option<Stage>]) -> Stage {
    match found.iter().any(Option::is_some) && !found.contains(&Some(Stage::Due)) {
        true => Stage::Finished,
        false => Stage::Due,
    }
}

/// Whether the last reboot of the recorded run is too long ago to resume it.
fn is_given_up(found: &[Option<Stage>], now: Timestamp) -> bool {
    let times = found.iter().filter_map(|stage| match stage {
        Some(Stage::Begun(_, time)) => *time,
        _ => None,
    });
    (times.max())
        .is_some_and(|last| now.as_second().saturating_sub(last.as_second()) > RESUME_SECONDS)
}

async fn read(host: &Member, request_id: &str) -> Result<Option<Stage>, Failure> {
    let script = sh!("[ ! -e {path} ] || cat {path}", path = layout::REBOOT);
    let output = host.host.run(&User::Root, &script).await?;
    let text = output.checked("reading the record of a reboot")?.text();
    Ok(parse(&text, request_id))
}

pub(crate) async fn begin(ctx: ClusterContext, reboots: Reboots) -> Result<(), Failure> {
    let (hosts, id, due) = (named(&ctx), request_id(&ctx), record(&ctx, "due"));
    let reads = Vec::from_iter(hosts.iter().map(|host| read(host, &id)));
    let mut found = try_join_all(reads).await?;
    if is_given_up(&found, Timestamp::now()) {
        found.fill(None);
    }
    let (unrecorded, mut stages) = (stage_without_record(&found), BTreeMap::new());
    let mut writes = Vec::new();
    for (host, stage) in hosts.iter().zip(found) {
        if stage.is_none() && unrecorded == Stage::Due {
            writes.push(due.write(&host.host));
        }
        let stage = stage.unwrap_or_else(|| unrecorded.clone());
        stages.insert(host.record.name.clone(), stage);
    }
    reboots.stages.get_or_init(|| stages);
    ctx.unless_plan(try_join_all(writes)).await
}

pub(crate) async fn host(ctx: HostContext, reboots: Reboots) -> Result<(), Failure> {
    let (host, name) = (&ctx.member.host, &ctx.member.record.name);
    let (this_boot, now) = maintenance::boot(host).await?;
    let (since, is_taken_out) = match reboots.stages.get().and_then(|all| all.get(name)) {
        Some(Stage::Finished) => {
            ctx.step.warn(DONE_BEFORE);
            return Ok(());
        }
        Some(Stage::Begun(boot, time)) if *boot != this_boot => {
            ctx.step.warn(DONE_BEFORE);
            (*time, false)
        }
        _ => {
            Box::pin(maintenance::take_out(&ctx, &reboots.drain)).await?;
            let begun = record(&ctx, &format!("{this_boot} {}", now.unwrap_or_default()));
            ctx.or_uncordon(name, ctx.unless_plan(begun.write(host)))
                .await?;
            (
                Box::pin(maintenance::reboot(&ctx, "reboot the host")).await?,
                true,
            )
        }
    };
    let back = Box::pin(maintenance::bring_back(&ctx, since, is_taken_out)).await;
    // Another reboot may be the cure. The failure matters more than this record.
    if back.as_ref().is_err_and(|failure| !failure.stopped) {
        let due = record(&ctx, "due");
        let _ = ctx.unless_plan(due.write(host)).await;
    }
    back
}

async fn forget(host: &Member) -> Result<(), Failure> {
    let script = sh!("rm -f {}", layout::REBOOT);
    let output = host.host.run(&User::Root, &script).await?;
    output.checked("removing the record of a reboot").map(drop)
}

pub(crate) async fn finish(ctx: ClusterContext) -> Result<(), Failure> {
    let mut removals = Vec::new();
    for host in named(&ctx) {
        removals.push(forget(host));
    }
    try_join_all(removals).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_is_resumed_for_a_day_after_its_last_reboot() {
        let now = "2026-01-03T12:00:00Z".parse().unwrap();
        let old = "1 ours boot 2026-01-02T10:00:00Z";
        for (records, expected) in [
            (["1 ours due", ""], false),
            ([old, "1 ours due"], true),
            ([old, "1 ours boot 2026-01-02T13:00:00Z"], false),
        ] {
            let found = records.map(|text| parse(text, "ours"));
            assert_eq!(is_given_up(&found, now), expected, "{records:?}");
        }
    }

    #[test]
    fn a_host_without_a_record_is_due_unless_the_records_were_being_removed() {
        let begun = "1 ours boot 2026-01-02T10:04:05Z";
        for (records, stage) in [
            (["", "", ""], Stage::Due),
            (["1 ours due", "", ""], Stage::Due),
            ([begun, "1 ours due", ""], Stage::Due),
            ([begun, begun, ""], Stage::Finished),
            (["1 other boot 2026-01-02T10:04:05Z", "", ""], Stage::Due),
            (["2 ours boot time", "nonsense", ""], Stage::Due),
        ] {
            let found = records.map(|text| parse(text, "ours"));
            assert_eq!(stage_without_record(&found), stage, "{records:?}");
        }
    }
}
