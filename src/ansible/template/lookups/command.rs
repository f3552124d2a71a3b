//! Lookups that run a command on the controller.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use minijinja::Value;

use crate::ansible::template::args::Args;
use crate::ansible::template::evaluation::Evaluation;
use crate::ansible::template::value::{R, invalid};
use crate::ansible::template::{Error, budget, print, strings};

const TIMEOUT: Duration = Duration::from_secs(300);

pub(crate) fn pipe(evaluation: &Evaluation, args: Args) -> R<Vec<Value>> {
    args.rest()?
        .iter()
        .map(|command| Ok(output(evaluation, command)?.trim_end().into()))
        .collect()
}

pub(crate) fn lines(evaluation: &Evaluation, args: Args) -> R<Vec<Value>> {
    let mut all = Vec::new();
    for command in args.rest()? {
        all.extend(
            strings::lines(&output(evaluation, &command)?, false)?
                .into_iter()
                .map(Value::from),
        );
    }
    Ok(all)
}

fn output(evaluation: &Evaluation, command: &Value) -> R<String> {
    if evaluation.scope.is_guess {
        return Err(Error::Unknown("the lookup's task has not begun".into()).into());
    }
    budget::spend(256 << 10)?;
    let mut shell = Command::new("/bin/sh");
    shell
        .arg("-c")
        .arg(print::text(command)?)
        .current_dir(evaluation.base());
    let mut child = shell
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(invalid)?;
    let (deadline, stdout) = (Instant::now() + TIMEOUT, child.stdout.take());
    let (sender, receiver) = std::sync::mpsc::channel();
    let reader = std::thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        let read = stdout
            .map(|stdout| stdout.take((16 << 20) + 1).read_to_end(&mut bytes))
            .transpose();
        sender.send(read.map(|_| bytes)).ok()
    });
    let late = || invalid!("the command did not end within {} s", TIMEOUT.as_secs());
    let result = reader.map_err(invalid).and_then(|_| {
        let bytes = receiver
            .recv_timeout(TIMEOUT)
            .map_err(|_| late())?
            .map_err(invalid)?;
        budget::spend_text(bytes.len())?;
        loop {
            match child.try_wait().map_err(invalid)? {
                Some(status) if status.success() => {
                    return Ok(String::from_utf8_lossy(&bytes).into_owned());
                }
                Some(status) => return Err(invalid!("the command failed ({status})")),
                None if Instant::now() > deadline => return Err(late()),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    });
    // It has usually ended already.
    let _ = child.kill().and_then(|()| child.wait());
    result
}
