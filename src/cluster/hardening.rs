//! The defaults that differ from kubeadm's for the sake of security, and what would weaken a cluster.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::ansible::template::to_yaml;
use crate::artifacts::release::rules::{self, Minor};
use crate::base::json::merge;
use crate::cluster::pki::encryption::Phase;
use crate::config::{Anonymous, Cluster, Component, Kubernetes, layout};
use crate::host::membership::Membership;
use crate::host::survey::Facts;

/// Those of TLS 1.2 with forward secrecy and authenticated encryption. TLS 1.3 has no others.
/// kube-bench knows the last two only without `_SHA256`; Kubernetes takes both spellings.
pub(crate) const CIPHERS: &str = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,\
TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,\
TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305,TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305";

/// Of all three static pods.
pub(crate) const FLAGS: [(&str, &str); 2] =
    [("profiling", "false"), ("tls-cipher-suites", CIPHERS)];

/// For the probes, and for `kubeadm join`, which finds the CA's certificate with a token alone.
const ANONYMOUS_PATHS: [&str; 4] = [
    "/healthz",
    "/livez",
    "/readyz",
    "/api/v1/namespaces/kube-public/configmaps/cluster-info",
];

const SETTING: &str = "restrictive_defaults";
/// What could break a workload, or lock a client out, on a cluster that was built without it.
pub(crate) const RESTRICTIVE: &str = "limit anonymous requests to the health paths and cluster-info, reserve memory and PIDs for the system, and stop pods before a shutdown";

pub(crate) fn is_restricted(membership: &Membership) -> bool {
    membership.settings.contains_key(SETTING)
}

pub(crate) fn restrict(membership: &mut Membership) {
    (membership.settings).insert(SETTING.to_owned(), "1".to_owned());
    membership.serial = membership.serial.saturating_add(1);
}

/// The JWT authenticators that do what the `oidc-` flags do, unless one has no counterpart.
fn authenticators(flags: &IndexMap<String, String>, ca: Option<&String>) -> Option<Vec<Value>> {
    let oidc = flags
        .iter()
        .filter_map(|(name, value)| Some((name.strip_prefix("oidc-")?, value.as_str())));
    let mut oidc = BTreeMap::from_iter(oidc);
    if oidc.is_empty() {
        return Some(Vec::new());
    }
    let (url, client) = (oidc.remove("issuer-url")?, oidc.remove("client-id")?);
    let claim = oidc.remove("username-claim").unwrap_or("sub");
    let prefix = match oidc.remove("username-prefix").unwrap_or_default() {
        "" if claim != "email" => format!("{url}#"),
        "-" => String::new(),
        given => given.to_owned(),
    };
    let mut jwt = json!({
        "issuer": {"url": url, "audiences": [client]},
        "claimMappings": {"username": {"claim": claim, "prefix": prefix}},
    });
    let prefix = oidc.remove("groups-prefix").unwrap_or_default();
    if let Some(claim) = oidc.remove("groups-claim") {
        let groups = json!({"claim": claim, "prefix": prefix});
        merge(&mut jwt, &json!({"claimMappings": {"groups": groups}}));
    }
    if oidc.remove("ca-file").is_some() {
        merge(&mut jwt, &json!({"issuer": {"certificateAuthority": ca?}}));
    }
    oidc.is_empty().then(|| vec![jwt])
}

/// The field `anonymous` of the authentication file, unless the API server's default is to hold.
fn anonymous(users: Option<&Anonymous>, is_limited: bool) -> Option<Value> {
    let mut paths = Vec::from(ANONYMOUS_PATHS);
    match users {
        None if !is_limited => return None,
        None => {}
        Some(Anonymous::Everything) => return Some(json!({"enabled": true})),
        Some(Anonymous::Paths(more)) => {
            let more = more.iter().map(String::as_str);
            paths.extend(more.filter(|path| !ANONYMOUS_PATHS.contains(path)));
        }
    }
    let conditions = Vec::from_iter(paths.iter().map(|path| json!({"path": path})));
    Some(json!({"enabled": true, "conditions": conditions}))
}

