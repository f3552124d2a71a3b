//! Moving the nodes to another address of the API, while the old one still serves them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::{join_all, try_join_all};
use serde_json::json;

use super::context::{ClusterContext, HostContext};
use super::host;
use super::rolling::RoleChange;
use super::state::{self, Member};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::x509::Details;
use crate::base::{lock, wait};
use crate::cluster::health::{self, Component};
use crate::cluster::pki::{Leaf, kubeconfig};
use crate::cluster::preflight::shape::{self, ENDPOINT};
use crate::config::{addresses, layout};
use crate::sh;

/// Outlasts a balancer's notice of an API server that is down.
const TRIAL_LIMIT: Duration = Duration::from_secs(15);
/// For the last clients of a node's balancer, which have been told to end.
const CLIENTS_LIMIT: Duration = Duration::from_secs(40);

/// The nodes whose kubelets are at the right address.
pub(crate) type Moved = Arc<Mutex<BTreeSet<String>>>;

/// Waits until `from` is served a certificate that `is_right` at `address`.
async fn reach(
    from: &Member,
    (address, port): (String, u16),
    limit: Duration,
    is_right: &(dyn Fn(&Details) -> bool + Sync),
) -> Result<(), String> {
    let reached = wait::until(limit, || async {
        let served = health::served(&from.host, address.clone(), port).await?;
        match is_right(&served) {
            true => Ok(()),
            false => Err(format!(
                "the certificate there, of {}, is not the expected one",
                served.subject
            )),
        }
    });
    let name = &from.record.name;
    reached.await.map_err(|why| format!("{name}: {why}"))
}

/// [`reach`], for the endpoint from every node.
async fn reach_from_all(
    ctx: &ClusterContext,
    limit: Duration,
    is_right: &(dyn Fn(&Details) -> bool + Sync),
) -> Result<(), Failure> {
    let mut tries = Vec::new();
    for node in ctx.state.present.values() {
        if node.survey.joined() {
            tries.push(reach(
                node,
                addresses::api_address(ctx.cluster()),
                limit,
                is_right,
            ));
        }
    }
    let endpoint = addresses::api_endpoint(ctx.cluster());
    let reached = try_join_all(tries).map_err(|why| {
        failure!("the API does not answer at {endpoint}, from {why}")
            .at(&ctx.cluster().location(ENDPOINT))
            .with_help("the balancer must pass TCP on to port 6443 of the control planes, and every node must reach it")
    });
    ctx.waiting("the API's endpoint", reached).await.map(drop)
}

/// Before any change: a new endpoint must lead to one of this cluster's API servers.
pub(crate) async fn try_new(ctx: ClusterContext) -> Result<(), Failure> {
    let recorded = state::newest_membership(&ctx.run.project, ctx.run.surveys()?);
    let Some(recorded) = recorded.filter(|_| ctx.state.membership.reshaping) else {
        return Ok(());
    };
    let Some(was) = shape::endpoint_edit(ctx.cluster(), &recorded) else {
        return Ok(());
    };
    // The nodes' own balancers and kube-vip are yet to be started by this run.
    let api = &ctx.cluster().kubernetes.api;
    if api.endpoint.is_some() && api.vip.is_none() && ctx.state.api.any_ready().await.is_ok() {
        let mut serials = BTreeSet::new();
        for server in ctx.state.control_planes() {
            let held = server.survey.host_files.get(&Leaf::ApiServer.path());
            serials.extend(held.and_then(Details::read).map(|found| found.serial));
        }
        let is_ours = |served: &Details| serials.contains(&served.serial);
        reach_from_all(&ctx, TRIAL_LIMIT.min(ctx.timeout()), &is_ours).await?;
    }
    let now = addresses::api_endpoint(ctx.cluster());
    let change = Change::new(format!(
        "move every node to the API at {now} ({ENDPOINT} was {was})"
    ));
    ctx.step
        .task("change the API's endpoint", Outcome::of([change]));
    Ok(())
}

