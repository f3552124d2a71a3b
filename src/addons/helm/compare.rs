//! A release's objects against the cluster's, one by one.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::mask::Mask;
use super::merge::{declared, mark_random, merged, patch, without_nulls};
use crate::addons::object::{annotation, is_permanent, locate, put, take};
use crate::addons::prune::Deletion;
use crate::addons::release_name::ReleaseName;
use crate::addons::review::IMMUTABLE;
use crate::addons::{Context, Id, diff, ownership};
use crate::base::event::{Change, Failure};
use crate::base::json::merge;
use crate::cluster::api::{self, Api, text};
use crate::config::addon::Protected;

const READS_AT_ONCE: usize = 4;
const POLICY: &str = "helm.sh/resource-policy";

pub(super) struct Comparison<'a> {
    pub api: &'a Api,
    pub release: &'a ReleaseName,
    pub may_delete: &'a [Protected],
    /// Whether helm will make the changes. It also overrides what controllers have set.
    pub is_upgrade: bool,
    pub mask: &'a Mask,
    /// The objects that may be in the cluster, newest first.
    pub old: &'a [&'a Value],
    pub new: &'a [Value],
    /// A second rendering of `new`, or nothing.
    pub again: &'a [Value],
}

pub(super) struct Difference {
    pub id: Id,
    pub change: Change,
    pub op: Op,
}

pub(super) enum Op {
    Create {
        collection: String,
        body: Value,
    },
    Patch {
        path: String,
        patch: Value,
    },
    /// The API refuses the change, for this reason.
    Replace(Deletion, String),
    Delete(Deletion),
    /// No longer in the chart, but holds data or is needed, so it is not deleted.
    Keep {
        path: String,
    },
    /// Its kind is not served yet.
    Later,
}

pub(super) async fn send_patch(
    api: &Api,
    path: &str,
    patch: &Value,
    query: &str,
) -> Result<Value, api::Error> {
    api.merge(&format!("{path}?fieldManager=helm{query}"), patch)
        .await
}

