//! tracing, to standard error by `-v` and to the log file always.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};

use super::json;
use super::page::clean;
use super::terminal::Stream;
use crate::base::event::Event;

const KEPT_LOGS: usize = 50;
const DEFAULT_PREFIX: &str = "run-";

/// What is also shown to the user goes under this target, which only the file takes.
pub(super) const SHOWN: &str = "provision::shown";

#[derive(Debug)]
pub(crate) struct LogFile {
    pub path: PathBuf,
    file: File,
}

impl LogFile {
    /// Appends to `path`, which only its owner may read from now on.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let file = options.create(true).append(true).mode(0o600).open(path)?;
        if file.metadata()?.is_file() {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        let path = path.to_owned();
        Ok(Self { path, file })
    }

    /// A new file in `folder`, from which the oldest logs are removed.
    pub(crate) fn in_folder(folder: &Path) -> io::Result<Self> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(folder)?;
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let (now, id) = (now.replace([':', '-'], ""), std::process::id());
        let log = Self::open(&folder.join(format!("{DEFAULT_PREFIX}{now}-{id}.log")))?;
        let mut others: Vec<PathBuf> = (fs::read_dir(folder)?.flatten())
            .filter(|entry| entry.file_name().to_str().is_some_and(is_default_name))
            .map(|entry| entry.path())
            .filter(|path| *path != log.path)
            .collect();
        others.sort();
        for old in others.iter().rev().skip(KEPT_LOGS - 1) {
            let _ = fs::remove_file(old);
        }
        Ok(log)
    }
}

fn is_default_name(name: &str) -> bool {
    (name.strip_prefix(DEFAULT_PREFIX))
        .and_then(|rest| rest.strip_suffix(".log")?.split_once("Z-"))
        .is_some_and(|(time, id)| time.len() == 15 && id.parse::<u32>().is_ok())
}

/// `$XDG_STATE_HOME/provision`, with that standard's default.
pub(crate) fn default_folder() -> Option<PathBuf> {
    let set = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let state = (set.filter(|path| path.is_absolute()))
        .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    Some(state.join("provision"))
}

/// Starts logging for the process. Libraries are left out at every level: they log payloads.
pub(crate) fn start(verbosity: u8, file: Option<LogFile>) {
    let level = match verbosity {
        0 => LevelFilter::WARN,
        1 => LevelFilter::INFO,
        2 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let ours = |level| Targets::new().with_target("provision", level);
    let to_screen = (fmt::layer().with_ansi(false))
        .with_timer(fmt::time::uptime())
        .with_target(false)
        .with_writer(|| Cleaned(None))
        .with_filter(ours(level).with_target(SHOWN, LevelFilter::OFF));
    let to_file = file.map(|log| {
        let file = Arc::new(log.file);
        (fmt::layer().with_ansi(false))
            .with_writer(move || Cleaned(Some(file.clone())))
            .with_filter(ours(level.max(LevelFilter::DEBUG)))
    });
    let subscriber = tracing_subscriber::registry().with(to_screen).with(to_file);
    if tracing::subscriber::set_global_default(subscriber).is_ok() {
        // The default hook would print the message unmasked, across the live display.
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}

/// Takes whole records, as tracing writes them, to a file or else to standard error.
struct Cleaned(Option<Arc<File>>);

impl Write for Cleaned {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let text = clean(&String::from_utf8_lossy(record));
        let text = text.trim_end().replace('\n', "\n    ") + "\n";
        // tracing would answer an error by printing, which panics on a closed pipe.
        let _ = match &self.0 {
            Some(file) => (&**file).write_all(text.as_bytes()),
            None => Stream::Err.write(&text),
        };
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn event(event: &Event) {
    tracing::info!(target: SHOWN, "{}", json::line(json::event(event, false)));
}
