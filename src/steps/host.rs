//! What every node is given: its records, kubelet and balancer.

use serde_json::json;

use super::certificates::{Certificates, KubeletCredentials};
use super::context::HostContext;
use super::rolling::RoleChange;
use crate::ansible::template::to_yaml;
use crate::artifacts::release::rules;
use crate::base::event::Failure;
use crate::cluster::health::Component;
use crate::cluster::kubeadm::config;
use crate::cluster::pki::kubeconfig;
use crate::config::kubelet_overrides::kubelet_arguments;
use crate::config::{RuntimeLayout, addresses, layout};
use crate::host::clean;
use crate::host::files::DesiredFile;
use crate::host::membership::Identity;
use crate::sh;

const EARLY_KUBELET: &str = "provision-early-kubelet";

pub(crate) fn identity(ctx: &HostContext) -> DesiredFile {
    let (member, state) = (&ctx.member.record, &ctx.state);
    let (cluster, id) = (&ctx.cluster().name, &state.membership.cluster_id);
    let is_second = member.is_node() && ctx.runtime() == RuntimeLayout::SecondContainerd;
    Identity::new(cluster, id, &member.name, is_second).file()
}

/// Claims the host, before anything else is put on it.
pub(crate) async fn record(ctx: HostContext) -> Result<(), Failure> {
    let (member, state) = (&ctx.member.record, &ctx.state);
    let mut records = vec![identity(&ctx)];
    if member.is_control_plane_or_etcd() {
        records.push(state.membership.file());
    }
    ctx.hold_files("record the cluster's members", &records)
        .await?;
    super::misplaced::remove(&ctx).await?;
    if member.is_control_plane_or_etcd() {
        let keys = state.trust.files(member.control_plane)?;
        ctx.hold_files("share the cluster's keys", &keys).await?;
    }
    Ok(())
}

/// The cache takes its device and rules away when it is stopped, but not when it is killed.
pub(crate) async fn clear_dns_cache(ctx: HostContext) -> Result<(), Failure> {
    let run = &ctx.run;
    // These runs remove no addon.
    let stays = ctx.cluster().network.dns_cache.is_some()
        || run.is_limited()
        || run.request.is_some()
        || run.pools.halted.is_cancelled()
        || ctx.state.between_versions;
    if stays || !ctx.member.survey.facts.has(layout::DNS_CACHE_RECORD) {
        return Ok(());
    }
    Box::pin(clean::dns_cache(&ctx.member.host, &ctx.step, ctx.mode())).await
}

/// Where the host's kubelet is to reach the API.
pub(super) fn api_url(ctx: &HostContext) -> String {
    let (cluster, member) = (ctx.cluster(), &ctx.member.record);
    // Some balancers cannot be reached from their own back ends.
    match member.control_plane && !addresses::balances_locally(cluster) {
        true => member.own_api_url(),
        false => format!("https://{}", addresses::api_endpoint(cluster)),
    }
}

/// The kubeconfig of a control plane's kubelet. A new URL waits for the step `endpoint`.
pub(super) fn kubelet_kubeconfig(ctx: &HostContext) -> String {
    let (cluster, member) = (ctx.cluster(), &ctx.member.record);
    let held = ctx.member.survey.host_files.get(layout::KUBELET_KUBECONFIG);
    let held = held.filter(|_| ctx.state.membership.reshaping);
    let url = held
        .and_then(kubeconfig::server)
        .unwrap_or_else(|| api_url(ctx));
    let credentials =
        json!({"client-certificate": layout::KUBELET_CLIENT, "client-key": layout::KUBELET_CLIENT});
    let (server, user) = (
        kubeconfig::Server::new(&cluster.name, &url),
        format!("system:node:{}", member.name),
    );
    kubeconfig::render(
        &[server],
        ctx.state.trust.kubernetes.certificate(),
        &user,
        credentials,
    )
}

/// `text` as one word of `ExecStart`, in which systemd expands nothing.
fn unit_word(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"");
    format!("\"{}\"", text.replace('%', "%%").replace('$', "$$"))
}

