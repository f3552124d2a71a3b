//! Puts a role together: its dependencies, variables, tasks and handlers.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::keywords::{is_passed_down, value_of};
use super::library::absolute;
use super::parse::{MAX_NESTING, Parser};
use super::task::{Body, Context, Handler, Implicit, Meta, Task, Tasks};
use crate::ansible::modules::Sources;
use crate::ansible::template::{Layer, Rank, is_template};
use crate::base::lock;
use crate::base::problem::Location;
use crate::base::yaml::Node;

/// The folders whose `main.yml` another file can stand in for.
pub(crate) const PARTS: [&str; 4] = ["tasks", "handlers", "defaults", "vars"];
const MAX_ROLES: usize = 2000;

/// One use of a role.
#[derive(Default)]
pub(crate) struct Entry {
    pub name: String,
    pub at: Option<Location>,
    /// For each of [`PARTS`].
    pub files: [Option<String>; 4],
    /// Its parameters and keywords. A role runs once for each distinct set.
    pub parameters: Value,
    pub allows_duplicates: bool,
    pub validates: bool,
}

fn file_in(sources: &Sources, folder: &str, name: &str) -> Option<String> {
    let names = [".yml", ".yaml", ".json", ""].map(|end| format!("{folder}/{name}{end}"));
    names.into_iter().find(|file| sources.has(file))
}

impl Parser {
    /// An item of `roles` or of `dependencies`.
    pub(crate) fn role_entry(&mut self, node: &Node) -> Option<Task> {
        let named = node.get("role").or(node.get("name")).unwrap_or(node);
        let Some(name) = named.as_text() else {
            self.fault(&node.location, "a role's entry needs `role`");
            return None;
        };
        let mut parameters = value_of(node).as_object().cloned().unwrap_or_default();
        parameters.retain(|key, _| !["role", "name"].contains(&key.as_str()));
        parameters.sort_keys();
        let entry = Entry {
            name: name.to_owned(),
            at: Some(node.location.clone()),
            parameters: parameters.into(),
            validates: true,
            ..Entry::default()
        };
        let (outer, handlers) = (self.origin.clone(), self.found.handlers.len());
        let mut context = self.context(node, Rank::RoleParams);
        let given = (node.entries())
            .filter(|(key, ..)| !is_passed_down(key) && !["role", "name"].contains(key))
            .map(|(key, at, value)| (key.to_owned(), value_of(value), at.clone()));
        (context.layers).push(Layer::located(Rank::IncludeParams, given.collect()));
        // A role that a condition rules out need not even exist.
        let others = std::mem::take(&mut self.problems);
        let body = match is_template(name) {
            true => self.include("import_role", named, None),
            false => Some(Body::block(self.role(&entry).into_iter().collect())),
        };
        let body = body.unwrap_or(Body::block(Tasks::default()));
        self.origin = outer;
        self.found.surround_handlers(handlers, &context);
        let mut task = Task::new(&node.location, body, context);
        task.faults = std::mem::replace(&mut self.problems, others);
        Some(task)
    }

