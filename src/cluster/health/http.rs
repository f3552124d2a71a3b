//! Asking a health endpoint on a host's loopback address.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::{CONNECTION, HOST};
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tower::BoxError;

use super::Fault;
use crate::base::http::{Body, Stream, reader, root_cause, send};
use crate::base::tls::{AnyCertificate, client_config};
use crate::base::x509::Details;
use crate::ssh;

pub(crate) const LOOPBACK: &str = "127.0.0.1";
const LIMIT: Duration = Duration::from_secs(8);
const LONGEST_REPLY: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Scheme {
    Http,
    Https,
}

pub(crate) struct Reply {
    status: StatusCode,
    pub body: String,
}

impl Reply {
    /// The body, if the status is 200.
    pub(crate) fn success(self) -> Result<String, Fault> {
        match self.status.as_u16() {
            200 => Ok(self.body),
            status => Err(Fault::Unhealthy(format!(
                "it answers {status} {}",
                self.body.trim()
            ))),
        }
    }
}

async fn exchange(stream: Stream, path: &str) -> Result<Reply, BoxError> {
    let request = http::Request::get(path).header(HOST, LOOPBACK);
    let request = request.header(CONNECTION, "close").body(Body::default())?;
    let (head, body) = send(stream, request).await?.into_parts();
    let mut bytes = Vec::new();
    reader(body)
        .take(LONGEST_REPLY)
        .read_to_end(&mut bytes)
        .await?;
    Ok(Reply {
        status: head.status,
        body: String::from_utf8_lossy(&bytes).into_owned(),
    })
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
pub(crate) async fn served(
    host: &ssh::Host,
    address: impl Display,
    port: u16,
) -> Result<Details, String> {
    let asking = async {
        let stream = handshake(host.dial(&address.to_string(), port).await?).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let details = chain.first().and_then(|der| Details::of_der(der));
        details.ok_or_else(|| BoxError::from("its certificate cannot be read"))
    };
    match tokio::time::timeout(LIMIT, asking).await {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err(format!("port {port} does not answer")),
    }
}

pub(crate) async fn get(
    host: &ssh::Host,
    scheme: Scheme,
    port: u16,
    path: &str,
) -> Result<Reply, Fault> {
    let asking = async {
        let stream = host.dial(LOOPBACK, port).await?;
        let reply = async {
            match scheme {
                Scheme::Http => exchange(Box::new(stream), path).await,
                Scheme::Https => exchange(Box::new(handshake(stream).await?), path).await,
            }
        };
        reply
            .await
            .map_err(|error| Fault::Unknown(root_cause(&*error)))
    };
    let answer = tokio::time::timeout(LIMIT, asking).await;
    answer.unwrap_or_else(|_| Err(Fault::Unknown(format!("port {port} does not answer"))))
}
