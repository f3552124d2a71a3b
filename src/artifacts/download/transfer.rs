//! One file over HTTP: asked for again after a transient error, from where it broke off.

use std::time::{Duration, Instant};

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use indicatif::HumanBytes;
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode, Url, redirect};

use super::cache::Partial;
use super::{Progress, Request, RetryPolicy, Settings, redirect_fault, shown};
use crate::base::event::Failure;

pub(super) const MISMATCH: &str = "has the checksum";
pub(crate) const MOST_REDIRECTS: usize = 10;
/// A server that asks for more is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const BETWEEN_REPORTS: Duration = Duration::from_millis(500);

pub(super) fn client(settings: &Settings, ca: Option<&str>) -> Result<Client, Failure> {
    let failed = |error| failure!("cannot set up downloads: {}", causes(&error));
    let pem = [settings.cas.as_deref(), ca]
        .map(Option::unwrap_or_default)
        .join("\n");
    let cas = Certificate::from_pem_bundle(pem.as_bytes()).map_err(failed)?;
    let builder = || {
        Client::builder()
            .user_agent(concat!("provision/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(settings.retry.stall / 2)
            .read_timeout(settings.retry.stall)
            .referer(false)
            .redirect(redirect::Policy::custom(follow))
    };
    // A system with no CAs at all can still reach a plain HTTP mirror.
    (builder().tls_certs_merge(cas.clone()).build())
        .or_else(|_| builder().tls_certs_only(cas).build())
        .map_err(failed)
}

fn follow(attempt: redirect::Attempt) -> redirect::Action {
    let from = attempt.previous().last();
    let fault = from.and_then(|from| redirect_fault(from, attempt.url()));
    if attempt.previous().len() > MOST_REDIRECTS {
        attempt.error("too many redirects")
    } else if let Some(fault) = fault {
        attempt.error(fault)
    } else {
        attempt.follow()
    }
}

/// An error and its causes in one line, with no URL's credentials or query.
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> = Vec::new();
    for error in std::iter::successors(Some(error), |error| error.source()) {
        let text = error.to_string();
        let words = text.split(' ').map(|word| match word.contains("://") {
            true => shown(word.trim_matches(['(', ')', '"', ',', ':'])),
            false => word.to_owned(),
        });
        let text = Vec::from_iter(words).join(" ");
        if !parts.iter().any(|earlier| earlier.contains(&text)) {
            parts.push(text);
        }
    }
    parts.join(": ")
}

pub enum FetchError {
    /// Worth another try, after this long if the server said so.
    Transient(String, Option<Duration>),
    Permanent(Failure),
}

impl From<Failure> for FetchError {
    fn from(failure: Failure) -> Self {
        Self::Permanent(failure)
    }
}

impl RetryPolicy {
    /// Repeats `attempt` while its errors are transient, and tells `on_retry` each cause.
    ///
    /// An attempt also gives the bytes that the file has by then, of which it had `length` at
    /// first. One that gets further than any before starts the count of failures again.
    pub async fn run<T, F>(
        &self,
        mut length: u64,
        attempt: impl Fn() -> F,
        on_retry: Progress<'_>,
    ) -> Result<T, Failure>
    where
        F: Future<Output = (Result<T, FetchError>, u64)>,
    {
        let mut failures = 0;
        loop {
            let (cause, asked, reached) = match attempt().await {
                (Ok(value), _) => return Ok(value),
                (Err(FetchError::Permanent(failure)), _) => return Err(failure),
                (Err(FetchError::Transient(cause, asked)), reached) => (cause, asked, reached),
            };
            failures = if reached > length { 1 } else { failures + 1 };
            length = length.max(reached);
            let pause = self.after(failures, &cause, asked)?;
            on_retry(cause);
            tokio::time::sleep(pause).await;
        }
    }

    /// The pause after so many failures in a row, or why there is no further attempt.
    pub(crate) fn after(
        &self,
        failures: u32,
        cause: &str,
        asked: Option<Duration>,
    ) -> Result<Duration, Failure> {
        let pause = self.pause(failures).max(asked.unwrap_or_default());
        let help = match cause.split(' ').any(|word| word == "429") {
            true => {
                "the server limits requests: log in with artifacts.logins, or use artifacts.mirrors or artifacts.image_registry"
            }
            false => {
                "HTTPS_PROXY names a proxy (for hosts, the key `proxy`), and artifacts.mirrors another server"
            }
        };
        if pause > LONGEST_PAUSE {
            let pause = humantime::format_duration(Duration::from_secs(pause.as_secs()));
            return Err(failure!("{cause}, and asks to wait {pause}").with_help(help));
        }
        if failures >= self.attempts {
            return Err(failure!("{cause} ({failures} attempts)").with_help(help));
        }
        Ok(pause)
    }
}

pub(crate) fn web_url(text: &str) -> Result<Url, Failure> {
    let is_web = |url: &Url| matches!(url.scheme(), "http" | "https");
    let url = Url::parse(text).ok().filter(is_web);
    url.ok_or_else(|| Failure::new("it is not an http or https URL"))
}

pub(super) fn build_request(client: &Client, request: &Request) -> Result<RequestBuilder, Failure> {
    let mut builder = client.request(request.method.clone(), web_url(&request.url)?);
    for (name, value) in &request.headers {
        builder = builder.header(*name, value);
    }
    if let Some(authorization) = &request.authorization {
        let mut value = HeaderValue::from_str(authorization.expose())
            .map_err(|_| Failure::new("the credentials cannot be put in a header"))?;
        value.set_sensitive(true);
        builder = builder.header(header::AUTHORIZATION, value);
    }
    Ok(builder)
}

pub(super) fn broken(error: reqwest::Error) -> FetchError {
    if error.is_timeout() {
        return FetchError::Transient("the server does not answer".into(), None);
    }
    let is_final = error.is_redirect() || error.is_builder();
    let cause = causes(&error.without_url());
    if cause.contains("invalid peer certificate") {
        let help = "artifacts.ca_file names the certificate of a private CA";
        return Failure::new(cause).with_help(help).into();
    }
    match is_final {
        true => Failure::new(cause).into(),
        false => FetchError::Transient(cause, None),
    }
}

fn answered(status: StatusCode) -> String {
    format!("the server answered {status}")
}

/// If `status` is worth another try.
pub(super) fn busy(status: StatusCode, headers: &HeaderMap) -> Option<FetchError> {
    let asked = headers
        .get(header::RETRY_AFTER)
        .and_then(|value| retry_after(value.to_str().ok()?));
    (status.is_server_error() || matches!(status.as_u16(), 408 | 429))
        .then(|| FetchError::Transient(answered(status), asked))
}

pub(crate) fn refusal(status: StatusCode) -> Failure {
    Failure::new(answered(status)).with_help(match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            "artifacts.logins holds the credentials for a server"
        }
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => "put the proxy's credentials in its URL",
        _ => "check the address and the version",
    })
}

