//! Ansible's host patterns: `web:db`, `all,!old`, `kube_node:&rack1`, `node*`, `~re`, `etcd[0]`.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;

use fancy_regex::Regex;
use indexmap::IndexSet;

use super::{Inventory, LOCALHOST, host_range};
use crate::ansible_cfg::resolve_path;
use crate::problem::{Problem, closest};
use crate::yaml;

/// What a pattern selects, with a warning for each part of it that matches nothing.
#[derive(Debug, Default)]
pub struct Selection<'a> {
    pub hosts: Vec<&'a str>,
    pub unmatched: Vec<Problem>,
}

impl Inventory {
    /// The hosts that `pattern` selects. A part that matches no host and no group is an error.
    pub fn select(&self, pattern: &str) -> Result<Vec<&str>, Problem> {
        let selection = self.evaluate(pattern, false)?;
        (selection.unmatched.into_iter().next()).map_or(Ok(selection.hosts), Err)
    }

    /// As Ansible selects: a part may match nothing, and `localhost` needs no entry.
    pub fn select_leniently(&self, pattern: &str) -> Result<Selection<'_>, Problem> {
        self.evaluate(pattern, true)
    }

    fn evaluate(&self, pattern: &str, with_localhost: bool) -> Result<Selection<'_>, Problem> {
        let terms = self.terms(pattern)?;
        let (filters, plain): (Vec<&str>, Vec<&str>) =
            (terms.iter().map(String::as_str)).partition(|term| term.starts_with(['!', '&']));
        let mut unmatched = Vec::new();
        let mut hosts_of = |term: &str| match LOCALHOST.into_iter().find(|name| *name == term) {
            Some(name) if with_localhost && self.group(name).is_empty() => {
                Ok(vec![self.local(name)])
            }
            _ => self.term(term, &mut unmatched),
        };
        let mut chosen = IndexSet::new();
        if plain.is_empty() {
            chosen.extend(self.group(super::ALL));
        }
        for term in plain {
            chosen.extend(hosts_of(term)?);
        }
        for filter in filters {
            let named: HashSet<&str> =
                HashSet::from_iter(hosts_of(filter.get(1..).unwrap_or_default())?);
            chosen.retain(|host| named.contains(host) == filter.starts_with('&'));
        }
        let hosts = chosen.into_iter().collect();
        Ok(Selection { hosts, unmatched })
    }

    /// A host under any name of this machine stands for the other names too.
    fn local(&self, name: &'static str) -> &'static str {
        let mut names = std::iter::once(name).chain(LOCALHOST);
        names.find(|name| self.has_host(name)).unwrap_or(name)
    }

    /// The parts of a pattern, with each `@FILE` replaced by the file's lines.
    fn terms(&self, pattern: &str) -> Result<Vec<String>, Problem> {
        let mut terms = Vec::new();
        for term in self.split(pattern) {
            let Some(file) = term.strip_prefix('@') else {
                terms.push(term.to_owned());
                continue;
            };
            let file = resolve_path(file, Path::new(""));
            let text = yaml::read_text(&file).map_err(|problem| {
                Problem::new(format!("`{term}`: {}", problem.message))
                    .help("`@` names a file with one host or pattern on each line")
            })?;
            let lines = text.lines().map(str::trim);
            let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            terms.extend(lines.map(String::from));
        }
        if terms.is_empty() {
            return Err(Problem::new("the host pattern is empty").help("name a host or a group"));
        }
        Ok(terms)
    }

    fn split<'a>(&self, pattern: &'a str) -> Vec<&'a str> {
        let bare = pattern.trim().trim_start_matches(['!', '&']);
        let terms = if pattern.contains(',') {
            pattern.split(',').collect()
        } else if self.has_host(bare) || bare.parse::<IpAddr>().is_ok() {
            vec![pattern]
        } else {
            let parts = host_range::split_outside_brackets(pattern).into_iter();
            parts.flat_map(str::split_whitespace).collect()
        };
        let terms = terms.into_iter().map(str::trim);
        terms.filter(|term| !term.is_empty()).collect()
    }

    fn term(&self, term: &str, unmatched: &mut Vec<Problem>) -> Result<Vec<&str>, Problem> {
        if let Some((host, _)) = self.hosts.get_key_value(term) {
            return Ok(vec![host]);
        }
        let Some((name, first, last)) = subscript(term) else {
            return self.matching(term, unmatched);
        };
        let hosts = self.matching(name, unmatched)?;
        let first = match usize::try_from(first) {
            Ok(first) => Some(first),
            Err(_) => hosts.len().checked_add_signed(first),
        };
        let Some(first) = first.filter(|first| *first < hosts.len()) else {
            let count = hosts.len();
            let cause = format!("`{term}` is out of range: `{name}` has {count} hosts");
            let problem = Problem::new(cause).help("positions count from 0");
            if last.is_none() && count > 0 {
                return Err(problem);
            }
            unmatched.push(problem);
            return Ok(Vec::new());
        };
        let end = last.unwrap_or(first).saturating_add(1);
        Ok(hosts.into_iter().take(end).skip(first).collect())
    }

    fn matching(&self, term: &str, unmatched: &mut Vec<Problem>) -> Result<Vec<&str>, Problem> {
        let invalid = || Problem::new(format!("`{term}` is not a valid host pattern"));
        let matches: Box<dyn Fn(&str) -> bool> = if let Some(source) = term.strip_prefix('~') {
            let regex = Regex::new(&format!("^(?:{source})"));
            let regex = regex.map_err(|_| invalid().help("a regular expression follows `~`"))?;
            Box::new(move |name| regex.is_match(name).unwrap_or(false))
        } else {
            // To `glob`, a run of stars is about folders.
            let mut letters = Vec::from_iter(term.chars());
            letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
            let glob = glob::Pattern::new(&String::from_iter(letters));
            let glob = glob.map_err(|error| invalid().help(error.msg))?;
            Box::new(move |name| glob.matches(name))
        };
        let groups: Vec<&str> = self.group_names().filter(|name| matches(name)).collect();
        let mut hosts: IndexSet<&str> = groups.iter().flat_map(|name| self.group(name)).collect();
        if groups.is_empty() || term.contains(['~', '.', '?', '*', '[']) {
            hosts.extend(self.hosts().filter(|name| matches(name)));
        }
        if groups.is_empty() && hosts.is_empty() {
            let help = match closest(term, self.group_names().chain(self.hosts())) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "use a host's or a group's name as the inventory has it".into(),
            };
            unmatched.push(Problem::new(format!("no host or group matches `{term}`")).help(help));
        }
        Ok(hosts.into_iter().collect())
    }
}

/// Splits `name[2]`, `name[-1]`, `name[0:2]` or `name[1:]`. Both ends are included.
fn subscript(term: &str) -> Option<(&str, isize, Option<usize>)> {
    let (name, inside) = term.strip_suffix(']')?.rsplit_once('[')?;
    if name.is_empty() || name.starts_with('~') {
        return None;
    }
    if let Ok(position) = inside.parse() {
        return Some((name, position, None));
    }
    let (first, last) = inside.split_once([':', '-'])?;
    let first = if first.is_empty() {
        0
    } else {
        first.parse().ok()?
    };
    let last = if last.is_empty() {
        usize::MAX
    } else {
        last.parse().ok()?
    };
    Some((name, first, Some(last)))
}
