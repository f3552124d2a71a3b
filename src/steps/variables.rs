//! What each host gets from the release, and the variables of the built-in roles and manifests.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::context::{ClusterContext, HostContext};
use super::state::Member;
use super::those;
use crate::ansible::template::{Scope, Vars};
use crate::artifacts::release::{Arch, File, Image, RUNTIMES, Release, rules};
use crate::base::event::Failure;
use crate::base::json::merge;
use crate::cluster::api::{count, items};
use crate::cluster::{hardening, node};
use crate::config::{Cluster, Machine, addresses, layout};
use crate::host::membership::MemberRecord;
use crate::host::system;

fn among(parts: &[(bool, &[&'static str])]) -> Vec<&'static str> {
    those(parts.iter().copied()).flatten().copied().collect()
}

fn binaries(member: &MemberRecord) -> Vec<&'static str> {
    among(&[
        (member.etcd.is_some(), &["etcd"]),
        // A cluster's release has only those that it uses.
        (member.is_node(), &RUNTIMES),
        (member.is_node(), &["cni-plugins", "kubelet"]),
        // On an etcd host, the renewal timer signs with it.
        (true, &["kubeadm"]),
        (member.control_plane, &["kubectl"]),
    ])
}

pub(crate) fn arch(host: &Member) -> Result<Arch, Failure> {
    host.survey
        .arch()
        .ok_or_else(|| failure!("unsupported architecture {}", host.survey.facts.machine))
}

pub(crate) fn files<'a>(release: &'a Release, host: &Member) -> Result<Vec<&'a File>, Failure> {
    let arch = arch(host)?;
    // A host that runs only etcd keeps its first kubeadm, since all that it does there is sign.
    let has_signer = !host.record.is_node() && host.survey.installed.links.contains_key("kubeadm");
    Ok(binaries(&host.record)
        .into_iter()
        .filter(|component| !(has_signer && *component == "kubeadm"))
        .flat_map(|component| release.files(component, arch))
        .collect())
}

pub(crate) fn images<'a>(
    cluster: &Cluster,
    release: &'a Release,
    host: &Member,
) -> Result<Vec<&'a Image>, Failure> {
    let (member, arch) = (&host.record, arch(host)?);
    let components = among(&[
        (member.is_node(), &["pause", "kube-proxy", "coredns"]),
        (
            member.is_node() && addresses::balances_locally(cluster),
            &["haproxy"],
        ),
        (
            member.is_node()
                && cluster.network.wants_enforcer()
                && host.survey.facts.enforcer.can_run,
            &[rules::ENFORCER],
        ),
        (
            member.control_plane,
            &[
                "kube-apiserver",
                "kube-controller-manager",
                "kube-scheduler",
            ],
        ),
    ]);
    let mut images = Vec::from_iter(
        components
            .into_iter()
            .filter_map(|name| release.image(name, arch)),
    );
    let of_addons = release
        .component(super::project::bundle::ADDON_IMAGES)
        .filter(|_| member.is_node());
    for image in of_addons.iter().flat_map(|addons| &addons.images) {
        if image.arch == arch && images.iter().all(|other| other.name != image.name) {
            images.push(image);
        }
    }
    Ok(images)
}

/// Empty if the release lacks the component.
pub(crate) fn version(release: &Release, component: &str) -> String {
    let component = release.component(component);
    component.map_or(String::new(), |component| component.version.to_string())
}

fn image_names(release: &Release) -> BTreeMap<&str, &str> {
    let components = release.components.iter();
    components
        .filter_map(|(name, component)| {
            Some((name.as_str(), component.images.first()?.name.as_str()))
        })
        .collect()
}

/// The host's own on a node that is to stay as it is, since a new one would restart its runtime.
pub(crate) fn pause(ctx: &HostContext) -> Result<&str, Failure> {
    let kept = (ctx.kept("kubelet")).and(ctx.member.survey.installed.sandbox.as_deref());
    let ours = image_names(ctx.release()?).remove("pause");
    Ok(kept.or(ours).unwrap_or_default())
}

pub(crate) fn data(parts: impl IntoIterator<Item = Value>) -> Scope {
    let maps = parts.into_iter().filter_map(|part| match part {
        Value::Object(map) => Some(map),
        _ => None,
    });
    Scope::empty().with_data(maps.flatten().collect::<Vars>())
}

