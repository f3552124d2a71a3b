//! What a plan found. Each change is shown once, under all the hosts that it is for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;

use super::page::Page;
use super::page::Tone::{Faint, Notice, Plain, Strong};
use super::tally::Tally;
use crate::base::event::Outcome;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Entry<'a> {
    step: &'a str,
    task: &'a str,
    outcome: &'a Outcome,
}

/// Longer new files would bury the rest of an install's plan.
const LONGEST_NEW_FILE: usize = 10;

pub(super) fn write(page: &mut Page, tally: &Tally, whole_files: bool) {
    for (hosts, entries) in sections(tally) {
        page.gap();
        let heading = match hosts.len() {
            0 => "cluster".to_owned(),
            1 => hosts.concat(),
            count => format!("{} ({count} hosts)", hosts.join(", ")),
        };
        page.prose((Plain, ""), Strong, &heading);
        for step in entries.chunk_by(|a, b| a.step == b.step) {
            if let Some(first) = step.first() {
                page.line(&[(Plain, "  "), (Faint, first.step)]);
            }
            step.iter()
                .for_each(|entry| write_entry(page, entry, whole_files));
        }
    }
    let mut found = tally.differences.iter().flatten();
    let has_users = found.any(|(.., outcome)| {
        matches!(outcome, Outcome::Changed(changes) if changes.iter().any(|one| one.is_users))
    });
    if has_users && !whole_files {
        page.gap();
        page.line(&[(Faint, "-D shows the diffs of your own files and objects.")]);
    }
}

/// The widest sets of hosts come first, and the cluster, which has none, last.
fn sections(tally: &Tally) -> Vec<(Vec<&str>, Vec<Entry<'_>>)> {
    // Events arrive in any order. Sorted, the same plan always reads the same.
    let mut found: Vec<_> = tally.differences.iter().flatten().collect();
    found.sort_by_key(|(step, ..)| (&step.host, tally.position(step)));

    let mut repeats = HashMap::new();
    let mut hosts_of: IndexMap<_, Vec<&str>> = IndexMap::new();
    for (step, task, outcome) in found {
        let host = step.host.as_deref();
        let entry = Entry {
            step: &step.name,
            task,
            outcome,
        };
        // A change that one host makes twice is two changes.
        let repeat: &mut usize = repeats.entry((host, entry)).or_default();
        *repeat += 1;
        let key = (entry, *repeat, host.is_none());
        hosts_of.entry(key).or_default().extend(host);
    }
    let mut sections: BTreeMap<_, Vec<Entry>> = BTreeMap::new();
    for ((entry, ..), hosts) in hosts_of {
        let key = (Reverse(hosts.len()), hosts);
        sections.entry(key).or_default().push(entry);
    }
    let sections = sections.into_iter();
    sections.map(|((_, hosts), all)| (hosts, all)).collect()
}

fn new_file_lines(diff: &str) -> Option<usize> {
    let hunk = diff.lines().nth(2)?.strip_prefix("@@ -0,0 +1,")?;
    hunk.strip_suffix(" @@")?.parse().ok()
}

fn write_entry(page: &mut Page, entry: &Entry, whole_files: bool) {
    let task = entry.task;
    match entry.outcome {
        Outcome::Changed(changes) => {
            let inline = matches!(changes.as_slice(), [_]);
            if !inline {
                page.prose((Notice, "    ~ "), Plain, task);
            }
            for change in changes {
                let summary = &change.summary;
                if !inline {
                    page.prose((Faint, "      * "), Plain, summary);
                } else if summary.eq_ignore_ascii_case(task) {
                    page.prose((Notice, "    ~ "), Plain, summary);
                } else {
                    page.prose((Notice, "    ~ "), Plain, &format!("{task}: {summary}"));
                }
                let Some(diff) = &change.diff else { continue };
                match new_file_lines(diff) {
                    Some(lines) if lines > LONGEST_NEW_FILE && !whole_files => {
                        page.diff(
                            "        ",
                            &format!("a new file of {lines} lines (-D shows it)"),
                        );
                    }
                    _ => page.diff("        ", diff),
                }
            }
        }
        Outcome::Unknown(reason) => {
            let text = format!("{task}: unknown until apply ({reason})");
            page.prose((Notice, "    ? "), Plain, &text);
        }
        Outcome::Ok | Outcome::Skipped => {}
    }
}
