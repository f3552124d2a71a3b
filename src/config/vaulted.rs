//! `!vault` values in the cluster file.

use super::reader::Findings;
use crate::base::vault;
use crate::base::yaml::{Kind, Node};

/// Decrypts the settings. Variables, of the inventory, a role or an addon, wait until they are used.
pub(super) fn reveal(node: &mut Node, path: &str, findings: &Findings) {
    match &mut node.kind {
        Kind::Map(_) if matches!(path, ".inventory" | ".roles.vars" | ".*.*.values") => {}
        Kind::Map(entries) => {
            for (key, value) in entries {
                // Deeper paths decide nothing, and would copy a long key for each value below it.
                let path = match path {
                    ".addons" | ".network" => ".*.*".to_owned(),
                    "" | ".roles" | ".*.*" => {
                        format!("{path}.{}", key.as_text().unwrap_or_default())
                    }
                    _ => ".*".to_owned(),
                };
                reveal(value, &path, findings);
            }
        }
        Kind::Seq(items) => (items.iter_mut()).for_each(|item| reveal(item, path, findings)),
        Kind::Scalar(scalar) if scalar.tag.as_ref().is_some_and(|t| t.starts_with("!vault")) => {
            let text = findings.take(vault::reveal(&scalar.text, Some(&node.location)));
            // One that cannot be read becomes null, so that it is reported once.
            (scalar.plain, scalar.tag) = (text.is_none(), None);
            scalar.text = text.unwrap_or_default();
        }
        Kind::Scalar(_) => {}
    }
}
