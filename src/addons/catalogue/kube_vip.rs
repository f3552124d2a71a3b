//! kube-vip: one address for the API, held by a static pod on the control planes.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::{Value, json};

use super::parts::{self, flag};
use super::peering::{self, Peer, rows};
use crate::addons::Rendered;
use crate::ansible::template::to_yaml;
use crate::base::problem::{Problem, Problems};
use crate::base::secret::Secret;
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Section, Sections, Text};
use crate::config::keys::key;
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, Vip, layout, values};
use crate::host::membership::MemberRecord;
use crate::host::survey;

const ENDPOINT: &str = "kubernetes.api.endpoint";
const ADDRESS: &str = "addons.kube-vip.address";
const PEERS: &str = "addons.kube-vip.bgp.peers";

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "kube-vip",
    role: Role::Addon,
    about: "One address for the API, which moves between the control planes.",
    version: "1.2.3",
    keys: &[
        key(ADDRESS, Text, "An unused IPv4 address. Without it, that of `kubernetes.api.endpoint`.").example("192.0.2.101"),
        key("addons.kube-vip.interface", Text, "The device that gets it. Without it, that of the node's address, or `lo` with BGP.").example("eth1"),
        key("addons.kube-vip.services", Boolean, "Whether it also announces the addresses that Services of the type LoadBalancer name.")
            .default("false").example("true"),
        key("addons.kube-vip.lease", Text, "How long the address stays with a silent holder: 5s or more.").default("15s").example("5s"),
        key("addons.kube-vip.bgp", Section, "Announce by BGP from every control plane, and not by ARP from one."),
        key("addons.kube-vip.bgp.my_asn", Integer, "The cluster's AS number.").required().example("64500"),
        key(PEERS, Sections, "The routers.").required().example("[{address: 192.0.2.2, asn: 64501}]"),
        rows::address("addons.kube-vip.bgp.peers.address"),
        rows::asn("addons.kube-vip.bgp.peers.asn"),
        rows::port("addons.kube-vip.bgp.peers.port"),
        rows::multihop("addons.kube-vip.bgp.peers.multihop"),
        rows::password("addons.kube-vip.bgp.peers.password"),
        rows::password("addons.kube-vip.bgp.peers.password_env"),
        rows::password("addons.kube-vip.bgp.peers.password_file"),
    ],
    read,
};

#[derive(Debug)]
pub(crate) struct KubeVip {
    pub address: IpAddr,
    pub interface: Option<String>,
    pub services: bool,
    lease: u64,
    bgp: Option<(u32, Vec<Peer>)>,
}

/// The text of `member`'s static pod, with the user's patches. Empty without kube-vip.
pub(crate) fn manifest(
    cluster: &Cluster,
    version: &str,
    member: &MemberRecord,
    host: &survey::Facts,
) -> Result<String, Problems> {
    let Some((vip, declared)) = cluster.entry::<KubeVip>() else {
        return Ok(String::new());
    };
    let device = host.address(member.address).map_or("", |ip| &ip.device);
    let addon = Addon {
        name: declared.name.clone(),
        version: version.to_owned(),
        patches: declared.patches.clone(),
        location: Some(declared.location.clone()),
        ..vip.pod(version, member, device)
    };
    let rendered = Rendered::with(addon, &Facts::offline(cluster), &Default::default())?;
    let pod = rendered.objects().next().map(|pod| to_yaml(&pod.body));
    pod.ok_or_else(|| Problem::at(&declared.location, "a patch leaves kube-vip with no pod").into())
}

/// The static pod as far as the files alone tell it, for its images. `None` without kube-vip.
pub(crate) fn outline(facts: &Facts) -> Option<Addon> {
    let (_, declared) = facts.cluster.entry::<KubeVip>()?;
    let version = facts.version_of(declared);
    let environment = vec![json!({"name": "PROVISION_POD", "value": ENTRY.name})];
    let mut addon = Addon {
        name: declared.name.clone(),
        version: version.to_owned(),
        patches: declared.patches.clone(),
        location: Some(declared.location.clone()),
        ..pod_with(version, environment)
    };
    // A patch may rest on what only a host's own pod has.
    if Rendered::with(addon.clone(), facts, &Default::default()).is_err() {
        addon.patches.clear();
    }
    Some(addon)
}

fn pod_with(version: &str, environment: Vec<Value>) -> Addon {
    let values = json!({
        "image": format!("ghcr.io/kube-vip/kube-vip:v{version}"),
        "environment": environment,
        "files": [layout::kubeconfig("admin"), layout::pki("ca.crt")],
    });
    parts::templated("addons/kube-vip/pod.yaml.j2", values)
}

fn read_address(reader: &Reader) -> Option<IpAddr> {
    let written = reader.node(ENDPOINT).and_then(|node| node.as_text());
    // A faulty one has been reported.
    let endpoint = written.map(values::endpoint).transpose().ok()?;
    if endpoint
        .as_ref()
        .is_some_and(|api| api.port != layout::API_PORT)
    {
        let problem = Problem::new("kube-vip moves an address, and forwards no port");
        reader.refuse(
            ENDPOINT,
            problem.help(format!("use port {}", layout::API_PORT)),
        );
    }
    let literal = endpoint
        .map(|api| api.host)
        .filter(|host| host.parse::<IpAddr>().is_ok());
    let address = match (reader.node(ADDRESS), &literal) {
        (Some(_), _) => reader.value(ADDRESS, values::node_address)?,
        (None, Some(host)) => reader.accept(
            ENDPOINT,
            &reader.location(ENDPOINT),
            values::node_address(host),
        )?,
        (None, None) => {
            let help = format!("set it, or give `{ENDPOINT}` as an address");
            reader.refuse(
                ADDRESS,
                Problem::new("kube-vip needs an address").help(help),
            );
            return None;
        }
    };
    if let Some(host) = literal.filter(|host| *host != address.to_string()) {
        let problem = problem!("the nodes would use {host}, which is `{ENDPOINT}`");
        reader.refuse(ADDRESS, problem.help("make the two agree"));
    }
    Some(address)
}

