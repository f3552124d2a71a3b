//! Requests that a host makes itself. Redirects, logins and retries are decided here.

use futures::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use reqwest::Url;

use crate::artifacts::download::{self, Answer, Ask, Progress, Setback, Settings, Way, shown};
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::{Host, User};

/// On a host. Downloads wait here, laid out as an OCI image, until they are put to use.
pub(super) const WORK_FOLDER: &str = "/var/lib/provision/downloads";

pub struct Remote<'a> {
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
    answer: Option<Answer>,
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
    async fn get(&self, ask: &Ask, url: &Url, sha256: &str) -> Result<Report, Failure> {
        let is_first_server = Url::parse(&ask.url).is_ok_and(|own| own.origin() == url.origin());
        let login = ask.authorization.as_ref().filter(|_| is_first_server);
        let login = login.map(|own| format!("Authorization: {}", own.expose()));
        let headers = (ask.headers.iter()).map(|(name, value)| format!("{name}: {value}"));
        let cas = self.settings.cas.iter().chain(&ask.authority);
        let script = sh!(
            "work={}\n{}\n{}\nget {} {} {} {}",
            WORK_FOLDER,
            self.environment,
            Script::code(include_str!("remote.sh")),
            url,
            Vec::from_iter(headers.chain(login)).join("\n"),
            Vec::from_iter(cas.cloned()).join("\n"),
            sha256
        );
        let output = self.host.run(&User::Root, &script).await?;
        let output = output.checked("download")?;
        let end = output.stdout.windows(3).position(|own| own == b"\n.\n");
        let (head, body) = (end.and_then(|end| output.stdout.split_at_checked(end)))
            .ok_or_else(|| Failure::new("the host's report of a download is cut short"))?;
        let head = String::from_utf8_lossy(head);
        let mut words = head.split_whitespace();
        let mut word = || words.next().unwrap_or_default();
        let said = String::from_utf8_lossy(output.stderr.as_ref());
        let broken = match word() {
            "0" => None,
            "unequipped" => {
                return Err(Failure::new("the host has no curl")
                    .with_help("install it, or set artifacts.delivery to push"));
            }
            "untrusted" => {
                return Err(
                    Failure::new("the host does not trust the server's certificate").with_help(
                        "artifacts.ca_file names the certificate of a private authority",
                    ),
                );
            }
            "unwritable" => return Err(Failure::new(format!("cannot write in {WORK_FOLDER}"))),
            _ => Some(said.lines().next().unwrap_or("it broke off").to_owned()),
        };
        Ok(Report {
            broken,
            had: word().parse().unwrap_or_default(),
            length: word().parse().unwrap_or_default(),
            sha256: word().to_owned(),
            answer: parse_head(&head).map(|(status, headers)| Answer {
                status,
                headers,
                body: body.get(3..).unwrap_or_default().to_vec(),
                url: url.clone(),
            }),
        })
    }

    async fn follow(&self, ask: &Ask, sha256: &str) -> Result<Report, Failure> {
        let mut url = download::web_url(&ask.url)?;
        for _ in 0..=download::MOST_REDIRECTS {
            let report = self.get(ask, &url, sha256).await?;
            let moved = report.answer.as_ref();
            let moved = moved.filter(|own| own.status.is_redirection());
            let Some(next) = moved.and_then(|own| url.join(own.header("location")?).ok()) else {
                return Ok(report);
            };
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(Failure::new("it redirects from HTTPS to plain HTTP"));
            }
            url = download::web_url(next.as_str())?;
        }
        Err(Failure::new("too many redirects"))
    }

    /// `furthest` is the greatest length that the file has had.
    async fn attempt(&self, ask: &Ask, sha256: &str, furthest: &mut u64) -> Result<(), Setback> {
        let report = self.follow(ask, sha256).await?;
        if report.sha256 == sha256 {
            return Ok(());
        }
        *furthest = report.length.max(*furthest);
        let (found, had) = (report.sha256.clone(), report.had);
        let answer = report.whole_answer()?;
        if let Some(setback) = answer.setback() {
            return Err(setback);
        }
        if !answer.status.is_success() && answer.status != StatusCode::RANGE_NOT_SATISFIABLE {
            return Err(download::refusal(answer.status).into());
        }
        let remove = sh!("rm -f {}", saved_path(sha256));
        (self.host.run(&User::Root, &remove).await).map_err(Failure::from)?;
        Err(download::mismatch(&found, sha256, had > 0))
    }

    async fn fill(&self, ask: &Ask, sha256: &str, progress: Progress<'_>) -> Result<(), Failure> {
        let (mut failures, mut furthest) = (0, 0);
        loop {
            progress(format!("downloading {}", shown(&ask.url)));
            let before = furthest;
            let (cause, asked) = match self.attempt(ask, sha256, &mut furthest).await {
                Ok(()) => return Ok(()),
                Err(Setback::Final(failure)) => return Err(failure),
                Err(Setback::Passing(cause, asked)) => (cause, asked),
            };
            failures = if furthest > before { 1 } else { failures + 1 };
            tokio::time::sleep(self.settings.patience.after(failures, &cause, asked)?).await;
        }
    }
}

impl Report {
    /// A refusal counts even if its body was cut.
    fn whole_answer(self) -> Result<Answer, Setback> {
        match (self.answer, self.broken) {
            (Some(answer), broken) if broken.is_none() || !answer.status.is_success() => Ok(answer),
            (_, broken) => Err(Setback::Passing(broken.unwrap_or("no answer".into()), None)),
        }
    }
}

impl Way for Remote<'_> {
    fn ask<'a>(&'a self, ask: &'a Ask) -> BoxFuture<'a, Result<Answer, Setback>> {
        Box::pin(async move { self.follow(ask, "").await?.whole_answer() })
    }

    fn save<'a>(
        &'a self,
        ask: &'a Ask,
        sha256: &'a str,
        progress: Progress<'a>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            self.fill(ask, sha256, progress).await.map_err(|mut own| {
                own.message = format!("cannot download {}: {}", shown(&ask.url), own.message);
                own
            })
        })
    }
}
