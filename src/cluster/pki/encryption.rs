//! The key that encrypts Secrets in etcd, and the two ways in which an API server can hold it.
//!
//! Both configurations are on every control plane, and change only with the key. A server's manifest names
//! one of them, so its phase can be observed, and is undone with the manifest.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::ansible::template::to_yaml;
use crate::base::event::Failure;
use crate::base::secret::Secret;
use crate::config::layout;
use crate::host::files::DesiredFile;

pub(crate) const KEY_FILE: &str = "encryption.key";
const KEY_BYTES: usize = 32;

/// In both phases, a server reads encrypted and plain Secrets alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    WritesPlain,
    WritesEncrypted,
}

impl Phase {
    pub(crate) const ALL: [Self; 2] = [Self::WritesPlain, Self::WritesEncrypted];

    /// Where a cluster that has a key should end up.
    pub(crate) fn goal(encrypt_secrets: bool) -> Self {
        match encrypt_secrets {
            true => Self::WritesEncrypted,
            false => Self::WritesPlain,
        }
    }

    /// How a server in this phase writes.
    pub(crate) fn form(self) -> &'static str {
        match self {
            Self::WritesPlain => "plain",
            Self::WritesEncrypted => "encrypted",
        }
    }

    pub(crate) fn path(self) -> String {
        layout::pki(&format!("secrets-{}.yaml", self.form()))
    }

    /// `None` for a file that is not ours.
    pub(crate) fn of_path(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|phase| phase.path() == path)
    }

    /// The phase that a server may take before the others are known to have the key.
    ///
    /// One that encrypts already proves that they all have it.
    pub(crate) fn first(
        current: Option<Self>,
        all: impl IntoIterator<Item = Option<Self>>,
    ) -> Self {
        let encrypting = Some(Self::WritesEncrypted);
        let proven = || all.into_iter().any(|phase| phase == encrypting);
        current.unwrap_or_else(|| Self::goal(proven()))
    }
}

pub(crate) fn new_key() -> Result<Secret, Failure> {
    let mut bytes = [0; KEY_BYTES];
    aws_lc_rs::rand::fill(&mut bytes)
        .map_err(|_| Failure::new("the system gave no random numbers"))?;
    Ok(Secret::new(STANDARD.encode(bytes)))
}

/// The key in the text of its file, unless that is damaged.
pub(crate) fn read_key(text: &str) -> Option<Secret> {
    let bytes = STANDARD.decode(text.trim()).ok()?;
    (bytes.len() == KEY_BYTES).then(|| Secret::new(text.trim()))
}

/// The key comes first, so that no crash leaves a configuration whose key seems lost.
///
/// `key` writes. It is among `all`, whose order gives each the name that its Secrets carry.
pub(super) fn files(key: &Secret, all: &[&str]) -> Vec<DesiredFile> {
    let mut numbered = Vec::from_iter(all.iter().zip(1_u32..));
    numbered.sort_by_key(|(secret, _)| **secret != key.expose());
    let entry = |(secret, number)| json!({"name": format!("key{number}"), "secret": secret});
    let keys = Vec::from_iter(numbered.into_iter().map(entry));
    let config = |phase: Phase| {
        let encrypted = json!({"secretbox": {"keys": keys}});
        let plain = json!({"identity": {}});
        // The first provider writes.
        let providers = match phase {
            Phase::WritesPlain => [plain, encrypted],
            Phase::WritesEncrypted => [encrypted, plain],
        };
        let text = to_yaml(&json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "EncryptionConfiguration",
            "resources": [{"resources": ["secrets"], "providers": providers}],
        }));
        DesiredFile::private(phase.path(), text)
    };
    let key_file = DesiredFile::private(layout::pki(KEY_FILE), format!("{}\n", key.expose()));
    [key_file]
        .into_iter()
        .chain(Phase::ALL.map(config))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::Phase::{WritesEncrypted, WritesPlain};
    use super::*;
    use crate::cluster::pki::Trust;
    use crate::host::files::HostFiles;

    #[test]
    fn no_server_encrypts_before_all_can_read() {
        let (plain, encrypted) = (Some(WritesPlain), Some(WritesEncrypted));
        for (current, others, first) in [
            (None, [None, None], WritesPlain),
            (None, [plain, plain], WritesPlain),
            (plain, [None, plain], WritesPlain),
            (plain, [encrypted, encrypted], WritesPlain),
            (encrypted, [plain, plain], WritesEncrypted),
            (None, [plain, encrypted], WritesEncrypted),
        ] {
            assert_eq!(
                Phase::first(current, others),
                first,
                "{current:?} {others:?}"
            );
        }
    }

    #[test]
    fn the_key_is_made_once_and_kept_on_control_planes() {
        let mut trust = Trust::gather(&[], true).unwrap();
        assert_eq!(trust.encryption_key, None);
        trust.ensure_encryption_key().unwrap();
        let key = trust.encryption_key.clone().unwrap();
        let holders = |control_plane| {
            let files = trust.files(control_plane).unwrap().into_iter();
            Vec::from_iter(
                files
                    .filter(|file| file.text.contains(key.expose()))
                    .map(|file| file.mode),
            )
        };
        assert_eq!((holders(true), holders(false)), (vec![0o600; 3], vec![]));

        let mut files = trust.files(true).unwrap();
        let mut again = Trust::gather(&[("a", &HostFiles::from_iter(&files))], false).unwrap();
        again.ensure_encryption_key().unwrap();
        assert_eq!(again.encryption_key, Some(key));

        files.retain(|file| !file.path.ends_with(KEY_FILE));
        let lost = Trust::gather(&[("a", &HostFiles::from_iter(&files))], true).unwrap_err();
        assert!(lost.message.contains(KEY_FILE), "{lost}");
    }
}
