//! The version, the API's address, the control plane's flags, and certificates.

use std::path::Path;

use serde_json::{Value, json};

use super::draft::Form::{Flag, Gates, Joined, List, Lower, Number, Same};
use super::draft::{Draft, Row, holds_secret};
use super::variables::{entries, is_empty, items, renamed};
use crate::ansible::template::{boolean, text_of, to_yaml};
use crate::artifacts::release::Catalogue;
use crate::base::yaml;
use crate::config::values;

pub(super) const AUDIT_POLICY: &str = "audit-policy.yaml";

#[rustfmt::skip]
const KUBERNETES: &[Row] = &[
    ("supplementary_addresses_in_ssl_keys", "api.sans", List),
    ("kube_feature_gates", "feature_gates", Gates),
    ("kube_apiserver_enable_admission_plugins", "admission.enable", List),
    ("kube_apiserver_disable_admission_plugins", "admission.disable", List),
];

#[rustfmt::skip]
const COMMON_FLAGS: &[Row] = &[
    ("kube_profiling", "profiling", Flag),
    ("tls_min_version", "tls-min-version", Same),
    ("tls_cipher_suites", "tls-cipher-suites", Joined),
];

#[rustfmt::skip]
const API_SERVER: &[Row] = &[
    ("kube_apiserver_node_port_range", "service-node-port-range", Same),
    ("kube_apiserver_request_timeout", "request-timeout", Same),
    ("kube_apiserver_pod_eviction_not_ready_timeout_seconds", "default-not-ready-toleration-seconds", Same),
    ("kube_apiserver_pod_eviction_unreachable_timeout_seconds", "default-unreachable-toleration-seconds", Same),
    ("kube_apiserver_etcd_compaction_interval", "etcd-compaction-interval", Same),
    ("kube_apiserver_feature_gates", "feature-gates", Joined),
    ("kube_api_aggregator_routing", "enable-aggregator-routing", Flag),
    ("kube_api_runtime_config", "runtime-config", Joined),
    ("kubelet_preferred_address_types", "kubelet-preferred-address-types", Joined),
    ("event_ttl_duration", "event-ttl", Same),
];

#[rustfmt::skip]
const CONTROLLER_MANAGER: &[Row] = &[
    ("kube_controller_node_monitor_grace_period", "node-monitor-grace-period", Same),
    ("kube_controller_node_monitor_period", "node-monitor-period", Same),
    ("kube_controller_terminated_pod_gc_threshold", "terminated-pod-gc-threshold", Same),
    ("kube_controller_manager_bind_address", "bind-address", Same),
    ("kube_controller_manager_leader_elect_lease_duration", "leader-elect-lease-duration", Same),
    ("kube_controller_manager_leader_elect_renew_deadline", "leader-elect-renew-deadline", Same),
    ("kube_controller_feature_gates", "feature-gates", Joined),
];

#[rustfmt::skip]
const SCHEDULER: &[Row] = &[
    ("kube_scheduler_bind_address", "bind-address", Same),
    ("kube_scheduler_feature_gates", "feature-gates", Joined),
];

#[rustfmt::skip]
const COMPONENTS: [(&str, &[Row], &str, &str); 3] = [
    ("apiserver", API_SERVER, "kube_kubeadm_apiserver_extra_args", "apiserver_extra_volumes"),
    ("controller_manager", CONTROLLER_MANAGER, "kube_kubeadm_controller_extra_args", "controller_manager_extra_volumes"),
    ("scheduler", SCHEDULER, "kube_kubeadm_scheduler_extra_args", "scheduler_extra_volumes"),
];

/// Kubespray's defaults that are less safe than ours, each with what holds here.
#[rustfmt::skip]
const OUTDONE: [(&str, &str); 3] = [
    ("kube_encrypt_secret_data", "Secrets are encrypted here, unless `kubernetes.encrypt_secrets` is false"),
    ("kubernetes_audit", "there is a quiet audit log here, unless `kubernetes.audit.enabled` is false"),
    ("kube_api_anonymous_auth", ANONYMOUS),
];
pub(super) const ANONYMOUS: &str = "anonymous requests reach only the health paths and cluster-info; \
    with OIDC or your own authentication flags, RBAC alone confines them";

const AUDIT: &[Row] = &[
    ("audit_log_maxage", "max_age_days", Number),
    ("audit_log_maxbackups", "max_files", Number),
    ("audit_log_maxsize", "max_size_mb", Number),
];

