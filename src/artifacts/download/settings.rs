//! Where downloads come from, which credentials they use, and where they are kept.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;

use crate::base::event::Failure;
use crate::base::hash::sha256;
use crate::base::secret::Secret;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// Without it, `provision` in the user's cache folder.
    pub cache: Option<PathBuf>,
    /// The start of an address, and what replaces it.
    pub mirrors: Vec<(String, String)>,
    /// Certificates in PEM, trusted besides the system's.
    pub cas: Option<String>,
    pub logins: Vec<Credentials>,
    pub registries: Vec<Registry>,
    /// The host of a registry, and a URL to try before it.
    pub registry_mirrors: Vec<(String, String)>,
    pub retry: RetryPolicy,
}

/// How an OCI registry is reached, where that is not by TLS with a public certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registry {
    pub host: String,
    pub(crate) ca: Option<String>,
    pub(crate) plain_http: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    /// It is sent to this address and to those below it.
    pub(crate) url: String,
    pub(crate) username: String,
    /// Or why it cannot be had, which matters only once it is needed.
    pub(crate) password: Result<Secret, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// How many attempts in a row may bring no new byte.
    pub(crate) attempts: u32,
    /// Doubles with each failed attempt.
    pub(crate) first_pause: Duration,
    /// The longest silence of a server.
    pub(crate) stall: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            attempts: 5,
            first_pause: Duration::from_millis(400),
            stall: Duration::from_secs(30),
        }
    }
}

impl RetryPolicy {
    /// Jittered, so that the downloads of one run do not come back together.
    pub(crate) fn pause(&self, failures: u32) -> Duration {
        let doubled = 2u32.saturating_pow(failures.saturating_sub(1).min(8));
        (self.first_pause.saturating_mul(doubled)).mul_f64(0.75 + fastrand::f64() / 4.0)
    }
}

impl Settings {
    /// Where `url` is fetched from: at the mirror whose prefix is the longest to match.
    pub(crate) fn mirrored(&self, url: &str) -> String {
        let fitting = (self.mirrors.iter())
            .filter_map(|(prefix, mirror)| Some((below(url, prefix)?, mirror)));
        match fitting.min_by_key(|(rest, _)| rest.len()) {
            Some((rest, mirror)) => format!("{}{rest}", mirror.trim_end_matches('/')),
            None => url.to_owned(),
        }
    }

    /// The user name and password for `url`.
    pub(crate) fn login(&self, url: &str) -> Result<Option<(&str, &Secret)>, Failure> {
        let fitting = (self.logins.iter()).filter(|login| below(url, &login.url).is_some());
        let Some(login) = fitting.max_by_key(|login| login.url.len()) else {
            return Ok(None);
        };
        match &login.password {
            Ok(password) => Ok(Some((&login.username, password))),
            Err(why) => Err(failure!("cannot log in to {}: {why}", login.url)),
        }
    }

    pub(crate) fn cache_folder(&self) -> Result<PathBuf, Failure> {
        let xdg = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let shared = (xdg.filter(|folder| folder.is_absolute()))
            .or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = self.cache.clone();
        (folder.or_else(|| Some(shared?.join("provision")))).ok_or_else(|| {
            Failure::new("there is no folder to keep downloads in")
                .with_help("set artifacts.cache, XDG_CACHE_HOME or HOME")
        })
    }
}

/// What follows `prefix`, if that ends where a host or a part of the path does.
fn below<'a>(url: &'a str, prefix: &str) -> Option<&'a str> {
    let rest = url.strip_prefix(prefix.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with(['/', '?'])).then_some(rest)
}

/// `url` without what may be secret: its credentials and its query.
pub(crate) fn shown(url: &str) -> String {
    let Some(mut url) = Url::parse(url).ok().filter(Url::has_host) else {
        return "an address that is not a URL".to_owned();
    };
    let _ = (url.set_username(""), url.set_password(None));
    url.set_query(None);
    url.set_fragment(None);
    url.into()
}

/// `cluster.lock` is shared, so a query is there only as a hash.
pub(super) fn pin_key(url: &str) -> String {
    match Url::parse(url).ok().as_ref().and_then(Url::query) {
        Some(query) => {
            let hash = sha256(query);
            format!("{}?{hash:.16}", shown(url))
        }
        None => shown(url),
    }
}
