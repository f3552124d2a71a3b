//! One channel, which closes when dropped and never leaves a writer waiting on a dead peer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelWriteHalf};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio_util::bytes::{Bytes, BytesMut};
use tokio_util::sync::CancellationToken;

use super::Connection;
use crate::base::timeline::Trip;
use crate::ssh::meter::Metered;

/// How much is read from a source at once.
pub(crate) const CHUNK: usize = 256 << 10;

pub(crate) enum Received {
    Stdout(Bytes),
    Stderr(Bytes),
}

/// The channel has ended.
pub(crate) struct Closed;

#[derive(Clone)]
pub(crate) struct Writer {
    half: Arc<ChannelWriteHalf<Msg>>,
    closed: CancellationToken,
}

impl Writer {
    async fn unless_closed(
        &self,
        send: impl Future<Output = Result<(), russh::Error>>,
    ) -> Result<(), Closed> {
        let sent = self.closed.run_until_cancelled(send).await;
        sent.and_then(Result::ok).ok_or(Closed)
    }

    pub(crate) async fn exec(&self, command: &str) -> Result<(), Closed> {
        self.unless_closed(self.half.exec(true, command)).await
    }

    pub(crate) async fn write(&self, bytes: impl Into<Bytes>) -> Result<(), Closed> {
        self.unless_closed(self.half.data_bytes(bytes.into())).await
    }

    pub(crate) async fn end(&self) -> Result<(), Closed> {
        self.unless_closed(self.half.eof()).await
    }
}

pub(crate) struct Pipe {
    pub writer: Writer,
    pub connection: Arc<Connection>,
    received: mpsc::Receiver<Received>,
    /// While set, output closes the channel: left unread, it would block the whole connection.
    idle: Arc<AtomicBool>,
}

impl Pipe {
    pub(crate) fn new(
        channel: Channel<Msg>,
        connection: Arc<Connection>,
        counted: Arc<()>,
    ) -> Self {
        let (mut reader, half) = channel.split();
        let writer = Writer {
            half: Arc::new(half),
            closed: connection.status.ended.child_token(),
        };
        let (sender, received) = mpsc::channel(16);
        let idle = Arc::new(AtomicBool::new(false));
        let (closer, is_idle) = (writer.clone(), idle.clone());
        tokio::spawn(async move {
            loop {
                let message = tokio::select! {
                    message = reader.wait() => message,
                    () = sender.closed() => None,
                };
                let data = match message {
                    Some(ChannelMsg::Data { data }) => Received::Stdout(data),
                    Some(ChannelMsg::ExtendedData { data, .. }) => Received::Stderr(data),
                    Some(ChannelMsg::Eof | ChannelMsg::Close | ChannelMsg::Failure) | None => break,
                    Some(_) => continue,
                };
                if is_idle.load(Ordering::Relaxed) || sender.send(data).await.is_err() {
                    break;
                }
            }
            closer.closed.cancel();
            drop((reader, sender));
            let _ = closer.half.close().await;
            drop(counted);
        });
        Self {
            writer,
            connection,
            received,
            idle,
        }
    }

    pub(crate) async fn read(&mut self) -> Option<Received> {
        self.received.recv().await
    }

    pub(crate) fn set_idle(&self, idle: bool) {
        self.idle.store(idle, Ordering::Relaxed);
    }

    /// Open, with nothing waiting to be read.
    pub(crate) fn is_quiet(&self) -> bool {
        !self.writer.closed.is_cancelled() && self.connection.is_open() && self.received.is_empty()
    }

    /// The channel as a socket that first yields `already_read`.
    pub(crate) fn into_stream(mut self, host: &str, already_read: Vec<u8>) -> Stream {
        let (near, far) = tokio::io::duplex(CHUNK);
        let (mut from_user, mut to_user) = tokio::io::split(far);
        let (writer, dropped) = (self.writer.clone(), CancellationToken::new());
        let open = dropped.clone().drop_guard();
        let up = async move {
            let mut buffer = BytesMut::with_capacity(CHUNK);
            while from_user
                .read_buf(&mut buffer)
                .await
                .is_ok_and(|read| read > 0)
            {
                if writer.write(buffer.split()).await.is_err() {
                    break;
                }
                buffer.reserve(CHUNK / 8);
            }
            let _ = writer.end().await;
            dropped.cancelled().await;
        };
        tokio::spawn(async move {
            let down = async {
                let _ = to_user.write_all(&already_read).await;
                while let Some(received) = self.read().await {
                    if let Received::Stdout(data) = received {
                        // After a drop this fails, while `up` still sends what was written.
                        let _ = to_user.write_all(&data).await;
                    }
                }
            };
            tokio::select! { () = up => {}, () = down => {} }
        });
        Metered::new(near, host, Trip::Tunnel, Arc::default()).holding(open)
    }
}

/// A TCP connection made from a host.
pub(crate) type Stream = Metered<DuplexStream>;
