//! Kubernetes' rules for names, labels and taints.

use std::fmt;

use serde::Serialize;

use super::values::{LONGEST_LABEL, is_dns_subdomain, is_word, refuse, text_if};
use crate::base::problem::{Problem, suggest};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];
const SUBDOMAIN_RULE: &str =
    "use lower-case letters, digits, `-` and `.`, starting and ending with a letter or digit";
const LABEL_RULE: &str =
    "use up to 63 letters, digits, `-`, `_` and `.`, starting and ending with a letter or digit";

/// A valid name for a Node: an inventory name in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct NodeName(String);

impl NodeName {
    pub(crate) fn new(inventory_name: &str) -> Result<Self, Problem> {
        let name = inventory_name.to_ascii_lowercase();
        // The name is also the value of the node's kubernetes.io/hostname label.
        let help = if name.len() > LONGEST_LABEL {
            "use at most 63 characters, and keep the long name in `ansible_host`"
        } else if !is_dns_subdomain(&name) {
            "use letters, digits, `-` and `.`, and keep the host's address in `ansible_host`"
        } else {
            return Ok(Self(name));
        };
        Err(refuse(inventory_name, "cannot be a node's name").help(help))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Taint {
    pub key: String,
    pub(crate) value: Option<String>,
    pub(crate) effect: String,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}:{}", self.key, self.effect),
            None => write!(f, "{}:{}", self.key, self.effect),
        }
    }
}

fn is_label_word(text: &str) -> bool {
    text.len() <= LONGEST_LABEL && is_word(text, "-_.")
}

pub(super) fn cluster_name(text: &str) -> Result<String, Problem> {
    let fits = is_dns_subdomain(text) && text.len() <= LONGEST_LABEL;
    let help = format!("{SUBDOMAIN_RULE}, 63 at most");
    text_if(fits, text, "cannot be a cluster's name", &help)
}

pub(super) fn dns_domain(text: &str) -> Result<String, Problem> {
    let fits = is_dns_subdomain(text) && text.split('.').all(|label| label.len() <= LONGEST_LABEL);
    text_if(fits, text, "is not a DNS domain", SUBDOMAIN_RULE)
}

/// A name that stands in etcd's `name=url,name=url` lists.
pub(super) fn member_name(text: &str) -> Result<String, Problem> {
    let fits = is_label_word(text);
    text_if(fits, text, "cannot be an etcd member's name", LABEL_RULE)
}

pub(crate) fn label_key(text: &str) -> Result<String, Problem> {
    let fits = match text.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    };
    let help = format!("after an optional `example.org/`, {LABEL_RULE}");
    text_if(fits, text, "is not a valid key", &help)
}

pub(crate) fn label_value(text: &str) -> Result<String, Problem> {
    let fits = text.is_empty() || is_label_word(text);
    text_if(fits, text, "is not a valid value", LABEL_RULE)
}

pub(crate) fn taint(text: &str) -> Result<Taint, Problem> {
    let Some((pair, effect)) = text.rsplit_once(':') else {
        return Err(
            refuse(text, "has no effect").help("write key=value:NoSchedule, or key:NoSchedule")
        );
    };
    if !EFFECTS.contains(&effect) {
        let help =
            suggest(effect, EFFECTS).unwrap_or_else(|| format!("use {}", EFFECTS.join(", ")));
        return Err(refuse(effect, "is not an effect").help(help));
    }
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(Taint {
        key: label_key(key)?,
        value: Some(label_value(value)?).filter(|value| !value.is_empty()),
        effect: effect.into(),
    })
}
