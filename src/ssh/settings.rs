//! What the caller says about a run and about each host.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use crate::base::secret::Secret;

/// One host. Whatever is `None` comes from `args`, then `~/.ssh/config`, then ssh's default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub name: String,
    /// What one would type after `ssh`: an address, a DNS name or a `Host` alias.
    pub address: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    pub keys: Vec<PathBuf>,
    pub password: Option<Secret>,
    pub become_password: Option<Secret>,
    /// The binary to use as sudo, and more flags for it. Empty means `sudo`.
    pub sudo: Vec<String>,
    pub known_hosts: Option<PathBuf>,
    pub host_keys: Option<HostKeys>,
    pub jump: Option<Box<Target>>,
    /// Arguments as for `ssh`, one word each.
    pub args: Vec<String>,
}

/// What to do with a host whose key is not known. A changed key is always refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostKeys {
    Strict,
    AcceptNew,
}

/// Whom a script runs as.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum User {
    Login,
    Root,
    Named(String),
}

/// Asks the operator for a hidden answer. It may block, and is never called twice at once.
#[derive(Clone)]
pub struct Prompt(Arc<Ask>);

type Ask = dyn Fn(&str) -> io::Result<String> + Send + Sync;

impl Prompt {
    pub fn new(ask: impl Fn(&str) -> io::Result<String> + Send + Sync + 'static) -> Self {
        Self(Arc::new(ask))
    }

    pub(crate) fn ask(&self, question: &str) -> io::Result<String> {
        (self.0)(question)
    }
}

impl fmt::Debug for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Prompt")
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// Read instead of the user's and the system's file, like `ssh -F`.
    pub config_file: Option<PathBuf>,
    /// For reaching a host and exchanging keys, where `ConnectTimeout` says nothing.
    pub connect_timeout: Duration,
    /// How long a host may be silent before its connection counts as lost.
    pub silence_timeout: Duration,
    /// How long a stream's script may take none of its input.
    pub stall_timeout: Duration,
    /// What `~` means. Default: `$HOME`.
    pub home: Option<PathBuf>,
    /// The agent's socket. Default: `$SSH_AUTH_SOCK`.
    pub agent: Option<PathBuf>,
    pub prompt: Prompt,
}

impl Default for Settings {
    fn default() -> Self {
        let agent = std::env::var_os("SSH_AUTH_SOCK").filter(|path| !path.is_empty());
        Self {
            config_file: None,
            connect_timeout: Duration::from_secs(10),
            silence_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(300),
            home: std::env::home_dir(),
            agent: agent.map(PathBuf::from),
            // Asks on the controlling terminal, and fails where there is none.
            prompt: Prompt::new(|question| rpassword::prompt_password(question)),
        }
    }
}
