//! Making CAs, and signing with them.

use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, SerialNumber,
};
use time::OffsetDateTime;
use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::prelude::{ParsedExtension, X509Name};

use super::details::first_certificate;
use super::{Details, KeyType, Profile, pem};
use crate::base::event::Failure;
use crate::base::hash::random_name;
use crate::base::secret::Secret;

const CA_VALIDITY: Duration = Duration::from_secs(3650 * 24 * 3600);
/// As kubeadm does, so that a host whose clock is a little behind accepts a new certificate.
const BACKDATING: Duration = Duration::from_secs(300);

/// A certificate and its private key, both PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub certificate: String,
    pub key: Secret,
}

/// A CA's key and bundle: its own certificate first, then any others that are trusted with it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ca(pub Pair);

impl From<rcgen::Error> for Failure {
    fn from(error: rcgen::Error) -> Self {
        failure!("cannot make a certificate: {error}")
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
    params.serial_number = Some(SerialNumber::from_slice(random_name(18)?.as_bytes()));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn ca_parameters(common_name: &str) -> Result<CertificateParams, Failure> {
    let mut params = parameters(&[], common_name, CA_VALIDITY)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

/// Names are compared byte by byte, so each string keeps its type.
fn copy_name(name: &X509Name<'_>) -> Option<DistinguishedName> {
    let mut copy = DistinguishedName::new();
    for attribute in name.iter_attributes() {
        let text = attribute.as_str().ok()?;
        let value = match attribute.attr_value().tag() {
            Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
            Tag::Ia5String => DnValue::Ia5String(text.try_into().ok()?),
            _ => DnValue::Utf8String(text.to_owned()),
        };
        let kind = Vec::from_iter(attribute.attr_type().iter()?);
        copy.push(DnType::from_oid(&kind), value);
    }
    Some(copy)
}

impl Ca {
    pub fn create(common_name: &str) -> Result<Self, Failure> {
        Self::create_with(common_name, KeyType::default())
    }

    pub(crate) fn create_with(common_name: &str, key_type: KeyType) -> Result<Self, Failure> {
        let (params, key) = (ca_parameters(common_name)?, key_type.generate()?);
        let certificate = params.self_signed(&KeyPair::from_pem(key.expose())?)?.pem();
        Ok(Self(Pair { certificate, key }))
    }

    /// Why `certificate` cannot serve as a CA certificate, if it cannot.
    pub(crate) fn unfit(certificate: &str) -> Option<&'static str> {
        let block = first_certificate(certificate);
        let Some(found) = block.as_ref().and_then(|block| block.parse_x509().ok()) else {
            return Some("is not a certificate");
        };
        let subject = found.subject();
        let attributes = subject.iter_attributes().count();
        let may_sign = found.key_usage().ok().flatten();
        if !found.is_ca() || may_sign.is_some_and(|usage| !usage.value.key_cert_sign()) {
            Some("is not a CA certificate: it may not sign others")
        } else if attributes == 0
            || subject.iter().any(|set| set.iter().count() != 1)
            || copy_name(subject).is_none_or(|copy| copy.iter().count() != attributes)
        {
            Some("has a subject that is empty, repeats an attribute, or is not in UTF-8")
        } else {
            None
        }
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>, Failure> {
        let signer = KeyPair::from_pem(self.0.key.expose())?;
        Ok(Issuer::from_ca_cert_pem(self.certificate(), signer)?)
    }

    /// Cross-signs `other`, so that whoever trusts `self` accepts what `other` signs.
    pub(crate) fn cross_sign(&self, other: &Self) -> Result<String, Failure> {
        let unreadable = || Failure::new("the new CA's certificate cannot be read");
        let block = first_certificate(other.certificate()).ok_or_else(unreadable)?;
        let parsed = block.parse_x509().map_err(|_| unreadable())?;
        let mut params = ca_parameters("")?;
        params.distinguished_name = copy_name(parsed.subject()).ok_or_else(unreadable)?;
        params.use_authority_key_identifier_extension = true;
        for extension in parsed.extensions() {
            if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
                params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
            }
        }
        let key = KeyPair::from_pem(other.0.key.expose())?;
        Ok(params.signed_by(&key, &self.issuer()?)?.pem())
    }

    /// Whether `certificate` is its own, or one that is trusted beside it.
    pub(crate) fn trusts(&self, certificate: &str) -> bool {
        let wanted = pem::first(certificate);
        pem::certificates(self.certificate()).any(|found| found == wanted)
    }

    /// Its own certificate, if another CA signed that.
    pub(crate) fn as_intermediate(&self) -> Option<String> {
        let ca = Details::read(self.certificate())?;
        (ca.subject != ca.issuer).then(|| pem::first(self.certificate()))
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
        let usages = &mut params.extended_key_usages;
        if !profile.names.is_empty() {
            usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        if profile.client {
            usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        }
        let key = match key.filter(|key| KeyPair::from_pem(key.expose()).is_ok()) {
            Some(kept) => kept.clone(),
            None => KeyType::default().generate()?,
        };
        let pair = KeyPair::from_pem(key.expose())?;
        let certificate = params.signed_by(&pair, &self.issuer()?)?.pem();
        Ok(Pair { certificate, key })
    }
}
