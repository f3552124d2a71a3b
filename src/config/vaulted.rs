//! `!vault` values in the cluster file.

use super::reader::Findings;
use crate::base::problem::{Location, Problem, Problems};
use crate::base::secret::MASK;
use crate::base::vault;
use crate::base::yaml::{Kind, Node, Scalar};

fn is_encrypted(scalar: &Scalar) -> bool {
    (scalar.tag.as_ref()).is_some_and(|tag| tag.starts_with("!vault"))
}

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
        Kind::Scalar(scalar) if is_encrypted(scalar) => {
            let text = findings.take(vault::reveal(&scalar.text, Some(&node.location)));
            // One that cannot be read becomes null, so that it is reported once.
            (scalar.plain, scalar.tag) = (text.is_none(), None);
            scalar.text = text.unwrap_or_default();
        }
        Kind::Scalar(_) => {}
    }
}

/// The lines of the settings that a command with no password does without.
pub(super) struct Unread(Vec<Location>);

impl Unread {
    /// Puts a mask in the place of each, except where it says which cluster this is or how to reach it.
    pub(super) fn take_from(root: &mut Node) -> Self {
        let mut unread = Self(Vec::new());
        if let Kind::Map(entries) = &mut root.kind {
            for (key, value) in entries {
                if !matches!(key.as_text(), Some("name" | "inventory" | "ssh")) {
                    unread.take(value, &key.location);
                }
            }
        }
        unread
    }

    fn take(&mut self, node: &mut Node, key: &Location) {
        match &mut node.kind {
            Kind::Map(entries) => {
                for (key, value) in entries {
                    self.take(value, &key.location);
                }
            }
            Kind::Seq(items) => items.iter_mut().for_each(|item| self.take(item, key)),
            Kind::Scalar(scalar) if is_encrypted(scalar) => {
                (scalar.text, scalar.plain, scalar.tag) = (MASK.to_owned(), false, None);
                self.0.extend([key.clone(), node.location.clone()]);
            }
            Kind::Scalar(_) => {}
        }
    }

    /// Takes from a load's errors and warnings those that come of the missing password.
    pub(super) fn excuse(&self, found: &mut (Problems, Vec<Problem>), is_loaded: bool) {
        const HELP: &str = "give Vault's password with --vault-password-file or --ask-vault-pass";
        let (errors, warnings) = found;
        let is_of_mask = |problem: &Problem| {
            (problem.location.as_ref()).is_some_and(|line| self.0.contains(line))
        };
        warnings.retain(|warning| !is_of_mask(warning));
        for mut error in std::mem::take(&mut errors.0) {
            let subject = error.message.split(": ").next().unwrap_or_default();
            if subject.starts_with("ansible_") && subject.contains("_pass") {
                // A key, or sudo with no password, may do.
                error.message = format!("going on without {}", error.message);
                warnings.push(error.help(HELP));
            } else if !is_of_mask(&error) {
                errors.push(error);
            } else if !is_loaded {
                error.message =
                    "this setting is needed, and is encrypted with Ansible Vault".into();
                errors.push(error.help(HELP));
            }
        }
    }
}
