//! Objects that are applied together: all are tried, and then they are written rank by rank.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::definition::{KIND_TIMEOUT, await_definition, is_served};
use super::order::{self, Rank};
use super::retry::{PAUSE, retrying};
use super::review::{Action, Cause, Obstacle, Review, Reviewer};
use super::settle::{self, Watched};
use super::{Faults, Object, prune, together};
use crate::base::event::Failure;
use crate::cluster::api::{is_terminating, items, text};

/// How long the API servers may take to see a new service account or priority class.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long they may take to use a changed schema.
const SCHEMA_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Set<'a> {
    reviewer: Reviewer<'a>,
    objects: &'a [Object],
    is_behind: bool,
    /// In the order of writing.
    pub reviews: Vec<(Rank, Review<'a>)>,
}

impl<'a> Set<'a> {
    /// Fails with every fault that no earlier write would mend. With `is_behind`, something that the
    /// set needs is yet to be applied, or has only just been.
    pub(crate) async fn review(
        reviewer: Reviewer<'a>,
        objects: &'a [Object],
        is_behind: bool,
    ) -> Result<Self, Faults> {
        let reads = Vec::from_iter(
            objects
                .iter()
                .map(|object| reviewer.review(object, objects)),
        );
        let mut faults = Faults::default();
        let results = together(reviewer.api, reads).await;
        let reviews = results.into_iter().filter_map(|result| faults.take(result));
        let ranked = reviews.map(|review| (order::rank_among(review.object, objects), review));
        let reviews = ranked.collect();
        let mut set = Self {
            reviewer,
            objects,
            is_behind,
            reviews,
        };
        for review in set.all().filter(|review| !set.mends(review)) {
            let is_excused = match review.cause() {
                None | Some(Cause::WebhookDown) => true,
                Some(Cause::Invalid) => is_behind && review.id.core_kind().is_none(),
                Some(Cause::NoKind | Cause::Refusal) => is_behind,
            };
            faults.0.extend(review.failure().filter(|_| !is_excused));
        }
        // Such an object must not keep back the workload that would answer for the webhook.
        for (rank, review) in &mut set.reviews {
            if review.cause() == Some(Cause::WebhookDown)
                && matches!(rank, Rank::Configuration | Rank::Custom)
                && is_own_webhook_down(review, objects)
            {
                *rank = Rank::Hooked;
            }
        }
        set.reviews.sort_by_key(|(rank, _)| *rank);
        faults.or(set)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Review<'a>> {
        self.reviews.iter().map(|(_, review)| review)
    }

    pub(crate) fn is_current(&self) -> bool {
        self.all().all(|review| review.action == Action::Keep)
    }

    /// Whether writing the set's own earlier objects may remove what keeps `review` back.
    fn mends(&self, review: &Review) -> bool {
        let Some(Obstacle { cause, message }) = &review.obstacle else {
            return false;
        };
        let changing = || {
            self.all()
                .filter(|other| other.action != Action::Keep && other.id != review.id)
        };
        let provider = order::provider(&review.id, self.objects);
        let is_redefined =
            provider.is_some_and(|source| changing().any(|other| other.id == source.id()));
        let version = review
            .object
            .api_version()
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let offers = |source: &Object| {
            let versions = items(&source.body, "/spec/versions");
            versions.is_empty()
                || versions
                    .iter()
                    .any(|entry| text(entry, "/name") == version && is_served(entry))
        };
        let is_ours =
            order::webhooks(self.objects).any(|hook| is_named(message, text(hook, "/name")));
        match cause {
            Cause::NoKind => provider.is_some_and(offers),
            Cause::Invalid => is_redefined,
            Cause::WebhookDown => is_own_webhook_down(review, self.objects),
            Cause::Refusal => {
                let is_coming = |other: &Review| {
                    other.action == Action::Create
                        && is_named(message, &other.id.name)
                        && order::rank(&other.id) <= Rank::Basis
                };
                let is_of_hook = |other: &Review| {
                    matches!(order::rank(&other.id), Rank::Workload | Rank::Admission)
                };
                changing().any(|other| is_coming(other) || (is_ours && is_of_hook(other)))
            }
        }
    }

    /// Waits for what others must mend, before the first write.
    pub(crate) async fn await_others(&mut self) -> Result<(), Faults> {
        let outside = self.all().filter(|review| !self.mends(review));
        let ids = Vec::from_iter(outside.map(|review| review.object.id()));
        self.clear(&|_, review| ids.contains(&review.object.id()))
            .await
    }

