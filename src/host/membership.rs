//! The two records that say who belongs to a cluster.
//!
//! Every host holds its [`Identity`]. The control plane and etcd hosts also hold the [`Membership`],
//! which is how a run knows a member that does not answer, or that has left the inventory.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::files::{DesiredFile, HostFiles};
use crate::base::event::Failure;
use crate::config::layout;

pub(crate) const FORMAT: u32 = 1;
/// Of an identity with `second_containerd`. A release that ignored that would take the host's own over.
const SECOND_CONTAINERD_FORMAT: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub format: u32,
    pub cluster: String,
    /// Random, so that two clusters of one name are told apart.
    pub cluster_id: String,
    pub node: String,
    /// The host had a containerd when it became a node, so ours runs beside that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub second_containerd: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberRecord {
    pub name: String,
    /// The address that its services bind.
    pub address: IpAddr,
    /// The address that the other members dial.
    pub(crate) access: IpAddr,
    /// The network on which it reaches neighbours without a router.
    pub(crate) subnet: IpNet,
    pub(crate) control_plane: bool,
    pub(crate) worker: bool,
    /// Its name in etcd, if it runs a member.
    pub etcd: Option<String>,
    pub(crate) pod_block: Option<IpNet>,
    /// On a node of a dual-stack cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ipv6: Option<Ipv6>,
    /// On a control plane: the hosts of earlier endpoints, which its certificate still names.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) former_endpoints: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ipv6 {
    pub address: IpAddr,
    pub subnet: IpNet,
    pub pod_block: IpNet,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub format: u32,
    pub cluster_id: String,
    /// Grows with every change. Of several copies, the one with the highest serial counts.
    pub serial: u64,
    /// The endpoint, and the settings that cannot change on a running cluster, by their key in `cluster.yaml`.
    pub settings: BTreeMap<String, String>,
    pub members: Vec<MemberRecord>,
    /// Hosts that were removed, and that plain `apply` must not join again.
    pub removed: BTreeSet<String>,
    /// By name: the fingerprints of the shared keys on each host that left without being cleaned.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub exposed: BTreeMap<String, BTreeSet<String>>,
    /// From a new endpoint or a promotion until every kubelet has moved to its API address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reshaping: bool,
}

fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

impl MemberRecord {
    /// Whether it runs a kubelet.
    pub(crate) fn is_node(&self) -> bool {
        self.control_plane || self.worker
    }

    /// Whether it keeps the membership and a CA's key.
    pub(crate) fn is_control_plane_or_etcd(&self) -> bool {
        self.control_plane || self.etcd.is_some()
    }

    /// The kubelet's `--node-ip`.
    pub(crate) fn node_ips(&self) -> String {
        match self.ipv6 {
            Some(ipv6) => format!("{},{}", self.address, ipv6.address),
            None => self.address.to_string(),
        }
    }

    pub(crate) fn own_api_url(&self) -> String {
        url(self.address, layout::API_PORT)
    }

    pub(crate) fn etcd_client_url(&self) -> String {
        url(self.access, layout::ETCD_CLIENT_PORT)
    }

    pub(crate) fn etcd_peer_url(&self) -> String {
        url(self.access, layout::ETCD_PEER_PORT)
    }
}

pub(crate) fn read<T: DeserializeOwned>(
    files: &HostFiles,
    path: &str,
) -> Result<Option<T>, Failure> {
    read_up_to(FORMAT, files, path)
}

fn read_up_to<T: DeserializeOwned>(
    newest: u32,
    files: &HostFiles,
    path: &str,
) -> Result<Option<T>, Failure> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let Some(text) = files.get(path) else {
        return Ok(None);
    };
    let damaged = |error: serde_json::Error| {
        failure!("{path} is damaged: {error}")
            .with_help("copy it from another host of the cluster, and correct any host name in it")
    };
    let Header { format } = serde_json::from_str(text).map_err(damaged)?;
    if format > newest {
        return Err(
            failure!("{path} has format {format}, which is newer than this release reads")
                .with_help(
                    "use the release of provision that last ran on this cluster, or a later one",
                ),
        );
    }
    serde_json::from_str(text).map(Some).map_err(damaged)
}

fn file(path: &str, record: &impl Serialize) -> DesiredFile {
    // These records hold only strings, numbers and lists, which always encode.
    let text = serde_json::to_string_pretty(record).unwrap_or_default();
    DesiredFile::public(path, text + "\n")
}

