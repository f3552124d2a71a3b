//! Running the addon engine within a step, and the addons that every cluster has.

use futures::{FutureExt, TryFutureExt};
use serde_json::json;

use super::coredns;
use crate::addons::{
    self, Claims, Context, ControlPlane, Entry, Faults, Pass, Record, Rendered, Report, Upstream,
};
use crate::ansible::template::Scope;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::table;
use crate::config::Declared;
use crate::config::addon::{Addon, Manifest, Policy, Source};
use crate::config::entry::Facts;
use crate::steps::context::{ClusterContext, is_blind, plan_is_blind, until_stopped};
use crate::steps::variables::{self, DnsPlacement};

/// Where this step gets helm from.
pub(crate) fn helm(ctx: &ClusterContext) -> addons::helm_binary::Supply<'_> {
    let project = &ctx.run.project;
    addons::helm_binary::Supply {
        version: addons::helm_binary::version(&project.catalogue, ctx.release().ok()),
        catalogue: &project.catalogue,
        binaries: &project.helm,
        downloads: project.downloads(),
        bundled: project.bundle().zip(ctx.release().ok()),
        step: &ctx.step,
        mode: ctx.mode(),
    }
}

pub(crate) fn context(ctx: &ClusterContext, mode: Mode) -> Context<'_> {
    let present = ctx.state.present.values();
    let control_planes = present
        .filter(|host| host.record.control_plane)
        .filter_map(|host| {
            Some(ControlPlane {
                name: &host.record.name,
                host: &host.host,
                arch: host.survey.arch()?,
            })
        });
    Context {
        api: &ctx.state.api,
        downloads: ctx.run.project.downloads(),
        mode,
        may_destroy: ctx.run.is_confirmed(),
        timeout: ctx.timeout(),
        registry: ctx.cluster().image_registry.as_deref(),
        control_planes: control_planes.collect(),
        helm: helm(ctx),
    }
}

/// For an addon that waits for no other's changes.
pub(crate) fn pass<'a>(context: &'a Context<'a>, claims: &'a Claims) -> Pass<'a> {
    Pass {
        context,
        claims,
        is_behind: false,
    }
}

pub(crate) fn facts(ctx: &ClusterContext) -> Facts<'_> {
    let mut nodes = variables::nodes(ctx);
    nodes.sort_by_key(|machine| &machine.name);
    Facts {
        nodes,
        ..Facts::offline(ctx.cluster())
    }
}

/// Reports all of `faults` but the last, which is for the step to end with.
pub(crate) fn fail(ctx: &ClusterContext, task: &str, faults: Faults) -> Failure {
    let mut all = Vec::from_iter(faults.0.into_iter().map(|fault| fault.in_task(task)));
    let last = all.pop();
    all.into_iter().for_each(|fault| ctx.step.fault(fault));
    last.unwrap_or_else(|| Failure::new("it failed").in_task(task))
}

/// The engine may be stopped at any instant, so all of its work gives way to Ctrl-C.
pub(crate) async fn interruptible(
    ctx: &ClusterContext,
    task: &str,
    work: impl Future<Output = Result<(), Faults>> + Send,
) -> Result<(), Failure> {
    ctx.step.progress(task);
    let work = work.map_err(|faults| fail(ctx, task, faults)).boxed();
    ctx.step.without_fork(until_stopped(&ctx.step, work)).await
}

fn tabulate(ctx: &ClusterContext, addon: &str, rows: impl Iterator<Item = String>) {
    let mut table = ctx.run.addon_plan();
    table.entry(addon.to_owned()).or_default().extend(rows);
}

