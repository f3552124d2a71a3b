//! The copies of the CAs that the cluster keeps in its API, and never corrects by itself.

use futures::TryFutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::cluster_info::CLUSTER_INFO;
use super::context::{self, ClusterContext};
use super::services;
use crate::addons::api_clients;
use crate::base::event::{Change, Failure};
use crate::base::hash;
use crate::base::x509::pem;
use crate::cluster::api::text;
use crate::cluster::ca_readers::{self, ANNOTATION, ROOT_CA};
use crate::cluster::pki::kubeconfig;
use crate::cluster::rollout;

/// Aggregated API servers accept the clients of these. API servers only ever add to it.
const AUTHENTICATION: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
const RESTART: &str = "restart the workloads that use the API";

fn entry<'a>(map: &'a ConfigMap, key: &str) -> &'a str {
    let found = map.data.as_ref().and_then(|data| data.get(key));
    found.map_or("", String::as_str)
}

pub(crate) async fn cas(ctx: ClusterContext) -> Result<(), Failure> {
    let (api, trust, task) = (&ctx.state.api, &ctx.state.trust, "publish the CAs");
    let has_rotated = trust.rotation.file().is_some();
    if !has_rotated || context::plan_is_blind(&ctx, task, Vec::new()).await {
        return Ok(());
    }
    let mut patches = Vec::new();
    let info: ConfigMap = api.get_as(CLUSTER_INFO).await?.unwrap_or_default();
    let trusting = kubeconfig::trusting(entry(&info, "kubeconfig"), trust.kubernetes.certificate());
    patches.extend(trusting.map(|new| (CLUSTER_INFO, "kubeconfig", new)));

    let found: ConfigMap = api.get_as(AUTHENTICATION).await?.unwrap_or_default();
    let dropped = trust.rotation.dropped();
    for field in ["client-ca-file", "requestheader-client-ca-file"] {
        let (gone, kept): (Vec<_>, Vec<_>) =
            pem::certificates(entry(&found, field)).partition(|ca| dropped.contains(ca));
        patches.extend((!gone.is_empty()).then(|| (AUTHENTICATION, field, kept.concat())));
    }
    let changes = patches.iter().map(|(path, field, _)| {
        let name = path.rsplit('/').next().unwrap_or(path);
        Change::new(format!("update {field} in the ConfigMap {name}"))
    });
    let patching = async {
        for (path, field, value) in &patches {
            api.merge(path, &json!({"data": {*field: value}})).await?;
        }
        Ok(())
    };
    ctx.change(task, changes.collect(), patching).await
}

/// Restarts kube-proxy, CoreDNS and the addons that use the API: most read the CA only once.
pub(crate) async fn restart_workloads(ctx: ClusterContext) -> Result<(), Failure> {
    mark_workloads(&ctx).await?;
    let rolled_out = async {
        let addons = api_clients::wait(&ctx.state.api, ctx.timeout());
        ctx.waiting("the addons", addons).await?;
        services::rollouts(ctx.clone()).await
    };
    ctx.unless_plan(rolled_out).await
}

/// A backup from before a rotation brings back pods that start with the dropped CA.
/// A bare snapshot does not say which it had.
pub(crate) async fn after_restore(
    ctx: ClusterContext,
    ca_then: Option<String>,
) -> Result<(), Failure> {
    let trust = &ctx.state.trust;
    let may_differ = match ca_then {
        Some(then) => pem::first(&then) != pem::first(trust.kubernetes.certificate()),
        None => trust.rotation.file().is_some(),
    };
    if may_differ && mark_workloads(&ctx).await? {
        ctx.step.warn(
            "the backup may be older than the cluster's CA: restart your workloads that use the API",
        );
    }
    Ok(())
}

/// Starts the rollout of ours that were not started under the current CA, if there are any.
async fn mark_workloads(ctx: &ClusterContext) -> Result<bool, Failure> {
    let api = &ctx.state.api;
    if context::plan_is_blind(ctx, RESTART, Vec::new()).await {
        return Ok(false);
    }
    let mut ours = Vec::new();
    for workload in &rollout::BUILT_IN {
        if workload.is_installed(&ctx.cluster().network) {
            let found = api.get(&workload.path()).await?;
            ours.extend(found.map(|live| (workload.path(), live)));
        }
    }
    let clients = Box::pin(api_clients::find(api)).await?;
    ours.extend(
        clients
            .into_iter()
            .map(|client| (client.at.path, client.live)),
    );
    restart(ctx, ours).await
}

/// As [`mark_workloads`], for these, each with its path.
pub(crate) async fn restart(
    ctx: &ClusterContext,
    mut stale: Vec<(String, Value)>,
) -> Result<bool, Failure> {
    let api = &ctx.state.api;
    let ca = pem::first(ctx.state.trust.kubernetes.certificate());
    stale.retain(|(_, live)| !ca_readers::is_marked(live, &ca));
    let change = |(_, live): &(String, Value)| {
        let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|at| text(live, at));
        Change::new(format!("restart {namespace}/{name}"))
    };
    let changes = Vec::from_iter(stale.iter().map(change));
    let restarting = async {
        let has_new = |map: &ConfigMap| match ca_readers::publishes(map, &ca) {
            true => Ok(()),
            false => Err("the controller manager has not given pods the new CA".to_owned()),
        };
        let annotations = json!({ANNOTATION: hash::revision(&ca)});
        let patch = json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});
        for (path, live) in &stale {
            let namespace = text(live, "/metadata/namespace");
            let for_pods = format!("/api/v1/namespaces/{namespace}/configmaps/{ROOT_CA}");
            let given = api.watch_as(&for_pods, ctx.timeout(), has_new);
            let given = given.map_err(Failure::new);
            ctx.waiting("pods to be given the new CA", given).await?;
            api.merge(path, &patch).await?;
        }
        Ok(())
    };
    ctx.change(RESTART, changes, restarting).await?;
    Ok(!stale.is_empty())
}
