//! The kubelet's settings, which may differ from host to host.

use std::collections::HashSet;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::draft::Form::{Flag, Gates, List, Number, Same};
use super::draft::{Draft, Row, merge};
use super::variables::{entries, items};
use crate::ansible::inventory::{Inventory, Vars};
use crate::ansible::template::{text_of, to_yaml};
use crate::base::problem::Location;
use crate::config::check_kubelet_flag;

const SECTION: &str = "kubernetes.kubelet.config";
const FLAGS: &str = "kubernetes.kubelet.extra_args";
/// The keys whose entries may differ between hosts, each with the host variable for that.
pub(super) const BY_HOST: [(&str, &str); 2] =
    [(SECTION, "kubelet_config"), (FLAGS, "kubelet_extra_args")];
/// An inventory of its own, read after the user's.
pub(super) const HOST_SETTINGS: &str = "host-settings.yaml";

#[rustfmt::skip]
const FIELDS: &[Row] = &[
    ("kubelet_max_pods", "maxPods", Number),
    ("kubelet_pod_pids_limit", "podPidsLimit", Number),
    ("kubelet_status_update_frequency", "nodeStatusUpdateFrequency", Same),
    ("kubelet_fail_swap_on", "failSwapOn", Flag),
    ("kubelet_logfiles_max_nr", "containerLogMaxFiles", Number),
    ("kubelet_logfiles_max_size", "containerLogMaxSize", Same),
    ("kube_read_only_port", "readOnlyPort", Number),
    ("kube_resolv_conf", "resolvConf", Same),
    ("kubelet_feature_gates", "featureGates", Gates),
    ("tls_min_version", "tlsMinVersion", Same),
    ("tls_cipher_suites", "tlsCipherSuites", List),
    ("kubelet_event_record_qps", "eventRecordQPS", Number),
    ("kubelet_streaming_connection_idle_timeout", "streamingConnectionIdleTimeout", Same),
    ("kubelet_image_gc_high_threshold", "imageGCHighThresholdPercent", Number),
    ("kubelet_image_gc_low_threshold", "imageGCLowThresholdPercent", Number),
    ("kubelet_make_iptables_util_chains", "makeIPTablesUtilChains", Flag),
    ("kubelet_seccomp_default", "seccompDefault", Flag),
    ("kubelet_cpu_manager_policy", "cpuManagerPolicy", Same),
    ("kubelet_cpu_manager_policy_options", "cpuManagerPolicyOptions", Same),
    ("kubelet_topology_manager_policy", "topologyManagerPolicy", Same),
    ("kubelet_topology_manager_scope", "topologyManagerScope", Same),
    ("kubelet_max_parallel_image_pulls", "maxParallelImagePulls", Number),
];

/// Kubespray's default for it protects a node more than ours does.
const KEPT: &[Row] = &[(
    "kubelet_protect_kernel_defaults",
    "protectKernelDefaults",
    Flag,
)];

/// Kubespray's 60 s exceed logind's limit on Ubuntu, where the kubelet then delays no shutdown.
#[rustfmt::skip]
const SHUTDOWN: &[Row] = &[
    ("kubelet_shutdown_grace_period", "shutdownGracePeriod", Same),
    ("kubelet_shutdown_grace_period_critical_pods", "shutdownGracePeriodCriticalPods", Same),
];

/// What all nodes share goes in the cluster file, and the rest in [`HOST_SETTINGS`].
pub(super) fn translate<'a>(draft: &mut Draft<'a>, nodes: &[&'a str]) {
    let inventory = &draft.variables.inventory;
    let [control_planes, workers] = ["kube_control_plane", "kube_node"]
        .map(|group| HashSet::<&str>::from_iter(inventory.group(group)));
    let mut trees: IndexMap<&str, Value> = IndexMap::new();
    let mut places = HashSet::new();
    for &node in nodes {
        let mut local = Draft::new(draft.variables, node);
        of_host(
            &mut local,
            control_planes.contains(node),
            workers.contains(node),
        );
        trees.insert(node, std::mem::replace(&mut local.tree, json!({})));
        places.extend(local.outcomes.keys().filter_map(|(_, place)| place.clone()));
        draft.absorb(local);
    }
    // Each host's variables, for what it does not share.
    let mut configs: IndexMap<&str, Vars> = IndexMap::new();
    for (key, variable) in BY_HOST {
        let pointer = format!("/{}", key.replace('.', "/"));
        let of = |tree: &Value| {
            let map = tree.pointer(&pointer).and_then(Value::as_object);
            map.cloned().unwrap_or_default()
        };
        let all = Vec::from_iter(trees.iter().map(|(node, tree)| (*node, of(tree))));
        let mut shared = all.first().map(|(_, own)| own.clone()).unwrap_or_default();
        shared.retain(|name, value| all.iter().all(|(_, own)| own.get(name) == Some(value)));
        for (node, mut own) in all {
            own.retain(|name, _| !shared.contains_key(name));
            if !own.is_empty() {
                let variables = configs.entry(node).or_default();
                variables.insert(variable.to_owned(), own.into());
            }
        }
        if !shared.is_empty() {
            draft.set_public(&[], key, shared.into());
        }
    }
    if !configs.is_empty() {
        let head = "# Kubelet settings of some hosts, merged over those of `kubernetes.kubelet`.";
        let body = to_yaml(&overlay(inventory, &configs, &places));
        draft.files.push((HOST_SETTINGS, format!("{head}\n{body}")));
    }
}

