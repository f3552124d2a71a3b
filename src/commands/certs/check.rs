//! `certs check`: every certificate on every host, and what its port serves. It needs only SSH.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::sync::Arc;

use futures::future::join_all;
use serde::Serialize;
use time::OffsetDateTime;

use crate::base::event::Failure;
use crate::base::table;
use crate::base::x509::{Details, pem};
use crate::cluster::pki::{self, Leaf, Part, Renewal, Trust, kubeconfig};
use crate::cluster::{health, preflight};
use crate::config::layout;
use crate::host::membership::MemberRecord;
use crate::host::survey::Survey;
use crate::steps::project::Project;
use crate::steps::project::identity::{Hosts, Identified};
use crate::steps::state::{self, ClusterState};
use crate::steps::{renewal_timer, unfinished};

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    pub name: String,
    /// Nothing is due, and nothing else is wrong.
    pub healthy: bool,
    pub certificates: Vec<Certificate>,
    /// The members that did not answer.
    pub unreachable: Vec<String>,
    /// The stage of a rotation that is under way.
    pub rotation: Option<&'static str>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Certificate {
    pub host: String,
    pub name: String,
    pub path: String,
    pub subject: String,
    pub issuer: String,
    pub names: BTreeSet<String>,
    pub serial: String,
    /// In RFC 3339's form.
    pub expires: String,
    pub expires_unix: i64,
    /// Why it must be issued again, if it must.
    pub due: Option<String>,
    pub port: Option<u16>,
    /// Absent where the port does not answer.
    pub served_serial: Option<String>,
}

impl Certificate {
    fn new(host: &str, name: &str, path: &str, details: Details, renewal: Renewal) -> Self {
        let end = details.not_after;
        let verb = if end < renewal.now {
            "expired"
        } else {
            "expires"
        };
        let rfc3339 = &time::format_description::well_known::Rfc3339;
        Self {
            host: host.to_owned(),
            name: name.to_owned(),
            path: path.to_owned(),
            subject: details.subject,
            issuer: details.issuer,
            names: details.names,
            serial: details.serial,
            expires: end.format(rfc3339).unwrap_or_default(),
            expires_unix: end.unix_timestamp(),
            due: (end - renewal.now <= renewal.before).then(|| format!("{verb} on {}", end.date())),
            port: None,
            served_serial: None,
        }
    }

    fn differs_from_served(&self) -> bool {
        (self.served_serial.as_ref()).is_some_and(|served| *served != self.serial)
    }

    fn state(&self) -> &'static str {
        if self.expires_unix < OffsetDateTime::now_utc().unix_timestamp() {
            "expired"
        } else if self.due.is_some() {
            "due"
        } else if self.differs_from_served() {
            "not served"
        } else {
            "ok"
        }
    }
}

/// The CAs, and any certificate that someone else has put among ours.
fn others(name: &str, survey: &Survey, ours: &[Leaf], renewal: Renewal) -> Vec<Certificate> {
    let mut listed = Vec::new();
    for (path, text) in survey.host_files.iter() {
        // A copy of a CA, and what a kubelet served before it was given another.
        let is_idle = path == layout::pki(pki::SIGNER_FILE) || path == layout::KUBELET_SERVER;
        if is_idle || ours.iter().any(|leaf| leaf.path() == path) {
            continue;
        }
        let embedded = path
            .ends_with(".conf")
            .then(|| kubeconfig::credentials(text));
        let embedded = embedded.flatten().map(|pair| pair.certificate);
        let file = path.rsplit('/').next().unwrap_or(path);
        let is_ca = |part: &Part| path == layout::pki(&format!("{}.crt", part.stem()));
        let title = match Part::CAS.into_iter().find(is_ca) {
            Some(part) => part.stem().replace('/', "-"),
            None => file.to_owned(),
        };
        for block in pem::certificates(embedded.as_deref().unwrap_or(text)) {
            let listing = |details| Certificate::new(name, &title, path, details, renewal);
            listed.extend(Details::read(&block).map(listing));
        }
    }
    listed
}

/// The host's part of the report.
pub(crate) async fn of_host(
    project: &Project,
    member: &MemberRecord,
    survey: &Identified,
    trust: Option<&Trust>,
) -> Report {
    let (cluster, name, mut report) = (&project.cluster, &member.name, Report::default());
    let (renewal, ours) = (
        Renewal::new(&cluster.certificates),
        Leaf::of(cluster, member),
    );
    let host = survey.host();
    report.certificates = others(name, survey, &ours, renewal);
    let is_self_signed = member.is_node() && !ours.contains(&Leaf::KubeletServer);
    if let Some(port) = Leaf::KubeletServer.port().filter(|_| is_self_signed) {
        match health::served(host, member.address, port).await {
            Ok(seen) => report.certificates.push(Certificate {
                port: Some(port),
                served_serial: Some(seen.serial.clone()),
                ..Certificate::new(name, "kubelet-own", "", seen, renewal)
            }),
            Err(why) => (report.warnings).push(format!("{name}: kubelet-own is not served: {why}")),
        }
    }
    let asks = ours
        .iter()
        .map(|leaf| async move { Some(health::served(host, member.address, leaf.port()?).await) });
    let served = join_all(Vec::from_iter(asks)).await;
    for (leaf, served) in ours.into_iter().zip(served) {
        let (path, found) = (leaf.path(), leaf.found(&survey.host_files));
        let Some(details) = found
            .as_ref()
            .and_then(|pair| Details::read(&pair.certificate))
        else {
            report.problems.push(format!(
                "{name}: {path} or its key is missing or unreadable"
            ));
            continue;
        };
        let renewal = renewal.for_leaf(leaf, found.as_ref());
        let mut cert = Certificate::new(name, leaf.name(), &path, details, renewal);
        if let Some(trust) = trust {
            let profile = leaf.profile(cluster, member);
            cert.due = renewal.reason(found.as_ref(), &profile, trust.ca(leaf.signer()));
        }
        cert.port = leaf.port();
        match served {
            Some(Ok(seen)) => cert.served_serial = Some(seen.serial),
            Some(Err(why)) => report
                .warnings
                .push(format!("{name}: {} is not served: {why}", cert.name)),
            None => {}
        }
        report.certificates.push(cert);
    }
    let mut problem = |why: String| report.problems.push(format!("{name}: {why}"));
    for cert in &report.certificates {
        if let Some(why) = &cert.due {
            problem(format!("{}: {why}", cert.name));
        }
        if cert.differs_from_served() {
            let (leaf, port) = (&cert.name, cert.port.unwrap_or_default());
            problem(format!("{leaf}: port {port} serves another certificate"));
        }
    }
    let skew = preflight::skew(survey).map(|(message, _)| message);
    let of_timer = renewal_timer::failure(&survey.host_files);
    skew.into_iter().chain(of_timer).for_each(problem);
    report
}

