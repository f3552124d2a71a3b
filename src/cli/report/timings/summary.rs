//! What the spans of a run add up to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde_json::{Value, json};

use crate::base::timeline::{Id, Kind, Span, Trip};

const MAX_SLOW: usize = 10;
pub(crate) const TRIPS: [(Trip, &str); 4] = [
    (Trip::Login, "login"),
    (Trip::Shell, "shell"),
    (Trip::Script, "script"),
    (Trip::Tunnel, "tunnel"),
];

pub(crate) struct Summary<'a> {
    pub total: Duration,
    pub path: Vec<&'a Span>,
    pub steps: Vec<Slow<'a>>,
    pub tasks: Vec<Slow<'a>>,
    pub trips: BTreeMap<&'a str, Trips>,
}

/// The spans of one name, on all hosts.
pub(crate) struct Slow<'a> {
    pub longest: &'a Span,
    pub within: Option<&'a str>,
    pub count: usize,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Trips {
    /// In the order of [`TRIPS`].
    pub by_kind: [usize; 4],
    /// The most of them of which no two overlap.
    pub in_a_row: usize,
}

impl Trips {
    pub(crate) fn total(&self) -> usize {
        self.by_kind.iter().sum()
    }
}

/// The steps that the end of the run waited for, from the first. A step that needed no other
/// follows the last one that ended before it: that is how phases, plays and graphs are chained.
pub(crate) fn critical_path(spans: &[Span]) -> Vec<Id> {
    let is_outer = |span: &Span| span.kind == Kind::Step && span.within.is_none();
    let outer = spans.iter().enumerate().filter(|(_, span)| is_outer(span));
    let mut ends: Vec<(Duration, Id)> = outer.map(|(id, span)| (span.ended, id)).collect();
    ends.sort();
    let (mut path, mut next) = (Vec::new(), ends.last().map(|(_, id)| *id));
    while let Some((id, span)) = next.and_then(|id| Some((id, spans.get(id)?))) {
        path.push(id);
        let earlier = ends.partition_point(|end| *end < (span.began, id));
        let last = earlier.checked_sub(1).and_then(|place| ends.get(place));
        next = (span.after.or(last.map(|(_, id)| *id))).filter(|before| *before < id);
    }
    path.reverse();
    path
}

fn slowest(spans: &[Span], kind: Kind) -> Vec<Slow<'_>> {
    let mut by_name = HashMap::new();
    for span in spans.iter().filter(|span| span.kind == kind) {
        let within = span.within.and_then(|id| spans.get(id));
        let within = within.map(|step| &*step.name.name);
        let slow = by_name.entry((within, &span.name.name)).or_insert(Slow {
            longest: span,
            within,
            count: 0,
        });
        slow.count += 1;
        if span.took() > slow.longest.took() {
            slow.longest = span;
        }
    }
    let mut all: Vec<Slow> = by_name.into_values().collect();
    all.sort_by_key(|slow| (Reverse(slow.longest.took()), slow.longest.began));
    all.truncate(MAX_SLOW);
    all
}

fn trips(spans: &[Span]) -> BTreeMap<&str, Trips> {
    let mut sorted = Vec::from_iter(spans.iter().filter(|s| matches!(s.kind, Kind::Trip(_))));
    sorted.sort_by_key(|span| span.ended);
    let (mut hosts, mut free_at) = (BTreeMap::<&str, Trips>::new(), HashMap::new());
    for span in sorted {
        let host = span.name.host.as_deref().unwrap_or_default();
        let (trips, free_at) = (hosts.entry(host).or_default(), free_at.entry(host));
        for (count, (kind, _)) in trips.by_kind.iter_mut().zip(TRIPS) {
            *count += usize::from(span.kind == Kind::Trip(kind));
        }
        let free_at = free_at.or_insert(Duration::ZERO);
        if span.began >= *free_at {
            *free_at = span.ended;
            trips.in_a_row += 1;
        }
    }
    hosts
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

impl<'a> Summary<'a> {
    pub(crate) fn of(spans: &'a [Span], total: Duration) -> Self {
        let path = critical_path(spans).into_iter();
        Self {
            total,
            path: path.filter_map(|id| spans.get(id)).collect(),
            steps: slowest(spans, Kind::Step),
            tasks: slowest(spans, Kind::Task),
            trips: trips(spans),
        }
    }

    pub(crate) fn to_json(&self) -> Value {
        let step = |span: &&Span| {
            json!({
                "host": span.name.host, "step": span.name.name,
                "start": seconds(span.began), "seconds": seconds(span.took()),
            })
        };
        let slow = |slow: &Slow| {
            let Span { name, .. } = slow.longest;
            json!({
                "name": name.name, "within": slow.within, "host": name.host,
                "seconds": seconds(slow.longest.took()), "count": slow.count,
            })
        };
        let trips = self.trips.iter().map(|(host, trips)| {
            let kinds = TRIPS.map(|(_, name)| name).into_iter().zip(trips.by_kind);
            let counts = [("total", trips.total()), ("in_a_row", trips.in_a_row)];
            (*host, Value::from_iter(counts.into_iter().chain(kinds)))
        });
        json!({
            "seconds": seconds(self.total),
            "critical_path": Value::from_iter(self.path.iter().map(step)),
            "slowest_steps": Value::from_iter(self.steps.iter().map(slow)),
            "slowest_tasks": Value::from_iter(self.tasks.iter().map(slow)),
            "round_trips": Value::from_iter(trips),
        })
    }
}
