//! The text of a new `cluster.yaml`.

use std::path::Path;

use serde_json::Value;

use super::Options;
use crate::artifacts::download::Settings;
use crate::artifacts::release::Release;
use crate::artifacts::release::rules::Minor;
use crate::artifacts::{Bundle, archive};
use crate::base::problem::Problems;
use crate::config::{connection, names, values};

const DEFAULT_NAME: &str = "demo";
/// The newest minor that has run, by docs/tested.md.
const DEFAULT_VERSION: &str = "1.36";

/// The text as a YAML scalar, quoted unless it is plainly safe.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "./".contains(c))
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./+".contains(c))
        && !text.eq_ignore_ascii_case("null");
    match is_plain {
        true => text.into(),
        false => Value::from(text).to_string(),
    }
}

/// `None` for a bundle that is yet to be made. A damaged one is for `validate` to report.
fn newest_release(mut folder: &Path, mut bundle: &Path) -> Option<Release> {
    // `..` leads nowhere from a folder that is yet to be made.
    while let (false, Some(above), Ok(rest)) = (
        folder.join(".").exists(),
        folder.parent(),
        bundle.strip_prefix(".."),
    ) {
        (folder, bundle) = (above, rest);
    }
    let unpacked = archive::folder_of(&folder.join(bundle), &Settings::default()).ok()?;
    let bundle = Bundle::open(&unpacked).ok()?;
    let mut usable = bundle
        .releases()
        .iter()
        .filter(|it| it.withdrawn().is_none());
    usable.next_back().cloned()
}

pub(super) fn text(
    options: &Options,
    folder: &Path,
    inventory: &Path,
    problems: &mut Problems,
) -> String {
    let inventory = scalar(&inventory.to_string_lossy());
    let name = names::cluster_name(options.name.as_deref().unwrap_or(DEFAULT_NAME));
    let name = scalar(&problems.take(name).unwrap_or_default());
    let bundled = (options.bundle.as_ref()).and_then(|bundle| newest_release(folder, bundle));
    let newest = bundled
        .as_ref()
        .map(|release| Minor::of(&release.version).to_string());
    let version = options.version.clone().or(newest);
    let version = values::version(version.as_deref().unwrap_or(DEFAULT_VERSION));
    let version = problems
        .take(version)
        .map(|v| v.to_string())
        .unwrap_or_default();
    let user = match options
        .user
        .as_deref()
        .and_then(|user| problems.take(connection::user(user)))
    {
        Some(user) => format!("user: {}", scalar(&user)),
        None => "# user: ops  # root, or a user who can use sudo".into(),
    };
    let bundle = options
        .bundle
        .as_ref()
        .and_then(|path| problems.take(values::line(&path.to_string_lossy())));
    let artifacts = match bundle {
        Some(path) => format!("artifacts:\n  bundle: {}", scalar(&path)),
        None => "# artifacts:\n#   bundle: ./bundle".into(),
    };
    let can_encrypt = bundled.is_none_or(|release| release.component("age").is_some());
    let keys = options.recipients.iter().filter(|_| can_encrypt);
    let keys = String::from_iter(keys.map(|key| format!("\n      - {key}")));
    let backups = match keys.is_empty() {
        true => "# etcd:\n#   backup:\n#     recipients: [age1...]".to_owned(),
        false => format!("etcd:\n  backup:\n    recipients:{keys}"),
    };
    format!(
        r#"# Check with `provision validate`, then build with `provision cluster.yaml`.
# `provision schema` describes every key. Paths are relative to this file.
apiVersion: provision/v1
name: {name}
kubernetes:
  version: "{version}"
inventory: {inventory}

# What is not set here comes from ~/.ssh/config and your agent.
ssh:
  {user}
  # key: ~/.ssh/id_ed25519
  host_keys: strict  # or accept-new, to trust a host's key on first sight

# Binaries and images come from their projects' servers, unless a bundle is named.
{artifacts}

# The public age or SSH keys that backups are encrypted to. Add those of your colleagues.
{backups}

# Change these if your own networks use 10.233.0.0/17.
# network:
#   pods: 10.233.64.0/18
#   services: 10.233.0.0/18
"#
    )
}
