//! Telling the hosts that stay, and kubeadm's record, who has been removed.
//!
//! Each list is edited where it is and none is written anew from `cluster.yaml`, so a removal
//! neither carries out a pending edit nor fails because of one.

use serde_json::{Value, json};

use super::cluster_info::STORED_CONFIG;
use super::context::{self, ClusterContext, HostContext};
use super::control_plane::{self, PUBLISHED};
use super::{access, cluster_info, host};
use crate::ansible::template::to_yaml;
use crate::base::event::{Change, Failure, Outcome};
use crate::base::shell::Script;
use crate::cluster::api::text;
use crate::config::layout;
use crate::host::files::{DesiredFile, HostFiles};
use crate::host::member_lists::{self, Sources};
use crate::host::system::{firewall, firewalld, proxy, ufw};
use crate::sh;
use crate::ssh::User;

const BRIDGE: &str = "/etc/provision/pod-network.conf";
const BRIDGE_CNI: &str = "/etc/cni/net.d/10-provision.conflist";
const FORWARDING: &str = "/etc/provision/forwarding.conf";
const RENEWAL: &str = "/etc/provision/renewal.conf";
const ENDPOINTS: &str = "/etcd/external/endpoints";

/// Those of `paths` that exist, each with its mode.
async fn read(ctx: &HostContext, paths: &[&str]) -> Result<Vec<DesiredFile>, Failure> {
    let show = |path: &&str| sh!("stat -Lc %a {path} && cat {path}", path = path);
    let reads = Vec::from_iter(paths.iter().map(show));
    let outputs = ctx.member.host.probe(&User::Root, &reads).await?;
    let mut files = Vec::new();
    for (path, output) in paths.iter().zip(outputs) {
        let printed = output.text();
        if let Some((mode, text)) = printed.split_once('\n').filter(|_| output.success()) {
            let mut file = DesiredFile::public(*path, text);
            file.mode = u32::from_str_radix(mode, 8).unwrap_or(file.mode);
            files.push(file);
        }
    }
    Ok(files)
}

async fn narrow_firewall(ctx: &HostContext, nodes: &Sources) -> Result<(), Failure> {
    let (membership, setup) = (&ctx.state.membership, &ctx.member.survey.facts.setup);
    let members = Sources::new(firewall::members(membership), membership);
    if setup.ufw {
        let changes = ufw::narrowing(&setup.ufw_rules, |source| members.narrow(source));
        access::change_ufw(ctx, "close the firewall", changes).await?;
    }
    if !setup.firewalld {
        return Ok(());
    }
    let paths = firewalld::POLICIES.map(|name| format!("/etc/firewalld/policies/{name}.xml"));
    let found = read(ctx, &paths.each_ref().map(String::as_str)).await?;
    let [incoming, forwarded] = found.as_slice() else {
        return Ok(());
    };
    let rules = |policy: &DesiredFile, sources: &Sources| {
        let narrowed = sources.narrow_rules(&policy.text, "<source address=\"");
        let lines = narrowed.lines().map(str::trim);
        Vec::from_iter(
            lines
                .filter(|line| line.starts_with("<rule"))
                .map(str::to_owned),
        )
    };
    let variables = json!({
        "policies": firewalld::with_rules(&rules(incoming, &members), &rules(forwarded, nodes)),
        "priority": firewalld::priority(setup),
        "sources": null,
    });
    ctx.run_role("firewalld", variables).await
}

/// The members come last in the list, and cannot be told from the user's entries but by the file.
fn proxy_exemptions(ctx: &HostContext, found: &str) -> Option<String> {
    let settled = proxy::settled(ctx.cluster());
    let (name, value) = settled.iter().find(|(name, _)| name == "no_proxy")?;
    let (heading, _) = found.split_once(&format!("\n{name}={value},"))?;
    Some(format!("{heading}\n{}", access::proxy_exemptions(ctx)))
}

fn edited(ctx: &HostContext, nodes: &Sources, found: &[DesiredFile]) -> Vec<DesiredFile> {
    let (all, membership) = (HostFiles::from_iter(found), &ctx.state.membership);
    let [conf, cni] = [BRIDGE, BRIDGE_CNI].map(|path| all.get(path).unwrap_or_default());
    let [conf, cni] = member_lists::bridge(conf, cni, membership);
    let mut files = found.to_vec();
    for file in &mut files {
        file.text = match file.path.as_str() {
            BRIDGE => conf.clone(),
            BRIDGE_CNI => cni.clone(),
            FORWARDING => nodes.narrow_rules(&file.text, " -s "),
            RENEWAL => member_lists::renewal(&file.text, membership),
            layout::BACKUP_SETTINGS => member_lists::backup(&file.text, membership),
            _ => proxy_exemptions(ctx, &file.text).unwrap_or_else(|| file.text.clone()),
        };
    }
    files
}

