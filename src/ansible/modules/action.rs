//! Work that no single script can do: a download, a wait, a fetch.

use futures::future::BoxFuture;
use tokio::io::AsyncRead;

use super::{Args, Batch, Decision, Observed, Query, Stop};
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::sh;
use crate::ssh::{self, Host, Output, User};

/// Runs in place of a decision's script, and never in a plan. What it returns is then the decision.
pub(crate) type Action = Box<
    dyn FnOnce(ActionContext) -> BoxFuture<'static, Result<Decision, ActionError>> + Send + Sync,
>;

/// Takes what a script printed into the decision's result.
pub(crate) type Reader = Box<dyn FnOnce(&Output, &mut Decision) + Send + Sync>;

/// The host that an action works on, and the task's user there.
pub(crate) struct ActionContext {
    pub host: Host,
    pub user: User,
    /// The task's `environment`.
    pub exports: Script,
}

pub(crate) enum ActionError {
    Task(Stop),
    Connection(ssh::Error),
}

impl From<Stop> for ActionError {
    fn from(stop: Stop) -> Self {
        Self::Task(stop)
    }
}

impl From<String> for ActionError {
    fn from(message: String) -> Self {
        Self::Task(message.into())
    }
}

impl From<Failure> for ActionError {
    fn from(failure: Failure) -> Self {
        Self::Task(Stop::Failed(failure))
    }
}

impl From<ssh::Error> for ActionError {
    fn from(error: ssh::Error) -> Self {
        Self::Connection(error)
    }
}

impl Decision {
    /// Leaves the work to `action`, which gets its own copy of `args`.
    pub(super) fn set_action<F>(&mut self, args: &Args, action: fn(Args, ActionContext) -> F)
    where
        F: Future<Output = Result<Decision, ActionError>> + Send + 'static,
    {
        let args = args.clone();
        self.action = Some(Box::new(move |ctx| Box::pin(action(args, ctx))));
    }

    /// A decision that only `action` can make, by doing `what`.
    pub(super) fn deferred<F>(
        what: String,
        args: &Args,
        action: fn(Args, ActionContext) -> F,
    ) -> Self
    where
        F: Future<Output = Result<Decision, ActionError>> + Send + 'static,
    {
        let mut decision = Self {
            needs_a_run: Some(what),
            ..Self::default()
        };
        decision.set_action(args, action);
        decision
    }
}

/// A file that waits on the host, in a private folder, until a decision's script has used it.
pub(super) struct Staged {
    folder: String,
    pub path: String,
}

impl Staged {
    /// Passes `decided` on, and has this file removed on success and on failure.
    pub(crate) async fn used_by(
        self,
        decided: Result<Decision, ActionError>,
        ctx: &ActionContext,
    ) -> Result<Decision, ActionError> {
        let remove = sh!("rm -rf -- {}", self.folder);
        let Ok(mut decision) = decided else {
            ctx.run(remove).await?;
            return decided;
        };
        let script = decision.script();
        decision.parts = vec![match decision.retry {
            // The script may be tried again.
            Some(_) => sh!("(:\n{}\n) || exit\n{}", script, remove),
            None => sh!("trap {} EXIT\n(:\n{}\n)", remove.as_str(), script),
        }];
        Ok(decision)
    }
}

impl ActionContext {
    /// Stores `content` on the host as `name`, somewhere under `under`.
    pub(super) async fn stage(
        &self,
        under: Option<&str>,
        name: &str,
        content: impl AsyncRead + Unpin + Send,
    ) -> Result<Staged, ActionError> {
        let make = sh!(
            "mktemp -d -p {} provision.XXXXXXXXXX",
            under.unwrap_or("/var/tmp")
        );
        let folder = self.run(make).await?.checked("mktemp")?.text();
        let folder = folder.trim_end().to_owned();
        let path = format!("{folder}/{name}");
        let store = sh!("umask 077; exec cat >{}", path);
        let stored = self
            .host
            .stream(&self.user, &store, content, tokio::io::sink());
        let failure = match stored.await {
            Ok(output) => match output.checked(&format!("storing {name}")) {
                Ok(_) => return Ok(Staged { folder, path }),
                Err(failure) => failure,
            },
            Err(error) if error.kind == ssh::ErrorKind::Local => error.into(),
            Err(error) => return Err(error.into()),
        };
        self.run(sh!("rm -rf -- {}", folder)).await?;
        Err(failure.into())
    }

    pub(crate) async fn run(&self, script: Script) -> Result<Output, ssh::Error> {
        let script = Script::from_iter([self.exports.clone(), script]);
        self.host.run(&self.user, &script).await
    }

    /// Observes the host until `compare` has what it needs.
    pub(crate) async fn decide<T>(
        &self,
        mut wanted: Vec<Query>,
        compare: impl Fn(&Observed) -> Result<T, Stop>,
    ) -> Result<T, ActionError> {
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
