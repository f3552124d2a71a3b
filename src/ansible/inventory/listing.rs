//! The inventory as `ansible-inventory` shows it. That includes any passwords that it holds.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::limits::{MOST_BYTES, VALUE_BYTES, size_of};
use super::{ALL, Group, Host, Inventory, Layer, Vars, python};
use crate::base::problem::{Location, Problem, suggest};

/// The nested forms recurse once for each level of groups.
const MAX_GROUP_DEPTH: usize = 200;

/// What to show of an inventory.
pub(crate) struct Listing<'a> {
    pub inventory: &'a Inventory,
    /// Shows variables where they are set, not merged into each host's.
    pub export: bool,
    pub extra_vars: &'a Vars,
    /// The hosts to list, if not all.
    pub limit: Option<HashSet<&'a str>>,
}

/// The size of what is shown, in which a variable is repeated for each host that has it, and in
/// a graph a group under each of its parents.
#[derive(Default)]
struct Output(usize);

impl Output {
    fn add(&mut self, bytes: usize, origin: &Location) -> Result<(), Problem> {
        self.0 += bytes;
        if self.0 <= MOST_BYTES {
            return Ok(());
        }
        let most = MOST_BYTES >> 20;
        let cause = format!("with this, the output is larger than the limit of {most} MiB");
        Err(Problem::at(origin, cause)
            .help("show less: --host NAME, --list with --limit, or --graph GROUP"))
    }
}

#[derive(Default)]
struct Graph<'a> {
    drawing: Drawing,
    /// With `--vars`: the lines of each group's and each host's variables.
    of_groups: HashMap<&'a str, Vec<String>>,
    of_hosts: HashMap<&'a str, Vec<String>>,
}

fn merged<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> Vars {
    let each = layers.into_iter().flatten();
    (each.map(|(name, variable)| (name.clone(), variable.value.clone()))).collect()
}

/// A group's entry, without the parts that are empty.
fn entry(hosts: Value, children: Value, vars: Vars) -> Option<Value> {
    let parts = [
        ("children", children),
        ("hosts", hosts),
        ("vars", vars.into()),
    ];
    let filled = parts
        .into_iter()
        .filter(|(_, part)| *part != json!([]) && *part != json!({}));
    let entry: Vars = filled.map(|(key, part)| (key.into(), part)).collect();
    (!entry.is_empty()).then(|| entry.into())
}

impl<'a> Listing<'a> {
    /// `--host`.
    pub(crate) fn host(&self, name: &str) -> Value {
        let mut vars = self.host_vars(name).into();
        python::untagged(&mut vars);
        vars
    }

