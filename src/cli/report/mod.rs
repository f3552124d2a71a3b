//! One stream of events, shown as live rows on a terminal, plain lines elsewhere, or JSON Lines.
//! Progress and logs go to standard error, results to standard output.

mod closing;
mod effects;
pub(crate) mod json;
mod lines;
mod live;
pub(crate) mod log;
mod page;
mod plan;
#[cfg(test)]
mod plan_tests;
mod summary;
mod tally;
pub(crate) mod terminal;
#[cfg(test)]
mod tests;
pub(crate) mod timings;

use std::collections::HashMap;
use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::sync::CancellationToken;

use self::effects::Effects;
use self::lines::Lines;
use self::live::Live;
use crate::base::event::{Event, Failure, Mode, Outcome, Recap};
use crate::base::problem::{Problem, Problems};
pub(crate) use page::{Page, Tone, clean, counted};
pub(crate) use tally::{Counts, Tally};
pub(crate) use terminal::Stream;

const FRAME: Duration = Duration::from_millis(100);
/// The lines of a small terminal, less the totals and the question.
const SCREEN: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub format: Format,
    pub mode: Mode,
    pub verbosity: u8,
    /// Show diffs while applying, and in a plan also those of the user's files and of new ones.
    pub diff: bool,
    /// Where the text that ends a run goes.
    pub results: Stream,
    pub log_file: Option<PathBuf>,
}

/// The report of one run, from the first warning to the summary.
#[derive(Debug)]
pub(crate) struct Report {
    settings: Settings,
    tally: Tally,
    began: Instant,
    followed: bool,
    is_asking: bool,
    /// The `provision diagnose` that is named after a failure, where there is a cluster.
    pub diagnose: Option<String>,
}

impl Report {
    pub(crate) fn new(settings: Settings) -> Self {
        let mut tally = Tally::default();
        tally.differences = (settings.mode == Mode::Plan).then(Vec::new);
        Self {
            settings,
            tally,
            began: Instant::now(),
            followed: false,
            is_asking: false,
            diagnose: None,
        }
    }

    pub(crate) fn tally(&self) -> &Tally {
        &self.tally
    }

