//! The sections of `cluster.yaml` that do not depend on the inventory.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use super::authentication::{self, Authentication};
use super::kubelet_flags::{self, Flags};
use super::pod_patch::{self, PodPatch};
use super::reader::Reader;
use super::values::{self, Endpoint, VersionRequest};
use super::{Component, api_server, component, kubelet, layout};
use crate::ansible::inventory::Vars;
use crate::artifacts::download;
use crate::base::problem::Problem;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Kubernetes {
    pub version: VersionRequest,
    pub api: Api,
    /// With the flags and volumes that follow from feature gates, auditing, OIDC and admission.
    pub apiserver: Component,
    /// The files that those flags name, by their path on a control plane.
    pub apiserver_files: BTreeMap<String, String>,
    pub controller_manager: Component,
    pub scheduler: Component,
    pub kubelet: Kubelet,
    pub patches: Vec<PodPatch>,
    pub has_external_cloud: bool,
    pub feature_gates: BTreeMap<String, bool>,
    pub encrypt_secrets: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Api {
    pub endpoint: Option<Endpoint>,
    pub sans: Vec<String>,
    pub authentication: Option<Authentication>,
    pub vip: Option<Vip>,
}

/// The address that kube-vip gives the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Vip {
    pub address: IpAddr,
    pub uses_bgp: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Kubelet {
    pub config: Vars,
    pub extra_args: Flags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Artifacts {
    pub bundle: Option<PathBuf>,
    pub catalogue: Option<PathBuf>,
    pub downloads: download::Settings,
    pub delivery: Delivery,
}

/// How binaries and images reach the hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// The operator's machine sends them over SSH.
    #[default]
    Push,
    /// Each host downloads its own.
    Pull { hosts_at_once: usize },
}

/// How many workers may be in the middle of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MaxUnavailable {
    Hosts(usize),
    Percent(usize),
}

impl MaxUnavailable {
    /// Rounded down, but at least one.
    pub(crate) fn of(self, workers: usize) -> usize {
        match self {
            Self::Hosts(count) => count,
            Self::Percent(share) => (workers * share / 100).max(1),
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, Problem> {
        let parsed = match text.strip_suffix('%') {
            Some(share) => values::integer(share, 1..=100).map(Self::Percent),
            None => values::integer(text, 1..=100_000).map(Self::Hosts),
        };
        parsed.map_err(|_| {
            values::refuse(text, "is not a number of hosts or a percentage")
                .help("write a whole number from 1, or 1% to 100%")
        })
    }
}

pub(super) fn kubernetes(reader: &Reader) -> Option<Kubernetes> {
    let feature_gates = component::feature_gates(reader);
    let read = |keys| component::read(reader, keys, &feature_gates);
    let mut apiserver = read(&component::APISERVER);
    const ENCRYPT: &str = "kubernetes.encrypt_secrets";
    let has_own_key = apiserver.extra_args.contains_key(layout::ENCRYPTION_FLAG);
    let encrypt_secrets = reader.flag(ENCRYPT) && (reader.node(ENCRYPT).is_some() || !has_own_key);
    Some(Kubernetes {
        api: Api {
            endpoint: reader.value("kubernetes.api.endpoint", values::endpoint),
            sans: reader.values("kubernetes.api.sans", values::san),
            authentication: authentication::read(reader, &apiserver),
            vip: None,
        },
        apiserver_files: api_server::read(reader, &mut apiserver, encrypt_secrets),
        apiserver,
        controller_manager: read(&component::CONTROLLER_MANAGER),
        scheduler: read(&component::SCHEDULER),
        kubelet: Kubelet {
            config: kubelet::read(reader),
            extra_args: kubelet_flags::read(reader),
        },
        patches: pod_patch::read_all(reader),
        has_external_cloud: reader.choice("kubernetes.cloud_provider", &[false, true])
            == Some(true),
        feature_gates,
        encrypt_secrets,
        // Last, so that a bad version hides no other error.
        version: reader.value("kubernetes.version", values::version)?,
    })
}
