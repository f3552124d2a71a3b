//! Text that must never be shown, and the filter that keeps it out of everything printed.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{LazyLock, PoisonError, RwLock};

use regex::Regex;
use secrecy::{ExposeSecret, SecretString};

/// What stands in output where a secret was.
pub(crate) const MASK: &str = "********";

/// Masking anything shorter would garble ordinary words, and so give the secret away.
pub(super) const SHORTEST_MASKED: usize = 6;

static KNOWN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

/// Private keys (also when cut off), a kubeconfig's key data, registry credentials, bootstrap tokens.
static RECOGNISABLE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        r#"|(?<keep>client-key-data"?: *"?|\bauth = ")[A-Za-z0-9+/=]+"#,
        r"|(?<keep2>(?i:token)[^\n]{0,8}?)[a-z0-9]{6}\.[a-z0-9]{16}",
    ))
    .ok()
});

/// A password, token or key. It has no `Display`, and making one teaches [`redact`] its text.
#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        // PEM keys are recognised by their shape, which keeps the list short.
        if text.len() >= SHORTEST_MASKED && !text.starts_with("-----BEGIN") {
            let mut known = KNOWN.write().unwrap_or_else(PoisonError::into_inner);
            known.insert(text.clone());
        }
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Masks every known or recognisable secret in `text`.
pub(crate) fn redact(text: &str) -> Cow<'_, str> {
    let mut text = match RECOGNISABLE.as_ref() {
        Some(shapes) => shapes.replace_all(text, format!("${{keep}}${{keep2}}{MASK}")),
        None => Cow::Borrowed(text),
    };
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    let mut found: Vec<&String> = known.iter().filter(|s| text.contains(*s)).collect();
    // Longest first, so that a secret inside another does not leave the rest showing.
    found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    for secret in found {
        text = Cow::Owned(text.replace(secret, MASK));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_secrets_are_masked_whole() {
        let _inner = Secret::new("hunter2-a");
        let outer = Secret::new("hunter2-a-longer");
        assert_eq!(redact("x hunter2-a-longer y"), "x ******** y");
        assert_eq!(format!("{outer:?}"), MASK);
    }

    #[test]
    fn secrets_are_recognised_by_shape() {
        for (text, shown) in [
            (
                "a\n-----BEGIN EC PRIVATE KEY-----\nQUJD\n-----END EC PRIVATE KEY-----\nb",
                "a\n********\nb",
            ),
            ("-----BEGIN PRIVATE KEY-----\nQUJD", "********"),
            ("client-key-data: QUJD==\n", "client-key-data: ********\n"),
            ("token: abcdef.0123456789abcdef", "token: ********"),
            (
                "worker.internalnetwork1.example",
                "worker.internalnetwork1.example",
            ),
        ] {
            assert_eq!(redact(text), shown);
        }
    }
}
