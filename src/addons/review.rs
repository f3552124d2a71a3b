//! What applying one object would do, found by reading it and, if need be, by a dry run.

use std::time::Duration;

use serde_json::Value;

use super::object::{ADOPT, REPLACE, REVISION, annotation, asks, put, take};
use super::ownership::{self, Owner};
use super::record::{Entry, Record};
use super::release_name::ReleaseName;
use super::{Claims, Id, Object, consent, diff, managed_fields};
use crate::base::event::{Change, Failure};
use crate::cluster::api::fields::is_terminating;
use crate::cluster::api::{Api, Error, Resource};
use crate::config::addon::{Addon, BUILT_IN, RUNTIME_CLASSES};

/// Where an object is tried whose own namespace is yet to come. It exists and holds next to nothing.
const STAND_IN: &str = "kube-public";
/// How validation says that a field is immutable.
pub(super) const IMMUTABLE: [&str; 6] = [
    "immutable",
    "cannot change",
    "may not change",
    "may not be changed",
    "updates to",
    "cannot be changed",
];
const LONGEST_MESSAGE: usize = 700;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Keep,
    Create,
    Update,
    Replace,
    Unknown,
}

/// Why a dry run did not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    NoKind,
    Invalid,
    /// A webhook does not answer.
    WebhookDown,
    /// By admission, or for want of another object.
    Refusal,
}

#[derive(Clone, Debug)]
pub(super) struct Obstacle {
    pub cause: Cause,
    pub message: String,
}

impl Obstacle {
    /// Passes on an error that is not about the object.
    pub(crate) fn of(error: Error) -> Result<Self, Error> {
        let Error::Refused { code, message } = error else {
            return Err(error);
        };
        let has = |words: &str| message.contains(words);
        let cause = match code {
            _ if has("failed calling webhook") || has("conversion webhook") => Cause::WebhookDown,
            _ if has("admission webhook") || has("ValidatingAdmissionPolicy '") => Cause::Refusal,
            400 | 413 | 422 | 500 => Cause::Invalid,
            _ => Cause::Refusal,
        };
        Ok(Self { cause, message })
    }

    pub(crate) fn is_missing_namespace(&self) -> bool {
        self.message.starts_with("namespaces ")
    }

    fn is_immutability(&self) -> bool {
        self.cause == Cause::Invalid && IMMUTABLE.iter().any(|words| self.message.contains(words))
    }

