//! Works out how to reach a host, as `ssh -G` does.

mod algorithms;
mod options;
mod restrictions;
mod tokens;

use std::path::{Path, PathBuf};
use std::time::Duration;

use self::options::{Directive, Options};
pub(crate) use self::restrictions::Restrictions;
use self::tokens::{expand, expand_variables, with_home};
use super::{HostKeys, Settings, Target};
use crate::base::problem::Problem;

const MAX_JUMPS: usize = 8;
const DEFAULT_KEYS: [&str; 5] = [
    "id_rsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
];
const SYSTEM_KNOWN_HOSTS: &str = "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2";

/// A target with every default filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved {
    pub host_name: String,
    pub port: u16,
    pub user: String,
    pub keys: Vec<PathBuf>,
    /// Whether `keys` are ssh's default files, which nobody asked for by name.
    pub(crate) default_keys: bool,
    pub(crate) certificates: Vec<PathBuf>,
    pub identities_only: bool,
    pub(crate) agent: Option<PathBuf>,
    /// New host keys go into the first.
    pub known_hosts: Vec<PathBuf>,
    pub(crate) system_known_hosts: Vec<PathBuf>,
    pub(crate) revoked_host_keys: Vec<PathBuf>,
    pub hash_known_hosts: bool,
    pub host_keys: HostKeys,
    pub host_key_alias: Option<String>,
    pub connect_timeout: Duration,
    pub route: Route,
    pub(crate) restrictions: Restrictions,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Direct,
    Jump(Box<Target>),
    Command(String),
}

/// Resolves `target`, and checks that its jump hosts resolve too.
pub fn resolve(target: &Target, settings: &Settings) -> Result<Resolved, Problem> {
    let resolved = resolve_one(target, settings)?;
    let mut route = resolved.route.clone();
    for _ in 0..=MAX_JUMPS {
        let Route::Jump(jump) = route else {
            return Ok(resolved);
        };
        route = resolve_one(&jump, settings)?.route;
    }
    let message = format!("the jump hosts of {} form a loop", target.address);
    Err(Problem::new(message).help("give the first jump host `ProxyJump none`"))
}

fn resolve_one(target: &Target, settings: &Settings) -> Result<Resolved, Problem> {
    let home = settings.home.as_deref().unwrap_or(Path::new("/"));
    let alias = unbracketed(&target.address);
    let mut options = Options::new(alias, home);
    if let Some(user) = &target.user {
        options.set("user", user);
    }
    if let Some(port) = target.port {
        options.set("port", &port.to_string());
    }
    let named_file = options.read_args(&target.args)?;
    options.read_files(named_file.as_deref().or(settings.config_file.as_deref()))?;

    let host_name = options.host_name()?;
    let user = options.user()?;
    let port = parsed(&options, "port", "a port from 1 to 65535", port_number)?.unwrap_or(22);
    let host_key_alias = options.value("hostkeyalias")?.map(str::to_lowercase);
    let (port_text, home_text) = (port.to_string(), home.to_string_lossy());
    let tokens = [
        ('h', host_name.as_str()),
        ('n', alias),
        ('p', &port_text),
        ('r', user),
        ('d', &home_text),
        ('k', host_key_alias.as_deref().unwrap_or(alias)),
    ];
    let paths = Paths {
        options: &options,
        home,
        tokens: &tokens,
    };

    let mut keys: Vec<PathBuf> = target.keys.iter().map(|key| with_home(key, home)).collect();
    keys.extend(paths.every("identityfile")?);
    let default_keys = keys.is_empty() && options.first("identityfile").is_none();
    if default_keys {
        keys.extend(DEFAULT_KEYS.map(|name| home.join(".ssh").join(name)));
    }
    let agent = match options.value("identityagent")? {
        None | Some("SSH_AUTH_SOCK" | "$SSH_AUTH_SOCK") => settings.agent.clone(),
        Some(name) if name.starts_with('$') && !name.starts_with("${") => {
            std::env::var_os(name.trim_start_matches('$')).map(PathBuf::from)
        }
        Some(_) => paths.list("identityagent", "")?.pop(),
    };
    let known_hosts = match &target.known_hosts {
        Some(file) => vec![with_home(file, home)],
        None => paths.list(
            "userknownhostsfile",
            "~/.ssh/known_hosts ~/.ssh/known_hosts2",
        )?,
    };
    let checking = parsed(
        &options,
        "stricthostkeychecking",
        "yes or accept-new",
        host_keys,
    )?;
    let timeout = parsed(&options, "connecttimeout", "a number of seconds", duration)?;
    let flag = |keyword| parsed(&options, keyword, "yes or no", yes_or_no);
    let route = route(target, &options, &tokens, named_file.as_deref())?;
    Ok(Resolved {
        port,
        user: user.to_owned(),
        keys,
        default_keys,
        certificates: paths.every("certificatefile")?,
        identities_only: flag("identitiesonly")?.unwrap_or(false),
        agent,
        known_hosts,
        system_known_hosts: paths.list("globalknownhostsfile", SYSTEM_KNOWN_HOSTS)?,
        revoked_host_keys: paths.list("revokedhostkeys", "")?,
        hash_known_hosts: flag("hashknownhosts")?.unwrap_or(false),
        host_keys: target.host_keys.or(checking).unwrap_or(HostKeys::Strict),
        connect_timeout: timeout
            .filter(|t| !t.is_zero())
            .unwrap_or(settings.connect_timeout),
        restrictions: Restrictions::read(&options, route == Route::Direct)?,
        route,
        host_key_alias,
        host_name,
    })
}

