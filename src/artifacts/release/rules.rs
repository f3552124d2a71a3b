//! Everything that depends on a component's version. No other module compares with a literal one.

use std::fmt;

use semver::Version;

/// A release line, such as 1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Minor(pub u64, pub u64);

impl Minor {
    pub(crate) fn of(version: &Version) -> Self {
        Self(version.major, version.minor)
    }

    pub(crate) fn next(self) -> Self {
        self.plus(1)
    }

    pub(crate) fn plus(self, minors: u64) -> Self {
        Self(self.0, self.1.saturating_add(minors))
    }
}

impl fmt::Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// Before it, kubeadm needs binaries and options that the built-in roles do not give it.
pub(crate) const OLDEST_KUBERNETES: Minor = Minor(1, 32);

/// How many minors a kubelet or kube-proxy may be behind an API server, or apart from each other.
pub(crate) const NODE_LAG: u64 = 3;

/// The patch that every member must run before the first moves on to `next`. Earlier ones can
/// turn promoted members back into learners, or bring removed ones back.
pub(crate) fn etcd_floor(next: Minor) -> Option<Version> {
    match next {
        Minor(3, 6) => Some(Version::new(3, 5, 32)),
        Minor(3, 7) => Some(Version::new(3, 6, 11)),
        _ => None,
    }
}

/// Whether containerd may take over from that of `from` directly. Its RELEASES.md allows the next
/// minor and the next LTS release, and each of 2.0 to 2.3 is tested as an upgrade from 1.7.
pub(crate) fn containerd_may_follow(from: Minor, to: Minor) -> bool {
    to <= match from {
        Minor(1, 6) => Minor(2, 0),
        Minor(1, 7) => Minor(2, 3),
        _ => from.next(),
    }
}

/// Major, minor and patch: what a binary says of itself, whoever built it.
pub(crate) fn plain(version: &Version) -> Version {
    Version::new(version.major, version.minor, version.patch)
}

/// What kubeadm reads in every minor from [`OLDEST_KUBERNETES`] to 1.37.
pub(crate) const KUBEADM_API: &str = "kubeadm.k8s.io/v1beta4";

/// Of the API server's AuthenticationConfiguration.
pub(crate) fn authentication_api(kubernetes: Minor) -> &'static str {
    match kubernetes >= Minor(1, 34) {
        true => "apiserver.config.k8s.io/v1",
        false => "apiserver.config.k8s.io/v1beta1",
    }
}

/// Whether its corruption checks are feature gates, and not experimental flags.
pub(crate) fn etcd_has_feature_gates(etcd: &Version) -> bool {
    Minor::of(etcd) >= Minor(3, 6)
}

/// The components that have the version of Kubernetes itself.
pub(crate) const KUBERNETES_COMPONENTS: [&str; 7] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubeadm",
    "kubectl",
    "kubelet",
];

/// The component that enforces NetworkPolicies for `bridge` and `flannel`. A release may lack it.
pub const ENFORCER: &str = "kube-network-policies";

/// The name under which upstream publishes a component's image.
pub fn upstream_image(component: &str, version: &Version) -> Option<String> {
    // A tag cannot hold `+`.
    let tag = version.to_string().replace('+', "_");
    Some(match component {
        "kube-apiserver" | "kube-controller-manager" | "kube-scheduler" | "kube-proxy" => {
            format!("registry.k8s.io/{component}:v{tag}")
        }
        "pause" if version.patch == 0 => format!("registry.k8s.io/pause:{}", Minor::of(version)),
        "pause" => format!("registry.k8s.io/pause:{tag}"),
        "coredns" => format!("registry.k8s.io/coredns/coredns:v{tag}"),
        "haproxy" => format!("docker.io/library/haproxy:{tag}-alpine"),
        ENFORCER => format!("registry.k8s.io/networking/{component}:v{tag}"),
        _ => return None,
    })
}

/// containerd 2.3 has a version 4, and still reads 3.
pub(crate) fn containerd_config_version(containerd: &Version) -> u32 {
    if containerd.major >= 2 { 3 } else { 2 }
}

/// Whether CNI plugins are found by the list `bin_dirs`, and not by `bin_dir`.
pub(crate) fn containerd_lists_bin_dirs(containerd: &Version) -> bool {
    Minor::of(containerd) >= Minor(2, 1)
}

/// Whether its plugin `cache` can leave a zone out.
pub(crate) fn coredns_can_disable_cache(coredns: &Version) -> bool {
    plain(coredns) >= Version::new(1, 9, 4)
}

