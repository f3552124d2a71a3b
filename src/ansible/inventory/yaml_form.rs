//! Ansible's YAML inventory format.

use super::limits::MAX_PROBLEMS;
use super::{Inventory, Layer, Variable};
use crate::base::problem::{Location, Problem, Problems, suggest};
use crate::base::yaml::Node;

const SECTIONS: [&str; 3] = ["hosts", "children", "vars"];

pub(super) fn read(root: &Node, inventory: &mut Inventory) -> Problems {
    if let Some(plugin) = root.get("plugin").filter(|node| node.as_map().is_none()) {
        return Problem::at(&plugin.location, "inventory plugins are not supported")
            .help("use an executable that prints the output of `ansible-inventory --list`")
            .into();
    }
    let problems = Problems::default();
    let mut reader = Reader {
        inventory,
        problems,
    };
    let help = "start with `all:`, then `hosts:` or `children:`";
    reader.expect_map(root, "an inventory", help);
    for (name, origin, body) in root.entries() {
        reader.group(name, origin, body);
    }
    reader.problems
}

/// A map's entries as variables.
pub(super) fn layer(map: &Node) -> Layer {
    let variable = |(name, origin, value): (&str, &Location, &Node)| {
        let mut variable = Variable::new(value.to_value(), origin);
        variable.as_written = Some(value.to_text_value()).filter(|text| *text != variable.value);
        (name.to_owned(), variable)
    };
    map.entries().map(variable).collect()
}

struct Reader<'a> {
    inventory: &'a mut Inventory,
    problems: Problems,
}

impl Reader<'_> {
    fn has_stopped(&self) -> bool {
        self.inventory.budget.is_spent() || self.problems.0.len() >= MAX_PROBLEMS
    }

    fn layer(&mut self, map: &Node) -> Layer {
        let layer = layer(map);
        self.inventory.budget.hold(&layer);
        layer
    }

    fn expect_map(&mut self, node: &Node, what: &str, help: &str) {
        if !node.is_null() && node.as_map().is_none() {
            let cause = format!("{what} must be a map, but is {}", node.describe());
            (self.problems).push(Problem::at(&node.location, cause).help(help));
        }
    }

    fn group(&mut self, name: &str, origin: &Location, body: &Node) {
        self.inventory.add_group(name, origin);
        let what = format!("group `{name}`");
        let help = "a group holds `hosts:`, `children:` and `vars:`";
        self.expect_map(body, &what, help);
        for (section, origin, value) in body.entries() {
            match section {
                _ if self.has_stopped() => return,
                "hosts" => self.hosts(name, value),
                "children" => self.children(name, value),
                "vars" => self.vars(name, value),
                // Ansible skips it with a warning, and so loses hosts or settings.
                _ => {
                    let help = suggest(section, SECTIONS).unwrap_or_else(|| {
                        "indent it under `hosts:`, `children:` or `vars:`".into()
                    });
                    let problem = problem!(origin, "unknown key `{section}` in {what}");
                    self.problems.push(problem.help(help));
                }
            }
        }
    }

    fn hosts(&mut self, group: &str, hosts: &Node) {
        if let Some(pattern) = hosts.as_text().filter(|_| !hosts.is_null()) {
            return self.host(group, pattern, Layer::new(), &hosts.location);
        }
        self.expect_map(hosts, "`hosts`", "write each host as `name:`, with no `-`");
        for (key, vars) in hosts.as_map().unwrap_or_default() {
            if self.has_stopped() {
                return;
            }
            let pattern = key.as_text().unwrap_or_default();
            if !key.to_value().is_string() {
                let cause = format!("host name `{pattern}` does not read as text in YAML");
                (self.problems).push(Problem::at(&key.location, cause).help("put it in quotes"));
                continue;
            }
            let what = format!("the variables of host `{pattern}`");
            self.expect_map(vars, &what, "write `name: {ansible_host: ADDRESS}`");
            let vars = self.layer(vars);
            self.host(group, pattern, vars, &key.location);
        }
    }

    fn host(&mut self, group: &str, pattern: &str, vars: Layer, origin: &Location) {
        (self.problems).take(self.inventory.add_hosts(group, pattern, vars, origin));
    }

    fn children(&mut self, group: &str, children: &Node) {
        if let Some(child) = children.as_text().filter(|_| !children.is_null()) {
            return self.inventory.add_child(group, child, &children.location);
        }
        let help = "write each group as `name:`, with no `-`";
        self.expect_map(children, "`children`", help);
        for (child, origin, body) in children.entries() {
            self.group(child, origin, body);
            self.inventory.add_child(group, child, origin);
        }
    }

    fn vars(&mut self, group: &str, vars: &Node) {
        self.expect_map(vars, "`vars`", "write each variable as `name: value`");
        for (name, variable) in self.layer(vars) {
            (self.problems).take(self.inventory.set_group_var(group, &name, variable));
        }
    }
}
