//! The `certificates` section.

use std::time::Duration;

use humantime::format_duration;
use time::OffsetDateTime;

use super::reader::Reader;
use super::values;
use crate::base::event::Failure;
use crate::base::problem::Problem;
use crate::base::secret::Secret;
use crate::base::x509::{Ca, Details, KeyType, Pair, pem};
use crate::base::yaml;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Certificates {
    pub validity: Duration,
    pub renew_before: Duration,
    pub key_type: KeyType,
    pub auto_renew: bool,
    pub ca: Option<UsersCa>,
}

/// The user's CA, in place of a Kubernetes CA made for the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct UsersCa {
    /// Without its issuers: trusting them would admit all that they sign.
    pub certificate: String,
    /// Needed only until the hosts hold it.
    key: Option<Secret>,
}

impl UsersCa {
    /// The CA, for a cluster that is to begin signing with it.
    pub(crate) fn ca(&self) -> Result<Ca, Failure> {
        let key = self.key.clone().ok_or_else(|| {
            Failure::new("the hosts do not hold the key of certificates.ca")
                .with_help("set certificates.ca.key_file; it can go again after this run")
        })?;
        let now = OffsetDateTime::now_utc();
        let is_valid = |cert: Details| (cert.not_before..cert.not_after).contains(&now);
        if !Details::read(&self.certificate).is_some_and(is_valid) {
            return Err(
                Failure::new("certificates.ca has expired, or is not valid yet")
                    .with_help("name a CA that is valid now"),
            );
        }
        let certificate = self.certificate.clone();
        Ok(Ca(Pair { certificate, key }))
    }
}

fn users_ca(reader: &Reader) -> Option<UsersCa> {
    let certificate = reader.value("certificates.ca.cert_file", |text| {
        let first = pem::first(&values::certificates(text, reader.folder())?);
        match Ca::unfit(&first) {
            None => Ok(first),
            Some(why) => Err(values::refuse(text, why)
                .help("name a PEM file that starts with the CA that is to sign")),
        }
    })?;
    let key = reader.value("certificates.ca.key_file", |text| {
        let file = yaml::read_text(&values::existing_file(text, reader.folder())?)?;
        let pair = Pair {
            certificate: certificate.clone(),
            key: Secret::new(pem::key(&file).unwrap_or_default()),
        };
        match pair.matches() {
            true => Ok(pair.key),
            false => Err(values::refuse(
                text,
                "is not the key of the first certificate in cert_file",
            )
            .help("name its RSA or ECDSA key, in PEM and without a passphrase")),
        }
    });
    Some(UsersCa { certificate, key })
}

pub(super) fn read(reader: &Reader) -> Option<Certificates> {
    let validity = reader.value("certificates.validity", values::duration);
    let key_type = reader.choice("certificates.key_type", &KeyType::ALL);
    let auto_renew = reader.value("certificates.auto_renew", values::boolean);
    let ca = users_ca(reader);
    let renew_before = reader.value("certificates.renew_before", values::duration)?;
    let validity = validity?;
    if renew_before >= validity {
        let cause = format!(
            "{} is not less than the validity of {}, so a new certificate would be due at once",
            spell(renew_before),
            spell(validity)
        );
        let help = format!("set it to about {}", spell(validity / 3));
        reader.refuse("certificates.renew_before", Problem::new(cause).help(help));
    }
    Some(Certificates {
        validity,
        renew_before,
        key_type: key_type?,
        auto_renew: auto_renew?,
        ca,
    })
}

fn spell(time: Duration) -> String {
    match time.as_secs() / (24 * 3600) {
        0 => format_duration(Duration::from_secs(time.as_secs())).to_string(),
        days => format!("{days}d"),
    }
}
