//! `cluster.yaml` and its inventory, checked and turned into one value that the rest trusts.

pub mod addon;
mod addon_values;
mod addons;
pub(crate) mod addresses;
mod api_server;
mod authentication;
mod certificates;
mod chart;
mod component;
mod connection;
mod data_dir;
mod dns;
mod downloads;
pub mod entry;
mod etcd;
mod etcd_flags;
mod extra_vars;
mod fields;
mod groups;
mod host_vars;
mod hosts;
mod json_schema;
pub(crate) mod keys;
mod kube_proxy;
mod kubelet;
mod kubelet_flags;
pub(crate) mod kubelet_overrides;
pub(crate) mod layout;
pub(crate) mod machine;
pub(crate) mod names;
mod network;
mod plugin;
mod pod_patch;
pub(crate) mod reader;
mod registry;
mod removed;
mod runtime;
mod runtime_settings;
mod settings;
mod shape;
pub(crate) mod starter;
mod system;
#[cfg(test)]
pub(crate) mod tests;
mod user_role;
pub(crate) mod values;
mod vaulted;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use self::entry::Schema;
use self::reader::{Findings, Reader};
use crate::ansible::cfg::Config;
use crate::ansible::inventory::Inventory;
use crate::ansible::role::Tags;
use crate::ansible::template::Templar;
use crate::base::age;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::secret::Secret;
use crate::base::yaml::{Document, Node};
use crate::ssh;

pub(crate) use addons::{Declared, image_registry};
pub(crate) use authentication::Anonymous;
pub(crate) use certificates::{Certificates, UsersCa};
pub(crate) use chart::{Chart, ChartSource, ValuesFrom, ValuesSource, helm_typed};
pub(crate) use component::{Component, Volume, check_kubelet_flag, check_pod_flag};
pub(crate) use etcd::Etcd;
pub(crate) use extra_vars::parse_extra_vars;
pub(crate) use groups::{add_inventory_of, derive_groups};
pub(crate) use hosts::{InventoryHosts, check_hash_behaviour};
pub(crate) use json_schema::json_schema;
pub use machine::Machine;
pub(crate) use names::{NodeName, Taint};
pub(crate) use network::{Encapsulation, Ipv6Cidrs, Network, PolicyMode, Proxy, ProxyMode};
pub(crate) use plugin::Plugin;
pub(crate) use pod_patch::PodPatch;
#[cfg(test)]
pub(crate) use registry::Mirror;
pub(crate) use registry::{Login, Registry, password};
pub(crate) use runtime::{OciRuntime, Runtime, RuntimeLayout};
pub(crate) use runtime_settings::{RuntimeHandler, RuntimeSettings};
pub(crate) use settings::{Artifacts, Delivery, Kubernetes, MaxUnavailable, Vip};
pub(crate) use system::{HttpProxy, System};
pub(crate) use user_role::UserRole;

/// What the command line adds to the file. Its paths start at the working directory.
#[derive(Clone, Default)]
pub struct Overrides {
    /// Replaces the file's `inventory`.
    pub inventory: Vec<PathBuf>,
    /// Each `-e`, as given.
    pub(crate) extra_vars: Vec<String>,
    pub user: Option<String>,
    pub(crate) private_key: Option<PathBuf>,
    pub(crate) password: Option<Secret>,
    pub(crate) become_password: Option<Secret>,
    pub(crate) ssh_common_args: Option<String>,
    pub(crate) ssh_extra_args: Option<String>,
    pub connect_timeout: Option<std::time::Duration>,
    pub(crate) tags: Tags,
    /// Replaces the file's `kubernetes.version`.
    pub(crate) version: Option<values::VersionRequest>,
    /// There is no password for Vault, and the command can do without what is encrypted.
    pub(crate) without_vault: bool,
    /// Weaker than the cluster file, unlike the rest.
    pub(crate) config: Config,
}

