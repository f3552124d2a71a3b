//! One pass over the hosts that brings their certificates in line, and changes nothing else.

use std::sync::Arc;

use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::replace::Certificates;
use super::{published, timer};
use crate::api::text;
use crate::event::{Failure, Outcome};
use crate::graph::{Graph, Step, StepId};
use crate::health::Component;
use crate::network::plugin;
use crate::preflight::{self, Findings};
use crate::ssh::User;
use crate::workflow::observe::{self, View};
use crate::workflow::rolling::Guarded;
use crate::workflow::run::{Reach, Run, Site};
use crate::workflow::steps::{checks, etcd, etcd_quorum, host, misplaced, services};
use crate::{layout, node, pki, sh, wait};

/// Which of the two is seen to before the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum First {
    /// A kubelet whose certificate has expired starts no control plane.
    Kubelets,
    /// A kubelet that starts fetches its pods' tokens anew, and so from the new signer.
    ControlPlanes,
}

fn look(run: &Run, step: &Step) -> Result<View, Failure> {
    let surveys = run.surveys()?;
    let view = View::recorded(&run.project, surveys)?;
    let mut findings = Findings::default();
    for (machine, survey) in observe::seen(&run.project, surveys) {
        let is_member = view.present.contains_key(machine.name.as_str());
        if let Some((message, help)) = preflight::skew(survey).filter(|_| is_member) {
            findings.fault(machine, message, help);
        }
    }
    checks::report(findings, step)?;
    if view.trust.rotation.stage() == pki::Stage::Done {
        let margin = run.project.cluster.certificates.renew_before;
        (view.trust.ending_authorities(margin)).for_each(|text| step.warn(text));
    }
    let signer = layout::pki(pki::SIGNER_FILE);
    let is_ready = (view.control_planes()).any(|host| host.survey.held.get(&signer).is_some());
    is_ready.then_some(view).ok_or_else(not_applied)
}

fn not_applied() -> Failure {
    Failure::new("the control plane is incomplete, or was built by an earlier release")
        .with_help("run `provision apply` first; it also renews what has expired")
}

/// Adds the surveys, and the step that makes the view and lets `amend` have its say.
pub fn add_look(
    graph: &mut Graph,
    run: &Arc<Run>,
    amend: impl FnOnce(&Run, &mut View) -> Result<(), Failure> + Send + 'static,
) -> StepId {
    let own = run.clone();
    let checked = graph.add(None, "preflight", |step| async move {
        let mut view = look(&own, &step)?;
        amend(&own, &mut view)?;
        own.view.get_or_init(|| Arc::new(view));
        step.task("check every host", Outcome::Ok);
        Ok(())
    });
    for machine in &run.project.cluster.machines {
        let survey = checks::add_survey(graph, run, machine);
        graph.follows(checked, survey);
    }
    checked
}

/// Adds the work, after `start`. Gives the node that follows all of it.
pub fn add_hosts(graph: &mut Graph, run: &Arc<Run>, start: StepId, first: First) -> StepId {
    let quorum = run.on_cluster(graph, "quorum", etcd_quorum::quorum);
    let api = run.on_cluster(graph, "api", published::authorities);
    let rollouts = run.on_cluster(graph, "rollouts", services::rollouts);
    let end = graph.join("renewed", [rollouts]);
    for (step, earlier) in [(quorum, start), (api, quorum), (rollouts, api)] {
        graph.needs(step, earlier);
    }
    for machine in &run.project.cluster.machines {
        macro_rules! add {
            ($name:literal, $work:expr, $needs:expr) => {{
                let step = run.on_host(graph, machine, $name, Reach::Selected, $work);
                $needs
                    .into_iter()
                    .for_each(|earlier| graph.needs(step, earlier));
                step
            }};
        }
        let keys = add!("keys", share_keys, [start]);
        let mut done = vec![keys];
        if machine.etcd {
            let member = add!("etcd", etcd_member, [keys]);
            graph.follows(quorum, member);
            done.push(member);
        }
        if machine.is_node() {
            let kubelet = add!("kubelet", host::kubelet, [keys]);
            if first == First::ControlPlanes {
                graph.needs(kubelet, api);
            }
            if machine.control_plane {
                let pods = add!("control-plane", control_plane, [keys, quorum]);
                if first == First::Kubelets {
                    graph.needs(pods, kubelet);
                }
                graph.follows(api, pods);
                done.push(pods);
            }
            let node = add!("node", node_reports, [api, kubelet]);
            graph.follows(rollouts, node);
            done.push(add!("verify", services::verify, [node, rollouts]));
        }
        let last = add!("renewal", timer::forget_failure, done);
        graph.needs(end, last);
    }
    end
}

