//! `ansible.cfg` and the `ANSIBLE_*` environment variables, which beat it.

mod ini;
mod setting;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::base::problem::{Location, Problem, Problems};
use crate::base::yaml;

pub(crate) use setting::{Setting, resolve_path};

const FILE_NAME: &str = "ansible.cfg";

/// The settings that were given. The defaults belong to whatever uses them.
#[derive(Clone, Default)]
pub struct Config {
    pub file: Option<PathBuf>,
    pub inventory: Vec<PathBuf>,
    pub roles_path: Vec<PathBuf>,
    pub forks: Option<usize>,
    /// Ansible's `become`.
    pub escalate: bool,
    pub become_user: Option<String>,
    pub warnings: Vec<Problem>,
    entries: ini::Entries,
    environment: HashMap<String, String>,
}

impl Config {
    /// Reads the first file in Ansible's order, with `beside` tried after the working directory.
    pub(crate) fn find(beside: Option<&Path>) -> Result<Self, Problems> {
        let environment: HashMap<String, String> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| name.starts_with("ANSIBLE_"))
            .collect();
        let mut warnings = Vec::new();
        let named = environment.get("ANSIBLE_CONFIG");
        let file = search(named.map(String::as_str), beside, &mut warnings);
        let text = file.as_deref().map(yaml::read_text).transpose()?;
        let config = Self::parse(&text.unwrap_or_default(), file, environment)?;
        Ok(Self { warnings, ..config })
    }

    pub fn parse(
        text: &str,
        file: Option<PathBuf>,
        environment: HashMap<String, String>,
    ) -> Result<Self, Problems> {
        let given = Self {
            entries: ini::parse(text, file.as_deref().unwrap_or(Path::new(FILE_NAME)))?,
            file,
            environment,
            ..Self::default()
        };
        let mut problems = Problems::default();
        let paths = |key, variable, divider| {
            let setting = given.get(&[key], &[variable]);
            setting.map(|s| s.paths(divider)).unwrap_or_default()
        };
        let forks = given.get(&["defaults.forks"], &["ANSIBLE_FORKS"]);
        let escalate = given.is_on("privilege_escalation.become", "ANSIBLE_BECOME");
        let become_user = given.get(
            &[
                "privilege_escalation.become_user",
                "sudo_become_plugin.user",
            ],
            &["ANSIBLE_BECOME_USER", "ANSIBLE_SUDO_USER"],
        );
        let config = Self {
            inventory: paths("defaults.inventory", "ANSIBLE_INVENTORY", ','),
            roles_path: paths("defaults.roles_path", "ANSIBLE_ROLES_PATH", ':'),
            forks: forks.and_then(|forks| problems.take(forks.count())),
            escalate: problems.take(escalate).unwrap_or_default(),
            become_user: become_user.map(|user| user.text),
            ..given
        };
        problems.or(config)
    }

    /// Any setting, by its spellings as `section.key` and as variables. The last that is set wins.
    /// An empty one counts as unset.
    pub fn get(&self, keys: &[&str], variables: &[&str]) -> Option<Setting> {
        let from_environment = variables.iter().rev().find_map(|name| {
            Some(Setting {
                text: self.environment.get(*name)?.clone(),
                location: Location::new(format!("${name}"), 0),
                name: (*name).into(),
                folder: PathBuf::new(),
            })
        });
        let from_file = keys.iter().rev().find_map(|path| {
            let (section, key) = path.split_once('.')?;
            let entry = |section: &str| self.entries.get(&(section.into(), key.into()));
            let (text, location) = entry(section).or_else(|| entry("DEFAULT"))?;
            Some(Setting {
                text: setting::unquoted(text.trim()).into(),
                location: location.clone(),
                name: key.into(),
                folder: location.file.parent().unwrap_or(Path::new("")).into(),
            })
        });
        (from_environment.or(from_file)).filter(|setting| !setting.text.is_empty())
    }

    /// A boolean that is false unless set.
    pub(crate) fn is_on(&self, key: &str, variable: &str) -> Result<bool, Problem> {
        (self.get(&[key], &[variable])).map_or(Ok(false), |setting| setting.boolean())
    }

    /// Where Ansible looks for a role that is not beside the playbook.
    pub(crate) fn role_folders(&self) -> Vec<PathBuf> {
        if !self.roles_path.is_empty() {
            return self.roles_path.clone();
        }
        let home = self.get(&["defaults.home"], &["ANSIBLE_HOME"]);
        let home = home.map_or_else(|| resolve_path("~/.ansible", Path::new("")), |h| h.path());
        let shared = ["/usr/share/ansible/roles", "/etc/ansible/roles"].map(PathBuf::from);
        std::iter::once(home.join("roles")).chain(shared).collect()
    }
}

fn search(
    named: Option<&str>,
    beside: Option<&Path>,
    warnings: &mut Vec<Problem>,
) -> Option<PathBuf> {
    if let Some(named) = named.filter(|named| !named.is_empty()) {
        let mut file = resolve_path(named, Path::new(""));
        if file.is_dir() {
            file.push(FILE_NAME);
        }
        if file.exists() {
            return Some(file);
        }
        let file = file.display();
        warnings.push(problem!(
            "ANSIBLE_CONFIG names {file}, which does not exist"
        ));
    }
    let beside = beside.filter(|folder| !folder.as_os_str().is_empty());
    for folder in std::iter::once(Path::new("")).chain(beside) {
        let file = folder.join(FILE_NAME);
        if !file.is_file() {
            continue;
        }
        // The file can name programs to run.
        let about = Path::new(".").join(folder).metadata();
        if about.is_ok_and(|about| about.permissions().mode() & 0o002 == 0) {
            return Some(file);
        }
        let cause = "not read, because anyone can write to its folder";
        let problem = Problem::at(&Location::new(file, 0), cause);
        warnings.push(problem.help("run `chmod o-w` on the folder, or set ANSIBLE_CONFIG"));
    }
    let in_home = std::env::home_dir().map(|home| home.join(".ansible.cfg"));
    let mut rest = in_home
        .into_iter()
        .chain([Path::new("/etc/ansible").join(FILE_NAME)]);
    rest.find(|file| file.is_file())
}
