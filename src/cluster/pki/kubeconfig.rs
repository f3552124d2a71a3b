//! Kubeconfig files.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::ansible::template::to_yaml;
use crate::base::secret::Secret;
use crate::base::x509::Pair;

const CA_DATA: &str = "/clusters/0/cluster/certificate-authority-data";
const SERVER: &str = "/clusters/0/cluster/server";

/// One way to the API.
pub struct Server {
    pub name: String,
    pub(crate) url: String,
    /// The name to verify, where the certificate does not cover the URL's host.
    pub(crate) tls_name: Option<String>,
}

impl Server {
    pub fn new(name: &str, url: &str) -> Self {
        Self {
            name: name.to_owned(),
            url: url.to_owned(),
            tls_name: None,
        }
    }
}

pub fn embedded(pair: &Pair) -> Value {
    json!({
        "client-certificate-data": BASE64_STANDARD.encode(&pair.certificate),
        "client-key-data": BASE64_STANDARD.encode(pair.key.expose()),
    })
}

/// A kubeconfig with a context for each server. The first is the current one.
pub fn render(servers: &[Server], ca: &str, user: &str, credentials: Value) -> String {
    let context_name = |server: &Server| format!("{user}@{}", server.name);
    let cluster = |server: &Server| {
        let mut cluster = serde_json::Map::new();
        cluster.insert("server".into(), json!(server.url));
        if let Some(name) = &server.tls_name {
            cluster.insert("tls-server-name".into(), json!(name));
        }
        cluster.insert(
            "certificate-authority-data".into(),
            json!(BASE64_STANDARD.encode(ca)),
        );
        json!({"name": server.name, "cluster": cluster})
    };
    let context = |server: &Server| json!({"name": context_name(server), "context": {"cluster": server.name, "user": user}});
    to_yaml(&json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": servers.first().map(context_name),
        "clusters": servers.iter().map(cluster).collect::<Vec<_>>(),
        "contexts": servers.iter().map(context).collect::<Vec<_>>(),
        "users": [{"name": user, "user": credentials}],
    }))
}

fn decoded(text: &str, pointer: &str) -> Option<String> {
    let config: Value = serde_yaml::from_str(text).ok()?;
    let encoded = config.pointer(pointer)?.as_str()?;
    String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
}

/// The first user's embedded certificate and key.
pub(crate) fn credentials(text: &str) -> Option<Pair> {
    Some(Pair {
        certificate: decoded(text, "/users/0/user/client-certificate-data")?,
        key: Secret::new(decoded(text, "/users/0/user/client-key-data")?),
    })
}

/// The first cluster's embedded CAs.
pub(crate) fn ca(text: &str) -> Option<String> {
    decoded(text, CA_DATA)
}

/// A kubeconfig that another program wrote, made to trust `bundle`. `None` if it needs no change.
pub(crate) fn trusting(text: &str, bundle: &str) -> Option<String> {
    ca(text).filter(|old| old != bundle)?;
    let mut config: Value = serde_yaml::from_str(text).ok()?;
    *config.pointer_mut(CA_DATA)? = json!(BASE64_STANDARD.encode(bundle));
    Some(to_yaml(&config))
}

/// The first cluster's URL.
pub(crate) fn server(text: &str) -> Option<String> {
    let config: Value = serde_yaml::from_str(text).ok()?;
    config.pointer(SERVER)?.as_str().map(str::to_owned)
}

/// As [`trusting`], for that URL.
pub(crate) fn pointing(text: &str, url: &str) -> Option<String> {
    server(text).filter(|old| old != url)?;
    let mut config: Value = serde_yaml::from_str(text).ok()?;
    *config.pointer_mut(SERVER)? = json!(url);
    Some(to_yaml(&config))
}
