//! From what the operator names, a path or a place in S3, to a verified backup.

use std::collections::{BTreeMap, BTreeSet};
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

/// A cluster that was built anew is another, and its empty backups must not hide the lost one's.
/// The names are `snapshot-TIME-HOST-CLUSTER.tar.age`.
fn newest_of_each_cluster(keys: &[String]) -> Vec<&str> {
    let sorted = BTreeSet::from_iter(keys.iter().map(String::as_str));
    let newest = BTreeMap::from_iter(sorted.into_iter().map(|key| (key.rsplit('-').next(), key)));
    newest.into_values().collect()
}

impl Found {
    fn local(path: &Path) -> Self {
        Self {
            name: path.display().to_string(),
            path: path.to_owned(),
            _folder: None,
        }
    }

    async fn download(project: &Project, bucket: &Bucket, key: &str) -> Result<Self, Failure> {
        let folder = tempfile::tempdir()
            .map_err(|error| failure!("cannot create a temporary folder: {error}"))?;
        let path = folder.path().join("backup");
        bucket.get(project.downloads(), key, &path).await?;
        Ok(Self {
            name: bucket.url(key),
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
        if key.ends_with(".age") {
            return Self::download(project, &bucket, key).await;
        }
        let start = format!("{}/snapshot-", key.trim_matches('/'));
        let keys = bucket.list(project.downloads(), &start).await?;
        match &newest_of_each_cluster(&keys)[..] {
            [key] => Self::download(project, &bucket, key).await,
            [] => Err(failure!("there is no backup {}*", bucket.url(&start))
                .with_help("check the bucket and the prefix")),
            several => Err(
                failure!("{} holds backups of several clusters", from.display())
                    .with_output(
                        Vec::from_iter(several.iter().map(|key| bucket.url(key))).join("\n"),
                    )
                    .with_help("these are the newest of each: name one with --from"),
            ),
        }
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
                return Self::download(project, bucket, &key).await;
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

#[cfg(test)]
mod tests {
    #[test]
    fn a_rebuilt_cluster_hides_no_backup_of_the_lost_one() {
        let key = |name| format!("a-b/snapshot-{name}.tar.age");
        let keys = ["2-h1-lost", "3-h1-new", "1-h2-lost"].map(key);
        let newest = super::newest_of_each_cluster(&keys);
        assert_eq!(newest, ["2-h1-lost", "3-h1-new"].map(key));
    }
}
