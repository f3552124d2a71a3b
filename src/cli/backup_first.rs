//! The flags of the commands that save a backup before they begin.

use std::path::PathBuf;

use clap::Args;

use super::report::log;
use crate::base::problem::Problem;
use crate::steps::backup::automatic::Automatic;
use crate::steps::project::Project;

#[derive(Debug, Args)]
pub(crate) struct BackupFirst {
    /// Do not encrypt the backup that is saved first
    #[arg(long, conflicts_with = "no_backup")]
    plain: bool,
    /// Save no backup first
    #[arg(long)]
    no_backup: bool,
}

pub(super) fn folder(project: &Project) -> Result<PathBuf, Problem> {
    let state = log::default_folder().ok_or_else(|| {
        Problem::new("there is no home folder to keep backups in").help("set XDG_STATE_HOME")
    })?;
    Ok(state.join("backups").join(&project.cluster.name))
}

impl BackupFirst {
    pub(super) fn of(
        &self,
        project: &Project,
        command: &'static str,
    ) -> Result<Option<Automatic>, Problem> {
        let automatic = |folder| Automatic {
            command,
            folder,
            plain: self.plain,
        };
        (!self.no_backup)
            .then(|| folder(project).map(automatic))
            .transpose()
    }
}
