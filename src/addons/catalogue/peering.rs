//! What MetalLB and kube-vip both need to know of a BGP router.

use std::net::IpAddr;

use crate::base::problem::Problem;
use crate::base::secret::Secret;
use crate::config::keys::{Key, Shape, key};
use crate::config::reader::Reader;
use crate::config::{self, values};

/// The rows for the fields of [`Peer`].
#[rustfmt::skip]
pub(crate) mod rows {
    use super::{Key, Shape, key};

    pub(crate) const fn address(path: &'static str) -> Key {
        key(path, Shape::Text, "The router's address.").required().example("192.0.2.1")
    }
    pub(crate) const fn asn(path: &'static str) -> Key {
        key(path, Shape::Integer, "The router's AS number.").required().example("64501")
    }
    pub(crate) const fn port(path: &'static str) -> Key {
        key(path, Shape::Integer, "The router's port.").default("179").example("1179")
    }
    pub(crate) const fn multihop(path: &'static str) -> Key {
        key(path, Shape::Boolean, "Whether the router is more than one hop away.").default("false").example("true")
    }
    pub(crate) const fn password(path: &'static str) -> Key {
        key(path, Shape::Text, "The session's password, or the variable or file that holds it.")
    }
}

#[derive(Debug)]
pub(crate) struct Peer {
    pub address: IpAddr,
    pub asn: u32,
    pub port: u16,
    pub multihop: bool,
    pub password: Option<Secret>,
}

pub(crate) fn asn(text: &str) -> Result<u32, Problem> {
    values::integer(text, 1..=u32::MAX)
}

pub(crate) fn address(text: &str) -> Result<IpAddr, Problem> {
    let address = text.parse().ok().filter(|ip| values::is_routable(*ip));
    address.ok_or_else(|| values::refuse(text, "is not a routable address").help("write 192.0.2.1"))
}

impl Peer {
    /// `entry` is one item of the list at `list`.
    pub(crate) fn read(entry: &Reader, list: &str) -> Option<Self> {
        let path = |name: &str| format!("{list}.{name}");
        let sources = ["password", "password_env", "password_file"].map(path);
        let mut given = sources.iter().filter(|key| entry.node(key).is_some());
        let password = given.next().and_then(|source| {
            let found = config::password(entry, source)?;
            let missing = |why| problem!("the password is missing: {why}");
            entry.accept(source, &entry.location(source), found.map_err(missing))
        });
        if let Some(second) = given.next() {
            entry.refuse(
                second,
                Problem::new("a peer has two passwords").help("keep one"),
            );
        }
        let (address, asn) = (
            entry.value(&path("address"), address),
            entry.value(&path("asn"), asn),
        );
        Some(Self {
            multihop: super::parts::flag(entry, &path("multihop")),
            port: entry.value(&path("port"), values::port)?,
            address: address?,
            asn: asn?,
            password,
        })
    }
}
