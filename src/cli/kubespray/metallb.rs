//! MetalLB's pools and peers, from `metallb_config` or from the variables that came before it.

use serde_json::{Value, json};

use super::draft::{Draft, merge, password_variable};
use super::variables::{entries, items, renamed};
use crate::ansible::template::text_of;

const CONFIG: &str = "metallb_config";
const POOLS: &str = "addons.metallb.pools";
const PEERS: &str = "addons.metallb.peers";

const POOL_FIELDS: [(&str, &str); 3] = [
    ("ip_range", "addresses"),
    ("auto_assign", "auto_assign"),
    ("avoid_buggy_ips", "avoid_buggy_ips"),
];

const PEER_FIELDS: [(&str, &str); 8] = [
    ("peer_address", "address"),
    ("peer_asn", "asn"),
    ("my_asn", "my_asn"),
    ("peer_port", "port"),
    ("hold_time", "hold_time"),
    ("router_id", "router_id"),
    ("source_address", "source_address"),
    ("multihop", "multihop"),
];

/// The communities that Kubespray names itself.
const WELL_KNOWN: [(&str, &str); 4] = [
    ("no-export", "65535:65281"),
    ("no-advertise", "65535:65282"),
    ("local-as", "65535:65283"),
    ("nopeer", "65535:65284"),
];

pub(super) fn translate(draft: &mut Draft) {
    let Some(config) = draft.changed(CONFIG) else {
        return older(draft);
    };
    for name in ["metallb_protocol", "metallb_ip_range"] {
        draft.unneeded(name, "`metallb_config` has taken its place");
    }
    let part = |path: &str| config.pointer(path).cloned().unwrap_or_default();
    for (key, settings) in entries(&config) {
        match key.as_str() {
            "speaker" | "controller" => {
                let names = [
                    ("nodeselector", "node_selector"),
                    ("tolerations", "tolerations"),
                ];
                let section = format!("addons.metallb.{key}");
                draft.set(&[CONFIG], &section, renamed(settings, &names).into());
            }
            "address_pools" | "layer2" | "layer3" => {}
            _ => draft.refuse(
                CONFIG,
                &format!("`{key}` is left out: use the addon's `patches`"),
            ),
        }
    }
    let (peers, communities) = (part("/layer3/metallb_peers"), part("/layer3/communities"));
    for (name, input) in entries(&part("/address_pools")) {
        let mut output = pool(name, input);
        let mut ways = Vec::new();
        if items(&part("/layer2")).contains(&json!(name)) {
            ways.push("l2");
        }
        let serves = |peer: &&Value| {
            peer.get("address_pool")
                .is_some_and(|pools| items(pools).contains(&json!(name)))
        };
        for peer in entries(&peers).map(|(_, peer)| peer).filter(serves) {
            ways.push("bgp");
            merge(&mut output, routes(peer, &communities));
        }
        ways.dedup();
        merge(&mut output, json!({ "advertise": ways }));
        draft.set(&[CONFIG], POOLS, json!([output]));
    }
    for (name, input) in entries(&peers) {
        let mut whole = part("/layer3/defaults");
        merge(&mut whole, input.clone());
        peer(draft, CONFIG, name, &whole);
    }
}

fn pool(name: &str, input: &Value) -> Value {
    let mut output = json!({ "name": name });
    merge(&mut output, renamed(input, &POOL_FIELDS).into());
    output
}

/// What a peer says about the routes to its pools.
fn routes(peer: &Value, named: &Value) -> Value {
    let number = |community: &Value| {
        let name = text_of(community);
        let known = WELL_KNOWN.iter().find(|(known, _)| *known == name);
        let known = known.map(|(_, number)| json!(number));
        (named.get(&name).cloned().or(known)).unwrap_or(json!(name))
    };
    let mut fields = renamed(peer, &[("aggregation_length", "aggregation_length")]);
    if let Some(communities) = peer.get("communities") {
        fields.insert(
            "communities".into(),
            items(communities).iter().map(number).collect(),
        );
    }
    fields.into()
}

fn peer(draft: &mut Draft, variable: &str, name: &str, input: &Value) {
    let mut output = json!({ "name": name });
    merge(&mut output, renamed(input, &PEER_FIELDS).into());
    if input.get("password").is_some() {
        let source = password_variable(&format!("bgp_{name}"));
        draft.note(
            variable,
            &format!("set {source}, since the password is not copied"),
        );
        merge(&mut output, json!({ "password_env": source }));
    }
    for field in ["localpref", "node_selectors"] {
        if input.get(field).is_some() {
            draft.refuse(
                variable,
                &format!("a peer's `{field}` is left out: use the addon's `patches`"),
            );
        }
    }
    draft.set(&[variable], PEERS, json!([output]));
}

fn older(draft: &mut Draft) {
    const MORE: &str = "metallb_additional_address_pools";
    let way = |protocol: &str| json!({"advertise": [if protocol == "bgp" { "bgp" } else { "l2" }]});
    if let Some(range) = draft.changed("metallb_ip_range") {
        let input = json!({
            "ip_range": range,
            "auto_assign": draft.changed("metallb_auto_assign"),
            "avoid_buggy_ips": draft.changed("metallb_avoid_buggy_ips"),
        });
        let mut output = pool(&draft.text("metallb_pool_name"), &input);
        merge(&mut output, way(&draft.text("metallb_protocol")));
        let names = [
            "metallb_ip_range",
            "metallb_auto_assign",
            "metallb_avoid_buggy_ips",
            "metallb_pool_name",
            "metallb_protocol",
        ];
        draft.set(&names, POOLS, json!([output]));
    }
    for (name, input) in entries(&draft.changed(MORE).unwrap_or_default()) {
        let mut output = pool(name, input);
        merge(
            &mut output,
            way(&input.get("protocol").map(text_of).unwrap_or_default()),
        );
        draft.set(&[MORE], POOLS, json!([output]));
    }
    for (place, input) in (1..).zip(items(&draft.get("metallb_peers"))) {
        peer(draft, "metallb_peers", &format!("peer{place}"), &input);
    }
}
