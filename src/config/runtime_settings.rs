//! `runtime.handlers`, `runtime.config` and `runtime.data_dir`.

use serde_json::{Map, Value};

use super::reader::{Findings, Reader, place};
use super::{Machine, OciRuntime, Runtime, data_dir, values};
use crate::ansible::inventory::Inventory;
use crate::base::problem::{Location, Problem};
use crate::base::yaml::{Node, reader::Reader as Fields};

const HANDLERS: &str = "runtime.handlers";
const CONFIG: &str = "runtime.config";
const RUNC_SHIM: &str = "io.containerd.runc.v2";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RuntimeSettings {
    pub handlers: Vec<RuntimeHandler>,
    pub config: Map<String, Value>,
    /// `None` for the usual one.
    pub data_dir: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RuntimeHandler {
    /// Also that of its RuntimeClass.
    pub name: String,
    pub binary: Option<String>,
    /// `type`, unless that is runc's shim.
    pub shim: Option<String>,
    pub options: Map<String, Value>,
    /// What marks its nodes, if it is not on all.
    pub label: Option<String>,
}

impl RuntimeHandler {
    pub(crate) fn is_on(&self, machine: &Machine) -> bool {
        (self.label.as_ref()).is_none_or(|label| machine.labels.contains_key(label))
    }
}

type Owned = (&'static str, &'static str);

const DATA: &str = "set `runtime.data_dir` instead";
const FIXED: &str = "remove it: the kubelet and provision rely on its value";
const PAUSE: &str = "remove it: the release names the pause image";
const REGISTRIES: &str = "set `runtime.registries` instead";

/// Levels are joined by `/`, since plugins have dots in their names. `*` is any name.
const OF_CONTAINERD: &[Owned] = &[
    ("version", FIXED),
    ("root", DATA),
    ("state", FIXED),
    ("imports", "put your files in the drop-in folder instead"),
    ("grpc/address", FIXED),
    ("plugins/*/sandbox_image", PAUSE),
    ("plugins/*/pinned_images/sandbox", PAUSE),
    ("plugins/*/cni/bin_dir", FIXED),
    ("plugins/*/cni/bin_dirs", FIXED),
    ("plugins/*/cni/conf_dir", FIXED),
    ("plugins/*/registry/config_path", REGISTRIES),
    ("plugins/*/registry/mirrors", REGISTRIES),
    ("plugins/*/containerd/runtimes/runc/runtime_type", FIXED),
    (
        "plugins/*/containerd/runtimes/runc/options/BinaryName",
        FIXED,
    ),
    (
        "plugins/*/containerd/runtimes/runc/options/SystemdCgroup",
        FIXED,
    ),
];
const OF_CRI_O: &[Owned] = &[
    ("crio/root", DATA),
    ("crio/runroot", FIXED),
    ("crio/storage_driver", FIXED),
    ("crio/version_file_persist", FIXED),
    ("crio/api/listen", FIXED),
    ("crio/image/pause_image", PAUSE),
    ("crio/image/pinned_images", FIXED),
    ("crio/image/global_auth_file", REGISTRIES),
    ("crio/runtime/cgroup_manager", FIXED),
    ("crio/runtime/runtimes", "set `runtime.handlers` instead"),
    ("crio/network/network_dir", FIXED),
    ("crio/network/plugin_dirs", FIXED),
];

/// Finds what would be merged over `path`, or would replace a table on the way to it.
fn refuse_owned(map: &Node, shown: &str, (path, help): Owned, findings: &Findings) {
    let (first, rest) = path.split_once('/').unwrap_or((path, ""));
    let entries = map.entries();
    for (name, at, value) in entries.filter(|(name, ..)| first == "*" || *name == first) {
        let shown = format!("{shown}.{}", name.escape_debug());
        if rest.is_empty() {
            findings.error(problem!(at, "`{shown}` is set by provision").help(help));
        } else if value.as_map().is_none() {
            let problem = problem!(at, "{shown}: expected a map, found {}", value.describe());
            findings.error(problem.help("give it keys, or remove it"));
        } else {
            refuse_owned(value, &shown, (rest, help), findings);
        }
    }
}

/// Labels the nodes that `pattern` selects.
fn select(
    pattern: &str,
    label: &str,
    inventory: &Inventory,
    machines: &mut [Machine],
) -> Result<usize, Problem> {
    let selected = std::collections::HashSet::<&str>::from_iter(inventory.select(pattern)?);
    let mut count = 0;
    for machine in machines {
        if machine.is_node() && selected.contains(machine.inventory_name.as_str()) {
            machine.labels.insert(label.to_owned(), "true".to_owned());
            count += 1;
        }
    }
    Ok(count)
}

/// The handler, and its pattern of hosts.
fn handler(
    (name, at, node): (&str, &Location, &Node),
    (runtime, oci): (Runtime, OciRuntime),
    findings: &Findings,
) -> Option<(RuntimeHandler, Option<String>)> {
    let ours = match runtime {
        Runtime::Containerd => OciRuntime::Runc.name(),
        Runtime::CriO => oci.name(),
    };
    let named = match name == ours {
        true => Err(values::refuse(name, "is set by provision").help("choose another name")),
        false => values::text_if(
            values::is_dns_label(name),
            name,
            "is not a handler's name",
            "use at most 63 lower-case letters, digits and `-`",
        ),
    };
    let name = findings.take(named.map_err(|problem| place(problem, HANDLERS, at)))?;
    let (what, known) = (
        format!("{HANDLERS}.{name}"),
        ["binary", "type", "options", "hosts"],
    );
    let fields = Fields::of(node, &what, &known, findings)?;
    let binary = fields.optional("binary", "an absolute path on the nodes", |node| {
        values::absolute(&values::line(node.as_text()?).ok()?)
    });
    let expected = "the name of a shim, such as io.containerd.runsc.v1";
    let shim = fields.optional("type", expected, |node| {
        (node.as_text()).filter(|text| values::is_word(text, ".-_") && text.contains('.'))
    });
    let options = fields.optional("options", "a map", |node| {
        node.to_value().as_object().cloned()
    });
    let pattern = fields.optional("hosts", "a host pattern", |node| {
        let items = node.as_seq().unwrap_or(std::slice::from_ref(node));
        let texts = items
            .iter()
            .map(|item| item.as_text().filter(|_| !item.is_null()));
        Some(texts.collect::<Option<Vec<_>>>()?.join(","))
    });
    if runtime == Runtime::CriO && node.get("binary").is_none() {
        let problem = problem!(at, "{what}: CRI-O needs `binary`");
        findings.error(problem.help("give the path of the OCI runtime, or of the shim"));
    }
    let handler = RuntimeHandler {
        binary,
        shim: shim.filter(|shim| *shim != RUNC_SHIM).map(str::to_owned),
        options: options.unwrap_or_default(),
        label: pattern
            .is_some()
            .then(|| format!("runtime.provision/{name}")),
        name,
    };
    Some((handler, pattern))
}

pub(super) fn read(
    reader: &Reader,
    (runtime, oci): (Runtime, OciRuntime),
    inventory: Option<&Inventory>,
    machines: &mut [Machine],
) -> RuntimeSettings {
    let (findings, mut handlers) = (reader.findings, Vec::new());
    for (name, at, node) in reader.entries(HANDLERS) {
        let Some((handler, pattern)) = handler((name, at, node), (runtime, oci), findings) else {
            continue;
        };
        if let (Some(pattern), Some(label), Some(inventory)) = (pattern, &handler.label, inventory)
        {
            let count = select(&pattern, label, inventory, machines);
            if reader.accept(&format!("{HANDLERS}.{name}.hosts"), at, count) == Some(0) {
                let problem = problem!(at, "`{pattern}` selects no node");
                findings.warn(problem.help("pods of this RuntimeClass stay Pending until it does"));
            }
        }
        handlers.push(handler);
    }
    if let Some(config) = reader.node(CONFIG) {
        let owned = match runtime {
            Runtime::Containerd => OF_CONTAINERD,
            Runtime::CriO => OF_CRI_O,
        };
        for key in owned {
            refuse_owned(config, CONFIG, *key, findings);
        }
        for (name, at, _) in config.entries() {
            if (name == "crio") != (runtime == Runtime::CriO) {
                let cause = format!("is not a setting of {}", runtime.name());
                let problem =
                    values::refuse(name, &cause).help("CRI-O's, and only those, go below `crio`");
                findings.error(place(problem, CONFIG, at));
            }
        }
    }
    let usual = runtime.usual_layout().data();
    RuntimeSettings {
        handlers,
        config: reader.variables(CONFIG),
        data_dir: data_dir::read(reader, "runtime.data_dir", usual, &[]),
    }
}
