//! The planner's waves, each with the files and images that it needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semver::Version;

use super::Request;
use crate::artifacts::release::{File, Image, Release};
use crate::base::event::Failure;
use crate::cluster::pki::Renewal;
use crate::cluster::upgrade::{Host, Observed, PlannedWave, Versions};
use crate::config::Cluster;
use crate::host::installed::Part;
use crate::steps::context::ClusterContext;
use crate::steps::state::Member;
use crate::steps::user_roles::UserRoles;
use crate::steps::variables;

pub(crate) struct Wave {
    pub planned: PlannedWave,
    /// The target, with this wave's own components taken from the release that it passes through.
    pub release: Arc<Release>,
    /// `release` with each containerd that a host passes through, by that one's version.
    pub runtime_stops: BTreeMap<Version, Arc<Release>>,
    pub is_final: bool,
}

pub(crate) struct UpgradePlan {
    pub request: Request,
    pub roles: Arc<UserRoles>,
    pub target: Release,
    pub observed: Observed,
    pub waves: Vec<Arc<Wave>>,
}

pub(crate) fn stop(release: &Release) -> Versions {
    let version = |name| {
        let component = release.component(name);
        component.map_or(Version::new(0, 0, 0), |component| component.version.clone())
    };
    Versions {
        kubernetes: release.version.clone(),
        etcd: version("etcd"),
        runtime: version(release.runtime()),
    }
}

/// The components whose files or images a part is made of. `None` stands for the addons.
fn components(part: Option<Part>) -> &'static [&'static str] {
    match part {
        Some(Part::Etcd) => &["etcd"],
        Some(Part::ApiServer) => &["kubeadm", "kube-apiserver"],
        Some(Part::Controllers) => &["kubeadm", "kube-controller-manager", "kube-scheduler"],
        Some(Part::Node) => &[
            "containerd",
            "cri-o",
            "crictl",
            "runc",
            "crun",
            "cni-plugins",
            "kubelet",
            "kubeadm",
            "kubectl",
            "pause",
            "haproxy",
        ],
        None => &["kube-proxy", "coredns"],
    }
}

impl Wave {
    pub(crate) fn new(wave: PlannedWave, target: &Release, available: &[Release]) -> Self {
        let mut release = target.clone();
        let between = available
            .iter()
            .find(|other| other.version == wave.to.kubernetes);
        let between = between.filter(|other| other.version != target.version);
        if let Some(between) = between {
            let is_etcd = wave.work.part() == Some(Part::Etcd);
            let taken = between.components.iter().filter(|(name, _)| match is_etcd {
                true => *name == "etcd",
                // CRI-O's minor follows the kubelet's.
                false => name.starts_with("kube") || ["cri-o", "crictl"].contains(&name.as_str()),
            });
            let taken = taken.map(|(name, component)| (name.clone(), component.clone()));
            release.components.extend(taken);
            release.version = between.version.clone();
        }
        let stops = wave.runtime_stops.values().flatten();
        let sources = BTreeSet::from_iter(stops.map(|stop| &stop.kubernetes));
        let with_runtime_of = |source: &Release| {
            let (name, mut stop) = (source.runtime(), release.clone());
            let runtime = source.component(name)?;
            stop.components.insert(name.to_owned(), runtime.clone());
            Some((runtime.version.clone(), Arc::new(stop)))
        };
        let sources = (available.iter()).filter(|other| sources.contains(&other.version));
        Self {
            runtime_stops: sources.filter_map(with_runtime_of).collect(),
            planned: wave,
            release: Arc::new(release),
            is_final: between.is_none(),
        }
    }

    /// What `host` installs its runtime from before it comes to `release`, in order.
    pub(crate) fn runtime_stops_of(&self, host: &str) -> Vec<&Arc<Release>> {
        let stops = self.planned.runtime_stops.get(host).into_iter().flatten();
        Vec::from_iter(stops.filter_map(|stop| self.runtime_stops.get(&stop.runtime)))
    }

    pub(crate) fn version(&self) -> &Version {
        match self.planned.work.part() {
            Some(Part::Etcd) => &self.planned.to.etcd,
            _ => &self.planned.to.kubernetes,
        }
    }

    /// The name of its steps.
    pub(crate) fn name(&self) -> String {
        let what = match self.planned.work.part() {
            Some(Part::Etcd) => "etcd",
            Some(Part::ApiServer) => "api-server",
            Some(Part::Controllers) => "controllers",
            Some(Part::Node) => "node",
            None => "addons",
        };
        format!("{what} {}", self.version())
    }
}

impl UpgradePlan {
    pub(crate) fn host(&self, name: &str) -> Option<&Host> {
        let hosts = &self.observed.hosts;
        let place = hosts.binary_search_by(|host| host.name.as_str().cmp(name));
        hosts.get(place.ok()?)
    }

    pub(crate) fn hosts_moving(&self, part: Part) -> impl Iterator<Item = &String> {
        let waves = self.waves.iter();
        waves
            .filter(move |wave| wave.planned.work.part() == Some(part))
            .flat_map(|wave| &wave.planned.hosts)
    }

    /// New API servers are a reason for new certificates.
    pub(crate) fn renewal(&self, ctx: &ClusterContext) -> Renewal {
        let moves_servers = self.hosts_moving(Part::ApiServer).next().is_some();
        match moves_servers && !self.request.keep_certificates {
            true => ctx.renewal().of_everything(),
            false => ctx.renewal(),
        }
    }

    /// Everything that `host` will need on the way, each once.
    pub(crate) fn supplies(
        &self,
        cluster: &Cluster,
        host: &Member,
    ) -> Result<(Vec<&File>, Vec<&Image>), Failure> {
        let (mut files, mut images) = (BTreeMap::new(), BTreeMap::new());
        // Also an image that has new content under its old name, for which nothing moves.
        if self
            .host(&host.record.name)
            .is_some_and(|host| host.selected)
        {
            let all = variables::images(cluster, &self.target, host)?;
            images.extend(all.into_iter().map(|image| (&image.name, image)));
        }
        for wave in &self.waves {
            let (part, release) = (wave.planned.work.part(), &wave.release);
            if part.is_some() && !wave.planned.hosts.contains(&host.record.name) {
                continue;
            }
            let moved = || {
                components(part)
                    .iter()
                    .filter_map(|name| release.component(name))
            };
            for file in variables::files(release, host)? {
                if moved().any(|component| component.files.contains(file)) {
                    files.insert(file.staged_path(), file);
                }
            }
            for stop in wave.runtime_stops_of(&host.record.name) {
                let runtime = stop.files(stop.runtime(), variables::arch(host)?);
                files.extend(runtime.map(|file| (file.staged_path(), file)));
            }
            for image in variables::images(cluster, release, host)? {
                if moved().any(|component| component.images.contains(image)) {
                    images.insert(&image.name, image);
                }
            }
        }
        Ok((
            files.into_values().collect(),
            images.into_values().collect(),
        ))
    }
}
