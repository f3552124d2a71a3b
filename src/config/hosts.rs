//! Hosts as Ansible's own commands see them: from flags and `ansible.cfg`, with no cluster file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::connection::ssh_defaults::Defaults;
use super::connection::{self, Connection};
use super::host_vars::Sources;
use super::reader::Findings;
use super::{Overrides, parse_extra_vars};
use crate::ansible::cfg::Config;
use crate::ansible::inventory::{Inventory, Loader, Vars};
use crate::ansible::template::{Scope, Templar};
use crate::base::problem::{Problem, Problems};
use crate::ssh;

const SYSTEM_INVENTORY: &str = "/etc/ansible/hosts";

#[derive(Clone)]
pub struct InventoryHosts {
    pub(crate) config: Config,
    /// What was read. With none, the inventory is empty and only `localhost` can be named.
    pub(crate) sources: Vec<PathBuf>,
    pub inventory: Arc<Inventory>,
    pub(crate) extra_vars: Vars,
    pub(crate) templar: Templar,
    pub(crate) ssh: ssh::Settings,
    pub warnings: Vec<Problem>,
    defaults: Defaults,
}

impl InventoryHosts {
    /// The `group_vars` and `host_vars` in `playbook_folder` beat the inventory's.
    pub(crate) fn load(
        overrides: &Overrides,
        playbook_folder: Option<&Path>,
    ) -> Result<Self, Problems> {
        let mut loader = Loader::configured(&overrides.config);
        let sources = Self::sources(overrides);
        for source in &sources {
            loader.add_source(source);
        }
        if let Some(folder) = playbook_folder {
            loader.add_vars_folder(folder);
        }
        let findings = Findings::default();
        let inventory = findings.take(loader.finish());
        let extra_vars = findings.take(parse_extra_vars(&overrides.extra_vars));
        let defaults = Defaults::read(overrides, &findings);
        findings.take(check_hash_behaviour(&overrides.config));
        let (errors, mut warnings) = findings.finish();
        let inventory = Arc::new(inventory.unwrap_or_default());
        let extra_vars = extra_vars.unwrap_or_default();
        warnings.extend_from_slice(inventory.warnings());
        errors.or(Self {
            config: overrides.config.clone(),
            sources,
            templar: Templar::new(inventory.clone(), extra_vars.clone()),
            inventory,
            extra_vars,
            ssh: defaults.settings.clone(),
            warnings,
            defaults,
        })
    }

    /// The hosts of a cluster file, as its roles see them.
    pub(super) fn of_cluster(
        sources: &Sources,
        inventory: Arc<Inventory>,
        defaults: &Defaults,
        config: &Config,
    ) -> Self {
        Self {
            config: config.clone(),
            sources: Vec::new(),
            inventory,
            extra_vars: sources.extra.clone(),
            templar: sources.templar.clone(),
            ssh: defaults.settings.clone(),
            warnings: Vec::new(),
            defaults: defaults.clone(),
        }
    }

    /// Those of `-i`, or else of `ansible.cfg`, or else the system's.
    pub(crate) fn sources(overrides: &Overrides) -> Vec<PathBuf> {
        let system = Vec::from_iter(Some(PathBuf::from(SYSTEM_INVENTORY)).filter(|p| p.exists()));
        let choices = [&overrides.inventory, &overrides.config.inventory, &system];
        let first = choices.into_iter().find(|sources| !sources.is_empty());
        first.cloned().unwrap_or_default()
    }

    /// How to reach `host`, which need not be in the inventory. Its variables are read from
    /// `scope`, so that a play's and `set_fact`'s count, or else from the inventory and `-e`.
    pub(crate) fn connection(
        &self,
        host: &str,
        scope: Option<&Scope>,
    ) -> Result<Connection, Problems> {
        let findings = Findings::default();
        let sources = Sources {
            inventory: &self.inventory,
            templar: &self.templar,
            extra: &self.extra_vars,
            findings: &findings,
        };
        let variables = sources.any_host(host, scope);
        let mut connection = connection::read(&variables, &self.defaults, Path::new(""));
        connection.is_local |= self.inventory.is_implicit_localhost(host);
        let (errors, warnings) = findings.finish();
        errors.or(Connection {
            warnings,
            ..connection
        })
    }
}

/// Refuses `hash_behaviour = merge`, under which variables would mean something else.
pub(crate) fn check_hash_behaviour(config: &Config) -> Result<(), Problem> {
    match config.get(&["defaults.hash_behaviour"], &["ANSIBLE_HASH_BEHAVIOUR"]) {
        Some(setting) if setting.text != "replace" => Err(setting
            .refuse("can only be `replace`: a map replaces a weaker one of its name")
            .help("merge maps with the `combine` filter")),
        _ => Ok(()),
    }
}
