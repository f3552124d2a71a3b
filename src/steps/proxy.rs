//! Clearing a node of what kube-proxy's last mode left.

use serde_json::{Value, json};

use super::context::Site;
use crate::base::event::{Change, Failure};
use crate::base::wait;
use crate::cluster::api::{is_ready, text};
use crate::cluster::network::proxy;
use crate::cluster::rollout::PODS;
use crate::config::{ProxyMode, Runtime, layout};
use crate::host::files::Wanted;
use crate::sh;

const CONTAINER: &str = "provision-proxy-cleanup";

/// Comes after the rollout. The record is written last, so a killed run clears the node again.
pub async fn settle(site: Site) -> Result<(), Failure> {
    let (survey, now) = (&site.here.survey, site.cluster().network.proxy);
    let was = proxy::recorded(survey.facts.proxy_record.as_deref());
    // Under a limit, kube-proxy keeps its mode.
    if was == now || (site.run.is_limited() && survey.joined()) {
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
            clear(&site, now.mode).await?;
        }
        if frees_arp {
            let script =
                sh!("cd /proc/sys/net/ipv4/conf/all && echo 0 >arp_ignore && echo 0 >arp_announce");
            site.shell("switching strict ARP off", script).await?;
        }
        match proxy::record(now) {
            Some(line) => {
                Wanted::public(layout::PROXY_RECORD, line + "\n")
                    .write(&site.here.host)
                    .await
            }
            None => site
                .shell("recording the mode", sh!("rm -f {}", layout::PROXY_RECORD))
                .await
                .map(drop),
        }
    };
    let changes = changes.into_iter().flatten().map(Change::new).collect();
    site.change("settle kube-proxy's mode", changes, settling)
        .await
}

async fn pods(site: &Site) -> Result<Vec<Value>, String> {
    let node = &site.here.member.name;
    let path =
        format!("{PODS}?labelSelector=k8s-app%3Dkube-proxy&fieldSelector=spec.nodeName%3D{node}");
    site.view
        .api
        .list(&path)
        .await
        .map_err(|error| error.to_string())
}

async fn wait_for_pods(
    site: &Site,
    fault: &str,
    are_right: impl Fn(&[Value]) -> bool,
) -> Result<(), Failure> {
    let check = || async {
        are_right(&pods(site).await?)
            .then_some(())
            .ok_or(fault.to_owned())
    };
    let waiting = async {
        wait::until(site.timeout(), check)
            .await
            .map_err(Failure::new)
    };
    site.waiting("kube-proxy", waiting).await
}

async fn clear(site: &Site, now: ProxyMode) -> Result<(), Failure> {
    if now == ProxyMode::None {
        wait_for_pods(site, "kube-proxy's pod does not stop", <[Value]>::is_empty).await?;
        return remove_rules(site).await;
    }
    // The new mode's rules go too, so the node has no Services until its pod has restarted.
    site.step
        .hold(site.run.turns.pool_of(&site.here.member))
        .await?;
    let old = pods(site).await.map_err(Failure::new)?;
    let old = Vec::from_iter(old.iter().map(|pod| text(pod, "/metadata/name")));
    let removed = remove_rules(site).await;
    for name in &old {
        site.view.api.delete(&format!("{PODS}/{name}")).await?;
    }
    removed?;
    let is_new = |pod: &Value| is_ready(pod) && !old.contains(&text(pod, "/metadata/name"));
    wait_for_pods(site, "kube-proxy's new pod is not ready", |pods| {
        pods.iter().any(is_new)
    })
    .await
}

/// Only kube-proxy knows which rules are its own, and only its image has the tools for all modes.
async fn remove_rules(site: &Site) -> Result<(), Failure> {
    let release = &site.run.project.supply()?.release;
    let image = (site.here.survey.arch())
        .and_then(|arch| release.image("kube-proxy", arch))
        .ok_or_else(|| Failure::new("the release has no image of kube-proxy"))?;
    if site.cluster().runtime == Runtime::CriO {
        return remove_rules_by_pod(site, &image.name).await;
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
    site.shell("kube-proxy --cleanup", script).await.map(drop)
}

/// CRI-O runs only pods, and the kubelet would end one that the API does not know.
async fn remove_rules_by_pod(site: &Site, image: &str) -> Result<(), Failure> {
    let (api, node) = (&site.view.api, &site.here.member.name);
    let name = format!("{CONTAINER}-{:.16}", crate::base::hash::sha256(node));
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
    let has_ended = |pod: &Value| match text(pod, "/status/phase") {
        "Succeeded" | "Failed" => Ok(()),
        phase => Err(format!("its pod is {phase}")),
    };
    let ended = api.watch_until(&path, site.timeout(), has_ended).await;
    api.delete(&path).await?;
    let pod = ended.map_err(|why| Failure::new(format!("kube-proxy --cleanup: {why}")))?;
    let said = text(&pod, "/status/containerStatuses/0/state/terminated/message");
    match text(&pod, "/status/phase") {
        "Succeeded" => Ok(()),
        _ => Err(Failure::new("kube-proxy --cleanup failed").with_output(said.to_owned())),
    }
}
