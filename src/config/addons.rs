//! The `addons` section, and the options of a CNI plugin that is an addon.

use std::any::Any;
use std::sync::Arc;

use super::addon::{self, Addon, Manifest, Policy, Protected, Source, Start};
use super::addon_values::Faults;
use super::entry::{Entry, Facts, HostNeeds, Options, Role, Schema};
use super::keys::Shape::{Boolean, Manifests, Map, Section, Text, Texts};
use super::keys::{ANY_ADDON, Key, Keys, key};
use super::reader::Reader;
use super::values::{self, namespace};
use super::{ChartSource, Cluster, Machine, chart};
use crate::base::problem::{Location, Problem, suggest};
use crate::base::yaml::{Kind, Node};

/// The keys of every addon, also of the catalogue's and of a CNI plugin.
#[rustfmt::skip]
pub(crate) const COMMON: &[Key] = &[
    key("addons.*.enabled", Boolean, "`false` removes the addon, and lets `delete` say what goes with it.")
        .default("true").example("false"),
    key("addons.*.version", Text, "The version to install. For your own manifests, a label that `status` shows.")
        .example("1.2.3"),
    key("addons.*.needs", Texts, "Addons that must be ready first.").example("[cert-manager]"),
    key("addons.*.patches", Manifests, "Templated patches: files, folders, or written in place.")
        .example("[{kind: Deployment, metadata: {name: web}, spec: {replicas: 3}}]"),
    key("addons.*.wait", Boolean, "Whether the run waits until the addon is ready.").default("true").example("false"),
    key("addons.*.timeout", Text, "How long to wait, in place of `--timeout`.").example("10m"),
    key("addons.*.adopt", Boolean, "Whether objects that exist already, and are not the addon's, are taken over.")
        .default("false").example("true"),
    key("addons.*.replace", Boolean, "Whether an object is deleted and created again when an immutable field changes.")
        .default("false").example("true"),
    key("addons.*.delete", Texts, "Which of `crds`, `namespaces` and `volumes` may be deleted.").example("[crds]"),
];

#[rustfmt::skip]
const CUSTOM_KEYS: &[Key] = &[
    key(ANY_ADDON, Section, "An addon of your own."),
    key("addons.*.manifests", Manifests, "Templated manifests: files, folders, or written in place. A URL is not templated.")
        .example("[addons/my-app]"),
    key("addons.*.url", Text, "Another project's manifest.").example("https://example.org/v1.2.3/install.yaml"),
    key("addons.*.sha256", Text, "Its checksum, or with no `url` that of the chart's archive. Without it, the first download's is pinned in `cluster.lock`."),
    key("addons.*.namespace", Text, "Where objects that name no namespace go. It is created if it is missing.").example("web"),
    key("addons.*.before_nodes", Boolean, "Whether it is applied as soon as the API answers, as a CNI plugin must be.")
        .default("false").example("true"),
    key("addons.*.values", Map, "Variables for the templates, and values for a chart. They are templates over the control planes' variables.").example("{replicas: 2}"),
];

impl Schema {
    pub(crate) fn new(entries: &'static [&'static Entry]) -> Self {
        let keys = Keys(keys(entries));
        Self { entries, keys }
    }
}

/// The rows below `addons`, and those of the CNI plugins.
fn keys(entries: &[&Entry]) -> Vec<Key> {
    let mut keys = [CUSTOM_KEYS, chart::KEYS, COMMON].concat();
    for entry in entries {
        let section: &'static str = entry.section().leak();
        keys.push(key(section, Section, entry.about));
        keys.extend(entry.keys);
        let applies = |key: &&Key| entry.role == Role::Addon || key.split().1 != "enabled";
        keys.extend(COMMON.iter().filter(applies).map(|common| Key {
            path: common.path.replace(ANY_ADDON, section).leak(),
            ..*common
        }));
    }
    keys
}

/// The catalogue's entry of this name, unless the addon brings sources of its own.
pub(super) fn entry_for(schema: &Schema, name: &str, node: &Node) -> Option<&'static Entry> {
    schema
        .entry(Role::Addon, name)
        .filter(|_| !has_sources(node))
}

pub(super) fn is_misspelt_entry(schema: &Schema, name: &str, node: &Node) -> bool {
    !has_sources(node) && suggest(name, schema.entries.iter().map(|entry| entry.name)).is_some()
}

