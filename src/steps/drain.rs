//! A drain as a part of a step, for whatever takes a node out of service.

use std::time::Duration;

use super::context::ClusterContext;
use crate::base::event::{Change, Failure, Outcome};
use crate::cluster::{drain, node};

/// Several times what a controller manager takes to win its Lease and start.
const ELECTION_LIMIT: Duration = Duration::from_secs(90);

impl ClusterContext {
    /// Cordons `node` for `reason`, and empties it. If that fails, the cordon is undone.
    pub(crate) async fn drain(
        &self,
        node: &str,
        reason: &str,
        policy: &drain::Policy,
    ) -> Result<(), Failure> {
        let api = &self.state.api;
        let preview = Box::pin(drain::preview(api, node, policy)).await?;
        preview
            .obstacles
            .iter()
            .for_each(|text| self.step.warn(text));
        let draining = async {
            drain::cordon(api, node, reason).await?;
            let evicting = drain::evict(api, node, ELECTION_LIMIT.min(self.timeout()), policy);
            self.waiting("pods to leave", evicting).await
        };
        let task = match policy.keeps_pods {
            true => "cordon the node",
            false => "drain the node",
        };
        self.or_uncordon(node, self.change(task, preview.changes, draining))
            .await
    }

    /// One task: lifts our cordon from `name`. Someone else's stays.
    pub(crate) async fn uncordon(&self, name: &str) -> Result<(), Failure> {
        let api = &self.state.api;
        let lifted = match self.is_plan() {
            true => (node::get(api, name).await?).is_some_and(|node| drain::may_cordon(&node)),
            false => drain::uncordon(api, name).await?,
        };
        let change = lifted.then(|| Change::new("lift our cordon"));
        self.step.task("uncordon the node", Outcome::of(change));
        Ok(())
    }

    /// Does `work`, and lifts our cordon if it fails or is interrupted.
    pub(crate) async fn or_uncordon<T>(
        &self,
        node: &str,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let result = work.await;
        if result.is_err() && !self.is_plan() {
            match drain::uncordon(&self.state.api, node).await {
                Ok(false) => {}
                Ok(true) => self.step.warn(format!("{node} is uncordoned again")),
                Err(why) => self.step.warn(format!(
                    "{node} may still be cordoned, until the next apply: {why}"
                )),
            }
        }
        result
    }
}
