//! Bringing a host's certificates in line, and nothing else.

use futures::TryFutureExt;
use k8s_openapi::api::coordination::v1::Lease;

use super::certificates::Certificates;
use super::context::HostContext;
use super::run::Run;
use super::state::{self, ClusterState};
use super::{checks, etcd, manifests, misplaced};
use crate::base::event::{Failure, Outcome};
use crate::base::graph::Step;
use crate::base::wait;
use crate::cluster::network::plugin;
use crate::cluster::preflight::{self, Findings};
use crate::cluster::{node, pki};
use crate::config::layout;

pub(crate) fn look(run: &Run, step: &Step) -> Result<ClusterState, Failure> {
    let surveys = run.surveys()?;
    let state = ClusterState::recorded(&run.project, surveys)?;
    let mut findings = Findings::default();
    for (machine, survey) in state::seen(&run.project, surveys) {
        let is_member = state.present.contains_key(machine.name.as_str());
        if let Some((message, help)) = preflight::skew(survey).filter(|_| is_member) {
            findings.fault(machine, message, help);
        }
    }
    checks::report(findings, step)?;
    // New certificates would lack the endpoint that is in use.
    super::unfinished::refuse_other_shape(&run.project, &state.membership)?;
    if state.trust.rotation.stage() == pki::Stage::Done {
        let margin = run.project.cluster.certificates.renew_before;
        (state.trust.expiring_cas(margin)).for_each(|text| step.warn(text));
    }
    let signer = layout::pki(pki::SIGNER_FILE);
    let is_ready =
        (state.control_planes()).any(|host| host.survey.host_files.get(&signer).is_some());
    is_ready.then_some(state).ok_or_else(not_applied)
}

fn not_applied() -> Failure {
    Failure::new("the control plane is incomplete, or was built by an earlier release")
        .with_help("run `provision apply` first; it also renews what has expired")
}

pub(crate) async fn share_keys(ctx: HostContext) -> Result<(), Failure> {
    let member = &ctx.member.record;
    misplaced::remove(&ctx).await?;
    if !member.is_control_plane_or_etcd() {
        return Ok(());
    }
    let mut files = ctx.state.trust.files(member.control_plane)?;
    // A rotation has written its record already. Nothing else may, since it checks no stage.
    files.retain(|file| file.path != layout::ROTATION);
    ctx.hold_files("share the cluster's keys", &files).await
}

pub(crate) async fn etcd_member(ctx: HostContext) -> Result<(), Failure> {
    etcd::renew(&ctx, ctx.renewal()).await
}

/// The manifests stay as they are but for their stamps, so no other setting comes in with them.
pub(crate) async fn control_plane(ctx: HostContext) -> Result<(), Failure> {
    let host_files = &ctx.member.survey.host_files;
    let (certificates, stamps) = Certificates::of_control_plane(&ctx, host_files, ctx.renewal())?;
    let mut found = manifests::read(&ctx).await?;
    for (pod, stamp) in stamps {
        let stamped = (found.get(pod)).and_then(|text| pki::stamp::replace(text, &stamp));
        found.insert(pod, stamped.ok_or_else(not_applied)?);
    }
    manifests::write(&ctx, found, certificates, true).await
}

/// Proves both directions: the API accepts the kubelet, and the kubelet the API server.
pub(crate) async fn node_reports(ctx: HostContext) -> Result<(), Failure> {
    if !ctx.member.survey.joined() {
        return Ok(());
    }
    let (api, name) = (&ctx.state.api, &ctx.member.record.name);
    // A Node stays Ready while no controller is there to say otherwise, so its lease is asked.
    let is_fresh = |lease: &Lease| {
        let renewed = (lease.spec.as_ref()).and_then(|spec| spec.renew_time.as_ref());
        match renewed.is_some_and(|time| time.0.as_second() > ctx.member.survey.facts.time) {
            true => Ok(()),
            false => Err("its kubelet has not renewed its lease".to_owned()),
        }
    };
    let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}");
    let (path, limit) = (node::path(name), ctx.timeout());
    let through_api = format!("{path}/proxy/healthz");
    let reports = async {
        api.watch_as(&lease, limit, is_fresh).await?;
        api.watch_as(&path, limit, plugin::readiness(ctx.cluster()))
            .await?;
        wait::until(limit, || async {
            let answer = api.send(http::Method::GET, &through_api, None).await;
            answer.map_err(|error| format!("the API server does not reach its kubelet: {error}"))
        })
        .await
    };
    let failed = |why: String| {
        failure!("the node does not work: {why}")
            .with_help("see `journalctl -u kubelet` on the host")
    };
    ctx.waiting("the node to report", reports.map_err(failed))
        .await?;
    ctx.run.ready_nodes().insert(name.clone());
    ctx.step.task("check that the node reports", Outcome::Ok);
    Ok(())
}
