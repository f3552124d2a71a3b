//! `etcd status`, and etcd's part of `status`. It needs only the etcd hosts.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use serde::Serialize;

use crate::base::event::Failure;
use crate::base::table::{self, mebibytes, write_notes};
use crate::cluster::etcd::saved::{BACKUP_JOB, History};
use crate::cluster::etcd::state::{self, State};
use crate::steps::etcd_members::{Members, survey_control_planes_and_etcd};
use crate::steps::project::Project;
use crate::steps::project::identity::Surveys;
use crate::steps::unfinished;

#[derive(Debug, Default, Serialize)]
pub(crate) struct EtcdStatus {
    pub healthy: bool,
    pub quorum: bool,
    /// The leader's host.
    pub leader: Option<String>,
    pub cluster_id: Option<String>,
    pub members: Vec<MemberStatus>,
    pub last_backup: Option<LastBackup>,
    pub last_off_host_backup: Option<OffHostBackup>,
    pub problems: Vec<String>,
    /// What needs attention, though etcd works.
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct MemberStatus {
    pub host: String,
    pub healthy: bool,
    pub state: &'static str,
    pub role: Option<&'static str>,
    /// In hexadecimal, as `etcdctl` takes it.
    pub id: Option<String>,
    pub version: Option<String>,
    pub revision: Option<u64>,
    pub size_bytes: Option<u64>,
    pub in_use_bytes: Option<u64>,
    pub alarms: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct LastBackup {
    pub time: String,
    /// `scheduled`, or `manual` for one by `etcd backup`.
    pub kind: &'static str,
    /// Where a scheduled one lies.
    pub host: Option<String>,
    pub path: Option<String>,
}

/// One that outlasts the loss of every host.
#[derive(Debug, Serialize)]
pub(crate) struct OffHostBackup {
    pub time: String,
    pub age_seconds: u64,
    /// In S3. Without it, on an operator's machine.
    pub url: Option<String>,
}

fn describe(host: &str, reachable: bool, state: Option<&State>) -> MemberStatus {
    let host = host.to_owned();
    let Some(state) = state else {
        return MemberStatus {
            host,
            state: if reachable { "Down" } else { "Unreachable" },
            ..MemberStatus::default()
        };
    };
    let (role, condition) = match (state.learner, state.has_quorum(), state.alarms.is_empty()) {
        (true, ..) => ("learner", "Learning"),
        (_, false, _) => ("follower", "NoQuorum"),
        (.., false) => ("follower", "Alarm"),
        _ => ("follower", "Healthy"),
    };
    MemberStatus {
        host,
        healthy: condition == "Healthy",
        state: condition,
        role: Some(if state.leads() { "leader" } else { role }),
        id: Some(format!("{:x}", state.id)),
        version: Some(state.version.clone()),
        revision: Some(state.revision),
        size_bytes: Some(state.size),
        in_use_bytes: Some(state.in_use),
        alarms: state.alarms.clone(),
    }
}

impl EtcdStatus {
    fn note_members(&mut self, members: &Members, states: &[Result<State, String>]) {
        let mut answers = Vec::new();
        for ((name, host), state) in members.hosts.iter().zip(states) {
            self.members
                .push(describe(name, host.is_ok(), state.as_ref().ok()));
            match state {
                Ok(state) => answers.push((name.as_str(), state)),
                Err(why) => self.problems.push(format!("{name}: {why}")),
            }
        }
        let working = || answers.iter().filter(|(_, state)| state.has_quorum());
        self.quorum = working().next().is_some();
        self.leader = working()
            .find(|(_, state)| state.leads())
            .map(|(name, _)| (*name).to_owned());
        self.cluster_id = working()
            .chain(&answers)
            .next()
            .map(|(_, state)| format!("{:x}", state.cluster_id));
        if !self.quorum {
            self.problems.push("etcd has no quorum: bring back a majority of its members, or use `provision etcd restore`".to_owned());
        } else if answers.len() == states.len() {
            self.problems.extend(state::one_cluster(&answers).err());
        }
        // Every member lists the alarms of all.
        for alarm in working().take(1).flat_map(|(_, state)| &state.alarms) {
            self.problems.push(match alarm.as_str() {
                state::NO_SPACE => {
                    "etcd is full and takes no writes; `provision etcd defrag` frees space"
                        .to_owned()
                }
                other => format!("etcd has the alarm {other}"),
            });
        }
    }

    fn note_backups(&mut self, histories: Vec<(&str, History)>, scheduled: bool) {
        let (mut found, mut away) = (Vec::new(), Vec::new());
        for (name, history) in histories {
            if history.job_failed && scheduled {
                self.warnings.push(format!("{name}: the last scheduled backup failed; see `journalctl -u {BACKUP_JOB}` there"));
            }
            found.extend(
                history
                    .scheduled
                    .map(|(time, path)| (time, Some((name.to_owned(), path)))),
            );
            found.extend(history.by_command.map(|time: SystemTime| (time, None)));
            away.extend(history.by_command.map(|time| (time, None)));
            away.extend(history.uploaded.map(|(time, url)| (time, Some(url))));
        }
        self.last_off_host_backup = away.into_iter().max().map(|(time, url)| OffHostBackup {
            time: humantime::format_rfc3339_seconds(time).to_string(),
            age_seconds: time.elapsed().unwrap_or_default().as_secs(),
            url,
        });
        self.last_backup = found.into_iter().max().map(|(time, place)| {
            let (host, path) = place.unzip();
            LastBackup {
                time: humantime::format_rfc3339_seconds(time).to_string(),
                kind: if host.is_some() {
                    "scheduled"
                } else {
                    "manual"
                },
                host,
                path,
            }
        });
    }

    pub(crate) async fn of(project: &Project, members: &Members, surveys: &Surveys) -> Self {
        let settings = &project.cluster.etcd.backup;
        let takers = surveys.iter().filter(|(_, host)| host.membership.is_some());
        let histories = Vec::from_iter(takers.map(|(name, host)| async move {
            Some((
                name.as_str(),
                History::ask(host.host(), &settings.folder).await.ok()?,
            ))
        }));
        let (states, histories) = tokio::join!(members.states(), join_all(histories));
        let mut status = Self::default();
        let commands = [unfinished::RESET, unfinished::RESTORE];
        status.problems.extend(
            commands
                .iter()
                .filter_map(|command| command.problem(project, surveys)),
        );
        status.note_members(members, &states);
        status.note_backups(histories.into_iter().flatten().collect(), settings.enabled);
        status.healthy =
            status.problems.is_empty() && status.members.iter().all(|member| member.healthy);
        status
    }

    /// Three lines: etcd's health, the last backup, and the last that is off the hosts.
    pub(crate) fn summary(&self) -> String {
        let healthy = self.members.iter().filter(|member| member.healthy).count();
        let leader = match &self.leader {
            Some(name) => format!("leader {name}"),
            None if self.quorum => "leader unknown".to_owned(),
            None => "no quorum".to_owned(),
        };
        let backup = match &self.last_backup {
            Some(LastBackup {
                time,
                host: Some(host),
                ..
            }) => format!("{time}, scheduled, on {host}"),
            Some(LastBackup { time, .. }) => format!("{time}, by `etcd backup`"),
            None => "none".to_owned(),
        };
        let away = self
            .last_off_host_backup
            .as_ref()
            .map_or("none".to_owned(), |backup| {
                let age = humantime::format_duration(Duration::from_secs(backup.age_seconds));
                let place = backup
                    .url
                    .as_ref()
                    .map_or("on an operator's machine", |_| "in S3");
                format!("{age} old, {place}")
            });
        format!(
            "etcd: {healthy} of {} members healthy, {leader}\nLast backup: {backup}\nOff the hosts: {away}",
            self.members.len()
        )
    }
}

pub(crate) async fn observe(project: &Arc<Project>) -> Result<EtcdStatus, Failure> {
    let hosts = survey_control_planes_and_etcd(project).await;
    let members = Members::find(project, &hosts)?;
    Ok(EtcdStatus::of(project, &members, &hosts.surveys).await)
}

impl fmt::Display for EtcdStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |member: &MemberStatus| {
            let cells = [
                Some(member.host.clone()),
                Some(member.state.to_owned()),
                member.role.map(str::to_owned),
                member.version.clone(),
                member.size_bytes.map(mebibytes),
                member.in_use_bytes.map(mebibytes),
            ];
            cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
        };
        let header = ["HOST", "STATE", "ROLE", "VERSION", "SIZE", "IN USE"].map(str::to_owned);
        let rows = [header].into_iter().chain(self.members.iter().map(row));
        write!(f, "{}\n\n{}", table::render(rows), self.summary())?;
        write_notes(f, "Problems", &self.problems)?;
        write_notes(f, "Warnings", &self.warnings)
    }
}
