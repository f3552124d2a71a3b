//! HTTP over a stream that is already open, such as a tunnel through SSH.

use std::io;

use futures::TryStreamExt;
use http_body_util::{BodyDataStream, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite};
use tokio_util::io::StreamReader;

pub(crate) type Body = Full<Bytes>;
pub(crate) type Request = http::Request<Body>;
pub(crate) type Response = http::Response<Incoming>;
pub(crate) type Stream = Box<dyn Duplex>;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// Sends one request. The stream closes once the body has been read or dropped.
pub(crate) async fn send(stream: Stream, request: Request) -> hyper::Result<Response> {
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}

/// The deepest cause, since hyper's errors print only their kind.
pub(crate) fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(deeper) = error.source() {
        error = deeper;
    }
    error.to_string()
}

pub(crate) fn reader(body: Incoming) -> impl AsyncBufRead + Unpin + Send {
    StreamReader::new(BodyDataStream::new(body).map_err(io::Error::other))
}
