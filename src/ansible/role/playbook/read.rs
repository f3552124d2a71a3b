//! Reads plays.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Play, PlayDefaults, Playbook};
use crate::ansible::modules::Type;
use crate::ansible::role::call::short_name;
use crate::ansible::role::keywords::{
    holds_template, is_passed_down, keywords, one_or_many, written,
};
use crate::ansible::role::library::absolute;
use crate::ansible::role::parse::{MAX_NESTING, Origin, Parser, unknown};
use crate::ansible::role::task::{Body, Context, Implicit, Meta, Task, Written};
use crate::ansible::role::{Library, Role, precheck, vars_files};
use crate::ansible::template::{Layer, Rank, Scope, text_of};
use crate::base::hash::revision;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml::{Document, Kind, Node};

const KEYS: &[&str] = &[
    "name",
    "hosts",
    "order",
    "serial",
    "strategy",
    "max_fail_percentage",
    "force_handlers",
    "gather_facts",
    "gather_subset",
    "gather_timeout",
    "fact_path",
    "vars_files",
    "vars_prompt",
    "pre_tasks",
    "roles",
    "tasks",
    "post_tasks",
    "handlers",
    "user",
];
const NOT_FOR_PLAYS: &[&str] = &["when", "notify", "delegate_to", "retries", "delay"];
const MAX_PLAYS: usize = 2000;
pub(crate) const ORDERS: Type = Type::Choice(&[
    "inventory",
    "reverse_inventory",
    "sorted",
    "reverse_sorted",
    "shuffle",
]);
pub(crate) const STRATEGIES: Type = Type::Choice(&[
    "linear",
    "free",
    "host_pinned",
    "ansible.builtin.linear",
    "ansible.builtin.free",
    "ansible.builtin.host_pinned",
]);

const BATCHING: [(&str, Type); 4] = [
    ("order", ORDERS),
    ("strategy", STRATEGIES),
    ("serial", Type::Any),
    ("max_fail_percentage", Type::Text),
];

struct Reader<'a> {
    plays: Vec<Play>,
    problems: Problems,
    library: &'a Library,
    defaults: &'a PlayDefaults,
    /// The variables that belong to no host.
    scope: &'a Scope,
    open: Vec<PathBuf>,
}

impl Playbook {
    /// Reads the file and those that it imports. Faults of single tasks are left to
    /// [`Self::inspect`] and [`super::PlaybookExecutor::precheck`].
    pub(crate) fn load(
        file: &Path,
        library: &Library,
        defaults: &PlayDefaults,
        scope: &Scope,
    ) -> Result<Self, Problems> {
        Self::of(&Document::load(file)?, file, library, defaults, scope)
    }

    /// As [`Self::load`], for a `document` that stands for `file`.
    pub(crate) fn of(
        document: &Document,
        file: &Path,
        library: &Library,
        defaults: &PlayDefaults,
        scope: &Scope,
    ) -> Result<Self, Problems> {
        let mut reader = Reader {
            plays: Vec::new(),
            problems: Problems::default(),
            library,
            defaults,
            scope,
            open: Vec::new(),
        };
        reader.file(&document.root, file, &Context::default());
        precheck::tidy(&mut reader.problems);
        let (file, plays) = (file.to_owned(), reader.plays);
        reader.problems.or(Self { file, plays })
    }
}

