//! A long-lived `sh` that reads commands from its standard input and marks the end of each reply.

use std::fmt::Write;

use super::connection::pipe::{Pipe, Received};
use super::frames::{Frames, LEAD};
use super::output::last_lines;
use super::{Error, ErrorKind, Output, random};
use crate::base::shell::{Script, quote};

const MAX_OUTPUT: usize = 256 << 20;

pub(crate) struct Shell {
    pub pipe: Pipe,
    pub nonce: String,
    pub stdout: Frames,
    pub stderr: Frames,
    /// Sent ahead of the first command.
    prelude: String,
}

/// Code that prints a mark on both outputs. Its own text holds none, should a script print it.
pub(crate) fn mark(nonce: &str, status: &str) -> String {
    let print = format!(r"printf '\036{nonce}%03d\n' {status}");
    format!("{print}; {print} >&2")
}

/// `_p_run` costs one fork and no exec. `_p_apart` also gives the script pipes of its own, so
/// that what it leaves running cannot write into later replies.
fn prelude(nonce: &str) -> String {
    let mark = mark(nonce, r#""$1""#);
    let relay = format!("sed '/{}\\({nonce}\\)/q'", char::from(LEAD));
    format!(
        r#"cd /; _p_umask=$(umask); umask 022; unset OLDPWD
_p_mark() {{ {mark}; }}
_p_run() {{ (eval "set --;$1"); _p_mark $?; }}
_p_apart() {{ {{ _p_run "$1" 2>&1 >&3 3>&- | {relay} >&2; }} 3>&1 | {relay}; }}
"#
    )
}

impl Shell {
    pub(crate) fn new(pipe: Pipe) -> Result<Self, Error> {
        let nonce = hex::encode(random::<12>()?);
        Ok(Self {
            pipe,
            stdout: Frames::new(&nonce),
            stderr: Frames::new(&nonce),
            prelude: prelude(&nonce),
            nonce,
        })
    }

    /// Keeps the output of `export -p` for [`super::LOGIN_ENVIRONMENT`].
    pub(crate) fn keep_environment(&mut self, exports: &str) {
        let line = format!("_p_env={}\n", quote(&exports.replace('\0', "")));
        self.prelude.push_str(&line);
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.pipe.is_quiet() && self.stdout.buffer.is_empty() && self.stderr.buffer.is_empty()
    }

    /// Sends `commands` and reads `count` replies, both at once so that neither side fills up.
    pub(crate) async fn exchange(
        &mut self,
        commands: &str,
        count: usize,
    ) -> Result<Vec<Output>, Error> {
        let writer = self.pipe.writer.clone();
        let request = std::mem::take(&mut self.prelude) + commands;
        let send = async {
            // A failed write shows as a missing reply.
            let _ = writer.write(request).await;
            Ok(())
        };
        let receive = async {
            let mut replies = Vec::with_capacity(count);
            for _ in 0..count {
                replies.push(self.reply(Vec::new()).await?);
            }
            Ok(replies)
        };
        tokio::try_join!(send, receive).map(|((), replies)| replies)
    }

    /// Gives the shell's standard input to `script`, for good. `sh` reads ahead, so the input
    /// waits for a mark; and it exits afterwards, so input left unread is never taken for code.
    pub(crate) async fn hand_over(&mut self, script: &Script) -> Result<(), Error> {
        let command = format!("{{ _p_mark 0; _p_run {}; exit; }}\n", word(script)?);
        self.exchange(&command, 1).await.map(drop)
    }

    /// Like [`hand_over`](Self::hand_over), but no mark follows the script's output.
    pub(crate) async fn replace_with(&mut self, script: &Script) -> Result<(), Error> {
        let command = format!("{{ _p_mark 0; eval {}; exit; }}\n", word(script)?);
        self.exchange(&command, 1).await.map(drop)
    }

    /// Waits for more output. Cancelling loses none.
    pub(crate) async fn fill(&mut self) -> Result<(), Error> {
        let (frames, data) = match self.pipe.read().await {
            Some(Received::Stdout(data)) => (&mut self.stdout, data),
            Some(Received::Stderr(data)) => (&mut self.stderr, data),
            None => return Err(self.lost()),
        };
        frames.buffer.extend_from_slice(&data);
        within_limit(&frames.buffer)
    }

    /// Appends at least one byte of the running script's output, or returns its status.
    pub(crate) async fn read_stdout(&mut self, into: &mut Vec<u8>) -> Result<Option<i32>, Error> {
        let before = into.len();
        loop {
            let status = self.stdout.take(into);
            if status.is_some() || into.len() > before {
                return within_limit(into).map(|()| status);
            }
            self.fill().await?;
        }
    }

    /// Reads the standard error of the script whose status was just read.
    pub(crate) async fn output(&mut self, status: i32, stdout: Vec<u8>) -> Result<Output, Error> {
        let mut stderr = Vec::new();
        while self.stderr.take(&mut stderr).is_none() {
            within_limit(&stderr)?;
            self.fill().await?;
        }
        Ok(Output {
            status,
            stdout,
            stderr,
        })
    }

    /// Waits for the running script's end. `stdout` is what was read of it so far.
    pub(crate) async fn reply(&mut self, mut stdout: Vec<u8>) -> Result<Output, Error> {
        loop {
            if let Some(status) = self.read_stdout(&mut stdout).await? {
                return self.output(status, stdout).await;
            }
        }
    }

    pub(crate) fn lost(&self) -> Error {
        let connection = &self.pipe.connection;
        let what = match (connection.is_open(), connection.status.reason()) {
            (true, _) => "the shell on the host ended".to_owned(),
            (false, Some(reason)) => format!("the connection was lost ({reason})"),
            (false, None) => "the connection was lost".to_owned(),
        };
        let mut message = format!("{what} before a command replied; it may or may not have run");
        if !self.stderr.buffer.is_empty() && !self.stderr.buffer.contains(&LEAD) {
            message = format!("{message}: {}", last_lines(&self.stderr.buffer));
        }
        Error::new(ErrorKind::Lost, message)
            .help("run the same command again: it looks at the host before it changes anything")
    }
}

fn within_limit(output: &[u8]) -> Result<(), Error> {
    if output.len() <= MAX_OUTPUT {
        return Ok(());
    }
    let message = format!("a command printed more than {} MiB", MAX_OUTPUT >> 20);
    Err(Error::new(ErrorKind::Local, message).help("send its output to a file"))
}

/// The line that runs `script`. In braces, a line cut short by a lost connection runs nothing.
pub(crate) fn command(script: &Script, input: &[u8]) -> Result<String, Error> {
    let run = if may_leave_children(script.as_str()) {
        "_p_apart"
    } else {
        "_p_run"
    };
    let script = word(script)?;
    Ok(match input {
        [] => format!("{{ {run} {script} </dev/null; }}\n"),
        _ => format!(
            "{{ printf '{}' 2>/dev/null | {run} {script}; }}\n",
            printf_format(input)
        ),
    })
}

fn word(script: &Script) -> Result<String, Error> {
    if script.as_str().contains('\0') {
        let message =
            "a command or one of its values holds a NUL character, which no shell can take";
        return Err(Error::new(ErrorKind::Local, message));
    }
    Ok(quote(script.as_str()))
}

/// Whether there is a `&` other than in `&&`, `>&` and `<&`. A false alarm only costs time.
fn may_leave_children(script: &str) -> bool {
    script
        .replace("&&", " ")
        .replace(">&", " ")
        .replace("<&", " ")
        .contains('&')
}

fn printf_format(bytes: &[u8]) -> String {
    let mut format = String::with_capacity(bytes.len());
    for &byte in bytes {
        let printable = byte == b'\n' || (b' '..=b'~').contains(&byte);
        // A leading `-` would be taken for an option.
        if printable && !b"'\\%".contains(&byte) && !format.is_empty() {
            format.push(byte.into());
        } else {
            let _ = write!(format, "\\{byte:03o}");
        }
    }
    format
}
