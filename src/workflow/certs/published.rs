//! The copies of the authorities that the cluster keeps in its API, and never corrects by itself.

use serde_json::json;

use crate::api::text;
use crate::event::{Change, Failure};
use crate::pki::{self, kubeconfig, pem};
use crate::workflow::run::Stage;
use crate::workflow::steps::services;

/// A joining node trusts what this says, in place of what it was given.
const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
/// Aggregated API servers accept the clients of these. API servers only ever add to it.
const AUTHENTICATION: &str =
    "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

pub async fn authorities(stage: Stage) -> Result<(), Failure> {
    let (api, trust, task) = (
        &stage.view.api,
        &stage.view.trust,
        "publish the authorities",
    );
    let has_rotated = trust.rotation.file().is_some();
    if !has_rotated || services::plan_is_blind(&stage, task, Vec::new()).await {
        return Ok(());
    }
    let mut patches = Vec::new();
    let info = api.get(CLUSTER_INFO).await?.unwrap_or_default();
    let trusting = kubeconfig::trusting(
        text(&info, "/data/kubeconfig"),
        trust.kubernetes.certificate(),
    );
    patches.extend(trusting.map(|new| (CLUSTER_INFO, "kubeconfig", new)));

    let (found, dropped) = (api.get(AUTHENTICATION).await?, trust.rotation.dropped());
    for field in ["client-ca-file", "requestheader-client-ca-file"] {
        let listed = found
            .as_ref()
            .map_or("", |all| text(all, &format!("/data/{field}")));
        let (gone, kept): (Vec<_>, Vec<_>) =
            pem::certificates(listed).partition(|own| dropped.contains(own));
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
    stage.change(task, changes.collect(), patching).await
}

/// Restarts kube-proxy and CoreDNS, which read the authority only at their start.
pub async fn restart_workloads(stage: Stage) -> Result<(), Failure> {
    mark_workloads(&stage).await?;
    services::rollouts(stage).await
}

/// A backup from before a rotation brings back pods that start with the dropped authority.
pub async fn after_restore(stage: Stage) -> Result<(), Failure> {
    if stage.view.trust.rotation.file().is_some() && mark_workloads(&stage).await? {
        stage.step.warn(
            "the backup may be older than the cluster's authority: restart your workloads that use the API",
        );
    }
    Ok(())
}

/// Starts the rollout of those that were not started under the present authority, if there are any.
async fn mark_workloads(stage: &Stage) -> Result<bool, Failure> {
    const GIVEN_TO_PODS: &str = "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt";
    const ANNOTATION: &str = "provision/authority";
    let (api, authority) = (&stage.view.api, stage.view.trust.kubernetes.certificate());
    let (task, revision) = (
        "restart the built-in workloads",
        pki::revision(pem::first(authority)),
    );
    if services::plan_is_blind(stage, task, Vec::new()).await {
        return Ok(false);
    }
    let mut stale = Vec::new();
    let built_in = crate::addon::rollout::BUILT_IN.iter();
    for workload in
        Vec::from_iter(built_in.filter(|own| own.is_installed(&stage.cluster().network)))
    {
        let found = api.get(&workload.path()).await?;
        let is_stale = |found: serde_json::Value| {
            let all = found.pointer("/spec/template/metadata/annotations");
            all.and_then(|all| all.get(ANNOTATION)) != Some(&json!(revision))
        };
        stale.extend(found.is_some_and(is_stale).then_some(workload));
    }
    let changes = stale
        .iter()
        .map(|own| Change::new(format!("restart {}", own.name)));
    let changes = Vec::from_iter(changes);
    let restarting = async {
        let has_new = |map: &serde_json::Value| match text(map, "/data/ca.crt")
            .contains(&pem::first(authority))
        {
            true => Ok(()),
            false => Err("the controller manager has not given pods the new authority".to_owned()),
        };
        let given = api.watch_until(GIVEN_TO_PODS, stage.timeout(), has_new);
        let given = async { given.await.map_err(Failure::new) };
        stage
            .waiting("pods to be given the new authority", given)
            .await?;
        let patch =
            json!({"spec": {"template": {"metadata": {"annotations": {ANNOTATION: revision}}}}});
        for workload in &stale {
            api.merge(&workload.path(), &patch).await?;
        }
        Ok(())
    };
    stage.change(task, changes, restarting).await?;
    Ok(!stale.is_empty())
}
