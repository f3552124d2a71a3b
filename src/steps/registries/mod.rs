//! What containerd is told about registries: a `hosts.toml` for each, and the credentials.

pub(crate) mod cri_o;

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::context::HostContext;
use crate::base::event::Failure;
use crate::base::secret::Secret;
use crate::config::{Cluster, Login, Registry, RuntimeLayout};

/// The host that containerd dials, which is also how it looks credentials up.
fn dialled(registry: &Registry) -> &str {
    match registry.name.as_str() {
        "docker.io" => "registry-1.docker.io",
        name => name,
    }
}

fn ca_path(folder: &str, registry: &Registry) -> Option<String> {
    let path = format!("{folder}/{}/provision-ca.crt", registry.name);
    registry.ca.as_ref().map(|_| path)
}

/// A JSON string is a TOML string too.
fn hosts_file(folder: &str, registry: &Registry, all: &[Registry]) -> String {
    let trusting = |path: Option<String>| path.map(|path| format!("ca = {}\n", json!(path)));
    let users_ca = trusting(ca_path(folder, registry)).unwrap_or_default();
    let scheme = if registry.plain_http { "http" } else { "https" };
    let server = json!(format!("{scheme}://{}", dialled(registry)));
    let mut text = format!("# Managed by provision.\nserver = {server}\n{users_ca}");
    for mirror in &registry.mirrors {
        text += &format!(
            "\n[host.{}]\ncapabilities = [\"pull\", \"resolve\"]\n",
            json!(mirror.url)
        );
        let listed = all.iter().find(|other| other.name == mirror.host);
        text += trusting(listed.and_then(|listed| ca_path(folder, listed)))
            .as_ref()
            .unwrap_or(&users_ca);
        // Otherwise containerd puts its own /v2 at the end.
        if mirror.path.contains("/v2/") {
            text += "override_path = true\n";
        }
    }
    // Early releases of 1.7 refuse a file with no host.
    if registry.mirrors.is_empty() {
        text += &format!("\n[host.{server}]\n{users_ca}");
    }
    text
}

/// Each file's path and text, with every CA before the files that name it.
fn files(folder: &str, registries: &[Registry]) -> Vec<(String, String)> {
    let cas = registries
        .iter()
        .filter_map(|registry| ca_path(folder, registry).zip(registry.ca.clone()));
    let hosts = registries.iter().map(|registry| {
        let path = format!("{folder}/{}/hosts.toml", registry.name);
        (path, hosts_file(folder, registry, registries))
    });
    cas.chain(hosts).collect()
}

/// `user:password` in base64.
pub(crate) fn auth(registry: &Registry) -> Result<Option<String>, Failure> {
    let Some(login) = &registry.login else {
        return Ok(None);
    };
    let missing = |why| Failure::new(why).at(&login.location).with_help(Login::HELP);
    let password = login.password.as_ref().map_err(missing)?;
    let pair = format!("{}:{}", login.username, password.expose());
    Ok(Some(Secret::new(STANDARD.encode(pair)).expose().to_owned()))
}

/// By host.
pub(crate) fn auths(registries: &[Registry]) -> Result<BTreeMap<&str, String>, Failure> {
    let mut auths = BTreeMap::new();
    for registry in registries {
        auths.extend(auth(registry)?.map(|auth| (dialled(registry), auth)));
    }
    Ok(auths)
}

/// Each file's path and text.
pub(crate) fn wanted(cluster: &Cluster, runtime: RuntimeLayout) -> Vec<(String, String)> {
    match runtime {
        RuntimeLayout::CriO => cri_o::cas(&cluster.registries),
        containerd => files(containerd.registries(), &cluster.registries),
    }
}

/// Both runtimes read these files at each pull, so nothing restarts.
pub(crate) async fn converge(ctx: &HostContext) -> Result<(), Failure> {
    fn folder(path: &str) -> &str {
        path.rsplit_once('/').unwrap_or_default().0
    }
    let files = wanted(ctx.cluster(), ctx.runtime());
    let found = &ctx.member.survey.facts.registry_files;
    if files.is_empty() && found.is_empty() {
        return Ok(());
    }
    let folders = BTreeSet::from_iter(files.iter().map(|(path, _)| folder(path)));
    let is_dropped = |path: &&String| files.iter().all(|(wanted, _)| wanted != *path);
    let dropped = Vec::from_iter(found.iter().filter(is_dropped));
    let emptied = dropped.iter().map(|path| folder(path));
    let emptied = BTreeSet::from_iter(emptied.filter(|folder| !folders.contains(folder)));
    let files = Vec::from_iter(
        files
            .iter()
            .map(|(path, text)| json!({"path": path, "text": text})),
    );
    let registries =
        json!({"folders": folders, "files": files, "dropped": dropped, "emptied": emptied});
    ctx.run_role("registries", json!({"registries": registries}))
        .await
}

#[cfg(test)]
mod tests {
    use super::*;
    use cri_o::tests::registry;

    #[test]
    fn a_mirror_is_trusted_by_its_own_entry() {
        let mirror = registry("m:5000", Some("PEM"), &[]);
        let hub = registry("docker.io", None, &[("https", "m:5000", "/v2/hub")]);
        let files = files("/etc/containerd/certs.d", &[hub, mirror]);
        assert_eq!(
            files[0].0,
            "/etc/containerd/certs.d/m:5000/provision-ca.crt"
        );
        assert_eq!(
            files[1].1,
            r#"# Managed by provision.
server = "https://registry-1.docker.io"

[host."https://m:5000/v2/hub"]
capabilities = ["pull", "resolve"]
ca = "/etc/containerd/certs.d/m:5000/provision-ca.crt"
override_path = true
"#
        );
    }

    #[test]
    fn credentials_of_an_earlier_run_are_in_no_diff() {
        let diff = crate::ansible::modules::diff("/f", "auth = \"b2xkOm9sZA==\"\n", "");
        assert!(diff.contains("-auth") && !diff.contains("b2xk"), "{diff}");
    }
}
