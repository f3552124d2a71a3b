//! Hosts from `terraform output -json`.
//!
//! Outputs have no fixed shape, so each value is judged by the words in its path. Values whose
//! paths differ only in which attribute they name are one host's: `master_public_ips[0]` and
//! `master_private_ips[0]`, or `nodes.a.ip` and `nodes.a.role`.

use std::net::IpAddr;
use std::path::Path;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::addresses::{Given, is_plain_user};
use crate::base::problem::{Location, Problem};
use crate::config::NodeName;
use crate::config::groups::{BASTION, CONTROL_PLANE, ETCD, NODE};

const ROLES: [(&str, &str); 4] = [
    (CONTROL_PLANE, "master control controlplane controller cp"),
    (ETCD, "etcd"),
    (NODE, "worker agent"),
    (BASTION, "bastion jump jumphost"),
];
const ANY_HOST: &str =
    "node instance vm server machine droplet k8s kube kubernetes cluster all plane";
const NOT_A_HOST: &str = "lb elb nlb alb balancer loadbalancer vip gateway gw nat dns nameserver \
    subnet cidr netmask endpoint api apiserver ingress";
const PUBLIC: &str = "public external floating elastic fip eip ansible ssh";
const PRIVATE: &str = "private internal";
const ADDRESS: &str = "ip ipv4 ipv6 v4 v6 address addresse addr host default primary list";
const NAME: &str = "name hostname";
const ROLE: &str = "role group";
const USER: &str = "user username";

/// In lower case, split at punctuation and capitals.
fn words(key: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (before, c) in std::iter::once(' ').chain(key.chars()).zip(key.chars()) {
        spaced.extend((before.is_lowercase() && c.is_uppercase()).then_some(' '));
        spaced.extend(c.to_lowercase());
    }
    let each = spaced.split(|c: char| !c.is_alphanumeric());
    each.filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

fn is_among(word: &str, list: &str) -> bool {
    let mut known = list.split_whitespace();
    known.any(|known| known == word || Some(known) == word.strip_suffix('s'))
}

fn says(words: &[String], list: &str) -> bool {
    words.iter().any(|word| is_among(word, list))
}

fn is_attribute(word: &str) -> bool {
    [PUBLIC, PRIVATE, ADDRESS, NAME, ROLE, USER]
        .iter()
        .any(|list| is_among(word, list))
}

fn is_about_hosts(word: &str) -> bool {
    is_among(word, ANY_HOST) || ROLES.iter().any(|(_, list)| is_among(word, list))
}

fn roles(words: &[String]) -> Vec<String> {
    let bare = words
        .iter()
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()).into());
    let bare: Vec<String> = bare.collect();
    let named = ROLES.iter().filter(|(_, list)| says(&bare, list));
    named.map(|(group, _)| (*group).into()).collect()
}

/// What the outputs say of one thing that may be a host.
#[derive(Default)]
struct Found {
    output: String,
    name: Option<String>,
    user: Option<String>,
    /// Each with its rank as the address to log in at: public, unspecified, private.
    addresses: Vec<(u8, IpAddr)>,
    groups: Vec<String>,
    is_called_host: bool,
    is_no_host: bool,
}

#[derive(Default)]
struct Walk(IndexMap<Vec<String>, Found>);