/// Reports what was done, also where it ended in a failure.
pub(crate) fn tell(
    ctx: &ClusterContext,
    addon: &str,
    task: &str,
    report: &Report,
    end: Result<(), Failure>,
) -> Result<(), Failure> {
    for warning in &report.warnings {
        ctx.step.warn(warning);
    }
    if !report.changes.is_empty() || (end.is_ok() && report.unknown.is_empty()) {
        let changes = marked(ctx, addon, report.changes.clone());
        ctx.step.task(task, Outcome::of(changes));
    }
    for (what, why) in &report.unknown {
        ctx.step
            .task(format!("{task}: {what}"), Outcome::Unknown(why.clone()));
    }
    let unknown = (report.unknown.iter()).map(|(what, _)| format!("unknown {what}"));
    let summaries = report.changes.iter().map(|change| change.summary.clone());
    tabulate(ctx, addon, summaries.chain(unknown));
    end
}

pub(crate) async fn plan_blindly(ctx: &ClusterContext, addon: &str, on_new_cluster: Vec<Change>) {
    let known = on_new_cluster.iter().filter(|_| ctx.state.founding);
    tabulate(ctx, addon, known.map(|change| change.summary.clone()));
    let changes = marked(ctx, addon, on_new_cluster);
    plan_is_blind(ctx, &format!("apply {addon}"), changes).await;
}

/// Marks the diffs as the user's if the addon's manifests, chart, values or patches are.
fn marked(ctx: &ClusterContext, addon: &str, mut changes: Vec<Change>) -> Vec<Change> {
    let declared = ctx.cluster().addons.iter().find(|one| one.name == addon);
    let is_patched = addon == "coredns" && !ctx.cluster().network.dns.patches.is_empty();
    if is_patched || declared.is_some_and(Declared::has_users_content) {
        changes.iter_mut().for_each(Change::mark_as_users);
    }
    changes
}

/// Closes a plan with a row for each object that would change.
pub(crate) fn show_table(ctx: &ClusterContext) {
    let plan = ctx.run.addon_plan();
    let mut rows = Vec::new();
    for (addon, summaries) in plan.iter() {
        let parts = summaries
            .iter()
            .filter_map(|summary| summary.split_once(' '));
        rows.extend(parts.map(|(action, object)| [addon.as_str(), action, object]));
    }
    if !ctx.is_plan() || rows.is_empty() {
        return;
    }
    let counts = ["create", "update", "replace", "delete"].map(|wanted| {
        let count = rows.iter().filter(|[_, action, _]| *action == wanted);
        format!("{} to {wanted}", count.count())
    });
    let all = [["ADDON", "ACTION", "OBJECT"]].iter().chain(&rows);
    let text = table::render(all.map(|row| row.map(str::to_owned)));
    let entry = |[addon, action, object]: &[&str; 3]| json!({"addon": addon, "action": action, "object": object});
    let data = json!({"addons": Vec::from_iter(rows.iter().map(entry))});
    ctx.step
        .result(format!("{text}\n{}", counts.join(", ")), data);
}

/// Whether this run has changed the addon, or plans to.
pub(crate) fn has_changes(ctx: &ClusterContext, addon: &str) -> bool {
    let table = ctx.run.addon_plan();
    table.get(addon).is_some_and(|rows| !rows.is_empty())
}

fn built_in(ctx: &ClusterContext, name: &str) -> Result<Rendered, Faults> {
    built_in_with(ctx, name, &variables::dns_placement(ctx))
}

/// Its images are the release's, and `rollouts` does the waiting.
fn built_in_with(ctx: &ClusterContext, name: &str, dns: &DnsPlacement) -> Result<Rendered, Faults> {
    // A renewal applies it too, and has no release if the bundle is gone.
    if name == "access" {
        return embedded(name, "access.yaml.j2", String::new(), &Scope::empty());
    }
    let version = variables::version(ctx.release()?, name);
    let scope = variables::for_manifests(ctx, dns)?;
    match name {
        "kube-proxy" => embedded(name, "kube-proxy.yaml.j2", version, &scope),
        _ => Ok(coredns::render(ctx.cluster(), version, &scope)?),
    }
}

/// Where CoreDNS is to run once the user's patches are applied, as far as that can be told.
pub(crate) fn wanted_dns_placement(ctx: &ClusterContext) -> DnsPlacement {
    let rendered = built_in(ctx, "coredns").ok();
    let deployment = (rendered.as_ref()).and_then(|it| coredns::field(it, "Deployment", ""));
    deployment.map_or_else(|| variables::dns_placement(ctx), DnsPlacement::of)
}