fn has_sources(node: &Node) -> bool {
    let is_given = |key: &&str| node.get(key).is_some_and(|value| !value.is_null());
    ["manifests", "url", "chart"].iter().any(is_given)
}

/// An addon as `cluster.yaml` asks for it.
#[derive(Clone, Debug)]
pub struct Declared {
    pub name: String,
    pub enabled: bool,
    pub(crate) is_network: bool,
    /// Whether it is one of the catalogue's.
    pub(crate) is_entry: bool,
    /// Whether its entry has the key `values`, which goes to a chart as it is.
    passes_values: bool,
    /// The file's, or else the one that a new cluster gets. [`Facts::version_of`] is the one to install.
    pub version: String,
    /// Whether it is an entry whose version the file leaves open.
    pub(crate) has_default_version: bool,
    pub policy: Policy,
    pub(crate) location: Location,
    /// `None` only for one that is not enabled.
    pub(crate) options: Option<Arc<dyn Options>>,
    needs: Vec<String>,
    pub(crate) patches: Vec<Manifest>,
    /// What keeps its `values` from being rendered.
    pub(crate) faults: Vec<Problem>,
}

impl Facts<'_> {
    pub(crate) fn version_of<'b>(&'b self, declared: &'b Declared) -> &'b str {
        self.versions
            .get(&declared.name)
            .unwrap_or(&declared.version)
    }
}

impl Declared {
    fn section(&self) -> String {
        let section = if self.is_network { "network" } else { "addons" };
        format!("{section}.{}", self.name)
    }

    /// Whether its objects may hold the user's own text, also from `values` that have since gone.
    pub(crate) fn has_users_content(&self) -> bool {
        !self.is_entry || self.passes_values || !self.patches.is_empty()
    }

    /// The key of `cluster.yaml` that names its version.
    pub(crate) fn version_key(&self) -> String {
        format!("{}.version", self.section())
    }

    pub fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        if let Some(fault) = self.faults.first() {
            return Err(fault.clone());
        }
        let version = facts.version_of(self);
        let facts = Facts {
            version,
            ..facts.clone()
        };
        let built = self.options.as_ref().map(|options| options.addon(&facts));
        let mut addon = built
            .unwrap_or(Ok(Addon::default()))
            .map_err(|mut problem| {
                problem.location.get_or_insert(self.location.clone());
                problem
            })?;
        addon.needs.extend(self.needs.iter().cloned());
        // An entry with no objects in the cluster applies them to its static pod, or refuses them.
        if !addon.sources.is_empty() {
            addon.patches.extend(self.patches.iter().cloned());
        }
        if self.is_network {
            addon.start = Start::WithApi;
        }
        Ok(Addon {
            name: self.name.clone(),
            version: version.to_owned(),
            location: Some(self.location.clone()),
            policy: Policy {
                wait: self.policy.wait && addon.policy.wait,
                timeout: self.policy.timeout.or(addon.policy.timeout),
                ..self.policy.clone()
            },
            ..addon
        })
    }
}

impl Options for Addon {
    fn addon(&self, _: &Facts) -> Result<Addon, Problem> {
        Ok(self.clone())
    }
}

impl Cluster {
    pub fn enabled_addons(&self) -> impl Iterator<Item = &Declared> {
        self.addons.iter().filter(|declared| declared.enabled)
    }

    pub(super) fn all_options(&self) -> impl Iterator<Item = &Arc<dyn Options>> {
        self.enabled_addons().flat_map(|declared| &declared.options)
    }

    /// The options of the enabled entry of the catalogue whose options have this type.
    pub(crate) fn options<T: Options>(&self) -> Option<&T> {
        Some(self.entry()?.0)
    }

    /// [`Self::options`], with what every addon says.
    pub(crate) fn entry<T: Options>(&self) -> Option<(&T, &Declared)> {
        self.enabled_addons().find_map(|declared| {
            let options: &dyn Any = declared.options.as_deref()?;
            Some((options.downcast_ref()?, declared))
        })
    }

    /// What the CNI plugin and all addons together need on `machine`.
    pub(crate) fn host_needs(&self, machine: &Machine) -> HostNeeds {
        let mut all = HostNeeds::default();
        for options in self.all_options().filter(|_| machine.is_node()) {
            let needs = options.host_needs(self, machine);
            all.packages.extend(needs.packages);
            all.modules.extend(needs.modules);
            all.ports.extend(needs.ports);
        }
        all
    }
}

