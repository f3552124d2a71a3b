//! The operators' lock: `flock` on the control plane and etcd hosts, kept by a heartbeat.
//!
//! It needs neither the API nor etcd. It ends with the connection or, where that is only cut,
//! with its lease, so a killed run leaves nothing to clear.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::membership::Membership;
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::config::layout;
use crate::{sh, ssh};

const HEARTBEAT: Duration = Duration::from_secs(2);
const LEASE: Duration = Duration::from_secs(30);
/// Shorter than the lease, so that a run stops before anyone else can start.
const REPLY_LIMIT: Duration = Duration::from_secs(20);
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

/// A host that carries the lock. Only control planes vote.
pub struct LockHost {
    pub host: ssh::Host,
    pub votes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    Majority,
    /// For a recovery, where most hosts may be gone for good.
    Reachable,
}

impl Quorum {
    fn needed(self, voters: usize) -> usize {
        match self {
            Self::Majority => (voters / 2 + 1).min(voters),
            Self::Reachable => 0,
        }
    }
}

/// Why the lock was not taken.
pub struct Refusal {
    pub failure: Failure,
    /// The hosts that did not answer, where that is the reason.
    pub silent: Vec<(String, Failure)>,
    /// Some of those were not asked, since their host keys are not on record.
    pub has_unknown_keys: bool,
}

enum Miss {
    Busy(String),
    Silent(Failure),
    UnknownKey(Failure),
}

pub struct Lock {
    released: CancellationToken,
    heartbeats: JoinSet<()>,
}

fn printed(program: &str, flag: &str) -> String {
    crate::base::program::printed_by(program, &[flag]).unwrap_or_else(|| "unknown".to_owned())
}

/// Who is asking, as a colleague will read it.
fn holder() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok());
    let user = user.unwrap_or_else(|| printed("id", "-un"));
    let machine = printed("uname", "-n");
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
    format!(
        "{user}@{machine} (process {}) since {now}",
        std::process::id()
    )
    .replace(char::is_control, " ")
}

/// The host's share of the lock, and its roster if it has one.
async fn ask(host: &ssh::Host, holder: &str) -> Result<(ssh::Session, Option<Membership>), Miss> {
    let silent = |error: ssh::Error| match error.kind {
        ssh::ErrorKind::UnknownHostKey => Miss::UnknownKey(error.into()),
        _ => Miss::Silent(error.into()),
    };
    let script = sh!(
        "file={} roster={} holder={} lease={}\n{}",
        layout::LOCK,
        layout::MEMBERSHIP,
        holder,
        LEASE.as_secs(),
        Script::code(include_str!("lock.sh"))
    );
    let mut session = host
        .session(&ssh::User::Root, &script)
        .await
        .map_err(silent)?;
    let (mut line, mut membership) = (session.read_line().await.map_err(silent)?, None);
    if let Some(text) = line.as_deref().and_then(|own| own.strip_prefix("roster ")) {
        membership = serde_json::from_str(text).ok();
        line = session.read_line().await.map_err(silent)?;
    }
    match line.as_deref() {
        Some("held") => Ok((session, membership)),
        Some(line) => Err(Miss::Busy(line.trim_start_matches("busy ").to_owned())),
        None => {
            let said = session.finish().await.map_err(silent)?.stderr;
            Err(Miss::Silent(
                Failure::new(format!("cannot lock {}", layout::LOCK))
                    .with_output(String::from_utf8_lossy(&said)),
            ))
        }
    }
}

async fn beat(session: &mut ssh::Session) -> bool {
    let exchange = async {
        session.write_line("").await.ok()?;
        session.read_line().await.ok()?
    };
    matches!(timeout(REPLY_LIMIT, exchange).await, Ok(Some(_)))
}

/// What the heartbeats of one lock share.
struct Tally {
    holder: String,
    host_files: AtomicUsize,
    needed: usize,
    lost: CancellationToken,
}