    pub(crate) fn role(&mut self, entry: &Entry) -> Option<Task> {
        let library = self.origin.library.clone();
        let (sources, collection) = self.problems.take(library.find(entry, &self.origin))?;
        let path = absolute(&sources.path(""));
        let key = format!("{} {:?}", path.display(), entry.files);
        let is_cycle = self.open_roles.iter().any(|(open, _)| *open == key);
        self.roles_read += 1;
        if is_cycle || self.open_roles.len() >= MAX_NESTING || self.roles_read > MAX_ROLES {
            let start = (self.open_roles.iter()).skip_while(|(open, _)| is_cycle && *open != key);
            let chain = start.map(|(_, name)| name).chain([&entry.name]);
            let chain: Vec<&str> = chain.map(String::as_str).collect();
            let fault = match is_cycle {
                true => "roles depend on each other",
                false => "too many dependencies",
            };
            let mut problem = problem!("{fault}: {}", chain.join(" -> "));
            problem.location = entry.at.clone();
            self.problems.push(problem);
            return None;
        }
        let name = match &collection {
            Some(collection) => entry.name.trim_start_matches(&format!("{collection}.")),
            None => entry.name.as_str(),
        };
        let full = (collection.as_ref()).map_or(name.to_owned(), |c| format!("{c}.{name}"));
        let outer = self.origin.clone();
        let (parents, parent_paths): (Vec<_>, Vec<PathBuf>) =
            outer.roles.iter().rev().cloned().unzip();
        let parent_paths: Vec<_> = parent_paths.iter().map(|p| p.to_string_lossy()).collect();
        let magic = json!({
            "role_name": name,
            "ansible_role_name": full,
            "role_path": path.to_string_lossy(),
            "ansible_collection_name": collection,
            "ansible_parent_role_names": parents,
            "ansible_parent_role_paths": parent_paths,
        });
        let mut magic = magic.as_object().cloned().unwrap_or_default();
        magic.retain(|name, _| !(name.contains("parent") && outer.roles.is_empty()));

        self.found.sources.push(sources.clone());
        self.origin.sources = sources;
        self.origin.collections = Vec::from_iter(collection);
        self.origin.roles.push((full.clone(), path));
        self.open_roles.push((key.clone(), entry.name.clone()));
        let task = self.contents(entry, key, Layer::data(Rank::Data, &magic));
        self.open_roles.pop();
        self.origin = outer;
        self.found.roles.push(full);
        Some(task)
    }

    fn contents(&mut self, entry: &Entry, key: String, magic: Layer) -> Task {
        let (sources, name) = (self.origin.sources.clone(), &entry.name);
        let location = Location::new(sources.path(""), 0);
        let at = entry.at.as_ref().unwrap_or(&location);
        let meta = file_in(&sources, "meta", "main").and_then(|file| self.document(&file));
        let about = |key| meta.as_ref()?.get(key).filter(|node| !node.is_null());
        let collections = self.words(about("collections"));
        self.origin.collections.extend(collections);

        let mut files: [Vec<String>; 4] = Default::default();
        for ((part, given), found) in PARTS.iter().zip(&entry.files).zip(&mut files) {
            let stem = given.as_deref().unwrap_or("main");
            found.extend(file_in(&sources, part, stem));
            if found.is_empty() && ["defaults", "vars"].contains(part) {
                *found = super::vars_files::under(&sources, &format!("{part}/{stem}"));
            }
            if found.is_empty() && given.is_some() {
                self.fault(at, format!("the role `{name}` has no {part}/{stem}"));
            }
        }
        if meta.is_none() && files.iter().all(Vec::is_empty) {
            self.fault(
                &location,
                format!("the role `{name}` has no tasks/main.yml"),
            );
        }
        let [tasks, handlers, defaults, vars] = files;
        let mut context = Context::default();
        for (files, rank) in [(defaults, Rank::RoleDefaults), (vars, Rank::RoleVars)] {
            for file in files {
                context.layers.extend(self.file_of_variables(&file, rank));
            }
        }

        let (exported, outer_handlers) = (self.found.variables.len(), self.found.handlers.len());
        let dependencies = about("dependencies");
        if let Some(node) = dependencies.filter(|node| node.as_seq().is_none()) {
            self.fault(&node.location, "`dependencies` must be a list");
        }
        let dependencies = dependencies.and_then(Node::as_seq).unwrap_or_default();
        let mut parts: Vec<Task> = (dependencies.iter())
            .filter_map(|node| self.role_entry(node))
            .collect();
        self.found.variables.extend_from_slice(&context.layers);
        // Each sees the variables of all, and its own win.
        let mut shared = Context::default();
        if !parts.is_empty() {
            shared.layers = (self.found.variables.iter().skip(exported).cloned()).collect();
        }
        context.layers.push(magic);

        let role_handlers = self.found.handlers.len();
        for file in &handlers {
            let tasks = self.file(file);
            self.handlers(&tasks, &Context::default());
        }
        let mut body = Vec::from_iter(self.argument_check(entry, meta.as_ref()));
        for file in &tasks {
            body.extend(self.file(file).iter().cloned());
        }
        self.found.surround_handlers(role_handlers, &context);
        self.found.surround_handlers(outer_handlers, &shared);
        let repeats = about("allow_duplicates").is_some_and(|node| node.to_value() == true);
        let parameters = entry.parameters.as_object().filter(|p| !p.is_empty());
        let body = Body::Role {
            once: (!repeats && !entry.allows_duplicates).then(|| format!("{key} {parameters:?}")),
            body: body.into(),
        };
        parts.push(Task::new(&location, body, context));
        Task::new(&location, Body::block(parts.into()), shared)
    }

