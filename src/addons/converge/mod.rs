//! One addon, from what the cluster has to what its sources say.

mod work;

use self::work::Work;
use super::order::{self, Rank};
use super::record::Record;
use super::settle::{self, Watched};
use super::{Claims, Context, Faults, Rendered, diff};
use crate::base::event::{Change, Failure};
use crate::config::addon::Policy;

/// What was done, or in a plan would be. After a failure it holds what was done until then.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub changes: Vec<Change>,
    /// What a plan cannot tell, and why.
    pub unknown: Vec<(String, String)>,
    pub warnings: Vec<String>,
    /// What has not been seen ready.
    pub watched: Vec<Watched>,
    /// The addon has not been seen ready since its version changed.
    pub(crate) is_moving: bool,
    /// Its record holds the objects from before a change.
    pub(crate) is_unproven: bool,
}

impl Report {
    pub fn is_current(&self) -> bool {
        self.changes.is_empty() && self.unknown.is_empty()
    }
}

/// One addon's pass over the cluster.
pub struct Pass<'a> {
    pub context: &'a Context<'a>,
    /// Must include this addon's own.
    pub claims: &'a Claims,
    /// An addon that it needs has changes: yet to come in a plan, just made in a run.
    pub is_behind: bool,
}

impl Pass<'_> {
    pub async fn converge(&self, rendered: &Rendered, report: &mut Report) -> Result<(), Faults> {
        let record = Record::read(self.context.api, &rendered.addon.name).await?;
        let done = Work::new(self, rendered, &record.unwrap_or_default())
            .converge(report)
            .await;
        done.map_err(|faults| masked(faults, rendered))
    }

    /// Deletes what `record` lists, and then the record unless something is kept.
    pub async fn remove(
        &self,
        record: &Record,
        policy: Policy,
        report: &mut Report,
    ) -> Result<(), Faults> {
        let rendered = emptied(record, policy);
        Work::new(self, &rendered, record).remove(report).await
    }

    /// The first part of [`Self::remove`]: the webhooks, which may stand in other addons' way.
    pub(crate) async fn unhook(&self, record: &Record, report: &mut Report) -> Result<(), Faults> {
        let rendered = emptied(record, record.policy());
        let mut record = record.clone();
        record
            .objects
            .retain(|entry| order::rank(&entry.id) == Rank::Admission);
        Work::new(self, &rendered, &record).unhook(report).await
    }

    /// Waits until all that `report` watches is ready.
    pub(crate) async fn settle(&self, rendered: &Rendered, report: &Report) -> Result<(), Faults> {
        let (addon, context) = (&rendered.addon, self.context);
        let limit = addon.policy.timeout.unwrap_or(context.timeout);
        let settled = settle::wait(context.api, &addon.name, report.watched.clone(), limit).await;
        settled.map_err(|failure| masked(failure.into(), rendered))?;
        if report.is_moving
            && let Some(mut record) = Record::read(context.api, &addon.name).await?
        {
            record.moving_from = None;
            record.write(context.api).await.map_err(Failure::from)?;
        }
        Ok(())
    }
}

/// The addon of `record`, once it has no sources.
fn emptied(record: &Record, policy: Policy) -> Rendered {
    let mut rendered = Rendered::default();
    rendered.addon.name.clone_from(&record.name);
    rendered.addon.policy = policy;
    rendered
}

fn masked(mut faults: Faults, rendered: &Rendered) -> Faults {
    for failure in &mut faults.0 {
        failure.output = diff::without_secrets(&failure.output, rendered.objects());
        if let Some(at) = &rendered.addon.location {
            failure.source.get_or_insert_with(|| at.clone());
        }
    }
    faults
}
