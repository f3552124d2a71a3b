//! The `roles` list: the user's own roles, and where and when each runs.

use super::reader::Reader;
use super::{Machine, values};
use crate::ansible::inventory::{Inventory, Vars};
use crate::base::problem::{Location, Problem};

/// A role is one step of the graph on each of its hosts.
const MAX_STEPS: usize = 200_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct UserRole {
    pub role: String,
    /// Inventory names, sorted.
    pub hosts: Vec<String>,
    /// Names of built-in steps or other roles. They are checked when the graph is built.
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub vars: Vars,
    /// `become`.
    pub escalate: bool,
    /// `become` is written, and so beats `-b`.
    pub sets_become: bool,
    pub tags: Vec<String>,
    pub location: Location,
}

pub(super) fn read_all(
    reader: &Reader,
    inventory: Option<&Inventory>,
    machines: &[Machine],
) -> Vec<UserRole> {
    let mut steps = 0;
    let read = |entry: Reader| {
        let hosts = (steps <= MAX_STEPS).then(|| hosts(&entry, inventory, machines))?;
        steps += hosts.len();
        if steps > MAX_STEPS {
            let cause = format!("the roles have more than the limit of {MAX_STEPS} hosts in all");
            let problem = Problem::at(&entry.location("roles"), cause);
            (entry.findings).error(problem.help("have one role include the others"));
        }
        Some(UserRole {
            hosts,
            before: entry.values("roles.before", values::line),
            after: entry.values("roles.after", values::line),
            vars: entry.variables("roles.vars"),
            escalate: entry.flag("roles.become"),
            sets_become: entry.node("roles.become").is_some(),
            tags: entry.values("roles.tags", values::line),
            location: entry.location("roles"),
            role: entry.value("roles.role", role_name)?,
        })
    };
    reader.each("roles").filter_map(read).collect()
}

fn role_name(text: &str) -> Result<String, Problem> {
    let fits = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    let is_name = text.chars().all(fits) && !text.is_empty() && !text.starts_with('.');
    let help = "name a folder in ./roles, without a path";
    values::text_if(is_name, text, "is not a role's name", help)
}

fn hosts(entry: &Reader, inventory: Option<&Inventory>, machines: &[Machine]) -> Vec<String> {
    const PATH: &str = "roles.hosts";
    let mut hosts: Vec<&str> = match (entry.node(PATH), inventory) {
        (Some(node), Some(inventory)) if node.as_map().is_none() => {
            let pattern = entry.values(PATH, |text| Ok(text.to_owned())).join(",");
            let selected = entry.accept(PATH, &entry.location(PATH), inventory.select(&pattern));
            if selected.as_ref().is_some_and(Vec::is_empty) {
                let problem = problem!(&entry.location(PATH), "`{pattern}` selects no host");
                entry
                    .findings
                    .warn(problem.help("the role will not run until it does"));
            }
            selected.unwrap_or_default()
        }
        _ => machines
            .iter()
            .map(|machine| machine.inventory_name.as_str())
            .collect(),
    };
    hosts.sort_unstable();
    hosts.into_iter().map(String::from).collect()
}