pub(super) fn is_unauthorized(failure: &Failure) -> bool {
    failure
        .message
        .ends_with(&answered(StatusCode::UNAUTHORIZED))
}

/// A resumed file may have had a bad start, and so gets another try.
pub(crate) fn mismatch(found: &str, expected: &str, is_resumed: bool) -> FetchError {
    let cause = format!("it {MISMATCH} {found}, not {expected}");
    let help = "the server, or a proxy on the way, gives another file than expected";
    match is_resumed {
        true => FetchError::Transient(cause, None),
        false => Failure::new(cause).with_help(help).into(),
    }
}

pub(super) struct Transfer<'a> {
    pub client: &'a Client,
    pub settings: &'a Settings,
    pub upstream: &'a str,
    pub request: &'a Request,
    pub sha256: Option<&'a str>,
    pub progress: Progress<'a>,
}

impl Transfer<'_> {
    /// Completes `partial`, and gives its checksum.
    pub(crate) async fn fill(&self, partial: &mut Partial) -> Result<String, Failure> {
        let length = partial.length;
        // Only so that one closure can lend it to each attempt.
        let shared = tokio::sync::Mutex::new(partial);
        let attempt = || async {
            let mut partial = shared.lock().await;
            let result = self.attempt(&mut partial).await;
            (result, partial.length)
        };
        let report =
            |cause: String| (self.progress)(format!("{}: {cause}; trying again", self.name()));
        let filled = self.settings.retry.run(length, attempt, &report).await;
        filled.map_err(|failure| self.about(failure))
    }

    async fn attempt(&self, partial: &mut Partial) -> Result<String, FetchError> {
        let mut response = self.send(partial).await?;
        let is_resumed = self.begin(&response, partial).await?;
        let total = (response.content_length()).map(|rest| rest.saturating_add(partial.length));
        let mut reported = Instant::now();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            partial.append(&chunk).await?;
            if reported.elapsed() > BETWEEN_REPORTS {
                reported = Instant::now();
                let of = total.map(|total| format!(" of {}", HumanBytes(total)));
                let (done, of) = (HumanBytes(partial.length), of.unwrap_or_default());
                (self.progress)(format!("downloading {}: {done}{of}", self.name()));
            }
        }
        // A server may send less of a range than was asked for.
        if range(&response).is_some_and(|(_, whole)| whole > Some(partial.length)) {
            return Err(FetchError::Transient("only a part came".into(), None));
        }
        let found = partial.sha256().await?;
        let Some(expected) = self.sha256.filter(|expected| *expected != found) else {
            return Ok(found);
        };
        partial.restart(None).await?;
        Err(mismatch(&found, expected, is_resumed))
    }

    async fn send(&self, partial: &Partial) -> Result<Response, FetchError> {
        let mut builder = build_request(self.client, self.request)?;
        // With neither a checksum nor a validator, two versions of a file could be joined unseen.
        let validator = partial.validator();
        if partial.length > 0 && (self.sha256.is_some() || validator.is_some()) {
            builder = builder.header(header::RANGE, format!("bytes={}-", partial.length));
            if let Some(validator) = validator {
                builder = builder.header(header::IF_RANGE, validator);
            }
        }
        (self.progress)(format!("downloading {}", self.name()));
        builder.send().await.map_err(broken)
    }

    /// Makes `partial` what the body continues, and says whether it holds earlier bytes.
    async fn begin(&self, response: &Response, partial: &mut Partial) -> Result<bool, FetchError> {
        let status = response.status();
        let continues = range(response).is_some_and(|(start, _)| start == partial.length);
        match status {
            StatusCode::OK => {
                let etag = text(response, header::ETAG).filter(|etag| !etag.starts_with("W/"));
                let validator = etag.or(text(response, header::LAST_MODIFIED));
                partial.restart(validator).await?;
                Ok(false)
            }
            StatusCode::PARTIAL_CONTENT if continues => Ok(true),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                partial.restart(None).await?;
                Err(FetchError::Transient(answered(status), None))
            }
            _ => Err(busy(status, response.headers()).unwrap_or_else(|| refusal(status).into())),
        }
    }

    fn name(&self) -> String {
        let url = shown(self.upstream);
        url.rsplit('/').next().unwrap_or_default().to_owned()
    }

    fn about(&self, mut failure: Failure) -> Failure {
        let upstream = shown(self.upstream);
        let from = match shown(&self.request.url) {
            same if same == upstream => String::new(),
            mirror => format!(" from {mirror}"),
        };
        failure.message = format!("cannot download {upstream}{from}: {}", failure.message);
        failure
    }
}

fn text(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Where a partial body starts, and the length of the whole if the server knows it.
fn range(response: &Response) -> Option<(u64, Option<u64>)> {
    let range = text(response, header::CONTENT_RANGE)?.strip_prefix("bytes ")?;
    let (start, whole) = (range.split_once('-')?.0, range.split_once('/')?.1);
    Some((start.parse().ok()?, whole.parse().ok()))
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    if let Ok(seconds) = text.trim().parse() {
        return Some(Duration::from_secs(seconds));
    }
    let then = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
    then.duration_since(jiff::Timestamp::now()).try_into().ok()
}
