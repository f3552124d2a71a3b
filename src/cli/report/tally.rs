//! What a run's events add up to. Every display reads this.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use indexmap::{IndexMap, IndexSet};

use crate::base::event::{Event, Failure, Outcome, Overview, Recap, StepEnd, StepName};

/// Tasks by how they ended. Each is in one column: `ok` does not include `changed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub ok: usize,
    pub changed: usize,
    pub failed: usize,
    pub unknown: usize,
}

#[derive(Debug, Default)]
pub(super) struct Host {
    pub counts: Counts,
    pub recap: Option<Recap>,
    pub steps: usize,
    pub ended: usize,
    pub unfinished: bool,
}

impl Host {
    /// What a playbook counts besides.
    pub(crate) fn more_counts(&self) -> Vec<(&'static str, usize)> {
        self.recap.map_or(Vec::new(), |recap| {
            vec![
                ("skipped", recap.skipped),
                ("rescued", recap.rescued),
                ("ignored", recap.ignored),
            ]
        })
    }
}

#[derive(Debug)]
pub(super) struct Running {
    pub since: Instant,
    /// The latest progress text, until a task ends.
    pub doing: String,
    faults: Vec<(StepName, Failure)>,
}

/// A step's own failure, the faults that it reported, or both.
#[derive(Debug)]
pub(super) struct FailedStep {
    pub step: StepName,
    pub failure: Option<Failure>,
    pub faults: Vec<(StepName, Failure)>,
}

/// A task that a plan would change or cannot tell: its step, its name and how it ended.
pub(super) type Difference = (StepName, String, Outcome);

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub total: Counts,
    /// The run was asked to stop.
    pub interrupted: bool,
    pub(super) hosts: IndexMap<Arc<str>, Host>,
    pub(super) steps: usize,
    pub(super) ended: usize,
    order: HashMap<StepName, usize>,
    pub(super) running: IndexMap<StepName, Running>,
    pub(super) failed_steps: Vec<FailedStep>,
    /// Each blocked step, and the failure that blocked it.
    pub(super) blocked: Vec<(StepName, StepName)>,
    pub(super) stopped: Vec<StepName>,
    pub(super) results: Vec<String>,
    /// Changes and unknowns, kept only for a plan.
    pub(super) differences: Option<Vec<Difference>>,
    pub(super) overview: Option<Overview>,
    pub(super) warnings: IndexSet<String>,
}

impl Tally {
    pub(super) fn note(&mut self, event: &Event, now: Instant) {
        match event {
            Event::Planned(steps) => self.plan(steps),
            Event::Started(step) => {
                let running = Running {
                    since: now,
                    doing: String::new(),
                    faults: Vec::new(),
                };
                self.running.insert(step.clone(), running);
            }
            Event::Progress { step, text } => {
                if let Some((owner, running)) = self.owner(step) {
                    running.doing = match &step.host {
                        Some(host) if owner != step => format!("{host}: {text}"),
                        _ => text.clone(),
                    };
                }
            }
            Event::Task {
                step,
                task,
                outcome,
            } => self.task(step, task, outcome),
            Event::Fault { step, failure } => {
                self.count(step, |counts| counts.failed += 1);
                let fault = (step.clone(), failure.clone());
                match self.owner(step) {
                    Some((_, running)) => running.faults.push(fault),
                    None => self.fail(step, None, vec![fault]),
                }
            }
            Event::Ended { step, end, .. } => self.end(step, end),
            Event::Result { text, .. } => self.results.push(text.clone()),
            Event::Stopping => self.interrupted = true,
            Event::Overview(overview) => self.overview = Some(Overview::clone(overview)),
            Event::Warning { step, text } => {
                let about = step.host.as_ref().map(|host| format!("{host}: "));
                self.warnings.insert(about.unwrap_or_default() + text);
            }
            Event::Message { .. } => {}
        }
    }

    /// No more events will come. Steps that were cut off keep the faults that they had found.
    pub(super) fn close(&mut self) {
        for (step, running) in &mut self.running {
            if !running.faults.is_empty() {
                self.failed_steps.push(FailedStep {
                    step: step.clone(),
                    failure: None,
                    faults: std::mem::take(&mut running.faults),
                });
            }
        }
    }

