//! One file over HTTP: asked for again after a passing fault, from where it broke off.

use std::time::{Duration, Instant};

use http::header::{self, HeaderName};
use indicatif::HumanBytes;
use reqwest::{Certificate, Client, Response, StatusCode, Url, redirect};

use super::cache::Partial;
use super::{Progress, Settings, shown};
use crate::event::Failure;

pub(super) const MISMATCH: &str = "has the checksum";
const MOST_REDIRECTS: usize = 10;
/// A server that asks for more is not waited for.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);
const BETWEEN_REPORTS: Duration = Duration::from_millis(500);

pub(super) fn client(settings: &Settings) -> Result<Client, Failure> {
    let failed = |error| Failure::new(format!("cannot set up downloads: {}", causes(&error)));
    let pem = settings.authorities.as_deref().unwrap_or_default();
    let authorities = Certificate::from_pem_bundle(pem.as_bytes()).map_err(failed)?;
    let builder = || {
        Client::builder()
            .user_agent(concat!("provision/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(settings.patience.stall / 2)
            .read_timeout(settings.patience.stall)
            .referer(false)
            .redirect(redirect::Policy::custom(follow))
    };
    // A system with no authorities at all can still reach a plain HTTP mirror.
    (builder().tls_certs_merge(authorities.clone()).build())
        .or_else(|_| builder().tls_certs_only(authorities).build())
        .map_err(failed)
}

fn follow(attempt: redirect::Attempt) -> redirect::Action {
    let is_secure = |url: &Url| url.scheme() == "https";
    if attempt.previous().len() > MOST_REDIRECTS {
        attempt.error("too many redirects")
    } else if attempt.previous().iter().any(is_secure) && !is_secure(attempt.url()) {
        attempt.error("it redirects from HTTPS to plain HTTP")
    } else {
        attempt.follow()
    }
}

/// An error and its causes in one line, with no address's login or query.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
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

enum Setback {
    /// Worth another try, after this long if the server said so.
    Passing(String, Option<Duration>),
    Final(Failure),
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Final(failure)
    }
}

pub(super) struct Transfer<'a> {
    pub client: &'a Client,
    pub settings: &'a Settings,
    pub upstream: &'a str,
    pub sha256: Option<&'a str>,
    pub progress: Progress<'a>,
}

