//! `kubernetes.kubelet` and the variable `kubelet_config`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::fields::{Fields, LOGGING, Type};
use super::host_vars::HostVars;
use super::reader::Reader;
use super::values;
use crate::ansible::inventory::Vars;
use crate::base::problem::Problem;
use crate::base::yaml::Node;

/// The fields of `KubeletConfiguration`, from `config/v1beta1/types.go` in k8s.io/kubelet 0.37.
const TOP: &[(Type, &str)] = &[
    (
        Type::Boolean,
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach \
         enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer \
         enableSystemLogHandler enableSystemLogQuery failCgroupV1 failSwapOn \
         kernelMemcgNotification localStorageCapacityIsolation makeIPTablesUtilChains \
         mergeDefaultEvictionSettings protectKernelDefaults registerNode rotateCertificates \
         runOnce seccompDefault serializeImagePulls serverTLSBootstrap singleProcessOOMKill",
    ),
    (
        Type::Integer,
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS \
         evictionMaxPodGracePeriod healthzPort imageGCHighThresholdPercent \
         imageGCLowThresholdPercent iptablesDropBit iptablesMasqueradeBit kubeAPIBurst \
         kubeAPIQPS maxOpenFiles maxParallelImagePulls maxPods nodeLeaseDurationSeconds \
         nodeStatusMaxImages oomScoreAdj podPidsLimit podsPerCore port readOnlyPort \
         registryBurst registryPullQPS",
    ),
    (
        Type::Text,
        "address cgroupDriver cgroupRoot clusterDomain \
         configMapAndSecretChangeDetectionStrategy containerLogMaxSize containerRuntimeEndpoint \
         contentType cpuManagerPolicy hairpinMode healthzBindAddress \
         imagePullCredentialsVerificationPolicy imageServiceEndpoint kubeReservedCgroup \
         kubeletCgroups memoryManagerPolicy memoryReservationPolicy podCIDR podLogsDir \
         providerID reservedSystemCPUs resolvConf showHiddenMetricsForVersion staticPodPath \
         staticPodURL systemCgroups systemReservedCgroup tlsCertFile tlsMinVersion \
         tlsPrivateKeyFile topologyManagerPolicy topologyManagerScope volumePluginDir",
    ),
    (
        Type::TextMap,
        "cpuManagerPolicyOptions defaultPodSysctls evictionHard evictionMinimumReclaim \
         evictionSoft evictionSoftGracePeriod kubeReserved qosReserved systemReserved \
         topologyManagerPolicyOptions",
    ),
    (
        Type::List,
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable \
         preloadedImagesVerificationAllowlist registerWithTaints reservedMemory \
         shutdownGracePeriodByPodPriority tlsCipherSuites tlsCurvePreferences",
    ),
    (
        Type::Map,
        "authentication authorization crashLoopBackOff memorySwap \
         staticPodURLHeader tracing userNamespaces",
    ),
    (Type::BooleanMap, "featureGates"),
    (Type::Number, "memoryThrottlingFactor"),
    (
        Type::Duration,
        "containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerReconcilePeriod \
         evictionPressureTransitionPeriod fileCheckFrequency httpCheckFrequency \
         imageMaximumGCAge imageMinimumGCAge nodeStatusReportFrequency \
         nodeStatusUpdateFrequency runtimeRequestTimeout shutdownGracePeriod \
         shutdownGracePeriodCriticalPods streamingConnectionIdleTimeout syncFrequency \
         volumeStatsAggPeriod",
    ),
];

const NESTED: &[(Type, &str)] = &[
    (
        Type::Map,
        "authentication.anonymous authentication.webhook authentication.x509 \
         authorization.webhook reservedMemory.limits",
    ),
    (
        Type::Boolean,
        "authentication.anonymous.enabled authentication.webhook.enabled",
    ),
    (
        Type::Integer,
        "reservedMemory.numaNode shutdownGracePeriodByPodPriority.priority \
         shutdownGracePeriodByPodPriority.shutdownGracePeriodSeconds \
         tracing.samplingRatePerMillion userNamespaces.idsPerPod",
    ),
    (
        Type::Text,
        "authentication.x509.clientCAFile authorization.mode memorySwap.swapBehavior \
         registerWithTaints.effect registerWithTaints.key registerWithTaints.timeAdded \
         registerWithTaints.value tracing.endpoint",
    ),
    (
        Type::Duration,
        "authentication.webhook.cacheTTL authorization.webhook.cacheAuthorizedTTL \
         authorization.webhook.cacheUnauthorizedTTL crashLoopBackOff.maxContainerRestartPeriod",
    ),
];

