//! Which files of a folder are read, and in which order.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use indexmap::IndexSet;

use crate::ansible::cfg::Config;
use crate::base::pattern::Pattern;
use crate::base::problem::{Location, Problem, Problems};

const IGNORED_NAMES: [&str; 3] = ["group_vars", "host_vars", "vars_plugins"];
const IGNORED_ENDINGS: [&str; 12] = [
    ".pyc", ".pyo", ".swp", ".bak", "~", ".rpm", ".md", ".txt", ".rst", ".orig", ".cfg", ".retry",
];

/// The entries of an inventory folder that are not inventories.
pub(super) struct Ignored {
    endings: Vec<String>,
    patterns: Vec<Pattern>,
}

impl Ignored {
    pub(crate) fn read(config: &Config, problems: &mut Problems) -> Self {
        let endings = config.get(
            &[
                "defaults.inventory_ignore_extensions",
                "inventory.ignore_extensions",
            ],
            &["ANSIBLE_INVENTORY_IGNORE"],
        );
        let setting = config.get(
            &[
                "defaults.inventory_ignore_patterns",
                "inventory.ignore_patterns",
            ],
            &["ANSIBLE_INVENTORY_IGNORE_REGEX"],
        );
        let mut patterns = Vec::new();
        if let Some(setting) = setting {
            for pattern in setting.list() {
                let invalid = |_| setting.refuse("holds an invalid regular expression");
                patterns.extend(problems.take(Pattern::new(&pattern).map_err(invalid)));
            }
        }
        let usual = || IGNORED_ENDINGS.map(String::from).into();
        Self {
            endings: endings.map_or_else(usual, |endings| endings.list()),
            patterns,
        }
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        let name = path.file_name().map(OsStr::to_string_lossy);
        let name = &*name.unwrap_or_default();
        name.starts_with('.')
            || IGNORED_NAMES.contains(&name)
            || self.endings.iter().any(|ending| name.ends_with(ending))
            || (self.patterns.iter()).any(|pattern| pattern.is_match(name).unwrap_or(false))
    }
}

/// The folder's entries, sorted.
pub(super) fn list(folder: &Path) -> Result<Vec<PathBuf>, Problem> {
    let mut paths: Vec<PathBuf> = (folder.read_dir())
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| problem!(&Location::new(folder, 0), "cannot read the folder: {error}"))?;
    paths.sort();
    Ok(paths)
}

/// `path` itself if it is a file, or else the wanted files below it, in order of name.
pub(super) fn files_below(
    path: &Path,
    wanted: impl Fn(&Path) -> bool,
) -> Result<Vec<PathBuf>, Problem> {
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
