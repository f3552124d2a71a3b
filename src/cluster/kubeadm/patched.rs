//! What a user's patches may do to a static pod. They are judged by kubeadm's result, so that no
//! spelling of a patch gets past.

use serde_json::Value;

use crate::base::problem::Problem;
use crate::cluster::api::{items, text};
use crate::config::{PodPatch, check_pod_flag, layout};

const CONTAINER: &str = "/spec/containers/0";
const FIXED: [&str; 8] = [
    "/apiVersion",
    "/kind",
    "/metadata/name",
    "/metadata/namespace",
    "/spec/hostNetwork",
    "/spec/containers/0/name",
    "/spec/containers/0/image",
    "/spec/containers/0/command/0",
];
/// The beginnings of the flags that other keys, and the guard against weakening, must know of.
const GUARDED: [&str; 9] = [
    "admission-control",
    "anonymous-auth",
    "audit-",
    "authentication-config",
    "authorization-",
    "disable-admission-plugins",
    "encryption-provider-config",
    "kubelet-certificate-authority",
    "oidc-",
];

fn of_container<'a>(pod: &'a Value, list: &str) -> &'a [Value] {
    items(pod, &format!("{CONTAINER}/{list}"))
}

/// The words after the binary's name.
fn arguments(pod: &Value) -> Vec<&str> {
    let words = of_container(pod, "command").iter().skip(1);
    let words = words.chain(of_container(pod, "args"));
    words.filter_map(Value::as_str).collect()
}

fn flag(word: &str) -> (String, &str) {
    let (name, value) = word.split_once('=').unwrap_or((word, ""));
    (name.trim_start_matches('-').replace('_', "-"), value)
}

fn check_flags(target: &str, plain: &Value, patched: &Value) -> Result<(), Problem> {
    let refuse = |name: &str| {
        problem!("the flag `{name}` cannot be patched")
            .help("set it in the component's `extra_args`, where it is checked")
    };
    let (ours, all) = (arguments(plain), arguments(patched));
    if let Some(lost) = ours.iter().find(|word| !all.contains(word)) {
        return Err(refuse(&flag(lost).0));
    }
    for word in all.iter().filter(|word| !ours.contains(word)) {
        let (name, value) = flag(word);
        if !word.starts_with('-') || name.is_empty() {
            return Err(Problem::new("an argument is no flag").help("write --name=value"));
        }
        if GUARDED.iter().any(|start| name.starts_with(start))
            || ours.iter().any(|our| flag(our).0 == name)
        {
            return Err(refuse(&name));
        }
        check_pod_flag(target, &name, value)?;
    }
    Ok(())
}

/// Refuses a change of what provision or kubeadm must own.
pub(crate) fn check(target: &str, plain: &Value, patched: &Value) -> Result<(), Problem> {
    let owned = |what: &str| {
        problem!("`{what}` is set by provision")
            .help("leave it as it is; add a container of yours last, with a JSON patch")
    };
    if let Some(path) = (FIXED.iter()).find(|path| plain.pointer(path) != patched.pointer(path)) {
        return Err(owned(&path.trim_start_matches('/').replace('/', ".")));
    }
    check_flags(target, plain, patched)?;
    let (env, mounts) = (
        format!("{CONTAINER}/env"),
        format!("{CONTAINER}/volumeMounts"),
    );
    for list in [env.as_str(), mounts.as_str(), "/spec/volumes"] {
        let (ours, all) = (items(plain, list), items(patched, list));
        if let Some(lost) = ours.iter().find(|item| !all.contains(item)) {
            let field = list.rsplit('/').next().unwrap_or(list);
            return Err(owned(&format!("{field}.{}", text(lost, "/name"))));
        }
    }
    let ours = items(plain, &mounts);
    for mount in (items(patched, &mounts).iter()).filter(|mount| !ours.contains(mount)) {
        let path = std::path::Path::new(text(mount, "/mountPath"));
        let folders = [layout::PKI, layout::API_SERVER_FILES, layout::AUDIT_LOGS];
        if let Some(folder) = folders.iter().find(|folder| path.starts_with(folder)) {
            return Err(
                problem!("a mount would hide files in {folder}").help("choose another path")
            );
        }
    }
    Ok(())
}

