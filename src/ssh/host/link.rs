//! A host's connections: made on demand, made again after a drop, more of them when one is full.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Host, Inner};
use crate::base::http::Stream;
use crate::base::lock;
use crate::base::timeline::{self, Trip, round_trip};
use crate::ssh::auth::{AuthError, Login};
use crate::ssh::config::{Resolved, Route, resolve};
use crate::ssh::connection::pipe::Pipe;
use crate::ssh::connection::{Connection, HandshakeError, NoChannel, Status};
use crate::ssh::identity::Keyring;
use crate::ssh::known_hosts::KnownHosts;
use crate::ssh::meter::Metered;
use crate::ssh::wire::{self, Wire};
use crate::ssh::{Error, ErrorKind, Settings, Target, random};

/// Below the 10 unauthenticated connections at which sshd starts dropping them.
const HANDSHAKES_PER_SERVER: usize = 6;
const MAX_CONNECTIONS: usize = 8;
/// sshd serves a connection with one process, which may usually have 1,024 files open.
const CHANNELS_PER_CONNECTION: usize = 500;
/// How often a login goes on with the remaining keys after MaxAuthTries.
/// More would earn a ban from sshd's PerSourcePenalties.
const MAX_HANG_UPS: usize = 2;
/// sshd's own LoginGraceTime: room for a second factor, or for touching a security key.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(120);

/// Makes hosts that share keys, passphrases and jump hosts.
#[derive(Clone)]
pub struct Connector(Arc<Shared>);

struct Shared {
    settings: Settings,
    keyring: Keyring,
    jumps: Mutex<Vec<(Target, Weak<Inner>)>>,
    handshakes: Mutex<HashMap<(String, u16), Arc<Semaphore>>>,
}

impl Connector {
    pub fn new(settings: Settings) -> Self {
        Self(Arc::new(Shared {
            keyring: Keyring::new(settings.prompt.clone()),
            settings,
            jumps: Mutex::default(),
            handshakes: Mutex::default(),
        }))
    }

    /// Touches no network: the first call on the host connects.
    pub fn host(&self, target: Target) -> Host {
        self.linked(target, false)
    }

    /// Runs scripts on this machine, under the target's name. It has no sessions and dials nothing.
    pub(crate) fn local(&self, target: Target) -> Host {
        self.linked(target, true)
    }

    fn linked(&self, target: Target, is_local: bool) -> Host {
        Host::new(Link {
            is_local,
            connector: self.clone(),
            target,
            resolved: OnceLock::new(),
            jump: OnceLock::new(),
            connections: Mutex::default(),
            history: Default::default(),
        })
    }

    fn jump_host(&self, target: &Target) -> Host {
        let mut jumps = lock(&self.0.jumps);
        let same = jumps.iter().filter(|(known, _)| known == target);
        if let Some(inner) = same.filter_map(|(_, inner)| inner.upgrade()).next() {
            return Host(inner);
        }
        let host = self.host(target.clone());
        jumps.push((target.clone(), Arc::downgrade(&host.0)));
        host
    }

    fn handshakes(&self, host: &Resolved) -> Arc<Semaphore> {
        let mut servers = lock(&self.0.handshakes);
        let server = servers.entry((host.host_name.clone(), host.port));
        server
            .or_insert_with(|| Arc::new(Semaphore::new(HANDSHAKES_PER_SERVER)))
            .clone()
    }
}

pub(crate) struct Link {
    connector: Connector,
    pub target: Target,
    pub is_local: bool,
    resolved: OnceLock<Result<Resolved, Error>>,
    jump: OnceLock<Host>,
    connections: Mutex<Vec<Arc<Connection>>>,
    /// Held while connecting.
    history: tokio::sync::Mutex<History>,
}

#[derive(Default)]
struct History {
    has_connected: bool,
    /// The last failure, and until when it is returned in place of a new attempt.
    failure: Option<(Error, Instant)>,
}

impl Link {
    pub(crate) fn settings(&self) -> &Settings {
        &self.connector.0.settings
    }

    pub(crate) fn resolved(&self) -> Result<&Resolved, Error> {
        if self.is_local {
            let message = "this cannot be done with a local connection";
            return Err(Error::new(ErrorKind::Local, message));
        }
        let resolved = self
            .resolved
            .get_or_init(|| Ok(resolve(&self.target, self.settings())?));
        resolved.as_ref().map_err(Error::clone)
    }

    pub(crate) fn is_new(&self) -> bool {
        self.resolved().is_ok_and(|host| {
            KnownHosts::read(host).refuses_as_new() || self.jump(host).is_some_and(Host::is_new)
        })
    }

    pub(crate) async fn forget_failure(&self) {
        self.history.lock().await.failure = None;
        if let Some(jump) = self.jump.get() {
            Box::pin(jump.0.link.forget_failure()).await;
        }
    }