fn parsed<T>(
    options: &Options,
    keyword: &str,
    expected: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Option<T>, Problem> {
    let read = |line: &Directive| {
        let value = parse(&line.value()?.to_lowercase());
        value.ok_or_else(|| {
            line.problem("the value is not valid")
                .help(format!("write {expected}"))
        })
    };
    options.first(keyword).map(read).transpose()
}

fn port_number(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0)
}

fn yes_or_no(text: &str) -> Option<bool> {
    match text {
        "yes" | "true" => Some(true),
        "no" | "false" => Some(false),
        _ => None,
    }
}

fn host_keys(text: &str) -> Option<HostKeys> {
    match text {
        "yes" | "true" | "ask" => Some(HostKeys::Strict),
        "accept-new" | "no" | "false" | "off" => Some(HostKeys::AcceptNew),
        _ => None,
    }
}

fn duration(text: &str) -> Option<Duration> {
    let duration = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) if text == "none" => Duration::ZERO,
        Err(_) => humantime::parse_duration(text).ok()?,
    };
    (duration.as_secs() <= u32::MAX.into()).then_some(duration)
}

fn unbracketed(address: &str) -> &str {
    let inner = address.strip_prefix('[').and_then(|a| a.strip_suffix(']'));
    inner.unwrap_or(address)
}

struct Paths<'a> {
    options: &'a Options<'a>,
    home: &'a Path,
    tokens: &'a [(char, &'a str)],
}

impl Paths<'_> {
    fn of(&self, line: &Directive) -> Result<Vec<PathBuf>, Problem> {
        if line.value()? == "none" {
            return Ok(Vec::new());
        }
        let path = |word: &String| {
            let text = expand_variables(word).and_then(|word| expand(&word, self.tokens));
            Ok(with_home(
                Path::new(&text.map_err(|why| line.problem(why))?),
                self.home,
            ))
        };
        line.words.iter().map(path).collect()
    }

    /// For options whose lines add up.
    fn every(&self, keyword: &str) -> Result<Vec<PathBuf>, Problem> {
        let mut paths = indexmap::IndexSet::new();
        for line in self.options.all().filter(|line| line.keyword == keyword) {
            paths.extend(self.of(line)?);
        }
        Ok(paths.into_iter().collect())
    }

    /// For options whose first line wins.
    fn list(&self, keyword: &str, default: &str) -> Result<Vec<PathBuf>, Problem> {
        let default = default
            .split_whitespace()
            .map(|p| with_home(Path::new(p), self.home));
        self.options
            .first(keyword)
            .map_or_else(|| Ok(default.collect()), |line| self.of(line))
    }
}

fn route(
    target: &Target,
    options: &Options,
    tokens: &[(char, &str)],
    named_file: Option<&Path>,
) -> Result<Route, Problem> {
    if let Some(jump) = &target.jump {
        return Ok(Route::Jump(jump.clone()));
    }
    let is_proxy = |line: &&Directive| matches!(&*line.keyword, "proxyjump" | "proxycommand");
    let Some(line) = options.all().find(is_proxy) else {
        return Ok(Route::Direct);
    };
    if line.raw.eq_ignore_ascii_case("none") || line.words == ["none"] {
        return Ok(Route::Direct);
    }
    if line.keyword == "proxycommand" {
        return proxy_command(line, tokens).map(Route::Command);
    }
    let hops = expand(line.value()?, tokens).map_err(|why| line.problem(why))?;
    let mut previous = None;
    for hop in hops.split(',') {
        let invalid = || line.problem(format!("`{hop}` is not [user@]host[:port]"));
        let file = named_file.map(|file| format!("-F{}", file.display()));
        previous = Some(Box::new(Target {
            jump: previous,
            // Jump hosts inherit the host key policy, but not the keys and passwords.
            known_hosts: target.known_hosts.clone(),
            host_keys: target.host_keys,
            args: file.into_iter().collect(),
            ..jump_host(hop).ok_or_else(invalid)?
        }));
    }
    Ok(previous.map_or(Route::Direct, Route::Jump))
}

/// Tokens may stand inside the user's own quotes, so a value that needs quoting is refused.
fn proxy_command(line: &Directive, tokens: &[(char, &str)]) -> Result<String, Problem> {
    let plain = |c: char| c.is_alphanumeric() || "._-:@%+/".contains(c);
    for (token, value) in tokens.iter().filter(|(token, _)| *token != 'd') {
        let used = line.raw.contains(&format!("%{token}"));
        if used && (value.starts_with('-') || !value.chars().all(plain)) {
            return Err(line.problem(format!("{value:?} is not safe to put in for %{token}")));
        }
    }
    expand(&line.raw, tokens).map_err(|why| line.problem(why))
}

fn jump_host(hop: &str) -> Option<Target> {
    let hop = hop.strip_prefix("ssh://").unwrap_or(hop);
    let (user, place) = hop
        .rsplit_once('@')
        .map_or((None, hop), |(u, p)| (Some(u), p));
    let (address, port) = match place.rsplit_once(':') {
        Some((address, port)) if !place.ends_with(']') => (address, Some(port_number(port)?)),
        _ => (place, None),
    };
    let address = unbracketed(address);
    (!address.is_empty()).then(|| Target {
        name: address.to_owned(),
        address: address.to_owned(),
        port,
        user: user.map(str::to_owned),
        ..Target::default()
    })
}
