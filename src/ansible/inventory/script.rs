//! Executable inventories, which print JSON when run with `--list`.

use std::path::Path;
use std::time::Duration;

use serde_json::Value;

use super::{Inventory, Layer, Variable, Vars};
use crate::base::problem::{Location, Problem};
use crate::base::program;

const LIMIT_VARIABLE: &str = "PROVISION_INVENTORY_TIMEOUT";
const USUAL_LIMIT: Duration = Duration::from_secs(120);

pub(super) fn read(file: &Path, inventory: &mut Inventory) -> Result<(), Problem> {
    let origin = Location::new(file, 0);
    let listing = run(&origin, &["--list"])?;
    let mut hosts = indexmap::IndexSet::new();
    for (name, body) in listing.iter().filter(|(name, _)| *name != "_meta") {
        hosts.extend(group(name, body, &origin, inventory)?);
        if inventory.budget.is_spent() {
            return Ok(());
        }
    }
    let known = listing.get("_meta").and_then(|meta| meta.get("hostvars"));
    for name in hosts {
        let vars = match known {
            Some(known) => {
                (known.get(name).and_then(Value::as_object).cloned()).unwrap_or_default()
            }
            None => run(&origin, &["--host", name])?,
        };
        if let Some(host) = inventory.hosts.get_mut(name) {
            host.add_vars(Layer::from_iter(variables(vars, &origin)).into());
        }
    }
    Ok(())
}

fn variables(vars: Vars, origin: &Location) -> impl Iterator<Item = (String, Variable)> {
    vars.into_iter()
        .map(|(name, value)| (name, Variable::new(value, origin)))
}

/// Adds one group, and returns its hosts.
fn group<'a>(
    name: &'a str,
    body: &'a Value,
    origin: &Location,
    inventory: &mut Inventory,
) -> Result<Vec<&'a str>, Problem> {
    let refuse = || {
        problem!(origin, "the program printed a malformed group `{name}`")
            .help(r#"a group is {"hosts": [names], "children": [names], "vars": {...}}"#)
    };
    let names = |list: Option<&'a Value>| match list {
        None => Some(Vec::new()),
        Some(list) => list.as_array()?.iter().map(Value::as_str).collect(),
    };
    let has_sections = ["hosts", "children", "vars"]
        .iter()
        .any(|key| body.get(key).is_some());
    let (hosts, vars) = match body {
        Value::Object(_) if has_sections => (names(body.get("hosts")), body.get("vars")),
        Value::Object(map) if map.is_empty() => (Some(Vec::new()), None),
        // Ansible reads any other map as the variables of a host with the group's name.
        Value::Object(_) => (Some(vec![name]), Some(body)),
        _ => (names(Some(body)), None),
    };
    let hosts = hosts.ok_or_else(refuse)?;
    inventory.add_group(name, origin);
    for host in &hosts {
        inventory.budget.list(name, host, 1, origin);
        inventory.admit(name, host, origin);
    }
    if inventory.budget.is_spent() {
        return Ok(Vec::new());
    }
    if let Some(vars) = vars {
        for (key, variable) in variables(vars.as_object().ok_or_else(refuse)?.clone(), origin) {
            inventory.set_group_var(name, &key, variable)?;
        }
    }
    for child in names(body.get("children")).ok_or_else(refuse)? {
        inventory.add_child(name, child, origin);
    }
    Ok(hosts)
}

fn run(program: &Location, args: &[&str]) -> Result<Vars, Problem> {
    let refuse = |cause: String| {
        problem!(program, "run with `{}`, {cause}", args.join(" "))
            .help("an executable inventory must print a JSON object and exit with 0")
    };
    let limit = time_limit()?;
    let output = program::output_within(program::command(&program.file).args(args), limit)
        .map_err(|error| refuse(format!("it did not start: {error}")))?
        .ok_or_else(|| {
            refuse(format!("it did not end within {} s", limit.as_secs())).help(format!(
                "if it needs longer, set {LIMIT_VARIABLE} to the seconds"
            ))
        })?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let last = errors.trim().lines().last().unwrap_or("no message");
        return Err(refuse(format!("it failed ({}): {last}", output.status)));
    }
    match serde_json::from_slice(&output.stdout) {
        Ok(Value::Object(map)) => Ok(map),
        Ok(_) => Err(refuse("it printed JSON that is not an object".into())),
        Err(error) => Err(refuse(format!("it did not print JSON: {error}"))),
    }
}

fn time_limit() -> Result<Duration, Problem> {
    let Ok(text) = std::env::var(LIMIT_VARIABLE) else {
        return Ok(USUAL_LIMIT);
    };
    let seconds = text.parse::<u32>().ok().filter(|seconds| *seconds > 0);
    (seconds.map(|seconds| Duration::from_secs(seconds.into())))
        .ok_or_else(|| problem!("{LIMIT_VARIABLE} is not a number of seconds"))
}
