//! Replaces variables and `~` in a task's paths, as Ansible's `type: path` does. The host tells its
//! environment and its homes, and the text of a path never reaches a shell.

use std::path::Path;

use serde_json::Value;

use super::{Args, Module, ModuleKind, Observed, Param, Query, Stop, Type, write};
use crate::base::shell::Script;
use crate::ssh::LOGIN_ENVIRONMENT;

/// Ansible's action plugins take their `~` from the account, whatever `HOME` says.
const IGNORE_HOME: [&str; 4] = ["copy", "fetch", "template", "unarchive"];
const MAX_PATH_LENGTH: usize = 1 << 20;

/// What the paths of one task depend on.
pub(crate) struct Paths<'a> {
    pub module: &'a Module,
    /// The task's `environment`.
    pub exports: &'a Script,
    /// Where a relative path starts, if not at the user's home.
    pub start: Option<&'a Path>,
}

impl Paths<'_> {
    /// Changes `args` wholly or not at all, and only once: a variable's value may hold a `$`.
    pub(crate) fn expand(&self, args: &mut Args, host: &Observed) -> Result<(), Stop> {
        if !args.has_expanded_paths {
            let values: Result<Vec<_>, _> = self.expanded(args, host).collect();
            args.values.extend(values?);
            args.has_expanded_paths = true;
        }
        Ok(())
    }

    /// What the task is likely to ask next: what its paths depend on, or else its module's probe.
    pub(crate) fn queries(&self, args: &mut Args, host: &Observed) -> Vec<Query> {
        if self.expand(args, host).is_ok() {
            return (self.module.probe)(args);
        }
        let needed = self.expanded(args, host).filter_map(|value| match value {
            Err(Stop::Needs(query)) => Some(query),
            _ => None,
        });
        needed.collect()
    }

    fn expanded(
        &self,
        args: &Args,
        host: &Observed,
    ) -> impl Iterator<Item = Result<(String, Value), Stop>> {
        let is_path = |param: &&Param| match param.kind {
            Type::Path | Type::Paths | Type::LoosePath => true,
            Type::Source => args.has_remote_src(),
            _ => false,
        };
        let params = self.module.params.iter().filter(is_path);
        params.filter_map(move |param| {
            let expand = |path| self.path(path, param, args, host).map(Value::from);
            let value = match args.values.get(param.name())? {
                Value::String(path) => expand(path.as_str()),
                _ => args.list(param.name()).into_iter().map(expand).collect(),
            };
            Some(value.map(|value| (param.name().to_owned(), value)))
        })
    }

    fn path(
        &self,
        written: &str,
        param: &Param,
        args: &Args,
        host: &Observed,
    ) -> Result<String, Stop> {
        let path = with_variables(written, |name| self.variable(name, host))?;
        if let Some(rest) = path.strip_prefix('~') {
            let (user, rest) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            if let Some(home) = self.home(user, host)? {
                let whole = format!("{}{rest}", home.trim_end_matches('/'));
                return Ok(if whole.is_empty() { "/".into() } else { whole });
            }
            // Ansible would go on to make a folder named `~user`.
            let writes = self.module.kind != ModuleKind::ReadOnly && !args.wants_absent();
            if param.kind == Type::Path && writes {
                return Err(Stop::Lacks(format!("there is no user `{user}`")));
            }
        }
        match param.kind {
            // It must not come to mean the whole home.
            Type::Path if path.is_empty() => {
                Err(format!("`{}` must be a path, but {written} is empty", param.name()).into())
            }
            _ if path.starts_with('/') || path.is_empty() => Ok(path),
            Type::LoosePath => Ok(path),
            Type::Source if path.contains("://") => Ok(path),
            _ => match self.start {
                Some(folder) => Ok(folder.join(path).to_string_lossy().into_owned()),
                None => match home_of("", host)? {
                    Some(home) => Ok(write::inside(&home, &path)),
                    None => Err(format!("the user has no home for {path} to start at").into()),
                },
            },
        }
    }

    fn is_among(&self, modules: &[&str]) -> bool {
        self.module.names.iter().any(|name| modules.contains(name))
    }

    fn home(&self, user: &str, host: &Observed) -> Result<Option<String>, Stop> {
        let may_be_set = user.is_empty() && self.exports.as_str().contains("HOME=");
        if may_be_set && !self.is_among(&IGNORE_HOME) {
            return self.variable("HOME", host);
        }
        home_of(user, host)
    }

    fn variable(&self, name: &str, host: &Observed) -> Result<Option<String>, Stop> {
        let all = host.output(environment(self.exports))?;
        let mut pairs = all.split('\0').filter_map(|pair| pair.split_once('='));
        let found = pairs.find(|(known, _)| *known == name);
        Ok(found.map(|(_, value)| value.to_owned()))
    }
}

fn home_of(user: &str, host: &Observed) -> Result<Option<String>, Stop> {
    Ok(Some(host.output(Query::home(user))?).filter(|home| home.starts_with('/')))
}

/// Prints what a command of the task would find. `exports` may set a `PATH` that lacks `env`.
fn environment(exports: &Script) -> Query {
    Query::script(&Script::from_iter([
        Script::code(LOGIN_ENVIRONMENT),
        exports.clone(),
        Script::code("command -p env -0"),
    ]))
}

