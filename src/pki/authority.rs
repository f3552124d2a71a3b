//! Making certificate authorities, and signing with them.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, SerialNumber,
};
use time::OffsetDateTime;

use super::Profile;
use crate::event::Failure;
use crate::secret::Secret;

const AUTHORITY_VALIDITY: Duration = Duration::from_secs(3650 * 24 * 3600);
/// As kubeadm does, so that a host whose clock is a little behind accepts a new certificate.
const BACKDATING: Duration = Duration::from_secs(300);

/// A certificate and its private key, both PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub certificate: String,
    pub key: Secret,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authority(pub Pair);

impl From<rcgen::Error> for Failure {
    fn from(error: rcgen::Error) -> Self {
        Failure::new(format!("cannot make a certificate: {error}"))
    }
}

fn parameters(
    names: &[String],
    common_name: &str,
    validity: Duration,
) -> Result<CertificateParams, Failure> {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = now - BACKDATING;
    params.not_after = time::Duration::try_from(validity)
        .ok()
        .and_then(|validity| now.checked_add(validity))
        .ok_or_else(|| Failure::new("the certificate would outlast the year 9999"))?;
    // rcgen would derive the serial from the key, which a renewal keeps.
    params.serial_number = Some(SerialNumber::from_slice(super::random_name(18)?.as_bytes()));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

impl Authority {
    pub fn create(common_name: &str) -> Result<Self, Failure> {
        let mut params = parameters(&[], common_name, AUTHORITY_VALIDITY)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate()?;
        Ok(Self(Pair {
            certificate: params.self_signed(&key)?.pem(),
            key: Secret::new(key.serialize_pem()),
        }))
    }

    pub fn certificate(&self) -> &str {
        &self.0.certificate
    }

    /// Signs a certificate for `key`, or for a new key if there is no usable one.
    ///
    /// Keeping the key means that a crash between two writes never leaves a mismatched pair.
    pub fn issue(
        &self,
        profile: &Profile,
        key: Option<&Secret>,
        validity: Duration,
    ) -> Result<Pair, Failure> {
        let mut params = parameters(&profile.names, &profile.common_name, validity)?;
        if let Some(group) = &profile.group {
            params
                .distinguished_name
                .push(DnType::OrganizationName, group.as_str());
        }
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        if !profile.names.is_empty() {
            params
                .extended_key_usages
                .push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        if profile.client {
            params
                .extended_key_usages
                .push(ExtendedKeyUsagePurpose::ClientAuth);
        }
        let kept = key.and_then(|pem| Some((KeyPair::from_pem(pem.expose()).ok()?, pem.clone())));
        let (key, key_pem) = match kept {
            Some(kept) => kept,
            None => {
                let key = KeyPair::generate()?;
                let pem = Secret::new(key.serialize_pem());
                (key, pem)
            }
        };
        let signer = KeyPair::from_pem(self.0.key.expose())?;
        let issuer = Issuer::from_ca_cert_pem(self.certificate(), signer)?;
        Ok(Pair {
            certificate: params.signed_by(&key, &issuer)?.pem(),
            key: key_pem,
        })
    }
}
