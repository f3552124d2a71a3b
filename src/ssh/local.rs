//! This machine in a host's place, for `connection: local`.

use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::process::Command;

use super::{Error, ErrorKind, Output, User};
use crate::base::secret::Secret;
use crate::base::shell::Script;

/// The script comes first on standard input, where other users cannot read it.
const READ_AND_RUN: &str =
    r#"cd /; _p_umask=$(umask); umask 022; eval "set --;$(dd bs=1 count="$1" 2>/dev/null)""#;

fn broken(error: std::io::Error) -> Error {
    ssh_error!(Local, "cannot run a command on this machine: {error}")
}

async fn succeeds(words: &[&str]) -> bool {
    let mut command = Command::new("sh");
    command.arg("-c").args(words).stdin(Stdio::null());
    command.output().await.is_ok_and(|end| end.status.success())
}

/// The words that start a command as `user`, and the input that sudo reads first.
async fn sudo_prefix(
    user: &User,
    password: Option<&Secret>,
) -> Result<(Vec<String>, String), Error> {
    let name = match user {
        User::Login => return Ok(Default::default()),
        User::Root => "root",
        User::Named(name) => name,
    };
    let sudo = |flags| {
        ["sudo", flags, "-p", "", "-u", name, "--"]
            .map(String::from)
            .into()
    };
    if succeeds(&[r#"[ "$(id -un)" = "$0" ]"#, name]).await {
        Ok(Default::default())
    } else if succeeds(&[r#"sudo -nu "$0" true"#, name]).await {
        Ok((sudo("-Hn"), String::new()))
    } else if let Some(password) = password {
        Ok((sudo("-HkS"), format!("{}\n", password.expose())))
    } else {
        let message = format!("cannot become {name} on this machine");
        Err(Error::new(ErrorKind::Sudo, message).help("give the task `become: false`, or use -K"))
    }
}

/// Runs `script` between `input` and `output`; the result's `stdout` is empty.
pub(super) async fn stream(
    (user, password): (&User, Option<&Secret>),
    script: &Script,
    input: impl AsyncRead + Unpin + Send,
    mut output: impl AsyncWrite + Unpin + Send,
) -> Result<Output, Error> {
    let (mut words, typed) = sudo_prefix(user, password).await?;
    let length = script.as_str().len().to_string();
    words.extend(["sh", "-c", READ_AND_RUN, "sh", &length].map(String::from));
    let mut command = Command::new("env");
    command.args(words).kill_on_drop(true).stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(broken)?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(mut to), Some(mut from), Some(mut errors)) = pipes else {
        return Err(broken(std::io::ErrorKind::BrokenPipe.into()));
    };
    let send = async move {
        let head = typed + script.as_str();
        // The script may end without reading everything.
        let _ = tokio::io::copy(&mut head.as_bytes().chain(input), &mut to).await;
        Ok(())
    };
    let mut stderr = Vec::new();
    let receive = tokio::io::copy(&mut from, &mut output);
    tokio::try_join!(send, receive, errors.read_to_end(&mut stderr)).map_err(broken)?;
    output.flush().await.map_err(broken)?;
    Ok(Output {
        status: child.wait().await.map_err(broken)?.code().unwrap_or(255),
        stdout: Vec::new(),
        stderr,
    })
}
