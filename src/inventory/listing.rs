//! The inventory as `ansible-inventory` shows it. That includes any passwords that it holds.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{ALL, Group, Inventory, Layer, Vars, python};
use crate::problem::{Problem, closest};

/// The nested forms recurse once for each level of groups.
const DEEPEST_GROUP: usize = 200;
/// A graph repeats a group under each parent, which can double it at every level.
const MOST_GRAPH_LINES: usize = 5_000_000;

/// What to show of an inventory.
pub struct View<'a> {
    pub inventory: &'a Inventory,
    /// Shows variables where they are set, not merged into each host's.
    pub export: bool,
    pub extra_vars: &'a Vars,
    /// The hosts to list, if not all.
    pub limit: Option<HashSet<&'a str>>,
}

impl Inventory {
    /// Groups, hosts and merged variables: `--list`.
    pub fn listing(&self) -> Value {
        let view = View {
            inventory: self,
            export: false,
            extra_vars: &Vars::new(),
            limit: None,
        };
        view.listing()
    }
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

impl<'a> View<'a> {
    /// `--host`.
    pub fn host(&self, name: &str) -> Value {
        let mut vars = self.host_vars(name).into();
        python::untagged(&mut vars);
        vars
    }

    fn host_vars(&self, host: &str) -> Vars {
        if self.export {
            return merged(self.inventory.hosts.get(host).map(|host| &host.vars));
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
    pub fn listing(&self) -> Value {
        let hostvars: Vars = (self.inventory.hosts().filter(|host| self.shows(host)))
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
        listing.into()
    }

    /// `--list --yaml`, in the form of a YAML inventory.
    pub fn tree(&self) -> Result<Value, Problem> {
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
    pub fn graph(&self, name: &str, with_vars: bool) -> Result<String, Problem> {
        let mut lines = Vec::new();
        self.draw(name, self.top(name)?, 0, with_vars, &mut lines)?;
        Ok(lines.concat())
    }

    fn draw(
        &self,
        name: &str,
        group: &'a Group,
        depth: usize,
        with_vars: bool,
        lines: &mut Vec<String>,
    ) -> Result<(), Problem> {
        if lines.len() > MOST_GRAPH_LINES {
            let cause = format!("the graph has more than {MOST_GRAPH_LINES} lines");
            return Err(Problem::new(cause).help("name a group to start from, or use --list"));
        }
        lines.push(line(&format!("@{name}:"), depth));
        for (name, child) in self.children(group) {
            self.draw(name, child, depth + 1, with_vars, lines)?;
        }
        for host in group.hosts.iter().filter(|_| name != ALL) {
            lines.push(line(host, depth + 1));
            if with_vars {
                draw_vars(self.host_vars(host), depth + 2, lines)?;
            }
        }
        if with_vars {
            draw_vars(self.group_vars(name, group), depth + 1, lines)?;
        }
        Ok(())
    }

    fn top(&self, name: &str) -> Result<&'a Group, Problem> {
        let groups = &self.inventory.groups;
        if let Some(deep) = groups.values().find(|group| group.depth > DEEPEST_GROUP) {
            let cause = format!("groups are nested more than {DEEPEST_GROUP} deep");
            return Err(Problem::at(&deep.location, cause).help("--list alone can show them"));
        }
        groups.get(name).ok_or_else(|| {
            let problem = Problem::new(format!("there is no group `{name}`"));
            match closest(name, self.inventory.group_names()) {
                Some(meant) => problem.help(format!("did you mean `{meant}`?")),
                None => problem.help("--graph takes one group's name, not a pattern"),
            }
        })
    }
}

fn line(text: &str, depth: usize) -> String {
    let dashes = if depth == 0 { "" } else { "--" };
    format!("{}{dashes}{text}\n", "  |".repeat(depth))
}

fn draw_vars(mut vars: Vars, depth: usize, lines: &mut Vec<String>) -> Result<(), Problem> {
    vars.sort_keys();
    for (name, value) in &vars {
        lines.push(line(
            &format!("{{{name} = {}}}", python::text(value)?),
            depth,
        ));
    }
    Ok(())
}
