//! The bytes under one connection: a socket, a jump host's channel or a ProxyCommand.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};
use tokio::time::{Sleep, sleep};
use tokio_util::bytes::BytesMut;
use tokio_util::io::poll_read_buf;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::config::Restrictions;
use crate::base::http::{Duplex, Stream};
use crate::base::lock;

/// The head start of each address of a name over the next, so that dead IPv6 costs little.
const NEXT_ADDRESS_AFTER: Duration = Duration::from_millis(250);
const READ_BUFFER: usize = 64 << 10;
const MAX_READ_AHEAD: usize = 64 << 20;

pub(crate) async fn tcp(host: &str, port: u16, only: &Restrictions) -> io::Result<TcpStream> {
    let source = only.bind_address;
    let families = [only.is_ipv4, source.map(|source| source.is_ipv4())];
    let mut addresses = Vec::from_iter(tokio::net::lookup_host((host, port)).await?);
    addresses.retain(|address| !families.contains(&Some(address.is_ipv6())));
    let connect = |(address, place)| async move {
        if place > 0 {
            sleep(NEXT_ADDRESS_AFTER * place).await;
        }
        connect_from(source, address).await
    };
    let mut attempts: FuturesUnordered<_> =
        addresses.into_iter().zip(0u32..).map(connect).collect();
    let mut first_error = None;
    while let Some(attempt) = attempts.next().await {
        match attempt {
            Ok(socket) => return socket.set_nodelay(true).map(|()| socket),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let none = "it has no address that AddressFamily and BindAddress allow";
    Err(first_error.unwrap_or_else(|| io::Error::other(none)))
}

async fn connect_from(source: Option<IpAddr>, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4()?,
        SocketAddr::V6(_) => TcpSocket::new_v6()?,
    };
    if let Some(source) = source {
        socket.bind(SocketAddr::new(source, 0))?;
    }
    socket.connect(address).await
}

/// Starts a ProxyCommand. Its last line of standard error is kept in `complaint`.
pub(crate) fn command(
    line: &str,
    complaint: Arc<Mutex<String>>,
) -> io::Result<(impl Duplex + use<>, Child)> {
    // Ctrl-C reaches the whole process group, and running steps still need their connection.
    let mut child = Command::new("/bin/sh")
        .args(["-c", &format!("trap '' INT; exec {line}")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("the ProxyCommand has no pipes"));
    };
    tokio::spawn(async move {
        let mut lines = BufReader::new(stderr).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            *lock(&complaint) = String::from_utf8_lossy(&line).trim().to_owned();
        }
    });
    Ok((tokio::io::join(stdout, stdin), child))
}

/// While a write is blocked russh neither reads nor sends keepalives. This reads ahead meanwhile,
/// since a proxy may in turn be blocked writing to us, and gives up in the end.
/// It can also be cut from outside.
pub(crate) struct Wire {
    inner: BufReader<Stream>,
    ahead: BytesMut,
    cut: Pin<Box<WaitForCancellationFutureOwned>>,
    timeout: Duration,
    blocked: Option<Pin<Box<Sleep>>>,
    _proxy: Option<Child>,
}

impl Wire {
    pub(crate) fn new(
        inner: Stream,
        proxy: Option<Child>,
        cut: CancellationToken,
        timeout: Duration,
    ) -> Self {
        Self {
            inner: BufReader::with_capacity(READ_BUFFER, inner),
            ahead: BytesMut::new(),
            cut: Box::pin(cut.cancelled_owned()),
            timeout,
            blocked: None,
            _proxy: proxy,
        }
    }

    fn read_ahead(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.ahead.len() < MAX_READ_AHEAD {
            self.ahead.reserve(READ_BUFFER);
            match poll_read_buf(Pin::new(&mut self.inner), cx, &mut self.ahead)? {
                Poll::Ready(0) | Poll::Pending => break,
                Poll::Ready(_) => self.blocked = None,
            }
        }
        Ok(())
    }

    fn wait<T>(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<T>> {
        self.cut
            .as_mut()
            .poll(cx)
            .map(|()| Err(io::ErrorKind::ConnectionAborted.into()))
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.ahead.is_empty() {
            let length = self.ahead.len().min(buf.remaining());
            buf.put_slice(&self.ahead.split_to(length));
            return Poll::Ready(Ok(()));
        }
        match Pin::new(&mut self.inner).poll_read(cx, buf) {
            Poll::Pending => self.wait(cx),
            ready => ready,
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let ready @ Poll::Ready(_) = Pin::new(&mut self.inner).poll_write(cx, buf) {
            self.blocked = None;
            return ready;
        }
        self.read_ahead(cx)?;
        let timeout = self.timeout;
        let blocked = self.blocked.get_or_insert_with(|| Box::pin(sleep(timeout)));
        match blocked.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Err(io::ErrorKind::TimedOut.into())),
            Poll::Pending => self.wait(cx),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    #[tokio::test]
    async fn a_peer_that_writes_before_it_reads_is_no_deadlock() {
        let (near, mut far) = tokio::io::duplex(16);
        let mut wire = Wire::new(
            Box::new(near),
            None,
            CancellationToken::new(),
            Duration::from_secs(5),
        );
        let (mut near_got, mut far_got) = ([0; 100], [0; 100]);
        let we = async {
            wire.write_all(&[1; 100]).await?;
            wire.read_exact(&mut near_got).await
        };
        let they = async {
            far.write_all(&[2; 100]).await?;
            far.read_exact(&mut far_got).await
        };
        tokio::try_join!(we, they).unwrap();
        assert_eq!((near_got, far_got), ([2; 100], [1; 100]));
    }
}
