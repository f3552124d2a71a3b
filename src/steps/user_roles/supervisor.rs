//! A user's role on the cluster's hosts: its restarts of our services are rolling restarts too.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use crate::ansible::modules::ServiceChange;
use crate::ansible::role::{self, Owner, Role};
use crate::ansible::template::Scope;
use crate::base::event::Failure;
use crate::base::graph::{Pool, Step};
use crate::base::{lock, wait};
use crate::cluster::health::{Component, State};
use crate::config::Cluster;
use crate::steps::context::{ClusterContext, HostContext};
use crate::steps::owned::Owned;
use crate::steps::run::Run;
use crate::steps::transaction::{Done, Host, KeptBy, Previous, Transaction};
use crate::{sh, ssh};

/// The component that the systemd unit `name` runs.
pub(crate) fn component(cluster: &Cluster, name: &str) -> Option<Component> {
    let ours = [
        Component::Etcd,
        Component::Kubelet,
        Component::of_runtime(cluster.runtime.usual_layout()),
        Component::SecondContainerd,
    ];
    let name = name.strip_suffix(".service").unwrap_or(name);
    ours.into_iter().find(|component| component.name() == name)
}

/// The member and the components of it that `change` concerns, if there are any.
fn concerned(
    run: &Arc<Run>,
    step: &Step,
    host: &str,
    change: &ServiceChange,
) -> Option<(HostContext, Vec<Component>)> {
    let ctx = ClusterContext::new(run.clone(), step.clone()).ok()?;
    let member = ctx.state.present.get(&host.to_lowercase())?.clone();
    let mut components = member.components(ctx.cluster());
    if let ServiceChange::Start(unit) | ServiceChange::Stop(unit) | ServiceChange::Restart(unit) =
        change
    {
        let named = component(ctx.cluster(), unit)?;
        components.retain(|component| *component == named);
    }
    (!components.is_empty()).then(|| (ctx.on(member), components))
}

/// What it takes to roll back a role that keeps its previous files on its host.
#[derive(Clone)]
pub(crate) struct RoleBackup {
    pub host: String,
    /// The role's place in `roles`.
    pub index: usize,
    pub scope: Scope,
    pub default_user: ssh::User,
}

struct RoleFiles {
    backup: RoleBackup,
    ctx: HostContext,
    unit: Component,
}

impl RoleFiles {
    fn parts(&self) -> Result<(&Role, role::Run<'_>), Failure> {
        let (ctx, backup) = (&self.ctx, self.backup.clone());
        let role = ctx.run.project.user_roles.get(backup.index);
        let run = role::Run {
            default_user: backup.default_user,
            owner: Some(self),
            ..role::Run::new(&ctx.member.host, &ctx.step, backup.scope, ctx.mode())
        };
        Ok((
            role.ok_or_else(|| Failure::new("the role is not loaded"))?,
            run,
        ))
    }
}

impl Previous for RoleFiles {
    /// They stay until the role ends, since it may restart another service for them.
    fn forget(&self) -> Done<'_> {
        Box::pin(async { Ok(()) })
    }

    fn restore(&self) -> Done<'_, bool> {
        Box::pin(async {
            let (role, run) = self.parts()?;
            let restored = role.restore(&run).await;
            // The task that restarted it need not be a handler, and a handler may fail this time.
            if restored != Ok(false) {
                let restart = sh!("systemctl daemon-reload && systemctl restart {}", self.unit);
                self.ctx.shell("restarting the service", restart).await?;
            }
            restored
        })
    }

    fn put_back(&self) -> Done<'_, bool> {
        Box::pin(async {
            let (role, run) = self.parts()?;
            let is_back = role.put_back(&run).await?;
            // The role may have made systemd read its files already.
            (self
                .ctx
                .shell("reloading systemd", sh!("systemctl daemon-reload")))
            .await?;
            Ok(is_back)
        })
    }
}

/// The handlers of a rollback run while the host holds its slot, but may restart another service.
impl Owner for RoleFiles {
    fn allow_write(&self, _: &str, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    fn before<'a>(&'a self, host: &'a str, change: &'a ServiceChange) -> Done<'a> {
        Box::pin(async move {
            match concerned(&self.ctx.run, &self.ctx.step, host, change) {
                Some((ctx, components)) => ctx.await_quorum(&components).await,
                None => Ok(()),
            }
        })
    }

    fn after<'a>(&'a self, _: &'a str, _: &'a ServiceChange, _: Option<Failure>) -> Done<'a> {
        Box::pin(async { Ok(()) })
    }
}

/// By host and components. One for a stop stays until the start.
type Open = BTreeMap<(String, Vec<Component>), Arc<Transaction>>;

