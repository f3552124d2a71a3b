//! Names for new hosts, which follow the pattern of those that exist and take none of theirs.

use std::collections::HashSet;

use super::addresses::Given;
use crate::ansible::inventory::Addition;
use crate::base::problem::Problems;
use crate::config::groups::BASTION;
use crate::config::{NodeName, values};

/// The text before the last number in a name's first label, its digits, and the rest.
fn numbered(name: &str) -> Option<(&str, &str, &str)> {
    let (label, domain) = name.split_at_checked(name.find('.').unwrap_or(name.len()))?;
    let prefix = label.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = label
        .strip_prefix(prefix)
        .filter(|digits| !digits.is_empty())?;
    (!prefix.is_empty()).then_some((prefix, digits, domain))
}

/// `model` gives a name to imitate for a host of some group.
pub(super) fn name_all<'a>(
    hosts: Vec<Given>,
    existing: &[&str],
    model: impl Fn(&str) -> Option<&'a str>,
    problems: &mut Problems,
) -> Vec<Addition> {
    let mut taken: HashSet<String> = existing.iter().map(|name| name.to_lowercase()).collect();
    for name in hosts.iter().filter_map(|host| host.name.as_ref()) {
        if !taken.insert(name.to_lowercase()) {
            let problem = values::refuse(name, "is the name of a host at another address");
            problems.push(problem.help("give the new host another name, or edit the inventory"));
        }
    }
    // Above the highest, so that a gap left by a removed host stays one.
    let mut highest = std::collections::HashMap::<String, u64>::new();
    for (prefix, digits, _) in taken.iter().filter_map(|name| numbered(name)) {
        let known = highest.entry(prefix.into()).or_default();
        *known = digits.parse().unwrap_or(0).max(*known);
    }
    let name = |mut host: Given| {
        if let Some(name) = host.name.take() {
            return host.named(name);
        }
        let model = host.groups.first().and_then(|group| model(group));
        let model = model.filter(|name| NodeName::new(name).is_ok());
        let usual = if host.groups == [BASTION] {
            BASTION
        } else {
            "node"
        };
        let (prefix, digits, domain) = model.and_then(numbered).unwrap_or((usual, "", ""));
        let number = highest.entry(prefix.to_lowercase()).or_default();
        *number = number.saturating_add(1);
        host.named(format!(
            "{prefix}{number:0width$}{domain}",
            width = digits.len()
        ))
    };
    hosts.into_iter().map(name).collect()
}
