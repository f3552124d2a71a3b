//! The removal of the addons that the file no longer has.

use super::Addons;
use super::pass::{self as step, context};
use crate::addons::{Record, Report, needs};
use crate::base::event::Failure;
use crate::config::addon::{BUILT_IN, Policy, RUNTIME_CLASSES, Start};
use crate::steps::context::{ClusterContext, plan_is_blind};
use crate::steps::run::Command;

impl Addons {
    /// Each before those that it needs. Fails if the run may not remove one.
    async fn others(&self, ctx: &ClusterContext) -> Result<Vec<Record>, Failure> {
        let task = "remove the addons that the file no longer has";
        if self.is_left_out(ctx, Start::WithNodes)
            || ctx.run.pools.halted.is_cancelled()
            || plan_is_blind(ctx, task, Vec::new()).await
        {
            return Ok(Vec::new());
        }
        let mut records = Record::read_all(&ctx.state.api).await?;
        let has_handlers = !ctx.cluster().runtime_settings.handlers.is_empty();
        let is_wanted = |name: &str| {
            BUILT_IN.contains(&name)
                || (name == RUNTIME_CLASSES && has_handlers)
                || self.outlines.iter().any(|addon| addon.name == name)
        };
        records.retain(|record| !is_wanted(&record.name));
        let due = records.iter().filter(|record| !record.is_removed());
        let due = Vec::from_iter(due.map(|record| record.name.as_str()));
        if !due.is_empty() {
            let what = format!("the removal of the addons {}", due.join(", "));
            // A restore's plan cannot show this, so its yes does not cover it.
            if ctx.run.command == Command::Other {
                ctx.step
                    .warn(format!("{what} is left for `provision apply`"));
                return Ok(Vec::new());
            }
            // A RuntimeClass holds no data, and its handler is gone already.
            if due != [RUNTIME_CLASSES] {
                ctx.run.demand_yes(&what)?;
            }
        }
        let (waves, tangled) = needs::waves(&records, |record| {
            (record.name.as_str(), record.needs.as_slice())
        });
        Ok(tangled
            .into_iter()
            .chain(waves.into_iter().rev().flatten())
            .cloned()
            .collect())
    }

    pub(crate) async fn unhook_others(&self, ctx: &ClusterContext) -> Result<(), Failure> {
        for record in self.others(ctx).await? {
            let context = context(ctx, ctx.mode());
            let pass = step::pass(&context, &self.loaded(ctx).await.claims);
            let (task, mut report) = (format!("remove {}", record.name), Report::default());
            let removed = step::interruptible(ctx, &task, pass.unhook(&record, &mut report)).await;
            if removed.is_err() || !report.is_current() {
                step::tell(ctx, &record.name, &task, &report, removed)?;
            }
        }
        Ok(())
    }

    pub(crate) async fn remove_others(&self, ctx: &ClusterContext) -> Result<(), Failure> {
        for record in self.others(ctx).await? {
            let (task, mut report) = (format!("remove {}", record.name), Report::default());
            let context = context(ctx, ctx.mode());
            let pass = step::pass(&context, &self.loaded(ctx).await.claims);
            let removing = Box::pin(pass.remove(&record, policy(ctx, &record), &mut report));
            let removed = step::interruptible(ctx, &task, removing).await;
            step::tell(ctx, &record.name, &task, &report, removed)?;
        }
        Ok(())
    }

    /// Comes once whatever serves Services in its place is applied. Not once that is ready: it may
    /// need kube-proxy's ports.
    pub(crate) async fn remove_proxy(&self, ctx: &ClusterContext) -> Result<(), Failure> {
        ctx.run.pools.refuse_if_halted()?;
        match self.is_left_out(ctx, Start::WithApi) {
            true => Ok(()),
            false => step::remove_built_in(ctx, "kube-proxy").await,
        }
    }
}

/// That of `enabled: false`, or else the one that it was last applied with.
fn policy(ctx: &ClusterContext, record: &Record) -> Policy {
    let mut declared = ctx.cluster().addons.iter();
    let disabled = declared.find(|addon| addon.name == record.name);
    disabled.map_or_else(|| record.policy(), |addon| addon.policy.clone())
}
