//! The `group_vars` and `host_vars` folders beside an inventory.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::folder::{files_below, list};
use super::limits::Budget;
use super::source::{YAML_EXTENSIONS, has_yaml_extension};
use super::{ALL, Inventory, LOCALHOST, Layer, yaml_form};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::vault;
use crate::base::yaml::{Document, read_bytes};

pub(super) fn read(
    folder: &Path,
    of_empty_groups: bool,
    skips_encrypted: bool,
    inventory: &mut Inventory,
) -> Problems {
    let mut reader = Reader {
        budget: std::mem::take(&mut inventory.budget),
        skips_encrypted,
        ..Reader::default()
    };
    // As in Ansible, the files of a group with no hosts are not opened.
    let direct = inventory.hosts.values().flat_map(|host| &host.groups);
    let empty = inventory.group_names().filter(|_| of_empty_groups);
    let wanted = direct.map(String::as_str).chain([ALL]).chain(empty);
    let in_use = inventory.reachable(wanted, |group| group.parents.iter());
    let groups = reader.layers(&folder.join("group_vars"), in_use.into_keys());
    let implicit = LOCALHOST
        .into_iter()
        .filter(|name| !inventory.has_host(name));
    let hosts = reader.layers(&folder.join("host_vars"), inventory.hosts().chain(implicit));
    inventory.group_vars.push(groups);
    for (name, layer) in hosts {
        match inventory.hosts.get_mut(&name) {
            Some(host) => host.add_vars(layer.into()),
            None => inventory
                .implicit_vars
                .entry(name)
                .or_default()
                .extend(layer),
        }
    }
    inventory.budget = reader.budget;
    inventory.warnings.extend(reader.warnings);
    reader.problems
}

#[derive(Default)]
struct Reader {
    budget: Budget,
    skips_encrypted: bool,
    problems: Problems,
    warnings: Vec<Problem>,
}

impl Reader {
    fn layers<'a>(
        &mut self,
        folder: &Path,
        names: impl Iterator<Item = &'a str>,
    ) -> IndexMap<String, Layer> {
        let mut layers = IndexMap::new();
        if !folder.is_dir() {
            return layers;
        }
        let listed = self.problems.take(list(folder));
        let present: BTreeSet<PathBuf> = listed.into_iter().flatten().collect();
        for name in names {
            let spellings = YAML_EXTENSIONS.map(|extension| format!("{name}.{extension}"));
            let mut found = std::iter::once(name.to_owned())
                .chain(spellings)
                .map(|file| folder.join(file))
                .filter(|path| present.contains(path));
            let Some(first) = found.next() else { continue };
            for hidden in found {
                let cause = format!("not read, because {} hides it", first.display());
                let origin = Location::new(hidden, 0);
                (self.warnings).push(Problem::at(&origin, cause).help("merge the two"));
            }
            let files = self.problems.take(files_below(&first, is_vars_entry));
            let mut layer = Layer::new();
            for file in files.unwrap_or_default() {
                if self.budget.is_spent() {
                    return layers;
                }
                let read = self.file(&file);
                layer.extend(self.problems.take(read).unwrap_or_default());
            }
            layers.insert(name.to_owned(), layer);
        }
        layers
    }

    fn file(&mut self, file: &Path) -> Result<Layer, Problem> {
        if self.skips_encrypted && vault::is_encrypted(&read_bytes(file)?) {
            let cause = "not read, because no password for Vault was given";
            let help = "if it says how to reach the hosts, use --vault-password-file or -J";
            (self.warnings).push(Problem::at(&Location::new(file, 0), cause).help(help));
            return Ok(Layer::new());
        }
        let Document { root, duplicates } = Document::load(file)?;
        self.warnings.extend(duplicates);
        if !root.is_null() && root.as_map().is_none() {
            let cause = format!("expected a map of variables, found {}", root.describe());
            return Err(Problem::at(&root.location, cause)
                .help("this file is YAML: write `name: value`, not `name=value`"));
        }
        let layer = yaml_form::layer(&root);
        self.budget.hold(&layer);
        Ok(layer)
    }
}

fn is_vars_entry(path: &Path) -> bool {
    let name = path
        .file_name()
        .map(OsStr::to_string_lossy)
        .unwrap_or_default();
    let is_wanted = path.extension().is_none() || (has_yaml_extension(path) && !path.is_dir());
    is_wanted && !name.starts_with('.') && !name.ends_with('~')
}
