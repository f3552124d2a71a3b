//! The timeline in Chrome's trace event format: a process for each host, a thread for each lane.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::summary::{TRIPS, critical_path};
use crate::base::problem::Problem;
use crate::base::timeline::{self, Kind, Span};
use crate::cli::report::json;

const OPENING: &str = r#"{"otherData":{"generator":"provision","format":1},"traceEvents":["#;
/// What every version's file starts with.
const SIGNATURE: &str = r#"{"otherData":{"generator":"provision","#;

/// Opened before the run, so that a bad path costs no run.
#[derive(Debug)]
pub(crate) struct TraceFile {
    path: PathBuf,
    file: File,
}

impl TraceFile {
    pub(crate) fn create(path: &Path) -> Result<Self, Problem> {
        // A mistyped `--trace cluster.yaml` must not overwrite that file.
        if holds_something_else(path) {
            let message = format!("{} exists and is not a trace", path.display());
            return Err(Problem::new(message).help("give --trace a new file, such as trace.json"));
        }
        let mut options = OpenOptions::new();
        let options = options.create(true).write(true).truncate(true).mode(0o600);
        let file = options.open(path).map_err(|e| unwritable(path, &e))?;
        timeline::start();
        let path = path.to_owned();
        Ok(Self { path, file })
    }

    pub(crate) fn write(self) -> Result<(), Problem> {
        write(&timeline::spans(), BufWriter::new(self.file)).map_err(|e| unwritable(&self.path, &e))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Problem {
    let message = format!("cannot write the trace {}: {error}", path.display());
    Problem::new(message).help("give --trace a file of yours, in a folder that exists")
}

fn holds_something_else(path: &Path) -> bool {
    let mut start = [0; SIGNATURE.len()];
    fs::metadata(path).is_ok_and(|about| about.is_file() && about.len() > 0)
        && (File::open(path).and_then(|mut file| file.read_exact(&mut start)))
            .map_or(true, |()| start != SIGNATURE.as_bytes())
}

/// A viewer wants the slices of one thread to nest, so those that overlap go in different lanes.
#[derive(Default)]
struct Lanes {
    /// When each is free again, and its thread.
    steps: Vec<(Duration, usize)>,
    trips: Vec<(Duration, usize)>,
}

pub(super) fn write(spans: &[Span], mut out: impl Write) -> io::Result<()> {
    writeln!(out, "{OPENING}")?;
    let mut comma = "";
    let mut emit = |event: Value| {
        let comma = std::mem::replace(&mut comma, ",");
        write!(out, "{comma}{}", json::line(event))
    };
    let naming = |what: &str, (pid, tid): (usize, usize), name: &str| json!({"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}});
    let critical = HashSet::<usize>::from_iter(critical_path(spans));
    let mut order = Vec::from_iter(spans.iter().enumerate());
    order.sort_by_key(|(id, span)| (span.began, *id));
    let mut hosts = IndexMap::<Option<&str>, Lanes>::new();
    let (mut places, mut threads) = (HashMap::new(), 0);
    // Viewers take a thread whose id is a process's for that process's main thread.
    let first_thread = spans.len() + 1;
    for (id, span) in order {
        let step = span.within.filter(|_| span.kind != Kind::Step);
        let step = step.and_then(|step| Some((spans.get(step)?, *places.get(&step)?)));
        let (place, ended) = match step {
            Some((step, place)) => (place, span.ended.min(step.ended)),
            None => {
                let host = span.name.host.as_deref();
                let entry = hosts.entry(host);
                let pid = entry.index() + 1;
                if matches!(entry, indexmap::map::Entry::Vacant(_)) {
                    emit(naming("process_name", (pid, 0), host.unwrap_or("cluster")))?;
                }
                let lanes = entry.or_default();
                let (lanes, title) = match span.kind {
                    Kind::Trip(_) => (&mut lanes.trips, "round trips"),
                    _ => (&mut lanes.steps, "steps"),
                };
                let tid = match lanes.iter_mut().find(|(free, _)| *free <= span.began) {
                    Some((free, tid)) => {
                        *free = span.ended;
                        *tid
                    }
                    None => {
                        threads += 1;
                        let tid = first_thread + threads;
                        lanes.push((span.ended, tid));
                        emit(naming("thread_name", (pid, tid), title))?;
                        tid
                    }
                };
                places.insert(id, (pid, tid));
                ((pid, tid), span.ended)
            }
        };
        let within = span.within.and_then(|step| spans.get(step));
        emit(slice(span, ended, place, within, critical.contains(&id)))?;
    }
    writeln!(out, "]}}")?;
    out.flush()
}

fn slice(
    span: &Span,
    ended: Duration,
    (pid, tid): (usize, usize),
    within: Option<&Span>,
    is_critical: bool,
) -> Value {
    let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
    let trip = TRIPS
        .iter()
        .find(|(trip, _)| span.kind == Kind::Trip(*trip));
    let name = trip.map_or(&*span.name.name, |(_, name)| name);
    let (category, phase) = match span.kind {
        Kind::Step => ("step", "X"),
        Kind::Task => ("task", "X"),
        Kind::Trip(_) => ("trip", "X"),
        Kind::Note => ("note", "i"),
    };
    let within = within.map(|step| &step.name.name);
    json!({
        "ph": phase, "cat": category, "name": name, "pid": pid, "tid": tid,
        "ts": micros(span.began), "dur": micros(ended).saturating_sub(micros(span.began)),
        "args": {"host": span.name.host, "within": within, "critical": is_critical},
    })
}