/// Keeps one host's share of the lock, and takes it again after a reboot or a dropped link.
async fn keep(keeper: &LockHost, session: &mut Option<ssh::Session>, tally: &Tally) {
    let vote = usize::from(keeper.votes);
    loop {
        sleep(HEARTBEAT).await;
        if let Some(open) = session {
            if beat(open).await {
                continue;
            }
            *session = None;
            tally.host_files.fetch_sub(vote, Ordering::Relaxed);
        }
        match ask(&keeper.host, &tally.holder).await {
            Ok((again, _)) => {
                *session = Some(again);
                tally.host_files.fetch_add(vote, Ordering::Relaxed);
            }
            Err(Miss::Silent(_) | Miss::UnknownKey(_))
                if tally.host_files.load(Ordering::Relaxed) >= tally.needed => {}
            Err(_) => {
                tracing::warn!("lost the lock on {}, so this run stops", keeper.host.name());
                return tally.lost.cancel();
            }
        }
    }
}

impl Lock {
    /// Locks every keeper that answers. `lost` is cancelled if the lock slips away later.
    pub async fn take(
        mut keepers: Vec<LockHost>,
        quorum: Quorum,
        lost: CancellationToken,
    ) -> Result<Self, Refusal> {
        let holder = holder();
        let answers = join_all(keepers.iter().map(|keeper| ask(&keeper.host, &holder))).await;
        // A removed host may stay in the inventory, and must not be missed there.
        let memberships = answers
            .iter()
            .flatten()
            .flat_map(|(_, membership)| membership);
        if let Some(newest) = memberships.max_by_key(|membership| membership.serial) {
            for keeper in &mut keepers {
                keeper.votes &= !newest.removed.contains(&keeper.host.name().to_lowercase());
            }
        }
        let voters = keepers.iter().filter(|keeper| keeper.votes).count();
        let has_unknown_keys = answers
            .iter()
            .any(|own| matches!(own, Err(Miss::UnknownKey(_))));
        let (mut sessions, mut silent) = (Vec::new(), Vec::new());
        for (keeper, answer) in keepers.into_iter().zip(answers) {
            match answer {
                Ok((session, _)) => sessions.push((keeper, session)),
                Err(Miss::Silent(failure) | Miss::UnknownKey(failure)) => {
                    silent.push((keeper.host.name().to_owned(), failure))
                }
                Err(Miss::Busy(other)) => {
                    let failure = Failure::new(format!("the cluster is locked by {other}"))
                        .with_help(
                            "wait for that run to end; if it has died, its lock goes by itself",
                        );
                    return Err(Refusal {
                        failure,
                        silent: Vec::new(),
                        has_unknown_keys: false,
                    });
                }
            }
        }
        let (host_files, needed) = (
            sessions.iter().filter(|(keeper, _)| keeper.votes).count(),
            quorum.needed(voters),
        );
        if host_files < needed {
            let failure = Failure::new(format!("{host_files} of {voters} control planes answered, and a change needs the lock on {needed}; nothing was changed"))
                .with_help(match has_unknown_keys {
                    true => "check the fingerprints of the unknown host keys, and record them",
                    false => "mend what each host's error names; a host that is gone for good can be removed or replaced",
                });
            return Err(Refusal {
                failure,
                silent,
                has_unknown_keys,
            });
        }

        let tally = Arc::new(Tally {
            holder,
            host_files: host_files.into(),
            needed,
            lost,
        });
        let (released, mut heartbeats) = (CancellationToken::new(), JoinSet::new());
        for (keeper, session) in sessions {
            let (tally, released) = (tally.clone(), released.clone());
            heartbeats.spawn(async move {
                let mut session = Some(session);
                released
                    .run_until_cancelled(keep(&keeper, &mut session, &tally))
                    .await;
                if let Some(session) = session {
                    let _ = timeout(RELEASE_LIMIT, session.finish()).await;
                }
            });
        }
        Ok(Self {
            released,
            heartbeats,
        })
    }

    /// Dropping the lock releases it too, but without waiting for the hosts to have done so.
    pub async fn release(mut self) {
        self.released.cancel();
        while self.heartbeats.join_next().await.is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_majorities_always_share_a_host() {
        for voters in 1..=9 {
            let needed = Quorum::Majority.needed(voters);
            assert!(2 * needed > voters && 2 * (needed - 1) <= voters);
        }
    }
}
