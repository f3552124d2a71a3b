//! The API server, controller manager and scheduler, and what the cluster needs before a join.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{FutureExt, OptionFuture, ready};
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::cluster_info::STORED_CONFIG;
use super::context::{self, ClusterContext, HostContext};
use super::encryption::{self, first_phase, reachable_goal};
use super::rolling::RoleChange;
use super::{cluster_info, denial, published_cas, variables};
use crate::artifacts::release::rules::Minor;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::hash;
use crate::cluster::health::Component;
use crate::cluster::kubeadm::{self, config, patched};
use crate::cluster::pki::encryption::Phase;
use crate::cluster::{hardening, pki};
use crate::config::{addresses, layout};
use crate::host::files::HostFiles;
use crate::host::survey::Survey;
use crate::ssh::{Output, User};
use crate::{artifacts, sh};

/// The hash of what we gave kubeadm together with what it stored, set once all its phases passed.
pub(super) const PUBLISHED: &str = "provision/published";
/// The files that settings can give it.
pub(crate) const READ_BY_API_SERVER: [&str; 4] = [
    layout::AUTHENTICATION_CONFIG,
    layout::AUDIT_POLICY,
    layout::ADMISSION_CONFIG,
    layout::OIDC_CA,
];

pub(crate) async fn static_pods(ctx: HostContext) -> Result<(), Failure> {
    // It is reached only to learn of an etcd member that joins.
    if !ctx.run.selects(&ctx.member.machine.inventory_name) {
        return Box::pin(super::manifests::etcd_servers(ctx)).await;
    }
    let phase = encryption::first_phase(&ctx, &ctx.member);
    run_pods(&ctx, &ctx.member.survey.host_files, phase).await
}

async fn run_pods(
    ctx: &HostContext,
    host_files: &HostFiles,
    phase: Option<Phase>,
) -> Result<(), Failure> {
    if ctx.state.between_versions {
        ctx.step.task("run the control plane", Outcome::Skipped);
        return Ok(());
    }
    let all = &Component::CONTROL_PLANE;
    Box::pin(run_some_pods(ctx, host_files, phase, all, ctx.renewal())).await
}

pub(crate) async fn run_some_pods(
    ctx: &HostContext,
    host_files: &HostFiles,
    phase: Option<Phase>,
    pods: &[Component],
    renewal: pki::Renewal,
) -> Result<(), Failure> {
    let (certificates, stamps) = Certificates::of_control_plane(ctx, host_files, renewal)?;
    let inputs = config::Inputs {
        api_server: api_server_files(ctx)?.into_values().collect(),
        certificates: stamps,
        trusts_any_kubelet: waits_for_kubelets(ctx).await?,
    };
    // The manifests come first, so that a fault in them leaves the certificates alone.
    let rendering = Box::pin(manifests(ctx, host_files, phase, pods, inputs));
    // Asking the pods takes three round trips, which a plan can spend meanwhile.
    let looking = OptionFuture::from(ctx.is_plan().then(|| Box::pin(ctx.probe_before(pods))));
    let (variables, seen) = futures::try_join!(rendering, looking.map(Ok))?;
    let Some(variables) = variables else {
        certificates.write(ctx).await?;
        let reason = "kubeadm writes the control plane's manifests, and is not on the host yet";
        ctx.step
            .task("run the control plane", Outcome::Unknown(reason.to_owned()));
        return Ok(());
    };
    let change = RoleChange {
        role: "control_plane",
        variables,
        components: pods,
        comes_up: true,
        certificates,
    };
    match seen {
        Some(probes) => Box::pin(ctx.preview(change, ready(probes))).await,
        None => ctx.converge(change).await,
    }
    .map(drop)
}

fn api_server_files(ctx: &HostContext) -> Result<BTreeMap<String, String>, Failure> {
    let (kubernetes, minor) = (
        &ctx.cluster().kubernetes,
        Minor::of(&ctx.release()?.version),
    );
    Ok(hardening::api_server(kubernetes, minor, &ctx.state.membership).1)
}

