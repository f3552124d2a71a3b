//! TLS and HTTP to a port that only the host can reach, carried by its SSH connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tower::BoxError;
use tower::util::BoxCloneSyncService;

use crate::base::http::{Request, Response};
use crate::base::tls::client_config;
use crate::base::x509::Pair;
use crate::config::layout;
use crate::ssh;

/// Every API server's certificate covers this name.
pub(crate) const SERVER_NAME: &str = "kubernetes";

pub(crate) fn tls(ca: &str, credentials: &Pair) -> Result<TlsConnector, BoxError> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(ca.as_bytes()) {
        roots.add(certificate?)?;
    }
    let chain = vec![CertificateDer::from_pem_slice(
        credentials.certificate.as_bytes(),
    )?];
    let key = PrivateKeyDer::from_pem_slice(credentials.key.expose().as_bytes())?;
    let config = client_config()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)?;
    Ok(Arc::new(config).into())
}

/// A pool of connections to one API server.
pub(super) type Client = BoxCloneSyncService<Request, Response, legacy::Error>;

/// A client for the API server that listens at `address` on `host`.
pub(super) fn client(host: ssh::Host, address: String, tls: TlsConnector) -> Client {
    let connect = tower::service_fn(move |_: http::Uri| {
        let (host, address, tls) = (host.clone(), address.clone(), tls.clone());
        Box::pin(async move {
            let stream = host.dial(&address, layout::API_PORT).await?;
            let stream = tls
                .connect(ServerName::try_from(SERVER_NAME)?, stream)
                .await?;
            Ok::<_, BoxError>(Tunnel(TokioIo::new(stream)))
        })
    });
    Client::new(legacy::Client::builder(TokioExecutor::new()).build(connect))
}

/// Exists because hyper's pool wants its own trait on a connection.
struct Tunnel(TokioIo<TlsStream<ssh::Stream>>);

impl Connection for Tunnel {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl Write for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
