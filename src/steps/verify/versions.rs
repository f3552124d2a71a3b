//! Comparing the processes and containers that run on a host with the release.

use std::time::Duration;

use crate::artifacts::release::Release;
use crate::base::event::{Failure, Outcome};
use crate::base::wait;
use crate::host::installed::{self, Installed, UNITS};
use crate::steps::context::{ClusterContext, HostContext, until_stopped};
use crate::steps::state::Member;
use crate::steps::{those, variables};

pub(crate) const TASK: &str = "compare what runs with the release";
pub(crate) const ADDONS: [&str; 2] = ["kube-proxy", "coredns"];
/// A pod that has been replaced may still be ending.
const LINGERING: Duration = Duration::from_secs(45);
const NOT_RUNNING: &str = "not running";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Found {
    pub component: String,
    pub running: String,
    pub matches: bool,
}

impl Found {
    pub(crate) fn failure(&self) -> Failure {
        let (component, running) = (&self.component, &self.running);
        failure!("{component} is not the release's: it is {running}")
            .with_help("restart it; if that does not help, look for a unit's drop-in, a role or a webhook that chooses another binary or image")
            .in_task(TASK)
    }
}

async fn look(host: &Member, release: &Release) -> Result<(Vec<Found>, Installed), Failure> {
    let arch = host
        .survey
        .arch()
        .ok_or_else(|| Failure::new("unsupported architecture"))?;
    let (member, mut found) = (&host.record, Vec::new());
    let (installed, units) =
        futures::try_join!(Installed::take(&host.host), installed::units(&host.host))?;
    let has = |component| member.is_node() && release.component(component).is_some();
    let mut note = |component: &str, running: &str, matches| {
        let (component, running) = (component.to_owned(), running.to_owned());
        found.push(Found {
            component,
            running,
            matches,
        });
    };
    for component in those([
        (member.etcd.is_some(), "etcd"),
        (member.is_node(), release.runtime()),
        (member.is_node(), "kubelet"),
        (has("runc"), "runc"),
        (has("crun"), "crun"),
        (member.is_node(), "cni-plugins"),
    ]) {
        let linked = installed.links_to(release, component, arch);
        let (running, matches) = match units.get(component) {
            Some(unit) if unit.running.is_none() => (NOT_RUNNING.to_owned(), false),
            Some(unit) => (
                unit.version
                    .as_ref()
                    .map_or("unknown".to_owned(), ToString::to_string),
                linked
                    && unit.running.as_ref() == installed.links.get(installed::program(component)),
            ),
            None if linked => (variables::version(release, component), true),
            None => ("another".to_owned(), false),
        };
        note(component, &running, matches);
    }
    if !member.is_node() {
        return Ok((found, installed));
    }
    let containers = installed::containers(&host.host).await?;
    for container in &containers {
        let image = release.image(&container.component, arch);
        let matches = image.is_some_and(|image| match image.digest.is_empty() {
            true => image.name == container.image,
            false => image.digest == container.digest,
        });
        note(&container.component, container.tag(), matches);
    }
    for pod in installed.images.keys() {
        if !containers
            .iter()
            .any(|container| container.component == *pod)
        {
            note(pod, NOT_RUNNING, false);
        }
    }
    Ok((found, installed))
}

/// What runs on `host`, once nothing `is_wrong` or waiting is of no more use.
pub(crate) async fn settled(
    ctx: &ClusterContext,
    host: &Member,
    is_wrong: impl Fn(&Found, &Installed) -> bool,
) -> Result<(Vec<Found>, Installed), Failure> {
    let release = ctx.release()?;
    // A unit keeps the binary that it was started from.
    let may_change =
        |found: &Found| found.running == NOT_RUNNING || !UNITS.contains(&&*found.component);
    let attempt = || async {
        let looked = look(host, release).await;
        let (found, installed) = looked.map_err(|failure| failure.to_string())?;
        match (found.iter()).any(|found| is_wrong(found, &installed) && may_change(found)) {
            true => Err(String::new()),
            false => Ok((found, installed)),
        }
    };
    match wait::until(LINGERING.min(ctx.timeout()), attempt).await {
        Ok(looked) => Ok(looked),
        Err(_) => look(host, release).await,
    }
}

/// For every command but `upgrade`. What is in place as the release has it must also be what runs.
/// A run that `installs` answers for the rest too, except for what only an upgrade may move.
///
/// `rolled_out` gives the image of kube-proxy or CoreDNS, if all its pods are meant to have that.
pub(crate) async fn compare(
    ctx: &HostContext,
    installs: bool,
    rolled_out: impl Fn(&str) -> Option<String> + Send + Sync,
) -> Result<(), Failure> {
    // A reboot needs no bundle, and without one there is no release.
    let Some(release) = ctx.release().ok().filter(|_| !ctx.state.between_versions) else {
        ctx.step.task(TASK, Outcome::Skipped);
        return Ok(());
    };
    let arch = variables::arch(&ctx.member)?;
    let is_due = |component: &str, installed: &Installed| {
        let is_unit = UNITS.contains(&component);
        let Some(image) = release.image(component, arch).filter(|_| !is_unit) else {
            let unit = match is_unit {
                true => component,
                false => release.runtime(),
            };
            return ctx.kept(unit).is_none()
                && (installs || installed.links_to(release, component, arch));
        };
        let in_place = match component {
            _ if ADDONS.contains(&component) => rolled_out(component),
            _ if installs => return true,
            "haproxy" => installed.balancer.clone(),
            _ => installed.images.get(component).cloned(),
        };
        in_place.as_ref() == Some(&image.name)
    };
    let is_wrong = |found: &Found, installed: &Installed| {
        !found.matches && is_due(&found.component, installed)
    };
    let settling = Box::pin(settled(ctx, &ctx.member, is_wrong));
    let (found, installed) = until_stopped(&ctx.step, settling).await?;
    match found.iter().find(|found| is_wrong(found, &installed)) {
        Some(wrong) => Err(wrong.failure()),
        None => {
            ctx.step.task(TASK, Outcome::Ok);
            Ok(())
        }
    }
}

/// The step of a host that runs only etcd. A node's is a part of `verify`.
pub(crate) async fn of_etcd_host(ctx: HostContext) -> Result<(), Failure> {
    match ctx.step.follows_change() {
        true => Box::pin(compare(&ctx, true, |_| None)).await,
        false => Ok(()),
    }
}
