//! Cluster DNS.

use serde_json::{Value, json};

use super::draft::Form::{List, Number};
use super::draft::{Draft, merge};
use super::variables::{is_empty, items};
use crate::ansible::inventory::Vars;
use crate::ansible::template::text_of;

const RESOURCES: [(&str, &str, &str); 4] = [
    ("dns_cpu_requests", "requests", "cpu"),
    ("dns_memory_requests", "requests", "memory"),
    ("dns_cpu_limit", "limits", "cpu"),
    ("dns_memory_limit", "limits", "memory"),
];

pub(super) fn translate(draft: &mut Draft) {
    if draft.text("dns_domain") != "cluster.local" {
        let domain = draft.get("dns_domain");
        let names = ["cluster_name", "dns_domain"];
        draft.set_public(&names, "network.dns_domain", domain);
    }
    let upstreams = ("upstream_dns_servers", "dns_upstreams", List);
    draft.carry("network", &[upstreams]);
    zones(draft);
    hosts(draft);
    replicas(draft);
    resources(draft);
}

fn zones(draft: &mut Draft) {
    const NAME: &str = "coredns_external_zones";
    for block in items(&draft.changed(NAME).unwrap_or_default()) {
        let list = |key: &str| block.get(key).map(items).unwrap_or_default();
        for zone in list("zones").iter().map(text_of) {
            let zone = zone.strip_suffix(":53").unwrap_or(&zone);
            let zone = zone.trim_end_matches('.');
            if zone.is_empty() || zone.contains(':') {
                let note = "the root zone, or one on another port than 53, is left out";
                draft.refuse(NAME, note);
                continue;
            }
            let servers = json!({ zone: list("nameservers") });
            draft.set(&[NAME], "network.dns_zones", servers);
        }
        if block.get("cache").is_some() {
            draft.note(NAME, "a zone has no `cache` time of its own here");
        }
        if !list("rewrite").is_empty() {
            let note = "`rewrite` is left out: patch the Corefile in `network.dns_patches`";
            draft.refuse(NAME, note);
        }
    }
}

/// The variable is the text of a hosts file.
fn hosts(draft: &mut Draft) {
    const NAME: &str = "dns_etchosts";
    let Some(text) = draft.changed(NAME).as_ref().map(text_of) else {
        return;
    };
    let mut hosts = Vars::new();
    for line in text.lines() {
        let mut words = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        let address = words.next().unwrap_or_default();
        for name in words {
            let name = name.trim_end_matches('.');
            let addresses = hosts.entry(name).or_insert(json!([]));
            merge(addresses, json!([address]));
        }
    }
    match hosts.is_empty() {
        true => draft.unneeded(NAME, "it names no host"),
        false => draft.set(&[NAME], "network.dns_hosts", hosts.into()),
    }
}

fn replicas(draft: &mut Draft) {
    const SCALER: &str = "enable_dns_autoscaler";
    const LEAST: &str = "dns_min_replicas";
    const FIXED: &str = "coredns_replicas";
    const KEY: &str = "network.dns_replicas";
    if !draft.is_on(SCALER) {
        let count = Number.apply(draft.get(FIXED));
        draft.set(&[SCALER, FIXED], KEY, count);
        return draft.unneeded(LEAST, "it has no effect without `enable_dns_autoscaler`");
    }
    draft.unneeded(FIXED, "it has no effect with `enable_dns_autoscaler`");
    match draft.written(LEAST).map(|count| Number.apply(count)) {
        Some(count) if count.as_u64().is_none_or(|count| count > 2) => {
            draft.set(&[LEAST], KEY, count);
            draft.note(
                LEAST,
                "with the key, the number does not grow with the cluster",
            );
        }
        _ => draft.unneeded(LEAST, "the number of replicas grows with the cluster"),
    }
}

/// All or none: a request above our own limit would be refused.
fn resources(draft: &mut Draft) {
    let mut names = Vec::from_iter(RESOURCES.map(|(name, ..)| name));
    names.retain(|name| draft.written(name).is_some());
    if names.is_empty() {
        return;
    }
    let mut resources = json!({});
    for (name, side, resource) in RESOURCES {
        let amount = Value::from(draft.text(name));
        if !is_empty(&amount) {
            merge(&mut resources, json!({ side: { resource: amount } }));
        }
    }
    let pod = json!({"containers": [{"name": "coredns", "resources": resources}]});
    let patch = json!({
        "kind": "Deployment", "metadata": {"name": "coredns"}, "spec": {"template": {"spec": pod}},
    });
    draft.set(&names, "network.dns_patches", json!([patch]));
}
