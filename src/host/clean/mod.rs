//! Taking off a host what was installed on it, and nothing else.

use super::membership::MemberRecord;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::graph::Step;
use crate::base::shell::Script;
use crate::config::layout;
use crate::{sh, ssh};

/// Cleans `host`, or plans to. The caller has seen that its identity is of the right cluster.
pub(crate) async fn host(host: &ssh::Host, step: &Step, mode: Mode) -> Result<(), Failure> {
    const TASK: &str = "clean the host";
    step.progress(TASK);
    let script = Script::code(concat!(
        include_str!("../data_dir/record.sh"),
        include_str!("data.sh"),
        include_str!("network.sh"),
        include_str!("system.sh"),
        include_str!("containerd.sh"),
        include_str!("cri_o.sh"),
        include_str!("etcd.sh"),
        include_str!("clean.sh")
    ));
    run(host, step, mode, TASK, script).await
}

/// Takes off a node what it held for the roles that it `was` in, and is not in `now`.
pub(crate) async fn demoted(
    host: &ssh::Host,
    step: &Step,
    mode: Mode,
    [was, now]: [&MemberRecord; 2],
) -> Result<(), Failure> {
    let mut script = Script::code(concat!(
        include_str!("../data_dir/record.sh"),
        include_str!("data.sh"),
        include_str!("etcd.sh"),
        include_str!("demote.sh")
    ));
    for (is_due, function) in [
        (
            was.control_plane && !now.control_plane,
            "give_up_control_plane",
        ),
        (was.etcd.is_some() && now.etcd.is_none(), "give_up_etcd"),
        (!now.is_control_plane_or_etcd(), "become_worker"),
    ] {
        if is_due {
            script.push(Script::code(function));
        }
    }
    run(host, step, mode, "remove what the role needed", script).await
}

/// Copies aside those of `paths` that are the user's, so that cleaning can put them back.
pub(crate) async fn keep_displaced(
    host: &ssh::Host,
    step: &Step,
    mode: Mode,
    paths: Vec<String>,
) -> Result<(), Failure> {
    let script = sh!("keep_displaced {}", Script::words(paths));
    let task = "keep your files that ours replace";
    run(host, step, mode, task, script).await
}

/// Removes what a DNS cache has left in the host's network.
pub(crate) async fn dns_cache(host: &ssh::Host, step: &Step, mode: Mode) -> Result<(), Failure> {
    let script = sh!("remove_dns_cache\nremove {}", layout::DNS_CACHE_RECORD);
    run(host, step, mode, "remove the DNS cache", script).await
}

/// Removes the nftables table that the enforcer of NetworkPolicies has left.
pub(crate) async fn enforcer_table(
    host: &ssh::Host,
    step: &Step,
    mode: Mode,
) -> Result<(), Failure> {
    let script = Script::code("remove_enforcer_table");
    run(host, step, mode, "remove the enforcer's rules", script).await
}

/// Removes those of `paths` that are ours, with the binaries that they link to, and puts the user's back.
pub(crate) async fn withdraw(
    host: &ssh::Host,
    step: &Step,
    mode: Mode,
    paths: &[&str],
) -> Result<(), Failure> {
    let script = sh!("withdraw {}", Script::words(paths));
    run(host, step, mode, "remove the tools that are off", script).await
}

async fn run(
    host: &ssh::Host,
    step: &Step,
    mode: Mode,
    task: &str,
    body: Script,
) -> Result<(), Failure> {
    let script = sh!(
        "mode={}\n{}\n{}",
        if mode == Mode::Plan { "check" } else { "apply" },
        Script::code(concat!(
            include_str!("../copies.sh"),
            include_str!("tools.sh")
        )),
        body,
    );
    let output = async { host.run(&ssh::User::Root, &script).await?.checked(task) };
    let output = output
        .await
        .map_err(|failure| failure.in_task(task))?
        .text();
    let mut changes = Vec::new();
    for line in output.lines() {
        match line.strip_prefix("! ") {
            Some(warning) => step.warn(warning),
            None => changes.push(Change::new(line)),
        }
    }
    step.task(task, Outcome::of(changes));
    Ok(())
}