async fn share_keys(site: Site) -> Result<(), Failure> {
    let member = &site.here.member;
    misplaced::remove(&site).await?;
    if !member.is_keeper() {
        return Ok(());
    }
    let mut files = site.view.trust.files(member.control_plane)?;
    // A rotation has written its record already. Nothing else may, since it checks no stage.
    files.retain(|file| file.path != layout::ROTATION);
    site.hold_files("share the cluster's keys", &files).await
}

async fn etcd_member(site: Site) -> Result<(), Failure> {
    etcd::renew(&site, site.renewal()).await
}

/// The manifests stay as they are but for their stamps, so no other setting comes in with them.
async fn control_plane(site: Site) -> Result<(), Failure> {
    let (here, pods) = (&site.here, Component::CONTROL_PLANE.map(Component::name));
    let held = &here.survey.held;
    let (certificates, stamps) = Certificates::of_control_plane(&site, held, site.renewal())?;
    let reads = pods.map(|pod| sh!("cat {}/{}.yaml", layout::MANIFESTS, pod));
    let found = here.host.probe(&User::Root, &reads).await?;
    let mut manifests = serde_json::Map::new();
    for (pod, output) in pods.into_iter().zip(found) {
        let text = String::from_utf8_lossy(&output.stdout);
        let stamped = stamps
            .get(pod)
            .and_then(|own| pki::stamp::replace(&text, own));
        manifests.insert(pod.to_owned(), stamped.ok_or_else(not_applied)?.into());
    }
    let guarded = Guarded {
        role: "control_plane",
        variables: json!({
            "manifests": manifests,
            "api_server": {"folder": layout::API_SERVER_FILES, "files": {}, "unused": []},
        }),
        components: &Component::CONTROL_PLANE,
        comes_up: true,
        certificates,
    };
    site.converge(guarded).await.map(drop)
}

/// Proves both directions: the API accepts the kubelet, and the kubelet the API server.
async fn node_reports(site: Site) -> Result<(), Failure> {
    if site.is_plan() || !site.here.survey.joined() {
        return Ok(());
    }
    let (api, name) = (&site.view.api, &site.here.member.name);
    // A Node stays Ready while no controller is there to say otherwise, so its lease is asked.
    let is_fresh = |lease: &Value| {
        let renewed = OffsetDateTime::parse(text(lease, "/spec/renewTime"), &Rfc3339);
        match renewed.is_ok_and(|time| time.unix_timestamp() > site.here.survey.facts.time) {
            true => Ok(()),
            false => Err("its kubelet has not renewed its lease".to_owned()),
        }
    };
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}");
    let (path, limit) = (node::path(name), site.timeout());
    let through_api = format!("{path}/proxy/healthz");
    let reports = async {
        api.watch_until(&lease, limit, is_fresh).await?;
        api.watch_until(&path, limit, plugin::readiness(site.cluster()))
            .await?;
        wait::until(limit, || async {
            let answer = api.send(http::Method::GET, &through_api, None).await;
            answer.map_err(|error| format!("the API server does not reach its kubelet: {error}"))
        })
        .await
    };
    let failed = |why: String| {
        Failure::new(format!("the node does not work: {why}"))
            .with_help("see `journalctl -u kubelet` on the host")
    };
    site.waiting("the node to report", async {
        reports.await.map_err(failed)
    })
    .await?;
    site.run.ready_nodes().insert(name.clone());
    site.step.task("check that the node reports", Outcome::Ok);
    Ok(())
}