    pub(crate) fn failure(&self, object: &Object, id: &Id) -> Failure {
        let message = diff::without_secrets(&self.message, std::iter::once(object));
        // A refused Job or StatefulSet is quoted whole, between the field and the reason.
        let (length, half) = (message.chars().count(), LONGEST_MESSAGE / 2);
        let part = |start| String::from_iter(message.chars().skip(start).take(half));
        let shown = match length > LONGEST_MESSAGE {
            true => format!("{} ... {}", part(0), part(length - half)),
            false => message.clone(),
        };
        let failure = failure!("{id}: {shown}").at(&object.line_of(&message));
        let patches = Vec::from_iter(object.patched_at.iter().map(ToString::to_string));
        match self.cause {
            _ if self.is_immutability() => failure.with_help(format!(
                "to delete it and create it again, set `replace: true` on the addon, or the annotation {REPLACE}: \"true\"{}",
                id.protected().map(|kind| format!("; it also takes `delete: [{}]`", kind.name())).unwrap_or_default()
            )),
            Cause::NoKind => failure.with_help("if another addon brings this kind, name it in `needs`"),
            _ if self.is_missing_namespace() => {
                failure.with_help("declare the Namespace, or name the addon that does in `needs`")
            }
            _ if !patches.is_empty() => failure.with_help(format!("it is patched at {}", patches.join(", "))),
            _ => failure,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Review<'a> {
    pub object: &'a Object,
    pub id: Id,
    pub action: Action,
    pub obstacle: Option<Obstacle>,
    pub resource: Option<Resource>,
    /// The cluster's, as it was read or last written.
    pub live: Option<Value>,
    /// An object of its kind that it would replace, and that is pruned only after it is written.
    predecessor: Option<Id>,
    body: Value,
    diff: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Reviewer<'a> {
    pub api: &'a Api,
    pub addon: &'a Addon,
    pub claims: &'a Claims,
    pub record: &'a Record,
    pub may_destroy: bool,
    /// The longest wait.
    pub limit: Duration,
}

/// The creation of an object, as a plan shows it.
pub(crate) fn creation(object: &Object) -> Change {
    let id = object.id();
    Change {
        diff: Some(diff::between(&id, None, diff::trimmed(&object.body, true))),
        ..Change::new(format!("create {id}"))
    }
}

impl<'a> Reviewer<'a> {
    /// Stores nothing. `set` is all that is applied together with `object`.
    pub(crate) async fn review(
        self,
        object: &'a Object,
        set: &[Object],
    ) -> Result<Review<'a>, Failure> {
        let mut review = Review {
            object,
            id: object.id(),
            action: Action::Unknown,
            obstacle: None,
            resource: None,
            live: None,
            predecessor: None,
            body: object.body.clone(),
            diff: None,
        };
        let obstacle = match self.examine(&mut review, set).await {
            Ok(Ok(())) => None,
            Ok(Err(failure)) => return Err(failure.at(&object.origin)),
            Err(error) => Some(Obstacle::of(error)?),
        };
        review.obstacle = obstacle.or(review.obstacle);
        if review.action == Action::Create && review.obstacle.is_some() {
            let stale = self
                .record
                .objects
                .iter()
                .filter(|entry| !entry.kept && !self.claims.has(&entry.id));
            let is_alike = |id: &&Id| (&id.group, &id.kind) == (&review.id.group, &review.id.kind);
            review.predecessor = stale.map(|entry| &entry.id).find(is_alike).cloned();
        }
        Ok(review)
    }

    async fn examine(
        self,
        review: &mut Review<'a>,
        set: &[Object],
    ) -> Result<Result<(), Failure>, Error> {
        let (api, object) = (self.api, review.object);
        let Some(resource) = api.resource(object.api_version(), &review.id.kind).await? else {
            let message = format!(
                "the cluster does not serve this kind in {}",
                object.api_version()
            );
            review.obstacle = Some(Obstacle {
                cause: Cause::NoKind,
                message,
            });
            return Ok(Ok(()));
        };
        if !resource.is_namespaced {
            review.id.namespace.clear();
            take(&mut review.body, "/metadata", "namespace");
        }
        review.resource = Some(resource);
        review.live = api.get(&review.path()).await?;
        let Some(live) = review.live.clone() else {
            (review.action, review.diff) = (Action::Create, creation(object).diff);
            return review.try_creation(api).await.map(Ok);
        };
        if is_terminating(&live) {
            (review.action, review.diff) = (Action::Create, creation(object).diff);
            return Ok(Ok(()));
        }
        let entry = self.record.entry(&review.id);
        if object.is_implied {
            review.action = Action::Keep;
            return Ok(Ok(()));
        }
        if let Some(refusal) = self.conflict(review, &live, entry) {
            return Ok(Err(refusal));
        }
        let is_autoscaled = ownership::is_autoscaled(&review.id, set);
        ownership::yield_to_controllers(&mut review.body, &live, is_autoscaled);
        if self.is_untouched(review, &live, entry) {
            review.action = Action::Keep;
            return Ok(Ok(()));
        }
        let status = review.body.get("status").cloned();
        let mut after = match review.send(api, true).await {
            Ok(after) => after,
            Err(error) => {
                let obstacle = Obstacle::of(error)?;
                if !obstacle.is_immutability() || !self.may_replace(review) {
                    review.obstacle = Some(obstacle);
                    return Ok(Ok(()));
                }
                if let Err(refusal) = consent::demand(self.may_destroy, [&review.id]) {
                    return Ok(Err(refusal));
                }
                review.try_replacement(api).await?
            }
        };
        if let Some(status) = status.clone().filter(|wanted| {
            !live
                .get("status")
                .is_some_and(|live| diff::contains(live, wanted))
        }) {
            put(&mut after, "", "status", status);
        }
        let [before, after] = [&live, &after].map(|side| diff::trimmed(side, status.is_some()));
        review.action = match review.action {
            Action::Replace => Action::Replace,
            _ if before == after => Action::Keep,
            _ => Action::Update,
        };
        review.diff = Some(diff::between(&review.id, Some(before), after));
        Ok(Ok(()))
    }

    /// The server rewrites some values, such as `0.5` to `500m`, so fields alone do not always tell.
    fn is_untouched(self, review: &Review, live: &Value, entry: Option<&Entry>) -> bool {
        let managed = entry.and_then(|entry| entry.fields.as_ref());
        let is_as_we_left_it = annotation(live, REVISION) == annotation(&review.body, REVISION)
            && ownership::owner(&self.addon.name, live, None) == Owner::Ours
            && review.body.get("status").is_none()
            && managed.is_some()
            && managed == managed_fields::our_fields_hash(live).as_ref();
        is_as_we_left_it || diff::contains(live, &review.body)
    }

    fn may_replace(self, review: &Review) -> bool {
        let policy = &self.addon.policy;
        (policy.replace || asks(&review.body, REPLACE))
            && review
                .id
                .protected()
                .is_none_or(|kind| policy.delete.contains(&kind))
    }

    fn conflict(self, review: &Review, live: &Value, entry: Option<&Entry>) -> Option<Failure> {
        let (name, id) = (self.addon.name.as_str(), &review.id);
        let may_adopt = self.addon.policy.adopt || asks(&review.body, ADOPT);
        let was_our_chart = |release: ReleaseName| {
            self.record.releases.contains(&release) && !self.claims.has_release(&release)
        };
        let one_owner = "an object has one owner: leave it out of this addon";
        let (cause, help) = match ownership::owner(name, live, entry) {
            Owner::Ours => return None,
            Owner::Addon(other) if self.claims.is_still_wanted_by(other, id) => {
                (format!("{id} belongs to the addon {other}"), one_owner)
            }
            Owner::Addon(_) => return None,
            Owner::BuiltIn => (format!("{id} is a built-in part of the cluster"), one_owner),
            Owner::Other if may_adopt || BUILT_IN.contains(&name) => return None,
            Owner::Other if ownership::release_of(live).is_some_and(was_our_chart) => return None,
            Owner::Other => (
                format!("{id} exists already, and does not belong to the addon {name}"),
                "set `adopt: true` on the addon to take it over, or leave it out",
            ),
        };
        let help = match name == RUNTIME_CLASSES {
            true => "rename the handler in `runtime.handlers`, or have that RuntimeClass deleted",
            false => help,
        };
        Some(Failure::new(cause).with_help(help))
    }
}

impl Review<'_> {
    pub(crate) fn path(&self) -> String {
        let path = |resource: &Resource| resource.path(&self.id.namespace, &self.id.name);
        self.resource.as_ref().map(path).unwrap_or_default()
    }

