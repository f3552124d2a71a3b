//! Reads what Ansible Vault encrypted.
//!
//! The passwords belong to the process, as in Ansible: any file or variable may turn out to be
//! encrypted, wherever it is read. What is decrypted is masked in all output from then on.

mod envelope;
mod masking;
mod password;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use encoding_rs::UTF_8;

use self::envelope::{Envelope, MARK};
use super::lock;
use super::problem::{Location, Problem};

pub(crate) use masking::{has_secrets, is_secret, mask, mask_derived, mask_variable};
pub(crate) use password::read_password;

/// The label of a password, or of encrypted text, that was given none.
pub(crate) const DEFAULT_LABEL: &str = "default";

struct Keyring {
    passwords: Vec<(String, Vec<u8>)>,
    labels_must_match: bool,
    /// Deriving a key is slow on purpose, and a variable is read for each host and task.
    revealed: BTreeMap<String, String>,
}

fn keyring() -> MutexGuard<'static, Keyring> {
    static KEYRING: Mutex<Keyring> = Mutex::new(Keyring {
        passwords: Vec::new(),
        labels_must_match: false,
        revealed: BTreeMap::new(),
    });
    lock(&KEYRING)
}

pub(crate) fn add_password(label: &str, password: Vec<u8>) {
    // Ansible counts a byte order mark as part of the password, so both forms are tried.
    if let Some(bare) = password.strip_prefix("\u{feff}".as_bytes()) {
        keyring().passwords.push((label.into(), bare.into()));
    }
    keyring().passwords.push((label.into(), password));
}

pub(crate) fn has_passwords() -> bool {
    !keyring().passwords.is_empty()
}

/// From now on, tries only the passwords whose label is the text's: `vault_id_match`.
pub(crate) fn require_matching_labels() {
    keyring().labels_must_match = true;
}

pub(crate) fn is_encrypted(bytes: &[u8]) -> bool {
    let head = bytes.get(..2 * MARK.len()).unwrap_or(bytes);
    UTF_8.decode_with_bom_removal(head).0.starts_with(MARK)
}

/// A file's content for `copy` and the like: decrypted and masked if it is encrypted, else as it is.
pub(crate) fn open_file(bytes: Vec<u8>, origin: &Location) -> Result<Vec<u8>, Problem> {
    let was_encrypted = is_encrypted(&bytes);
    let plain = decrypt(bytes, origin)?;
    if was_encrypted && let Ok(text) = std::str::from_utf8(&plain) {
        mask(text);
    }
    Ok(plain)
}

/// As [`open_file`], for a caller that knows which parts to mask.
pub(crate) fn decrypt(bytes: Vec<u8>, origin: &Location) -> Result<Vec<u8>, Problem> {
    if !is_encrypted(&bytes) {
        return Ok(bytes);
    }
    let opened = keyring().open(bytes);
    opened.map_err(|problem| placed(problem, Some(origin)))
}

/// The text of a `!vault` value.
pub(crate) fn reveal(encrypted: &str, origin: Option<&Location>) -> Result<String, Problem> {
    let mut keyring = keyring();
    if let Some(text) = keyring.revealed.get(encrypted) {
        return Ok(text.clone());
    }
    let plain = keyring.open(encrypted).map_err(|why| placed(why, origin))?;
    let text = String::from_utf8(plain).map_err(|_| {
        let problem = Problem::new("the Vault value is not UTF-8 text");
        placed(
            problem.help("keep binary data in an encrypted file"),
            origin,
        )
    })?;
    mask(&text);
    keyring.revealed.insert(encrypted.into(), text.clone());
    Ok(text)
}

fn placed(problem: Problem, origin: Option<&Location>) -> Problem {
    Problem {
        location: origin.cloned(),
        ..problem
    }
}

impl Keyring {
    fn open(&self, sealed: impl AsRef<[u8]>) -> Result<Vec<u8>, Problem> {
        let envelope = Envelope::parse(&UTF_8.decode(sealed.as_ref()).0)?;
        let label = envelope.label.as_deref().unwrap_or(DEFAULT_LABEL);
        let (named, others): (Vec<_>, Vec<_>) =
            self.passwords.iter().partition(|(name, _)| name == label);
        let others = others.into_iter().filter(|_| !self.labels_must_match);
        let mut each = named.into_iter().chain(others);
        if let Some(plain) = each.find_map(|(_, password)| envelope.open(password)) {
            return Ok(plain);
        }
        let cause = match self.passwords.is_empty() {
            true => "this is encrypted with Ansible Vault, and no password was given",
            false => "this is encrypted with Ansible Vault, and no password given opens it",
        };
        Err(Problem::new(cause).help(match label {
            DEFAULT_LABEL => "give it with --vault-password-file FILE or --ask-vault-pass".into(),
            _ => format!("give it with --vault-id {label}@FILE or --vault-id {label}@prompt"),
        }))
    }
}
