//! Ansible's host patterns: `web:db`, `all,!old`, `kube_node:&rack1`, `node*`, `~re`, `etcd[0]`.

use std::collections::HashSet;
use std::net::IpAddr;
use std::path::Path;

use indexmap::IndexSet;

use super::{Inventory, LOCALHOST, host_range};
use crate::ansible::cfg::resolve_path;
use crate::base::pattern::Pattern;
use crate::base::problem::{Problem, Problems};
use crate::base::yaml;

/// Each part of a pattern can go through the whole inventory.
const MAX_STEPS: usize = 10_000_000;

#[derive(Default)]
struct Search {
    unmatched: Problems,
    steps: usize,
}

impl Search {
    fn pass(&mut self, names: usize) -> Result<(), Problem> {
        self.steps += names;
        if self.steps <= MAX_STEPS {
            return Ok(());
        }
        let cause =
            format!("the host pattern goes through more than the limit of {MAX_STEPS} names");
        Err(Problem::new(cause).help("use fewer parts, or name a group"))
    }
}

/// What a pattern selects, with a warning for each part of it that matches nothing.
#[derive(Debug, Default)]
pub struct Selection<'a> {
    pub hosts: Vec<&'a str>,
    pub(crate) unmatched: Vec<Problem>,
}

impl Inventory {
    /// The hosts that `pattern` selects. A part that matches no host and no group is an error.
    pub(crate) fn select(&self, pattern: &str) -> Result<Vec<&str>, Problem> {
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
        let mut search = Search::default();
        let mut hosts_of = |term: &str| match LOCALHOST.into_iter().find(|name| *name == term) {
            Some(name) if with_localhost && self.group(name).is_empty() => {
                Ok(vec![self.local(name)])
            }
            _ => self.term(term, &mut search),
        };
        let mut chosen = IndexSet::new();
        if plain.is_empty() {
            chosen.extend(self.group(super::ALL));
        }
        for term in plain {
            chosen.extend(hosts_of(term)?);
        }
        let mut excluded = HashSet::new();
        for filter in filters {
            let named = hosts_of(filter.get(1..).unwrap_or_default())?;
            if filter.starts_with('&') {
                let named: HashSet<&str> = HashSet::from_iter(named);
                chosen.retain(|host| named.contains(host));
            } else {
                excluded.extend(named);
            }
        }
        chosen.retain(|host| !excluded.contains(host));
        let (hosts, unmatched) = (chosen.into_iter().collect(), search.unmatched.0);
        Ok(Selection { hosts, unmatched })
    }

    /// A host under any name of this machine stands for the other names too.
    fn local(&self, name: &'static str) -> &'static str {
        let mut names = std::iter::once(name).chain(LOCALHOST);
        names.find(|name| self.has_host(name)).unwrap_or(name)
    }

    /// The parts of a pattern, with each `@FILE` replaced by the file's lines.
    fn terms(&self, pattern: &str) -> Result<IndexSet<String>, Problem> {
        let mut terms = IndexSet::new();
        for term in self.split(pattern) {
            let Some(file) = term.strip_prefix('@') else {
                terms.insert(term.to_owned());
                continue;
            };
            let file = resolve_path(file, Path::new(""));
            let text = yaml::read_text(&file).map_err(|problem| {
                problem!("`{term}`: {}", problem.message)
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

    fn term(&self, term: &str, search: &mut Search) -> Result<Vec<&str>, Problem> {
        if let Some((host, _)) = self.hosts.get_key_value(term) {
            return Ok(vec![host]);
        }
        let Some((name, first, last)) = subscript(term) else {
            return self.matching(term, search);
        };
        let hosts = self.matching(name, search)?;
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
            search.unmatched.push(problem);
            return Ok(Vec::new());
        };
        let end = last.unwrap_or(first).saturating_add(1);
        Ok(hosts.into_iter().take(end).skip(first).collect())
    }

    fn matching(&self, term: &str, search: &mut Search) -> Result<Vec<&str>, Problem> {
        let is_wild = term.contains(['~', '.', '?', '*', '[']);
        let (groups, named) = match is_wild {
            true => {
                search.pass(self.groups.len() + self.hosts.len())?;
                let matches = matcher(term)?;
                (
                    those(self.group_names(), &matches)?,
                    those(self.hosts(), &matches)?,
                )
            }
            false if self.has_group(term) => (vec![term], Vec::new()),
            false => {
                let host = self.hosts.get_key_value(term);
                (Vec::new(), Vec::from_iter(host.map(|(name, _)| &**name)))
            }
        };
        let mut hosts = IndexSet::new();
        for group in &groups {
            let family = self.reachable([*group], |group| group.children.keys());
            for group in family.values() {
                search.pass(group.hosts.len() + group.children.len())?;
                hosts.extend(group.hosts.iter().map(String::as_str));
            }
        }
        hosts.extend(named);
        if groups.is_empty() && hosts.is_empty() {
            let known = self.group_names().chain(self.hosts());
            let help = match search.unmatched.suggest(term, known) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None => "use a host's or a group's name as the inventory has it".into(),
            };
            search
                .unmatched
                .push(problem!("no host or group matches `{term}`").help(help));
        }
        Ok(hosts.into_iter().collect())
    }
}

type Matcher<'a> = Box<dyn Fn(&str) -> Result<bool, Problem> + 'a>;

fn matcher(term: &str) -> Result<Matcher<'_>, Problem> {
    let invalid = move || problem!("`{term}` is not a valid host pattern");
    if let Some(source) = term.strip_prefix('~') {
        let regex = Pattern::new(&format!("^(?:{source})"));
        let regex = regex.map_err(|_| invalid().help("a regular expression follows `~`"))?;
        let refuse = move |cause| invalid().help(cause);
        return Ok(Box::new(move |name| regex.is_match(name).map_err(refuse)));
    }
    // To `glob`, a run of stars is about folders.
    let mut letters = Vec::from_iter(term.chars());
    letters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    let glob = glob::Pattern::new(&String::from_iter(letters));
    let glob = glob.map_err(|error| invalid().help(error.msg))?;
    Ok(Box::new(move |name| Ok(glob.matches(name))))
}

fn those<'a>(
    names: impl Iterator<Item = &'a str>,
    matches: &Matcher,
) -> Result<Vec<&'a str>, Problem> {
    let kept = |name| matches(name).map(|is| is.then_some(name)).transpose();
    names.filter_map(kept).collect()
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
    let first = if first.is_empty() { "0" } else { first };
    let last = if last.is_empty() {
        usize::MAX
    } else {
        last.parse().ok()?
    };
    Some((name, first.parse().ok()?, Some(last)))
}