/// Whether calico-node has become a subcommand of `calico`.
pub(crate) fn calico_has_one_binary(calico: &str) -> bool {
    Version::parse(calico).is_ok_and(|version| Minor::of(&version) >= Minor(3, 33))
}

/// Whether it watches flowcontrol's v1beta3, which Kubernetes 1.32 removed.
pub(crate) fn kapp_watches_removed_api(kapp_controller: &str) -> bool {
    Version::parse(kapp_controller).is_ok_and(|version| Minor::of(&version) <= Minor(0, 53))
}

/// Whether it accepts cAdvisor's `--containerd`.
pub(crate) fn kubelet_has_containerd_flag(kubelet: &Version) -> bool {
    Minor::of(kubelet) < Minor(1, 37)
}

/// The oldest CRDs that Cilium's Gateway controller works with.
pub(crate) fn gateway_api_for_cilium(cilium: &str) -> Option<Version> {
    let cilium = Version::parse(cilium).ok()?;
    (Minor::of(&cilium) >= Minor(1, 20)).then(|| Version::new(1, 6, 1))
}

/// How many minors an addon may move at once.
#[derive(Clone, Copy)]
pub(crate) struct Reach {
    pub up: u64,
    pub down: u64,
}

/// What each project documents, on the way to the minor `to`. One with CRDs stores objects that an
/// older minor may not read, so it goes back only if its makers say so. The others store nothing.
pub(crate) fn addon_reach(addon: &str, to: Minor) -> Reach {
    const ANY: u64 = u64::MAX;
    let (up, down) = match addon {
        "cilium" => (1, 1),
        "cert-manager" => (1, 0),
        "antrea" => (4, 0),
        "calico" if to >= Minor(3, 33) => (2, 0),
        "calico" | "gateway-api" | "kapp-controller" | "metallb" | "multus" | "traefik" => (ANY, 0),
        _ => (ANY, ANY),
    };
    Reach { up, down }
}

/// What the first release of provision installed for an addon whose version it did not record.
pub(crate) fn unrecorded_version(addon: &str) -> Option<Version> {
    (addon == "helm").then(|| Version::new(3, 18, 4))
}

/// Whether it installs by server-side apply unless it is told not to.
pub(crate) fn helm_applies_on_the_server(helm: &Version) -> bool {
    helm.major >= 4
}

/// Helm 4's own way of waiting takes an object that it has not listed yet for deleted.
pub(crate) fn helm_wait_flag(helm: &Version) -> &'static str {
    if helm.major >= 4 {
        "--wait=legacy"
    } else {
        "--wait"
    }
}

/// Unless the kubelet's `failCgroupV1` is false.
pub(crate) fn refuses_cgroup_v1(kubernetes: Minor) -> bool {
    kubernetes >= Minor(1, 35)
}

/// The oldest external etcd that kubeadm's own preflight accepts.
fn least_etcd(kubernetes: Minor) -> Version {
    Version::new(3, 5, if kubernetes >= Minor(1, 34) { 24 } else { 11 })
}

/// The first patch of each line that containerd's RELEASES.md recommends. Empty if it has no row.
fn recommended_containerd(kubernetes: Minor) -> Vec<Version> {
    let lines: &[(u64, u64, u64)] = match kubernetes {
        Minor(1, 32) => &[(1, 6, 36), (1, 7, 24), (2, 0, 1), (2, 1, 0)],
        Minor(1, 33) => &[(1, 6, 36), (1, 7, 24), (2, 0, 4), (2, 1, 0)],
        Minor(1, 34) => &[(1, 6, 39), (1, 7, 28), (2, 0, 6), (2, 1, 3)],
        Minor(1, 35) => &[(1, 7, 28), (2, 1, 5), (2, 2, 0)],
        Minor(1, 36) => &[(2, 2, 0), (2, 3, 0)],
        _ => &[],
    };
    let version = |&(major, minor, patch): &_| Version::new(major, minor, patch);
    lines.iter().map(version).collect()
}

