//! Finds roles, and puts each together with its dependencies.

use std::path::PathBuf;

use include_dir::{Dir, include_dir};
use serde_json::Value;

use super::Role;
use super::keywords::{holds_template, is_passed_down, value_of};
use super::parse::{DEEPEST_NESTING, Parser, unknown};
use super::task::{Body, Context, Handler, Task, Tasks};
use crate::problem::{Location, Problem, Problems};
use crate::resource::Sources;
use crate::template::{Layer, Rank, Vars, is_template, text_of};
use crate::yaml::Node;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/roles");

const MOST_DEPENDENCIES: usize = 200;

#[derive(Clone, Debug)]
pub struct Library {
    /// `None` for the roles in the binary.
    folders: Option<Vec<PathBuf>>,
}

impl Library {
    pub fn built_in() -> Self {
        Self { folders: None }
    }

    /// The roles in these folders, the first that has one winning.
    pub fn folders(folders: Vec<PathBuf>) -> Self {
        Self {
            folders: Some(folders),
        }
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

    fn find(&self, name: &str, wanted_at: Option<&Location>) -> Result<Sources, Problem> {
        let found = match &self.folders {
            None => BUILT_IN.get_dir(name).map(Sources::Embedded),
            Some(folders) => (folders.iter().map(|folder| folder.join(name)))
                .find(|role| role.is_dir())
                .map(|role| Sources::Folder(role.into())),
        };
        found.ok_or_else(|| {
            let folders = self
                .folders
                .iter()
                .flatten()
                .map(|f| f.display().to_string());
            let looked = match folders.collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => format!("the roles are {}", self.names().join(", ")),
                folders => format!("looked in {folders}"),
            };
            let (message, names) = (format!("there is no role `{name}`"), self.names());
            let names = names.iter().map(String::as_str);
            Problem {
                location: wanted_at.cloned(),
                ..unknown(&Location::new(name, 0), message, name, names, &looked)
            }
        })
    }

    /// Reads a role and its dependencies, and reports all their faults together.
    pub fn load(&self, name: &str) -> Result<Role, Problems> {
        let mut loader = Loader::default();
        loader.add(self, name, None, &Context::default());
        let (mut tasks, mut handlers) = (Vec::new(), Vec::new());
        for mut part in loader.parts {
            // Each sees the variables of all, and its own win.
            let layers = &mut part.block.context.layers;
            layers.splice(..0, loader.variables.iter().cloned());
            let around = Context {
                when: Vec::new(),
                ..part.block.context.clone()
            };
            collect_handlers(&part.handlers, &around, &mut handlers, &mut loader.problems);
            tasks.push(part.block);
        }
        let mut problems = loader.problems;
        for task in tasks
            .iter()
            .chain(handlers.iter().map(|handler| &handler.task))
        {
            check_notified(task, &handlers, &mut problems);
        }
        problems
            .0
            .sort_by(|a, b| (&a.location, &a.message).cmp(&(&b.location, &b.message)));
        problems.0.dedup();
        problems.or(Role {
            name: name.to_owned(),
            tasks: tasks.into(),
            handlers,
        })
    }
}

struct Part {
    block: Task,
    handlers: Tasks,
}

#[derive(Default)]
struct Loader {
    parts: Vec<Part>,
    variables: Vec<Layer>,
    /// A dependency runs once for each distinct way in which it is called.
    calls: Vec<Value>,
    open: Vec<String>,
    problems: Problems,
}

fn main_file(sources: &Sources, folder: &str) -> Option<String> {
    let names = ["main.yml", "main.yaml", "main"].map(|name| format!("{folder}/{name}"));
    names.into_iter().find(|file| sources.has(file))
}

