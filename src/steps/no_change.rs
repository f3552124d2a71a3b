//! The fast path for a run that has nothing to change.
//!
//! Steps wait for each other only because of what they change. So the step `compare` first plans
//! them all at once. If each finds its part as it should be, that is their result. At the first
//! difference, warning or failure it is all thrown away, and the steps run in their order.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use tokio_util::sync::CancellationToken;

use super::builder::{Builder, On, Steps, Work, with};
use super::context::{ClusterContext, HostContext};
use super::run::{Options, Run};
use crate::base::event::{Event, Events, Failure, Mode, Outcome, StepEnd, StepName};
use crate::base::graph::{Graph, RunEnd};
use crate::base::lock;

type Tasks = HashMap<StepName, Vec<(String, Outcome)>>;

/// Adds steps to a run's graph, and each also to the graph of `compare`.
pub(crate) struct NoChangeCheck {
    unordered: Mutex<Builder>,
    /// Set only if nothing differs anywhere.
    found: OnceLock<Tasks>,
}

impl NoChangeCheck {
    pub(crate) fn new(run: &Run) -> Arc<Self> {
        let options = Options {
            mode: Mode::Plan,
            ..run.options.clone()
        };
        let plan = Run {
            selected: run.selected.clone(),
            command: run.command,
            drain: run.drain.clone(),
            is_comparison: true,
            ..Run::on_all(&run.project, options)
        };
        Arc::new(Self {
            unordered: Mutex::new(Builder::new(plan)),
            found: OnceLock::new(),
        })
    }

    /// The step that all the others must come after. Without it, all steps run in order.
    pub(crate) fn add_comparison(self: &Arc<Self>, steps: &mut Builder, after: Steps) -> Steps {
        let work = with(self, |ctx, check| check.compare(ctx));
        steps.on_cluster("compare", work, [after])
    }

    /// Where `work` plans no change, it must warn of anything that it would do when applied.
    pub(crate) fn on_hosts(
        self: &Arc<Self>,
        steps: &mut Builder,
        name: &str,
        hosts: On,
        work: impl Work<HostContext>,
        needs: impl AsRef<[Steps]>,
    ) -> Steps {
        lock(&self.unordered).on_hosts(name, hosts, work.clone(), []);
        let check = self.clone();
        let work = move |ctx: HostContext| check.unless_found(work, ctx);
        steps.on_hosts(name, hosts, work, needs)
    }

    /// As [`Self::on_hosts`].
    pub(crate) fn on_cluster(
        self: &Arc<Self>,
        steps: &mut Builder,
        name: &str,
        work: impl Work<ClusterContext>,
        needs: impl AsRef<[Steps]>,
    ) -> Steps {
        lock(&self.unordered).on_cluster(name, work.clone(), []);
        let check = self.clone();
        let work = move |ctx: ClusterContext| check.unless_found(work, ctx);
        steps.on_cluster(name, work, needs)
    }

    async fn unless_found<C: Borrow<ClusterContext>>(
        self: Arc<Self>,
        work: impl Work<C>,
        ctx: C,
    ) -> Result<(), Failure> {
        let Some(found) = self.found.get() else {
            return work.start(ctx).await;
        };
        let step = &ctx.borrow().step;
        for (task, outcome) in found.get(step.name()).into_iter().flatten() {
            step.task(task, outcome.clone());
        }
        Ok(())
    }

    async fn compare(self: Arc<Self>, ctx: ClusterContext) -> Result<(), Failure> {
        let (state, plan) = (&ctx.state, lock(&self.unordered).run.clone());
        let graph = std::mem::take(&mut lock(&self.unordered).graph);
        if state.founding || state.grown || state.between_versions {
            return Ok(());
        }
        plan.state.get_or_init(|| state.clone());
        let _sharing = Vec::from_iter(state.present.values().map(|member| member.host.gather()));
        let planned = unchanged(graph, ctx.step.forks());
        tokio::select! {
            found = planned => if let Some(tasks) = found {
                *ctx.run.ready_nodes() = plan.ready_nodes().clone();
                self.found.get_or_init(|| tasks);
            },
            () = ctx.step.stopping() => {}
        }
        Ok(())
    }
}

/// The tasks of `plan`, if all are as they should be. Ends at the first that is not.
async fn unchanged(plan: Graph, forks: usize) -> Option<Tasks> {
    let (events, mut received) = Events::channel();
    let mut planning = Box::pin(plan.run(forks, events, CancellationToken::new()));
    let mut tasks = Tasks::new();
    let end = loop {
        tokio::select! {
            Some(event) = received.recv() => take_in(&mut tasks, event)?,
            end = &mut planning => break end,
        }
    };
    while let Ok(event) = received.try_recv() {
        take_in(&mut tasks, event)?;
    }
    matches!(end, Ok(RunEnd::Done)).then_some(tasks)
}

fn take_in(tasks: &mut Tasks, event: Event) -> Option<()> {
    let (step, cause) = match event {
        Event::Task {
            step,
            task,
            outcome: outcome @ (Outcome::Ok | Outcome::Skipped),
        } => {
            tasks.entry(step).or_default().push((task, outcome));
            return Some(());
        }
        Event::Task { step, task, .. } => (step, task),
        Event::Warning { step, text } | Event::Message { step, text } => (step, text),
        Event::Fault { step, failure }
        | Event::Ended {
            step,
            end: StepEnd::Failed(failure),
            ..
        } => (step, failure.to_string()),
        _ => return Some(()),
    };
    tracing::debug!("the steps run in order, because of {step}: {cause}");
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::event::Change;
    use crate::base::graph::Step;

    #[tokio::test]
    async fn only_a_plan_that_finds_all_well_is_kept() {
        type Deed = fn(&Step) -> Result<(), Failure>;
        fn task(step: &Step, outcome: Outcome) -> Result<(), Failure> {
            step.task("task", outcome);
            Ok(())
        }
        let table: [(Deed, bool); 8] = [
            (|step| task(step, Outcome::Ok), true),
            (|step| task(step, Outcome::Skipped), true),
            (|step| task(step, Outcome::of([Change::new("x")])), false),
            (|step| task(step, Outcome::Unknown("x".into())), false),
            (
                |step| {
                    step.warn("x");
                    Ok(())
                },
                false,
            ),
            (
                |step| {
                    step.fault(Failure::new("x"));
                    Ok(())
                },
                false,
            ),
            (|_| Err(Failure::new("x")), false),
            (|_| Err(Failure::stopped("x")), false),
        ];
        for (row, (deed, is_kept)) in table.into_iter().enumerate() {
            let mut plan = Graph::new();
            plan.add(
                Some("a"),
                "one",
                |step| async move { task(&step, Outcome::Ok) },
            );
            plan.add(Some("b"), "two", move |step| async move { deed(&step) });
            let steps = unchanged(plan, 1).await.map(|tasks| tasks.len());
            assert_eq!(steps, is_kept.then_some(2), "row {row}");
        }
    }

    #[tokio::test]
    async fn a_difference_does_not_wait_for_the_other_steps() {
        let mut plan = Graph::new();
        plan.add(None, "slow", |_| std::future::pending());
        plan.add(None, "failing", |_| async { Err(Failure::new("x")) });
        assert!(unchanged(plan, 1).await.is_none());
    }
}
