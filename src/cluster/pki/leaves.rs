//! The certificates that each kind of host holds.

use super::kubeconfig::{self, Server};
use super::leaf::{Form, etcd_profile};
use super::{Leaf, Renewal, Trust};
use crate::base::event::Failure;
use crate::base::x509::profile::Profile;
use crate::base::x509::{Details, Pair, pem};
use crate::config::{Cluster, addresses, layout};
use crate::host::files::{DesiredFile, HostFiles};
use crate::host::membership::MemberRecord;

/// Decides, file by file, between what a host holds and a new certificate.
struct Issuing<'a> {
    host_files: &'a HostFiles,
    trust: &'a Trust,
    renewal: Renewal,
}

impl Issuing<'_> {
    /// Gives a reason with a certificate that is new.
    fn settle(&self, leaf: Leaf, profile: &Profile) -> Result<(Pair, Option<String>), Failure> {
        let (found, by) = (leaf.found(self.host_files), self.trust.ca(leaf.signer()));
        let renewal = self.renewal.for_leaf(leaf, found.as_ref());
        let requested = || {
            renewal
                .forced
                .contains(leaf)
                .then(|| "on request".to_owned())
        };
        let reason = renewal
            .reason(found.as_ref(), profile, by)
            .or_else(requested);
        let mut pair = match (&reason, found) {
            (None, Some(found)) => found,
            (_, found) => {
                let key = match found.filter(|found| self.may_keep_key(found)) {
                    Some(found) => found.key,
                    None => self.renewal.key_type.unwrap_or_default().generate()?,
                };
                by.issue(profile, Some(&key), renewal.validity)?
            }
        };
        if matches!(leaf, Leaf::ApiServer | Leaf::KubeletServer) {
            pair.certificate = pem::first(&pair.certificate) + &self.trust.chain();
        }
        Ok((pair, reason))
    }

    fn may_keep_key(&self, found: &Pair) -> bool {
        let key_type = Details::read(&found.certificate).and_then(|details| details.key_type);
        found.matches()
            && self
                .renewal
                .key_type
                .is_none_or(|wanted| key_type == Some(wanted))
    }

    fn files(
        &self,
        leaf: Leaf,
        stem: &str,
        profile: &Profile,
    ) -> Result<[DesiredFile; 2], Failure> {
        let (pair, reason) = self.settle(leaf, profile)?;
        Ok([
            DesiredFile::private(layout::pki(&format!("{stem}.key")), pair.key.expose()),
            DesiredFile::public(leaf.path(), pair.certificate).because(reason),
        ])
    }
}

pub(crate) fn etcd_files(
    member: &MemberRecord,
    host_files: &HostFiles,
    trust: &Trust,
    renewal: Renewal,
) -> Result<Vec<DesiredFile>, Failure> {
    let issuing = Issuing {
        host_files,
        trust,
        renewal,
    };
    let mut files = Vec::new();
    for leaf in Leaf::ETCD {
        if let Form::Files(stem) = leaf.form() {
            files.extend(issuing.files(leaf, &stem, &etcd_profile(leaf, member))?);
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
    let issuing = Issuing {
        host_files,
        trust,
        renewal,
    };
    let mut files = Vec::new();
    for leaf in Leaf::CONTROL_PLANE {
        let profile = leaf.profile(cluster, member);
        if let Form::Files(stem) = leaf.form() {
            files.extend(issuing.files(leaf, &stem, &profile)?);
            continue;
        }
        let url = match leaf {
            Leaf::Admin => format!("https://{}", addresses::api_endpoint(cluster)),
            _ => member.own_api_url(),
        };
        let (pair, reason) = issuing.settle(leaf, &profile)?;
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
    let issuing = Issuing {
        host_files,
        trust,
        renewal,
    };
    let (pair, reason) = issuing.settle(leaf, &leaf.profile(cluster, member))?;
    let text = format!("{}{}", pair.certificate, pair.key.expose());
    Ok(reason.map(|reason| DesiredFile::private(leaf.path(), text).because(Some(reason))))
}