/// Nothing may be pointed at the endpoint until every API server behind it has a certificate for it.
pub(crate) async fn await_served(ctx: ClusterContext) -> Result<(), Failure> {
    if !ctx.state.membership.reshaping {
        return Ok(());
    }
    ctx.run.pools.refuse_if_halted()?;
    let (name, _) = addresses::api_address(ctx.cluster());
    let covers = |served: &Details| served.names.contains(&name);
    let mut tries = Vec::new();
    for server in ctx.state.control_planes() {
        let own = (server.record.address.to_string(), layout::API_PORT);
        tries.push(reach(server, own, TRIAL_LIMIT, &covers));
    }
    for tried in join_all(tries).await {
        tried.map_err(|why| failure!("an API server does not serve {name}, on {why}"))?;
    }
    reach_from_all(&ctx, ctx.timeout(), &covers).await?;
    ctx.step.task("check the API's endpoint", Outcome::Ok);
    Ok(())
}

/// Restarts the kubelet, in its turn, if it reaches the API elsewhere than it should.
pub(super) async fn point_kubelet(ctx: &HostContext) -> Result<(), Failure> {
    let text = match ctx.member.record.control_plane {
        true => host::kubelet_kubeconfig(ctx),
        false => {
            let held = ctx.member.survey.host_files.get(layout::KUBELET_KUBECONFIG);
            let (held, ca) = (
                held.unwrap_or_default(),
                ctx.state.trust.kubernetes.certificate(),
            );
            kubeconfig::trusting(held, ca).unwrap_or_else(|| held.to_owned())
        }
    };
    let text = kubeconfig::pointing(&text, &host::api_url(ctx)).unwrap_or(text);
    let change = RoleChange {
        role: "endpoint",
        variables: json!({"kubeconfig": text}),
        components: &[Component::Kubelet],
        comes_up: true,
        ..RoleChange::default()
    };
    ctx.converge(change).await.map(drop)
}

pub(crate) async fn kubelet(ctx: HostContext, moved: Moved) -> Result<(), Failure> {
    // kubeadm's own join command leaves a worker with a single API server.
    let held = ctx.member.survey.host_files.get(layout::KUBELET_KUBECONFIG);
    let bypasses_balancer = ctx.run.is_apply()
        && addresses::balances_locally(ctx.cluster())
        && !ctx.member.record.control_plane
        && (held.and_then(kubeconfig::server)).is_some_and(|url| url != host::api_url(&ctx));
    // One that joins in this run starts at the right address.
    if (ctx.state.membership.reshaping || bypasses_balancer) && ctx.member.survey.joined() {
        point_kubelet(&ctx).await?;
    }
    lock(&moved).insert(ctx.member.record.name.clone());
    Ok(())
}

/// From here on, other commands may run again. A node that has not moved has said why.
pub(crate) async fn finish(ctx: ClusterContext, moved: Moved) -> Result<(), Failure> {
    let (state, moved) = (&ctx.state, lock(&moved).len());
    if !state.membership.reshaping || moved < state.membership.nodes().count() {
        return Ok(());
    }
    let mut done = state.membership.clone();
    (done.reshaping, done.serial) = (false, done.serial.saturating_add(1));
    let file = done.file();
    for member in state.present.values() {
        if member.record.is_control_plane_or_etcd() {
            file.write(&member.host).await?;
        }
    }
    Ok(())
}

/// With an endpoint, a node's own balancer goes once nothing is connected to it.
pub(crate) async fn remove_balancer(ctx: HostContext) -> Result<(), Failure> {
    if !ctx.member.survey.facts.has(layout::BALANCER_MANIFEST) {
        return Ok(());
    }
    let port = layout::BALANCER_PORT;
    let unused = wait::until(CLIENTS_LIMIT, || async {
        // 01 is the state ESTABLISHED.
        let script = sh!(
            "! grep -qs {} /proc/net/tcp",
            format!(" 0100007F:{port:04X} 01 ")
        );
        let looked = ctx.shell("looking for clients", script).await;
        looked.map_err(|failure| failure.message.clone())
    });
    if !ctx.is_plan() && ctx.step.without_fork(unused).await.is_err() {
        ctx.step.warn(format!(
            "the node's balancer stays until a later apply, since something still uses it; `ss -tp dport = :{port}` names that"
        ));
        return Ok(());
    }
    let script = sh!(
        "rm -f {} && rm -rf /etc/kubernetes/api-balancer",
        layout::BALANCER_MANIFEST
    );
    let change = Change::new("stop the node's own balancer, and remove its files");
    ctx.change_by("remove the balancer", vec![change], script)
        .await
}
