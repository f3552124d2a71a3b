//! An IP address with its prefix, and the questions that `ipaddr` asks of one.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use minijinja::Value;

use crate::ansible::template::value::{R, invalid};

#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub ip: u128,
    pub prefix: u32,
    pub bits: u32,
    /// It was written with a prefix.
    pub has_prefix: bool,
}

/// What is not routed on the internet.
const PRIVATE: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 \
    ::/127 ::ffff:0:0/96 64:ff9b:1::/48 100::/64 2001::/23 2001:db8::/32 2002::/16 fc00::/7 fe80::/10";
const LOOPBACK: &str = "127.0.0.0/8 ::1";
const LINK_LOCAL: &str = "169.254.0.0/16 fe80::/10";
const MULTICAST: &str = "224.0.0.0/4 ff00::/8";

fn bits_of(text: &str) -> Option<(u128, u32)> {
    Some(match text.parse().ok()? {
        IpAddr::V4(ip) => (ip.to_bits().into(), 32),
        IpAddr::V6(ip) => (ip.to_bits(), 128),
    })
}

impl Address {
    /// Reads an address or its number, with a prefix, a netmask or a wildcard.
    pub(crate) fn parse(text: &str, numbers_are_v6: bool) -> Option<Self> {
        let (ip, mask) = text
            .split_once('/')
            .map_or((text, None), |(ip, mask)| (ip, Some(mask)));
        let is_wide = |ip: u128| {
            numbers_are_v6
                || ip > u32::MAX.into()
                || mask.and_then(|mask| mask.parse::<u8>().ok()) > Some(32)
        };
        let (ip, bits) = bits_of(ip).or_else(|| {
            ip.parse()
                .ok()
                .map(|ip| (ip, if is_wide(ip) { 128 } else { 32 }))
        })?;
        let mut address = Self {
            ip,
            prefix: bits,
            bits,
            has_prefix: mask.is_some(),
        };
        if let Some(mask) = mask {
            let prefix_of = |wanted: u128, of: fn(Self) -> u128| {
                (0..=bits).find(|prefix| of(address.under(*prefix)) == wanted)
            };
            address.prefix = match bits_of(mask) {
                Some((mask, _)) => {
                    prefix_of(mask, Self::netmask).or(prefix_of(mask, Self::hostmask))?
                }
                None => mask.parse().ok().filter(|prefix| *prefix <= bits)?,
            };
        }
        Some(address)
    }

    pub(crate) fn under(self, prefix: u32) -> Self {
        Self {
            prefix: prefix.min(self.bits),
            ..self
        }
    }

    fn hostmask(self) -> u128 {
        u128::MAX
            .checked_shr(128 - (self.bits - self.prefix))
            .unwrap_or(0)
    }

    fn netmask(self) -> u128 {
        self.under(0).hostmask() ^ self.hostmask()
    }

    pub(crate) fn first(self) -> u128 {
        self.ip & self.netmask()
    }

    pub(crate) fn last(self) -> u128 {
        self.ip | self.hostmask()
    }

    /// Another address, with the same prefix.
    pub(crate) fn at(self, ip: u128) -> Self {
        Self { ip, ..self }
    }

    pub(crate) fn network(self) -> Self {
        self.at(self.first())
    }

    /// The first and last addresses that hosts can have.
    pub(crate) fn usable(self) -> Option<(u128, u128)> {
        match self.hostmask() {
            0 => None,
            1 => Some((self.first(), self.last())),
            _ => Some((self.first() + 1, self.last() - 1)),
        }
    }

    /// Counts from the start of the network, or back from its end.
    pub(crate) fn nth(self, index: i128) -> Option<u128> {
        let ip = if index < 0 {
            self.last().checked_add_signed(index + 1)
        } else {
            self.first().checked_add_signed(index)
        };
        ip.filter(|ip| (self.first()..=self.last()).contains(ip))
    }

    /// The usable address at this distance.
    pub(crate) fn neighbour(self, distance: i128) -> Option<String> {
        let ((first, last), ip) = (self.usable()?, self.ip.checked_add_signed(distance)?);
        (first..=last).contains(&ip).then(|| self.show(ip))
    }

    pub(crate) fn holds(self, other: Self) -> bool {
        self.bits == other.bits && self.first() <= other.first() && other.last() <= self.last()
    }

    fn is_among(self, networks: &str) -> bool {
        let mut networks = networks
            .split_whitespace()
            .filter_map(|text| Self::parse(text, false));
        networks.any(|network| network.holds(self.under(self.bits)))
    }

    /// `ip` as an address of the same family.
    pub(crate) fn show(self, ip: u128) -> String {
        match u32::try_from(ip) {
            Ok(ip) if self.bits == 32 => Ipv4Addr::from_bits(ip).to_string(),
            _ => Ipv6Addr::from_bits(ip).to_string(),
        }
    }

