//! Tells the kinds of inventory source apart, and gathers several into one inventory.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8};
use indexmap::IndexMap;

use super::folder::{Ignored, files_below};
use super::{ALL, Inventory, Layer, UNGROUPED, ini, script, vars_files, yaml_form};
use crate::ansible::cfg::Config;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml::{self, Document, Node};
use crate::base::{program, vault};

pub(super) const YAML_EXTENSIONS: [&str; 3] = ["yml", "yaml", "json"];

/// Builds an inventory from sources. Later sources win.
pub(crate) struct Loader {
    inventory: Inventory,
    /// The folders that may hold `group_vars` and `host_vars`, each by its real path.
    folders: IndexMap<PathBuf, PathBuf>,
    ignored: Ignored,
    reads_empty_groups: bool,
    skips_encrypted: bool,
    problems: Problems,
}

impl Loader {
    pub(crate) fn configured(config: &Config) -> Self {
        let mut inventory = Inventory::default();
        inventory.add_child(ALL, UNGROUPED, &Location::new("inventory", 0));
        let mut problems = Problems::default();
        Self {
            inventory,
            folders: IndexMap::new(),
            ignored: Ignored::read(config, &mut problems),
            reads_empty_groups: false,
            skips_encrypted: false,
            problems,
        }
    }

    /// Also opens the `group_vars` of groups that have no hosts, which only a listing shows.
    pub(crate) fn read_empty_groups(&mut self) {
        self.reads_empty_groups = true;
    }

    /// Passes over the encrypted files in `group_vars` and `host_vars`, with a warning.
    pub(crate) fn skip_encrypted_variables(&mut self) {
        self.skips_encrypted = true;
    }

    /// Adds a folder whose `group_vars` and `host_vars` beat those added before.
    pub(crate) fn add_vars_folder(&mut self, folder: &Path) {
        let real = Path::new(".").join(folder).canonicalize();
        let real = real.unwrap_or_else(|_| folder.into());
        let first_spelling = self.folders.shift_remove(&real);
        (self.folders).insert(real, first_spelling.unwrap_or_else(|| folder.into()));
    }

    /// Adds the working directory's variables, last. `ansible-inventory` gives them to hosts, but
    /// does not show them under their groups.
    pub(crate) fn add_working_folder(&mut self) {
        let before = self.folders.len();
        self.add_vars_folder(Path::new(""));
        self.inventory.shown_folders = Some(before);
    }

    /// Adds a file, a folder of files, an executable, or a list of hosts such as `a,b,`.
    pub(crate) fn add_source(&mut self, source: &Path) {
        if let Some(list) = source
            .to_str()
            .filter(|s| s.contains(',') && !source.exists())
        {
            let origin = Location::new(source, 0);
            for host in list.split(',').map(str::trim).filter(|h| !h.is_empty()) {
                let added = (self.inventory).add_hosts(UNGROUPED, host, Layer::new(), &origin);
                self.problems.take(added);
            }
            return;
        }
        let folder = source.parent().filter(|_| !source.is_dir());
        self.add_vars_folder(folder.unwrap_or(source));
        let files = files_below(source, |entry| !self.ignored.has(entry));
        if files.as_ref().is_ok_and(Vec::is_empty) {
            let problem = Problem::at(&Location::new(source, 0), "the folder holds no inventory");
            self.inventory.warnings.push(problem);
        }
        for file in self.problems.take(files).unwrap_or_default() {
            let read = self.add_file(&file);
            self.problems.take(read);
        }
    }

    /// Adds an inventory in the YAML form that is part of a larger file.
    pub(crate) fn add_inline(&mut self, root: &Node) {
        self.add_vars_folder(root.location.file.parent().unwrap_or(Path::new("")));
        let problems = yaml_form::read(root, &mut self.inventory);
        self.problems.0.extend(problems.0);
    }

    /// Puts the hosts of `members` into `group`, as Ansible's `group_by` would, so that
    /// the group's variable files apply and no other group's precedence moves.
    pub(crate) fn derive_group(&mut self, group: &str, members: &[&str]) {
        for member in members {
            let Some(origin) = self.inventory.group_location(member).cloned() else {
                continue;
            };
            self.inventory.add_group(group, &origin);
            let hosts = self.inventory.group(member).into_iter().map(String::from);
            for host in hosts.collect::<Vec<_>>() {
                self.inventory.add_host(group, &host, &origin);
            }
        }
    }

