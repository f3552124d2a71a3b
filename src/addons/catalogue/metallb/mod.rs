//! MetalLB with its own BGP speaker: the release manifest, patches, and the user's pools and routers.

mod pools;

use std::sync::Arc;

use serde_json::json;

use self::pools::{Pool, Router};
use super::kube_vip::KubeVip;
use super::parts::{self, flag};
use super::peering::rows;
use super::scheduling::{self, Scheduling};
use crate::base::problem::{Problem, Problems};
use crate::config::addon::Addon;
use crate::config::entry::{Entry, Facts, HostNeeds, Options, Role};
use crate::config::keys::Shape::{Boolean, Integer, Section, Sections, Text, Texts};
use crate::config::keys::{choice, key};
use crate::config::reader::Reader;
use crate::config::{Cluster, Machine, names};

const LOG_LEVELS: &[&str] = &["all", "debug", "info", "warn", "error", "none"];
const MEMBERSHIP_PORT: u16 = 7946;
/// The speaker's metrics and health check, which before 0.16 shared one port.
const SPEAKER_PORTS: &[u16] = &[9120, 17472];
const EARLIER_PORTS: &[u16] = &[7472];
#[rustfmt::skip]
const CHECKSUMS: [(&str, &str); 2] = [
    ("0.15.3", "84b4e102f2b65f5d69085f5816c29362b74641873d8ac3de996e5f86a8219176"),
    ("0.16.1", "bf25feebb7582ca7df845efd52ffbc2960d6cbf4cfc972f47fded9f788b67f0b"),
];

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "metallb",
    role: Role::Addon,
    about: "Addresses for Services of the type LoadBalancer, announced by ARP or BGP.",
    version: "0.16.1",
    keys: &[
        key("addons.metallb.addresses", Texts, "Short for one pool named `default`.").example("[192.0.2.240-192.0.2.250]"),
        key(pools::POOLS, Sections, "The pools of addresses.").example("[{name: public, addresses: [198.51.100.0/24]}]"),
        key("addons.metallb.pools.name", Text, "Its name.").required().example("office"),
        key("addons.metallb.pools.addresses", Texts, "CIDRs, ranges or single addresses.").required().example("[203.0.113.0/28]"),
        key("addons.metallb.pools.auto_assign", Boolean, "Whether Services that ask for no pool may get from it.").default("true").example("false"),
        key("addons.metallb.pools.avoid_buggy_ips", Boolean, "Whether addresses that end in .0 or .255 are left out.").default("false").example("true"),
        key("addons.metallb.pools.advertise", Texts, "`l2`, `bgp`, both, or `[]`. Without it `bgp` if there are peers, else `l2`.").example("[l2]"),
        key("addons.metallb.pools.interfaces", Texts, "With `l2`: the only devices to announce on.").example("[eth1]"),
        key("addons.metallb.pools.peers", Texts, "With `bgp`: the only peers to announce to.").example("[edge]"),
        key("addons.metallb.pools.communities", Texts, "With `bgp`: the routes' communities.").example("['65535:65282']"),
        key("addons.metallb.pools.aggregation_length", Integer, "With `bgp`: the routes' prefix length, in place of 32.").example("24"),
        key("addons.metallb.pools.local_pref", Integer, "With `bgp`: the routes' local preference.").example("100"),
        key(pools::PEERS, Sections, "The BGP routers.").example("[{name: rack, address: 192.0.2.2, asn: 64501, my_asn: 64500}]"),
        key("addons.metallb.peers.name", Text, "Its name.").required().example("rack"),
        rows::address("addons.metallb.peers.address"),
        rows::asn("addons.metallb.peers.asn"),
        key("addons.metallb.peers.my_asn", Integer, "The cluster's AS number.").required().example("64500"),
        rows::port("addons.metallb.peers.port"),
        rows::multihop("addons.metallb.peers.multihop"),
        rows::password("addons.metallb.peers.password"),
        rows::password("addons.metallb.peers.password_env"),
        rows::password("addons.metallb.peers.password_file"),
        key("addons.metallb.peers.hold_time", Text, "The hold time to ask for: 3s or more.").example("120s"),
        key("addons.metallb.peers.router_id", Text, "The router id to use.").example("192.0.2.9"),
        key("addons.metallb.peers.source_address", Text, "The address to connect from.").example("192.0.2.9"),
        key("addons.metallb.load_balancer_class", Text, "Serve only Services of this `loadBalancerClass`.").example("example.org/metallb"),
        key("addons.metallb.log_level", choice(LOG_LEVELS, &[]), "How much it logs.").default("info").example("debug"),
        key("addons.metallb.controller", Section, "The part that gives out addresses."),
        scheduling::node_selector("addons.metallb.controller.node_selector"),
        scheduling::tolerations("addons.metallb.controller.tolerations"),
        key("addons.metallb.speaker", Section, "The part on each node that announces them."),
        key("addons.metallb.speaker.enabled", Boolean, "`false` leaves announcing to something else, such as Calico.").default("true").example("false"),
        scheduling::node_selector("addons.metallb.speaker.node_selector"),
        scheduling::tolerations("addons.metallb.speaker.tolerations"),
    ],
    read,
};

