//! Against a real server on loopback, which misbehaves on request.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::{TlsAcceptor, rustls};

use super::*;
use crate::base::hash::sha256;
use crate::base::secret::Secret;

const BODY: &[u8] = b"0123456789abcdefghij";
/// Ends a reply after which the server goes silent.
const STALL: &[u8] = b"<stall>";

pub(crate) struct Server {
    pub url: String,
    heads: Arc<Mutex<Vec<String>>>,
}

pub(crate) fn reply(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\n{headers}content-length: {length}\r\n\r\n"
    );
    [head.as_bytes(), body].concat()
}

async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(String) -> Vec<u8>,
) -> std::io::Result<()> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await?);
    }
    let reply = answer(String::from_utf8_lossy(&head).into_owned());
    let stalling = reply.strip_suffix(STALL);
    stream.write_all(stalling.unwrap_or(&reply)).await?;
    if stalling.is_some() {
        stream.read_u8().await?;
    }
    stream.shutdown().await
}

impl Server {
    /// `answer` is given each request's number and head.
    pub(crate) async fn start(
        tls: Option<TlsAcceptor>,
        answer: impl Fn(usize, &str) -> Vec<u8> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let heads = Arc::new(Mutex::new(Vec::new()));
        let (seen, answer) = (heads.clone(), Arc::new(answer));
        let answer = move |head: String| {
            let mut seen = seen.lock().unwrap();
            seen.push(head.clone());
            answer(seen.len() - 1, &head)
        };
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, answer) = (tls.clone(), answer.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => serve(tls.accept(stream).await?, answer).await,
                        None => serve(stream, answer).await,
                    }
                });
            }
        });
        Self { url, heads }
    }

    async fn replying(replies: Vec<Vec<u8>>) -> Self {
        Self::start(None, move |n, _| replies[n.min(replies.len() - 1)].clone()).await
    }

    pub(crate) fn heads(&self) -> Vec<String> {
        self.heads.lock().unwrap().clone()
    }

    fn source(&self, is_known: bool) -> Source {
        Source {
            url: format!("{}/v1/file", self.url),
            sha256: is_known.then(|| sha256(BODY)),
        }
    }
}

pub(crate) fn downloads_in(folder: &Path, adjust: impl FnOnce(&mut Settings)) -> Downloads {
    let mut settings = Settings {
        cache: Some(folder.join("cache")),
        ..Settings::default()
    };
    settings.retry.first_pause = Duration::from_millis(1);
    adjust(&mut settings);
    Downloads::new(settings, folder.join("cluster.lock"))
}

fn whole() -> Vec<u8> {
    reply("200 OK", "etag: \"a\"\r\n", BODY)
}

pub(super) fn cut(mut reply: Vec<u8>, missing: usize) -> Vec<u8> {
    reply.truncate(reply.len() - missing);
    reply
}

fn rest(from: usize) -> Vec<u8> {
    let range = format!("content-range: bytes {from}-19/20\r\n");
    reply("206 Partial Content", &range, &BODY[from..])
}

