//! Keeping a rotation from cutting off the pods that know only the old CA.

use std::collections::BTreeSet;

use futures::TryFutureExt;

use super::context::{self, ClusterContext};
use super::published_cas;
use crate::addons::api_clients;
use crate::base::event::{Failure, Outcome};
use crate::base::x509::pem;
use crate::cluster::ca_readers::{self, Reader};

const TASK: &str = "look for pods that know only the old CA";
const PODS_NAMED: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct Gate {
    /// Roll the workloads of such pods.
    pub restarts: bool,
    /// Fail if any such pod is left.
    pub refuses: bool,
}

async fn await_rollout(ctx: &ClusterContext, path: &str) -> Result<(), Failure> {
    let name = path.trim_start_matches("/apis/apps/v1/namespaces/");
    let stuck = |why: String| {
        failure!("{name} has not rolled out: {why}").with_help(
            "repair it and run the same command again, or add --drop-old without --restart-workloads",
        )
    };
    let rollout = api_clients::rolled_out(&ctx.state.api, path, ctx.timeout());
    ctx.waiting(name, rollout.map_err(stuck)).await
}

fn refusal(readers: &[Reader]) -> Failure {
    let lines = Vec::from_iter(readers.iter().map(Reader::to_string));
    let help = match readers.iter().any(|reader| reader.owner.workload.is_some()) {
        true => {
            "restart them and run the same command again; or add --restart-workloads, which rolls Deployments, DaemonSets and StatefulSets; or --drop-old, which cuts them off"
        }
        false => {
            "--restart-workloads cannot replace these: delete them or let them finish, and run the same command again; or add --drop-old, which cuts them off"
        }
    };
    let message = "stopped before dropping the old CA: these running pods read it at their start, and would lose the API";
    let failure = Failure::new(message).with_output(lines.join("\n"));
    failure.with_help(help).in_task(TASK)
}

fn warning(readers: &[Reader]) -> String {
    let mut names = Vec::from_iter(readers.iter().take(PODS_NAMED).map(Reader::to_string));
    let more = readers.len().saturating_sub(PODS_NAMED);
    names.extend((more > 0).then(|| format!("and {more} more")));
    format!(
        "these running pods read the old CA at their start, and must restart to reach the API without it: {}",
        names.join(", ")
    )
}

pub(crate) async fn check(ctx: ClusterContext, gate: Gate) -> Result<(), Failure> {
    if context::plan_is_blind(&ctx, TASK, Vec::new()).await {
        return Ok(());
    }
    let api = &ctx.state.api;
    let ca = pem::first(ctx.state.trust.kubernetes.certificate());
    let mut readers = Box::pin(ca_readers::find(api, &ca)).await?;
    let owners = readers.iter().map(|reader| reader.owner.workload.clone());
    let workloads = BTreeSet::from_iter(owners.flatten());
    let mut rolled = BTreeSet::new();
    // One at a time, so that a fault that keeps new pods from starting takes only the first.
    for path in workloads {
        let Some(live) = api.get(&path).await? else {
            continue;
        };
        // One of ours may still be rolling.
        if gate.restarts || (gate.refuses && ca_readers::is_marked(&live, &ca)) {
            Box::pin(published_cas::restart(&ctx, vec![(path.clone(), live)])).await?;
            ctx.unless_plan(await_rollout(&ctx, &path)).await?;
            rolled.insert(path);
        }
    }
    if ctx.is_plan() {
        let is_rolled = |path: &String| rolled.contains(path);
        readers.retain(|reader| !reader.owner.workload.as_ref().is_some_and(is_rolled));
    } else if !rolled.is_empty() {
        readers = Box::pin(ca_readers::find(api, &ca)).await?;
    }
    if readers.is_empty() {
        ctx.step.task(TASK, Outcome::Ok);
    } else if gate.refuses && !ctx.is_plan() {
        return Err(refusal(&readers));
    } else {
        ctx.step.warn(warning(&readers));
    }
    Ok(())
}
