//! Executable inventories, which print JSON when run with `--list`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs::File, io::Read};

use serde_json::Value;

use super::{Inventory, Variable, Vars};
use crate::problem::{Location, Problem};

/// Some file systems mark every file executable, so the content has to agree.
pub(super) fn is_program(file: &Path) -> bool {
    let executable =
        |meta: std::fs::Metadata| meta.is_file() && meta.permissions().mode() & 0o111 != 0;
    let mut start = [0; 4];
    file.metadata().is_ok_and(executable)
        && File::open(file).is_ok_and(|mut open| open.read_exact(&mut start).is_ok())
        && matches!(
            start,
            // A script, or an ELF or Mach-O binary.
            [b'#', b'!', ..]
                | [0x7f, b'E', b'L', b'F']
                | [0xcf, 0xfa, 0xed, 0xfe]
                | [0xca, 0xfe, 0xba, 0xbe]
        )
}

pub(super) fn read(file: &Path, inventory: &mut Inventory) -> Result<(), Problem> {
    let here = Location::new(file, 0);
    let listing = run(&here, &["--list"])?;
    let mut hosts = indexmap::IndexSet::new();
    for (name, body) in listing.iter().filter(|(name, _)| *name != "_meta") {
        hosts.extend(group(name, body, &here, inventory)?);
    }
    let known = listing.get("_meta").and_then(|meta| meta.get("hostvars"));
    for name in hosts {
        let vars = match known {
            Some(known) => {
                (known.get(name).and_then(Value::as_object).cloned()).unwrap_or_default()
            }
            None => run(&here, &["--host", name])?,
        };
        if let Some(host) = inventory.hosts.get_mut(name) {
            host.vars.extend(variables(vars, &here));
        }
    }
    Ok(())
}

fn variables(vars: Vars, here: &Location) -> impl Iterator<Item = (String, Variable)> {
    vars.into_iter()
        .map(|(name, value)| (name, Variable::new(value, here)))
}

/// Adds one group, and returns its hosts.
fn group<'a>(
    name: &'a str,
    body: &'a Value,
    here: &Location,
    inventory: &mut Inventory,
) -> Result<Vec<&'a str>, Problem> {
    let refuse = || {
        Problem::at(
            here,
            format!("the program printed a malformed group `{name}`"),
        )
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
    inventory.add_group(name, here);
    for host in &hosts {
        inventory.add_host(name, host, here);
    }
    if let Some(vars) = vars {
        for (key, variable) in variables(vars.as_object().ok_or_else(refuse)?.clone(), here) {
            inventory.set_group_var(name, &key, variable)?;
        }
    }
    for child in names(body.get("children")).ok_or_else(refuse)? {
        inventory.add_child(name, child, here);
    }
    Ok(hosts)
}

fn run(program: &Location, args: &[&str]) -> Result<Vars, Problem> {
    let refuse = |cause: String| {
        Problem::at(program, format!("run with `{}`, {cause}", args.join(" ")))
            .help("an executable inventory must print a JSON object and exit with 0")
    };
    // The `./` keeps a bare file name from being looked up in PATH.
    let output = Command::new(Path::new(".").join(&program.file))
        .args(args)
        .stdin(Stdio::null())
        .output()
        .map_err(|error| refuse(format!("it did not start: {error}")))?;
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
