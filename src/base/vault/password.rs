//! Passwords that are kept in files, or printed by programs.

use std::path::Path;
use std::process::Stdio;

use crate::base::problem::{Location, Problem};
use crate::base::program;

const MOST_BYTES: u64 = 1 << 20;

/// The password that `file` holds or, if it is a program, prints.
/// A program named `*-client` is told `label`, as in Ansible.
pub(crate) fn read_password(file: &Path, label: Option<&str>) -> Result<Vec<u8>, Problem> {
    let origin = Location::new(file, 0);
    let password = match program::is_program(file) {
        true => printed(file, label),
        false => stored(file),
    };
    let password = password.map_err(|cause| Problem::at(&origin, cause))?;
    // One password may unlock the file of the next.
    let password = super::decrypt(password, &origin)?;
    let is_text = |byte: &u8| !b"\r\n".contains(byte);
    let ends = (password.iter().position(is_text)).zip(password.iter().rposition(is_text));
    let trimmed = ends.and_then(|(first, last)| password.get(first..=last));
    (trimmed.map(<[u8]>::to_vec)).ok_or_else(|| Problem::at(&origin, "the password is empty"))
}

fn stored(file: &Path) -> Result<Vec<u8>, String> {
    use std::io::Read;
    let mut bytes = Vec::new();
    std::fs::File::open(file)
        .and_then(|open| open.take(MOST_BYTES).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read the password file: {error}"))?;
    Ok(bytes.trim_ascii().to_vec())
}

/// It keeps the terminal and has no time limit, since it may ask for a passphrase.
fn printed(file: &Path, label: Option<&str>) -> Result<Vec<u8>, String> {
    let mut command = program::command(file);
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    if let Some(label) = label.filter(|_| stem.ends_with("-client")) {
        command.args(["--vault-id", label]);
    }
    let output = (command.stdin(Stdio::inherit()).stderr(Stdio::inherit()))
        .output()
        .map_err(|error| format!("the password program did not start: {error}"))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(format!("the password program failed ({})", output.status)),
    }
}
