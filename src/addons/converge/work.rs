//! The stages of one addon's pass: try all, record, write, prune.

use crate::addons::order::Rank;
use crate::addons::ownership::{self, Owner};
use crate::addons::prune::Pruning;
use crate::addons::record::{Entry, FORMAT, Record, State};
use crate::addons::release_name::{self, ReleaseName};
use crate::addons::retry::retrying;
use crate::addons::review::{Action, Review, Reviewer};
use crate::addons::set::Set;
use crate::addons::settle::{self, Watched};
use crate::addons::{Context, Faults, Part, Pass, Rendered, Report, diff, helm, previous};
use crate::base::consent;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::config::Chart;

enum Reviewed<'a> {
    Objects(Set<'a>),
    Chart(&'a Chart, Outcome),
}

impl Reviewed<'_> {
    fn is_current(&self) -> bool {
        match self {
            Self::Objects(set) => set.is_current(),
            Self::Chart(_, outcome) => *outcome == Outcome::Ok,
        }
    }
}

pub(crate) struct Work<'a> {
    context: Context<'a>,
    reviewer: Reviewer<'a>,
    rendered: &'a Rendered,
    is_behind: bool,
}

impl<'a> Work<'a> {
    pub(crate) fn new(pass: &Pass<'a>, rendered: &'a Rendered, record: &'a Record) -> Self {
        let (addon, api, claims) = (&rendered.addon, pass.context.api, pass.claims);
        let timeout = addon.policy.timeout.unwrap_or(pass.context.timeout);
        Self {
            context: Context {
                timeout,
                ..pass.context.clone()
            },
            reviewer: Reviewer {
                api,
                addon,
                claims,
                record,
                may_destroy: pass.context.may_destroy,
                limit: timeout,
            },
            rendered,
            is_behind: pass.is_behind,
        }
    }

    async fn chart(&self, chart: &Chart, mode: Mode) -> Result<Outcome, Failure> {
        let context = Context {
            mode,
            ..self.context.clone()
        };
        Box::pin(helm::converge(&context, self.reviewer.addon, chart)).await
    }

    async fn review(&self, part: &'a Part, is_behind: bool) -> Result<Reviewed<'a>, Faults> {
        Ok(match part {
            Part::Objects(objects) => {
                Reviewed::Objects(Set::review(self.reviewer, objects, is_behind).await?)
            }
            Part::Chart(chart) => Reviewed::Chart(
                chart,
                match self.chart(chart, Mode::Plan).await {
                    // Its values or its kinds may come from what is yet to be applied. If not, it fails
                    // when it is applied.
                    Err(failure) if is_behind && !consent::is_lacking(&failure) => {
                        Outcome::Unknown(failure.to_string())
                    }
                    Ok(Outcome::Ok)
                        if is_behind
                            && self.context.mode == Mode::Plan
                            && chart.reads_the_cluster() =>
                    {
                        Outcome::Unknown(
                            "what it needs will change, and with it perhaps its values".into(),
                        )
                    }
                    outcome => outcome?,
                },
            ),
        })
    }

    /// Releases that the record lists and no addon wants.
    fn stale_releases(&self) -> Vec<&'a ReleaseName> {
        let recorded = self.reviewer.record.releases.iter().rev();
        recorded
            .filter(|release| !self.reviewer.claims.has_release(release))
            .collect()
    }

    async fn remove_releases(&self, changes: &mut Vec<Change>) -> Result<(), Failure> {
        for release in self.stale_releases() {
            let may_delete = &self.reviewer.addon.policy.delete;
            changes.extend(Box::pin(helm::remove(&self.context, release, may_delete)).await?);
        }
        Ok(())
    }

    /// The record as it will be once `parts` are applied.
    fn record(&self, parts: &[Reviewed], pruning: &Pruning) -> Record {
        let Reviewer {
            addon, record: old, ..
        } = self.reviewer;
        let is_ours = |review: &&Review| {
            let is_made_by_us = |live| ownership::owner(&addon.name, live, None) == Owner::Ours;
            !review.object.is_implied || review.live.as_ref().is_none_or(is_made_by_us)
        };
        let entry = |review: &Review| {
            Entry::new(
                review.id.clone(),
                review.object.api_version(),
                review.live.as_ref(),
            )
        };
        Record {
            format: FORMAT,
            name: addon.name.clone(),
            version: addon.version.clone(),
            moving_from: (old.start_of_move_to(&addon.version)).filter(|_| addon.policy.wait),
            revision: old.revision,
            state: State::Applied,
            needs: addon.needs.clone(),
            delete: addon.policy.delete.clone(),
            wait: addon.policy.wait,
            releases: self.rendered.releases(),
            objects: reviews(parts)
                .filter(is_ours)
                .map(entry)
                .chain(pruning.left.iter().cloned())
                .collect(),
            // No rollout goes back to another version.
            previous: match old.version == addon.version {
                true => old.previous.clone(),
                false => Vec::new(),
            },
        }
    }

