//! Reads task files. Each task keeps its own faults, since a condition may rule it out.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Library;
use super::call::{module_named, short_name};
use super::keywords::{ON_CALLS, is_keyword, is_loop_keyword, keywords};
use super::library::absolute;
use super::task::{Body, Context, Handler, Meta, Task, Tasks};
use crate::ansible::modules::{MODULES, Sources};
use crate::ansible::template::{Layer, Rank};
use crate::base::problem::{Location, Problem, Problems, closest};
use crate::base::yaml::{Document, Kind, Node, Scalar};

pub(crate) const MAX_NESTING: usize = 24;
const MAX_TASKS: usize = 20_000;

const STRUCTURES: &[&str] = &[
    "block",
    "import_tasks",
    "include_tasks",
    "import_role",
    "include_role",
    "meta",
    "action",
    "local_action",
];

pub(crate) fn unknown<'a>(
    at: &Location,
    message: String,
    word: &str,
    known: impl IntoIterator<Item = &'a str>,
    otherwise: &str,
) -> Problem {
    let help = closest(word, known).map(|near| format!("did you mean `{near}`?"));
    Problem::at(at, message).help(help.unwrap_or(otherwise.to_owned()))
}

/// Where a task was written, which decides what its names refer to.
#[derive(Clone)]
pub(crate) struct Origin {
    pub library: Arc<Library>,
    /// The role, or outside one the playbook's folder.
    pub sources: Sources,
    /// The folder of the task's file, in `sources`.
    pub folder: String,
    /// The name and path of each role on the way here, outermost first.
    pub roles: Vec<(String, PathBuf)>,
    pub collections: Vec<String>,
    /// `module_defaults` may supply arguments that a task lacks.
    pub has_defaults: bool,
}

impl Origin {
    pub(crate) fn new(library: &Library) -> Self {
        let base = library.base.as_deref().unwrap_or(Path::new(""));
        Self {
            sources: Sources::Folder(base.into()),
            library: Arc::new(library.clone()),
            folder: String::new(),
            roles: Vec::new(),
            collections: Vec::new(),
            has_defaults: false,
        }
    }

    /// The folders in which a task's files are looked for, nearest first.
    pub(crate) fn search_path(&self) -> Vec<PathBuf> {
        if matches!(self.sources, Sources::Embedded(_)) {
            return Vec::new();
        }
        let mut roles = self.roles.iter().rev().map(|(_, path)| path.clone());
        let innermost = Vec::from_iter(roles.next());
        let beside = absolute(&self.sources.path(&self.folder));
        let base = self.library.base.as_deref().map(absolute);
        let mut path = [innermost, vec![beside], roles.chain(base).collect()].concat();
        path.dedup();
        path
    }
}

/// What the tasks that were read bring with them.
#[derive(Default)]
pub(crate) struct Found {
    pub handlers: Vec<Handler>,
    /// Roles' defaults and vars.
    pub variables: Vec<Layer>,
    pub roles: Vec<String>,
    /// Where those roles are.
    pub sources: Vec<Sources>,
}

impl Found {
    /// Gives the handlers from `first` on the keywords and variables of what brought them.
    pub(crate) fn surround_handlers(&mut self, first: usize, around: &Context) {
        for handler in self.handlers.iter_mut().skip(first) {
            *handler = handler.within(around);
        }
    }
}

pub(crate) struct Parser {
    pub origin: Origin,
    pub problems: Problems,
    pub found: Found,
    /// The key and name of each role being read, outermost first.
    pub open_roles: Vec<(String, String)>,
    pub roles_read: usize,
    /// The files being read, outermost first.
    open: Vec<(PathBuf, String)>,
    pub search_path: Arc<[PathBuf]>,
    depth: usize,
    count: usize,
}