/// The membership, routes, firewall, balancer and timers of one host. Nothing restarts.
pub(crate) async fn on_host(ctx: HostContext) -> Result<(), Failure> {
    let (member, membership) = (&ctx.member, &ctx.state.membership);
    if member.record.is_control_plane_or_etcd() {
        let record = [membership.file()];
        ctx.hold_files("record the cluster's members", &record)
            .await?;
    }
    let nodes = Sources::new(ctx.state.node_addresses.clone(), membership);
    // The CNI file comes before the one that tells whether it must change.
    let paths = [
        BRIDGE_CNI,
        BRIDGE,
        FORWARDING,
        RENEWAL,
        layout::BACKUP_SETTINGS,
        layout::PROXY_EXEMPTIONS,
    ];
    let found = read(&ctx, &paths).await?;
    let (files, found) = (edited(&ctx, &nodes, &found), HostFiles::from_iter(&found));
    let task = "take the removed hosts off the lists";
    (found.converge(&member.host, &ctx.step, ctx.mode(), task, &files)).await?;
    let mut laying = Script::default();
    for (conf, script) in [(FORWARDING, "forwarding"), (BRIDGE, "pod-network")] {
        if found.get(conf).is_some() && !ctx.is_plan() {
            laying.push(sh!("/usr/local/libexec/provision/{} apply || exit", script));
        }
    }
    if !laying.is_empty() {
        let differences = ctx.shell("setting up the pod network", laying).await?;
        let changes = differences.lines().map(Change::new);
        (ctx.step).task("set up the pod network", Outcome::of(changes));
    }
    if member.survey.facts.has(layout::BALANCER_MANIFEST) {
        host::run_balancer(&ctx).await?;
    }
    if firewall::is_managed(ctx.cluster(), &member.survey.facts) {
        Box::pin(narrow_firewall(&ctx, &nodes)).await?;
    }
    Ok(())
}

/// The patch that gives kubeadm's stored configuration these etcd endpoints, unless it has them.
fn kubeadm_patch(ctx: &ClusterContext, stored: &Value, endpoints: Value) -> Option<Value> {
    const FIELD: &str = "/data/ClusterConfiguration";
    let mut config: Value = serde_yaml::from_str(text(stored, FIELD)).ok()?;
    let before = std::mem::replace(config.pointer_mut(ENDPOINTS)?, endpoints.clone());
    if before == endpoints {
        return None;
    }
    let mut after = stored.clone();
    *after.pointer_mut(FIELD)? = json!(to_yaml(&config));
    // `apply` has nothing to publish afterwards, if it had nothing before.
    let restamp = || {
        let shared = control_plane::shared_config(ctx).ok()?;
        let mut earlier = shared.clone();
        *earlier.first_mut()?.pointer_mut(ENDPOINTS)? = before;
        let found = stored.pointer("/metadata/annotations")?.get(PUBLISHED)?;
        let was_current = *found == json!(control_plane::stamp_of(&earlier, stored));
        was_current.then(|| control_plane::stamp_of(&shared, &after))
    };
    let stamp = restamp();
    Some(json!({"metadata": {"annotations": {PUBLISHED: stamp}}, "data": after.get("data")}))
}

pub(crate) async fn in_kubeadm_config(ctx: ClusterContext) -> Result<(), Failure> {
    let (api, task) = (&ctx.state.api, "publish kubeadm's configuration");
    if context::plan_is_blind(&ctx, task, Vec::new()).await {
        return Ok(());
    }
    let stored = api.get(STORED_CONFIG).await?.unwrap_or_default();
    if cluster_info::recorded(&stored).is_some() {
        cluster_info::converge(&ctx, &stored).await?;
    }
    let endpoints = json!(member_lists::etcd_endpoints(&ctx.state.membership));
    let Some(patch) = kubeadm_patch(&ctx, &stored, endpoints) else {
        ctx.step.task(task, Outcome::Ok);
        return Ok(());
    };
    let change = Change::new("update etcd's endpoints in the ConfigMap kubeadm-config");
    let patching = async {
        api.merge(STORED_CONFIG, &patch).await?;
        Ok(())
    };
    ctx.change(task, vec![change], patching).await
}
