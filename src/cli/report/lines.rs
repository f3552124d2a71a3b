//! Progress as lines that scroll: all of it in a pipe, and the little worth keeping on a terminal.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Settings;
use super::page::Tone::{self, Bad, Faint, Good, Notice, Plain};
use super::page::{Page, duration};
use super::tally::{Tally, place};
use crate::base::event::{Event, Failure, Mode, Outcome, StepEnd, StepName};

/// A step that has been silent for this long says what it is waiting for...
const FIRST_WAIT: Duration = Duration::from_secs(5);
/// ...and says so again at this interval.
const LATER_WAITS: Duration = Duration::from_secs(30);

pub(super) struct Lines {
    step_ends: bool,
    changes: bool,
    diffs: bool,
    every_task: bool,
    waits: bool,
    /// When each running step is next due to say something.
    due: HashMap<StepName, Instant>,
}

impl Lines {
    /// With `live`, the live display already shows steps and waits.
    pub(crate) fn new(settings: &Settings, live: bool) -> Self {
        let verbose = settings.verbosity > 0;
        // A plan's changes come once, together, at its end.
        let applying = settings.mode == Mode::Apply;
        Self {
            step_ends: verbose || (applying && !live),
            changes: applying && (verbose || settings.diff || !live),
            diffs: settings.diff,
            every_task: verbose,
            waits: !live,
            due: HashMap::new(),
        }
    }

    pub(crate) fn event(&mut self, page: &mut Page, event: &Event, now: Instant) {
        match event {
            Event::Started(step) => {
                self.due.insert(step.clone(), now + FIRST_WAIT);
            }
            Event::Task {
                step,
                task,
                outcome,
            } => self.task(page, step, task, outcome),
            Event::Message { step, text } => say(page, step, Plain, "", text),
            Event::Warning { step, text } => say(page, step, Notice, "warning: ", text),
            Event::Fault { step, failure } => failed(page, step, failure),
            Event::Ended { step, end, took } => {
                self.due.remove(step);
                match end {
                    StepEnd::Failed(failure) => failed(page, step, failure),
                    StepEnd::Done if self.step_ends => {
                        say(
                            page,
                            step,
                            Good,
                            "done",
                            &format!(" in {}", duration(*took)),
                        );
                    }
                    // The closing report sums up what never ran.
                    _ => {}
                }
            }
            Event::Stopping => page.line(&[
                (Notice, "Stopping"),
                (
                    Plain,
                    " once running steps finish. Ctrl-C again exits at once.",
                ),
            ]),
            Event::Planned(_)
            | Event::Overview(_)
            | Event::Progress { .. }
            | Event::Result { .. } => {}
        }
    }

    /// A line for each step that has been at work for long.
    pub(crate) fn waits(&mut self, page: &mut Page, tally: &Tally, now: Instant) {
        for (step, running) in tally.running.iter().filter(|_| self.waits) {
            if let Some(due) = self.due.get_mut(step).filter(|due| **due <= now) {
                *due = now + LATER_WAITS;
                let doing = match running.doing.as_str() {
                    "" => "still running",
                    doing => doing,
                };
                let time = duration(now.duration_since(running.since));
                say(page, step, Plain, "", &format!("{doing} ({time})"));
            }
        }
    }

    fn task(&self, page: &mut Page, step: &StepName, task: &str, outcome: &Outcome) {
        match outcome {
            Outcome::Changed(changes) if self.changes => {
                if changes.is_empty() {
                    say(page, step, Notice, "changed: ", task);
                }
                for change in changes {
                    say(page, step, Notice, "changed: ", &change.summary);
                    if let Some(diff) = change.diff.as_ref().filter(|_| self.diffs) {
                        page.diff("    ", diff);
                    }
                }
            }
            _ if !self.every_task => {}
            Outcome::Ok => say(page, step, Good, "ok: ", task),
            Outcome::Skipped => say(page, step, Faint, "skipped: ", task),
            Outcome::Changed(_) => say(page, step, Notice, "would change: ", task),
            Outcome::Unknown(_) => say(page, step, Notice, "unknown: ", task),
        }
    }
}

fn failed(page: &mut Page, step: &StepName, failure: &Failure) {
    say(page, step, Bad, "FAILED: ", &failure.message);
}

fn say(page: &mut Page, step: &StepName, tone: Tone, word: &str, text: &str) {
    let lead = format!("[{}] {}: ", place(step), step.name);
    page.line(&[(Faint, &lead), (tone, word), (Plain, text.trim_end())]);
}
