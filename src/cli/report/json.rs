//! Events as JSON Lines. `docs/commands.md` lists them.

use serde_json::{Map, Value, json};

use super::effects::{Effects, Kind};
use super::page::is_unsafe;
use super::tally::{Counts, Tally};
use crate::base::event::{Event, Failure, Mode, Outcome, StepEnd, StepName};
use crate::base::problem::Problem;
use crate::base::secret::redact;

/// Fields whose values scripts compare, and which hold no free text. They are left whole even
/// where a password happens to be such a word.
const FIXED_WORDS: [&str; 4] = ["event", "outcome", "end", "host"];

/// One line, with secrets masked before encoding could disguise them.
pub(crate) fn line(mut value: Value) -> String {
    mask(&mut value);
    let mut line = String::new();
    for c in value.to_string().chars() {
        // serde escapes only the ASCII ones; the rest can occur only inside strings.
        if is_unsafe(c) {
            line += &format!("\\u{:04x}", u32::from(c));
        } else {
            line.push(c);
        }
    }
    line + "\n"
}

pub(crate) fn mask(value: &mut Value) {
    match value {
        Value::String(text) => *text = redact(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(mask),
        Value::Object(fields) => (fields.iter_mut())
            .filter(|(key, _)| !FIXED_WORDS.contains(&key.as_str()))
            .for_each(|(_, field)| mask(field)),
        _ => {}
    }
}

/// `{"event": kind}` followed by the fields of `rest`.
pub(crate) fn tagged(kind: &str, rest: Value) -> Value {
    merged(json!({"event": kind}), rest)
}

fn merged(mut first: Value, rest: Value) -> Value {
    if let (Value::Object(first), Value::Object(rest)) = (&mut first, rest) {
        first.extend(rest);
    }
    first
}

fn name(step: &StepName) -> Value {
    json!({"host": step.host, "step": step.name})
}

pub(super) fn event(event: &Event, diffs: bool) -> Value {
    let (kind, step, rest) = match event {
        Event::Planned(steps) => return json!({"event": "planned", "steps": steps.len()}),
        Event::Overview(cluster) => return tagged("cluster", json!(cluster)),
        Event::Stopping => return json!({"event": "stopping"}),
        Event::Result { data, .. } => return tagged("result", data.clone()),
        Event::Started(step) => ("started", step, Value::Null),
        Event::Progress { step, text } => ("progress", step, json!({"message": text})),
        Event::Message { step, text } => ("message", step, json!({"message": text})),
        Event::Warning { step, text } => ("warning", step, json!({"message": text})),
        Event::Fault { step, failure: f } => ("fault", step, failure(f)),
        Event::Task {
            step,
            task,
            outcome: found,
        } => (
            "task",
            step,
            merged(json!({"task": task}), outcome(found, diffs)),
        ),
        Event::Ended { step, end, took } => {
            let end = match end {
                StepEnd::Done => json!({"end": "done"}),
                StepEnd::Stopped => json!({"end": "stopped"}),
                StepEnd::Blocked { by } => json!({"end": "blocked", "by": name(by)}),
                StepEnd::Failed(f) => merged(json!({"end": "failed"}), failure(f)),
            };
            let seconds = (took.as_secs_f64() * 1000.0).round() / 1000.0;
            ("ended", step, merged(end, json!({"seconds": seconds})))
        }
    };
    tagged(kind, merged(name(step), rest))
}

fn outcome(outcome: &Outcome, diffs: bool) -> Value {
    match outcome {
        Outcome::Ok => json!({"outcome": "ok"}),
        Outcome::Skipped => json!({"outcome": "skipped"}),
        Outcome::Unknown(reason) => json!({"outcome": "unknown", "reason": reason}),
        Outcome::Changed(changes) => {
            let changes = changes.iter().map(|change| {
                json!({"summary": change.summary, "diff": change.diff.as_ref().filter(|_| diffs)})
            });
            json!({"outcome": "changed", "changes": Value::from_iter(changes)})
        }
    }
}

pub(super) fn failure(failure: &Failure) -> Value {
    let problem = problem(&Problem {
        location: failure.source.clone(),
        message: failure.message.clone(),
        help: failure.help.clone(),
    });
    merged(
        problem,
        json!({"task": failure.task, "output": failure.output}),
    )
}

pub(super) fn problem(problem: &Problem) -> Value {
    let location = problem.location.as_ref();
    json!({
        "message": problem.message,
        "file": location.map(|at| at.file.to_string_lossy()),
        "line": location.map(|at| at.line).filter(|line| *line > 0),
        "help": problem.help,
    })
}

/// What the text's summary says, with nothing left out.
fn plan(effects: &Effects) -> Value {
    let listed = |kind| {
        let all = effects.list(kind).into_iter();
        Value::from_iter(all.map(|(what, hosts)| json!({"what": what, "hosts": hosts})))
    };
    json!({
        "cluster": effects.cluster,
        "restarts": listed(Kind::Restart),
        "updates": listed(Kind::Update),
        "stops": listed(Kind::Stop),
        "reboots": effects.hosts(Kind::Reboot),
        "drains": effects.hosts(Kind::Drain),
        "evicts": listed(Kind::Evict),
        "deletes": listed(Kind::Delete),
        "loses": listed(Kind::Lose),
        "warnings": effects.warnings(),
        "points_of_no_return": effects.points_of_no_return(),
        "outages": effects.outages(),
        "complete": !effects.is_incomplete(),
    })
}

pub(super) fn summary(tally: &Tally, mode: Mode) -> Value {
    let counts = |n: Counts| {
        let unknown = (mode == Mode::Plan).then(|| json!({"unknown": n.unknown}));
        let always = json!({"ok": n.ok, "changed": n.changed, "failed": n.failed});
        merged(always, unknown.unwrap_or_default())
    };
    let hosts: Map<String, Value> = (tally.hosts.iter())
        .map(|(name, host)| {
            let unreachable = host.recap.map(|recap| ("unreachable", recap.unreachable));
            let more = Value::from_iter(host.more_counts().into_iter().chain(unreachable));
            (name.to_string(), merged(counts(host.counts), more))
        })
        .collect();
    let of_plan = Effects::gather(tally).map(|effects| json!({"plan": plan(&effects)}));
    let rest = merged(json!({"hosts": hosts}), of_plan.unwrap_or_default());
    tagged("summary", merged(counts(tally.total), rest))
}
