//! A role's own files, in the binary or in a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use include_dir::Dir;

use crate::base::problem::{Location, Problem, closest};
use crate::base::yaml;

/// Files are held in memory and sent whole.
const MAX_FILE_SIZE: u64 = 1 << 30;

#[derive(Clone, Debug)]
pub(crate) enum Sources {
    Embedded(&'static Dir<'static>),
    Folder(Arc<Path>),
}

impl Sources {
    /// The name that errors give to the file.
    pub(crate) fn path(&self, file: &str) -> PathBuf {
        match self {
            Self::Embedded(role) => Path::new("roles").join(role.path()).join(file),
            Self::Folder(role) => role.join(file),
        }
    }

    fn embedded(&self, file: &str) -> Option<&'static [u8]> {
        match self {
            Self::Embedded(role) => Some(role.get_file(role.path().join(file))?.contents()),
            Self::Folder(_) => None,
        }
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        match self {
            Self::Embedded(_) if !file.starts_with('/') => self.embedded(file).is_some(),
            _ => self.path(file).is_file(),
        }
    }

    /// The files directly in `folder`, sorted.
    pub(crate) fn list(&self, folder: &str) -> Vec<String> {
        let paths: Vec<PathBuf> = match self {
            Self::Embedded(role) => (role.get_dir(role.path().join(folder)).into_iter())
                .flat_map(|folder| folder.files().map(|file| file.path().to_owned()))
                .collect(),
            Self::Folder(role) => (role.join(folder).read_dir().into_iter().flatten())
                .filter_map(|entry| Some(entry.ok()?.path()).filter(|path| path.is_file()))
                .collect(),
        };
        let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        let mut names: Vec<String> = paths.iter().filter_map(name).collect();
        names.sort();
        names
    }

    /// Where `name` is: in `folder`, at the top of the role, at an absolute path, or under `~/`.
    pub(crate) fn find(
        &self,
        folder: &str,
        name: &str,
        wanted_at: &Location,
    ) -> Result<String, Problem> {
        let in_home = name.strip_prefix("~/").zip(std::env::home_dir());
        let in_home = in_home.map(|(rest, home)| home.join(rest).display().to_string());
        let name = in_home.as_deref().unwrap_or(name);
        let places = [format!("{folder}/{name}"), name.to_owned()];
        let mut places = places.into_iter().skip(usize::from(name.starts_with('/')));
        let is_folder = |place: &str| folder == "files" && self.path(place).is_dir();
        places
            .find(|place| self.has(place) || is_folder(place))
            .ok_or_else(|| {
                let folder_path = self.path(folder);
                let message = format!("there is no file `{name}` in {}", folder_path.display());
                let problem = Problem::at(wanted_at, message);
                match closest(name, self.list(folder).iter().map(String::as_str)) {
                    Some(near) => problem.help(format!("did you mean `{near}`?")),
                    None => problem,
                }
            })
    }

    pub(crate) fn bytes(&self, file: &str) -> Result<Vec<u8>, Problem> {
        if let Some(bytes) = self.embedded(file) {
            return Ok(bytes.to_vec());
        }
        let path = self.path(file);
        let at = Location::new(&path, 0);
        if path
            .metadata()
            .is_ok_and(|found| found.len() > MAX_FILE_SIZE)
        {
            return Err(Problem::at(&at, "a role can copy files of up to 1 GiB"));
        }
        std::fs::read(&path).map_err(|error| problem!(&at, "cannot be read: {error}"))
    }

    pub(crate) fn text(&self, file: &str) -> Result<String, Problem> {
        match self.embedded(file) {
            Some(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned()),
            None => yaml::read_text(&self.path(file)),
        }
    }
}
