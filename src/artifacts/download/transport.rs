//! Requests, apart from who makes them: the operator's machine, or a host.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::BoxFuture;
use http::{HeaderMap, Method, StatusCode, header};
use reqwest::Url;

use super::plain_http::{has_credentials, refuse_credentials};
use super::transfer::{self, FetchError};
use super::{Downloads, Progress, Settings};
use crate::base::event::Failure;
use crate::base::secret::Secret;

/// The largest response that is held in memory. Registries apply the same limit to manifests.
const MOST_RESPONSE_BYTES: usize = 4 << 20;
/// In bytes per second.
const SLOWEST_UPLOAD: u64 = 100_000;

#[derive(Clone, Default)]
pub(crate) struct Request {
    pub method: Method,
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
    /// The header's value. It follows no redirect to another server.
    pub authorization: Option<Secret>,
    /// Certificates in PEM, trusted besides those of the settings.
    pub ca: Option<String>,
}

#[derive(Clone, Default)]
pub(crate) enum Body {
    #[default]
    None,
    Bytes(Vec<u8>),
    File(PathBuf),
}

pub(crate) struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// After redirects.
    pub url: Url,
}

pub(crate) trait Transport: Sync {
    /// One attempt, with its redirects.
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response, FetchError>>;

    /// Keeps the body by its checksum, with retries. Asks for nothing that it holds already.
    fn save<'a>(
        &'a self,
        request: &'a Request,
        sha256: &'a str,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>>;
}

impl Request {
    pub(crate) fn new(method: Method, url: impl Into<String>) -> Self {
        Self {
            method,
            url: url.into(),
            ..Self::default()
        }
    }

    pub(crate) fn with_header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub(crate) fn with_body(self, body: Body) -> Self {
        Self { body, ..self }
    }
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// If its status is worth another try.
    pub(crate) fn transient_error(&self) -> Option<FetchError> {
        transfer::busy(self.status, &self.headers)
    }
}

impl Settings {
    /// The request for a file, at its mirror and with its credentials.
    pub(crate) fn request_for(&self, upstream: &str) -> Result<Request, Failure> {
        let mut request = Request::new(Method::GET, self.mirrored(upstream));
        // As parsed, so that `..` in a path cannot take credentials elsewhere.
        let parsed = Url::parse(&request.url).ok();
        let changed =
            parsed.filter(|url| url.path().is_empty() || !request.url.ends_with(url.path()));
        request.authorization = self.basic(changed.as_ref().map_or(&request.url, Url::as_str))?;
        if request.authorization.is_some() || has_credentials(&request.url) {
            refuse_credentials(&request.url)?;
        }
        Ok(request)
    }

    pub(super) fn basic(&self, url: &str) -> Result<Option<Secret>, Failure> {
        Ok(self.login(url)?.map(|(username, password)| {
            let pair = STANDARD.encode(format!("{username}:{}", password.expose()));
            Secret::new(format!("Basic {pair}"))
        }))
    }
}

impl Downloads {
    async fn exchange(&self, request: &Request) -> Result<Response, FetchError> {
        let length = match &request.body {
            Body::File(path) => tokio::fs::metadata(path).await.map_or(0, |file| file.len()),
            _ => 0,
        };
        // The client's limit on a server's silence runs while the body is sent.
        let client = match length / SLOWEST_UPLOAD {
            0..5 => self.client(request)?,
            seconds => {
                let mut settings = self.settings.clone();
                settings.retry.stall += Duration::from_secs(seconds);
                transfer::client(&settings, request.ca.as_deref())?
            }
        };
        let builder = transfer::build_request(&client, request)?;
        let builder = match &request.body {
            Body::None if matches!(request.method, Method::GET | Method::HEAD) => builder,
            Body::None => builder.header(header::CONTENT_LENGTH, 0),
            Body::Bytes(bytes) => builder.body(bytes.clone()),
            Body::File(path) => {
                let unreadable = |error| failure!("cannot read {}: {error}", path.display());
                let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
                builder.header(header::CONTENT_LENGTH, length).body(file)
            }
        };
        let mut response = builder.send().await.map_err(transfer::broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(transfer::broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > MOST_RESPONSE_BYTES {
                return Err(Failure::new("the answer is larger than 4 MiB").into());
            }
        }
        Ok(Response {
            status: response.status(),
            headers: response.headers().clone(),
            url: response.url().clone(),
            body,
        })
    }
}

impl Transport for Downloads {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response, FetchError>> {
        Box::pin(self.exchange(request))
    }

    fn save<'a>(
        &'a self,
        request: &'a Request,
        sha256: &'a str,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let saving = self.obtain(&request.url, Some(request), Some(sha256), progress);
        Box::pin(async { saving.await.map(drop) })
    }
}