/// An API server starts to verify kubelets only in a run that gives each of them a certificate.
async fn waits_for_kubelets(ctx: &HostContext) -> Result<bool, Failure> {
    let state = &ctx.state;
    let is_anyone_absent =
        (state.membership.nodes()).any(|node| !state.present.contains_key(&node.name));
    if !ctx.run.is_limited() && ctx.transaction.is_none() && !is_anyone_absent {
        return Ok(false);
    }
    // A new control plane does as the others do.
    let hosts = Vec::from_iter(std::iter::once(&ctx.member).chain(state.control_planes()));
    let Some(model) = hosts
        .into_iter()
        .find(|host| host.survey.facts.has(layout::API_SERVER_MANIFEST))
    else {
        return Ok(false);
    };
    let verifies = [sh!(
        "grep -q -e --kubelet-certificate-authority {}",
        layout::API_SERVER_MANIFEST
    )];
    let answers = model.host.probe(&User::Root, &verifies).await?;
    Ok(!answers.iter().all(Output::success))
}

/// What the kubeadm at `binary` makes of `input`, with `kubernetes.patches`.
async fn render(
    ctx: &HostContext,
    binary: &str,
    input: [Value; 2],
) -> Result<BTreeMap<String, String>, Failure> {
    const KEY: &str = "kubernetes.patches";
    let (host, patches) = (&ctx.member.host, &ctx.cluster().kubernetes.patches);
    let plain = kubeadm::manifests(host, binary, input.clone(), &[]).await?;
    if patches.is_empty() {
        return Ok(plain);
    }
    let at = ctx.cluster().location(KEY);
    let result = kubeadm::manifests(host, binary, input, patches).await;
    let result = result.map_err(|failure| failure.at(&at))?;
    for patch in patches {
        let target = patch.target;
        let pod = |all: &BTreeMap<String, String>| {
            serde_yaml::from_str::<Value>(all.get(target).map_or("", String::as_str))
                .map_err(|error| failure!("cannot read kubeadm's manifest of {target}: {error}"))
        };
        let after = pod(&result)?;
        patched::check(target, &pod(&plain)?, &after).map_err(|mut problem| {
            problem.message = format!("{KEY}: in {target}, {}", problem.message);
            Failure::from(problem).at(&at)
        })?;
        if let Some(field) = patched::dropped(patch, &after) {
            ctx.step.warn(format!(
                "{}: `{field}` is not in the manifest of {target}: a Pod has no such field, or a later patch removes it",
                patch.location
            ));
        }
    }
    Ok(result)
}

/// The variables of the role `control_plane`. `None` in a plan that cannot know them.
async fn manifests(
    ctx: &HostContext,
    host_files: &HostFiles,
    phase: Option<Phase>,
    pods: &[Component],
    inputs: config::Inputs,
) -> Result<Option<Value>, Failure> {
    let (member, state, cluster) = (&ctx.member, &ctx.state, ctx.cluster());
    let release = ctx.release()?;
    let binaries = variables::files(release, member)?;
    let binary = binaries
        .into_iter()
        .find(|file| file.name == "kubeadm")
        .ok_or_else(|| Failure::new("the release has no kubeadm"))?;
    if ctx.is_plan()
        && (host_files.get(&layout::pki("ca.crt")).is_none()
            || !artifacts::missing_files(&member.host, &[binary])
                .await?
                .is_empty())
    {
        return Ok(None);
    }
    let settings = config::cluster(cluster, release, &state.membership, phase, Some(&inputs));
    let runtime = member.survey.runtime_layout(cluster.runtime);
    let input = [config::init(&member.record, runtime), settings];
    let mut manifests = Box::pin(render(ctx, &binary.staged_path(), input)).await?;
    manifests.retain(|name, _| pods.iter().any(|pod| pod.name() == name));
    let files = api_server_files(ctx)?;
    let mut unused = READ_BY_API_SERVER.to_vec();
    unused.retain(|path| !files.contains_key(*path));
    Ok(Some(json!({
        "manifests": manifests,
        "api_server": {"folder": layout::API_SERVER_FILES, "files": files, "unused": unused},
    })))
}

