//! The container runtime.

mod settings;

use serde_json::json;

use super::addons::pass;
use super::context::{ClusterContext, HostContext};
use super::registries::{self, cri_o};
use super::rolling::RoleChange;
use super::{data_dir, variables};
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::cluster::health::Component;
use crate::config::addon::RUNTIME_CLASSES;
use crate::config::{Runtime, RuntimeHandler, RuntimeLayout, layout};
use crate::sh;

const SHIM: &str = "containerd-shim-runc-v2";

/// The built-in role that installs `runtime`.
pub(crate) fn role(runtime: Runtime) -> &'static str {
    match runtime {
        Runtime::Containerd => "containerd",
        Runtime::CriO => "cri_o",
    }
}

pub(crate) async fn converge(ctx: HostContext) -> Result<(), Failure> {
    let (cluster, place) = (ctx.cluster(), ctx.runtime());
    let (runtime, declared, users) = (
        cluster.runtime,
        &cluster.registries,
        &cluster.runtime_settings,
    );
    Box::pin(data_dir::of_runtime(&ctx).converge(&ctx)).await?;
    Box::pin(super::prepare::for_runtime(&ctx, place.unit())).await?;
    registries::converge(&ctx).await?;
    let copied = &ctx.member.survey.installed.copied;
    (ctx.run_role("cni_plugins", json!({"copied": copied}))).await?;
    let restrict_oom_score = !ctx.member.survey.facts.can_lower_oom_score();
    let handlers =
        Vec::from_iter((users.handlers.iter()).filter(|it| it.is_on(&ctx.member.machine)));
    let for_role = match runtime {
        Runtime::Containerd => {
            let ours = ctx.release()?.component(runtime.name());
            let version = (ctx.kept(runtime.name())).or(ours.map(|component| &component.version));
            let containerd = settings::Containerd {
                layout: place,
                version: version.ok_or_else(|| Failure::new("the release has no containerd"))?,
                oci: cluster.oci_runtime.name(),
                pause: variables::pause(&ctx)?,
                restrict_oom_score,
                logins: registries::auths(declared)?,
            };
            json!({
                "config": containerd.text(&handlers, &users.config),
                "is_second": place == RuntimeLayout::SecondContainerd,
                "links": place.links(),
                "settings": place.settings(),
                "drop_ins": place.drop_ins(),
                "registries": place.registries(),
                "data": place.data(),
                "socket": place.socket(),
                "shim": SHIM,
                "linked_shim": ctx.member.survey.installed.links.get(SHIM),
                "crictl": {"link": layout::CRICTL, "settings": layout::CRICTL_SETTINGS},
            })
        }
        Runtime::CriO => json!({
            "config": settings::cri_o(&handlers, &users.config),
            "logins": cri_o::auths(declared)?,
            "registries": cri_o::sources(declared),
            "restrict_oom_score": restrict_oom_score,
        }),
    };
    let components = [Component::of_runtime(place)];
    let changing = ctx.converge(RoleChange {
        role: role(runtime),
        variables: json!({"runtime": for_role}),
        components: &components,
        comes_up: true,
        ..RoleChange::default()
    });
    if changing.await? && !(handlers.is_empty() && users.config.is_empty()) {
        ctx.unless_plan(warn_of_idle_settings(&ctx, &handlers))
            .await?;
    }
    Ok(())
}

/// A runtime starts with a key that it does not know, and without a handler's binary.
async fn warn_of_idle_settings(
    ctx: &HostContext,
    handlers: &[&RuntimeHandler],
) -> Result<(), Failure> {
    let binaries = handlers.iter().filter_map(|it| it.binary.as_deref());
    let script = sh!(
        r#"for binary in {}; do
  [ -x "$binary" ] || printf '%s\n' "$binary is not installed, so the pods of its handler cannot start"
done
journalctl --quiet --output cat "_SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID {})" |
  sed -n 's/.*Ignoring unknown key.* \(key=\)/containerd ignores a setting that it does not know: \1/p' | sort -u"#,
        Script::words(binaries),
        ctx.runtime().unit(),
    );
    let found = ctx.shell("checking the runtime's settings", script).await?;
    found.lines().for_each(|line| ctx.step.warn(line));
    Ok(())
}

/// A RuntimeClass for each handler. The last one goes in `addon-removal`.
pub(crate) async fn classes(ctx: ClusterContext) -> Result<(), Failure> {
    ctx.run.pools.refuse_if_halted()?;
    if ctx.state.between_versions || (ctx.run.request.is_some() && !ctx.state.founding) {
        return Ok(());
    }
    let handlers = ctx.cluster().runtime_settings.handlers.iter();
    let handlers = Vec::from_iter(handlers.map(|it| json!({"name": it.name, "label": it.label})));
    let scope = variables::data([json!({"handlers": handlers})]);
    let template = "runtime-classes.yaml.j2";
    let rendered = pass::embedded(RUNTIME_CLASSES, template, String::new(), &scope);
    pass::apply_rendered(&ctx, RUNTIME_CLASSES, rendered).await
}
