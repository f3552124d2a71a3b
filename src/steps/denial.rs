//! Denying the kubelets of removed hosts.
//!
//! Kubernetes cannot revoke a certificate, so a ValidatingAdmissionPolicy refuses what their names
//! write. It follows the membership, which is on the hosts and so outlasts a restore.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::context::{self, ClusterContext};
use crate::base::event::{Change, Failure};
use crate::cluster::api::Api;

const NAME: &str = "provision-removed-nodes";
const VERSION: &str = "admissionregistration.k8s.io/v1";
/// What we declare and the API server leaves as it is, in either object.
const COMPARED: [&str; 4] = [
    "/spec/matchConstraints/resourceRules",
    "/spec/validations",
    "/spec/policyName",
    "/spec/validationActions",
];

/// The policy, then its binding, each with its path. The policy comes first and goes last.
fn objects(removed: &BTreeSet<String>) -> [(String, Value); 2] {
    let rule = |group: &str, resources: &[&str]| {
        json!({
            "apiGroups": [group], "apiVersions": ["*"], "resources": resources,
            "operations": ["CREATE", "UPDATE"], "scope": "*",
        })
    };
    let rules = [
        rule(
            "",
            &["nodes", "nodes/status", "pods", "serviceaccounts/token"],
        ),
        rule("coordination.k8s.io", &["leases"]),
        rule("certificates.k8s.io", &["certificatesigningrequests"]),
    ];
    let users = Value::from_iter(removed.iter().map(|name| format!("system:node:{name}")));
    let policy = json!({
        "matchConstraints": {"resourceRules": rules},
        "validations": [{
            "expression": format!("!(request.userInfo.username in {users})"),
            "message": "this node was removed from the cluster; `provision node add` joins it again",
            "reason": "Forbidden",
        }],
    });
    let binding = json!({"policyName": NAME, "validationActions": ["Deny"]});
    let object = |collection: &str, kind: &str, spec: Value| {
        (
            format!("/apis/{VERSION}/validatingadmission{collection}/{NAME}"),
            json!({"apiVersion": VERSION, "kind": kind, "metadata": {"name": NAME}, "spec": spec}),
        )
    };
    [
        object("policies", "ValidatingAdmissionPolicy", policy),
        object(
            "policybindings",
            "ValidatingAdmissionPolicyBinding",
            binding,
        ),
    ]
}

/// Whether the API denies exactly these names.
pub(crate) async fn is_current(api: &Api, removed: &BTreeSet<String>) -> Result<bool, Failure> {
    for (path, wanted) in objects(removed) {
        let live = api.get(&path).await?;
        if removed.is_empty() {
            return Ok(live.is_none());
        }
        let live = live.unwrap_or_default();
        if (COMPARED.iter()).any(|field| live.pointer(field) != wanted.pointer(field)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// One task: denies these names, and lets any other back.
pub(crate) async fn converge(
    ctx: &ClusterContext,
    removed: &BTreeSet<String>,
) -> Result<(), Failure> {
    let (api, task) = (&ctx.state.api, "deny the kubelets of removed hosts");
    if context::plan_is_blind(ctx, task, Vec::new()).await {
        return Ok(());
    }
    let names = Vec::from_iter(removed.iter().map(String::as_str)).join(", ");
    let change = Change::new(match removed.is_empty() {
        true => format!("delete the ValidatingAdmissionPolicy {NAME}"),
        false => format!("deny {names} in the ValidatingAdmissionPolicy {NAME}"),
    });
    let changes = Vec::from_iter((!is_current(api, removed).await?).then_some(change));
    let writing = async {
        let [(policy_path, policy), (binding_path, binding)] = objects(removed);
        if removed.is_empty() {
            api.delete(&binding_path).await?;
            api.delete(&policy_path).await?;
        } else {
            api.apply(&policy_path, &policy, false).await?;
            api.apply(&binding_path, &binding, false).await?;
        }
        Ok(())
    };
    ctx.change(task, changes, writing).await
}
