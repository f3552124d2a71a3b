//! Clearing a node of what kube-proxy's last mode left.

use futures::TryFutureExt;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::context::HostContext;
use crate::artifacts::with_ctr;
use crate::base::event::{Change, Failure};
use crate::base::{hash, wait};
use crate::cluster::api;
use crate::cluster::network::proxy;
use crate::cluster::objects::{Meta, PodExt};
use crate::cluster::rollout::PODS;
use crate::config::{ProxyMode, Runtime, layout};
use crate::host::files::DesiredFile;
use crate::host::survey::Survey;
use crate::sh;

const CONTAINER: &str = "provision-proxy-cleanup";

/// Comes after the rollout. The record is written last, so a killed run clears the node again.
pub(crate) async fn settle(ctx: HostContext) -> Result<(), Failure> {
    let recorded = |survey: &Survey| proxy::recorded(survey.facts.proxy_record.as_deref());
    let (survey, was) = (&ctx.member.survey, recorded(&ctx.member.survey));
    // In such a run kube-proxy keeps its mode, and a new node runs the same as the others.
    let keeps_mode = ctx.run.is_limited() || ctx.run.request.is_some();
    let model = (ctx.state.present.values()).find(|host| keeps_mode && host.survey.joined());
    let now = model.map_or(ctx.cluster().network.proxy, |host| recorded(&host.survey));
    if was == now || (keeps_mode && survey.joined()) {
        return Ok(());
    }
    let clears = survey.joined() && proxy::rules_linger(was.mode, now.mode);
    let frees_arp = was.strict_arp && !now.strict_arp;
    let changes = [
        clears.then(|| format!("remove the rules of the mode {}", was.mode.name())),
        (clears && now.mode != ProxyMode::None).then(|| "restart kube-proxy".to_owned()),
        frees_arp.then(|| "switch strict ARP off".to_owned()),
        Some(format!("record the mode {}", now.mode.name())),
    ];
    let settling = async {
        if clears {
            clear(&ctx, now.mode).await?;
        }
        if frees_arp {
            let script =
                sh!("cd /proc/sys/net/ipv4/conf/all && echo 0 >arp_ignore && echo 0 >arp_announce");
            ctx.shell("switching strict ARP off", script).await?;
        }
        match proxy::record(now) {
            Some(line) => {
                DesiredFile::public(layout::PROXY_RECORD, line + "\n")
                    .write(&ctx.member.host)
                    .await
            }
            None => ctx
                .shell("recording the mode", sh!("rm -f {}", layout::PROXY_RECORD))
                .await
                .map(drop),
        }
    };
    let changes = changes.into_iter().flatten().map(Change::new).collect();
    ctx.change("settle kube-proxy's mode", changes, settling)
        .await
}

/// kube-proxy's pods on this node.
pub(crate) async fn pods(ctx: &HostContext) -> Result<Vec<Pod>, api::Error> {
    let node = &ctx.member.record.name;
    let path =
        format!("{PODS}?labelSelector=k8s-app%3Dkube-proxy&fieldSelector=spec.nodeName%3D{node}");
    ctx.state.api.list_as(&path).await
}

async fn wait_for_pods(
    ctx: &HostContext,
    fault: &str,
    are_right: impl Fn(&[Pod]) -> bool + Sync,
) -> Result<(), Failure> {
    let check = || async {
        let pods = pods(ctx).await.map_err(|error| error.to_string())?;
        are_right(&pods).then_some(()).ok_or(fault.to_owned())
    };
    let waiting = wait::until(ctx.timeout(), check).map_err(Failure::new);
    ctx.waiting("kube-proxy", waiting).await
}

async fn clear(ctx: &HostContext, now: ProxyMode) -> Result<(), Failure> {
    if now == ProxyMode::None {
        wait_for_pods(ctx, "kube-proxy's pod does not stop", <[Pod]>::is_empty).await?;
        return remove_rules(ctx).await;
    }
    // The new mode's rules go too, so the node has no Services until its pod has restarted.
    ctx.step
        .hold(ctx.run.pools.pool_of(&ctx.member.record))
        .await?;
    let old = pods(ctx).await?;
    let old = Vec::from_iter(old.iter().map(Meta::name));
    let removed = remove_rules(ctx).await;
    for name in &old {
        ctx.state.api.delete(&format!("{PODS}/{name}")).await?;
    }
    removed?;
    let is_new = |pod: &Pod| pod.is_ready() && !old.contains(&pod.name());
    wait_for_pods(ctx, "kube-proxy's new pod is not ready", |pods| {
        pods.iter().any(is_new)
    })
    .await
}

/// Only kube-proxy knows which rules are its own, and only its image has the tools for all modes.
async fn remove_rules(ctx: &HostContext) -> Result<(), Failure> {
    let release = ctx.run.project.release()?;
    let image = (ctx.member.survey.arch())
        .and_then(|arch| release.image("kube-proxy", arch))
        .ok_or_else(|| Failure::new("the release has no image of kube-proxy"))?;
    if ctx.cluster().runtime == Runtime::CriO {
        return remove_rules_by_pod(ctx, &image.name).await;
    }
    let script = sh!(
        "export CONTAINERD_NAMESPACE=k8s.io
{{ ctr tasks rm -f {name}; ctr containers rm {name}; ctr snapshots rm {name}; }} >/dev/null 2>&1
: >>/run/xtables.lock
ctr run --rm --net-host --cap-add CAP_NET_ADMIN \
--mount type=bind,src=/run/xtables.lock,dst=/run/xtables.lock,options=rbind:rw \
{image} {name} /usr/local/bin/kube-proxy --cleanup",
        name = CONTAINER,
        image = image.name,
    );
    ctx.shell("kube-proxy --cleanup", with_ctr(script))
        .await
        .map(drop)
}

/// CRI-O runs only pods, and the kubelet would end one that the API does not know.
async fn remove_rules_by_pod(ctx: &HostContext, image: &str) -> Result<(), Failure> {
    let (api, node) = (&ctx.state.api, &ctx.member.record.name);
    let name = format!("{CONTAINER}-{:.16}", hash::sha256(node));
    let (path, lock) = (format!("{PODS}/{name}"), "/run/xtables.lock");
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name},
        "spec": {
            "nodeName": node, "hostNetwork": true, "restartPolicy": "Never",
            "priorityClassName": "system-node-critical", "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0,
            "volumes": [{"name": "lock", "hostPath": {"path": lock, "type": "FileOrCreate"}}],
            "containers": [{
                "name": "cleanup", "image": image,
                "command": ["/usr/local/bin/kube-proxy", "--cleanup"],
                "securityContext": {"privileged": true},
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "volumeMounts": [{"name": "lock", "mountPath": lock}],
            }],
        },
    });
    // A killed run may have left one.
    api.delete(&path).await?;
    api.create(PODS, &pod, false).await?;
    let has_ended = |pod: &Pod| match pod.has_ended() {
        true => Ok(()),
        false => Err(format!("its pod is {}", pod.phase())),
    };
    let ended = api.watch_as(&path, ctx.timeout(), has_ended).await;
    api.delete(&path).await?;
    let pod = ended.map_err(|why| failure!("kube-proxy --cleanup: {why}"))?;
    let [_, message] = pod.terminated();
    match pod.phase() {
        "Succeeded" => Ok(()),
        _ => Err(Failure::new("kube-proxy --cleanup failed").with_output(message.to_owned())),
    }
}