/// Makes sure of a ready API server, and gives the administrator's certificate its rights.
pub(crate) async fn api(ctx: ClusterContext) -> Result<(), Failure> {
    // Each control plane's own step has waited already, so this only outlasts a passing fault.
    let limit = ctx.timeout().min(Duration::from_secs(20));
    ctx.await_api(limit).await?;
    super::addons::pass::apply_built_in(&ctx, "access").await?;
    Box::pin(denial::converge(&ctx, &ctx.state.membership.removed)).await?;
    Box::pin(published_cas::cas(ctx)).await
}

/// For a command that may issue the API server's certificate for the kubelets. Those of earlier
/// releases were an administrator's, so the cluster may lack the binding that a new one needs.
pub(crate) async fn access(ctx: ClusterContext) -> Result<(), Failure> {
    match ctx.state.api.any_ready().await {
        Ok(_) => super::addons::pass::apply_built_in(&ctx, "access").await,
        Err(_) => Ok(()),
    }
}

/// The ClusterConfiguration and the KubeletConfiguration that kubeadm is to store.
pub(super) fn shared_config(ctx: &ClusterContext) -> Result<[Value; 2], Failure> {
    let (cluster, membership, phase) =
        (ctx.cluster(), &ctx.state.membership, encryption::goal(ctx));
    Ok([
        config::cluster(cluster, ctx.release()?, membership, phase, None),
        config::shared_kubelet(cluster),
    ])
}

/// The value of [`PUBLISHED`].
pub(super) fn stamp_of(shared: &[Value; 2], stored: &Value) -> String {
    hash::revision(json!([shared, stored.get("data")]).to_string())
}

/// Keeps kubeadm's own record of the cluster current, for joins and for other tools.
pub(crate) async fn publish(ctx: ClusterContext) -> Result<(), Failure> {
    let (state, task) = (&ctx.state, "publish kubeadm's configuration");
    if state.between_versions {
        return Ok(());
    }
    let shared = shared_config(&ctx)?;
    let changes = vec![Change::new(
        "store kubeadm's configuration in kube-system, with the permissions for joining",
    )];
    if context::plan_is_blind(&ctx, task, changes.clone()).await {
        return Ok(());
    }
    let stamp = async || {
        let stored = state.api.get(STORED_CONFIG).await?.unwrap_or_default();
        let expected = stamp_of(&shared, &stored);
        let found = stored
            .pointer("/metadata/annotations")
            .and_then(|all| all.get(PUBLISHED));
        let is_current = found == Some(&json!(expected));
        Ok::<_, Failure>((is_current, expected, stored))
    };
    let (current, _, stored) = stamp().await?;
    let is_local = addresses::balances_locally(ctx.cluster());
    let publishing = async {
        let name = state.api.any_ready().await.map_err(Failure::new)?;
        let by = state
            .present
            .get(name)
            .ok_or_else(|| failure!("{name} does not answer"))?;
        let [cluster, kubelet] = shared.clone();
        let init = config::init(&by.record, by.survey.runtime_layout(ctx.cluster().runtime));
        kubeadm::publish(&by.host, &config::documents(&[init, cluster, kubelet])).await?;
        let (_, expected, _) = stamp().await?;
        let annotations = if is_local {
            Box::pin(cluster_info::point(&ctx)).await?;
            json!({PUBLISHED: expected})
        } else {
            json!({PUBLISHED: expected, (cluster_info::ANNOTATION): null})
        };
        let patch = json!({"metadata": {"annotations": annotations}});
        state.api.merge(STORED_CONFIG, &patch).await?;
        Ok(())
    };
    ctx.change(task, if current { Vec::new() } else { changes }, publishing)
        .await?;
    if current && is_local {
        cluster_info::converge(&ctx, &stored).await?;
    }
    Ok(())
}

pub(crate) async fn switch_encryption(ctx: HostContext) -> Result<(), Failure> {
    let is_due = |goal: &Phase| first_phase(&ctx, &ctx.member) != Some(*goal);
    let Some(goal) = reachable_goal(&ctx).filter(is_due) else {
        return Ok(());
    };
    let switching = async {
        // This run may have issued certificates since its survey.
        let host_files = Survey::take(&ctx.member.host).await?.host_files;
        run_pods(&ctx, &host_files, Some(goal)).await
    };
    let form = goal.form();
    let summary = format!("restart the API server again, to write {form} Secrets");
    ctx.plan_as("switch the encryption of Secrets", summary, switching)
        .await
}
