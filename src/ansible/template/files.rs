//! The controller's files, as includes and lookups find them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use minijinja::Value;

use super::evaluation::Evaluation;
use super::filters::{paths, time};
use super::value::{R, invalid};
use super::{Error, budget};
use crate::base::problem::Location;
use crate::base::{program, vault, yaml};

impl Evaluation {
    /// The roles' folders, then that of the file being evaluated, then the playbook's.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        let mut folders = self.scope.search_path.to_vec();
        let parent = self.origin.as_ref().and_then(|origin| origin.file.parent());
        let place = if self.is_file {
            folders.len()
        } else {
            folders.len().saturating_sub(1)
        };
        folders.splice(place..place, parent.map(Path::to_owned));
        let whole = |folder: PathBuf| std::path::absolute(folder.join(".")).ok();
        folders
            .into_iter()
            .filter_map(whole)
            .map(|folder| folder.components().collect())
            .collect()
    }

    /// The playbook's folder: where commands run, and where a relative path to write starts.
    pub(crate) fn base(&self) -> PathBuf {
        let base = self.scope.search_path.last();
        base.map_or_else(|| ".".into(), |base| base.join("."))
    }

    /// Where `name` may be, in the order of the search.
    pub(crate) fn places(&self, subfolder: &str, name: &str) -> Vec<PathBuf> {
        let name = PathBuf::from(paths::expand_user(name));
        if name.is_absolute() {
            return vec![name];
        }
        let both = |folder: PathBuf| [folder.join(subfolder).join(&name), folder.join(&name)];
        self.folders().into_iter().flat_map(both).collect()
    }

    pub(crate) fn find(&self, subfolder: &str, name: &str) -> Option<PathBuf> {
        self.places(subfolder, name)
            .into_iter()
            .find(|place| place.exists())
    }

    pub(crate) fn require(&self, subfolder: &str, name: &str) -> R<PathBuf> {
        self.find(subfolder, name).ok_or_else(|| {
            let places: Vec<String> = self
                .places(subfolder, name)
                .iter()
                .map(|place| text(place))
                .collect();
            invalid!("there is no file `{name}`; tried {}", places.join(", "))
        })
    }
}

pub(crate) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn unreadable(file: &Path, cause: &str) -> minijinja::Error {
    invalid!("cannot read {}: {cause}", file.display())
}

/// The text with any byte order mark, since it may be copied to a host.
pub(crate) fn read(file: &Path) -> R<String> {
    String::from_utf8(read_bytes(file)?).map_err(|_| unreadable(file, "it is not UTF-8 text"))
}

pub(crate) fn read_bytes(file: &Path) -> R<Vec<u8>> {
    let about = file
        .metadata()
        .map_err(|error| unreadable(file, &error.to_string()))?;
    // A pipe or a device might never end.
    if !about.is_file() {
        return Err(unreadable(file, "it is not a regular file"));
    }
    let bytes =
        yaml::read_bytes(file).and_then(|bytes| vault::open_file(bytes, &Location::new(file, 1)));
    let bytes = bytes.map_err(Error::Invalid)?;
    budget::spend_text(bytes.len() + 4096).map(|()| bytes)
}

/// The regular files that a shell pattern matches, in order.
pub(crate) fn matching(pattern: &str) -> R<Vec<String>> {
    let mut single = pattern.to_owned();
    while single.contains("**") {
        single = single.replace("**", "*");
    }
    let wants_hidden = pattern
        .rsplit('/')
        .next()
        .is_some_and(|name| name.starts_with('.'));
    let mut found = Vec::new();
    for path in glob::glob(&single).map_err(invalid)?.flatten() {
        budget::spend(1024)?;
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        if path.is_file() && (wants_hidden || !is_hidden) {
            found.push(text(&path));
        }
    }
    Ok(found)
}

/// The variables that only a template file has.
pub(crate) fn about_template(name: &str, file: &Path) -> Option<Value> {
    Some(match name {
        "ansible_managed" => "Ansible managed".into(),
        "template_fullpath" => text(&std::path::absolute(file).ok()?).into(),
        "template_path" => text(file).rsplit("templates/").next()?.into(),
        "template_destpath" => ().into(),
        "template_host" => std::fs::read_to_string("/proc/sys/kernel/hostname")
            .ok()
            .or_else(|| program::printed_by("uname", &["-n"]))?
            .trim()
            .into(),
        "template_run_date" => time::local(std::time::SystemTime::now())?,
        "template_mtime" => time::local(file.metadata().ok()?.modified().ok()?)?,
        "template_uid" => {
            let owner = file.metadata().ok()?.uid();
            let name = paths::account(2, &owner.to_string(), 0);
            name.map_or_else(|| owner.into(), Value::from)
        }
        _ => return None,
    })
}
