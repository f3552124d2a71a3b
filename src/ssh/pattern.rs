//! OpenSSH's patterns: `*`, `?`, and `!` in lists.

/// Whether some pattern matches `text` and no negated one does.
pub(crate) fn list_matches<'a>(patterns: impl IntoIterator<Item = &'a str>, text: &str) -> bool {
    let mut matched = false;
    for pattern in patterns {
        match pattern.strip_prefix('!') {
            Some(negated) if matches(negated, text) => return false,
            Some(_) => {}
            None => matched |= matches(pattern, text),
        }
    }
    matched
}

fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_bytes());
    let mut after_star: Option<(&[u8], &[u8])> = None;
    loop {
        (pattern, text) = match (pattern, text, after_star) {
            ([], [], _) => return true,
            ([b'*', rest @ ..], _, _) => {
                after_star = Some((rest, text));
                (rest, text)
            }
            ([p, rest @ ..], [t, more @ ..], _) if p == t || *p == b'?' => (rest, more),
            (_, _, Some((rest, [_, more @ ..]))) => {
                after_star = Some((rest, more));
                (rest, more)
            }
            _ => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_follow_openssh() {
        for (patterns, text, expected) in [
            ("*", "", true),
            ("web?", "web1", true),
            ("web?", "web", false),
            ("*.a.*b", "x.a.a.bb", true),
            ("*.a", "x.ab", false),
            ("web*,!web2", "web2", false),
            ("!web2,web*", "web3", true),
            ("!web2", "web3", false),
            ("[10.0.0.*]:22?", "[10.0.0.7]:222", true),
        ] {
            let found = list_matches(patterns.split(','), text);
            assert_eq!(found, expected, "{patterns} on {text}");
        }
    }
}