    fn open_connections(&self) -> Vec<Arc<Connection>> {
        let mut connections = lock(&self.connections);
        connections.retain(|connection| connection.is_open());
        connections.clone()
    }

    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        match self.open_connections().into_iter().next() {
            Some(connection) => Ok(connection),
            None => Ok(self.other_than(&[]).await?.0),
        }
    }

    /// For a forwarded port, of which a jump host or a control plane may carry thousands.
    pub(crate) async fn connection_with_room(&self) -> Result<Arc<Connection>, Error> {
        loop {
            let open = self.open_connections();
            if let Some(roomy) = open.iter().find(|c| c.channels() < CHANNELS_PER_CONNECTION) {
                return Ok(roomy.clone());
            }
            match self.other_than(&open).await {
                Ok((connection, true)) => return Ok(connection),
                // Those that waited ahead of this call may have filled it.
                Ok(_) => {}
                Err(error) => return open.into_iter().min_by_key(|c| c.channels()).ok_or(error),
            }
        }
    }

    /// A session channel, or `None` while every connection that we may make is full.
    pub(crate) async fn session(&self) -> Result<Option<Pipe>, Error> {
        let mut tried: Vec<Arc<Connection>> = Vec::new();
        while tried.len() < MAX_CONNECTIONS {
            let (connection, first) = match self.untried(&tried) {
                Some(connection) => (connection, false),
                None => match self.other_than(&tried).await {
                    Ok(found) => found,
                    // The host limits logins too, so the caller has to queue.
                    Err(_) if tried.iter().any(|full| full.has_channels()) => return Ok(None),
                    Err(error) => return Err(error),
                },
            };
            match round_trip(&self.target.name, Trip::Shell, connection.open_session()).await {
                Ok(pipe) => return Ok(Some(pipe)),
                Err(NoChannel::Closed) if first => {
                    return Err(self.no_session("closed the connection"));
                }
                Err(_) => tried.push(connection),
            }
        }
        match tried.iter().any(|full| full.has_channels()) {
            true => Ok(None),
            false => Err(self.no_session("refuses to run commands")),
        }
    }

    fn no_session(&self, what: &str) -> Error {
        let message = format!("{} accepted the login but {what}", self.target.address);
        Error::new(ErrorKind::NoShell, message)
            .help("check MaxSessions in its sshd_config, and sshd's log")
    }

    fn untried(&self, tried: &[Arc<Connection>]) -> Option<Arc<Connection>> {
        let mut open = self.open_connections().into_iter();
        open.find(|connection| !tried.iter().any(|other| Arc::ptr_eq(connection, other)))
    }

    /// A connection that is not in `tried`, and whether this call made it.
    async fn other_than(
        &self,
        tried: &[Arc<Connection>],
    ) -> Result<(Arc<Connection>, bool), Error> {
        let mut history = self.history.lock().await;
        if let Some(connection) = self.untried(tried) {
            return Ok((connection, false));
        }
        if let Some((error, until)) = &history.failure
            && Instant::now() < *until
        {
            return Err(error.clone());
        }
        match self.connect().await {
            Ok(connection) => {
                history.has_connected = true;
                let connection = Arc::new(connection);
                lock(&self.connections).push(connection.clone());
                Ok((connection, true))
            }
            Err(error) => {
                let seconds = match error.kind {
                    // It may be rebooting, with someone waiting for it.
                    _ if history.has_connected => 1,
                    ErrorKind::Unreachable => 5,
                    _ => 60,
                };
                history.failure =
                    Some((error.clone(), Instant::now() + Duration::from_secs(seconds)));
                Err(error)
            }
        }
    }

    /// Boxed, since connecting through a jump host connects to that first.
    fn connect(&self) -> BoxFuture<'_, Result<Connection, Error>> {
        self.log_in().boxed()
    }

    async fn log_in(&self) -> Result<Connection, Error> {
        let host = self.resolved()?;
        let keyring = &self.connector.0.keyring;
        let handshakes = self.connector.handshakes(host);
        let mut login = Login::new(host, self.target.password.as_ref(), keyring);
        let mut hang_ups = 0;
        loop {
            if let Some(jump) = self.jump(host) {
                // Outside this host's timeout: it may have to ask for a passphrase.
                jump.connect().await.map_err(|error| through(jump, error))?;
            }
            let permit = handshakes.acquire().await;
            let mut connection = self.handshake(host).await?;
            let rejected = login.keys_rejected();
            let attempt = timeout(LOGIN_TIMEOUT, login.attempt(&mut connection.handle)).await;
            let error = match attempt.map_err(|_| self.unreachable(host, "the login timed out"))? {
                Ok(()) => {
                    (connection.status.is_logged_in).store(true, Ordering::Relaxed);
                    tracing::debug!(host = self.target.name, user = host.user, "connected");
                    return Ok(connection);
                }
                Err(error) => error,
            };
            connection.close().await;
            drop(permit);
            // One rejection that ends the connection looks just like a connection that broke.
            let reason = connection.status.reason().unwrap_or_default();
            match error {
                AuthError::Locked(file) => keyring.unlock(&file).await,
                AuthError::HungUp if !reason.contains("authentication") => {
                    return Err(
                        self.unreachable(host, "the connection was closed during the login")
                    );
                }
                AuthError::HungUp
                    if hang_ups < MAX_HANG_UPS && login.keys_rejected() > rejected =>
                {
                    hang_ups += 1
                }
                AuthError::HungUp | AuthError::Denied => return Err(login.denied()),
            }
        }
    }

    fn jump(&self, host: &Resolved) -> Option<&Host> {
        let Route::Jump(target) = &host.route else {
            return None;
        };
        Some(self.jump.get_or_init(|| self.connector.jump_host(target)))
    }

    /// Tries again while the server drops us before any credential was sent, as MaxStartups does.
    async fn handshake(&self, host: &Resolved) -> Result<Connection, Error> {
        let deadline = Instant::now() + host.connect_timeout;
        let silence = self.settings().silence_timeout;
        let complaint = Arc::new(Mutex::new(String::new()));
        let mut pause = Duration::from_millis(40);
        let mut why = format!(
            "no answer within {}",
            humantime::format_duration(host.connect_timeout)
        );
        let attempts = async {
            for attempt in 1.. {
                let status = Arc::new(Status::default());
                let (wire, address) = self.wire(host, &status, &complaint).await?;
                let known = KnownHosts::read(host).reached_at(address);
                match Connection::handshake(wire, status, known, &host.restrictions, silence).await
                {
                    Ok(connection) => return Ok(Some(connection)),
                    Err(HandshakeError::HostKey(error)) => return Err(error),
                    Err(HandshakeError::Protocol(
                        russh::Error::IO(_) | russh::Error::Disconnect | russh::Error::HUP,
                    )) => {
                        why = "the connection was closed before the SSH handshake ended".into();
                    }
                    Err(error) => {
                        return Err(
                            self.unreachable(host, &format!("the SSH handshake failed: {error}"))
                        );
                    }
                }
                let [jitter] = random()?;
                sleep(pause.mul_f32(0.5 + f32::from(jitter) / 255.0)).await;
                pause = (pause * 2).min(Duration::from_millis(500));
                if attempt == 3 && matches!(host.route, Route::Command(_)) {
                    break;
                }
            }
            Ok(None)
        };
        if let Some(connection) = timeout_at(deadline, attempts).await.unwrap_or(Ok(None))? {
            return Ok(connection);
        }
        let complaint = lock(&complaint);
        if !complaint.is_empty() {
            why = format!("{why}; the ProxyCommand said: {complaint}");
        }
        Err(self.unreachable(host, &why))
    }

    /// With the host's address, if the connection is direct.
    async fn wire(
        &self,
        host: &Resolved,
        status: &Status,
        complaint: &Arc<Mutex<String>>,
    ) -> Result<(Wire, Option<IpAddr>), Error> {
        let failed = |error: &dyn std::fmt::Display| self.unreachable(host, &error.to_string());
        let (sent, mut address) = (timeline::now(), None);
        let (bytes, proxy): (Stream, _) = match (&host.route, self.jump(host)) {
            (_, Some(jump)) => {
                let stream = jump
                    .dial_within(&host.host_name, host.port, host.connect_timeout)
                    .await;
                (Box::new(stream.map_err(|error| failed(&error))?), None)
            }
            (Route::Command(line), _) => {
                let (bytes, child) =
                    wire::command(line, complaint.clone()).map_err(|error| failed(&error))?;
                (Box::new(bytes), Some(child))
            }
            _ => {
                let socket = wire::tcp(&host.host_name, host.port, &host.restrictions).await;
                let socket = socket.map_err(|error| failed(&error))?;
                address = socket.peer_addr().ok().map(|peer| peer.ip());
                (Box::new(socket), None)
            }
        };
        let (name, is_over) = (&self.target.name, status.is_logged_in.clone());
        timeline::trip(name, Trip::Login, sent);
        let wire = Wire::new(
            Box::new(Metered::new(bytes, name, Trip::Login, is_over)),
            proxy,
            status.ended.clone(),
            self.settings().silence_timeout,
        );
        Ok((wire, address))
    }

    fn unreachable(&self, host: &Resolved, why: &str) -> Error {
        let (name, port) = (&host.host_name, host.port);
        ssh_error!(Unreachable, "cannot connect to {name} port {port}: {why}")
            .help("check that the host is up and runs sshd, and its ansible_host and ansible_port")
    }

    pub(crate) async fn close(&self) {
        let connections = std::mem::take(&mut *lock(&self.connections));
        futures::future::join_all(connections.iter().map(|connection| connection.close())).await;
    }
}

fn through(jump: &Host, error: Error) -> Error {
    Error {
        message: format!("jump host {}: {}", jump.name(), error.message),
        ..error
    }
}
