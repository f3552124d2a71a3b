//! `kubernetes.api.authentication`: the body of an AuthenticationConfiguration.

use serde_json::Value;

use super::reader::Reader;
use super::{Component, api_server, values};
use crate::base::problem::{Problem, suggest};
use crate::base::yaml::Node;

const KEY: &str = "kubernetes.api.authentication";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Authentication {
    /// Passed through. The API server judges them, and what it refuses is undone.
    pub jwt: Vec<Value>,
    pub anonymous: Option<Anonymous>,
}

/// What anonymous requests may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Anonymous {
    /// These, besides those that the cluster needs.
    Paths(Vec<String>),
    Everything,
}

fn anonymous(value: &Value) -> Result<Anonymous, Problem> {
    let malformed = || {
        Problem::new("`anonymous` is malformed")
            .help("write {enabled: true, conditions: [{path: /version}]}")
    };
    let fields = value.as_object().ok_or_else(malformed)?;
    if fields
        .keys()
        .any(|key| key != "enabled" && key != "conditions")
    {
        return Err(malformed());
    }
    if fields.get("enabled") != Some(&Value::Bool(true)) {
        return Err(Problem::new("`anonymous.enabled` must be true").help(
            "the kubelet's probes are anonymous; remove `anonymous` to limit such requests to what the cluster needs",
        ));
    }
    let path = |condition: &Value| {
        let path = condition.get("path")?.as_str()?;
        let is_plain = |c: char| c.is_ascii_graphic() && !"\"'\\".contains(c);
        let fits = path.starts_with('/') && path.chars().all(is_plain);
        (fits && condition.as_object()?.len() == 1).then(|| path.to_owned())
    };
    match fields.get("conditions") {
        None | Some(Value::Null) => Ok(Anonymous::Everything),
        Some(Value::Array(all)) if all.is_empty() => Ok(Anonymous::Everything),
        Some(Value::Array(all)) => {
            let paths: Option<Vec<String>> = all.iter().map(path).collect();
            paths.map(Anonymous::Paths).ok_or_else(malformed)
        }
        Some(_) => Err(malformed()),
    }
}

fn jwt(value: &Value, oidc_issuer: Option<&str>) -> Result<Vec<Value>, Problem> {
    let malformed = || {
        Problem::new("`jwt` is malformed").help("write a list of maps, each with an `issuer.url`")
    };
    let all = value.as_array().ok_or_else(malformed)?;
    let mut issuers = Vec::from_iter(oidc_issuer);
    for authenticator in all {
        let url = authenticator.pointer("/issuer/url").and_then(Value::as_str);
        let url = url.ok_or_else(malformed)?;
        if issuers.contains(&url) {
            return Err(values::refuse(url, "is an issuer twice")
                .help("keep one of the two, here or in `kubernetes.oidc`"));
        }
        issuers.push(url);
    }
    Ok(all.clone())
}

/// `server` has only the user's own flags.
pub(super) fn read(reader: &Reader, server: &Component) -> Option<Authentication> {
    let body = api_server::document(reader, KEY, reader.node(KEY)?)?;
    let issuer = reader.node("kubernetes.oidc.issuer_url");
    let mut read = Authentication::default();
    for (name, at, node) in body.entries() {
        let value = node.to_value();
        match name {
            // The release decides the version.
            "apiVersion" | "kind" => {}
            "jwt" => {
                let all = jwt(&value, issuer.and_then(Node::as_text));
                read.jwt = reader.accept(KEY, at, all).unwrap_or_default();
            }
            "anonymous" => read.anonymous = reader.accept(KEY, at, anonymous(&value)),
            _ => {
                let help = suggest(name, ["jwt", "anonymous"])
                    .unwrap_or_else(|| "use `jwt` and `anonymous`".to_owned());
                let problem = values::refuse(name, "is not a field of AuthenticationConfiguration");
                reader.accept::<()>(KEY, at, Err(problem.help(help)));
            }
        }
    }
    let clashes = |flag: &&String| match flag.as_str() {
        "authentication-config" => true,
        "anonymous-auth" => read.anonymous.is_some(),
        other => other.starts_with("oidc-"),
    };
    for flag in server.extra_args.keys().filter(clashes) {
        let problem = problem!("cannot be used with `{flag}` in the API server's `extra_args`");
        reader.refuse(KEY, problem.help("keep one of the two"));
    }
    if reader.node("kubernetes.oidc.signing_algs").is_some() {
        let problem = Problem::new("cannot be used with `kubernetes.oidc.signing_algs`");
        reader.refuse(
            KEY,
            problem.help("remove that: this file has no such field"),
        );
    }
    Some(read)
}
