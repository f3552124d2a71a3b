//! Keeps the list of keys, the parser, the schema and the manual in step.

use std::path::Path;

use serde_json::{Value, json};

use super::{HOSTS, SCHEMA, folder_of};
use crate::base::yaml;
use crate::config::keys::{KEYS, Key, Keys, Shape};
use crate::config::{Overrides, json_schema, load};

#[test]
fn every_key_takes_effect() {
    let ca = crate::base::x509::Ca::create("test").unwrap();
    let other = crate::base::x509::Ca::create("other").unwrap();
    let folder = folder_of(&[
        ("ca.crt", ca.certificate()),
        ("ca.key", ca.0.key.expose()),
        ("other.crt", other.certificate()),
        ("pod-security.yaml", "kind: PodSecurityConfiguration"),
        ("other.ini", HOSTS),
        ("hosts.ini", HOSTS),
        ("ssh_config", ""),
    ]);
    let outcome = |settings: &Value| {
        let file = folder.path().join("cluster.yaml");
        std::fs::write(&file, settings.to_string()).unwrap();
        let c = load(&SCHEMA, &file, &Overrides::default()).unwrap();
        let passwords = c
            .registries
            .iter()
            .filter_map(|r| r.login.as_ref()?.password.clone().ok());
        let logins = c.artifacts.downloads.logins.iter();
        let passwords = passwords.chain(logins.filter_map(|login| login.password.clone().ok()));
        let passwords = Vec::from_iter(passwords.map(|password| password.expose().to_owned()));
        let hosts = (
            c.machines,
            c.targets,
            c.ssh,
            c.roles,
            c.registries,
            passwords,
            c.max_unavailable,
            (
                c.proxy,
                c.system,
                c.runtime,
                c.oci_runtime,
                c.runtime_settings,
            ),
        );
        format!(
            "{:?}",
            (
                c.name,
                c.kubernetes,
                c.network,
                c.certificates,
                c.artifacts,
                c.etcd,
                c.image_registry,
                hosts
            )
        )
    };
    let volumes = json!({"extra_volumes": [{"name": "a", "host_path": "/a"}]});
    let base = json!({
        "apiVersion": "provision/v1", "name": "demo",
        "kubernetes": {
            "version": "1.33", "apiserver": volumes, "controller_manager": volumes, "scheduler": volumes,
            "audit": {"policy": {"rules": [{"level": "None"}]}},
            "patches": [{"target": "kube-apiserver", "patch": {"spec": {}}}],
            "oidc": {"issuer_url": "https://a.example.org", "client_id": "a"},
        },
        "network": {"proxy": {"mode": "ipvs"}, "pods_ipv6": "fd01::/56", "services_ipv6": "fd02::/112"},
        "runtime": {"registries": [{"name": "a.example.org", "username": "a", "password": "a"}]},
        "artifacts": {"logins": [{"url": "https://a.example.org", "username": "a", "password": "a"}]},
        "etcd": {"backup": {"recipients": [super::RECIPIENT], "s3": {"endpoint": "https://a.example.org", "bucket": "a"}}},
        "proxy": {"http": "http://a.example.org"},
        "inventory": "other.ini", "roles": [{"role": "first"}],
        "certificates": {"ca": {"cert_file": "other.crt"}},
    });
    for key in KEYS {
        let is_fixed = matches!(key.shape, Shape::Section | Shape::Choice { built: [_], .. });
        if is_fixed || key.path == "addons" {
            continue;
        }
        let example = yaml::parse(key.example.expect(key.path), Path::new("example")).unwrap();
        let mut settings = base.clone();
        if key.path.starts_with("runtime.registries.password_") {
            settings["runtime"]["registries"][0]["password"] = Value::Null;
        }
        if key.path.starts_with("artifacts.logins.password_") {
            settings["artifacts"]["logins"][0]["password"] = Value::Null;
        }
        let mut base = base.clone();
        if key.path == "runtime.registries.plain_http" {
            base["runtime"]["registries"] = json!([{"name": "a.example.org"}]);
            settings = base.clone();
        }
        if key.path == "artifacts.max_pulling" {
            base["artifacts"]["delivery"] = json!("pull");
            settings = base.clone();
        }
        if key.path == "etcd.backup.s3.secret_key_env" {
            // Only the first variable that is missing is named.
            base["etcd"]["backup"]["s3"]["access_key_env"] = json!("PATH");
            settings = base.clone();
        }
        if key.path == "certificates.ca.key_file" {
            settings["certificates"]["ca"]["cert_file"] = json!("ca.crt");
        }
        let slot = key
            .path
            .split('.')
            .fold(&mut settings, |parent, name| match parent {
                Value::Array(entries) => &mut entries[0][name],
                map => &mut map[name],
            });
        *slot = example.to_value();
        assert_ne!(
            outcome(&settings),
            outcome(&base),
            "{} is ignored",
            key.path
        );
    }
}

impl Key {
    pub(crate) fn manual_row(&self, keys: &Keys) -> String {
        let code = |text: &str| format!("`{text}`");
        let default = if self.required {
            "required".into()
        } else {
            self.default.map(code).unwrap_or_default()
        };
        let values = match self.shape {
            Shape::Choice { built, .. } => code(&built.join("`, `")),
            _ => self.example.map(code).unwrap_or_default(),
        };
        let path = match keys.find(self.split().0) {
            Some(list) if list.shape == Shape::Sections => {
                format!("{}[].{}", list.path, self.split().1)
            }
            _ => self.path.to_owned(),
        };
        format!("| `{path}` | {default} | {values} | {} |", self.about)
    }
}

#[test]
fn the_manual_lists_exactly_these_keys() {
    let manual = include_str!("../../../docs/configuration.md");
    let table = manual
        .lines()
        .skip_while(|line| !line.starts_with("| Key |"))
        .skip(2);
    let found: Vec<&str> = table.take_while(|line| line.starts_with('|')).collect();
    let rows: Vec<String> = KEYS
        .iter()
        .filter(|key| key.shape != Shape::Section)
        .map(|key| key.manual_row(&SCHEMA.keys))
        .collect();
    assert!(
        found == rows,
        "docs/configuration.md should have:\n{}",
        rows.join("\n")
    );
}

#[test]
fn the_schema_describes_every_key() {
    let schema = json_schema(&SCHEMA.keys);
    for key in KEYS {
        let property = key.path.split('.').fold(&schema, |parent, name| {
            let section = parent.get("items").unwrap_or(parent);
            assert_eq!(section["additionalProperties"], false);
            &section["properties"][name]
        });
        assert_eq!(property["description"], key.about);
    }
    assert_eq!(
        schema["required"],
        json!(["apiVersion", "name", "kubernetes", "inventory"])
    );
    assert_eq!(
        schema["properties"]["network"]["properties"]["node_prefix"]["default"],
        24
    );
}
