//! The command line. Each command group has a file; `run` is what those that change things share.

mod ad_hoc;
mod apply;
mod backup_first;
mod bundle;
mod certs;
mod diagnose;
mod drain;
mod etcd;
mod flags;
mod host_keys;
mod import;
mod init;
mod inspect;
mod interrupt;
mod inventory;
mod kubespray;
mod man;
mod node;
mod offline;
mod passwords;
mod play;
mod prompt;
mod proxy;
mod report;
mod reset;
mod run;
mod session;
mod shorthand;
mod upgrade;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::OnceLock;

use clap::{CommandFactory, Parser, Subcommand};

use self::report::timings::{self, TraceFile};
use self::report::{Format, terminal};
use self::session::Session;
use crate::base::event::{Failure, Mode};
use crate::base::problem::{Problem, Problems};

const EXAMPLES: &str = "\
Examples:
  provision init 10.0.0.11 10.0.0.12   Write a cluster.yaml and an inventory
  provision plan cluster.yaml          See what would change
  provision cluster.yaml               Build the cluster, or bring it in line
  provision kubeconfig --out my.conf   Get a kubeconfig for kubectl

Exit status:
  0  done and healthy
  1  failed, refused, interrupted or unhealthy
  2  bad usage or input; nothing was touched
  3  there are changes (plan --exit-code)";

/// Builds and runs Kubernetes clusters over SSH
#[derive(Debug, Parser)]
#[command(
    name = "provision",
    bin_name = "provision",
    version = version(),
    override_usage = "provision <FILE> [OPTIONS]      (the same as: provision apply FILE)\n       \
                      provision <COMMAND> [OPTIONS]",
    after_help = EXAMPLES,
    max_term_width = 80,
    args_override_self = true
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: flags::Global,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Make the cluster match the file
    Apply(apply::Apply),
    /// Show what apply would do, with diffs; changes nothing
    Plan(apply::Plan),
    /// Check the files and templates, with no network
    Validate(offline::Validate),
    /// Write a starter cluster.yaml and inventory, or add hosts to one
    Init(init::Init),
    /// Write a cluster.yaml from a Kubespray inventory
    #[command(subcommand)]
    Import(import::Import),
    /// Show an inventory's groups, hosts and variables
    Inventory(inventory::Inventory),
    /// Show the cluster's health and versions
    Status(inspect::Status),
    /// Prove with a real pod on each node that the cluster works
    Verify(verify::Verify),
    /// Say what is wrong, and what mends it; also with the API down
    Diagnose(diagnose::Diagnose),
    /// Move the cluster to the file's version, or list the updates
    Upgrade(upgrade::Upgrade),
    /// Print a kubeconfig: an administrator's, or a user's
    Kubeconfig(inspect::Kubeconfig),
    /// Serve the API on a local port, through SSH
    Proxy(proxy::Proxy),
    /// Check, renew or rotate certificates
    #[command(subcommand)]
    Certs(certs::Certs),
    /// Show, defragment, back up or restore etcd
    #[command(subcommand)]
    Etcd(etcd::Etcd),
    /// Add, remove, replace, reboot or patch hosts
    Node(node::Node),
    /// Remove what was installed, and only that
    Reset(reset::Reset),
    /// Gather, list or push all that a cluster needs, for an air gap
    #[command(subcommand)]
    Bundle(bundle::Bundle),
    /// Run an Ansible playbook
    Play(play::Play),
    /// Run a command or a module on hosts, and show the output
    Run(ad_hoc::Run),
    /// Print the steps of apply and their order, as DOT or Mermaid
    Graph(offline::Graph),
    /// Print the JSON Schema of cluster.yaml
    Schema(offline::Schema),
    /// Print a completion script for a shell
    Completions(offline::Completions),
    /// Print the manual page
    Man(man::Man),
}

