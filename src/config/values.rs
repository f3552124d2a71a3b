//! Parsers of single values. Their problems have no location: the caller adds it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};

use super::layout::API_PORT;
use crate::base::problem::Problem;
use crate::base::yaml;

/// "`text` cause", with the text cut short and its control characters spelled out.
pub(crate) fn refuse(text: &str, cause: &str) -> Problem {
    const MAX_SHOWN: usize = 80;
    let mut shown: String = text.chars().take(MAX_SHOWN).collect();
    if shown.len() < text.len() {
        shown.push_str("...");
    }
    problem!("`{}` {cause}", shown.escape_debug())
}

/// `text` if it `fits`, and else its refusal.
pub(crate) fn text_if(fits: bool, text: &str, cause: &str, help: &str) -> Result<String, Problem> {
    (fits.then(|| text.into())).ok_or_else(|| refuse(text, cause).help(help))
}

pub(crate) fn version(text: &str) -> Result<VersionRequest, Problem> {
    let parse = || {
        let bare = text.strip_prefix(['v', 'V']).unwrap_or(text);
        let (numbers, build) = match bare.split_once('+') {
            Some((numbers, build)) => (numbers, Some(build.to_owned())),
            None => (bare, None),
        };
        let is_build =
            |build: &String| semver::BuildMetadata::new(build).is_ok_and(|b| !b.is_empty());
        if !build.iter().all(is_build) {
            return None;
        }
        let number = |part: &str| part.parse::<u64>().ok().filter(|n| n.to_string() == part);
        let (major, minor, patch) = match numbers.split('.').map(number).collect::<Vec<_>>()[..] {
            [major, minor] => (major?, minor?, None),
            [major, minor, patch] => (major?, minor?, Some(patch?)),
            _ => return None,
        };
        Some(VersionRequest {
            major,
            minor,
            patch,
            build,
        })
    };
    parse().ok_or_else(|| {
        refuse(text, "is not a version").help("write 1.34.3, or 1.34 for its newest known patch")
    })
}

pub(crate) fn integer<T>(text: &str, allowed: RangeInclusive<T>) -> Result<T, Problem>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let number = text.parse().ok().filter(|number| allowed.contains(number));
    number.ok_or_else(|| {
        let help = format!(
            "write a whole number from {} to {}",
            allowed.start(),
            allowed.end()
        );
        refuse(text, "is not a number in range").help(help)
    })
}

pub(crate) fn port(text: &str) -> Result<u16, Problem> {
    integer(text, 1..=u16::MAX)
}

pub(crate) fn boolean(text: &str) -> Result<bool, Problem> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(refuse(text, "is not a boolean").help("write true or false")),
    }
}

pub(crate) fn duration(text: &str) -> Result<Duration, Problem> {
    const CENTURY: Duration = Duration::from_secs(36_525 * 24 * 3600);
    match humantime::parse_duration(text) {
        Ok(time) if (Duration::from_secs(1)..=CENTURY).contains(&time) => Ok(time),
        Ok(_) => Err(refuse(text, "is out of range").help("write a time from 1s to 100y")),
        Err(_) => Err(refuse(text, "is not a length of time")
            .help("write a number and a unit, such as 30s, 5m, 12h or 365d")),
    }
}

/// Text that is one line and not empty.
pub(crate) fn line(text: &str) -> Result<String, Problem> {
    let fits = !text.trim().is_empty() && !text.contains(char::is_control);
    let help = "give a value, or remove the key";
    text_if(fits, text, "is empty, or is not one line", help)
}

/// Resolves `~` and a path relative to `folder`.
pub(crate) fn path(text: &str, folder: &Path) -> Result<PathBuf, Problem> {
    let path = PathBuf::from(line(text)?);
    if let Ok(rest) = path.strip_prefix("~") {
        let home = std::env::home_dir().map(|home| home.join(rest));
        return home.ok_or_else(|| refuse(text, "needs a home folder").help("set HOME"));
    }
    let joined = folder.join(path.strip_prefix(".").unwrap_or(&path));
    Ok(match joined.as_os_str().is_empty() {
        true => ".".into(),
        false => joined,
    })
}

/// A host's path without `.` and needless slashes, if it starts at the root and has no `..`.
pub(crate) fn absolute(path: &str) -> Option<String> {
    let parts = Vec::from_iter(path.split('/').filter(|part| !matches!(*part, "" | ".")));
    (path.starts_with('/') && !parts.contains(&"..")).then(|| format!("/{}", parts.join("/")))
}

