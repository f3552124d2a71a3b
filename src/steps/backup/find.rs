//! From what the operator names, a path or a place in S3, to a verified backup.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::automatic;
use crate::artifacts::download::Bucket;
use crate::base::event::Failure;
use crate::base::problem::Problem;
use crate::cluster::backup::{Backup, Source};
use crate::steps::project::Project;

/// A backup's file on this machine.
pub(crate) struct Found {
    name: String,
    path: PathBuf,
    /// Holds a download until this is dropped.
    _folder: Option<TempDir>,
}

impl Found {
    fn local(path: &Path) -> Self {
        Self {
            name: path.display().to_string(),
            path: path.to_owned(),
            _folder: None,
        }
    }

    /// The object `key`; or if that is a folder, its newest object whose name has this `start`.
    async fn download(
        project: &Project,
        bucket: &Bucket,
        key: &str,
        start: &str,
    ) -> Result<Self, Failure> {
        let (downloads, key) = (project.downloads(), key.trim_matches('/'));
        let start = format!("{key}/{start}");
        let start = start.trim_start_matches('/');
        // Each name goes on with its time.
        let newest = match key.ends_with(".age") {
            true => Some(key.to_owned()),
            false => bucket.list(downloads, start).await?.into_iter().max(),
        };
        let key = newest.ok_or_else(|| {
            failure!("there is no backup {}*", bucket.url(start))
                .with_help("check the bucket and the prefix")
        })?;
        let folder = tempfile::tempdir()
            .map_err(|error| failure!("cannot create a temporary folder: {error}"))?;
        let path = folder.path().join("backup");
        bucket.get(downloads, &key, &path).await?;
        Ok(Self {
            name: bucket.url(&key),
            path,
            _folder: Some(folder),
        })
    }

    pub(crate) async fn named(project: &Project, from: &Path) -> Result<Self, Failure> {
        let Some(place) = from.to_str().and_then(|text| text.strip_prefix("s3://")) else {
            return Ok(Self::local(from));
        };
        let settings = project.cluster.etcd.backup.s3.clone().ok_or_else(|| {
            Failure::new("the file names no S3 server")
                .at(&project.cluster.location("etcd.backup.s3"))
                .with_help("set etcd.backup.s3, for its endpoint and credentials")
        })?;
        let (name, key) = place.split_once('/').unwrap_or((place, ""));
        let key = if key.is_empty() {
            &settings.prefix
        } else {
            key
        };
        let bucket = Bucket {
            name: name.to_owned(),
            ..settings.clone()
        };
        Self::download(project, &bucket, key, "snapshot-").await
    }

    /// The newest that an upgrade has saved, in `folder` or in S3.
    pub(crate) async fn before_upgrade(project: &Project, folder: &Path) -> Result<Self, Failure> {
        let local = automatic::saved(folder, "upgrade").pop();
        if let Some(bucket) = &project.cluster.etcd.backup.s3 {
            let start = format!("{}/{}", bucket.prefix, automatic::start_of_name("upgrade"));
            // Another operator may have upgraded since this one did.
            let newest = bucket
                .list(project.downloads(), &start)
                .await?
                .into_iter()
                .max();
            let local = local.as_deref().and_then(Path::file_name);
            if let Some(key) = newest.filter(|key| Path::new(key).file_name() > local) {
                return Self::download(project, bucket, &key, "").await;
            }
        }
        local.as_deref().map(Self::local).ok_or_else(|| {
            failure!(
                "{} holds no backup from before an upgrade",
                folder.display()
            )
            .with_help("name one with --from")
        })
    }

    /// Without an `identity`, the operator's SSH keys are tried.
    pub(crate) async fn verify(
        &self,
        project: &Project,
        identity: Option<&PathBuf>,
    ) -> Result<Backup, Problem> {
        let identities = match identity {
            Some(file) => vec![file.clone()],
            None => Vec::from_iter(
                project
                    .cluster
                    .age_ssh_keys()
                    .into_iter()
                    .map(|(file, _)| file),
            ),
        };
        Backup::verify(Source::new(&self.name, &self.path, &identities)?).await
    }
}
