//! The changes that every inventory format makes, and settling the group tree afterwards.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::limits::{MAX_HOSTS, too_many_hosts};
use super::{ALL, Group, Host, Inventory, Layer, UNGROUPED, Variable, host_range};
use crate::base::problem::{Location, Problem};

impl Inventory {
    pub(super) fn add_group(&mut self, name: &str, origin: &Location) -> &mut Group {
        self.budget.name_group(name, origin);
        self.groups.entry(name.into()).or_insert_with(|| Group {
            location: origin.clone(),
            hosts: IndexSet::new(),
            children: IndexMap::new(),
            parents: IndexSet::new(),
            vars: Layer::new(),
            priority: 1,
            depth: 0,
        })
    }

    pub(super) fn add_child(&mut self, parent: &str, child: &str, origin: &Location) {
        let children = &mut self.add_group(parent, origin).children;
        children
            .entry(child.into())
            .or_insert_with(|| origin.clone());
        self.add_group(child, origin).parents.insert(parent.into());
    }

    pub(super) fn add_host(&mut self, group: &str, name: &str, origin: &Location) -> &mut Host {
        self.add_group(group, origin).hosts.insert(name.into());
        let host = self.hosts.entry(name.into()).or_insert_with(|| Host {
            location: origin.clone(),
            groups: IndexSet::new(),
            vars: Vec::new(),
        });
        host.groups.insert(group.into());
        host
    }

    /// Adds a host that is already charged to the budget, unless it exceeds [`MAX_HOSTS`].
    pub(super) fn admit(
        &mut self,
        group: &str,
        name: &str,
        origin: &Location,
    ) -> Option<&mut Host> {
        if self.hosts.len() >= MAX_HOSTS && !self.has_host(name) {
            self.budget.refuse(too_many_hosts(origin));
        }
        (!self.budget.is_spent()).then(|| self.add_host(group, name, origin))
    }

    /// Adds the hosts that `pattern` names, such as `node[1:3]:2222`.
    pub(super) fn add_hosts(
        &mut self,
        group: &str,
        pattern: &str,
        vars: Layer,
        origin: &Location,
    ) -> Result<(), Problem> {
        let hosts = host_range::parse(pattern, origin)?;
        match hosts.count {
            0..=MAX_HOSTS => self.budget.list(group, pattern, hosts.count, origin),
            _ => self.budget.refuse(too_many_hosts(origin)),
        }
        let port = |port: u16| [("ansible_port".into(), Variable::new(port.into(), origin))];
        let (port, vars) = (hosts.port.map(port), Arc::new(vars));
        for name in hosts.names() {
            // As in Ansible, the port counts only where the host first appears.
            let port = port.as_ref().filter(|_| !self.has_host(&name));
            let Some(host) = self.admit(group, &name, origin) else {
                break;
            };
            if let Some(port) = port {
                host.add_vars(Layer::from(port.clone()).into());
            }
            host.add_vars(vars.clone());
        }
        Ok(())
    }

    pub(super) fn set_group_var(
        &mut self,
        group: &str,
        name: &str,
        variable: Variable,
    ) -> Result<(), Problem> {
        let group = self.add_group(group, &variable.location);
        if name != "ansible_group_priority" {
            group.vars.insert(name.into(), variable);
            return Ok(());
        }
        let priority = match &variable.value {
            Value::String(text) => text.trim().parse().ok(),
            other => other.as_i64(),
        };
        group.priority = priority.ok_or_else(|| {
            problem!(&variable.location, "`{name}` is not a whole number")
                .help("the default is 1, and a higher number wins")
        })?;
        Ok(())
    }

    /// Puts a host, new or not, in `groups` during a run. True if that changed anything.
    pub(crate) fn add_to_groups(
        &mut self,
        name: &str,
        groups: &[String],
        parents: &[String],
        vars: &super::Vars,
        origin: &Location,
    ) -> Result<bool, Problem> {
        let view = |all: &Self| {
            (
                all.has_host(name),
                all.groups_of(name).join(" "),
                all.host_vars(name),
            )
        };
        let before = view(self);
        let variable =
            |(key, value): (&String, &Value)| (key.clone(), Variable::new(value.clone(), origin));
        self.add_host(ALL, name, origin)
            .add_vars(Layer::from_iter(vars.iter().map(variable)).into());
        for group in groups {
            self.add_host(group, name, origin);
            parents
                .iter()
                .for_each(|parent| self.add_child(parent, group, origin));
        }
        self.settle()?;
        Ok(view(self) != before)
    }

    /// Puts every group under `all`, fills `ungrouped`, and measures depths.
    pub(super) fn settle(&mut self) -> Result<(), Problem> {
        let orphans: Vec<(String, Location)> = (self.groups.iter())
            .filter(|(name, group)| *name != ALL && group.parents.is_empty())
            .map(|(name, group)| (name.clone(), group.location.clone()))
            .collect();
        for (name, location) in orphans {
            self.add_child(ALL, &name, &location);
        }
        let mut loose = IndexSet::new();
        for (name, host) in &mut self.hosts {
            if host.groups.iter().all(|g| g == ALL || g == UNGROUPED) {
                host.groups.insert(UNGROUPED.into());
                loose.insert(name.clone());
            } else {
                host.groups.shift_remove(UNGROUPED);
            }
        }
        if let Some(ungrouped) = self.groups.get_mut(UNGROUPED) {
            ungrouped.hosts.retain(|name| loose.contains(name));
            ungrouped.hosts.extend(loose);
        }
        self.measure_depths()
    }

    fn measure_depths(&mut self) -> Result<(), Problem> {
        let mut waiting: HashMap<String, usize> = (self.groups.iter())
            .map(|(name, group)| (name.clone(), group.parents.len()))
            .collect();
        let mut ready = Vec::from_iter((waiting.get(ALL) == Some(&0)).then(|| ALL.to_owned()));
        while let Some(name) = ready.pop() {
            waiting.remove(&name);
            let Some(group) = self.groups.get(&name) else {
                continue;
            };
            let depth = group.depth + 1;
            for child in Vec::from_iter(group.children.keys().cloned()) {
                if let Some(group) = self.groups.get_mut(&child) {
                    group.depth = group.depth.max(depth);
                }
                if let Some(parents_left) = waiting.get_mut(&child) {
                    *parents_left -= 1;
                    if *parents_left == 0 {
                        ready.push(child);
                    }
                }
            }
        }
        self.find_loop(&waiting).map_or(Ok(()), Err)
    }

    /// Each group left without a depth has such a parent, so following parents finds the cycle.
    fn find_loop(&self, stuck: &HashMap<String, usize>) -> Option<Problem> {
        let mut child = self.groups.keys().find(|name| stuck.contains_key(*name))?;
        let mut seen = HashSet::from([child]);
        loop {
            let mut parents = self.groups.get(child)?.parents.iter();
            let parent = parents.find(|name| stuck.contains_key(*name))?;
            if !seen.insert(parent) {
                let origin = self.groups.get(parent)?.children.get(child)?;
                let cause = format!("group `{parent}` contains itself through its child `{child}`");
                return Some(
                    Problem::at(origin, cause).help("remove one of the `children` entries"),
                );
            }
            child = parent;
        }
    }
}
