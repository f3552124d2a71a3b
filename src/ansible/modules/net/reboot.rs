//! `reboot` and `wait_for_connection`.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::wait_for::seconds;
use crate::ansible::modules::param::{count, list, text};
use crate::ansible::modules::{
    ActionContext, ActionError, Args, Decision, Module, ModuleKind, ServiceChange,
};
use crate::base::event::Change;
use crate::base::shell::Script;
use crate::base::wait;
use crate::sh;
use crate::ssh::ErrorKind;

/// Identifies a boot. A container shares its machine's boot id, so PID 1's start time is added.
const BOOT: &str = "cat /proc/sys/kernel/random/boot_id && cut -d ' ' -f 22 /proc/1/stat";

pub(crate) const REBOOT: Module = Module {
    names: &["reboot"],
    kind: ModuleKind::Other,
    params: &[
        text(&["msg"]),
        count(&["pre_reboot_delay"]),
        count(&["post_reboot_delay"]),
        count(&["reboot_timeout"]),
        count(&["connect_timeout"]),
        text(&["test_command"]),
        text(&["boot_time_command"]),
        text(&["reboot_command"]),
        list(&["search_paths"]),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: |args, _| {
        let mut decision = rebooted(Duration::ZERO);
        decision.service = Some(ServiceChange::Reboot);
        decision.set_action(args, reboot);
        Ok(decision)
    },
};

pub(crate) const WAIT_FOR_CONNECTION: Module = Module {
    names: &["wait_for_connection"],
    kind: ModuleKind::Other,
    params: &[
        count(&["delay"]),
        count(&["sleep"]),
        count(&["timeout"]),
        count(&["connect_timeout"]),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: |args, _| {
        Ok(Decision::deferred(
            "wait for the host".into(),
            args,
            wait_for_connection,
        ))
    },
};

fn rebooted(elapsed: Duration) -> Decision {
    let mut decision = Decision::default();
    decision.changes.push(Change::new("reboot the host"));
    decision.returns("rebooted", true);
    decision.returns("elapsed", elapsed.as_secs());
    decision
}

/// Runs `script` until it succeeds and prints something other than `stale`.
async fn until_answered(
    script: Script,
    stale: Option<&str>,
    limit: Duration,
    args: &Args,
    ctx: &ActionContext,
) -> Result<(), ActionError> {
    let answered = wait::until(limit, || async {
        // A connection to a host that has gone down may never say so.
        let why = match timeout(
            seconds("connect_timeout", 20, args),
            ctx.run(script.clone()),
        )
        .await
        {
            Ok(Ok(output)) if !output.success() => {
                format!("the test ended with status {}", output.status)
            }
            Ok(Ok(output)) if Some(output.text().as_str()) == stale => {
                "it has not gone down".to_owned()
            }
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => error.message,
            Err(_) => {
                ctx.host.close().await;
                "it does not answer".to_owned()
            }
        };
        sleep(seconds("sleep", 0, args)).await;
        Err(why)
    });
    Ok(answered
        .await
        .map_err(|why| format!("timed out waiting for the host: {why}"))?)
}

async fn wait_for_connection(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let start = Instant::now();
    sleep(seconds("delay", 0, &args)).await;
    until_answered(sh!(":"), None, seconds("timeout", 600, &args), &args, &ctx).await?;
    let mut decision = Decision::default();
    decision.returns("elapsed", start.elapsed().as_secs());
    Ok(decision)
}

/// Whether `boot`, the output of [`BOOT`], is that of the controller.
fn is_controller(boot: &str) -> bool {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let (id, first) = (
        read("/proc/sys/kernel/random/boot_id"),
        read("/proc/1/stat"),
    );
    // Where there is no /proc, as on macOS, both are empty.
    let local = id.split_whitespace().chain(first.split(' ').nth(21));
    boot.split_whitespace().eq(local)
}

async fn reboot(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    if is_controller(&ctx.run(Script::code(BOOT)).await?.text()) {
        bail!("refusing to reboot the machine that runs provision");
    }
    let boot = Script::code(args.given("boot_time_command").unwrap_or(BOOT));
    let old = ctx
        .run(boot.clone())
        .await?
        .checked("reading the boot id")?
        .text();
    sleep(seconds("pre_reboot_delay", 0, &args)).await;
    let command = match args.given("reboot_command") {
        Some(command) => Script::code(command),
        None => sh!(
            "shutdown -r now {}",
            args.text("msg").unwrap_or("Reboot initiated by provision")
        ),
    };
    let folders = [args.list("search_paths"), vec!["/usr/sbin", "/sbin"]].concat();
    let command = sh!("PATH={}:$PATH\n{}", folders.join(":"), command);
    let start = Instant::now();
    match timeout(Duration::from_secs(20), ctx.run(command)).await {
        // The shutdown may end the command before its reply.
        Ok(Ok(output)) if output.status < 128 => drop(output.checked("the reboot command")?),
        Ok(Err(error)) if error.kind != ErrorKind::Lost => return Err(error.into()),
        _ => {}
    }
    sleep(seconds("post_reboot_delay", 0, &args)).await;
    let limit = seconds("reboot_timeout", 600, &args);
    until_answered(boot, Some(&old), limit, &args, &ctx).await?;
    let test = Script::code(args.given("test_command").unwrap_or(":"));
    until_answered(test, None, limit, &args, &ctx).await?;
    Ok(rebooted(start.elapsed()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_controller_knows_itself() {
        let local = std::process::Command::new("sh")
            .args(["-c", BOOT])
            .output()
            .unwrap();
        let local = String::from_utf8(local.stdout).unwrap();
        assert!(is_controller(&local));
        assert!(!is_controller(&format!("{}1\n", local.trim())));
    }
}
