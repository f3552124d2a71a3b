//! An inventory's variables as a run of Kubespray sees them: over its defaults, and evaluated.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use regex::Regex;
use serde_json::Value;

use crate::ansible::inventory::{Inventory, Variable, Vars};
use crate::ansible::template::{Layer, Rank, Templar, boolean, is_template, text_of};
use crate::base::problem::{Location, Problem};
use crate::base::secret::MASK;
use crate::base::vault;
use crate::base::yaml::{self, UNSAFE_KEY, VAULT_KEY};

const NOT_RUN: &str = "it needs a lookup that could run, write or fetch something";

/// Lookups that only read what is on this machine.
const HARMLESS: &str = "env file fileglob first_found ini vars varnames dict items list flattened \
                        nested sequence subelements together inventory_hostnames";

/// The content of `defaults.yaml`.
#[derive(Default)]
struct Table {
    defaults: Vars,
    upstream: HashSet<String>,
    unset: HashSet<String>,
    generated: HashSet<String>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let Ok(root) = yaml::parse(include_str!("defaults.yaml"), Path::new("defaults.yaml")) else {
        return Table::default();
    };
    let names = |key: &str| {
        let text = root.get(key).and_then(yaml::Node::as_text);
        (text.unwrap_or_default().split_whitespace())
            .map(String::from)
            .collect()
    };
    let defaults = root
        .get("defaults")
        .into_iter()
        .flat_map(yaml::Node::entries);
    Table {
        defaults: (defaults.map(|(name, _, node)| (name.to_owned(), node.to_value()))).collect(),
        upstream: names("upstream"),
        unset: names("unset"),
        generated: names("generated"),
    }
});

pub(super) fn listed_names() -> impl Iterator<Item = &'static str> {
    let others = TABLE.unset.iter().chain(&TABLE.generated);
    TABLE.defaults.keys().chain(others).map(String::as_str)
}

pub(super) fn is_listed(name: &str) -> bool {
    TABLE.defaults.contains_key(name)
        || TABLE.unset.contains(name)
        || TABLE.generated.contains(name)
}

/// Whether Kubespray's default is also that of the component which gets the setting.
pub(super) fn has_upstream_default(name: &str) -> bool {
    TABLE.upstream.contains(name)
}

pub(super) struct Variables {
    pub inventory: Arc<Inventory>,
    /// The names that are not evaluated, on any host, because of their lookups.
    pub withheld: BTreeSet<String>,
    extra: IndexMap<String, Variable>,
    templar: Templar,
    defaults: Layer,
}

impl Variables {
    pub(crate) fn new(inventory: Arc<Inventory>, extra_vars: &Vars) -> Self {
        let given = |(name, value): (&String, &Value)| {
            let variable = Variable {
                value: value.clone(),
                location: Location::new("--extra-vars", 0),
                as_written: None,
            };
            (name.clone(), variable)
        };
        let mut safe = extra_vars.clone();
        safe.retain(|_, value| !has_effects(value));
        let mut this = Self {
            templar: Templar::new(inventory.clone(), safe),
            inventory,
            withheld: BTreeSet::new(),
            extra: extra_vars.iter().map(given).collect(),
            defaults: Layer::lazy(Rank::RoleDefaults, TABLE.defaults.clone()),
        };
        // Every host, since `hostvars` reaches them all.
        let mut withheld = BTreeSet::new();
        // Hosts share their groups' variables, which are judged once.
        let mut judged = std::collections::HashMap::new();
        for host in this
            .inventory
            .hosts()
            .chain(["localhost", "127.0.0.1", "::1"])
        {
            for (name, variable) in this.of(host) {
                let verdict = judged.entry(std::ptr::from_ref(variable));
                if *verdict.or_insert_with(|| has_effects(&variable.value)) {
                    (this.templar).store(host, &Layer::unknown(Rank::Results, name, NOT_RUN));
                    withheld.insert(name.to_owned());
                }
            }
        }
        this.withheld = withheld;
        this
    }

    /// All that the user has set for `host`.
    pub(crate) fn of(&self, host: &str) -> IndexMap<&str, &Variable> {
        let mut all = self.inventory.variables(host);
        all.extend(self.extra.iter().map(|(name, var)| (name.as_str(), var)));
        all
    }

    pub(crate) fn definition(&self, host: &str, name: &str) -> Option<&Variable> {
        (self.extra.get(name)).or_else(|| self.inventory.variable(host, name))
    }

    /// The user's value, or else the default, or else null. Each `password` in it is masked.
    pub(crate) fn value(&self, host: &str, name: &str) -> Result<Value, String> {
        let Some(variable) = self.definition(host, name) else {
            return Ok(self.default(host, name));
        };
        if let Some(written) = variable
            .as_written
            .as_ref()
            .filter(|_| variable.value.is_f64())
        {
            return Ok(written.clone());
        }
        let value = self.resolve(
            host,
            &without_passwords(&variable.value),
            &variable.location,
        );
        value.map_err(|problem| {
            // A template's error may quote the template.
            let is_delicate = [
                "pass", "secret", "token", "auth", "proxy", "peers", "config",
            ]
            .iter()
            .any(|word| name.contains(word));
            match problem.message {
                message if message.contains(NOT_RUN) => NOT_RUN.to_owned(),
                message if is_delicate && !message.contains("Vault") => "its template fails".into(),
                message => message.lines().next().unwrap_or_default().to_owned(),
            }
        })
    }

