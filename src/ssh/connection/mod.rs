//! One SSH connection: its key exchange and the opening of its channels.

pub(crate) mod pipe;

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use russh::client::{self, DisconnectReason, Handle, Msg};
use russh::keys::PublicKeyOrCertificate;
use russh::{Channel, ChannelId, ChannelOpenFailure, Limits, Preferred};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::pipe::Pipe;
use super::Error;
use super::config::Restrictions;
use super::known_hosts::KnownHosts;
use super::wire::Wire;
use crate::base::lock;

const WINDOW: u32 = 16 << 20;
const KEEPALIVES: u32 = 5;
const FAILURES_KEPT: usize = 256;
/// What sshd says when it refuses a channel by policy.
const NO_REASON: &str = "open failed";

/// A connection's state, shared with russh's task.
#[derive(Default)]
pub(crate) struct Status {
    /// Cancelled when the connection has ended; cancelling it ends the connection.
    pub ended: CancellationToken,
    pub is_logged_in: Arc<AtomicBool>,
    /// Cloned by each channel that is open or being opened.
    channels: Arc<()>,
    reason: Mutex<Option<String>>,
    forward_failures: Mutex<VecDeque<(Instant, String)>>,
}

impl Status {
    pub(crate) fn reason(&self) -> Option<String> {
        lock(&self.reason).clone()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error(transparent)]
    HostKey(Error),
    #[error(transparent)]
    Protocol(#[from] russh::Error),
}

pub(crate) struct Client {
    known: KnownHosts,
    status: Arc<Status>,
    _on_end: DropGuard,
}

impl client::Handler for Client {
    type Error = HandshakeError;

    async fn check_server_key(
        &mut self,
        key: &PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        self.known
            .verify(key)
            .map(|()| true)
            .map_err(HandshakeError::HostKey)
    }

    async fn channel_open_failure(
        &mut self,
        _: ChannelId,
        _: ChannelOpenFailure,
        description: &str,
        _: &str,
        _: &mut client::Session,
    ) -> Result<(), Self::Error> {
        if description != NO_REASON {
            let mut failures = lock(&self.status.forward_failures);
            failures.truncate(FAILURES_KEPT);
            failures.push_front((Instant::now(), description.replace(char::is_control, " ")));
        }
        Ok(())
    }

    async fn disconnected(
        &mut self,
        reason: DisconnectReason<Self::Error>,
    ) -> Result<(), Self::Error> {
        *lock(&self.status.reason) = Some(match reason {
            DisconnectReason::ReceivedDisconnect(info) => {
                info.message.replace(char::is_control, " ")
            }
            DisconnectReason::Error(HandshakeError::Protocol(russh::Error::KeepaliveTimeout)) => {
                "the host stopped answering".into()
            }
            DisconnectReason::Error(error) => error.to_string(),
        });
        Ok(())
    }
}

/// Why no channel was opened.
pub(crate) enum NoChannel {
    /// The connection is gone.
    Closed,
    /// sshd's settings forbid it: MaxSessions, AllowTcpForwarding and the like.
    Forbidden,
    /// The host could not connect. russh does not say which of the failures reported
    /// meanwhile was this one's, so these are all that differ.
    Failed(Vec<String>),
}

pub(crate) struct Connection {
    pub handle: Handle<Client>,
    pub status: Arc<Status>,
    _cut: DropGuard,
}

impl Connection {
    /// Exchanges keys over `wire`, which `status.ended` must cut.
    pub(crate) async fn handshake(
        wire: Wire,
        status: Arc<Status>,
        known: KnownHosts,
        restrictions: &Restrictions,
        silence_timeout: Duration,
    ) -> Result<Self, HandshakeError> {
        let config = client::Config {
            window_size: WINDOW,
            channel_buffer_size: 1024,
            keepalive_interval: Some(silence_timeout / (KEEPALIVES + 1)),
            keepalive_max: KEEPALIVES as usize,
            preferred: algorithms(&known, restrictions),
            limits: rekey_limits(restrictions),
            ..Default::default()
        };
        let _cut = status.ended.clone().drop_guard();
        let _on_end = status.ended.clone().drop_guard();
        let client = Client {
            known,
            status: status.clone(),
            _on_end,
        };
        let handle = client::connect_stream(Arc::new(config), wire, client).await?;
        Ok(Self {
            handle,
            status,
            _cut,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.status.ended.is_cancelled() && !self.handle.is_closed()
    }

    pub(crate) fn has_channels(&self) -> bool {
        self.is_open() && self.channels() > 0
    }

    pub(crate) fn channels(&self) -> usize {
        Arc::strong_count(&self.status.channels) - 1
    }

    pub(crate) async fn open_session(self: &Arc<Self>) -> Result<Pipe, NoChannel> {
        match self.open(None).await {
            Err(russh::Error::ChannelOpenFailure(_)) => Err(NoChannel::Forbidden),
            other => other.map_err(|_| NoChannel::Closed),
        }
    }

    pub(crate) async fn open_forward(
        self: &Arc<Self>,
        address: &str,
        port: u16,
    ) -> Result<Pipe, NoChannel> {
        let start = Instant::now();
        match self.open(Some((address.to_owned(), port))).await {
            Ok(pipe) => return Ok(pipe),
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed)) => {}
            Err(russh::Error::ChannelOpenFailure(_)) => return Err(NoChannel::Forbidden),
            Err(_) => return Err(NoChannel::Closed),
        }
        // russh wakes us before it calls the handler; after a ping it has done both.
        let end = Instant::now();
        self.handle
            .send_ping()
            .await
            .map_err(|_| NoChannel::Closed)?;
        let failures = lock(&self.status.forward_failures);
        let mut reasons = indexmap::IndexSet::new();
        for (when, reason) in failures.iter().rev().filter(|(when, _)| *when >= start) {
            reasons.insert(reason.clone());
            if *when >= end {
                break;
            }
        }
        Err(match reasons.is_empty() {
            true => NoChannel::Forbidden,
            false => NoChannel::Failed(reasons.into_iter().collect()),
        })
    }

