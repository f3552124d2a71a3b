//! `%h`, `${NAME}` and `~` in the values of options.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::base::program::printed_by;

pub(crate) fn expand(text: &str, tokens: &[(char, &str)]) -> Result<String, String> {
    let mut expanded = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c != '%' {
            expanded.push(c);
            continue;
        }
        let token = chars.next().ok_or("it ends in a lone `%`; write `%%`")?;
        let known = tokens.iter().find(|(name, _)| *name == token);
        expanded.push_str(match (token, known) {
            (_, Some((_, value))) => value,
            ('%', _) => "%",
            ('u', _) => local_user(),
            ('i', _) => &LOCAL_UID,
            ('l', _) => &LOCAL_HOST,
            ('L', _) => LOCAL_HOST.split('.').next().unwrap_or_default(),
            _ => {
                return Err(format!(
                    "`%{token}` is not a known token; write `%%` for `%`"
                ));
            }
        });
    }
    Ok(expanded)
}

pub(crate) fn expand_variables(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or("`${` is not closed")?;
        let value = std::env::var(name).map_err(|_| format!("${name} is not set"))?;
        expanded.extend([before, &value.replace('%', "%%")]);
        text = after;
    }
    Ok(expanded + text)
}

pub(crate) fn with_home(path: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~")
        .map_or_else(|_| path.to_owned(), |rest| home.join(rest))
}

pub(crate) fn local_user() -> &'static str {
    &LOCAL_USER
}

// `id` knows users from LDAP too, and $USER is unset in containers and stale after `su`.
static LOCAL_USER: LazyLock<String> = LazyLock::new(|| {
    let name = printed_by("id", &["-un"]).or_else(|| std::env::var("USER").ok());
    name.unwrap_or_default()
});
static LOCAL_UID: LazyLock<String> =
    LazyLock::new(|| printed_by("id", &["-u"]).unwrap_or_default());
static LOCAL_HOST: LazyLock<String> =
    LazyLock::new(|| printed_by("uname", &["-n"]).unwrap_or_default());