    async fn store(&self, record: &Record) -> Result<(), Failure> {
        let api = self.context.api;
        let stored = retrying(api, self.context.timeout, || record.write(api)).await;
        stored
            .map(drop)
            .map_err(|error| failure!("cannot write the addon's record: {error}"))
    }

    async fn watch(&self, part: &Reviewed<'_>) -> Result<Vec<Watched>, Failure> {
        match part {
            _ if !self.reviewer.addon.policy.wait => Ok(Vec::new()),
            Reviewed::Objects(set) => Ok(set
                .all()
                .filter(|review| !settle::is_ready(review))
                .map(Watched::of)
                .collect()),
            Reviewed::Chart(chart, _) => {
                let release = release_name::release_name(self.reviewer.addon, chart);
                settle::of_release(self.context.api, &release).await
            }
        }
    }

    pub(crate) async fn converge(&self, report: &mut Report) -> Result<(), Faults> {
        let (reviewer, limit) = (self.reviewer, self.context.timeout);
        let (mut parts, mut faults) = (Vec::<Reviewed>::new(), Faults::default());
        for part in &self.rendered.parts {
            let is_behind =
                self.is_behind || !faults.0.is_empty() || !parts.iter().all(Reviewed::is_current);
            parts.extend(faults.take(self.review(part, is_behind).await));
        }
        faults.or(())?;
        let declared = Vec::from_iter(reviews(&parts).map(|review| review.id.clone()));
        let mut pruning = Pruning::review(reviewer, &declared).await?;
        report.warnings.append(&mut pruning.notes);
        let differs = !parts.iter().all(Reviewed::is_current)
            || pruning.changes().next().is_some()
            || !self.stale_releases().is_empty();
        let (old, new) = (reviewer.record, self.record(&parts, &pruning));
        report.is_moving = new.moving_from.is_some();
        report.is_unproven = !new.previous.is_empty();
        if report.is_unproven && self.context.mode == Mode::Plan {
            report.warnings.push(format!(
                "an earlier run left a change of {} unproven, which apply will check",
                new.name
            ));
        }
        if self.context.mode == Mode::Plan || !differs {
            parts.iter().for_each(|part| describe(part, report));
            self.remove_releases(&mut report.changes).await?;
            report.changes.extend(pruning.changes());
            if report.is_current() && !says_the_same(old, &new) {
                if self.context.mode == Mode::Apply {
                    let revision = old.revision.max(1);
                    self.store(&Record { revision, ..new }).await?;
                }
                report.changes.push(Change::new(format!(
                    "record the addon {}",
                    reviewer.addon.name
                )));
            }
            for part in &parts {
                if part.is_current() {
                    report.watched.extend(self.watch(part).await?);
                }
            }
            return Ok(());
        }

        // A webhook that has outlived its Service would refuse the writes to come.
        pruning.delete(Rank::Admission, &mut report.changes).await?;
        if let Some(Reviewed::Objects(first)) = parts.first_mut() {
            first.await_others().await?;
        }
        let mut intent = intent(old, self.record(&parts, &pruning));
        if old.version == intent.version {
            let all = Vec::from_iter(reviews(&parts));
            intent.previous = previous::extend(&intent.name, &old.previous, &all);
            report.is_unproven = !intent.previous.is_empty();
        }
        self.store(&intent).await?;
        let mut has_moved = !self.stale_releases().is_empty();
        self.remove_releases(&mut report.changes).await?;
        for (part, reviewed) in self.rendered.parts.iter().zip(&mut parts) {
            let earlier = std::mem::take(&mut report.watched);
            settle::wait(reviewer.api, &reviewer.addon.name, earlier, limit).await?;
            if has_moved && matches!(part, Part::Objects(_)) {
                *reviewed = self.review(part, true).await?;
            }
            let is_due = has_moved || !reviewed.is_current();
            has_moved = is_due;
            match reviewed {
                Reviewed::Objects(set) => {
                    set.await_others().await?;
                    set.write(&mut |review| report.changes.extend(review.change()))
                        .await?;
                }
                Reviewed::Chart(chart, _) if is_due => {
                    if let Outcome::Changed(changes) = self.chart(chart, Mode::Apply).await? {
                        report.changes.extend(changes);
                    }
                }
                Reviewed::Chart(..) => {}
            }
            report.watched = self.watch(reviewed).await?;
        }
        pruning
            .delete(Rank::Foundation, &mut report.changes)
            .await?;
        let mut done = self.record(&parts, &pruning);
        done.revision = intent.revision;
        done.previous = intent.previous;
        Ok(self.store(&done).await?)
    }

