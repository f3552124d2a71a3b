//! Findings, their order, and how they are shown.

use std::collections::BTreeSet;
use std::fmt;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use super::scrub;
use crate::base::event::Failure;
use crate::base::secret::redact;
use crate::base::table::write_notes;
use crate::cluster::health::Component;

const WIDTH: usize = 80;
const LONGEST_EVIDENCE: usize = 600;
const HOSTS_NAMED: usize = 8;

/// Each can cause those below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Check {
    Host,
    Unfinished,
    Disk,
    Memory,
    Clock,
    Certificate,
    Port,
    Unit,
    Etcd,
    StaticPod,
    Api,
    Network,
    Node,
    Pod,
    Webhook,
    Workload,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    pub severity: Severity,
    pub check: Check,
    /// Empty for the cluster as a whole.
    pub hosts: BTreeSet<String>,
    pub message: String,
    /// The lines that show it, from one of the hosts.
    pub evidence: Vec<String>,
    pub help: String,
    /// Orders the findings of one check: a runtime comes before its kubelet.
    #[serde(skip)]
    pub component: Option<Component>,
}

impl Finding {
    pub(crate) fn new(check: Check, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            check,
            hosts: BTreeSet::new(),
            message: message.into(),
            evidence: Vec::new(),
            help: help.into(),
            component: None,
        }
    }

    pub(crate) fn of(check: Check, failure: &Failure) -> Self {
        let help = failure.help.clone().unwrap_or_default();
        Self::new(check, failure.to_string(), help).showing(failure.output.lines())
    }

    /// From "what is wrong; what to do", as `status` has it.
    pub(crate) fn of_sentence(check: Check, text: &str) -> Self {
        let (message, help) = text.rsplit_once("; ").unwrap_or((text, ""));
        Self::new(check, message, help)
    }

    pub(crate) fn on(mut self, host: &str) -> Self {
        self.hosts.insert(host.to_owned());
        self
    }

    pub(crate) fn warning(self) -> Self {
        self.fails_if(false)
    }

    pub(crate) fn fails_if(mut self, fails: bool) -> Self {
        self.severity = if fails {
            Severity::Error
        } else {
            Severity::Warning
        };
        self
    }

    pub(crate) fn showing<S: AsRef<str>>(mut self, lines: impl IntoIterator<Item = S>) -> Self {
        let whole = String::from_iter(lines.into_iter().map(|line| format!("{}\n", line.as_ref())));
        let whole = scrub::text(&whole);
        let lines = whole.lines().map(str::trim).filter(|line| !line.is_empty());
        self.evidence.extend(lines.map(str::to_owned));
        self
    }
}

/// A file of the archive, before its secrets are masked.
pub(crate) enum Content {
    Text(String),
    Json(Value),
}

/// What one check yields.
#[derive(Default)]
pub(crate) struct Notes {
    pub findings: Vec<Finding>,
    /// What could not be looked at, and why.
    pub unchecked: Vec<String>,
    /// By their paths in the archive.
    pub files: Vec<(String, Content)>,
    /// Values to mask wherever the archive holds them.
    pub secrets: Vec<String>,
}

