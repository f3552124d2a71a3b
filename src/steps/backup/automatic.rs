//! The backup that a command saves before it changes what cannot be changed back.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::take::{NO_MEMBER, Recipients, save};
use crate::base::event::{Change, Failure, Outcome};
use crate::base::graph::Step;
use crate::steps::run::Run;

/// Of each command and cluster.
const KEPT: usize = 5;
const TASK: &str = "save a backup";

#[derive(Clone, Debug)]
pub(crate) struct Automatic {
    /// The command, as the file's name has it.
    pub command: &'static str,
    /// This cluster's, on the operator's machine.
    pub folder: PathBuf,
    pub plain: bool,
}

pub(crate) fn start_of_name(command: &str) -> String {
    format!("before-{command}-")
}

/// The backups that `command` has saved in `folder`, oldest first.
pub(crate) fn saved(folder: &Path, command: &str) -> Vec<PathBuf> {
    let start = start_of_name(command);
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&start));
    let mut paths = Vec::from_iter(ours.map(|entry| entry.path()));
    paths.sort();
    paths
}

impl Automatic {
    /// Fails unless the backup is saved, or etcd is down: the command may be what brings it back.
    pub(crate) async fn demand(&self, run: &Arc<Run>, step: &Step) -> Result<(), Failure> {
        match Box::pin(self.take(run, step)).await {
            Err(failure) if failure.message == NO_MEMBER => {
                step.warn(format!("no backup is saved first: {failure}"));
                Ok(())
            }
            other => other.map_err(|mut failure| {
                let first = failure.help.take().map(|help| format!("{help}; "));
                let help = first.unwrap_or_default() + "--no-backup goes on without one";
                failure.with_help(help).in_task(TASK)
            }),
        }
    }

    /// For a recovery, which nothing that is wrong with the cluster may hold up.
    pub(crate) async fn attempt(&self, run: &Arc<Run>, step: &Step) {
        if let Err(why) = Box::pin(self.take(run, step)).await {
            step.warn(format!(
                "no backup of the present data is saved first: {why}"
            ));
        }
    }

    async fn take(&self, run: &Arc<Run>, step: &Step) -> Result<(), Failure> {
        let (project, folder) = (&run.project, &self.folder);
        let recipients = Recipients::choose(&project.cluster, &[], self.plain)?;
        let (ending, opens) = match self.plain {
            true => ("tar", "which is NOT encrypted".to_owned()),
            false => (
                "tar.age",
                format!("which opens with {}", recipients.names.join(" or ")),
            ),
        };
        let time = match run.is_plan() {
            true => "TIME".to_owned(),
            false => humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        };
        let name = format!(
            "{}{}.{ending}",
            start_of_name(self.command),
            time.replace([':', '-'], "")
        );
        let path = folder.join(&name);
        let mut changes = vec![Change::new(format!("save {}, {opens}", path.display()))];
        if !run.is_plan() {
            step.progress(TASK);
            (DirBuilder::new().recursive(true).mode(0o700).create(folder))
                .map_err(|error| failure!("cannot create {}: {error}", folder.display()))?;
            let target = run.is_upgrade().then(|| project.release()).transpose()?;
            let target = target.map(|release| release.version.to_string());
            save(
                project,
                recipients.destination(&path, false)?,
                &recipients,
                target,
            )
            .await?;
            step.message(format!("saved {}, {opens}", path.display()));
            for old in saved(folder, self.command).iter().rev().skip(KEPT) {
                let _ = fs::remove_file(old);
            }
        }
        // This machine may be a CI runner that is about to go.
        if let Some(bucket) = project
            .cluster
            .etcd
            .backup
            .s3
            .as_ref()
            .filter(|_| !self.plain)
        {
            let key = format!("{}/{name}", bucket.prefix);
            match run
                .unless_plan(bucket.put(project.downloads(), &key, &path))
                .await
            {
                Ok(()) => changes.push(Change::new(format!("copy it to {}", bucket.url(&key)))),
                Err(why) => step.warn(format!("the backup is only on this machine: {why}")),
            }
        }
        step.task(TASK, Outcome::of(changes));
        Ok(())
    }
}
