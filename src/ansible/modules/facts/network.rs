//! The facts about interfaces and addresses.

use serde_json::{Value, json};

use super::Sections;
use crate::ansible::template::{Vars, text_of};

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn facts(sections: &Sections) -> Vec<Value> {
    let links = sections.json("addresses");
    let links = items(&links);
    let all = |family| -> Vec<String> {
        let found = links.iter().flat_map(|link| addresses(link, family));
        found
            .map(|found| text_of(&found["address"]))
            .filter(|address| !address.starts_with("127.") && address != "::1")
            .collect()
    };
    let named = |link: &Value| (text_of(&link["ifname"]).replace('-', "_"), interface(link));
    let default = |route, family| default(&sections.json(route)[0], links, family);
    vec![
        Vars::from_iter(links.iter().map(named)).into(),
        json!({
            "interfaces": Vec::from_iter(links.iter().map(|link| &link["ifname"])),
            "all_ipv4_addresses": all("inet"),
            "all_ipv6_addresses": all("inet6"),
            "default_ipv4": default("route4", "inet").unwrap_or(json!({})),
            "default_ipv6": default("route6", "inet6").unwrap_or(json!({})),
        }),
    ]
}

fn addresses(link: &Value, family: &str) -> Vec<Value> {
    let describe = |found: &Value| {
        let (address, prefix) = (text_of(&found["local"]), text_of(&found["prefixlen"]));
        match format!("{address}/{prefix}").parse::<ipnet::Ipv4Net>() {
            Ok(network) => json!({
                "address": address,
                "broadcast": text_of(&found["broadcast"]),
                "netmask": network.netmask(),
                "network": network.network(),
                "prefix": prefix,
            }),
            Err(_) => json!({"address": address, "prefix": prefix, "scope": found["scope"]}),
        }
    };
    let all = items(&link["addr_info"]).iter();
    all.filter(|found| found["family"] == family)
        .map(describe)
        .collect()
}

fn interface(link: &Value) -> Value {
    let kind = match (
        link["linkinfo"]["info_kind"].as_str(),
        link["link_type"].as_str(),
    ) {
        (Some("bridge"), _) => "bridge",
        (Some("bond"), _) => "bonding",
        (_, Some(kind @ ("ether" | "loopback" | "infiniband" | "ppp"))) => kind,
        (_, Some("none")) => "tunnel",
        _ => "unknown",
    };
    let mut interface = json!({
        "device": link["ifname"],
        "active": link["operstate"] != "DOWN",
        "mtu": link["mtu"],
        "promisc": items(&link["flags"]).contains(&json!("PROMISC")),
        "type": kind,
    });
    if link["address"].is_string() && kind != "loopback" {
        interface["macaddress"] = link["address"].clone();
    }
    if let Some((first, others)) = addresses(link, "inet").split_first() {
        interface["ipv4"] = first.clone();
        if !others.is_empty() {
            interface["ipv4_secondaries"] = others.into();
        }
    }
    let ipv6 = addresses(link, "inet6");
    if !ipv6.is_empty() {
        interface["ipv6"] = ipv6.into();
    }
    interface
}

fn default(route: &Value, links: &[Value], family: &str) -> Option<Value> {
    let link = links.iter().find(|link| link["ifname"] == route["dev"])?;
    let all = links.iter().flat_map(|link| addresses(link, family));
    let mut found = all
        .into_iter()
        .find(|found| found["address"] == route["prefsrc"])?;
    let interface = interface(link);
    found["interface"] = route["dev"].clone();
    if family == "inet" {
        found["alias"] = route["dev"].clone();
    }
    for (name, from) in [
        ("gateway", route),
        ("macaddress", &interface),
        ("mtu", &interface),
        ("type", &interface),
    ] {
        if let Some(value) = from.get(name) {
            found[name] = value.clone();
        }
    }
    Some(found)
}
