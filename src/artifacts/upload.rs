//! Many pieces as one stream, since each new channel costs round trips and a sudo.

use std::io::{self, Cursor};
use std::path::PathBuf;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::base::event::Failure;
use crate::base::graph::Step;
use crate::base::problem::Problems;
use crate::base::shell::Script;
use crate::ssh::{Host, Output, User};

const CHUNK_BYTES: usize = 256 * 1024;
const MIB: u64 = 1 << 20;
const REPORT_EVERY_BYTES: u64 = 32 * MIB;

#[derive(Default)]
pub(super) struct Upload {
    parts: Vec<Part>,
    size: u64,
}

enum Part {
    Bytes(Vec<u8>),
    File { path: PathBuf, size: u64 },
}

impl Part {
    async fn open(self) -> io::Result<ReaderStream<Box<dyn AsyncRead + Send + Unpin>>> {
        let reader: Box<dyn AsyncRead + Send + Unpin> = match self {
            Part::Bytes(bytes) => Box::new(Cursor::new(bytes)),
            Part::File { path, size } => Box::new(tokio::fs::File::open(path).await?.take(size)),
        };
        Ok(ReaderStream::with_capacity(reader, CHUNK_BYTES))
    }
}

impl Upload {
    pub(crate) fn bytes(&mut self, bytes: Vec<u8>) {
        self.size = self.size.saturating_add(bytes.len() as u64);
        self.parts.push(Part::Bytes(bytes));
    }

    pub(crate) fn file(&mut self, path: PathBuf, size: u64) {
        self.size = self.size.saturating_add(size);
        self.parts.push(Part::File { path, size });
    }

    /// Runs `script` as root with this as its input. `what` names the content in progress reports.
    pub(crate) async fn send(
        self,
        host: &Host,
        step: &Step,
        what: &'static str,
        script: &Script,
    ) -> Result<Output, Failure> {
        let (step, total) = (step.clone(), self.size.div_ceil(MIB));
        let report = move |sent: u64| {
            step.progress(format!("sending {what}: {} of {total} MiB", sent / MIB))
        };
        report(0);
        let mut reported = 0;
        let input = self.reader(move |sent| {
            if sent >= reported + REPORT_EVERY_BYTES {
                reported = sent;
                report(sent);
            }
        });
        Ok(host
            .stream(&User::Root, script, input, tokio::io::sink())
            .await?)
    }

    /// Opens one file at a time, and tells `progress` the bytes read so far.
    pub(crate) fn reader(
        self,
        mut progress: impl FnMut(u64) + Send + 'static,
    ) -> Box<dyn AsyncRead + Send + Unpin> {
        let mut read = 0;
        let chunks = stream::iter(self.parts).then(Part::open).try_flatten();
        let counted = chunks.inspect_ok(move |chunk| {
            read += chunk.len() as u64;
            progress(read);
        });
        Box::new(StreamReader::new(counted.boxed()))
    }
}

/// The first fault of a bundle as a step's failure, with the others as its output.
pub(super) fn unusable(problems: Problems) -> Failure {
    let mut problems = problems.0.into_iter();
    let first = problems
        .next()
        .map_or_else(|| Failure::new("the bundle is damaged"), Failure::from);
    first.with_output(Problems(problems.collect()).to_string())
}
