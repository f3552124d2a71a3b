//! Everything that can be loaded and checked without the network.

pub(crate) mod bundle;
mod defaults;
pub(crate) mod identity;
pub(crate) mod source;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use self::identity::Connections;
use self::source::Upstream;
use crate::addons::catalogue::SCHEMA;
use crate::addons::helm_binary;
use crate::ansible::role::{Library, Role, Tags};
use crate::artifacts::Bundle;
use crate::artifacts::download::Downloads;
use crate::artifacts::release::rules::{Minor, OLDEST_KUBERNETES};
use crate::artifacts::release::{self, Catalogue, Release};
use crate::base::event::Failure;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml;
use crate::config::{self, Cluster, Machine, Overrides};

const BUILT_IN_ROLES: [&str; 23] = [
    "renewal",
    "host",
    "packages",
    "ntp",
    "firewalld",
    "proxy",
    "runtime_proxy",
    "selinux",
    "apparmor",
    "registries",
    "cni_plugins",
    "containerd",
    "cri_o",
    "etcd",
    "etcd_backup",
    "kubelet",
    "balancer",
    "endpoint",
    "bridge",
    "pod_network",
    "control_plane",
    "kube_vip",
    "tools",
];

pub struct Project {
    pub cluster: Cluster,
    /// Whether a run of it has `--yes`, or is one that asks first.
    pub is_confirmed: bool,
    pub(crate) catalogue: Catalogue,
    release: Result<Release, Problem>,
    downloads: Downloads,
    bundle: Option<Bundle>,
    /// Has no releases where there is a bundle.
    pub(crate) upstream: Upstream,
    built_in: BTreeMap<&'static str, Role>,
    /// In the order of `cluster.roles`.
    pub(crate) user_roles: Vec<Role>,
    pub(crate) tags: Tags,
    pub(crate) connections: Connections,
    pub(crate) helm: helm_binary::Binaries,
}

pub(crate) fn lock_file(cluster: &Cluster) -> PathBuf {
    cluster.folder().join("cluster.lock")
}

/// Gives faults that have no place of their own the place of the key that led to them.
fn placed(problems: impl Into<Problems>, location: &Location) -> Problems {
    let mut problems = problems.into();
    for problem in &mut problems.0 {
        problem.location.get_or_insert_with(|| location.clone());
    }
    problems
}

pub(crate) fn catalogue(cluster: &Cluster) -> Result<Catalogue, Problems> {
    let built_in = Catalogue::built_in()?;
    match &cluster.artifacts.catalogue {
        Some(file) => (built_in.with_file(file))
            .map_err(|found| placed(found, &cluster.location("artifacts.catalogue"))),
        None => Ok(built_in),
    }
}

fn bundle(cluster: &Cluster, folder: &Path, catalogue: &Catalogue) -> Result<Bundle, Problems> {
    let mut bundle = bundle::open(folder, &cluster.artifacts.downloads)
        .map_err(|found| placed(found, &cluster.location("artifacts.bundle")))?;
    bundle.mark(catalogue)?;
    bundle.keep_runtime(&cluster.runtime_components_with_client());
    Ok(bundle)
}

pub(crate) fn asked_minor(cluster: &Cluster) -> Minor {
    let asked = &cluster.kubernetes.version;
    Minor(asked.major, asked.minor)
}

pub(crate) fn chosen(
    cluster: &Cluster,
    bundle: &Bundle,
    catalogue: &Catalogue,
) -> Result<Release, Problems> {
    let asked = &cluster.kubernetes.version;
    let release = catalogue
        .choose(
            bundle.releases(),
            asked_minor(cluster),
            asked.patch,
            asked.build.as_deref(),
            &lock_file(cluster),
        )
        .map_err(|found| placed(found, &cluster.location("kubernetes.version")))?
        .clone();
    if Minor::of(&release.version) < OLDEST_KUBERNETES {
        let problem = problem!(
            &cluster.location("kubernetes.version"),
            "Kubernetes {} is too old",
            release.version
        );
        return Err(problem
            .help(format!("use {OLDEST_KUBERNETES} or later"))
            .into());
    }
    release.check_runtime(&cluster.runtime_components(), &cluster.location("runtime"))?;
    bundle.check(&release)?;
    Ok(bundle::with_addon_images(release, cluster, bundle))
}

fn user_library(folder: &Path, overrides: &Overrides) -> Library {
    super::play::library(&overrides.config).beside(folder)
}

/// The faults in the bundle and the roles that `file` names, where `file` has faults of its own.
fn faults_behind(file: &Path, overrides: &Overrides) -> Option<Problems> {
    let (root, folder) = (yaml::Document::load(file).ok()?.root, file.parent()?);
    let mut problems = Problems::default();
    let bundle = root
        .get("artifacts")
        .and_then(|artifacts| artifacts.get("bundle"));
    if let Some((node, path)) =
        bundle.and_then(|node| Some((node, node.as_text().filter(|path| !path.starts_with('~'))?)))
        && !folder.join(path).is_file()
    {
        problems
            .take(Bundle::open(&folder.join(path)).map_err(|found| placed(found, &node.location)));
    }
    let library = user_library(folder, overrides);
    for entry in root
        .get("roles")
        .and_then(|roles| roles.as_seq())
        .unwrap_or_default()
    {
        if let Some(name) = entry.get("role").unwrap_or(entry).as_text() {
            problems.take(
                library
                    .load(name)
                    .map_err(|found| placed(found, &entry.location)),
            );
        }
    }
    Some(problems)
}

/// Which of the file's artifacts a command needs. A fault in the rest is only a warning.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Needs {
    Release,
    Bundle,
    Nothing,
}

impl Project {
    pub fn load(file: &Path, overrides: &Overrides) -> Result<Self, Problems> {
        Self::read(file, overrides, Needs::Release)
    }