impl Comparison<'_> {
    /// Reads and dry runs only.
    pub(crate) async fn differences(&self) -> Result<Vec<Difference>, Failure> {
        let mut dropped =
            BTreeMap::from_iter(self.old.iter().rev().map(|body| (self.id(body), *body)));
        let pairs = self
            .new
            .iter()
            .map(|new| (dropped.remove(&self.id(new)), Some(new)));
        let mut pairs = Vec::from_iter(pairs);
        pairs.extend(dropped.into_values().map(|old| (Some(old), None)));
        let reads = Vec::from_iter(
            pairs
                .into_iter()
                .map(|(old, new)| self.difference(old, new)),
        );
        let found: Vec<_> = stream::iter(reads)
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }

    pub(crate) fn id(&self, object: &Value) -> Id {
        Id::within(object, &self.release.namespace)
    }

    async fn difference(
        &self,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<Option<Difference>, Failure> {
        let Some(object) = new.or(old) else {
            return Ok(None);
        };
        let Some((id, resource)) = locate(self.api, object, &self.release.namespace).await? else {
            let new = new.filter(|_| self.is_upgrade);
            return Ok(new.map(|new| self.creation(self.id(new), new, Op::Later)));
        };
        let path = resource.path(&id.namespace, &id.name);
        let live = match id.name.is_empty() {
            true => None,
            false => self.api.get(&path).await?,
        };
        let Some(new) = new else {
            return Ok(self.removal(id, path, live));
        };
        if let Some(live) = live {
            return self.update(id, path, &live, old, new).await;
        }
        // A Job that has cleaned up after itself is not to run again.
        if !self.is_upgrade && new.pointer("/spec/ttlSecondsAfterFinished").is_some() {
            return Ok(None);
        }
        let mut body = without_nulls(&declared(new));
        let ReleaseName { namespace, name } = self.release;
        let marks = json!({"metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace},
        }});
        merge(&mut body, &marks);
        let collection = resource.collection(&id.namespace);
        let op = Op::Create { collection, body };
        Ok(Some(self.creation(id, new, op)))
    }

    fn creation(&self, id: Id, new: &Value, op: Op) -> Difference {
        let after = diff::trimmed(&without_nulls(&declared(new)), false);
        let change = self.change("create", &id, None, after, new);
        Difference { id, change, op }
    }

    fn removal(&self, id: Id, path: String, live: Option<Value>) -> Option<Difference> {
        let live = live.filter(|live| {
            annotation(live, POLICY) != Some("keep") && !api::is_terminating(live)
        })?;
        let is_ours = ownership::release_of(&live).as_ref() == Some(self.release);
        let kept = match id.protected() {
            _ if !is_ours => Some("it is no longer this release's".to_owned()),
            Some(Protected::Namespaces) if is_permanent(&id.name) => {
                Some("the cluster needs it".to_owned())
            }
            Some(kind) if !self.may_delete.contains(&kind) => {
                Some(format!("`delete` does not name {}", kind.name()))
            }
            _ => None,
        };
        let (change, op) = match kept {
            Some(why) => (
                Change::new(format!("keep {id}, since {why}")),
                Op::Keep { path },
            ),
            None => {
                let deletion = Deletion::new(id.clone(), path, &live);
                (deletion.change(), Op::Delete(deletion))
            }
        };
        Some(Difference { id, change, op })
    }

    async fn update(
        &self,
        id: Id,
        path: String,
        live: &Value,
        old: Option<&Value>,
        new: &Value,
    ) -> Result<Option<Difference>, Failure> {
        let (mut was, mut is) = (old.map(declared).unwrap_or_default(), declared(new));
        if !self.is_upgrade {
            let scales = |hpa: &Value| {
                let target = ["kind", "name"]
                    .map(|field| text(hpa, &format!("/spec/scaleTargetRef/{field}")));
                target == [id.kind.as_str(), id.name.as_str()]
            };
            for side in [&mut was, &mut is] {
                ownership::yield_to_controllers(side, live, self.new.iter().any(scales));
            }
        }
        let wanted = merged(live, &was, &is);
        if wanted == *live {
            return Ok(None);
        }
        // The API has defaults and spellings of its own, so only it can tell whether they differ.
        let mut patch = patch(live, &wanted);
        let mut tried = send_patch(self.api, &path, &patch, "&dryRun=All").await;
        if tried.as_ref().is_err_and(|error| error.is(422)) {
            // What someone added may not go with the chart's fields, as `value` with `valueFrom`.
            let plain = without_nulls(&is);
            if let Ok(after) = send_patch(self.api, &path, &plain, "&dryRun=All").await {
                (patch, tried) = (plain, Ok(after));
            }
        }
        let (verb, after, op) = match tried {
            Ok(after) => ("update", after, Op::Patch { path, patch }),
            Err(api::Error::Refused { code: 422, message })
                if IMMUTABLE.iter().any(|words| message.contains(words)) =>
            {
                let deletion = Deletion::new(id.clone(), path, live);
                let op = Op::Replace(deletion, self.mask.text(&message));
                ("replace", wanted, op)
            }
            // A webhook may be down, and the change may be what mends it.
            Err(api::Error::Refused { .. }) => ("update", wanted, Op::Patch { path, patch }),
            Err(error) => return Err(error.into()),
        };
        let (before, after) = (diff::trimmed(live, false), diff::trimmed(&after, false));
        Ok((before != after).then(|| Difference {
            change: self.change(verb, &id, Some(before), after, new),
            id,
            op,
        }))
    }

    fn change(
        &self,
        verb: &str,
        id: &Id,
        mut before: Option<Value>,
        mut after: Value,
        new: &Value,
    ) -> Change {
        if let Some(again) = self.again.iter().find(|other| Id::of(other) == Id::of(new)) {
            mark_random(&mut after, &declared(new), &declared(again));
        }
        for side in before.iter_mut().chain([&mut after]) {
            // The diff masks these itself, and tells which have changed.
            let data = id.is("Secret").then(|| take(side, "", "data")).flatten();
            self.mask.object(side);
            if let Some(data) = data {
                put(side, "", "data", data);
            }
        }
        Change {
            diff: Some(diff::between(id, before, after)).filter(|diff| !diff.is_empty()),
            ..Change::new(format!("{verb} {id}"))
        }
    }
}

impl Difference {
    /// Makes the change without helm.
    pub(crate) async fn make(&self, context: &Context<'_>) -> Result<(), Failure> {
        let (api, limit) = (context.api, context.timeout);
        let sent = match &self.op {
            Op::Create { collection, body } => {
                let path = format!("{collection}?fieldManager=helm");
                match api
                    .send(Method::POST, &path, Some(("application/json", body)))
                    .await
                {
                    Err(error) if error.is(409) => return Ok(()),
                    sent => sent,
                }
            }
            Op::Patch { path, patch } => send_patch(api, path, patch, "").await,
            Op::Keep { path } => {
                let mark = json!({"metadata": {"annotations": {POLICY: "keep"}}});
                send_patch(api, path, &mark, "").await
            }
            Op::Replace(deletion, _) => {
                deletion.delete(api, limit).await?;
                return deletion.wait(api, limit).await;
            }
            Op::Delete(deletion) => return deletion.delete(api, limit).await,
            Op::Later => return Ok(()),
        };
        sent.map(drop)
            .map_err(|error| failure!("cannot {}: {error}", self.change.summary))
    }
}
