//! Keeping secrets out of the archive: by their place in an object, their shape, and their value.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::{Captures, Regex};
use serde_json::{Map, Value};

use crate::base::secret::{MASK, redact};
use crate::base::yaml::VAULT_KEY;
use crate::cluster::api;

/// How the name of a secret ends.
const NAMES: &str = "(?:password|passwd|passphrase|pwd|pass|secret|token|credentials?|authorization|auth|cookie|apikey|accesskey|secretkey|privatekey|[_-]key)";
/// Fields of an object or of `cluster.yaml` that hold whatever their author likes.
const FREE_FORM: [&str; 12] = [
    "annotations",
    "httpHeaders",
    "volumeAttributes",
    "options",
    "caBundle",
    "values",
    "set",
    "set_string",
    "patches",
    "dns_patches",
    "url",
    VAULT_KEY,
];
/// Masking anything shorter would garble ordinary words.
const SHORTEST_VALUE: usize = 6;
/// A shorter line of a file is likely to be syntax.
const SHORTEST_LINE: usize = 24;

/// What a pattern matches is masked, but for its first group.
static SHAPES: LazyLock<Option<Vec<Regex>>> = LazyLock::new(|| {
    let value = r#"(?:(?:bearer|basic) +)?(?:\\"[^"\n]*"|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|\["[^\n]*"\]|[^\s"]+)"#;
    let patterns = [
        // A kubelet logs the whole of a container that it cannot start, with its variables.
        r"(&Container\{Name:[^,\n]*,)(?:(?s:.*?) start failed|.*)".to_owned(),
        r"(EnvVar\{Name:[^,\n]*,Value:)(?:.*?,ValueFrom|.*)".to_owned(),
        format!(r#"(?i)({NAMES}\\?["']?[ \t]*[:=][ \t]*){value}"#),
        format!(r"(?i)(--[a-z-]*(?:password|token|secret) +){value}"),
        r"(?i)(\bbearer +)[a-z0-9._~+/=-]{8,}".to_owned(),
        r#"(://)[^\s/"]+@"#.to_owned(),
        r"(?m)^([ \t]*Environment *=).*".to_owned(),
        r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_.-]+".to_owned(),
        r"()(?-u:\b)[a-z0-9]{6}\.[a-z0-9]{16}(?-u:\b)".to_owned(),
        r"()(?:AGE-SECRET-KEY-|AKIA)[A-Z0-9]{16,}".to_owned(),
    ];
    patterns.iter().map(|it| Regex::new(it).ok()).collect()
});
/// Such as the rest of a key whose first line is not in the log.
static BASE64: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("[A-Za-z0-9+/]{40,}=*").ok());
static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&format!("(?i){NAMES}$")).ok());

fn is_secret_name(name: &str) -> bool {
    NAME.as_ref().is_none_or(|pattern| pattern.is_match(name))
}

/// Digests and paths are as long, but have no capitals.
fn looks_random(run: &str) -> bool {
    run.bytes().filter(u8::is_ascii_uppercase).count() * 5 >= run.len()
}

/// Masks what this run knows to be secret, and what looks it.
pub(crate) fn text(raw: &str) -> String {
    let (Some(shapes), Some(base64)) = (SHAPES.as_ref(), BASE64.as_ref()) else {
        return MASK.to_owned();
    };
    let (mut text, masked) = (redact(raw).into_owned(), format!("${{1}}{MASK}"));
    for shape in shapes {
        text = shape.replace_all(&text, masked.as_str()).into_owned();
    }
    let mask = |found: &Captures<'_>| {
        let run = found.get(0).map_or("", |run| run.as_str());
        (if looks_random(run) { MASK } else { run }).to_owned()
    };
    base64.replace_all(&text, mask).into_owned()
}

/// A copy with no field that may hold a secret. The values of variables named like one join `secrets`.
pub(crate) fn object(value: &Value, keeps_commands: bool, secrets: &mut Vec<String>) -> Value {
    let fields = match value {
        Value::Object(fields) => fields,
        Value::Array(items) => {
            return items
                .iter()
                .map(|item| object(item, keeps_commands, secrets))
                .collect();
        }
        other => return other.clone(),
    };
    // An environment variable, or a flag in kubeadm's form.
    let name = fields.get("name").and_then(Value::as_str);
    if name.is_some_and(is_secret_name) {
        secrets.extend(
            fields
                .get("value")
                .and_then(Value::as_str)
                .map(str::to_owned),
        );
    }
    let mut kept = Map::new();
    for (key, field) in fields.iter().filter(|(key, _)| *key != "managedFields") {
        let is_masked = match key.as_str() {
            "value" => name.is_some(),
            "command" | "args" => !keeps_commands,
            // What a container wrote as it ended.
            "message" => fields.contains_key("exitCode"),
            other => {
                FREE_FORM.contains(&other)
                    || (is_secret_name(other) && !field.is_object() && !field.is_boolean())
            }
        };
        let field = if is_masked {
            MASK.into()
        } else {
            object(field, keeps_commands, secrets)
        };
        kept.insert(key.clone(), field);
    }
    Value::Object(kept)
}

