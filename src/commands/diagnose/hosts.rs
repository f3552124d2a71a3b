//! The look at one host.

use std::collections::BTreeSet;

use tokio::time::timeout;

use super::components::{Suspect, manifest};
use super::finding::{Check, Finding, Notes};
use super::system::System;
use super::{Context, HOST_LIMIT, archive};
use crate::base::event::Failure;
use crate::cluster::health::Component;
use crate::cluster::network::{self, obstacle::Obstacle};
use crate::cluster::preflight;
use crate::commands::certs;
use crate::config::Machine;
use crate::config::kubelet_overrides::users_kubelet;
use crate::ssh;
use crate::steps::project::identity::Identified;
use crate::steps::{those, unfinished};

/// The reasons of `certs check` with which a certificate does not work now.
const INVALID: [&str; 6] = [
    "expired on",
    "missing",
    "unreadable",
    "does not match",
    "signed by another CA",
    "not valid until",
];

pub(super) struct Look {
    pub name: String,
    pub notes: Notes,
    /// Its open TCP ports.
    pub listening: BTreeSet<u16>,
}

fn of_survey(ctx: Context<'_>, machine: &Machine, host: &Identified) -> Vec<Finding> {
    let mut found = Vec::new();
    if let Some((message, help)) = preflight::skew(host) {
        found.push(Finding::new(Check::Clock, message, help));
    }
    if let Some(mark) = &host.installed.mark {
        let message = format!(
            "the upgrade of its {} to {} has not finished",
            mark.part, mark.to
        );
        let help = "run `provision upgrade` again, or `provision upgrade --rollback`";
        found.push(Finding::new(Check::Unfinished, message, help));
    }
    if machine.is_node() && !host.joined() {
        let message = "its kubelet has not joined the cluster, or has lost its credentials";
        found.push(Finding::new(
            Check::Unfinished,
            message,
            "run `provision apply`",
        ));
    }
    let pods = &host.facts.pod_network;
    let obstacles = Obstacle::find(pods, &ctx.project.cluster.network);
    for problem in network::verified::problems(pods, &obstacles) {
        let cause = obstacles
            .iter()
            .find(|it| problem.starts_with(&it.to_string()));
        found.push(match cause {
            Some(cause) => Finding::new(Check::Network, cause.to_string(), cause.cure()),
            None => Finding::of_sentence(Check::Network, &problem),
        });
    }
    found
}

/// From a problem of `certs check`, less its host.
fn of_certificate(problem: &str) -> Finding {
    let name = problem.split(':').next().unwrap_or_default();
    let help = match name == "ca" || name.ends_with("-ca") {
        true => "run `provision certs rotate-ca`",
        false => "run `provision certs renew`",
    };
    let is_invalid = INVALID.iter().any(|words| problem.contains(words));
    Finding::new(Check::Certificate, format!("certificates: {problem}"), help).fails_if(is_invalid)
}

async fn certificates(ctx: Context<'_>, name: &str, host: &Identified) -> Option<Vec<Finding>> {
    let member = ctx.membership?.members.iter().find(|it| it.name == name)?;
    let trust = ctx.state.map(|state| &state.trust);
    let report = certs::check::of_host(ctx.project, member, host, trust).await;
    let (prefix, skew) = (format!("{name}: "), preflight::skew(host));
    let problems = (report.problems.iter()).map(|text| text.strip_prefix(&prefix).unwrap_or(text));
    let problems =
        problems.filter(|text| skew.as_ref().is_none_or(|(told, _)| told.as_str() != *text));
    Some(problems.map(of_certificate).collect())
}

