//! When each step, task and round trip of this process happened. `cli::report::timings` draws it.
//!
//! Like the log, there is one for the process, and until [`start`] nothing is kept.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::event::StepName;
use super::lock;

/// A task that only reports what was found earlier takes less, and would bury the others.
const SHORTEST_TASK: Duration = Duration::from_millis(1);
/// An upload reports every block.
const NOTE_INTERVAL: Duration = Duration::from_millis(100);

/// A span's place in [`spans`].
pub(crate) type Id = usize;

/// What a host was asked, and had to answer before work could go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trip {
    /// Connecting, the key exchange and authentication.
    Login,
    /// Opening a session, and starting its shell.
    Shell,
    Script,
    /// Dialling from the host, and each exchange over that: TLS, HTTP, DNS.
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Step,
    Task,
    /// What a step said that it was waiting for. It has no length.
    Note,
    Trip(Trip),
}

/// Times count from [`start`].
#[derive(Clone, Debug)]
pub(crate) struct Span {
    pub kind: Kind,
    pub name: StepName,
    pub began: Duration,
    pub ended: Duration,
    /// The step that this is a part of.
    pub within: Option<Id>,
    /// Of the steps that this one waited for, the last to end.
    pub after: Option<Id>,
}

impl Span {
    pub(crate) fn took(&self) -> Duration {
        self.ended.saturating_sub(self.began)
    }
}

struct Timeline {
    origin: Instant,
    spans: Mutex<Vec<Span>>,
}

static TIMELINE: OnceLock<Timeline> = OnceLock::new();

tokio::task_local! {
    static RUNNING: Option<Id>;
}

pub(crate) fn start() {
    TIMELINE.get_or_init(|| Timeline {
        origin: Instant::now(),
        spans: Mutex::default(),
    });
}

/// The time since [`start`], or `None` if nothing is kept.
pub(crate) fn now() -> Option<Duration> {
    TIMELINE.get().map(|timeline| timeline.origin.elapsed())
}

/// Everything so far. What has not ended is cut off here.
pub(crate) fn spans() -> Vec<Span> {
    let Some(timeline) = TIMELINE.get() else {
        return Vec::new();
    };
    let mut spans = lock(&timeline.spans).clone();
    let now = timeline.origin.elapsed();
    (spans.iter_mut()).for_each(|span| span.ended = span.ended.min(now));
    spans
}

/// Calls `make` with the time, if spans are kept.
fn add(make: impl FnOnce(Duration) -> Option<Span>) -> Option<Id> {
    let timeline = TIMELINE.get()?;
    let span = make(timeline.origin.elapsed())?;
    let mut spans = lock(&timeline.spans);
    spans.push(span);
    Some(spans.len() - 1)
}

/// Records a round trip that was sent at `sent`, a result of [`now`], and is answered by now.
pub(crate) fn trip(host: &str, trip: Trip, sent: Option<Duration>) {
    add(|now| {
        Some(Span {
            kind: Kind::Trip(trip),
            name: StepName::new(Some(host), ""),
            began: sent?,
            ended: now,
            within: None,
            after: None,
        })
    });
}

/// Awaits `answer` as one round trip, which counts even if it fails or is given up.
pub(crate) async fn round_trip<T>(host: &str, kind: Trip, answer: impl Future<Output = T>) -> T {
    struct Sent<'a>(&'a str, Trip, Option<Duration>);
    impl Drop for Sent<'_> {
        fn drop(&mut self) {
            trip(self.0, self.1, self.2);
        }
    }
    let _sent = Sent(host, kind, now());
    answer.await
}

/// The clock of one step. It stops at [`Lap::end`], or when it is dropped.
#[derive(Debug)]
pub(crate) struct Lap {
    id: Option<Id>,
    task_began: Mutex<Duration>,
    last_note: Mutex<Option<(Duration, Arc<str>)>>,
}

impl Lap {
    pub(crate) fn begin(name: &StepName, after: Option<Id>) -> Self {
        let id = add(|now| {
            Some(Span {
                kind: Kind::Step,
                name: name.clone(),
                began: now,
                ended: Duration::MAX,
                within: RUNNING.try_with(|step| *step).ok().flatten(),
                after,
            })
        });
        Self {
            id,
            task_began: Mutex::new(now().unwrap_or_default()),
            last_note: Mutex::default(),
        }
    }

    /// For work outside any graph.
    pub(crate) fn phase(name: &str) -> Self {
        Self::begin(&StepName::new(None, name), None)
    }

    pub(crate) fn id(&self) -> Option<Id> {
        self.id
    }

    /// Steps that begin in `work` are a part of this one.
    pub(crate) fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        RUNNING.scope(self.id, work)
    }

    /// A task has ended. It is taken to have begun when the one before it ended.
    pub(crate) fn task(&self, host: Option<&Arc<str>>, name: &str) {
        add(|now| {
            let began = std::mem::replace(&mut *lock(&self.task_began), now);
            let is_kept = now.saturating_sub(began) >= SHORTEST_TASK;
            is_kept.then(|| self.part(Kind::Task, host, name.into(), began..now))
        });
    }

    /// Leaves the time since the last task out of the next task's duration.
    pub(crate) fn skip(&self) {
        if let Some(now) = now() {
            *lock(&self.task_began) = now;
        }
    }

    pub(crate) fn note(&self, host: Option<&Arc<str>>, text: &str) {
        add(|now| {
            let mut last = lock(&self.last_note);
            if (last.as_ref())
                .is_some_and(|(at, note)| **note == *text || now < *at + NOTE_INTERVAL)
            {
                return None;
            }
            let (_, text) = last.insert((now, text.into()));
            Some(self.part(Kind::Note, host, text.clone(), now..now))
        });
    }

    pub(crate) fn end(&self) {
        if let (Some(timeline), Some(id)) = (TIMELINE.get(), self.id)
            && let Some(span) = lock(&timeline.spans).get_mut(id)
        {
            span.ended = span.ended.min(timeline.origin.elapsed());
        }
    }

    fn part(
        &self,
        kind: Kind,
        host: Option<&Arc<str>>,
        name: Arc<str>,
        time: Range<Duration>,
    ) -> Span {
        let host = host.cloned();
        Span {
            kind,
            name: StepName { host, name },
            began: time.start,
            ended: time.end,
            within: self.id,
            after: None,
        }
    }
}

impl Drop for Lap {
    fn drop(&mut self) {
        self.end();
    }
}
