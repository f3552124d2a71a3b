//! The text that ends a run: failures, what never ran, the recap and the totals.

use std::time::Duration;

use console::{Alignment, measure_text_width, pad_str};
use indexmap::{IndexMap, IndexSet};

use super::page::Tone::{Bad, Faint, Good, Notice, Plain, Strong};
use super::page::{Page, clean, counted, duration, some_of};
use super::tally::{Tally, place};
use crate::base::event::{Failure, Mode, StepName};

const OUTPUT_LINES: usize = 30;
const LONGEST_OUTPUT_LINE: usize = 1000;
const NAMES_IN_BRIEF: usize = 6;

pub(super) fn failures(page: &mut Page, tally: &Tally) {
    let mut plain = Vec::new();
    for failed in &tally.failed_steps {
        let faults = failed.faults.iter().map(|(step, fault)| (step, fault));
        match &failed.failure {
            Some(failure) if !failed.faults.is_empty() => {
                page.gap();
                heading(page, &[place(&failed.step)], &failed.step.name);
                details(page, "  ", failure);
                for (hosts, _, fault) in alike(faults) {
                    page.gap();
                    page.prose((Plain, "  "), Strong, &hosts.join(", "));
                    details(page, "    ", fault);
                }
            }
            only => plain.extend(only.iter().map(|f| (&failed.step, f)).chain(faults)),
        }
    }
    for (hosts, step, failure) in alike(plain.into_iter()) {
        page.gap();
        heading(page, &hosts, step);
        details(page, "  ", failure);
    }
}

