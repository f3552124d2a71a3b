//! The certificates that each kind of host holds.

use super::kubeconfig::{self, Server};
use super::leaf::{Form, etcd_profile};
use super::trust::pair_files;
use super::{Leaf, Renewal, Trust};
use crate::base::event::Failure;
use crate::base::x509::profile::Profile;
use crate::base::x509::{Details, Pair, pem};
use crate::config::{Cluster, addresses};
use crate::host::files::{DesiredFile, HostFiles};
use crate::host::membership::MemberRecord;

/// Decides between what a host holds and a new certificate. Gives a reason with one that is new.
fn settle(
    leaf: Leaf,
    profile: &Profile,
    host_files: &HostFiles,
    trust: &Trust,
    renewal: Renewal,
) -> Result<(Pair, Option<String>), Failure> {
    let (found, by) = (leaf.found(host_files), trust.ca(leaf.signer()));
    let rule = renewal.for_leaf(leaf, found.as_ref());
    let is_forced = renewal.forced.contains(leaf);
    let requested = is_forced.then(|| "on request".to_owned());
    let reason = rule.reason(found.as_ref(), profile, by).or(requested);
    let may_keep_key = |found: &Pair| {
        let has = Details::read(&found.certificate).and_then(|details| details.key_type);
        found.matches() && renewal.key_type.is_none_or(|wanted| has == Some(wanted))
    };
    let mut pair = match (&reason, found) {
        (None, Some(found)) => found,
        (_, found) => {
            let key = match found.filter(may_keep_key) {
                Some(found) => found.key,
                None => renewal.key_type.unwrap_or_default().generate()?,
            };
            by.issue(profile, Some(&key), renewal.validity)?
        }
    };
    if matches!(leaf, Leaf::ApiServer | Leaf::KubeletServer) {
        pair.certificate = pem::first(&pair.certificate) + &trust.chain();
    }
    Ok((pair, reason))
}

pub(crate) fn etcd_files(
    member: &MemberRecord,
    host_files: &HostFiles,
    trust: &Trust,
    renewal: Renewal,
) -> Result<Vec<DesiredFile>, Failure> {
    let mut files = Vec::new();
    for leaf in Leaf::ETCD {
        if let Form::Files(stem) = leaf.form() {
            let profile = etcd_profile(leaf, member);
            let (pair, reason) = settle(leaf, &profile, host_files, trust, renewal)?;
            files.extend(pair_files(&stem, &pair, reason));
        }
    }
    Ok(files)
}

pub(crate) fn control_plane_files(
    cluster: &Cluster,
    member: &MemberRecord,
    host_files: &HostFiles,
    trust: &Trust,
    renewal: Renewal,
) -> Result<Vec<DesiredFile>, Failure> {
    let mut files = Vec::new();
    for leaf in Leaf::CONTROL_PLANE {
        let profile = leaf.profile(cluster, member);
        let (pair, reason) = settle(leaf, &profile, host_files, trust, renewal)?;
        if let Form::Files(stem) = leaf.form() {
            files.extend(pair_files(&stem, &pair, reason));
            continue;
        }
        let url = match leaf {
            // kubeadm prints this URL in its join command, for a host that has no balancer yet.
            Leaf::Admin if !addresses::balances_locally(cluster) => {
                format!("https://{}", addresses::api_endpoint(cluster))
            }
            _ => member.own_api_url(),
        };
        let text = kubeconfig::render(
            &[Server::new(&cluster.name, &url)],
            trust.kubernetes.certificate(),
            &profile.common_name,
            kubeconfig::embedded(&pair),
        );
        files.push(DesiredFile::private(leaf.path(), text).because(reason));
    }
    Ok(files)
}

/// A new certificate and key for a kubelet. `None` while it has a good one: it renews that itself.
pub(crate) fn kubelet_file(
    leaf: Leaf,
    cluster: &Cluster,
    member: &MemberRecord,
    host_files: &HostFiles,
    trust: &Trust,
    renewal: Renewal,
) -> Result<Option<DesiredFile>, Failure> {
    let profile = leaf.profile(cluster, member);
    let (pair, reason) = settle(leaf, &profile, host_files, trust, renewal)?;
    let text = format!("{}{}", pair.certificate, pair.key.expose());
    Ok(reason.map(|reason| DesiredFile::private(leaf.path(), text).because(Some(reason))))
}
