//! A connection to a web server, from the host and with the host's proxies and CAs.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use http::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tower::BoxError;

use crate::ansible::modules::{ActionContext, ActionError, Args};
use crate::base::http::{Body, Stream, root_cause, send};
use crate::base::secret::Secret;
use crate::base::shell::Script;
use crate::base::tls::{AnyCertificate, client_config};
use crate::sh;

pub(crate) struct Connection {
    pub stream: Stream,
    /// The proxy that this leads to, if the request itself must name the server.
    pub proxy: Option<Url>,
}

pub(crate) fn basic(user: &str, password: &str) -> String {
    format!(
        "Basic {}",
        BASE64_STANDARD.encode(format!("{user}:{password}"))
    )
}

/// The credentials in `url`, as the value of an `Authorization` header.
pub(crate) fn credentials_in(url: &Url) -> Option<String> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let password = Secret::new(decoded(url.password().unwrap_or_default()));
    (!url.username().is_empty()).then(|| basic(&decoded(url.username()), password.expose()))
}

fn endpoint(url: &Url) -> (&str, u16) {
    let name = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    (name, url.port_or_known_default().unwrap_or(80))
}

fn is_exempt(name: &str, port: u16, exempt: &str) -> bool {
    exempt
        .split(',')
        .map(|entry| entry.trim().trim_start_matches('.'))
        .any(|entry| {
            let network = entry
                .parse::<ipnet::IpNet>()
                .ok()
                .zip(name.parse::<IpAddr>().ok());
            ["*", name, &format!("{name}:{port}")].contains(&entry)
                || name.ends_with(&format!(".{entry}"))
                || network.is_some_and(|(network, address)| network.contains(&address))
        })
}

async fn proxy_for(url: &Url, ctx: &ActionContext) -> Result<Option<Url>, ActionError> {
    let script = Script::code(
        r#"printf '%s\n' "${http_proxy:-$HTTP_PROXY}" "${https_proxy:-$HTTPS_PROXY}" "${no_proxy:-$NO_PROXY}""#,
    );
    let settings = ctx.run(script).await?.text();
    let line = |at| settings.lines().nth(at).unwrap_or_default();
    let (proxy, (name, port)) = (line(usize::from(url.scheme() == "https")), endpoint(url));
    if proxy.is_empty() || is_exempt(name, port, line(2)) {
        return Ok(None);
    }
    let scheme = if proxy.contains("://") { "" } else { "http://" };
    match Url::parse(&format!("{scheme}{proxy}")) {
        Ok(proxy) if proxy.scheme() == "http" => Ok(Some(proxy)),
        _ => Err("the proxy must be an http:// address".to_owned().into()),
    }
}

pub(crate) async fn open(
    url: &Url,
    limit: Duration,
    args: &Args,
    ctx: &ActionContext,
) -> Result<Connection, ActionError> {
    let proxy = if args.allows("use_proxy") {
        proxy_for(url, ctx).await?
    } else {
        None
    };
    let (address, port) = endpoint(proxy.as_ref().unwrap_or(url));
    let mut stream: Stream = match ctx.host.dial_within(address, port, limit).await {
        Ok(stream) => Box::new(stream),
        Err(error) if error.is_unreachable() => return Err(error.into()),
        Err(error) => return Err(error.message.into()),
    };
    if url.scheme() == "http" {
        return Ok(Connection { stream, proxy });
    }
    let connector = TlsConnector::from(Arc::new(tls(args, ctx).await?));
    let name =
        ServerName::try_from(endpoint(url).0.to_owned()).map_err(|error| error.to_string())?;
    let secure = async {
        if let Some(proxy) = &proxy {
            stream = tunnel(stream, url, proxy).await?;
        }
        Ok::<_, BoxError>(connector.connect(name, stream).await?)
    };
    let secured = tokio::time::timeout(limit, secure)
        .await
        .map_err(|_| "TLS timed out".to_owned())?;
    let stream = Box::new(secured.map_err(|error| root_cause(&*error))?);
    Ok(Connection {
        stream,
        proxy: None,
    })
}

