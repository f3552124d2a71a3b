//! The planner's waves, each with the files and images that it needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use semver::Version;

use super::Request;
use crate::artifacts::release::{File, Image, Release};
use crate::base::event::Failure;
use crate::cluster::pki::Renewal;
use crate::cluster::upgrade::{Host, Observed, Stop, Wave};
use crate::config::Cluster;
use crate::host::installed::Part;
use crate::steps::context::Stage;
use crate::steps::state::Present;
use crate::steps::user_roles::UserRoles;
use crate::steps::variables;

pub struct Leg {
    pub wave: Wave,
    /// The target, with this wave's own components taken from the release that it passes through.
    pub release: Arc<Release>,
    pub is_final: bool,
}

pub struct Route {
    pub request: Request,
    pub roles: Arc<UserRoles>,
    pub target: Release,
    pub observed: Observed,
    pub legs: Vec<Arc<Leg>>,
}

pub fn stop(release: &Release) -> Stop {
    let version = |name| {
        let component = release.component(name);
        component.map_or(Version::new(0, 0, 0), |own| own.version.clone())
    };
    Stop {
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

impl Leg {
    pub fn new(wave: Wave, target: &Release, available: &[Release]) -> Self {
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
        Self {
            wave,
            release: Arc::new(release),
            is_final: between.is_none(),
        }
    }

    pub fn version(&self) -> &Version {
        match self.wave.work.part() {
            Some(Part::Etcd) => &self.wave.to.etcd,
            _ => &self.wave.to.kubernetes,
        }
    }

    /// The name of its steps.
    pub fn name(&self) -> String {
        let what = match self.wave.work.part() {
            Some(Part::Etcd) => "etcd",
            Some(Part::ApiServer) => "api-server",
            Some(Part::Controllers) => "controllers",
            Some(Part::Node) => "node",
            None => "addons",
        };
        format!("{what} {}", self.version())
    }
}

impl Route {
    pub fn host(&self, name: &str) -> Option<&Host> {
        let hosts = &self.observed.hosts;
        hosts.get(
            hosts
                .binary_search_by(|host| host.name.as_str().cmp(name))
                .ok()?,
        )
    }

    pub fn hosts_moving(&self, part: Part) -> impl Iterator<Item = &String> {
        let legs = self.legs.iter();
        legs.filter(move |leg| leg.wave.work.part() == Some(part))
            .flat_map(|leg| &leg.wave.hosts)
    }

    /// New API servers are a reason for new certificates.
    pub fn renewal(&self, stage: &Stage) -> Renewal {
        let moves_servers = self.hosts_moving(Part::ApiServer).next().is_some();
        match moves_servers && !self.request.keep_certificates {
            true => stage.renewal().of_everything(),
            false => stage.renewal(),
        }
    }

    /// Everything that `host` will need on the way, each once.
    pub fn supplies(
        &self,
        cluster: &Cluster,
        host: &Present,
    ) -> Result<(Vec<&File>, Vec<&Image>), Failure> {
        let (mut files, mut images) = (BTreeMap::new(), BTreeMap::new());
        // Also an image that has new content under its old name, for which nothing moves.
        if self
            .host(&host.member.name)
            .is_some_and(|host| host.selected)
        {
            let all = variables::images(cluster, &self.target, host)?;
            images.extend(all.into_iter().map(|image| (&image.name, image)));
        }
        for leg in &self.legs {
            let (part, release) = (leg.wave.work.part(), &leg.release);
            if part.is_some() && !leg.wave.hosts.contains(&host.member.name) {
                continue;
            }
            let own = || {
                components(part)
                    .iter()
                    .filter_map(|name| release.component(name))
            };
            for file in variables::files(release, host)? {
                if own().any(|component| component.files.contains(file)) {
                    files.insert(file.staged_path(), file);
                }
            }
            for image in variables::images(cluster, release, host)? {
                if own().any(|component| component.images.contains(image)) {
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
