//! The rolling restart: a built-in role on one host, behind the quorum check, as one transaction.

pub(crate) mod quorum;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::Value;

use super::certificates::{Certificates, has_expired};
use super::context::HostContext;
use super::transaction::{Canary, Done, Host, KeptBy, Previous, Transaction};
use super::variables;
use crate::ansible::role;
use crate::base::event::Failure;
use crate::base::lock;
use crate::cluster::health::quorum::Outage;
use crate::cluster::health::{Component, Fault, State};
use crate::ssh;

/// A built-in role, with what must work once it has run.
#[derive(Default)]
pub(crate) struct RoleChange<'a> {
    pub role: &'static str,
    /// Added to the variables that every built-in role has.
    pub variables: Value,
    pub components: &'a [Component],
    /// Whether the components can work by the end of this step, if they do not at its start.
    pub comes_up: bool,
    /// They are committed or rolled back together with the role's files.
    pub certificates: Certificates,
}

/// What each component's probe has said.
type Probes = Vec<Result<(), Fault>>;

struct BuiltIn {
    ctx: HostContext,
    role: &'static str,
    variables: Value,
}

impl BuiltIn {
    fn parts(&self) -> Result<(&role::Role, role::Run<'_>), Failure> {
        let role = self.ctx.run.project.role(self.role)?;
        Ok((role, self.ctx.role_run(self.variables.clone())?))
    }
}

impl Previous for BuiltIn {
    fn forget(&self) -> Done<'_> {
        Box::pin(async {
            let (role, run) = self.parts()?;
            role.forget_previous(&run).await
        })
    }

    fn restore(&self) -> Done<'_, bool> {
        Box::pin(async {
            let (role, run) = self.parts()?;
            role.restore(&run).await
        })
    }

    fn put_back(&self) -> Done<'_, bool> {
        Box::pin(async {
            let (role, run) = self.parts()?;
            role.put_back(&run).await
        })
    }
}

