//! What one task did on each host, with equal results folded together.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::ansible::role::command_output;
use crate::ansible::template::Vars;
use crate::base::event::{Event, Failure, Outcome, Recap, StepEnd};
use crate::cli::report::json::mask;

/// Fields of a result that its heading has told.
const TOLD: [&str; 3] = ["changed", "failed", "skipped"];

#[derive(Default)]
struct HostResult {
    outcome: Option<Outcome>,
    failure: Option<Failure>,
    is_unreachable: bool,
    /// What `register` holds, with secrets masked.
    fields: Vars,
}

impl HostResult {
    fn status(&self) -> &'static str {
        match (&self.failure, &self.outcome) {
            _ if self.is_unreachable => "unreachable",
            (Some(_), _) => "failed",
            (None, Some(Outcome::Ok)) => "ok",
            (None, Some(Outcome::Changed(_))) => "changed",
            (None, Some(Outcome::Skipped | Outcome::Unknown(_))) => "skipped",
            (None, None) => "stopped",
        }
    }

    /// The rest of the heading, and the lines below it.
    fn text(&self, with_diffs: bool) -> String {
        let mut heading = self.status().to_uppercase();
        let mut lines = Vec::new();
        match (&self.outcome, command_output(&self.fields), &self.failure) {
            (Some(Outcome::Unknown(reason)), ..) => lines.push(reason.clone()),
            (_, Some(output), failure) => {
                let code = self.fields.get("rc").unwrap_or(&Value::Null);
                heading += &format!(" | rc={code}");
                lines.push(output);
                // Otherwise the status is the whole reason.
                let failure = failure.iter().filter(|_| *code == 0);
                lines.extend(failure.map(|failure| failure.message.clone()));
            }
            (_, None, Some(failure)) => {
                lines.extend([failure.message.clone(), failure.output.clone()]);
                lines.extend(failure.help.iter().map(|help| format!("help: {help}")));
            }
            (outcome, None, None) => {
                if let Some(Outcome::Changed(changes)) = outcome {
                    for change in changes {
                        lines.push(change.summary.clone());
                        lines.extend(change.diff.clone().filter(|_| with_diffs));
                    }
                }
                let mut fields = self.fields.clone();
                fields.retain(|name, _| !TOLD.contains(&name.as_str()));
                if !fields.is_empty() {
                    lines.push(format!("{:#}", Value::Object(fields)));
                }
            }
        }
        let lines = lines.iter().map(|line| line.trim_end());
        let lines = lines.filter(|line| !line.is_empty());
        lines.fold(heading, |text, line| text + "\n" + line)
    }
}

pub(super) struct Results {
    /// In the order of the pattern.
    hosts: IndexMap<String, HostResult>,
    with_diffs: bool,
}

impl Results {
    pub(super) fn new(hosts: Vec<String>, with_diffs: bool) -> Self {
        let hosts = hosts.into_iter().map(|host| (host, HostResult::default()));
        Self {
            hosts: hosts.collect(),
            with_diffs,
        }
    }

    pub(super) fn note(&mut self, event: &Event) {
        let (Event::Task { step, .. } | Event::Ended { step, .. }) = event else {
            return;
        };
        let host = step.host.as_deref().unwrap_or_default();
        let Some(result) = self.hosts.get_mut(host) else {
            return;
        };
        match event {
            Event::Task { outcome, .. } => result.outcome = Some(outcome.clone()),
            Event::Ended {
                end: StepEnd::Failed(failure),
                ..
            } => result.failure = Some(failure.clone()),
            _ => {}
        }
    }

    /// Adds what no event tells.
    pub(super) fn complete(
        &mut self,
        recaps: &BTreeMap<String, Recap>,
        registered: impl Fn(&str) -> Option<Value>,
    ) {
        for (host, result) in &mut self.hosts {
            result.is_unreachable = recaps.get(host).is_some_and(|recap| recap.unreachable > 0);
            let mut fields = registered(host).unwrap_or_default();
            // Before JSON's escapes could disguise a secret.
            mask(&mut fields);
            if let Value::Object(fields) = fields {
                result.fields = fields;
            }
        }
    }

    /// Failures come last, where they stay on the screen.
    pub(super) fn text(&self) -> String {
        let mut groups: IndexMap<(bool, String), Vec<&str>> = IndexMap::new();
        for (host, result) in &self.hosts {
            let key = (result.failure.is_some(), result.text(self.with_diffs));
            groups.entry(key).or_default().push(host);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|((has_failed, _), _)| *has_failed);
        let blocks =
            (groups.iter()).map(|((_, text), hosts)| format!("{} | {text}", hosts.join(", ")));
        Vec::from_iter(blocks).join("\n\n")
    }

    pub(super) fn json(&self) -> Vec<Value> {
        let fields = |(host, result): (&String, &HostResult)| {
            let message = result.failure.as_ref().map(|failure| &failure.message);
            json!({
                "host": host, "outcome": result.status(), "message": message, "result": result.fields,
            })
        };
        self.hosts.iter().map(fields).collect()
    }
}
