//! The first look at a host: one round trip that changes nothing.

mod enforcer;
mod facts;
mod newcomer;
mod pod_network;
mod setup;

use time::OffsetDateTime;

pub(crate) use enforcer::Enforcer;
pub(crate) use facts::{Address, Facts, TRACES};
pub(crate) use newcomer::{DATA_FOLDERS, Newcomer};
pub(crate) use pod_network::PodNetwork;
pub(crate) use setup::{Selinux, Setup};

use self::facts::OTHER_CONTAINERDS;
use super::files::HostFiles;
use super::installed::Installed;
use super::membership::{Identity, Membership};
use crate::artifacts::release::{Arch, Release};
use crate::base::event::Failure;
use crate::config::{Runtime, RuntimeLayout, layout};
use crate::ssh;

#[derive(Clone, Default)]
pub(crate) struct Survey {
    pub facts: Facts,
    pub newcomer: Newcomer,
    pub host_files: HostFiles,
    pub installed: Installed,
    pub identity: Option<Identity>,
    pub membership: Option<Membership>,
    /// Seconds by which the host's clock is certainly ahead of ours; negative if behind.
    pub clock_offset: i64,
}

impl Survey {
    pub(crate) async fn take(host: &ssh::Host) -> Result<Self, Failure> {
        let asked = OffsetDateTime::now_utc().unix_timestamp();
        let probes = [
            Facts::probe(),
            HostFiles::probe(),
            Installed::probe(),
            Newcomer::probe(),
        ];
        let outputs = host.probe(&ssh::User::Root, &probes).await?;
        let answered = OffsetDateTime::now_utc().unix_timestamp();
        let Ok([facts, mut host_files, installed, newcomer]) =
            <[ssh::Output; 4]>::try_from(outputs)
        else {
            return Err(Failure::new("the host gave an incomplete answer"));
        };
        let facts = Facts::parse(&facts.checked("reading the host's facts")?.text());
        // Taken out first, since a failure would show the last of it, and it holds keys.
        let files = String::from_utf8_lossy(&std::mem::take(&mut host_files.stdout)).into_owned();
        host_files.checked("reading the host's records")?;
        let host_files = HostFiles::parse(&files);
        Ok(Self {
            clock_offset: facts
                .time
                .saturating_sub(facts.time.max(asked).min(answered)),
            identity: Identity::read(&host_files)?,
            membership: Membership::read(&host_files)?,
            installed: Installed::parse(&installed.checked("reading what is installed")?.text())?,
            newcomer: Newcomer::parse(&newcomer.checked("reading what the host holds")?.text()),
            facts,
            host_files,
        })
    }

    pub(crate) fn arch(&self) -> Option<Arch> {
        Arch::from_uname(&self.facts.machine)
    }

    /// It is settled when the host becomes a node, whatever is installed or removed later.
    pub(crate) fn runtime_layout(&self, runtime: Runtime) -> RuntimeLayout {
        let is_recorded =
            (self.identity.as_ref()).is_some_and(|identity| identity.second_containerd);
        let is_second = is_recorded || self.own_containerd().is_some();
        match runtime {
            Runtime::Containerd if is_second => RuntimeLayout::SecondContainerd,
            other => other.usual_layout(),
        }
    }

    /// A path that shows a containerd on a host that has none of ours. A stopped one counts, and so do its images.
    pub(crate) fn own_containerd(&self) -> Option<&str> {
        let links = &self.installed.links;
        if self.joined()
            || ["containerd", "ctr", "kubelet"]
                .iter()
                .any(|name| links.contains_key(*name))
        {
            return None;
        }
        let (host, usual) = (&self.newcomer, RuntimeLayout::Containerd);
        let found = host.units.get(usual.unit()).or(host.data.get(usual.data()));
        let mut traces = OTHER_CONTAINERDS.into_iter();
        (found.map(String::as_str)).or_else(|| traces.find(|path| self.facts.has(path)))
    }

    /// Whether the manifest of this static pod names the release's image.
    pub(crate) fn has_image_of(&self, release: &Release, pod: &str) -> bool {
        let ours = self.arch().and_then(|arch| release.image(pod, arch));
        ours.map(|image| &image.name) == self.installed.images.get(pod)
    }

    /// The kubelet writes its kubeconfig before it has a certificate, so both must be there.
    pub(crate) fn joined(&self) -> bool {
        [layout::KUBELET_KUBECONFIG, layout::KUBELET_CLIENT]
            .iter()
            .all(|path| self.host_files.get(path).is_some())
    }

    pub(crate) fn has_etcd_data(&self) -> bool {
        self.facts.has(layout::ETCD_LOG)
    }

    /// Whether the host shows that its cluster once had a working etcd.
    pub(crate) fn shows_established_cluster(&self) -> bool {
        self.facts.has(layout::API_SERVER_MANIFEST) || (self.joined() && self.membership.is_none())
    }
}
