//! Requests that a host makes itself. Redirects, credentials and retries are decided here.

use futures::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use reqwest::Url;

use crate::artifacts::download::{
    self, FetchError, Progress, Request, Response, Settings, Transport, shown,
};
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::{Host, User};

/// On a host. Downloads wait here, laid out as an OCI image, until they are put to use.
pub(super) const WORK_FOLDER: &str = "/var/lib/provision/downloads";

pub(crate) struct Remote<'a> {
    pub host: &'a Host,
    pub settings: &'a Settings,
    /// Sets the proxy's variables.
    pub environment: Script,
}

/// What `get` reports.
struct Report {
    /// Why the transfer broke off, if it did.
    broken: Option<String>,
    had: u64,
    length: u64,
    sha256: String,
    response: Option<Response>,
}

pub(super) fn saved_path(sha256: &str) -> String {
    format!("{WORK_FOLDER}/blobs/sha256/{sha256}")
}

/// The last response in `head`.
fn parse_head(head: &str) -> Option<(StatusCode, HeaderMap)> {
    let (mut status, mut headers) = (None, HeaderMap::new());
    for line in head.lines() {
        if line.starts_with("HTTP/") {
            status = line.split_whitespace().nth(1)?.parse().ok();
            headers.clear();
        } else if let Some((name, value)) = line.split_once(':')
            && let (Ok(name), Ok(value)) = (
                HeaderName::try_from(name),
                HeaderValue::try_from(value.trim()),
            )
        {
            headers.try_append(name, value).ok()?;
        }
    }
    Some((status?, headers))
}

impl Remote<'_> {
    async fn get(&self, request: &Request, url: &Url, sha256: &str) -> Result<Report, Failure> {
        let is_first_server =
            Url::parse(&request.url).is_ok_and(|first| first.origin() == url.origin());
        let auth = request.authorization.as_ref().filter(|_| is_first_server);
        let auth = auth.map(|value| format!("Authorization: {}", value.expose()));
        let headers = (request.headers.iter()).map(|(name, value)| format!("{name}: {value}"));
        let cas = self.settings.cas.iter().chain(&request.ca);
        let script = sh!(
            "work={}\n{}\n{}\nget {} {} {} {}",
            WORK_FOLDER,
            self.environment,
            Script::code(include_str!("remote.sh")),
            url,
            Vec::from_iter(headers.chain(auth)).join("\n"),
            Vec::from_iter(cas.cloned()).join("\n"),
            sha256
        );
        let output = self.host.run(&User::Root, &script).await?;
        let output = output.checked("download")?;
        let end = output.stdout.windows(3).position(|bytes| bytes == b"\n.\n");
        let (head, body) = (end.and_then(|end| output.stdout.split_at_checked(end)))
            .ok_or_else(|| Failure::new("the host's report of a download is cut short"))?;
        let head = String::from_utf8_lossy(head);
        let mut words = head.split_whitespace();
        let mut word = || words.next().unwrap_or_default();
        let stderr = String::from_utf8_lossy(output.stderr.as_ref());
        let broken = match word() {
            "0" => None,
            "unequipped" => {
                return Err(Failure::new("the host has no curl")
                    .with_help("install it, or set artifacts.delivery to push"));
            }
            "untrusted" => {
                return Err(
                    Failure::new("the host does not trust the server's certificate")
                        .with_help("artifacts.ca_file names the certificate of a private CA"),
                );
            }
            "unwritable" => return Err(failure!("cannot write in {WORK_FOLDER}")),
            _ => Some(stderr.lines().next().unwrap_or("it broke off").to_owned()),
        };
        Ok(Report {
            broken,
            had: word().parse().unwrap_or_default(),
            length: word().parse().unwrap_or_default(),
            sha256: word().to_owned(),
            response: parse_head(&head).map(|(status, headers)| Response {
                status,
                headers,
                body: body.get(3..).unwrap_or_default().to_vec(),
                url: url.clone(),
            }),
        })
    }

    async fn follow(&self, request: &Request, sha256: &str) -> Result<Report, Failure> {
        let mut url = download::web_url(&request.url)?;
        for _ in 0..=download::MOST_REDIRECTS {
            let report = self.get(request, &url, sha256).await?;
            let moved = report.response.as_ref();
            let moved = moved.filter(|reply| reply.status.is_redirection());
            let Some(next) = moved.and_then(|reply| url.join(reply.header("location")?).ok())
            else {
                return Ok(report);
            };
            if let Some(fault) = download::redirect_fault(&url, &next) {
                return Err(Failure::new(fault));
            }
            url = download::web_url(next.as_str())?;
        }
        Err(Failure::new("too many redirects"))
    }

    /// Sets `length` to the bytes that the host has of an unfinished file.
    async fn attempt(
        &self,
        request: &Request,
        sha256: &str,
        length: &mut u64,
    ) -> Result<(), FetchError> {
        let report = self.follow(request, sha256).await?;
        if report.sha256 == sha256 {
            return Ok(());
        }
        *length = report.length;
        let (found, had) = (report.sha256.clone(), report.had);
        let response = report.whole_response()?;
        if let Some(error) = response.transient_error() {
            return Err(error);
        }
        if !response.status.is_success() && response.status != StatusCode::RANGE_NOT_SATISFIABLE {
            return Err(download::refusal(response.status).into());
        }
        let remove = sh!("rm -f {}", saved_path(sha256));
        (self.host.run(&User::Root, &remove).await).map_err(Failure::from)?;
        Err(download::mismatch(&found, sha256, had > 0))
    }
}

impl Report {
    /// A refusal counts even if its body was cut.
    fn whole_response(self) -> Result<Response, FetchError> {
        let counts = |reply: &Response| self.broken.is_none() || !reply.status.is_success();
        let response = self.response.filter(counts);
        response
            .ok_or_else(|| FetchError::Transient(self.broken.unwrap_or("no answer".into()), None))
    }
}

impl Transport for Remote<'_> {
    fn send<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Response, FetchError>> {
        Box::pin(async move { self.follow(request, "").await?.whole_response() })
    }

    fn save<'a>(
        &'a self,
        request: &'a Request,
        sha256: &'a str,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        let attempt = move || async move {
            progress(format!("downloading {}", shown(&request.url)));
            let mut length = 0;
            let result = self.attempt(request, sha256, &mut length).await;
            (result, length)
        };
        Box::pin(async move {
            let saved = self.settings.retry.run(0, attempt, &drop).await;
            saved.map_err(|mut error| {
                let url = shown(&request.url);
                error.message = format!("cannot download {url}: {}", error.message);
                error
            })
        })
    }
}
