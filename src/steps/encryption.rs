//! Switching the encryption of Secrets on or off, with every Secret readable throughout.
//!
//! 1. The `control-plane` steps leave every API server able to read both forms.
//! 2. `encryption-ready` withdraws the record of the last rewrite.
//! 3. `encryption` restarts the servers one at a time, to write the wanted form.
//! 4. `secrets` rewrites the Secrets, and records that in the cluster. The record is beside
//!    the data, so that it is right after a restore too.

use std::sync::Arc;

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use http::Method;
use serde_json::json;

use super::context::{self, ClusterContext};
use super::run::Run;
use super::state::{ClusterState, Member};
use crate::base::event::{Change, Failure};
use crate::base::graph::Step;
use crate::cluster::api::{Api, items, text};
use crate::cluster::pki::encryption::Phase;
use crate::config::layout;

const RECORD: &str = "/api/v1/namespaces/kube-system/configmaps/provision-secrets";
const UNTIL: &str = "until an `apply` reaches every control plane";
const PAGE: usize = 200;
const REWRITES_AT_ONCE: usize = 3;

/// `None` while the cluster has never had a key.
pub(crate) fn goal(ctx: &ClusterContext) -> Option<Phase> {
    let has_key = ctx.state.trust.encryption_key.is_some();
    has_key.then(|| Phase::goal(ctx.cluster().kubernetes.encrypt_secrets))
}

fn observed(host: &Member) -> Option<Phase> {
    Phase::of_path(host.survey.facts.encryption_config.as_deref()?)
}

fn all_answered(state: &ClusterState) -> bool {
    state.control_planes().count() == state.membership.control_planes().count()
}

fn reaches_all(run: &Run, state: &ClusterState) -> bool {
    let selected = |host: &Arc<Member>| run.selects(&host.machine.inventory_name);
    all_answered(state) && state.control_planes().all(selected)
}

/// Makes the key if it is wanted. A control plane that is out of reach may hold one already.
pub(crate) fn prepare(run: &Run, state: &mut ClusterState, step: &Step) -> Result<(), Failure> {
    let is_wanted = run.project.cluster.kubernetes.encrypt_secrets;
    if !is_wanted || state.trust.encryption_key.is_some() {
        return Ok(());
    }
    if state.founding || (run.is_apply() && !state.between_versions && reaches_all(run, state)) {
        return state.trust.ensure_encryption_key();
    }
    step.warn(format!("Secrets are not encrypted {UNTIL}"));
    Ok(())
}

/// The phase in which the `control-plane` step leaves `host`.
pub(crate) fn first_phase(ctx: &ClusterContext, host: &Member) -> Option<Phase> {
    let goal = goal(ctx)?;
    if ctx.state.founding && all_answered(&ctx.state) {
        return Some(goal);
    }
    let all = ctx.state.control_planes().map(|host| observed(host));
    Some(Phase::first(observed(host), all))
}

/// Whether some server has written, or is about to write, Secrets in the other form.
fn is_switching(ctx: &ClusterContext, goal: Phase) -> bool {
    ctx.state.control_planes().any(|host| {
        let ran_without =
            host.survey.facts.has(layout::API_SERVER_MANIFEST) && observed(host).is_none();
        ran_without || first_phase(ctx, host) != Some(goal)
    })
}

/// The goal, if this run has seen to every API server.
pub(crate) fn reachable_goal(ctx: &ClusterContext) -> Option<Phase> {
    goal(ctx).filter(|_| reaches_all(&ctx.run, &ctx.state))
}

pub(crate) async fn withdraw_record(ctx: ClusterContext) -> Result<(), Failure> {
    if !goal(&ctx).is_some_and(|goal| is_switching(&ctx, goal)) {
        return Ok(());
    }
    if reachable_goal(&ctx).is_none() {
        let text = format!("the encryption of Secrets is not switched {UNTIL}");
        ctx.step.warn(text);
    }
    ctx.unless_plan(ctx.state.api.delete(RECORD).err_into())
        .await
}

pub(crate) async fn rewrite(ctx: ClusterContext) -> Result<(), Failure> {
    let Some(goal) = reachable_goal(&ctx) else {
        return Ok(());
    };
    let (api, task) = (&ctx.state.api, "rewrite the stored Secrets");
    let changes = vec![Change::new(format!("store every Secret {}", goal.form()))];
    if context::plan_is_blind(&ctx, task, changes.clone()).await {
        return Ok(());
    }
    let data = match ctx.state.trust.encryption_key_number() {
        Some(key @ 2..) => json!({"format": "1", "stored": goal.form(), "key": key.to_string()}),
        _ => json!({"format": "1", "stored": goal.form()}),
    };
    let record = api.get(RECORD).await?.unwrap_or_default();
    let is_done = record.get("data") == Some(&data) && !is_switching(&ctx, goal);
    let rewriting = async {
        ctx.waiting("the Secrets to be rewritten", rewrite_all(api))
            .await?;
        let metadata = json!({"name": "provision-secrets", "namespace": "kube-system"});
        let record =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        api.apply(RECORD, &record, false).await?;
        Ok(())
    };
    let changes = if is_done { Vec::new() } else { changes };
    ctx.change(task, changes, rewriting).await
}

/// A server stores an unchanged object again only if it is not in the form that it writes.
async fn rewrite_all(api: &Api) -> Result<(), Failure> {
    // All are listed first, since a listing expires within minutes.
    let (mut paths, mut next) = (Vec::new(), String::new());
    loop {
        let listing = format!("/api/v1/secrets?limit={PAGE}&continue={next}");
        let page = api.send(Method::GET, &listing, None).await?;
        paths.extend(items(&page, "/items").iter().map(|secret| {
            let field = |name| text(secret, name);
            let (namespace, name) = (field("/metadata/namespace"), field("/metadata/name"));
            format!("/api/v1/namespaces/{namespace}/secrets/{name}")
        }));
        next = text(&page, "/metadata/continue").to_owned();
        if next.is_empty() {
            break;
        }
    }
    let touch = |path: String| async move {
        match api.merge(&path, &json!({})).await {
            Err(error) if !error.is(404) => Err(failure!("{path}: {error}")),
            _ => Ok(()),
        }
    };
    let rewrites = stream::iter(paths).map(touch);
    rewrites
        .buffer_unordered(REWRITES_AT_ONCE)
        .try_collect()
        .await
}
