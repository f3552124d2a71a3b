//! The release to install where there is no bundle: chosen offline, completed before its first use.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use semver::Version;
use tokio::sync::Semaphore;

use super::identity::Surveys;
use super::{Project, asked_minor, lock_file};
use crate::artifacts::pins::Pins;
use crate::artifacts::release::rules::{Minor, OLDEST_KUBERNETES};
use crate::artifacts::release::{Arch, Catalogue, Release};
use crate::artifacts::upstream::{self, Store};
use crate::base::event::Failure;
use crate::base::graph::Step;
use crate::base::problem::Problem;
use crate::config::{Cluster, Delivery};

const VERSION: &str = "kubernetes.version";

pub(crate) struct Upstream {
    pub releases: Vec<Release>,
    /// With the checksums that had to be fetched.
    pub completed: OnceLock<Release>,
    pub store: Store,
    /// A permit for each host that may download at once.
    pub pullers: Semaphore,
}

pub(crate) fn not_in_bundle(cluster: &Cluster) -> Problem {
    Problem::at(
        &cluster.location(VERSION),
        "the bundle cannot install this version",
    )
}

impl Upstream {
    pub(crate) fn new(cluster: &Cluster) -> Self {
        Self {
            releases: Vec::new(),
            completed: OnceLock::new(),
            store: Store::new(cluster.image_registry.clone()),
            pullers: Semaphore::new(match cluster.artifacts.delivery {
                Delivery::Pull { hosts_at_once } => hosts_at_once,
                Delivery::Push => 0,
            }),
        }
    }

    /// Also adds to `catalogue` a later release that the file or the lock names.
    pub(crate) fn choose(
        &mut self,
        cluster: &Cluster,
        catalogue: &mut Catalogue,
    ) -> Result<Release, Problem> {
        let (asked, at) = (&cluster.kubernetes.version, cluster.location(VERSION));
        let (minor, lock) = (asked_minor(cluster), lock_file(cluster));
        let (pins, _) = Pins::read(&lock)?;
        let named = (asked.patch).map(|patch| Version::new(asked.major, asked.minor, patch));
        for version in named.iter().chain(&pins.kubernetes) {
            catalogue.admit(version);
        }
        let mut used = cluster.runtime_components_with_client();
        used.extend(cluster.etcd.backup.tools());
        self.releases = upstream::releases(catalogue, &pins, &used, &at);
        self.releases
            .retain(|release| Minor::of(&release.version) >= OLDEST_KUBERNETES);

        let (build, releases) = (asked.build.as_deref(), &self.releases);
        let fits = |Release { version, .. }: &Release| {
            Minor::of(version) == minor
                && asked.patch.is_none_or(|patch| patch == version.patch)
                && build.is_none_or(|build| build == version.build.as_str())
        };
        if !releases.iter().any(fits) {
            let minors =
                BTreeSet::from_iter(releases.iter().map(|release| Minor::of(&release.version)));
            let minors = Vec::from_iter(minors.iter().map(Minor::to_string)).join(", ");
            let help = format!(
                "it has {minors}; name a newer release in full, or add it to artifacts.catalogue or artifacts.bundle"
            );
            return Err(problem!(&at, "the catalogue has no Kubernetes {asked}").help(help));
        }
        let release = catalogue.choose(releases, minor, asked.patch, build, &lock);
        let release = release.map_err(|mut problem| {
            problem.location.get_or_insert_with(|| at.clone());
            problem
        })?;
        let mut runtime = cluster.runtime_components().into_iter();
        let absent = runtime.find(|name| release.component(name).is_none());
        let absent = absent.map(|name| format!("the component {name}"));
        match absent.or(release.lacks(Arch::Amd64).into_iter().next()) {
            None => Ok(release.clone()),
            Some(what) => Err(problem!(&at, "release {} lacks {what}", release.version)
                .help("give each component's version in artifacts.catalogue")),
        }
    }
}

impl Project {
    /// `release` with the checksums for every surveyed host. Only one that is not known is fetched.
    pub(crate) async fn completed(
        &self,
        release: &Release,
        surveys: &Surveys,
        step: &Step,
    ) -> Result<Release, Failure> {
        let archs = BTreeSet::from_iter(surveys.values().filter_map(|host| host.arch()));
        let (archs, progress) = (Vec::from_iter(archs), |text| step.progress(text));
        Box::pin(upstream::complete(
            self.downloads(),
            release,
            &archs,
            &progress,
        ))
        .await
    }

    /// Must come between the surveys and any look at the release's files.
    pub(crate) async fn complete_release(
        &self,
        surveys: &Surveys,
        step: &Step,
    ) -> Result<(), Failure> {
        if self.bundle().is_none() {
            let release = self.completed(self.release()?, surveys, step).await?;
            self.upstream.completed.get_or_init(|| release);
        }
        Ok(())
    }
}
