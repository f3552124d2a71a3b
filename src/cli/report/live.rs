//! The rows at the bottom of a terminal: one for each host, and a total.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use console::{Alignment, Term, measure_text_width, pad_str};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::page::Tone::{Bad, Faint, Good, Notice, Plain, Strong};
use super::page::{Page, clean, counted, duration};
use super::tally::{Host, Running, Tally};
use super::terminal::{self, Stream};
use crate::base::event::{Mode, StepName};

const MAX_ROWS: usize = 12;
const WIDEST_NAME: usize = 24;

pub(super) struct Live {
    bar: ProgressBar,
    mode: Mode,
}

impl Live {
    /// `None` where standard error is no terminal, or one that cannot move its cursor.
    pub(crate) fn open(mode: Mode) -> Option<Self> {
        let target = ProgressDrawTarget::stderr_with_hz(60);
        if target.is_hidden() {
            return None;
        }
        // The rows are one message, so that a frame is drawn whole however hosts come and go.
        let style = ProgressStyle::with_template("{msg}").ok()?;
        let bar = ProgressBar::with_draw_target(None, target).with_style(style);
        terminal::take(&bar);
        Some(Self { bar, mode })
    }

    pub(crate) fn draw(&self, tally: &Tally, elapsed: Duration) {
        let rows = usize::from(Term::stderr().size().0).saturating_sub(2);
        let mut page = Stream::Err.page();
        hosts(&mut page, tally, rows.clamp(2, MAX_ROWS), Instant::now());
        total(&mut page, tally, self.mode, elapsed);
        self.bar.set_message(page.text().trim_end().to_owned());
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        terminal::restore();
    }
}

type Work<'a> = (&'a StepName, &'a Running);

/// At most `room` rows: every host if all fit, and otherwise those that have worked longest.
pub(super) fn hosts(page: &mut Page, tally: &Tally, room: usize, now: Instant) {
    let mut running: Vec<Work> = tally.running.iter().collect();
    running.sort_by_key(|(step, running)| (step.host.is_some(), running.since, &step.host));
    let mut oldest: HashMap<&str, Work> = HashMap::new();
    let mut rows: Vec<(&str, Option<&Host>, Option<Work>)> = Vec::new();
    for work in running {
        match work.0.host.as_deref() {
            None => rows.push(("cluster", None, Some(work))),
            Some(name) if !oldest.contains_key(name) => {
                oldest.insert(name, work);
                rows.push((name, tally.hosts.get(name), Some(work)));
            }
            Some(_) => {}
        }
    }
    rows.retain(|(_, host, _)| host.is_none() || tally.hosts.len() + 2 > room);
    if tally.hosts.len() + 2 <= room {
        let all = (tally.hosts.iter().filter(|(_, host)| host.steps > 0))
            .map(|(name, host)| (&**name, Some(host), oldest.get(&**name).copied()));
        rows.splice(0..0, all);
    }
    let shown = if rows.len() > room { room - 1 } else { room };
    let widest = (tally
        .hosts
        .keys()
        .map(|name| measure_text_width(name))
        .max())
    .map_or(7, |widest| widest.clamp(7, WIDEST_NAME));
    for (name, host, work) in rows.iter().take(shown) {
        let name = clean(name);
        let name = match measure_text_width(&name) {
            width if width <= widest => pad_str(&name, widest, Alignment::Left, None),
            _ => console::truncate_str(&name, widest, "~"),
        };
        row(page, &name, *host, *work, now);
    }
    if let Some(hidden @ 1..) = rows.len().checked_sub(shown) {
        page.row(&[(Faint, &format!("  and {hidden} more at work"))]);
    }
}

fn row(page: &mut Page, name: &str, host: Option<&Host>, work: Option<Work>, now: Instant) {
    let steps = host.map_or(String::new(), |host| {
        format!("{}/{}", host.ended, host.steps)
    });
    let steps = format!(" {steps:>5}  ");
    let Some((step, running)) = work else {
        let (tone, state) = match host {
            Some(host) if host.counts.failed > 0 => (Bad, "failed"),
            Some(host) if host.ended < host.steps => (Faint, "waiting"),
            Some(host) if host.unfinished => (Notice, "not finished"),
            _ => (Good, "done"),
        };
        return page.row(&[(Plain, "  "), (Plain, name), (Faint, &steps), (tone, state)]);
    };
    let time = now.duration_since(running.since);
    let frame = (time.as_millis() / 100 % 4) as usize;
    let spinner = ["| ", "/ ", "- ", "\\ "].get(frame).unwrap_or(&"  ");
    page.row(&[
        (Good, spinner),
        (Plain, name),
        (Faint, &steps),
        (Strong, &step.name),
        (Faint, &format!(" {}s  ", time.as_secs())),
        (Plain, &running.doing),
    ]);
}

pub(super) fn total(page: &mut Page, tally: &Tally, mode: Mode, elapsed: Duration) {
    const BAR: usize = 16;
    let filled = (tally.ended * BAR).checked_div(tally.steps).unwrap_or(0);
    let (verb, changed) = match mode {
        _ if tally.interrupted => ("Stopping", "changed"),
        Mode::Apply => ("Applying", "changed"),
        Mode::Plan => ("Planning", "to change"),
    };
    let failed = match tally.total.failed {
        0 => String::new(),
        failed => format!(", {failed} failed"),
    };
    let (bar, steps) = ("=".repeat(filled), counted(tally.steps, "step"));
    page.row(&[
        (Strong, verb),
        (Plain, &format!(" [{bar:BAR$}] {}/{steps}", tally.ended)),
        (Plain, &format!(", {} {changed}", tally.total.changed)),
        (Bad, &failed),
        (Faint, &format!("  {}", duration(elapsed))),
    ]);
}
