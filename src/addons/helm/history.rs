//! A release's revisions, as helm stores them: one Secret each.

use std::io::{self, Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::addons::release_name::ReleaseName;
use crate::base::event::Failure;
use crate::base::json::merge;
use crate::base::yaml;
use crate::cluster::api::{Api, count, items, text};
use crate::cluster::objects::Meta;
use crate::config::helm_typed;

/// On revisions that we made. Helm carries labels through upgrades and rollbacks.
pub(super) const MANAGED: &str = "provision/managed";
/// On revisions whose values came partly from Secrets.
pub(super) const SECRET_VALUES: &str = "provision/secret-values";
const MOST_BYTES: u64 = 256 << 20;

/// Helm's own JSON, which a dry run prints too.
#[derive(Clone, Default)]
pub(crate) struct Revision {
    pub body: Value,
    /// Its manifest. An object with no namespace is in the release's, if its kind has one.
    pub objects: Vec<Value>,
    pub is_ours: bool,
    pub has_secret_values: bool,
    /// Of its Secret.
    path: String,
}

impl Revision {
    pub(crate) fn new(body: Value) -> Result<Self, Failure> {
        Ok(Self {
            objects: documents(text(&body, "/manifest"))?,
            body,
            ..Self::default()
        })
    }

    pub(crate) fn number(&self) -> u64 {
        count(&self.body, "/version")
    }

    /// Helm's word: `deployed`, `failed`, `pending-upgrade`.
    pub(crate) fn status(&self) -> &str {
        text(&self.body, "/info/status")
    }

    pub(crate) fn first_deployed(&self) -> &str {
        text(&self.body, "/info/first_deployed")
    }

    pub(crate) fn description(&self) -> &str {
        text(&self.body, "/info/description")
    }

    pub(crate) fn chart_version(&self) -> &str {
        text(&self.body, "/chart/metadata/version")
    }

    /// The values that it was given, without the chart's own.
    pub(crate) fn config(&self) -> &Value {
        self.body.get("config").unwrap_or(&Value::Null)
    }

    pub(crate) fn hooks(&self) -> Result<Vec<Value>, Failure> {
        self.hooks_that(|_| true)
    }

    pub(crate) fn failed_hooks(&self) -> Result<Vec<Value>, Failure> {
        self.hooks_that(|hook| text(hook, "/last_run/phase") == "Failed")
    }

    fn hooks_that(&self, is_wanted: fn(&&Value) -> bool) -> Result<Vec<Value>, Failure> {
        let manifests = items(&self.body, "/hooks").iter().filter(is_wanted);
        let manifests = Vec::from_iter(manifests.map(|hook| text(hook, "/manifest")));
        documents(&manifests.join("\n---\n"))
    }

    /// Helm refuses to upgrade such a release.
    pub(crate) fn is_interrupted(&self) -> bool {
        self.status().starts_with("pending-") || self.status() == "uninstalling"
    }

    pub(crate) async fn mark_failed(&self, api: &Api) -> Result<(), Failure> {
        let info = json!({"status": "failed", "description": "Interrupted"});
        self.amend(api, &json!({"info": info})).await
    }

    /// Makes `objects` what an uninstall deletes.
    pub(crate) async fn list_only(&self, api: &Api, objects: &[&Value]) -> Result<(), Failure> {
        let manifest = String::from_iter(objects.iter().map(|body| format!("---\n{body}\n")));
        self.amend(api, &json!({"manifest": manifest})).await
    }

    async fn amend(&self, api: &Api, patch: &Value) -> Result<(), Failure> {
        let mut body = self.body.clone();
        merge(&mut body, patch);
        let mut packer = GzEncoder::new(Vec::new(), Compression::best());
        let packed = (packer.write_all(body.to_string().as_bytes())).and_then(|()| packer.finish());
        let packed = packed.map_err(|error| Failure::new(error.to_string()))?;
        let secret = json!({
            "metadata": {"labels": {"status": text(&body, "/info/status")}},
            "data": {"release": BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed))},
        });
        Ok(api.merge(&self.path, &secret).await.map(drop)?)
    }
}

/// The newest revision, and those before it back to the last that was deployed whole. Newest first.
pub(super) async fn read(api: &Api, release: &ReleaseName) -> Result<Vec<Revision>, Failure> {
    let ReleaseName { namespace, name } = release;
    let folder = format!("/api/v1/namespaces/{namespace}/secrets");
    // The newest is never superseded, and those that are may be megabytes.
    let selector = format!("owner%3Dhelm,name%3D{name},status!%3Dsuperseded");
    let path = format!("{folder}?labelSelector={selector}");
    let mut secrets = api.list_as::<Secret>(&path).await?;
    let number = |secret: &Secret| secret.label("version")?.parse::<u64>().ok();
    secrets.sort_by_key(|secret| std::cmp::Reverse(number(secret)));
    let mut revisions = Vec::new();
    for secret in &secrets {
        let name = secret.name();
        let body = decode(secret).map_err(|error| {
            failure!("Secret {namespace}/{name} is no release of helm's: {error}")
        })?;
        let has = |label| secret.label(label) == Some("true");
        let revision = Revision {
            path: format!("{folder}/{name}"),
            is_ours: has(MANAGED),
            has_secret_values: has(SECRET_VALUES),
            ..Revision::new(body)?
        };
        let is_whole = matches!(revision.status(), "deployed" | "uninstalled");
        revisions.push(revision);
        if is_whole {
            break;
        }
    }
    Ok(revisions)
}

/// Needs only the API, since `status` has no more.
pub(crate) async fn newest(api: &Api, release: &ReleaseName) -> Result<Option<Revision>, Failure> {
    Ok(read(api, release).await?.into_iter().next())
}

fn decode(secret: &Secret) -> io::Result<Value> {
    let data = secret.data.as_ref().and_then(|data| data.get("release"));
    let data = data.map(|bytes| bytes.0.as_slice()).unwrap_or_default();
    let packed = BASE64_STANDARD.decode(data).map_err(io::Error::other)?;
    let mut json = Vec::new();
    (GzDecoder::new(&packed[..]).take(MOST_BYTES)).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

/// The objects of a manifest, typed by YAML 1.1 as Kubernetes does: `0644` is octal.
pub(super) fn documents(manifest: &str) -> Result<Vec<Value>, Failure> {
    let mut objects = Vec::new();
    for document in format!("\n{manifest}").split("\n---") {
        let file = document
            .lines()
            .find_map(|line| line.strip_prefix("# Source: "));
        let file = file.unwrap_or("a template");
        let parsed = yaml::Document::parse(document, file.as_ref())
            .map_err(|problem| failure!("cannot read what {file} renders: {}", problem.message))?;
        let object = helm_typed(&parsed.root);
        match text(&object, "/kind") {
            "" => {}
            kind if kind.ends_with("List") && object.get("items").is_some() => {
                objects.extend(items(&object, "/items").iter().cloned());
            }
            _ => objects.push(object),
        }
    }
    Ok(objects)
}
