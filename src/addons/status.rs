//! What is installed, and how it fares: from the records and the objects that they list.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

use super::ownership::{self, Owner};
use super::ready::{self, Readiness};
use super::record::{Record, State};
use super::{Id, helm, images, prune, settle, together};
use crate::base::event::Failure;
use crate::base::table;
use crate::cluster::api::Api;

#[derive(Debug, Default, Serialize)]
pub(crate) struct AddonStatus {
    pub name: String,
    pub version: Option<String>,
    /// The version that `upgrade` would move it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update: Option<String>,
    /// That of its Helm release, if it has one.
    pub revision: u64,
    pub state: State,
    pub ready: bool,
    pub images: BTreeSet<String>,
    pub objects: Vec<ObjectStatus>,
    pub problems: Vec<String>,
    /// Whether `apply` waits for it. If not, its problems are only warnings.
    #[serde(skip)]
    pub is_awaited: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct ObjectStatus {
    #[serde(flatten)]
    pub id: Id,
    pub ready: bool,
    /// No source names it any more.
    pub kept: bool,
}

impl AddonStatus {
    fn note(&mut self, id: Id, live: &Value, kept: bool) {
        let why = match ready::judge(live, 0) {
            _ if kept => None,
            Readiness::Ready => None,
            _ if live.is_null() && id.is("Job") => return,
            Readiness::Waiting(why) | Readiness::Failed(why) => Some(format!("{id}: {why}")),
        };
        self.images.extend(images::named_by(live));
        self.objects.push(ObjectStatus {
            id,
            ready: why.is_none(),
            kept,
        });
        self.problems.extend(why);
    }

    async fn fill(&mut self, api: &Api, record: &Record) -> Result<(), Failure> {
        let reads = Vec::from_iter(record.objects.iter().map(|entry| prune::find(api, entry)));
        for (entry, found) in record.objects.iter().zip(together(api, reads).await) {
            match found? {
                Some((id, _, live)) => match ownership::owner(&record.name, &live, Some(entry)) {
                    Owner::Addon(_) => {}
                    _ => self.note(id, &live, entry.kept),
                },
                None if entry.kept => {}
                None => self.note(entry.id.clone(), &Value::Null, false),
            }
        }
        for release in &record.releases {
            let Some(deployed) = helm::newest(api, release).await? else {
                self.problems
                    .push(format!("the release {} does not exist", release.name));
                continue;
            };
            self.revision = deployed.number();
            self.version = Some(deployed.chart_version().to_owned());
            let (name, status) = (&release.name, deployed.status());
            if status != "deployed" {
                self.problems
                    .push(format!("the release {name} is {status}"));
            }
            let located = settle::locate(api, release, &deployed.objects).await?;
            let reads = Vec::from_iter(located.iter().map(|item| api.get(&item.path)));
            for (item, live) in located.iter().zip(together(api, reads).await) {
                self.note(item.id.clone(), &live?.unwrap_or_default(), false);
            }
        }
        Ok(())
    }

    async fn of(api: &Api, record: &Record) -> Self {
        let mut status = Self {
            name: record.name.clone(),
            version: Some(record.version.clone()).filter(|version| !version.is_empty()),
            revision: record.revision,
            state: record.state,
            is_awaited: record.wait,
            ..Self::default()
        };
        if record.state == State::Applying {
            status
                .problems
                .push("its last change was not finished; run `provision apply`".to_owned());
        }
        let filled = status.fill(api, record).await;
        status
            .problems
            .extend(filled.err().map(|failure| failure.to_string()));
        status.ready = status.problems.is_empty();
        status
    }

    /// Sorted by name. The record of a removed one stays only to say what was kept.
    pub(crate) async fn of_all(api: &Api) -> Result<Vec<Self>, Failure> {
        let mut records = Record::read_all(api).await?;
        records.retain(|record| !record.is_removed());
        let reads = Vec::from_iter(records.iter().map(|record| Self::of(api, record)));
        Ok(futures::future::join_all(reads).await)
    }
}

/// A row for each addon, and below it its images and objects.
pub(crate) fn table(addons: &[AddonStatus]) -> String {
    let row = |addon: &AddonStatus| {
        let state = if addon.ready { "Ready" } else { "NotReady" };
        let version = addon.version.as_deref().unwrap_or("-");
        [
            &addon.name,
            version,
            &addon.revision.to_string(),
            state,
            &addon.objects.len().to_string(),
        ]
        .map(str::to_owned)
    };
    let header = ["ADDON", "VERSION", "REVISION", "STATE", "OBJECTS"].map(str::to_owned);
    let rows = table::render([header].into_iter().chain(addons.iter().map(row)));
    let mut rows = rows.lines().map(str::to_owned);
    let mut lines = Vec::from_iter(rows.next());
    for (row, addon) in rows.zip(addons) {
        lines.push(row);
        let update = |version| format!("  `provision upgrade` moves it to {version}");
        lines.extend(addon.update.as_ref().map(update));
        lines.extend(addon.images.iter().map(|image| format!("  image {image}")));
        for object in &addon.objects {
            let note = match object {
                ObjectStatus { kept: true, .. } => " (kept)",
                ObjectStatus { ready: false, .. } => " (not ready)",
                _ => "",
            };
            lines.push(format!("  {}{note}", object.id));
        }
    }
    lines.join("\n")
}