impl HostContext {
    pub(crate) fn role_run(&self, variables: Value) -> Result<role::Run<'_>, Failure> {
        let scope = variables::for_host(self, variables)?;
        Ok(role::Run {
            default_user: ssh::User::Root,
            probes: self.run.is_comparison.then(|| self.member.probes.clone()),
            ..role::Run::new(&self.member.host, &self.step, scope, self.mode())
        })
    }

    /// The files that `role` has kept on this host, for a transaction.
    pub(crate) fn previous(&self, role: &'static str, variables: Value) -> Arc<dyn Previous> {
        let ctx = self.within(None);
        Arc::new(BuiltIn {
            ctx,
            role,
            variables,
        })
    }

    /// Runs a built-in role whose changes disturb nothing.
    pub(crate) async fn run_role(
        &self,
        role: &'static str,
        variables: Value,
    ) -> Result<(), Failure> {
        if self.transaction.is_some() {
            let change = RoleChange {
                role,
                variables,
                ..RoleChange::default()
            };
            return self.converge(change).await.map(drop);
        }
        let run = self.role_run(variables)?;
        self.run.project.role(role)?.run(&run).await.map(drop)
    }

    /// Runs a role that may restart something, and says whether it has changed anything.
    pub(crate) fn converge<'a>(&'a self, change: RoleChange<'a>) -> Done<'a, bool> {
        Box::pin(async move {
            let before = self.probe_before(change.components);
            match &self.transaction {
                _ if self.is_plan() => self.preview(change, before).await,
                Some(open) => {
                    let ran = self.change_in(open, &change).await?;
                    self.verify(change.components, &change.certificates).await?;
                    Ok(ran.changed)
                }
                None => self.transact(&change, before.await).await,
            }
        })
    }

    pub(crate) async fn probe_before(&self, components: &[Component]) -> Probes {
        let why = match self.member.survey.identity {
            None => "it is not installed",
            // Connections that were made before the expiry can keep it looking healthy.
            Some(_) if has_expired(self, components.first()) => "its certificates have expired",
            Some(_) => return self.state.health(&self.member).states(components).await,
        };
        vec![Err(Fault::Stopped(why.to_owned())); components.len()]
    }

    /// A plan needs the probes only for its warnings, so the role does not wait for them.
    pub(crate) async fn preview(
        &self,
        change: RoleChange<'_>,
        before: impl Future<Output = Probes>,
    ) -> Result<bool, Failure> {
        change.certificates.write(self).await?;
        let role = self.run.project.role(change.role)?;
        let run = role::Run {
            keep_previous: true,
            ..self.role_run(change.variables)?
        };
        let (before, ran) = futures::try_join!(before.map(Ok), role.run(&run))?;
        if ran.found_previous && !ran.changed {
            (self.step).warn("an interrupted run left a change unproven, which apply will check");
        }
        for (component, probe) in change.components.iter().zip(before) {
            if let Some(why) = probe.err().filter(|_| change.comes_up && !ran.changed) {
                self.step.warn(format!("{component} is not healthy: {why}"));
            }
        }
        Ok(ran.changed || change.certificates.replace_others())
    }

    async fn transact(&self, change: &RoleChange<'_>, before: Probes) -> Result<bool, Failure> {
        let states = before.iter().map(State::of);
        let states = Vec::from_iter(change.components.iter().copied().zip(states));
        let transaction = Transaction::begin(Arc::new(self.clone()), change.role, states.clone());
        let mut changed = false;
        let changing = async {
            let ran = self.change_in(&transaction, change).await?;
            changed = ran.changed;
            let verified = match (ran.found_previous, ran.changed) {
                // Whatever is broken, the killed run may have broken.
                (true, _) => change.components,
                (false, true) => transaction.worked(),
                (false, false) => &[],
            };
            self.verify(verified, &change.certificates).await?;
            transaction.commit().await?;
            let is_awaited = |(component, state): &&(Component, State)| {
                change.comes_up && *state != State::Healthy && !verified.contains(component)
            };
            let awaited = Vec::from_iter(
                states
                    .iter()
                    .filter(is_awaited)
                    .map(|(component, _)| *component),
            );
            self.await_start(&awaited, &change.certificates).await
        };
        let result = Box::pin(changing).await;
        transaction
            .end(result)
            .await
            .map_err(|(failure, _)| failure)?;
        Ok(changed)
    }

    /// Only a component that worked has files worth going back to.
    async fn change_in(
        &self,
        transaction: &Transaction,
        change: &RoleChange<'_>,
    ) -> Result<role::RoleResult, Failure> {
        let (role, certificates) = (self.run.project.role(change.role)?, &change.certificates);
        let previous = self.previous(change.role, change.variables.clone());
        let include = |is_kept, was_found| {
            let by = match (is_kept, was_found) {
                (_, true) => KeptBy::KilledRun,
                (true, false) => KeptBy::ThisRun,
                (false, false) => KeptBy::None,
            };
            transaction.include(change.role, previous.clone(), by);
        };
        include(false, false);
        let before_restart = || transaction.before_restart().boxed();
        let run = role::Run {
            keep_previous: !transaction.worked().is_empty(),
            before_disruption: Some(&before_restart),
            ..self.role_run(change.variables.clone())?
        };
        let mut found_previous = None;
        if certificates.replace_others() {
            transaction.queue().await?;
            if run.keep_previous {
                found_previous = Some(role.keep(&run, &certificates.paths()).await?);
                include(true, found_previous == Some(true));
            }
        }
        certificates.write(self).await?;
        let ran = role.run(&run).await?;
        let found_previous = found_previous.unwrap_or(ran.found_previous);
        include(ran.kept_previous, found_previous);
        Ok(role::RoleResult {
            changed: ran.changed || certificates.replace_others(),
            found_previous,
            ..ran
        })
    }

    /// Not interruptible: a change must end either proven or rolled back.
    async fn verify(
        &self,
        components: &[Component],
        certificates: &Certificates,
    ) -> Result<(), Failure> {
        if !components.is_empty() {
            Host::verify(self, components).await?;
        }
        certificates.are_served(self, components).await
    }

    async fn await_start(
        &self,
        components: &[Component],
        certificates: &Certificates,
    ) -> Result<(), Failure> {
        if !components.is_empty() {
            let names = Vec::from_iter(components.iter().map(|component| component.name()));
            let health = self.state.health(&self.member);
            let started = health.wait(components, self.timeout());
            self.waiting(&names.join(", "), started).await?;
        }
        certificates.are_served(self, components).await
    }
}

/// How long a host that holds its slot waits for the quorum check to pass.
const QUORUM_LIMIT: Duration = Duration::from_secs(60);

impl HostContext {
    /// Waits until the other hosts can carry the cluster while these components restart.
    pub(crate) async fn await_quorum(&self, without: &[Component]) -> Result<(), Failure> {
        let (outage, limit) = (Outage::Restart(without), QUORUM_LIMIT.min(self.timeout()));
        let spared = quorum::check(&self.state, &[], outage, limit, |quorum| {
            quorum.may_spare(&self.member.record.name, outage)
        });
        self.step.without_fork(Box::pin(spared)).await
    }
}

impl Host for HostContext {
    fn queue<'a>(&'a self, name: &'a str) -> Done<'a, Option<Canary>> {
        Box::pin(async move {
            let pools = &self.run.pools;
            self.step.hold(pools.pool_of(&self.member.record)).await?;
            let proven = {
                let mut all = lock(&pools.proven);
                all.entry(name.to_owned()).or_default().clone()
            };
            let proven = self.step.without_fork(proven.lock_owned()).await;
            pools.refuse_if_halted()?;
            Ok((!*proven).then_some(proven))
        })
    }

    fn check_quorum<'a>(&'a self, without: &'a [Component]) -> Done<'a> {
        Box::pin(async move {
            self.await_quorum(without).await?;
            // The host that it waited for may have come back by undoing this very change.
            self.run.pools.refuse_if_halted()
        })
    }

    fn verify<'a>(&'a self, components: &'a [Component]) -> Done<'a> {
        Box::pin(async move {
            self.step.progress("checking health");
            let health = self.state.health(&self.member);
            let proven = Box::pin(health.prove(components, self.timeout()));
            self.step.without_fork(proven).await
        })
    }

    fn halt(&self) {
        self.run.pools.halted.cancel();
    }
}