impl Transfer<'_> {
    /// Completes `partial`, and gives its checksum.
    pub async fn fill(&self, partial: &mut Partial) -> Result<String, Failure> {
        let patience = self.settings.patience;
        let (mut failures, mut furthest) = (0, partial.length);
        loop {
            let (cause, asked) = match self.attempt(partial).await {
                Ok(sha256) => return Ok(sha256),
                Err(Setback::Final(failure)) => return Err(failure),
                Err(Setback::Passing(cause, asked)) => (cause, asked),
            };
            failures = match partial.length > furthest {
                true => 1,
                false => failures + 1,
            };
            furthest = furthest.max(partial.length);
            let pause = patience.pause(failures).max(asked.unwrap_or_default());
            if pause > LONGEST_PAUSE {
                let pause = humantime::format_duration(Duration::from_secs(pause.as_secs()));
                return Err(self.failure(format!("{cause}, and asks to wait {pause}")));
            }
            if failures >= patience.attempts {
                let failure = self.failure(format!("{cause} ({failures} attempts)"));
                return Err(failure
                    .with_help("HTTPS_PROXY names a proxy, and artifacts.mirrors another server"));
            }
            (self.progress)(format!("{}: {cause}; trying again", self.name()));
            tokio::time::sleep(pause).await;
        }
    }

    async fn attempt(&self, partial: &mut Partial) -> Result<String, Setback> {
        let mut response = self.ask(partial).await?;
        let is_resumed = self.begin(&response, partial).await?;
        let total = (response.content_length()).map(|rest| rest.saturating_add(partial.length));
        let mut reported = Instant::now();
        while let Some(chunk) = (response.chunk().await).map_err(|error| self.broken(error))? {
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
            return Err(Setback::Passing("only a part came".into(), None));
        }
        let found = partial.sha256().await?;
        let Some(expected) = self.sha256.filter(|expected| *expected != found) else {
            return Ok(found);
        };
        partial.restart(None).await?;
        let cause = format!("it {MISMATCH} {found}, not {expected}");
        Err(match is_resumed {
            true => Setback::Passing(cause, None),
            false => (self.failure(cause))
                .with_help("the server, or a proxy on the way, gives another file than expected")
                .into(),
        })
    }

    async fn ask(&self, partial: &Partial) -> Result<Response, Setback> {
        let url = self.settings.mirrored(self.upstream);
        let parsed = Url::parse(&url).ok();
        let parsed = (parsed.filter(|url| matches!(url.scheme(), "http" | "https")))
            .ok_or_else(|| self.failure("it is not an http or https URL".into()))?;
        // As parsed, so that `..` in a path cannot take a login elsewhere.
        let is_plain = !parsed.path().is_empty() && url.ends_with(parsed.path());
        let login = (self.settings).login(if is_plain { &url } else { parsed.as_str() })?;
        let mut request = self.client.get(parsed);
        if let Some((username, password)) = login {
            request = request.basic_auth(username, Some(password.expose()));
        }
        // With neither a checksum nor a validator, two versions of a file could be joined unseen.
        let validator = partial.validator();
        if partial.length > 0 && (self.sha256.is_some() || validator.is_some()) {
            request = request.header(header::RANGE, format!("bytes={}-", partial.length));
            if let Some(validator) = validator {
                request = request.header(header::IF_RANGE, validator);
            }
        }
        (self.progress)(format!("downloading {}", self.name()));
        request.send().await.map_err(|error| self.broken(error))
    }

    /// Makes `partial` what the body continues, and says whether it holds earlier bytes.
    async fn begin(&self, response: &Response, partial: &mut Partial) -> Result<bool, Setback> {
        let status = response.status();
        let cause = format!("the server answered {status}");
        let continues = range(response).is_some_and(|(start, _)| start == partial.length);
        let help = match status {
            StatusCode::OK => {
                let etag = text(response, header::ETAG).filter(|etag| !etag.starts_with("W/"));
                let validator = etag.or(text(response, header::LAST_MODIFIED));
                partial.restart(validator).await?;
                return Ok(false);
            }
            StatusCode::PARTIAL_CONTENT if continues => return Ok(true),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                partial.restart(None).await?;
                return Err(Setback::Passing(cause, None));
            }
            _ if status.is_server_error() || matches!(status.as_u16(), 408 | 429) => {
                let asked = text(response, header::RETRY_AFTER).and_then(retry_after);
                return Err(Setback::Passing(cause, asked));
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "artifacts.logins holds the login for a server"
            }
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => "put the proxy's login in its URL",
            _ => "check the address and the version",
        };
        Err(self.failure(cause).with_help(help).into())
    }

    fn broken(&self, error: reqwest::Error) -> Setback {
        if error.is_timeout() {
            return Setback::Passing("the server does not answer".into(), None);
        }
        let is_final = error.is_redirect() || error.is_builder();
        let cause = causes(&error.without_url());
        if cause.contains("invalid peer certificate") {
            let help = "artifacts.ca_file names the certificate of a private authority";
            return self.failure(cause).with_help(help).into();
        }
        match is_final {
            true => self.failure(cause).into(),
            false => Setback::Passing(cause, None),
        }
    }

    fn name(&self) -> String {
        let url = shown(self.upstream);
        url.rsplit('/').next().unwrap_or_default().to_owned()
    }

    fn failure(&self, cause: String) -> Failure {
        let upstream = shown(self.upstream);
        let from = match shown(&self.settings.mirrored(self.upstream)) {
            same if same == upstream => String::new(),
            mirror => format!(" from {mirror}"),
        };
        Failure::new(format!("cannot download {upstream}{from}: {cause}"))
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