impl Reader<'_> {
    fn fault(&mut self, at: &Location, message: impl Into<String>) {
        self.problems.push(Problem::at(at, message));
    }

    /// `around` is what the imports on the way here say.
    fn file(&mut self, root: &Node, file: &Path, around: &Context) {
        let Some(nodes) = root.as_seq() else {
            let fault = format!("expected a list of plays, found {}", root.describe());
            return self.fault(&root.location, fault);
        };
        let folder = file.parent().filter(|f| !f.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        let library = self.library.beside(folder);
        self.open.push(absolute(file));
        for node in nodes {
            let mut parser = Parser::new(Origin::new(&library));
            let import = (node.entries()).find(|(key, ..)| short_name(key) == "import_playbook");
            if self.plays.len() >= MAX_PLAYS {
                self.fault(&node.location, format!("a run may have {MAX_PLAYS} plays"));
                break;
            } else if let Some((key, _, name)) = import {
                for (other, at, _) in node.entries() {
                    if ![key, "name"].contains(&other) && !is_passed_down(other) {
                        self.fault(at, format!("`{other}` has no effect on `{key}`"));
                    }
                }
                let around = around.enter(&parser.context(node, Rank::PlayVars));
                self.import(&written(name), &library, folder, &around);
            } else {
                let play = self.play(&mut parser, node, folder, around);
                self.plays.extend(play);
            }
            self.problems.0.extend(parser.problems.0);
        }
        self.open.pop();
    }

    fn import(&mut self, name: &Written, library: &Library, folder: &Path, around: &Context) {
        let read = name.read("import_playbook", Type::Path, &around.scope(self.scope));
        let Some(text) = self.problems.take(read.map_err(Problem::from)) else {
            return;
        };
        let text = text_of(&text.unwrap_or_default());
        let collected = library.in_collection(&text, "playbooks").into_iter();
        let mut places = std::iter::once(folder.join(text.trim()))
            .chain(collected.flat_map(|(path, _)| ["yml", "yaml"].map(|e| path.with_extension(e))));
        match places.find(|place| place.is_file()) {
            None => self.fault(&name.at, format!("there is no playbook `{text}`")),
            Some(file) if self.open.contains(&absolute(&file)) => {
                self.fault(&name.at, format!("`{text}` imports itself"));
            }
            Some(_) if self.open.len() >= MAX_NESTING => {
                let fault = format!("playbooks may nest {MAX_NESTING} deep");
                self.fault(&name.at, fault);
            }
            Some(file) => {
                if let Some(document) = self.problems.take(Document::load(&file)) {
                    self.file(&document.root, &file, around);
                }
            }
        }
    }

    fn check_keys(&mut self, node: &Node) {
        let is_known = |key: &&str| {
            KEYS.contains(key) || (is_passed_down(key) && !NOT_FOR_PLAYS.contains(key))
        };
        for (key, at, _) in node.entries().filter(|(key, ..)| !is_known(key)) {
            let message = format!("a play has no `{key}`");
            let known = KEYS.iter().copied().chain(keywords()).filter(is_known);
            let help = "docs/ansible.md lists a play's keywords";
            self.problems.push(unknown(at, message, key, known, help));
        }
    }

    fn play(
        &mut self,
        parser: &mut Parser,
        node: &Node,
        folder: &Path,
        around: &Context,
    ) -> Option<Play> {
        self.check_keys(node);
        let at = &node.location;
        let mut given = |key, kind| {
            let value = written(node.get(key).filter(|node| !node.is_null())?);
            parser.check_typed(key, &value, kind);
            Some(value)
        };
        let (name, hosts) = (given("name", Type::Text), given("hosts", Type::Any));
        let mut batching = Context::default();
        if self.defaults.is_free {
            batching.set("strategy", "free".into(), at);
        }
        for (key, kind) in BATCHING {
            (batching.settings).extend(given(key, kind).map(|value| (key, value)));
        }
        let gather_facts = given("gather_facts", Type::Bool);
        let force_handlers = given("force_handlers", Type::Bool);
        let user = given("user", Type::Text);
        if hosts.is_none() {
            self.fault(at, "a play needs `hosts`");
        }

        let mut declared = parser.context(node, Rank::PlayVars);
        declared
            .settings
            .extend(user.map(|user| ("remote_user", user)));
        let has_tags = !declared.tags.is_empty() || !around.tags.is_empty();
        let mut context = self.default_context(at).enter(&declared).enter(around);
        context.search_path = Some(parser.search_path.clone());
        let mut variables = std::mem::take(&mut context.layers);
        let files = one_or_many(node.get("vars_files")).iter().map(written);
        let files: Vec<Written> = files.collect();
        let is_late = files.iter().any(|file| holds_template(&file.value));
        for file in &files {
            let scope = variables.iter().fold(self.scope.clone(), |s, l| s.with(l));
            match vars_files::of_play(file, context.folders(), &scope) {
                Ok(layer) => variables.push(layer),
                Err(_) if holds_template(&file.value) => {}
                Err(error) => self.problems.push(error.into()),
            }
        }
        let scope = variables.iter().fold(self.scope.clone(), |s, l| s.with(l));
        let mut flag = |key, value: &Option<Written>| {
            let read = value.as_ref()?.read(key, Type::Bool, &scope);
            self.problems.take(read.map_err(Problem::from))??.as_bool()
        };
        let gathers = flag("gather_facts", &gather_facts);
        let forces_handlers = flag("force_handlers", &force_handlers) == Some(true);
        let gathers_facts = gathers.unwrap_or(!self.defaults.gathers_no_facts);

        let always = |body| {
            let mut task = Task::new(at, body, Context::default());
            task.context.tags.push("always".into());
            task.is_implied = true;
            task
        };
        let read_vars = |is_last_try| {
            let files = files.clone();
            is_late.then(|| always(Body::Implicit(Implicit::ReadVars { files, is_last_try })))
        };
        let flush = || always(Body::Meta(Meta::FlushHandlers));
        let mut tasks = Vec::from_iter(read_vars(false));
        if gathers_facts {
            let mut task = always(gathering(parser, node)?);
            task.name = Some("Gathering Facts".into());
            task.context.set("run_once", false.into(), at);
            task.context.tags.retain(|_| !has_tags);
            if self.defaults.gathers_once && gathers.is_none() {
                let (value, at) = ("ansible_facts is undefined".into(), at.clone());
                task.context.when.push(Written { value, at });
            }
            tasks.push(task);
        }
        tasks.extend(read_vars(true));

        // Read in the order in which their handlers run.
        let roles = node.get("roles");
        if let Some(roles) = roles.filter(|n| n.as_seq().is_none() && !n.is_null()) {
            self.fault(&roles.location, "`roles` must be a list");
        }
        let entries = roles.and_then(Node::as_seq).unwrap_or_default();
        let roles = Vec::from_iter(entries.iter().filter_map(|n| parser.role_entry(n)));
        let handlers = parser.tasks(node.get("handlers"));
        parser.handlers(&handlers, &Context::default());
        tasks.extend(parser.tasks(node.get("pre_tasks")).iter().cloned());
        tasks.push(flush());
        tasks.extend(roles);
        tasks.extend(parser.tasks(node.get("tasks")).iter().cloned());
        tasks.push(flush());
        tasks.extend(parser.tasks(node.get("post_tasks")).iter().cloned());

        let mut found = std::mem::take(&mut parser.found);
        let title = name.as_ref().or(hosts.as_ref())?;
        let title = text_of(&title.value);
        let magic = json!({
            "playbook_dir": absolute(folder).to_string_lossy(),
            "ansible_play_name": title,
            "role_names": found.roles,
            "ansible_role_names": found.roles,
            "ansible_play_role_names": found.roles,
        });
        found.variables.extend(variables);
        let magic = magic.as_object().map(|vars| Layer::data(Rank::Data, vars));
        found.variables.extend(magic);
        // It names the folder of a host's pending handlers, and must fit in a file's name.
        let file = at.file.file_name().unwrap_or_default().to_string_lossy();
        let id = format!("play-{}", revision(format!("{file} {title}")));
        let mut role = Role::new(&id, tasks.into(), context, found);
        role.forces_handlers = forces_handlers;
        Some(Play {
            name,
            location: at.clone(),
            hosts: hosts?,
            batching,
            prompts: one_or_many(node.get("vars_prompt"))
                .iter()
                .map(written)
                .collect(),
            gathers_facts,
            role,
        })
    }

    fn default_context(&self, at: &Location) -> Context {
        let (defaults, mut context) = (self.defaults, Context::default());
        for (keyword, value) in [
            ("become", json!(defaults.escalate)),
            ("become_user", json!(defaults.become_user)),
            ("connection", json!(defaults.connection)),
            ("any_errors_fatal", json!(defaults.any_errors_fatal)),
        ] {
            if !value.is_null() && value != false {
                context.set(keyword, value, at);
            }
        }
        context
    }
}

fn gathering(parser: &mut Parser, play: &Node) -> Option<Body> {
    let keys = ["gather_subset", "gather_timeout", "fact_path"].map(Some);
    let is_option = |(key, _): &&(Node, Node)| keys.contains(&key.as_text());
    let options = Node {
        location: play.location.clone(),
        kind: Kind::Map(play.as_map()?.iter().filter(is_option).cloned().collect()),
    };
    let call = parser.call("gather_facts", &play.location, [Some(&options), None]);
    call.map(Body::Call)
}
