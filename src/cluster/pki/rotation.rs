//! The record of a change of the cluster's shared keys.
//!
//! Every control plane holds it, and the copy with the highest serial counts. While a rotation
//! lasts, the record and not the key files says what signs and what is trusted, so every command
//! works toward the recorded stage, and a half-written set of files misleads none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::event::Failure;
use crate::base::x509::pem;
use crate::config::layout;
use crate::host::files::{DesiredFile, HostFiles};
use crate::host::membership;

/// One of the shared keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Part {
    Kubernetes,
    Etcd,
    FrontProxy,
    ServiceAccount,
    Secrets,
}

impl Part {
    pub(crate) const CAS: [Self; 3] = [Self::Kubernetes, Self::Etcd, Self::FrontProxy];
    pub(crate) const ALL: [Self; 5] = [
        Self::Kubernetes,
        Self::Etcd,
        Self::FrontProxy,
        Self::ServiceAccount,
        Self::Secrets,
    ];

    /// As `certs rotate-ca --only` takes it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Kubernetes => "kubernetes",
            Self::Etcd => "etcd",
            Self::FrontProxy => "front-proxy",
            Self::ServiceAccount => "service-account-key",
            Self::Secrets => "secrets-key",
        }
    }

    /// Its key is `STEM.key` in the PKI folder.
    pub(crate) fn stem(self) -> &'static str {
        match self {
            Self::Kubernetes => "ca",
            Self::Etcd => "etcd/ca",
            Self::FrontProxy => "front-proxy-ca",
            Self::ServiceAccount => "sa",
            Self::Secrets => "encryption",
        }
    }

    pub(super) fn path(self, extension: &str) -> String {
        layout::pki(&format!("{}.{extension}", self.stem()))
    }
}

/// A stage is recorded only once every host has come through the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Stage {
    /// The old key signs, and both are trusted.
    Trust,
    /// The new key signs, and both are trusted.
    Reissue,
    /// Only the new key is trusted.
    Drop,
    #[default]
    Done,
}

impl Stage {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Trust => "trust",
            Self::Reissue => "reissue",
            Self::Drop => "drop",
            Self::Done => "done",
        }
    }
}

/// A private key, and what others need to trust it: certificates, public keys, or nothing.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KeyMaterial {
    pub public: String,
    pub key: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct KeyChange {
    pub old: KeyMaterial,
    pub new: KeyMaterial,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rotation {
    format: u32,
    /// 0 in a cluster that has never rotated, and so has no record.
    serial: u64,
    stage: Stage,
    parts: BTreeMap<Part, KeyChange>,
    /// The new Kubernetes CA, cross-signed by the old, for clients that know only the old.
    bridge: String,
    /// Certificates and public keys that were dropped. A backup that holds one cannot revive it.
    retired: BTreeSet<String>,
    /// Oldest first. They write nothing, and stay because snapshots need them.
    earlier_secrets_keys: Vec<String>,
}

/// Leaves out the keys.
impl fmt::Debug for Rotation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.stage, self.parts())
    }
}

impl Rotation {
    pub(crate) fn newest<'a>(
        copies: impl IntoIterator<Item = &'a HostFiles>,
    ) -> Result<Self, Failure> {
        let mut newest = Self::default();
        for files in copies {
            let copy: Option<Self> = membership::read(files, layout::ROTATION)?;
            newest = copy
                .filter(|copy| copy.serial > newest.serial)
                .unwrap_or(newest);
        }
        Ok(newest)
    }

    pub(crate) fn file(&self) -> Option<DesiredFile> {
        let text = serde_json::to_string_pretty(self).ok()?;
        (self.serial > 0).then(|| DesiredFile::private(layout::ROTATION, text + "\n"))
    }

    pub(crate) fn stage(&self) -> Stage {
        self.stage
    }

    /// What is being rotated.
    pub(crate) fn parts(&self) -> BTreeSet<Part> {
        self.parts.keys().copied().collect()
    }

    pub(super) fn begin(
        &self,
        parts: BTreeMap<Part, KeyChange>,
        bridge: String,
        stage: Stage,
    ) -> Self {
        let mut next = self.at(stage);
        for part in parts.values() {
            next.retired.remove(&part.new.public);
        }
        Self {
            parts,
            bridge,
            ..next
        }
    }

    /// The record of a later stage. That of the last holds no key that could sign.
    pub(crate) fn at(&self, stage: Stage) -> Self {
        let mut next = Self {
            format: membership::FORMAT,
            serial: self.serial.saturating_add(1),
            stage,
            ..self.clone()
        };
        if stage == Stage::Done {
            next.retired = self.dropped();
            next.bridge.clear();
            let secrets = std::mem::take(&mut next.parts).remove(&Part::Secrets);
            next.earlier_secrets_keys
                .extend(secrets.map(|keys| keys.old.key));
        }
        next
    }

    /// The key that signs now, and all that is trusted, the signer first.
    pub(super) fn current(&self, part: Part) -> Option<KeyMaterial> {
        let KeyChange { old, new } = self.parts.get(&part)?;
        let (signer, other) = match self.stage {
            Stage::Trust => (old, new.public.as_str()),
            Stage::Reissue => (new, old.public.as_str()),
            Stage::Drop | Stage::Done => (new, ""),
        };
        Some(KeyMaterial {
            public: format!("{}{other}", signer.public),
            key: signer.key.clone(),
        })
    }

    /// The old and the new private key, while `part` is being rotated.
    pub(super) fn both_keys(&self, part: Part) -> Option<[&str; 2]> {
        let KeyChange { old, new } = self.parts.get(&part)?;
        Some([old.key.as_str(), new.key.as_str()])
    }

    pub(super) fn bridge(&self) -> &str {
        match self.stage {
            Stage::Reissue => &self.bridge,
            _ => "",
        }
    }

    /// The certificates and public keys that nothing may trust any more.
    pub(crate) fn dropped(&self) -> BTreeSet<String> {
        let mut dropped = self.retired.clone();
        for (part, keys) in self.parts.iter().filter(|_| self.stage >= Stage::Drop) {
            match part {
                Part::Secrets => {}
                Part::ServiceAccount => dropped.extend([keys.old.public.clone()]),
                _ => dropped.extend([pem::first(&keys.old.public)]),
            }
        }
        dropped
    }

    pub(super) fn is_earlier_secrets_key(&self, key: &str) -> bool {
        self.earlier_secrets_keys.iter().any(|old| old == key)
    }

    /// Every key that Secrets may be stored under, oldest first.
    pub(super) fn secrets_keys<'a>(&'a self, writer: &'a str) -> Vec<&'a str> {
        let mut keys = Vec::from_iter(self.earlier_secrets_keys.iter().map(String::as_str));
        match self.parts.get(&Part::Secrets) {
            Some(KeyChange { old, new }) => keys.extend([old.key.as_str(), new.key.as_str()]),
            None => keys.push(writer),
        }
        keys
    }
}