async fn tunnel(stream: Stream, url: &Url, proxy: &Url) -> Result<Stream, BoxError> {
    let target = format!("{}:{}", url.host_str().unwrap_or_default(), endpoint(url).1);
    let mut request = http::Request::connect(&target).header(HOST, &target);
    if let Some(auth) = credentials_in(proxy) {
        request = request.header(PROXY_AUTHORIZATION, auth);
    }
    let response = send(stream, request.body(Body::default())?).await?;
    match response.status().as_u16() {
        200 => Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?))),
        status => Err(format!("the proxy answered {status}").into()),
    }
}

async fn tls(args: &Args, ctx: &ActionContext) -> Result<ClientConfig, ActionError> {
    let read = async |script: Script, what: &str| {
        Ok::<_, ActionError>(ctx.run(script).await?.checked(what)?.stdout)
    };
    let builder = client_config().map_err(|error| error.to_string())?;
    let builder = if args.allows("validate_certs") {
        let script = match args.text("ca_path") {
            Some(path) => sh!("cat -- {}", path),
            None => Script::code(
                r#"for file in "$SSL_CERT_FILE" /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem; do
  [ ! -r "$file" ] || exec cat -- "$file"
done
echo 'the host trusts no CA: install ca-certificates' >&2; exit 1"#,
            ),
        };
        let (pem, mut roots) = (
            read(script, "reading the CA certificates").await?,
            RootCertStore::empty(),
        );
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
        builder.with_root_certificates(roots)
    } else {
        builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyCertificate))
    };
    let Some(certificate) = args.text("client_cert") else {
        return Ok(builder.with_no_client_auth());
    };
    let script = sh!(
        "cat -- {} && echo && cat -- {}",
        certificate,
        args.text("client_key").unwrap_or("/dev/null")
    );
    let pem = read(script, "reading the client's certificate").await?;
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| "there is no key for `client_cert`".to_owned())?;
    let chain = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    Ok(builder
        .with_client_auth_cert(chain, key)
        .map_err(|error| error.to_string())?)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_proxy_is_asked_for_a_tunnel_and_then_carries_bytes_both_ways() {
        let url = Url::parse("https://example.org/a").unwrap();
        let proxy = Url::parse("http://u:p@proxy:3128").unwrap();
        for (reply, expected) in [
            ("HTTP/1.0 200 Connection established\r\n\r\n", Ok(7)),
            ("HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", Ok(7)),
            ("HTTP/1.1 407 No\r\n\r\n", Err("the proxy answered 407")),
        ] {
            let (ours, mut theirs) = tokio::io::duplex(1024);
            let server = tokio::spawn(async move {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") {
                    head.push(theirs.read_u8().await.unwrap().into());
                }
                theirs.write_all(reply.as_bytes()).await.unwrap();
                if let Ok(byte) = theirs.read_u8().await {
                    theirs.write_u8(byte).await.unwrap();
                }
                head
            });
            let echoed = match tunnel(Box::new(ours), &url, &proxy).await {
                Ok(mut stream) => {
                    stream.write_u8(7).await.unwrap();
                    Ok(stream.read_u8().await.unwrap())
                }
                Err(error) => Err(error.to_string()),
            };
            assert_eq!(echoed, expected.map_err(str::to_owned));
            assert_eq!(
                server.await.unwrap(),
                "CONNECT example.org:443 HTTP/1.1\r\nHost: example.org:443\r\nProxy-Authorization: Basic dTpw\r\n\r\n"
            );
        }
    }

    #[test]
    fn no_proxy_names_hosts_domains_and_networks() {
        let exempt = "localhost, .example.org,10.0.0.0/8,web:81";
        for (name, expected) in [
            ("localhost", true),
            ("a.example.org", true),
            ("10.1.2.3", true),
            ("notexample.org", false),
            ("web", false),
        ] {
            assert_eq!(is_exempt(name, 80, exempt), expected, "{name}");
        }
    }
}
