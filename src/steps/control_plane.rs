//! The API server, controller manager and scheduler, and what the cluster needs before a join.

use futures::future::{FutureExt, OptionFuture, ready};
use serde_json::{Value, json};

use super::certificates::Certificates;
use super::context::{self, Site, Stage};
use super::encryption::{self, first_phase, reachable_goal};
use super::rolling::Guarded;
use super::{control_plane, published_cas, variables};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::{hash, wait};
use crate::cluster::health::Component;
use crate::cluster::kubeadm::{self, config};
use crate::cluster::pki;
use crate::cluster::pki::encryption::Phase;
use crate::config::layout;
use crate::host::files::Held;
use crate::host::survey::Survey;
use crate::ssh::{Output, User};
use crate::{artifacts, sh};

const STORED_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
/// The hash of what we gave kubeadm together with what it stored, set once all its phases passed.
const PUBLISHED: &str = "provision/published";

pub async fn static_pods(site: Site) -> Result<(), Failure> {
    let phase = encryption::first_phase(&site, &site.here);
    run_pods(&site, &site.here.survey.held, phase).await
}

pub async fn run_pods(site: &Site, held: &Held, phase: Option<Phase>) -> Result<(), Failure> {
    if site.view.between_versions {
        site.step.task("run the control plane", Outcome::Skipped);
        return Ok(());
    }
    let all = &Component::CONTROL_PLANE;
    Box::pin(run_some_pods(site, held, phase, all, site.renewal())).await
}

pub async fn run_some_pods(
    site: &Site,
    held: &Held,
    phase: Option<Phase>,
    pods: &[Component],
    renewal: pki::Renewal,
) -> Result<(), Failure> {
    let (certificates, stamps) = Certificates::of_control_plane(site, held, renewal)?;
    let users_files = site.cluster().kubernetes.apiserver_files.values();
    let inputs = config::Inputs {
        api_server: users_files.cloned().collect(),
        certificates: stamps,
        trusts_any_kubelet: waits_for_kubelets(site).await?,
    };
    // The manifests come first, so that a fault in them leaves the certificates alone.
    let rendering = Box::pin(manifests(site, held, phase, pods, inputs));
    // Asking the pods takes three round trips, which a plan can spend meanwhile.
    let looking = OptionFuture::from(site.is_plan().then(|| Box::pin(site.probe_before(pods))));
    let (variables, seen) = futures::try_join!(rendering, looking.map(Ok))?;
    let Some(variables) = variables else {
        certificates.write(site).await?;
        let reason = "kubeadm writes the control plane's manifests, and is not on the host yet";
        site.step
            .task("run the control plane", Outcome::Unknown(reason.to_owned()));
        return Ok(());
    };
    let guarded = Guarded {
        role: "control_plane",
        variables,
        components: pods,
        comes_up: true,
        certificates,
    };
    match seen {
        Some(probes) => Box::pin(site.preview(guarded, ready(probes))).await,
        None => site.converge(guarded).await,
    }
    .map(drop)
}