/// The CNI plugin first, if it is an addon.
pub(super) fn read_all(schema: &Schema, reader: &Reader, mut faults: Faults) -> Vec<Declared> {
    let plugin = reader.node("network.plugin").and_then(Node::as_text);
    let mut all = Vec::new();
    for entry in schema.with_role(Role::Network) {
        let section = entry.section();
        if plugin == Some(entry.name) {
            let at = reader.location("network.plugin");
            let empty = Node {
                location: at.clone(),
                kind: Kind::Map(Vec::new()),
            };
            let scoped =
                reader.within(ANY_ADDON, &section, reader.node(&section).unwrap_or(&empty));
            all.push(declared(reader, &scoped, entry.name, &at, Some(entry)));
        } else if reader.node(&section).is_some() {
            let help = format!("set `network.plugin: {}`, or remove it", entry.name);
            let problem = Problem::new("has no effect with another CNI plugin");
            reader.refuse(&section, problem.help(help));
        }
    }
    for (name, at, node) in reader.entries("addons") {
        let is_taken = all.iter().any(|other: &Declared| other.name == name);
        if reader
            .accept("addons", at, addon_name(name, is_taken))
            .is_some()
        {
            let section = format!("addons.{name}");
            let scoped = reader.within(ANY_ADDON, &section, node);
            let entry = entry_for(schema, name, node);
            let read = declared(reader, &scoped, name, at, entry);
            if read.enabled && entry.is_none() && !has_sources(node) {
                reader.accept::<()>("addons", at, Err(unknown(schema, name)));
            }
            all.push(read);
        }
    }
    for declared in all.iter_mut().filter(|declared| declared.enabled) {
        declared.faults = faults.remove(&declared.section()).unwrap_or_default();
    }
    all
}

fn addon_name(name: &str, is_taken: bool) -> Result<(), Problem> {
    // Helm's limit on a release's name.
    const LONGEST: usize = 53;
    if is_taken || addon::BUILT_IN.contains(&name) {
        return Err(values::refuse(name, "is the name of a part of the cluster")
            .help("choose another name"));
    }
    let fits = values::is_dns_label(name) && name.len() <= LONGEST;
    let help = format!("use at most {LONGEST} lower-case letters, digits and `-`");
    values::text_if(fits, name, "is not an addon's name", &help).map(drop)
}

fn unknown(schema: &Schema, name: &str) -> Problem {
    let known = schema.with_role(Role::Addon);
    let known = Vec::from_iter(known.map(|entry| entry.name));
    let help = match schema.entry(Role::Network, name) {
        Some(_) => format!("it is a CNI plugin: set `network.plugin: {name}`"),
        None => suggest(name, known.iter().copied()).unwrap_or_else(|| {
            format!(
                "give it `manifests`, `url` or `chart`, or choose from: {}",
                known.join(", ")
            )
        }),
    };
    values::refuse(name, "is not in the catalogue, and names no source").help(help)
}

fn declared(
    file: &Reader,
    reader: &Reader,
    name: &str,
    at: &Location,
    entry: Option<&Entry>,
) -> Declared {
    let enabled = reader.value("addons.*.enabled", values::boolean) != Some(false);
    let version = reader.value("addons.*.version", values::line);
    Declared {
        name: name.to_owned(),
        enabled,
        is_network: entry.is_some_and(|entry| entry.role == Role::Network),
        is_entry: entry.is_some(),
        passes_values: entry
            .is_some_and(|entry| entry.keys.iter().any(|key| key.split().1 == "values")),
        has_default_version: entry.is_some() && version.is_none(),
        version: match (entry, version) {
            (Some(_), Some(version)) => version.trim_start_matches('v').to_owned(),
            (Some(entry), None) => entry.version.to_owned(),
            (None, version) => version.unwrap_or_default(),
        },
        policy: Policy {
            wait: reader.flag("addons.*.wait"),
            timeout: reader.value("addons.*.timeout", values::duration),
            adopt: reader.flag("addons.*.adopt"),
            replace: reader.flag("addons.*.replace"),
            delete: reader.values("addons.*.delete", protected),
        },
        location: at.clone(),
        options: match entry {
            _ if !enabled => None,
            Some(entry) => (entry.read)(file),
            None => Some(Arc::new(custom_addon(reader))),
        },
        needs: reader.values("addons.*.needs", values::line),
        patches: match enabled {
            true => patches(reader, "addons.*.patches"),
            false => Vec::new(),
        },
        faults: Vec::new(),
    }
}

