//! Turning what the hosts and the API say into the planner's input.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use semver::Version;

use crate::artifacts::release::Release;
use crate::base::event::Failure;
use crate::cluster::etcd::state::State;
use crate::cluster::objects::{Meta, PodExt};
use crate::cluster::preflight::Findings;
use crate::cluster::upgrade::{At, Host, Observed};
use crate::cluster::{etcd, node, rollout};
use crate::host::installed::{self, Part, Unit};
use crate::host::membership::MemberRecord;
use crate::steps::run::Run;
use crate::steps::state::{ClusterState, Member};

pub(crate) const HOSTS_AT_ONCE: usize = 100;
const CONTROLLERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
/// Not crictl, which is no reason to drain a node.
const NODE: [&str; 7] = [
    "kubelet",
    "containerd",
    "cri-o",
    "runc",
    "crun",
    "cni-plugins",
    "kubeadm",
];

struct HostVersions<'a> {
    host: &'a Member,
    target: &'a Release,
    units: BTreeMap<String, Unit>,
}

impl HostVersions<'_> {
    fn unit_version(&self, name: &str) -> Result<Version, String> {
        let reported = self.units.get(name).and_then(|unit| unit.version.as_ref());
        let mark = self.host.survey.installed.mark.as_ref();
        let version = reported.or_else(|| mark?.from.get(name));
        version.cloned().ok_or_else(|| name.to_owned())
    }

    fn at(&self, part: Part, version: Version, on_target: bool) -> Option<At> {
        Some(At {
            version,
            on_target,
            moving_to: self.host.survey.installed.moving_to(part).cloned(),
        })
    }

    /// The first of `components` gives the part its version.
    fn binaries(&self, part: Part, components: &[&str]) -> Result<Option<At>, String> {
        let installed = &self.host.survey.installed;
        let is_current = |name: &&str| {
            let runs_link = |unit: &Unit| {
                unit.running.as_ref() == installed.links.get(installed::program(name))
            };
            let arch = self.host.survey.arch();
            arch.is_some_and(|arch| installed.links_to(self.target, name, arch))
                && self.units.get(*name).is_none_or(runs_link)
        };
        let version = self.unit_version(components.first().unwrap_or(&""))?;
        Ok(self.at(part, version, components.iter().all(is_current)))
    }

    fn pods(&self, part: Part, components: &[&str]) -> Result<Option<At>, String> {
        let survey = &self.host.survey;
        let versions = components
            .iter()
            .map(|name| survey.installed.image_version(name));
        let oldest = versions.min().flatten();
        let oldest = oldest.ok_or_else(|| components.join(" and "))?;
        let is_current = |name: &&str| survey.has_image_of(self.target, name);
        Ok(self.at(part, oldest, components.iter().all(is_current)))
    }

    /// Fails with the name of a component whose version cannot be told.
    fn describe(&self, etcd: Option<Result<State, etcd::Error>>) -> Result<Host, String> {
        let member = &self.host.record;
        let mut host = Host::default();
        if let Some(state) = etcd {
            host.etcd = self.binaries(Part::Etcd, &["etcd"])?;
            host.etcd_leads = state.as_ref().is_ok_and(State::leads);
            host.etcd_is_down = state.is_err();
        }
        if member.control_plane {
            host.api_server = self.pods(Part::ApiServer, &["kube-apiserver"])?;
            host.controllers = self.pods(Part::Controllers, &CONTROLLERS)?;
        }
        if member.is_node() {
            let installed = &self.host.survey.installed;
            let is_current = |(component, found): (&str, &Option<String>)| {
                let ours = self
                    .host
                    .survey
                    .arch()
                    .and_then(|arch| self.target.image(component, arch));
                found.is_none() || found.as_ref() == ours.map(|image| &image.name)
            };
            let images = [
                ("pause", &installed.sandbox),
                ("haproxy", &installed.balancer),
            ];
            host.node = self.binaries(Part::Node, &NODE)?.map(|at| At {
                on_target: at.on_target && images.into_iter().all(is_current),
                ..at
            });
            host.runtime = Some(self.unit_version(self.target.runtime())?);
        }
        Ok(host)
    }
}

async fn ask(host: &Member, target: &Release) -> Result<Result<Host, String>, Failure> {
    let etcd = futures::future::OptionFuture::from(
        host.record.etcd.as_ref().map(|_| State::ask(&host.host)),
    );
    let (units, etcd) = futures::join!(installed::units(&host.host), etcd);
    // Taken for a member that is down, it would skip the snapshot.
    if let Some(Err(etcd::Error::Ssh(error))) = etcd {
        return Err(error.into());
    }
    let versions = HostVersions {
        host,
        target,
        units: units?,
    };
    Ok(versions.describe(etcd))
}

/// A worker that does not answer is known by its Node, so that the skew rules cover it too.
fn absent(member: &MemberRecord, nodes: &[Node]) -> Host {
    let found = nodes.iter().find(|node| node.name() == member.name);
    let reported = (found.and_then(node::info)).map(|info| info.kubelet_version.as_str());
    Host {
        name: member.name.clone(),
        node: reported
            .and_then(installed::stated_version)
            .map(|version| At {
                version,
                on_target: false,
                moving_to: None,
            }),
        ..Host::default()
    }
}

/// `nodes` is `None` if no API server is ready.
pub(crate) async fn observe(
    run: &Run,
    state: &ClusterState,
    nodes: Option<&[Node]>,
    found: &mut Findings,
) -> Result<Observed, Failure> {
    let target = run.project.release()?;
    let asks = Vec::from_iter(state.present.values().map(|host| ask(host, target)));
    let answers: Vec<_> = stream::iter(asks).buffered(HOSTS_AT_ONCE).collect().await;
    let mut hosts = Vec::new();
    for (present, answer) in state.present.values().zip(answers) {
        match answer? {
            Ok(host) => hosts.push(Host {
                name: present.record.name.clone(),
                selected: run.selects(&present.machine.inventory_name),
                ..host
            }),
            Err(component) => found.fault(
                &present.machine,
                format!("the version of {component} cannot be told"),
                "set kubernetes.version to the running one, and repair the host with `provision apply`",
            ),
        }
    }
    let silent = state
        .membership
        .nodes()
        .filter(|member| !state.present.contains_key(&member.name));
    hosts.extend(silent.map(|member| absent(member, nodes.unwrap_or_default())));
    hosts.sort_by(|a, b| a.name.cmp(&b.name));

    let proxy = match nodes {
        Some(_) => {
            let pods = rollout::pods(&state.api, "kube-proxy").await;
            let images = pods.iter().map(PodExt::image);
            images.filter_map(installed::tag_version).min()
        }
        // kube-proxy never moves after the last kubelet, so it is no older than that.
        None => (hosts.iter())
            .filter_map(|host| Some(host.node.as_ref()?.version.clone()))
            .min(),
    };
    Ok(Observed { hosts, proxy })
}
