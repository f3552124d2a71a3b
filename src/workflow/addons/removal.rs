//! The removal of the addons that the file no longer has.

use super::Fleet;
use crate::addon::{BUILT_IN, Pass, Record, Report, Start, needs};
use crate::event::Failure;
use crate::workflow::run::Stage;
use crate::workflow::steps::addon::{self as step, context};
use crate::workflow::steps::services::plan_is_blind;

impl Fleet {
    /// Each before those that it needs.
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
        let (waves, tangled) = needs::waves(&records, |record| {
            (record.name.as_str(), record.needs.as_slice())
        });
        Ok(tangled
            .into_iter()
            .chain(waves.into_iter().rev().flatten())
            .cloned()
            .collect())
    }

    pub(super) async fn unhook_others(&self, stage: &Stage) -> Result<(), Failure> {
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

    pub(super) async fn remove_others(&self, stage: &Stage) -> Result<(), Failure> {
        for record in self.others(stage).await? {
            let (context, claims) = (
                &context(stage, stage.mode()),
                &self.loaded(stage).await.claims,
            );
            let pass = Pass {
                context,
                claims,
                is_behind: false,
            };
            let disabled = stage
                .cluster()
                .addons
                .iter()
                .find(|own| own.name == record.name);
            let policy = disabled.map_or_else(|| record.policy(), |own| own.policy.clone());
            let (task, mut report) = (format!("remove {}", record.name), Report::default());
            let removed =
                step::interruptible(stage, &task, pass.remove(&record, policy, &mut report)).await;
            step::tell(stage, &record.name, &task, &report, removed)?;
        }
        Ok(())
    }
}
