//! kubeadm's input, and the kubelet's configuration.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::ansible::template::to_yaml;
use crate::artifacts::release::Release;
use crate::artifacts::release::rules::{KUBEADM_API, Minor};
use crate::base::hash;
use crate::base::json::merge;
use crate::cluster::pki::encryption::Phase;
use crate::cluster::{hardening, node, pki};
use crate::config::kubelet_overrides::{signs_kubelet, users_kubelet};
use crate::config::{Cluster, Component, RuntimeLayout, Volume, addresses, layout};
use crate::host::installed;
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::Survey;

fn pairs<'a>(entries: impl IntoIterator<Item = (&'a str, impl AsRef<str>)>) -> Vec<Value> {
    entries
        .into_iter()
        .map(|(name, value)| json!({"name": name, "value": value.as_ref()}))
        .collect()
}

/// `value` as a container's command must spell it. The kubelet reads `$$` as `$`, and `$(NAME)` as
/// an environment variable; a value with neither stays as it is.
fn literal(value: &str) -> String {
    let names_variable = |rest: &str| rest.starts_with(|c: char| c.is_ascii_uppercase());
    match value.contains("$$") || value.split("$(").skip(1).any(names_variable) {
        true => value.replace('$', "$$"),
        false => value.to_owned(),
    }
}

/// One static pod's settings. `inputs` stands for the files that it reads only at start.
fn component(
    name: &str,
    ours: &[(&str, &str)],
    users: &Component,
    inputs: Option<&Inputs>,
) -> Value {
    let ours =
        (ours.iter().chain(&hardening::FLAGS)).map(|(name, value)| (*name, (*value).to_owned()));
    let theirs = users.extra_args.iter();
    let theirs = theirs.map(|(name, value)| (name.as_str(), literal(value)));
    let arguments: IndexMap<&str, String> = ours.chain(theirs).collect();
    // The name lets scripts find the process; the two hashes make the kubelet replace the pod.
    let revision = inputs.filter(|_| name == "kube-apiserver");
    let revision = revision.map(|inputs| hash::revision(&inputs.api_server));
    let stamp = inputs.and_then(|inputs| inputs.certificates.get(name));
    let environment = [("PROVISION_POD", name)]
        .into_iter()
        .chain(revision.as_deref().map(|sum| ("PROVISION_REVISION", sum)))
        .chain(stamp.map(|sum| (pki::stamp::VARIABLE, sum.as_str())));
    let mut settings = json!({"extraArgs": pairs(arguments), "extraEnvs": pairs(environment)});
    if !users.extra_volumes.is_empty() {
        let volumes = Vec::from_iter(users.extra_volumes.iter().map(volume));
        merge(&mut settings, &json!({"extraVolumes": volumes}));
    }
    settings
}

fn volume(volume: &Volume) -> Value {
    json!({
        "name": volume.name,
        "hostPath": volume.host_path,
        "mountPath": volume.mount_path,
        "readOnly": volume.read_only,
        "pathType": volume.kind.unwrap_or_default(),
    })
}

/// What each static pod reads only at start, on one host.
pub(crate) struct Inputs {
    /// The text of the files that `cluster.yaml` gives it.
    pub api_server: String,
    /// Each pod's [`pki::stamp`].
    pub certificates: BTreeMap<&'static str, String>,
    /// Some kubelets may still serve a certificate of their own making.
    pub trusts_any_kubelet: bool,
}