const OWNED: &[(&str, &str)] = &[
    ("apiVersion", "remove it: list only the settings"),
    ("kind", "remove it: list only the settings"),
    (
        "staticPodPath",
        "remove it: the control plane runs from kubeadm's folder",
    ),
    (
        "cgroupDriver",
        "remove it: it has to match the container runtime's",
    ),
    (
        "containerRuntimeEndpoint",
        "remove it: it follows from `runtime.name`",
    ),
    ("clusterDomain", "set `network.dns_domain` instead"),
];

const FIELDS: Fields = Fields {
    component: "kubelet",
    kind: "KubeletConfiguration v1beta1",
    known: &[TOP, NESTED, LOGGING],
    owned: OWNED,
};

/// An amount as Kubernetes spells it.
const QUANTITY: &str = r"^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][0-9]+)?$";
const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];

pub(super) fn read(reader: &Reader) -> Vars {
    const PATH: &str = "kubernetes.kubelet.config";
    let checked = |name: &str, node: &Node| field(name, &node.to_value(), &node.to_text_value());
    let mut config = Vars::new();
    for (name, at, node) in reader.entries(PATH) {
        if let Some(value) = reader.accept(PATH, at, checked(name, node)) {
            config.insert(name.into(), value);
        }
    }
    for (path, name) in [
        ("kubernetes.kubelet.reserved.kubernetes", "kubeReserved"),
        ("kubernetes.kubelet.reserved.system", "systemReserved"),
    ] {
        let Some(node) = reader.node(path).filter(|node| node.as_map().is_some()) else {
            continue;
        };
        let value = match config.contains_key(name) {
            true => Err(problem!("`{name}` in `config` sets the same").help("keep one of the two")),
            false => checked(name, node),
        };
        if let Some(value) = reader.accept(path, &reader.location(path), value) {
            config.insert(name.into(), value);
        }
    }
    config
}

/// One host's own fields.
pub(super) fn of_host(host: &HostVars) -> Vars {
    const NAME: &str = "kubelet_config";
    match host.typed_and_written(NAME) {
        None => Vars::new(),
        Some((Value::Object(typed), written)) => (typed.into_iter())
            .filter_map(|(name, value)| {
                let text = stringified(written.get(&name).unwrap_or(&value));
                let value = host.accept(NAME, field(&name, &value, &text))?;
                Some((name, value))
            })
            .collect(),
        Some(_) => {
            let help = r#"write {maxPods: 50} in YAML, or kubelet_config="{'maxPods': 50}" on a host's line in INI"#;
            host.accept(NAME, Err(Problem::new("expected a map").help(help)))
                .unwrap_or_default()
        }
    }
}

/// Numbers and booleans as text, for those that come from a template and were never written.
fn stringified(value: &Value) -> Value {
    match value {
        Value::Number(_) | Value::Bool(_) => value.to_string().into(),
        Value::Object(map) => (map.iter())
            .map(|(key, value)| (key.clone(), stringified(value)))
            .collect(),
        Value::Array(items) => items.iter().map(stringified).collect(),
        other => other.clone(),
    }
}

fn check_reserved(amounts: &Value) -> Result<(), Problem> {
    static IS_QUANTITY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(QUANTITY).ok());
    for (resource, amount) in amounts.as_object().into_iter().flatten() {
        let amount = amount.as_str().unwrap_or_default();
        if !RESERVABLE.contains(&resource.as_str()) {
            let help = format!("use {}", RESERVABLE.join(", "));
            return Err(values::refuse(resource, "cannot be reserved").help(help));
        }
        if !IS_QUANTITY.as_ref().is_some_and(|is| is.is_match(amount)) {
            return Err(values::refuse(amount, "is not an amount").help("write 500m, 2 or 512Mi"));
        }
    }
    Ok(())
}

/// Why the cluster cannot work with this value, if it cannot.
fn unworkable(name: &str, value: &Value) -> Option<&'static str> {
    let ports = "remove it: the health checks use the usual port";
    match name {
        "port" if *value != super::layout::KUBELET_PORT => Some(ports),
        "healthzPort" if *value != super::layout::KUBELET_HEALTH_PORT => Some(ports),
        "authorization" if value.get("mode") == Some(&json!("AlwaysAllow")) => {
            Some("remove it: every client of a kubelet could run commands in its pods")
        }
        "registerNode" | "enableServer" if *value == false => {
            Some("remove it: every node needs this")
        }
        _ => None,
    }
}

/// Checks a field, given with YAML's types and as the text that was written.
fn field(name: &str, typed: &Value, text: &Value) -> Result<Value, Problem> {
    let value = FIELDS.check(name, typed, text)?;
    if let Some(help) = unworkable(name, &value) {
        return Err(problem!("`{name}` cannot be {value}").help(help));
    }
    if matches!(name, "kubeReserved" | "systemReserved") {
        check_reserved(&value)?;
    }
    Ok(value)
}

pub(super) fn schema() -> Value {
    FIELDS.schema()
}
