//! A task's module and arguments.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use indexmap::IndexMap;
use serde_json::Value;

use super::keywords::holds_template;
use super::task::{Context, Written, is_identifier};
use crate::ansible::modules::{Args, MODULES, Module, ModuleKind, Param, Paths, Sources, Type};
use crate::ansible::template::{self, Error, Scope, Vars, is_template, text_of};
use crate::base::lock;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::shell::Script;

const COLLECTIONS: [&str; 5] = [
    "ansible.builtin.",
    "ansible.legacy.",
    "ansible.posix.",
    "community.crypto.",
    "community.general.",
];

pub(crate) fn short_name(name: &str) -> &str {
    COLLECTIONS
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
}

pub(crate) fn module_named(name: &str) -> Option<&'static Module> {
    MODULES
        .iter()
        .copied()
        .find(|module| module.names.contains(&short_name(name)))
}

#[derive(Clone)]
pub(crate) struct Call {
    pub name: String,
    pub module: &'static Module,
    pub args: IndexMap<String, (Type, Written)>,
    /// Arguments given as one `{{ map }}`.
    pub spread: Vec<Written>,
    pub search_path: Arc<[PathBuf]>,
    pub valid_templates: Arc<Mutex<HashSet<String>>>,
    pub sources: Sources,
    pub location: Location,
}