/// One round trip beside the health checks, and one more if a log or the archive is needed.
async fn examine(
    ctx: Context<'_>,
    machine: &Machine,
    host: &Identified,
    look: &mut Look,
) -> Result<(), Failure> {
    let (cluster, name) = (&ctx.project.cluster, machine.name.as_str());
    let runtime = host.runtime_layout(cluster.runtime);
    let member = (ctx.state).and_then(|state| Some((state, state.present.get(name)?)));
    let components = match member {
        Some((_, member)) => member.components(cluster),
        None => Vec::from_iter(those([
            (machine.etcd, Component::Etcd),
            (machine.is_node(), Component::of_runtime(runtime)),
            (machine.is_node(), Component::Kubelet),
        ])),
    };
    let health = async {
        match member {
            Some((state, member)) => state.health(member).states(&components).await,
            None => Vec::new(),
        }
    };
    let (root, probe) = (ssh::User::Root, [System::probe(&components, runtime)]);
    let (outputs, health, certificates) = tokio::join!(
        host.host().probe(&root, &probe),
        Box::pin(health),
        Box::pin(certificates(ctx, name, host))
    );
    let notes = &mut look.notes;
    match certificates {
        Some(found) => notes.findings.extend(found),
        None => (notes.unchecked).push(format!("{name}: its certificates: no membership lists it")),
    }
    let system = System::parse(&outputs?.first().map(ssh::Output::text).unwrap_or_default());
    notes
        .findings
        .extend(system.findings(&users_kubelet(cluster, name)));
    if !system.is_locked() {
        for left in unfinished::of_maintenance(&host.facts) {
            let finding = Finding::new(Check::Unfinished, left.what, left.help);
            notes
                .findings
                .push(finding.warning().showing(&left.evidence));
        }
    }
    for gap in system.gaps() {
        notes
            .unchecked
            .push(format!("{name}: {gap}: the host's answer cannot be read"));
    }
    look.listening.clone_from(&system.listening);

    let mut health = health.into_iter();
    let suspects = components.iter().map(|component| Suspect {
        component: *component,
        health: health.next(),
        lacks_manifest: !component.is_unit() && !host.facts.has(&manifest(*component)),
    });
    let suspects = Vec::from_iter(suspects.filter(|it| it.is_amiss(&system)));
    for port in suspects.iter().flat_map(|it| it.unsteady_ports(&system)) {
        look.listening.remove(port);
    }
    let wanted = match ctx.gathers {
        true => archive::of_host(&components, runtime),
        false => Vec::new(),
    };
    let mut scripts = Vec::from_iter(suspects.iter().map(Suspect::log));
    scripts.extend(wanted.iter().map(|(_, script)| script.clone()));
    let outputs = host.host().probe(&root, &scripts).await?;
    let mut texts = outputs.iter().map(ssh::Output::text);
    for suspect in &suspects {
        let log = texts.next().unwrap_or_default();
        notes.findings.push(suspect.finding(&system, &log));
    }
    for ((file, _), text) in wanted.iter().zip(texts) {
        let content = archive::content(file, text);
        notes.files.push((format!("hosts/{name}/{file}"), content));
    }
    Ok(())
}

pub(super) async fn look(ctx: Context<'_>, machine: &Machine) -> Look {
    let name = machine.name.as_str();
    let mut look = Look {
        name: name.to_owned(),
        notes: Notes::default(),
        listening: BTreeSet::new(),
    };
    if ctx.membership.is_some_and(|it| it.removed.contains(name)) {
        return look;
    }
    let failure = match ctx.hosts.surveys.get(name) {
        None => ctx.hosts.why_absent(name).cloned(),
        Some(host) if host.identity.is_none() => {
            let was_member =
                (ctx.membership).is_some_and(|it| it.members.iter().any(|it| it.name == name));
            let help = match was_member {
                true => format!(
                    "run `provision apply`, or `provision node replace {name}` if it was wiped"
                ),
                false => "run `provision apply`".to_owned(),
            };
            let blank = Finding::new(Check::Unfinished, "it is not installed", help);
            look.notes.findings.push(blank);
            look.notes.findings.extend(
                preflight::skew(host)
                    .map(|(message, help)| Finding::new(Check::Clock, message, help)),
            );
            None
        }
        Some(host) => {
            look.notes.findings = of_survey(ctx, machine, host);
            let examined =
                timeout(HOST_LIMIT, Box::pin(examine(ctx, machine, host, &mut look))).await;
            let hung = |_| Err(Failure::new("it logs in, but does not finish a command"));
            examined.unwrap_or_else(hung).err()
        }
    };
    if let Some(failure) = failure {
        let mut finding = Finding::of(Check::Host, &failure);
        if finding.help.is_empty() {
            finding.help =
                "check the host's power, network, load and disks at its console".to_owned();
        }
        look.notes.findings.push(finding);
        let what = "its disks, memory, units and logs";
        look.notes
            .unchecked
            .push(format!("{name}: {what}: see its error above"));
    }
    for finding in &mut look.notes.findings {
        finding.hosts.insert(name.to_owned());
    }
    look
}

#[cfg(test)]
mod tests {
    use super::super::finding::Severity::{Error, Warning};
    use super::*;

    #[test]
    fn a_certificate_that_still_works_is_a_warning() {
        for (problem, severity, command) in [
            ("apiserver: expired on 2020-01-01", Error, "certs renew"),
            ("apiserver: expires on 2099-01-01", Warning, "certs renew"),
            (
                "/a.crt or its key is missing or unreadable",
                Error,
                "certs renew",
            ),
            ("etcd-ca: expires on 2099-01-01", Warning, "certs rotate-ca"),
        ] {
            let found = of_certificate(problem);
            assert_eq!(found.severity, severity, "{problem}");
            assert!(found.help.contains(command), "{problem}");
        }
    }
}
