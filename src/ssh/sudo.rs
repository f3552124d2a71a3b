//! Starts a shell as the wanted user, whatever the login shell and sudoers say.

use std::time::Duration;

use super::connection::pipe::Pipe;
use super::output::last_lines;
use super::shell::{Shell, mark};
use super::{Error, ErrorKind, Target};
use crate::base::shell::quote;

/// All that the login shell has to understand; csh and fish do. The rest goes to `sh`.
const COMMAND: &str = "exec /bin/sh";
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// What sudo has turned out to need on a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Needs {
    password: bool,
    terminal: bool,
}

pub(crate) enum Started {
    Ready(Box<Shell>),
    /// sudo refused, but may accept with these.
    Retry(Needs),
}

/// Starts a shell on `pipe` as `user`, or as the login user.
pub(crate) async fn start(
    pipe: Pipe,
    user: Option<&str>,
    needs: Needs,
    target: &Target,
) -> Result<Started, Error> {
    let password = target.become_password.as_ref();
    let mut shell = Shell::new(pipe)?;
    let prompt = format!("password-{}:", shell.nonce);
    let writer = shell.pipe.writer.clone();
    let _ = writer.exec(COMMAND).await;
    let _ = writer
        .write(first_line(&shell.nonce, user, needs, &prompt, &target.sudo))
        .await;

    // Whatever comes before the first marks is a banner, an rc file's chatter or sudo's complaint.
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let wait = async {
        let (mut out_ready, mut err_ready, mut answered) = (false, false, false);
        while !(out_ready && err_ready) {
            shell.fill().await?;
            out_ready = out_ready || shell.stdout.take(&mut stdout).is_some();
            err_ready = err_ready || shell.stderr.take(&mut stderr).is_some();
            let prompts = String::from_utf8_lossy(&stderr).matches(&prompt).count();
            match password {
                Some(_) if prompts > 1 => return Err(wrong_password()),
                Some(password) if prompts == 1 && !answered => {
                    answered = true;
                    let _ = writer.write(format!("{}\n", password.expose())).await;
                }
                _ => {}
            }
        }
        Ok(())
    };
    let ended = tokio::time::timeout(START_TIMEOUT, wait).await;
    let stderr = String::from_utf8_lossy(&stderr).replace(&prompt, "");
    let printed = String::from_utf8_lossy(&stdout).into_owned();
    let (chatter, environment) = split_environment(&printed, &shell.nonce);
    match ended {
        Ok(Ok(())) => {
            shell.keep_environment(environment);
            return Ok(Started::Ready(Box::new(shell)));
        }
        Ok(Err(error)) if error.kind != ErrorKind::Lost => return Err(error),
        Ok(Err(_)) if !shell.pipe.connection.is_open() => {
            let message = "the connection was lost while a shell was starting";
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        _ => {}
    }
    let Some(user) = user.filter(|_| ended.is_ok() && stderr.contains(&shell.nonce)) else {
        let what = if ended.is_ok() {
            "ended at once"
        } else {
            "did not start within a minute"
        };
        let stderr =
            last_lines(format!("{chatter}{}", stderr.replace(&shell.nonce, "")).as_bytes());
        return Err(
            ssh_error!(NoShell, "the shell on the host {what}: {stderr}")
                .help("check that `ssh HOST /bin/sh -c true` works for this user"),
        );
    };
    let refusal = stderr.rsplit(&shell.nonce).next().unwrap_or_default();
    after_refusal(user, refusal.trim(), needs, password.is_some()).map(Started::Retry)
}

/// Code that prints the environment before it is cleared. On a command line others could read it.
fn print_environment(nonce: &str) -> String {
    format!("echo {nonce}-env; export -p; echo {nonce}-env")
}

/// What was printed before any environment, and the last environment.
fn split_environment<'a>(printed: &'a str, nonce: &str) -> (&'a str, &'a str) {
    let fence = format!("{nonce}-env\n");
    let parts: Vec<&str> = printed.split(fence.as_str()).collect();
    match parts.as_slice() {
        [chatter, .., environment, _] => (*chatter, *environment),
        few => (few.first().copied().unwrap_or_default(), ""),
    }
}