/// An address or a DNS name, in lower case. Digits and dots alone are a mistyped address.
pub(crate) fn host(text: &str) -> Option<String> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_string());
    }
    let name = text.to_ascii_lowercase();
    (is_dns_subdomain(&name) && !is_numeric(&name)).then_some(name)
}

pub(crate) fn is_numeric(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c == '.')
}

/// Splits `host`, `host:port` or `[address]:port`. A bare IPv6 address has no port.
pub(crate) fn split_port(text: &str) -> (&str, Option<&str>) {
    if let Some((address, rest)) = text.strip_prefix('[').and_then(|t| t.split_once(']')) {
        return (
            address,
            rest.strip_prefix(':')
                .or((!rest.is_empty()).then_some(text)),
        );
    }
    match text.split_once(':') {
        Some((host, port)) if !port.contains(':') => (host, Some(port)),
        _ => (text, None),
    }
}

pub(crate) fn endpoint(text: &str) -> Result<Endpoint, Problem> {
    let (name, number) = split_port(text);
    match (host(name), number.map_or(Ok(API_PORT), port)) {
        (Some(host), Ok(port)) => Ok(Endpoint { host, port }),
        _ if text.contains("://") => Err(Problem::new("expected a host, found a URL")
            .help("leave out `https://` and any path: api.example.org:6443")),
        _ => Err(refuse(text, "is not a host or host:port")
            .help("write api.example.org, api.example.org:6443 or 192.0.2.10:6443")),
    }
}

pub(crate) fn dns_server(text: &str) -> Result<SocketAddr, Problem> {
    let bare = text.parse().map(|address| SocketAddr::new(address, 53));
    match bare.or_else(|_| text.parse::<SocketAddr>()) {
        Ok(server) if server.port() != 0 && !server.ip().is_unspecified() => Ok(server),
        _ => {
            Err(refuse(text, "is not a server's address")
                .help("write 192.0.2.53, or 192.0.2.53:5353"))
        }
    }
}

pub(crate) fn san(text: &str) -> Result<String, Problem> {
    let checked = match text.strip_prefix("*.") {
        Some(domain) => host(domain)
            .filter(|d| d.parse::<IpAddr>().is_err())
            .map(|d| format!("*.{d}")),
        None => host(text),
    };
    checked.ok_or_else(|| {
        refuse(text, "is not a DNS name or an address")
            .help("list each by itself, with no port: [api.example.org, 192.0.2.10]")
    })
}

pub(crate) fn cidr(text: &str) -> Result<IpNet, Problem> {
    let cidr = text.parse::<Ipv4Net>().map_err(|_| {
        if text.contains("::") || text.parse::<IpNet>().is_ok() {
            let help = "give one IPv4 CIDR here; `pods_ipv6` and `services_ipv6` add IPv6";
            return refuse(
                text,
                "is IPv6, which alone is not supported by this release",
            )
            .help(help);
        }
        refuse(text, "is not a CIDR")
            .help("write an address and a prefix length, such as 10.233.64.0/18")
    })?;
    if cidr != cidr.trunc() {
        return Err(refuse(text, "is not the start of its CIDR")
            .help(format!("did you mean `{}`?", cidr.trunc())));
    }
    if [cidr.network(), cidr.broadcast()]
        .iter()
        .any(|end| !is_routable((*end).into()))
    {
        return Err(refuse(text, "holds addresses that cannot be routed")
            .help("use a part of 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16"));
    }
    Ok(cidr.into())
}

pub(crate) fn is_routable(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(address.is_loopback() || address.is_unspecified() || address.is_multicast() || is_link_local)
}

/// A machine's address within the cluster.
pub(crate) fn node_address(text: &str) -> Result<IpAddr, Problem> {
    let problem = match text.parse() {
        Ok(address @ IpAddr::V4(_)) if is_routable(address) => return Ok(address),
        Ok(IpAddr::V4(_)) => refuse(text, "cannot be reached from other hosts"),
        Ok(IpAddr::V6(_)) => refuse(text, "is IPv6, which belongs in `ip6`"),
        Err(_) => refuse(text, "is not an IP address"),
    };
    Err(problem.help("write the host's IPv4 address, with no prefix length or port"))
}

pub(crate) fn node_address6(text: &str) -> Result<IpAddr, Problem> {
    match text.parse() {
        Ok(address @ IpAddr::V6(_)) if is_routable(address) => Ok(address),
        _ => Err(
            refuse(text, "is not an IPv6 address that other hosts can reach")
                .help("write the host's IPv6 address, with no prefix length or brackets"),
        ),
    }
}

