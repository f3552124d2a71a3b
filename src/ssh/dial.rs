//! TCP connections made from a host.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::connection::NoChannel;
use super::output::last_lines;
use super::{Error, ErrorKind, Host, Stream};
use crate::base::shell::Script;
use crate::base::timeline::{Trip, round_trip};
use crate::sh;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: usize = 6;
/// A refusal comes at once, so a slower failure is not worth repeating to tell it from one.
const SLOWEST_REFUSAL: Duration = Duration::from_secs(2);
const RELAY: &str = include_str!("relay.sh");

impl Host {
    /// Connects from the host to `address`, giving up after ten seconds.
    pub async fn dial(&self, address: &str, port: u16) -> Result<Stream, Error> {
        self.dial_within(address, port, DIAL_TIMEOUT).await
    }

    /// [`dial`](Self::dial) with a limit of its own, which starts once the host is logged in to.
    pub(crate) async fn dial_within(
        &self,
        address: &str,
        port: u16,
        limit: Duration,
    ) -> Result<Stream, Error> {
        self.connect().await?;
        let dialled = tokio::time::timeout(limit, self.forward(address, port)).await;
        dialled.unwrap_or_else(|_| {
            let why = format!("no answer within {}", humantime::format_duration(limit));
            Err(self.not_dialled(address, port, &why))
        })
    }

    async fn forward(&self, address: &str, port: u16) -> Result<Stream, Error> {
        let mut why = "the SSH connection was lost".to_owned();
        let mut guard = None;
        for _ in 0..TRIES {
            if self.0.forwarding_forbidden.load(Ordering::Relaxed) {
                return self.relay(address, port).await;
            }
            let start = Instant::now();
            let connection = self.0.link.connection_with_room().await?;
            let opening = connection.open_forward(address, port);
            match round_trip(self.name(), Trip::Tunnel, opening).await {
                Ok(pipe) => return Ok(pipe.into_stream(self.name(), Vec::new())),
                Err(NoChannel::Closed) => {}
                Err(NoChannel::Forbidden) => {
                    let relayed = self.relay(address, port).await;
                    // A jump host with PermitOpen and no shell may still forward to other places.
                    self.0
                        .forwarding_forbidden
                        .store(relayed.is_ok(), Ordering::Relaxed);
                    return relayed;
                }
                Err(NoChannel::Failed(mut reasons)) => {
                    if let [only] = reasons.as_slice() {
                        return Err(self.not_dialled(address, port, only));
                    }
                    reasons.retain(|reason| !is_refusal(reason));
                    why = reasons.join(", or ");
                    if start.elapsed() > SLOWEST_REFUSAL {
                        break;
                    }
                    if guard.is_none() {
                        guard = Some(self.0.redial.lock().await);
                    }
                }
            }
        }
        Err(self.not_dialled(address, port, &why))
    }

    /// Where sshd forwards nothing, a program on the host copies the bytes.
    async fn relay(&self, address: &str, port: u16) -> Result<Stream, Error> {
        let script = sh!("set -- {} {}\n{}", address, port, Script::code(RELAY));
        let mut shell = self.shell(&None).await?;
        round_trip(self.name(), Trip::Tunnel, shell.replace_with(&script)).await?;
        // The relay prints `+` once it is connected.
        while shell.stdout.buffer.is_empty() {
            if let Err(lost) = shell.fill().await {
                return Err(match last_lines(&shell.stderr.buffer).lines().next() {
                    Some(line) => self.not_dialled(address, port, line),
                    None => lost,
                });
            }
        }
        let early = shell.stdout.buffer.into_iter().skip(1).collect();
        Ok(shell.pipe.into_stream(self.name(), early))
    }

    fn not_dialled(&self, address: &str, port: u16, why: &str) -> Error {
        let kind = if is_refusal(why) {
            ErrorKind::Refused
        } else {
            ErrorKind::Dial
        };
        Error::new(
            kind,
            format!("{} cannot reach {address} port {port}: {why}", self.name()),
        )
    }
}

fn is_refusal(reason: &str) -> bool {
    reason.to_lowercase().contains("connection refused")
}