/// What upstream recommends in place of this version of `component`. It is never a refusal.
pub(crate) fn advice(kubernetes: &Version, component: &str, version: &Version) -> Option<String> {
    let (minor, actual) = (Minor::of(kubernetes), plain(version));
    let better = match component {
        "etcd" if actual < least_etcd(minor) => format!("{} or later", least_etcd(minor)),
        // CRI-O has a minor for each of Kubernetes.
        "cri-o" if Minor::of(&actual) != minor => minor.to_string(),
        "containerd" => {
            let lines = recommended_containerd(minor);
            let covers =
                |first: &Version| Minor::of(first) == Minor::of(&actual) && *first <= actual;
            if lines.is_empty() || lines.iter().any(covers) {
                return None;
            }
            Vec::from_iter(lines.iter().map(|first| format!("{first}+"))).join(", ")
        }
        _ => return None,
    };
    Some(format!(
        "release {kubernetes} has {component} {version}; for Kubernetes {minor} upstream recommends {better}"
    ))
}

/// The minor, binary and name of each flag that a binary has stopped accepting.
const REMOVED_FLAGS: &[(Minor, &str, &str)] = &[
    (Minor(1, 33), "kube-apiserver", "cloud-config"),
    (Minor(1, 33), "kube-apiserver", "cloud-provider"),
    (
        Minor(1, 37),
        "kube-controller-manager",
        "concurrent-service-syncs",
    ),
];

/// The feature gates that each minor removed. A binary that is given one does not start.
/// To 1.34 as the kubelet answers; later ones from `kube_features.go` and the changelogs.
const REMOVED_GATES: &[(Minor, &str)] = &[
    (
        Minor(1, 32),
        "CloudDualStackNodeIPs DRAControlPlaneController HPAContainerMetrics KMSv2 KMSv2KDF \
         LegacyServiceAccountTokenCleanUp MinDomainsInPodTopologySpread \
         NewVolumeManagerReconstruction NodeOutOfServiceVolumeDetach PodHostIPs ServerSideApply \
         ServerSideFieldValidation StableLoadBalancerNodeSet ValidatingAdmissionPolicy \
         ZeroLimitedNominalConcurrencyShares",
    ),
    (
        Minor(1, 33),
        "APIListChunking AdmissionWebhookMatchConditions AggregatedDiscoveryEndpoint AppArmor \
         AppArmorFields CPUManager DisableCloudProviders DisableKubeletCloudCredentialProviders \
         EfficientWatchResumption JobPodFailurePolicy KubeProxyDrainingTerminatingNodes \
         PDBUnhealthyPodEvictionPolicy PersistentVolumeLastPhaseTransitionTime \
         RemainingItemCount VolumeCapacityPriority WatchBookmark",
    ),
    (
        Minor(1, 34),
        "DevicePluginCDIDevices ElasticIndexedJob LegacySidecarContainers \
         PodDisruptionConditions StatefulSetStartOrdinal",
    ),
    (
        Minor(1, 35),
        "AllowServiceLBStatusOnNonLB ComponentSLIs CronJobsScheduledAnnotation \
         LoadBalancerIPMode PodIndexLabel SizeMemoryBackedVolumes StatefulSetAutoDeletePVC \
         StrictCostEnforcementForVAP StrictCostEnforcementForWebhooks \
         UserNamespacesPodSecurityStandards",
    ),
    (
        Minor(1, 36),
        "CSIMigrationPortworx HonorPVReclaimPolicy InPlacePodVerticalScalingAllocatedStatus \
         InTreePluginPortworxUnregister MemoryManager ServiceTrafficDistribution \
         StructuredAuthorizationConfiguration TopologyAwareHints \
         WatchFromStorageWithoutResourceVersion",
    ),
    (
        Minor(1, 37),
        "APIServerTracing AnyVolumeDataSource BtreeWatchCache ConsistentListFromCache \
         GangScheduling OrderedNamespaceDeletion PreventStaticPodAPIReferences \
         RelaxedDNSSearchValidation ResilientWatchCacheInitialization RetryGenerateName \
         SidecarContainers StreamingCollectionEncodingToJSON \
         StreamingCollectionEncodingToProtobuf WorkloadAwarePreemption",
    ),
];

/// The minor that removed `flag` from `binary`, if that is `kubernetes` or an earlier one.
pub(crate) fn flag_removed(kubernetes: Minor, binary: &str, flag: &str) -> Option<Minor> {
    let mut rows = REMOVED_FLAGS.iter();
    let (since, ..) = rows.find(|(_, of, name)| (*of, *name) == (binary, flag))?;
    (*since <= kubernetes).then_some(*since)
}

/// The same for a feature gate.
pub(crate) fn gate_removed(kubernetes: Minor, gate: &str) -> Option<Minor> {
    let mut rows = REMOVED_GATES.iter();
    let (since, _) = rows.find(|(_, names)| names.split(' ').any(|name| name == gate))?;
    (*since <= kubernetes).then_some(*since)
}
