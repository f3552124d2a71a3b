//! A host that can be logged in to, and nothing more.

use super::{Error, Host, UnknownKey};

/// For looking at host keys before it is known who answers.
#[derive(Clone)]
pub(crate) struct Login(Host);

impl From<Host> for Login {
    fn from(host: Host) -> Self {
        Self(host)
    }
}

impl Login {
    pub(crate) fn name(&self) -> &str {
        self.0.name()
    }

    /// Connects if the host has no key on record, and returns the error about its unknown key.
    pub(crate) async fn unknown_key(&self) -> Option<Error> {
        let error = self.0.is_new().then(|| self.0.connect())?.await.err()?;
        error.unknown_key.is_some().then_some(error)
    }

    /// Makes the next call connect, though the last attempt has only just failed.
    pub(crate) async fn forget_failure(&self) {
        self.0.0.link.forget_failure().await;
    }

    /// Whether the key is its own, and not a jump host's.
    pub(crate) fn offered(&self, key: &UnknownKey) -> bool {
        self.0.0.link.resolved() == Ok(&key.resolved)
    }
}
