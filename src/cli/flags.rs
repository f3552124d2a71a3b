//! Flags that several commands share. Those that Ansible has mean what they mean there.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, ValueHint};

use super::report::Format;
use crate::ansible::role::Tags;

pub(crate) const DEFAULT_FILE: &str = "cluster.yaml";

/// Far beyond any real wait, and far short of overflowing a deadline.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Debug, Default, Args)]
#[command(next_help_heading = "General options", next_display_order = 900)]
pub(crate) struct Global {
    /// Do not ask before changing anything
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Show every task; -vv and -vvv add logs
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// text, or json for JSON Lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    #[arg(hide_possible_values = true)]
    pub output: Format,
    /// Log here, not under $XDG_STATE_HOME/provision
    #[arg(long, global = true, value_name = "PATH")]
    pub log_file: Option<PathBuf>,
    /// Show where the time went
    #[arg(long, global = true)]
    pub timings: bool,
    /// Write a timeline that Perfetto opens
    #[arg(long, global = true, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

/// The cluster's files, and what overrides them.
#[derive(Clone, Debug, Args)]
pub(crate) struct Source {
    /// The cluster's description
    #[arg(default_value = DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    #[command(flatten)]
    pub hosts: HostFlags,
}

/// The inventory, its variables and how its hosts are reached.
#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub(crate) struct HostFlags {
    /// Use this inventory, not the file's; repeatable
    #[arg(short, long, alias = "inventory-file", value_name = "PATH")]
    pub inventory: Vec<PathBuf>,
    /// Set variables: KEY=VALUE, JSON or @FILE
    #[arg(short, long, value_name = "VARS")]
    pub extra_vars: Vec<String>,
    /// Log in as this user
    #[arg(short, long, help_heading = "Connection")]
    pub user: Option<String>,
    /// Log in with this key
    #[arg(
        long,
        alias = "key-file",
        value_name = "PATH",
        help_heading = "Connection"
    )]
    pub private_key: Option<PathBuf>,
    /// Options as for ssh, such as '-J gateway'
    #[arg(
        long,
        value_name = "ARGS",
        allow_hyphen_values = true,
        help_heading = "Connection"
    )]
    pub ssh_common_args: Option<String>,
    #[arg(long, value_name = "ARGS", allow_hyphen_values = true, hide = true)]
    pub ssh_extra_args: Option<String>,
    /// The limit for reaching a host
    #[arg(short = 'T', long, value_name = "TIME", value_parser = timeout, help_heading = "Connection")]
    pub connect_timeout: Option<Duration>,
    #[command(flatten)]
    pub vault: Vault,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub(crate) struct Vault {
    /// Read a password from this file or executable
    #[arg(
        long,
        alias = "vault-pass-file",
        value_name = "PATH",
        help_heading = "Vault"
    )]
    pub vault_password_file: Vec<String>,
    /// Ask for the password
    #[arg(
        short = 'J',
        long,
        alias = "ask-vault-password",
        help_heading = "Vault"
    )]
    pub ask_vault_pass: bool,
    /// LABEL@PATH or LABEL@prompt; repeatable
    #[arg(long, value_name = "ID", help_heading = "Vault")]
    pub vault_id: Vec<String>,
}

/// For commands that log in to hosts.
#[derive(Debug, Args)]
pub(crate) struct Login {
    /// Ask for the SSH password
    #[arg(short = 'k', long, help_heading = "Connection")]
    pub ask_pass: bool,
    /// Ask for the sudo password
    #[arg(short = 'K', long, help_heading = "Connection")]
    pub ask_become_pass: bool,
    /// Read the SSH password from this file
    #[arg(
        long,
        alias = "conn-pass-file",
        value_name = "PATH",
        help_heading = "Connection"
    )]
    pub connection_password_file: Option<PathBuf>,
    /// Read the sudo password from this file
    #[arg(
        long,
        alias = "become-pass-file",
        value_name = "PATH",
        help_heading = "Connection"
    )]
    pub become_password_file: Option<PathBuf>,
    /// Run your own roles as root, like the built-in ones
    #[arg(short = 'b', long = "become", help_heading = "Connection")]
    pub escalate: bool,
}

/// Which tasks of your roles and playbooks run.
#[derive(Debug, Args)]
pub(crate) struct TagFlags {
    /// Run only your tasks with these tags
    #[arg(short, long, value_name = "TAGS")]
    tags: Vec<String>,
    /// Leave out your tasks with these tags
    #[arg(long, value_name = "TAGS")]
    skip_tags: Vec<String>,
}

impl TagFlags {
    pub(crate) fn selected(&self) -> Tags {
        Tags::new(&self.tags, &self.skip_tags)
    }
}

/// For commands that run a graph.
#[derive(Debug, Args)]
pub(crate) struct Running {
    /// Show every diff, also of your own files and objects
    #[arg(short = 'D', long)]
    pub diff: bool,
    /// How many hosts to work on at once [default: 100]
    #[arg(short, long, value_name = "N", value_parser = forks)]
    pub forks: Option<usize>,
    /// The limit of each wait for health
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = timeout)]
    pub timeout: Duration,
}

pub(crate) fn forks(text: &str) -> Result<usize, &'static str> {
    let forks = text.parse().ok().filter(|forks| *forks > 0);
    forks.ok_or("give a whole number, 1 or more")
}

pub(crate) fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().map(Duration::from_secs);
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .filter(|time| !time.is_zero() && *time <= LONGEST_TIMEOUT)
        .ok_or("give a time such as 90s or 10m, above zero and up to 7d")
}
