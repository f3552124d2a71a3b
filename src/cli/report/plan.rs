//! What a plan found, in the order in which it will run. Hosts that have the same change share a line.

use std::collections::BTreeMap;

use super::Settings;
use super::effects::{self, Kind};
use super::page::Tone::{Faint, Notice, Plain, Strong};
use super::page::{Page, counted, some_of};
use super::tally::{Difference, Tally, place};
use crate::base::event::{Change, Outcome};

const HOSTS_NAMED: usize = 6;

#[derive(Clone, PartialEq, Eq)]
enum Entry<'a> {
    Changed(&'a str, Vec<&'a Change>),
    Unknown(&'a str, &'a str),
    /// How many are not listed.
    NewFiles(usize),
}

impl Entry<'_> {
    fn task(&self) -> &str {
        match self {
            Self::Changed(task, _) | Self::Unknown(task, _) => task,
            Self::NewFiles(_) => "",
        }
    }
}

/// Entries, under the hosts that have them.
type Section<'a> = (Vec<&'a str>, Vec<Entry<'a>>);

/// One step, on all the hosts that take it at this point of the run.
struct Block<'a> {
    step: &'a str,
    found: Vec<&'a Difference>,
}

pub(super) fn write(page: &mut Page, tally: &Tally, settings: &Settings) {
    let is_verbose = settings.verbosity > 0;
    // A playbook's plan has no summary, and its files are what it is about.
    let lists_files = is_verbose || settings.diff || tally.overview.is_none();
    for block in blocks(tally) {
        page.gap();
        let sections = match block.takes_turns() {
            true => block.in_turn(lists_files),
            false => block.side_by_side(lists_files),
        };
        for (hosts, entries) in sections {
            let most = if is_verbose { hosts.len() } else { HOSTS_NAMED };
            let heading = match hosts.len() {
                1 => format!("{}: {}", block.step, hosts.concat()),
                count => format!("{}: {} ({count} hosts)", block.step, some_of(&hosts, most)),
            };
            page.prose((Plain, ""), Strong, &heading);
            for entry in &entries {
                write_entry(page, entry, settings.diff);
            }
        }
    }
    let has = |is_it: fn(&Change) -> bool| {
        let mut found = tally.differences.iter().flatten();
        found.any(|(.., outcome)| changes_of(outcome).iter().any(is_it))
    };
    page.gap();
    if !lists_files && has(|change| change.is_new_file) {
        page.line(&[(Faint, "-v lists the new files, and -D shows them.")]);
    }
    if !settings.diff && has(|change| change.is_users) {
        page.line(&[(Faint, "-D shows the diffs of your own files and objects.")]);
    }
}

fn changes_of(outcome: &Outcome) -> &[Change] {
    match outcome {
        Outcome::Changed(changes) => changes.as_slice(),
        _ => &[],
    }
}

/// A host's step joins that of other hosts, unless it would pass its own or one of the cluster's.
fn blocks(tally: &Tally) -> Vec<Block<'_>> {
    let mut blocks: Vec<Block> = Vec::new();
    // The last block of each host, and of the cluster.
    let mut last: BTreeMap<Option<&str>, usize> = BTreeMap::new();
    for found in tally.in_order() {
        let (step, host) = (&*found.0.name, found.0.host.as_deref());
        let earliest = match host {
            Some(_) => last.get(&host).max(last.get(&None)).copied().unwrap_or(0),
            None => blocks.len().saturating_sub(1),
        };
        let same = blocks.iter().rposition(|block| block.step == step);
        let at = same.filter(|at| *at >= earliest).unwrap_or(blocks.len());
        match blocks.get_mut(at) {
            Some(block) => block.found.push(found),
            None => blocks.push(Block {
                step,
                found: vec![found],
            }),
        }
        last.insert(host, at);
    }
    blocks
}

