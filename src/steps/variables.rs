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

/// The part of CoreDNS's Deployment that follows from which nodes there are.
#[derive(PartialEq)]
pub(crate) struct DnsPlacement {
    pub replicas: u64,
    pub tolerations: Value,
}

pub(crate) fn dns_placement(ctx: &ClusterContext) -> DnsPlacement {
    let nodes = nodes(ctx);
    let open = |machine: &&&Machine| {
        machine
            .taints
            .iter()
            .all(|taint| taint.effect == "PreferNoSchedule" || taint.key == node::CONTROL_PLANE)
    };
    let (candidates, tolerations) = match nodes.iter().filter(open).count() {
        0 => (nodes.len(), json!([{"operator": "Exists"}])),
        open => (
            open,
            json!([{"key": "CriticalAddonsOnly", "operator": "Exists"}, node::control_plane_taint()]),
        ),
    };
    DnsPlacement {
        replicas: candidates.clamp(1, 2) as u64,
        tolerations,
    }
}

pub(crate) fn for_manifests(ctx: &ClusterContext, dns: &DnsPlacement) -> Result<Scope, Failure> {
    let cluster = ctx.cluster();
    let resolves =
        |host: &Arc<Member>| host.record.is_node() && host.survey.facts.pod_resolver().is_some();
    let coredns = ctx.release()?.component("coredns");
    Ok(data([json!({
        "images": image_names(ctx.release()?),
        "api_endpoint": addresses::api_endpoint(cluster),
        "network": {"pods": addresses::pod_cidrs(&cluster.network), "dns_domain": cluster.network.dns_domain},
        "proxy": cluster.network.proxy,
        "feature_gates": cluster.kubernetes.feature_gates,
        "dns": {
            "address": addresses::dns_address(&cluster.network),
            "upstreams": cluster.network.dns_upstreams,
            "forwards": addresses::sets_dns_upstream(cluster) || ctx.state.present.values().any(resolves),
            // Or a new Service would stay unknown for 30 s to whoever has asked too early.
            "can_disable_cache": coredns.is_some_and(|dns| rules::coredns_can_disable_cache(&dns.version)),
            "replicas": dns.replicas,
            "tolerations": dns.tolerations,
        },
    })]))
}
