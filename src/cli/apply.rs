//! `apply` and `plan`.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::Path;

use clap::Args;

use super::drain::DrainFlags;
use super::flags::{DEFAULT_FILE, Login, Running, Source, TagFlags};
use super::run::Job;
use super::session::Session;
use super::{Error, Exit};
use crate::base::event::Mode;
use crate::base::problem::Problems;
use crate::commands::apply;

#[derive(Debug, Args)]
#[command(after_help = "\
On a terminal, apply shows its plan and asks first. Ctrl-C lets running steps
finish, and the same command resumes.

Examples:
  provision cluster.yaml                Build the cluster, or bring it in line
  provision apply -u ops -K             Log in as ops; ask for sudo's password
  provision apply -l worker3 -D         Change one host, and show the diffs
  provision apply --yes --output json   In a script: the last line is a summary")]
pub(crate) struct Apply {
    #[command(flatten)]
    shared: Shared,
    /// Only show the plan
    #[arg(short = 'C', long)]
    check: bool,
    /// With --check: exit with 3 if there are changes
    #[arg(long, requires = "check")]
    exit_code: bool,
}

#[derive(Debug, Args)]
#[command(after_help = "\
A change is marked ~, and what cannot be known before apply is marked ?.

Examples:
  provision plan cluster.yaml   See what would change
  provision plan -l etcd        See it for one group
  provision plan --exit-code    Check for drift: 0 for none, 3 for some")]
pub(crate) struct Plan {
    #[command(flatten)]
    shared: Shared,
    /// Exit with 3 if there are changes
    #[arg(long)]
    exit_code: bool,
    /// Has no effect. Accepted so that `apply -C` can be edited into `plan -C`.
    #[arg(short = 'C', long = "check", hide = true)]
    _check: bool,
}

#[derive(Debug, Args)]
struct Shared {
    #[command(flatten)]
    source: Source,
    /// Change only the hosts that match
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
    #[command(flatten)]
    tags: TagFlags,
    #[command(flatten)]
    drain: DrainFlags,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    login: Login,
}

impl Apply {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let mode = if self.check { Mode::Plan } else { Mode::Apply };
        self.shared.run(session, mode, self.exit_code).await
    }
}

impl Plan {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        self.shared.run(session, Mode::Plan, self.exit_code).await
    }
}

impl Shared {
    async fn run(&self, session: &mut Session, mode: Mode, exit_code: bool) -> Result<Exit, Error> {
        session.mode = mode;
        session.tags = self.tags.selected();
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let build = |options| {
            let mut problems = Problems::default();
            problems.take(project.check_release());
            let drain = self.drain.policy(&self.running);
            let graph = problems.take(apply::graph(&project, options, drain));
            graph.filter(|_| problems.is_empty()).ok_or(problems)
        };
        let job = Job {
            limit: self.limit.clone(),
            advice: Some(format!(
                "To use the cluster:\n  (umask 077; {} > admin.conf)\n  \
                 kubectl --kubeconfig admin.conf get nodes",
                self.kubeconfig_command()
            )),
            ..Job::new(&self.running, &build)
        };
        match mode {
            Mode::Plan => job.plan(session, exit_code).await,
            Mode::Apply => job.apply(session).await,
        }
    }

    /// With the flags that it takes to reach the hosts, except -e, which may hold passwords.
    fn kubeconfig_command(&self) -> String {
        let (file, hosts, login) = (&self.source.file, &self.source.hosts, &self.login);
        let mut words: Vec<Cow<str>> = vec!["provision".into(), "kubeconfig".into()];
        words.extend((file != Path::new(DEFAULT_FILE)).then(|| file.to_string_lossy()));
        let (vault, password_file) = (&hosts.vault, &login.connection_password_file);
        for (flag, values) in [
            ("-i", texts(&hosts.inventory)),
            ("-u", texts(&hosts.user)),
            ("--private-key", texts(&hosts.private_key)),
            ("--connection-password-file", texts(password_file)),
            ("--become-password-file", texts(&login.become_password_file)),
            ("--ssh-common-args", texts(&hosts.ssh_common_args)),
            ("--ssh-extra-args", texts(&hosts.ssh_extra_args)),
            ("--vault-password-file", texts(&vault.vault_password_file)),
            ("--vault-id", texts(&vault.vault_id)),
        ] {
            words.extend(values.into_iter().flat_map(|value| [flag.into(), value]));
        }
        words.extend(vault.ask_vault_pass.then_some("--ask-vault-pass".into()));
        words.extend(login.ask_pass.then_some("-k".into()));
        words.extend(login.ask_become_pass.then_some("-K".into()));
        // Only a NUL cannot be quoted, and no argument can hold one.
        shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
    }
}

fn texts<'a, T: AsRef<OsStr> + 'a>(values: impl IntoIterator<Item = &'a T>) -> Vec<Cow<'a, str>> {
    Vec::from_iter(values.into_iter().map(|v| v.as_ref().to_string_lossy()))
}
