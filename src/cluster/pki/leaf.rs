//! The certificates that the CAs sign: where each is kept, and whom it names.

use super::trust::pair;
use super::{Part, kubeconfig};
use crate::base::secret::Secret;
use crate::base::x509::{Pair, Profile, pem};
use crate::config::{Cluster, addresses, kubelet_overrides, layout};
use crate::host::files::HostFiles;
use crate::host::membership::MemberRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Leaf {
    ApiServer,
    ApiServerKubeletClient,
    FrontProxyClient,
    ApiServerEtcdClient,
    Admin,
    SuperAdmin,
    ControllerManager,
    Scheduler,
    EtcdServer,
    EtcdPeer,
    EtcdHealthcheckClient,
    KubeletClient,
    KubeletServer,
}

/// A set of [`Leaf`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Leaves(u16);

impl Leaves {
    pub(crate) fn contains(self, leaf: Leaf) -> bool {
        self.0 & (1 << leaf as u16) != 0
    }
}

impl FromIterator<Leaf> for Leaves {
    fn from_iter<I: IntoIterator<Item = Leaf>>(leaves: I) -> Self {
        let add = |set, leaf| set | (1 << leaf as u16);
        Self(leaves.into_iter().fold(0, add))
    }
}

/// How a certificate and its key are stored.
pub(super) enum Form {
    /// `STEM.crt` and `STEM.key`, in the PKI folder.
    Files(String),
    Kubeconfig,
    /// One file with both, which the kubelet replaces by itself.
    Kubelets(&'static str),
}

fn host_names(member: &MemberRecord) -> [String; 5] {
    [
        member.name.clone(),
        member.address.to_string(),
        member.access.to_string(),
        "localhost".to_owned(),
        "127.0.0.1".to_owned(),
    ]
}

fn api_server_names(cluster: &Cluster, member: &MemberRecord) -> Vec<String> {
    let api = &cluster.kubernetes.api;
    let mut names = Vec::from(host_names(member));
    names.extend(["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(str::to_owned));
    names.push(format!(
        "kubernetes.default.svc.{}",
        cluster.network.dns_domain
    ));
    names.push(addresses::api_service_address(&cluster.network).to_string());
    names.extend(member.ipv6.iter().map(|ipv6| ipv6.address.to_string()));
    let cidrs = cluster.network.ipv6.iter();
    names.extend(cidrs.map(|cidrs| addresses::gateway(cidrs.services).to_string()));
    names.extend(api.endpoint.iter().map(|endpoint| endpoint.host.clone()));
    names.extend(member.former_endpoints.iter().cloned());
    names.extend(api.vip.map(|vip| vip.address.to_string()));
    names.extend(api.sans.iter().cloned());
    names
}

/// The node's name, then its addresses: what its kubelet reports, and so will ask for.
pub(crate) fn kubelet_names(member: &MemberRecord) -> Vec<String> {
    let mut names = vec![member.name.clone(), member.address.to_string()];
    names.extend(member.ipv6.map(|ipv6| ipv6.address.to_string()));
    names
}

pub(super) fn etcd_profile(leaf: Leaf, member: &MemberRecord) -> Profile {
    match leaf {
        Leaf::EtcdHealthcheckClient => Profile::client("kube-etcd-healthcheck-client", None),
        _ => Profile {
            client: true,
            ..Profile::server(&member.name, host_names(member))
        },
    }
}

pub(super) fn node_profile(member: &MemberRecord) -> Profile {
    let user = format!("system:node:{}", member.name);
    Profile::client(&user, Some("system:nodes"))
}

impl Leaf {
    pub(crate) const CONTROL_PLANE: [Self; 8] = [
        Self::ApiServer,
        Self::ApiServerKubeletClient,
        Self::FrontProxyClient,
        Self::ApiServerEtcdClient,
        Self::Admin,
        Self::SuperAdmin,
        Self::ControllerManager,
        Self::Scheduler,
    ];
    pub(crate) const ETCD: [Self; 3] = [
        Self::EtcdServer,
        Self::EtcdPeer,
        Self::EtcdHealthcheckClient,
    ];
    pub(crate) const KUBELET: [Self; 2] = [Self::KubeletClient, Self::KubeletServer];

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let ours = Self::CONTROL_PLANE.into_iter().chain(Self::ETCD);
        ours.chain(Self::KUBELET)
    }

    /// Those that `member` should hold.
    pub(crate) fn of(cluster: &Cluster, member: &MemberRecord) -> Vec<Self> {
        let holds = |leaf: &Self| match leaf {
            Self::KubeletClient => member.is_node(),
            Self::KubeletServer => {
                member.is_node() && kubelet_overrides::signs_kubelet(cluster, &member.name)
            }
            _ if Self::ETCD.contains(leaf) => member.etcd.is_some(),
            _ => member.control_plane,
        };
        Self::all().filter(holds).collect()
    }

    /// As `certs check` shows it, and `certs renew --only` takes it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "apiserver",
            Self::ApiServerKubeletClient => "apiserver-kubelet-client",
            Self::FrontProxyClient => "front-proxy-client",
            Self::ApiServerEtcdClient => "apiserver-etcd-client",
            Self::Admin => "admin",
            Self::SuperAdmin => "super-admin",
            Self::ControllerManager => "controller-manager",
            Self::Scheduler => "scheduler",
            Self::EtcdServer => "etcd-server",
            Self::EtcdPeer => "etcd-peer",
            Self::EtcdHealthcheckClient => "etcd-healthcheck-client",
            Self::KubeletClient => "kubelet-client",
            Self::KubeletServer => "kubelet-server",
        }
    }

