//! Listing, fetching and storing objects in an S3 bucket, by signed URLs.

use std::path::Path;
use std::time::Duration;

use http::Method;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use tokio::io::AsyncWriteExt;

use super::transfer::{self, FetchError};
use super::{Body, Downloads, Request, Transport};
use crate::base::event::Failure;
use crate::base::secret::Secret;

/// A request must only begin within it.
const VALIDITY: Duration = Duration::from_secs(900);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bucket {
    pub endpoint: String,
    pub region: String,
    pub name: String,
    /// The folder of this cluster's objects, with no slash at either end.
    pub prefix: String,
    /// The access key's id and its secret, or why they cannot be had.
    pub credentials: Result<(Secret, Secret), String>,
    /// Certificates in PEM.
    pub ca: Option<String>,
}

impl Bucket {
    pub(crate) fn needs_system_cas(&self) -> bool {
        self.ca.is_none() && self.endpoint.starts_with("https:")
    }

    pub(crate) fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    fn failure(&self, key: &str, cause: impl std::fmt::Display) -> Failure {
        failure!("{} at {}: {cause}", self.url(key), self.endpoint)
            .with_help("check etcd.backup.s3, its two environment variables, and the name")
    }

    fn broken(&self, key: &str, error: FetchError) -> Failure {
        match error {
            FetchError::Transient(cause, _) => self.failure(key, cause),
            FetchError::Permanent(failure) => self.failure(key, failure),
        }
    }

    fn request(
        &self,
        method: Method,
        key: &str,
        sign: impl FnOnce(&rusty_s3::Bucket, &Credentials) -> reqwest::Url,
    ) -> Result<Request, Failure> {
        let (id, secret) = (self.credentials.as_ref()).map_err(|why| self.failure(key, why))?;
        let (name, region) = (self.name.clone(), self.region.clone());
        let bucket = rusty_s3::Bucket::new(
            transfer::web_url(&self.endpoint)?,
            UrlStyle::Path,
            name,
            region,
        )
        .map_err(|error| self.failure(key, error))?;
        let url = sign(&bucket, &Credentials::new(id.expose(), secret.expose()));
        Ok(Request {
            ca: self.ca.clone(),
            ..Request::new(method, url)
        })
    }

    async fn exchange(
        &self,
        downloads: &Downloads,
        key: &str,
        request: &Request,
    ) -> Result<Vec<u8>, Failure> {
        let response = (downloads.send(request).await).map_err(|error| self.broken(key, error))?;
        match response.status.is_success() {
            true => Ok(response.body),
            false => Err(self.failure(key, format!("the server answered {}", response.status))),
        }
    }

    /// The keys that begin with `prefix`.
    pub(crate) async fn list(
        &self,
        downloads: &Downloads,
        prefix: &str,
    ) -> Result<Vec<String>, Failure> {
        let (mut keys, mut next) = (Vec::new(), None::<String>);
        loop {
            let request = self.request(Method::GET, prefix, |bucket, credentials| {
                let mut list = bucket.list_objects_v2(Some(credentials));
                list.with_prefix(prefix);
                if let Some(token) = next.take() {
                    list.with_continuation_token(token);
                }
                list.sign(VALIDITY)
            })?;
            let body = self.exchange(downloads, prefix, &request).await?;
            let page = ListObjectsV2::parse_response(&String::from_utf8_lossy(&body))
                .map_err(|error| self.failure(prefix, error))?;
            keys.extend(page.contents.into_iter().map(|object| object.key));
            next = page.next_continuation_token;
            if next.is_none() {
                return Ok(keys);
            }
        }
    }

    pub(crate) async fn put(
        &self,
        downloads: &Downloads,
        key: &str,
        file: &Path,
    ) -> Result<(), Failure> {
        let request = self.request(Method::PUT, key, |bucket, credentials| {
            bucket.put_object(Some(credentials), key).sign(VALIDITY)
        })?;
        let request = request.with_body(Body::File(file.to_owned()));
        self.exchange(downloads, key, &request).await.map(drop)
    }

    pub(crate) async fn get(
        &self,
        downloads: &Downloads,
        key: &str,
        file: &Path,
    ) -> Result<(), Failure> {
        let request = self.request(Method::GET, key, |bucket, credentials| {
            bucket.get_object(Some(credentials), key).sign(VALIDITY)
        })?;
        let broken = |error| self.broken(key, transfer::broken(error));
        let unwritable = |error| failure!("cannot write {}: {error}", file.display());
        let asking = transfer::build_request(&downloads.client(&request)?, &request)?;
        let mut response = asking.send().await.map_err(broken)?;
        if !response.status().is_success() {
            return Err(self.failure(key, format!("the server answered {}", response.status())));
        }
        let mut out = tokio::fs::File::create(file).await.map_err(unwritable)?;
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            out.write_all(&chunk).await.map_err(unwritable)?;
        }
        out.flush().await.map_err(unwritable)
    }
}