/// One host's entries. Its new files are counted where the first of them comes.
fn entries<'a>(found: &[&'a Difference], lists_files: bool) -> Vec<Entry<'a>> {
    let is_listed = |change: &&Change| lists_files || !change.is_new_file;
    let all = found.iter().flat_map(|found| changes_of(&found.2));
    let mut unlisted = Some(all.filter(|change| !is_listed(change)).count());
    let mut entries = Vec::new();
    for (_, task, outcome) in found.iter().copied() {
        if let Outcome::Unknown(reason) = outcome {
            entries.push(Entry::Unknown(task, reason));
            continue;
        }
        let changes = changes_of(outcome);
        let listed = Vec::from_iter(changes.iter().filter(is_listed));
        if listed.len() < changes.len() {
            entries.extend(unlisted.take().map(Entry::NewFiles));
        }
        if !listed.is_empty() || changes.is_empty() {
            entries.push(Entry::Changed(task, listed));
        }
    }
    entries
}

impl<'a> Block<'a> {
    /// A node that is taken out of service is back before the next one goes.
    fn takes_turns(&self) -> bool {
        self.found.iter().any(|(_, task, outcome)| {
            let mut all = (changes_of(outcome).iter()).flat_map(|it| effects::of(task, it));
            all.any(|(kind, _)| matches!(kind, Kind::Drain | Kind::Reboot))
        })
    }

    fn in_turn(&self, lists_files: bool) -> Vec<Section<'a>> {
        let mut sections: Vec<Section<'a>> = Vec::new();
        for turn in self.found.chunk_by(|a, b| a.0.host == b.0.host) {
            let Some(first) = turn.first().copied() else {
                continue;
            };
            let (host, own) = (place(&first.0), entries(turn, lists_files));
            match sections.last_mut() {
                Some((hosts, same)) if *same == own => hosts.push(host),
                _ => sections.push((vec![host], own)),
            }
        }
        sections
    }

    /// Merges the hosts' entries, and keeps the order of each host's.
    fn side_by_side(&self, lists_files: bool) -> Vec<Section<'a>> {
        let mut by_host: BTreeMap<&'a str, Vec<&'a Difference>> = BTreeMap::new();
        for found in self.found.iter().copied() {
            by_host.entry(place(&found.0)).or_default().push(found);
        }
        let mut merged: Vec<(Vec<&'a str>, Entry<'a>)> = Vec::new();
        for (host, found) in by_host {
            let mut next = 0;
            for entry in entries(&found, lists_files) {
                let mut later = merged.iter_mut().enumerate().skip(next);
                if let Some((at, (hosts, _))) = later.find(|(_, (_, other))| *other == entry) {
                    hosts.push(host);
                    next = at + 1;
                    continue;
                }
                let later = merged.iter().skip(next);
                next += (later.take_while(|(_, other)| other.task() == entry.task())).count();
                merged.insert(next, (vec![host], entry));
                next += 1;
            }
        }
        let mut sections: Vec<Section<'a>> = Vec::new();
        for (hosts, entry) in merged {
            match sections.last_mut() {
                Some((same, all)) if *same == hosts => all.push(entry),
                _ => sections.push((hosts, vec![entry])),
            }
        }
        sections
    }
}

fn write_entry(page: &mut Page, entry: &Entry, shows_new: bool) {
    match entry {
        Entry::Changed(task, changes) => {
            let inline = changes.len() == 1;
            if !inline {
                page.prose((Notice, "  ~ "), Plain, task);
            }
            for change in changes {
                let summary = &change.summary;
                if !inline {
                    page.prose((Faint, "    * "), Plain, summary);
                } else if summary.eq_ignore_ascii_case(task) {
                    page.prose((Notice, "  ~ "), Plain, summary);
                } else {
                    page.prose((Notice, "  ~ "), Plain, &format!("{task}: {summary}"));
                }
                let is_new = change.is_new_file || summary.starts_with("create ");
                if let Some(diff) = change.diff.as_ref().filter(|_| shows_new || !is_new) {
                    page.diff("      ", diff);
                }
            }
        }
        Entry::Unknown(task, reason) => {
            let text = format!("{task}: unknown until apply ({reason})");
            page.prose((Notice, "  ? "), Plain, &text);
        }
        Entry::NewFiles(count) => {
            page.prose((Notice, "  ~ "), Plain, &counted(*count, "new file"));
        }
    }
}
