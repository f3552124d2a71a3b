//! The operating system, made fit for the cluster.

use serde_json::json;

use super::context::Site;
use crate::ansible::role;
use crate::base::event::{Change, Failure};
use crate::base::shell::Script;
use crate::config::layout;
use crate::host::files::Wanted;
use crate::host::survey::Selinux;
use crate::host::system::packages::{self, Family};
use crate::host::system::proxy;
use crate::sh;

const PROGRAMS: &str = "/opt/provision/bin";

pub async fn system(site: Site) -> Result<(), Failure> {
    Box::pin(super::access::after_roles(&site)).await?;
    match site.here.survey.joined() {
        true => Box::pin(try_packages(&site)).await?,
        false => Box::pin(install_packages(&site)).await?,
    }
    if site.here.member.is_node() {
        site.run_role("host", json!({})).await?;
        let has_cache = site.cluster().network.dns_cache.is_some();
        if has_cache && !site.here.survey.facts.has(layout::DNS_CACHE_RECORD) {
            let record = [Wanted::public(layout::DNS_CACHE_RECORD, "")];
            site.hold_files("record the DNS cache", &record).await?;
        }
    }
    Box::pin(selinux(&site)).await
}

/// What the runtime's `unit` needs of the system, once its programs are on the host.
pub async fn for_runtime(site: &Site, unit: &str) -> Result<(), Failure> {
    if has_selinux(site) {
        relabel(site, "label the programs", &["-R", PROGRAMS], &[]).await?;
    }
    super::access::proxy_for_runtime(site, unit).await
}

/// A missing mirror must keep neither a working node nor a restore from the steps that follow.
pub async fn try_packages(site: &Site) -> Result<(), Failure> {
    match install_packages(site).await {
        Err(failure) if !failure.stopped => {
            let text = format!("going on without the packages: {}", failure.message);
            site.step.warn(text);
            Ok(())
        }
        other => other,
    }
}

async fn install_packages(site: &Site) -> Result<(), Failure> {
    let (cluster, facts) = (site.cluster(), &site.here.survey.facts);
    let names = packages::missing(cluster, &site.here.machine, facts);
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
    let environment = proxy::environment(cluster, &site.view.roster, &site.here.member.name);
    let run = role::Run {
        exports: proxy::exports(&environment),
        ..site.role_run(json!({"packages": {"names": names, "is_dnf": is_dnf}}))?
    };
    let ran = site.run.project.role("packages")?.run(&run).await;
    ran.map(drop).map_err(|mut failure| {
        failure.help.get_or_insert_with(|| help.to_owned());
        failure
    })
}

fn has_selinux(site: &Site) -> bool {
    let facts = &site.here.survey.facts;
    !facts.container && facts.setup.selinux != Selinux::Off
}

async fn selinux(site: &Site) -> Result<(), Failure> {
    if !has_selinux(site) {
        return Ok(());
    }
    let facts = &site.here.survey.facts;
    let mut folders = vec![PROGRAMS];
    if site.here.member.is_node() {
        let variables = json!({"selinux": {
            // `install_packages` has seen to it on this family.
            "has_policy": facts.setup.container_policy || packages::family(facts) == Some(Family::RedHat),
            "relaxes": site.cluster().system.relaxes_selinux,
            "enforces": facts.setup.selinux == Selinux::Enforcing,
        }});
        site.run_role("selinux", variables).await?;
        folders.extend([layout::KUBERNETES, layout::MANIFESTS, "/var/lib/kubelet"]);
    }
    // Only the folders, whose new files take after them. Pods' files have labels of their own.
    let paths = [
        &folders[..],
        &["/var/lib/containerd", "/var/lib/containers"],
    ]
    .concat();
    relabel(site, "label the folders", &paths, &folders).await
}

/// Runs `restorecon` where it would change something, after making `folders`.
async fn relabel(
    site: &Site,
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
    let differences = site.shell(task, look).await?;
    let mend = sh!(
        r#"for folder in {}; do mkdir -p "$folder" || exit; done
restorecon -i {}"#,
        folders,
        arguments
    );
    let differences = differences.lines();
    let changes = differences.filter(|line| !line.contains("not reset as customized"));
    let changes = changes.map(Change::new).collect();
    let make = async { site.shell(task, mend).await.map(drop) };
    site.change(task, changes, make).await
}