/// Python's `os.path.expandvars`: `$NAME` and `${NAME}`, where the variable is set.
fn with_variables(
    text: &str,
    value_of: impl Fn(&str) -> Result<Option<String>, Stop>,
) -> Result<String, Stop> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        let end = after.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let braced = after.strip_prefix('{').and_then(|a| a.split_once('}'));
        let (name, next) = braced.unwrap_or(after.split_at(end.unwrap_or(after.len())));
        let value = match name {
            "" => None,
            name => value_of(name)?,
        };
        match value {
            Some(value) => done.extend([before, &value]),
            None => done += rest.strip_suffix(next).unwrap_or(rest),
        }
        if done.len() > MAX_PATH_LENGTH {
            bail!("a path is longer than 1 MiB");
        }
        rest = next;
    }
    Ok(done + rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::{Answer, MODULES, table};

    /// The argument `name` of a task of `module`, after expansion.
    fn expanded(module: &str, name: &str, yaml: &str) -> String {
        let module = MODULES.iter().find(|m| m.names.contains(&module)).unwrap();
        let (exports, mut host) = (Script::default(), Observed::default());
        let variables = "HOME=/h\0A=a b\0EMPTY=\0TILDE=~\0AGAIN=$A\0";
        host.assume(&environment(&exports), &Answer::text(variables));
        for (user, home) in [("", "/h"), ("ops", "/home/ops/"), ("gone", "~gone")] {
            host.assume(&Query::home(user), &Answer::text(home));
        }
        let paths = Paths {
            module,
            exports: &exports,
            start: None,
        };
        let mut args = table::args(module, yaml);
        match (0..2).try_for_each(|_| paths.expand(&mut args, &host)) {
            Ok(()) => args
                .text(name)
                .map_or(args.list(name).join(" "), String::from),
            Err(Stop::Failed(failure)) => format!("fails: {failure}"),
            Err(Stop::Lacks(what)) => format!("lacks: {what}"),
            Err(other) => panic!("{other:?}"),
        }
    }

    #[test]
    fn paths_expand_as_in_python() {
        let literal = "/$B/${B}/$A_/${A:-x}/${}/$1/$(id)/`id`/${x$A}/a~/${A/$";
        for (written, expected) in [
            ("$HOME/x", "/h/x"),
            ("/${A}x/$A.y/$$A/$Aé/\\$A", "/a bx/a b.y/$a b/a bé/\\a b"),
            ("/$AGAIN$EMPTY", "/$A"),
            (literal, literal),
            ("~", "/h"),
            ("~ops/x/", "/home/ops/x/"),
            ("$TILDE/x", "/h/x"),
            ("$A", "/h/a b"),
            ("$B/x", "/h/$B/x"),
            ("~gone/x", "lacks: there is no user `gone`"),
            (
                "$EMPTY",
                "fails: `path` must be a path, but $EMPTY is empty",
            ),
        ] {
            let yaml = format!("path: '{written}'");
            assert_eq!(expanded("file", "path", &yaml), expected, "{written}");
        }
    }

    #[test]
    fn each_argument_knows_where_it_starts() {
        for (module, name, yaml, expected) in [
            ("file", "path", "{path: ~gone, state: absent}", "/h/~gone"),
            ("file", "src", "src: ../$A", "../a b"),
            ("command", "creates", "creates: $A*", "a b*"),
            ("command", "creates", "creates: ~gone/x", "~gone/x"),
            ("command", "removes", "removes: $EMPTY", ""),
            (
                "find",
                "paths",
                "paths: [$HOME, x, ~ops]",
                "/h /h/x /home/ops",
            ),
            ("copy", "src", "src: $A", "$A"),
            ("copy", "src", "{src: $A, remote_src: yes}", "/h/a b"),
            ("unarchive", "src", "{src: 'ftp://x', copy: no}", "ftp://x"),
            ("lineinfile", "line", "line: $HOME", "$HOME"),
        ] {
            assert_eq!(expanded(module, name, yaml), expected, "{module} {yaml}");
        }
    }

    /// The arguments of `type: path` in ansible-core 2.19 and the collections of Ansible 12.
    #[test]
    fn every_path_of_ansible_is_one_here() {
        let all = "apt deb, authorized_key path, blockinfile path, command chdir creates removes, \
            copy src dest, cron cron_file, fetch src, file path src, find paths, \
            get_url dest tmp_dest client_cert client_key, ini_file path, lineinfile path, \
            mount path src, openssh_keypair path, pamd path, replace path, setup fact_path, \
            shell chdir creates removes, slurp src, stat path, sysctl sysctl_file, tempfile path, \
            template dest, unarchive src dest creates, user home shell ssh_key_file, \
            uri dest src creates removes ca_path client_cert client_key, wait_for path";
        for (module, names) in all.split(", ").filter_map(|row| row.split_once(' ')) {
            for name in names.split(' ') {
                let is_remote = name == "src" && ["copy", "unarchive", "uri"].contains(&module);
                let more = if is_remote { "remote_src: yes" } else { "" };
                let yaml = format!("{name}: $HOME/x\n{more}");
                assert_eq!(expanded(module, name, &yaml), "/h/x", "{module} {name}");
            }
        }
    }
}
