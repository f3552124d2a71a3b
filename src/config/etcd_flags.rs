//! `etcd.extra_args`.

use std::collections::BTreeMap;
use std::net::IpAddr;

use indexmap::IndexMap;

use super::reader::Reader;
use super::{component, layout, values};
use crate::base::problem::Problem;

const METRICS: &str = "listen-metrics-urls";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct EtcdFlags {
    /// The user's, with the address of our health checks among the metrics URLs.
    pub all: IndexMap<String, String>,
    /// The ports on which other machines may ask for metrics.
    pub metrics_ports: Vec<u16>,
}

/// The URLs to listen on, and their ports that are not on a loopback address.
fn metrics(text: &str) -> Result<(String, Vec<u16>), Problem> {
    let (mut ports, mut serves_us) = (Vec::new(), false);
    for url in text.split(',') {
        let parts = url.split_once("://").and_then(|(scheme, rest)| {
            let (host, port) = rest.rsplit_once(':')?;
            let host = host.replace("localhost", "127.0.0.1");
            let address: IpAddr = host.trim_matches(['[', ']']).parse().ok()?;
            let port = port.parse::<u16>().ok().filter(|port| *port != 0)?;
            matches!(scheme, "http" | "https").then_some((scheme, address, port))
        });
        let (scheme, address, port) = parts.ok_or_else(|| {
            values::refuse(url, "is not a URL with an address and a port")
                .help("write it as http://0.0.0.0:2381")
        })?;
        let takes_ours = port == layout::ETCD_METRICS_PORT
            && (address.is_unspecified() || address == IpAddr::from([127, 0, 0, 1]));
        if [layout::ETCD_CLIENT_PORT, layout::ETCD_PEER_PORT].contains(&port)
            || (takes_ours && scheme != "http")
        {
            return Err(values::refuse(url, "takes a port that is in use")
                .help("choose another port; health checks ask port 2381 over plain HTTP"));
        }
        serves_us |= takes_ours;
        ports.extend((!address.is_loopback()).then_some(port));
    }
    let urls = match serves_us {
        true => text.to_owned(),
        false => format!("{text},http://127.0.0.1:{}", layout::ETCD_METRICS_PORT),
    };
    Ok((urls, ports))
}

/// systemd splits the flags into words, and would read these characters on the way.
fn one_word(name: &str, value: &str) -> Result<(), Problem> {
    let is_plain = |c: char| c.is_ascii_graphic() && !"\"'`\\$".contains(c);
    match value.chars().all(is_plain) {
        true => Ok(()),
        false => Err(problem!("the value of `{name}` is not one plain word")
            .help("use ASCII with no space, quote, backslash or `$`")),
    }
}

pub(super) fn read(reader: &Reader) -> EtcdFlags {
    const PATH: &str = "etcd.extra_args";
    let mut flags = EtcdFlags {
        all: component::read(reader, &component::ETCD_MEMBER, &BTreeMap::new()).extra_args,
        metrics_ports: Vec::new(),
    };
    for (name, value) in &mut flags.all {
        let at = reader.location(&format!("{PATH}.{name}"));
        if reader.accept(PATH, &at, one_word(name, value)).is_some()
            && name == METRICS
            && let Some((urls, ports)) = reader.accept(PATH, &at, metrics(value))
        {
            *value = urls;
            flags.metrics_ports = ports;
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_health_checks_keep_their_address() {
        for (given, is_added, ports) in [
            ("http://0.0.0.0:2381", false, vec![2381]),
            ("http://[::]:2381", false, vec![2381]),
            (
                "http://localhost:2381,https://0.0.0.0:9379",
                false,
                vec![9379],
            ),
            ("http://0.0.0.0:9379", true, vec![9379]),
            ("http://192.0.2.1:2381", true, vec![2381]),
            ("http://[::1]:2381", true, vec![]),
        ] {
            let added = if is_added {
                ",http://127.0.0.1:2381"
            } else {
                ""
            };
            assert_eq!(metrics(given).unwrap(), (format!("{given}{added}"), ports));
        }
        for bad in [
            "",
            "0.0.0.0:2381",
            "http://0.0.0.0",
            "https://0.0.0.0:2381",
            "http://0.0.0.0:2379",
        ] {
            assert!(metrics(bad).is_err(), "{bad}");
        }
    }
}
