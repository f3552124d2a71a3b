//! Which kinds the API serves, and at which paths.

use std::collections::HashMap;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::sync::Mutex;

use super::{Api, Error, items, text};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');

/// Each API version's list of resources. The inner lock makes those who ask together ask once.
#[derive(Default)]
pub(super) struct Known(Mutex<HashMap<String, Arc<Mutex<Value>>>>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resource {
    pub api_version: String,
    pub plural: String,
    pub is_namespaced: bool,
    /// Whether `status` is written apart from the rest.
    pub has_status: bool,
}

/// `text` as one part of a path or a query.
pub(crate) fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

impl Resource {
    fn find(list: &Value, kind: &str) -> Option<Self> {
        let all = items(list, "/resources");
        let is_it =
            |entry: &&Value| text(entry, "/kind") == kind && !text(entry, "/name").contains('/');
        let found = all.iter().find(is_it)?;
        let plural = text(found, "/name");
        let status = format!("{plural}/status");
        Some(Self {
            api_version: text(list, "/groupVersion").to_owned(),
            plural: plural.to_owned(),
            is_namespaced: found.get("namespaced") == Some(&Value::Bool(true)),
            has_status: all.iter().any(|entry| text(entry, "/name") == status),
        })
    }

    pub(crate) fn collection(&self, namespace: &str) -> String {
        let (root, plural) = (root(&self.api_version), &self.plural);
        match self.is_namespaced {
            true => format!("{root}/namespaces/{}/{plural}", escape(namespace)),
            false => format!("{root}/{plural}"),
        }
    }

    pub(crate) fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }
}

impl Api {
    /// Remembers what it has found, and asks again for what it has not.
    pub(crate) async fn resource(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Resource>, Error> {
        let slot = {
            let mut known = self.known.0.lock().await;
            known.entry(api_version.to_owned()).or_default().clone()
        };
        let mut list = slot.lock().await;
        if Resource::find(&list, kind).is_none() {
            *list = self.resources(api_version).await?;
        }
        Ok(Resource::find(&list, kind))
    }

    /// The kind in any version of `group` that is served now.
    pub(crate) async fn served(&self, group: &str, kind: &str) -> Result<Option<Resource>, Error> {
        let found = self.get(&format!("/apis/{}", escape(group))).await?;
        for version in items(&found.unwrap_or_default(), "/versions") {
            let list = self.resources(text(version, "/groupVersion")).await?;
            if let Some(resource) = Resource::find(&list, kind) {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    async fn resources(&self, api_version: &str) -> Result<Value, Error> {
        Ok(self.get(&root(api_version)).await?.unwrap_or_default())
    }
}
