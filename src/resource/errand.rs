//! Work that no single script can do: a download, a wait, a file that comes back.

use futures::future::BoxFuture;

use super::{Batch, Decision, Observed, Query, Stop};
use crate::event::Failure;
use crate::shell::Script;
use crate::ssh::{self, Host, Output, User};

/// Runs in place of a decision's script, and never in a plan. What it returns is then the decision.
pub type Errand =
    Box<dyn FnOnce(Reach) -> BoxFuture<'static, Result<Decision, Mishap>> + Send + Sync>;

/// Takes what a script printed into the decision's result.
pub type Reader = Box<dyn FnOnce(&Output, &mut Decision) + Send + Sync>;

/// The host of an errand, as the task's user.
pub struct Reach {
    pub host: Host,
    pub user: User,
    /// The task's `environment`.
    pub exports: Script,
}

pub enum Mishap {
    Task(Stop),
    Connection(ssh::Error),
}

impl From<Stop> for Mishap {
    fn from(stop: Stop) -> Self {
        Self::Task(stop)
    }
}

impl From<Failure> for Mishap {
    fn from(failure: Failure) -> Self {
        Self::Task(Stop::Failed(failure))
    }
}

impl From<ssh::Error> for Mishap {
    fn from(error: ssh::Error) -> Self {
        Self::Connection(error)
    }
}

impl Reach {
    pub async fn run(&self, script: Script) -> Result<Output, ssh::Error> {
        let script = Script::from_iter([self.exports.clone(), script]);
        self.host.run(&self.user, &script).await
    }

    /// Observes the host until `compare` has what it needs.
    pub async fn decide<T>(
        &self,
        mut wanted: Vec<Query>,
        compare: impl Fn(&Observed) -> Result<T, Stop>,
    ) -> Result<T, Mishap> {
        let mut observed = Observed::default();
        loop {
            let batch = Batch::new(wanted);
            let outputs = self.host.probe(&self.user, &batch.scripts()).await?;
            batch.record(&outputs, &mut observed);
            match compare(&observed) {
                Err(Stop::Needs(query)) => wanted = vec![query],
                decided => return Ok(decided?),
            }
        }
    }
}
