//! The screen that opens a plan: which cluster this is, and what the run does to it.

use console::{measure_text_width, truncate_str};

use super::effects::{Effects, Kind};
use super::page::Tone::{self, Bad, Faint, Notice, Plain, Strong};
use super::page::{Page, clean, counted, fold};
use crate::base::event::Overview;

/// Of a terminal's 24 lines, the totals and the question take four, and the title one.
const HEIGHT: usize = 18;
const WIDTH: usize = 80;
const LABEL: usize = 18;
const ROOM: usize = WIDTH - LABEL;
/// More items than this fit no row.
const MOST_ITEMS: usize = 100;
const HOSTS_NAMED: usize = 3;

struct Row {
    label: &'static str,
    tone: Tone,
    items: Vec<String>,
    separator: &'static str,
    lines: Vec<String>,
}

fn cut(text: &str, width: usize) -> String {
    truncate_str(text, width, "...").into_owned()
}

/// Cleaned before it is cut, since half a secret is no longer recognised.
fn one_line(text: &str) -> String {
    clean(text).replace(['\n', '\t'], " ")
}

impl Row {
    fn new(label: &'static str, tone: Tone, items: &[impl AsRef<str>], height: usize) -> Self {
        let items = Vec::from_iter(items.iter().map(|item| one_line(item.as_ref())));
        let has_phrases = items.iter().any(|item| item.contains(' '));
        let mut row = Self {
            label,
            tone,
            items,
            separator: if has_phrases { "; " } else { ", " },
            lines: Vec::new(),
        };
        row.fit(height);
        row
    }

    fn more(&self, shown: usize) -> String {
        match self.items.len().saturating_sub(shown) {
            0 => String::new(),
            more => format!("{}and {more} more", self.separator),
        }
    }

    /// Takes as many items as go into `height` lines, and counts the rest.
    fn fit(&mut self, height: usize) {
        let with = |shown: usize| {
            let items = self.items.get(..shown).unwrap_or_default();
            fold(&(items.join(self.separator) + &self.more(shown)), ROOM)
        };
        let fits = |lines: &Vec<String>| {
            lines.len() <= height && lines.iter().all(|line| measure_text_width(line) <= ROOM)
        };
        let counts = (1..=self.items.len().min(MOST_ITEMS)).rev();
        self.lines = match (counts.map(with).find(fits), self.items.first()) {
            (Some(lines), _) => lines,
            (None, None) => Vec::new(),
            (None, Some(first)) => {
                let (mut lines, more) = (fold(first, ROOM), self.more(1));
                let last = lines.split_off(lines.len().min(height).saturating_sub(1));
                lines.push(cut(&last.join(" "), ROOM.saturating_sub(more.len())) + &more);
                lines.iter().map(|line| cut(line, ROOM)).collect()
            }
        };
    }
}

fn title(cluster: &Overview) -> String {
    let what = if cluster.is_new { "new " } else { "" };
    let version = match (&cluster.previous_version, &cluster.version) {
        (Some(was), Some(now)) => format!(": Kubernetes {was} to {now}"),
        (None, Some(now)) => format!(": Kubernetes {now}"),
        (_, None) => String::new(),
    };
    format!("Plan for the {what}cluster {}{version}", cluster.name)
}

fn of_cluster(cluster: &Overview) -> Vec<Row> {
    let hosts = |label, names: &[String]| Row::new(label, Plain, names, 1);
    let mut network = Vec::from_iter(cluster.plugin.iter().map(|it| format!("CNI plugin {it}")));
    for (what, cidrs) in [("pods", &cluster.pods), ("Services", &cluster.services)] {
        network.extend((!cidrs.is_empty()).then(|| format!("{what} {}", cidrs.join(", "))));
    }
    let fixed = cluster.fixed.iter();
    let fixed = Vec::from_iter(fixed.map(|(key, value)| format!("{key}={value}")));
    let endpoint = cluster.endpoint_change.iter();
    let endpoint =
        Vec::from_iter(endpoint.map(|[was, now]| format!("changes from {was} to {now}")));
    let added: &[String] = match cluster.is_new {
        true => &[],
        false => &cluster.new_hosts,
    };
    vec![
        hosts("Control planes", &cluster.control_planes),
        hosts("etcd", &cluster.etcd),
        hosts("Workers", &cluster.workers),
        hosts("New hosts", added),
        hosts("Leaving", &cluster.leaving),
        Row::new("Promoted", Notice, &cluster.promoted, 1),
        Row::new("Demoted", Notice, &cluster.demoted, 1),
        Row::new("API endpoint", Notice, &endpoint, 2),
        Row::new("Network", Plain, &network, 3),
        Row::new("Cannot change", Notice, &fixed, 10),
    ]
}

