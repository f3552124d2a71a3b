//! Bytes that are not UTF-8, within text. Python keeps each as a lone surrogate, which a Rust string
//! cannot hold, so here each is one of the last 128 code points, which are for private use.

use std::borrow::Cow;

use serde_json::Value;

use crate::base::problem::Problem;

const BASE: u32 = 0x10_ff00;

fn byte_of(c: char) -> Option<u8> {
    let byte = u8::try_from(u32::from(c).checked_sub(BASE)?).ok()?;
    (!byte.is_ascii()).then_some(byte)
}

fn has_bytes(text: &str) -> bool {
    !text.is_ascii() && text.chars().any(|c| byte_of(c).is_some())
}

/// Text from which [`to_bytes`] gives `bytes` back.
pub(super) fn to_text(bytes: &[u8]) -> String {
    let escaped = |byte: &u8| char::from_u32(BASE + u32::from(*byte));
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match byte_of(c) {
                Some(_) => text.extend(c.to_string().as_bytes().iter().filter_map(escaped)),
                None => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(escaped));
    }
    text
}

pub(crate) fn to_bytes(text: &str) -> Cow<'_, [u8]> {
    if !has_bytes(text) {
        return Cow::Borrowed(text.as_bytes());
    }
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match byte_of(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    Cow::Owned(bytes)
}

/// For a value that goes where only text can.
pub(crate) fn refuse_bytes(value: &Value) -> Result<(), Problem> {
    match value {
        Value::String(text) if has_bytes(text) => {
            let problem =
                Problem::new("`b64decode` gave bytes that are not UTF-8, and only text fits here");
            Err(problem
                .help("leave the value in Base64, or write it to a file with `copy` or `template`"))
        }
        Value::Array(items) => items.iter().try_for_each(refuse_bytes),
        Value::Object(map) => map.values().try_for_each(refuse_bytes),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_bytes_come_back(before: Vec<u8>, after: Vec<u8>) {
            let bytes = [&before[..], "é\u{10ff80}".as_bytes(), &after[..]].concat();
            prop_assert_eq!(to_bytes(&to_text(&bytes)).into_owned(), bytes);
        }
    }
}