impl Identity {
    pub(crate) fn new(
        cluster: &str,
        cluster_id: &str,
        node: &str,
        second_containerd: bool,
    ) -> Self {
        Self {
            format: match second_containerd {
                true => SECOND_CONTAINERD_FORMAT,
                false => FORMAT,
            },
            cluster: cluster.to_owned(),
            cluster_id: cluster_id.to_owned(),
            node: node.to_owned(),
            second_containerd,
        }
    }

    pub(crate) fn read(files: &HostFiles) -> Result<Option<Self>, Failure> {
        read_up_to(SECOND_CONTAINERD_FORMAT, files, layout::IDENTITY)
    }

    pub(crate) fn file(&self) -> DesiredFile {
        file(layout::IDENTITY, self)
    }
}

impl Membership {
    pub(crate) fn new(cluster_id: String) -> Self {
        Self {
            format: FORMAT,
            cluster_id,
            serial: 0,
            settings: BTreeMap::new(),
            members: Vec::new(),
            removed: BTreeSet::new(),
            exposed: BTreeMap::new(),
            reshaping: false,
        }
    }

    pub(crate) fn read(files: &HostFiles) -> Result<Option<Self>, Failure> {
        read(files, layout::MEMBERSHIP)
    }

    pub(crate) fn file(&self) -> DesiredFile {
        file(layout::MEMBERSHIP, self)
    }

    /// Notes that the keys with these fingerprints have left with the host `name`.
    pub(crate) fn expose(&mut self, name: &str, keys: BTreeSet<String>) {
        if !keys.is_empty() {
            self.exposed
                .entry(name.to_owned())
                .or_default()
                .extend(keys);
        }
    }

    pub(crate) fn member(&self, name: &str) -> Option<&MemberRecord> {
        self.members.iter().find(|member| member.name == name)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = &MemberRecord> {
        self.members.iter().filter(|member| member.is_node())
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &MemberRecord> {
        self.members.iter().filter(|member| member.control_plane)
    }

    pub(crate) fn etcd_hosts(&self) -> impl Iterator<Item = &MemberRecord> {
        self.members.iter().filter(|member| member.etcd.is_some())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A control plane with etcd, at `address` in a /24.
    pub(crate) fn member(name: &str, address: &str) -> MemberRecord {
        let address: IpAddr = address.parse().unwrap();
        MemberRecord {
            name: name.into(),
            address,
            access: address,
            subnet: IpNet::new(address, 24).unwrap().trunc(),
            control_plane: true,
            worker: false,
            etcd: Some(name.into()),
            pod_block: None,
            ipv6: None,
            former_endpoints: BTreeSet::new(),
        }
    }

    fn holding(path: &str, text: &str) -> HostFiles {
        [DesiredFile::public(path, text)].iter().collect()
    }

    #[test]
    fn format_1_opens() {
        let identity = r#"{"format":1,"cluster":"demo","cluster_id":"x1","node":"a"}"#;
        let identity = Identity::read(&holding(layout::IDENTITY, identity))
            .unwrap()
            .unwrap();
        assert_eq!(
            (identity.cluster_id.as_str(), identity.node.as_str()),
            ("x1", "a")
        );

        let membership = r#"{"format":1,"cluster_id":"x1","serial":4,"settings":{"name":"demo"},"removed":["b"],
            "members":[{"name":"a","address":"10.0.0.1","access":"10.0.0.1","subnet":"10.0.0.0/24",
            "control_plane":true,"worker":false,"etcd":"a","pod_block":null}]}"#;
        let membership = Membership::read(&holding(layout::MEMBERSHIP, membership))
            .unwrap()
            .unwrap();
        assert_eq!(membership.members, [member("a", "10.0.0.1")]);
        assert!(membership.serial == 4 && membership.removed.contains("b"));
    }

    #[test]
    fn only_a_second_containerd_closes_an_identity_to_earlier_releases() {
        for second in [false, true] {
            let identity = Identity::new("demo", "x1", "a", second);
            let files = holding(layout::IDENTITY, &identity.file().text);
            assert_eq!(identity.file().text.contains("containerd"), second);
            assert_eq!(read::<Identity>(&files, layout::IDENTITY).is_err(), second);
            assert_eq!(Identity::read(&files).unwrap(), Some(identity));
        }
    }

    #[test]
    fn a_newer_or_damaged_record_is_refused() {
        for (text, cause) in [
            (r#"{"format":2}"#, "newer"),
            ("{", "damaged"),
            (r#"{"format":1}"#, "damaged"),
        ] {
            let failure = Membership::read(&holding(layout::MEMBERSHIP, text)).unwrap_err();
            assert!(failure.message.contains(cause), "{failure}");
        }
    }
}