/// Whether the file lets anonymous requests reach more than they do on this control plane.
fn opens_to_anonymous(kubernetes: &Kubernetes, facts: &Facts) -> bool {
    let (now, users) = (&facts.anonymous_paths, &kubernetes.api.authentication);
    let is_new = |path: &String| !now.contains(path) && !ANONYMOUS_PATHS.contains(&path.as_str());
    let opens = |users: &Anonymous| match users {
        Anonymous::Everything => true,
        Anonymous::Paths(paths) => paths.iter().any(is_new),
    };
    !now.is_empty() && (users.iter().flat_map(|users| &users.anonymous)).any(opens)
}

/// The API server's flags and volumes, and its files by path.
///
/// Only an authentication file can limit anonymous requests, and it excludes the `oidc-` flags.
pub(crate) fn api_server(
    kubernetes: &Kubernetes,
    minor: Minor,
    membership: &Membership,
) -> (Component, BTreeMap<String, String>) {
    const FLAG: &str = "authentication-config";
    let (mut server, mut files) = (
        kubernetes.apiserver.clone(),
        kubernetes.apiserver_files.clone(),
    );
    let flags = &mut server.extra_args;
    let users = kubernetes.api.authentication.as_ref();
    let is_limited = is_restricted(membership) && !flags.contains_key("anonymous-auth");
    if (is_limited || users.is_some())
        && !flags.contains_key(FLAG)
        && let Some(mut jwt) = authenticators(flags, files.get(layout::OIDC_CA))
    {
        jwt.extend(users.into_iter().flat_map(|users| users.jwt.clone()));
        let mut config = json!({
            "apiVersion": rules::authentication_api(minor),
            "kind": "AuthenticationConfiguration",
        });
        let wanted = users.and_then(|users| users.anonymous.as_ref());
        if let Some(anonymous) = anonymous(wanted, is_limited) {
            merge(&mut config, &json!({"anonymous": anonymous}));
        }
        merge(&mut config, &json!({"jwt": jwt}));
        let text = to_yaml(&config);
        flags.retain(|name, _| !name.starts_with("oidc-"));
        flags.insert(FLAG.into(), layout::AUTHENTICATION_CONFIG.into());
        files.remove(layout::OIDC_CA);
        files.insert(layout::AUTHENTICATION_CONFIG.into(), text);
    }
    (server, files)
}

/// Fields of one node's kubelet. Each group gives way as a whole to any of `users` that bears on it.
pub(crate) fn kubelet(facts: &Facts, users: &Value, membership: &Membership) -> Value {
    let mut config = json!({
        "enableProfilingHandler": false,
        "tlsCipherSuites": Vec::from_iter(CIPHERS.split(',')),
    });
    let is_open = |fields: &[&str]| {
        is_restricted(membership) && fields.iter().all(|field| users.get(field).is_none())
    };
    if is_open(&["systemReserved", "kubeReserved", "reservedMemory"]) {
        // By whole GiB, since a host's exact figure changes with its kernel.
        let memory = (facts.memory_mib.div_ceil(1024).saturating_mul(48)).clamp(256, 4096);
        let pids = facts.cpus.saturating_mul(100).max(1000);
        let reserved = json!({"memory": format!("{memory}Mi"), "pid": pids.to_string()});
        merge(&mut config, &json!({"systemReserved": reserved}));
    }
    let shutdown = [
        "shutdownGracePeriod",
        "shutdownGracePeriodCriticalPods",
        "shutdownGracePeriodByPodPriority",
    ];
    let is_gated = users.pointer("/featureGates/GracefulNodeShutdown") == Some(&json!(false));
    if is_open(&shutdown) && !is_gated {
        // Ubuntu's unattended-upgrades holds logind's limit at 30 s.
        let periods =
            json!({"shutdownGracePeriod": "30s", "shutdownGracePeriodCriticalPods": "10s"});
        merge(&mut config, &periods);
    }
    config
}