fn peer(entry: Reader) -> Option<Peer> {
    let peer = Peer::read(&entry, PEERS)?;
    if (peer.password.as_ref()).is_some_and(|password| password.expose().contains([':', ','])) {
        let problem = Problem::new("kube-vip cannot read a password that holds `:` or `,`");
        entry.refuse("addons.kube-vip.bgp.peers.password", problem);
    }
    Some(peer)
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let address = read_address(reader);
    let peers = Vec::from_iter(reader.each(PEERS).filter_map(peer));
    parts::refuse_empty(reader, PEERS);
    let my_asn = reader.value("addons.kube-vip.bgp.my_asn", peering::asn);
    let services = flag(reader, "addons.kube-vip.services");
    if my_asn.is_some() && !services {
        parts::refuse_idle(
            reader,
            "addons.kube-vip.lease",
            "with `bgp`, where no leader is elected",
        );
    }
    if my_asn.is_none() && services {
        parts::demand_strict_arp(reader, "kube-vip");
    }
    parts::refuse_keys(reader, "addons.kube-vip", &["needs", "adopt", "replace"]);
    let lease = reader.value("addons.kube-vip.lease", |text| {
        match values::duration(text)?.as_secs() {
            seconds @ 5..=3600 => Ok(seconds),
            _ => Err(values::refuse(text, "is out of range").help("write 5s to 1h")),
        }
    });
    Some(Arc::new(KubeVip {
        interface: reader.value("addons.kube-vip.interface", parts::device),
        services,
        bgp: my_asn.map(|my_asn| (my_asn, peers)),
        address: address?,
        lease: lease?,
    }))
}

/// In the form `address:asn:password:multihop:port`.
fn listed(peer: &Peer) -> String {
    let address = match peer.address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    };
    let password = peer.password.as_ref().map_or("", Secret::expose);
    format!(
        "{address}:{}:{password}:{}:{}",
        peer.asn, peer.multihop, peer.port
    )
}

impl KubeVip {
    pub(crate) fn uses_bgp(&self) -> bool {
        self.bgp.is_some()
    }

    fn environment(&self, member: &MemberRecord, device: &str) -> Vec<Value> {
        let usual = if self.uses_bgp() { "lo" } else { device };
        // No `health_check_port`: with it, kube-vip gives up its address when it stops, but never exits.
        let mut all = vec![
            ("PROVISION_POD", ENTRY.name.to_owned()),
            ("address", self.address.to_string()),
            ("vip_subnet", "32".to_owned()),
            (
                "vip_interface",
                self.interface.as_deref().unwrap_or(usual).to_owned(),
            ),
            ("vip_nodename", member.name.clone()),
            // Never the address itself, which nobody holds until this has answered.
            ("kubernetes_addr", member.own_api_url()),
            ("cp_enable", true.to_string()),
            ("svc_enable", self.services.to_string()),
            ("vip_leaseduration", self.lease.to_string()),
            ("vip_renewdeadline", (self.lease * 2 / 3).to_string()),
            ("vip_retryperiod", (self.lease / 7).max(1).to_string()),
        ];
        match &self.bgp {
            None => {
                all.extend(["vip_arp", "vip_leaderelection"].map(|name| (name, true.to_string())))
            }
            Some((my_asn, peers)) => all.extend([
                ("bgp_enable", true.to_string()),
                ("bgp_routerid", member.address.to_string()),
                ("bgp_as", my_asn.to_string()),
                (
                    "bgp_peers",
                    Vec::from_iter(peers.iter().map(listed)).join(","),
                ),
                // The route is withdrawn while this host's API server is not ready.
                (
                    "control_plane_health_check_address",
                    format!("{}/readyz", member.own_api_url()),
                ),
                ("control_plane_health_check_ca_path", layout::pki("ca.crt")),
            ]),
        }
        // The kubelet would expand `$(NAME)` in a password.
        let variable = |(name, value): (&str, String)| json!({"name": name, "value": value.replace('$', "$$")});
        all.into_iter().map(variable).collect()
    }

    /// The static pod of `member`, whose address is on `device`.
    pub(crate) fn pod(&self, version: &str, member: &MemberRecord, device: &str) -> Addon {
        pod_with(version, self.environment(member, device))
    }
}

impl Options for KubeVip {
    fn addon(&self, _: &Facts) -> Result<Addon, Problem> {
        Ok(Addon::default())
    }

    fn check(&self, cluster: &Cluster) -> Problems {
        let problem = parts::user_of(cluster, self.address, self.address).map(|user| {
            let cause = format!("kube-vip's address {} belongs to {user}", self.address);
            Problem::at(&cluster.location(ADDRESS), cause)
                .help("choose a free address on the control planes' network")
        });
        Problems(Vec::from_iter(problem))
    }

    fn host_needs(&self, _: &Cluster, machine: &Machine) -> HostNeeds {
        HostNeeds {
            ports: parts::chosen([(
                machine.control_plane,
                parts::tcp(layout::KUBE_VIP_METRICS_PORT, "kube-vip"),
            )]),
            ..HostNeeds::default()
        }
    }

    fn resolve(&self, cluster: &mut Cluster) {
        let (address, uses_bgp) = (self.address, self.uses_bgp());
        cluster.kubernetes.api.vip = Some(Vip { address, uses_bgp });
        if self.services && !uses_bgp {
            cluster.network.proxy.require_strict_arp();
        }
    }
}
