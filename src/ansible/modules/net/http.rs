//! HTTP over the host's SSH connection, so that the host needs neither curl nor wget.

use std::io;
use std::time::Duration;

use http::header::{AUTHORIZATION, COOKIE, HOST, LOCATION, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use reqwest::Url;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

use super::connect::{self, basic, credentials_in};
use crate::ansible::modules::action::Staged;
use crate::ansible::modules::write::name_of;
use crate::ansible::modules::{ActionContext, ActionError, Args, Stop};
use crate::ansible::template::text_of;
use crate::base::http::send;
use crate::sh;

const MAX_REDIRECTS: usize = 10;
const MAX_BODY_SIZE: u64 = 64 << 20;

/// The given parameters, and those of every module that makes a request and a file.
macro_rules! with_request {
    ($($param:expr),* $(,)?) => {
        $crate::ansible::modules::attributes::with_attributes![
            $crate::ansible::modules::Param::required(&["url"], $crate::ansible::modules::Type::Text),
            $($param,)*
            $crate::ansible::modules::Param::optional(&["headers"], $crate::ansible::modules::Type::Any),
            $crate::ansible::modules::param::list(&["unredirected_headers"]),
            $crate::ansible::modules::param::text(&["http_agent"]),
            $crate::ansible::modules::param::count(&["timeout"]),
            $crate::ansible::modules::param::flag(&["force"]),
            $crate::ansible::modules::param::flag(&["force_basic_auth"]),
            $crate::ansible::modules::param::text(&["url_password", "password"]),
            $crate::ansible::modules::param::flag(&["use_proxy"]),
            $crate::ansible::modules::param::flag(&["validate_certs"]),
            $crate::ansible::modules::param::path(&["client_cert"]),
            $crate::ansible::modules::param::path(&["client_key"]),
            $crate::ansible::modules::attributes::MODE,
        ]
    };
}
pub(super) use with_request;

/// `url` without its credentials and query, which may be secret.
pub(crate) fn shown(url: &str) -> String {
    let url = url.split('?').next().unwrap_or(url);
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let server = rest.split('/').next().unwrap_or(rest);
    let start = server.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", rest.get(start..).unwrap_or(rest))
}

pub(crate) struct Request {
    pub url: Url,
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    limit: Duration,
}

pub(crate) struct Response {
    /// After any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The status line's reason phrase.
    reason: String,
    body: Incoming,
    limit: Duration,
}

impl Request {
    /// A GET with the task's headers. `seconds` is the default `timeout`.
    pub(crate) fn new(url: &str, seconds: u64, args: &Args) -> Result<Self, Stop> {
        let mut request = Self {
            url: Url::parse(url)
                .map_err(|error| format!("{} is not a URL: {error}", shown(url)))?,
            method: Method::GET,
            headers: HeaderMap::new(),
            body: Vec::new(),
            limit: Duration::from_secs(args.count("timeout").unwrap_or(seconds)),
        };
        request.set(
            USER_AGENT.as_str(),
            args.text("http_agent").unwrap_or("ansible-httpget"),
        )?;
        if args.is("force") {
            request.set("cache-control", "no-cache")?;
        }
        match args.values.get("headers") {
            None | Some(serde_json::Value::Null) => {}
            Some(serde_json::Value::Object(all)) => {
                all.iter()
                    .try_for_each(|(name, value)| request.set(name, &text_of(value)))?;
            }
            Some(_) => return Err(Stop::failed("`headers` must be a map")),
        }
        Ok(request)
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<(), Stop> {
        let header = HeaderName::try_from(name)
            .ok()
            .zip(HeaderValue::try_from(value).ok());
        let (name, value) = header.ok_or_else(|| format!("the header `{name}` is not valid"))?;
        let inserted = self.headers.try_insert(name, value);
        inserted.map(drop).map_err(|error| error.to_string().into())
    }

    /// Follows redirects, and answers a 401. Only the first server gets the credentials.
    pub(crate) async fn send(
        mut self,
        args: &Args,
        ctx: &ActionContext,
    ) -> Result<Response, ActionError> {
        let password = args.secret("url_password");
        let password = password.as_ref().map_or("", |secret| secret.expose());
        let given = args.given("url_username").map(|user| basic(user, password));
        let mut auth = given.or(credentials_in(&self.url));
        if let Some(auth) = auth.take_if(|_| args.is("force_basic_auth")) {
            self.set(AUTHORIZATION.as_str(), &auth)?;
        }
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(args, ctx).await?;
            if let Some(auth) = auth.take_if(|_| response.status == StatusCode::UNAUTHORIZED) {
                self.set(AUTHORIZATION.as_str(), &auth)?;
                continue;
            }
            let is_safe = self.method == Method::GET || self.method == Method::HEAD;
            let follows = match args.text("follow_redirects").unwrap_or("safe") {
                "none" | "no" | "false" | "False" => false,
                policy => is_safe || policy != "safe",
            };
            let next = response
                .header(LOCATION.as_str())
                .and_then(|place| self.url.join(place).ok());
            let Some(next) = next.filter(|_| follows && response.status.is_redirection()) else {
                return Ok(response);
            };
            if next.origin() != self.url.origin() {
                auth = None;
                for name in [AUTHORIZATION, COOKIE, HOST] {
                    self.headers.remove(name);
                }
            }
            for name in args.list("unredirected_headers") {
                self.headers.remove(name.to_lowercase());
            }
            if !is_safe && response.status.as_u16() < 307 {
                (self.method, self.body) = (Method::GET, Vec::new());
            }
            self.url = next;
        }
        Err("there are too many redirects".to_owned().into())
    }

    async fn send_once(&self, args: &Args, ctx: &ActionContext) -> Result<Response, ActionError> {
        let url = &self.url;
        if !["http", "https"].contains(&url.scheme()) {
            return Err(format!("{}:// is not supported", url.scheme()).into());
        }
        let connection = connect::open(url, self.limit, args, ctx).await?;
        let port = url.port().map_or(String::new(), |port| format!(":{port}"));
        let server = format!("{}{port}", url.host_str().unwrap_or_default());
        let query = url
            .query()
            .map_or(String::new(), |query| format!("?{query}"));
        let start = connection
            .proxy
            .as_ref()
            .map_or(String::new(), |_| format!("http://{server}"));
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri(format!("{start}{}{query}", url.path()));
        if !self.headers.contains_key(HOST) {
            request = request.header(HOST, server);
        }
        if self.body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&self.method)
        {
            request = request.header("content-length", 0);
        }
        if let Some(auth) = connection.proxy.as_ref().and_then(credentials_in) {
            request = request.header(PROXY_AUTHORIZATION, auth);
        }
        let request = self.headers.iter().fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        let request = request
            .body(self.body.clone().into())
            .map_err(|error| error.to_string())?;
        let answered = timeout(self.limit, send(connection.stream, request))
            .await
            .map_err(|_| "the request timed out".to_owned())?;
        let (head, body) = answered.map_err(|error| error.to_string())?.into_parts();
        let reason = match head.extensions.get::<hyper::ext::ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
            None => head.status.canonical_reason().unwrap_or_default().into(),
        };
        Ok(Response {
            url: url.clone(),
            reason,
            status: head.status,
            headers: head.headers,
            body,
            limit: self.limit,
        })
    }
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// In the words of Python's client, which roles look for.
    pub(crate) fn message(&self) -> String {
        match self.status.is_success() {
            true => format!(
                "OK ({} bytes)",
                self.header("content-length").unwrap_or("unknown")
            ),
            false => format!("HTTP Error {}: {}", self.status.as_u16(), self.reason),
        }
    }

    /// The name that the server suggests, or the last part of the path.
    pub(crate) fn file_name(&self) -> String {
        let suggested = self
            .header("content-disposition")
            .and_then(|value| value.split_once("filename="));
        let suggested = suggested.and_then(|(_, name)| name.split(';').next());
        let path = percent_encoding::percent_decode_str(self.url.path()).decode_utf8_lossy();
        match name_of(suggested.map_or(&*path, |name| name.trim_matches(['"', ' ']))) {
            "" | "." | ".." => "index.html".to_owned(),
            name => name.to_owned(),
        }
    }

    pub(crate) fn reader(self) -> impl AsyncRead + Unpin + Send {
        let limit = self.limit;
        let chunks = futures::stream::try_unfold(self.body, move |mut body| async move {
            let frame = timeout(limit, body.frame())
                .await?
                .transpose()
                .map_err(io::Error::other)?;
            Ok::<Option<(Bytes, _)>, io::Error>(
                frame.map(|frame| (frame.into_data().unwrap_or_default(), body)),
            )
        });
        tokio_util::io::StreamReader::new(Box::pin(chunks))
    }

    pub(crate) async fn bytes(self) -> Result<Vec<u8>, ActionError> {
        let mut bytes = Vec::new();
        let read = self
            .reader()
            .take(MAX_BODY_SIZE + 1)
            .read_to_end(&mut bytes)
            .await;
        match read.map_err(|error| format!("the reply broke off: {error}"))? as u64 > MAX_BODY_SIZE
        {
            true => Err("the reply is larger than 64 MiB: use get_url"
                .to_owned()
                .into()),
            false => Ok(bytes),
        }
    }
}

