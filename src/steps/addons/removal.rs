//! The removal of the addons that the file no longer has.

use super::Fleet;
use super::pass::{self as step, context};
use crate::addons::{Faults, Pass, Record, Report, needs};
use crate::base::event::{Failure, Mode};
use crate::config::addon::{BUILT_IN, Policy, Start};
use crate::steps::context::{Stage, plan_is_blind};

impl Fleet {
    /// Each before those that it needs. Fails if the run may not remove one.
    async fn others(&self, stage: &Stage) -> Result<Vec<Record>, Failure> {
        let task = "remove the addons that the file no longer has";
        if self.is_left_out(stage, Start::WithNodes)
            || stage.run.turns.halted.is_cancelled()
            || plan_is_blind(stage, task, Vec::new()).await
        {
            return Ok(Vec::new());
        }
        let mut records = Record::read_all(&stage.view.api).await?;
        let is_wanted = |name: &str| {
            BUILT_IN.contains(&name) || self.outlines.iter().any(|own| own.name == name)
        };
        records.retain(|record| !is_wanted(&record.name));
        self.try_removals(stage, &records).await?;
        let (waves, tangled) = needs::waves(&records, |record| {
            (record.name.as_str(), record.needs.as_slice())
        });
        Ok(tangled
            .into_iter()
            .chain(waves.into_iter().rev().flatten())
            .cloned()
            .collect())
    }

    pub async fn unhook_others(&self, stage: &Stage) -> Result<(), Failure> {
        for record in self.others(stage).await? {
            let pass = Pass {
                context: &context(stage, stage.mode()),
                claims: &self.loaded(stage).await.claims,
                is_behind: false,
            };
            let (task, mut report) = (format!("remove {}", record.name), Report::default());
            let removed =
                step::interruptible(stage, &task, pass.unhook(&record, &mut report)).await;
            if removed.is_err() || !report.is_current() {
                step::tell(stage, &record.name, &task, &report, removed)?;
            }
        }
        Ok(())
    }

    async fn remove(
        &self,
        stage: &Stage,
        record: &Record,
        mode: Mode,
        report: &mut Report,
    ) -> Result<(), Faults> {
        let pass = Pass {
            context: &context(stage, mode),
            claims: &self.loaded(stage).await.claims,
            is_behind: false,
        };
        Box::pin(pass.remove(record, policy(stage, record), report)).await
    }

    /// Refuses, before any of `records` is touched, the deletions that lack a yes.
    async fn try_removals(&self, stage: &Stage, records: &[Record]) -> Result<(), Failure> {
        for record in records {
            if !step::may_destroy(stage) && !policy(stage, record).delete.is_empty() {
                let (task, mut report) = (format!("remove {}", record.name), Report::default());
                let trial = self.remove(stage, record, Mode::Plan, &mut report);
                step::interruptible(stage, &task, trial).await?;
            }
        }
        Ok(())
    }

    pub async fn remove_others(&self, stage: &Stage) -> Result<(), Failure> {
        for record in self.others(stage).await? {
            let (task, mut report) = (format!("remove {}", record.name), Report::default());
            let removing = self.remove(stage, &record, stage.mode(), &mut report);
            let removed = step::interruptible(stage, &task, removing).await;
            step::tell(stage, &record.name, &task, &report, removed)?;
        }
        Ok(())
    }

    /// Comes once whatever serves Services in its place is applied. Not once that is ready: it may
    /// need kube-proxy's ports.
    pub async fn remove_proxy(&self, stage: &Stage) -> Result<(), Failure> {
        if stage.run.turns.halted.is_cancelled() {
            return Err(Failure::stopped("a change failed on a host"));
        }
        match self.is_left_out(stage, Start::WithApi) {
            true => Ok(()),
            false => step::remove_built_in(stage, "kube-proxy").await,
        }
    }
}

/// That of `enabled: false`, or else the one that it was last applied with.
fn policy(stage: &Stage, record: &Record) -> Policy {
    let mut declared = stage.cluster().addons.iter();
    let disabled = declared.find(|own| own.name == record.name);
    disabled.map_or_else(|| record.policy(), |own| own.policy.clone())
}