/// Every branch ends in `exec`, so the login user's shell never reads what is meant for root's.
fn first_line(
    nonce: &str,
    user: Option<&str>,
    needs: Needs,
    prompt: &str,
    program: &[String],
) -> String {
    // A script's input must not be sent until this `sh` and sudo have stopped reading.
    let clean = format!(
        r#"{}; exec env -i PATH={PATH} LC_ALL=C HOME="$HOME" USER="$USER" LOGNAME="$LOGNAME" /bin/sh"#,
        mark(nonce, "0"),
    );
    let tell = print_environment(nonce);
    let setup = format!("{tell}; cd /; export PATH={PATH}:\"$PATH\" LC_ALL=C");
    let Some(user) = user else {
        return format!("{{ {setup}; {clean}; }}\n");
    };
    let already = match user {
        "root" => r#"[ "$(id -u)" = 0 ]"#.to_owned(),
        _ => format!(r#"[ "$(id -un)" = {} ]"#, quote(user)),
    };
    let asking = if needs.password {
        format!("-S -p {prompt}")
    } else {
        "-n".to_owned()
    };
    let program = match program {
        [] => "sudo".to_owned(),
        words => Vec::from_iter(words.iter().map(|word| quote(word))).join(" "),
    };
    let mut sudo = format!(
        "exec {program} {asking} -H -u {} -- /bin/sh -c {}",
        quote(user),
        quote(&format!("unset LC_ALL; {tell}; {clean}"))
    );
    if needs.terminal {
        // `script` gives sudo a controlling terminal, while the data stays on plain pipes.
        let inner = quote(&format!("{sudo} <&3 >&4 2>&5 3<&- 4>&- 5>&-"));
        sudo = format!(
            "export SHELL=/bin/sh; exec script -qec {inner} /dev/null 3<&0 4>&1 5>&2 </dev/null >/dev/null"
        );
    }
    format!("{{ {setup}; if {already}; then {clean}; fi; echo {nonce} >&2; {sudo}; }}\n")
}

pub(crate) fn wrong_password() -> Error {
    Error::new(ErrorKind::Sudo, "sudo rejected the password")
        .help("check the password given with -K or in ansible_become_password")
}

/// What to try next, given sudo's `stderr` in the C locale.
fn after_refusal(
    user: &str,
    stderr: &str,
    mut needs: Needs,
    have_password: bool,
) -> Result<Needs, Error> {
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| stderr.contains(phrase));
    let wants_password = has(&["password is required", "authentication is required"]);
    let help = if has(&["must have a tty"]) && !needs.terminal {
        needs.terminal = true;
        return Ok(needs);
    } else if wants_password && have_password && !needs.password {
        needs.password = true;
        return Ok(needs);
    } else if has(&["incorrect password"]) {
        return Err(wrong_password());
    } else if wants_password {
        "give the sudo password with -K, or allow this user NOPASSWD in sudoers"
    } else if has(&["script: not found"]) {
        "sudoers has `requiretty`: turn it off for this user, or install `script` from util-linux"
    } else if has(&["sudo: not found"]) {
        "install sudo on the host, or log in as root"
    } else {
        "check that the user exists and that sudoers lets the login user run any command"
    };
    let message = format!("cannot become {user}: {}", last_lines(stderr.as_bytes()));
    Err(Error::new(ErrorKind::Sudo, message).help(help))
}

#[cfg(test)]
mod tests {
    use super::split_environment;

    #[test]
    fn the_last_environment_counts_and_none_is_chatter() {
        for (printed, expected) in [
            ("hi\n", ("hi\n", "")),
            ("hi\nn-env\nA", ("hi\n", "")),
            ("hin-env\nA\nn-env\n", ("hi", "A\n")),
            ("n-env\nA\nn-env\nx\nn-env\nB\nn-env\n", ("", "B\n")),
        ] {
            assert_eq!(split_environment(printed, "n"), expected);
        }
    }
}