    fn collection(&self) -> String {
        let path = |resource: &Resource| resource.collection(&self.id.namespace);
        self.resource.as_ref().map(path).unwrap_or_default()
    }

    pub(crate) fn change(&self) -> Option<Change> {
        let verb = match self.action {
            Action::Create => "create",
            Action::Update => "update",
            Action::Replace => "replace",
            Action::Keep | Action::Unknown => return None,
        };
        Some(Change {
            diff: self.diff.clone().filter(|diff| !diff.is_empty()),
            ..Change::new(format!("{verb} {}", self.id))
        })
    }

    pub(crate) fn cause(&self) -> Option<Cause> {
        Some(self.obstacle.as_ref()?.cause)
    }

    pub(crate) fn obstacle_message(&self) -> &str {
        (self.obstacle.as_ref()).map_or("", |obstacle| &obstacle.message)
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        let obstacle = self.obstacle.as_ref()?;
        let failure = obstacle.failure(self.object, &self.id);
        Some(match &self.predecessor {
            Some(old) if obstacle.message.contains("denied") => failure.with_help(format!(
                "{old} is pruned only after this is written: if they conflict, take the old one out in one apply, and add the new one in the next"
            )),
            _ => failure,
        })
    }

    /// Where the namespace is missing, another one still shows what is wrong with the object itself.
    async fn try_creation(&self, api: &Api) -> Result<(), Error> {
        let Err(refusal) = api.apply(&self.path(), &self.body, true).await else {
            return Ok(());
        };
        if let Some(resource) = self
            .resource
            .as_ref()
            .filter(|kind| kind.is_namespaced && refusal.is(404))
        {
            let mut body = self.body.clone();
            put(&mut body, "/metadata", "namespace", STAND_IN);
            let path = resource.path(STAND_IN, &self.id.name);
            if let Err(error) = api.apply(&path, &body, true).await {
                let Obstacle { cause, message } = Obstacle::of(error)?;
                if cause == Cause::Invalid {
                    let message = message.replace(STAND_IN, &self.id.namespace);
                    return Err(Error::Refused { code: 422, message });
                }
            }
        }
        Err(refusal)
    }

    /// The server validates a new object before it notices that the name, or its address, is taken.
    async fn try_replacement(&mut self, api: &Api) -> Result<Value, Error> {
        match api
            .create(&self.collection(), &self.object.body, true)
            .await
        {
            Err(error) if !error.is(409) && !error.to_string().contains("already allocated") => {
                return Err(error);
            }
            _ => {}
        }
        (self.action, self.body) = (Action::Replace, self.object.body.clone());
        // With the old object's defaults, or the diff would show each as removed.
        let mut after = self.live.clone().unwrap_or_default();
        let managed = managed_fields::our_fields(&after).cloned();
        // Unlike in `base::json::merge`, a null removes its field.
        json_patch::merge(
            &mut after,
            &ownership::as_merge_patch(&self.body, managed.as_ref()),
        );
        Ok(after)
    }

    pub(crate) async fn send(&self, api: &Api, dry_run: bool) -> Result<Value, Error> {
        let path = self.path();
        if self.object.is_implied {
            // An apply could undo what an addon that declares this namespace has just written.
            return match api.create(&self.collection(), &self.body, dry_run).await {
                Err(error) if error.is(409) => Ok(api.get(&path).await?.unwrap_or_default()),
                created => created,
            };
        }
        let sent = match api.apply(&path, &self.body, dry_run).await {
            // What is stored does not fit this version's schema: most often an old `status`.
            Err(error) if error.to_string().contains("typed live object") => {
                let managed = self.live.as_ref().and_then(managed_fields::our_fields);
                let patch = ownership::as_merge_patch(&self.body, managed);
                api.merge_strictly(&path, &patch, dry_run).await?
            }
            applied => applied?,
        };
        let has_subresource = self.resource.as_ref().is_some_and(|kind| kind.has_status);
        if has_subresource && self.body.get("status").is_some() && !dry_run {
            return api
                .apply(&format!("{path}/status"), &self.body, false)
                .await;
        }
        Ok(sent)
    }
}