#[derive(Clone)]
pub struct Cluster {
    pub(crate) file: PathBuf,
    pub name: String,
    pub(crate) kubernetes: Kubernetes,
    pub runtime: Runtime,
    pub(crate) oci_runtime: OciRuntime,
    pub(crate) runtime_settings: RuntimeSettings,
    pub(crate) registries: Vec<Registry>,
    pub(crate) network: Network,
    pub(crate) proxy: Option<HttpProxy>,
    pub(crate) system: System,
    pub(crate) max_unavailable: MaxUnavailable,
    pub(crate) certificates: Certificates,
    pub(crate) artifacts: Artifacts,
    pub etcd: Etcd,
    pub(crate) roles: Vec<UserRole>,
    pub addons: Vec<Declared>,
    pub image_registry: Option<String>,
    pub inventory: Arc<Inventory>,
    /// For reaching hosts that a role delegates to.
    pub hosts: InventoryHosts,
    /// The members of `etcd`, `kube_control_plane` and `kube_node`, sorted by name.
    pub machines: Vec<Machine>,
    /// The machines and the hosts of user roles, by inventory name.
    pub(crate) targets: IndexMap<String, ssh::Target>,
    pub(crate) ssh: ssh::Settings,
    pub warnings: Vec<Problem>,
    source: Node,
}

impl Cluster {
    /// The line of a key such as `network.pods`, or of its nearest parent that is written.
    pub(crate) fn location(&self, path: &str) -> Location {
        reader::locate(&self.source, path)
    }

    /// The private keys that SSH would use for the control plane and etcd hosts, each with its
    /// public key, as far as age can use them.
    pub(crate) fn age_ssh_keys(&self) -> Vec<(PathBuf, String)> {
        let machines = self
            .machines
            .iter()
            .filter(|it| it.control_plane || it.etcd);
        age_ssh_keys(
            machines.filter_map(|it| self.targets.get(&it.inventory_name)),
            &self.ssh,
        )
    }

    /// The folder that holds the file.
    pub(crate) fn folder(&self) -> &Path {
        let folder = self
            .file
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty());
        folder.unwrap_or(Path::new("."))
    }
}

pub(crate) fn age_ssh_keys<'a>(
    targets: impl Iterator<Item = &'a ssh::Target>,
    settings: &ssh::Settings,
) -> Vec<(PathBuf, String)> {
    let resolved = targets.flat_map(|target| ssh::config::resolve(target, settings));
    let files = indexmap::IndexSet::<_>::from_iter(resolved.flat_map(|host| host.keys));
    let usable = |file: PathBuf| age::recipient_of(&file).map(|recipient| (file, recipient));
    files.into_iter().filter_map(usable).collect()
}

/// Leaves out the variables, which may hold passwords.
impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Cluster");
        shown
            .field("name", &self.name)
            .field("machines", &self.machines)
            .finish_non_exhaustive()
    }
}

/// Reads and checks the file and its inventory. Every fault is reported, in order of place.
pub fn load(schema: &Schema, file: &Path, overrides: &Overrides) -> Result<Cluster, Problems> {
    let Document {
        mut root,
        duplicates,
    } = open(file)?;
    let findings = Findings::default();
    findings.error(Problems(duplicates));
    let unread = (overrides.without_vault).then(|| vaulted::Unread::take_from(&mut root));
    vaulted::reveal(&mut root, "", &findings);
    if let Err(problem) = check_hash_behaviour(&overrides.config) {
        findings.warn(problem);
    }
    let named_elsewhere = [&overrides.inventory, &overrides.config.inventory];
    let excused: &[&str] = if named_elsewhere.iter().all(|paths| paths.is_empty()) {
        &[]
    } else {
        &["inventory"]
    };
    findings.error(shape::check(schema, &root, excused)?);
    let mut cluster = read(schema, &root, overrides, &findings);
    if let Some(cluster) = &mut cluster {
        findings.take(data_dir::check_apart(cluster));
        if cluster.kubernetes.has_external_cloud {
            for machine in &mut cluster.machines {
                let key = machine::CLOUD_PROVIDER.to_owned();
                machine.annotations.insert(key, "external".to_owned());
            }
        }
        for options in Vec::from_iter(cluster.all_options().cloned()) {
            options.resolve(cluster);
        }
        (cluster.all_options()).for_each(|options| findings.error(options.check(cluster)));
    }
    let mut found = findings.finish();
    if let Some(unread) = unread {
        unread.excuse(&mut found, cluster.is_some());
    }
    match (cluster, found) {
        (Some(cluster), (errors, warnings)) => errors.or(Cluster {
            warnings,
            ..cluster
        }),
        (None, (errors, _)) if !errors.is_empty() => Err(errors),
        (None, _) => Err(Problem::at(&root.location, "not a complete cluster file").into()),
    }
}

