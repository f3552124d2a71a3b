//! The keys of `artifacts` that say how files are downloaded.

use super::reader::{Reader, place};
use super::{Cluster, Delivery, Login, registry, values};
use crate::artifacts::download::{Credentials, Registry, Settings, refuse_credentials};
use crate::base::problem::{Problem, Problems};

const MIRRORS: &str = "artifacts.mirrors";
const LOGINS: &str = "artifacts.logins";

pub(super) fn read(reader: &Reader, registries: &[super::Registry]) -> Settings {
    let mirrors = reader
        .entries(MIRRORS)
        .filter_map(|(upstream, at, mirror)| {
            reader.accept(MIRRORS, at, pair(upstream, mirror.as_text()?))
        });
    let credentials = |url, login: Login| Credentials {
        url,
        username: login.username,
        password: login.password,
    };
    let logins = reader.each(LOGINS).filter_map(|entry| {
        let url = entry.value("artifacts.logins.url", prefix);
        let login = registry::login(&entry, LOGINS)?;
        Some(credentials(url?, login))
    });
    let of_registries = registries.iter().filter_map(|registry| {
        let url = format!("oci://{}", registry.name);
        Some(credentials(url, registry.login.clone()?))
    });
    let reached = registries.iter().map(|registry| Registry {
        host: registry.name.clone(),
        ca: registry.ca.clone(),
        plain_http: registry.plain_http,
    });
    let mirrored = registries.iter().flat_map(|registry| {
        (registry.mirrors.iter()).map(|mirror| (registry.name.clone(), mirror.url.clone()))
    });
    Settings {
        cache: reader.path("artifacts.cache"),
        mirrors: mirrors.collect(),
        cas: reader.certificates("artifacts.ca_file"),
        // Of two for one address, the later counts.
        logins: of_registries.chain(logins).collect(),
        registries: reached.collect(),
        registry_mirrors: mirrored.collect(),
        retry: Default::default(),
    }
}

impl Cluster {
    /// Fails if credentials would go over plain HTTP. It is for the commands that install, so that
    /// `status` or a backup still works with such a file.
    pub(crate) fn check_credentials(&self) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for entry in &self.registries {
            problems.take(registry::check_login(entry, &self.registries));
        }
        for login in &self.artifacts.downloads.logins {
            let placed = |problem| place(problem, LOGINS, &self.location(LOGINS));
            problems.take(refuse_credentials(&login.url).map_err(placed));
        }
        problems.or(())
    }
}

pub(super) fn delivery(reader: &Reader) -> Delivery {
    const KEY: &str = "artifacts.delivery";
    let hosts = reader.value("artifacts.max_pulling", |text| {
        values::integer(text, 1..=10_000)
    });
    let pull = Delivery::Pull {
        hosts_at_once: hosts.unwrap_or(1),
    };
    let delivery = reader
        .choice(KEY, &[Delivery::Push, pull])
        .unwrap_or_default();
    if delivery == pull && reader.node("artifacts.bundle").is_some() {
        let problem = Problem::new("hosts cannot pull from a bundle");
        reader.refuse(KEY, problem.help("remove this key, or artifacts.bundle"));
    }
    delivery
}

fn pair(upstream: &str, mirror: &str) -> Result<(String, String), Problem> {
    let (upstream, mirror) = (prefix(upstream)?, prefix(mirror)?);
    match upstream.starts_with("oci://") == mirror.starts_with("oci://") {
        true => Ok((upstream, mirror)),
        false => Err(
            Problem::new("a registry and a web server cannot mirror each other")
                .help("write oci:// on both sides, or on neither"),
        ),
    }
}

/// The start of an address. It is never shown, since it may hold a password.
pub(super) fn prefix(text: &str) -> Result<String, Problem> {
    let text = text.trim_end_matches('/');
    let as_web = (text.strip_prefix("oci://")).map(|rest| format!("https://{rest}"));
    match values::url(as_web.as_deref().unwrap_or(text)) {
        Some(_) => Ok(text.to_owned()),
        None => Err(Problem::new(
            "expected an http, https or oci URL with no query or credentials",
        )
        .help("write https://example.org/path; its credentials go in artifacts.logins")),
    }
}