/// Puts together the hosts on which a step failed in the very same way.
fn alike<'a>(
    failures: impl Iterator<Item = (&'a StepName, &'a Failure)>,
) -> Vec<(Vec<&'a str>, &'a str, &'a Failure)> {
    let mut groups: IndexMap<_, (Vec<&str>, &str, &Failure)> = IndexMap::new();
    for (step, f) in failures {
        let source = f.source.as_ref().map(ToString::to_string);
        let key = (&step.name, &f.message, &f.task, source, &f.output, &f.help);
        let group = groups.entry(key).or_insert((Vec::new(), &step.name, f));
        group.0.push(place(step));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.iter_mut().for_each(|group| group.0.sort_unstable());
    groups.sort_by_key(|group| group.0.first().copied());
    groups
}

fn heading(page: &mut Page, hosts: &[&str], step: &str) {
    let text = format!("{}: {step}", hosts.join(", "));
    page.prose((Bad, "FAILED "), Strong, &text);
}

pub(super) fn details(page: &mut Page, indent: &str, failure: &Failure) {
    page.prose((Plain, indent), Plain, &failure.message);
    context(page, indent, failure);
}

/// Everything about a failure but its message.
pub(super) fn context(page: &mut Page, indent: &str, failure: &Failure) {
    if let Some(task) = &failure.task {
        page.prose((Faint, &format!("{indent}task: ")), Plain, task);
    }
    if let Some(source) = &failure.source {
        page.line(&[
            (Faint, indent),
            (Faint, "at:   "),
            (Plain, &source.to_string()),
        ]);
    }
    // Cleaned whole: a key is no longer recognised once its first line is cut off.
    let output = clean(&failure.output.replace("\r\n", "\n"));
    let lines: Vec<&str> = output.trim_end().lines().collect();
    let (margin, skipped) = (
        format!("{indent}| "),
        lines.len().saturating_sub(OUTPUT_LINES),
    );
    if skipped > 0 {
        let note = format!("({} left out)", counted(skipped, "earlier line"));
        page.line(&[(Faint, &margin), (Faint, &note)]);
    }
    for line in lines.iter().skip(skipped) {
        let line = console::truncate_str(line, LONGEST_OUTPUT_LINE, "...");
        page.line(&[(Faint, &margin), (Plain, &line)]);
    }
    if let Some(help) = &failure.help {
        page.prose((Notice, &format!("{indent}help: ")), Plain, help);
    }
}

pub(super) fn unfinished(page: &mut Page, tally: &Tally, mode: Mode) {
    let mut blocked: IndexMap<&StepName, Vec<&StepName>> = IndexMap::new();
    for (step, by) in &tally.blocked {
        blocked.entry(by).or_default().push(step);
    }
    page.gap();
    for (by, steps) in blocked.iter().take(NAMES_IN_BRIEF) {
        let on = by.host.as_ref().map(|host| format!(" on {host}"));
        let text = format!(
            "by {}{}: {}",
            by.name,
            on.unwrap_or_default(),
            in_brief(steps)
        );
        page.prose((Notice, "Blocked "), Plain, &text);
    }
    if let Some(more @ 1..) = blocked.len().checked_sub(NAMES_IN_BRIEF) {
        let text = format!("by {}: further steps", counted(more, "other failure"));
        page.prose((Notice, "Blocked "), Plain, &text);
    }
    if tally.was_cut_short() {
        interruption(page, tally, mode);
    } else if !tally.stopped.is_empty() {
        let stopped: Vec<&StepName> = tally.stopped.iter().collect();
        page.prose((Notice, "Held back: "), Plain, &in_brief(&stopped));
    }
}

/// "join, ready (3 steps on w1, w2)".
fn in_brief(steps: &[&StepName]) -> String {
    let listed = |names: IndexSet<&str>| some_of(&Vec::from_iter(names), NAMES_IN_BRIEF);
    let names = listed(steps.iter().map(|step| &*step.name).collect());
    let places = listed(steps.iter().map(|step| place(step)).collect());
    format!("{names} ({} on {places})", counted(steps.len(), "step"))
}

/// Names the first step that each host did not finish.
fn interruption(page: &mut Page, tally: &Tally, mode: Mode) {
    page.gap();
    let left = counted(
        tally.steps.saturating_sub(tally.ended) + tally.stopped.len(),
        "step",
    );
    page.line(&[
        (Notice, "Interrupted"),
        (Plain, &format!(", with {left} left.")),
    ]);
    let mut stopped: Vec<&StepName> = tally.stopped.iter().collect();
    stopped.sort_by_key(|step| tally.position(step));
    let cut_off = tally.running.keys().map(|step| ("cut off in", step));
    let mut seen = IndexSet::new();
    let mut places: IndexMap<_, Vec<&str>> = IndexMap::new();
    for (how, step) in cut_off.chain(stopped.into_iter().map(|step| ("stopped at", step))) {
        if seen.insert(&step.host) {
            places
                .entry((how, &step.name))
                .or_default()
                .push(place(step));
        }
    }
    for ((how, step), mut hosts) in places {
        hosts.sort_unstable();
        let text = format!("{how} {step}: {}", some_of(&hosts, NAMES_IN_BRIEF));
        page.prose((Plain, "  "), Plain, &text);
    }
    let next = match mode {
        Mode::Apply => "Run the same command again to resume.",
        Mode::Plan => "Nothing was changed. Run the same command again for a whole plan.",
    };
    page.prose((Plain, ""), Plain, next);
}

/// A table, so that `changed: 0` occurs only in the totals, where scripts look for it.
pub(super) fn recap(page: &mut Page, tally: &Tally, mode: Mode) {
    let Some(widest) = tally
        .hosts
        .keys()
        .map(|name| measure_text_width(name))
        .max()
    else {
        return;
    };
    let padded = |name: &str| pad_str(name, widest.clamp(4, 40), Alignment::Left, None).to_string();
    let cell = |text: &dyn std::fmt::Display| format!("{text:>9}");
    let columns = if mode == Mode::Plan { 4 } else { 3 };
    let titles = ["ok", "changed", "failed", "unknown"].map(|title| cell(&title));
    let more = tally
        .hosts
        .values()
        .take(1)
        .flat_map(|host| host.more_counts());
    let more = more.map(|(title, _)| cell(&title));
    let titles: String = titles.into_iter().take(columns).chain(more).collect();
    page.gap();
    page.line(&[(Faint, &padded("host")), (Faint, &titles)]);
    for (name, host) in &tally.hosts {
        let n = host.counts;
        let cells = [
            (Good, n.ok),
            (Notice, n.changed),
            (Bad, n.failed),
            (Notice, n.unknown),
        ]
        .map(|(tone, count)| (if count > 0 { tone } else { Faint }, cell(&count)));
        let name = padded(name);
        let mut spans = vec![(Plain, name.as_str())];
        spans.extend(
            cells
                .iter()
                .take(columns)
                .map(|(tone, text)| (*tone, text.as_str())),
        );
        let more: String = host.more_counts().iter().map(|(_, n)| cell(n)).collect();
        spans.push((Faint, &more));
        if n.failed == 0 && (host.unfinished || host.ended < host.steps) {
            spans.push((Notice, "  not finished"));
        }
        page.line(&spans);
    }
}

pub(super) fn totals(page: &mut Page, tally: &Tally, mode: Mode, took: Duration) {
    let n = tally.total;
    let tone = |tone, count: usize| if count > 0 { tone } else { Plain };
    let unknown = match mode {
        Mode::Plan => format!("  unknown: {}", n.unknown),
        Mode::Apply => String::new(),
    };
    page.gap();
    page.line(&[
        (tone(Good, n.ok), &format!("ok: {}", n.ok)),
        (
            tone(Notice, n.changed),
            &format!("  changed: {}", n.changed),
        ),
        (tone(Bad, n.failed), &format!("  failed: {}", n.failed)),
        (tone(Notice, n.unknown), &unknown),
        (Faint, &format!("  ({})", duration(took))),
    ]);
}
