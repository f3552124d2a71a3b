//! Why a task came to no result.

use crate::ansible::modules::Stop;
use crate::ansible::template;
use crate::base::event::Failure;
use crate::base::problem::Problems;
use crate::ssh::{self, ErrorKind};

pub(crate) enum Halt {
    Failed(Failure),
    /// Not the task's own fault, so neither `ignore_errors` nor `rescue` applies.
    Fatal(Failure),
    /// The host cannot be reached. Only `ignore_unreachable` applies.
    Lost(Failure),
    Unknown(String),
    /// A `meta` task has ended the role, which is no failure.
    RoleEnded,
    /// Likewise the play, for this host.
    HostEnded,
}

impl Halt {
    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(message))
    }

    pub(crate) fn failure_mut(&mut self) -> Option<&mut Failure> {
        match self {
            Self::Failed(failure) | Self::Fatal(failure) | Self::Lost(failure) => Some(failure),
            Self::Unknown(_) | Self::RoleEnded | Self::HostEnded => None,
        }
    }
}

/// The failure of a run that has reached an invalid task.
pub(crate) fn invalid_task(faults: &Problems) -> Failure {
    match faults.0.as_slice() {
        [only] => only.clone().into(),
        _ => Failure::new("the task cannot be run").with_output(faults.to_string()),
    }
}

impl From<Stop> for Halt {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Failed(failure) => Self::Failed(failure),
            Stop::Lacks(what) => Self::failed(what),
            Stop::Unknown(reason) => Self::Unknown(reason),
            Stop::Needs(_) => Self::Fatal(Failure::new("the host left a probe unanswered")),
        }
    }
}

impl From<template::Error> for Halt {
    fn from(error: template::Error) -> Self {
        Stop::from(error).into()
    }
}

impl From<ssh::Error> for Halt {
    fn from(error: ssh::Error) -> Self {
        match error.kind {
            ErrorKind::Sudo => Self::Failed(error.into()),
            ErrorKind::Local | ErrorKind::Config => Self::Fatal(error.into()),
            _ => Self::Lost(error.into()),
        }
    }
}

impl From<Halt> for Failure {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Failed(failure) | Halt::Fatal(failure) | Halt::Lost(failure) => failure,
            Halt::Unknown(reason) => Failure::new(reason),
            Halt::RoleEnded | Halt::HostEnded => Failure::stopped("a `meta` task ended the run"),
        }
    }
}
