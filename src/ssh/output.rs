//! A script's exit status and output.

use crate::base::event::Failure;
use crate::base::secret::redact;

const LINES_SHOWN: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// The exit status; 128 plus the signal's number for a killed script.
    pub status: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    pub fn success(&self) -> bool {
        self.status == 0
    }

    /// Standard output, with anything that is not UTF-8 replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    /// The end of standard output, then the end of standard error.
    pub(crate) fn last_lines(&self) -> String {
        let both = [last_lines(&self.stdout), last_lines(&self.stderr)];
        both.join("\n").trim_matches('\n').to_owned()
    }

    /// Turns a non-zero status into the failure "`what` failed".
    pub fn checked(self, what: &str) -> Result<Output, Failure> {
        if self.success() {
            return Ok(self);
        }
        let message = format!("{what} failed with exit status {}", self.status);
        Err(Failure::new(message).with_output(self.last_lines()))
    }
}

pub(super) fn last_lines(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    // Before cutting, since a private key is recognised by its first line.
    let text = redact(&text);
    let mut lines: Vec<&str> = text.trim_end().lines().rev().take(LINES_SHOWN).collect();
    lines.reverse();
    lines.join("\n")
}
