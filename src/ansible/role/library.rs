//! Finds roles: in the binary, in folders, and in installed collections.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use include_dir::{Dir, include_dir};

use super::assemble::Entry;
use super::parse::{Origin, Parser, unknown};
use super::task::Context;
use super::{Role, Tags};
use crate::ansible::modules::Sources;
use crate::ansible::template::Layer;
use crate::base::problem::{Location, Problem, Problems};

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/roles");

/// A role whose tasks say one of these may depend on where the other hosts are.
const SIGNS_OF_LOCKSTEP: [&str; 4] = ["run_once", "any_errors_fatal", "hostvars", "include_role"];

#[derive(Clone, Debug, Default)]
pub struct Library {
    /// `None` for the roles in the binary.
    folders: Option<Vec<PathBuf>>,
    /// Each holds `ansible_collections`, or is that folder.
    collections: Vec<PathBuf>,
    /// The playbook's folder: the last place in which files are looked for.
    pub(super) base: Option<PathBuf>,
    /// The files of defaults and vars that have been read.
    pub(super) variables: Arc<Mutex<HashMap<PathBuf, Layer>>>,
}

pub(super) fn absolute(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let whole = path.canonicalize().or_else(|_| std::path::absolute(&path));
    whole.unwrap_or(path)
}

/// By the text, since an include's file may not be known before the run.
fn needs_lockstep(role: &Sources) -> bool {
    let files = ["tasks", "handlers"].map(|folder| super::vars_files::under(role, folder));
    let mut texts = files
        .iter()
        .flatten()
        .filter_map(|file| role.text(file).ok());
    texts.any(|text| SIGNS_OF_LOCKSTEP.iter().any(|sign| text.contains(sign)))
}

impl Library {
    pub fn built_in() -> Self {
        Self::default()
    }

    /// The roles in these folders, the first that has one winning.
    pub fn folders(folders: Vec<PathBuf>) -> Self {
        Self {
            folders: Some(folders),
            ..Self::built_in()
        }
    }

    /// Also the roles of the collections under these folders.
    pub(crate) fn with_collections(mut self, folders: Vec<PathBuf>) -> Self {
        self.collections.extend(folders);
        self
    }

    /// As a playbook in `folder` sees it: the `roles` and `collections` there come first.
    pub(crate) fn beside(&self, folder: &Path) -> Self {
        let mut library = self.clone();
        let folders = library.folders.get_or_insert_default();
        folders.insert(0, folder.join("roles"));
        library.collections.insert(0, folder.join("collections"));
        library.base = Some(folder.to_owned());
        library
    }

    /// The roles that it holds, sorted.
    pub fn names(&self) -> Vec<String> {
        let paths: Vec<PathBuf> = match &self.folders {
            None => BUILT_IN.dirs().map(|role| role.path().to_owned()).collect(),
            Some(folders) => (folders
                .iter()
                .flat_map(|f| f.read_dir().into_iter().flatten()))
            .filter_map(|entry| Some(entry.ok()?.path()).filter(|path| path.is_dir()))
            .collect(),
        };
        let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        let mut names: Vec<String> = paths.iter().filter_map(name).collect();
        names.sort();
        names
    }

    /// The path `kind/NAME` of the collection in `NAMESPACE.COLLECTION.NAME`, and the collection.
    pub(super) fn in_collection(&self, full: &str, kind: &str) -> Option<(PathBuf, String)> {
        let (namespace, rest) = full.split_once('.').filter(|_| !full.contains('/'))?;
        let (collection, name) = rest.split_once('.')?;
        let roots = self.collections.iter();
        let roots = roots.flat_map(|root| [root.join("ansible_collections"), root.clone()]);
        let folder = roots
            .map(|root| root.join(namespace).join(collection))
            .find(|folder| folder.is_dir())?;
        let path = folder.join(kind).join(name.replace('.', "/"));
        Some((path, format!("{namespace}.{collection}")))
    }

    /// The role, and its collection if it has one.
    pub(super) fn find(
        &self,
        entry: &Entry,
        from: &Origin,
    ) -> Result<(Sources, Option<String>), Problem> {
        let name = entry.name.as_str();
        let found = match &self.folders {
            None => (BUILT_IN.get_dir(name)).map(|role| (Sources::Embedded(role), None)),
            Some(folders) => {
                let qualified = from.collections.iter().map(|c| format!("{c}.{name}"));
                let collected = (qualified.chain([name.to_owned()]))
                    .filter_map(|full| self.in_collection(&full, "roles"))
                    .map(|(role, collection)| (role, Some(collection)));
                let siblings = from.roles.last().and_then(|(_, role)| role.parent());
                let folders = (folders.iter().map(PathBuf::as_path))
                    .chain(siblings)
                    .chain(self.base.as_deref());
                let by_path = name.contains('/').then(|| PathBuf::from(name));
                let plain = folders.map(|folder| folder.join(name)).chain(by_path);
                collected
                    .chain(plain.map(|role| (role, None)))
                    .find(|(role, _)| role.is_dir() && !name.is_empty())
                    .map(|(role, collection)| (Sources::Folder(role.into()), collection))
            }
        };
        found.ok_or_else(|| {
            let folders = self.folders.iter().flatten();
            let folders: Vec<String> = folders.map(|f| f.display().to_string()).collect();
            let looked = match folders.join(", ") {
                none if none.is_empty() => format!("the roles are {}", self.names().join(", ")),
                folders => format!("looked in {folders}"),
            };
            let (message, names) = (format!("there is no role `{name}`"), self.names());
            let names = names.iter().map(String::as_str);
            Problem {
                location: entry.at.clone(),
                ..unknown(&Location::new(name, 0), message, name, names, &looked)
            }
        })
    }

    /// Reads a role and its dependencies, and reports all their faults together. Those in a task
    /// that a condition may rule out are left to [`Role::precheck`].
    pub fn load(&self, name: &str) -> Result<Role, Problems> {
        self.load_for(name, &[], &Tags::default())
    }

    /// As [`Self::load`], for a role whose tasks all have `tags`, in a run of those `selected`.
    pub(crate) fn load_for(
        &self,
        name: &str,
        tags: &[String],
        selected: &Tags,
    ) -> Result<Role, Problems> {
        let mut parser = Parser::new(Origin::new(self));
        let entry = Entry {
            name: name.to_owned(),
            validates: true,
            ..Entry::default()
        };
        let tasks = parser.role(&entry).into_iter().collect();
        let context = Context {
            tags: super::tags::split(tags),
            ..Context::default()
        };
        let role = Role {
            needs_lockstep: parser.found.sources.iter().any(needs_lockstep),
            ..Role::new(name, tasks, context, parser.found)
        };
        let (mut problems, findings) = (parser.problems, role.inspect(selected));
        problems.0.extend(findings.faults.0);
        if self.folders.is_none() {
            problems.0.extend(findings.doubts.0);
        }
        super::precheck::tidy(&mut problems);
        problems.or(role)
    }
}
