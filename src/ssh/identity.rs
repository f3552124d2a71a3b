//! The user's keys and certificates: finding, ordering and unlocking them.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use encoding_rs::UTF_8;
use russh::keys::agent::AgentIdentity;
use russh::keys::{Certificate, PrivateKey, PublicKey, decode_secret_key};

use super::Prompt;
use super::config::Resolved;
use crate::base::lock;
use crate::base::secret::Secret;

const PASSPHRASE_TRIES: usize = 3;

/// A key file, read once for all hosts.
pub(crate) struct KeyFile {
    pub path: PathBuf,
    text: String,
    /// Unknown for an encrypted PEM key with no `.pub` beside it.
    public: Option<PublicKey>,
    /// Unset while the key is locked. The error says why it cannot be used.
    pub private: OnceLock<Result<Arc<PrivateKey>, String>>,
}

impl KeyFile {
    fn read(path: &Path) -> Self {
        let read = read_text(path);
        let text = read.as_deref().unwrap_or_default().to_owned();
        let openssh = PrivateKey::from_openssh(&text).ok();
        let locked = openssh.as_ref().is_some_and(PrivateKey::is_encrypted)
            || text.contains("ENCRYPTED PRIVATE KEY-----")
            || text.contains("Proc-Type: 4,ENCRYPTED");
        let private = OnceLock::new();
        if !locked {
            private.get_or_init(|| {
                read.map_err(|error| error.to_string())?;
                let key = decode_secret_key(&text, None);
                key.map(Arc::new)
                    .map_err(|error| format!("not a usable private key: {error}"))
            });
        }
        // A key that only the agent holds is named by its public half.
        let public = (openssh.map(|key| key.public_key().clone()))
            .or_else(|| Some(private.get()?.as_ref().ok()?.public_key().clone()))
            .or_else(|| PublicKey::from_openssh(text.trim()).ok())
            .or_else(|| {
                PublicKey::from_openssh(read_text(&suffixed(path, ".pub")).ok()?.trim()).ok()
            });
        Self {
            path: path.to_owned(),
            text,
            public,
            private,
        }
    }

    pub(crate) fn public(&self) -> Option<&PublicKey> {
        let unlocked = self.private.get().and_then(|key| key.as_ref().ok());
        unlocked
            .map(|key| key.public_key())
            .or(self.public.as_ref())
    }

    fn ask_passphrase(&self, prompt: &Prompt) -> Result<Arc<PrivateKey>, String> {
        let legacy_rsa = self.text.contains("BEGIN RSA") && self.text.contains("AES-128-CBC");
        if self.text.contains("DEK-Info:") && !legacy_rsa {
            return Err(
                "its PEM encryption is not supported: convert it with `ssh-keygen -p -f`, \
                        or load it with ssh-add"
                    .into(),
            );
        }
        let mut question = format!("Enter passphrase for key '{}': ", self.path.display());
        for _ in 0..PASSPHRASE_TRIES {
            let answer = prompt.ask(&question).map(Secret::new).map_err(|_| {
                "it needs a passphrase and there is no terminal to ask on: load it with ssh-add"
            })?;
            if answer.expose().is_empty() {
                return Err("no passphrase was given".into());
            }
            if let Ok(key) = decode_secret_key(&self.text, Some(answer.expose())) {
                return Ok(Arc::new(key));
            }
            question = format!("Bad passphrase, try again for '{}': ", self.path.display());
        }
        Err("the passphrase was wrong".into())
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let bytes = std::fs::read(path)?;
    let text = UTF_8.decode_with_bom_removal(&bytes).0;
    Ok(text.replace("\r\n", "\n"))
}

fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn read_certificate(path: &Path) -> Option<Certificate> {
    Certificate::from_openssh(read_text(path).ok()?.trim()).ok()
}

/// One thing to offer a host.
#[derive(Clone)]
pub(crate) struct Identity {
    /// Shown in errors.
    pub label: String,
    pub certificate: Option<Certificate>,
    pub source: KeySource,
    /// Whether the user named it for this host.
    pub named: bool,
}

#[derive(Clone)]
pub(crate) enum KeySource {
    Agent(PublicKey),
    File(Arc<KeyFile>),
}

impl Identity {
    pub(crate) fn public(&self) -> Option<&PublicKey> {
        match &self.source {
            KeySource::Agent(key) => Some(key),
            KeySource::File(file) => file.public(),
        }
    }

