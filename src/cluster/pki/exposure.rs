//! The shared keys that have left the cluster on a disk that was not cleaned.
//!
//! The membership holds their fingerprints. A key is exposed for as long as one of those is in
//! use, so a rotation has no record to clear, and a restore that revives a key revives the report.

use std::collections::{BTreeMap, BTreeSet};

use super::{Part, Trust, secrets};
use crate::base::hash;
use crate::host::membership::{MemberRecord, Membership};

/// The same whether the key was read from its file or from a rotation's record.
fn fingerprint(key: &str) -> String {
    hash::revision(String::from_iter(key.split_whitespace()))
}

/// The command that rotates exactly `parts`.
pub(crate) fn rotate_command<'a>(parts: impl IntoIterator<Item = &'a Part>) -> String {
    let names = Vec::from_iter(parts.into_iter().map(|part| part.name()));
    format!("provision certs rotate-ca --only {}", names.join(","))
}

impl Trust {
    /// Until a rotation has ended, some host may still accept either key.
    fn fingerprints(&self, part: Part) -> Vec<String> {
        if let Some(both) = self.rotation.both_keys(part) {
            return both.map(fingerprint).into();
        }
        let key = match part {
            Part::ServiceAccount => Some(&self.token_key),
            Part::Secrets => self.encryption_key.as_ref(),
            _ => Some(&self.ca(part).0.key),
        };
        Vec::from_iter(key.map(|key| fingerprint(key.expose())))
    }

    /// The fingerprints of the keys on the disk of `member`.
    pub(crate) fn held_by(&self, member: &MemberRecord) -> BTreeSet<String> {
        let files = secrets::all().into_iter();
        let files = files.filter(|file| file.belongs_on(member));
        let parts = BTreeSet::from_iter(files.flat_map(|file| file.exposes));
        let keys = parts.into_iter().flat_map(|part| self.fingerprints(part));
        keys.collect()
    }

    /// Each key in use that has left with a host, and the names of those hosts.
    pub(crate) fn exposed(&self, membership: &Membership) -> BTreeMap<Part, Vec<String>> {
        let mut exposed = BTreeMap::<Part, Vec<String>>::new();
        for part in Part::ALL {
            let in_use = self.fingerprints(part);
            for (host, held) in &membership.exposed {
                if in_use.iter().any(|key| held.contains(key)) {
                    exposed.entry(part).or_default().push(host.clone());
                }
            }
        }
        exposed
    }

    pub(crate) fn exposure_warning(&self, membership: &Membership) -> Option<String> {
        let exposed = self.exposed(membership);
        let keys = Vec::from_iter(exposed.keys().map(|part| part.name())).join(", ");
        let hosts = BTreeSet::from_iter(exposed.values().flatten().map(String::as_str));
        let hosts = Vec::from_iter(hosts).join(", ");
        let command = rotate_command(exposed.keys());
        (!exposed.is_empty()).then(|| {
            format!("these keys are exposed, since {hosts} left with a disk that was not cleaned: {keys}. Rotate them with `{command}`")
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::x509::KeyType;
    use crate::cluster::pki::Stage;
    use crate::config::Certificates;
    use crate::host::files::HostFiles;
    use crate::host::membership::tests::member;

    const FOUR: &str = "kubernetes,etcd,front-proxy,service-account-key";

    /// As the next command would find them.
    fn exposed(trust: &Trust, membership: &Membership) -> String {
        let files = HostFiles::from_iter(&trust.files(true).unwrap());
        let read = Trust::gather(&[("a", &files)], false).unwrap();
        let parts = read.exposed(membership).into_keys();
        Vec::from_iter(parts.map(Part::name)).join(",")
    }

    fn without(trust: &Trust, control_plane: bool, etcd: bool) -> Membership {
        let lost = MemberRecord {
            control_plane,
            etcd: etcd.then(String::new),
            ..member("lost", "10.0.0.1")
        };
        let mut membership = Membership::new("id".into());
        membership.expose(&lost.name, trust.held_by(&lost));
        membership
    }

    fn begin(trust: &mut Trust, parts: &[Part]) {
        let settings = Certificates {
            validity: Duration::from_secs(600),
            renew_before: Duration::from_secs(60),
            key_type: KeyType::default(),
            auto_renew: true,
            ca: None,
        };
        let parts = BTreeSet::from_iter(parts.iter().copied());
        trust.follow(trust.begin_rotation(&parts, &settings).unwrap());
    }

    #[test]
    fn a_host_exposes_the_keys_of_its_role_that_existed_then() {
        let mut trust = Trust::gather(&[], true).unwrap();
        let earlier = without(&trust, true, true);
        trust.ensure_encryption_key().unwrap();
        assert_eq!(exposed(&trust, &earlier), FOUR);
        let five = format!("{FOUR},secrets-key");
        for (control_plane, etcd, keys) in [
            (true, true, five.as_str()),
            (true, false, five.as_str()),
            (false, true, "etcd"),
            (false, false, ""),
        ] {
            let membership = without(&trust, control_plane, etcd);
            assert_eq!(exposed(&trust, &membership), keys);
            assert_eq!(membership.exposed.is_empty(), keys.is_empty());
        }
    }

    #[test]
    fn only_the_end_of_a_later_rotation_clears_a_key() {
        let mut trust = Trust::gather(&[], true).unwrap();
        let before = without(&trust, true, true);
        begin(&mut trust, &Part::CAS);
        let meanwhile = without(&trust, true, true);
        for (stage, keys) in [
            (Stage::Reissue, FOUR),
            (Stage::Drop, FOUR),
            (Stage::Done, "service-account-key"),
        ] {
            trust.follow(trust.rotation.at(stage));
            assert_eq!(exposed(&trust, &before), keys, "{stage:?}");
            assert_eq!(exposed(&trust, &meanwhile), FOUR, "{stage:?}");
        }
    }
}
