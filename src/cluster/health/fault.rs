//! The answers of a health probe. Not knowing is one of them.

use std::fmt;

use crate::base::event::Failure;
use crate::cluster::etcd::state::NO_SPACE;
use crate::ssh;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Healthy,
    /// It answers that it cannot serve.
    Unhealthy,
    /// The only state that may skip a guard.
    Stopped,
    /// The probe failed or timed out, so it may well be serving.
    Unknown,
}

/// Why a component does not count as healthy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Unhealthy(String),
    #[error("{0}")]
    Stopped(String),
    #[error("{0}")]
    Unknown(String),
    /// One under which etcd serves no reads either.
    #[error("it has the alarm {0}")]
    Alarm(Alarm),
}

/// An alarm of etcd, which holds for all members at once.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Alarm {
    #[error("{NO_SPACE}")]
    NoSpace,
    #[error("{0}")]
    Other(String),
}

impl State {
    pub(crate) fn of<T>(probe: &Result<T, Fault>) -> Self {
        match probe {
            Ok(_) => Self::Healthy,
            Err(Fault::Unhealthy(_) | Fault::Alarm(_)) => Self::Unhealthy,
            Err(Fault::Stopped(_)) => Self::Stopped,
            Err(Fault::Unknown(_)) => Self::Unknown,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Healthy => "is healthy",
            Self::Unhealthy => "is not healthy",
            Self::Stopped => "is stopped",
            Self::Unknown => "does not answer",
        })
    }
}

impl From<ssh::Error> for Fault {
    fn from(error: ssh::Error) -> Self {
        match error.is_refused() {
            true => Self::Stopped(error.message),
            false => Self::Unknown(error.message),
        }
    }
}

impl From<Alarm> for Failure {
    fn from(alarm: Alarm) -> Self {
        let (effect, cure) = match alarm {
            Alarm::NoSpace => (
                "it is full and takes no writes",
                "run `provision etcd defrag`",
            ),
            Alarm::Other(_) => (
                "it serves no requests",
                "see `provision etcd status`; `provision etcd restore` replaces damaged data",
            ),
        };
        failure!("etcd has the alarm {alarm}: {effect}").with_help(cure)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ssh::ErrorKind::*;

    #[test]
    fn only_a_refused_connection_means_stopped() {
        for kind in [Refused, Dial, Lost, Unreachable, Sudo, Stalled, Local] {
            let (message, help) = (String::new(), None);
            let fault = Fault::from(ssh::Error {
                kind,
                unknown_key: None,
                message,
                help,
            });
            let expected = if kind == Refused {
                State::Stopped
            } else {
                State::Unknown
            };
            assert_eq!(State::of::<()>(&Err(fault)), expected, "{kind:?}");
        }
    }
}
