//! Questions to the operator.

use std::io::{self, BufRead, IsTerminal, Read};

use rustix::termios::{QueueSelector, tcflush};
use tokio_util::sync::CancellationToken;

use super::report::{Stream, clean, terminal};
use crate::base::problem::Problem;

const LONGEST_ANSWER: u64 = 4096;

/// Whether someone can see a question and answer it.
pub(crate) fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Asks on the terminal, with no echo. The question may be a server's own.
pub(crate) fn hidden(question: &str) -> io::Result<String> {
    terminal::aside(|| rpassword::prompt_password(clean(question)))
}

/// Asks on the terminal, or takes the next line of standard input where that is none.
pub(crate) fn password(what: &str, flag: &str) -> Result<String, Problem> {
    let answer = match io::stdin().is_terminal() {
        true => hidden(&format!("{what}: ")),
        false => read_line(),
    };
    answer.map_err(|error| {
        problem!("cannot read the {what} for {flag}: {error}")
            .help("with no terminal, give each password as a line of standard input, -k's first")
    })
}

/// Anything but a yes is a no, and so is an interruption.
pub(crate) async fn confirm(question: &str, stop: &CancellationToken) -> bool {
    // Keys pressed before the plan was shown are no answer to it.
    let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    let _ = Stream::Err.write(&format!("\n{question} [y/N] "));
    let answer = tokio::task::spawn_blocking(read_line);
    let Some(Ok(Ok(answer))) = stop.run_until_cancelled(answer).await else {
        let _ = Stream::Err.write("\n");
        return false;
    };
    matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

fn read_line() -> io::Result<String> {
    let mut line = String::new();
    if (io::stdin().lock().take(LONGEST_ANSWER)).read_line(&mut line)? == 0 {
        return Err(io::Error::other("standard input has ended"));
    }
    // PowerShell starts what it pipes with a byte order mark.
    let (line, _) = encoding_rs::UTF_8.decode_with_bom_removal(line.as_bytes());
    Ok(line.trim_end_matches(['\r', '\n']).to_owned())
}