/// The forms in which a log could hold the values of a Secret.
pub(crate) fn values_of(secret: &Value) -> Vec<String> {
    let mut found = Vec::new();
    // A whole release, compressed.
    if api::text(secret, "/type") == "helm.sh/release.v1" {
        return found;
    }
    let data = secret.get("data").and_then(Value::as_object);
    for (_, encoded) in data
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key != "namespace")
    {
        let encoded = encoded.as_str().unwrap_or_default();
        let plain = STANDARD.decode(encoded).unwrap_or_default();
        let plain = String::from_utf8(plain).unwrap_or_default();
        let plain = plain.trim();
        if !plain.contains('\n') {
            found.extend([plain.to_owned(), encoded.to_owned()]);
        } else if !plain.starts_with("-----BEGIN") {
            let lines = plain.lines().map(str::trim);
            found.extend(
                lines
                    .filter(|line| line.len() >= SHORTEST_LINE)
                    .map(str::to_owned),
            );
        }
    }
    found
}

/// Masks values that were read from the cluster, and then all that [`text`] does.
pub(crate) struct Scrubber(Vec<String>);

impl Scrubber {
    pub(crate) fn new(mut secrets: Vec<String>) -> Self {
        secrets.retain(|secret| secret.len() >= SHORTEST_VALUE);
        // Longest first, so that a secret inside another does not leave the rest showing.
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        secrets.dedup();
        Self(secrets)
    }

    pub(crate) fn text(&self, raw: &str) -> String {
        // Keys first, since they are known by a first line that a value could spoil.
        let mut masked = redact(raw).into_owned();
        for secret in &self.0 {
            if masked.contains(secret.as_str()) {
                masked = masked.replace(secret.as_str(), MASK);
            }
        }
        text(&masked)
    }

    /// Before encoding, which could disguise a secret.
    pub(crate) fn json(&self, value: &mut Value) {
        match value {
            Value::String(string) => *string = self.text(string),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_in_text_are_known_by_their_shape() {
        for line in [
            "password=PLANTED next",
            "DB_PASSWORD: 'a PLANTED b'",
            r#"{"access_token":"a PLANTED"}"#,
            r#"err="{\"secret\":\"a PLANTED\"}""#,
            "Authorization: Basic PLANTED",
            r#"authorization = ["Basic PLANTED", "PLANTED"]"#,
            "sent Bearer abcPLANTED",
            "--token PLANTED",
            "&Container{Name:a,Args:[x\nPLANTED],} start failed in pod a",
            "Env:[]EnvVar{EnvVar{Name:ANY,Value:PLANTED,ValueFrom:nil,},}",
            "via http://me:PLA@NTED@proxy:3128/",
            "Environment=\"ANY=PLANTED\"",
            "eyJhbGciOiJSUzI1NiJ9.PLANTED.c2ln",
            "join with abcdef.012345678planted",
            "MHcCAQEEIPLANTEDb2xkZW5rZXlBQkNERUZHSElKS0xNTk9QUVJTVFVWV1hZWjAx",
            "x -----BEGIN EC PRIVATE KEY-----\nx PLANTED",
        ] {
            assert!(
                !text(line).to_uppercase().contains("NTED"),
                "{}",
                text(line)
            );
        }
        let digest = format!("sha256:{}", "0a".repeat(32));
        for line in [
            digest.as_str(),
            "--tls-private-key-file=/etc/kubernetes/pki/apiserver.key",
            r#"secret "db" not found"#,
            "https://10.0.0.1:6443/api/v1/namespaces/default/configmaps/settings",
        ] {
            assert_eq!(text(line), line);
        }
    }

    #[test]
    fn an_object_keeps_its_shape_and_loses_what_its_author_wrote() {
        let pod = json!({
            "metadata": {"name": "web", "annotations": {"last-applied": "PLANTED"}},
            "spec": {"containers": [{
                "image": "busybox", "args": ["PLANTED"],
                "env": [{"name": "ANY", "value": "PLANTED"}, {"name": "API_KEY", "value": "PLANTED-2"}],
                "livenessProbe": {"exec": {"command": ["PLANTED"]}},
            }]},
            "status": {"state": {"terminated": {"exitCode": 1, "message": "PLANTED"}}},
            "registries": [{"password": "PLANTED"}],
        });
        let mut secrets = Vec::new();
        let kept = object(&pod, false, &mut secrets).to_string();
        assert!(!kept.contains("PLANTED"), "{kept}");
        assert!(
            kept.contains("busybox") && kept.contains("API_KEY"),
            "{kept}"
        );
        assert_eq!(secrets, ["PLANTED-2"]);
    }

    #[test]
    fn the_value_of_a_secret_is_masked_in_any_text() {
        let encoded = STANDARD.encode("open sesame\n");
        let scrubber = Scrubber::new(values_of(&json!({"data": {"a": encoded}})));
        let shown = scrubber.text(&format!("said open sesame and {encoded}"));
        assert_eq!(shown, format!("said {MASK} and {MASK}"));
    }
}
