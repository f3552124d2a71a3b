//! Asks the cluster, once for a run, which versions of the catalogue's entries it has.

use std::collections::BTreeMap;

use crate::addons::versions::{Installed, choose};
use crate::base::event::Failure;
use crate::config::Declared;
use crate::steps::builder::Work;
use crate::steps::context::{ClusterContext, HostContext, is_blind, plan_is_blind};

static NONE: BTreeMap<String, Installed> = BTreeMap::new();

fn has_entries(ctx: &ClusterContext) -> bool {
    (ctx.cluster().enabled_addons()).any(|declared| declared.is_entry)
}

/// For the start of an `apply`, which may have to bring the API up first.
pub(super) async fn can_be_known(ctx: &ClusterContext) -> bool {
    let state = &ctx.state;
    if state.founding && !state.etcd_hosts().any(|host| host.survey.has_etcd_data()) {
        let _ = state.addon_versions.set(BTreeMap::new());
        return true;
    }
    !has_entries(ctx) || state.api.any_ready().await.is_ok()
}

/// Empty in a plan that has no API to ask.
pub(super) async fn installed(
    ctx: &ClusterContext,
) -> Result<&BTreeMap<String, Installed>, Failure> {
    if !has_entries(ctx) || is_blind(ctx).await {
        return Ok(&NONE);
    }
    let read = || async {
        ctx.await_api(ctx.timeout()).await?;
        Installed::read_all(&ctx.state.api, ctx.cluster()).await
    };
    Box::pin(ctx.state.addon_versions.get_or_try_init(read)).await
}

/// For an entry that lives on the hosts. `None` in a plan that cannot tell, which is then reported.
pub(crate) async fn of(
    ctx: &ClusterContext,
    declared: &Declared,
) -> Result<Option<String>, Failure> {
    if !declared.has_default_version {
        return Ok(Some(declared.version.clone()));
    }
    let task = format!("choose the version of {}", declared.name);
    if !ctx.state.founding && plan_is_blind(ctx, &task, Vec::new()).await {
        return Ok(None);
    }
    let installed = installed(ctx).await?.get(&declared.name);
    Ok(Some(choose(declared, installed, ctx.run.is_upgrade())))
}

/// For `upgrade`: `work`, if the version of one of `entries` changes.
pub(crate) fn if_moving(
    entries: &'static [&'static str],
    work: impl Work<HostContext>,
) -> impl Work<HostContext> {
    move |ctx: HostContext| async move {
        let installed = installed(&ctx).await?;
        let moves = |declared: &Declared| {
            let found = installed.get(&declared.name);
            let version = found.and_then(|found| found.version.as_ref());
            entries.contains(&declared.name.as_str())
                && version
                    .is_some_and(|version| version.to_string() != choose(declared, found, true))
        };
        if ctx.cluster().enabled_addons().any(moves) {
            work.start(ctx.clone()).await?;
        }
        Ok(())
    }
}
