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
use crate::base::program::operator;
use crate::base::shell::Script;
use crate::config::layout;
use crate::{sh, ssh};

const HEARTBEAT: Duration = Duration::from_secs(2);
const LEASE: Duration = Duration::from_secs(30);
/// Shorter than the lease, so that a run stops before anyone else can start.
const REPLY_LIMIT: Duration = Duration::from_secs(20);
const RELEASE_LIMIT: Duration = Duration::from_secs(2);

/// A host that carries the lock. Only control planes vote.
pub(crate) struct LockHost {
    pub host: ssh::Host,
    pub votes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quorum {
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
pub(crate) struct Refusal {
    pub failure: Failure,
    /// The hosts that did not answer, where that is the reason.
    pub silent: Vec<(String, Failure)>,
    /// Some of those were not asked, since their host keys are not on record.
    pub has_unknown_keys: bool,
}

enum LockError {
    Busy(String),
    Silent(Failure),
    UnknownKey(Failure),
}

pub(crate) struct Lock {
    released: CancellationToken,
    heartbeats: JoinSet<()>,
}

/// Who is asking, as a colleague will read it.
fn holder() -> String {
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
    format!(
        "{} (process {}) since {now}",
        operator(),
        std::process::id()
    )
}

/// The host's share of the lock, and its membership if it has one.
async fn ask(
    host: &ssh::Host,
    holder: &str,
) -> Result<(ssh::Session, Option<Membership>), LockError> {
    let silent = |error: ssh::Error| match error.kind {
        ssh::ErrorKind::UnknownHostKey => LockError::UnknownKey(error.into()),
        _ => LockError::Silent(error.into()),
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
    if let Some(text) = line
        .as_deref()
        .and_then(|line| line.strip_prefix("roster "))
    {
        membership = serde_json::from_str(text).ok();
        line = session.read_line().await.map_err(silent)?;
    }
    match line.as_deref() {
        Some("held") => Ok((session, membership)),
        Some(line) => Err(LockError::Busy(line.trim_start_matches("busy ").to_owned())),
        None => {
            let stderr = session.finish().await.map_err(silent)?.stderr;
            Err(LockError::Silent(
                failure!("cannot lock {}", layout::LOCK)
                    .with_output(String::from_utf8_lossy(&stderr)),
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
struct Votes {
    holder: String,
    held: AtomicUsize,
    needed: usize,
    lost: CancellationToken,
}

/// Keeps one host's share of the lock, and takes it again after a reboot or a dropped link.
async fn keep(target: &LockHost, session: &mut Option<ssh::Session>, votes: &Votes) {
    let vote = usize::from(target.votes);
    loop {
        sleep(HEARTBEAT).await;
        if let Some(open) = session {
            if beat(open).await {
                continue;
            }
            *session = None;
            votes.held.fetch_sub(vote, Ordering::Relaxed);
        }
        match ask(&target.host, &votes.holder).await {
            Ok((again, _)) => {
                *session = Some(again);
                votes.held.fetch_add(vote, Ordering::Relaxed);
            }
            Err(LockError::Silent(_) | LockError::UnknownKey(_))
                if votes.held.load(Ordering::Relaxed) >= votes.needed => {}
            Err(_) => {
                tracing::warn!("lost the lock on {}, so this run stops", target.host.name());
                return votes.lost.cancel();
            }
        }
    }
}

impl Lock {
    /// Locks every target that answers. `lost` is cancelled if the lock slips away later.
    pub(crate) async fn take(
        mut targets: Vec<LockHost>,
        quorum: Quorum,
        lost: CancellationToken,
    ) -> Result<Self, Refusal> {
        let holder = holder();
        let answers = join_all(targets.iter().map(|target| ask(&target.host, &holder))).await;
        // A removed host may stay in the inventory, and must not be missed there.
        let memberships = answers
            .iter()
            .flatten()
            .flat_map(|(_, membership)| membership);
        if let Some(newest) = memberships.max_by_key(|membership| membership.serial) {
            for target in &mut targets {
                target.votes &= !newest.removed.contains(&target.host.name().to_lowercase());
            }
        }
        let voters = targets.iter().filter(|target| target.votes).count();
        let has_unknown_keys = answers
            .iter()
            .any(|answer| matches!(answer, Err(LockError::UnknownKey(_))));
        let (mut sessions, mut silent) = (Vec::new(), Vec::new());
        for (target, answer) in targets.into_iter().zip(answers) {
            match answer {
                Ok((session, _)) => sessions.push((target, session)),
                Err(LockError::Silent(failure) | LockError::UnknownKey(failure)) => {
                    silent.push((target.host.name().to_owned(), failure))
                }
                Err(LockError::Busy(other)) => {
                    let failure = failure!("the cluster is locked by {other}").with_help(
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
        let (held, needed) = (
            sessions.iter().filter(|(target, _)| target.votes).count(),
            quorum.needed(voters),
        );
        if held < needed {
            let failure = failure!("{held} of {voters} control planes answered, and a change needs the lock on {needed}; nothing was changed")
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

        let votes = Arc::new(Votes {
            holder,
            held: held.into(),
            needed,
            lost,
        });
        let (released, mut heartbeats) = (CancellationToken::new(), JoinSet::new());
        for (target, session) in sessions {
            let (votes, released) = (votes.clone(), released.clone());
            heartbeats.spawn(async move {
                let mut session = Some(session);
                released
                    .run_until_cancelled(keep(&target, &mut session, &votes))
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
    pub(crate) async fn release(mut self) {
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
