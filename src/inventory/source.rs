//! Tells the kinds of inventory source apart, and gathers several into one inventory.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use super::{ALL, Inventory, Layer, UNGROUPED, ini, script, vars_files, yaml_form};
use crate::problem::{Location, Problem, Problems};
use crate::yaml::{self, Document, Node};

pub(super) const YAML_EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];
const IGNORED_NAMES: [&str; 3] = ["group_vars", "host_vars", "vars_plugins"];
const IGNORED_ENDINGS: [&str; 12] = [
    ".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry",
];

/// Builds an inventory from sources. Later sources win.
pub struct Loader {
    inventory: Inventory,
    /// The folders that may hold `group_vars` and `host_vars`.
    folders: IndexSet<PathBuf>,
    problems: Problems,
}

impl Default for Loader {
    fn default() -> Self {
        Self::new()
    }
}

impl Loader {
    pub fn new() -> Self {
        let mut inventory = Inventory::default();
        inventory.add_child(ALL, UNGROUPED, &Location::new("inventory", 0));
        Self {
            inventory,
            folders: IndexSet::new(),
            problems: Problems::default(),
        }
    }

    /// Adds a file, a folder of files, an executable, or a list of hosts such as `a,b,`.
    pub fn add_source(&mut self, source: &Path) {
        if let Some(list) = source
            .to_str()
            .filter(|s| s.contains(',') && !source.exists())
        {
            let here = Location::new(source, 0);
            for host in list.split(',').map(str::trim).filter(|h| !h.is_empty()) {
                let added = (self.inventory).add_hosts(UNGROUPED, host, &Layer::new(), &here);
                self.problems.take(added);
            }
            return;
        }
        let folder = source.parent().filter(|_| !source.is_dir());
        self.folders.insert(folder.unwrap_or(source).into());
        let files = self.problems.take(files_below(source, is_source_entry));
        for file in files.unwrap_or_default() {
            let read = self.add_file(&file);
            self.problems.take(read);
        }
    }

    /// Adds an inventory in the YAML form that is part of a larger file.
    pub fn add_inline(&mut self, root: &Node) {
        self.folders
            .extend(root.location.file.parent().map(PathBuf::from));
        let problems = yaml_form::read(root, &mut self.inventory);
        self.problems.0.extend(problems.0);
    }

    /// Puts the hosts of `members` into `group`, as Ansible's `group_by` would, so that
    /// the group's variable files apply and no other group's precedence moves.
    pub fn derive_group(&mut self, group: &str, members: &[&str]) {
        for member in members {
            let Some(here) = self.inventory.group_location(member).cloned() else {
                continue;
            };
            self.inventory.add_group(group, &here);
            let hosts = self.inventory.group(member).into_iter().map(String::from);
            for host in hosts.collect::<Vec<_>>() {
                self.inventory.add_host(group, &host, &here);
            }
        }
    }

    pub fn has_hosts(&self, group: &str) -> bool {
        !self.inventory.group(group).is_empty()
    }

    /// Makes sure that `group` exists, even with no hosts.
    pub fn ensure_group(&mut self, group: &str, here: &Location) {
        self.inventory.add_group(group, here);
    }

    /// Reads `group_vars` and `host_vars`, and returns the inventory or all that is wrong with it.
    pub fn finish(mut self) -> Result<Inventory, Problems> {
        self.problems.take(self.inventory.settle());
        for folder in &self.folders {
            let problems = vars_files::read(folder, &mut self.inventory);
            self.problems.0.extend(problems.0);
        }
        self.problems.or(self.inventory)
    }

    fn add_file(&mut self, file: &Path) -> Result<(), Problems> {
        if script::is_program(file) {
            return Ok(script::read(file, &mut self.inventory)?);
        }
        let whole = Location::new(file, 0);
        if file.extension().is_some_and(|ending| ending == "toml") {
            let problem = Problem::at(&whole, "TOML inventories are not supported");
            return Err(problem.help("write it as INI or YAML").into());
        }
        let text = yaml::decode(&without_foreign_comments(yaml::read_bytes(file)?), file)?;
        refuse_vaulted(&text, file)?;
        if !is_yaml(&text, file) {
            let problems = ini::read(&text, file, &mut self.inventory);
            if text.starts_with("#!") && !problems.is_empty() {
                let problem = Problem::at(&whole, "this script is not executable");
                return Err(problem.help("run `chmod +x` on it").into());
            }
            return problems.or(());
        }
        let Document { root, duplicates } = Document::parse(&text, file)?;
        self.inventory.warnings.extend(duplicates);
        yaml_form::read(&root, &mut self.inventory).or(())
    }
}

/// Ansible lets comment lines be in any encoding, so those that are not UTF-8 are emptied.
fn without_foreign_comments(bytes: Vec<u8>) -> Vec<u8> {
    if matches!(bytes.as_slice(), [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        return bytes;
    }
    let lines = bytes.split(|byte| *byte == b'\n').map(|line| match line {
        [b'#' | b';', ..] if std::str::from_utf8(line).is_err() => &[],
        _ => line,
    });
    lines.collect::<Vec<_>>().join(&b'\n')
}

/// Ansible tries YAML and then INI. Choosing by the first line gives the right errors too.
fn is_yaml(text: &str, file: &Path) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|l| !ini::is_blank(l));
    let first = lines.next().unwrap_or_default();
    let word = first.split_whitespace().next().unwrap_or_default();
    if word == "---" || word.starts_with('{') || (word.ends_with(':') && !word.ends_with("::")) {
        return true;
    }
    let mut rest = std::iter::once(first).chain(lines);
    has_yaml_extension(file) && !first.is_empty() && !rest.any(|line| ini::header(line).is_some())
}

pub(super) fn has_yaml_extension(file: &Path) -> bool {
    let extension = file.extension().and_then(OsStr::to_str);
    extension.is_some_and(|extension| YAML_EXTENSIONS.contains(&extension))
}

/// Refuses a file that is encrypted as a whole.
pub fn refuse_vaulted(text: &str, file: &Path) -> Result<(), Problem> {
    if !text.starts_with("$ANSIBLE_VAULT") {
        return Ok(());
    }
    let cause = "the file is encrypted with Ansible Vault, which this release cannot read";
    Err(Problem::at(&Location::new(file, 1), cause)
        .help("decrypt it, or leave it out and give passwords with -k and -K"))
}

fn is_source_entry(path: &Path) -> bool {
    let name = path
        .file_name()
        .map(OsStr::to_string_lossy)
        .unwrap_or_default();
    !name.starts_with('.')
        && !IGNORED_NAMES.contains(&&*name)
        && !IGNORED_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// The folder's entries, sorted.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let mut paths: Vec<PathBuf> = (folder.read_dir())
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| {
            let cause = format!("cannot read the folder: {error}");
            Problem::at(&Location::new(folder, 0), cause)
        })?;
    paths.sort();
    Ok(paths)
}

/// `path` itself if it is a file, or else the wanted files below it, in order of name.
pub(super) fn files_below(path: &Path, wanted: fn(&Path) -> bool) -> Result<Vec<PathBuf>, Problem> {
    let mut files = Vec::new();
    let mut visited = IndexSet::new();
    let mut pending = vec![path.to_owned()];
    while let Some(path) = pending.pop() {
        if !path.is_dir() {
            files.push(path);
        // A link back to a folder above would otherwise never end.
        } else if visited.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            pending.extend(list(&path)?.into_iter().rev().filter(|path| wanted(path)));
        }
    }
    Ok(files)
}
