//! MetalLB's pools and routers, with the checks that its webhook would make only once it runs.

use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Value, json};

use crate::addons::catalogue::parts::{self, flag};
use crate::addons::catalogue::peering::{self, Peer};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::secret::Secret;
use crate::config::reader::Reader;
use crate::config::{Cluster, values};

pub(crate) const POOLS: &str = "addons.metallb.pools";
pub(crate) const PEERS: &str = "addons.metallb.peers";
const SHORT: &str = "addons.metallb.addresses";
const OF_BGP: [&str; 4] = ["peers", "communities", "aggregation_length", "local_pref"];
/// The limit of MetalLB's CRD.
const HIGHEST_PEER_PORT: u16 = 16_384;

#[derive(Debug, Serialize)]
pub(crate) struct Pool {
    name: String,
    ranges: Vec<Range>,
    auto_assign: bool,
    avoid_buggy_ips: bool,
    /// More fields of the advertisement of each kind that the pool has.
    pub l2: Option<Value>,
    bgp: Option<Value>,
    #[serde(skip)]
    location: Location,
}

#[derive(Debug, Serialize)]
struct Range {
    text: String,
    first: IpAddr,
    last: IpAddr,
}

#[derive(Debug)]
pub(crate) struct Router {
    name: String,
    spec: Value,
    password: Option<Secret>,
}

impl Router {
    pub(crate) fn values(&self) -> Value {
        json!({"name": self.name, "spec": self.spec, "password": self.password.as_ref().map(Secret::expose)})
    }
}

/// The fields that have a value.
fn given(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null() && *value != json!([]));
    }
    fields
}

fn range(text: &str) -> Result<Range, Problem> {
    let parsed = match text.split_once('-') {
        Some((first, last)) => (first.trim().parse().ok().zip(last.trim().parse().ok()))
            .map(|(first, last): (IpAddr, IpAddr)| (format!("{first}-{last}"), first, last)),
        None => parts::network(text)
            .map(|net| (net.trunc().to_string(), net.network(), net.broadcast())),
    };
    let is_sound = |(_, first, last): &(String, IpAddr, IpAddr)| {
        first <= last && first.is_ipv4() == last.is_ipv4() && values::is_routable(*first)
    };
    let (text, first, last) = parsed.filter(is_sound).ok_or_else(|| {
        values::refuse(text, "is not a range of routable addresses")
            .help("write 192.0.2.0/28, or 192.0.2.240-192.0.2.250")
    })?;
    Ok(Range { text, first, last })
}

fn community(text: &str) -> Result<String, Problem> {
    let halves = text.split_once(':').map(|(high, low)| [high, low]);
    let is_valid = halves.is_some_and(|both| both.iter().all(|half| half.parse::<u16>().is_ok()));
    let help = "write two numbers below 65536: 65535:65282";
    parts::valid(text, is_valid, "is not a community", help)
}

fn router(entry: &Reader) -> Option<Router> {
    let path = |name: &str| format!("{PEERS}.{name}");
    let name = entry.value(&path("name"), parts::object_name);
    let hold_time = entry.value(&path("hold_time"), |text| {
        match values::duration(text)?.as_secs() {
            seconds @ 3..=65_535 => Ok(format!("{seconds}s")),
            _ => Err(values::refuse(text, "is not a hold time").help("write 3s to 65535s")),
        }
    });
    let router_id = entry.value(&path("router_id"), values::node_address);
    let source = entry.value(&path("source_address"), peering::address);
    let my_asn = entry.value(&path("my_asn"), peering::asn);
    let peer = Peer::read(entry, PEERS)?;
    if peer.port > HIGHEST_PEER_PORT {
        entry.refuse(
            &path("port"),
            problem!("MetalLB takes no port above {HIGHEST_PEER_PORT}"),
        );
    }
    if peer.multihop && my_asn == Some(peer.asn) {
        let problem = Problem::new("is only for a router in another AS");
        entry.refuse(&path("multihop"), problem.help("remove it"));
    }
    let spec = given(json!({
        "myASN": my_asn?,
        "peerASN": peer.asn,
        "peerAddress": peer.address,
        "peerPort": peer.port,
        "ebgpMultiHop": peer.multihop.then_some(true),
        "holdTime": hold_time,
        "routerID": router_id,
        "sourceAddress": source,
    }));
    Some(Router {
        name: name?,
        spec,
        password: peer.password,
    })
}

fn repeated(name: &str) -> Problem {
    values::refuse(name, "is the name of another one").help("give each its own")
}

