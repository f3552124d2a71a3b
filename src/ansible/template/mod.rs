//! Jinja as Ansible has it: strict about undefined names, with native types and lazy variables.

/// A template's error, with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { $crate::ansible::template::value::invalid(format!($($message)+)) };
}

mod args;
mod budget;
mod bytes;
mod check;
mod containers;
mod convert;
mod derived;
mod engine;
mod evaluation;
mod files;
mod filters;
mod functions;
mod hooks;
mod lookups;
mod methods;
mod missing;
mod operators;
mod overruns;
mod predicates;
mod print;
mod render;
mod rewrite;
mod scope;
mod source;
mod strings;
mod syntax;
#[cfg(test)]
mod tests;
mod value;
mod variables;
mod version;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::Value;

use super::inventory::{self, Inventory};
use crate::base::lock;
pub(crate) use crate::base::pattern::Pattern;
use crate::base::problem::Problem;
pub use crate::base::yaml::emit::to_yaml;
pub(crate) use bytes::{refuse_bytes, to_bytes};
pub(crate) use check::{check, check_condition, check_syntax, check_text};
pub(crate) use convert::{boolean, text_of};
pub use scope::Scope;
pub(crate) use scope::{Layer, Rank};
pub(crate) use syntax::Syntax;

pub type Vars = serde_json::Map<String, Value>;

/// Whether `text` holds anything to evaluate.
pub(crate) fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|tag| text.contains(tag)) || text.starts_with("#jinja2:")
}

/// Whether `with_NAME` and `lookup('NAME')` exist.
pub(crate) fn is_lookup(name: &str) -> bool {
    lookups::exists(check::short_name(name))
}

/// Whether `name`, unless a variable has it, is a function such as `range`.
pub(crate) fn is_function(name: &str) -> bool {
    functions::NAMES.contains(&name)
}

/// Why a template has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// It uses a name that is not defined, which `default` and `is defined` can catch.
    Undefined(Problem),
    /// It uses a result that a plan does not have, for this reason.
    Unknown(String),
    Invalid(Problem),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Undefined(problem) | Error::Invalid(problem) => problem,
            Error::Unknown(reason) => Problem::new(reason),
        }
    }
}

/// The variables that all hosts' scopes are made from.
#[derive(Clone)]
pub struct Templar(Arc<Shared>);

struct Shared {
    inventory: Arc<Inventory>,
    extra_vars: Layer,
    groups: OnceLock<minijinja::Value>,
    /// Keyed by the address of the inventory's layer, so that a shared layer is converted once.
    layers: Mutex<HashMap<usize, Layer>>,
    overruns: Arc<overruns::Overruns>,
    scopes: Mutex<HashMap<String, Vec<Layer>>>,
    /// At most one layer of each rank for a host.
    stored: Arc<Mutex<HashMap<String, Vec<Layer>>>>,
}

impl Templar {
    pub fn new(inventory: Arc<Inventory>, extra_vars: Vars) -> Self {
        Self(Arc::new(Shared {
            inventory,
            extra_vars: Layer::lazy(Rank::ExtraVars, extra_vars),
            groups: OnceLock::new(),
            layers: Mutex::default(),
            overruns: Arc::default(),
            scopes: Mutex::default(),
            stored: Arc::default(),
        }))
    }

    /// For an inventory that has changed during a run. The two share what is stored.
    pub(crate) fn with_inventory(&self, inventory: Arc<Inventory>) -> Self {
        Self(Arc::new(Shared {
            inventory,
            extra_vars: self.0.extra_vars.clone(),
            groups: OnceLock::new(),
            layers: Mutex::default(),
            overruns: self.0.overruns.clone(),
            scopes: Mutex::default(),
            stored: self.0.stored.clone(),
        }))
    }

    /// What a play's own keywords see: `-e`, `groups` and `hostvars`.
    pub(crate) fn without_host(&self) -> Scope {
        Scope::of_host(self.clone(), "", std::slice::from_ref(&self.0.extra_vars))
    }

    /// What a template sees on `host`, outside any role.
    pub fn scope(&self, host: &str) -> Scope {
        let mut scopes = lock(&self.0.scopes);
        let layers = scopes
            .entry(host.to_owned())
            .or_insert_with(|| self.layers_of(host));
        Scope::of_host(self.clone(), host, layers)
    }

    /// Keeps facts, `set_fact` values or results of `host`, at the layer's rank. Every scope of
    /// that host, even one made earlier, and every host's `hostvars` see them from now on.
    pub(crate) fn store(&self, host: &str, layer: &Layer) {
        let mut stored = lock(&self.0.stored);
        let layers = stored.entry(host.to_owned()).or_default();
        match layers.iter_mut().find(|old| old.rank == layer.rank) {
            Some(old) => old.absorb(layer),
            None => layers.push(layer.clone()),
        }
    }

    /// Drops what is stored for `host` at one rank.
    pub(crate) fn forget(&self, host: &str, rank: Rank) {
        let mut stored = lock(&self.0.stored);
        if let Some(layers) = stored.get_mut(host) {
            layers.retain(|layer| layer.rank != rank);
        }
    }

    fn stored(&self, host: &str) -> Vec<Layer> {
        let stored = lock(&self.0.stored);
        stored.get(host).cloned().unwrap_or_default()
    }

    fn groups(&self) -> &minijinja::Value {
        self.0.groups.get_or_init(|| {
            let inventory = &self.0.inventory;
            // A name is stored once, however many groups have the host.
            let names: HashMap<&str, minijinja::Value> =
                inventory.hosts().map(|host| (host, host.into())).collect();
            let members = |group: &str| {
                let hosts = inventory.group(group).into_iter();
                let hosts = hosts.filter_map(|host| names.get(host).cloned());
                (
                    group.into(),
                    value::List::value(hosts.collect(), false, true),
                )
            };
            value::Dict::value(inventory.group_names().map(members).collect(), true)
        })
    }

    fn shared(&self, layer: &inventory::Layer) -> Layer {
        let made = || {
            let each = layer.iter().map(|(k, v)| (k.clone(), v.value.clone()));
            Layer::lazy(Rank::Inventory, each.collect())
        };
        let mut layers = lock(&self.0.layers);
        let address = std::ptr::from_ref(layer).addr();
        layers.entry(address).or_insert_with(made).clone()
    }

    fn layers_of(&self, host: &str) -> Vec<Layer> {
        let inventory = &self.0.inventory;
        let mut groups = inventory.groups_of(host);
        groups.retain(|group| *group != "all");
        groups.sort_unstable();
        let short = match host.parse::<std::net::IpAddr>() {
            Ok(_) => host,
            Err(_) => host.split('.').next().unwrap_or(host),
        };
        let mut magic = Vars::from_iter([
            ("inventory_hostname".to_owned(), host.into()),
            ("inventory_hostname_short".to_owned(), short.into()),
            ("group_names".to_owned(), groups.into()),
        ]);
        let source = inventory.host_source(host).map(std::path::absolute);
        if let Some(Ok(file)) = source {
            let folder = file.parent().map(files::text);
            magic.insert("inventory_dir".to_owned(), folder.into());
            magic.insert("inventory_file".to_owned(), files::text(&file).into());
        }
        let layers = inventory.layers(host).into_iter();
        (layers.map(|layer| self.shared(layer)))
            .chain([self.0.extra_vars.clone(), Layer::data(Rank::Data, &magic)])
            .collect()
    }
}

impl fmt::Debug for Templar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Templar")
    }
}
