//! A client of OCI registries: where a repository is, and requests that log in when asked to.

mod challenge;
mod image;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use http::{Method, StatusCode};
use reqwest::Url;
use serde_json::Value;

use self::challenge::Challenge;
use super::transfer::FetchError;
use super::{
    Downloads, Progress, Request, Response, Transport, redirect_fault, refuse_credentials, transfer,
};
use crate::base::event::Failure;
use crate::base::lock;
use crate::base::secret::Secret;
pub(crate) use image::Name;

/// A token may end between its issue and its use.
const MOST_LOGINS: u32 = 3;
const CREDENTIALS_HELP: &str =
    "artifacts.logins or runtime.registries holds the credentials for a registry";

/// What the pulls of one run share.
#[derive(Default)]
pub(super) struct Shared {
    /// The `Authorization` that each repository was last given.
    grants: Mutex<HashMap<String, Secret>>,
    /// By checksum. Docker Hub counts each request for one against its limit.
    manifests: Mutex<HashMap<String, Vec<u8>>>,
    /// By image. Its holder alone looks the tag up.
    lookups: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

#[derive(Clone)]
pub(crate) struct Repository<'a> {
    downloads: &'a Downloads,
    transport: &'a dyn Transport,
    /// `oci://HOST/PATH`, by which its credentials are found.
    address: String,
    path: String,
    /// Up to and with `/v2`.
    api: String,
    ca: Option<String>,
    /// The registry that a mirror is asked to stand in for.
    namespace: Option<String>,
    /// Added to the help if the registry gives no answer at all.
    help_if_unreachable: Option<&'static str>,
}

impl Downloads {
    /// The repository at `HOST/PATH` or `oci://HOST/PATH`. No mirror is applied.
    pub(crate) fn repository(&self, address: &str) -> Repository<'_> {
        let name = address.trim_start_matches("oci://");
        let (host, path) = name.split_once('/').unwrap_or((name, ""));
        let known = self.settings.registries.iter().find(|r| r.host == host);
        let scheme = match known.is_some_and(|entry| entry.plain_http) {
            true => "http",
            false => "https",
        };
        let dialled = match host {
            "docker.io" => "registry-1.docker.io",
            other => other,
        };
        Repository {
            downloads: self,
            transport: self,
            address: format!("oci://{name}"),
            path: path.to_owned(),
            api: format!("{scheme}://{dialled}/v2"),
            ca: known.and_then(|entry| entry.ca.clone()),
            namespace: None,
            help_if_unreachable: None,
        }
    }

    /// Where to ask for `name`, in order: the runtime's mirrors of its registry, then the registry.
    pub(crate) fn sources<'a>(
        &'a self,
        name: &Name,
        moved_to: Option<&str>,
        transport: &'a dyn Transport,
    ) -> Vec<Repository<'a>> {
        let upstream = format!("{}/{}", name.host, name.path);
        let moved = match moved_to {
            Some(to) if !upstream.starts_with(&format!("{to}/")) => format!("{to}/{}", name.path),
            _ => upstream,
        };
        let address = self.settings.mirrored(&format!("oci://{moved}"));
        let origin = Repository {
            transport,
            ..self.repository(&address)
        };
        let host = address.split('/').nth(2).unwrap_or_default();
        let mirrors = (self.settings.registry_mirrors.iter()).filter(|(of, _)| of == host);
        let mirror = |(_, url): &(String, String)| {
            let place = url.split('/').nth(2).unwrap_or_default();
            let listed = self.repository(&format!("{place}/{}", origin.path));
            Repository {
                transport,
                // As containerd reads it.
                api: match url.contains("/v2/") || url.ends_with("/v2") {
                    true => url.clone(),
                    false => format!("{url}/v2"),
                },
                ca: listed.ca.clone().or(origin.ca.clone()),
                namespace: Some(host.to_owned()),
                ..listed
            }
        };
        let mut sources = Vec::from_iter(mirrors.map(mirror));
        sources.push(origin);
        sources
    }
}