impl Loader {
    fn add(&mut self, library: &Library, name: &str, at: Option<&Location>, called: &Context) {
        let is_cycle = self.open.iter().any(|open| open == name);
        if is_cycle || self.open.len() >= DEEPEST_NESTING || self.calls.len() > MOST_DEPENDENCIES {
            let start = self
                .open
                .iter()
                .skip_while(|open| is_cycle && *open != name);
            let chain: Vec<&str> = start.map(String::as_str).chain([name]).collect();
            let fault = if is_cycle {
                "roles depend on each other"
            } else {
                "too many dependencies"
            };
            let mut problem = Problem::new(format!("{fault}: {}", chain.join(" -> ")));
            problem.location = at.cloned();
            return self.problems.push(problem);
        }
        let Some(sources) = self.problems.take(library.find(name, at)) else {
            return;
        };
        let mut parser = Parser::new(&sources, &mut self.problems);
        let meta = main_file(&sources, "meta").and_then(|file| parser.document(&file));
        let [tasks, handlers] = ["tasks", "handlers"]
            .map(|folder| main_file(&sources, folder).map(|file| parser.file(&file)));
        let location = Location::new(sources.path(""), 0);
        let parts = ["tasks", "handlers", "meta", "defaults", "vars"];
        if parts
            .iter()
            .all(|folder| main_file(&sources, folder).is_none())
        {
            parser.fault(
                &location,
                format!("the role `{name}` has no tasks/main.yml"),
            );
        }
        let magic = Vars::from_iter([
            ("ansible_managed".to_owned(), "Ansible managed".into()),
            ("role_name".to_owned(), name.into()),
            ("role_path".to_owned(), absolute(&sources).into()),
        ]);
        let mut layers = vec![Layer::data(Rank::RoleDefaults, &magic)];
        for (folder, rank) in [("defaults", Rank::RoleDefaults), ("vars", Rank::RoleVars)] {
            let split = sources.list(&format!("{folder}/main")).into_iter();
            let split = split.map(|file| format!("{folder}/main/{file}"));
            for file in main_file(&sources, folder).into_iter().chain(split) {
                let document = parser.document(&file);
                layers.extend(document.map(|node| parser.variables(&node, rank)));
            }
        }

        self.open.push(name.to_owned());
        let dependencies = meta.as_ref().and_then(|meta| meta.get("dependencies"));
        if let Some(node) = dependencies.filter(|node| node.as_seq().is_none() && !node.is_null()) {
            self.problems
                .push(Problem::at(&node.location, "`dependencies` must be a list"));
        }
        for dependency in dependencies.and_then(Node::as_seq).unwrap_or_default() {
            self.depend(library, dependency, &sources, called);
        }
        self.open.pop();

        self.variables.extend_from_slice(&layers);
        let own = Context {
            sources: Some(sources),
            layers,
            ..Context::default()
        };
        let body = Body::block(tasks.unwrap_or_default());
        self.parts.push(Part {
            block: Task::new(&location, body, called.enter(&own)),
            handlers: handlers.unwrap_or_default(),
        });
    }

    fn depend(&mut self, library: &Library, node: &Node, sources: &Sources, called: &Context) {
        let named = node.get("role").or(node.get("name")).unwrap_or(node);
        let Some(name) = named.as_text() else {
            return self
                .problems
                .push(Problem::at(&node.location, "a dependency needs `role`"));
        };
        let mut call = value_of(node).as_object().cloned().unwrap_or_default();
        call.remove("name");
        call.insert("role".into(), name.into());
        let call = Value::Object(call);
        if self.calls.contains(&call) && !self.open.iter().any(|open| open == name) {
            return;
        }
        self.calls.push(call);
        let mut context = Parser::new(sources, &mut self.problems).context(node, Rank::RoleParams);
        let params = (node.entries())
            .filter(|(key, ..)| !is_passed_down(key) && !["role", "name"].contains(key))
            .map(|(key, at, value)| (key.to_owned(), value_of(value), at.clone()));
        context
            .layers
            .push(Layer::located(Rank::IncludeParams, params.collect()));
        self.add(library, name, Some(&node.location), &called.enter(&context));
    }
}

fn absolute(sources: &Sources) -> String {
    let path = sources.path("");
    let path = std::path::absolute(&path).unwrap_or(path);
    path.to_string_lossy().trim_end_matches('/').to_owned()
}

/// Blocks and imports only group handlers. Of two with one name, the later counts.
fn collect_handlers(
    tasks: &[Task],
    around: &Context,
    all: &mut Vec<Handler>,
    problems: &mut Problems,
) {
    for task in tasks {
        match &task.body {
            Body::Block {
                body,
                rescue,
                always,
            } if task.children().iter().any(|t| !t.is_empty()) => {
                for tasks in [body, rescue, always] {
                    collect_handlers(tasks, &around.enter(&task.context), all, problems);
                }
            }
            Body::FlushHandlers => problems.push(Problem::at(
                &task.location,
                "a handler cannot flush handlers",
            )),
            _ if task.name.is_none() && task.listen.is_empty() => {
                problems.push(Problem::at(
                    &task.location,
                    "a handler needs `name` or `listen`",
                ));
            }
            _ => {
                let peers = all
                    .iter()
                    .filter(|peer| peer.task.listen == task.listen)
                    .count();
                let key = task
                    .name
                    .clone()
                    .unwrap_or(format!("{} {peers}", task.listen.join(" ")));
                all.retain(|handler| handler.key != key);
                all.push(Handler {
                    key,
                    context: around.clone(),
                    task: task.clone(),
                });
            }
        }
    }
}

fn check_notified(task: &Task, handlers: &[Handler], problems: &mut Problems) {
    for child in task.children().into_iter().flat_map(|tasks| tasks.iter()) {
        check_notified(child, handlers, problems);
    }
    let Some(notify) = task.context.settings.get("notify") else {
        return;
    };
    let topics = || handlers.iter().flat_map(Handler::topics);
    let names = notify
        .value
        .as_array()
        .map_or(std::slice::from_ref(&notify.value), Vec::as_slice);
    for name in names
        .iter()
        .filter(|name| !name.is_null() && !holds_template(name))
        .map(text_of)
    {
        if !topics().any(|topic| topic == name || is_template(topic)) {
            let message = format!("there is no handler `{name}`");
            problems.push(unknown(
                &notify.at,
                message,
                &name,
                topics(),
                "add it to handlers/main.yml",
            ));
        }
    }
}
