//! Streams in age's format, and the keys that open them.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};

use age::armor::ArmoredReader;
use age::cli_common::{StdinGuard, read_identities, read_recipients};
use age::secrecy::ExposeSecret;
use age::{DecryptError, Decryptor, Encryptor, Identity};
use age_core::format::{FILE_KEY_BYTES, FileKey, Stanza};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::compat::{
    FuturesAsyncReadCompatExt, FuturesAsyncWriteCompatExt, TokioAsyncReadCompatExt,
    TokioAsyncWriteCompatExt,
};

use super::problem::Problem;

fn encryptor(recipients: &[String]) -> Result<Encryptor, Problem> {
    // The library's error would repeat it.
    if (recipients.iter()).any(|key| key.contains("AGE-SECRET-KEY-") || key.contains("PRIVATE KEY"))
    {
        return Err(Problem::new("cannot encrypt: a recipient is a secret key")
            .help("give the public one, which `age-keygen -y FILE` prints"));
    }
    let unusable = |why: &dyn std::fmt::Display| {
        let why = why.to_string();
        problem!("cannot encrypt: {}", why.lines().next().unwrap_or_default())
            .help("give a public key: age1..., ssh-ed25519 ... or ssh-rsa ...")
    };
    let (none, stdin) = (Vec::new, &mut StdinGuard::new(true));
    let keys = read_recipients(recipients.to_vec(), none(), none(), None, stdin)
        .map_err(|error| unusable(&error))?;
    Encryptor::with_recipients(keys.iter().map(|key| key.as_ref() as &dyn age::Recipient))
        .map_err(|error| unusable(&error))
}

/// Fails unless each of `recipients` is a public key, and one file can be encrypted to all.
pub(crate) fn check(recipients: &[String]) -> Result<(), Problem> {
    // Among others, the library passes over an SSH key of a kind that it cannot use.
    for one in recipients.chunks(1) {
        encryptor(one)?;
    }
    encryptor(recipients).map(drop)
}

/// The file is whole only once the writer has been shut down.
pub(crate) async fn encrypt<W: AsyncWrite + Unpin>(
    recipients: &[String],
    out: W,
) -> Result<impl AsyncWrite + Unpin + use<W>, Problem> {
    let writer = encryptor(recipients)?.wrap_async_output(out.compat_write());
    let writer = writer
        .await
        .map_err(|error| problem!("cannot encrypt: {error}"))?;
    Ok(writer.compat_write())
}

/// The recipient for a file with a private SSH key, if age can decrypt with that.
#[expect(
    deprecated,
    reason = "not post-quantum, but the one key that every operator has"
)]
pub(crate) fn recipient_of(ssh_key: &Path) -> Option<String> {
    let file = io::BufReader::new(std::fs::File::open(ssh_key).ok()?);
    let identity = age::ssh::Identity::from_buffer(file, None).ok()?;
    Some(age::ssh::Recipient::try_from(identity).ok()?.to_string())
}

/// The key of one file. With it, the file is read again without a passphrase or a token.
#[derive(Clone)]
pub(crate) struct Key([u8; FILE_KEY_BYTES]);

impl Identity for Key {
    fn unwrap_stanza(&self, _: &Stanza) -> Option<Result<FileKey, DecryptError>> {
        Some(Ok(FileKey::new(Box::new(self.0))))
    }
}

/// Keeps the key that one of `identities` unwraps.
struct Keeping {
    identities: Vec<Box<dyn Identity>>,
    kept: Cell<Option<Key>>,
}

impl Identity for Keeping {
    fn unwrap_stanza(&self, stanza: &Stanza) -> Option<Result<FileKey, DecryptError>> {
        self.unwrap_stanzas(std::slice::from_ref(stanza))
    }

    fn unwrap_stanzas(&self, stanzas: &[Stanza]) -> Option<Result<FileKey, DecryptError>> {
        let found = (self.identities.iter()).find_map(|one| one.unwrap_stanzas(stanzas))?;
        Some(found.inspect(|key| self.kept.set(Some(Key(*key.expose_secret())))))
    }
}

impl Key {
    /// Tries each file of `identities` on the file at `path`. The error has a line for each.
    pub(crate) fn find(path: &Path, identities: &[PathBuf]) -> Result<Self, Vec<String>> {
        let unwrap = |identity: &Path| -> Result<Option<Self>, Box<dyn std::error::Error>> {
            let names = vec![identity.to_string_lossy().into_owned()];
            let keeping = Keeping {
                identities: read_identities(names, None, &mut StdinGuard::new(false))?,
                kept: Cell::default(),
            };
            let header = Decryptor::new(ArmoredReader::new(std::fs::File::open(path)?))?;
            header.decrypt([&keeping as &dyn Identity].into_iter())?;
            Ok(keeping.kept.take())
        };
        let mut tried = Vec::new();
        for identity in identities {
            match unwrap(identity) {
                Ok(Some(key)) => return Ok(key),
                Ok(None) => {}
                Err(why) => {
                    let why = why.to_string();
                    let why = why.lines().next().unwrap_or_default();
                    tried.push(format!("{}: {why}", identity.display()));
                }
            }
        }
        Err(tried)
    }

    pub(crate) async fn decrypt<R: AsyncRead + Unpin>(
        &self,
        file: R,
    ) -> io::Result<impl AsyncRead + Unpin + use<R>> {
        let header = Decryptor::new_async(ArmoredReader::from_async_reader(file.compat())).await;
        let plain = header.and_then(|it| it.decrypt_async([self as &dyn Identity].into_iter()));
        Ok(plain.map_err(io::Error::other)?.compat())
    }
}
