//! `runtime.registries`: mirrors, CAs and credentials.

use super::reader::{Reader, place};
use super::{Runtime, values};
use crate::artifacts::download::refuse_credentials;
use crate::base::problem::{Location, Problem};
use crate::base::secret::Secret;
use crate::base::yaml;

const PATH: &str = "runtime.registries";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Registry {
    /// A host, with its port if image names have one.
    pub name: String,
    pub mirrors: Vec<Mirror>,
    /// Certificates in PEM, trusted for the registry and for its mirrors.
    pub ca: Option<String>,
    pub plain_http: bool,
    pub login: Option<Login>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mirror {
    pub url: String,
    /// As in [`Registry::name`].
    pub host: String,
    pub path: String,
}

impl Mirror {
    /// What comes before the names of its repositories, if its API is at the usual path.
    pub(crate) fn namespace(&self) -> Option<&str> {
        let rest = self.path.strip_prefix("/v2");
        let rest = rest.filter(|rest| rest.is_empty() || rest.starts_with('/'));
        rest.or(self.path.is_empty().then_some(""))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Login {
    pub username: String,
    /// Or why it cannot be had. Only commands that configure hosts need it.
    pub password: Result<Secret, String>,
    pub location: Location,
}

impl Login {
    pub(crate) const HELP: &str = "provide it before `plan` or `apply`; other commands do without";
}

fn key(name: &str) -> String {
    format!("{PATH}.{name}")
}

pub(super) fn read_all(reader: &Reader, runtime: Option<Runtime>) -> Vec<Registry> {
    let mut registries: Vec<Registry> = Vec::new();
    for entry in reader.each(PATH) {
        let name = entry.value(&key("name"), |text| {
            let name = name(text)?;
            match registries.iter().any(|earlier| earlier.name == name) {
                true => Err(values::refuse(text, "is given twice").help("join the two entries")),
                false => Ok(name),
            }
        });
        let mut mirrors = entry.values(&key("mirrors"), |text| mirror(text, runtime));
        // TOML takes each table once.
        let mut seen = std::collections::BTreeSet::new();
        mirrors.retain(|mirror| seen.insert(mirror.url.clone()));
        let ca = entry.certificates(&key("ca_file"));
        let plain_http = entry.flag(&key("plain_http"));
        let login = login(&entry, PATH);
        registries.extend(name.map(|name| Registry {
            name,
            mirrors,
            ca,
            plain_http,
            login,
        }));
    }
    registries
}

/// A registry's credentials also go to a mirror that has its name.
pub(super) fn check_login(registry: &Registry, all: &[Registry]) -> Result<(), Problem> {
    let Some(login) = &registry.login else {
        return Ok(());
    };
    let mirrors = all.iter().flat_map(|other| &other.mirrors);
    let mirrors = mirrors.filter(|mirror| mirror.host == registry.name);
    let own = format!("http://{}", registry.name);
    let urls = mirrors.map(|mirror| mirror.url.as_str());
    let mut urls = urls.chain(registry.plain_http.then_some(own.as_str()));
    urls.try_for_each(refuse_credentials)
        .map_err(|problem| place(problem, PATH, &login.location))
}

fn name(text: &str) -> Result<String, Problem> {
    match values::is_host_and_port(text) {
        true => Ok(text.to_ascii_lowercase()),
        // The text is not shown, since a URL may hold a password.
        false => Err(Problem::new("expected a host or host:port")
            .help("write it as images have it: docker.io, registry.example.org:5000")),
    }
}

fn mirror(text: &str, runtime: Option<Runtime>) -> Result<Mirror, Problem> {
    let url = text.trim_end_matches('/');
    let (_, host, path) = values::url(url).ok_or_else(|| {
        Problem::new("expected an http or https URL with no query or credentials")
            .help("write https://mirror.example.org; its credentials go in an entry with its name")
    })?;
    let mirror = Mirror {
        url: url.into(),
        host: host.to_ascii_lowercase(),
        path: path.into(),
    };
    if runtime == Some(Runtime::CriO) && mirror.namespace().is_none() {
        return Err(
            Problem::new("CRI-O cannot use a mirror whose API is not at /v2")
                .help("write https://HOST, or https://HOST/v2/PROJECT for a project within it"),
        );
    }
    Ok(mirror)
}

/// The password at a key that ends in `password`, `password_env` or `password_file`, or why it is missing.
pub(crate) fn password(entry: &Reader, source: &str) -> Option<Result<Secret, String>> {
    entry.value(source, |text| {
        let found = if source.ends_with("_env") {
            let name = values::line(text)?;
            std::env::var(&name).map_err(|_| format!("the environment variable {name} is not set"))
        } else if source.ends_with("_file") {
            let file = values::path(text, entry.folder())?;
            let text = yaml::read_text(&file);
            text.map(|text| text.trim_end_matches('\n').to_owned())
                .map_err(|problem| format!("{}: {}", file.display(), problem.message))
        } else if text.starts_with("{{") && text.ends_with("}}") {
            let help = "write a !vault value here, or use `password_env` or `password_file`";
            return Err(
                Problem::new("is not a template, so this very text would be the password")
                    .help(help),
            );
        } else {
            Ok(text.to_owned())
        };
        Ok(found.and_then(|text| match text.is_empty() {
            true => Err("it is empty".to_owned()),
            false => Ok(Secret::new(text)),
        }))
    })
}

/// The credentials in an entry of the list at `list`.
pub(super) fn login(entry: &Reader, list: &str) -> Option<Login> {
    let key = |name: &str| format!("{list}.{name}");
    const SOURCES: &str = "`password`, `password_env` or `password_file`";
    let sources = ["password", "password_env", "password_file"].map(key);
    let given = Vec::from_iter(sources.iter().filter(|path| entry.node(path).is_some()));
    let source = match (entry.node(&key("username")), given.as_slice()) {
        (None, []) => return None,
        (Some(_), [source]) => *source,
        _ => {
            let problem = Problem::new("the credentials are incomplete, or have two passwords")
                .help(format!("give `username`, and one of {SOURCES}"));
            entry.refuse(given.last().map_or(&key("username"), |last| *last), problem);
            return None;
        }
    };
    let username = entry.value(&key("username"), |text| match text.contains(':') {
        true => Err(Problem::new("a user name cannot hold `:`")
            .help(format!("give the password in {SOURCES}"))),
        false => values::line(text),
    });
    let password = password(entry, source)?;
    let whose = if list == PATH { "registry" } else { "server" };
    let password = password.map_err(|why| format!("a {whose}'s password is missing: {why}"));
    let location = entry.location(source);
    if let Err(why) = &password {
        let problem = Problem::at(&location, why.clone()).help(Login::HELP);
        entry.findings.warn(problem);
    }
    Some(Login {
        username: username?,
        password,
        location,
    })
}