const OIDC: &[Row] = &[
    ("kube_oidc_url", "issuer_url", Same),
    ("kube_oidc_client_id", "client_id", Same),
    ("kube_oidc_username_claim", "username_claim", Same),
    ("kube_oidc_username_prefix", "username_prefix", Same),
    ("kube_oidc_groups_claim", "groups_claim", Same),
    ("kube_oidc_groups_prefix", "groups_prefix", Same),
];

const CERTIFICATES: &[Row] = &[
    ("kube_cert_validity_period", "validity", Same),
    ("kube_asymmetric_encryption_algorithm", "key_type", Lower),
];

pub(super) fn translate(draft: &mut Draft) {
    let name = draft.text("cluster_name").to_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    draft.tree = json!({"apiVersion": "provision/v1", "name": name});
    if draft.changed("cluster_name").is_some() {
        draft.set_public(&["cluster_name"], "name", name.into());
    }
    version(draft);
    endpoint(draft);
    draft.carry("kubernetes", KUBERNETES);
    safeguards(draft);
    for (component, rows, flags, volumes) in COMPONENTS {
        let section = format!("kubernetes.{component}.extra_args");
        draft.carry(&section, COMMON_FLAGS);
        draft.carry(&section, rows);
        draft.carry(
            &format!("kubernetes.{component}"),
            &[(flags, "extra_args", Same)],
        );
        if let Some(list) = draft.changed(volumes) {
            let key = format!("kubernetes.{component}.extra_volumes");
            draft.set(&[volumes], &key, items(&list).iter().map(volume).collect());
        }
    }
    audit(draft);
    admission(draft);
    authentication(draft);
    patches(draft);
    if draft.text("cloud_provider") == "external" {
        draft.set_public(
            &["cloud_provider"],
            "kubernetes.cloud_provider",
            json!("external"),
        );
        let note = "nodes stay tainted until your cloud's controller runs: add it as an addon";
        draft.note("cloud_provider", note);
    }
    if let Some(batch) = draft.changed("serial") {
        draft.set(&["serial"], "max_unavailable", batch);
    }
    certificates(draft);
}

fn version(draft: &mut Draft) {
    const NAME: &str = "kube_version";
    let text = draft.text(NAME);
    let mut version = text.trim_start_matches('v').to_owned();
    if let Some(oldest) = oldest_after(&version) {
        let note = format!(
            "Kubernetes {version} is too old, and {oldest} is the oldest that can be installed"
        );
        draft.note(NAME, &note);
        version = oldest;
    } else if !draft.is_set(NAME) {
        let note = "the default of August 2026: your copy of Kubespray may have another";
        draft.note(NAME, note);
    }
    draft.set_public(&[NAME], "kubernetes.version", version.into());
}

/// The oldest minor that can be installed, if `version` is older.
fn oldest_after(version: &str) -> Option<String> {
    let (asked, catalogue) = (values::version(version).ok()?, Catalogue::built_in().ok()?);
    let oldest = catalogue.entries().next()?.version.clone();
    ((asked.major, asked.minor) < (oldest.major, oldest.minor))
        .then(|| format!("{}.{}", oldest.major, oldest.minor))
}

fn authentication(draft: &mut Draft) {
    const SWITCH: &str = "kube_apiserver_use_authentication_config_file";
    const JWT: &str = "kube_apiserver_authentication_config_jwt";
    const OPEN: &str = "kube_apiserver_authentication_config_anonymous";
    const SECTION: &str = "kubernetes.api.authentication";
    if !draft.is_on(SWITCH) {
        for name in [JWT, OPEN] {
            draft.unneeded(name, &format!("it has no effect without `{SWITCH}`"));
        }
        if draft.is_on("kube_oidc_auth") {
            draft.set(&["kube_oidc_auth"], "kubernetes.oidc", json!({}));
            draft.carry("kubernetes.oidc", OIDC);
        }
        return;
    }
    draft.note(SWITCH, &format!("the file's content is in `{SECTION}`"));
    draft.carry(SECTION, &[(JWT, "jwt", Same)]);
    if let Some(anonymous) = draft.written(OPEN) {
        let is_enabled = anonymous.get("enabled").and_then(boolean) == Some(true);
        match anonymous
            .get("conditions")
            .filter(|paths| is_enabled && !is_empty(paths))
        {
            Some(paths) => {
                let fields = json!({"enabled": true, "conditions": paths});
                draft.set(&[OPEN], &format!("{SECTION}.anonymous"), fields);
            }
            None => draft.refuse(OPEN, "anonymous requests reach only what the cluster needs"),
        }
    }
    for name in OIDC.iter().map(|row| row.0).chain(["kube_oidc_auth"]) {
        draft.unneeded(
            name,
            "structured authentication takes the place of the flags",
        );
    }
}

