//! Helpers on text that modules share with templates.

use aws_lc_rs::digest;
use regex::Captures;

/// The SHA-256 of `bytes`, as `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

/// Fills in a replacement written as for Python's `re.sub`: `\1`, `\g<name>`, `\n`.
pub fn expand(replacement: &str, found: &Captures) -> String {
    let (mut text, mut characters) = (String::new(), replacement.chars().peekable());
    while let Some(c) = characters.next() {
        if c != '\\' {
            text.push(c);
            continue;
        }
        let group: String = match characters.next() {
            Some('g') => characters
                .by_ref()
                .skip(1)
                .take_while(|c| *c != '>')
                .collect(),
            Some(digit @ '0'..='9') => {
                let second = characters.next_if(char::is_ascii_digit);
                std::iter::once(digit).chain(second).collect()
            }
            other => {
                match other {
                    Some('n') => text.push('\n'),
                    Some('t') => text.push('\t'),
                    Some('\\') | None => text.push('\\'),
                    Some(c) => text.extend(['\\', c]),
                }
                continue;
            }
        };
        let group = group.parse().map_or(found.name(&group), |n| found.get(n));
        text.push_str(group.map_or("", |group| group.as_str()));
    }
    text
}
