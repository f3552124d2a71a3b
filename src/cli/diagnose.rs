//! `diagnose`.

use std::path::PathBuf;

use clap::{Args, ValueHint};

use super::flags::{Login, Source};
use super::inspect::successor;
use super::session::Session;
use super::{Error, Exit};
use crate::commands::diagnose;

#[derive(Debug, Args)]
#[command(after_help = "\
It changes nothing, takes no lock, and works with the API down. The exit status
is 0 if it looked at everything and found no error, and 1 if not.

Examples:
  provision diagnose cluster.yaml
  provision diagnose --out support.tar.gz
  provision diagnose --output json")]
pub(crate) struct Diagnose {
    #[command(flatten)]
    source: Source,
    /// Also write logs, settings and objects to this .tar.gz, with secrets masked
    #[arg(long, value_name = "PATH", value_hint = ValueHint::FilePath)]
    out: Option<PathBuf>,
    #[command(flatten)]
    login: Login,
}

impl Diagnose {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        session.installs_nothing = true;
        let project = session.load_for_hosts(&self.source, &self.login).await?;
        // A failure of this command is not to recommend it.
        session.project = None;
        let file = self.out.as_deref().map(successor).transpose()?;
        let observing = Box::pin(diagnose::observe(&project, file.is_some()));
        let (mut diagnosis, contents) = session.interrupts.unless_interrupted(observing).await?;
        let mut failure = None;
        if let Some((path, mut file)) = self.out.as_ref().zip(file) {
            let shown = path.display().to_string();
            let written = contents.write(&project.cluster, &diagnosis, &mut file);
            match written.and_then(|()| file.persist(path).map_err(|failed| failed.error)) {
                Ok(_) => diagnosis.archive = Some(shown),
                Err(error) => failure = Some(failure!("cannot write {shown}: {error}")),
            }
        }
        session.print_result("diagnosis", &diagnosis)?;
        match failure {
            Some(failure) => Err(failure.into()),
            None => Ok(Exit::of(diagnosis.healthy)),
        }
    }
}
