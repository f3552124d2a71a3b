//! The container runtime, registries and mirrors.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::draft::Form::{Flag, Number, Same};
use super::draft::{Draft, Row, holds_secret, merge, password_variable};
use super::variables::{entries, is_empty, items};
use crate::ansible::template::{boolean, text_of};

const MIRRORS: &str = "containerd_registries_mirrors";
const LOGINS: &str = "containerd_registry_auth";
const DOCKER_HUB: &str = "https://registry-1.docker.io";

const CRI: &str = "plugins/io.containerd.cri.v1.runtime";

/// By their tables in containerd's configuration. The names of those hold dots, so `/` nests them.
#[rustfmt::skip]
const CONFIG: &[(&str, &[Row])] = &[
    ("", &[("containerd_oom_score", "oom_score", Number)]),
    ("debug", &[("containerd_debug_level", "level", Same), ("containerd_debug_format", "format", Same)]),
    ("metrics", &[("containerd_metrics_address", "address", Same), ("containerd_metrics_grpc_histogram", "grpc_histogram", Flag)]),
    ("grpc", &[
        ("containerd_grpc_max_recv_message_size", "max_recv_message_size", Number),
        ("containerd_grpc_max_send_message_size", "max_send_message_size", Number),
    ]),
    (CRI, &[
        ("containerd_max_container_log_line_size", "max_container_log_line_size", Number),
        ("containerd_enable_unprivileged_ports", "enable_unprivileged_ports", Flag),
        ("containerd_enable_unprivileged_icmp", "enable_unprivileged_icmp", Flag),
        ("containerd_enable_selinux", "enable_selinux", Flag),
        ("containerd_disable_apparmor", "disable_apparmor", Flag),
        ("enable_cdi", "enable_cdi", Flag),
    ]),
    ("plugins/io.containerd.cri.v1.images", &[("containerd_image_pull_progress_timeout", "image_pull_progress_timeout", Same)]),
];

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
    let mut registries = Registries::default();
    if manager == "crio" {
        cri_o(draft, &mut registries);
    } else {
        containerd(draft, &manager, &mut registries);
    }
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

/// `variable` names the runtime's default.
fn oci_runtime(draft: &mut Draft, variable: &str) {
    let name = draft.text(variable);
    match name.as_str() {
        "runc" if draft.changed(variable).is_none() => {}
        "runc" | "crun" => draft.set(&[variable, "container_manager"], "runtime.oci", json!(name)),
        _ => draft.refuse(variable, &format!("runc runs in place of `{name}`")),
    }
    if draft.is_on("crun_enabled") && name == "crun" {
        draft.note("crun_enabled", "crun runs every pod, with no RuntimeClass");
    } else if draft.is_on("crun_enabled") {
        let note = "there is no RuntimeClass for crun: `runtime.oci: crun` runs every pod with it";
        draft.refuse("crun_enabled", note);
    }
}

fn containerd(draft: &mut Draft, manager: &str, registries: &mut Registries) {
    if manager != "containerd" {
        let note = format!("containerd runs in place of `{manager}`, with the same images");
        draft.refuse("container_manager", &note);
    }
    oci_runtime(draft, "containerd_default_runtime");
    draft.carry("runtime", &[("containerd_storage_dir", "data_dir", Same)]);
    configuration(draft);
    mirrors(draft, registries);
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
    logins(draft, LOGINS, registries);
}

fn configuration(draft: &mut Draft) {
    const EXTRA: &str = "containerd_extra_runtime_args";
    let within = |table: &str, fields: Value| {
        let names = table.rsplit('/').filter(|name| !name.is_empty());
        names.fold(fields, |inner, name| json!({ name: inner }))
    };
    for &(table, rows) in CONFIG {
        for &(name, field, form) in rows {
            if let Some(value) = draft.written(name) {
                let value = form.apply(value);
                draft.set(
                    &[name],
                    "runtime.config",
                    within(table, json!({ field: value })),
                );
            }
        }
    }
    if let Some(fields) = draft.changed(EXTRA).filter(Value::is_object) {
        draft.set(&[EXTRA], "runtime.config", within(CRI, fields));
    }
}

fn cri_o(draft: &mut Draft, registries: &mut Registries) {
    const SOURCES: &str = "crio_registries";
    draft.set(&["container_manager"], "runtime.name", json!("cri-o"));
    oci_runtime(draft, "crio_default_runtime");
    draft.carry("runtime", &[("crio_root", "data_dir", Same)]);
    let is_on = |entry: &Value, key: &str| entry.get(key).and_then(boolean) == Some(true);
    for registry in items(&draft.changed(SOURCES).unwrap_or_default()) {
        let name = registry.get("prefix").or(registry.get("location"));
        let name = name.map(text_of).unwrap_or_default();
        if name.is_empty() || name.contains(['/', '*']) || is_on(&registry, "blocked") {
            let note = "a blocked registry, or a prefix that is not a host, is left out";
            draft.refuse(SOURCES, note);
            continue;
        }
        if is_on(&registry, "unqualified") && name != "docker.io" {
            draft.refuse(SOURCES, "only docker.io is searched for short names");
        }
        let mirrors = registry.get("mirrors").map(items).unwrap_or_default();
        for source in mirrors.iter().chain([&registry]) {
            let location = source.get("location").map_or(name.clone(), text_of);
            let scheme = if is_on(source, "insecure") {
                "http"
            } else {
                "https"
            };
            let url = format!("{scheme}://{}", location.replacen('/', "/v2/", 1));
            registries.mirror(SOURCES, &name, &json!(url));
        }
    }
    logins(draft, "crio_registry_auth", registries);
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
                let note = "`skip_verify` and `ca` are left out: give the CA as `ca_file`";
                draft.refuse(MIRRORS, note);
            }
            if has("client") || has("header") {
                let note = "`client` and `header` are left out: give the mirror credentials";
                draft.refuse(MIRRORS, note);
            }
        }
        if let Some(server) = registry.get("server") {
            registries.mirror(MIRRORS, &name, server);
        }
    }
}

fn logins(draft: &mut Draft, list: &'static str, registries: &mut Registries) {
    for login in items(&draft.changed(list).unwrap_or_default()) {
        let registry = login.get("registry").map(text_of).unwrap_or_default();
        let Some(user) = login.get("username").filter(|user| !holds_secret(user)) else {
            let note = "credentials with `auth`, or an encrypted user name, are left out: \
                        give `username` and `password_env` in `runtime.registries`";
            draft.refuse(list, note);
            continue;
        };
        let variable = password_variable(&format!("registry_{registry}"));
        draft.note(
            list,
            &format!("set {variable}, since the password is not copied"),
        );
        registries.add(
            list,
            &registry,
            json!({"username": user, "password_env": variable}),
        );
    }
}
