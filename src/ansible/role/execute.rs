//! Makes the change that a task has decided on.

use std::time::{Duration, Instant};

use super::attempt::Invocation;
use super::halt::Halt;
use super::outcome::conclude;
use super::runner::Runner;
use crate::ansible::modules::{ActionContext, ActionError, Decision};

use crate::base::shell::Script;
use crate::ssh::{LOGIN_ENVIRONMENT, LOGIN_UMASK, Output};

const RETRY_DELAY: Duration = Duration::from_secs(1);

impl Runner<'_, '_> {
    /// Makes the change, between the [`super::Owner`]'s checks if it concerns a service.
    pub(super) async fn apply(
        &mut self,
        invocation: &Invocation<'_>,
        decision: &mut Decision,
    ) -> Result<(), Halt> {
        let Some((owner, change)) = self.run.owner.zip(decision.service.take()) else {
            return self.change(invocation, decision).await;
        };
        let host = self.target.host.clone();
        owner
            .before(host.name(), &change)
            .await
            .map_err(Halt::Fatal)?;
        Box::pin(self.change(invocation, decision)).await?;
        let checked = owner.after(host.name(), &change, decision.failure.clone());
        checked.await.map_err(Halt::Fatal)
    }

    /// Runs the action, then the script, and takes their outcome into the decision.
    async fn change(
        &mut self,
        invocation: &Invocation<'_>,
        decision: &mut Decision,
    ) -> Result<(), Halt> {
        if let Some(action) = decision.action.take() {
            let reach = ActionContext {
                host: self.target.host.clone(),
                user: invocation.user.clone(),
                exports: invocation.exports.clone(),
            };
            self.cache.observed.clear();
            match action(reach).await {
                Ok(next) => *decision = next,
                Err(ActionError::Connection(error)) => return Err(error.into()),
                Err(ActionError::Task(stop)) => {
                    decision.failure = Some(Halt::from(stop).into());
                    return Ok(());
                }
            }
        }
        if !decision.parts.is_empty() {
            let output = self.execute(invocation, decision).await?;
            decision.failure = conclude(decision, &output).or(decision.failure.take());
            if let Some(read) = decision.reader.take() {
                read(&output, decision);
            }
        }
        Ok(())
    }

    /// Runs the change, and in the same round trip observes the host anew.
    async fn execute(
        &mut self,
        invocation: &Invocation<'_>,
        decision: &Decision,
    ) -> Result<Output, Halt> {
        let (host, user) = (self.target.host.clone(), &invocation.user);
        let mut script = Script::default();
        // As under Ansible. The built-in roles must not depend on a host's profile.
        if decision.is_command && self.run.batch_host.is_some() {
            script.push(Script::code(LOGIN_UMASK));
            script.push(Script::code(LOGIN_ENVIRONMENT));
        }
        script.push(invocation.exports.clone());
        script.push(decision.script());
        if script.as_str().contains('\0') {
            return Err(Halt::failed("an argument holds a NUL character"));
        }
        self.cache.assumed.after_change = true;
        let start = Instant::now();
        loop {
            self.cache.observed.clear();
            let output = if let Some(input) = &decision.input {
                host.run_with_input(user, &script, input).await?
            } else {
                let probes = self.probes_after_change(user);
                let scripts = [vec![script.clone()], probes.scripts()].concat();
                let outputs = host.batch(user, &scripts).await?;
                probes.record(outputs.get(1..).unwrap_or_default(), self.observed(user));
                let output = outputs.into_iter().next();
                output.ok_or_else(|| Halt::Fatal(failure!("the host did not reply")))?
            };
            let policy = decision.retry.as_ref().filter(|_| !output.success());
            let Some((obstacle, limit)) =
                policy.and_then(|p| Some(((p.obstacle)(&output)?, p.limit)))
            else {
                return Ok(output);
            };
            if start.elapsed() >= limit {
                let limit = humantime::format_duration(limit);
                let failure = failure!("gave up after {limit}: {obstacle}");
                return Err(Halt::Failed(
                    failure.with_help("let that process finish, or raise `lock_timeout`"),
                ));
            }
            self.run.step.progress(format!("waiting: {obstacle}"));
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}