pub(crate) struct Supervisor {
    owned: Arc<Owned>,
    run: Arc<Run>,
    step: Step,
    role: String,
    backup: Option<RoleBackup>,
    /// The role's hosts wait for each other between tasks, so none can keep a slot meanwhile.
    is_lockstep: bool,
    /// The pools in which the step had no slot of its own.
    borrowed: Vec<Pool>,
    open: Mutex<Open>,
}

impl Supervisor {
    pub(crate) fn new(
        run: &Arc<Run>,
        owned: &Arc<Owned>,
        step: &Step,
        role: &Role,
        backup: Option<RoleBackup>,
    ) -> Self {
        let pools = [&run.pools.control_plane, &run.pools.workers];
        Self {
            owned: owned.clone(),
            run: run.clone(),
            step: step.clone(),
            role: role.name().to_owned(),
            backup,
            is_lockstep: role.needs_lockstep(),
            borrowed: pools
                .into_iter()
                .filter(|pool| !step.holds(pool))
                .cloned()
                .collect(),
            open: Mutex::default(),
        }
    }

    fn open(&self) -> MutexGuard<'_, Open> {
        lock(&self.open)
    }

    async fn begin(
        &self,
        ctx: &HostContext,
        host: &str,
        components: &[Component],
    ) -> Arc<Transaction> {
        let probes = ctx.state.health(&ctx.member).states(components).await;
        let before = components.iter().copied().zip(probes.iter().map(State::of));
        let name = format!("{} {components:?}", self.role);
        let transaction = Transaction::begin(Arc::new(ctx.clone()), &name, before);
        if let (Some(backup), [unit]) = (&self.backup, transaction.worked())
            && backup.host == host
            && unit.is_unit()
        {
            let (backup, ctx, unit) = (backup.clone(), ctx.clone(), *unit);
            let files = Arc::new(RoleFiles { backup, ctx, unit });
            transaction.include(&self.role, files, KeptBy::ThisRun);
        }
        Arc::new(transaction)
    }

    fn release(&self) {
        if self.is_lockstep || self.open().is_empty() {
            self.borrowed
                .iter()
                .for_each(|pool| self.step.release(pool));
        }
    }
}

/// With `no_block`, the old process may still be answering.
async fn await_jobs(ctx: &HostContext, components: &[Component]) -> Result<(), Failure> {
    for unit in components.iter().filter(|component| component.is_unit()) {
        let done = wait::until(ctx.timeout(), || async {
            let job = ctx.shell(
                "asking systemd",
                sh!("systemctl show --value -p Job {}", unit),
            );
            match job.await.map_err(|failure| failure.to_string())?.trim() {
                "" => Ok(()),
                _ => Err(format!("systemd is still at work on {unit}")),
            }
        });
        done.await.map_err(Failure::new)?;
    }
    Ok(())
}

impl Owner for Supervisor {
    fn allow_write(&self, host: &str, path: &str) -> Result<(), Failure> {
        let member =
            (self.run.state.get()).and_then(|state| state.present.get(&host.to_lowercase()));
        self.owned
            .refuse(host, path, member.map(|member| &*member.survey))
    }

    fn before<'a>(&'a self, host: &'a str, change: &'a ServiceChange) -> Done<'a> {
        Box::pin(async move {
            let concerned = concerned(&self.run, &self.step, host, change);
            let Some((ctx, components)) =
                concerned.filter(|_| !matches!(change, ServiceChange::Start(_)))
            else {
                return Ok(());
            };
            let key = (host.to_owned(), components);
            if !self.open().contains_key(&key) {
                let transaction = self.begin(&ctx, host, &key.1).await;
                if let Err(denial) = transaction.before_restart().await {
                    // The service would otherwise meet untried files at its next start.
                    return transaction
                        .end(Err(denial))
                        .await
                        .map_err(|(failure, _)| failure);
                }
                self.open().insert(key, transaction);
            }
            Ok(())
        })
    }

    fn after<'a>(
        &'a self,
        host: &'a str,
        change: &'a ServiceChange,
        failure: Option<Failure>,
    ) -> Done<'a> {
        Box::pin(async move {
            let Some((ctx, components)) = concerned(&self.run, &self.step, host, change) else {
                return Ok(());
            };
            let key = (host.to_owned(), components);
            let Some(transaction) = self.open().get(&key).cloned() else {
                return Ok(());
            };
            if let ServiceChange::Stop(_) = change {
                await_jobs(&ctx, &key.1).await?;
                transaction.give_way();
            } else {
                self.open().remove(&key);
                let verified = async {
                    // What did not work before is the task's own business.
                    if !transaction.worked().is_empty() {
                        failure.map_or(Ok(()), Err)?;
                        await_jobs(&ctx, transaction.worked()).await?;
                        Host::verify(&ctx, transaction.worked()).await?;
                    }
                    Ok(())
                };
                let ended = transaction.end(verified.await).await;
                ended.map_err(|(failure, _)| failure)?;
            }
            self.release();
            Ok(())
        })
    }
}
