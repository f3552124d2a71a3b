//! Why a unit or a static pod does not work.

use super::finding::{Check, Finding};
use super::log;
use super::system::System;
use crate::base::shell::Script;
use crate::cluster::health::{Component, Fault};
use crate::config::layout;
use crate::sh;

/// This many restarts in a few minutes are no accident.
const CRASH_LOOP: u64 = 3;

/// Words of a log line, and what mends that.
const CURES: [(&str, &str); 5] = [
    (
        "no space left on device",
        "make room on that disk; `df -h` shows which",
    ),
    (
        "address already in use",
        "stop what holds the port; `ss -ltnp` names it",
    ),
    (
        "certificate has expired",
        "check the clock, then run `provision certs renew`",
    ),
    (
        "tocommit(",
        "its data is damaged: run `provision node replace` for this host",
    ),
    (
        "running with swap on",
        "run `swapoff -a`, then `provision apply`",
    ),
];

/// A component, with what its health check said. None was made where `health` is absent.
pub(crate) struct Suspect {
    pub component: Component,
    pub health: Option<Result<(), Fault>>,
    pub lacks_manifest: bool,
}

pub(crate) fn manifest(pod: Component) -> String {
    format!("{}/{pod}.yaml", layout::MANIFESTS)
}

/// Of a unit's `DropInPaths`, those that `provision` has not written.
fn others_drop_ins(paths: &str) -> String {
    const OURS: [&str; 5] = [
        "/00-provision-data.conf",
        "/00-provision-shim.conf",
        "/provision-move.conf",
        "/provision-proxy.conf",
        "/~provision.conf",
    ];
    let is_others = |path: &&str| {
        !OURS
            .iter()
            .any(|ours| path.trim_matches('"').ends_with(ours))
    };
    Vec::from_iter(paths.split_whitespace().filter(is_others)).join(" ")
}

impl Suspect {
    fn fault(&self) -> Option<&Fault> {
        self.health.as_ref()?.as_ref().err()
    }

    fn is_down(&self, system: &System) -> bool {
        !matches!(
            system.property(self.component, "ActiveState"),
            "active" | ""
        )
    }

    /// Whether [`Self::finding`] has something to say. An alarm is told once, for all of etcd.
    pub(crate) fn is_amiss(&self, system: &System) -> bool {
        self.fault()
            .is_some_and(|fault| !matches!(fault, Fault::Alarm(_)))
            || self.lacks_manifest
            || self.is_down(system)
            || system.crashes(self.component) >= CRASH_LOOP
    }

