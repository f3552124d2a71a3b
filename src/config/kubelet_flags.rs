//! `kubernetes.kubelet.extra_args` and the variable `kubelet_extra_args`.

use indexmap::IndexMap;
use serde_json::Value;

use super::component::{KUBELET, flag_name};
use super::host_vars::{HostVars, text};
use super::reader::Reader;
use super::values;
use crate::base::problem::Problem;

/// Names have no leading dashes, and values are as written.
pub(crate) type Flags = IndexMap<String, String>;

fn add(flags: &mut Flags, name: &str, value: &str) -> Result<(), Problem> {
    let name = flag_name(name, &KUBELET)?;
    if value.contains(char::is_control) {
        return Err(problem!("the value of `{name}` is not one line").help("write it on one"));
    }
    if name == "authorization-mode" && value == "AlwaysAllow" {
        return Err(problem!("`{name}` cannot be {value}")
            .help("remove it: every client of a kubelet could run commands in its pods"));
    }
    match flags.insert(name.clone(), value.to_owned()) {
        Some(_) => Err(values::refuse(&name, "is given twice").help("keep one of the two")),
        None => Ok(()),
    }
}

pub(super) fn read(reader: &Reader) -> Flags {
    const PATH: &str = "kubernetes.kubelet.extra_args";
    let mut flags = Flags::new();
    for (name, at, value) in reader.entries(PATH) {
        if let Some(value) = value.as_text() {
            reader.accept(PATH, at, add(&mut flags, name, value));
        }
    }
    flags
}

/// One host's own.
pub(super) fn of_host(host: &HostVars) -> Flags {
    const NAME: &str = "kubelet_extra_args";
    let mut flags = Flags::new();
    match host.value(NAME) {
        None => {}
        Some(Value::Object(map)) => {
            for (name, value) in &map {
                let added = text(value).and_then(|value| add(&mut flags, name, &value));
                host.accept(NAME, added);
            }
        }
        Some(_) => {
            let help =
                r#"write {v: 3} in YAML, or kubelet_extra_args="{'v': 3}" on a host's line in INI"#;
            host.accept::<()>(NAME, Err(Problem::new("expected a map").help(help)));
        }
    }
    flags
}
