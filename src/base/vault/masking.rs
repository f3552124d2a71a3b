//! Masks what was decrypted, and what is made from it.
//!
//! A value is followed by its text, so the trail survives `set_fact`, `register` and a host's files.

use std::collections::{BTreeSet, HashSet};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use serde_json::Value;

use crate::base::secret::{SHORTEST_MASKED, Secret};

/// Every message is searched for each masked line, so the lines of a long file are not masked.
const MAX_MASKED_BYTES: usize = 64 << 10;
/// A line that is too short to be masked still gives a hash or an encoding that is not.
const SHORTEST_FOLLOWED: usize = 3;

/// Variables that messages need in order to say which host they are about.
const NOT_SECRET: [&str; 10] = [
    "ansible_host",
    "ansible_ssh_host",
    "ansible_user",
    "ansible_ssh_user",
    "ansible_connection",
    "ansible_become_user",
    "ansible_become_method",
    "ip",
    "ip6",
    "access_ip",
];

static LINES: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());

fn lines() -> RwLockReadGuard<'static, BTreeSet<String>> {
    LINES.read().unwrap_or_else(PoisonError::into_inner)
}

/// Masks the texts in a variable that came from an encrypted file.
pub(crate) fn mask_variable(name: &str, value: &Value) {
    match value {
        _ if NOT_SECRET.contains(&name) => {}
        Value::String(text) => mask(text),
        Value::Array(items) => items.iter().for_each(|item| mask_variable(name, item)),
        Value::Object(map) => map.iter().for_each(|(k, v)| mask_variable(k, v)),
        _ => {}
    }
}

/// Line by line, since a diff or a JSON string breaks up a text of several.
pub(crate) fn mask(text: &str) {
    if text.len() > MAX_MASKED_BYTES {
        return;
    }
    // Private keys are known by their shape, which masking a first or last line would spoil.
    let is_followed = |line: &&str| line.len() >= SHORTEST_FOLLOWED && !line.contains("-----");
    let each = text.lines().map(str::trim).filter(is_followed);
    for spelling in each.flat_map(spellings) {
        Secret::new(&spelling);
        let mut known = LINES.write().unwrap_or_else(PoisonError::into_inner);
        known.insert(spelling);
    }
}

/// As it is, and within the quotes of JSON, YAML and the shell.
fn spellings(line: &str) -> [String; 5] {
    let json = Value::from(line).to_string();
    let json = json.get(1..json.len() - 1).unwrap_or_default();
    let escape = |c: char| match u32::from(c) {
        code @ 0x7f..=0xffff => format!("\\u{code:04x}"),
        _ => c.to_string(),
    };
    [
        line.to_owned(),
        json.to_owned(),
        json.chars().map(escape).collect(),
        line.replace('\'', "''"),
        line.replace('\'', r"'\''"),
    ]
}

/// Whether anything has been decrypted.
pub(crate) fn has_secrets() -> bool {
    !lines().is_empty()
}

/// Whether `text` is, or holds, something that was decrypted or made from that.
pub(crate) fn is_secret(text: &str) -> bool {
    lines().iter().any(|line| match line.len() {
        SHORTEST_MASKED.. => text.contains(line.as_str()),
        _ => text.trim() == line.as_str(),
    })
}

/// Masks what `output` has made of the secrets in `input`.
pub(crate) fn mask_derived(input: &str, output: &str) {
    let used = Vec::from_iter(lines().iter().filter(|line| holds(input, line)).cloned());
    if output.len() <= MAX_MASKED_BYTES {
        derived(used, input, output).into_iter().for_each(mask);
    }
}

/// A short secret counts only as a whole word.
fn holds(text: &str, secret: &str) -> bool {
    text.match_indices(secret).any(|(at, _)| {
        let (before, after) = (text.get(..at), text.get(at + secret.len()..));
        let is_in_word = before.is_some_and(|side| side.ends_with(char::is_alphanumeric))
            || after.is_some_and(|side| side.starts_with(char::is_alphanumeric));
        secret.len() >= SHORTEST_MASKED || !is_in_word
    })
}

/// The lines of `output` that may hold one of `secrets`, which are in `input`, in another form.
fn derived<'a>(mut secrets: Vec<String>, input: &str, output: &'a str) -> Vec<&'a str> {
    // Secrets that came through unchanged are masked already, and the rest is not secret.
    if secrets.iter().all(|secret| holds(output, secret)) {
        return Vec::new();
    }
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let blanked = |text: &str| {
        let each = secrets.iter();
        each.fold(text.to_owned(), |text, secret| {
            text.replace(secret.as_str(), "\0")
        })
    };
    let open = blanked(input);
    let whole_lines: HashSet<&str> = input.lines().collect();
    let is_new =
        |line: &&str| !whole_lines.contains(*line) && !open.contains(&blanked(line.trim()));
    output.lines().filter(is_new).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_new_in_the_output_is_derived() {
        let input = "host=db.example.org\nuser=app password=swordfish";
        for (output, expected) in [
            ("c3dvcmRmaXNo", "c3dvcmRmaXNo"),
            ("host=db.example.org\nSWORDFISH", "SWORDFISH"),
            ("swordfis", "swordfis"),
            ("db.example.org", ""),
            ("{\n  \"port\": 5432,\n  \"pw\": \"swordfish\"\n}", ""),
        ] {
            let found = derived(vec!["swordfish".into()], input, output);
            assert_eq!(found.join("|"), expected, "{output}");
        }
    }

    #[test]
    fn a_short_secret_is_followed_as_a_word() {
        assert!(holds("me:1234", "1234") && !holds("port 51234", "1234"));
        assert!(holds("xswordfishx", "swordfish"));
    }
}