#[tokio::test]
async fn passing_faults_are_overcome() {
    let empty = |status, headers| reply(status, headers, b"");
    let other = || reply("200 OK", "", b"ZZZZZZZZZZZZZZZZZZZZ");
    let piecemeal = (1..9).map(|from| cut(rest(from), 19 - from));
    let piecemeal = [vec![cut(whole(), 19)], piecemeal.collect(), vec![rest(9)]].concat();
    let past = "retry-after: Sun, 06 Nov 1994 08:49:37 GMT\r\n";
    #[rustfmt::skip]
    let cases = [
        ("busy", true, vec![empty("429 Busy", past), empty("503 Down", ""), Vec::new(), whole()], None),
        ("moved", true, vec![empty("302 Found", "location: /else\r\n"), whole()], None),
        ("cut", false, vec![cut(whole(), 12), rest(8)], Some(8)),
        ("cut, and ranges ignored", true, vec![cut(whole(), 12), whole()], Some(8)),
        ("cut, with nothing to check against", false, vec![cut(other(), 12), whole()], None),
        ("cut, then another file", true, vec![cut(other(), 12), rest(8), whole()], None),
        ("range refused", true, vec![cut(whole(), 12), empty("416 No", ""), whole()], None),
        ("wrong range", false, vec![cut(whole(), 12), rest(3), whole()], None),
        ("cut again and again", true, piecemeal, Some(9)),
    ];
    for (case, is_known, replies, resumed_at) in cases {
        let (folder, count) = (tempfile::tempdir().unwrap(), replies.len());
        let server = Server::replying(replies).await;
        let downloads = downloads_in(folder.path(), |_| {});
        let fetched = downloads.fetch(&server.source(is_known)).await.expect(case);
        assert_eq!(fs::read(&fetched.path).unwrap(), BODY, "{case}");
        let heads = server.heads();
        assert_eq!(heads.len(), count, "{case}");
        let range = heads[count - 1].split_once("range: bytes=");
        let start = range.map(|(_, rest)| rest[..1].parse::<usize>().unwrap());
        assert_eq!(start, resumed_at, "{case}");
    }
}

#[tokio::test]
async fn a_stall_ends_and_the_next_run_resumes() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(None, |_, head| match head.contains("range: bytes=8-") {
        true => rest(8),
        false => [cut(whole(), 12), STALL.to_vec()].concat(),
    });
    let server = server.await;
    let hasty = downloads_in(folder.path(), |settings| {
        settings.retry.stall = Duration::from_secs(1);
        settings.retry.attempts = 1;
    });
    let failure = hasty.fetch(&server.source(false)).await.unwrap_err();
    assert!(failure.message.contains("does not answer"), "{failure}");
    let next = downloads_in(folder.path(), |_| {});
    let fetched = next.fetch(&server.source(false)).await.unwrap();
    assert_eq!(fetched.sha256, sha256(BODY));
    assert!(server.heads().last().unwrap().contains("if-range: \"a\""));
}

#[tokio::test]
async fn lasting_faults_are_named_without_credentials() {
    #[rustfmt::skip]
    let cases = [
        (reply("404 Not Found", "", b""), "404", 1),
        (reply("401 Unauthorized", "", b""), "401", 1),
        (reply("200 OK", "", b"other"), "has the checksum", 1),
        (reply("500 Oops", "", b""), "5 attempts", 5),
        (reply("429 Busy", "retry-after: 3600\r\n", b""), "asks to wait 1h", 1),
        (reply("302 Found", "location: /a?sig=hidden\r\n", b""), "too many redirects", 11),
    ];
    for (reply, cause, requests) in cases {
        let folder = tempfile::tempdir().unwrap();
        let server = Server::replying(vec![reply]).await;
        let mut source = server.source(true);
        source.url = source.url.replace("//", "//me:hidden@") + "?token=hidden";
        let downloads = downloads_in(folder.path(), |_| {});
        let failure = format!("{:?}", downloads.fetch(&source).await.unwrap_err());
        assert!(
            failure.contains(cause) && failure.contains("/v1/file"),
            "{failure}"
        );
        assert!(!failure.contains("hidden"), "{failure}");
        assert_eq!(server.heads().len(), requests, "{cause}");
        assert!(!folder.path().join("cache/sha256").exists());
    }
}

#[tokio::test]
async fn runs_share_one_download_and_damage_is_mended() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::replying(vec![whole()]).await;
    let (runs, source) = (
        [(); 4].map(|()| downloads_in(folder.path(), |_| {})),
        server.source(true),
    );
    let all = futures::future::try_join_all(runs.iter().map(|run| run.fetch(&source)));
    let path = all.await.unwrap().remove(0).path;
    assert_eq!(server.heads().len(), 1);
    fs::write(&path, "damaged").unwrap();
    assert_eq!(
        fs::read(runs[0].fetch(&source).await.unwrap().path).unwrap(),
        BODY
    );
    assert_eq!(server.heads().len(), 2);
}