/// A built-in addon that is one template.
pub(crate) fn embedded(
    name: &str,
    template: &'static str,
    version: String,
    scope: &Scope,
) -> Result<Rendered, Faults> {
    let addon = Addon {
        name: name.to_owned(),
        version,
        sources: vec![Source::Manifests(Manifest::Embedded(template))],
        policy: Policy {
            wait: false,
            ..Policy::default()
        },
        ..Addon::default()
    };
    Ok(Rendered::in_scope(addon, scope, None, &Upstream::new())?)
}

/// Whether CoreDNS's objects are as the file has them, but for being `placed` so.
pub(crate) async fn is_dns_current(ctx: &ClusterContext, placed: &DnsPlacement) -> bool {
    let Ok(rendered) = built_in_with(ctx, "coredns", placed) else {
        return false;
    };
    let context = &context(ctx, Mode::Plan);
    let (mut claims, mut report) = (Claims::default(), Report::default());
    if claims.add(&rendered).is_err() {
        return false;
    }
    let tried = Box::pin(pass(context, &claims).converge(&rendered, &mut report)).await;
    // A killed run may have left the addon's record unfinished.
    (report.changes).retain(|change| change.summary != "record the addon coredns");
    tried.is_ok() && report.is_current()
}

pub(crate) async fn apply_built_in(ctx: &ClusterContext, name: &str) -> Result<(), Failure> {
    apply_rendered(ctx, name, built_in(ctx, name)).await
}

pub(crate) async fn apply_rendered(
    ctx: &ClusterContext,
    name: &str,
    rendered: Result<Rendered, Faults>,
) -> Result<(), Failure> {
    let task = format!("apply {name}");
    let rendered = rendered.map_err(|faults| fail(ctx, &task, faults))?;
    // Any control plane may have got a certificate that rests on `access`.
    if name != "access" && ctx.run.options.limit.is_some() && ctx.run.is_limited() {
        ctx.step.task(task, Outcome::Skipped);
        return Ok(());
    }
    if is_blind(ctx).await {
        let changes = rendered.objects().map(addons::creation).collect();
        plan_blindly(ctx, name, changes).await;
        return Ok(());
    }
    let context = &context(ctx, ctx.mode());
    let (mut claims, mut report) = (Claims::default(), Report::default());
    claims
        .add(&rendered)
        .map_err(|problems| fail(ctx, &task, problems.into()))?;
    let end = Box::pin(pass(context, &claims).converge(&rendered, &mut report)).await;
    if report.is_unproven {
        ctx.run.unproven().insert(name.to_owned());
    }
    let end = end.map_err(|faults| fail(ctx, &task, faults));
    tell(ctx, name, &task, &report, end)
}

pub(crate) async fn remove_built_in(ctx: &ClusterContext, name: &str) -> Result<(), Failure> {
    let task = format!("remove {name}");
    if ctx.run.is_limited() {
        ctx.step.task(task, Outcome::Skipped);
        return Ok(());
    }
    if plan_is_blind(ctx, &task, Vec::new()).await {
        return Ok(());
    }
    let mut report = Report::default();
    let removing = async {
        let rendered = built_in(ctx, name)?;
        // Earlier releases kept no record.
        let entries = rendered
            .objects()
            .map(|object| Entry::new(object.id(), object.api_version(), None));
        let assumed = Record {
            name: name.to_owned(),
            objects: entries.collect(),
            ..Record::default()
        };
        let record = Record::read(&ctx.state.api, name).await?.unwrap_or(assumed);
        let (context, claims) = (context(ctx, ctx.mode()), Claims::default());
        let (pass, policy) = (pass(&context, &claims), rendered.addon.policy.clone());
        pass.remove(&record, policy, &mut report).await
    };
    let end = Box::pin(removing).await;
    let end = end.map_err(|faults| fail(ctx, &task, faults));
    tell(ctx, name, &task, &report, end)
}
