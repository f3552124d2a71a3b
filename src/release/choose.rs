//! Which release a version in `cluster.yaml` means, and the lock file that keeps it so.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use semver::Version;

use super::Release;
use super::fields::{FORMAT, Fields, version};
use crate::problem::{Location, Problem, Problems};
use crate::yaml;

/// Without a patch: the one pinned in `lock_file` for this minor, else the newest.
/// Without a build: upstream's own release, else a vendor's build of it.
pub fn choose<'a>(
    available: &'a [Release],
    major: u64,
    minor: u64,
    patch: Option<u64>,
    build: Option<&str>,
    lock_file: &Path,
) -> Result<&'a Release, Problem> {
    let fits = |version: &Version| {
        (version.major, version.minor) == (major, minor)
            && patch.is_none_or(|patch| patch == version.patch)
            && build.is_none_or(|build| build == version.build.as_str())
            && version.pre.is_empty()
    };
    if patch.is_none()
        && let Some((pinned, at)) = read_lock(lock_file)?.filter(|(pinned, _)| fits(pinned))
    {
        let found = available.iter().find(|release| release.version == pinned);
        return found.ok_or_else(|| {
            let message =
                format!("Kubernetes {major}.{minor} is pinned to {pinned}, which is not available");
            let help =
                "add that release to the bundle, or give a full version in the cluster's file";
            Problem::at(&at, message).help(format!("{help}; {}", offer(available)))
        });
    }
    let fitting = available.iter().filter(|release| fits(&release.version));
    fitting
        .max_by_key(|release| {
            (
                release.version.patch,
                release.version.build.is_empty(),
                &release.version,
            )
        })
        .ok_or_else(|| {
            let patch = patch.map(|patch| format!(".{patch}")).unwrap_or_default();
            let build = build.map(|build| format!("+{build}")).unwrap_or_default();
            Problem::new(format!(
                "there is no release of Kubernetes {major}.{minor}{patch}{build}"
            ))
            .help(offer(available))
        })
}

/// Records `release` in `lock_file`, and says whether that changed it.
pub fn pin(lock_file: &Path, release: &Release) -> io::Result<bool> {
    // What cannot be read may be a newer provision's, or a merge conflict: not ours to overwrite.
    let pinned = read_lock(lock_file).map_err(|problem| io::Error::other(problem.to_string()))?;
    if pinned.is_some_and(|(pinned, _)| pinned == release.version) {
        return Ok(false);
    }
    let text = format!(
        "# Written by provision. Commit it, so that everyone installs the same patch release.\n\
         format: {FORMAT}\nkubernetes: {}\n",
        release.version
    );
    let new = lock_file.with_added_extension(format!("{}.new", std::process::id()));
    let written = fs::File::create(&new).and_then(|mut file| {
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&new, lock_file)
    });
    if written.is_err() {
        let _ = fs::remove_file(&new);
    }
    written.map(|()| true)
}

fn read_lock(file: &Path) -> Result<Option<(Version, Location)>, Problem> {
    if matches!(file.try_exists(), Ok(false)) {
        return Ok(None);
    }
    let mut problems = Problems::default();
    let pinned = problems.take(yaml::load(file)).and_then(|root| {
        let fields = Fields::document(
            &root,
            "the lock file",
            &["format", "kubernetes"],
            &mut problems,
        )?;
        let read = |node: &yaml::Node| Some((version(node.as_text()?)?, node.location.clone()));
        fields.get(
            "kubernetes",
            "a version such as 1.34.3",
            read,
            &mut problems,
        )
    });
    let Some(problem) = problems.0.into_iter().next() else {
        return Ok(pinned);
    };
    let remove = "remove the file to pin the newest patch afresh";
    let help = match &problem.help {
        Some(help) => format!("{help}; or {remove}"),
        None => remove.to_owned(),
    };
    Err(problem.help(help))
}

fn offer(available: &[Release]) -> String {
    let versions: Vec<String> = available.iter().map(|r| r.version.to_string()).collect();
    if versions.is_empty() {
        return "no release is available".to_owned();
    }
    format!("available: {}", versions.join(", "))
}
