//! A script that keeps running, talked to line by line.

use std::time::Duration;

use super::shell::Shell;
use super::{Error, Output};
use crate::base::timeline::{self, Trip};

/// Dropping it closes the script's standard input, as a lost connection does.
pub struct Session {
    host: String,
    /// When the first line that has no answer yet was written.
    sent: Option<Duration>,
    shell: Shell,
    unread: Vec<u8>,
    status: Option<i32>,
}

impl Session {
    pub(super) fn new(host: &str, shell: Shell) -> Self {
        Self {
            host: host.to_owned(),
            sent: None,
            shell,
            unread: Vec::new(),
            status: None,
        }
    }

    /// Sends `line` and a newline. Only a reply shows that the script got it.
    pub async fn write_line(&mut self, line: &str) -> Result<(), Error> {
        self.sent = self.sent.or_else(timeline::now);
        let written = self.shell.pipe.writer.write(format!("{line}\n")).await;
        written.map_err(|_| self.shell.lost())
    }

    /// The next line without its newline, or `None` once the script has ended.
    /// Cancelling, as a timeout does, loses nothing.
    pub async fn read_line(&mut self) -> Result<Option<String>, Error> {
        loop {
            let length = match self.unread.iter().position(|byte| *byte == b'\n') {
                Some(newline) => newline + 1,
                None if self.status.is_some() => self.unread.len(),
                None => {
                    self.status = self.shell.read_stdout(&mut self.unread).await?;
                    continue;
                }
            };
            timeline::trip(&self.host, Trip::Script, self.sent.take());
            let line: Vec<u8> = self.unread.drain(..length).collect();
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            return Ok((length > 0).then(|| String::from_utf8_lossy(text).into_owned()));
        }
    }

    /// Ends the script's input and waits for it. `stdout` holds what was not read as lines.
    pub async fn finish(mut self) -> Result<Output, Error> {
        let _ = self.shell.pipe.writer.end().await;
        match self.status {
            Some(status) => self.shell.output(status, self.unread).await,
            None => self.shell.reply(self.unread).await,
        }
    }
}
