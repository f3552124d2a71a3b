//! Runs scripts on one host, through a few long-lived shells.

pub(crate) mod gather;
pub(crate) mod link;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::bytes::BytesMut;

use self::gather::Queue;
use self::link::Link;
use super::connection::pipe::{CHUNK, Writer};
use super::shell::{Shell, command};
use super::sudo::{self, Needs, Started};
use super::{Error, ErrorKind, Output, Session, User};
use crate::base::lock;
use crate::base::shell::Script;
use crate::base::timeline::{Trip, round_trip};

const MAX_IDLE_SHELLS: usize = 6;
/// Larger input is streamed, since a shell parses far slower than a pipe copies.
const MAX_INLINE_INPUT: usize = 128 << 10;
const PROBE_TRIES: usize = 3;
/// A closing channel frees its slot on the server a moment later, and nothing tells us when.
const QUEUE_RECHECK: Duration = Duration::from_millis(250);

/// The user to become through sudo; `None` is the login user.
type Account = Option<String>;

/// Cheap to clone; clones share connections and shells.
#[derive(Clone)]
pub struct Host(pub Arc<Inner>);

pub struct Inner {
    pub(crate) link: Link,
    idle: Mutex<Vec<(Account, Shell)>>,
    shell_returned: Notify,
    /// Held while a shell is being started ahead of need.
    spare: Arc<tokio::sync::Mutex<()>>,
    pub(crate) queue: Mutex<Queue>,
    /// How each account's first shell went. With a password, the lock is held until that is
    /// known, so that a wrong one is tried once and cannot lock the user out.
    sudo: tokio::sync::Mutex<HashMap<String, Result<Needs, Error>>>,
    pub(crate) forwarding_forbidden: AtomicBool,
    /// Dials that failed together are retried one at a time, so that each learns its own reason.
    pub(crate) redial: tokio::sync::Mutex<()>,
    round_trips: AtomicU64,
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Host").field(&self.name()).finish()
    }
}

