//! `node patch`. It keeps no record: a host that is through has no update left, and needs no reboot.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::context::HostContext;
use super::maintenance;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::lock;
use crate::cluster::drain;
use crate::host::system::updates::{Updater, Updates};
use crate::host::system::{packages, proxy};

/// `--timeout` is for health checks, and far too short for a large update.
const UPDATE_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct Patches {
    drain: drain::Policy,
    /// By node name.
    found: Arc<Mutex<BTreeMap<String, Updates>>>,
}

impl Patches {
    pub(crate) fn new(drain: &drain::Policy) -> Self {
        Self {
            drain: drain.clone(),
            found: Arc::default(),
        }
    }
}

fn updater(ctx: &HostContext) -> Result<Updater<'_>, Failure> {
    let member = &ctx.member;
    let environment = proxy::environment(ctx.cluster(), &ctx.state.membership, &member.record.name);
    Ok(Updater {
        host: &member.host,
        family: packages::family(&member.survey.facts)
            .ok_or_else(|| Failure::new("the host has neither apt-get nor dnf"))?,
        exports: proxy::exports(&environment),
        limit: UPDATE_LIMIT.max(ctx.timeout()),
    })
}

/// On all hosts at once, so that a repository that does not answer shows before any drain.
pub(crate) async fn look(ctx: HostContext, patches: Patches) -> Result<(), Failure> {
    let updater = updater(&ctx)?;
    if !ctx.is_plan() {
        ctx.waiting("an earlier update", updater.await_end())
            .await?;
    }
    ctx.step.progress("looking for updates");
    let updates = updater.look(ctx.mode()).await?;
    if updates.kept_back > 0 {
        let count = updates.kept_back;
        ctx.step.warn(format!(
            "apt keeps back {count} of the updates: those that are held or phased, or would remove a package"
        ));
    }
    ctx.step.task("look for updates", Outcome::Ok);
    lock(&patches.found).insert(ctx.member.record.name.clone(), updates);
    Ok(())
}

pub(crate) async fn host(ctx: HostContext, patches: Patches) -> Result<(), Failure> {
    let found = lock(&patches.found).remove(&ctx.member.record.name);
    let (updates, updater) = (found.unwrap_or_default(), updater(&ctx)?);
    let is_due = !updates.packages.is_empty() || updates.reboot.is_some();
    if is_due {
        Box::pin(maintenance::take_out(&ctx, &patches.drain)).await?;
    }
    let names = Vec::from_iter(updates.packages.iter().map(String::as_str)).join(", ");
    let changes =
        Vec::from_iter((!names.is_empty()).then(|| Change::new(format!("update {names}"))));
    // The cordon stays after a failure, since the host may be half updated.
    let installing = ctx.waiting("the update", updater.install());
    ctx.change("update the packages", changes, installing)
        .await?;

    let reason = match is_due && !ctx.is_plan() {
        true => updater.reboot_reason().await?,
        false => updates.reboot,
    };
    let mut since = None;
    match reason {
        Some(reason) => {
            let summary = format!("reboot the host, since {reason}");
            since = Box::pin(maintenance::reboot(&ctx, &summary)).await?;
        }
        None if is_due && ctx.is_plan() => {
            let why = "the host reboots if the updates call for it".to_owned();
            ctx.step.task("reboot", Outcome::Unknown(why));
        }
        None => ctx.step.task("reboot", Outcome::Ok),
    }
    Box::pin(maintenance::bring_back(&ctx, since, is_due)).await
}
