//! The state of the cluster that a run works from: who answered, who belongs, and the keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use tokio::sync::OnceCell;

use super::membership_change::Leaver;
use super::project::Project;
pub(crate) use super::project::identity::Surveys;
use crate::addons::versions::Installed;
use crate::ansible::modules::SharedProbes;
use crate::base::event::Failure;
use crate::cluster::api::Api;
use crate::cluster::health::{Component, Health};
use crate::cluster::pki::{Leaves, Rotation, Trust, kubeconfig};
use crate::cluster::preflight::{self, Seen};
use crate::config::{Cluster, Machine, addresses, layout};
use crate::host::files::HostFiles;
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::Survey;
use crate::host::system::forwarding;
use crate::ssh;

/// A member that answered.
pub(crate) struct Member {
    pub machine: Machine,
    pub record: MemberRecord,
    pub survey: Arc<Survey>,
    pub host: ssh::Host,
    /// What its steps share while they are all planned at once.
    pub probes: Arc<SharedProbes>,
}

pub(crate) struct ClusterState {
    pub membership: Membership,
    /// By node name.
    pub present: BTreeMap<String, Arc<Member>>,
    /// As which the nodes send to pods.
    pub node_addresses: Vec<IpNet>,
    pub trust: Trust,
    pub api: Api,
    /// The cluster is being made by this run, or was by one that did not finish.
    pub founding: bool,
    /// Those that `node remove` or `node replace` takes out, in their order.
    pub leavers: Vec<Leaver>,
    /// A host is joining, so the other members have something to learn.
    pub grown: bool,
    /// By node name: the units that an upgrade has yet to move.
    pub kept: BTreeMap<String, preflight::versions::Kept>,
    /// The control plane is not at the file's release. Its pods and the addons then stay as they are.
    pub between_versions: bool,
    /// Set in a `certs` command, which changes nothing else: those to renew though not due.
    pub only_certificates: Option<Leaves>,
    /// Asked once for a whole plan.
    pub api_answers: OnceCell<bool>,
    /// The catalogue's entries, as this run first found them.
    pub addon_versions: OnceCell<BTreeMap<String, Installed>>,
}

impl Member {
    /// Whether it still uses an endpoint, and has no balancer until `apply` starts one.
    fn awaits_balancer(&self) -> bool {
        let held = self.survey.host_files.get(layout::KUBELET_KUBECONFIG);
        let own = format!("https://127.0.0.1:{}", layout::BALANCER_PORT);
        !self.survey.facts.has(layout::BALANCER_MANIFEST)
            && (held.and_then(kubeconfig::server)).is_some_and(|url| url != own)
    }

    /// Everything that it runs.
    pub(crate) fn components(&self, cluster: &Cluster) -> Vec<Component> {
        let (member, runtime) = (&self.record, self.survey.runtime_layout(cluster.runtime));
        let parts: [(bool, &[Component]); 5] = [
            (member.etcd.is_some(), &[Component::Etcd]),
            (
                member.is_node(),
                &[Component::of_runtime(runtime), Component::Kubelet],
            ),
            (
                member.is_node() && addresses::balances_locally(cluster) && !self.awaits_balancer(),
                &[Component::Balancer],
            ),
            (member.control_plane, &Component::CONTROL_PLANE),
            (
                member.control_plane && self.survey.facts.has(layout::KUBE_VIP_SCRIPT),
                &[Component::KubeVip],
            ),
        ];
        super::those(parts).flatten().copied().collect()
    }
}

pub(crate) fn seen<'a>(project: &'a Project, surveys: &'a Surveys) -> Vec<Seen<'a>> {
    surveys
        .iter()
        .filter_map(|(name, survey)| Some((project.machine(name)?, &*survey.survey)))
        .collect()
}

