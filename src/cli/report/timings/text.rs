//! The timings as tables.

use std::cmp::Reverse;
use std::time::Duration;

use super::summary::{Slow, Summary, TRIPS};
use crate::base::table;
use crate::cli::report::counted;

/// Anything shorter would be shown as no time.
const SHORTEST_SHOWN: Duration = Duration::from_millis(5);
const MAX_HOSTS: usize = 10;

pub(crate) fn of(summary: &Summary) -> String {
    [
        path(summary),
        slowest("Slowest steps", &summary.steps),
        slowest("Slowest tasks", &summary.tasks),
        trips(summary),
    ]
    .concat()
}

fn seconds(time: Duration) -> String {
    format!("{:>7.2}s", time.as_secs_f64())
}

fn section<const N: usize>(title: &str, heads: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let cells = |row: [String; N]| row.map(|cell| cell.replace(['\n', '\t'], " "));
    let rows = [heads.map(String::from)].into_iter().chain(rows).map(cells);
    let indented = table::render(rows).replace('\n', "\n  ");
    format!("\n{title}\n  {indented}\n")
}

/// Time that belongs to no step gets a row too, so that the rows add up to the run.
fn path(summary: &Summary) -> String {
    let (mut rows, mut reached) = (Vec::new(), Duration::ZERO);
    let mut row = |began: Duration, ended: Duration, name: String| {
        let took = ended.saturating_sub(began);
        rows.extend((took >= SHORTEST_SHOWN).then(|| [seconds(began), seconds(took), name]));
    };
    for step in &summary.path {
        row(reached, step.began, "(between steps)".into());
        row(step.began, step.ended, step.name.to_string());
        reached = step.ended;
    }
    row(reached, summary.total, "(outside steps)".into());
    let title = format!("Critical path, {}", seconds(summary.total).trim());
    section(&title, ["   START", "    TOOK", "STEP"], rows)
}

fn slowest(title: &str, all: &[Slow]) -> String {
    let row = |slow: &Slow| {
        let name = &slow.longest.name;
        let within = slow.within.map(|step| format!("{step} > "));
        [
            seconds(slow.longest.took()),
            name.host.as_deref().unwrap_or("-").to_owned(),
            slow.count.to_string(),
            within.unwrap_or_default() + &name.name,
        ]
    };
    let shown = (all.iter()).filter(|slow| slow.longest.took() >= SHORTEST_SHOWN);
    let heads = [" LONGEST", "ON", "RUNS", "NAME"];
    section(title, heads, shown.map(row).collect())
}

fn trips(summary: &Summary) -> String {
    let mut hosts = Vec::from_iter(&summary.trips);
    hosts.sort_by_key(|(_, trips)| Reverse(trips.total()));
    let rows = hosts.iter().take(MAX_HOSTS).map(|(host, trips)| {
        let [a, b, c, d] = trips.by_kind.map(|count| count.to_string());
        let (total, in_a_row) = (trips.total().to_string(), trips.in_a_row.to_string());
        [(**host).to_owned(), total, in_a_row, a, b, c, d]
    });
    let title = match hosts.len() {
        0..=MAX_HOSTS => "Round trips".to_owned(),
        all => format!("Round trips, the most among {}", counted(all, "host")),
    };
    let [a, b, c, d] = TRIPS.map(|(_, name)| name.to_uppercase());
    let heads = ["HOST", "TOTAL", "IN A ROW", &a, &b, &c, &d];
    section(&title, heads, rows.collect())
}
