//! How a task or a loop item ended, for the report and for `register`.

use serde_json::Value;

use super::halt::Halt;
use crate::ansible::modules::Decision;
use crate::ansible::template::Vars;
use crate::base::event::{Change, Failure};
use crate::base::secret::redact;
use crate::ssh::Output;

const HIDDEN: &str = "the details are hidden by `no_log`";

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effect {
    #[default]
    Skipped,
    /// Check mode skips it, for this reason.
    Withheld(String),
    Made,
    Unknown(String),
}

#[derive(Default)]
pub(crate) struct Attempt {
    pub effect: Effect,
    pub changes: Vec<Change>,
    pub failure: Option<Failure>,
    pub result: Vars,
}

impl Attempt {
    pub(crate) fn new(
        effect: Effect,
        changes: Vec<Change>,
        failure: Option<Failure>,
        result: Vars,
    ) -> Self {
        let mut attempt = Self {
            effect,
            changes,
            failure,
            result,
        };
        attempt.update_result();
        attempt
    }

    pub(crate) fn skipped(condition: Value) -> Self {
        let result = Vars::from_iter([
            ("skip_reason".into(), "Conditional result was False".into()),
            ("false_condition".into(), condition),
        ]);
        Self::new(Effect::Skipped, Vec::new(), None, result)
    }

    /// What Ansible's check mode makes of a task that only a run can do.
    pub(crate) fn withheld(what: &str, mut result: Vars, is_command: bool) -> Self {
        if is_command {
            let unrun = serde_json::json!({
                "rc": 0, "stdout": "", "stderr": "", "stdout_lines": [], "stderr_lines": [],
                "msg": "Command would have run if not in check mode",
            });
            result.extend(unrun.as_object().cloned().unwrap_or_default());
        }
        let effect = Effect::Withheld(format!("check mode does not {what}"));
        Self::new(effect, Vec::new(), None, result)
    }

    pub(crate) fn update_result(&mut self) {
        let result = &mut self.result;
        result.insert("changed".into(), (!self.changes.is_empty()).into());
        result.insert("failed".into(), self.failure.is_some().into());
        if self.effect == Effect::Skipped && self.failure.is_none() {
            result.shift_remove("failed");
        }
        if self.effect < Effect::Made {
            result.insert("skipped".into(), true.into());
        }
        if let Some(failure) = &self.failure {
            result.insert("msg".into(), failure.message.clone().into());
        }
    }

    pub(crate) fn halted(halt: Halt) -> Result<Self, Halt> {
        let (effect, failure) = match halt {
            Halt::Failed(failure) => (Effect::Made, Some(failure)),
            Halt::Unknown(reason) => (Effect::Unknown(reason), None),
            fatal => return Err(fatal),
        };
        Ok(Self::new(effect, Vec::new(), failure, Vars::new()))
    }

    pub(crate) fn merged(mut attempts: Vec<Self>, is_loop: bool) -> Self {
        if !is_loop {
            return attempts.pop().unwrap_or_default();
        }
        let (mut whole, mut results) = (Self::default(), Vec::new());
        for attempt in attempts {
            whole.effect = whole.effect.max(attempt.effect);
            whole.changes.extend(attempt.changes);
            whole.failure = whole.failure.or(attempt.failure);
            results.push(Value::Object(attempt.result));
        }
        whole.result.insert("results".into(), results.into());
        whole.result.insert("skipped".into(), false.into());
        whole.update_result();
        let summary = match (&whole.failure, &whole.effect) {
            (Some(_), _) => "One or more items failed",
            (None, Effect::Skipped) => "All items skipped",
            (None, _) => "All items completed",
        };
        whole.result.insert("msg".into(), summary.into());
        whole
    }

    pub(crate) fn hide(&mut self) {
        if !self.changes.is_empty() {
            self.changes = vec![Change::new(format!("make a change ({HIDDEN})"))];
        }
        if let Effect::Unknown(reason) | Effect::Withheld(reason) = &mut self.effect {
            *reason = HIDDEN.into();
        }
        if let Some(failure) = &mut self.failure {
            failure.message = format!("the task failed; {HIDDEN}");
            (failure.output, failure.help) = (String::new(), None);
        }
    }
}

pub(crate) fn summary(decision: &Decision) -> String {
    let each = Vec::from_iter(decision.changes.iter().map(|c| c.summary.as_str()));
    if each.is_empty() {
        "prepare the host".into()
    } else {
        each.join(", ")
    }
}

/// Takes the script's output into the decision, and returns its failure.
pub(crate) fn conclude(decision: &mut Decision, output: &Output) -> Option<Failure> {
    let failure = (!output.success()).then(|| {
        let (what, status) = (summary(decision), output.status);
        let message = format!("could not {what}: exit status {status}");
        Failure::new(message).with_output(output.last_lines())
    });
    if decision.is_command {
        decision.returns("rc", output.status);
        for (name, bytes) in [("stdout", &output.stdout), ("stderr", &output.stderr)] {
            let text = String::from_utf8_lossy(bytes);
            let text = text.trim_end_matches(['\r', '\n']);
            decision.returns(name, text);
            decision.returns(&format!("{name}_lines"), Vec::from_iter(text.lines()));
        }
    }
    if decision.changed_if.is_some_and(|changed| !changed(output)) {
        decision.changes.clear();
    }
    failure
}

/// All that a command printed, with secrets masked. `None` for the result of another module.
pub(crate) fn command_output(result: &Vars) -> Option<String> {
    result.get("rc")?;
    let streams = ["stdout", "stderr"].into_iter();
    let streams = streams.filter_map(|name| result.get(name)?.as_str());
    let streams = Vec::from_iter(streams.filter(|text| !text.is_empty()).map(redact));
    Some(streams.join("\n").replace("\r\n", "\n"))
}

/// The last lines that a command printed.
pub(crate) fn printed(result: &Vars) -> String {
    let stream = |name| result.get(name).and_then(Value::as_str).unwrap_or_default();
    Output {
        status: 0,
        stdout: stream("stdout").into(),
        stderr: stream("stderr").into(),
    }
    .last_lines()
}