/// The first field that `wanted` sets and `found` lacks. kubeadm leaves out empty values.
fn lacking(wanted: &Value, found: &Value) -> Option<String> {
    match wanted {
        Value::Object(fields) if fields.contains_key("$patch") => None,
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            let is_empty = match value {
                Value::Array(items) => items.is_empty(),
                Value::Object(map) => map.is_empty() || map.contains_key("$patch"),
                other => other.is_null() || *other == false || *other == 0 || *other == "",
            };
            match found.get(name) {
                _ if is_empty || name.starts_with('$') => None,
                Some(inner) => lacking(value, inner).map(|rest| format!("{name}.{rest}")),
                None => Some(name.clone()),
            }
        }),
        Value::Array(wanted) => wanted.iter().find_map(|item| {
            let others = found.as_array()?.iter();
            let gaps: Option<Vec<String>> = others.map(|other| lacking(item, other)).collect();
            gaps?.into_iter().next()
        }),
        _ => None,
    }
}

/// A field of `patch` that is not in the manifest. kubeadm drops unknown ones without a word.
pub(crate) fn dropped(patch: &PodPatch, patched: &Value) -> Option<String> {
    let Some(operations) = patch.body.as_array() else {
        return lacking(&patch.body, patched);
    };
    operations.iter().find_map(|operation| {
        let (parent, name) = text(operation, "/path").rsplit_once('/')?;
        let found = patched.pointer(parent).filter(|found| found.is_object())?;
        let name = name.replace("~1", "/").replace("~0", "~");
        let value = operation.get("value")?.clone();
        lacking(&Value::from_iter([(name, value)]), found)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::base::problem::Location;

    fn pod() -> Value {
        json!({"metadata": {"name": "kube-apiserver"}, "spec": {
            "volumes": [{"name": "k8s-certs"}],
            "containers": [{
                "name": "kube-apiserver", "image": "a", "command": ["kube-apiserver", "--profiling=false"],
                "env": [{"name": "PROVISION_POD"}], "volumeMounts": [],
            }],
        }})
    }

    #[test]
    fn a_patch_may_add_but_not_take_what_is_ours() {
        #[rustfmt::skip]
        let table = [
            ("resources", json!({"limits": {"cpu": "1"}}), ""),
            ("command/-", json!("--v=2"), ""),
            ("env/0", json!({"name": "A"}), ""),
            ("image", json!("b"), "spec.containers.0.image"),
            ("env", json!([]), "env.PROVISION_POD"),
            ("command", json!(["kube-apiserver"]), "`profiling`"),
            ("args", json!(["--profiling=true"]), "`profiling`"),
            ("command/-", json!("--anonymous_auth"), "`anonymous-auth`"),
            ("command/-", json!("--secure-port=1"), "set by provision"),
            ("command/1", json!("--"), "no flag"),
            ("volumeMounts/-", json!({"mountPath": layout::AUDIT_POLICY}), "would hide"),
        ];
        for (path, value, words) in table {
            let add = json!([{"op": "add", "path": format!("{CONTAINER}/{path}"), "value": value}]);
            let (mut patched, add) = (pod(), serde_json::from_value::<json_patch::Patch>(add));
            json_patch::patch(&mut patched, &add.unwrap().0).unwrap();
            let refusal = check("kube-apiserver", &pod(), &patched).err();
            let said = refusal.map(|problem| problem.message).unwrap_or_default();
            assert_eq!(said.is_empty(), words.is_empty(), "{path}: {said}");
            assert!(said.contains(words), "{path}: {said}");
        }
    }

    #[test]
    fn a_field_that_kubeadm_drops_is_named() {
        #[rustfmt::skip]
        let table = [
            (json!({"spec": {"containers": [{"name": "a", "image": "a"}], "hostPID": false}}), None),
            (json!({"spec": {"containers": [{"name": "a", "resorces": {"a": 1}}]}}), Some("spec.containers.resorces")),
            (json!([{"op": "add", "path": "/spec/priorty", "value": 1}]), Some("priorty")),
            (json!([{"op": "remove", "path": "/spec/priority"}]), None),
        ];
        for (body, expected) in table {
            let patch = PodPatch {
                target: "kube-apiserver",
                kind: "strategic",
                body,
                location: Location::new("a", 1),
            };
            assert_eq!(dropped(&patch, &pod()).as_deref(), expected);
        }
    }
}