fn placed(what: &str, hosts: &[&str]) -> String {
    match hosts {
        [] => what.to_owned(),
        [host] if what.split(' ').any(|word| word == *host) => what.to_owned(),
        _ if hosts.len() <= HOSTS_NAMED => format!("{what} on {}", hosts.join(", ")),
        _ => format!("{what} on {} hosts", hosts.len()),
    }
}

fn of_effects(effects: &Effects) -> Vec<Row> {
    let listed = |kind| {
        let mut all = effects.list(kind);
        // Files, our own units and what a reboot would clear are many, and the least of it.
        let least = ["/", "provision-", "the data in /run/"];
        all.sort_by_key(|(what, _)| least.iter().any(|start| what.starts_with(start)));
        Vec::from_iter(all.iter().map(|(what, hosts)| placed(what, hosts)))
    };
    let is_certain = effects.unknown() == 0 && !effects.is_incomplete();
    let none = [if is_certain { "none" } else { "none known" }];
    // Of a running cluster, it is worth saying that there is none.
    let or_none = |row: Row| match row.items.is_empty() && !effects.cluster.is_new {
        true => Row::new(row.label, Plain, &none, 1),
        false => row,
    };
    let pods = effects.list(Kind::Evict).len();
    let evicted = Vec::from_iter((pods > 0).then(|| counted(pods, "pod")));
    let mut doubts = Vec::new();
    if effects.is_incomplete() {
        doubts.push("the plan is incomplete".to_owned());
    }
    if effects.unknown() > 0 {
        doubts.push(format!("{}, marked ?", counted(effects.unknown(), "task")));
    }
    let undecided = effects.may_reboot();
    if !undecided.is_empty() {
        doubts.push(placed("a reboot", &undecided));
    }
    vec![
        or_none(Row::new("Restarts", Notice, &listed(Kind::Restart), 4)),
        Row::new("Updates", Notice, &listed(Kind::Update), 2),
        Row::new("Stops", Notice, &listed(Kind::Stop), 3),
        Row::new("Reboots", Notice, &effects.hosts(Kind::Reboot), 1),
        or_none(Row::new("Drains", Notice, &effects.hosts(Kind::Drain), 1)),
        Row::new("Evicts", Notice, &evicted, 1),
        or_none(Row::new("Deletes", Notice, &listed(Kind::Delete), 3)),
        Row::new("Loses", Bad, &listed(Kind::Lose), 3),
        Row::new("Warnings", Notice, &effects.warnings(), 2),
        Row::new("No way back", Bad, &effects.points_of_no_return(), 3),
        or_none(Row::new("Outage", Bad, &effects.outages(), 3)),
        Row::new("Unknown", Notice, &doubts, 1),
    ]
}

/// Without `has_changes`, only the cluster is described.
pub(super) fn write(page: &mut Page, effects: &Effects, has_changes: bool) {
    let mut rows = of_cluster(effects.cluster);
    if has_changes {
        rows.extend(of_effects(effects));
    }
    while rows.iter().map(|row| row.lines.len()).sum::<usize>() > HEIGHT {
        // Of rows that are equally tall the first gives way, since the later ones matter more.
        let tallest = rows.iter_mut().rev().max_by_key(|row| row.lines.len());
        let Some(row) = tallest.filter(|row| row.lines.len() > 1) else {
            break;
        };
        let height = row.lines.len() - 1;
        row.fit(height);
    }
    page.gap();
    let title = cut(&one_line(&title(effects.cluster)), WIDTH);
    page.line(&[(Strong, &title)]);
    for row in &rows {
        for (number, line) in row.lines.iter().enumerate() {
            let label = format!("  {}", if number == 0 { row.label } else { "" });
            page.line(&[(Faint, &format!("{label:LABEL$}")), (row.tone, line)]);
        }
    }
}
