//! Standard output, standard error and the terminal behind them. Nothing here panics on a closed pipe.

use std::io::{self, ErrorKind, Write};
use std::sync::Mutex;

use console::Term;
use indicatif::ProgressBar;
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};

use super::page::Page;
use crate::base::{lock, program};

/// The live display, and the terminal's settings from before it.
static TAKEN: Mutex<(Option<ProgressBar>, Option<Termios>)> = Mutex::new((None, None));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Out,
    Err,
}

impl Stream {
    /// An empty page that suits this stream. Only on a terminal is prose folded, so that a
    /// message in a file can be searched for whole.
    pub(crate) fn page(self) -> Page {
        let (colour, terminal) = match self {
            Self::Out => (console::colors_enabled(), Term::stdout()),
            Self::Err => (console::colors_enabled_stderr(), Term::stderr()),
        };
        let width = match terminal.is_term() {
            true => terminal.size().1.into(),
            false => usize::MAX,
        };
        Page::new(colour, width)
    }

    /// Writes `text` as it is, above the live display. A reader that has left is no error.
    pub(crate) fn write(self, text: &str) -> io::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let send = |to: &mut dyn Write| to.write_all(text.as_bytes()).and_then(|()| to.flush());
        let write = || match self {
            Self::Out => send(&mut io::stdout().lock()),
            Self::Err => send(&mut io::stderr().lock()),
        };
        match aside(write) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result,
        }
    }

    /// A report that cannot be written must not stop the work that it describes.
    pub(crate) fn show(self, page: &Page) {
        let _ = self.write(page.text());
    }
}

/// Gives the bottom of the screen to `bar`, until [`restore`].
pub(super) fn take(bar: &ProgressBar) {
    let before = tcgetattr(io::stderr()).ok().filter(|_| in_foreground());
    if let Some(mut settings) = before.clone() {
        // An echoed "^C" or Enter would move the cursor, and leave a stale row behind.
        settings.local_modes.remove(LocalModes::ECHO);
        let _ = tcsetattr(io::stderr(), OptionalActions::Now, &settings);
    }
    *lock(&TAKEN) = (Some(bar.clone()), before);
}

/// A background job is suspended if it changes the terminal's settings.
fn in_foreground() -> bool {
    let own_group = || {
        let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
        let after_name = stat.rsplit_once(')')?.1;
        after_name.split_whitespace().nth(2)?.parse::<i32>().ok()
    };
    let without_proc = || {
        let id = std::process::id().to_string();
        program::printed_by("ps", &["-o", "pgid=", "-p", &id])?
            .parse()
            .ok()
    };
    rustix::termios::tcgetpgrp(io::stderr())
        .is_ok_and(|group| own_group().or_else(without_proc) == Some(group.as_raw_nonzero().get()))
}

/// Runs `work`, which may write or ask, with the live display out of its way.
pub(crate) fn aside<T>(work: impl FnOnce() -> T) -> T {
    let bar = lock(&TAKEN).0.clone();
    match bar {
        Some(bar) => bar.suspend(work),
        None => work(),
    }
}

/// Removes the live display and puts the terminal's settings back.
pub(crate) fn restore() {
    let (bar, before) = std::mem::take(&mut *lock(&TAKEN));
    if let Some(before) = before.filter(|_| in_foreground()) {
        let _ = tcsetattr(io::stderr(), OptionalActions::Now, &before);
    }
    if let Some(bar) = bar {
        bar.finish_and_clear();
    }
}
