//! Counts the round trips of a protocol by its bytes: each answer that follows something sent.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::DropGuard;

use crate::base::timeline::{self, Trip};

#[derive(Debug)]
pub struct Metered<T> {
    inner: T,
    host: String,
    kind: Trip,
    /// When the first byte that has no answer yet was written.
    sent: Option<Duration>,
    is_over: Arc<AtomicBool>,
    guard: Option<DropGuard>,
}

impl<T> Metered<T> {
    /// Counts until `is_over`.
    pub(crate) fn new(inner: T, host: &str, kind: Trip, is_over: Arc<AtomicBool>) -> Self {
        Self {
            inner,
            host: host.to_owned(),
            kind,
            sent: None,
            is_over,
            guard: None,
        }
    }

    /// Drops `guard` when the stream is dropped.
    pub(crate) fn holding(mut self, guard: DropGuard) -> Self {
        self.guard = Some(guard);
        self
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Metered<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let polled = Pin::new(&mut self.inner).poll_read(cx, buf);
        if buf.filled().len() > before && self.sent.is_some() {
            let sent = self.sent.take();
            timeline::trip(&self.host, self.kind, sent);
        }
        polled
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Metered<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        if self.sent.is_none() && !self.is_over.load(Ordering::Relaxed) {
            self.sent = timeline::now();
        }
        Pin::new(&mut self.inner).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
