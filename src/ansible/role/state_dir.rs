//! What a host remembers of a role between runs: pending handlers and kept files.
//!
//! ```text
//! owed/ROLE/v1-HASH                   a pending handler; the file holds its name
//! previous/ROLE/handlers/v1-HASH      a handler to run after a restore
//! previous/ROLE/files/v1-HASH/path    with `content` and `metadata`, or `link`, or neither
//! ```
//!
//! `metadata` is an empty file with the owner, mode, ACL and extended attributes of the original.
//! Earlier versions wrote the mode and owner into `attributes` instead.

use crate::ansible::modules::{Query, metadata, replace};
use crate::base::event::Failure;
use crate::base::hash::sha256;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::User;

const FORMAT: &str = "v1-";

pub(crate) fn entry_name(key: &str) -> String {
    format!("{FORMAT}{:.24}", sha256(key))
}

pub(crate) struct StateDir {
    pub user: User,
    root: Script,
    pending: Script,
    previous: Script,
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    pub pending: Vec<String>,
    pub after_restore: Vec<String>,
    pub has_kept: bool,
}

impl Entries {
    pub(crate) fn parse(listing: &str) -> Result<Self, Failure> {
        let mut entries = Self::default();
        for (kind, path) in listing.split('\0').filter_map(|line| line.split_once(' ')) {
            let name = path.rsplit('/').next().unwrap_or(path).to_owned();
            if !name.starts_with(FORMAT) {
                let failure = failure!("{path} is in a format that this version does not know");
                return Err(
                    failure.with_help("run the newer provision that wrote it, or remove it")
                );
            }
            match kind {
                "owed" => entries.pending.push(name),
                "restore" => entries.after_restore.push(name),
                _ => entries.has_kept = true,
            }
        }
        Ok(entries)
    }
}

impl StateDir {
    pub(crate) fn new(role: &str, user: User, folder: Option<&str>) -> Self {
        let root = match (folder, &user) {
            (Some(folder), _) => sh!("{}", folder),
            (None, User::Root) => sh!("/var/lib/provision"),
            (None, _) => Script::code(r#""$HOME"/.local/state/provision"#),
        };
        // A role can be named by its path.
        let role = role.replace('%', "%25").replace('/', "%2F");
        let role = role
            .strip_prefix('.')
            .map_or(role.clone(), |rest| format!("%2E{rest}"));
        Self {
            pending: sh!("{}/owed/{}", root, role),
            previous: sh!("{}/previous/{}", root, role),
            root,
            user,
        }
    }

    pub(crate) fn query(&self) -> Query {
        Query::script(&sh!(
            r#"list() {{ kind=$1; shift; for entry do [ ! -e "$entry" ] || printf '%s %s\0' "$kind" "$entry"; done; }}
list owed {pending}/*
list restore {previous}/handlers/*
list kept {previous}/files/*"#,
            pending = self.pending,
            previous = self.previous,
        ))
    }

    /// Others keep things under the root folder too, so only what is below it is private.
    fn make(&self, folder: &Script) -> Script {
        sh!(
            "[ -d {folder} ] || (umask 022; mkdir -p -- {root} && umask 077 && mkdir -p -- {folder}) || exit
umask 077",
            root = self.root,
            folder = folder,
        )
    }

    fn note(&self, folder: &Script, handlers: &[&str]) -> Script {
        let mut script = self.make(folder);
        for key in handlers {
            script.push(sh!(
                r"printf '%s\n' {key} >{folder}/{name} && sync -d -- {folder}/{name} {folder} || exit",
                key = key,
                folder = folder,
                name = entry_name(key),
            ));
        }
        script
    }

    pub(crate) fn mark_pending(&self, handlers: &[&str]) -> Script {
        self.note(&self.pending, handlers)
    }

    pub(crate) fn clear_pending(&self, entries: impl IntoIterator<Item = String>) -> Script {
        let remove = |entry: String| sh!("rm -f -- {}/{} || exit", self.pending, entry);
        entries.into_iter().map(remove).collect()
    }

    /// Removes the folders that hold nothing, so that a playbook leaves no trace.
    pub(crate) fn tidy(&self) -> Script {
        let above = match self.user {
            User::Root => Script::default(),
            _ => Script::code(r#""$HOME"/.local/state "$HOME"/.local"#),
        };
        sh!(
            "rmdir -- {pending} 2>/dev/null && rmdir -- {root}/owed {root} {above} 2>/dev/null; :",
            pending = self.pending,
            root = self.root,
            above = above
        )
    }

    fn kept(&self, path: &str) -> Script {
        sh!("{}/files/{}", self.previous, entry_name(path))
    }

    /// An entry appears whole or not at all, and one that exists is left alone.
    pub(crate) fn keep(&self, paths: &[String], handlers: &[&str]) -> Script {
        let mut script = self.note(&sh!("{}/handlers", self.previous), handlers);
        script.push(self.make(&sh!("{}/files", self.previous)));
        let empty = Script::code(r#""$new/metadata""#);
        for path in paths {
            script.push(sh!(
                r#"if [ ! -d {kept} ] && {{ [ -L {path} ] || [ -f {path} ] || [ ! -e {path} ]; }}; then
  new={previous}/files/.new
  trap 'rm -rf -- "$new"' EXIT
  rm -rf -- "$new" && mkdir -- "$new" && printf '%s\0' {path} >"$new/path" || exit
  if [ -L {path} ]; then
    cp -P --preserve=ownership -- {path} "$new/link" || exit
  elif [ -f {path} ]; then
    cat <{path} >"$new/content" || exit
    {blank}
    {copy}
    sync -d -- "$new/content" "$new/metadata" || exit
  fi
  sync -d -- "$new/path" "$new" && mv -T -- "$new" {kept} && sync -d -- {previous}/files || exit
fi"#,
                blank = metadata::blank(&empty),
                copy = metadata::copy(&sh!("{}", path), &empty),
                kept = self.kept(path),
                previous = self.previous,
                path = path,
            ));
        }
        script
    }

    /// Prints the kept paths, each ended by NUL.
    pub(crate) fn kept_paths(&self) -> Query {
        Query::script(&sh!("exec cat -- {}/files/*/path", self.previous))
    }

    pub(crate) fn put_back(&self, path: &str) -> Script {
        let link = Script::code(r#"cp -PT --preserve=ownership -- "$kept/link" "$new" || exit"#);
        let [empty, new] = [r#""$kept/metadata""#, r#""$new""#].map(Script::code);
        let file = sh!(
            r#"{}
cat <"$kept/content" >"$new" && sync -d -- "$new" || exit
if [ -f "$kept/metadata" ]; then
  {}
else
  read -r mode owner <"$kept/attributes" || exit
  chown "$owner" "$new" 2>/dev/null || [ "$(id -u)" != 0 ] || exit
  chmod "$mode" "$new" || exit
fi"#,
            metadata::blank(&new),
            metadata::copy(&empty, &new)
        );
        sh!(
            r#"kept={kept}
if [ -L "$kept/link" ]; then
{link}
elif [ -f "$kept/content" ]; then
{file}
else
  rm -f -- {path} || exit
fi"#,
            kept = self.kept(path),
            link = replace(path, link),
            file = replace(path, file),
            path = path,
        )
    }

    /// Renamed first: half a set of kept files would restore a state that never was.
    pub(crate) fn forget_previous(&self) -> Script {
        sh!(
            "rm -rf -- {previous}%gone || exit
[ ! -d {previous} ] || {{ mv -T -- {previous} {previous}%gone && rm -rf -- {previous}%gone; }}",
            previous = self.previous
        )
    }
}