/// What a control plane would lose by taking the file's settings.
pub(crate) fn weakenings(cluster: &Cluster, facts: &Facts) -> Vec<&'static str> {
    let (kubernetes, backup) = (&cluster.kubernetes, &cluster.etcd.backup);
    let has_flag = |flag| kubernetes.apiserver.extra_args.contains_key(flag);
    let encrypts = (facts.encryption_config.as_deref())
        .is_some_and(|path| Phase::of_path(path) != Some(Phase::WritesPlain));
    let loses_own = |path: &str| {
        let text = kubernetes.apiserver_files.get(path);
        facts.users_files.contains(path)
            && text.is_some_and(|text| text.starts_with(layout::DEFAULT_MARK))
    };
    let losses = [
        (
            encrypts && !kubernetes.encrypt_secrets && !has_flag(layout::ENCRYPTION_FLAG),
            "storing Secrets unencrypted",
        ),
        (
            facts.audits && !has_flag("audit-policy-file"),
            "switching the audit log off",
        ),
        (
            loses_own(layout::AUDIT_POLICY),
            "dropping your audit policy",
        ),
        (
            loses_own(layout::ADMISSION_CONFIG),
            "dropping your admission configuration",
        ),
        (
            opens_to_anonymous(kubernetes, facts),
            "opening more of the API to anonymous requests",
        ),
        (
            facts.has(layout::BACKUP_SETTINGS) && (!backup.enabled || backup.recipients.is_empty()),
            "ending the encrypted scheduled backups",
        ),
        (
            facts.has(layout::BACKUP_CREDENTIALS) && backup.s3.is_none(),
            "ending the backups to S3",
        ),
        (
            facts.has(layout::KUBE_VIP_SCRIPT) && kubernetes.api.vip.is_none(),
            "removing kube-vip and its address",
        ),
    ];
    let lost = losses.into_iter().filter(|(is_lost, _)| *is_lost);
    lost.map(|(_, what)| what).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::load;

    fn membership(restricted: bool) -> Membership {
        let mut membership = Membership::new("x".into());
        if restricted {
            restrict(&mut membership);
        }
        membership
    }

    #[test]
    fn anonymous_requests_are_limited_wherever_the_flags_can_be_kept_in_a_file() {
        let oidc = |more| format!("  oidc: {{issuer_url: 'https://a', client_id: k{more}}}");
        let flag = |flag| format!("  apiserver: {{extra_args: {{{flag}}}}}");
        let user = |claim, prefix| Some(json!({"claim": claim, "prefix": prefix}));
        for (line, restricted, expected) in [
            (String::new(), true, Some(Value::Null)),
            (String::new(), false, None),
            (oidc(""), true, user("sub", "https://a#")),
            (oidc(", username_claim: email"), true, user("email", "")),
            (oidc(", username_prefix: '-'"), true, user("sub", "")),
            (oidc(", username_prefix: 'o:'"), true, user("sub", "o:")),
            (oidc(", signing_algs: ES256"), true, None),
            (oidc("") + "\n" + &flag("oidc-ca-file: /a"), true, None),
            (flag("anonymous-auth: true"), true, None),
            (flag("authentication-config: /a"), true, None),
        ] {
            let kubernetes = load(&line, "").unwrap().kubernetes;
            let (server, files) = api_server(&kubernetes, Minor(1, 34), &membership(restricted));
            let found = files.get(layout::AUTHENTICATION_CONFIG).map(|text| {
                assert!(server.extra_args.keys().all(|it| !it.starts_with("oidc")));
                let config: Value = serde_yaml::from_str(text).unwrap();
                config["jwt"][0]["claimMappings"]["username"].clone()
            });
            assert_eq!(found, expected, "{line}");
            assert_eq!(server == kubernetes.apiserver, expected.is_none(), "{line}");
        }
    }

    #[test]
    fn structured_authentication_joins_oidc_and_the_anonymous_paths() {
        let version = ", anonymous: {enabled: true, conditions: [{path: /version}]}";
        for (more, restricted, paths) in [
            ("", true, Some(4)),
            ("", false, None),
            (version, true, Some(5)),
            (version, false, Some(5)),
            (", anonymous: {enabled: true}", true, None),
        ] {
            let lines = format!(
                "  oidc: {{issuer_url: 'https://a', client_id: k}}\n  \
                 api: {{authentication: {{jwt: [{{issuer: {{url: 'https://b'}}}}]{more}}}}}"
            );
            let kubernetes = load(&lines, "").unwrap().kubernetes;
            let (_, files) = api_server(&kubernetes, Minor(1, 34), &membership(restricted));
            let file: Value = serde_yaml::from_str(&files[layout::AUTHENTICATION_CONFIG]).unwrap();
            assert_eq!(file["jwt"][0]["issuer"]["url"], "https://a");
            assert_eq!(file["jwt"][1]["issuer"]["url"], "https://b");
            let found = file["anonymous"]["conditions"].as_array().map(Vec::len);
            assert_eq!(found, paths, "{lines}");
        }
    }

    #[test]
    fn the_reserve_grows_with_the_host_and_gives_way_to_the_user() {
        let reserve = |memory, pid| json!({"memory": memory, "pid": pid});
        for (mib, cpus, users, restricted, expected) in [
            (1900, 2, json!({}), true, reserve("256Mi", "1000")),
            (15_900, 16, json!({}), true, reserve("768Mi", "1600")),
            (15_950, 16, json!({}), true, reserve("768Mi", "1600")),
            (1 << 20, 128, json!({}), true, reserve("4096Mi", "12800")),
            (1900, 2, json!({"kubeReserved": {}}), true, Value::Null),
            (1900, 2, json!({}), false, Value::Null),
        ] {
            let facts = Facts::parse(&format!("memory_kib {}\ncpus {cpus}\n", mib * 1024));
            let config = kubelet(&facts, &users, &membership(restricted));
            assert_eq!(config["systemReserved"], expected);
        }
    }

    #[test]
    fn only_the_loss_of_what_is_in_force_is_a_weakening() {
        let encrypted = format!("encryption {}", Phase::WritesEncrypted.path());
        let plain = format!("encryption {}", Phase::WritesPlain.path());
        let policy = format!("users_file {}", layout::AUDIT_POLICY);
        let admission = format!("users_file {}", layout::ADMISSION_CONFIG);
        let own_key = "  apiserver: {extra_args: {encryption-provider-config: /a}}";
        let open = "  api: {authentication: {anonymous: {enabled: true}}}";
        let one = "  api: {authentication: {anonymous: {enabled: true, conditions: [{path: /a}]}}}";
        for (facts, line, count) in [
            (encrypted.as_str(), "", 0),
            (&encrypted, "  encrypt_secrets: false", 1),
            (&plain, "  encrypt_secrets: false", 0),
            ("encryption /a", own_key, 0),
            ("encryption /a", "  encrypt_secrets: false", 1),
            ("audit /etc/kubernetes/provision/audit-policy.yaml", "", 0),
            ("anonymous /livez", "", 0),
            ("anonymous /livez", open, 1),
            ("", open, 0),
            ("anonymous /livez", one, 1),
            ("anonymous \"/a\"", one, 0),
            ("audit /a", "", 1),
            (
                "audit /a",
                "  apiserver: {extra_args: {audit-policy-file: /b}}",
                0,
            ),
            ("admission /a", "", 1),
            ("admission /etc/kubernetes/provision/admission.yaml", "", 0),
            ("present /etc/provision/backup.conf", "", 1),
            ("present /etc/provision/backup-credentials", "", 1),
            ("present /usr/local/libexec/provision/kube-vip", "", 1),
            ("audit /a", "  audit: {enabled: false}", 1),
            ("", "  audit: {enabled: false}", 0),
            (&policy, "", 1),
            (&policy, "  audit: {policy: {rules: [{level: None}]}}", 0),
            (&admission, "", 1),
            (&admission, "  admission: {config: {X: {kind: Y}}}", 0),
        ] {
            let lost = weakenings(&load(line, "").unwrap(), &Facts::parse(facts));
            assert_eq!(lost.len(), count, "{facts} {line}");
        }
    }
}
