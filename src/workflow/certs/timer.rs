//! The timer with which control plane and etcd hosts renew their certificates unattended.

use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;

use crate::event::{Change, Failure};
use crate::health::Component;
use crate::held::Held;
use crate::pki::{self, Leaf};
use crate::spec::Certificates;
use crate::workflow::run::Site;
use crate::{layout, sh};

const SHORTEST_PERIOD: Duration = Duration::from_secs(10);
const LONGEST_PERIOD: Duration = Duration::from_secs(3600);
/// A host that was switched off may have expired certificates.
const LATEST_FIRST_RUN: Duration = Duration::from_secs(300);

/// Several runs fit into the time before a certificate is due, the time after, and the last tenth
/// of its life, by which a kubelet has asked for its next.
fn period(settings: &Certificates) -> Duration {
    let (validity, before) = (settings.validity, settings.renew_before);
    let shortest = before
        .min(validity.saturating_sub(before))
        .min(validity / 10);
    (shortest / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)
}

/// What `renew-certificates.sh` reads. Each list has a line for each entry.
fn settings(site: &Site) -> serde_json::Value {
    let (cluster, member, roster) = (site.cluster(), &site.here.member, &site.view.roster);
    let (certificates, period) = (&cluster.certificates, period(&cluster.certificates));
    let leaves = Leaf::of(cluster, member).into_iter();
    let leaves = leaves
        .filter(|leaf| !Leaf::KUBELET.contains(leaf))
        .map(|leaf| format!("{} {}", leaf.path(), layout::pki(leaf.signer().stem())));
    let mut settings = json!({
        "node": member.name,
        "address": member.address.to_string(),
        "validity": certificates.validity.as_secs().to_string(),
        // Ahead of `certs check`, which then stays quiet while the timer works.
        "margin": (certificates.renew_before + period * 2).as_secs().to_string(),
        "algorithm": certificates.key_type.name(),
        "leaves": Vec::from_iter(leaves).join("\n"),
    });
    if let Some(fields) = settings.as_object_mut().filter(|_| member.control_plane) {
        let pods = Component::CONTROL_PLANE
            .map(|pod| format!("{pod} {}", pki::stamp::files(pod.name()).join(" ")));
        let others = roster
            .control_planes()
            .filter(|other| other.name != member.name);
        let others = others.map(|other| SocketAddr::new(other.access, layout::API_PORT));
        let nodes = roster
            .nodes()
            .map(|node| pki::kubelet_names(node).join(" "));
        fields.extend(
            [
                ("own_api", vec![member.own_api_url()]),
                (
                    "other_apis",
                    others.map(|at| format!("https://{at}")).collect(),
                ),
                ("pods", pods.into()),
                ("nodes", nodes.collect()),
            ]
            .map(|(name, lines)| (name.to_owned(), lines.join("\n").into())),
        );
    }
    settings
}

/// The step of `apply` that keeps the timer as the file describes it.
pub async fn schedule(site: Site) -> Result<(), Failure> {
    let (here, certificates) = (&site.here, &site.cluster().certificates);
    let variables = json!({"renewal": {
        "lacks_kubeadm": !here.member.is_node() && !here.survey.installed.links.contains_key("kubeadm"),
        "enabled": certificates.auto_renew,
        "period": period(certificates).as_secs(),
        "first": period(certificates).min(LATEST_FIRST_RUN).as_secs(),
        "settings": settings(&site),
    }});
    site.run_role("renewal", variables).await?;
    // Outside a limit, this run has renewed nothing.
    match site.run.selects(&here.machine.inventory_name) {
        true => forget_failure(site.clone()).await,
        false => Ok(()),
    }
}

/// When and why the timer's last run failed, if it did.
pub fn failure(held: &Held) -> Option<String> {
    let record = held.get(layout::RENEWAL_FAILURE)?.trim();
    let known = record
        .strip_prefix("1 ")
        .and_then(|rest| rest.split_once(' '));
    let what = known.map_or(String::new(), |(time, why)| format!(" at {time}: {why}"));
    Some(format!(
        "unattended renewal failed{what}; see `journalctl -u provision-renewal`"
    ))
}

/// This run has done what the timer could not.
pub async fn forget_failure(site: Site) -> Result<(), Failure> {
    let Some(failure) = failure(&site.here.survey.held) else {
        return Ok(());
    };
    site.step.warn(failure);
    let (task, path) = ("forget the timer's failure", layout::RENEWAL_FAILURE);
    let removing = async { site.shell(task, sh!("rm -f {}", path)).await.map(drop) };
    site.change(task, vec![Change::new(format!("remove {path}"))], removing)
        .await
}