#[derive(Debug)]
struct MetalLb {
    pools: Vec<Pool>,
    routers: Vec<Router>,
    class: Option<String>,
    log_level: &'static str,
    controller: Scheduling,
    speaker: Option<Scheduling>,
}

fn read(reader: &Reader) -> Option<Arc<dyn Options>> {
    let speaks = flag(reader, "addons.metallb.speaker.enabled");
    let idle = [
        pools::PEERS,
        "addons.metallb.speaker.node_selector",
        "addons.metallb.speaker.tolerations",
    ];
    for path in idle.into_iter().filter(|_| !speaks) {
        parts::refuse_idle(reader, path, "without the speaker");
    }
    let routers = pools::routers(reader);
    let options = MetalLb {
        pools: pools::read(reader, &routers, speaks),
        routers,
        class: reader.value("addons.metallb.load_balancer_class", names::label_key),
        controller: Scheduling::read(reader, "addons.metallb.controller"),
        speaker: speaks.then(|| Scheduling::read(reader, "addons.metallb.speaker")),
        log_level: reader.choice("addons.metallb.log_level", LOG_LEVELS)?,
    };
    if options.answers_arp() {
        parts::demand_strict_arp(reader, "MetalLB");
    }
    Some(Arc::new(options))
}

impl MetalLb {
    /// With no pool here, the user brings their own, of either kind.
    fn answers_arp(&self) -> bool {
        self.speaker.is_some()
            && (self.pools.is_empty() || self.pools.iter().any(|pool| pool.l2.is_some()))
    }
}

impl Options for MetalLb {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let version = facts.version;
        let mut arguments =
            Vec::from_iter(self.class.iter().map(|class| format!("--lb-class={class}")));
        arguments
            .extend((self.log_level != "info").then(|| format!("--log-level={}", self.log_level)));
        let mut patches = vec![self.controller.patch(facts, json!({"kind": "Deployment"}))];
        patches.extend(parts::more_arguments(
            "Deployment",
            "controller",
            &arguments,
        ));
        match &self.speaker {
            Some(speaker) => {
                // A control plane that is no worker has a label that would keep its speaker silent.
                let has_worker = facts.nodes.iter().any(|node| node.worker);
                arguments.extend((!has_worker).then(|| "--ignore-exclude-lb".to_owned()));
                patches.push(speaker.patch(facts, json!({"kind": "DaemonSet"})));
                patches.extend(parts::more_arguments("DaemonSet", "speaker", &arguments));
            }
            None => patches.push(
                json!({"kind": "DaemonSet", "metadata": {"name": "speaker"}, "$patch": "delete"}),
            ),
        }
        let values = json!({"pools": self.pools, "routers": Vec::from_iter(self.routers.iter().map(Router::values))});
        let mut addon = parts::templated("addons/metallb/pools.yaml.j2", values);
        if self.pools.is_empty() && self.routers.is_empty() {
            addon.sources.clear();
        }
        let url = format!(
            "https://raw.githubusercontent.com/metallb/metallb/v{version}/config/manifests/metallb-native.yaml"
        );
        addon
            .sources
            .insert(0, parts::upstream(url, version, &CHECKSUMS));
        addon.patches = parts::patches(patches);
        Ok(addon)
    }

    fn check(&self, cluster: &Cluster) -> Problems {
        let mut problems = pools::check(&self.pools, cluster);
        if self.class.is_none() && cluster.options::<KubeVip>().is_some_and(|vip| vip.services) {
            let cause =
                "kube-vip and MetalLB would both serve every Service of the type LoadBalancer";
            let problem = Problem::at(&cluster.location("addons.kube-vip.services"), cause);
            problems
                .push(problem.help("remove `services`, or give MetalLB a `load_balancer_class`"));
        }
        problems
    }

    fn host_needs(&self, cluster: &Cluster, _: &Machine) -> HostNeeds {
        let version = cluster
            .entry::<Self>()
            .and_then(|(_, addon)| semver::Version::parse(&addon.version).ok());
        let listening = match version {
            Some(version) if (version.major, version.minor) < (0, 16) => EARLIER_PORTS,
            _ => SPEAKER_PORTS,
        };
        let user = "MetalLB's speaker";
        let tcp = listening
            .iter()
            .chain([&MEMBERSHIP_PORT])
            .map(|port| parts::tcp(*port, user));
        let ports = tcp.chain([parts::udp(MEMBERSHIP_PORT, user)]);
        HostNeeds {
            ports: ports.filter(|_| self.speaker.is_some()).collect(),
            ..HostNeeds::default()
        }
    }

    fn resolve(&self, cluster: &mut Cluster) {
        if self.answers_arp() {
            cluster.network.proxy.require_strict_arp();
        }
    }
}
