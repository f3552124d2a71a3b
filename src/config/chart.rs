//! The keys of an addon that is a Helm chart.

use std::path::PathBuf;

use serde_json::Value;

use super::keys::Shape::{Boolean, Sections, Text, Texts};
use super::keys::{self, Key, key};
use super::reader::Reader;
use super::{downloads, values};
use crate::ansible::inventory::Vars;
use crate::artifacts::chart::Package;
use crate::artifacts::chart_range::Range;
use crate::base::problem::{Location, Problem};
use crate::base::yaml::{self, Kind, Node};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Chart {
    pub source: ChartSource,
    /// A version or a range of them, in place of the addon's.
    pub version: Option<String>,
    /// Of its archive. Without it, the first download's is pinned in `cluster.lock`.
    pub sha256: Option<String>,
    /// The release's name, in place of the addon's.
    pub release: Option<String>,
    /// Lowest first.
    pub values_from: Vec<ValuesFrom>,
    /// In place of the addon's.
    pub values: Option<Vars>,
    pub set: Vec<String>,
    pub set_string: Vec<String>,
    /// For a registry.
    pub plain_http: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ChartSource {
    /// A folder or a `.tgz`.
    Local(PathBuf),
    /// The address of a `.tgz`.
    Archive(String),
    Repository {
        url: String,
        name: String,
    },
    /// `oci://host/path`, with no tag.
    Oci(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ValuesFrom {
    pub source: ValuesSource,
    pub optional: bool,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ValuesSource {
    File(PathBuf),
    Object {
        is_secret: bool,
        /// Without it, the release's.
        namespace: Option<String>,
        name: String,
        key: String,
    },
}

impl Chart {
    /// With the addon's name, version, namespace and values.
    pub(crate) fn new(source: ChartSource) -> Self {
        Self {
            source,
            version: None,
            sha256: None,
            release: None,
            values_from: Vec::new(),
            values: None,
            set: Vec::new(),
            set_string: Vec::new(),
            plain_http: false,
        }
    }

    /// Whether values come from a ConfigMap or a Secret.
    pub(crate) fn reads_the_cluster(&self) -> bool {
        (self.values_from.iter()).any(|from| matches!(from.source, ValuesSource::Object { .. }))
    }

    /// Such as `Chart::repository("https://helm.cilium.io", "cilium")`.
    pub(crate) fn repository(url: &str, name: &str) -> Self {
        Self::new(ChartSource::Repository {
            url: url.trim_end_matches('/').to_owned(),
            name: name.to_owned(),
        })
    }
}

const CHART: &str = "addons.*.chart";
const REPO: &str = "addons.*.repo";
const VERSION: &str = "addons.*.version";
const PLAIN_HTTP: &str = "addons.*.plain_http";
const FROM: &str = "addons.*.values_from";

/// `version`, `namespace` and `values` are every addon's.
#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    key(CHART, Text, "A Helm chart: a folder, a `.tgz` or its URL, an `oci://` reference, or a name in `repo`.")
        .example("./charts/web"),
    key(REPO, Text, "The URL of the chart's repository.").example("https://charts.example.org"),
    key(PLAIN_HTTP, Boolean, "Whether the chart's registry is reached without TLS.").default("false").example("true"),
    key("addons.*.release", Text, "The release's name, in place of the addon's.").example("web"),
    key(FROM, Sections, "Values for the chart, lowest first. `values` wins over them.")
        .example("[{config_map: web, key: values.yaml}]"),
    key("addons.*.values_from.file", Text, "A file of values.").example("values/web.yaml"),
    key("addons.*.values_from.config_map", Text, "A ConfigMap that holds such a file.").example("web"),
    key("addons.*.values_from.secret", Text, "A Secret that holds such a file.").example("web"),
    key("addons.*.values_from.key", Text, "The file's key in that object.").default("values.yaml").example("prod.yaml"),
    key("addons.*.values_from.namespace", Text, "The object's namespace, in place of the release's.").example("shared"),
    key("addons.*.values_from.optional", Boolean, "Whether the file, object or key may be missing.")
        .default("false").example("true"),
    key("addons.*.set", Texts, "As helm's `--set`. It wins over `values`.").example("[image.tag=v2]"),
    key("addons.*.set_string", Texts, "As helm's `--set-string`. It wins over `set`.").example("[build=0042]"),
];

/// `reader` is at one addon of the user's, and takes paths that start with `addons.*.`.
pub(super) fn read(reader: &Reader) -> Option<Chart> {
    if reader.node(CHART).is_none() {
        let chart_keys = KEYS.iter().filter(|key| key.split().0 == keys::ANY_ADDON);
        for key in chart_keys.filter(|key| reader.node(key.path).is_some()) {
            reader.refuse(key.path, Problem::new("has no effect without `chart`"));
        }
        return None;
    }
    let repo = reader.value(REPO, downloads::prefix);
    let source = match (reader.node(REPO), &repo) {
        (Some(_), None) => None,
        _ => reader.value(CHART, |text| source(text, repo.as_deref(), reader)),
    };
    let version = reader.value(VERSION, |text| Range::parse(text).map(|_| text.to_owned()));
    let values_from = reader.each(FROM).filter_map(|entry| values_from(&entry));
    let mut chart = Chart {
        version,
        sha256: None,
        release: reader.value("addons.*.release", release),
        values_from: values_from.collect(),
        values: match reader.node("addons.*.values").map(helm_typed) {
            Some(Value::Object(values)) => Some(values),
            _ => None,
        },
        set: reader.values("addons.*.set", assignment),
        set_string: reader.values("addons.*.set_string", assignment),
        plain_http: reader.flag(PLAIN_HTTP),
        source: source?,
    };
    let ChartSource::Oci(reference) = &mut chart.source else {
        if chart.plain_http {
            reader.refuse(PLAIN_HTTP, Problem::new("applies only to an oci:// chart"));
        }
        return Some(chart);
    };
    if let Some((name, tag)) = (reference.rsplit_once(':')).filter(|(_, tag)| !tag.contains('/')) {
        if chart.version.as_ref().is_some_and(|version| version != tag) {
            let problem = Problem::new("differs from the tag in `chart`");
            reader.refuse(VERSION, problem.help("give only one of them"));
        }
        chart.version = Some(tag.replace('_', "+"));
        *reference = name.to_owned();
    }
    Some(chart)
}

fn source(text: &str, repo: Option<&str>, reader: &Reader) -> Result<ChartSource, Problem> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    match repo {
        Some(_) if text.is_empty() || !text.chars().all(is_plain) => {
            Err(Problem::new("with `repo`, expected the chart's name alone")
                .help("write `chart: web`, or remove `repo`"))
        }
        Some(repo) if repo.starts_with("oci://") => oci(&format!("{repo}/{text}")),
        Some(repo) => Ok(Chart::repository(repo, text).source),
        None if text.starts_with("oci://") => oci(text),
        None if text.contains("://") => downloads::prefix(text).map(ChartSource::Archive),
        None => {
            let path = values::path(text, reader.folder())?;
            if path.is_file() || path.join("Chart.yaml").is_file() {
                let read = Package::open(&path).map(|_| ChartSource::Local(path));
                return read.map_err(|why| values::refuse(text, &format!("cannot be read: {why}")));
            }
            let cause = match path.is_dir() {
                true => "has no Chart.yaml",
                false => "does not exist",
            };
            Err(values::refuse(text, cause).help(
                "a path starts at the folder of the cluster file; for a chart in a repository, \
                 give its name here and the URL in `repo`",
            ))
        }
    }
}

fn oci(text: &str) -> Result<ChartSource, Problem> {
    let reference = downloads::prefix(text)?;
    let path = (reference.trim_start_matches("oci://").split_once('/')).map(|(_, path)| path);
    match path.is_some_and(|path| !path.contains('@')) {
        true => Ok(ChartSource::Oci(reference)),
        false => Err(values::refuse(text, "is not a chart's name in a registry")
            .help("write oci://registry.example.org/charts/web; cluster.lock pins its digest")),
    }
}

fn release(text: &str) -> Result<String, Problem> {
    let fits = values::is_dns_subdomain(text) && text.len() <= 53;
    let help = "use at most 53 lower-case letters, digits, `-` and `.`";
    values::text_if(fits, text, "is not a release's name", help)
}

/// The text is not shown, since it may be a password.
fn assignment(text: &str) -> Result<String, Problem> {
    match text.contains('=') && !text.starts_with('=') && !text.contains('\0') {
        true => Ok(text.to_owned()),
        false => Err(Problem::new("expected name=value")
            .help("write it as for helm, in quotes if it has commas or brackets: \"hosts={a,b}\"")),
    }
}

/// YAML 1.1 as helm and Kubernetes type it. Unlike Ansible, they read `22:22` and dates as text,
/// `1e+06` as a number, and `y` and `n` as booleans.
pub(crate) fn helm_typed(node: &Node) -> Value {
    match &node.kind {
        Kind::Scalar(scalar) if scalar.tag.is_some() || !scalar.plain => node.to_value(),
        Kind::Scalar(scalar) => match (scalar.text.as_str(), node.to_value()) {
            ("y" | "Y", _) => true.into(),
            ("n" | "N", _) => false.into(),
            (text, _) if text.contains(':') => text.into(),
            (text, Value::String(_)) if text.contains(['e', 'E']) => {
                let number = text.parse().ok().and_then(serde_json::Number::from_f64);
                number.map_or(text.into(), Value::Number)
            }
            (_, typed) => typed,
        },
        Kind::Seq(items) => items.iter().map(helm_typed).collect(),
        Kind::Map(_) => {
            let entries = node
                .entries()
                .map(|(key, _, value)| (key.to_owned(), helm_typed(value)));
            Value::Object(entries.collect())
        }
    }
}

fn values_from(entry: &Reader) -> Option<ValuesFrom> {
    let path = |name: &str| format!("{FROM}.{name}");
    let is_given = |name: &&str| entry.node(&path(name)).is_some();
    let optional = entry.flag(&path("optional"));
    let kinds = Vec::from_iter(
        ["file", "config_map", "secret"]
            .into_iter()
            .filter(is_given),
    );
    let [kind] = kinds[..] else {
        let problem = Problem::new("each entry needs one of `file`, `config_map` and `secret`");
        entry.refuse(FROM, problem);
        return None;
    };
    let source = if kind == "file" {
        for idle in ["key", "namespace"].into_iter().filter(is_given) {
            entry.refuse(&path(idle), Problem::new("has no effect on a file"));
        }
        let file = entry.value(&path(kind), |text| match optional {
            true => values::path(text, entry.folder()),
            false => values::existing_file(text, entry.folder()),
        })?;
        if file.exists() {
            entry.findings.take(check_file(&file));
        }
        ValuesSource::File(file)
    } else {
        let name = entry.value(&path(kind), |text| match values::is_dns_subdomain(text) {
            true => Ok(text.to_owned()),
            false => Err(values::refuse(text, "is not an object's name")),
        });
        ValuesSource::Object {
            is_secret: kind == "secret",
            namespace: entry.value(&path("namespace"), values::namespace),
            key: entry.value(&path("key"), values::line)?,
            name: name?,
        }
    };
    Some(ValuesFrom {
        source,
        optional,
        location: entry.location(&path(kind)),
    })
}

fn check_file(file: &std::path::Path) -> Result<(), Problem> {
    let root = yaml::Document::load(file)?.root;
    let (at, found) = (&root.location, root.describe());
    let is_map = root.is_null() || root.as_map().is_some();
    (is_map.then_some(())).ok_or_else(|| problem!(at, "expected a map of values, found {found}"))
}