    /// For a command that only looks: that the file's version cannot be installed is a warning.
    pub(crate) fn load_any_version(file: &Path, overrides: &Overrides) -> Result<Self, Problems> {
        Self::read(file, overrides, Needs::Bundle)
    }

    /// For a backup, a renewal and the like, which must work on the day that the bundle is gone.
    pub(crate) fn load_for_upkeep(file: &Path, overrides: &Overrides) -> Result<Self, Problems> {
        Self::read(file, overrides, Needs::Nothing)
    }

    fn read(file: &Path, overrides: &Overrides, needs: Needs) -> Result<Self, Problems> {
        let mut cluster = config::load(&SCHEMA, file, overrides).map_err(|mut problems| {
            problems
                .0
                .extend(faults_behind(file, overrides).unwrap_or_default().0);
            problems
        })?;
        let mut problems = Problems::default();
        let mut catalogue = problems.take(catalogue(&cluster)).unwrap_or_default();
        let folder = cluster.artifacts.bundle.as_ref();
        let mut of_bundle = Problems::default();
        let bundle = folder.and_then(|folder| of_bundle.take(bundle(&cluster, folder, &catalogue)));
        let mut of_version = Problems(cluster.removed_settings(asked_minor(&cluster)));
        let release = (bundle.as_ref())
            .and_then(|bundle| of_version.take(chosen(&cluster, bundle, &catalogue)));
        let mut upstream = Upstream::new(&cluster);
        let release = match folder {
            Some(_) => release.ok_or_else(|| source::not_in_bundle(&cluster)),
            None => upstream.choose(&cluster, &mut catalogue),
        };
        defaults::set(
            &mut cluster,
            &catalogue,
            bundle.as_ref(),
            release.as_ref().ok(),
        );
        for (found, is_needed) in [
            (of_bundle, needs != Needs::Nothing),
            (of_version, needs == Needs::Release),
        ] {
            match is_needed {
                true => problems.0.extend(found.0),
                false => cluster.warnings.extend(found.0),
            }
        }
        let ours = Library::built_in();
        let built_in = BUILT_IN_ROLES
            .into_iter()
            .filter_map(|name| Some((name, problems.take(ours.load(name))?)))
            .collect();
        let library = user_library(cluster.folder(), overrides);
        let load = |entry: &config::UserRole| {
            problems.take(
                library
                    .load_for(&entry.role, &entry.tags, &overrides.tags)
                    .map_err(|found| placed(found, &entry.location)),
            )
        };
        let user_roles = cluster.roles.iter().filter_map(load).collect();
        if overrides.without_vault {
            // Such a command runs no role.
            (problems.0).retain(|problem| !problem.message.contains("Ansible Vault"));
        }
        problems.or(Self {
            downloads: Downloads::new(cluster.artifacts.downloads.clone(), lock_file(&cluster))
                .with_bundled_files(bundle.as_ref().and_then(Bundle::bundled_files)),
            cluster,
            is_confirmed: false,
            catalogue,
            release,
            bundle,
            upstream,
            built_in,
            user_roles,
            tags: overrides.tags.clone(),
            connections: Connections::default(),
            helm: Default::default(),
        })
    }

    pub(crate) fn warnings(&self) -> Vec<Problem> {
        let mut warnings = [&self.cluster.warnings[..], &self.catalogue.warnings].concat();
        let (minor, today) = (asked_minor(&self.cluster), jiff::Zoned::now().date());
        if let Some(warning) = self.catalogue.support_warning(minor, today)
            && self.release.is_ok()
        {
            warnings.extend(placed(warning, &self.cluster.location("kubernetes.version")).0);
        }
        warnings
    }

    /// What the user's roles cannot do, in tasks that a condition may rule out.
    pub(crate) fn doubts_about_roles(&self) -> Vec<Problem> {
        let roles = self.user_roles.iter();
        roles
            .flat_map(|role| role.inspect(&self.tags).warnings())
            .collect()
    }

    /// Fails if there is nothing to install from.
    pub(crate) fn check_release(&self) -> Result<(), Problem> {
        self.release().map(drop)
    }

    /// The release that the file asks for.
    pub(crate) fn release(&self) -> Result<&Release, Problem> {
        let chosen = self.release.as_ref().map_err(Problem::clone)?;
        Ok(self.upstream.completed.get().unwrap_or(chosen))
    }

    pub(crate) fn bundle(&self) -> Option<&Bundle> {
        self.bundle.as_ref()
    }

    /// All that can be installed, oldest first.
    pub fn releases(&self) -> &[Release] {
        self.bundle()
            .map_or(&self.upstream.releases, Bundle::releases)
    }

    pub fn downloads(&self) -> &Downloads {
        &self.downloads
    }

    /// Records in cluster.lock the checksums of this run's first downloads, and the patch release
    /// if the file names only a minor one.
    pub(crate) fn pin_release(&self) -> Result<(), Failure> {
        self.downloads.keep_pins()?;
        if self.cluster.kubernetes.version.patch.is_some() {
            return Ok(());
        }
        let file = lock_file(&self.cluster);
        let pinned = release::pin(&file, self.release()?);
        pinned
            .map(drop)
            .map_err(|error| failure!("cannot write {}: {error}", file.display()))
    }

    pub(crate) fn role(&self, name: &str) -> Result<&Role, Failure> {
        self.built_in
            .get(name)
            .ok_or_else(|| failure!("there is no built-in role {name}"))
    }

    /// The machine with this node name.
    pub(crate) fn machine(&self, name: &str) -> Option<&Machine> {
        let machines = &self.cluster.machines;
        let place = machines.binary_search_by(|machine| machine.name.as_str().cmp(name));
        machines.get(place.ok()?)
    }
}
