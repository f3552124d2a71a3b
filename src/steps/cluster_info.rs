//! The API server that `cluster-info` names in a cluster without an endpoint.
//!
//! A host that joins by kubeadm's own command goes on to that URL, and has no balancer. Our joins
//! keep theirs, since kubeadm takes the URL from a discovery file if it has one.

use serde_json::{Value, json};

use super::context::ClusterContext;

use crate::base::event::{Change, Failure};
use crate::cluster::api::text;
use crate::cluster::pki::kubeconfig;

pub(super) const STORED_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
/// A host that joins by kubeadm's own command trusts what this says.
pub(super) const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
/// That URL, on kubeadm's stored configuration, which every run reads anyway.
pub(super) const ANNOTATION: &str = "provision/join-server";

pub(super) fn recorded(stored: &Value) -> Option<&str> {
    let annotations = stored.pointer("/metadata/annotations")?;
    annotations.get(ANNOTATION)?.as_str()
}

/// Names a control plane that is ready.
pub(super) async fn point(ctx: &ClusterContext) -> Result<(), Failure> {
    let api = &ctx.state.api;
    let name = api.any_ready().await.map_err(Failure::new)?;
    let all = || ctx.state.membership.control_planes();
    let server = all().find(|member| member.name == name);
    let Some(url) = server.or(all().next()).map(|member| member.own_api_url()) else {
        return Ok(());
    };
    let info = api.get(CLUSTER_INFO).await?.unwrap_or_default();
    if let Some(new) = kubeconfig::pointing(text(&info, "/data/kubeconfig"), &url) {
        let patch = json!({"data": {"kubeconfig": new}});
        api.merge(CLUSTER_INFO, &patch).await?;
    }
    let patch = json!({"metadata": {"annotations": {ANNOTATION: url}}});
    api.merge(STORED_CONFIG, &patch).await?;
    Ok(())
}

/// [`point`], unless the recorded URL is still a control plane's.
pub(super) async fn converge(ctx: &ClusterContext, stored: &Value) -> Result<(), Failure> {
    let is_current = (ctx.state.membership.control_planes())
        .any(|member| recorded(stored) == Some(member.own_api_url().as_str()));
    if is_current {
        return Ok(());
    }
    let change = Change::new("name a control plane in the ConfigMap cluster-info");
    let task = "publish the address for kubeadm join";
    ctx.change(task, vec![change], Box::pin(point(ctx))).await
}
