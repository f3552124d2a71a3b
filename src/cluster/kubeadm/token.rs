//! The bootstrap token with which workers join: one for a run, short-lived, deleted afterwards.

use std::time::Duration;

use k8s_openapi::api::core::v1;
use serde_json::json;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::base::event::Failure;
use crate::base::hash::random_name;
use crate::base::secret::Secret;
use crate::cluster::api::Api;
use crate::cluster::objects::Meta;

/// Marks a token as ours, so that one left by a killed run is found by the next.
pub(crate) const DESCRIPTION: &str = "provision: joins nodes during one run";
/// Marks the token that kubeadm insists on making when it sets up the permissions for joining.
pub(crate) const UNUSED: &str = "provision: made by kubeadm, and not used";
const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const KIND: &str = "bootstrap.kubernetes.io/token";
const VALIDITY: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Token {
    id: String,
    secret: Secret,
}

impl Token {
    pub(crate) fn generate() -> Result<Self, Failure> {
        Ok(Self {
            id: random_name(6)?,
            secret: Secret::new(random_name(16)?),
        })
    }

    /// The name of its Secret.
    pub(crate) fn name(&self) -> String {
        format!("bootstrap-token-{}", self.id)
    }

    /// Makes the token valid for the next minutes, and returns its text.
    pub(crate) async fn activate(&self, api: &Api) -> Result<Secret, Failure> {
        let expiration = (OffsetDateTime::now_utc() + VALIDITY).format(&Rfc3339);
        let name = self.name();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": "kube-system"},
            "type": KIND,
            "stringData": {
                "description": DESCRIPTION,
                "token-id": self.id,
                "token-secret": self.secret.expose(),
                "expiration": expiration.map_err(|error| Failure::new(error.to_string()))?,
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        });
        api.apply(&format!("{SECRETS}/{name}"), &secret, false)
            .await?;
        Ok(Secret::new(format!("{}.{}", self.id, self.secret.expose())))
    }
}

/// The Secrets of the tokens that runs of ours made.
pub(crate) async fn ours(api: &Api) -> Result<Vec<v1::Secret>, Failure> {
    let path = format!("{SECRETS}?fieldSelector=type%3D{KIND}");
    let mut all = api.list_as(&path).await?;
    all.retain(|token| is_described(token, &[DESCRIPTION, UNUSED]));
    Ok(all)
}

fn is_described(token: &v1::Secret, descriptions: &[&str]) -> bool {
    let found = token.data.as_ref().and_then(|data| data.get("description"));
    found.is_some_and(|found| {
        descriptions
            .iter()
            .any(|wanted| found.0 == wanted.as_bytes())
    })
}

pub(crate) fn names(tokens: &[v1::Secret], descriptions: &[&str]) -> Vec<String> {
    let wanted = tokens
        .iter()
        .filter(|token| is_described(token, descriptions));
    Vec::from_iter(wanted.map(|token| token.name().to_owned()))
}

pub(crate) async fn delete(api: &Api, tokens: &[v1::Secret]) -> Result<(), Failure> {
    for token in tokens {
        api.delete(&format!("{SECRETS}/{}", token.name())).await?;
    }
    Ok(())
}