/// What came from a group's file stays with the group, so that hosts added to it get it too.
fn overlay(
    inventory: &Inventory,
    configs: &IndexMap<&str, Vars>,
    places: &HashSet<Location>,
) -> Value {
    let has_file = |group: &str| {
        places.iter().any(|place| {
            let mut parts = place.file.iter().skip_while(|part| *part != "group_vars");
            let name = parts.nth(1).map(std::path::Path::new);
            name.is_some_and(|name| name.file_stem().is_some_and(|stem| stem == group))
        })
    };
    let (mut tree, mut done) = (json!({}), HashSet::<&str>::new());
    for group in inventory.group_names().filter(|group| has_file(group)) {
        let members = inventory.group(group);
        let Some(config) = members.first().and_then(|host| configs.get(host)) else {
            continue;
        };
        if members.iter().all(|host| configs.get(host) == Some(config)) {
            merge(&mut tree, json!({ group: {"vars": config} }));
            done.extend(members);
        }
    }
    for (&host, config) in configs.iter().filter(|(host, _)| !done.contains(*host)) {
        merge(&mut tree, json!({"all": {"hosts": { host: config }}}));
    }
    tree
}

fn of_host(draft: &mut Draft, is_control_plane: bool, is_worker: bool) {
    let key = |field: &str| format!("{SECTION}.{field}");
    draft.carry(SECTION, FIELDS);
    draft.keep(SECTION, KEPT);
    if !draft.is_on("kubelet_fail_swap_on") {
        let row = ("kubelet_swap_behavior", "memorySwap.swapBehavior", Same);
        draft.keep(SECTION, &[row]);
    }
    if draft.changed("kubelet_max_parallel_image_pulls").is_some() {
        draft.set(
            &["kubelet_max_parallel_image_pulls"],
            &key("serializeImagePulls"),
            false.into(),
        );
    }
    reserved(draft, is_control_plane);
    let name = match is_control_plane && draft.changed("eviction_hard_control_plane").is_some() {
        true => "eviction_hard_control_plane",
        false => "eviction_hard",
    };
    if let Some(limits) = draft.changed(name) {
        draft.set(&[name], &key("evictionHard"), thresholds(limits));
    }
    enforcement(draft);
    flags(draft, "kubelet_custom_flags");
    if is_worker {
        flags(draft, "kubelet_node_custom_flags");
    }
    let extras = [
        ("kubelet_config_extra_args", true),
        ("kubelet_node_config_extra_args", is_worker),
    ];
    let extras = extras.into_iter().filter(|(_, applies)| *applies);
    let extras = Vec::from_iter(extras.filter_map(|(name, _)| Some((name, draft.changed(name)?))));
    // Both periods or neither: one alone would end our own, and leave the other at zero.
    let has_period = SHUTDOWN.iter().any(|&(name, field, _)| {
        draft.written(name).is_some() || extras.iter().any(|(_, all)| all.get(field).is_some())
    });
    if has_period {
        draft.keep(SECTION, SHUTDOWN);
    }
    for (name, all) in extras {
        for (field, value) in entries(&all) {
            draft.set(&[name], &key(field), value.clone());
        }
    }
}