    /// In a task of its own, so that a channel confirmed after its caller gave up is closed.
    async fn open(self: &Arc<Self>, forward: Option<(String, u16)>) -> Result<Pipe, russh::Error> {
        let (this, counted) = (self.clone(), self.status.channels.clone());
        let opening = tokio::spawn(async move {
            let channel: Channel<Msg> = match forward {
                None => this.handle.channel_open_session().await?,
                Some((address, port)) => {
                    this.handle
                        .channel_open_direct_tcpip(address, port.into(), "127.0.0.1", 0)
                        .await?
                }
            };
            Ok(Pipe::new(channel, this, counted))
        });
        opening.await.unwrap_or(Err(russh::Error::Disconnect))
    }

    pub(crate) async fn close(&self) {
        let goodbye = async {
            let _ = self
                .handle
                .disconnect(russh::Disconnect::ByApplication, "", "")
                .await;
            self.status.ended.cancelled().await;
        };
        let _ = tokio::time::timeout(Duration::from_millis(200), goodbye).await;
        self.status.ended.cancel();
    }
}

fn algorithms(known: &KnownHosts, restrictions: &Restrictions) -> Preferred {
    let allowed = restrictions.algorithms.clone();
    let (mut keys, mut certificates) = (allowed.host_keys, allowed.host_certificates);
    if !known.has_ca() && !keys.is_empty() {
        certificates.clear();
    }
    keys.sort_by_key(|key| !known.has_key_for(key));
    certificates.sort_by_key(|key| !known.has_key_for(key));
    Preferred {
        host_key_certificates: certificates.into(),
        key: keys.into(),
        kex: allowed.kex.into(),
        cipher: allowed.ciphers.into(),
        mac: allowed.macs.into(),
        ..Preferred::default()
    }
}

/// russh's own limits keep a nonce from being used twice, so they can only be lowered.
fn rekey_limits(restrictions: &Restrictions) -> Limits {
    let most = Limits::default();
    let bytes = restrictions.rekey_bytes.unwrap_or(usize::MAX);
    let time = restrictions.rekey_time.unwrap_or(Duration::MAX);
    Limits {
        rekey_write_limit: most.rekey_write_limit.min(bytes),
        rekey_read_limit: most.rekey_read_limit.min(bytes),
        rekey_time_limit: most.rekey_time_limit.min(time),
    }
}