    fn layers(&self, host: &str) -> Vec<&'a Layer> {
        let found = self.inventory.hosts.get(host).into_iter();
        match self.export {
            true => found.flat_map(Host::layers).collect(),
            false => self.inventory.layers(host),
        }
    }

    /// Refuses, before any copy is made, to show more of these hosts' variables than the limit.
    fn measure<'h>(&self, hosts: impl Iterator<Item = &'h str>) -> Result<(), Problem> {
        let extra = self.extra_vars.iter().filter(|_| !self.export);
        let extra: usize = extra.map(|(name, value)| name.len() + size_of(value)).sum();
        let (mut output, flag) = (Output::default(), Location::new("--extra-vars", 0));
        for host in hosts {
            for (name, variable) in self.layers(host).into_iter().flatten() {
                output.add(name.len() + size_of(&variable.value), &variable.location)?;
            }
            output.add(extra, &flag)?;
        }
        Ok(())
    }

    fn shown(&self) -> impl Iterator<Item = &'a str> {
        self.inventory.hosts().filter(|host| self.shows(host))
    }

    fn host_vars(&self, host: &str) -> Vars {
        if self.export {
            return merged(self.layers(host));
        }
        let mut vars = self.inventory.host_vars(host);
        if self.inventory.is_implicit_localhost(host) {
            vars.insert("ansible_connection".into(), "local".into());
        }
        vars.extend(self.extra_vars.clone());
        vars
    }

    fn group_vars(&self, name: &str, group: &Group) -> Vars {
        let shown = self.inventory.shown_folders.unwrap_or(usize::MAX);
        let files = self.inventory.group_vars.iter().take(shown);
        let files = files.filter_map(|folder| folder.get(name));
        let mut vars = merged(std::iter::once(&group.vars).chain(files));
        if group.priority != 1 {
            vars.insert("ansible_group_priority".into(), group.priority.into());
        }
        vars
    }

    fn exported(&self, name: &str, group: &Group) -> Vars {
        match self.export {
            true => self.group_vars(name, group),
            false => Vars::new(),
        }
    }

    fn shows(&self, host: &str) -> bool {
        self.limit.as_ref().is_none_or(|hosts| hosts.contains(host))
    }

    fn members(&self, name: &str, group: &'a Group) -> Vec<&'a str> {
        let hosts = group.hosts.iter().map(String::as_str);
        hosts
            .filter(|host| name != ALL && self.shows(host))
            .collect()
    }

    fn children(&self, group: &'a Group) -> Vec<(&'a str, &'a Group)> {
        let groups = &self.inventory.groups;
        let each = group.children.keys();
        (each.filter_map(|name| Some((name.as_str(), groups.get(name)?)))).collect()
    }

    /// `--list`, in the form that an executable inventory prints.
    pub(crate) fn listing(&self) -> Result<Value, Problem> {
        self.measure(self.shown())?;
        let hostvars: Vars = self
            .shown()
            .map(|host| (host, self.host_vars(host)))
            .filter(|(_, vars)| !vars.is_empty())
            .map(|(host, vars)| (host.to_owned(), vars.into()))
            .collect();
        let mut listing = Vars::new();
        for (name, group) in &self.inventory.groups {
            let children = group.children.keys().cloned().collect();
            let hosts = self.members(name, group).into();
            let entry = entry(hosts, children, self.exported(name, group));
            listing.extend(entry.map(|entry| (name.clone(), entry)));
        }
        let meta = json!({"hostvars": hostvars, "profile": "inventory_legacy"});
        listing.insert("_meta".into(), meta);
        Ok(listing.into())
    }

    /// `--list --yaml`, in the form of a YAML inventory.
    pub(crate) fn tree(&self) -> Result<Value, Problem> {
        self.measure(self.shown())?;
        let mut seen = (HashSet::new(), HashSet::new());
        let all = self.branch(ALL, self.top(ALL)?, &mut seen);
        Ok(all.map_or_else(|| json!({}), |all| json!({ ALL: all })))
    }

    /// A group or a host is spelt out only where it first appears.
    fn branch(
        &self,
        name: &str,
        group: &'a Group,
        seen: &mut (HashSet<&'a str>, HashSet<&'a str>),
    ) -> Option<Value> {
        let (mut children, mut hosts) = (Vars::new(), Vars::new());
        for (name, child) in self.children(group) {
            let body = match seen.0.insert(name) {
                true => self.branch(name, child, seen),
                false => Some(json!({})),
            };
            children.extend(body.map(|body| (name.to_owned(), body)));
        }
        for host in self.members(name, group) {
            let vars = seen.1.insert(host).then(|| self.host_vars(host));
            hosts.insert(host.into(), vars.unwrap_or_default().into());
        }
        entry(hosts.into(), children.into(), self.exported(name, group))
    }

    /// `--graph`, from the group `name` down. As in Ansible, the limit does not apply.
    pub(crate) fn graph(&self, name: &str, with_vars: bool) -> Result<String, Problem> {
        let (top, mut graph) = (self.top(name)?, Graph::default());
        if with_vars {
            let hosts = self.inventory.group(name);
            self.measure(hosts.iter().copied())?;
            for host in hosts {
                graph.of_hosts.insert(host, lines(self.host_vars(host))?);
            }
            for (name, group) in self.inventory.reachable([name], |g| g.children.keys()) {
                (graph.of_groups).insert(name, lines(self.group_vars(name, group))?);
            }
        }
        self.draw(name, top, 0, &mut graph)?;
        Ok(graph.drawing.text)
    }

    fn draw(
        &self,
        name: &str,
        group: &'a Group,
        depth: usize,
        graph: &mut Graph,
    ) -> Result<(), Problem> {
        let origin = &group.location;
        graph.drawing.line(&format!("@{name}:"), depth, origin)?;
        for (name, child) in self.children(group) {
            self.draw(name, child, depth + 1, graph)?;
        }
        for host in group.hosts.iter().filter(|_| name != ALL) {
            graph.drawing.line(host, depth + 1, origin)?;
            for line in graph.of_hosts.get(host.as_str()).into_iter().flatten() {
                graph.drawing.line(line, depth + 2, origin)?;
            }
        }
        for line in graph.of_groups.get(name).into_iter().flatten() {
            graph.drawing.line(line, depth + 1, origin)?;
        }
        Ok(())
    }

    fn top(&self, name: &str) -> Result<&'a Group, Problem> {
        let groups = &self.inventory.groups;
        if let Some(deep) = groups.values().find(|group| group.depth > MAX_GROUP_DEPTH) {
            let cause = format!("groups are nested more than {MAX_GROUP_DEPTH} deep");
            return Err(Problem::at(&deep.location, cause).help("--list alone can show them"));
        }
        groups.get(name).ok_or_else(|| {
            let help = suggest(name, self.inventory.group_names())
                .unwrap_or_else(|| "--graph takes one group's name, not a pattern".into());
            problem!("there is no group `{name}`").help(help)
        })
    }
}

#[derive(Default)]
struct Drawing {
    text: String,
    output: Output,
}

impl Drawing {
    fn line(&mut self, text: &str, depth: usize, origin: &Location) -> Result<(), Problem> {
        let (indent, dashes) = ("  |".repeat(depth), if depth == 0 { "" } else { "--" });
        (self.output).add(VALUE_BYTES + indent.len() + text.len(), origin)?;
        self.text.extend([&indent, dashes, text, "\n"]);
        Ok(())
    }
}

fn lines(mut vars: Vars) -> Result<Vec<String>, Problem> {
    vars.sort_keys();
    let line = |(name, value)| Ok(format!("{{{name} = {}}}", python::text(value)?));
    vars.iter().map(line).collect()
}