impl Command {
    async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        match self {
            Self::Apply(command) => command.run(session).await,
            Self::Plan(command) => command.run(session).await,
            Self::Validate(command) => command.run(session),
            Self::Init(command) => command.run(session),
            Self::Import(command) => command.run(session),
            Self::Inventory(command) => command.run(session),
            Self::Status(command) => command.run(session).await,
            Self::Verify(command) => command.run(session).await,
            Self::Diagnose(command) => command.run(session).await,
            Self::Upgrade(command) => command.run(session).await,
            Self::Kubeconfig(command) => command.run(session).await,
            Self::Proxy(command) => command.run(session).await,
            Self::Certs(command) => command.run(session).await,
            Self::Etcd(command) => command.run(session).await,
            Self::Node(command) => command.run(session).await,
            Self::Reset(command) => command.run(session).await,
            Self::Bundle(command) => command.run(session).await,
            Self::Play(command) => command.run(session).await,
            Self::Run(command) => command.run(session).await,
            Self::Graph(command) => command.run(session),
            Self::Schema(command) => command.run(session),
            Self::Completions(command) => command.run(session),
            Self::Man(command) => command.run(session),
        }
    }
}

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    BadInput = 2,
    Changes = 3,
}

impl Exit {
    fn of(succeeded: bool) -> Self {
        if succeeded { Self::Done } else { Self::Failed }
    }
}

/// What ends a command before it has a report of its own.
#[derive(Debug)]
enum Error {
    Input(Problems),
    Failed(Failure),
}

impl From<Problems> for Error {
    fn from(problems: Problems) -> Self {
        Self::Input(problems)
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Input(problem.into())
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

static VERSION: OnceLock<String> = OnceLock::new();

/// Only the binary knows its commit, so that a new one does not rebuild the library.
pub fn set_commit(commit: &str) {
    VERSION.get_or_init(|| format!("{} ({commit})", env!("CARGO_PKG_VERSION")));
}

fn version() -> &'static str {
    VERSION.get_or_init(|| env!("CARGO_PKG_VERSION").to_owned())
}

pub fn main() -> ExitCode {
    let arguments = shorthand::expand(&Cli::command(), std::env::args_os().collect());
    let exit = match Cli::try_parse_from(&arguments) {
        Ok(cli) => timed(&cli.command, &mut Session::new(cli.global)),
        Err(error) => usage(&error, &arguments),
    };
    terminal::restore();
    ExitCode::from(exit as u8)
}

/// Runs the command, and then gives the timings and the trace, however it has ended.
fn timed(command: &Command, session: &mut Session) -> Exit {
    let trace = session.global.trace.as_deref().map(TraceFile::create);
    let trace = match trace.transpose() {
        Ok(trace) => trace,
        Err(problem) => return session.fail(problem.into()),
    };
    if session.global.timings {
        timings::ask_for();
    }
    let exit = execute(command, session).unwrap_or_else(|error| session.fail(error));
    timings::show(session.global.output);
    if let Some(Err(problem)) = trace.map(TraceFile::write) {
        // As text, since in JSON the summary has been the last line.
        session.global.output = Format::Text;
        session.warn(&[problem]);
    }
    exit
}

fn execute(command: &Command, session: &mut Session) -> Result<Exit, Error> {
    // Each host takes a socket, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    // Unoptimised, a step's nested futures outgrow the usual 2 MiB. Unused pages cost nothing.
    const STACK_BYTES: usize = 64 << 20;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()
        .map_err(|error| failure!("cannot start worker threads: {error}"))?;
    let result = runtime.block_on(command.run(session));
    // Dropping the runtime would wait for whatever an interrupted run left blocked.
    runtime.shutdown_background();
    result
}

/// Help, the version, or a usage error. A script that asked for JSON still gets its summary.
fn usage(error: &clap::Error, arguments: &[OsString]) -> Exit {
    if !error.use_stderr() {
        let _ = error.print();
        return Exit::Done;
    }
    let wants_json = arguments.iter().any(|word| word == "--output=json")
        || arguments
            .windows(2)
            .any(|pair| pair == ["--output", "json"]);
    if !wants_json {
        let _ = error.print();
        return Exit::BadInput;
    }
    let mut session = Session::new(flags::Global {
        output: Format::Json,
        ..Default::default()
    });
    if arguments.get(1).is_some_and(|word| word == "plan") {
        session.mode = Mode::Plan;
    }
    let text = error.render().to_string();
    session.fail(Problem::new(text.trim_start_matches("error: ").trim_end()).into())
}