fn patches(draft: &mut Draft) {
    const NAME: &str = "kubeadm_patches";
    let Some(list) = draft.changed(NAME) else {
        return;
    };
    if !list.is_array() {
        let note = "it names a folder: list its patches in `kubernetes.patches`";
        return draft.refuse(NAME, note);
    }
    let mut kept = Vec::new();
    for patch in items(&list) {
        let target = patch.get("target").map(text_of).unwrap_or_default();
        let instead = match target.as_str() {
            "etcd" => "etcd.extra_args",
            "kubeletconfiguration" => "kubernetes.kubelet.config",
            "corednsdeployment" => "network.dns_patches",
            _ => {
                let names = ["target", "type", "patch"].map(|name| (name, name));
                kept.push(Value::from(renamed(&patch, &names)));
                continue;
            }
        };
        let note = format!("the patch of `{target}` is left out: use `{instead}`");
        draft.refuse(NAME, &note);
    }
    if !kept.is_empty() {
        draft.set(&[NAME], "kubernetes.patches", kept.into());
    }
}

fn safeguards(draft: &mut Draft) {
    const ENCRYPT: &str = "kube_encrypt_secret_data";
    const LOOKUP: &str = "kube_apiserver_service_account_lookup";
    if draft.is_on(ENCRYPT) {
        draft.set(&[ENCRYPT], "kubernetes.encrypt_secrets", true.into());
    }
    if draft.is_on(LOOKUP) {
        let row = (LOOKUP, "service-account-lookup", Flag);
        draft.carry("kubernetes.apiserver.extra_args", &[row]);
    } else {
        draft.unneeded(
            LOOKUP,
            "Kubespray then passes no flag, and tokens are looked up all the same",
        );
    }
    for (name, note) in OUTDONE {
        draft.outdone(name, note);
    }
}

/// Why provision cannot install this version by itself, if it cannot.
pub(super) fn objection(version: &str) -> Option<String> {
    let mut catalogue = Catalogue::built_in().ok()?;
    let oldest = catalogue.entries().next()?.version.clone();
    let newest = catalogue.entries().next_back()?.version.clone();
    let fault = match values::version(version) {
        Err(_) => "is not a version",
        Ok(_) if oldest_after(version).is_some() => "is too old",
        Ok(asked) => {
            let first = semver::Version::new(asked.major, asked.minor, asked.patch.unwrap_or(0));
            if asked.patch.is_some() {
                catalogue.admit(&first);
            }
            catalogue.entry(&first).is_none().then_some("is unknown")?
        }
    };
    Some(format!(
        "Kubernetes {version} {fault}: provision knows {oldest} to {newest}"
    ))
}

fn endpoint(draft: &mut Draft) {
    const BALANCER: &str = "loadbalancer_apiserver";
    const DOMAIN: &str = "apiserver_loadbalancer_domain_name";
    const LOCAL: &str = "loadbalancer_apiserver_localhost";
    let (balancer, domain) = (draft.get(BALANCER), draft.text(DOMAIN));
    let field = |key: &str| {
        balancer
            .get(key)
            .map(text_of)
            .filter(|text| !text.is_empty())
    };
    let address = field("address");
    // Older releases made this name up, and wrote it into /etc/hosts.
    let is_real = !["", "localhost", "lb-apiserver.kubernetes.local"].contains(&domain.as_str());
    let host = match &address {
        _ if is_empty(&balancer) => None,
        _ if is_real => Some(&domain),
        _ if draft.is_on(LOCAL) => None,
        address => address.as_ref(),
    };
    if let Some(host) = host {
        let port = field("port").unwrap_or_else(|| draft.text("kube_apiserver_port"));
        let endpoint = match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        draft.set(&[BALANCER], "kubernetes.api.endpoint", json!(endpoint));
        if is_real {
            draft.set(&[DOMAIN], "kubernetes.api.endpoint", json!(endpoint));
            draft.note(
                DOMAIN,
                "the hosts must resolve it: /etc/hosts is left alone",
            );
        }
    }
    for (name, san) in [(BALANCER, address.as_ref()), (DOMAIN, Some(&domain))] {
        if let Some(san) = san.filter(|san| !san.is_empty() && Some(*san) != host) {
            draft.set(&[name], "kubernetes.api.sans", json!([san]));
        }
    }
}

