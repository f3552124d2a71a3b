//! Finds the inventory's files, and names them from the folder of the cluster file.

use std::io;
use std::path::{Path, PathBuf};

use super::WRITTEN;
use crate::ansible::cfg::Config;
use crate::ansible::inventory::{Inventory, Loader};
use crate::base::problem::{Location, Problem, Problems};
use crate::base::program;
use crate::config;

pub(super) struct Sources {
    pub files: Vec<PathBuf>,
    pub inventory: Inventory,
    pub warnings: Vec<Problem>,
}

/// Of a folder, only the inventories at its top are read: Kubespray keeps credentials, artifacts
/// and patches below it, and the cluster file may be written into it.
pub(super) fn load(source: &Path, config: &Config) -> Result<Sources, Problems> {
    let whole = Location::new(source, 0);
    if !source.exists() {
        let help = "name the file that you give to ansible-playbook with -i, or its folder";
        return Err(Problem::at(&whole, "there is no such inventory")
            .help(help)
            .into());
    }
    let (mut files, mut warnings) = (vec![source.to_owned()], Vec::new());
    if source.is_dir() {
        let listed = source
            .read_dir()
            .map_err(|error| Problem::at(&whole, error.to_string()))?;
        files = listed
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| is_candidate(path))
            .collect();
        files.sort();
        let (programs, plain): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|file| program::is_program(file));
        let parses = |file: &PathBuf| read(std::slice::from_ref(file), config).is_ok();
        let (good, others) = match read(&plain, config).is_err() && plain.iter().any(parses) {
            true => plain.into_iter().partition(parses),
            false => (plain, Vec::new()),
        };
        for file in programs.iter().chain(&others) {
            let problem = Problem::at(
                &Location::new(file, 0),
                "left out: not a plain, valid inventory",
            );
            warnings.push(problem.help("if it is your inventory, name it in place of the folder"));
        }
        files = good;
    }
    Ok(Sources {
        inventory: read(&files, config)?,
        files,
        warnings,
    })
}

fn is_candidate(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    path.is_file()
        && ["", "ini", "inv", "yml", "yaml", "json"].contains(&&*extension)
        && !name.starts_with('.')
        && !name.ends_with('~')
        && !WRITTEN.contains(&&*name)
}

fn read(files: &[PathBuf], config: &Config) -> Result<Inventory, Problems> {
    let mut loader = Loader::configured(config);
    files.iter().for_each(|file| loader.add_source(file));
    config::derive_groups(&mut loader);
    loader.finish()
}

/// Relative, unless the two share no folder. A link to the file itself is kept, since the
/// `group_vars` are beside the link.
pub(super) fn seen_from(folder: &Path, file: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(file)?;
    let file = match (absolute.parent(), absolute.file_name()) {
        (Some(parent), Some(name)) => parent.canonicalize()?.join(name),
        _ => absolute.canonicalize()?,
    };
    let folder = folder.canonicalize()?;
    let shared = folder.iter().zip(&file).take_while(|(a, b)| a == b).count();
    if shared <= 1 {
        return Ok(file);
    }
    let up = folder
        .iter()
        .skip(shared)
        .map(|_| std::ffi::OsStr::new(".."));
    let path: PathBuf = up.chain(file.iter().skip(shared)).collect();
    Ok(
        match path.to_string_lossy().starts_with('~') || path.as_os_str().is_empty() {
            true => Path::new(".").join(path),
            false => path,
        },
    )
}
