//! One setting's text, read as the type that Ansible gives it.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::base::problem::{Location, Problem};

#[derive(Clone)]
pub struct Setting {
    /// Without the quotes around it.
    pub text: String,
    /// The line, or the name of the environment variable.
    pub(crate) location: Location,
    pub(super) name: String,
    /// Where relative paths start: at the file's folder, or else at the working directory.
    pub(super) folder: PathBuf,
}

impl Setting {
    pub(crate) fn refuse(&self, cause: &str) -> Problem {
        problem!(&self.location, "`{}` {cause}", self.name)
    }

    pub(crate) fn boolean(&self) -> Result<bool, Problem> {
        match self.text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" | "y" | "t" => Ok(true),
            "false" | "no" | "off" | "0" | "n" | "f" => Ok(false),
            _ => Err(self.mistyped("is not true or false")),
        }
    }

    /// A whole number above zero.
    pub fn count<T: TryFrom<u32>>(&self) -> Result<T, Problem> {
        let number = self.text.parse::<u32>().ok().filter(|number| *number > 0);
        (number.and_then(|number| T::try_from(number).ok()))
            .ok_or_else(|| self.mistyped("is not a whole number in range"))
    }

    pub fn list(&self) -> Vec<String> {
        let items = self.text.split(',').map(|item| unquoted(item.trim()));
        (items.filter(|item| !item.is_empty()).map(String::from)).collect()
    }

    pub fn path(&self) -> PathBuf {
        resolve_path(&self.text, &self.folder)
    }

    pub(crate) fn paths(&self, divider: char) -> Vec<PathBuf> {
        let items = self.text.split(divider).map(str::trim);
        let items = items.filter(|item| !item.is_empty());
        items.map(|item| resolve_path(item, &self.folder)).collect()
    }

    fn mistyped(&self, cause: &str) -> Problem {
        self.refuse(cause).help(match self.text.contains('#') {
            true => "after a value, start a comment with `;`",
            false => "correct it, or remove it",
        })
    }
}

pub(super) fn unquoted(text: &str) -> &str {
    let mut quotes = ['"', '\''].into_iter();
    (quotes.find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))).unwrap_or(text)
}

/// Expands `~`, `$NAME`, `${NAME}` and `{{CWD}}`, and starts a relative path at `folder`.
pub(crate) fn resolve_path(text: &str, folder: &Path) -> PathBuf {
    static VARIABLE: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\$(\w+)|\$\{([^}]*)\}").ok());
    let value = |found: &Captures| {
        let name = found.get(1).or(found.get(2)).map(|name| name.as_str());
        let value = name.and_then(|name| std::env::var(name).ok());
        value.unwrap_or_else(|| found.get_match().as_str().into())
    };
    let working = std::env::current_dir().unwrap_or_default();
    let text = text.replace("{{CWD}}", &working.to_string_lossy());
    let path = match VARIABLE.as_ref() {
        Some(variable) => PathBuf::from(&*variable.replace_all(&text, value)),
        None => PathBuf::from(text),
    };
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}
