//! Asking a health endpoint on a host's loopback address.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tower::BoxError;

use crate::pki::Details;
use crate::ssh;
use crate::tls::{AnyCertificate, client_config};

pub const LOOPBACK: &str = "127.0.0.1";
const LIMIT: Duration = Duration::from_secs(8);
const LONGEST_REPLY: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Scheme {
    Http,
    Https,
}

async fn exchange(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    path: &str,
) -> Result<String, BoxError> {
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .await?;
    stream.flush().await?;
    let mut reply = Vec::new();
    // A reply that ends without TLS's goodbye is still a reply.
    let read = stream.take(LONGEST_REPLY).read_to_end(&mut reply).await;
    let reply = String::from_utf8_lossy(&reply);
    match reply.split(' ').nth(1) {
        Some("200") => Ok(reply.into_owned()),
        Some(status) => {
            let body = reply.split_once("\r\n\r\n").unwrap_or_default().1;
            Err(format!("{path} answers {status} {}", body.trim()).into())
        }
        None => Err(read.map_or_else(BoxError::from, |_| "the connection was closed".into())),
    }
}

/// The scheduler and the controller manager sign their own certificates, in memory.
/// SSH has already proved which host this is, and the request carries no credentials.
async fn handshake(stream: ssh::Stream) -> Result<TlsStream<ssh::Stream>, BoxError> {
    let config = client_config()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate));
    let tls = TlsConnector::from(Arc::new(config.with_no_client_auth()));
    Ok(tls.connect(ServerName::try_from(LOOPBACK)?, stream).await?)
}

/// The certificate that `host` serves at `address`, whether or not it is valid.
pub async fn served(host: &ssh::Host, address: IpAddr, port: u16) -> Result<Details, String> {
    let asking = async {
        let stream = handshake(host.dial(&address.to_string(), port).await?).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let details = chain.first().and_then(|own| Details::of_der(own));
        details.ok_or_else(|| BoxError::from("its certificate cannot be read"))
    };
    match tokio::time::timeout(LIMIT, asking).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!("port {port} does not answer")),
    }
}

pub async fn get(host: &ssh::Host, scheme: Scheme, port: u16, path: &str) -> Result<(), String> {
    reply(host, scheme, port, path).await.map(drop)
}

/// The whole reply, with its headers.
pub async fn reply(
    host: &ssh::Host,
    scheme: Scheme,
    port: u16,
    path: &str,
) -> Result<String, String> {
    let asking = async {
        let stream = host.dial(LOOPBACK, port).await?;
        match scheme {
            Scheme::Http => exchange(stream, path).await,
            Scheme::Https => exchange(handshake(stream).await?, path).await,
        }
    };
    match tokio::time::timeout(LIMIT, asking).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!("port {port} does not answer")),
    }
}