fn volume(input: &Value) -> Value {
    let names = [
        ("name", "name"),
        ("hostPath", "host_path"),
        ("mountPath", "mount_path"),
    ];
    let mut output = renamed(input, &names);
    let flag = |key: &str| input.get(key).and_then(boolean);
    if !flag("readOnly").unwrap_or(flag("writable") != Some(true)) {
        output.insert("read_only".into(), false.into());
    }
    output.into()
}

fn audit(draft: &mut Draft) {
    const RULES: &str = "audit_policy_custom_rules";
    if !draft.is_on("kubernetes_audit") {
        return;
    }
    let parse = |value: Value| match value.as_str() {
        Some(text) => (yaml::parse(text, Path::new(RULES)).ok()).map(|node| node.to_value()),
        None => Some(value),
    };
    let mut policy = include_str!("audit-policy.yaml").to_owned();
    let (key, file) = ("kubernetes.audit.policy", json!(AUDIT_POLICY));
    match draft.changed(RULES).map(parse) {
        None => {}
        Some(Some(rules)) if rules.is_array() && !holds_secret(&rules) => {
            policy = to_yaml(&json!({ "rules": rules }));
            draft.set(&[RULES], key, file.clone());
        }
        Some(_) => {
            let note = "it is encrypted, or is no list of rules";
            draft.refuse(RULES, &format!("{note}: put yours in {AUDIT_POLICY}"));
        }
    }
    draft.files.push((AUDIT_POLICY, policy));
    draft.set(&["kubernetes_audit"], key, file);
    draft.keep("kubernetes.audit", AUDIT);
}

fn admission(draft: &mut Draft) {
    const SWITCH: &str = "kube_apiserver_admission_control_config_file";
    const LIMITS: &str = "kube_apiserver_admission_event_rate_limits";
    const POD_SECURITY: &str = "kubernetes.admission.config.PodSecurity";
    if !draft.is_on(SWITCH) {
        for name in [LIMITS, "kube_pod_security_use_default"] {
            draft.unneeded(name, &format!("it has no effect without `{SWITCH}`"));
        }
        return;
    }
    draft.note(
        SWITCH,
        "each plugin's settings are in `kubernetes.admission.config`",
    );
    if let Some(limits) = draft.changed(LIMITS) {
        let names = [
            ("type", "type"),
            ("qps", "qps"),
            ("burst", "burst"),
            ("cache_size", "cacheSize"),
        ];
        let limits = Vec::from_iter(entries(&limits).map(|(_, limit)| renamed(limit, &names)));
        let version = "eventratelimit.admission.k8s.io/v1alpha1";
        let config = json!({"apiVersion": version, "kind": "Configuration", "limits": limits});
        draft.set(
            &[LIMITS],
            "kubernetes.admission.config.EventRateLimit",
            config,
        );
    }
    if !draft.is_on("kube_pod_security_use_default") {
        return;
    }
    let head = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": "baseline", "audit": "restricted", "warn": "restricted"},
    });
    draft.set(&["kube_pod_security_use_default"], POD_SECURITY, head);
    #[rustfmt::skip]
    let rows = [
        ("kube_pod_security_default_enforce", "defaults.enforce", Same),
        ("kube_pod_security_default_enforce_version", "defaults.enforce-version", Same),
        ("kube_pod_security_default_audit", "defaults.audit", Same),
        ("kube_pod_security_default_audit_version", "defaults.audit-version", Same),
        ("kube_pod_security_default_warn", "defaults.warn", Same),
        ("kube_pod_security_default_warn_version", "defaults.warn-version", Same),
        ("kube_pod_security_exemptions_usernames", "exemptions.usernames", List),
        ("kube_pod_security_exemptions_runtime_class_names", "exemptions.runtimeClasses", List),
    ];
    draft.carry(POD_SECURITY, &rows);
    let name = "kube_pod_security_exemptions_namespaces";
    let exempt = List.apply(draft.get(name));
    draft.set(
        &[name],
        &format!("{POD_SECURITY}.exemptions.namespaces"),
        exempt,
    );
}

/// Renewal is off only where the inventory says so: unset, it would let certificates expire.
fn certificates(draft: &mut Draft) {
    const RENEW: &str = "auto_renew_certificates";
    draft.carry("certificates", CERTIFICATES);
    let renews = draft.is_on(RENEW);
    if !draft.is_set(RENEW) {
        return;
    }
    draft.set(&[RENEW], "certificates.auto_renew", renews.into());
    if !renews {
        let note = "Kubespray's sample says so too; take the key out to have renewal by a timer";
        draft.note(RENEW, note);
    }
}
