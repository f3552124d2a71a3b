//! The Kubernetes API, reached through whichever control plane answers.

mod discovery;
mod error;
pub(crate) mod events;
pub(crate) mod fields;
mod transport;
mod typed;
mod watch;
pub(crate) mod webhook;

use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};
use std::time::Duration;

use http::Method;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use tower::ServiceExt;

pub(crate) use discovery::{Resource, escape};
pub(crate) use error::Error;
pub(crate) use fields::*;
use transport::Client;
pub(crate) use transport::SERVER_NAME;
pub(crate) use typed::parse;

use crate::base::event::Failure;
use crate::base::http::{Body, Response};
use crate::base::wait;
use crate::base::x509::{Ca, Profile};
use crate::host::membership::MemberRecord;
use crate::ssh;

/// The field manager of all that we write.
pub(crate) const MANAGER: &str = "provision";
/// Each takes a channel of the SSH connection.
const BULK_REQUESTS_AT_ONCE: usize = 6;
const READ_LIMIT: Duration = Duration::from_secs(20);
/// An admission webhook may take 30 s, and only the answer after that names it.
const WRITE_LIMIT: Duration = Duration::from_secs(32);
/// How long a request keeps trying other API servers. Outlasts an etcd election and a restart.
const FAILOVER_LIMIT: Duration = Duration::from_secs(45);
const CREDENTIAL_VALIDITY: Duration = Duration::from_secs(24 * 3600);

pub struct Api {
    servers: Vec<(String, Client)>,
    /// The server that answered last.
    current: AtomicUsize,
    known: discovery::Known,
    bulk: Semaphore,
}

/// Sends one request, and gives the answer as soon as its head has come.
async fn open(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<(&str, &Value)>,
) -> Result<Response, Error> {
    let builder = http::Request::builder()
        .method(method)
        .uri(format!("https://{SERVER_NAME}{path}"))
        .header(USER_AGENT, "provision");
    let built = match body {
        Some((kind, value)) => builder
            .header(CONTENT_TYPE, kind)
            .body(value.to_string().into()),
        None => builder.body(Body::default()),
    };
    let request = built.map_err(|error| Error::Refused {
        code: 400,
        message: format!("{path}: {error}"),
    })?;
    let response = client.clone().oneshot(request).await;
    response.map_err(|error| Error::unavailable(&error))
}

/// Whether a 429 or a 500 is about the request and not the server, and so for the caller to weigh.
fn is_verdict(path: &str, message: &str) -> bool {
    let of_the_object = [
        "typed patch object",
        "typed live object",
        "conversion webhook",
    ];
    (path.ends_with("/eviction") && webhook::silent(message).is_none())
        || of_the_object.iter().any(|words| message.contains(words))
        || (path.contains("fieldManager=") && message.contains("webhook"))
}

fn strictly(path: &str, dry_run: bool) -> String {
    let dry_run = if dry_run { "&dryRun=All" } else { "" };
    format!("{path}?fieldManager={MANAGER}&fieldValidation=Strict{dry_run}")
}

async fn ask(
    client: &Client,
    method: Method,
    path: &str,
    body: Option<(&str, &Value)>,
) -> Result<String, Error> {
    let limit = if method.is_safe() {
        READ_LIMIT
    } else {
        WRITE_LIMIT
    };
    let exchange = async {
        let (head, body) = open(client, method, path, body).await?.into_parts();
        let body = body
            .collect()
            .await
            .map_err(|error| Error::unavailable(&error))?;
        let answer = String::from_utf8_lossy(&body.to_bytes()).into_owned();
        let code @ 400.. = head.status.as_u16() else {
            return Ok(answer);
        };
        // A Status, or plain text from a health endpoint or for an unknown path.
        let message = match serde_json::from_str(&answer) {
            Ok(status @ Value::Object(_)) => text(&status, "/message").to_owned(),
            _ => answer.trim().to_owned(),
        };
        Err(Error::Refused { code, message })
    };
    // Boxed, since nearly every step's future would hold a copy.
    let answer = timeout(limit, Box::pin(exchange)).await;
    answer.map_err(|_| Error::Unavailable("the request timed out".into()))?
}

