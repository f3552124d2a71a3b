//! Users, groups and their keys.

pub(crate) mod group;
pub(crate) mod keypair;
pub(crate) mod keys;
mod login;
pub(crate) mod user;

use super::{Args, Observed, Query, Stop};
use crate::ansible::template::text_of;
use crate::base::shell::Script;
use crate::sh;

/// Status 2 means that there is no such entry.
fn entry(database: &str, key: &str) -> Query {
    Query::script(&sh!("getent {} -- {} || [ $? = 2 ]", database, key))
}

/// The fields of a line of `passwd`, `shadow` or `group`.
struct Record(Vec<String>);

impl Record {
    fn of(line: &str) -> Self {
        Self(line.split(':').map(str::to_owned).collect())
    }

    fn read(database: &str, key: &str, host: &Observed) -> Result<Option<Self>, Stop> {
        Ok(host
            .output(entry(database, key))?
            .lines()
            .next()
            .map(Self::of))
    }

    fn field(&self, at: usize) -> &str {
        self.0.get(at).map_or("", String::as_str)
    }
}

fn name_in<'a>(argument: &str, args: &'a Args) -> Result<&'a str, Stop> {
    let name = args.required(argument)?;
    match name.is_empty() || name.starts_with('-') || name.contains([':', '\n']) {
        true => Err(format!("`{name}` cannot name a user or a group").into()),
        false => Ok(name),
    }
}

/// The options of one command.
#[derive(Default)]
struct Options(Vec<String>);

impl Options {
    fn flag(&mut self, flag: &str, is_wanted: bool) {
        self.0.extend(is_wanted.then(|| flag.to_owned()));
    }

    fn value(&mut self, flag: &str, value: Option<impl ToString>) {
        self.0.extend(
            value
                .into_iter()
                .flat_map(|value| [flag.to_owned(), value.to_string()]),
        );
    }

    /// Overrides `login.defs` with the arguments of the same names.
    fn definitions(&mut self, names: &[&str], args: &Args) {
        for name in names {
            let value = args.values.get(*name).map(text_of);
            self.value(
                "-K",
                value.map(|value| format!("{}={value}", name.to_uppercase())),
            );
        }
    }

    fn command(&self, tool: &str, name: &str) -> Script {
        sh!(
            "PATH=$PATH:/usr/sbin:/sbin; {} {} -- {}",
            tool,
            Script::words(&self.0),
            name
        )
    }
}

/// The argument of `chown`. uutils' leaves the group alone when it is given `USER:`.
fn with_login_group(user: &str) -> Script {
    sh!(r#"{user}:"$(id -g -- {user})""#, user = user)
}