impl Notes {
    pub(crate) fn add(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.unchecked.extend(other.unchecked);
        self.files.extend(other.files);
        self.secrets.extend(other.secrets);
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Diagnosis {
    pub name: String,
    /// No finding is an error, and everything was looked at.
    pub healthy: bool,
    pub findings: Vec<Finding>,
    pub unchecked: Vec<String>,
    /// The path of `--out`, once it is written.
    pub archive: Option<String>,
}

impl Diagnosis {
    /// Puts causes first, and folds what several hosts have in common.
    pub(crate) fn new(name: &str, mut found: Vec<Finding>, mut unchecked: Vec<String>) -> Self {
        found.sort_by_cached_key(|it| (it.severity, it.check, it.component, it.hosts.clone()));
        let mut folded = IndexMap::<_, Finding>::new();
        for finding in found {
            let (message, help) = (finding.message.clone(), finding.help.clone());
            let hosts = finding.hosts.clone();
            let first = folded.entry((finding.severity, finding.check, message, help));
            first.or_insert(finding).hosts.extend(hosts);
        }
        let findings = Vec::from_iter(folded.into_values());
        let has_errors = findings.iter().any(|it| it.severity == Severity::Error);
        unchecked.sort();
        Self {
            name: name.to_owned(),
            healthy: !has_errors && unchecked.is_empty(),
            findings,
            unchecked,
            archive: None,
        }
    }
}

/// On a new line, and continued under its own first word.
fn write_wrapped(f: &mut fmt::Formatter<'_>, lead: &str, text: &str) -> fmt::Result {
    write!(f, "\n{lead}")?;
    let mut used = lead.len();
    for word in text.split_whitespace() {
        let length = 1 + word.chars().count();
        if used > lead.len() && used + length > WIDTH {
            write!(f, "\n{}", " ".repeat(lead.len()))?;
            used = lead.len();
        }
        write!(f, " {word}")?;
        used += length;
    }
    Ok(())
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = match self.severity {
            Severity::Error => "error:",
            Severity::Warning => "warning:",
        };
        let named = Vec::from_iter(self.hosts.iter().take(HOSTS_NAMED).map(String::as_str));
        let place = match (named.join(", "), self.hosts.len() - named.len()) {
            (named, _) if named.is_empty() => named,
            (named, 0) => format!("{named}: "),
            (named, more) => format!("{named} and {more} more: "),
        };
        // Wrapping could part a secret that has a space, which then would not be known.
        write_wrapped(f, lead, &format!("{place}{}", redact(&self.message)))?;
        for line in &self.evidence {
            write!(
                f,
                "\n  | {}",
                console::truncate_str(line, LONGEST_EVIDENCE, "...")
            )?;
        }
        match self.help.is_empty() {
            true => Ok(()),
            false => write_wrapped(f, "  help:", &self.help),
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let has_errors = (self.findings.iter()).any(|it| it.severity == Severity::Error);
        let verdict = match (has_errors, self.healthy, self.findings.is_empty()) {
            (true, ..) => "is not healthy. Causes come first, so begin at the top.",
            (_, false, _) => "could not be looked at in full.",
            (.., false) => "works, with warnings.",
            _ => "is healthy: nothing was found.",
        };
        write!(f, "Cluster {} {verdict}", self.name)?;
        for finding in &self.findings {
            write!(f, "\n{finding}")?;
        }
        write_notes(f, "Not looked at", &self.unchecked)?;
        match &self.archive {
            Some(path) => write!(f, "\n\nWrote {path}."),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_come_first_and_equal_findings_are_folded() {
        let unit = |component: Component, host: &str| Finding {
            component: Some(component),
            ..Finding::new(Check::Unit, format!("{component} is stopped"), "start it").on(host)
        };
        let found = vec![
            Finding::new(Check::Pod, "a pod waits", ""),
            Finding::new(Check::Clock, "it drifts", "")
                .on("a")
                .warning(),
            unit(Component::Kubelet, "b"),
            unit(Component::Kubelet, "a").showing(["login with password=swordfish"]),
            unit(Component::Runtime, "c"),
            Finding::new(Check::Disk, "it is full", "make room").on("c"),
        ];
        let expected = "\
Cluster x is not healthy. Causes come first, so begin at the top.

error: c: it is full
  help: make room

error: c: containerd is stopped
  help: start it

error: a, b: kubelet is stopped
  | login with password=********
  help: start it

error: a pod waits

warning: a: it drifts

Not looked at:
  d: no answer";
        let diagnosis = Diagnosis::new("x", found, vec!["d: no answer".into()]);
        assert_eq!(diagnosis.to_string(), expected);
    }

    #[test]
    fn only_a_whole_look_with_no_error_is_healthy() {
        let error = Finding::new(Check::Disk, "full", "");
        for (found, unchecked, healthy) in [
            (vec![], vec![], true),
            (vec![error.clone().warning()], vec![], true),
            (vec![error], vec![], false),
            (vec![], vec!["pods".to_owned()], false),
        ] {
            assert_eq!(Diagnosis::new("x", found, unchecked).healthy, healthy);
        }
    }
}
