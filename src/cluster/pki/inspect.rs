//! Reading certificates, and deciding whether one must be issued again.

use std::collections::BTreeSet;
use std::time::Duration;

use time::OffsetDateTime;

use super::{Leaf, Leaves};
use crate::base::x509::details::Details;
use crate::base::x509::{Ca, KeyType, Pair, Profile};
use crate::config::Certificates;

/// How long certificates last, and how early they are renewed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Renewal {
    pub validity: Duration,
    pub before: Duration,
    pub now: OffsetDateTime,
    /// `None` accepts any.
    pub key_type: Option<KeyType>,
    /// Renewed even if nothing is wrong with them.
    pub forced: Leaves,
}

impl Renewal {
    /// Makes every certificate due.
    pub(crate) fn of_everything(self) -> Self {
        let before = Duration::from_secs(u32::MAX.into());
        Self { before, ..self }
    }

    pub(crate) fn new(settings: &Certificates) -> Self {
        Self {
            validity: settings.validity,
            before: settings.renew_before,
            now: OffsetDateTime::now_utc(),
            key_type: Some(settings.key_type),
            forced: Leaves::default(),
        }
    }

    /// A kubelet picks its own keys, and its own moment between 70% and 90% of a certificate's
    /// life. It is left that time, unless `before` asks for renewal in the first half.
    pub(crate) fn for_leaf(self, leaf: Leaf, found: Option<&Pair>) -> Self {
        if !Leaf::KUBELET.contains(&leaf) {
            return self;
        }
        let details = found.and_then(|pair| Details::read(&pair.certificate));
        let life = details.map(|cert| (cert.not_after - cert.not_before).unsigned_abs());
        let life = life.filter(|life| self.before < *life / 2);
        Self {
            before: life.map_or(self.before, |life| self.before.min(life / 10)),
            key_type: None,
            ..self
        }
    }

    /// Why `found` cannot stay, if it cannot.
    pub(crate) fn reason(
        &self,
        found: Option<&Pair>,
        profile: &Profile,
        ca: &Ca,
    ) -> Option<String> {
        let Some(pair) = found else {
            return Some("missing".to_owned());
        };
        let Some(details) = Details::read(&pair.certificate) else {
            return Some("unreadable".to_owned());
        };
        let wanted: BTreeSet<String> = profile.names.iter().cloned().collect();
        let only_in = |these: &BTreeSet<String>, not: &BTreeSet<String>| {
            Vec::from_iter(these.difference(not).map(String::as_str)).join(", ")
        };
        if !pair.matches() {
            Some("its key does not match".to_owned())
        } else if !ca.signed(&pair.certificate) {
            Some("signed by another CA".to_owned())
        } else if details.common_name != profile.common_name {
            Some(format!("issued to {}", details.common_name))
        } else if !wanted.is_subset(&details.names) {
            Some(format!("lacks {}", only_in(&wanted, &details.names)))
        } else if wanted != details.names {
            Some(format!("still names {}", only_in(&details.names, &wanted)))
        } else if let Some(wanted) = self.key_type.filter(|kind| details.key_type != Some(*kind)) {
            Some(format!("its key is not {}", wanted.name()))
        } else if details.not_before > self.now {
            Some(format!("not valid until {}", details.not_before.date()))
        } else if details.not_after < self.now {
            Some(format!("expired on {}", details.not_after.date()))
        } else if details.not_after - self.now <= self.before {
            Some(format!("expires on {}", details.not_after.date()))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn renewal(validity: u32, before: u32, key_type: Option<KeyType>) -> Renewal {
        Renewal {
            validity: DAY * validity,
            before: DAY * before,
            now: OffsetDateTime::now_utc(),
            key_type,
            forced: Leaves::default(),
        }
    }

    fn profile(names: &[&str]) -> Profile {
        Profile::server("api", names.iter().map(|name| (*name).to_owned()))
    }

    #[test]
    fn a_certificate_stays_only_while_it_is_right() {
        let ca = Ca::create("ca").unwrap();
        let wanted = profile(&["a.example", "10.0.0.1"]);
        let renewal = renewal(30, 5, Some(KeyType::EcdsaP256));
        let rsa = KeyType::Rsa2048.generate().unwrap();
        let issue = |by: &Ca, profile: &Profile, days| by.issue(profile, None, DAY * days).unwrap();
        let good = issue(&ca, &wanted, 30);
        let other_key = issue(&ca, &wanted, 30).key;
        for (pair, reason) in [
            (good.clone(), ""),
            (
                ca.issue(&wanted, Some(&rsa), DAY * 30).unwrap(),
                "its key is not ECDSA-P256",
            ),
            (issue(&ca, &wanted, 4), "expires on"),
            (issue(&ca, &profile(&["a.example"]), 30), "lacks 10.0.0.1"),
            (
                issue(&ca, &profile(&["a.example", "10.0.0.1", "b"]), 30),
                "still names b",
            ),
            (
                issue(&Ca::create("ca").unwrap(), &wanted, 30),
                "signed by another",
            ),
            (
                Pair {
                    key: other_key,
                    ..good.clone()
                },
                "its key does not match",
            ),
            (
                Pair {
                    certificate: "junk".into(),
                    ..good
                },
                "unreadable",
            ),
        ] {
            let found = renewal
                .reason(Some(&pair), &wanted, &ca)
                .unwrap_or_default();
            assert!(
                found.starts_with(reason) && found.is_empty() == reason.is_empty(),
                "{found}"
            );
        }
    }

    #[test]
    fn a_kubelet_is_left_time_to_renew_its_own() {
        let ca = Ca::create("ca").unwrap();
        let pair = ca.issue(&profile(&[]), None, DAY * 365).unwrap();
        for (leaf, before, days) in [
            (Leaf::Admin, 60, 60),
            (Leaf::KubeletClient, 60, 36),
            (Leaf::KubeletServer, 10, 10),
            (Leaf::KubeletServer, 300, 300),
        ] {
            let renewal = renewal(365, before, None);
            let margin = renewal.for_leaf(leaf, Some(&pair)).before;
            assert_eq!(margin.as_secs() / DAY.as_secs(), days, "{leaf:?}");
        }
    }

    #[test]
    fn a_renewal_keeps_the_key() {
        let ca = Ca::create("ca").unwrap();
        let first = ca.issue(&profile(&["a"]), None, DAY).unwrap();
        let second = ca.issue(&profile(&["a"]), Some(&first.key), DAY).unwrap();
        assert_eq!(first.key, second.key);
        assert_ne!(first.certificate, second.certificate);
        assert!(second.matches());
    }
}