impl Walk {
    /// `keys` has the output's name and the maps' keys; `way` also the positions in lists.
    fn visit(&mut self, value: &Value, keys: &[&str], way: &[String]) {
        let then = |steps: Vec<String>| [way, &steps].concat();
        let is_roles = keys.last().is_some_and(|key| says(&words(key), ROLE));
        match value {
            Value::Object(map) => {
                for (key, value) in map {
                    self.visit(value, &[keys, &[key]].concat(), &then(stem(key)));
                }
            }
            Value::Array(items) => {
                for (position, item) in items.iter().enumerate() {
                    let step = (!is_roles || keys.len() == 1).then(|| format!("#{position}"));
                    self.visit(item, keys, &then(Vec::from_iter(step)));
                }
            }
            Value::String(text) => {
                let parts = text.split([',', ' ', '\n']).filter(|part| !part.is_empty());
                let parts = Vec::from_iter(parts);
                match parts.len() > 1 && parts.iter().all(|part| part.parse::<IpAddr>().is_ok()) {
                    true => self.visit(&parts.into(), keys, way),
                    false => self.note(text.trim(), keys, way),
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, text: &str, keys: &[&str], way: &[String]) {
        let all: Vec<String> = keys.iter().flat_map(|key| words(key)).collect();
        let last = keys.last().map(|key| words(key)).unwrap_or_default();
        let found = self.0.entry(way.into()).or_insert_with(|| Found {
            output: keys.first().copied().unwrap_or_default().into(),
            name: keys
                .iter()
                .skip(1)
                .rev()
                .find(|key| is_host_name(key))
                .map(|key| (*key).into()),
            groups: (keys.iter().map(|key| roles(&words(key))))
                .rfind(|found| !found.is_empty())
                .unwrap_or_default(),
            is_called_host: keys
                .first()
                .is_some_and(|name| stem(name).iter().all(|word| is_about_hosts(word)))
                || says(&all, "node"),
            is_no_host: says(&all, NOT_A_HOST),
            ..Found::default()
        });
        if let Ok(address) = text.parse() {
            let rank = 1 + u8::from(says(&all, PRIVATE)) - u8::from(says(&all, PUBLIC));
            found.addresses.push((rank, address));
        } else if says(&last, USER) {
            found.user = is_plain_user(text).then(|| text.into());
        } else if says(&last, NAME) && NodeName::new(text).is_ok() {
            found.name = Some(text.into());
        } else if says(&last, ROLE) {
            found.groups.extend(roles(&words(text)));
        }
    }
}

/// The words of a key that do not name an attribute.
fn stem(key: &str) -> Vec<String> {
    let rest = words(key).into_iter().filter(|word| !is_attribute(word));
    let singular = |word: String| match word.strip_suffix('s') {
        Some(bare) if is_about_hosts(bare) => bare.to_owned(),
        _ => word,
    };
    rest.map(singular).collect()
}

fn is_host_name(key: &str) -> bool {
    let is_name = |word: &String| !is_about_hosts(word);
    NodeName::new(key).is_ok() && key.contains(char::is_alphabetic) && stem(key).iter().any(is_name)
}

/// The hosts, and a warning for each output whose addresses were left out.
pub(super) fn read(text: &str, file: &Path) -> Result<(Vec<Given>, Vec<Problem>), Problem> {
    let refuse = |line, cause: &str| Problem::at(&Location::new(file, line), cause);
    let outputs: Value = serde_json::from_str(text).map_err(|error| {
        refuse(error.line(), "this is not JSON").help("give the output of `terraform output -json`")
    })?;
    let mut walk = Walk::default();
    match &outputs {
        Value::Object(outputs) => {
            for (name, output) in outputs {
                walk.visit(output.get("value").unwrap_or(output), &[name], &stem(name));
            }
        }
        // `terraform output -json NAME` prints the bare value.
        value => walk.visit(value, &["hosts"], &[]),
    }
    let mut all: Vec<Found> = walk
        .0
        .into_values()
        .filter(|found| !found.addresses.is_empty())
        .collect();
    for found in all.iter_mut().filter(|found| found.groups.is_empty()) {
        found.groups = roles(&words(found.name.as_deref().unwrap_or_default()));
    }
    let is_sure =
        |found: &Found| !found.is_no_host && (found.is_called_host || !found.groups.is_empty());
    let any_is_sure = all
        .iter()
        .any(|found| is_sure(found) && found.groups != [BASTION]);
    let (hosts, rest): (Vec<Found>, Vec<Found>) = all
        .into_iter()
        .partition(|found| is_sure(found) || !(any_is_sure || found.is_no_host));
    if hosts.is_empty() {
        return Err(refuse(0, "no output holds the IP addresses of hosts")
            .help("add outputs such as `control_plane_ips` and `worker_ips`"));
    }
    let mut hosts = merged(hosts);
    // So that the names do not depend on the order of the outputs.
    hosts.sort_by_key(|host| {
        let has = |(group, _): &(&str, &str)| host.groups.iter().any(|name| name == group);
        ROLES.iter().position(has).unwrap_or(ROLES.len())
    });
    let taken: IndexSet<IpAddr> = hosts
        .iter()
        .flat_map(|host| &host.addresses)
        .map(|(_, a)| *a)
        .collect();
    let left_out = rest
        .into_iter()
        .filter(|found| !found.addresses.iter().any(|(_, a)| taken.contains(a)));
    let warning = |output| {
        refuse(0, &format!("left out addresses in the output `{output}`"))
            .help("if they are hosts', put `control_plane`, `worker` or `node` in its name")
    };
    let left_out: IndexSet<String> = left_out.map(|found| found.output).collect();
    let has_bastion = hosts.iter().any(|host| host.groups == [BASTION]);
    let hosts = hosts
        .into_iter()
        .filter_map(|host| given(host, has_bastion));
    Ok((hosts.collect(), left_out.into_iter().map(warning).collect()))
}

/// A host that several outputs name, as a control plane and as an etcd member say, is one host.
fn merged(mut all: Vec<Found>) -> Vec<Found> {
    let (mut hosts, mut owners) = (Vec::<Found>::new(), IndexMap::new());
    // Those with several addresses first, since they tie the others together.
    all.sort_by_key(|found| found.addresses.len() == 1);
    for found in all {
        let known = found
            .addresses
            .iter()
            .find_map(|(_, address)| owners.get(address).copied());
        let position: usize = known.unwrap_or(hosts.len());
        owners.extend(
            found
                .addresses
                .iter()
                .map(|(_, address)| (*address, position)),
        );
        match hosts.get_mut(position) {
            Some(host) => {
                host.name = host.name.take().or(found.name);
                host.user = host.user.take().or(found.user);
                host.addresses.extend(found.addresses);
                host.groups.extend(found.groups);
            }
            None => hosts.push(found),
        }
    }
    hosts
}

fn given(mut host: Found, has_bastion: bool) -> Option<Given> {
    host.addresses
        .sort_by_key(|(rank, address)| (address.is_ipv6(), *rank));
    let (_, outer) = *host.addresses.first()?;
    let mut inner = host.addresses.iter().rev().map(|(_, address)| *address);
    let inner = inner.find(IpAddr::is_ipv4).unwrap_or(outer);
    let is_bastion = host.groups == [BASTION];
    let address = if has_bastion && !is_bastion {
        inner
    } else {
        outer
    };
    Some(Given {
        name: host.name,
        address: address.to_string(),
        port: None,
        user: host.user,
        ip: (inner != outer && !is_bastion).then(|| inner.to_string()),
        groups: Vec::from_iter(IndexSet::<String>::from_iter(host.groups)),
    })
}
