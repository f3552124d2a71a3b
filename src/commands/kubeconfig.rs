//! `kubeconfig`: credentials for use on the operator's machine, or for handing to someone else.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::net::TcpStream;

use crate::base::event::Failure;
use crate::base::program;
use crate::base::x509::Profile;
use crate::cluster::pki::kubeconfig::{self, Server};
use crate::cluster::{api, preflight};
use crate::config::layout;
use crate::ssh;
use crate::steps::project::Project;
use crate::steps::project::identity::Hosts;
use crate::steps::state::{ClusterState, Member};

const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// Short, since a certificate cannot be revoked.
const USER_TTL: Duration = Duration::from_secs(8 * 3600);

async fn connects(address: &str) -> bool {
    matches!(
        tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(address)).await,
        Ok(Ok(_))
    )
}

/// The way to one control plane, and whether its API server is ready and can be reached from here.
async fn way_to(project: &Project, state: &ClusterState, host: &Member) -> (bool, Server) {
    let target = project.cluster.targets.get(&host.machine.inventory_name);
    let resolved =
        target.and_then(|target| ssh::config::resolve(target, &project.cluster.ssh).ok());
    let direct = resolved.filter(|resolved| matches!(resolved.route, ssh::config::Route::Direct));
    let cluster_side = SocketAddr::new(host.record.access, layout::API_PORT).to_string();
    // The address that SSH uses is known to lead here, even where the cluster's own is private.
    let ssh_side = direct.map(|direct| match direct.host_name.parse() {
        Ok(address) => SocketAddr::new(address, layout::API_PORT).to_string(),
        Err(_) => format!("{}:{}", direct.host_name, layout::API_PORT),
    });
    let server = |address: &str| Server {
        tls_name: (address != cluster_side).then(|| api::SERVER_NAME.to_owned()),
        ..Server::new(
            &format!("{}-{}", project.cluster.name, host.record.name),
            &format!("https://{address}"),
        )
    };
    for address in ssh_side.iter().chain([&cluster_side]) {
        if connects(address).await {
            return (
                state.api.ready_on(&host.record.name).await.is_ok(),
                server(address),
            );
        }
    }
    (false, server(&cluster_side))
}

/// The cluster as its control planes have it.
pub(crate) async fn observe(project: &Project) -> Result<ClusterState, Failure> {
    let hosts = Hosts::survey(project, |machine| machine.control_plane);
    let hosts = hosts.await.all_matched()?;
    if let Some(failure) = hosts.first_absence().filter(|_| hosts.surveys.is_empty()) {
        return Err(failure);
    }
    ClusterState::recorded(project, &hosts.surveys)
}

/// With no `server` and no endpoint, it has a context for each control plane that answered.
pub(crate) async fn issue(
    project: &Project,
    state: &ClusterState,
    server: Option<String>,
    user: Option<Profile>,
    ttl: Option<Duration>,
) -> Result<String, Failure> {
    let cluster = &project.cluster;
    for host in state.control_planes() {
        if let Some((message, help)) = preflight::skew(&host.survey) {
            tracing::warn!("{}: {message}; {help}", host.record.name);
        }
    }
    let vip = cluster.kubernetes.api.vip;
    let floating = vip.map(|vip| format!("{}:{}", vip.address, layout::API_PORT));
    let endpoint = cluster.kubernetes.api.endpoint.as_ref();
    let servers = match (server, endpoint.map(ToString::to_string).or(floating)) {
        (Some(url), _) => {
            let url = if url.contains("://") {
                url
            } else {
                format!("https://{url}")
            };
            vec![Server {
                tls_name: Some(api::SERVER_NAME.to_owned()),
                ..Server::new(&cluster.name, &url)
            }]
        }
        (None, Some(endpoint)) => vec![Server::new(&cluster.name, &format!("https://{endpoint}"))],
        (None, None) => {
            let ways = (state.control_planes()).map(|host| way_to(project, state, host));
            let mut ways = join_all(Vec::from_iter(ways)).await;
            ways.sort_by_key(|(works, _)| !works);
            if !ways.iter().any(|(works, _)| *works) {
                tracing::warn!(
                    "no ready API server can be reached from this machine; forward port 6443 and pass --server"
                );
            }
            ways.into_iter().map(|(_, server)| server).collect()
        }
    };
    let ca = &state.trust.kubernetes;
    let (profile, name, validity) = match user {
        Some(user) => (user.clone(), user.common_name, USER_TTL),
        None => (
            Profile::operator(&program::operator()),
            "admin".to_owned(),
            cluster.certificates.validity,
        ),
    };
    let key = cluster.certificates.key_type.generate()?;
    let credentials = ca.issue(&profile, Some(&key), ttl.unwrap_or(validity))?;
    Ok(kubeconfig::render(
        &servers,
        ca.certificate(),
        &format!("{}-{name}", cluster.name),
        kubeconfig::embedded(&credentials),
    ))
}
