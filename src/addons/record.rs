//! What an addon has put in the cluster, kept in a ConfigMap. An object is listed there before it
//! is created and until it is deleted, so a killed run loses track of none.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Id;
use super::release_name::ReleaseName;
use crate::base::event::Failure;
use crate::cluster::api::{Api, Error, count, text};
use crate::cluster::objects::Meta;
use crate::config::addon::{Policy, Protected};

pub(crate) const FORMAT: u32 = 1;
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const PREFIX: &str = "provision-addon-";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub(crate) format: u32,
    pub name: String,
    #[serde(default)]
    pub version: String,
    /// The version before, until the addon has been ready at this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) moving_from: Option<String>,
    /// Counts the runs that changed the addon.
    pub(crate) revision: u64,
    pub(crate) state: State,
    /// These three still count once the addon has left `cluster.yaml`.
    pub needs: Vec<String>,
    pub delete: Vec<Protected>,
    pub wait: bool,
    pub(crate) releases: Vec<ReleaseName>,
    pub(crate) objects: Vec<Entry>,
    /// Of kube-proxy and CoreDNS, while a change has not rolled out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) previous: Vec<Previous>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    #[default]
    Applying,
    Applied,
    /// Only what was kept is left.
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub id: Id,
    pub api_version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// A hash of the fields that we managed. Whoever edits one of them changes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<String>,
    /// No source names it any more, but it may not be deleted unasked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
}

/// An object as it was before a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Previous {
    pub path: String,
    pub body: Value,
}

impl Entry {
    pub(crate) fn new(id: Id, api_version: &str, live: Option<&Value>) -> Self {
        Self {
            id,
            api_version: api_version.to_owned(),
            uid: live.map(|live| text(live, "/metadata/uid").to_owned()),
            fields: live.and_then(super::managed_fields::our_fields_hash),
            kept: false,
        }
    }
}

fn path(name: &str) -> String {
    format!("{CONFIG_MAPS}/{PREFIX}{name}")
}

impl Record {
    pub(crate) fn is_removed(&self) -> bool {
        self.state == State::Removed
    }

    fn open(stored: &ConfigMap) -> Result<Self, Failure> {
        let name = stored.name();
        let damaged = |error: serde_json::Error| {
            failure!("the record kube-system/{name} is damaged: {error}").with_help(
                "delete that ConfigMap; the next apply writes it again, and prunes nothing",
            )
        };
        let json = stored.data.as_ref().and_then(|data| data.get("record"));
        let record: Value =
            serde_json::from_str(json.map_or("", String::as_str)).map_err(damaged)?;
        let format = count(&record, "/format");
        if format > u64::from(FORMAT) {
            let cause = format!("the record kube-system/{name} has the newer format {format}");
            return Err(Failure::new(cause).with_help("use a newer release of provision"));
        }
        serde_json::from_value(record).map_err(damaged)
    }

    pub(crate) async fn read(api: &Api, name: &str) -> Result<Option<Self>, Failure> {
        let stored = api.get_as::<ConfigMap>(&path(name)).await?;
        stored.as_ref().map(Self::open).transpose()
    }

    /// Sorted by name.
    pub async fn read_all(api: &Api) -> Result<Vec<Self>, Failure> {
        let path = format!("{CONFIG_MAPS}?labelSelector=provision%2Frecord%3Daddon");
        let stored = api.list_as::<ConfigMap>(&path).await?;
        stored.iter().map(Self::open).collect()
    }

    pub(super) async fn write(&self, api: &Api) -> Result<Value, Error> {
        let stored = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": format!("{PREFIX}{}", self.name),
                "namespace": "kube-system",
                "labels": {"provision/record": "addon"},
            },
            "data": {"record": json!(self).to_string()},
        });
        api.apply(&path(&self.name), &stored, false).await
    }

    pub(super) async fn delete(&self, api: &Api) -> Result<bool, Error> {
        api.delete(&path(&self.name)).await
    }

    pub(crate) fn entry(&self, id: &Id) -> Option<&Entry> {
        self.objects.iter().find(|entry| entry.id == *id)
    }

    /// [`Self::moving_from`], once `version` is being applied.
    pub(super) fn start_of_move_to(&self, version: &str) -> Option<String> {
        let from = self.moving_from.as_ref().unwrap_or(&self.version);
        (self.state != State::Removed && !from.is_empty() && from != version).then(|| from.clone())
    }

    /// What the user last allowed.
    pub fn policy(&self) -> Policy {
        Policy {
            wait: self.wait,
            delete: self.delete.clone(),
            ..Policy::default()
        }
    }
}