pub(super) fn patches(reader: &Reader, path: &str) -> Vec<Manifest> {
    let items = listed(reader, path).iter();
    items
        .filter_map(|item| manifest(reader, path, item))
        .collect()
}

fn protected(text: &str) -> Result<Protected, Problem> {
    let found = Protected::ALL.into_iter().find(|kind| kind.name() == text);
    found.ok_or_else(|| {
        values::refuse(text, "is not a known value").help("use `crds`, `namespaces` or `volumes`")
    })
}

fn listed<'a>(reader: &Reader<'a>, path: &str) -> &'a [Node] {
    let node = reader.node(path);
    node.map_or(&[], |node| {
        node.as_seq().unwrap_or(std::slice::from_ref(node))
    })
}

fn manifest(reader: &Reader, path: &str, item: &Node) -> Option<Manifest> {
    if item.as_map().is_some() {
        return Some(Manifest::Inline(item.to_value(), item.location.clone()));
    }
    let text = item.as_text().filter(|_| !item.is_null())?;
    let found = values::path(text, reader.folder()).and_then(|found| match found.exists() {
        true => Ok(Manifest::Path(found)),
        false => Err(values::refuse(text, "does not exist")
            .help("a path starts at the folder of the cluster file")),
    });
    reader.accept(path, &item.location, found)
}

fn is_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}

fn custom_addon(reader: &Reader) -> Addon {
    let url = reader.value("addons.*.url", |text| match is_url(text) {
        true => values::line(text),
        false => Err(values::refuse(text, "is not an HTTP or HTTPS URL")
            .help("name a file under `manifests`")),
    });
    let sha256 = reader.value("addons.*.sha256", |text| {
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        match hex::decode(digits).is_ok_and(|bytes| bytes.len() == 32) {
            true => Ok(digits.to_ascii_lowercase()),
            false => Err(values::refuse(text, "is not a SHA-256").help("write 64 hex digits")),
        }
    });
    let mut chart = chart::read(reader);
    if reader.node("addons.*.sha256").is_some() && reader.node("addons.*.url").is_none() {
        match &mut chart {
            Some(chart) if !matches!(chart.source, ChartSource::Local(_)) => {
                chart.sha256.clone_from(&sha256);
            }
            _ => reader.refuse(
                "addons.*.sha256",
                Problem::new("has no effect without `url`, or a `chart` that is downloaded"),
            ),
        }
    }
    let source = |item: &Node| match item.as_text().filter(|text| is_url(text)) {
        Some(url) => Some(Source::Upstream {
            url: url.to_owned(),
            sha256: None,
        }),
        None => manifest(reader, "addons.*.manifests", item).map(Source::Manifests),
    };
    let mut sources = Vec::from_iter(url.map(|url| Source::Upstream { url, sha256 }));
    sources.extend(chart.map(|chart| Source::Chart(Box::new(chart))));
    sources.extend(
        listed(reader, "addons.*.manifests")
            .iter()
            .filter_map(source),
    );
    Addon {
        sources,
        start: match reader.flag("addons.*.before_nodes") {
            true => Start::WithApi,
            false => Start::WithNodes,
        },
        namespace: reader.value("addons.*.namespace", namespace),
        values: reader.variables("addons.*.values"),
        ..Addon::default()
    }
}

pub(crate) fn image_registry(text: &str) -> Result<String, Problem> {
    let trimmed = text.trim_end_matches('/');
    let (host, path) = trimmed.split_once('/').unwrap_or((trimmed, ""));
    let fits = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_./".contains(c);
    let is_host =
        values::is_host_and_port(host) && (host.contains(['.', ':']) || host == "localhost");
    match is_host && path.chars().all(fits) && !trimmed.contains("//") {
        true => Ok(trimmed.to_owned()),
        false => Err(values::refuse(text, "is not a registry").help(
            "write registry.example.org:5000 or registry.example.org/mirror, with no scheme",
        )),
    }
}
