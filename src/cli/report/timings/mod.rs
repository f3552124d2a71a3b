//! Where a run's time went: `--timings` and `--trace`.

mod summary;
#[cfg(test)]
mod tests;
mod text;
mod trace;

use std::sync::atomic::{AtomicBool, Ordering};

use self::summary::Summary;
use super::{Format, Stream, json};
use crate::base::timeline;
pub(crate) use trace::TraceFile;

static IS_PENDING: AtomicBool = AtomicBool::new(false);

/// Makes the next [`show`] show something.
pub(crate) fn ask_for() {
    timeline::start();
    IS_PENDING.store(true, Ordering::Relaxed);
}

/// Shows the timings, once. Text goes to standard error, since the output may be a document.
pub(crate) fn show(format: Format) {
    if !IS_PENDING.swap(false, Ordering::Relaxed) {
        return;
    }
    let spans = timeline::spans();
    let summary = Summary::of(&spans, timeline::now().unwrap_or_default());
    let _ = match format {
        Format::Json => Stream::Out.write(&json::line(json::tagged("timings", summary.to_json()))),
        Format::Text => Stream::Err.write(&super::clean(&text::of(&summary))),
    };
}