impl Host {
    pub(crate) fn new(link: Link) -> Self {
        Self(Arc::new(Inner {
            link,
            idle: Mutex::default(),
            shell_returned: Notify::new(),
            spare: Arc::default(),
            queue: Mutex::default(),
            sudo: Default::default(),
            forwarding_forbidden: AtomicBool::new(false),
            redial: Default::default(),
            round_trips: AtomicU64::new(0),
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.link.target.name
    }

    pub fn target(&self) -> &super::Target {
        &self.0.link.target
    }

    pub(crate) fn is_local(&self) -> bool {
        self.0.link.is_local
    }

    /// Whether the two share their connections.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// How many runs, batches, streams and sessions were sent. Connecting is not counted.
    pub fn round_trips(&self) -> u64 {
        self.0.round_trips.load(Ordering::Relaxed)
    }

    /// Logs in now, rather than at the first call that needs it.
    pub async fn connect(&self) -> Result<(), Error> {
        if self.is_local() {
            return Ok(());
        }
        self.0.link.connection().await.map(drop)
    }

    /// Whether it, or a jump host on the way, has no key on record and needs one. Uses no network.
    pub(crate) fn is_new(&self) -> bool {
        self.0.link.is_new()
    }

    /// Disconnects. A later call connects again.
    pub async fn close(&self) {
        lock(&self.0.idle).clear();
        self.0.link.close().await;
    }

    pub async fn run(&self, user: &User, script: &Script) -> Result<Output, Error> {
        self.run_with_input(user, script, &[]).await
    }

    pub async fn run_with_input(
        &self,
        user: &User,
        script: &Script,
        input: &[u8],
    ) -> Result<Output, Error> {
        if input.len() > MAX_INLINE_INPUT || self.is_local() {
            let mut stdout = Vec::new();
            let output = self.stream(user, script, input, &mut stdout).await?;
            return Ok(Output { stdout, ..output });
        }
        let replies = self.exchange(user, &command(script, input)?, 1).await?;
        Ok(replies.into_iter().next().unwrap_or_default())
    }

    /// Runs `scripts` in order, in one round trip. One that fails does not stop the rest.
    pub async fn batch(&self, user: &User, scripts: &[Script]) -> Result<Vec<Output>, Error> {
        if scripts.is_empty() {
            return Ok(Vec::new());
        } else if self.is_local() {
            let mut outputs = Vec::new();
            for script in scripts {
                outputs.push(Box::pin(self.run(user, script)).await?);
            }
            return Ok(outputs);
        }
        let commands: Result<String, Error> = scripts.iter().map(|s| command(s, &[])).collect();
        self.exchange(user, &commands?, scripts.len()).await
    }

    /// [`batch`](Self::batch) for scripts that change nothing: sent again if the reply is lost.
    pub async fn probe(&self, user: &User, scripts: &[Script]) -> Result<Vec<Output>, Error> {
        for _ in 1..PROBE_TRIES {
            match self.batch(user, scripts).await {
                Err(error) if error.kind == ErrorKind::Lost => {
                    tracing::debug!(host = self.name(), "probing again: {error}");
                }
                other => return other,
            }
        }
        self.batch(user, scripts).await
    }

    /// Runs `script` between `input` and `output`; the result's `stdout` is empty.
    /// A failed or cancelled stream looks to the script like the end of its input,
    /// so it must verify what it received.
    pub async fn stream(
        &self,
        user: &User,
        script: &Script,
        input: impl AsyncRead + Unpin + Send,
        mut output: impl AsyncWrite + Unpin + Send,
    ) -> Result<Output, Error> {
        if self.is_local() {
            let account = (user, self.0.link.target.become_password.as_ref());
            return Box::pin(super::local::stream(account, script, input, output)).await;
        }
        let mut shell = self.dedicated(user, script).await?;
        self.prepare_spare(user);
        let writer = shell.pipe.writer.clone();
        let unwritable = |error| ssh_error!(Local, "cannot write what the host sent: {error}");
        let receive = async {
            let mut data = Vec::new();
            loop {
                let status = shell.read_stdout(&mut data).await?;
                output.write_all(&data).await.map_err(unwritable)?;
                data.clear();
                if let Some(status) = status {
                    output.flush().await.map_err(unwritable)?;
                    return shell.output(status, data).await;
                }
            }
        };
        tokio::select! {
            ended = round_trip(self.name(), Trip::Script, receive) => ended,
            Err(error) = send(input, &writer, self.0.link.settings().stall_timeout) => Err(error),
        }
    }

    /// Starts `script` in a shell of its own, with its standard input and output open.
    pub async fn session(&self, user: &User, script: &Script) -> Result<Session, Error> {
        let shell = self.dedicated(user, script).await?;
        Ok(Session::new(self.name(), shell))
    }

    async fn dedicated(&self, user: &User, script: &Script) -> Result<Shell, Error> {
        let mut shell = self.shell(&self.account(user)?).await?;
        self.0.round_trips.fetch_add(1, Ordering::Relaxed);
        round_trip(self.name(), Trip::Script, shell.hand_over(script)).await?;
        Ok(shell)
    }

    /// Logs in and starts the next call's shell, in the background. That call reports any failure.
    pub(crate) fn prepare_spare(&self, user: &User) {
        let Ok(account) = self.account(user) else {
            return;
        };
        if lock(&self.0.idle).iter().any(|(idle, _)| *idle == account) {
            return;
        }
        let Ok(starting) = self.0.spare.clone().try_lock_owned() else {
            return;
        };
        let host = self.clone();
        tokio::spawn(async move {
            let _starting = starting;
            if let Ok(Some(shell)) = host.start_shell(&account).await {
                host.give_back(account, shell);
            }
        });
    }

    /// The shell is out of the pool meanwhile: if this future is dropped, it is closed with it.
    pub(crate) async fn exchange_alone(
        &self,
        user: &User,
        commands: &str,
        count: usize,
    ) -> Result<Vec<Output>, Error> {
        let account = self.account(user)?;
        let mut shell = match self.idle_shell(&account) {
            Some(shell) => shell,
            None => {
                drop(self.0.spare.lock().await);
                self.shell(&account).await?
            }
        };
        self.0.round_trips.fetch_add(1, Ordering::Relaxed);
        let start = std::time::Instant::now();
        let replies =
            round_trip(self.name(), Trip::Script, shell.exchange(commands, count)).await?;
        tracing::trace!(host = self.name(), scripts = count, took = ?start.elapsed(), "round trip");
        self.give_back(account, shell);
        Ok(replies)
    }

    fn account(&self, user: &User) -> Result<Account, Error> {
        let name = match user {
            User::Login => return Ok(None),
            User::Root => "root",
            User::Named(name) => name,
        };
        Ok((self.0.link.resolved()?.user != name).then(|| name.to_owned()))
    }

    fn give_back(&self, account: Account, shell: Shell) {
        shell.pipe.set_idle(true);
        let mut idle = lock(&self.0.idle);
        idle.push((account, shell));
        if idle.len() > MAX_IDLE_SHELLS {
            idle.remove(0);
        }
        self.0.shell_returned.notify_one();
    }

    fn idle_shell(&self, account: &Account) -> Option<Shell> {
        let mut idle = lock(&self.0.idle);
        idle.retain(|(_, shell)| shell.is_reusable());
        let index = idle.iter().rposition(|(owner, _)| owner == account)?;
        let (_, shell) = idle.remove(index);
        shell.pipe.set_idle(false);
        Some(shell)
    }

    pub(crate) async fn shell(&self, account: &Account) -> Result<Shell, Error> {
        loop {
            if let Some(shell) = self.idle_shell(account) {
                return Ok(shell);
            }
            if let Some(shell) = self.start_shell(account).await? {
                return Ok(shell);
            }
            // The host allows no more sessions: other accounts' idle shells make room.
            lock(&self.0.idle).retain(|(owner, _)| owner == account);
            let _ = timeout(QUEUE_RECHECK, self.0.shell_returned.notified()).await;
        }
    }

    /// `None` while the host allows no more sessions.
    async fn start_shell(&self, account: &Account) -> Result<Option<Shell>, Error> {
        let (mut needs, mut first) = (Needs::default(), None);
        if let Some(user) = account {
            let known = self.0.sudo.lock().await;
            match known.get(user) {
                Some(outcome) => needs = outcome.clone()?,
                None if self.target().become_password.is_none() => {}
                None => first = Some((user.clone(), known)),
            }
        }
        let target = &self.0.link.target;
        let started = loop {
            let Some(pipe) = self.0.link.session().await? else {
                return Ok(None);
            };
            let starting = sudo::start(pipe, account.as_deref(), needs, target);
            match round_trip(self.name(), Trip::Shell, starting).await {
                Ok(Started::Retry(more)) => needs = more,
                Ok(Started::Ready(shell)) => break Ok(Some(*shell)),
                Err(error) => break Err(error),
            }
        };
        if let Some((user, mut known)) = first {
            match &started {
                Ok(_) => drop(known.insert(user, Ok(needs))),
                // Other refusals may pass: a role can create the user, or a sudoers file.
                Err(error) if *error == sudo::wrong_password() => {
                    drop(known.insert(user, Err(error.clone())))
                }
                Err(_) => {}
            }
        } else if let (Some(user), Ok(_)) = (account, &started) {
            self.0.sudo.lock().await.insert(user.clone(), Ok(needs));
        }
        started
    }
}

/// A closed channel is no error here: the script may have ended without reading everything.
async fn send(
    mut input: impl AsyncRead + Unpin,
    writer: &Writer,
    limit: Duration,
) -> Result<(), Error> {
    let unreadable = |error| ssh_error!(Local, "cannot read what is to be sent: {error}");
    let stalled = |_| {
        let limit = humantime::format_duration(limit);
        ssh_error!(Stalled, "the host took no data for {limit}")
            .help("check the host's disk and load, and the network's MTU")
    };
    let mut buffer = BytesMut::with_capacity(CHUNK);
    while input.read_buf(&mut buffer).await.map_err(unreadable)? > 0 {
        let written = timeout(limit, writer.write(buffer.split())).await;
        if written.map_err(stalled)?.is_err() {
            return Ok(());
        }
        if buffer.capacity() < CHUNK / 4 {
            buffer.reserve(CHUNK);
        }
    }
    let _ = writer.end().await;
    Ok(())
}
