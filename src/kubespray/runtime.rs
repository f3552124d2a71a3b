//! The container runtime, registries and mirrors.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::draft::{Draft, holds_secret, merge, password_variable};
use super::variables::{entries, is_empty, items};
use crate::template::{boolean, text_of};

const MIRRORS: &str = "containerd_registries_mirrors";
const LOGINS: &str = "containerd_registry_auth";
const DOCKER_HUB: &str = "https://registry-1.docker.io";

/// Each registry's entry, and the variables that it came from.
#[derive(Default)]
struct Registries(IndexMap<String, (Value, Vec<&'static str>)>);

impl Registries {
    fn add(&mut self, variable: &'static str, registry: &str, fields: Value) {
        let registry = registry
            .split_once("://")
            .map_or(registry, |(_, rest)| rest);
        let registry = registry.trim_end_matches('/');
        let fresh = || (json!({ "name": registry }), Vec::new());
        let (entry, variables) = self.0.entry(registry.to_owned()).or_insert_with(fresh);
        merge(entry, fields);
        if !variables.contains(&variable) {
            variables.push(variable);
        }
    }

    fn mirror(&mut self, variable: &'static str, registry: &str, url: &Value) {
        let url = text_of(url);
        let url = match url.trim_end_matches('/') {
            url if url.contains("://") => url.to_owned(),
            host => format!("https://{host}"),
        };
        let fields = match url.split_once("://") {
            Some(("http", host)) if host == registry => json!({"plain_http": true}),
            Some((_, host)) if host == registry || url == DOCKER_HUB => json!({}),
            _ => json!({"mirrors": [url]}),
        };
        self.add(variable, registry, fields);
    }
}

pub(super) fn translate(draft: &mut Draft) {
    let manager = draft.text("container_manager");
    if manager != "containerd" {
        let note = format!("containerd runs in place of `{manager}`, with the same images");
        draft.refuse("container_manager", &note);
    }
    let mut registries = Registries::default();
    mirrors(draft, &mut registries);
    for name in ["containerd_registries", "containerd_insecure_registries"] {
        for (registry, urls) in entries(&draft.changed(name).unwrap_or_default()) {
            for url in items(urls) {
                registries.mirror(name, registry, &url);
            }
        }
    }
    if manager == "docker" {
        for url in items(&draft.get("docker_registry_mirrors")) {
            registries.mirror("docker_registry_mirrors", "docker.io", &url);
        }
    }
    logins(draft, &mut registries);
    for (entry, variables) in registries.0.into_values() {
        draft.set(&variables, "runtime.registries", json!([entry]));
    }
    for name in [
        "github_url",
        "dl_k8s_io_url",
        "storage_googleapis_url",
        "get_helm_url",
    ] {
        if let Some(mirror) = draft.changed(name) {
            let upstream = text_of(&draft.variables.default(draft.host, name));
            draft.set(&[name], "artifacts.mirrors", json!({ upstream: mirror }));
        }
    }
}

fn mirrors(draft: &mut Draft, registries: &mut Registries) {
    for registry in items(&draft.changed(MIRRORS).unwrap_or_default()) {
        let name = registry.get("prefix").map(text_of).unwrap_or_default();
        if name == "_default" {
            draft.refuse(MIRRORS, "`_default` is left out: name each registry");
            continue;
        }
        for mirror in registry.get("mirrors").map(items).unwrap_or_default() {
            let host = mirror.get("host").unwrap_or(&mirror);
            registries.mirror(MIRRORS, &name, host);
            let has = |key: &str| mirror.get(key).is_some_and(|value| !is_empty(value));
            let skips = mirror.get("skip_verify").and_then(boolean) == Some(true);
            if has("ca") || (skips && !text_of(host).starts_with("http://")) {
                let note = "`skip_verify` and `ca` are left out: give the authority as `ca_file`";
                draft.refuse(MIRRORS, note);
            }
            if has("client") || has("header") {
                let note = "`client` and `header` are left out: give the mirror a login";
                draft.refuse(MIRRORS, note);
            }
        }
        if let Some(server) = registry.get("server") {
            registries.mirror(MIRRORS, &name, server);
        }
    }
}

fn logins(draft: &mut Draft, registries: &mut Registries) {
    for login in items(&draft.changed(LOGINS).unwrap_or_default()) {
        let registry = login.get("registry").map(text_of).unwrap_or_default();
        let Some(user) = login.get("username").filter(|user| !holds_secret(user)) else {
            let note = "a login with `auth`, or an encrypted user name, is left out: \
                        give `username` and `password_env` in `runtime.registries`";
            draft.refuse(LOGINS, note);
            continue;
        };
        let variable = password_variable(&format!("registry_{registry}"));
        draft.note(
            LOGINS,
            &format!("set {variable}, since the password is not copied"),
        );
        registries.add(
            LOGINS,
            &registry,
            json!({"username": user, "password_env": variable}),
        );
    }
}