fn open(file: &Path) -> Result<Document, Problem> {
    const START: &str = "`provision init` writes a cluster.yaml to start from";
    if file.is_dir() {
        let (at, meant) = (Location::new(file, 0), file.join("cluster.yaml"));
        let problem = Problem::at(&at, "this is a folder, not a cluster file");
        return Err(problem.help(format!("did you mean {}?", meant.display())));
    }
    let document = Document::load(file).map_err(|problem| match problem.help {
        None if !file.exists() => problem.help(START),
        _ => problem,
    })?;
    let root = &document.root;
    if root.as_map().is_none() {
        let cause = format!("expected a cluster file's keys, found {}", root.describe());
        return Err(Problem::at(&root.location, cause).help(START));
    }
    Ok(document)
}

/// Reads every part before giving up on any, so that one fault hides no other.
fn read(
    schema: &Schema,
    root: &Node,
    overrides: &Overrides,
    findings: &Findings,
) -> Option<Cluster> {
    let reader = Reader::new(root, &schema.keys, findings);
    reader.choice("apiVersion", &[()]);
    let name = reader.value("name", names::cluster_name);
    let kubernetes = settings::kubernetes(&reader).map(|read| Kubernetes {
        version: overrides.version.clone().unwrap_or(read.version),
        ..read
    });
    let runtime = reader.choice("runtime.name", &[Runtime::Containerd, Runtime::CriO]);
    let oci_runtime = reader.choice("runtime.oci", &[OciRuntime::Runc, OciRuntime::Crun]);
    let registries = registry::read_all(&reader, runtime);
    let max_unavailable = reader.value("max_unavailable", MaxUnavailable::parse);
    let certificates = certificates::read(&reader);
    let etcd = etcd::read(&reader);
    let (proxy, system) = (system::proxy(&reader), system::read(&reader));
    let downloads = downloads::read(&reader, &registries);
    let delivery = downloads::delivery(&reader);
    let bundle = reader.path("artifacts.bundle");
    let catalogue = reader.path("artifacts.catalogue");
    let image_registry = reader.value("artifacts.image_registry", addons::image_registry);
    let defaults = connection::ssh_defaults::Defaults::of_cluster(&reader, overrides);

    let extra = findings
        .take(parse_extra_vars(&overrides.extra_vars))
        .unwrap_or_default();
    let inventory = groups::load(&reader, overrides).map(Arc::new);
    let templar = inventory
        .clone()
        .map(|inventory| Templar::new(inventory, extra.clone()));
    let sources = (inventory.as_deref().zip(templar.as_ref())).map(|(inventory, templar)| {
        host_vars::Sources {
            inventory,
            templar,
            extra: &extra,
            findings,
        }
    });
    let plugin = reader.choice("network.plugin", &Plugin::ALL);
    let mut machines = sources
        .as_ref()
        .map(|sources| machine::read_all(sources, plugin))
        .unwrap_or_default();
    let runtime_settings = (runtime.zip(oci_runtime))
        .map(|chosen| runtime_settings::read(&reader, chosen, inventory.as_deref(), &mut machines));
    let (rendered, faults) = addon_values::render(root, templar.as_ref(), &machines);
    let addons = addons::read_all(
        schema,
        &Reader::new(&rendered, &schema.keys, findings),
        faults,
    );
    let roles = user_role::read_all(&reader, inventory.as_deref(), &machines);
    let reached = machines.iter().map(|machine| &machine.inventory_name);
    let reached = (reached.chain(roles.iter().flat_map(|role| &role.hosts))).map(String::as_str);
    let hosts = (sources.as_ref().zip(inventory.clone())).map(|(sources, inventory)| {
        InventoryHosts::of_cluster(sources, inventory, &defaults, &overrides.config)
    });
    let targets = sources
        .map(|sources| connection::targets(&sources, reached, &defaults, reader.folder()))
        .unwrap_or_default();
    let network = network::read(&reader, plugin, &machines, &targets);

    Some(Cluster {
        file: root.location.file.to_path_buf(),
        name: name?,
        kubernetes: kubernetes?,
        runtime: runtime?,
        oci_runtime: oci_runtime?,
        runtime_settings: runtime_settings?,
        registries,
        network: network?,
        proxy,
        system,
        max_unavailable: max_unavailable?,
        certificates: certificates?,
        artifacts: Artifacts {
            bundle,
            catalogue,
            downloads,
            delivery,
        },
        etcd: etcd?,
        roles,
        addons,
        image_registry,
        inventory: inventory?,
        hosts: hosts?,
        machines,
        targets,
        ssh: defaults.settings,
        warnings: Vec::new(),
        source: root.clone(),
    })
}