async fn get(url: &str, args: &Args, ctx: &ActionContext) -> Result<Response, ActionError> {
    let response = Request::new(url, 10, args)?.send(args, ctx).await?;
    match response.status.is_success() {
        true => Ok(response),
        false => Err(format!("{}: {}", shown(url), response.message()).into()),
    }
}

/// Stores what is at `url` on the host.
pub(in crate::ansible::modules) async fn download(
    url: &str,
    args: &Args,
    ctx: &ActionContext,
) -> Result<Staged, ActionError> {
    let response = get(url, args, ctx).await?;
    let name = if args.has("deb") {
        "download.deb".to_owned()
    } else {
        response.file_name()
    };
    ctx.stage(None, &name, response.reader()).await
}

/// The text at an HTTP or `file://` address.
pub(crate) async fn text_at(
    url: &str,
    args: &Args,
    ctx: &ActionContext,
) -> Result<String, ActionError> {
    let bytes = match url.strip_prefix("file://") {
        Some(path) => {
            ctx.run(sh!("cat -- {}", path))
                .await?
                .checked(&format!("reading {path}"))?
                .stdout
        }
        None => get(url, args, ctx).await?.bytes().await?,
    };
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn credentials_and_queries_are_not_shown() {
        assert_eq!(
            super::shown("https://u:p@ss@h:1/a@b?token=x"),
            "https://h:1/a@b"
        );
    }
}
