//! What the entries of the CNI plugins share.

use serde_json::{Value, json};

use crate::ansible::template::Vars;
use crate::base::problem::Problem;
use crate::base::yaml;
use crate::config::addon::Source;
use crate::config::entry::{Port, Protocol};
use crate::config::reader::Reader;
use crate::config::{Chart, ChartSource, Cluster, ProxyMode, addresses, values};

pub(crate) fn tcp(number: u16, purpose: &'static str) -> Port {
    Port {
        number,
        protocol: Protocol::Tcp,
        purpose,
    }
}

pub(crate) fn udp(number: u16, purpose: &'static str) -> Port {
    Port {
        protocol: Protocol::Udp,
        ..tcp(number, purpose)
    }
}

pub(crate) fn flag(reader: &Reader, path: &str) -> bool {
    reader.value(path, values::boolean).unwrap_or_default()
}

pub(crate) fn mtu(reader: &Reader, path: &str) -> Option<u16> {
    let has_ipv6 = reader.node("network.pods_ipv6").is_some();
    let least = if has_ipv6 { 1280 } else { 576 };
    reader.value(path, |text| values::integer(text, least..=u16::MAX))
}

/// Refuses `path` if it is written, as something that `other` leaves without effect.
pub(crate) fn refuse_idle(reader: &Reader, path: &str, other: &str) {
    if reader.node(path).is_some() {
        let problem = problem!("has no effect {other}");
        reader.refuse(path, problem.help("remove it"));
    }
}

/// The map at `path`, which goes to the plugin as it is. `owned` pairs each dotted key that it may
/// not hold with the setting that decides it, since ports, modules and refusals follow from those.
pub(crate) fn passed_on(reader: &Reader, path: &str, owned: &[(&str, &str)]) -> Value {
    for (key, setting) in owned {
        let key = format!("{path}.{key}");
        if reader.node(&key).is_some() {
            let problem = Problem::new("is set by provision").help(format!("use `{setting}`"));
            reader.refuse(&key, problem);
        }
    }
    let map = reader.node(path).filter(|node| node.as_map().is_some());
    map.map_or(json!({}), yaml::Node::to_value)
}

pub(crate) fn into_vars(values: Value) -> Vars {
    match values {
        Value::Object(values) => values,
        _ => Vars::new(),
    }
}

/// Without kube-proxy, the host and port at which a pod in its node's network finds the API.
pub(crate) fn api_without_service(cluster: &Cluster) -> Option<(String, u16)> {
    (cluster.network.proxy.mode == ProxyMode::None).then(|| addresses::api_address(cluster))
}

/// A manifest at `url`, with its checksum if `known` has one for this `name`.
pub(crate) fn upstream(url: String, name: &str, known: &[(&str, &str)]) -> Source {
    let found = known.iter().find(|(key, _)| *key == name);
    Source::Upstream {
        url,
        sha256: found.map(|(_, sum)| (*sum).to_owned()),
    }
}

pub(crate) fn chart(repository: &str, name: &str) -> Source {
    Source::Chart(Box::new(Chart::new(ChartSource::Repository {
        url: repository.to_owned(),
        name: name.to_owned(),
    })))
}

/// The items whose condition holds.
pub(crate) fn chosen<T>(rows: impl IntoIterator<Item = (bool, T)>) -> Vec<T> {
    let kept = rows.into_iter().filter(|(holds, _)| *holds);
    kept.map(|(_, item)| item).collect()
}
