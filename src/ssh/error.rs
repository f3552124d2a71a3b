//! What can go wrong between the controller and a script's reply.

use std::path::PathBuf;
use std::sync::Arc;

use russh::keys::PublicKey;

use super::config::Resolved;
use crate::base::event::Failure;
use crate::base::problem::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The SSH configuration or arguments cannot be used.
    Config,
    /// No SSH connection could be made. Nothing ran.
    Unreachable,
    UnknownHostKey,
    ChangedHostKey,
    RevokedHostKey,
    Authentication,
    Sudo,
    /// The host let us in but gave no shell.
    NoShell,
    /// The connection or shell ended before the reply. The script may have run.
    Lost,
    /// A stream's script stopped taking its input.
    Stalled,
    /// `dial`: the address answered that nothing listens on the port.
    Refused,
    /// `dial`: any other failure, a timeout included.
    Dial,
    /// A fault on this side: a script with NUL, an unreadable input, too much output.
    Local,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub help: Option<String>,
    /// The key that the host, or a jump host on the way, was refused for, if it can be recorded.
    pub(crate) unknown_key: Option<Arc<UnknownKey>>,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            help: None,
            unknown_key: None,
        }
    }

    pub(super) fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    /// Whether a `dial` found the port closed, as opposed to getting no answer.
    pub fn is_refused(&self) -> bool {
        self.kind == ErrorKind::Refused
    }

    /// Whether the host is down or cut off, so that a later call may work.
    pub fn is_unreachable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Lost)
    }
}

impl From<Problem> for Error {
    fn from(mut problem: Problem) -> Self {
        let help = problem.help.take();
        Self {
            help,
            ..Self::new(ErrorKind::Config, problem.to_string())
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let mut failure = Failure::new(error.message);
        failure.help = error.help;
        failure
    }
}

/// The key of a host that has none on record.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct UnknownKey {
    /// Where it would be recorded.
    pub file: PathBuf,
    pub(super) name: String,
    pub(super) resolved: Resolved,
    pub(super) key: PublicKey,
}
