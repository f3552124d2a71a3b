//! Reading certificates.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rcgen::KeyPair;
use time::OffsetDateTime;
use x509_parser::prelude::{GeneralName, Pem, X509Certificate};

use super::{Ca, KeyType, Pair};

/// What a certificate says.
#[derive(Clone, Debug)]
pub(crate) struct Details {
    pub common_name: String,
    pub names: BTreeSet<String>,
    pub subject: String,
    pub issuer: String,
    /// In hexadecimal.
    pub serial: String,
    pub not_before: OffsetDateTime,
    pub not_after: OffsetDateTime,
    pub key_type: Option<KeyType>,
    public_key: Vec<u8>,
}

pub(crate) fn first_certificate(text: &str) -> Option<Pem> {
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
    pub(crate) fn read(text: &str) -> Option<Self> {
        Self::of_der(&first_certificate(text)?.contents)
    }

    pub(crate) fn of_der(bytes: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(bytes).ok()?;
        let common_name = certificate.subject().iter_common_name().next();
        let common_name = common_name.and_then(|name| name.as_str().ok());
        let key = certificate.public_key().parsed().ok();
        Some(Self {
            common_name: common_name.unwrap_or_default().to_owned(),
            names: alternative_names(&certificate),
            subject: certificate.subject().to_string(),
            issuer: certificate.issuer().to_string(),
            serial: hex::encode_upper(certificate.serial.to_bytes_be()),
            key_type: key.as_ref().and_then(KeyType::of),
            not_before: certificate.validity().not_before.to_datetime(),
            not_after: certificate.validity().not_after.to_datetime(),
            public_key: certificate.public_key().subject_public_key.data.to_vec(),
        })
    }
}

impl Pair {
    /// Whether the key is the certificate's.
    pub fn matches(&self) -> bool {
        let key = KeyPair::from_pem(self.key.expose());
        let details = Details::read(&self.certificate);
        details
            .is_some_and(|details| key.is_ok_and(|key| details.public_key == key.public_key_raw()))
    }
}

impl Ca {
    pub(crate) fn signed(&self, certificate: &str) -> bool {
        let verify = || {
            let ca = first_certificate(self.certificate())?;
            let leaf = first_certificate(certificate)?;
            let (ca, leaf) = (ca.parse_x509().ok()?, leaf.parse_x509().ok()?);
            leaf.verify_signature(Some(ca.public_key())).ok()
        };
        verify().is_some()
    }
}