impl Repository<'_> {
    pub(crate) fn without_tls(mut self) -> Self {
        self.api = self.api.replacen("https://", "http://", 1);
        self
    }

    pub(crate) fn with_help_if_unreachable(mut self, help: &'static str) -> Self {
        self.help_if_unreachable = Some(help);
        self
    }

    /// The address of `rest`, such as `manifests/v1` or `blobs/uploads/`.
    pub(crate) fn url(&self, rest: &str) -> String {
        let query = self.namespace.as_ref().map(|host| format!("?ns={host}"));
        let query = query.unwrap_or_default();
        format!("{}/{}/{rest}{query}", self.api, self.path)
    }

    /// A request for [`Self::url`].
    pub(crate) fn request(&self, method: Method, rest: &str) -> Request {
        Request::new(method, self.url(rest))
    }

    /// Logs in when challenged, and tries again after a transient error. Any other status is an answer.
    pub(crate) async fn send(&self, request: Request) -> Result<Response, Failure> {
        let mut logins = 0;
        loop {
            let request = self.granted(request.clone());
            let response = self.send_retrying(&request).await?;
            let is_challenge =
                response.status == StatusCode::UNAUTHORIZED && self.owns(&response.url);
            let challenge = response.header("www-authenticate").map(Challenge::parse);
            let Some(challenge) = challenge.filter(|_| is_challenge && logins < MOST_LOGINS) else {
                return Ok(response);
            };
            match self.log_in(&challenge, &request.method).await? {
                Some(grant) if Some(&grant) != request.authorization.as_ref() => {
                    lock(&self.downloads.pulls.grants).insert(self.url(""), grant);
                }
                _ => return Ok(response),
            }
            logins += 1;
        }
    }

    /// The body at `rest`, which must be there.
    pub(crate) async fn get(&self, rest: &str, accept: &str) -> Result<Vec<u8>, Failure> {
        let request = self
            .request(Method::GET, rest)
            .with_header("accept", accept);
        let response = self.send(request).await?;
        match response.status {
            StatusCode::OK => Ok(response.body),
            _ => Err(self.refusal(&response)),
        }
    }

    /// Keeps the blob with this checksum, which belongs to the manifest `of`.
    pub(crate) async fn save_blob(
        &self,
        sha256: &str,
        of: &str,
        progress: Progress<'_>,
    ) -> Result<(), Failure> {
        let mut logins = 0;
        loop {
            let request =
                self.granted(self.request(Method::GET, &format!("blobs/sha256:{sha256}")));
            match self.transport.save(&request, sha256, progress).await {
                Err(failure) if transfer::is_unauthorized(&failure) && logins < MOST_LOGINS => {}
                other => return other,
            }
            logins += 1;
            // A small request brings a new token, unless another pull has got one meanwhile.
            if self.granted(request.clone()).authorization == request.authorization {
                let manifest = format!("manifests/{of}");
                self.get(&manifest, image::MANIFEST_TYPES).await?;
            }
        }
    }

    /// The failure for an unexpected status, with the registry's message.
    pub(crate) fn refusal(&self, response: &Response) -> Failure {
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let reason = body.pointer("/errors/0/message").and_then(Value::as_str);
        let reason = reason.map(|text| format!(": {:.200}", text.replace(char::is_control, " ")));
        let (status, reason) = (response.status, reason.unwrap_or_default());
        let failure = self.about(failure!("it answered {status}{reason}"));
        failure.with_help(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => CREDENTIALS_HELP,
            _ => "check the name and the version",
        })
    }

    fn about(&self, mut failure: Failure) -> Failure {
        failure.message = format!("{}: {}", self.address, failure.message);
        failure
    }

    fn owns(&self, url: &Url) -> bool {
        Url::parse(&self.api).is_ok_and(|api| api.origin() == url.origin())
    }

    fn granted(&self, request: Request) -> Request {
        let is_own = Url::parse(&request.url).is_ok_and(|url| self.owns(&url));
        let grants = lock(&self.downloads.pulls.grants);
        Request {
            authorization: grants.get(&self.url("")).filter(|_| is_own).cloned(),
            ca: self.ca.clone(),
            ..request
        }
    }

    async fn send_retrying(&self, request: &Request) -> Result<Response, Failure> {
        let is_unreachable = AtomicBool::new(false);
        let attempt = || async {
            let sent = self.transport.send(request).await;
            let has_no_answer = matches!(sent, Err(FetchError::Transient(..)));
            is_unreachable.store(has_no_answer, Ordering::Relaxed);
            let sent = sent.and_then(|reply| reply.transient_error().map_or(Ok(reply), Err));
            (sent, 0)
        };
        let policy = self.downloads.settings.retry;
        let sent = policy.run(0, attempt, &drop).await;
        sent.map_err(|mut failure| {
            if is_unreachable.load(Ordering::Relaxed)
                && let Some((help, more)) = failure.help.as_mut().zip(self.help_if_unreachable)
            {
                *help = format!("{help}; {more}");
            }
            self.about(failure)
        })
    }

    async fn log_in(
        &self,
        challenge: &Challenge,
        method: &Method,
    ) -> Result<Option<Secret>, Failure> {
        let basic = self.downloads.settings.basic(&self.address)?;
        if basic.is_some() {
            refuse_credentials(&self.api)?;
        }
        if !challenge.is_bearer {
            return Ok(basic);
        }
        let unusable = |cause: &str| self.about(Failure::new(cause));
        let actions = match *method {
            Method::GET | Method::HEAD => "pull",
            _ => "pull,push",
        };
        let url = (challenge.token_url(&format!("repository:{}:{actions}", self.path)))
            .ok_or_else(|| unusable("it asks for a token, and names no server for one"))?;
        let is_weaker = Url::parse(&self.api).is_ok_and(|api| redirect_fault(&api, &url).is_some());
        if basic.is_some() && is_weaker {
            return Err(unusable("it asks for credentials over plain HTTP"));
        }
        let request = Request {
            authorization: basic,
            ca: self.ca.clone(),
            ..Request::new(Method::GET, url)
        };
        let response = self.send_retrying(&request).await?;
        if response.status != StatusCode::OK {
            return Err(self.refusal(&response).with_help(CREDENTIALS_HELP));
        }
        let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let is_token = |text: &&str| !text.is_empty() && !text.contains(char::is_control);
        let token = (["token", "access_token"].into_iter())
            .find_map(|key| body.get(key)?.as_str().filter(is_token))
            .ok_or_else(|| unusable("its token server gave no token"))?;
        Ok(Some(Secret::new(format!("Bearer {token}"))))
    }
}
