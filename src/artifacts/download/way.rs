//! Requests, apart from who makes them: the operator's machine, or a host.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures::future::BoxFuture;
use http::{HeaderMap, Method, StatusCode, header};
use reqwest::Url;

use super::transfer::{self, Setback};
use super::{Downloads, Progress, Settings};
use crate::base::event::Failure;
use crate::base::secret::Secret;

/// Of an answer that is held in memory. Registries apply it to manifests.
pub const MOST_ANSWER_BYTES: usize = 4 << 20;

#[derive(Clone, Default)]
pub struct Ask {
    pub method: Method,
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: Body,
    /// The header's value. It follows no redirect to another server.
    pub authorization: Option<Secret>,
    /// Certificates in PEM, trusted besides those of the settings.
    pub authority: Option<String>,
}

#[derive(Clone, Default)]
pub enum Body {
    #[default]
    None,
    Bytes(Vec<u8>),
    File(PathBuf),
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// After redirects.
    pub url: Url,
}

pub trait Way: Sync {
    /// One attempt, with its redirects.
    fn ask<'a>(&'a self, ask: &'a Ask) -> BoxFuture<'a, Result<Answer, Setback>>;

    /// Keeps the body by its checksum, with retries. Asks for nothing that it holds already.
    fn save<'a>(
        &'a self,
        ask: &'a Ask,
        sha256: &'a str,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>>;
}

impl Ask {
    pub fn new(method: Method, url: impl Into<String>) -> Self {
        Self {
            method,
            url: url.into(),
            ..Self::default()
        }
    }

    pub fn with_header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn with_body(self, body: Body) -> Self {
        Self { body, ..self }
    }
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// If its status is worth another try.
    pub fn setback(&self) -> Option<Setback> {
        transfer::busy(self.status, &self.headers)
    }
}

impl Settings {
    /// The request for a file, at its mirror and with its login.
    pub fn ask_for(&self, upstream: &str) -> Result<Ask, Failure> {
        let mut ask = Ask::new(Method::GET, self.mirrored(upstream));
        // As parsed, so that `..` in a path cannot take a login elsewhere.
        let parsed = Url::parse(&ask.url).ok();
        let changed = parsed.filter(|url| url.path().is_empty() || !ask.url.ends_with(url.path()));
        ask.authorization = self.basic(changed.as_ref().map_or(&ask.url, Url::as_str))?;
        Ok(ask)
    }

    pub(super) fn basic(&self, url: &str) -> Result<Option<Secret>, Failure> {
        Ok(self.login(url)?.map(|(username, password)| {
            let pair = STANDARD.encode(format!("{username}:{}", password.expose()));
            Secret::new(format!("Basic {pair}"))
        }))
    }
}

impl Downloads {
    async fn exchange(&self, ask: &Ask) -> Result<Answer, Setback> {
        let client = self.client(ask)?;
        let request = transfer::request(&client, ask)?;
        let request = match &ask.body {
            Body::None if matches!(ask.method, Method::GET | Method::HEAD) => request,
            Body::None => request.header(header::CONTENT_LENGTH, 0),
            Body::Bytes(bytes) => request.body(bytes.clone()),
            Body::File(path) => {
                let unreadable =
                    |error| Failure::new(format!("cannot read {}: {error}", path.display()));
                let file = tokio::fs::File::open(path).await.map_err(unreadable)?;
                let length = file.metadata().await.map_err(unreadable)?.len();
                request.header(header::CONTENT_LENGTH, length).body(file)
            }
        };
        let mut response = request.send().await.map_err(transfer::broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(transfer::broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > MOST_ANSWER_BYTES {
                return Err(Failure::new("the answer is larger than 4 MiB").into());
            }
        }
        Ok(Answer {
            status: response.status(),
            headers: response.headers().clone(),
            url: response.url().clone(),
            body,
        })
    }
}

impl Way for Downloads {
    fn ask<'a>(&'a self, ask: &'a Ask) -> BoxFuture<'a, Result<Answer, Setback>> {
        Box::pin(self.exchange(ask))
    }

    fn save<'a>(
        &'a self,
        ask: &'a Ask,
        sha256: &'a str,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let saving = self.obtain_by(&ask.url, Some(ask), Some(sha256), progress);
        Box::pin(async { saving.await.map(drop) })
    }
}