    /// Replaces the counts with a playbook's own. A host that cannot be reached has failed.
    pub(super) fn recap(&mut self, recaps: impl IntoIterator<Item = (String, Recap)>) {
        let of_hosts: usize = self.hosts.values().map(|host| host.counts.failed).sum();
        self.total = Counts {
            failed: self.total.failed.saturating_sub(of_hosts),
            ..Counts::default()
        };
        for (name, recap) in recaps {
            let host = self.hosts.entry(name.into()).or_default();
            host.recap = Some(recap);
            host.counts = Counts {
                ok: recap.ok,
                changed: recap.changed,
                failed: recap.failed + recap.unreachable,
                unknown: recap.unknown,
            };
            self.total.ok += recap.ok;
            self.total.changed += recap.changed;
            self.total.failed += host.counts.failed;
            self.total.unknown += recap.unknown;
        }
    }

    /// Whether an interruption left anything undone.
    pub(crate) fn was_cut_short(&self) -> bool {
        self.interrupted && (self.ended < self.steps || !self.stopped.is_empty())
    }

    /// Whether every step has run and none has failed.
    pub(super) fn is_whole(&self) -> bool {
        self.total.failed == 0 && self.stopped.is_empty() && !self.was_cut_short()
    }

    /// A plan's differences in the order of the graph, and within a step in that of its tasks.
    pub(super) fn in_order(&self) -> Vec<&Difference> {
        let mut found = Vec::from_iter(self.differences.iter().flatten());
        found.sort_by_cached_key(|found| self.position(&found.0));
        found
    }

    /// Where `step`, or the cluster step that spoke for its host, comes in the graph.
    pub(super) fn position(&self, step: &StepName) -> usize {
        let found = (self.order.get(step)).or_else(|| self.order.get(&without_host(step)));
        found.copied().unwrap_or(usize::MAX)
    }

    fn plan(&mut self, steps: &[StepName]) {
        self.steps += steps.len();
        for step in steps {
            let next = self.order.len();
            self.order.entry(step.clone()).or_insert(next);
            if let Some(host) = self.host(step) {
                host.steps += 1;
            }
        }
    }

    fn task(&mut self, step: &StepName, task: &str, outcome: &Outcome) {
        if let Some(running) = self.running.get_mut(step) {
            running.doing.clear();
        }
        self.count(step, |counts| match outcome {
            Outcome::Ok => counts.ok += 1,
            Outcome::Changed(_) => counts.changed += 1,
            Outcome::Unknown(_) => counts.unknown += 1,
            Outcome::Skipped => {}
        });
        if let Some(differences) = &mut self.differences
            && matches!(outcome, Outcome::Changed(_) | Outcome::Unknown(_))
        {
            differences.push((step.clone(), task.to_owned(), outcome.clone()));
        }
    }

    fn end(&mut self, step: &StepName, end: &StepEnd) {
        self.ended += 1;
        if let Some(host) = self.host(step) {
            host.ended += 1;
            host.unfinished |= *end != StepEnd::Done;
        }
        let running = self.running.swap_remove(step);
        let faults = running.map(|running| running.faults).unwrap_or_default();
        match end {
            StepEnd::Failed(failure) => {
                if faults.is_empty() {
                    self.count(step, |counts| counts.failed += 1);
                }
                return self.fail(step, Some(failure.clone()), faults);
            }
            StepEnd::Blocked { by } => self.blocked.push((step.clone(), by.clone())),
            StepEnd::Stopped => self.stopped.push(step.clone()),
            StepEnd::Done => {}
        }
        if !faults.is_empty() {
            self.fail(step, None, faults);
        }
    }

    fn fail(
        &mut self,
        step: &StepName,
        failure: Option<Failure>,
        faults: Vec<(StepName, Failure)>,
    ) {
        self.failed_steps.push(FailedStep {
            step: step.clone(),
            failure,
            faults,
        });
    }

    /// The running step behind an event, which `Step::on_host` may have put under another host.
    fn owner(&mut self, step: &StepName) -> Option<(&StepName, &mut Running)> {
        let index = (self.running.get_index_of(step))
            .or_else(|| self.running.get_index_of(&without_host(step)))
            .or_else(|| self.running.keys().position(|key| key.name == step.name))?;
        self.running.get_index_mut(index)
    }

    fn host(&mut self, step: &StepName) -> Option<&mut Host> {
        Some(self.hosts.entry(step.host.clone()?).or_default())
    }

    fn count(&mut self, step: &StepName, add: impl Fn(&mut Counts)) {
        add(&mut self.total);
        if let Some(host) = self.host(step) {
            add(&mut host.counts);
        }
    }
}

fn without_host(step: &StepName) -> StepName {
    StepName {
        host: None,
        name: step.name.clone(),
    }
}

/// The host's name, or the word that stands in its place for a cluster step.
pub(super) fn place(step: &StepName) -> &str {
    step.host.as_deref().unwrap_or("cluster")
}
