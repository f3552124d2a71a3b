//! The kinds of key that a certificate can be issued for.

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_RSA_SHA256, RsaKeySize};
use x509_parser::public_key::PublicKey;

use crate::base::event::Failure;
use crate::base::secret::Secret;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum KeyType {
    #[default]
    EcdsaP256,
    Rsa2048,
    Rsa3072,
    Rsa4096,
}

impl KeyType {
    pub(crate) const ALL: [Self; 4] =
        [Self::EcdsaP256, Self::Rsa2048, Self::Rsa3072, Self::Rsa4096];

    /// As kubeadm spells it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::EcdsaP256 => "ECDSA-P256",
            Self::Rsa2048 => "RSA-2048",
            Self::Rsa3072 => "RSA-3072",
            Self::Rsa4096 => "RSA-4096",
        }
    }

    pub(crate) fn generate(self) -> Result<Secret, Failure> {
        let rsa = |size| KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, size);
        let key = match self {
            Self::EcdsaP256 => KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256),
            Self::Rsa2048 => rsa(RsaKeySize::_2048),
            Self::Rsa3072 => rsa(RsaKeySize::_3072),
            Self::Rsa4096 => rsa(RsaKeySize::_4096),
        };
        Ok(Secret::new(key?.serialize_pem()))
    }

    pub(crate) fn of(key: &PublicKey<'_>) -> Option<Self> {
        match (key, key.key_size()) {
            (PublicKey::EC(_), 256) => Some(Self::EcdsaP256),
            (PublicKey::RSA(_), 2048) => Some(Self::Rsa2048),
            (PublicKey::RSA(_), 3072) => Some(Self::Rsa3072),
            (PublicKey::RSA(_), 4096) => Some(Self::Rsa4096),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::x509::{Ca, Details};

    #[test]
    fn each_type_makes_the_key_that_it_names() {
        for wanted in KeyType::ALL {
            let ca = Ca::create_with("ca", wanted).unwrap();
            let found = Details::read(ca.certificate()).unwrap();
            assert_eq!(found.key_type, Some(wanted));
        }
    }
}