pub(crate) fn routers(reader: &Reader) -> Vec<Router> {
    let mut all: Vec<Router> = Vec::new();
    for (entry, read) in reader
        .each(PEERS)
        .filter_map(|entry| router(&entry).map(|read| (entry, read)))
    {
        if all.iter().any(|other| other.name == read.name) {
            entry.refuse("addons.metallb.peers.name", repeated(&read.name));
        }
        all.push(read);
    }
    all
}

fn pool(entry: &Reader, routers: &[Router], usual: Option<&'static str>) -> Option<Pool> {
    let path = |name: &str| format!("{POOLS}.{name}");
    let ways = match entry.node(&path("advertise")) {
        None => Vec::from_iter(usual),
        Some(_) => entry.values(&path("advertise"), |text| match text {
            _ if usual.is_none() => {
                Err(Problem::new("has no effect without the speaker").help("remove it"))
            }
            "l2" => Ok("l2"),
            "bgp" => Ok("bgp"),
            _ => Err(values::refuse(text, "is not a known value").help("use `l2` or `bgp`")),
        }),
    };
    for (way, name) in OF_BGP
        .map(|name| ("bgp", name))
        .into_iter()
        .chain([("l2", "interfaces")])
    {
        if !ways.contains(&way) {
            parts::refuse_idle(
                entry,
                &path(name),
                &format!("unless `advertise` has `{way}`"),
            );
        }
    }
    let peers = entry.values(&path("peers"), |text| {
        let is_known = routers.iter().any(|peer| peer.name == text);
        let help = format!("list it in `{PEERS}`");
        parts::valid(text, is_known, "is not the name of a peer", &help)
    });
    let bgp = given(json!({
        "peers": peers,
        "communities": entry.values(&path("communities"), community),
        "aggregationLength": entry.value(&path("aggregation_length"), |text| values::integer(text, 1..=32)),
        "localPref": entry.value(&path("local_pref"), |text| values::integer(text, 1..=u32::MAX)),
    }));
    let l2 = given(json!({"interfaces": entry.values(&path("interfaces"), parts::device)}));
    parts::refuse_empty(entry, &path("addresses"));
    Some(Pool {
        ranges: entry.values(&path("addresses"), range),
        auto_assign: flag(entry, &path("auto_assign")),
        avoid_buggy_ips: flag(entry, &path("avoid_buggy_ips")),
        l2: ways.contains(&"l2").then_some(l2),
        bgp: ways.contains(&"bgp").then_some(bgp),
        location: entry.location(&path("addresses")),
        name: entry.value(&path("name"), parts::object_name)?,
    })
}

pub(crate) fn read(reader: &Reader, routers: &[Router], speaks: bool) -> Vec<Pool> {
    let usual = speaks.then_some(if routers.is_empty() { "l2" } else { "bgp" });
    let ranges = reader.values(SHORT, range);
    let mut all = Vec::from_iter((!ranges.is_empty()).then(|| Pool {
        name: "default".to_owned(),
        ranges,
        auto_assign: true,
        avoid_buggy_ips: false,
        l2: (usual == Some("l2")).then(|| json!({})),
        bgp: (usual == Some("bgp")).then(|| json!({})),
        location: reader.location(SHORT),
    }));
    for (entry, read) in reader
        .each(POOLS)
        .filter_map(|entry| pool(&entry, routers, usual).map(|read| (entry, read)))
    {
        if all.iter().any(|other| other.name == read.name) {
            entry.refuse("addons.metallb.pools.name", repeated(&read.name));
        }
        all.push(read);
    }
    all
}

pub(crate) fn check(pools: &[Pool], cluster: &Cluster) -> Problems {
    let all = Vec::from_iter(
        pools
            .iter()
            .flat_map(|pool| pool.ranges.iter().map(move |range| (pool, range))),
    );
    let mut problems = Problems::default();
    for (place, (pool, Range { text, first, last })) in all.iter().enumerate() {
        let earlier = (all.iter().take(place))
            .find(|(_, other)| other.first <= *last && *first <= other.last);
        let api = cluster
            .kubernetes
            .api
            .vip
            .map(|vip| vip.address)
            .filter(|address| (first..=last).contains(&address));
        let user = parts::user_of(cluster, *first, *last)
            .or(earlier.map(|(other, _)| format!("the pool `{}`", other.name)))
            .or(api.map(|_| "the API".to_owned()));
        if let Some(user) = user {
            let problem = problem!(&pool.location, "{text} holds an address of {user}");
            problems.push(problem.help("give MetalLB addresses that nothing else uses"));
        }
        if pool.bgp.is_some() && first.is_ipv6() {
            let problem = problem!(
                &pool.location,
                "MetalLB's own BGP cannot announce {text}, which is IPv6"
            );
            problems.push(problem.help("put it in a pool with `advertise: l2`"));
        }
    }
    problems
}
