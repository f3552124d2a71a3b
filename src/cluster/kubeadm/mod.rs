//! Running kubeadm on a host.
//!
//! Its input travels on standard input and its environment is clean, so no token reaches a
//! command line and no proxy setting reaches a manifest.

pub(crate) mod config;
pub(crate) mod patched;
pub(crate) mod token;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::base::event::Failure;
use crate::base::json::merge;
use crate::base::shell::Script;
use crate::config::{PodPatch, RuntimeLayout, layout};
use crate::host::membership::MemberRecord;
use crate::{sh, ssh};

const JOIN_FOLDER: &str = "/run/provision/join";

/// Runs `script`, a call of `kubeadm COMMAND`, on `input`, and gives its output.
async fn run(
    host: &ssh::Host,
    command: &str,
    script: &Script,
    input: &str,
) -> Result<String, Failure> {
    let ran = host.run_with_input(&ssh::User::Root, script, input.as_bytes());
    Ok(ran.await?.checked(&format!("kubeadm {command}"))?.text())
}

/// The static pod manifests that the kubeadm at `binary` makes of its input, by component.
///
/// It runs with /etc/kubernetes hidden behind memory that only it sees, so nothing is written:
/// a plan gets the very text that apply puts in place.
pub(crate) async fn manifests(
    host: &ssh::Host,
    binary: &str,
    [mut init, cluster]: [Value; 2],
    patches: &[PodPatch],
) -> Result<BTreeMap<String, String>, Failure> {
    // Each patch is one line of the input. kubeadm applies them in the order of their names.
    let (mut input, mut saving) = (String::new(), Script::code("mkdir patches || exit"));
    for (index, patch) in patches.iter().enumerate() {
        let file = format!("patches/{}{index:04}+{}.json", patch.target, patch.kind);
        saving.push(sh!(
            r#"IFS= read -r line && printf '%s\n' "$line" >{} || exit"#,
            file
        ));
        input += &(patch.body.to_string() + "\n");
    }
    if !patches.is_empty() {
        let folder = format!("{}/patches", layout::KUBERNETES);
        merge(&mut init, &json!({"patches": {"directory": folder}}));
    }
    input += &config::documents(&[init, cluster]);
    let inside = sh!(
        "mount -n -t tmpfs provision {folder} && cd {folder} || exit
{saving}
cat >config.yaml &&
GOGC=off {binary} init phase control-plane all --config config.yaml >&2 && cd manifests && grep -H '' ./*.yaml",
        folder = layout::KUBERNETES,
        saving = saving,
        binary = binary,
    );
    let script = sh!("unshare --mount sh -c {}", inside.as_str());
    let output = run(host, "init phase control-plane", &script, &input).await?;
    let mut manifests: BTreeMap<String, String> = BTreeMap::new();
    for (file, line) in output.lines().filter_map(|line| line.split_once(".yaml:")) {
        let component = file.trim_start_matches("./").to_owned();
        manifests.entry(component).or_default().extend([line, "\n"]);
    }
    Ok(manifests)
}

/// Stores `config` in the cluster and sets up the permissions that joining nodes need.
pub(crate) async fn publish(host: &ssh::Host, config: &str) -> Result<(), Failure> {
    let script = Script::code(
        r#"set -e
mkdir -p /run/provision
config=$(mktemp /run/provision/kubeadm.XXXXXX)
trap 'said=$(cat "$config.log"); rm -f "$config" "$config.log"; echo "$said" >&3' EXIT
exec 3>&2
cat >"$config"
# Into a file, since writing to a connection that has dropped would kill kubeadm.
{
  kubeadm init phase upload-config all --config "$config"
  kubeadm init phase bootstrap-token --skip-token-print --config "$config"
} >"$config.log" 2>&1"#,
    );
    let ran = run(host, "init phase upload-config", &script, config);
    ran.await.map(drop)
}

/// Whether the host has joined, once the join of a killed run has ended.
pub(crate) async fn has_joined(host: &ssh::Host) -> Result<bool, Failure> {
    let script = sh!(
        r#"while [ "$(systemctl show --value -p ActiveState provision-join)" = activating ]; do sleep 1; done
[ -e {} ] && [ -e {} ]"#,
        layout::KUBELET_KUBECONFIG,
        layout::KUBELET_CLIENT
    );
    Ok(host.run(&ssh::User::Root, &script).await?.success())
}

/// Joins a worker. `discovery` is a kubeconfig with the cluster's CA and a token.
pub(crate) async fn join(
    runtime: RuntimeLayout,
    host: &ssh::Host,
    member: &MemberRecord,
    taints: &[Value],
    discovery: &str,
) -> Result<(), Failure> {
    let config = config::documents(&[config::join(member, runtime, taints, JOIN_FOLDER)]);
    let script = sh!(
        "folder={} config={} join={}\n{}",
        JOIN_FOLDER,
        config,
        include_str!("join.sh"),
        Script::code(include_str!("start-join.sh")),
    );
    run(host, "join", &script, discovery).await.map(drop)
}