/// The membership that counts among those that the hosts hold, whatever else is wrong with them.
pub(crate) fn newest_membership(project: &Project, surveys: &Surveys) -> Option<Membership> {
    let membership = preflight::recorded_membership(&project.cluster, &seen(project, surveys));
    membership.filter(|membership| !membership.members.is_empty())
}

pub(crate) fn no_cluster(project: &Project) -> Failure {
    let name = &project.cluster.name;
    failure!("no control plane or etcd host that answered holds the cluster {name}")
        .with_help("`provision apply` builds it; `provision etcd restore` brings back a lost one")
}

impl ClusterState {
    /// The keys in `backup` count as if one more host held them.
    pub(crate) fn new(
        project: &Project,
        surveys: &Surveys,
        membership: Membership,
        founding: bool,
        backup: &HostFiles,
    ) -> Result<Self, Failure> {
        let mut present = BTreeMap::new();
        // A member that is also removed is halfway out, and only its removal may touch it.
        let stays = |member: &&MemberRecord| !membership.removed.contains(&member.name);
        for member in membership.members.iter().filter(stays) {
            if let Some((machine, survey)) =
                project.machine(&member.name).zip(surveys.get(&member.name))
            {
                let host = Member {
                    machine: machine.clone(),
                    record: member.clone(),
                    survey: survey.survey.clone(),
                    host: survey.host().clone(),
                    probes: Arc::default(),
                };
                present.insert(member.name.clone(), Arc::new(host));
            }
        }
        let key_holders = present
            .values()
            .filter(|host| host.record.is_control_plane_or_etcd());
        let files: Vec<_> = key_holders
            .map(|host| (host.record.name.as_str(), &host.survey.host_files))
            .chain([("the backup", backup)])
            .collect();
        // New keys would lock the cluster out of what etcd already holds.
        let has_data = present.values().any(|host| host.survey.has_etcd_data());
        let (settings, may_create) = (&project.cluster.certificates, founding && !has_data);
        let trust =
            Trust::gather_with(&files, may_create, settings.key_type, settings.ca.as_ref())?;
        let control_planes = present.values().filter(|host| host.record.control_plane);
        let api = Api::new(
            &trust.kubernetes,
            control_planes.map(|host| (&host.record, &host.host)),
        )?;
        let facts_of = |name: &str| Some(&present.get(name)?.survey.facts);
        Ok(Self {
            node_addresses: forwarding::node_addresses(&membership, facts_of),
            membership,
            present,
            trust,
            api,
            founding,
            leavers: Vec::new(),
            grown: false,
            kept: BTreeMap::new(),
            between_versions: false,
            only_certificates: None,
            api_answers: OnceCell::new(),
            addon_versions: OnceCell::new(),
        })
    }

    /// The cluster as its hosts recorded it, for a command that installs nothing.
    pub(crate) fn recorded(project: &Project, surveys: &Surveys) -> Result<Self, Failure> {
        let membership = newest_membership(project, surveys).ok_or_else(|| no_cluster(project))?;
        let mut members = surveys.clone();
        members.retain(|_, host| host.identity.is_some());
        Self::new(project, &members, membership, false, &HostFiles::default())
    }

    /// Goes on with the keys that a later record of a rotation calls for.
    pub(crate) fn follow(&mut self, rotation: Rotation) -> Result<(), Failure> {
        self.trust.follow(rotation);
        let control_planes = self.control_planes().map(|host| (&host.record, &host.host));
        self.api = Api::new(&self.trust.kubernetes, control_planes)?;
        Ok(())
    }

    pub(crate) fn control_planes(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.membership
            .control_planes()
            .filter_map(|member| self.present.get(&member.name))
    }

    pub(crate) fn etcd_hosts(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.membership
            .etcd_hosts()
            .filter_map(|member| self.present.get(&member.name))
    }

    pub(crate) fn health<'a>(&'a self, of: &'a Member) -> Health<'a> {
        Health {
            host: &of.host,
            member: &of.record,
            api: &self.api,
        }
    }
}