pub(crate) async fn kubelet(ctx: HostContext) -> Result<(), Failure> {
    let (member, survey) = (&ctx.member.record, &ctx.member.survey);
    let has_credentials = member.control_plane || survey.joined();
    let credentials = KubeletCredentials::of(&ctx)?;
    // A resolver file cannot name a port.
    let upstreams = ctx.cluster().network.dns_upstreams.iter();
    let servers = upstreams.filter(|server| server.port() == 53);
    let resolver: String = servers
        .map(|server| format!("nameserver {}\n", server.ip()))
        .collect();
    // Its cAdvisor would ask the host's own containerd for the names of the containers.
    let names_socket = ctx.runtime() == RuntimeLayout::SecondContainerd
        && ctx.state.only_certificates.is_none()
        && rules::kubelet_has_containerd_flag(
            ctx.kept("kubelet").unwrap_or(&ctx.release()?.version),
        );
    // In the unit, since `kubeadm join` starts the kubelet with a kubeadm-flags.env of its own.
    let arguments = kubelet_arguments(ctx.cluster(), &ctx.member.machine);
    let arguments = Vec::from_iter(arguments.iter().map(|argument| unit_word(argument)));
    let variables = json!({"kubelet": {
        "containerd": names_socket.then(|| ctx.runtime().socket()),
        "arguments": arguments,
        "node_ips": member.node_ips(),
        "resolver": survey.facts.pod_resolver().is_none().then_some(resolver),
        "resolver_path": layout::POD_RESOLVER,
        "config": to_yaml(&config::kubelet(ctx.cluster(), &ctx.state.membership, member, survey)),
        "kubeconfig": kubelet_kubeconfig(&ctx),
        "credentials": credentials.variables(),
        "has_credentials": has_credentials,
    }});
    ctx.converge(RoleChange {
        role: "kubelet",
        variables,
        components: &[Component::Kubelet],
        comes_up: has_credentials,
        certificates: match survey.joined() {
            true => Certificates::written_by_role(credentials.issued),
            false => Certificates::default(),
        },
    })
    .await
    .map(drop)
}

/// A removal changes only the list of API servers, and not the pod.
pub(crate) async fn run_balancer(ctx: &HostContext) -> Result<(), Failure> {
    let servers: Vec<_> = ctx.state.membership.control_planes().collect();
    let variables = json!({"balancer": {
        "port": layout::BALANCER_PORT,
        "servers": servers,
        "only_servers": ctx.run.removes(),
    }});
    ctx.run_role("balancer", variables).await
}

pub(crate) async fn balancer(ctx: HostContext) -> Result<(), Failure> {
    run_balancer(&ctx).await?;
    let health = ctx.state.health(&ctx.member);
    let Err(why) = health.check(Component::Balancer).await else {
        return Ok(());
    };
    if ctx.is_plan() {
        if ctx.member.survey.facts.has(layout::BALANCER_MANIFEST) {
            ctx.step.warn(format!("the balancer is not healthy: {why}"));
        }
        return Ok(());
    }
    let listening = ctx.waiting(
        "the balancer",
        health.wait(&[Component::Balancer], ctx.timeout()),
    );
    if ctx.member.record.control_plane || ctx.member.survey.joined() {
        return listening.await;
    }
    // A worker joins through its balancer, which is a static pod. A kubelet that knows no
    // cluster starts that pod, and the pod outlives it.
    let stop = sh!("systemctl stop {} 2>/dev/null || true", EARLY_KUBELET);
    let start = sh!(
        "{}\nsystemctl stop kubelet
systemd-run --quiet --collect --unit {} /usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml \
--hostname-override={} --node-ip={} --enable-server=false --healthz-port=0 --rotate-certificates=false \
--rotate-server-certificates=false --client-ca-file= --authentication-token-webhook=false --authorization-mode=AlwaysAllow",
        stop,
        EARLY_KUBELET,
        ctx.member.record.name,
        ctx.member.record.address,
    );
    ctx.shell("starting the balancer", start).await?;
    let listening = listening.await;
    ctx.shell("stopping the early kubelet", stop).await?;
    listening
}
