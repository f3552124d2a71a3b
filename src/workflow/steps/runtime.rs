//! The container runtime.

use serde_json::json;

use super::registries;
use crate::event::Failure;
use crate::health::Component;
use crate::release::rules;
use crate::workflow::run::Site;
use crate::workflow::turn::Guarded;

pub async fn converge(site: Site) -> Result<(), Failure> {
    let ours = site.release()?.component("containerd");
    let version = site
        .kept("containerd")
        .or(ours.map(|component| &component.version));
    Box::pin(super::prepare::for_runtime(&site, "containerd")).await?;
    registries::converge(&site).await?;
    let runtime = json!({
        "logins": registries::logins(&site.cluster().registries)?,
        "config_version": version.map(rules::containerd_config_version),
        "lists_bin_dirs": version.is_some_and(rules::containerd_lists_bin_dirs),
        "restrict_oom_score": !site.here.survey.facts.can_lower_oom_score(),
    });
    let variables = json!({"runtime": runtime});
    site.converge(Guarded {
        role: "containerd",
        variables,
        components: &[Component::Runtime],
        comes_up: true,
    })
    .await
}
