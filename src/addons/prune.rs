//! Deleting what the record lists and no source names any more.

use std::time::Duration;

use serde_json::Value;

use super::object::{KEEP, asks, is_permanent};
use super::order::{self, Rank};
use super::ownership::{self, Owner};
use super::record::Entry;
use super::retry::retrying;
use super::review::Reviewer;
use super::{Faults, Id, consent, together};
use crate::base::event::{Change, Failure};
use crate::base::wait;
use crate::cluster::api::{Api, Error, items, text};

#[derive(Clone, Debug)]
pub(super) struct Deletion {
    pub id: Id,
    path: String,
    uid: String,
}

impl Deletion {
    pub(crate) fn new(id: Id, path: String, live: &Value) -> Self {
        let uid = text(live, "/metadata/uid").to_owned();
        Self { id, path, uid }
    }

    pub(crate) fn change(&self) -> Change {
        Change::new(format!("delete {}", self.id))
    }

    pub(crate) async fn delete(&self, api: &Api, limit: Duration) -> Result<(), Failure> {
        let deleted = retrying(api, limit, || api.delete_exactly(&self.path, &self.uid)).await;
        deleted.map_err(|error| failure!("cannot delete {}: {error}", self.id))
    }

    pub(crate) async fn wait(&self, api: &Api, limit: Duration) -> Result<(), Failure> {
        let is_gone = || async {
            let live = api
                .get(&self.path)
                .await
                .map_err(|error| error.to_string())?;
            let Some(live) = live.filter(|live| text(live, "/metadata/uid") == self.uid) else {
                return Ok(());
            };
            let finalizers = [
                items(&live, "/metadata/finalizers"),
                items(&live, "/spec/finalizers"),
            ];
            Err(format!(
                "its finalizers are {}",
                Value::from(finalizers.concat())
            ))
        };
        let gone = wait::until(limit, is_gone).await;
        gone.map_err(|why| failure!("{} is still being deleted: {why}", self.id))
    }
}

/// What becomes of the entries that the addon no longer declares.
pub(super) struct Pruning<'a> {
    reviewer: Reviewer<'a>,
    deletions: Vec<Deletion>,
    /// Entries that stay in the record.
    pub left: Vec<Entry>,
    /// Why, for those that stay for the first time.
    pub notes: Vec<String>,
}

/// The object of an entry, with its true identity and its path, in whichever version is served.
pub(super) async fn find(api: &Api, entry: &Entry) -> Result<Option<(Id, String, Value)>, Error> {
    let mut id = entry.id.clone();
    let mut resource = match id.core_kind() {
        Some(kind) => api.resource(&entry.api_version, kind).await?,
        None => None,
    };
    if resource.is_none() && !id.group.is_empty() {
        resource = api.served(&id.group, &id.kind).await?;
    }
    let Some(resource) = resource else {
        return Ok(None);
    };
    if !resource.is_namespaced {
        id.namespace.clear();
    }
    let path = resource.path(&id.namespace, &id.name);
    Ok(api.get(&path).await?.map(|live| (id, path, live)))
}

impl<'a> Pruning<'a> {
    pub(crate) async fn review(reviewer: Reviewer<'a>, declared: &[Id]) -> Result<Self, Failure> {
        let (api, addon, claims) = (reviewer.api, reviewer.addon, reviewer.claims);
        let forbids = |id: &Id| {
            id.protected()
                .filter(|kind| !addon.policy.delete.contains(kind))
        };
        let recorded = reviewer.record.objects.iter();
        let stale = recorded.filter(|entry| !declared.contains(&entry.id));
        let (left, stale): (Vec<_>, Vec<_>) =
            stale.partition(|entry| entry.kept && forbids(&entry.id).is_some());
        let mut pruning = Self {
            left: left.into_iter().cloned().collect(),
            reviewer,
            deletions: Vec::new(),
            notes: Vec::new(),
        };
        let reads = Vec::from_iter(stale.iter().map(|entry| find(api, entry)));
        for (entry, found) in stale.iter().zip(together(api, reads).await) {
            let found = found.map_err(|error| failure!("cannot read {}: {error}", entry.id))?;
            let Some((id, path, live)) = found else {
                continue;
            };
            let is_in_a_chart =
                ownership::release_of(&live).is_some_and(|release| claims.has_release(&release));
            if ownership::owner(&addon.name, &live, Some(entry)) != Owner::Ours
                || is_in_a_chart
                || declared.contains(&id)
                || (id.is("Namespace") && is_permanent(&id.name))
            {
                continue;
            }
            if claims.has(&id) {
                // Listed here until the addon that now wants it has taken it.
                pruning.left.push((*entry).clone());
            } else if asks(&live, KEEP) || forbids(&id).is_some() {
                let why = match forbids(&id) {
                    Some(kind) => {
                        format!("`delete: [{}]` on the addon would delete it", kind.name())
                    }
                    None => format!("it has the annotation {KEEP}"),
                };
                pruning
                    .notes
                    .extend((!entry.kept).then(|| format!("{id} is kept: {why}")));
                pruning.left.push(Entry {
                    id,
                    kept: true,
                    ..(*entry).clone()
                });
            } else {
                pruning.deletions.push(Deletion::new(id, path, &live));
            }
        }
        let deleted = pruning.deletions.iter().map(|item| &item.id);
        consent::demand(reviewer.may_destroy, deleted)?;
        pruning.deletions.reverse();
        pruning
            .deletions
            .sort_by_key(|deletion| std::cmp::Reverse(order::rank(&deletion.id)));
        Ok(pruning)
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = Change> {
        self.deletions.iter().map(Deletion::change)
    }

    /// Deletes the ranks from `lowest` up, highest first. Each is gone before the next is begun, so
    /// that a controller outlives the objects whose finalizers it must lift.
    pub(crate) async fn delete(
        &mut self,
        lowest: Rank,
        changes: &mut Vec<Change>,
    ) -> Result<(), Faults> {
        let (api, limit) = (self.reviewer.api, self.reviewer.limit);
        let due = Vec::from_iter(
            self.deletions
                .extract_if(.., |deletion| order::rank(&deletion.id) >= lowest),
        );
        let ranks = Vec::from_iter(due.chunk_by(|a, b| order::rank(&a.id) == order::rank(&b.id)));
        for rank in ranks {
            let requests = Vec::from_iter(rank.iter().map(|deletion| deletion.delete(api, limit)));
            let mut faults = Faults::default();
            for (deletion, result) in rank.iter().zip(together(api, requests).await) {
                changes.extend(faults.take(result).map(|()| deletion.change()));
            }
            faults.or(())?;
            if self.reviewer.addon.policy.wait {
                for deletion in rank {
                    deletion.wait(api, limit).await?;
                }
            }
        }
        Ok(())
    }
}