/// Built-in roles see no inventory variable, so no name of the user's can collide with ours.
pub(crate) fn for_host(ctx: &HostContext, more: Value) -> Result<Scope, Failure> {
    let only_certificates = ctx.state.only_certificates.is_some();
    let (cluster, runtime) = (ctx.cluster(), ctx.runtime());
    let always = json!({
        "cri": {
            "unit": runtime.unit(),
            "endpoint": runtime.endpoint(),
            "oci": cluster.oci_runtime.name(),
        },
        "member": ctx.member.record,
        "only_certificates": only_certificates,
        "etcd_trust": super::certificates::etcd_trust(ctx),
        "files": {},
    });
    // Such a run installs nothing, and so needs no bundle.
    if only_certificates || ctx.run.removes() {
        return Ok(data([always, more]));
    }
    let (release, arch) = (ctx.release()?, arch(&ctx.member)?);
    let installed = &ctx.member.survey.installed;
    let staged = |component| {
        let unit = match component {
            "runc" | "crun" | "crictl" | "cni-plugins" => release.runtime(),
            other => other,
        };
        let linked = |file: &File| ctx.kept(unit).and(installed.links.get(&file.name).cloned());
        let path = |file: &File| linked(file).unwrap_or_else(|| file.staged_path());
        let paths = release
            .files(component, arch)
            .filter(|file| !installed.is_replaced(component, &file.name))
            .map(|file| (file.name.as_str(), path(file)));
        (component, paths.collect::<BTreeMap<_, _>>())
    };
    let mut images = image_names(release);
    images.insert("pause", pause(ctx)?);
    let etcd = (ctx.kept("etcd")).or(release.component("etcd").map(|etcd| &etcd.version));
    let shared = json!({
        "etcd_has_feature_gates": etcd.is_some_and(rules::etcd_has_feature_gates),
        "etcd_flags": cluster.etcd.flags.all,
        "has_old_etcd_settings": ctx.member.survey.facts.has(layout::OLD_ETCD_SETTINGS),
        "ciphers": hardening::CIPHERS,
        "host": system::node::preparation(ctx.cluster(), &ctx.member.machine, &ctx.member.survey.facts),
        "files": binaries(&ctx.member.record).into_iter().map(staged).collect::<BTreeMap<_, _>>(),
        "images": images,
    });
    Ok(data([always, shared, more]))
}

/// The nodes that are members, and in the inventory.
pub(crate) fn nodes(ctx: &ClusterContext) -> Vec<&Machine> {
    let members = ctx.state.membership.nodes();
    Vec::from_iter(members.filter_map(|member| ctx.run.project.machine(&member.name)))
}

/// CoreDNS gets one more replica for so many nodes.
const NODES_PER_REPLICA: usize = 16;
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// The part of CoreDNS's Deployment that follows from which nodes there are.
#[derive(PartialEq)]
pub(crate) struct DnsPlacement {
    pub replicas: u64,
    pub tolerations: Value,
    /// There are more replicas than nodes for them.
    pub is_crowded: bool,
}

impl DnsPlacement {
    pub(crate) fn among(cluster: &Cluster, nodes: &[&Machine]) -> Self {
        let open = |machine: &&&Machine| {
            machine
                .taints
                .iter()
                .all(|taint| taint.effect == "PreferNoSchedule" || taint.key == node::CONTROL_PLANE)
        };
        let mut tolerations = vec![
            json!({"key": "CriticalAddonsOnly", "operator": "Exists"}),
            node::control_plane_taint(),
        ];
        // A cloud controller may need cluster DNS to reach its cloud.
        if cluster.kubernetes.has_external_cloud {
            tolerations.push(json!({"key": node::UNINITIALIZED, "operator": "Exists"}));
        }
        let (candidates, tolerations) = match nodes.iter().filter(open).count() {
            0 => (nodes.len().max(1), json!([{"operator": "Exists"}])),
            open => (open, json!(tolerations)),
        };
        let grown = nodes.len().div_ceil(NODES_PER_REPLICA).max(2);
        let replicas = (cluster.network.dns.replicas).unwrap_or(grown.min(candidates) as u64);
        Self {
            replicas,
            tolerations,
            is_crowded: replicas > candidates as u64,
        }
    }

