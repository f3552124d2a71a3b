//! Reading certificates, and deciding whether one must be issued again.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use rcgen::KeyPair;
use time::OffsetDateTime;
use x509_parser::prelude::{GeneralName, Pem, X509Certificate};

use super::{Authority, Pair, Profile};

/// What a certificate says.
#[derive(Clone, Debug)]
pub struct Details {
    pub common_name: String,
    pub names: BTreeSet<String>,
    pub not_after: OffsetDateTime,
    public_key: Vec<u8>,
}

fn first_certificate(text: &str) -> Option<Pem> {
    Pem::iter_from_buffer(text.as_bytes())
        .map_while(Result::ok)
        .find(|pem| pem.label == "CERTIFICATE")
}

fn alternative_names(certificate: &X509Certificate<'_>) -> BTreeSet<String> {
    let Ok(Some(extension)) = certificate.subject_alternative_name() else {
        return BTreeSet::new();
    };
    let text = |name: &GeneralName<'_>| match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(*bytes)
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from))
            .ok()
            .map(|address| address.to_string()),
        _ => None,
    };
    extension
        .value
        .general_names
        .iter()
        .filter_map(text)
        .collect()
}

impl Details {
    /// Reads the first certificate in a PEM text.
    pub fn read(text: &str) -> Option<Self> {
        let pem = first_certificate(text)?;
        let certificate = pem.parse_x509().ok()?;
        let common_name = certificate
            .subject()
            .iter_common_name()
            .next()?
            .as_str()
            .ok()?;
        Some(Self {
            common_name: common_name.to_owned(),
            names: alternative_names(&certificate),
            not_after: certificate.validity().not_after.to_datetime(),
            public_key: certificate.public_key().subject_public_key.data.to_vec(),
        })
    }
}

impl Pair {
    /// Whether the key is the certificate's.
    pub fn matches(&self) -> bool {
        match (
            Details::read(&self.certificate),
            KeyPair::from_pem(self.key.expose()),
        ) {
            (Some(details), Ok(key)) => details.public_key == key.public_key_raw(),
            _ => false,
        }
    }
}

impl Authority {
    pub fn signed(&self, certificate: &str) -> bool {
        let verify = || {
            let (ours, theirs) = (
                first_certificate(self.certificate())?,
                first_certificate(certificate)?,
            );
            let (ours, theirs) = (ours.parse_x509().ok()?, theirs.parse_x509().ok()?);
            theirs.verify_signature(Some(ours.public_key())).ok()
        };
        verify().is_some()
    }
}

/// How long certificates last, and how early they are renewed.
#[derive(Clone, Copy, Debug)]
pub struct Renewal {
    pub validity: Duration,
    pub before: Duration,
    pub now: OffsetDateTime,
}

impl Renewal {
    /// Makes every certificate due.
    pub fn of_everything(self) -> Self {
        let before = Duration::from_secs(u32::MAX.into());
        Self { before, ..self }
    }

    /// Why `found` cannot stay, if it cannot.
    pub fn reason(
        &self,
        found: Option<&Pair>,
        profile: &Profile,
        authority: &Authority,
    ) -> Option<String> {
        let Some(pair) = found else {
            return Some("missing".to_owned());
        };
        let Some(details) = Details::read(&pair.certificate) else {
            return Some("unreadable".to_owned());
        };
        let wanted: BTreeSet<String> = profile.names.iter().cloned().collect();
        let listed =
            |names: Vec<&String>| names.into_iter().cloned().collect::<Vec<_>>().join(", ");
        if !pair.matches() {
            Some("its key does not match".to_owned())
        } else if !authority.signed(&pair.certificate) {
            Some("signed by another authority".to_owned())
        } else if details.common_name != profile.common_name {
            Some(format!("issued to {}", details.common_name))
        } else if !wanted.is_subset(&details.names) {
            Some(format!(
                "lacks {}",
                listed(wanted.difference(&details.names).collect())
            ))
        } else if wanted != details.names {
            Some(format!(
                "still names {}",
                listed(details.names.difference(&wanted).collect())
            ))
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

    fn profile(names: &[&str]) -> Profile {
        Profile::server("api", names.iter().map(|name| (*name).to_owned()))
    }

    #[test]
    fn a_certificate_stays_only_while_it_is_right() {
        let authority = Authority::create("ca").unwrap();
        let wanted = profile(&["a.example", "10.0.0.1"]);
        let renewal = Renewal {
            validity: DAY * 30,
            before: DAY * 5,
            now: OffsetDateTime::now_utc(),
        };
        let issue =
            |by: &Authority, profile: &Profile, days| by.issue(profile, None, DAY * days).unwrap();
        let good = issue(&authority, &wanted, 30);
        let other_key = issue(&authority, &wanted, 30).key;
        for (pair, reason) in [
            (good.clone(), ""),
            (issue(&authority, &wanted, 4), "expires on"),
            (
                issue(&authority, &profile(&["a.example"]), 30),
                "lacks 10.0.0.1",
            ),
            (
                issue(&authority, &profile(&["a.example", "10.0.0.1", "b"]), 30),
                "still names b",
            ),
            (
                issue(&Authority::create("ca").unwrap(), &wanted, 30),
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
                .reason(Some(&pair), &wanted, &authority)
                .unwrap_or_default();
            assert!(
                found.starts_with(reason) && found.is_empty() == reason.is_empty(),
                "{found}"
            );
        }
    }

    #[test]
    fn a_renewal_keeps_the_key() {
        let authority = Authority::create("ca").unwrap();
        let first = authority.issue(&profile(&["a"]), None, DAY).unwrap();
        let second = authority
            .issue(&profile(&["a"]), Some(&first.key), DAY)
            .unwrap();
        assert_eq!(first.key, second.key);
        assert_ne!(first.certificate, second.certificate);
        assert!(second.matches());
    }
}