/// The variable `name` is a command line, or a list of its parts.
fn flags(draft: &mut Draft, name: &str) {
    let line = match draft.changed(name) {
        None => return,
        Some(Value::Array(parts)) => Vec::from_iter(parts.iter().map(text_of)).join(" "),
        Some(other) => text_of(&other),
    };
    let Some(flags) = parse_flags(&line) else {
        let note = format!("it is not a list of `--flag=value`: set `{FLAGS}` yourself");
        return draft.refuse(name, &note);
    };
    for (flag, value) in flags {
        match check_kubelet_flag(&flag) {
            Ok(()) => draft.set(&[name], &format!("{FLAGS}.{flag}"), value.into()),
            Err(problem) => {
                let help = problem.help.unwrap_or_default();
                draft.refuse(
                    name,
                    &format!("{}, and is left out: {help}", problem.message),
                );
            }
        }
    }
}

fn parse_flags(line: &str) -> Option<IndexMap<String, String>> {
    let mut words = shlex::split(line)?.into_iter().peekable();
    let mut flags: IndexMap<String, String> = IndexMap::new();
    while let Some(word) = words.next() {
        let word = word.strip_prefix("--").or(word.strip_prefix('-'))?;
        let (flag, mut value) = match word.split_once('=') {
            Some((flag, value)) => (flag, value.to_owned()),
            None => {
                let value = words.next_if(|next| !next.starts_with('-'));
                (word, value.unwrap_or_else(|| "true".to_owned()))
            }
        };
        // The pairs of a repeated flag add up, such as feature gates. Otherwise the last counts.
        if let Some(earlier) = flags.get(flag).filter(|_| value.contains('=')) {
            value = format!("{earlier},{value}");
        }
        flags.insert(flag.to_owned(), value);
    }
    Some(flags)
}

/// The variable for each resource. Older releases had amounts of their own for control planes.
fn amounts(draft: &Draft, scope: &str, is_control_plane: bool) -> [(String, String); 4] {
    ["cpu", "memory", "ephemeral_storage", "pid"].map(|resource| {
        let master = format!("{scope}_master_{resource}_reserved");
        let name = match is_control_plane && draft.is_set(&master) {
            true => master,
            false => format!("{scope}_{resource}_reserved"),
        };
        (resource.replace('_', "-"), name)
    })
}

/// Both reservations or neither: Kubespray makes both, and one alone would end our own.
fn reserved(draft: &mut Draft, is_control_plane: bool) {
    let scopes = ["kube", "system"].map(|scope| (scope, amounts(draft, scope, is_control_plane)));
    let mut is_asked = false;
    for (scope, amounts) in &scopes {
        let switch = format!("{scope}_reserved");
        if draft.is_on(&switch) {
            draft.set(&[&switch], &format!("{SECTION}.{scope}Reserved"), json!({}));
            is_asked = true;
        }
        is_asked |= amounts
            .iter()
            .any(|(_, name)| draft.written(name).is_some());
    }
    for (scope, amounts) in scopes.iter().filter(|_| is_asked) {
        for (resource, name) in amounts {
            let amount = draft.text(name);
            let names: &[&str] = if draft.is_set(name) { &[name] } else { &[] };
            let key = format!("{SECTION}.{scope}Reserved.{resource}");
            draft.set(names, &key, amount.into());
        }
    }
}

/// A map, or the text of the kubelet's flag: `memory.available<500Mi,nodefs.available<10%`.
fn thresholds(limits: Value) -> Value {
    if !limits.is_string() {
        return limits;
    }
    let limit = |item: &Value| {
        let text = text_of(item);
        let (signal, amount) = text.split_once('<').unwrap_or((&text, ""));
        (signal.to_owned(), Value::from(amount))
    };
    items(&limits).iter().map(limit).collect()
}

fn enforcement(draft: &mut Draft) {
    const NAME: &str = "kubelet_enforce_node_allocatable";
    let Some(value) = draft.changed(NAME) else {
        return;
    };
    let mut levels = items(&value);
    if levels.contains(&json!("kube-reserved")) {
        levels.retain(|level| level != "kube-reserved");
        draft.refuse(
            NAME,
            "`kube-reserved` is left out: the kubelet has no slice of its own",
        );
    }
    if levels.contains(&json!("system-reserved")) {
        let group = draft.get("system_reserved_cgroups");
        let key = format!("{SECTION}.systemReservedCgroup");
        draft.set(&[NAME, "system_reserved_cgroups"], &key, group);
    }
    draft.set(
        &[NAME],
        &format!("{SECTION}.enforceNodeAllocatable"),
        levels.into(),
    );
}
