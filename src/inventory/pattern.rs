//! Ansible's host patterns: `web:db`, `all,!old`, `kube_node:&rack1`, `node*`, `~re`, `etcd[0]`.

use std::collections::HashSet;
use std::net::IpAddr;

use indexmap::IndexSet;
use regex::Regex;

use super::{Inventory, host_range};
use crate::problem::{Problem, closest};

impl Inventory {
    /// The hosts that `pattern` selects. A part that matches no host and no group is an error.
    pub fn select(&self, pattern: &str) -> Result<Vec<&str>, Problem> {
        let terms = self.split(pattern);
        if terms.is_empty() {
            return Err(Problem::new("the host pattern is empty").help("name a host or a group"));
        }
        let (filters, plain): (Vec<&str>, Vec<&str>) =
            terms.iter().partition(|term| term.starts_with(['!', '&']));
        let mut chosen = IndexSet::new();
        if plain.is_empty() {
            chosen.extend(self.group(super::ALL));
        }
        for term in plain {
            chosen.extend(self.term(term)?);
        }
        for filter in filters {
            let named: HashSet<&str> =
                HashSet::from_iter(self.term(filter.get(1..).unwrap_or_default())?);
            chosen.retain(|host| named.contains(host) == filter.starts_with('&'));
        }
        Ok(chosen.into_iter().collect())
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

    fn term(&self, term: &str) -> Result<Vec<&str>, Problem> {
        if let Some((host, _)) = self.hosts.get_key_value(term) {
            return Ok(vec![host]);
        }
        let Some((name, first, last)) = subscript(term) else {
            return self.matching(term);
        };
        let hosts = self.matching(name)?;
        let first = match usize::try_from(first) {
            Ok(first) => Some(first),
            Err(_) => hosts.len().checked_add_signed(first),
        };
        let Some(first) = first.filter(|first| *first < hosts.len()) else {
            let cause = format!(
                "`{term}` is out of range: `{name}` has {} hosts",
                hosts.len()
            );
            return Err(Problem::new(cause).help("positions count from 0"));
        };
        let end = last.unwrap_or(first).saturating_add(1);
        Ok(hosts.into_iter().take(end).skip(first).collect())
    }

    fn matching(&self, term: &str) -> Result<Vec<&str>, Problem> {
        let invalid = || Problem::new(format!("`{term}` is not a valid host pattern"));
        let matches: Box<dyn Fn(&str) -> bool> = if let Some(source) = term.strip_prefix('~') {
            let regex = Regex::new(&format!("^(?:{source})"));
            let regex = regex.map_err(|_| invalid().help("a regular expression follows `~`"))?;
            Box::new(move |name| regex.is_match(name))
        } else {
            let glob = glob::Pattern::new(term);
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
            return Err(Problem::new(format!("no host or group matches `{term}`")).help(help));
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