impl Call {
    pub(crate) fn param(&self, key: &str) -> Option<&'static Param> {
        let mut params = self.module.params.iter();
        params.find(|param| param.names.contains(&key) || param.name() == "*")
    }

    /// The arguments that can be rendered, and the first fault among the others.
    pub(crate) fn render(
        &self,
        context: &Context,
        scope: &Scope,
        is_registered: bool,
    ) -> (Args, Option<Error>) {
        let (mut values, mut fault) = (Vars::new(), None);
        let defaults = context.module_defaults.iter();
        let defaults = defaults.filter(|(name, _)| self.is_named(name));
        let defaults: IndexMap<_, _> = defaults.map(|(name, map)| (name, map)).collect();
        for map in defaults.into_values().chain(&self.spread) {
            fault = fault.or(self.spread_into(&mut values, map, scope).err());
        }
        for (name, (kind, written)) in &self.args {
            let rendered = match is_template(name) {
                true => scope.render_file(name, &written.at),
                false => Ok(name.clone()),
            };
            match rendered.and_then(|name| Ok((written.read(&name, *kind, scope)?, name))) {
                Ok((_, name)) if !is_identifier(&name) => {
                    let error = written.invalid(format!("`{name}` cannot name a variable"));
                    fault = fault.or(Some(error));
                }
                Ok((value, name)) => values.extend(value.map(|value| (name, value))),
                Err(error) => fault = fault.or(Some(error)),
            }
        }
        for (name, value) in values.iter().filter(|_| !self.needs_no_host()) {
            if (self.name.as_str(), name.as_str()) != ("copy", "content")
                && let Err(mut problem) = template::refuse_bytes(value)
            {
                problem.location = Some(self.location.clone());
                fault = fault.or(Some(Error::Invalid(problem)));
            }
        }
        let name = ["src", "cmd"]
            .into_iter()
            .find(|key| self.reads_local_file(key));
        let name = name.and_then(|key| values.get(key)?.as_str());
        let args = Args {
            sources: name.map_or(self.sources.clone(), |name| self.sources_of(name)),
            values,
            scope: scope.clone(),
            origin: self.location.clone(),
            wants_diff: true,
            is_registered,
            has_expanded_paths: false,
        };
        (args, fault)
    }

    fn is_named(&self, name: &str) -> bool {
        let both = [name, self.name.as_str()];
        name == self.name
            || both == ["setup", "gather_facts"]
            || both.map(|n| n.starts_with("systemd")) == [true; 2]
    }

    fn spread_into(&self, values: &mut Vars, map: &Written, scope: &Scope) -> Result<(), Error> {
        let entries = match scope.resolve(&map.value, &map.at)? {
            Some(Value::Object(entries)) => entries,
            None | Some(Value::Null) => return Ok(()),
            Some(_) => {
                return Err(map.invalid(format!("the arguments of `{}` must be a map", self.name)));
            }
        };
        for (key, value) in entries.into_iter().filter(|(_, value)| !value.is_null()) {
            let unknown = || map.invalid(format!("`{}` has no argument `{key}`", self.name));
            let param = self.param(&key).ok_or_else(unknown)?;
            let value = param.kind.read(value);
            let value = value.map_err(|fault| map.invalid(format!("`{key}` {fault}")))?;
            let name = Some(param.name()).filter(|name| *name != "*");
            values.insert(name.map_or(key, String::from), value);
        }
        Ok(())
    }

    pub(crate) fn needs_no_host(&self) -> bool {
        self.module.kind == ModuleKind::Controller
    }

    pub(crate) fn edits_files(&self) -> bool {
        self.module.kind == ModuleKind::EditsFiles
    }

    pub(crate) fn is_guarded(&self) -> bool {
        self.args.contains_key("creates") || self.args.contains_key("removes")
    }

    /// It runs whatever the host is like.
    pub(crate) fn is_bare_command(&self) -> bool {
        ["command", "shell"].contains(&self.name.as_str())
            && !self.is_guarded()
            && self.spread.is_empty()
    }

    /// Whether the argument `key` names a file of the role or the playbook.
    pub(crate) fn reads_local_file(&self, key: &str) -> bool {
        let remote = self.args.get("remote_src").or(self.args.get("copy"));
        match (self.name.as_str(), key) {
            ("template", "src") | ("script", "cmd") => true,
            ("copy" | "unarchive" | "assemble", "src") => remote.is_none_or(|(_, written)| {
                template::boolean(&written.value) == Some(self.args.contains_key("copy"))
            }),
            _ => false,
        }
    }

    fn source_folder(&self) -> &'static str {
        if self.name == "template" {
            "templates"
        } else {
            "files"
        }
    }

    /// The nearest role or folder that has the file `name`, or else the task's own.
    fn sources_of(&self, name: &str) -> Sources {
        let name = match self.name.as_str() {
            "script" => name.split_whitespace().next().unwrap_or(name),
            _ => name,
        };
        let has =
            |at: &Path| at.join(self.source_folder()).join(name).exists() || at.join(name).exists();
        match self.search_path.iter().find(|folder| has(folder)) {
            Some(folder) if !has(&self.sources.path("")) => {
                Sources::Folder(folder.as_path().into())
            }
            _ => self.sources.clone(),
        }
    }

    /// The faults in the template that the task names, or the fault that its file is missing.
    /// A name that is a template is rendered in `scope`, if there is one.
    pub(crate) fn check_source(&self, scope: Option<&Scope>) -> Result<Problems, Problem> {
        let mut problems = Problems::default();
        let source = self
            .args
            .get("src")
            .filter(|_| self.reads_local_file("src"));
        let Some((_, source)) = source else {
            return Ok(problems);
        };
        let name = match scope.map(|scope| source.read("src", Type::Text, scope)) {
            Some(Ok(Some(name))) => text_of(&name),
            None if source.value.is_string() && !holds_template(&source.value) => {
                text_of(&source.value)
            }
            _ => return Ok(problems),
        };
        let (sources, folder) = (self.sources_of(&name), self.source_folder());
        let is_folder = [&format!("{folder}/{name}"), &name].map(|at| sources.path(at).is_dir());
        if name.starts_with('~') || (self.name != "template" && is_folder.contains(&true)) {
            return Ok(problems);
        }
        let file = sources.find(folder, &name, &source.at)?;
        // Cached, since this runs for every host. Other delimiters are checked by rendering.
        if self.name == "template"
            && !self.args.keys().any(|name| name.ends_with("_string"))
            && !lock(&self.valid_templates).contains(&name)
            && let Some(text) = problems.take(sources.text(&file))
        {
            problems.take(template::check(
                &text,
                &Location::new(sources.path(&file), 1),
            ));
            lock(&self.valid_templates).extend(problems.is_empty().then_some(name));
        }
        Ok(problems)
    }

    pub(crate) fn paths<'a>(&self, exports: &'a Script, start: Option<&'a Path>) -> Paths<'a> {
        Paths {
            module: self.module,
            exports,
            start,
        }
    }

    /// Gives a command the `chdir` at which relative paths start.
    pub(crate) fn default_chdir(&self, args: &mut Args) {
        let is_command = ["command", "shell", "script"].contains(&self.name.as_str());
        if is_command && args.text("chdir").is_none() {
            args.values.insert("chdir".into(), ".".into());
        }
    }

    /// The variables that a `set_fact` sets.
    pub(crate) fn fact_names(&self) -> impl Iterator<Item = &String> {
        self.args.keys().filter(|_| self.name == "set_fact")
    }
}
