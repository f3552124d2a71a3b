//! Reads text files as editors really save them.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

use super::Document;
use crate::base::problem::{Location, Problem};
use crate::base::vault;

pub(crate) const MAX_FILE_BYTES: usize = 8 << 20;

/// The file's text with no byte order mark and with `\n` line ends.
/// A file that Ansible Vault encrypted is decrypted, and its values are masked in all output.
pub(crate) fn read_text(file: &Path) -> Result<String, Problem> {
    let text = decode(&read_bytes(file)?, file)?;
    if !vault::is_encrypted(text.as_bytes()) {
        refuse_late_header(&text, file)?;
        return Ok(text);
    }
    let plain = vault::decrypt(text.into_bytes(), &Location::new(file, 1))?;
    let text = decode(&plain, file)?;
    match Document::parse(&text, file).map(|document| document.root.to_value()) {
        Ok(variables) if variables.is_object() => vault::mask_variable("", &variables),
        // Tasks or plays: masking their words would garble the run's output.
        Ok(tasks) if tasks.is_array() => {}
        _ => vault::mask(&text),
    }
    Ok(text)
}

fn refuse_late_header(text: &str, file: &Path) -> Result<(), Problem> {
    let is_filler = |line: &str| matches!(line.trim(), "" | "---") || line.starts_with('#');
    match text.lines().zip(1..).find(|(line, _)| !is_filler(line)) {
        Some((line, number)) if vault::is_encrypted(line.as_bytes()) => {
            let cause = "an encrypted file must start with its Vault header";
            Err(Problem::at(&Location::new(file, number), cause).help("remove the lines above it"))
        }
        _ => Ok(()),
    }
}

/// The file's bytes, if there are at most [`MAX_FILE_BYTES`].
pub(crate) fn read_bytes(file: &Path) -> Result<Vec<u8>, Problem> {
    let whole = Location::new(file, 0);
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|open| open.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => Problem::at(&whole, "no such file"),
            ErrorKind::IsADirectory => Problem::at(&whole, "this is a folder, not a file"),
            _ => problem!(&whole, "cannot read the file: {error}"),
        })?;
    check_size(bytes.len(), file)?;
    Ok(bytes)
}

pub(super) fn check_size(size: usize, file: &Path) -> Result<(), Problem> {
    if size <= MAX_FILE_BYTES {
        return Ok(());
    }
    let message = format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Err(Problem::at(&Location::new(file, 0), message).help("check that this is the right file"))
}

/// Decodes UTF-8, or UTF-16 with a byte order mark.
pub(crate) fn decode(bytes: &[u8], file: &Path) -> Result<String, Problem> {
    let refuse = |line, cause| {
        Problem::at(&Location::new(file, line), cause).help("save the file as UTF-8 text")
    };
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    if is_malformed && encoding != UTF_8 {
        let cause = "the file starts as UTF-16, but is not valid UTF-16";
        return Err(refuse(0, cause));
    }
    if is_malformed {
        let valid = bytes.iter().take(Encoding::utf8_valid_up_to(bytes));
        let line = 1 + valid.filter(|byte| **byte == b'\n').count();
        return Err(refuse(line, "this line is not UTF-8"));
    }
    if let Some((before, _)) = text.split_once('\0') {
        let line = 1 + before.matches('\n').count();
        return Err(refuse(line, "found a NUL byte, so this is not a text file"));
    }
    // Decoding drops one byte order mark, and a file that was converted twice has two.
    let text = text.trim_start_matches('\u{feff}');
    // A lone CR ends a line only in a file that has no other line ends.
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    Ok(text.replace(line_end, "\n"))
}