    pub(crate) fn has_hosts(&self, group: &str) -> bool {
        !self.inventory.group(group).is_empty()
    }

    /// Whether a `group_vars` folder has a file or folder for `group`.
    pub(crate) fn has_group_vars(&self, group: &str) -> bool {
        self.folders.values().any(|folder| {
            let path = folder.join("group_vars").join(group);
            path.exists()
                || YAML_EXTENSIONS
                    .iter()
                    .any(|ext| path.with_extension(ext).exists())
        })
    }

    /// Makes sure that `group` exists, even with no hosts.
    pub(crate) fn ensure_group(&mut self, group: &str, origin: &Location) {
        self.inventory.add_group(group, origin);
    }

    /// Reads `group_vars` and `host_vars`, and returns the inventory or all that is wrong with it.
    pub(crate) fn finish(mut self) -> Result<Inventory, Problems> {
        // What follows a refusal was not read, so other faults may only be its result.
        self.check_budget()?;
        self.problems.take(self.inventory.settle());
        if let Err(problem) = self.inventory.check_memberships() {
            self.problems.push(problem);
            return Err(self.problems);
        }
        for folder in self.folders.values() {
            let problems = vars_files::read(
                folder,
                self.reads_empty_groups,
                self.skips_encrypted,
                &mut self.inventory,
            );
            self.problems.0.extend(problems.0);
        }
        self.check_budget()?;
        self.problems.take(self.inventory.check_variables());
        self.problems.or(self.inventory)
    }

    fn check_budget(&self) -> Result<(), Problem> {
        self.inventory.budget.refusal.clone().map_or(Ok(()), Err)
    }

    fn add_file(&mut self, file: &Path) -> Result<(), Problems> {
        self.check_budget()?;
        if program::is_program(file) {
            return Ok(script::read(file, &mut self.inventory)?);
        }
        let whole = Location::new(file, 0);
        if file.extension().is_some_and(|ending| ending == "toml") {
            let problem = Problem::at(&whole, "TOML inventories are not supported");
            return Err(problem.help("write it as INI or YAML").into());
        }
        let text = yaml::decode(&without_foreign_comments(yaml::read_bytes(file)?), file)?;
        if !vault::is_encrypted(text.as_bytes()) {
            return self.add_text(&text, file);
        }
        let plain = vault::decrypt(text.into_bytes(), &Location::new(file, 1))?;
        self.add_text(&yaml::decode(&without_foreign_comments(plain), file)?, file)?;
        for (name, variable) in self.inventory.own_layers().flatten() {
            if *variable.location.file == *file {
                vault::mask_variable(name, &variable.value);
            }
        }
        Ok(())
    }

    fn add_text(&mut self, text: &str, file: &Path) -> Result<(), Problems> {
        if !is_yaml(text, file) {
            let problems = ini::read(text, file, &mut self.inventory);
            if text.starts_with("#!") && !problems.is_empty() {
                let problem = Problem::at(&Location::new(file, 0), "this script is not executable");
                return Err(problem.help("run `chmod +x` on it").into());
            }
            return problems.or(());
        }
        let Document { root, duplicates } = Document::parse(text, file)?;
        self.inventory.warnings.extend(duplicates);
        yaml_form::read(&root, &mut self.inventory).or(())
    }
}

/// Ansible lets comment lines be in any encoding, so those that are not UTF-8 are emptied.
fn without_foreign_comments(bytes: Vec<u8>) -> Vec<u8> {
    if Encoding::for_bom(&bytes).is_some_and(|(encoding, _)| encoding != UTF_8) {
        return bytes;
    }
    let lines = bytes.split(|byte| *byte == b'\n').map(|line| match line {
        [b'#' | b';', ..] if std::str::from_utf8(line).is_err() => &[],
        _ => line,
    });
    lines.collect::<Vec<_>>().join(&b'\n')
}

/// Ansible tries YAML and then INI. Choosing by the first line gives the right errors too.
pub(super) fn is_yaml(text: &str, file: &Path) -> bool {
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
