//! `inventory`, which prints what `ansible-inventory` does.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, ValueHint};
use serde_json::Value;

use super::flags::{DEFAULT_FILE, HostFlags, Vault};
use super::report::Format;
use super::session::{self, Session};
use super::{Error, Exit};
use crate::ansible::inventory::{self, Listing, Loader};
use crate::base::problem::{Problem, Problems};
use crate::config::{self, InventoryHosts, Overrides};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("action").required(true))]
#[command(after_help = "\
The output holds any passwords that the inventory does.

Examples:
  provision inventory -i hosts.ini --list
  provision inventory -i hosts.ini --graph kube_node --vars
  provision inventory -i prod/ --host node1 --yaml")]
pub(crate) struct Inventory {
    /// The group that --graph starts from
    #[arg(default_value = "all")]
    group: String,
    /// Print all groups, hosts and variables
    #[arg(long, group = "action")]
    list: bool,
    /// Draw the groups and their hosts
    #[arg(long, group = "action")]
    graph: bool,
    /// Print one host's variables
    #[arg(long, group = "action", value_name = "NAME")]
    host: Option<String>,
    /// A file, folder, executable or list; repeatable
    #[arg(short, long, alias = "inventory-file", value_name = "PATH")]
    inventory: Vec<PathBuf>,
    /// List only the hosts that match
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
    /// Set variables: KEY=VALUE, JSON or @FILE
    #[arg(short, long, value_name = "VARS")]
    extra_vars: Vec<String>,
    /// Add variables to the graph
    #[arg(long)]
    vars: bool,
    /// Print YAML, not JSON; so does -y
    #[arg(long)]
    yaml: bool,
    /// Show variables where they are set, not merged
    #[arg(long)]
    export: bool,
    /// Read group_vars and host_vars here, not in ./
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    playbook_dir: Option<PathBuf>,
    #[command(flatten)]
    vault: Vault,
}

impl Inventory {
    pub(super) fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let flags = HostFlags {
            inventory: self.inventory.clone(),
            vault: self.vault.clone(),
            ..HostFlags::default()
        };
        let overrides = session.overrides(&flags, None, None)?;
        let export = self.export
            || (overrides.config).is_on("inventory.export", "ANSIBLE_INVENTORY_EXPORT")?;
        let mut problems = Problems::default();
        let inventory = problems.take(self.load(&overrides, export));
        let extra_vars = problems.take(config::parse_extra_vars(&self.extra_vars));
        problems.take(config::check_hash_behaviour(&overrides.config));
        let (inventory, extra_vars) = problems.or(inventory.zip(extra_vars).unwrap_or_default())?;
        session.warn(inventory.warnings());
        let select = |pattern: &str| {
            let selection = inventory.select_leniently(pattern)?;
            session.warn(&selection.unmatched);
            Ok::<_, Problem>(selection.hosts)
        };
        let limit = self.limit.as_deref().map(select).transpose()?;
        let view = Listing {
            inventory: &inventory,
            export,
            extra_vars: &extra_vars,
            limit: limit.map(|hosts| hosts.into_iter().collect()),
        };
        if self.graph {
            session.print_document("graph", &view.graph(&self.group, self.vars)?)?;
            return Ok(Exit::Done);
        }
        // To ansible-inventory, -y is --yaml.
        let as_yaml = self.yaml || session.global.yes;
        let value: Value = match &self.host {
            Some(pattern) => view.host(only_host(pattern, &select(pattern)?)?),
            None if as_yaml => view.tree()?,
            None => view.listing()?,
        };
        match session.global.output {
            _ if as_yaml => session.print_document("inventory", &inventory::to_yaml(value))?,
            Format::Text => session::write(&inventory::to_json(value))?,
            Format::Json => session::write(&format!("{value}\n"))?,
        }
        Ok(Exit::Done)
    }

    fn load(&self, overrides: &Overrides, export: bool) -> Result<inventory::Inventory, Problems> {
        let config = &overrides.config;
        let mut loader = Loader::configured(config);
        let (sources, cluster_file) = (InventoryHosts::sources(overrides), Path::new(DEFAULT_FILE));
        if overrides.inventory.is_empty() && config.inventory.is_empty() && cluster_file.exists() {
            config::add_inventory_of(cluster_file, &mut loader)?;
        } else if sources.is_empty() {
            let problem = Problem::new("there is no inventory to read");
            return Err(problem.help("name one with -i, or in ansible.cfg").into());
        } else {
            sources.iter().for_each(|source| loader.add_source(source));
        }
        let configured = config.get(&["defaults.playbook_dir"], &["ANSIBLE_PLAYBOOK_DIR"]);
        let folder = self
            .playbook_dir
            .clone()
            .or(configured.map(|folder| folder.path()));
        match folder {
            Some(folder) => loader.add_vars_folder(&folder),
            None if export => {}
            None => loader.add_working_folder(),
        }
        if export || (self.graph && self.vars) {
            loader.read_empty_groups();
        }
        loader.finish()
    }
}

fn only_host<'a>(pattern: &str, hosts: &[&'a str]) -> Result<&'a str, Problem> {
    match hosts {
        [host] => Ok(host),
        _ => {
            let cause = format!(
                "--host needs one host, and `{pattern}` selects {}",
                hosts.len()
            );
            Err(Problem::new(cause).help("--graph shows the names"))
        }
    }
}
