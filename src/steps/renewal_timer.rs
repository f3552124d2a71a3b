//! The timer with which control plane and etcd hosts renew their certificates unattended.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde_json::json;

use super::context::HostContext;
use crate::base::event::{Change, Failure};
use crate::cluster::health::Component;
use crate::cluster::pki::{self, Leaf};
use crate::config::{Certificates, layout};
use crate::host::files::HostFiles;
use crate::host::membership::MemberRecord;
use crate::sh;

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

/// The node's name, then what `asks_only_for` takes: the common name and each alternative name
/// that its kubelet may ask for.
fn allowed_names(node: &MemberRecord) -> String {
    let element = |name: String| {
        let (tag, bytes) = match name.parse() {
            Ok(IpAddr::V4(address)) => ("87", address.octets().to_vec()),
            Ok(IpAddr::V6(address)) => ("87", address.octets().to_vec()),
            Err(_) => ("82", name.into_bytes()),
        };
        let long_form = if bytes.len() < 128 { "" } else { "81" };
        format!("{tag}{long_form}{:02x}{}", bytes.len(), hex::encode(bytes))
    };
    let names = Vec::from_iter(pki::kubelet_names(node).into_iter().map(element));
    let common_name = hex::encode(format!("system:node:{}", node.name));
    format!("{} {common_name} {}", node.name, names.join(" "))
}

/// What `renew-certificates.sh` reads. Each list has a line for each entry.
fn settings(ctx: &HostContext) -> serde_json::Value {
    let (cluster, member, membership) = (ctx.cluster(), &ctx.member.record, &ctx.state.membership);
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
        let others = membership
            .control_planes()
            .filter(|other| other.name != member.name);
        let others = others.map(|other| SocketAddr::new(other.access, layout::API_PORT));
        let nodes = membership.nodes().map(allowed_names);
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
pub(crate) async fn schedule(ctx: HostContext) -> Result<(), Failure> {
    let (member, certificates) = (&ctx.member, &ctx.cluster().certificates);
    let variables = json!({"renewal": {
        "lacks_kubeadm": !member.record.is_node() && !member.survey.installed.links.contains_key("kubeadm"),
        "enabled": certificates.auto_renew,
        "period": period(certificates).as_secs(),
        "first": period(certificates).min(LATEST_FIRST_RUN).as_secs(),
        "settings": settings(&ctx),
    }});
    ctx.run_role("renewal", variables).await?;
    // Outside a limit, this run has renewed nothing.
    match ctx.run.selects(&member.machine.inventory_name) {
        true => forget_failure(ctx.clone()).await,
        false => Ok(()),
    }
}

/// When and why the timer's last run failed, if it did.
pub(crate) fn failure(host_files: &HostFiles) -> Option<String> {
    let record = host_files.get(layout::RENEWAL_FAILURE)?.trim();
    let known = record
        .strip_prefix("1 ")
        .and_then(|rest| rest.split_once(' '));
    let what = known.map_or(String::new(), |(time, why)| format!(" at {time}: {why}"));
    Some(format!(
        "unattended renewal failed{what}; see `journalctl -u provision-renewal`"
    ))
}

/// This run has done what the timer could not.
pub(crate) async fn forget_failure(ctx: HostContext) -> Result<(), Failure> {
    let Some(failure) = failure(&ctx.member.survey.host_files) else {
        return Ok(());
    };
    ctx.step.warn(failure);
    let (task, path) = ("forget the timer's failure", layout::RENEWAL_FAILURE);
    let changes = vec![Change::new(format!("remove {path}"))];
    ctx.change_by(task, changes, sh!("rm -f {}", path)).await
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CustomExtension, DnType, KeyPair};

    use super::*;
    use crate::base::shell::Script;

    fn request(node: &str, names: &[&str], decoy: bool) -> String {
        let names = Vec::from_iter(names.iter().map(|name| name.to_string()));
        let mut params = CertificateParams::new(names).unwrap();
        (params.distinguished_name).push(DnType::CommonName, format!("system:node:{node}"));
        if decoy {
            let allowed = hex::decode("0603551d1104053003820161").unwrap();
            (params.custom_extensions).push(CustomExtension::from_oid_content(&[1, 2, 3], allowed));
        }
        let request = params.serialize_request(&KeyPair::generate().unwrap());
        request.unwrap().pem().unwrap()
    }

    #[test]
    fn a_kubelet_is_signed_only_for_its_own_names() {
        let valid = request("a", &["a", "10.0.0.1"], false);
        let body = String::from_iter(valid.lines().filter(|line| !line.starts_with('-')));
        let header = format!("REQUEST-----\n{body}: x\n\n");
        let with_header =
            request("a", &["kubernetes"], false).replacen("REQUEST-----\n", &header, 1);
        for (pem, is_approved) in [
            (with_header, false),
            (valid.clone(), true),
            (request("a", &["10.0.0.1"], false), true),
            (request("a", &["a", "10.0.0.1", "10.0.0.2"], false), false),
            (request("a", &["kubernetes", "a"], false), false),
            (request("a", &["ab"], false), false),
            (request("b", &["a"], false), false),
            (request("a", &[], false), false),
            (request("a", &["kubernetes"], true), false),
            (request("a", &["kubernetes"], false) + &valid, false),
            ("nonsense".to_owned(), false),
        ] {
            let allowed = allowed_names(&crate::host::membership::tests::member("a", "10.0.0.1"));
            let script = sh!(
                "{}\nif asks_only_for {} {}; then echo true; else echo false; fi",
                Script::code(include_str!("../../roles/renewal/files/renewal-rules.sh")),
                pem,
                Script::words(allowed.split(' ').skip(1)),
            );
            let mut shell = std::process::Command::new("sh");
            let ran = shell.args(["-eufc", script.as_str()]).output().unwrap();
            assert_eq!(ran.stdout, format!("{is_approved}\n").as_bytes(), "{pem}");
        }
    }
}
