//! `status`: health and versions. It needs only SSH, so it stays useful when the API is down.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use serde::Serialize;

use super::certs;
use super::etcd_status::EtcdStatus;
use super::updates::{self, Updates};
use crate::addons;
use crate::addons::status::AddonStatus;
use crate::base::table::{self, write_notes};
use crate::base::x509::Details;
use crate::cluster::network::obstacle::Obstacle;
use crate::cluster::objects::Meta;
use crate::cluster::pki::kubeconfig;
use crate::cluster::{network, node, rollout};
use crate::config::Plugin;
use crate::config::addon::BUILT_IN;
use crate::steps::etcd_members::Members;
use crate::steps::project::Project;
use crate::steps::project::identity::Hosts;
use crate::steps::state::{ClusterState, Member};
use crate::steps::{denial, misplaced, network_policy, renewal_timer, those, unfinished};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Status {
    pub name: String,
    pub healthy: bool,
    /// The version that the cluster was installed with.
    pub version: Option<String>,
    pub api_ready: bool,
    pub hosts: Vec<HostStatus>,
    pub addons: Vec<AddonStatus>,
    /// What is wrong with the cluster as a whole.
    pub problems: Vec<String>,
    /// What wants attention, but is no fault.
    pub warnings: Vec<String>,
    /// The keys in use that have left with a host that was not cleaned.
    pub exposed_keys: Vec<ExposedKey>,
    /// Absent where no host that answered holds the cluster.
    pub etcd: Option<EtcdStatus>,
    /// Absent likewise.
    pub updates: Option<Updates>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ExposedKey {
    /// As `certs rotate-ca --only` takes it.
    pub key: &'static str,
    pub hosts: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct HostStatus {
    pub name: String,
    pub roles: Vec<&'static str>,
    pub address: Option<String>,
    pub reachable: bool,
    /// The Node's condition. Absent where there is no Node, or no API to ask.
    pub ready: Option<bool>,
    pub kubelet: Option<String>,
    pub runtime: Option<String>,
    /// The day on which the first of its certificates expires.
    pub certificates_expire: Option<String>,
    pub problems: Vec<String>,
}

fn roles(control_plane: bool, etcd: bool, worker: bool) -> Vec<&'static str> {
    let all = [
        (control_plane, "control-plane"),
        (etcd, "etcd"),
        (worker, "worker"),
    ];
    those(all).collect()
}

fn first_expiry(host: &Member) -> Option<time::OffsetDateTime> {
    let read = |text: &str| {
        Details::read(text).or_else(|| Details::read(&kubeconfig::credentials(text)?.certificate))
    };
    host.survey
        .host_files
        .iter()
        .filter_map(|(_, text)| read(text))
        .map(|details| details.not_after)
        .min()
}

async fn look_at(project: &Project, state: &ClusterState, host: &Member, status: &mut HostStatus) {
    let components = host.components(&project.cluster);
    let faults = state.health(host).faults(&components).await;
    let problems = &mut status.problems;
    for (component, why) in faults {
        problems.push(format!("{component}: {why}"));
    }
    problems.extend(renewal_timer::failure(&host.survey.host_files));
    problems.extend(misplaced::problem(host));
    let pods = &host.survey.facts.pod_network;
    let obstacles = Obstacle::find(pods, &project.cluster.network);
    problems.extend(network::verified::problems(pods, &obstacles));
    let expiry = first_expiry(host);
    status.certificates_expire = expiry.map(|expiry| expiry.date().to_string());
    if expiry.is_some_and(|expiry| expiry < time::OffsetDateTime::now_utc()) {
        problems.push("a certificate has expired".to_owned());
    }
}

fn note_node(node: Option<&Node>, status: &mut HostStatus) {
    let Some(node) = node else {
        return status.problems.push("it has no Node".to_owned());
    };
    let fault = node::ready(node).err();
    status.ready = Some(fault.is_none());
    (status.problems).extend(fault.map(|why| format!("not Ready: {why}")));
    let (kubelet, runtime) = node::info(node).map_or(("", ""), |info| {
        (&info.kubelet_version, &info.container_runtime_version)
    });
    status.kubelet = Some(kubelet.to_owned());
    status.runtime = Some(runtime.replace("://", " "));
}

fn note_addons(project: &Project, mut addons: Vec<AddonStatus>, status: &mut Status) {
    for declared in project.cluster.enabled_addons() {
        let name = &declared.name;
        let Some(addon) = addons.iter_mut().find(|addon| addon.name == *name) else {
            status.problems.push(format!("{name}: it is not installed"));
            continue;
        };
        let version = addon.version.as_deref().unwrap_or_default();
        addon.update =
            addons::versions::is_behind(declared, version).then(|| declared.version.clone());
    }
    for addon in &addons {
        let prefix = format!("{}: ", addon.name);
        let is_told = BUILT_IN.contains(&addon.name.as_str())
            && status.problems.iter().any(|text| text.starts_with(&prefix));
        let notes = match addon.is_awaited {
            _ if is_told => continue,
            true => &mut status.problems,
            false => &mut status.warnings,
        };
        notes.extend(
            addon
                .problems
                .iter()
                .map(|problem| format!("{prefix}{problem}")),
        );
    }
    status.addons = addons;
}

/// The Nodes by name, having noted what is wrong with the API and the cluster's own workloads.
async fn ask_api(
    project: &Project,
    state: &ClusterState,
    status: &mut Status,
) -> Result<BTreeMap<String, Node>, String> {
    let (api, settings) = (&state.api, &project.cluster.network);
    let ready = api.any_ready().await;
    ready.map_err(|why| format!("no API server is ready: {why}"))?;
    status.api_ready = true;
    for workload in rollout::BUILT_IN {
        if !workload.is_installed(settings) {
            continue;
        }
        let found = api.get(&workload.path()).await;
        let fault = match found.map_err(|error| error.to_string())? {
            Some(found) => rollout::rolled_out(&found, 0).err(),
            None => Some("it is not installed".to_owned()),
        };
        (status.problems).extend(fault.map(|why| format!("{}: {why}", workload.name)));
    }
    match Box::pin(AddonStatus::of_all(api)).await {
        Ok(addons) => note_addons(project, addons, status),
        Err(failure) => status.problems.push(failure.to_string()),
    }
    let observed = network_policy::observe(settings, state).await;
    let (problems, warnings) = observed.map_err(|error| error.to_string())?;
    status.problems.extend(problems);
    status.warnings.extend(warnings);
    let removed = &state.membership.removed;
    if !removed.is_empty() && matches!(denial::is_current(api, removed).await, Ok(false)) {
        let text =
            "the kubelet of a removed host could register again; `provision apply` denies it";
        status.warnings.push(text.to_owned());
    }
    let nodes = node::list(api).await.map_err(|error| error.to_string())?;
    if settings.plugin == Plugin::None && nodes.iter().any(network::plugin::lacks_only_network) {
        status
            .problems
            .push(network::plugin::BRING_YOUR_OWN.to_owned());
    }
    Ok(nodes
        .into_iter()
        .map(|node| (node.name().to_owned(), node))
        .collect())
}

pub(crate) async fn observe(project: &Arc<Project>) -> Status {
    let cluster = &project.cluster;
    let hosts = Hosts::survey(project, |_| true).await;
    let surveys = &hosts.surveys;
    let mut status = Status {
        name: cluster.name.clone(),
        ..Status::default()
    };
    let state = ClusterState::recorded(project, surveys)
        .map_err(|failure| status.problems.push(failure.to_string()))
        .ok();
    let of_api = async {
        let asked = ask_api(project, state.as_ref()?, &mut status).await;
        asked.map_err(|why| status.problems.push(why)).ok()
    };
    let of_etcd = async {
        let members = Members::find(project, &hosts).ok()?;
        Some(EtcdStatus::of(project, &members, surveys).await)
    };
    let of_updates = async { updates::of(project, surveys).await.ok() };
    let (nodes, etcd, updates) = tokio::join!(of_api, of_etcd, of_updates);
    status.updates = updates;
    // A member's own faults are told with its host.
    match &etcd {
        Some(etcd) => {
            let prefixes = Vec::from_iter(etcd.members.iter().map(|it| format!("{}: ", it.host)));
            let of_cluster = |text: &&String| !prefixes.iter().any(|host| text.starts_with(host));
            status
                .problems
                .extend(etcd.problems.iter().filter(of_cluster).cloned());
        }
        None => status
            .problems
            .extend(unfinished::RESET.problem(project, surveys)),
    }
    status.etcd = etcd;
    let trust = state.as_ref().map(|state| &state.trust);
    status
        .warnings
        .extend(trust.and_then(certs::check::unfinished_rotation));
    let margin = project.cluster.certificates.renew_before;
    let ending = trust.iter().flat_map(|trust| trust.expiring_cas(margin));
    status.warnings.extend(ending);
    let membership = state.as_ref().map(|state| &state.membership);
    (status.problems).extend(unfinished::of_apply(surveys, membership));
    for (name, host) in surveys {
        for left in unfinished::of_maintenance(&host.facts) {
            (status.warnings).push(format!("{name}: {}; {}", left.what, left.help));
        }
    }
    let edited = membership.map(|it| unfinished::with_other_roles(project, it));
    for name in edited.unwrap_or_default() {
        let what = unfinished::OTHER_ROLES;
        (status.warnings).push(format!("{name}: {what}; run `provision apply`"));
    }
    if let Some((trust, membership)) = trust.zip(membership) {
        status.warnings.extend(trust.exposure_warning(membership));
        for (part, hosts) in trust.exposed(membership) {
            let key = part.name();
            status.exposed_keys.push(ExposedKey { key, hosts });
        }
    }
    let removed = membership.iter().flat_map(|membership| &membership.removed);
    for name in removed.filter(|name| nodes.as_ref().is_some_and(|all| all.contains_key(*name))) {
        status.problems.push(format!(
            "{name} was removed, but has a Node; run `provision node remove {name}`"
        ));
    }
    status.version =
        membership.and_then(|membership| membership.settings.get("kubernetes.version").cloned());

    let members = membership.iter().flat_map(|membership| &membership.members);
    let members = BTreeMap::from_iter(members.map(|member| (member.name.as_str(), member)));
    let listed = cluster.machines.iter().map(|machine| machine.name.as_str());
    let listed = listed
        .filter(|name| membership.is_none_or(|membership| !membership.removed.contains(*name)));
    let names: BTreeSet<&str> = listed.chain(members.keys().copied()).collect();
    let describe = async |name: &str| {
        let (member, machine) = (members.get(name), project.machine(name));
        let mut host = HostStatus {
            name: name.to_owned(),
            reachable: surveys.contains_key(name) || hosts.mismatched.contains_key(name),
            ..HostStatus::default()
        };
        host.address = member.map(|member| member.access.to_string());
        host.roles = match (member, machine) {
            (Some(member), _) => roles(member.control_plane, member.etcd.is_some(), member.worker),
            (None, machine) => machine
                .map(|host| roles(host.control_plane, host.etcd, host.worker))
                .unwrap_or_default(),
        };
        let present = (state.as_ref()).and_then(|state| Some((state, state.present.get(name)?)));
        match (hosts.why_absent(name), present) {
            (Some(failure), _) => host.problems.push(failure.to_string()),
            (None, Some((state, present))) => look_at(project, state, present, &mut host).await,
            (None, None) if machine.is_none() => host
                .problems
                .push("a member, but not in the inventory".to_owned()),
            (None, None) => host.problems.push("not installed".to_owned()),
        }
        if let Some(nodes) = nodes
            .as_ref()
            .filter(|_| member.is_some_and(|member| member.is_node()))
        {
            note_node(nodes.get(name), &mut host);
        }
        host
    };
    status.hosts = join_all(names.into_iter().map(describe).collect::<Vec<_>>()).await;
    status.healthy =
        status.problems.is_empty() && status.hosts.iter().all(|host| host.problems.is_empty());
    status
}

impl HostStatus {
    fn row(&self) -> [String; 5] {
        let state = match self.ready {
            _ if !self.reachable => "Unreachable",
            Some(false) => "NotReady",
            _ if !self.problems.is_empty() => "Unhealthy",
            Some(true) => "Ready",
            None => "Healthy",
        };
        let known = |value: &Option<String>| value.clone().unwrap_or_else(|| "-".to_owned());
        [
            self.name.clone(),
            state.to_owned(),
            self.roles.join(","),
            known(&self.kubelet),
            known(&self.certificates_expire),
        ]
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, not) = (&self.name, if self.healthy { "" } else { "not " });
        let version = (self.version.as_ref()).map(|version| format!(" (Kubernetes {version})"));
        let version = version.unwrap_or_default();
        write!(f, "Cluster {name}{version} is {not}healthy.")?;
        let of_hosts = self.hosts.iter().flat_map(|host| {
            host.problems
                .iter()
                .map(|problem| format!("{}: {problem}", host.name))
        });
        let problems: Vec<String> = self.problems.iter().cloned().chain(of_hosts).collect();
        write_notes(f, "Problems", &problems)?;
        let of_etcd = self.etcd.iter().flat_map(|etcd| &etcd.warnings);
        let warnings = Vec::from_iter(self.warnings.iter().chain(of_etcd).cloned());
        write_notes(f, "Warnings", &warnings)?;
        let header = ["HOST", "STATE", "ROLES", "KUBELET", "CERTS UNTIL"].map(str::to_owned);
        let rows = self.hosts.iter().map(HostStatus::row);
        write!(f, "\n\n{}", table::render([header].into_iter().chain(rows)))?;
        if let Some(etcd) = &self.etcd {
            write!(f, "\n\n{}", etcd.summary())?;
        }
        if !self.addons.is_empty() {
            write!(f, "\n\n{}", addons::status::table(&self.addons))?;
        }
        if let Some(updates) = &self.updates {
            write!(f, "\n\n{updates}")?;
        }
        Ok(())
    }
}