    /// Lists `hosts` in the recap, in this order, even if the run never comes to them.
    pub(crate) fn expect_hosts<'a>(&mut self, hosts: impl IntoIterator<Item = &'a str>) {
        for host in hosts {
            self.tally.hosts.entry(host.into()).or_default();
        }
    }

    /// A question will follow this plan, so its summary has to be on the screen at its end.
    pub(crate) fn expect_question(&mut self) {
        self.is_asking = true;
    }

    /// Ends with a playbook's counts, in place of those of the events.
    pub(crate) fn recap(&mut self, recaps: impl IntoIterator<Item = (String, Recap)>) {
        self.tally.recap(recaps);
    }

    pub(crate) fn warnings(&self, warnings: &[Problem]) {
        self.show_problems("warning", Tone::Notice, warnings);
    }

    /// Bad input. Each problem counts as one failure in the summary.
    pub(crate) fn problems(&mut self, problems: &Problems) {
        self.tally.total.failed += problems.0.len();
        self.show_problems("error", Tone::Bad, &problems.0);
    }

    /// A failure or a refusal outside any step.
    pub(crate) fn failure(&mut self, failure: &Failure) {
        self.tally.total.failed += 1;
        let line = json::line(json::tagged("error", json::failure(failure)));
        self.record(&line);
        let mut page = Stream::Err.page();
        page.prose((Tone::Bad, "error: "), Tone::Plain, &failure.message);
        closing::context(&mut page, "  ", failure);
        Stream::Err.show(&page);
    }

    /// Shows events until `over` is cancelled and those sent before it have been shown.
    ///
    /// Writing may block, so give this a thread of its own: a slow reader must not slow the work.
    pub(crate) async fn follow(
        &mut self,
        mut events: UnboundedReceiver<Event>,
        over: CancellationToken,
    ) {
        self.followed = true;
        let Settings { format, mode, .. } = self.settings;
        let live = (format == Format::Text).then(|| Live::open(mode)).flatten();
        let mut lines = Lines::new(&self.settings, live.is_some());
        let mut progress = HashMap::new();
        let mut frames = tokio::time::interval(FRAME);
        frames.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut batch = Vec::new();
        loop {
            let mut page = Stream::Err.page();
            tokio::select! {
                () = over.cancelled(), if !events.is_closed() => events.close(),
                _ = frames.tick() => match &live {
                    Some(live) => live.draw(&self.tally, self.began.elapsed()),
                    None if format == Format::Text => {
                        lines.waits(&mut page, &self.tally, Instant::now());
                    }
                    None => {}
                },
                count = events.recv_many(&mut batch, 256) => if count == 0 {
                    return self.tally.close();
                },
            }
            for mut event in batch.drain(..) {
                self.withhold_diffs(&mut event);
                if event == Event::Stopping && self.tally.interrupted {
                    continue;
                }
                let now = Instant::now();
                self.tally.note(&event, now);
                // A poll repeats itself, and an upload counts every block.
                if let Event::Progress { step, text } = &event {
                    let fresh = progress
                        .get(step)
                        .is_none_or(|(last, at)| last != text && now.duration_since(*at) >= FRAME);
                    if !fresh {
                        continue;
                    }
                    progress.insert(step.clone(), (text.clone(), now));
                }
                log::event(&event);
                if format == Format::Json {
                    let diffs = self.settings.diff || mode == Mode::Plan;
                    let _ = Stream::Out.write(&json::line(json::event(&event, diffs)));
                } else {
                    lines.event(&mut page, &event, now);
                }
            }
            Stream::Err.show(&page);
        }
    }

    /// Before any view sees the event, so that none can show a user's file unasked.
    fn withhold_diffs(&self, event: &mut Event) {
        if let Event::Task { outcome, .. } = event
            && let Outcome::Changed(changes) = outcome
            && !self.settings.diff
        {
            for change in changes.iter_mut().filter(|change| change.is_users) {
                change.diff = None;
            }
        }
    }

    /// Ends the report; in JSON, with the summary line. `advice` is for a person, on success.
    pub(crate) fn finish(self, advice: Option<&str>) {
        if self.settings.format == Format::Json {
            if let Some(command) = self.diagnose_to_name() {
                self.record(&json::line(
                    serde_json::json!({"event": "hint", "command": command}),
                ));
            }
        } else if !self.followed {
            let mut page = Stream::Err.page();
            self.name_diagnose(&mut page);
            Stream::Err.show(&page);
        }
        let log = self.log_to_name();
        if let Some(path) = &log
            && self.settings.format == Format::Json
        {
            self.record(&json::line(
                serde_json::json!({"event": "log", "path": path}),
            ));
        }
        if self.settings.format == Format::Json {
            // The summary has to stay the last line.
            timings::show(Format::Json);
        }
        self.record(&json::line(json::summary(&self.tally, self.settings.mode)));
        if self.settings.format == Format::Text && self.followed {
            let mut page = self.settings.results.page();
            self.closing(&mut page, advice);
            // Sets the report apart from the progress above it, where both share a screen.
            let _ = Stream::Err.write(if stderr().is_terminal() { "\n" } else { "" });
            self.settings.results.show(&page);
        }
    }

    fn diagnose_to_name(&self) -> Option<&str> {
        (self.diagnose.as_deref()).filter(|_| self.tally.total.failed > 0)
    }

    fn name_diagnose(&self, page: &mut Page) {
        if let Some(command) = self.diagnose_to_name() {
            page.line(&[
                (Tone::Plain, "To look for the cause: "),
                (Tone::Plain, command),
            ]);
        }
    }

    fn log_to_name(&self) -> Option<String> {
        let went_wrong = self.tally.total.failed > 0 || self.tally.was_cut_short();
        let path = self.settings.log_file.as_ref()?;
        (went_wrong && self.followed).then(|| path.display().to_string())
    }

    fn closing(&self, page: &mut Page, advice: Option<&str>) {
        let (tally, mode) = (&self.tally, self.settings.mode);
        let (whole, effects) = (tally.is_whole(), Effects::gather(tally));
        let is_empty = whole && tally.total.changed + tally.total.unknown == 0;
        if let Some(effects) = &effects {
            summary::write(page, effects, !is_empty);
        }
        plan::write(page, tally, &self.settings);
        if mode == Mode::Plan && is_empty {
            page.line(&[(Tone::Good, "Nothing to change.")]);
        }
        for result in &tally.results {
            page.gap();
            result
                .lines()
                .for_each(|line| page.line(&[(Tone::Plain, line)]));
        }
        closing::failures(page, tally);
        closing::unfinished(page, tally, mode);
        closing::recap(page, tally, mode);
        page.gap();
        if let Some(path) = self.log_to_name() {
            page.line(&[(Tone::Plain, "Log: "), (Tone::Plain, &path)]);
        }
        self.name_diagnose(page);
        for line in advice.filter(|_| whole).into_iter().flat_map(str::lines) {
            page.line(&[(Tone::Plain, line)]);
        }
        if let Some(effects) = &effects
            && self.is_asking
            && page.text().trim_end().lines().count() >= SCREEN
        {
            summary::write(page, effects, !is_empty);
        }
        closing::totals(page, tally, mode, self.began.elapsed());
    }

    fn show_problems(&self, kind: &str, tone: Tone, problems: &[Problem]) {
        let mut page = Stream::Err.page();
        for problem in problems {
            self.record(&json::line(json::tagged(kind, json::problem(problem))));
            let text = match &problem.location {
                Some(location) => format!("{location}: {}", problem.message),
                None => problem.message.clone(),
            };
            page.prose((tone, &format!("{kind}: ")), Tone::Plain, &text);
            if let Some(help) = &problem.help {
                page.prose((Tone::Faint, "  help: "), Tone::Plain, help);
            }
        }
        Stream::Err.show(&page);
    }

    /// A JSON line for the log, and for standard output if that is the format.
    fn record(&self, line: &str) {
        tracing::info!(target: log::SHOWN, "{line}");
        if self.settings.format == Format::Json {
            let _ = Stream::Out.write(line);
        }
    }
}
