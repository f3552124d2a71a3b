//! `status` and `kubeconfig`: they ask the hosts, and change nothing.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueHint};
use serde_json::json;
use tempfile::NamedTempFile;

use super::flags::{Login, Source};
use super::session::Session;
use super::{Error, Exit};
use crate::base::problem::Problem;
use crate::base::x509::Profile;
use crate::commands::{kubeconfig, status};
use crate::steps::project::Project;
use crate::steps::state::ClusterState;

#[derive(Debug, Args)]
#[command(after_help = "\
The exit status is 0 if the cluster is healthy, and 1 if not.

Examples:
  provision status cluster.yaml
  provision status --output json")]
pub(crate) struct Status {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    login: Login,
}

impl Status {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.installs_nothing = true;
        session.needs_no_vault = true;
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        let status = status::observe(&project);
        let status = session.interrupts.unless_interrupted(status).await?;
        session.print_result("status", &status)?;
        Ok(Exit::of(status.healthy))
    }
}

#[derive(Debug, Args)]
#[command(after_help = "\
The output holds a key: keep it private. It is an administrator's, in your name,
unless --user names somebody. The SSH login is -u.

Examples:
  provision kubeconfig --out admin.conf
  provision kubeconfig --server https://api.example.org:6443
  provision kubeconfig --user alice --group developers --ttl 8h")]
#[command(mut_arg("user", |login| login.long(None)))]
pub(crate) struct Kubeconfig {
    #[command(flatten)]
    source: Source,
    /// The API address to put in the kubeconfig
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    #[command(flatten)]
    flags: KubeconfigFlags,
    #[command(flatten)]
    login: Login,
}

/// Whom a kubeconfig is for, and where it goes.
#[derive(Debug, Args)]
#[group(skip)]
pub(super) struct KubeconfigFlags {
    /// Write the kubeconfig to this file, with mode 0600
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
    /// Issue it for this Kubernetes user
    #[arg(long = "user", value_name = "NAME", value_parser = name)]
    subject: Option<String>,
    /// The user's group
    #[arg(long, value_name = "NAME", value_parser = name, requires = "subject")]
    group: Vec<String>,
    /// How long it is valid; for a user, 8h by default
    #[arg(long, value_name = "TIME", value_parser = ttl)]
    ttl: Option<Duration>,
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.trim().is_empty() || text.contains(char::is_control) {
        true => Err("it is empty, or is not one line"),
        false => Ok(text.to_owned()),
    }
}

fn ttl(text: &str) -> Result<Duration, &'static str> {
    const DECADE: Duration = Duration::from_secs(3653 * 24 * 3600);
    let time = humantime::parse_duration(text).ok();
    time.filter(|time| (Duration::from_secs(1)..=DECADE).contains(time))
        .ok_or("write a time from 1s to 10y, such as 30m or 8h")
}

/// A file of mode 0600 that is to take the place of `path`. Whoever has an older one open, or may
/// read it, sees nothing of the new.
pub(super) fn successor(path: &Path) -> Result<NamedTempFile, Problem> {
    let unwritable = |why: String| {
        problem!("cannot write {}: {why}", path.display())
            .help("give --out a file in a folder that exists and is yours")
    };
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(unwritable("it is not a regular file".to_owned()));
    }
    let file = Path::new(".").join(path);
    let folder = file.parent().unwrap_or(Path::new("."));
    NamedTempFile::new_in(folder).map_err(|error| unwritable(error.kind().to_string()))
}

impl Kubeconfig {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let (source, server) = (&self.source, self.server.clone());
        (self.flags)
            .issue(session, source, &self.login, server)
            .await?;
        Ok(Exit::Done)
    }
}

impl KubeconfigFlags {
    /// Prints or writes the kubeconfig, and gives the cluster that it is for.
    pub(super) async fn issue(
        &self,
        session: &mut Session,
        source: &Source,
        login: &Login,
        server: Option<String>,
    ) -> Result<(Arc<Project>, ClusterState), Error> {
        if self.group.len() > 1 {
            let problem = Problem::new("--group can be given only once");
            return Err(problem
                .help("bind the other roles to the user's name")
                .into());
        }
        session.installs_nothing = true;
        let project = session.load_for_hosts(source, login).await?;
        let file = self.out.as_deref().map(successor).transpose()?;
        let group = self.group.first().map(String::as_str);
        let user = (self.subject.as_ref()).map(|name| Profile::client(name, group));
        let observing = kubeconfig::observe(&project);
        let state = session.interrupts.unless_interrupted(observing).await??;
        let issuing = kubeconfig::issue(&project, &state, server, user, self.ttl);
        let text = session.interrupts.unless_interrupted(issuing).await??;
        let Some((path, mut file)) = self.out.as_ref().zip(file) else {
            session.print_document("kubeconfig", &text)?;
            return Ok((project, state));
        };
        let shown = path.display().to_string();
        let written = file.write_all(text.as_bytes());
        let kept = written.and_then(|()| file.persist(path).map_err(|failed| failed.error));
        kept.map_err(|error| failure!("cannot write {shown}: {error}"))?;
        let fields = json!({"path": shown});
        session.print("kubeconfig", &format!("Wrote {shown}."), fields)?;
        Ok((project, state))
    }
}
