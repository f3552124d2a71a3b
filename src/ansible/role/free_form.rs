//! Arguments on one line: `path=/etc/motd state=absent`, or `make install chdir=/src`.

/// Splits at white space outside quotes and templates. Each word keeps the space after it.
fn words(text: &str) -> Vec<&str> {
    let (mut quote, mut depth, mut previous) = (None, 0_usize, ' ');
    let ends_word = |c: char| {
        match (quote, previous, c) {
            (_, '{', '{' | '%' | '#') => depth += 1,
            (_, '}' | '%' | '#', '}') => depth = depth.saturating_sub(1),
            (_, '\\', _) => {}
            (None, _, '"' | '\'') if depth == 0 => quote = Some(c),
            (Some(open), _, _) if depth == 0 && open == c => quote = None,
            _ => {}
        }
        previous = c;
        c.is_ascii_whitespace() && quote.is_none() && depth == 0
    };
    text.split_inclusive(ends_word).collect()
}

fn unquoted(value: &str) -> String {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let value = inside('"').or(inside('\'')).unwrap_or(value);
    let (mut text, mut characters) = (String::new(), value.chars().peekable());
    while let Some(c) = characters.next() {
        text.push(
            match characters.next_if(|next| c == '\\' && "nt\"'\\".contains(*next)) {
                Some('n') => '\n',
                Some('t') => '\t',
                escaped => escaped.unwrap_or(c),
            },
        );
    }
    text
}

/// The `key=value` pairs whose key `is_argument`, and the rest of the text as it was.
pub(crate) fn split(
    text: &str,
    is_argument: impl Fn(&str) -> bool,
) -> (Vec<(&str, String)>, String) {
    let (mut pairs, mut rest) = (Vec::new(), String::new());
    for word in words(text) {
        match word.trim_end().split_once('=') {
            Some((key, value)) if is_argument(key) => {
                pairs.push((key, unquoted(value)));
                rest.extend(word.ends_with('\n').then_some('\n'));
            }
            _ => rest.push_str(word),
        }
    }
    (pairs, rest.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_are_taken_out_and_the_rest_is_kept() {
        let line = r#"a={{ x | d('y z') }} run  "c=1" b='two \'words\'' CC=gcc c="x\n""#;
        let (pairs, rest) = split(line, |key| ["a", "b", "c"].contains(&key));
        let expected = [
            ("a", "{{ x | d('y z') }}"),
            ("b", "two 'words'"),
            ("c", "x\n"),
        ];
        assert_eq!(pairs, expected.map(|(key, value)| (key, value.to_owned())));
        assert_eq!(rest, r#"run  "c=1" CC=gcc"#);
    }
}
