//! From an addon's sources to the objects that are sent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use include_dir::{Dir, include_dir};
use serde_json::{Value, json};

use super::object::{put, take};
use super::patch::Patch;
use super::{Faults, Object, documents, images};
use crate::ansible::template::{Scope, refuse_bytes};
use crate::artifacts::download::{self, Downloads};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml;
use crate::cluster::api::text;
use crate::config::Chart;
use crate::config::addon::{Addon, Manifest, Source};
use crate::config::entry::Facts;

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/templates");

const EXTENSIONS: [&str; 4] = ["yaml", "yml", "json", "j2"];
/// Ends a loop of links.
const DEEPEST_FOLDER: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Rendered {
    pub addon: Addon,
    pub(crate) parts: Vec<Part>,
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Objects(Vec<Object>),
    Chart(Box<Chart>),
}

/// The text of each upstream manifest, by URL.
pub(crate) type Upstream = BTreeMap<String, String>;

impl Rendered {
    /// Downloads what is upstream's, and renders all.
    pub async fn load(
        addon: Addon,
        facts: &Facts<'_>,
        downloads: &Downloads,
    ) -> Result<Self, Faults> {
        let mut upstream = Upstream::new();
        for source in &addon.sources {
            if let Source::Upstream { url, sha256 } = source.clone() {
                let source = download::Source { url, sha256 };
                let fetched = downloads.fetch(&source).await?;
                let shown = download::shown(&source.url);
                let read = yaml::read_bytes(&fetched.path)
                    .and_then(|bytes| yaml::decode(&bytes, Path::new(&shown)));
                upstream.insert(source.url, read.map_err(Problems::from)?);
            }
        }
        Ok(Self::with(addon, facts, &upstream)?)
    }

    /// A manifest that `upstream` lacks is left out, and patches are then read but not applied.
    pub(crate) fn with(addon: Addon, facts: &Facts, upstream: &Upstream) -> Result<Self, Problems> {
        let about =
            json!({"name": addon.name, "version": addon.version, "namespace": addon.home()});
        let mut names = serde_json::Map::from_iter([
            ("cluster".to_owned(), facts.variables()),
            ("addon".to_owned(), about),
        ]);
        names.extend(addon.values.clone());
        names.insert("values".to_owned(), addon.values.clone().into());
        let registry = facts.cluster.image_registry.as_deref();
        let scope = Scope::empty().with_search_path(vec![facts.cluster.folder().to_owned()]);
        Self::in_scope(addon, &scope.with_data(names), registry, upstream)
    }

    pub(crate) fn in_scope(
        addon: Addon,
        scope: &Scope,
        registry: Option<&str>,
        upstream: &Upstream,
    ) -> Result<Self, Problems> {
        let origin = (addon.location.clone()).unwrap_or_else(|| Location::new(&addon.name, 0));
        let (mut parts, mut problems, mut is_whole) = (Vec::new(), Problems::default(), true);
        for source in &addon.sources {
            let mut objects = match source {
                Source::Chart(chart) => {
                    parts.push(Part::Chart(chart.clone()));
                    continue;
                }
                Source::Manifests(manifest) => documents(manifest, scope, &origin, &mut problems),
                Source::Upstream { url, .. } => {
                    is_whole &= upstream.contains_key(url);
                    let read = upstream.get(url).map(|text| of_upstream(url, text));
                    read.and_then(|read| problems.take(read))
                        .unwrap_or_default()
                }
            };
            objects.retain(|object| problems.take(object.check()).is_some());
            match parts.last_mut() {
                Some(Part::Objects(earlier)) => earlier.extend(objects),
                _ => parts.push(Part::Objects(objects)),
            }
        }
        let mut sets = Vec::from_iter(parts.iter_mut().filter_map(|part| match part {
            Part::Objects(objects) => Some(objects),
            Part::Chart(_) => None,
        }));
        settle_namespaces(&mut sets, addon.home());
        is_whole &= problems.is_empty();
        for manifest in &addon.patches {
            for document in documents(manifest, scope, &origin, &mut problems) {
                if let Some(patch) = problems.take(Patch::read(document)).filter(|_| is_whole) {
                    problems.take(patch.apply(&mut sets));
                }
            }
        }
        imply_namespace(&mut sets, &addon, &origin);
        for object in sets.iter_mut().flat_map(|set| set.iter_mut()) {
            problems.take(object.check().and_then(|()| object.tidy()));
            images::relocate_all(&mut object.body, registry);
            object.stamp(&addon.name);
        }
        problems.or(Self { addon, parts })
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.parts.iter().flat_map(|part| match part {
            Part::Objects(objects) => objects.as_slice(),
            Part::Chart(_) => &[],
        })
    }

    pub fn releases(&self) -> Vec<super::release_name::ReleaseName> {
        let name = |part: &Part| match part {
            Part::Chart(chart) => Some(super::release_name::release_name(&self.addon, chart)),
            Part::Objects(_) => None,
        };
        self.parts.iter().filter_map(name).collect()
    }
}

impl Addon {
    /// The namespace of objects that name none.
    pub(crate) fn home(&self) -> &str {
        self.namespace.as_deref().unwrap_or("default")
    }
}

