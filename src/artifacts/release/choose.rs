//! Which release a version in `cluster.yaml` means, and the lock file that keeps it so.

use std::path::Path;
use std::{fmt, io};

use semver::Version;

use super::rules::Minor;
use super::{Catalogue, Release};
use crate::artifacts::pins::Pins;
use crate::base::problem::Problem;

/// A version as `cluster.yaml` spells it.
#[derive(Clone, Copy)]
struct Request<'a> {
    minor: Minor,
    patch: Option<u64>,
    build: Option<&'a str>,
}

impl Request<'_> {
    fn fits(&self, version: &Version) -> bool {
        Minor::of(version) == self.minor
            && self.patch.is_none_or(|patch| patch == version.patch)
            && self.build.is_none_or(|b| b == version.build.as_str())
            && version.pre.is_empty()
    }
}

impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let patch = self.patch.map(|n| format!(".{n}")).unwrap_or_default();
        let build = self.build.map(|b| format!("+{b}")).unwrap_or_default();
        write!(f, "{}{patch}{build}", self.minor)
    }
}

impl Catalogue {
    /// Without a patch: the one pinned in `lock_file` for this minor, else the newest that is not
    /// withdrawn. Without a build: upstream's own release, else a vendor's build of it.
    ///
    /// A withdrawn release that is named in full or pinned is chosen, since a cluster may run it.
    /// The error tells a release that only the bundle lacks from one that does not exist.
    pub(crate) fn choose<'a>(
        &self,
        available: &'a [Release],
        minor: Minor,
        patch: Option<u64>,
        build: Option<&str>,
        lock_file: &Path,
    ) -> Result<&'a Release, Problem> {
        let asked = Request {
            minor,
            patch,
            build,
        };
        if patch.is_none()
            && let (pins, at) = Pins::read(lock_file)?
            && let Some(pinned) = pins.kubernetes.filter(|pin| asked.fits(pin))
        {
            let found = available.iter().find(|release| release.version == pinned);
            return found.ok_or_else(|| {
                let message =
                    format!("Kubernetes {minor} is pinned to {pinned}, which is not available");
                let help =
                    "add that release to the bundle, or give a full version in the cluster's file";
                Problem::at(&at, message).help(format!("{help}; {}", offer(available)))
            });
        }
        let fitting = available.iter().filter(|r| asked.fits(&r.version));
        let best = fitting.max_by_key(|release| {
            (
                patch.is_some() || release.withdrawn().is_none(),
                release.version.patch,
                release.version.build.is_empty(),
                &release.version,
            )
        });
        let Some(best) = best else {
            return Err(self.absent(asked, available));
        };
        match best.withdrawn().filter(|_| patch.is_none()) {
            None => Ok(best),
            Some(why) => Err(problem!(
                "no release of Kubernetes {asked} in the bundle may be chosen: {why}"
            )
            .help("add another to the bundle; if the cluster runs this one, name it in full")),
        }
    }

    fn absent(&self, asked: Request<'_>, available: &[Release]) -> Problem {
        let offer = offer(available);
        match self.entries().any(|entry| asked.fits(&entry.version)) {
            true => problem!("Kubernetes {asked} is in the catalogue, but not in the bundle").help(
                format!("add it to the bundle, or remove artifacts.bundle to download it; {offer}"),
            ),
            false => problem!("there is no release of Kubernetes {asked}").help(offer),
        }
    }
}

/// Records `release` in `lock_file`, and says whether that changed it.
pub(crate) fn pin(lock_file: &Path, release: &Release) -> io::Result<bool> {
    Pins::update(lock_file, |pins| {
        pins.kubernetes = Some(release.version.clone())
    })
}

fn offer(available: &[Release]) -> String {
    let versions: Vec<String> = available.iter().map(|r| r.version.to_string()).collect();
    if versions.is_empty() {
        return "no release is available".to_owned();
    }
    format!("available: {}", versions.join(", "))
}