    /// Whether the user's value differs from the default, as far as can be told.
    pub(crate) fn is_changed(&self, host: &str, name: &str) -> bool {
        let Some(variable) = self.definition(host, name) else {
            return false;
        };
        if TABLE.generated.contains(name) && holds_template(&variable.value) {
            return false;
        }
        match self.value(host, name) {
            // Older samples had a map here, switched off.
            Ok(value)
                if name == "kubeadm_patches"
                    && value.get("enabled") == Some(&Value::Bool(false)) =>
            {
                false
            }
            Ok(value) => !is_listed(name) || !same(&value, &self.default(host, name)),
            Err(_) => true,
        }
    }

    pub(crate) fn default(&self, host: &str, name: &str) -> Value {
        let resolve = |raw: &Value| self.resolve(host, raw, &Location::new(name, 0)).ok();
        (TABLE.defaults.get(name).and_then(resolve)).unwrap_or_default()
    }

    fn resolve(&self, host: &str, raw: &Value, at: &Location) -> Result<Value, Problem> {
        let is_wrapped = |text: &str| text == VAULT_KEY || text == UNSAFE_KEY;
        let value = if has_effects(raw) {
            return Err(Problem::new(NOT_RUN));
        } else if any_text(raw, &mut |text| is_template(text) || is_wrapped(text)) {
            let scope = self.templar.scope(host).with(&self.defaults);
            scope.resolve(raw, at)?.unwrap_or_default()
        } else {
            raw.clone()
        };
        // INI files, and templates written for older Ansible, give lists and maps as text.
        let text = value.as_str().filter(|text| text.starts_with(['[', '{']));
        let parsed = text.and_then(|text| serde_json::from_str(text).ok());
        Ok(parsed.unwrap_or(value))
    }
}

/// Whether `test` holds for any key or text in `value`.
pub(super) fn any_text(value: &Value, test: &mut dyn FnMut(&str) -> bool) -> bool {
    match value {
        Value::String(text) => test(text),
        Value::Array(items) => items.iter().any(|item| any_text(item, test)),
        Value::Object(map) => map
            .iter()
            .any(|(key, inner)| test(key) || any_text(inner, test)),
        _ => false,
    }
}

pub(super) fn holds_template(value: &Value) -> bool {
    any_text(value, &mut is_template)
}

/// Judged from the text, so that a lookup whose name is computed counts too.
fn has_effects(value: &Value) -> bool {
    static CALL: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let name = r#"\s*\(\s*['"](?:ansible\.builtin\.)?(\w+)['"]\s*[,)]"#;
        Regex::new(&format!(r"\b(?:lookup|query|q)\b(?:{name})?")).ok()
    });
    let is_harmless = |name: regex::Match| HARMLESS.split(' ').any(|known| known == name.as_str());
    any_text(value, &mut |text| {
        let is_encrypted = vault::is_encrypted(text.as_bytes());
        let revealed = is_encrypted.then(|| vault::reveal(text, None).ok());
        let revealed = revealed.flatten();
        let text = revealed.as_deref().unwrap_or(text);
        is_template(text)
            && CALL.as_ref().is_none_or(|call| {
                (call.captures_iter(text)).any(|found| !found.get(1).is_some_and(is_harmless))
            })
    })
}

/// Passwords are never copied, so neither Vault's password nor a lookup is needed for them.
fn without_passwords(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_passwords).collect(),
        Value::Object(map) => (map.iter())
            .map(|(key, inner)| match key == "password" && !is_empty(inner) {
                true => (key.clone(), Value::from(MASK)),
                false => (key.clone(), without_passwords(inner)),
            })
            .collect(),
        other => other.clone(),
    }
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => false,
    }
}

/// Equal but for spelling: `"250"` and 250, `yes` and true, nothing and `[]`.
pub(super) fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Bool(flag), other) | (other, Value::Bool(flag)) => match is_empty(other) {
            true => !flag && !other.is_null(),
            false => boolean(other) == Some(*flag),
        },
        _ if is_empty(a) || is_empty(b) => is_empty(a) && is_empty(b),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(k, a)| b.get(k).is_some_and(|b| same(a, b)))
        }
        _ => text_of(a).trim() == text_of(b).trim(),
    }
}

/// The items of a list, or of a text with commas.
pub(super) fn items(value: &Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.clone(),
        _ if is_empty(value) => Vec::new(),
        Value::String(text) => text.split(',').map(|item| item.trim().into()).collect(),
        other => vec![other.clone()],
    }
}

pub(super) fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The fields of `map` that `names` lists, each under its new name.
pub(super) fn renamed(map: &Value, names: &[(&str, &str)]) -> Vars {
    let field = |(old, new): &(&str, &str)| {
        let value = map.get(*old).filter(|value| !is_empty(value))?;
        Some(((*new).to_owned(), value.clone()))
    };
    names.iter().filter_map(field).collect()
}
