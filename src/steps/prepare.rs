//! The operating system, made fit for the cluster.

use serde_json::json;

use super::context::HostContext;
use crate::addons::catalogue::Multus;
use crate::ansible::role;
use crate::base::event::{Change, Failure};
use crate::base::shell::Script;
use crate::config::{Runtime, layout};
use crate::host::files::DesiredFile;
use crate::host::survey::Selinux;
use crate::host::system::packages::{self, Family};
use crate::host::system::{ntp, proxy};
use crate::sh;

const BINARIES: &str = "/opt/provision/bin";

pub(crate) async fn system(ctx: HostContext) -> Result<(), Failure> {
    ctx.unless_plan(super::access::after_roles(&ctx)).await?;
    match ctx.member.survey.joined() {
        true => Box::pin(try_packages(&ctx)).await?,
        false => Box::pin(install_packages(&ctx)).await?,
    }
    Box::pin(clock(&ctx)).await?;
    if ctx.member.record.is_node() {
        ctx.run_role("host", json!({})).await?;
        if ctx.member.survey.facts.setup.apparmor && ctx.cluster().runtime == Runtime::Containerd {
            ctx.run_role("apparmor", json!({})).await?;
        }
        let has_cache = ctx.cluster().network.dns_cache.is_some();
        if has_cache && !ctx.member.survey.facts.has(layout::DNS_CACHE_RECORD) {
            let record = [DesiredFile::public(layout::DNS_CACHE_RECORD, "")];
            ctx.hold_files("record the DNS cache", &record).await?;
        }
        let has_multus = ctx.cluster().options::<Multus>().is_some();
        if has_multus && !ctx.member.survey.facts.has(layout::MULTUS_RECORD) {
            let record = [DesiredFile::public(layout::MULTUS_RECORD, "")];
            ctx.hold_files("record Multus", &record).await?;
        }
    }
    Box::pin(selinux(&ctx)).await
}

async fn clock(ctx: &HostContext) -> Result<(), Failure> {
    let (system, survey) = (&ctx.cluster().system, &ctx.member.survey);
    if system.ntp && survey.facts.container {
        let text = "a container has its machine's clock, so `system.ntp` does nothing here";
        ctx.step.warn(text);
    }
    let Some(variables) = ntp::variables(system, &survey.facts) else {
        return Ok(());
    };
    // A member goes on without a package that it could not get.
    let may_lack_service = survey.joined() && survey.facts.setup.time_services.is_empty();
    match ctx.run_role("ntp", variables).await {
        Err(failure) if may_lack_service && !failure.stopped => {
            let text = format!("the clock is not kept in sync: {}", failure.message);
            ctx.step.warn(text);
            Ok(())
        }
        other => other,
    }
}

/// What the runtime's `unit` needs of the system, once its binaries are on the host.
pub(crate) async fn for_runtime(ctx: &HostContext, unit: &str) -> Result<(), Failure> {
    if has_selinux(ctx) {
        relabel(ctx, "label the binaries", &["-R", BINARIES], &[]).await?;
    }
    super::access::proxy_for_runtime(ctx, unit).await
}

/// A missing mirror must keep neither a working node nor a restore from the steps that follow.
pub(crate) async fn try_packages(ctx: &HostContext) -> Result<(), Failure> {
    match install_packages(ctx).await {
        Err(failure) if !failure.stopped => {
            let text = format!("going on without the packages: {}", failure.message);
            ctx.step.warn(text);
            Ok(())
        }
        other => other,
    }
}

async fn install_packages(ctx: &HostContext) -> Result<(), Failure> {
    let (cluster, facts) = (ctx.cluster(), &ctx.member.survey.facts);
    let names = packages::missing(cluster, &ctx.member.machine, facts);
    if names.is_empty() {
        return Ok(());
    }
    let help = match names.iter().any(|name| name.contains("-modules-extra-")) {
        true => {
            "if the repositories have moved past the running kernel, update the host and reboot it"
        }
        false => {
            "give the host a package mirror, or a way to one under `proxy`; or install them yourself"
        }
    };
    let is_dnf = packages::family(facts) == Some(Family::RedHat);
    let environment = proxy::environment(cluster, &ctx.state.membership, &ctx.member.record.name);
    let run = role::Run {
        exports: proxy::exports(&environment),
        ..ctx.role_run(json!({"packages": {"names": names, "is_dnf": is_dnf}}))?
    };
    let ran = ctx.run.project.role("packages")?.run(&run).await;
    ran.map(drop).map_err(|mut failure| {
        failure.help.get_or_insert_with(|| help.to_owned());
        failure
    })
}

fn has_selinux(ctx: &HostContext) -> bool {
    let facts = &ctx.member.survey.facts;
    !facts.container && facts.setup.selinux != Selinux::Off
}

async fn selinux(ctx: &HostContext) -> Result<(), Failure> {
    if !has_selinux(ctx) {
        return Ok(());
    }
    let facts = &ctx.member.survey.facts;
    let mut folders = vec![BINARIES];
    if ctx.member.record.is_node() {
        let variables = json!({"selinux": {
            // `install_packages` has seen to it on this family.
            "has_policy": facts.setup.container_policy || packages::family(facts) == Some(Family::RedHat),
            "relaxes": ctx.cluster().system.relaxes_selinux,
            "enforces": facts.setup.selinux == Selinux::Enforcing,
        }});
        ctx.run_role("selinux", variables).await?;
        folders.extend([layout::KUBERNETES, layout::MANIFESTS, "/var/lib/kubelet"]);
    }
    // Only the folders, whose new files take after them. Pods' files have labels of their own.
    let paths = [
        &folders[..],
        &["/var/lib/containerd", "/var/lib/containers"],
    ]
    .concat();
    relabel(ctx, "label the folders", &paths, &folders).await
}

/// Runs `restorecon` where it would change something, after making `folders`.
async fn relabel(
    ctx: &HostContext,
    task: &str,
    arguments: &[&str],
    folders: &[&str],
) -> Result<(), Failure> {
    let (arguments, folders) = (Script::words(arguments), Script::words(folders));
    let look = sh!(
        r#"for folder in {}; do [ -d "$folder" ] || echo "create $folder"; done
restorecon -inv {}"#,
        folders,
        arguments
    );
    let differences = ctx.shell(task, look).await?;
    let mend = sh!(
        r#"for folder in {}; do mkdir -p "$folder" || exit; done
restorecon -i {}"#,
        folders,
        arguments
    );
    let differences = differences.lines();
    let changes = differences.filter(|line| !line.contains("not reset as customized"));
    let changes = changes.map(Change::new).collect();
    ctx.change_by(task, changes, mend).await
}