    /// Large projects name one role of defaults as a dependency of every other.
    fn file_of_variables(&mut self, file: &str, rank: Rank) -> Option<Layer> {
        let (library, path) = (self.origin.library.clone(), self.origin.sources.path(file));
        if let Some(layer) = lock(&library.variables).get(&path) {
            return Some(layer.clone());
        }
        let (faults_before, document) = (self.problems.0.len(), self.document(file)?);
        let layer = self.variables(&document, rank);
        if self.problems.0.len() == faults_before {
            lock(&library.variables).insert(path, layer.clone());
        }
        Some(layer)
    }

    /// The task that Ansible puts first in a role that has `argument_specs`.
    fn argument_check(&mut self, entry: &Entry, meta: Option<&Node>) -> Option<Task> {
        let file = file_in(&self.origin.sources, "meta", "argument_specs");
        let document = file.and_then(|file| self.document(&file));
        let [tasks, ..] = &entry.files;
        let point = tasks.as_deref().unwrap_or("main");
        let specs = document.as_ref().or(meta)?.get("argument_specs")?;
        let spec = specs
            .get(point)
            .filter(|s| entry.validates && !s.is_null())?;
        let options = spec.get("options").map(Node::to_value).unwrap_or_default();
        let context = Context {
            tags: vec!["always".into()],
            ..Context::default()
        };
        let body = Body::Implicit(Implicit::CheckArguments(options));
        let mut task = Task::new(&spec.location, body, context);
        task.name = Some(format!("Validating arguments against arg spec '{point}'"));
        Some(task)
    }

    /// Blocks and imports only group handlers.
    pub(crate) fn handlers(&mut self, tasks: &Tasks, around: &Context) {
        for task in tasks.iter() {
            let children = task.children();
            match &task.body {
                Body::Block(_) if children.iter().any(|tasks| !tasks.is_empty()) => {
                    self.problems.0.extend(task.faults.0.clone());
                    for tasks in children {
                        self.handlers(tasks, &around.enter(&task.context));
                    }
                }
                Body::Meta(Meta::FlushHandlers) => {
                    self.fault(&task.location, "a handler cannot flush handlers");
                }
                _ if task.name.is_none() && task.listen.is_empty() => {
                    self.problems.0.extend(task.faults.0.clone());
                    self.fault(&task.location, "a handler needs `name` or `listen`");
                }
                _ => {
                    let role = self.origin.roles.last().map(|(name, _)| name.clone());
                    let peers = self.found.handlers.iter().filter(|peer| {
                        peer.task.listen == task.listen && peer.task.location != task.location
                    });
                    let nameless = format!("{} {}", task.listen.join(" "), peers.count());
                    self.found.handlers.push(Handler {
                        key: task.name.clone().unwrap_or(nameless),
                        role,
                        context: around.clone(),
                        task: task.clone(),
                    });
                }
            }
        }
    }
}