fn settle_namespaces(sets: &mut [&mut Vec<Object>], home: &str) {
    let definitions = sets.iter().flat_map(|set| set.iter());
    let cluster_wide = Vec::from_iter(definitions.filter_map(|object| {
        let [scope, group, kind] = ["/spec/scope", "/spec/group", "/spec/names/kind"]
            .map(|pointer| text(&object.body, pointer).to_owned());
        (object.id().is("CustomResourceDefinition") && scope == "Cluster").then_some((group, kind))
    }));
    for object in sets.iter_mut().flat_map(|set| set.iter_mut()) {
        let id = object.id();
        if id.is_cluster_wide() || cluster_wide.contains(&(id.group, id.kind)) {
            take(&mut object.body, "/metadata", "namespace");
        } else if id.namespace.is_empty() {
            put(&mut object.body, "/metadata", "namespace", home);
        }
    }
}

fn imply_namespace(sets: &mut [&mut Vec<Object>], addon: &Addon, origin: &Location) {
    let ids = Vec::from_iter(sets.iter().flat_map(|set| set.iter()).map(Object::id));
    let home = addon.home();
    let is_needed = !super::object::is_permanent(home)
        && ids.iter().any(|id| id.namespace == home)
        && !ids.iter().any(|id| id.is("Namespace") && id.name == home);
    if let Some(first) = sets.first_mut().filter(|_| is_needed) {
        let mut body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}});
        if addon.is_privileged {
            body["metadata"]["labels"] =
                json!({"pod-security.kubernetes.io/enforce": "privileged"});
        }
        let mut object = Object::new(body, origin.clone());
        object.is_implied = true;
        first.insert(0, object);
    }
}

fn of_upstream(url: &str, text: &str) -> Result<Vec<Object>, Problems> {
    let file = PathBuf::from(download::shown(url));
    let objects = documents::read(text, &file, None, true)?;
    match objects.is_empty() {
        true => Err(Problem::at(&Location::new(file, 0), "this manifest holds no object").into()),
        false => Ok(objects),
    }
}

fn documents(
    manifest: &Manifest,
    scope: &Scope,
    origin: &Location,
    problems: &mut Problems,
) -> Vec<Object> {
    let results = match manifest {
        Manifest::Embedded(name) => {
            let file = Path::new("templates").join(name);
            let source = TEMPLATES
                .get_file(name)
                .and_then(|file| file.contents_utf8());
            vec![match source {
                Some(source) => of_template(source, &file, scope),
                None => Err(Problem::at(&Location::new(file, 0), "no such template").into()),
            }]
        }
        Manifest::Path(path) => {
            let read = |file: &PathBuf| of_template(&yaml::read_text(file)?, file, scope);
            let files = problems.take(files(path)).unwrap_or_default();
            files.iter().map(read).collect()
        }
        Manifest::Inline(body, at) => {
            let resolved = scope
                .resolve(body, at)
                .map_err(|error| Problem::from(error).into());
            let object = |body: Value| Object::new(body, at.clone());
            vec![resolved.map(|body| Vec::from_iter(body.map(object)))]
        }
        Manifest::Value(body) => vec![Ok(vec![Object::new(body.clone(), origin.clone())])],
    };
    let sound = results
        .into_iter()
        .filter_map(|result| problems.take(result));
    let objects = Vec::from_iter(sound.flatten());
    for object in &objects {
        let fault = refuse_bytes(&object.body).err();
        problems.0.extend(fault.map(|problem| Problem {
            location: Some(object.origin.clone()),
            ..problem
        }));
    }
    objects
}

fn of_template(source: &str, file: &Path, scope: &Scope) -> Result<Vec<Object>, Problems> {
    let text = &scope.render(source, &Location::new(file, 1))?;
    let template = (text != source).then_some(source);
    documents::read(text, file, template, false)
}

/// The file, or the manifests in and below the folder, sorted. Hidden ones are left out.
fn files(path: &Path) -> Result<Vec<PathBuf>, Problem> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let (mut found, mut open) = (Vec::new(), vec![(path.to_owned(), 0)]);
    while let Some((folder, depth)) = open.pop() {
        let refuse = |cause: String| Problem::at(&Location::new(&folder, 0), cause);
        if depth > DEEPEST_FOLDER {
            return Err(refuse(
                "folders nest too deeply, or links form a loop".into(),
            ));
        }
        let entries = std::fs::read_dir(&folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries =
            entries.map_err(|error| refuse(format!("cannot read the folder: {error}")))?;
        for entry in entries {
            let path = entry.path();
            if entry.file_name().to_string_lossy().starts_with('.') {
                continue;
            } else if path.is_dir() {
                open.push((path, depth + 1));
            } else if EXTENSIONS
                .iter()
                .any(|known| path.extension() == Some(known.as_ref()))
            {
                found.push(path);
            }
        }
    }
    found.sort();
    match found.is_empty() {
        // Taken at its word, it would prune the whole addon.
        true => Err(
            Problem::at(&Location::new(path, 0), "this folder holds no manifest")
                .help("their names end in .yaml, .yml, .json or .j2"),
        ),
        false => Ok(found),
    }
}