#[tokio::test]
async fn the_first_checksum_is_pinned_by_upstream_address_and_holds() {
    let folder = tempfile::tempdir().unwrap();
    let lock = folder.path().join("cluster.lock");
    let old = "format: 1\nkubernetes: 1.34.3\n";
    fs::write(&lock, old).unwrap();
    let server = Server::replying(vec![whole(), reply("200 OK", "", b"changed")]).await;
    let run = || {
        downloads_in(folder.path(), |settings| {
            settings.mirrors = vec![
                ("https://up.invalid".into(), format!("{}/short", server.url)),
                (
                    "https://up.invalid/a".into(),
                    format!("{}/long/", server.url),
                ),
                (
                    "https://up.invalid/a/f".into(),
                    format!("{}/part", server.url),
                ),
            ];
        })
    };
    let source = Source {
        url: "https://up.invalid/a/file?token=hidden".into(),
        sha256: None,
    };
    let first = run();
    let fetched = first.fetch(&source).await.unwrap();
    assert!(server.heads()[0].starts_with("GET /long/file?token=hidden "));
    assert_eq!(fs::read_to_string(&lock).unwrap(), old);
    first.keep_pins().unwrap();
    assert_eq!(
        Pins::read(&lock).unwrap().0.kubernetes,
        "1.34.3".parse().ok()
    );
    Pins::update(&lock, |pins| pins.kubernetes = "1.35.0".parse().ok()).unwrap();
    let text = fs::read_to_string(&lock).unwrap();
    assert!(
        text.contains("https://up.invalid/a/file") && !text.contains("hidden"),
        "{text}"
    );
    assert_eq!(run().fetch(&source).await.unwrap(), fetched);
    assert_eq!(server.heads().len(), 1);
    fs::remove_file(&fetched.path).unwrap();
    let failure = run().fetch(&source).await.unwrap_err();
    assert!(failure.message.contains(&fetched.sha256), "{failure}");
    assert!(failure.help.as_ref().unwrap().contains("cluster.lock"));
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_to_another_server() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Server::replying(vec![whole()]).await;
    let location = format!("location: {}/blob\r\n", storage.url);
    let front = Server::replying(vec![reply("307 Moved", &location, b"")]).await;
    let downloads = downloads_in(folder.path(), |settings| {
        settings.logins.push(Credentials {
            url: format!("{}/v1", front.url),
            username: "me".into(),
            password: Ok(Secret::new("pw")),
        });
    });
    downloads.fetch(&front.source(true)).await.unwrap();
    assert!(front.heads()[0].contains("authorization: Basic bWU6cHc="));
    assert!(!storage.heads()[0].contains("authorization"));
    let beside = format!("{}/v10/file", front.url);
    assert_eq!(downloads.settings().login(&beside), Ok(None));
}

/// What a server on loopback needs for TLS, and the certificate that vouches for it.
pub(crate) fn tls() -> (TlsAcceptor, String) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key.into());
    (Arc::new(config.unwrap()).into(), issued.cert.pem())
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_when_named() {
    let folder = tempfile::tempdir().unwrap();
    let (acceptor, ca) = tls();
    let plain = Server::replying(vec![whole()]).await;
    let down = reply("302 Found", &format!("location: {}\r\n", plain.url), b"");
    let server = Server::start(Some(acceptor), move |n, _| {
        [whole(), down.clone()][n].clone()
    });
    let server = server.await;
    let stranger = downloads_in(folder.path(), |_| {});
    let failure = stranger.fetch(&server.source(true)).await.unwrap_err();
    assert!(
        failure.help.as_ref().unwrap().contains("ca_file"),
        "{failure}"
    );
    let trusting = downloads_in(folder.path(), |settings| settings.cas = Some(ca));
    trusting.fetch(&server.source(true)).await.unwrap();
    let failure = trusting.fetch(&server.source(false)).await.unwrap_err();
    assert!(failure.message.contains("to plain HTTP"), "{failure}");
}