    pub(super) fn form(self) -> Form {
        match self {
            Self::Admin | Self::SuperAdmin | Self::ControllerManager | Self::Scheduler => {
                Form::Kubeconfig
            }
            Self::KubeletClient => Form::Kubelets(layout::KUBELET_CLIENT),
            Self::KubeletServer => Form::Kubelets(layout::KUBELET_SERVER),
            _ if Self::ETCD.contains(&self) => Form::Files(self.name().replacen('-', "/", 1)),
            _ => Form::Files(self.name().to_owned()),
        }
    }

    /// The file that holds the certificate.
    pub(crate) fn path(self) -> String {
        match self.form() {
            Form::Files(stem) => layout::pki(&format!("{stem}.crt")),
            Form::Kubeconfig => layout::kubeconfig(self.name()),
            Form::Kubelets(path) => path.to_owned(),
        }
    }

    pub(crate) fn signer(self) -> Part {
        match self {
            Self::FrontProxyClient => Part::FrontProxy,
            Self::ApiServerEtcdClient => Part::Etcd,
            _ if Self::ETCD.contains(&self) => Part::Etcd,
            _ => Part::Kubernetes,
        }
    }

    /// The port on which it is served.
    pub(crate) fn port(self) -> Option<u16> {
        match self {
            Self::ApiServer => Some(layout::API_PORT),
            Self::EtcdServer => Some(layout::ETCD_CLIENT_PORT),
            Self::EtcdPeer => Some(layout::ETCD_PEER_PORT),
            Self::KubeletServer => Some(layout::KUBELET_PORT),
            _ => None,
        }
    }

    pub(crate) fn profile(self, cluster: &Cluster, member: &MemberRecord) -> Profile {
        match self {
            Self::ApiServer => Profile::server("kube-apiserver", api_server_names(cluster, member)),
            Self::ApiServerKubeletClient => Profile::client("kube-apiserver-kubelet-client", None),
            Self::FrontProxyClient => Profile::client("front-proxy-client", None),
            Self::ApiServerEtcdClient => Profile::client("kube-apiserver-etcd-client", None),
            Self::Admin => Profile::administrator(),
            Self::SuperAdmin => Profile::client("kubernetes-super-admin", Some("system:masters")),
            Self::ControllerManager | Self::Scheduler => {
                Profile::client(&format!("system:kube-{}", self.name()), None)
            }
            Self::EtcdServer | Self::EtcdPeer | Self::EtcdHealthcheckClient => {
                etcd_profile(self, member)
            }
            Self::KubeletClient => node_profile(member),
            Self::KubeletServer => {
                let node = node_profile(member);
                Profile {
                    group: node.group,
                    ..Profile::server(&node.common_name, kubelet_names(member))
                }
            }
        }
    }

    pub(crate) fn found(self, files: &HostFiles) -> Option<Pair> {
        match self.form() {
            Form::Files(stem) => pair(files, &stem),
            Form::Kubeconfig => kubeconfig::credentials(files.get(&self.path())?),
            Form::Kubelets(path) => Some(Pair {
                certificate: pem::certificates(files.get(path)?).collect(),
                key: Secret::new(pem::key(files.get(path)?).unwrap_or_default()),
            }),
        }
    }
}