impl Parser {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            search_path: origin.search_path().into(),
            origin,
            problems: Problems::default(),
            found: Found::default(),
            open_roles: Vec::new(),
            roles_read: 0,
            open: Vec::new(),
            depth: 0,
            count: 0,
        }
    }

    pub(crate) fn fault(&mut self, at: &Location, message: impl Into<String>) {
        self.problems.push(Problem::at(at, message));
    }

    /// Of two equal keys the last counts, as in Ansible.
    pub(crate) fn document(&mut self, file: &str) -> Option<Node> {
        let sources = &self.origin.sources;
        let text = self.problems.take(sources.text(file))?;
        let document = Document::parse(&text, &sources.path(file));
        Some(self.problems.take(document)?.root)
    }

    pub(crate) fn file(&mut self, file: &str) -> Tasks {
        let document = self.document(file);
        let (folder, _) = file.rsplit_once('/').unwrap_or_default();
        self.open
            .push((self.origin.sources.path(file), file.to_owned()));
        let outer = std::mem::replace(&mut self.origin.folder, folder.to_owned());
        let path = std::mem::replace(&mut self.search_path, self.origin.search_path().into());
        let tasks = self.tasks(document.as_ref());
        (self.origin.folder, self.search_path) = (outer, path);
        self.open.pop();
        tasks
    }

    /// The tasks of the file that a task here calls `name`.
    pub(crate) fn import(&mut self, name: &str, at: &Location) -> Tasks {
        let (sources, folder) = (&self.origin.sources, &self.origin.folder);
        let beside = if folder.is_empty() { "." } else { folder };
        let mut elsewhere = (self.search_path.iter())
            .flat_map(|folder| [folder.join("tasks").join(name), folder.join(name)]);
        let found = (sources.find(beside, name, at)).or_else(|fault| {
            let path = elsewhere.find(|path| path.is_file());
            let path = path.map(|path| path.to_string_lossy().into_owned());
            sources.find("tasks", name, at).ok().or(path).ok_or(fault)
        });
        let Some(found) = self.problems.take(found) else {
            return Tasks::default();
        };
        let found = found.trim_start_matches("./");
        let path = self.origin.sources.path(found);
        if !self.open.iter().any(|(open, _)| *open == path) {
            return self.file(found);
        }
        let cycle: Vec<&str> = self.open.iter().map(|(_, name)| name.as_str()).collect();
        let cycle = cycle.join(" -> ");
        self.fault(at, format!("files import each other: {cycle} -> {found}"));
        Tasks::default()
    }

    pub(crate) fn tasks(&mut self, list: Option<&Node>) -> Tasks {
        let Some(list) = list.filter(|list| !list.is_null() && self.count <= MAX_TASKS) else {
            return Tasks::default();
        };
        self.count += list.as_seq().map_or(0, <[_]>::len);
        let fault = match list.as_seq() {
            None => format!("expected a list of tasks, found {}", list.describe()),
            Some(_) if self.count > MAX_TASKS => format!("a role may have {MAX_TASKS} tasks"),
            Some(_) if self.depth >= MAX_NESTING => {
                format!("tasks may nest {MAX_NESTING} deep")
            }
            Some(nodes) => {
                self.depth += 1;
                let tasks = nodes.iter().map(|node| self.task(node)).collect();
                self.depth -= 1;
                return tasks;
            }
        };
        self.fault(&list.location, fault);
        Tasks::default()
    }

    fn task(&mut self, node: &Node) -> Task {
        let others = std::mem::take(&mut self.problems);
        let (outer, handlers) = (self.origin.clone(), self.found.handlers.len());
        let is_include = |key| matches!(short_name(key), "include_tasks" | "include_role");
        let vars = match node.entries().any(|(key, ..)| is_include(key)) {
            true => Rank::IncludeParams,
            false => Rank::TaskVars,
        };
        let mut context = self.context(node, vars);
        context.search_path = Some(self.search_path.clone());
        // A faulty task is still read to its end, for its other faults and for its name.
        let body = self.action(node, &mut context);
        self.origin = outer;
        self.found.surround_handlers(handlers, &context);
        let body = body.unwrap_or(Body::block(Tasks::default()));
        let mut task = Task::new(&node.location, body, context);
        let name = node.get("name").filter(|name| !name.is_null());
        task.name = name.and_then(Node::as_text).map(str::to_owned);
        task.register = self.variable(node.get("register"));
        task.changed_when = self.conditions(node.get("changed_when"));
        task.failed_when = self.conditions(node.get("failed_when"));
        task.until = self.conditions(node.get("until"));
        task.listen = self.words(node.get("listen"));
        task.items = self.items(node);
        self.check_async(node);
        task.faults = std::mem::replace(&mut self.problems, others);
        task
    }

    fn action(&mut self, node: &Node, context: &mut Context) -> Option<Body> {
        let (mut actions, faults_before) = (Vec::new(), self.problems.0.len());
        for (key, at, value) in node.entries() {
            if module_named(key).is_some() || STRUCTURES.contains(&short_name(key)) {
                actions.push((key, at, value));
            } else if !is_keyword(key) {
                self.unsupported(key, at);
            }
        }
        match actions.as_slice() {
            [(key @ ("action" | "local_action"), at, value)] => {
                if *key == "local_action" {
                    context.set("delegate_to", "localhost".into(), at);
                }
                let (name, value) = spelled_out(value);
                self.body(&name, at, &value, node)
            }
            [(key, at, value)] => self.body(key, at, value, node),
            [(first, ..), (second, at, _), ..] => {
                let fault = format!("one task cannot be both `{first}` and `{second}`");
                self.fault(at, fault);
                None
            }
            [] if self.problems.0.len() > faults_before => None,
            [] => {
                let fault = "a task needs a module, such as `copy` or `command`";
                self.fault(&node.location, fault);
                None
            }
        }
    }

    fn unsupported(&mut self, key: &str, at: &Location) {
        let modules = MODULES.iter().flat_map(|module| module.names);
        let known = modules.chain(STRUCTURES).copied().chain(keywords());
        let message = format!("`{key}` is not a supported module or keyword");
        let help = "docs/modules.md and docs/roles.md list them";
        self.problems
            .push(unknown(at, message, short_name(key), known, help));
    }

    fn body(&mut self, key: &str, at: &Location, value: &Node, task: &Node) -> Option<Body> {
        let action = short_name(key);
        for (keyword, at, _) in task.entries() {
            let is_for_calls = ON_CALLS.contains(&keyword);
            let is_refused = match (action, keyword) {
                ("block", "listen" | "args") => true,
                (_, "rescue" | "always") => action != "block",
                ("include_tasks" | "include_role", _) => is_for_calls && keyword != "register",
                ("block" | "import_tasks" | "import_role" | "meta", _) => {
                    is_for_calls || is_loop_keyword(keyword)
                }
                _ => false,
            };
            // Ansible takes these on an import or a `meta`, and linters ask for them.
            let is_harmless = action != "block" && ["changed_when", "register"].contains(&keyword);
            if is_refused && !is_harmless {
                self.fault(at, format!("`{keyword}` has no effect on `{key}`"));
            }
        }
        match action {
            "block" => {
                let parts = [Some(value), task.get("rescue"), task.get("always")];
                Some(Body::Block(parts.map(|part| self.tasks(part))))
            }
            "meta" => {
                let meta = Meta::named(value.as_text().unwrap_or_default(), at);
                self.problems.take(meta).map(Body::Meta)
            }
            "import_tasks" | "include_tasks" | "import_role" | "include_role" => {
                self.include(action, value, task.get("args"))
            }
            _ if module_named(key).is_none() => {
                self.unsupported(key, at);
                None
            }
            _ => (self.call(key, at, [Some(value), task.get("args")])).map(Body::Call),
        }
    }
}

/// The module and arguments in `action: copy a=b` or `action: {module: copy, a: b}`.
fn spelled_out(value: &Node) -> (String, Node) {
    let line = value.get("module").unwrap_or(value).as_text();
    let line = line.unwrap_or_default().trim();
    let (name, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let kind = match value.get("args").unwrap_or(value).as_map() {
        Some(entries) if rest.is_empty() => {
            let arguments = entries.iter().filter(|e| e.0.as_text() != Some("module"));
            Kind::Map(arguments.cloned().collect())
        }
        _ => Kind::Scalar(Scalar {
            text: rest.to_owned(),
            plain: rest.is_empty(),
            tag: None,
        }),
    };
    let location = value.location.clone();
    (name.to_owned(), Node { location, kind })
}