/// An IPv6 CIDR whose prefix length is among `lengths`.
pub(crate) fn cidr6(text: &str, lengths: RangeInclusive<u8>) -> Result<IpNet, Problem> {
    let (shortest, longest) = (lengths.start(), lengths.end());
    let help =
        format!("write a part of fd00::/8 or of your own CIDR, from /{shortest} to /{longest}");
    match text.parse() {
        Ok(cidr @ IpNet::V6(_)) if !lengths.contains(&cidr.prefix_len()) => {
            Err(refuse(text, "is too large or too small").help(help))
        }
        Ok(cidr @ IpNet::V6(_)) if cidr != cidr.trunc() => {
            Err(refuse(text, "is not the start of its CIDR")
                .help(format!("did you mean `{}`?", cidr.trunc())))
        }
        Ok(cidr @ IpNet::V6(_)) if is_routable(cidr.network()) => Ok(cidr),
        _ => Err(refuse(text, "is not a routable IPv6 CIDR").help(help)),
    }
}

/// The name of a feature gate or an admission plugin.
pub(crate) fn identifier(text: &str) -> Result<String, Problem> {
    let starts_well = text.starts_with(|c: char| c.is_ascii_uppercase());
    let fits = starts_well && text.chars().all(|c| c.is_ascii_alphanumeric());
    let help = "write one name at a time, as Kubernetes spells it: LikeThis";
    text_if(fits, text, "is not a name", help)
}

pub(crate) fn is_host_and_port(text: &str) -> bool {
    let (name, number) = split_port(text);
    let is_bare_ipv6 = name.contains(':') && !text.starts_with('[');
    host(name).is_some() && !is_bare_ipv6 && number.is_none_or(|number| port(number).is_ok())
}

/// The scheme, host and path of an HTTP or HTTPS URL that has no credentials, query or fragment.
pub(crate) fn url(text: &str) -> Option<(&str, &str, &str)> {
    let (scheme, rest) = text.split_once("://")?;
    let (host, path) = rest.split_at_checked(rest.find('/').unwrap_or(rest.len()))?;
    let is_plain = |c: char| c.is_ascii_graphic() && !"?#".contains(c);
    (matches!(scheme, "http" | "https") && is_host_and_port(host) && path.chars().all(is_plain))
        .then_some((scheme, host, path))
}

pub(crate) fn existing_file(text: &str, folder: &Path) -> Result<PathBuf, Problem> {
    Some(path(text, folder)?)
        .filter(|file| file.is_file())
        .ok_or_else(|| {
            refuse(text, "is not a file").help("a path starts at the folder of the cluster file")
        })
}

/// The text of a file of certificates. It is copied to hosts and shown, so it may hold no key.
pub(crate) fn certificates(text: &str, folder: &Path) -> Result<String, Problem> {
    let pem = yaml::read_text(&existing_file(text, folder)?)?;
    let mut blocks = x509_parser::pem::Pem::iter_from_buffer(pem.as_bytes()).peekable();
    let is_sound = blocks.peek().is_some()
        && blocks.all(|block| block.is_ok_and(|block| block.parse_x509().is_ok()));
    match is_sound {
        true => Ok(format!("{}\n", pem.trim_end())),
        false => Err(refuse(text, "does not hold certificates alone")
            .help("name a PEM file with the CA's certificate, and no key")),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// A DNS name, or an address without brackets.
    pub host: String,
    pub port: u16,
}

/// A version as asked for, which may leave the patch open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VersionRequest {
    pub major: u64,
    pub minor: u64,
    pub patch: Option<u64>,
    /// What follows `+` in a vendor's version.
    pub build: Option<String>,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

impl fmt::Display for VersionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)?;
        if let Some(patch) = self.patch {
            write!(f, ".{patch}")?;
        }
        self.build
            .iter()
            .try_for_each(|build| write!(f, "+{build}"))
    }
}

pub(crate) const LONGEST_LABEL: usize = 63;

const LONGEST_SUBDOMAIN: usize = 253;

/// Letters and digits, with any of `inner` between them.
pub(crate) fn is_word(text: &str, inner: &str) -> bool {
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_edge)
        && text.ends_with(is_edge)
        && text.chars().all(|c| is_edge(c) || inner.contains(c))
}

pub(crate) fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= LONGEST_SUBDOMAIN
        && !text.contains(|c: char| c.is_ascii_uppercase())
        && text.split('.').all(|label| is_word(label, "-"))
}

pub(crate) fn is_dns_label(text: &str) -> bool {
    is_dns_subdomain(text) && !text.contains('.') && text.len() <= LONGEST_LABEL
}

pub(crate) fn namespace(text: &str) -> Result<String, Problem> {
    let help = "use lower-case letters, digits and `-`";
    text_if(is_dns_label(text), text, "is not a namespace's name", help)
}