    fn has_key_of(&self, other: &PublicKey) -> bool {
        self.public()
            .is_some_and(|key| key.key_data() == other.key_data())
    }

    /// Equal for identities that a host cannot tell apart.
    pub(crate) fn id(&self) -> String {
        let certificate = self.certificate.as_ref().and_then(|c| c.to_bytes().ok());
        let blob = certificate.or_else(|| self.public()?.to_bytes().ok());
        blob.map_or_else(|| self.label.clone(), hex::encode)
    }
}

/// The key files of a run, and the one place that asks the operator.
pub(crate) struct Keyring {
    files: Mutex<HashMap<PathBuf, Arc<KeyFile>>>,
    prompt: Arc<tokio::sync::Mutex<Prompt>>,
}

impl Keyring {
    pub(crate) fn new(prompt: Prompt) -> Self {
        Self {
            files: Mutex::default(),
            prompt: Arc::new(prompt.into()),
        }
    }

    fn file(&self, path: &Path) -> Arc<KeyFile> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mut files = lock(&self.files);
        files
            .entry(real)
            .or_insert_with(|| Arc::new(KeyFile::read(path)))
            .clone()
    }

    /// Runs `ask` on a thread of its own: a blocking task would keep the runtime from ending.
    pub(crate) async fn with_prompt<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Prompt) -> T + Send + 'static,
    ) -> Option<T> {
        let prompt = self.prompt.clone().lock_owned().await;
        let (sender, answer) = tokio::sync::oneshot::channel();
        std::thread::Builder::new()
            .spawn(move || drop(sender.send(ask(&prompt))))
            .ok()?;
        answer.await.ok()
    }

    /// Settles `file.private`, asking unless another host already has.
    pub(crate) async fn unlock(&self, file: &Arc<KeyFile>) {
        let asked = file.clone();
        self.with_prompt(move |prompt| {
            asked.private.get_or_init(|| asked.ask_passphrase(prompt));
        })
        .await;
        file.private
            .get_or_init(|| Err("its passphrase could not be asked for".into()));
    }

    /// What to offer `host`. Named keys come first, since a full agent uses up MaxAuthTries.
    pub(crate) fn identities(&self, host: &Resolved, in_agent: &[AgentIdentity]) -> Vec<Identity> {
        let mut plain: Vec<Identity> = Vec::new();
        let mut certificates: Vec<Certificate> = host
            .certificates
            .iter()
            .filter_map(|path| read_certificate(path))
            .collect();
        let named_certificates = certificates.clone();
        for path in host
            .keys
            .iter()
            .filter(|path| !host.default_keys || path.exists())
        {
            certificates.extend(read_certificate(&suffixed(path, "-cert.pub")));
            plain.push(Identity {
                label: path.display().to_string(),
                certificate: None,
                source: KeySource::File(self.file(path)),
                named: !host.default_keys,
            });
        }
        let mut from_agent = Vec::new();
        for held in in_agent {
            let key = held.public_key().into_owned();
            let file = plain.iter().find(|file| file.has_key_of(&key));
            let certified = named_certificates
                .iter()
                .any(|c| c.public_key() == key.key_data());
            if host.identities_only && file.is_none() && !certified {
                continue;
            }
            from_agent.push(Identity {
                label: file.map_or_else(
                    || format!("agent key {:?}", held.comment()),
                    |f| f.label.clone(),
                ),
                certificate: match held {
                    AgentIdentity::Certificate { certificate, .. } => Some(certificate.clone()),
                    AgentIdentity::PublicKey { .. } => None,
                },
                named: certified || file.is_some_and(|file| file.named),
                source: KeySource::Agent(key),
            });
        }
        let mut identities = Vec::new();
        for identity in from_agent.into_iter().chain(plain) {
            let key = identity.public().filter(|_| identity.certificate.is_none());
            let certifies =
                |c: &&Certificate| key.is_some_and(|key| key.key_data() == c.public_key());
            identities.extend(
                certificates
                    .iter()
                    .filter(certifies)
                    .map(|certificate| Identity {
                        certificate: Some(certificate.clone()),
                        ..identity.clone()
                    }),
            );
            identities.push(identity);
        }
        // A key that must be unlocked just to learn whether it helps goes last.
        identities.sort_by_key(|identity| (identity.public().is_none(), !identity.named));
        identities
    }
}