    /// The ports that it opens and closes again as it crashes, where a refusal is no firewall's.
    pub(crate) fn unsteady_ports(&self, system: &System) -> &'static [u16] {
        let has_stopped = matches!(self.fault(), Some(Fault::Stopped(_)));
        match self.component {
            _ if !has_stopped && system.crashes(self.component) == 0 => &[],
            Component::Etcd => &[layout::ETCD_CLIENT_PORT, layout::ETCD_PEER_PORT],
            Component::Kubelet => &[layout::KUBELET_PORT],
            Component::ApiServer => &[layout::API_PORT],
            _ => &[],
        }
    }

    /// Prints its log. Only the kubelet's tells of a manifest that cannot be read.
    pub(crate) fn log(&self) -> Script {
        match self.component.is_unit() {
            true => self.component.log(),
            false => sh!(
                "{}\njournalctl --no-pager --quiet --output cat --since=-1min --unit kubelet | grep -F {} | tail -n 1 | sed 's/^/Error: /'",
                self.component.log(),
                manifest(self.component)
            ),
        }
    }

    fn of_unit(&self, system: &System, log: &str) -> Finding {
        let unit = self.component;
        let property = |name: &str| system.property(unit, name);
        let found =
            |what: &str, help: String| Finding::new(Check::Unit, format!("{unit} {what}"), help);
        let drop_ins = match others_drop_ins(property("DropInPaths")).as_str() {
            "" => String::new(),
            paths => format!("; it leaves others' drop-ins, so check {paths}"),
        };
        let restore = format!("`provision apply` puts back its binary and settings{drop_ins}");
        let has_crashed =
            property("SubState").starts_with("auto-restart") || system.crashes(unit) >= CRASH_LOOP;
        if property("LoadState") == "masked" {
            found(
                "is masked",
                format!("run `systemctl unmask {unit}`, then `provision apply`"),
            )
        } else if property("LoadState") == "not-found" {
            found("is not installed", "run `provision apply`".to_owned())
        } else if matches!(property("ActiveState"), "inactive" | "failed") {
            found("is stopped", format!("run `systemctl start {unit}`")).showing(log.lines().last())
        } else if has_crashed {
            let works = self.fault().is_none() && !self.is_down(system);
            let what = if works {
                "has crashed several times in five minutes"
            } else {
                "keeps crashing"
            };
            found(what, restore)
                .showing(log::last_crash(log))
                .fails_if(!works)
        } else {
            let why = self
                .fault()
                .map_or(property("SubState").to_owned(), Fault::to_string);
            let help = format!("mend any cause above; then see `journalctl -u {unit}`");
            let mut finding =
                found(&format!("is not healthy: {why}"), help).showing(log::gravest(log));
            // A member that runs suffers from those that do not.
            if unit == Component::Etcd {
                finding.check = Check::Etcd;
            }
            finding
        }
    }

    fn of_pod(&self, system: &System, log: &str) -> Finding {
        let (pod, path) = (self.component, manifest(self.component));
        if self.lacks_manifest {
            let message = format!("{pod} has no manifest: {path} is missing");
            return Finding::new(Check::StaticPod, message, "run `provision apply`");
        }
        let what = match (self.fault(), system.restarts(pod)) {
            (Some(Fault::Stopped(_)) | None, 0) => "is not running".to_owned(),
            (Some(Fault::Stopped(_)) | None, count) => format!("has crashed (restarts: {count})"),
            (Some(fault), _) => format!("is not healthy: {fault}"),
        };
        let help = format!(
            "mend any cause above; then correct its settings in cluster.yaml if need be, and run `provision apply`, which puts back {path}"
        );
        Finding::new(Check::StaticPod, format!("{pod} {what}"), help).showing(log::gravest(log))
    }

    pub(crate) fn finding(&self, system: &System, log: &str) -> Finding {
        let mut finding = match self.component.is_unit() {
            true => self.of_unit(system, log),
            false => self.of_pod(system, log),
        };
        let shown = finding.evidence.join("\n");
        if let Some((_, cure)) = CURES.iter().find(|(words, _)| shown.contains(words)) {
            finding.help = (*cure).to_owned();
        }
        finding.component = Some(self.component);
        finding
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_drop_ins_are_not_blamed() {
        for (paths, expected) in [
            ("", ""),
            ("/a.d/00-provision-shim.conf /a.d/~provision.conf", ""),
            ("/a.d/mine.conf /a.d/provision-proxy.conf", "/a.d/mine.conf"),
            ("/a.d/my-provision.conf", "/a.d/my-provision.conf"),
        ] {
            assert_eq!(others_drop_ins(paths), expected);
        }
    }

    #[test]
    fn a_stop_is_told_from_a_crash_and_from_a_sick_process() {
        use Component::{Etcd, Kubelet, Scheduler};
        let stopped = || Some(Err(Fault::Stopped("refused".into())));
        let sick = || Some(Err(Fault::Unhealthy("no leader".into())));
        let lately =
            "unit etcd ActiveState=active\nunit etcd NRestarts=9\nunit etcd RecentRestarts=";
        let (now, long_ago) = (format!("{lately}4"), format!("{lately}0"));
        #[rustfmt::skip]
        let table = [
            (Kubelet, "unit kubelet ActiveState=active", Some(Ok(())), None),
            (Kubelet, "unit kubelet ActiveState=inactive", None, Some("kubelet is stopped")),
            (Kubelet, "unit kubelet SubState=auto-restart", stopped(), Some("kubelet keeps crashing")),
            (Kubelet, "unit kubelet LoadState=masked", stopped(), Some("kubelet is masked")),
            (Etcd, "unit etcd ActiveState=active", sick(), Some("etcd is not healthy: no leader")),
            (Etcd, now.as_str(), Some(Ok(())), Some("etcd has crashed several times in five minutes")),
            (Etcd, long_ago.as_str(), Some(Ok(())), None),
            (Scheduler, "attempt kube-scheduler 4", Some(Ok(())), None),
            (Scheduler, "attempt kube-scheduler 4", stopped(), Some("kube-scheduler has crashed (restarts: 4)")),
            (Scheduler, "", stopped(), Some("kube-scheduler is not running")),
        ];
        for (component, output, health, expected) in table {
            let system = System::parse(output);
            let suspect = Suspect {
                component,
                health,
                lacks_manifest: false,
            };
            let found = (suspect.is_amiss(&system)).then(|| suspect.finding(&system, "").message);
            assert_eq!(found.as_deref(), expected, "{output}");
        }
    }
}
