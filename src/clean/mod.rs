//! Taking off a host what was installed on it, and nothing else.

use crate::event::{Change, Failure, Mode, Outcome};
use crate::graph::Step;
use crate::shell::Script;
use crate::{sh, ssh};

const TASK: &str = "clean the host";

/// Cleans `host`, or plans to. The caller has seen that its identity is of the right cluster.
pub async fn host(host: &ssh::Host, step: &Step, mode: Mode) -> Result<(), Failure> {
    step.progress(TASK);
    let script = sh!(
        "mode={}\n{}\n{}",
        if mode == Mode::Plan { "check" } else { "apply" },
        Script::code(include_str!("tools.sh")),
        Script::code(include_str!("clean.sh")),
    );
    let output = async {
        host.run(&ssh::User::Root, &script)
            .await?
            .checked("cleaning")
    };
    let output = output
        .await
        .map_err(|failure| failure.in_task(TASK))?
        .text();
    let mut changes = Vec::new();
    for line in output.lines() {
        match line.strip_prefix("! ") {
            Some(warning) => step.warn(warning),
            None => changes.push(Change::new(line)),
        }
    }
    step.task(TASK, Outcome::of(changes));
    Ok(())
}