impl Api {
    /// Signs in with a certificate that exists only in memory and needs no binding to work.
    pub fn new<'a>(
        ca: &Ca,
        control_planes: impl IntoIterator<Item = (&'a MemberRecord, &'a ssh::Host)>,
    ) -> Result<Self, Failure> {
        let credentials = ca.issue(
            &Profile::client("provision", Some("system:masters")),
            None,
            CREDENTIAL_VALIDITY,
        )?;
        let tls = transport::tls(ca.certificate(), &credentials)
            .map_err(|error| failure!("cannot use the cluster's CA: {error}"))?;
        let server = |(member, host): (&MemberRecord, &ssh::Host)| {
            (
                member.name.clone(),
                transport::client(host.clone(), member.address.to_string(), tls.clone()),
            )
        };
        Ok(Self {
            servers: control_planes.into_iter().map(server).collect(),
            current: AtomicUsize::new(0),
            known: discovery::Known::default(),
            bulk: Semaphore::new(BULK_REQUESTS_AT_ONCE),
        })
    }

    /// Whether the API server on this control plane says that it is ready.
    pub(crate) async fn ready_on(&self, name: &str) -> Result<(), String> {
        let mut servers = self.servers.iter().enumerate();
        let (index, (_, client)) = servers
            .find(|(_, (server, _))| server == name)
            .ok_or("the host does not answer")?;
        match ask(client, Method::GET, "/readyz", None).await {
            Ok(_) => {
                self.current.store(index, Ordering::Relaxed);
                Ok(())
            }
            Err(Error::Refused { message, .. }) => {
                let failing = Vec::from_iter(message.lines().filter(|line| line.contains("[-]")));
                match failing.is_empty() {
                    true => Err(message),
                    false => Err(failing.join(", ")),
                }
            }
            Err(Error::Unavailable(reason)) => Err(reason),
            Err(other) => Err(other.to_string()),
        }
    }

    /// One server's metrics, as Prometheus text.
    pub(crate) async fn metrics_on(&self, name: &str) -> Result<String, Error> {
        let server = self.servers.iter().find(|(host, _)| host == name);
        let (_, client) =
            server.ok_or_else(|| Error::Unavailable(format!("{name} does not answer")))?;
        ask(client, Method::GET, "/metrics", None).await
    }

    /// The name of a control plane whose API server is ready now.
    pub(crate) async fn any_ready(&self) -> Result<&str, String> {
        let asks = self.servers.iter().map(|(name, _)| {
            Box::pin(async move {
                self.ready_on(name)
                    .await
                    .map(|()| name.as_str())
                    .map_err(|reason| format!("{name}: {reason}"))
            })
        });
        match asks.len() {
            0 => Err("no control plane answers over SSH".to_owned()),
            _ => futures::future::select_ok(asks).await.map(|(name, _)| name),
        }
    }

    fn server(&self) -> Result<(usize, &Client), Error> {
        let index = self.current.load(Ordering::Relaxed);
        let server = index
            .checked_rem(self.servers.len())
            .and_then(|index| self.servers.get(index));
        let (_, client) =
            server.ok_or_else(|| Error::Unavailable("no control plane answers over SSH".into()))?;
        Ok((index, client))
    }

    fn move_on_from(&self, index: usize) {
        let _ = self.current.compare_exchange(
            index,
            index.wrapping_add(1),
            Ordering::Relaxed,
            Ordering::Relaxed,
        );
    }

    /// Sends a request that is safe to repeat, to one server after another until one gives a verdict.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, Error> {
        // The status of the last answer, or 0 if there was none.
        let (start, status) = (Instant::now(), AtomicU16::new(0));
        let attempt = || async {
            let (index, client) = match self.server() {
                Ok(server) => server,
                Err(error) => return Ok(Err(error)),
            };
            let (code, reason) = match ask(client, method.clone(), path, body).await {
                Ok(text) => {
                    return Ok(Ok(
                        serde_json::from_str(&text).unwrap_or(Value::String(text))
                    ));
                }
                Err(Error::Refused {
                    code: code @ (429 | 500..),
                    message,
                }) if !is_verdict(path, &message) => (code, message),
                Err(Error::Unavailable(reason)) => (0, reason),
                Err(refusal) => return Ok(Err(refusal)),
            };
            if start.elapsed() >= webhook::GRACE && Box::pin(self.is_of_dead_webhook(&reason)).await
            {
                return Ok(Err(Error::failing(code, reason, true)));
            }
            status.store(code, Ordering::Relaxed);
            self.move_on_from(index);
            Err(reason)
        };
        let end = wait::until(FAILOVER_LIMIT, attempt).await;
        end.map_err(|reason| match status.load(Ordering::Relaxed) {
            0 => Error::Unavailable(reason),
            code => Error::failing(code, reason, false),
        })?
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>, Error> {
        match self.send(Method::GET, path, None).await {
            Err(error) if error.is(404) => Ok(None),
            result => result.map(Some),
        }
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>, Error> {
        let mut list = self.send(Method::GET, path, None).await?;
        Ok(list
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default())
    }

    /// Server-side apply. A field that we declare is ours, whoever edited it last.
    pub async fn apply(&self, path: &str, object: &Value, dry_run: bool) -> Result<Value, Error> {
        let path = strictly(path, dry_run) + "&force=true";
        let body = Some(("application/apply-patch+yaml", object));
        self.send(Method::PATCH, &path, body).await
    }

    pub(crate) async fn post(&self, path: &str, object: &Value) -> Result<Value, Error> {
        let body = Some(("application/json", object));
        self.send(Method::POST, path, body).await
    }

    pub async fn create(
        &self,
        collection: &str,
        object: &Value,
        dry_run: bool,
    ) -> Result<Value, Error> {
        self.post(&strictly(collection, dry_run), object).await
    }

    pub(crate) async fn merge_strictly(
        &self,
        path: &str,
        patch: &Value,
        dry_run: bool,
    ) -> Result<Value, Error> {
        self.merge(&strictly(path, dry_run), patch).await
    }

    /// Deletes the object with this uid and what it owns, but not a namesake that has taken its place.
    pub(crate) async fn delete_exactly(&self, path: &str, uid: &str) -> Result<(), Error> {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        self.delete_with(path, &options).await
    }

    /// Succeeds too if the object is gone, or no longer meets the preconditions in `options`.
    pub(crate) async fn delete_with(&self, path: &str, options: &Value) -> Result<(), Error> {
        let body = Some(("application/json", options));
        match self.send(Method::DELETE, path, body).await {
            Err(error) if error.is(404) || error.is(409) => Ok(()),
            result => result.map(drop),
        }
    }

    /// Asks one server once, for text that is not worth waiting for.
    pub(crate) async fn get_once(&self, path: &str) -> Result<String, Error> {
        let (_, client) = self.server()?;
        ask(client, Method::GET, path, None).await
    }

    /// Runs one of many requests when there is room for it.
    pub(crate) async fn in_turn<F: Future>(&self, request: F) -> F::Output {
        let _permit = self.bulk.acquire().await;
        request.await
    }

    pub(crate) async fn merge(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        let body = Some(("application/merge-patch+json", patch));
        self.send(Method::PATCH, path, body).await
    }

    /// Deletes an object, and says whether it was there.
    pub(crate) async fn delete(&self, path: &str) -> Result<bool, Error> {
        match self.send(Method::DELETE, path, None).await {
            Err(error) if error.is(404) => Ok(false),
            result => result.map(|_| true),
        }
    }
}