    pub(crate) async fn unhook(&self, report: &mut Report) -> Result<(), Faults> {
        let mut pruning = Pruning::review(self.reviewer, &[]).await?;
        pruning.delete(Rank::Admission, &mut report.changes).await
    }

    pub(crate) async fn remove(&self, report: &mut Report) -> Result<(), Faults> {
        let (reviewer, old) = (self.reviewer, self.reviewer.record);
        let mut pruning = Pruning::review(reviewer, &[]).await?;
        report.warnings.append(&mut pruning.notes);
        let is_plan = self.context.mode == Mode::Plan;
        // Custom resources go while the chart's controller runs, and namespaces after the chart.
        if !is_plan {
            pruning.delete(Rank::Custom, &mut report.changes).await?;
        }
        self.remove_releases(&mut report.changes).await?;
        match is_plan {
            true => report.changes.extend(pruning.changes()),
            false => {
                pruning
                    .delete(Rank::Foundation, &mut report.changes)
                    .await?
            }
        }
        let new = Record {
            state: State::Removed,
            releases: Vec::new(),
            objects: pruning.left,
            ..old.clone()
        };
        let is_stored = old.format > 0;
        if !is_stored || (new == *old && !new.objects.is_empty()) {
            return Ok(());
        }
        match new.objects.is_empty() {
            _ if is_plan => {}
            true => drop(new.delete(reviewer.api).await.map_err(Failure::from)?),
            false => self.store(&new).await?,
        }
        if report.changes.is_empty() {
            report
                .changes
                .push(Change::new(format!("forget the addon {}", old.name)));
        }
        Ok(())
    }
}

fn reviews<'r, 'a>(parts: &'r [Reviewed<'a>]) -> impl Iterator<Item = &'r Review<'a>> {
    let sets = parts.iter().filter_map(|part| match part {
        Reviewed::Objects(set) => Some(set),
        Reviewed::Chart(..) => None,
    });
    sets.flat_map(Set::all)
}

fn describe(part: &Reviewed, report: &mut Report) {
    match part {
        Reviewed::Objects(set) => {
            report.changes.extend(set.all().filter_map(Review::change));
            for review in set.all().filter(|review| review.action == Action::Unknown) {
                let why = review.obstacle_message();
                let why = diff::without_secrets(why, std::iter::once(review.object));
                report.unknown.push((review.id.to_string(), why));
            }
        }
        Reviewed::Chart(_, Outcome::Changed(changes)) => {
            report.changes.extend(changes.iter().cloned())
        }
        Reviewed::Chart(_, Outcome::Unknown(why)) => {
            report.unknown.push(("the chart".to_owned(), why.clone()))
        }
        Reviewed::Chart(..) => {}
    }
}

/// An entry that is out of date, or that another addon has taken, is not worth a write.
fn says_the_same(old: &Record, new: &Record) -> bool {
    let summary = |record: &Record| Record {
        objects: Vec::new(),
        ..record.clone()
    };
    let is_listed = |entry: &Entry| {
        old.entry(&entry.id)
            .is_some_and(|was| was.kept == entry.kept)
    };
    summary(old) == summary(new) && new.objects.iter().all(is_listed)
}

/// Lists both what is there and what is to come. A resumed run keeps its revision.
fn intent(old: &Record, new: Record) -> Record {
    let is_resumed = old.state == State::Applying && old.revision > 0;
    let mut both = Record {
        state: State::Applying,
        moving_from: old.start_of_move_to(&new.version),
        revision: old.revision.saturating_add(u64::from(!is_resumed)),
        objects: old.objects.clone(),
        ..new.clone()
    };
    for entry in new.objects {
        match both.objects.iter_mut().find(|was| was.id == entry.id) {
            Some(listed) => listed.kept = entry.kept,
            // Without a uid: one that is to be adopted is not ours until it is marked.
            None => both
                .objects
                .push(Entry::new(entry.id, &entry.api_version, None)),
        }
    }
    let earlier = old
        .releases
        .iter()
        .filter(|release| !new.releases.contains(release));
    both.releases.extend(earlier.cloned());
    both
}