    pub(crate) fn of(deployment: &Value) -> Self {
        let required = format!("/spec/template/spec/affinity/podAntiAffinity/{REQUIRED}");
        Self {
            replicas: count(deployment, "/spec/replicas"),
            tolerations: json!(items(deployment, "/spec/template/spec/tolerations")),
            is_crowded: deployment.pointer(&required).is_none(),
        }
    }

    /// Required where it can be met, or all replicas would land on the first node that is Ready.
    /// Only pods of one revision repel each other, so that a single node can take a rollout.
    fn anti_affinity(&self) -> Value {
        let term = json!({
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"k8s-app": "kube-dns"}},
            "matchLabelKeys": ["pod-template-hash"],
        });
        match self.is_crowded {
            true => json!({PREFERRED: [{"weight": 100, "podAffinityTerm": term}]}),
            false => json!({REQUIRED: [term]}),
        }
    }

    /// The merge patch of a Deployment that is `placed` so.
    pub(crate) fn patch(&self, placed: &Self) -> Value {
        let mut pod = json!({"tolerations": self.tolerations});
        if self.is_crowded != placed.is_crowded {
            let mut rules = json!({REQUIRED: null, PREFERRED: null});
            merge(&mut rules, &self.anti_affinity());
            merge(&mut pod, &json!({"affinity": {"podAntiAffinity": rules}}));
        }
        json!({"spec": {"replicas": self.replicas, "template": {"spec": pod}}})
    }
}

pub(crate) fn dns_placement(ctx: &ClusterContext) -> DnsPlacement {
    DnsPlacement::among(ctx.cluster(), &nodes(ctx))
}

/// The variables of kube-proxy and CoreDNS, but for their images.
pub(crate) fn of_services(
    cluster: &Cluster,
    dns: &DnsPlacement,
    forwards: bool,
    can_disable_cache: bool,
) -> Value {
    let network = &cluster.network;
    let zones = network.dns.zones.iter();
    let zones = zones.map(|(name, servers)| json!({"name": name, "servers": servers}));
    let hosts = network.dns.hosts.iter().flat_map(|(name, all)| {
        (all.iter()).map(move |address| json!({"name": name, "address": address}))
    });
    json!({
        "api_endpoint": addresses::api_endpoint(cluster),
        "network": {"pods": addresses::pod_cidrs(network), "dns_domain": network.dns_domain},
        "proxy": network.proxy,
        "proxy_config": network.proxy_config,
        "feature_gates": cluster.kubernetes.feature_gates,
        "dns": {
            "address": addresses::dns_address(network),
            "upstreams": network.dns_upstreams,
            "zones": Vec::from_iter(zones),
            "hosts": Vec::from_iter(hosts),
            "forwards": forwards,
            "can_disable_cache": can_disable_cache,
            "replicas": dns.replicas,
            "tolerations": dns.tolerations,
            "anti_affinity": dns.anti_affinity(),
        },
    })
}

pub(crate) fn for_manifests(ctx: &ClusterContext, dns: &DnsPlacement) -> Result<Scope, Failure> {
    let (cluster, release) = (ctx.cluster(), ctx.release()?);
    let resolves =
        |host: &Arc<Member>| host.record.is_node() && host.survey.facts.pod_resolver().is_some();
    let forwards =
        addresses::sets_dns_upstream(cluster) || ctx.state.present.values().any(resolves);
    // Or a new Service would stay unknown for 30 s to whoever has asked too early.
    let can_disable_cache = (release.component("coredns"))
        .is_some_and(|dns| rules::coredns_can_disable_cache(&dns.version));
    Ok(data([
        json!({"images": image_names(release)}),
        of_services(cluster, dns, forwards, can_disable_cache),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::load;

    #[test]
    fn replicas_grow_with_the_cluster_unless_they_are_set() {
        for (line, hosts, replicas, is_crowded) in [
            ("", "", 2, false),
            ("", "n[1:30]", 2, false),
            ("", "n[1:31]", 3, false),
            ("network: {dns_replicas: 1}", "n[1:31]", 1, false),
            ("network: {dns_replicas: 3}", "", 3, true),
        ] {
            let cluster = load(line, hosts).unwrap();
            let placed = DnsPlacement::among(&cluster, &Vec::from_iter(&cluster.machines));
            assert_eq!((placed.replicas, placed.is_crowded), (replicas, is_crowded));
        }
    }
}
