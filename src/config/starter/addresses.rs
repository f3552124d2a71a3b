//! Hosts as they are typed: `[NAME=][USER@]ADDRESS[:PORT]`, where the address may be a range.

use std::collections::HashSet;
use std::net::Ipv4Addr;

use crate::ansible::inventory::{Addition, MAX_HOSTS, expand_range};
use crate::base::problem::{Location, Problem, Problems};
use crate::config::{NodeName, connection, values};

/// A host that `init` was given.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Given {
    pub name: Option<String>,
    pub address: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    /// The address within the cluster, where that is another.
    pub ip: Option<String>,
    /// Empty if nothing says what it is for.
    pub groups: Vec<String>,
}

/// An address and its SSH port, spelt so that one host has one.
pub(super) fn place(address: &str, port: Option<u16>) -> (String, u16) {
    let address = values::host(address).unwrap_or_else(|| address.to_lowercase());
    (address, port.unwrap_or(22))
}

impl Given {
    pub(crate) fn places(&self, usual_port: Option<u16>) -> impl Iterator<Item = (String, u16)> {
        let addresses = std::iter::once(&self.address).chain(&self.ip);
        addresses.map(move |address| place(address, self.port.or(usual_port)))
    }

    pub(crate) fn named(self, name: String) -> Addition {
        let mut vars = vec![("ansible_host", self.address.into())];
        vars.extend(self.port.map(|port| ("ansible_port", port.into())));
        vars.extend(self.user.map(|user| ("ansible_user", user.into())));
        vars.extend(self.ip.map(|ip| ("ip", ip.into())));
        let groups = self.groups;
        Addition { name, groups, vars }
    }
}

pub(super) fn parse_all(words: &[String], problems: &mut Problems) -> Vec<Given> {
    let mut hosts = Vec::new();
    let mut seen = HashSet::new();
    for word in words {
        let each = problems.take(parse(word)).unwrap_or_default();
        if let Some(again) = each
            .iter()
            .find(|host| !seen.insert(place(&host.address, host.port)))
        {
            problems
                .push(values::refuse(&again.address, "is given twice").help("list each host once"));
        }
        hosts.extend(each);
    }
    hosts
}

pub(super) fn is_plain_user(user: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.@".contains(c);
    user.chars().all(is_plain) && connection::user(user).is_ok()
}

fn parse(word: &str) -> Result<Vec<Given>, Problem> {
    // What precedes an `@` may hold a password.
    let shown = (word.rsplit_once('@')).map_or(word.into(), |(_, host)| format!("...@{host}"));
    let refuse = |cause| values::refuse(&shown, cause);
    let malformed = || {
        refuse("is not a host")
            .help("write [NAME=][USER@]ADDRESS[:PORT], or a range such as 192.0.2.11-15")
    };
    let (name, rest) = split(word, word.split_once('='));
    let (user, rest) = split(rest, rest.rsplit_once('@'));
    if !(user.is_none_or(is_plain_user) && name.is_none_or(|name| NodeName::new(name).is_ok())) {
        return Err(malformed());
    }
    let (address, port) = values::split_port(rest);
    let port = port.map(values::port).transpose();
    let (addresses, port) = match (span(address), port) {
        (Some(span), Ok(port)) => (Vec::from_iter(span.take(MAX_HOSTS + 1).map(dotted)), port),
        (None, Ok(port)) if connection::address(address).is_ok() => (vec![address.into()], port),
        _ if rest.contains('[') => {
            expand_range(rest, &Location::new("ADDRESS", 0)).map_err(|_| malformed())?
        }
        _ => return Err(malformed()),
    };
    match addresses.len() {
        0 => {
            return Err(
                refuse("is not a range of hosts").help("write two valid ends, the lower first")
            );
        }
        count if count > MAX_HOSTS => {
            return Err(refuse("is too many hosts").help("check its ends"));
        }
        2.. if name.is_some() => {
            return Err(refuse("gives one name to several hosts").help("leave out the name"));
        }
        _ => {}
    }
    let host = |address: &String| {
        Ok(Given {
            name: name.map(String::from),
            address: connection::address(address).map_err(|_| malformed())?,
            port,
            user: user.map(String::from),
            ..Given::default()
        })
    };
    addresses.iter().map(host).collect()
}

fn split<'a>(whole: &'a str, parts: Option<(&'a str, &'a str)>) -> (Option<&'a str>, &'a str) {
    parts.map_or((None, whole), |(before, after)| (Some(before), after))
}

fn dotted(number: u32) -> String {
    Ipv4Addr::from(number).to_string()
}

/// `192.0.2.11-192.0.2.15` or `192.0.2.11-15`. A mistyped one is empty, lest it pass for a name.
fn span(text: &str) -> Option<std::ops::Range<u32>> {
    let (first, last) = text.split_once('-')?;
    if !(first.contains('.') && values::is_numeric(first) && values::is_numeric(last)) {
        return None;
    }
    let ends = || {
        let (network, _) = first.rsplit_once('.')?;
        let last = last
            .parse()
            .or_else(|_| format!("{network}.{last}").parse::<Ipv4Addr>());
        Some(u32::from(first.parse::<Ipv4Addr>().ok()?)..u32::from(last.ok()?).checked_add(1)?)
    };
    Some(ends().unwrap_or_default())
}
