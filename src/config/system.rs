//! `proxy` and `system`: what the hosts' operating systems are told.

use std::fmt;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::reader::Reader;
use super::values;
use crate::base::problem::Problem;
use crate::base::secret::Secret;

/// The HTTP proxy through which hosts reach what is outside the cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct HttpProxy {
    pub http: Option<ProxyUrl>,
    /// That of `http`, unless it has its own.
    pub https: Option<ProxyUrl>,
    /// As written. `host::system::proxy` adds the cluster.
    pub no_proxy: Vec<String>,
    /// Certificates in PEM, of a proxy that intercepts TLS.
    pub ca: Option<String>,
}

/// Shows itself without its credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ProxyUrl {
    scheme: String,
    credentials: Option<Secret>,
    host: String,
}

impl ProxyUrl {
    /// With its credentials. It holds no quote, backslash, space or `$`.
    pub(crate) fn expose(&self) -> String {
        match &self.credentials {
            Some(credentials) => format!("{}://{}{}", self.scheme, credentials.expose(), self.host),
            None => self.to_string(),
        }
    }

    /// No message shows the text, which may hold a password.
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        let (credentials, host) = match rest.rsplit_once('@') {
            Some((credentials, host)) => (Some(credentials), host),
            None => (None, rest),
        };
        let host = host.trim_end_matches('/');
        if !matches!(scheme, "http" | "https") || !values::is_host_and_port(host) {
            return Err(Problem::new("expected the URL of an HTTP proxy").help(
                "write http://proxy.example.org:3128, or http://USER:PASSWORD@proxy.example.org:3128",
            ));
        }
        Ok(Self {
            scheme: scheme.to_owned(),
            credentials: credentials
                .filter(|credentials| !credentials.is_empty())
                .map(escaped_credentials),
            host: host.to_ascii_lowercase(),
        })
    }
}

/// `USER:PASSWORD@`, spelled so that every program reads it alike.
fn escaped_credentials(credentials: &str) -> Secret {
    let escape = |part: &str| -> String {
        let spell = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        percent_decode_str(part).map(spell).collect()
    };
    let Some((user, password)) = credentials.split_once(':') else {
        return Secret::new(format!("{}@", escape(credentials)));
    };
    // A program may print the password alone, in either spelling.
    Secret::new(percent_decode_str(password).decode_utf8_lossy());
    Secret::new(escape(password));
    let credentials = format!("{}:{}@", escape(user), escape(password));
    // With what precedes it, even the shortest credentials are long enough to be masked.
    Secret::new(format!("://{credentials}"));
    Secret::new(credentials)
}

impl fmt::Display for ProxyUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.host)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct System {
    /// Whether an active ufw or firewalld is given the cluster's ports.
    pub opens_firewall: bool,
    /// Whether an enforcing SELinux is made permissive.
    pub relaxes_selinux: bool,
    /// Whether a time service is kept running.
    pub ntp: bool,
    pub ntp_servers: Vec<String>,
}

pub(super) fn read(reader: &Reader) -> System {
    let ntp_servers = reader.values("system.ntp_servers", |text| {
        values::host(text).ok_or_else(|| {
            values::refuse(text, "is not a name or an address").help("write ntp1.example.org")
        })
    });
    let (is_asked, is_implied) = (reader.flag("system.ntp"), !ntp_servers.is_empty());
    if is_implied && !is_asked && reader.node("system.ntp").is_some() {
        let problem = Problem::new("`ntp_servers` has no effect without it");
        reader.refuse(
            "system.ntp",
            problem.help("set it to true, or remove those"),
        );
    }
    System {
        ntp: is_asked || is_implied,
        ntp_servers,
        opens_firewall: reader.choice("system.firewall", &[true, false]) != Some(false),
        relaxes_selinux: reader.choice("system.selinux", &[false, true]) == Some(true),
    }
}

pub(super) fn proxy(reader: &Reader) -> Option<HttpProxy> {
    let given = |path: &str| reader.node(path).is_some();
    let http = reader.value("proxy.http", ProxyUrl::parse);
    let https = reader.value("proxy.https", ProxyUrl::parse);
    let no_proxy = reader.values("proxy.no_proxy", exemptions).concat();
    let ca = reader.certificates("proxy.ca_file");
    // A CA with no URL is allowed: it is that of a transparent proxy.
    if given("proxy.no_proxy") && !given("proxy.http") && !given("proxy.https") {
        let problem = Problem::new("has no effect without a proxy");
        reader.refuse("proxy.no_proxy", problem.help("set `proxy.http`"));
    }
    let proxy = HttpProxy {
        https: https.or(http.clone()),
        http,
        no_proxy,
        ca,
    };
    (proxy != HttpProxy::default()).then_some(proxy)
}

/// One entry, or several as the variable has them.
fn exemptions(text: &str) -> Result<Vec<String>, Problem> {
    let entries = text.split([',', ' ']).filter(|entry| !entry.is_empty());
    let checked = entries.map(|entry| {
        // curl and apt know no `*.`, and every program knows the leading dot.
        let entry = (entry.strip_prefix('*').filter(|rest| rest.starts_with('.'))).unwrap_or(entry);
        let name = entry.strip_prefix('.').unwrap_or(entry).replace('_', "-");
        let is_sound = entry == "*"
            || entry.parse::<IpNet>().is_ok()
            || values::host(&name).is_some()
            || values::is_host_and_port(&name);
        match is_sound {
            true => Ok(entry.to_ascii_lowercase()),
            false if entry.contains('@') => Err(Problem::new("expected a name, found credentials")),
            false => Err(values::refuse(entry, "is not a name, an address or a CIDR")
                .help("write [registry.example.org, .example.org, 192.0.2.0/24]")),
        }
    });
    checked.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::secret::redact;

    #[test]
    fn a_login_is_escaped_once_and_never_shown() {
        for (text, exposed) in [
            ("proxy:3128", "http://proxy:3128"),
            ("https://Proxy.example.org/", "https://proxy.example.org"),
            ("http://u:p@[fd00::1]:80", "http://u:p@[fd00::1]:80"),
            ("http://me:a%40b@p", "http://me:a%40b@p"),
            (r"http://D\me:a@'$ %@p", "http://D%5Cme:a%40%27%24%20%25@p"),
        ] {
            let url = ProxyUrl::parse(text).unwrap();
            assert_eq!(url.expose(), exposed);
            let shown = format!("{url} {url:?} {}", redact(exposed));
            assert!(!shown.contains('@'), "{shown}");
        }
        for bad in ["socks5://me:swordfish@p", "http://me:swordfish@p/x", ""] {
            let problem = ProxyUrl::parse(bad).unwrap_err();
            assert!(!problem.message.contains("swordfish"));
        }
    }

    #[test]
    fn exemptions_are_what_every_program_reads() {
        let read = exemptions("A.org, *.b.org,10.0.0.0/8,::1,c:5000").unwrap();
        assert_eq!(read, ["a.org", ".b.org", "10.0.0.0/8", "::1", "c:5000"]);
        for bad in ["10.*", "http://a.org", "a'b", "a\nb"] {
            assert!(exemptions(bad).is_err(), "{bad}");
        }
    }
}
