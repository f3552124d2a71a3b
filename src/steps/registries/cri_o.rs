//! What CRI-O is told about registries, in the formats of containers-registries.conf(5),
//! containers-certs.d(5) and containers-auth.json(5).

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::base::event::Failure;
use crate::config::{Registry, layout};
use crate::steps::registries;

/// `declare-images.sh` reads this by its lines. A JSON string is a TOML string too.
pub(crate) fn sources(registries: &[Registry]) -> String {
    let mut text =
        "# Managed by provision.\nunqualified-search-registries = [\"docker.io\"]\n".to_owned();
    for registry in registries {
        text += &format!("\n[[registry]]\nlocation = {}\n", json!(registry.name));
        if registry.plain_http {
            text += "insecure = true\n";
        }
        text += "mirror = [\n";
        for mirror in &registry.mirrors {
            let location = format!("{}{}", mirror.host, mirror.namespace().unwrap_or_default());
            let is_plain = mirror.url.starts_with("http://");
            text += &format!(
                "  {{location = {}, insecure = {is_plain}}},\n",
                json!(location)
            );
        }
        text += "]\n";
    }
    text
}

/// Each file's path and text. A mirror is trusted by its own entry, or else as its registries are.
pub(crate) fn cas(registries: &[Registry]) -> Vec<(String, String)> {
    let ca_of = |host: &str| {
        let listed = registries.iter().find(|other| other.name == host);
        listed.and_then(|listed| listed.ca.as_deref())
    };
    let mut by_host = BTreeMap::<&str, BTreeSet<&str>>::new();
    for registry in registries {
        let mirrors = registry.mirrors.iter().map(|mirror| mirror.host.as_str());
        for host in mirrors.chain([registry.name.as_str()]) {
            if let Some(ca) = ca_of(host).or(registry.ca.as_deref()) {
                by_host.entry(host).or_default().insert(ca.trim());
            }
        }
    }
    let file = |(host, all): (&str, BTreeSet<&str>)| {
        let path = format!("{}/{host}/provision-ca.crt", layout::CRI_O_CAS);
        (path, Vec::from_iter(all).join("\n") + "\n")
    };
    by_host.into_iter().map(file).collect()
}

pub(crate) fn auths(registries: &[Registry]) -> Result<Value, Failure> {
    let mut auths = BTreeMap::new();
    for registry in registries {
        let auth = registries::auth(registry)?;
        auths.extend(auth.map(|auth| (&registry.name, json!({"auth": auth}))));
    }
    Ok(json!({"auths": auths}))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::config::Mirror;

    pub(crate) fn registry(
        name: &str,
        ca: Option<&str>,
        mirrors: &[(&str, &str, &str)],
    ) -> Registry {
        let mirror = |&(scheme, host, path): &(&str, &str, &str)| Mirror {
            url: format!("{scheme}://{host}{path}"),
            host: host.into(),
            path: path.into(),
        };
        Registry {
            name: name.into(),
            mirrors: mirrors.iter().map(mirror).collect(),
            ca: ca.map(Into::into),
            plain_http: false,
            login: None,
        }
    }

    #[test]
    fn mirrors_keep_their_order_and_lose_the_path_of_the_api() {
        let mirrors = [("https", "m:5000", "/v2/hub"), ("http", "a", "/v2")];
        let plain = Registry {
            plain_http: true,
            ..registry("b:80", None, &[])
        };
        assert_eq!(
            sources(&[registry("docker.io", None, &mirrors), plain]),
            r#"# Managed by provision.
unqualified-search-registries = ["docker.io"]

[[registry]]
location = "docker.io"
mirror = [
  {location = "m:5000/hub", insecure = false},
  {location = "a", insecure = true},
]

[[registry]]
location = "b:80"
insecure = true
mirror = [
]
"#
        );
    }

    #[test]
    fn a_mirror_is_trusted_by_its_own_entry_or_by_its_registries() {
        let mirrors = [("https", "listed", ""), ("https", "shared", "")];
        let found = cas(&[
            registry("a", Some("A\n"), &mirrors),
            registry("b", Some("B"), &mirrors),
            registry("c", None, &[("https", "public", "")]),
            registry("listed", Some("L"), &[]),
        ]);
        let wanted = [
            ("a", "A\n"),
            ("b", "B\n"),
            ("listed", "L\n"),
            ("shared", "A\nB\n"),
        ];
        let path = |host| format!("/etc/containers/certs.d/{host}/provision-ca.crt");
        assert_eq!(found, wanted.map(|(host, text)| (path(host), text.into())));
    }
}