    /// Answers `query`. A question that filters gives back `written`, or nothing.
    pub(crate) fn answer(self, query: &str, written: &Value) -> R {
        let (ip, size, is_v4) = (
            self.show(self.ip),
            self.hostmask().saturating_add(1),
            self.bits == 32,
        );
        let is_start = self.ip == self.first();
        let keep = |is_wanted: bool| Value::from(is_wanted.then_some(written));
        let whole = |is_wanted: bool| Value::from(is_wanted.then(|| self.to_string()));
        let pair = |a: u128, b: u128| format!("{} {}", self.show(a), self.show(b));
        if !self.has_prefix
            && (query.ends_with("_usable") || query == "peer")
            && query != "size_usable"
        {
            return Err(invalid!("`{query}` needs a network, with its prefix"));
        }
        Ok(match query {
            "" if self.has_prefix => whole(true),
            "" => ip.into(),
            "address" | "ip" => (size <= 2 || !is_start || !is_v4).then_some(ip).into(),
            "address/prefix" | "host/prefix" | "gateway" | "gw" | "hostnet" | "router" => {
                match size > 2 && (is_start || self.ip == self.last()) {
                    true => false.into(),
                    false => whole(true),
                }
            }
            "bool" => true.into(),
            "broadcast" => (size > 2).then(|| self.show(self.last())).into(),
            "cidr" => whole(true),
            "host" => whole(size <= 2 || !is_start),
            "ip/prefix" => whole(size == 2 || !is_start),
            "ip_netmask" => (size == 2 || !is_start)
                .then(|| pair(self.ip, self.netmask()))
                .into(),
            "net" => whole(size > 1 && is_start),
            "hostmask" | "wildcard" => self.show(self.hostmask()).into(),
            "netmask" => self.show(self.netmask()).into(),
            "network" | "network_id" => self.show(self.first()).into(),
            "network/prefix" | "subnet" => self.network().to_string().into(),
            "network_netmask" => pair(self.first(), self.netmask()).into(),
            "network_wildcard" => pair(self.first(), self.hostmask()).into(),
            "prefix" => self.prefix.into(),
            "int" if self.has_prefix => format!("{}/{}", self.ip, self.prefix).into(),
            "int" => self.ip.into(),
            "size" => size.into(),
            "size_usable" => self
                .usable()
                .map_or(0, |(first, last)| last - first + 1)
                .into(),
            "first_usable" => self.usable().map(|(first, _)| self.show(first)).into(),
            "last_usable" => self.usable().map(|(_, last)| self.show(last)).into(),
            "range_usable" => self
                .usable()
                .map(|(first, last)| pair(first, last).replace(' ', "-"))
                .into(),
            "next_usable" => self.neighbour(1).into(),
            "previous_usable" => self.neighbour(-1).into(),
            "peer" => match (size, self.ip % 4) {
                (2, _) | (4, 1 | 2) => self.show(self.ip ^ (size - 1)).into(),
                _ => {
                    return Err(invalid(
                        "only a host of a point-to-point network has a peer",
                    ));
                }
            },
            "type" => if size > 1 && is_start {
                "network"
            } else {
                "address"
            }
            .into(),
            "version" => if is_v4 { 4 } else { 6 }.into(),
            "ipv4" | "v4" if !is_v4 => match self.ip >> 32 {
                0 | 0xffff if self.prefix >= 96 => {
                    let ip = Ipv4Addr::from_bits(self.ip as u32);
                    format!("{ip}/{}", self.prefix - 96).into()
                }
                _ => false.into(),
            },
            "ipv6" | "v6" if is_v4 => format!("::ffff:{ip}/{}", self.prefix + 96).into(),
            "wrap" if !is_v4 && self.has_prefix => format!("[{ip}]/{}", self.prefix).into(),
            "wrap" if !is_v4 => format!("[{ip}]").into(),
            "ipv4" | "v4" | "ipv6" | "v6" | "wrap" => keep(true),
            "lo" | "loopback" => keep(self.is_among(LOOPBACK)),
            "link-local" => keep(self.is_among(LINK_LOCAL)),
            "multicast" => keep(self.is_among(MULTICAST)),
            "unicast" => keep(!self.is_among(MULTICAST)),
            "private" => keep(self.is_among(PRIVATE)),
            "public" => keep(!self.is_among(PRIVATE) && !self.is_among(MULTICAST)),
            "revdns" if is_v4 => {
                (ip.rsplit('.').collect::<Vec<_>>().join(".") + ".in-addr.arpa.").into()
            }
            "revdns" => (format!("{:032x}", self.ip)
                .chars()
                .rev()
                .flat_map(|digit| [digit, '.'])
                .collect::<String>()
                + "ip6.arpa.")
                .into(),
            _ => match (query.parse(), Self::parse(query, false)) {
                (Ok(_), _) if size == 1 => self.answer("", written)?,
                (Ok(index), _) => self
                    .nth(index)
                    .map_or(false.into(), |ip| self.at(ip).to_string().into()),
                (_, Some(network)) => keep(network.holds(self)),
                _ => return Err(invalid!("there is no query `{query}`")),
            },
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.show(self.ip), self.prefix)
    }
}
