//! What each host gets from the release, and the variables of the built-in roles and manifests.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::observe::Present;
use super::run::{Site, Stage};
use crate::event::Failure;
use crate::kubeadm::config;
use crate::release::{Arch, File, Image, Release};
use crate::roster::Member;
use crate::spec::{Cluster, Machine, ProxyMode};
use crate::template::{Scope, Vars};
use crate::{network, node};

/// What kube-proxy would set, were it allowed to.
const CONNECTIONS_PER_CPU: u64 = 32_768;
const LEAST_CONNECTIONS: u64 = 131_072;

fn among(parts: &[(bool, &[&'static str])]) -> Vec<&'static str> {
    parts
        .iter()
        .filter(|(runs, _)| *runs)
        .flat_map(|(_, names)| names.iter().copied())
        .collect()
}

fn programs(member: &Member) -> Vec<&'static str> {
    among(&[
        (member.etcd.is_some(), &["etcd"]),
        (
            member.is_node(),
            &["containerd", "runc", "cni-plugins", "kubelet"],
        ),
        // On an etcd host, the renewal timer signs with it.
        (true, &["kubeadm"]),
        (member.control_plane, &["kubectl"]),
    ])
}

pub fn arch(host: &Present) -> Result<Arch, Failure> {
    host.survey.arch().ok_or_else(|| {
        Failure::new(format!(
            "unsupported architecture {}",
            host.survey.facts.machine
        ))
    })
}

pub fn files<'a>(release: &'a Release, host: &Present) -> Result<Vec<&'a File>, Failure> {
    let arch = arch(host)?;
    // A host that runs only etcd keeps its first kubeadm, since all that it does there is sign.
    let has_signer = !host.member.is_node() && host.survey.installed.links.contains_key("kubeadm");
    Ok(programs(&host.member)
        .into_iter()
        .filter(|component| !(has_signer && *component == "kubeadm"))
        .flat_map(|component| release.files(component, arch))
        .collect())
}

pub fn images<'a>(
    cluster: &Cluster,
    release: &'a Release,
    host: &Present,
) -> Result<Vec<&'a Image>, Failure> {
    let (member, arch) = (&host.member, arch(host)?);
    let components = among(&[
        (member.is_node(), &["pause", "kube-proxy", "coredns"]),
        (
            member.is_node() && network::balances_locally(cluster),
            &["haproxy"],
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
    Ok(components
        .into_iter()
        .filter_map(|component| release.image(component, arch))
        .collect())
}

fn image_names(release: &Release) -> BTreeMap<&str, &str> {
    let components = release.components.iter();
    components
        .filter_map(|(name, component)| {
            Some((name.as_str(), component.images.first()?.name.as_str()))
        })
        .collect()
}

fn preparation(cluster: &Cluster, host: &Present) -> Value {
    let facts = &host.survey.facts;
    let mut sysctls = BTreeMap::from([
        ("net.ipv4.ip_forward", 1),
        ("net.bridge.bridge-nf-call-iptables", 1),
        ("net.bridge.bridge-nf-call-ip6tables", 1),
    ]);
    if !facts.container {
        sysctls.insert(
            "net.netfilter.nf_conntrack_max",
            facts
                .cpus
                .saturating_mul(CONNECTIONS_PER_CPU)
                .max(LEAST_CONNECTIONS),
        );
    }
    let mut sysctls: IndexMap<String, u64> = sysctls
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect();
    if cluster.network.ipv6.is_some() {
        // First, or forwarding would take away the default route that a router gave the host.
        let with_ipv6 = facts
            .addresses
            .iter()
            .filter(|own| own.network.addr().is_ipv6());
        let of_pods = |device: &str| {
            let mut prefixes = cluster.network.plugin.devices().iter();
            device == "cni0" || prefixes.any(|prefix| device.starts_with(prefix))
        };
        for own in with_ipv6
            .filter(|own| facts.router_advertised.contains(&own.device) && !of_pods(&own.device))
        {
            let device = own.device.replace('.', "/");
            sysctls.insert(format!("net.ipv6.conf.{device}.accept_ra"), 2);
        }
        sysctls.insert("net.ipv6.conf.all.forwarding".into(), 1);
    }
    let mut modules = vec!["overlay", "br_netfilter", "nf_conntrack"];
    if cluster.network.proxy.mode == ProxyMode::Ipvs {
        modules.extend(["ip_vs", "ip_vs_rr"]);
    }
    let of_addons = cluster.host_needs(&host.machine);
    for module in of_addons.modules {
        if !modules.contains(&module) {
            modules.push(module);
        }
    }
    let mut needed = vec![
        ("iptables", "iptables", true),
        ("modprobe", "kmod", !facts.container),
    ];
    let packages = of_addons.packages.iter();
    needed.extend(packages.map(|(program, package)| (*program, *package, true)));
    let missing = needed
        .iter()
        .filter(|(program, _, needed)| *needed && !facts.programs.contains(*program));
    let kubelet = config::users_kubelet(cluster, &host.member.name);
    let keeps_swap = kubelet.get("failSwapOn") == Some(&json!(false));
    json!({
        "missing_packages": missing.map(|(_, package, _)| package).collect::<Vec<_>>(),
        "own_kernel": !facts.container,
        "modules": modules,
        "sysctls": sysctls,
        "swap": facts.swap,
        "forbid_swap": !facts.container && !keeps_swap,
    })
}

fn data(parts: impl IntoIterator<Item = Value>) -> Scope {
    let maps = parts.into_iter().filter_map(|part| match part {
        Value::Object(map) => Some(map),
        _ => None,
    });
    Scope::empty().with_data(maps.flatten().collect::<Vars>())
}

/// Built-in roles see no inventory variable, so no name of the user's can collide with ours.
pub fn for_host(site: &Site, more: Value) -> Result<Scope, Failure> {
    let only_certificates = site.run.certs.get().is_some();
    let always = json!({
        "member": site.here.member,
        "only_certificates": only_certificates,
        "etcd_trust": super::certs::replace::etcd_trust(site),
        "files": {},
    });
    // Such a run installs nothing, and so needs no bundle.
    if only_certificates {
        return Ok(data([always, more]));
    }
    let (release, arch) = (site.release()?, arch(&site.here)?);
    let staged = |component| {
        let unit = match component {
            "runc" | "cni-plugins" => "containerd",
            own => own,
        };
        let linked = |file: &File| {
            let links = &site.here.survey.installed.links;
            site.kept(unit).and(links.get(&file.name).cloned())
        };
        let path = |file: &File| linked(file).unwrap_or_else(|| file.staged_path());
        let paths = release
            .files(component, arch)
            .filter(|file| {
                !site
                    .here
                    .survey
                    .installed
                    .is_replaced(component, &file.name)
            })
            .map(|file| (file.name.as_str(), path(file)));
        (component, paths.collect::<BTreeMap<_, _>>())
    };
    let (mut images, sandbox) = (image_names(release), &site.here.survey.installed.sandbox);
    // A new one would restart the runtime of a node that is to stay as it is.
    if let Some((_, sandbox)) = site.kept("kubelet").zip(sandbox.as_deref()) {
        images.insert("pause", sandbox);
    }
    let shared = json!({
        "host": preparation(site.cluster(), &site.here),
        "files": programs(&site.here.member).into_iter().map(staged).collect::<BTreeMap<_, _>>(),
        "images": images,
    });
    Ok(data([always, shared, more]))
}

pub fn for_manifests(stage: &Stage) -> Result<Scope, Failure> {
    let cluster = stage.cluster();
    let nodes: Vec<&Machine> = stage
        .view
        .roster
        .nodes()
        .filter_map(|member| stage.run.project.machine(&member.name))
        .collect();
    let open = |machine: &&&Machine| {
        machine
            .taints
            .iter()
            .all(|taint| taint.effect == "PreferNoSchedule" || taint.key == node::CONTROL_PLANE)
    };
    let resolves = |host: &std::sync::Arc<Present>| {
        host.member.is_node() && host.survey.facts.pod_resolver().is_some()
    };
    let (candidates, tolerations) = match nodes.iter().filter(open).count() {
        0 => (nodes.len(), json!([{"operator": "Exists"}])),
        open => (
            open,
            json!([{"key": "CriticalAddonsOnly", "operator": "Exists"}, node::control_plane_taint()]),
        ),
    };
    Ok(data([json!({
        "images": image_names(stage.release()?),
        "api_endpoint": network::api_endpoint(cluster),
        "network": {"pods": network::pod_ranges(&cluster.network), "dns_domain": cluster.network.dns_domain},
        "proxy": cluster.network.proxy,
        "feature_gates": cluster.kubernetes.feature_gates,
        "dns": {
            "address": network::dns_address(&cluster.network),
            "upstreams": cluster.network.dns_upstreams,
            "forwards": network::names_its_resolver(cluster) || stage.view.present.values().any(resolves),
            "replicas": candidates.clamp(1, 2),
            "tolerations": tolerations,
        },
    })]))
}
