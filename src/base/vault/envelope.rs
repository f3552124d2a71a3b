//! Vault's format: a header, then in hex a salt, an HMAC and text encrypted with AES-256-CTR.

use std::num::NonZeroU32;

use aws_lc_rs::cipher::{AES_256, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::{hmac, pbkdf2};

use crate::base::problem::Problem;

pub(super) const MARK: &str = "$ANSIBLE_VAULT";
const ROUNDS: u32 = 10_000;
const BLOCK_BYTES: usize = 16;

pub(super) struct Envelope {
    /// The vault id of format 1.2.
    pub label: Option<String>,
    salt: Vec<u8>,
    tag: Vec<u8>,
    encrypted: Vec<u8>,
}

impl Envelope {
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let damaged = || {
            Problem::new("the Vault text is damaged")
                .help("paste all of `ansible-vault`'s output, after `!vault |` if it is one value")
        };
        let text = text.trim_start();
        let (header, body) = text.split_once(['\n', '\r']).ok_or_else(damaged)?;
        let label = match Vec::from_iter(header.split(';').map(str::trim)).as_slice() {
            [MARK, "1.1" | "1.2", "AES256"] => None,
            [MARK, "1.1" | "1.2", "AES256", label, ..] => Some((*label).to_owned()),
            [MARK, _, cipher] | [MARK, _, cipher, _] if !cipher.contains(' ') => {
                return Err(
                    Problem::new("only Vault's formats 1.1 and 1.2 with AES256 are read")
                        .help("encrypt it again with `ansible-vault rekey`"),
                );
            }
            _ => return Err(damaged()),
        };
        let body = hex::decode(String::from_iter(body.split_whitespace()));
        let body = body.map_err(|_| damaged())?;
        let mut parts = body.splitn(3, |byte| *byte == b'\n');
        let mut next = || {
            let part = parts.next().and_then(|part| hex::decode(part).ok());
            part.filter(|part| !part.is_empty()).ok_or_else(damaged)
        };
        let (salt, tag, encrypted) = (next()?, next()?, next()?);
        if !encrypted.len().is_multiple_of(BLOCK_BYTES) {
            return Err(damaged());
        }
        Ok(Self {
            label,
            salt,
            tag,
            encrypted,
        })
    }

    /// The content, if this is its password and nothing has been altered.
    pub(crate) fn open(&self, password: &[u8]) -> Option<Vec<u8>> {
        let mut derived = [0; 80];
        let (hash, rounds) = (pbkdf2::PBKDF2_HMAC_SHA256, NonZeroU32::new(ROUNDS)?);
        pbkdf2::derive(hash, rounds, &self.salt, password, &mut derived);
        let (cipher_key, rest) = derived.split_first_chunk::<32>()?;
        let (tag_key, counter) = rest.split_first_chunk::<32>()?;
        let tag_key = hmac::Key::new(hmac::HMAC_SHA256, tag_key);
        hmac::verify(&tag_key, &self.encrypted, &self.tag).ok()?;
        let key = DecryptingKey::ctr(UnboundCipherKey::new(&AES_256, cipher_key).ok()?).ok()?;
        let counter: [u8; BLOCK_BYTES] = counter.try_into().ok()?;
        let mut plain = self.encrypted.clone();
        (key.decrypt(&mut plain, DecryptionContext::Iv128(counter.into()))).ok()?;
        let padding = usize::from(*plain.last()?);
        plain.truncate(plain.len().checked_sub(padding)?);
        Some(plain)
    }
}
