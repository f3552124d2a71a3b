//! `RevokedHostKeys`: a list of public keys, or a key revocation list (KRL) from `ssh-keygen -k`.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use encoding_rs::UTF_8;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, PublicKey};

const KRL_MAGIC: &[u8] = b"SSHKRL\n\0";

/// Whether `file` revokes `key`, its certificate or that one's CA. An error says what is wrong
/// with the file.
pub(super) fn revokes(
    file: &[u8],
    key: &KeyData,
    certificate: Option<&Certificate>,
) -> Result<bool, String> {
    let keys = [Some(key), certificate.map(Certificate::signature_key)];
    let keys = Vec::from_iter(keys.into_iter().flatten());
    match file.strip_prefix(KRL_MAGIC) {
        Some(krl) => in_krl(Fields(krl), &keys, certificate)
            .ok_or_else(|| "the KRL is damaged, or has a section that is not supported".into()),
        None => in_list(&UTF_8.decode(file).0, &keys),
    }
}

fn in_list(text: &str, keys: &[&KeyData]) -> Result<bool, String> {
    for (line, number) in text.lines().map(str::trim).zip(1_usize..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let bytes = (line.split_whitespace().nth(1)).and_then(|word| BASE64.decode(word).ok());
        let listed = bytes.and_then(|bytes| PublicKey::from_bytes(&bytes).ok());
        let listed = listed.ok_or_else(|| format!("line {number} is not a public key"))?;
        let listed = listed.key_data();
        if keys.contains(&listed.certificate().map_or(listed, Certificate::public_key)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn blob(key: &KeyData) -> Option<Vec<u8>> {
    PublicKey::from(key.clone()).to_bytes().ok()
}

/// The format is that of `PROTOCOL.krl` in OpenSSH's source.
fn in_krl(mut krl: Fields, keys: &[&KeyData], certificate: Option<&Certificate>) -> Option<bool> {
    if u32::from_be_bytes(krl.take()?) != 1 {
        return None;
    }
    // Its own version, its date and its flags; a reserved field and a comment.
    krl.take::<24>()?;
    krl.string()?;
    krl.string()?;
    let mut is_revoked = false;
    while let Some([kind]) = krl.take::<1>() {
        let mut section = Fields(krl.string()?);
        match kind {
            1 => is_revoked |= in_certificates(section, certificate)?,
            2 | 3 | 5 => {
                let listed = section.strings()?;
                for key in keys {
                    let blob = blob(key)?;
                    let wanted = match kind {
                        2 => blob,
                        3 => digest(&SHA1_FOR_LEGACY_USE_ONLY, &blob).as_ref().to_vec(),
                        _ => digest(&SHA256, &blob).as_ref().to_vec(),
                    };
                    is_revoked |= listed.contains(&wanted.as_slice());
                }
            }
            255 => section.optional_extension()?,
            _ => return None,
        }
    }
    Some(is_revoked)
}

fn in_certificates(mut section: Fields, certificate: Option<&Certificate>) -> Option<bool> {
    let (ca, _reserved) = (section.string()?, section.string()?);
    // A section without a CA is about every CA.
    let is_of_ca = |certificate: &&Certificate| {
        ca.is_empty() || blob(certificate.signature_key()).as_deref() == Some(ca)
    };
    let Some(certificate) = certificate.filter(is_of_ca) else {
        return Some(false);
    };
    let serial = certificate.serial();
    let mut is_revoked = false;
    while let Some([kind]) = section.take::<1>() {
        let mut data = Fields(section.string()?);
        is_revoked |= match kind {
            0x20 => std::iter::from_fn(|| data.number()).any(|listed| listed == serial),
            0x21 => (data.number()?..=data.number()?).contains(&serial),
            0x22 => {
                let (first, bitmap) = (data.number()?, data.string()?);
                serial.checked_sub(first).is_some_and(|bit| {
                    let index = usize::try_from(bit / 8).unwrap_or(usize::MAX);
                    let byte = bitmap.iter().nth_back(index).copied().unwrap_or(0);
                    byte & (1_u8 << (bit % 8)) != 0
                })
            }
            0x23 => data.strings()?.contains(&certificate.key_id().as_bytes()),
            0x39 => data.optional_extension().map(|()| false)?,
            _ => return None,
        };
    }
    Some(is_revoked)
}

/// What is left to read, in SSH's wire format.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk::<N>()?;
        self.0 = rest;
        Some(*first)
    }

    fn number(&mut self) -> Option<u64> {
        self.take().map(u64::from_be_bytes)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.take()?);
        let (first, rest) = self.0.split_at_checked(length as usize)?;
        self.0 = rest;
        Some(first)
    }

    fn strings(&mut self) -> Option<Vec<&'a [u8]>> {
        let mut all = Vec::new();
        while !self.0.is_empty() {
            all.push(self.string()?);
        }
        Some(all)
    }

    /// `None` for an extension that is critical, since none is known.
    fn optional_extension(&mut self) -> Option<()> {
        self.string()?;
        (self.take::<1>()? == [0]).then_some(())
    }
}
