//! The certificates that each kind of host holds.

use std::net::IpAddr;

use super::kubeconfig::{self, Server};
use super::trust::pair;
use super::{Authority, Details, Pair, Renewal, Trust};
use crate::event::Failure;
use crate::held::{Held, Wanted};
use crate::layout;
use crate::roster::Member;
use crate::spec::Cluster;

/// Whom a certificate names. With `names` it is a server's.
#[derive(Clone, Debug)]
pub struct Profile {
    pub common_name: String,
    pub group: Option<String>,
    pub names: Vec<String>,
    pub client: bool,
}

impl Profile {
    pub fn client(common_name: &str, group: Option<&str>) -> Self {
        Self {
            common_name: common_name.to_owned(),
            group: group.map(str::to_owned),
            names: Vec::new(),
            client: true,
        }
    }

    /// The cluster's administrator, whose rights come from a binding that can be revoked.
    pub fn administrator() -> Self {
        Self::client("kubernetes-admin", Some("kubeadm:cluster-admins"))
    }

    pub fn server(common_name: &str, names: impl IntoIterator<Item = String>) -> Self {
        // Spelt as a certificate reads back, so that an unchanged name is never drift.
        let canonical = |name: String| {
            name.parse::<IpAddr>()
                .map_or(name, |address| address.to_string())
        };
        let names: std::collections::BTreeSet<String> = names.into_iter().map(canonical).collect();
        Self {
            names: names.into_iter().collect(),
            client: false,
            ..Self::client(common_name, None)
        }
    }
}

/// Decides, file by file, between what a host holds and a new certificate.
struct Issuing<'a> {
    held: &'a Held,
    renewal: Renewal,
    files: Vec<Wanted>,
}

impl Issuing<'_> {
    fn settle(
        &self,
        found: Option<Pair>,
        profile: &Profile,
        by: &Authority,
    ) -> Result<(Pair, Option<String>), Failure> {
        match (self.renewal.reason(found.as_ref(), profile, by), found) {
            (None, Some(found)) => Ok((found, None)),
            (reason, found) => {
                let key = found.as_ref().map(|found| &found.key);
                Ok((by.issue(profile, key, self.renewal.validity)?, reason))
            }
        }
    }

    fn pair(&mut self, stem: &str, profile: &Profile, by: &Authority) -> Result<(), Failure> {
        let (pair, reason) = self.settle(pair(self.held, stem), profile, by)?;
        self.files.push(Wanted::private(
            layout::pki(&format!("{stem}.key")),
            pair.key.expose(),
        ));
        self.files.push(
            Wanted::public(layout::pki(&format!("{stem}.crt")), pair.certificate).because(reason),
        );
        Ok(())
    }

    fn kubeconfig(
        &mut self,
        name: &str,
        server: Server,
        profile: &Profile,
        by: &Authority,
    ) -> Result<(), Failure> {
        let path = layout::kubeconfig(name);
        let (pair, reason) = self.settle(
            self.held.get(&path).and_then(kubeconfig::credentials),
            profile,
            by,
        )?;
        let text = kubeconfig::render(
            &[server],
            by.certificate(),
            &profile.common_name,
            kubeconfig::embedded(&pair),
        );
        self.files.push(Wanted::private(path, text).because(reason));
        Ok(())
    }
}

fn own_names(member: &Member) -> [String; 5] {
    [
        member.name.clone(),
        member.address.to_string(),
        member.access.to_string(),
        "localhost".to_owned(),
        "127.0.0.1".to_owned(),
    ]
}

pub fn etcd_files(
    member: &Member,
    held: &Held,
    trust: &Trust,
    renewal: Renewal,
) -> Result<Vec<Wanted>, Failure> {
    let mut issuing = Issuing {
        held,
        renewal,
        files: Vec::new(),
    };
    let own = Profile {
        client: true,
        ..Profile::server(&member.name, own_names(member))
    };
    issuing.pair("etcd/server", &own, &trust.etcd)?;
    issuing.pair("etcd/peer", &own, &trust.etcd)?;
    let checker = Profile::client("kube-etcd-healthcheck-client", None);
    issuing.pair("etcd/healthcheck-client", &checker, &trust.etcd)?;
    Ok(issuing.files)
}

fn api_server_names(cluster: &Cluster, member: &Member) -> Vec<String> {
    let api = &cluster.kubernetes.api;
    let mut names = Vec::from(own_names(member));
    names.extend(["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(str::to_owned));
    names.push(format!(
        "kubernetes.default.svc.{}",
        cluster.network.dns_domain
    ));
    names.push(crate::network::api_service_address(&cluster.network).to_string());
    names.extend(member.ipv6.iter().map(|own| own.address.to_string()));
    let ranges = cluster.network.ipv6.iter();
    names.extend(ranges.map(|ranges| crate::network::gateway(ranges.services).to_string()));
    names.extend(api.endpoint.iter().map(|endpoint| endpoint.host.clone()));
    names.extend(api.sans.iter().cloned());
    names
}

pub fn control_plane_files(
    cluster: &Cluster,
    member: &Member,
    held: &Held,
    trust: &Trust,
    renewal: Renewal,
) -> Result<Vec<Wanted>, Failure> {
    let mut issuing = Issuing {
        held,
        renewal,
        files: Vec::new(),
    };
    let serving = Profile::server("kube-apiserver", api_server_names(cluster, member));
    issuing.pair("apiserver", &serving, &trust.kubernetes)?;
    let to_kubelets = Profile::client(
        "kube-apiserver-kubelet-client",
        Some("kubeadm:cluster-admins"),
    );
    issuing.pair("apiserver-kubelet-client", &to_kubelets, &trust.kubernetes)?;
    issuing.pair(
        "front-proxy-client",
        &Profile::client("front-proxy-client", None),
        &trust.front_proxy,
    )?;
    issuing.pair(
        "apiserver-etcd-client",
        &Profile::client("kube-apiserver-etcd-client", None),
        &trust.etcd,
    )?;

    let shared = format!("https://{}", crate::network::api_endpoint(cluster));
    let shared = Server::new(&cluster.name, &shared);
    issuing.kubeconfig(
        "admin",
        shared,
        &Profile::administrator(),
        &trust.kubernetes,
    )?;
    for name in ["controller-manager", "scheduler"] {
        let profile = Profile::client(&format!("system:kube-{name}"), None);
        issuing.kubeconfig(
            name,
            Server::new(&cluster.name, &member.own_api_url()),
            &profile,
            &trust.kubernetes,
        )?;
    }
    Ok(issuing.files)
}

/// A first client certificate and key for a control plane's kubelet, which cannot ask an API
/// server that it has yet to start. `None` while it has a valid one: it renews that itself.
pub fn kubelet_client(
    member: &Member,
    held: &Held,
    trust: &Trust,
    renewal: Renewal,
) -> Result<Option<String>, Failure> {
    let valid = |text: &str| {
        trust.kubernetes.signed(text)
            && Details::read(text).is_some_and(|found| found.not_after > renewal.now)
    };
    if held.get(layout::KUBELET_CLIENT).is_some_and(valid) {
        return Ok(None);
    }
    let profile = Profile::client(
        &format!("system:node:{}", member.name),
        Some("system:nodes"),
    );
    let pair = trust.kubernetes.issue(&profile, None, renewal.validity)?;
    Ok(Some(format!("{}{}", pair.certificate, pair.key.expose())))
}
