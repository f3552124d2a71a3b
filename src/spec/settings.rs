//! The sections of `cluster.yaml` that do not depend on the inventory.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use humantime::format_duration;
use indexmap::IndexMap;
use serde::Serialize;

use super::reader::Reader;
use super::{kubelet, values};
use crate::inventory::Vars;
use crate::problem::Problem;
use crate::yaml::Node;

#[derive(Clone, Debug, PartialEq)]
pub struct Kubernetes {
    pub version: VersionRequest,
    pub api: Api,
    pub apiserver: Component,
    pub controller_manager: Component,
    pub scheduler: Component,
    pub kubelet: Kubelet,
}

/// A version as asked for, which may leave the patch open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VersionRequest {
    pub major: u64,
    pub minor: u64,
    pub patch: Option<u64>,
    /// What follows `+` in a vendor's version.
    pub build: Option<String>,
}

impl fmt::Display for VersionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        if let Some(patch) = self.patch {
            write!(f, ".{patch}")?;
        }
        self.build
            .iter()
            .try_for_each(|build| write!(f, "+{build}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Api {
    pub endpoint: Option<Endpoint>,
    pub sans: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// A DNS name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Component {
    /// Names have no leading dashes, and values are as written.
    pub extra_args: IndexMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kubelet {
    pub config: Vars,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runtime {
    Containerd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Certificates {
    pub validity: Duration,
    pub renew_before: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Artifacts {
    pub bundle: Option<PathBuf>,
}

/// Flags that provision sets, each with what to do instead.
type Owned = [(&'static str, &'static str)];

const ETCD: &str = "remove it: etcd runs on the hosts of the `etcd` group";
const FIXED_PORT: (&str, &str) = (
    "secure-port",
    "remove it: balancers and health checks use the usual port",
);
const SERVICES: (&str, &str) = ("service-cluster-ip-range", "set `network.services` instead");
const NODE_PREFIX: &str = "set `network.node_prefix` instead";

const APISERVER: &Owned = &[
    ("etcd-servers", ETCD),
    ("etcd-cafile", ETCD),
    ("etcd-certfile", ETCD),
    ("etcd-keyfile", ETCD),
    (
        "advertise-address",
        "set `ip` on each host in the inventory instead",
    ),
    FIXED_PORT,
    SERVICES,
];
const CONTROLLER_MANAGER: &Owned = &[
    ("cluster-cidr", "set `network.pods` instead"),
    (
        "allocate-node-cidrs",
        "remove it: the pod network needs each node's block",
    ),
    ("node-cidr-mask-size", NODE_PREFIX),
    ("node-cidr-mask-size-ipv4", NODE_PREFIX),
    FIXED_PORT,
    SERVICES,
];
const SCHEDULER: &Owned = &[FIXED_PORT];

pub(super) fn kubernetes(reader: &Reader) -> Option<Kubernetes> {
    Some(Kubernetes {
        api: Api {
            endpoint: reader.value("kubernetes.api.endpoint", values::endpoint),
            sans: reader.values("kubernetes.api.sans", values::san),
        },
        apiserver: component(reader, "kubernetes.apiserver", APISERVER),
        controller_manager: component(reader, "kubernetes.controller_manager", CONTROLLER_MANAGER),
        scheduler: component(reader, "kubernetes.scheduler", SCHEDULER),
        kubelet: Kubelet {
            config: kubelet::read(reader, "kubernetes.kubelet.config"),
        },
        // Last, so that a bad version hides no other error.
        version: reader.value("kubernetes.version", values::version)?,
    })
}

fn component(reader: &Reader, section: &str, owned: &Owned) -> Component {
    let path = format!("{section}.extra_args");
    let mut extra_args = IndexMap::new();
    for (name, here, value) in reader.node(&path).into_iter().flat_map(Node::entries) {
        let name = flag_name(name, owned).and_then(|name| match extra_args.contains_key(&name) {
            true => Err(values::refuse(&name, "is given twice").help("keep one of the two")),
            false => Ok(name),
        });
        if let (Some(name), Some(value)) = (reader.accept(&path, here, name), value.as_text()) {
            extra_args.insert(name, value.to_owned());
        }
    }
    Component { extra_args }
}

fn flag_name(text: &str, owned: &Owned) -> Result<String, Problem> {
    // Kubernetes' programs read `_` in a flag's name as `-`.
    let name = text.trim_start_matches('-').replace('_', "-");
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    {
        let shown = text.split_inclusive(['=', ':']).next().unwrap_or(text);
        return Err(values::refuse(shown, "is not a flag's name").help("write `name: value`"));
    }
    match owned.iter().find(|(flag, _)| *flag == name) {
        Some((_, help)) => Err(values::refuse(&name, "is set by provision").help(*help)),
        None => Ok(name),
    }
}

pub(super) fn certificates(reader: &Reader) -> Option<Certificates> {
    let validity = reader.value("certificates.validity", values::duration);
    let renew_before = reader.value("certificates.renew_before", values::duration)?;
    let validity = validity?;
    if renew_before >= validity {
        let cause = format!(
            "{} is not less than the validity of {}, so a new certificate would be due at once",
            spell(renew_before),
            spell(validity)
        );
        let help = format!("set it to about {}", spell(validity / 3));
        reader.refuse("certificates.renew_before", Problem::new(cause).help(help));
    }
    Some(Certificates {
        validity,
        renew_before,
    })
}

fn spell(time: Duration) -> String {
    match time.as_secs() / (24 * 3600) {
        0 => format_duration(Duration::from_secs(time.as_secs())).to_string(),
        days => format!("{days}d"),
    }
}

pub(super) fn refuse_addons(reader: &Reader) {
    for (name, here, _) in reader.node("addons").into_iter().flat_map(Node::entries) {
        let problem = values::refuse(
            name,
            "cannot be installed: addons are not supported by this release",
        )
        .help("remove it, and install it with kubectl or helm");
        reader.accept::<()>("addons", here, Err(problem));
    }
}