/// An API server starts to verify kubelets only in a run that gives each of them a certificate.
async fn waits_for_kubelets(site: &Site) -> Result<bool, Failure> {
    let view = &site.view;
    let is_anyone_absent = (view.roster.nodes()).any(|node| !view.present.contains_key(&node.name));
    if !site.run.is_limited() && site.transaction.is_none() && !is_anyone_absent {
        return Ok(false);
    }
    // A new control plane does as the others do.
    let hosts = Vec::from_iter(std::iter::once(&site.here).chain(view.control_planes()));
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

/// The variables of the role `control_plane`. `None` in a plan that cannot know them.
async fn manifests(
    site: &Site,
    held: &Held,
    phase: Option<Phase>,
    pods: &[Component],
    inputs: config::Inputs,
) -> Result<Option<Value>, Failure> {
    let (here, view, cluster) = (&site.here, &site.view, site.cluster());
    let release = site.release()?;
    let programs = variables::files(release, here)?;
    let program = programs
        .into_iter()
        .find(|file| file.name == "kubeadm")
        .ok_or_else(|| Failure::new("the release has no kubeadm"))?;
    if site.is_plan()
        && (held.get(&layout::pki("ca.crt")).is_none()
            || !artifacts::missing_files(&here.host, &[program])
                .await?
                .is_empty())
    {
        return Ok(None);
    }
    let settings = config::cluster(cluster, release, &view.roster, phase, Some(&inputs));
    let input = config::documents(&[
        config::on_runtime(config::init(&here.member), site.cluster().runtime),
        settings,
    ]);
    let mut manifests = kubeadm::manifests(&here.host, &program.staged_path(), &input).await?;
    manifests.retain(|name, _| pods.iter().any(|pod| pod.name() == name));
    let files = &cluster.kubernetes.apiserver_files;
    let possible = [
        layout::AUDIT_POLICY,
        layout::ADMISSION_CONFIG,
        layout::OIDC_CA,
    ];
    let unused = Vec::from_iter(
        possible
            .into_iter()
            .filter(|path| !files.contains_key(*path)),
    );
    Ok(Some(json!({
        "manifests": manifests,
        "api_server": {"folder": layout::API_SERVER_FILES, "files": files, "unused": unused},
    })))
}

/// Makes sure of a ready API server, and gives the administrator's certificate its rights.
pub async fn api(stage: Stage) -> Result<(), Failure> {
    if !stage.is_plan() {
        // Each control plane's own step has waited already, so only a passing fault is sat out.
        let answer = wait::until(
            stage.timeout().min(std::time::Duration::from_secs(20)),
            || stage.view.api.any_ready(),
        );
        let none = |why: String| Failure::new(format!("no API server is ready: {why}"));
        stage
            .waiting("the API", async { answer.await.map_err(none) })
            .await?;
    }
    super::addons::pass::apply_built_in(&stage, "access").await?;
    Box::pin(published_cas::authorities(stage)).await
}

/// Keeps kubeadm's own record of the cluster current, for joins and for other tools.
pub async fn publish(stage: Stage) -> Result<(), Failure> {
    let (view, task) = (&stage.view, "publish kubeadm's configuration");
    if view.between_versions {
        return Ok(());
    }
    let release = stage.release()?;
    let shared = [
        config::cluster(
            stage.cluster(),
            release,
            &view.roster,
            encryption::goal(&stage),
            None,
        ),
        config::shared_kubelet(stage.cluster()),
    ];
    let changes = vec![Change::new(
        "store kubeadm's configuration in kube-system, with the permissions for joining",
    )];
    if context::plan_is_blind(&stage, task, changes.clone()).await {
        return Ok(());
    }
    let stamp = async || {
        let stored = view.api.get(STORED_CONFIG).await?.unwrap_or_default();
        let expected = hash::revision(json!([shared, stored.get("data")]).to_string());
        let found = stored
            .pointer("/metadata/annotations")
            .and_then(|all| all.get(PUBLISHED));
        Ok::<_, Failure>((found == Some(&json!(expected)), expected))
    };
    let (current, _) = stamp().await?;
    let publishing = async {
        let name = view.api.any_ready().await.map_err(Failure::new)?;
        let by = view
            .present
            .get(name)
            .ok_or_else(|| Failure::new(format!("{name} does not answer")))?;
        let [cluster, kubelet] = shared.clone();
        kubeadm::publish(
            &by.host,
            &config::documents(&[
                config::on_runtime(config::init(&by.member), stage.cluster().runtime),
                cluster,
                kubelet,
            ]),
        )
        .await?;
        let (_, expected) = stamp().await?;
        view.api
            .merge(
                STORED_CONFIG,
                &json!({"metadata": {"annotations": {PUBLISHED: expected}}}),
            )
            .await?;
        Ok(())
    };
    stage
        .change(task, if current { Vec::new() } else { changes }, publishing)
        .await
}

pub async fn switch_encryption(site: Site) -> Result<(), Failure> {
    let is_due = |goal: &Phase| first_phase(&site, &site.here) != Some(*goal);
    let Some(goal) = reachable_goal(&site).filter(is_due) else {
        return Ok(());
    };
    if site.is_plan() {
        let change = format!(
            "restart the API server again, to write {} Secrets",
            goal.form()
        );
        let outcome = Outcome::of([Change::new(change)]);
        site.step.task("switch the encryption of Secrets", outcome);
        return Ok(());
    }
    // This run may have issued certificates since its survey.
    let held = Survey::take(&site.here.host).await?.held;
    control_plane::run_pods(&site, &held, Some(goal)).await
}