    /// Tries again each object that is kept back and `is_due`, until none is or its timeout ends.
    async fn clear(
        &mut self,
        is_due: &(dyn Fn(Rank, &Review) -> bool + Sync),
    ) -> Result<(), Faults> {
        let (reviewer, objects) = (self.reviewer, self.objects);
        let (limit, start) = (reviewer.limit, Instant::now());
        // An operator that has only just been applied defines its kinds once it runs.
        let kind_timeout = if self.is_behind { limit } else { KIND_TIMEOUT };
        for round in 0_u64.. {
            let is_blocked = |(rank, review): &&mut (Rank, Review)| {
                review.obstacle.is_some() && is_due(*rank, review)
            };
            let blocked = Vec::from_iter(self.reviews.iter_mut().filter(is_blocked));
            let is_lost = |review: &Review| {
                let is_denied = review.obstacle_message().contains("denied");
                let allowed = match review.cause() {
                    Some(Cause::WebhookDown) => limit,
                    Some(Cause::NoKind) => kind_timeout,
                    Some(Cause::Refusal) if !is_denied => REFUSAL_TIMEOUT,
                    _ => SCHEMA_TIMEOUT,
                };
                start.elapsed() >= allowed.min(limit)
            };
            if blocked.is_empty() {
                break;
            }
            if round > 0 && blocked.iter().any(|(_, review)| is_lost(review)) {
                let failures = blocked.iter().filter_map(|(_, review)| review.failure());
                return Err(Faults(failures.collect()));
            }
            if round > 0 {
                sleep(PAUSE).await;
            }
            let reads = Vec::from_iter(
                blocked
                    .iter()
                    .map(|(_, review)| reviewer.review(review.object, objects)),
            );
            let mut faults = Faults::default();
            for ((_, review), result) in
                blocked.into_iter().zip(together(reviewer.api, reads).await)
            {
                if let Some(new) = faults.take(result) {
                    *review = new;
                }
            }
            faults.or(())?;
        }
        Ok(())
    }

    /// `done` is told of each rank's objects once they are written, so that a failure hides no change.
    pub(crate) async fn write(
        &mut self,
        done: &mut (dyn FnMut(&Review) + Send),
    ) -> Result<(), Faults> {
        let (api, limit, objects) = (self.reviewer.api, self.reviewer.limit, self.objects);
        let mut ranks = Vec::from_iter(self.reviews.iter().map(|(rank, _)| *rank));
        ranks.dedup();
        for now in ranks {
            let is_due =
                |(rank, review): &(Rank, Review)| *rank == now && review.action != Action::Keep;
            if now == Rank::Hooked
                && self.reviewer.addon.policy.wait
                && self.reviews.iter().any(is_due)
            {
                let backends = self
                    .all()
                    .filter(|review| order::is_backend(review.object, objects));
                let watched = Vec::from_iter(backends.map(Watched::of));
                settle::wait(api, &self.reviewer.addon.name, watched, limit).await?;
            }
            self.clear(&|rank, _| rank == now).await?;
            let due = Vec::from_iter(self.reviews.iter_mut().filter(|entry| is_due(entry)));
            for (_, review) in &due {
                let in_the_way =
                    |live: &&Value| review.action == Action::Replace || is_terminating(live);
                if let Some(live) = review.live.as_ref().filter(in_the_way) {
                    let deletion = prune::Deletion::new(review.id.clone(), review.path(), live);
                    deletion.delete(api, limit).await?;
                    deletion.wait(api, limit).await?;
                }
            }
            let sends = Vec::from_iter(
                due.iter()
                    .map(|(_, review)| retrying(api, limit, || review.send(api, false))),
            );
            let results = together(api, sends).await;
            let mut faults = Faults::default();
            for ((_, review), result) in due.into_iter().zip(results) {
                match result.map_err(Obstacle::of) {
                    Ok(live) => {
                        review.live = Some(live);
                        done(review);
                    }
                    Err(Ok(obstacle)) => faults.0.push(obstacle.failure(review.object, &review.id)),
                    Err(Err(error)) => faults.0.push(error.into()),
                }
            }
            faults.or(())?;
            if now == Rank::Foundation {
                self.await_definitions().await?;
                self.try_on_foundations().await?;
            }
        }
        Ok(())
    }

    /// What could not be tried without its CRD or namespace is tried now, before more is written.
    async fn try_on_foundations(&mut self) -> Result<(), Faults> {
        let objects = self.objects;
        let lacked_one = |_: Rank, review: &Review| {
            let provider = order::provider(&review.id, objects);
            let is_defined =
                provider.is_some_and(|source| source.id().is("CustomResourceDefinition"));
            (is_defined && matches!(review.cause(), Some(Cause::NoKind | Cause::Invalid)))
                || review
                    .obstacle
                    .as_ref()
                    .is_some_and(Obstacle::is_missing_namespace)
        };
        self.clear(&lacked_one).await?;
        self.await_others().await
    }

    async fn await_definitions(&mut self) -> Result<(), Failure> {
        let (api, limit) = (self.reviewer.api, self.reviewer.limit);
        for (_, review) in &mut self.reviews {
            if !review.id.is("CustomResourceDefinition") || settle::is_ready(review) {
                continue;
            }
            let (path, body) = (review.path(), &review.object.body);
            let served = await_definition(api, &path, body, limit).await;
            let failure =
                |why| failure!("{} is not served: {why}", review.id).at(&review.object.origin);
            review.live = Some(served.map_err(failure)?);
        }
        Ok(())
    }
}

fn is_named(message: &str, name: &str) -> bool {
    message
        .split([' ', '"', '/', ':', ','])
        .any(|word| word == name)
}

fn is_own_webhook_down(review: &Review, objects: &[Object]) -> bool {
    let message = review.obstacle_message();
    order::webhooks(objects).any(|hook| is_named(message, text(hook, "/name")))
        || (message.contains("conversion webhook")
            && order::provider(&review.id, objects).is_some())
}
