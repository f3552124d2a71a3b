//! The events of a run. Steps send them; only `cli::report` draws them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::sync::mpsc;

use super::problem::Location;

/// Whether a run acts on the differences that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Apply,
    Plan,
}

/// A node of the task graph. Without a host, it belongs to the cluster as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StepName {
    pub host: Option<Arc<str>>,
    pub name: Arc<str>,
}

impl StepName {
    pub(super) fn new(host: Option<&str>, name: &str) -> Self {
        let (host, name) = (host.map(Into::into), name.into());
        Self { host, name }
    }
}

impl fmt::Display for StepName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some(host) => write!(f, "{host}: {}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// One difference, made or planned.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    /// An imperative phrase: "write /etc/hosts", "restart etcd". A plan's summary goes by its verb.
    pub summary: String,
    /// A unified diff, with secrets already left out.
    pub diff: Option<String>,
    /// The diff is of a user's file or object, which may hold a secret that nothing marks as one.
    /// It is shown only with `-D`.
    pub(crate) is_users: bool,
    /// It makes a file, link or directory where there was none. A plan only counts these.
    pub(crate) is_new_file: bool,
}

impl Change {
    pub(crate) fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            diff: None,
            is_users: false,
            is_new_file: false,
        }
    }

    /// The change of a file, which may be new.
    pub(crate) fn of_file(summary: impl Into<String>, is_new_file: bool) -> Self {
        Self {
            is_new_file,
            ..Self::new(summary)
        }
    }

    pub(crate) fn mark_as_users(&mut self) {
        self.is_users = self.diff.is_some();
    }
}

/// Begins a warning that a plan's summary gives a row of its own.
pub(crate) const NO_RETURN: &str = "a point of no return: ";

/// The cluster that a plan is for, as the run would leave it. Hosts have their inventory names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Overview {
    pub(crate) name: String,
    #[serde(rename = "new")]
    pub(crate) is_new: bool,
    pub(crate) version: Option<String>,
    /// Only if the run changes it.
    pub(crate) previous_version: Option<String>,
    pub(crate) control_planes: Vec<String>,
    pub(crate) etcd: Vec<String>,
    pub(crate) workers: Vec<String>,
    /// The members that are not installed yet.
    pub(crate) new_hosts: Vec<String>,
    /// The members that have the role, but do not run its components yet.
    #[serde(skip)]
    pub(crate) new_control_planes: Vec<String>,
    #[serde(skip)]
    pub(crate) new_etcd: Vec<String>,
    pub(crate) leaving: Vec<String>,
    /// The members that become control planes or etcd hosts, and those that cease to be.
    pub(crate) promoted: Vec<String>,
    pub(crate) demoted: Vec<String>,
    /// `kubernetes.api.endpoint` before and after, only if the run changes it.
    pub(crate) endpoint_change: Option<[String; 2]>,
    pub(crate) plugin: Option<String>,
    pub(crate) pods: Vec<String>,
    pub(crate) services: Vec<String>,
    /// The settings that this run fixes for good, by their keys.
    pub(crate) fixed: BTreeMap<String, String>,
}

/// How a task ended, short of failing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Ok,
    Skipped,
    Changed(Vec<Change>),
    /// A plan cannot tell, for this reason.
    Unknown(String),
}

impl Outcome {
    /// `Changed` by these changes, or `Ok` if there are none.
    pub(crate) fn of(changes: impl IntoIterator<Item = Change>) -> Self {
        let changes: Vec<Change> = changes.into_iter().collect();
        if changes.is_empty() {
            Self::Ok
        } else {
            Self::Changed(changes)
        }
    }
}

/// A host's tasks in a playbook, counted as Ansible counts them: `ok` includes `changed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recap {
    pub ok: usize,
    pub changed: usize,
    pub unreachable: usize,
    pub failed: usize,
    pub skipped: usize,
    pub rescued: usize,
    pub ignored: usize,
    pub unknown: usize,
}

/// Why a step failed. Boxed, since it travels in every `Result`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Failure(Box<FailureDetails>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FailureDetails {
    pub message: String,
    pub task: Option<String>,
    pub source: Option<Location>,
    /// What the failing command or component printed last.
    pub output: String,
    pub help: Option<String>,
    /// The step gave way to Ctrl-C or to another step's failure, and has no fault of its own.
    pub(crate) stopped: bool,
}

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(Box::new(FailureDetails {
            message: message.into(),
            ..Default::default()
        }))
    }

    pub fn stopped(reason: impl Into<String>) -> Self {
        let mut failure = Self::new(reason);
        failure.stopped = true;
        failure
    }

    /// Names the task, unless a more specific one is named already.
    pub(crate) fn in_task(mut self, task: impl Into<String>) -> Self {
        self.task.get_or_insert_with(|| task.into());
        self
    }

    /// Names the source line, unless a more specific one is named already.
    pub(crate) fn at(mut self, source: &Location) -> Self {
        self.source.get_or_insert_with(|| source.clone());
        self
    }

    pub(crate) fn with_output(mut self, output: impl Into<String>) -> Self {
        self.output = output.into();
        self
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

impl std::ops::Deref for Failure {
    type Target = FailureDetails;

    fn deref(&self) -> &FailureDetails {
        &self.0
    }
}

impl std::ops::DerefMut for Failure {
    fn deref_mut(&mut self) -> &mut FailureDetails {
        &mut self.0
    }
}

impl From<super::problem::Problem> for Failure {
    fn from(problem: super::problem::Problem) -> Self {
        let mut failure = Self::new(problem.message);
        failure.source = problem.location;
        failure.help = problem.help;
        failure
    }
}

/// How a step ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepEnd {
    Done,
    Failed(Failure),
    /// Never started, since a step that it needs failed.
    Blocked {
        by: StepName,
    },
    /// Never started or gave way, since the run was stopping.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// First in a run: every step of its graph.
    Planned(Vec<StepName>),
    /// In a plan, once the hosts have been looked at.
    Overview(Box<Overview>),
    Started(StepName),
    /// What a running step is doing or waiting for.
    Progress {
        step: StepName,
        text: String,
    },
    Task {
        step: StepName,
        task: String,
        outcome: Outcome,
    },
    /// Text that the user asked to see, such as a `debug` task's.
    Message {
        step: StepName,
        text: String,
    },
    Warning {
        step: StepName,
        text: String,
    },
    /// One of several faults that a step reports before it fails, each about its own host.
    Fault {
        step: StepName,
        failure: Failure,
    },
    Ended {
        step: StepName,
        end: StepEnd,
        took: Duration,
    },
    /// Shown with the closing report. `data` is a JSON object.
    Result {
        text: String,
        data: serde_json::Value,
    },
    /// The first Ctrl-C: running steps finish and no new one starts.
    Stopping,
}

/// The sending end of a run's events. Events sent after the receiver has gone are dropped.
#[derive(Clone, Debug)]
pub struct Events(mpsc::UnboundedSender<Event>);

impl Events {
    pub fn channel() -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }
}
