//! Auditing, OIDC and admission. Each comes down to flags, files and volumes of the API server.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use super::component::{Component, Volume};
use super::reader::Reader;
use super::{layout, values};
use crate::ansible::template::to_yaml;
use crate::base::problem::{Problem, suggest};
use crate::base::yaml::{self, Node};

const AUDIT_LEVELS: [&str; 4] = ["None", "Metadata", "Request", "RequestResponse"];
/// Without it, any kubelet could change any Node and any pod.
const NODE_RESTRICTION: &str = "NodeRestriction";
const SIGNING_ALGORITHMS: [&str; 9] = [
    "RS256", "RS384", "RS512", "ES256", "ES384", "ES512", "PS256", "PS384", "PS512",
];

struct Additions<'a> {
    reader: &'a Reader<'a>,
    server: &'a mut Component,
    files: BTreeMap<String, String>,
}

/// Adds to `server`, and gives the files that it then needs, by path.
pub(super) fn read(
    reader: &Reader,
    server: &mut Component,
    encrypts: bool,
) -> BTreeMap<String, String> {
    let mut additions = Additions {
        reader,
        server,
        files: BTreeMap::new(),
    };
    additions.audit();
    additions.oidc();
    additions.admission();
    if encrypts {
        additions.claim("kubernetes.encrypt_secrets", layout::ENCRYPTION_FLAG);
    }
    additions.mount("provision-files", layout::API_SERVER_FILES, true);
    additions.files
}

impl Additions<'_> {
    fn has(&self, flag: &str) -> bool {
        self.server.extra_args.contains_key(flag)
    }

    /// Refuses `key` if `extra_args` has the flag too, since one of them would have no effect.
    fn claim(&self, key: &str, flag: &str) {
        if self.has(flag) {
            let cause = format!("cannot be used with `{flag}` in the API server's `extra_args`");
            let problem = Problem::new(cause).help("keep one of the two");
            self.reader.refuse(key, problem);
        }
    }

    fn flag(&mut self, key: &str, flag: &str, value: String) {
        self.claim(key, flag);
        self.server.extra_args.insert(flag.into(), value);
    }

    fn file(&mut self, key: &str, flag: &str, path: &str, text: String) {
        self.flag(key, flag, path.into());
        self.files.insert(path.into(), text);
    }

    fn mount(&mut self, name: &str, path: &str, read_only: bool) {
        self.server.extra_volumes.push(Volume {
            name: name.into(),
            host_path: path.into(),
            mount_path: path.into(),
            read_only,
            kind: Some("DirectoryOrCreate"),
        });
    }

    fn audit(&mut self) {
        const POLICY: &str = "kubernetes.audit.policy";
        const POLICY_FLAG: &str = "audit-policy-file";
        let reader = self.reader;
        if self.has(POLICY_FLAG) && reader.node(POLICY).is_none() {
            if reader.node("kubernetes.audit").is_some() {
                self.claim("kubernetes.audit", POLICY_FLAG);
            }
            return;
        }
        if !reader.flag("kubernetes.audit.enabled") {
            return;
        }
        let text = match reader.node(POLICY) {
            Some(written) => document(reader, POLICY, written)
                .map(|policy| to_yaml(&audit_policy(reader, POLICY, &policy))),
            None => Some(include_str!("audit-policy.yaml").to_owned()),
        };
        if let Some(text) = text {
            self.file(POLICY, POLICY_FLAG, layout::AUDIT_POLICY, text);
        }
        if reader.node(POLICY).is_some() || !self.has("audit-log-path") {
            let log = format!("{}/audit.log", layout::AUDIT_LOGS);
            self.flag("kubernetes.audit", "audit-log-path", log);
        }
        self.mount("provision-audit-logs", layout::AUDIT_LOGS, false);
        for (key, flag, least) in [
            ("kubernetes.audit.max_age_days", "audit-log-maxage", 0),
            ("kubernetes.audit.max_files", "audit-log-maxbackup", 0),
            ("kubernetes.audit.max_size_mb", "audit-log-maxsize", 1),
        ] {
            let yields = reader.node(key).is_none() && self.has(flag);
            let number = reader.value(key, |text| values::integer(text, least..=1_000_000));
            if let Some(number) = number.filter(|_| !yields) {
                self.flag(key, flag, number.to_string());
            }
        }
    }

    fn oidc(&mut self) {
        let reader = self.reader;
        let key = |name: &str| format!("kubernetes.oidc.{name}");
        let Some(issuer) = reader.value(&key("issuer_url"), issuer_url) else {
            return;
        };
        // The API server takes that file or these flags, never both.
        self.claim("kubernetes.oidc", "authentication-config");
        self.flag(&key("issuer_url"), "oidc-issuer-url", issuer);
        for name in [
            "client_id",
            "username_claim",
            "username_prefix",
            "groups_claim",
            "groups_prefix",
        ] {
            if let Some(value) = reader.value(&key(name), values::line) {
                let flag = format!("oidc-{}", name.replace('_', "-"));
                self.flag(&key(name), &flag, value);
            }
        }
        let algorithms = reader.values(&key("signing_algs"), |text| {
            let help = format!("use {}", SIGNING_ALGORITHMS.join(", "));
            let is_known = SIGNING_ALGORITHMS.contains(&text);
            values::text_if(is_known, text, "is not a signing algorithm", &help)
        });
        if !algorithms.is_empty() {
            let at = reader.location(&key("signing_algs"));
            let cause =
                "with `signing_algs`, anonymous requests cannot be limited to the health paths";
            let help = "remove it: the API server then accepts each of these algorithms";
            reader.findings.warn(Problem::at(&at, cause).help(help));
            let list = algorithms.join(",");
            self.flag(&key("signing_algs"), "oidc-signing-algs", list);
        }

        if let Some(text) = reader.certificates(&key("ca_file")) {
            self.file(&key("ca_file"), "oidc-ca-file", layout::OIDC_CA, text);
        }
    }

    fn admission(&mut self) {
        const ENABLE: &str = "kubernetes.admission.enable";
        const ENABLE_FLAG: &str = "enable-admission-plugins";
        const CONFIG_FLAG: &str = "admission-control-config-file";
        const DISABLE: &str = "kubernetes.admission.disable";
        const CONFIG: &str = "kubernetes.admission.config";
        let reader = self.reader;
        let mut enabled = reader.values(ENABLE, values::identifier);
        let is_enabled: HashSet<&String> = enabled.iter().collect();
        let disabled = reader.values(DISABLE, |text| match values::identifier(text)? {
            name if name == NODE_RESTRICTION => Err(values::refuse(text, "cannot be disabled")
                .help("remove it: without it, any kubelet could change any Node")),
            name if is_enabled.contains(&name) => {
                Err(values::refuse(text, "is enabled too").help("keep one of the two"))
            }
            name => Ok(name),
        });
        if !enabled.is_empty() {
            enabled.retain(|name| name != NODE_RESTRICTION);
            enabled.insert(0, NODE_RESTRICTION.into());
            self.flag(ENABLE, ENABLE_FLAG, enabled.join(","));
        }
        // The flag replaces kubeadm's list.
        if let Some(list) = self.server.extra_args.get_mut(ENABLE_FLAG)
            && !list.split(',').any(|name| name == NODE_RESTRICTION)
        {
            *list = format!("{NODE_RESTRICTION},{list}")
                .trim_end_matches(',')
                .to_owned();
        }
        if !disabled.is_empty() {
            self.flag(DISABLE, "disable-admission-plugins", disabled.join(","));
        }
        let disabled: HashSet<String> = disabled.into_iter().collect();
        let mut plugins = Vec::from_iter(reader.entries(CONFIG).filter_map(|(name, at, node)| {
            let name = values::identifier(name).and_then(|name| match disabled.contains(&name) {
                true => Err(values::refuse(&name, "is disabled").help("keep one of the two")),
                false => Ok(name),
            });
            let name = reader.accept(CONFIG, at, name)?;
            Some(json!({"name": name, "configuration": document(reader, CONFIG, node)?.to_value()}))
        }));
        let mark = match plugins.is_empty() {
            true if self.has(CONFIG_FLAG) => return,
            true => format!("{}\n", layout::DEFAULT_MARK),
            false => String::new(),
        };
        if reader
            .entries(CONFIG)
            .all(|(name, ..)| name != "PodSecurity")
        {
            // An exemption would also void a namespace's own labels, so there is none.
            plugins.push(json!({"name": "PodSecurity", "configuration": {
                "apiVersion": "pod-security.admission.config.k8s.io/v1",
                "kind": "PodSecurityConfiguration",
                "defaults": {"warn": "baseline", "audit": "baseline"},
            }}));
        }
        let text = to_yaml(&json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": plugins,
        }));
        self.file(CONFIG, CONFIG_FLAG, layout::ADMISSION_CONFIG, mark + &text);
    }
}