/// Says that a rotation is under way, if one is.
pub(crate) fn unfinished_rotation(trust: &Trust) -> Option<String> {
    let stage = trust.rotation.stage();
    (stage != pki::Stage::Done).then(|| {
        format!(
            "a rotation is at the stage {}; `provision certs rotate-ca` finishes it",
            stage.name()
        )
    })
}

pub(crate) async fn observe(project: &Arc<Project>) -> Result<Report, Failure> {
    let cluster = &project.cluster;
    let hosts = Hosts::survey(project, |_| true).await;
    let surveys = &hosts.surveys;
    let Some(membership) = state::newest_membership(project, surveys) else {
        unfinished::RESET.refuse(project, surveys)?;
        return Err((hosts.first_absence()).unwrap_or_else(|| state::no_cluster(project)));
    };
    let mut report = Report {
        name: cluster.name.clone(),
        ..Report::default()
    };
    // With the keys in disorder, dates are still worth telling.
    let state = ClusterState::recorded(project, surveys);
    report
        .problems
        .extend(unfinished::RESET.problem(project, surveys));
    let trust = state.as_ref().ok().map(|state| &state.trust);
    report
        .problems
        .extend(state.as_ref().err().map(Failure::to_string));
    report.warnings.extend(trust.and_then(unfinished_rotation));
    let stage = trust.map(|trust| trust.rotation.stage());
    report.rotation = stage
        .filter(|stage| *stage != pki::Stage::Done)
        .map(pki::Stage::name);

    let mut asks = Vec::new();
    for member in &membership.members {
        match surveys.get(&member.name) {
            Some(survey) => asks.push(of_host(project, member, survey, trust)),
            None => {
                let why = hosts.why_absent(&member.name).map(Failure::to_string);
                let why = why.unwrap_or_else(|| "a member, but not in the inventory".to_owned());
                report.problems.push(format!("{}: {why}", member.name));
                report.unreachable.push(member.name.clone());
            }
        }
    }
    for part in join_all(asks).await {
        report.certificates.extend(part.certificates);
        report.problems.extend(part.problems);
        report.warnings.extend(part.warnings);
    }
    report.healthy = report.problems.is_empty();
    Ok(report)
}

impl Report {
    /// In Prometheus's text format.
    pub(crate) fn metrics(&self) -> String {
        let quoted = |text: &str| {
            let escaped = text.replace('\\', r"\\").replace('"', "\\\"");
            format!("\"{}\"", escaped.replace('\n', r"\n"))
        };
        let cluster = format!("cluster={}", quoted(&self.name));
        let each = |value: fn(&Certificate) -> i64| {
            Vec::from_iter(self.certificates.iter().map(|cert| {
                let [host, name, path, serial] =
                    [&cert.host, &cert.name, &cert.path, &cert.serial].map(|text| quoted(text));
                let labels =
                    format!("{cluster},host={host},name={name},path={path},serial={serial}");
                (labels, value(cert))
            }))
        };
        let mut text = String::new();
        for (name, help, samples) in [
            (
                "certificate_expiry_timestamp_seconds",
                "When it expires.",
                each(|cert| cert.expires_unix),
            ),
            (
                "certificate_due",
                "Whether it must be issued again.",
                each(|cert| cert.due.is_some().into()),
            ),
            (
                "certificate_not_served",
                "Whether its port serves another.",
                each(|cert| cert.differs_from_served().into()),
            ),
            (
                "certificates_healthy",
                "Whether every member answered and nothing is wrong.",
                vec![(cluster.clone(), self.healthy.into())],
            ),
        ] {
            let _ = writeln!(
                text,
                "# HELP provision_{name} {help}\n# TYPE provision_{name} gauge"
            );
            for (labels, value) in samples {
                let _ = writeln!(text, "provision_{name}{{{labels}}} {value}");
            }
        }
        text
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["HOST", "CERTIFICATE", "STATE", "EXPIRES", "ISSUER", "NAMES"];
        let row = |cert: &Certificate| {
            let names = Vec::from_iter(cert.names.iter().map(String::as_str)).join(" ");
            [
                cert.host.clone(),
                cert.name.clone(),
                cert.state().to_owned(),
                cert.expires.clone(),
                cert.issuer.clone(),
                if names.is_empty() {
                    cert.subject.clone()
                } else {
                    names
                },
            ]
        };
        let rows = self.certificates.iter().map(row);
        f.write_str(&table::render(
            [header.map(str::to_owned)].into_iter().chain(rows),
        ))?;
        table::write_notes(f, "Problems", &self.problems)?;
        table::write_notes(f, "Warnings", &self.warnings)
    }
}