/// The ClusterConfiguration: for one host's manifests with `inputs`, for the cluster without.
pub(crate) fn cluster(
    cluster: &Cluster,
    release: &Release,
    membership: &Membership,
    encryption: Option<Phase>,
    inputs: Option<&Inputs>,
) -> Value {
    let kubernetes = &cluster.kubernetes;
    let image = release
        .component("kube-apiserver")
        .and_then(|component| component.images.first());
    // kubeadm makes the images' tags of this.
    let tagged = image.and_then(|image| installed::tag_version(&image.name));
    // Without a grace period, open watches keep a stopping API server alive until it is killed.
    // The delay lets balancers see it fail its check while it still serves.
    let mut api_arguments = vec![
        ("shutdown-watch-termination-grace-period", "1s"),
        ("shutdown-delay-duration", "3s"),
    ];
    let (ca, signer) = (layout::pki("ca.crt"), layout::pki(pki::SIGNER_FILE));
    let all_signed = (membership.nodes()).all(|node| signs_kubelet(cluster, &node.name));
    if all_signed && !inputs.is_some_and(|inputs| inputs.trusts_any_kubelet) {
        api_arguments.push(("kubelet-certificate-authority", &ca));
    }
    let encryption = encryption.map(Phase::path);
    if let Some(path) = &encryption {
        api_arguments.push((layout::ENCRYPTION_FLAG, path));
    }
    let (server, _) = hardening::api_server(kubernetes, Minor::of(&release.version), membership);
    let mut api_server = component("kube-apiserver", &api_arguments, &server, inputs);
    let mut names = vec!["localhost", "127.0.0.1"];
    names.extend(kubernetes.api.sans.iter().map(String::as_str));
    merge(&mut api_server, &json!({"certSANs": names}));
    let validity = format!("{}s", cluster.certificates.validity.as_secs());
    let manager_arguments = [
        // Pod CIDRs come from the membership, so that routes can be laid before a node has joined.
        ("allocate-node-cidrs", "false"),
        ("cluster-signing-cert-file", &signer),
        ("cluster-signing-duration", &validity),
    ];
    json!({
        "apiVersion": KUBEADM_API,
        "kind": "ClusterConfiguration",
        "clusterName": cluster.name,
        "kubernetesVersion": format!("v{}", tagged.as_ref().unwrap_or(&release.version)),
        "imageRepository": release.image_repository(),
        "controlPlaneEndpoint": addresses::api_endpoint(cluster),
        "encryptionAlgorithm": cluster.certificates.key_type.name(),
        "certificateValidityPeriod": validity,
        "networking": {
            "podSubnet": addresses::pod_cidrs(&cluster.network),
            "serviceSubnet": addresses::service_cidrs(&cluster.network),
            "dnsDomain": cluster.network.dns_domain,
        },
        "etcd": {"external": {
            "endpoints": membership.etcd_hosts().map(MemberRecord::etcd_client_url).collect::<Vec<_>>(),
            "caFile": layout::pki("etcd/ca.crt"),
            "certFile": layout::pki("apiserver-etcd-client.crt"),
            "keyFile": layout::pki("apiserver-etcd-client.key"),
        }},
        "apiServer": api_server,
        "controllerManager": component("kube-controller-manager", &manager_arguments, &kubernetes.controller_manager, inputs),
        "scheduler": component("kube-scheduler", &[], &kubernetes.scheduler, inputs),
        "dns": {"disabled": true},
        "proxy": {"disabled": true},
    })
}

fn registration(member: &MemberRecord, runtime: RuntimeLayout, taints: &[Value]) -> Value {
    json!({
        "name": member.name,
        "criSocket": runtime.endpoint(),
        "taints": taints,
        "kubeletExtraArgs": [
            {"name": "node-ip", "value": member.node_ips()},
            {"name": "hostname-override", "value": member.name},
        ],
    })
}

pub(crate) fn init(member: &MemberRecord, runtime: RuntimeLayout) -> Value {
    json!({
        "apiVersion": KUBEADM_API,
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": member.address, "bindPort": layout::API_PORT},
        "nodeRegistration": registration(member, runtime, &[]),
        // The phase that sets up joining insists on making a token. It is deleted with ours.
        "bootstrapTokens": [{"description": super::token::UNUSED, "ttl": "1m"}],
    })
}

/// Discovery is by a file that holds the cluster's CA, so the API server is verified.
pub(crate) fn join(
    member: &MemberRecord,
    runtime: RuntimeLayout,
    taints: &[Value],
    folder: &str,
) -> Value {
    json!({
        "apiVersion": KUBEADM_API,
        "kind": "JoinConfiguration",
        "discovery": {"file": {"kubeConfigPath": format!("{folder}/discovery.conf")}},
        "nodeRegistration": registration(member, runtime, taints),
        "patches": {"directory": format!("{folder}/patches")},
    })
}

/// The KubeletConfiguration that all nodes share.
pub(crate) fn shared_kubelet(cluster: &Cluster) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": layout::pki("ca.crt")},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": addresses::cluster_dns(cluster),
        "clusterDomain": cluster.network.dns_domain,
        "containerRuntimeEndpoint": cluster.runtime.usual_layout().endpoint(),
        "healthzBindAddress": "127.0.0.1",
        "healthzPort": layout::KUBELET_HEALTH_PORT,
        "rotateCertificates": true,
        "staticPodPath": layout::MANIFESTS,
    })
}

/// One node's KubeletConfiguration: the shared one, what the host calls for, then the user's.
pub(crate) fn kubelet(
    cluster: &Cluster,
    membership: &Membership,
    member: &MemberRecord,
    survey: &Survey,
) -> Value {
    let (mut config, facts) = (shared_kubelet(cluster), &survey.facts);
    let endpoint = survey.runtime_layout(cluster.runtime).endpoint();
    merge(&mut config, &json!({"containerRuntimeEndpoint": endpoint}));
    let resolver = facts.pod_resolver().unwrap_or(layout::POD_RESOLVER);
    merge(&mut config, &json!({"resolvConf": resolver}));
    if signs_kubelet(cluster, &member.name) {
        merge(&mut config, &json!({"serverTLSBootstrap": true}));
    }
    if facts.container {
        merge(&mut config, &json!({"failSwapOn": false}));
    }
    if member.control_plane && !member.worker {
        merge(
            &mut config,
            &json!({"registerWithTaints": [node::control_plane_taint()]}),
        );
    }
    let users = users_kubelet(cluster, &member.name);
    merge(&mut config, &hardening::kubelet(facts, &users, membership));
    merge(&mut config, &users);
    config
}

/// Several documents as one input for kubeadm.
pub(crate) fn documents(documents: &[Value]) -> String {
    Vec::from_iter(documents.iter().map(to_yaml)).join("---\n")
}
