//! The container runtime.

use serde_json::json;

use super::context::HostContext;
use super::registries::{self, cri_o};
use super::rolling::RoleChange;
use crate::artifacts::release::rules;
use crate::base::event::Failure;
use crate::cluster::health::Component;
use crate::config::{Runtime, RuntimeLayout};

const SHIM: &str = "containerd-shim-runc-v2";

/// The built-in role that installs `runtime`.
pub(crate) fn role(runtime: Runtime) -> &'static str {
    match runtime {
        Runtime::Containerd => "containerd",
        Runtime::CriO => "cri_o",
    }
}

pub(crate) async fn converge(ctx: HostContext) -> Result<(), Failure> {
    let (runtime, declared) = (ctx.cluster().runtime, &ctx.cluster().registries);
    let layout = ctx.runtime();
    let ours = ctx.release()?.component(runtime.name());
    let version = ctx
        .kept(runtime.name())
        .or(ours.map(|component| &component.version));
    Box::pin(super::prepare::for_runtime(&ctx, layout.unit())).await?;
    registries::converge(&ctx).await?;
    let copied = &ctx.member.survey.installed.copied;
    (ctx.run_role("cni_plugins", json!({"copied": copied}))).await?;
    let restrict_oom_score = !ctx.member.survey.facts.can_lower_oom_score();
    let settings = match runtime {
        Runtime::Containerd => json!({
            "logins": registries::auths(declared)?,
            "is_second": layout == RuntimeLayout::SecondContainerd,
            "links": layout.links(),
            "settings": layout.settings(),
            "registries": layout.registries(),
            "data": layout.data(),
            "socket": layout.socket(),
            "shim": SHIM,
            "linked_shim": ctx.member.survey.installed.links.get(SHIM),
            "config_version": version.map(rules::containerd_config_version),
            "lists_bin_dirs": version.is_some_and(rules::containerd_lists_bin_dirs),
            "restrict_oom_score": restrict_oom_score,
        }),
        Runtime::CriO => json!({
            "logins": cri_o::auths(declared)?,
            "registries": cri_o::sources(declared),
            "restrict_oom_score": restrict_oom_score,
        }),
    };
    ctx.converge(RoleChange {
        role: role(runtime),
        variables: json!({"runtime": settings}),
        components: &[Component::of_runtime(layout)],
        comes_up: true,
        ..RoleChange::default()
    })
    .await
    .map(drop)
}