/// A map that is written in place, or in the file that `node` names.
pub(super) fn document(reader: &Reader, key: &str, node: &Node) -> Option<Node> {
    let found = match node.as_text().filter(|_| !node.is_null()) {
        Some(text) => {
            let file = values::existing_file(text, reader.folder());
            let file = reader.accept(key, &node.location, file)?;
            reader.findings.take(yaml::load(&file))?
        }
        None => node.clone(),
    };
    let is_map = found.as_map().map(drop).ok_or_else(|| {
        problem!("expected a map, found {}", found.describe())
            .help("write the document in place, or name a YAML file that holds it")
    });
    reader.accept(key, &found.location, is_map)?;
    Some(found)
}

/// Checks the outline. The API server judges the rest, and a policy that it refuses is undone.
fn audit_policy(reader: &Reader, key: &str, policy: &Node) -> Value {
    let refuse = |node: &Node, problem| reader.accept::<()>(key, &node.location, Err(problem));
    let rules = policy.get("rules").and_then(Node::as_seq);
    if rules.is_none_or(<[Node]>::is_empty) {
        let problem = Problem::new("the policy has no rules");
        refuse(policy, problem.help("add `rules: [{level: Metadata}]`"));
    }
    for rule in rules.unwrap_or_default() {
        let level = rule
            .get("level")
            .and_then(Node::as_text)
            .unwrap_or_default();
        if !AUDIT_LEVELS.contains(&level) {
            let help = suggest(level, AUDIT_LEVELS)
                .unwrap_or_else(|| format!("set `level` to one of {}", AUDIT_LEVELS.join(", ")));
            refuse(rule, values::refuse(level, "is not a level").help(help));
        }
    }
    let head = [("apiVersion", "audit.k8s.io/v1"), ("kind", "Policy")];
    let head = head.into_iter().map(|(name, text)| (name, json!(text)));
    let body = policy
        .entries()
        .map(|(name, _, node)| (name, node.to_value()));
    head.chain(body).collect()
}

fn issuer_url(text: &str) -> Result<String, Problem> {
    let help = "write it as the provider's tokens have it: https://id.example.org/realms/main";
    match values::url(text) {
        Some(("https", ..)) => Ok(text.into()),
        _ => Err(Problem::new("expected an https URL with no query or credentials").help(help)),
    }
}
