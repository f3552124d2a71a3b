//! Checking and running the user's own roles.

mod order;
mod supervisor;

use std::collections::BTreeSet;
use std::sync::{Arc, Once};

use futures::future::join_all;

pub(crate) use self::order::{Anchors, check_anchors};
use self::supervisor::{RoleBackup, Supervisor};
use super::context::HostContext;
use super::owned::Owned;
use super::project::Project;
use super::run::Run;
use crate::ansible::role::{self, BatchHost, Controller, PlayHosts};
use crate::ansible::template::Scope;
use crate::base::event::{Failure, Mode};
use crate::base::graph::Step;
use crate::base::problem::Problem;
use crate::cluster::preflight;
use crate::config::UserRole;
use crate::host::system::proxy;
use crate::ssh;

/// In `before` or `after`, this places a role around each node's upgrade, and not in apply.
const UPGRADE: &str = "upgrade";

#[derive(Clone, Copy)]
pub(crate) enum Hook {
    Before,
    After,
}

fn anchors(entry: &UserRole) -> impl Iterator<Item = &String> {
    entry.before.iter().chain(&entry.after)
}

fn is_only_for_upgrades(entry: &UserRole) -> bool {
    anchors(entry).next().is_some() && anchors(entry).all(|anchor| anchor == UPGRADE)
}

fn play_hosts(run: &Run, entry: &UserRole) -> PlayHosts {
    let selected = entry.hosts.iter().filter(|host| run.selects(host));
    let hosts: Vec<String> = selected.cloned().collect();
    PlayHosts {
        all: hosts.as_slice().into(),
        batch: hosts,
        ..PlayHosts::default()
    }
}

/// A host of the cluster has one only if it has passed the identity check.
fn connection<'a>(run: &'a Run, host: &str) -> Result<&'a ssh::Host, Failure> {
    let name = host.to_lowercase();
    let present = run.state.get().and_then(|state| state.present.get(&name));
    (present.map(|present| &present.host))
        .or_else(|| Some(run.surveys().ok()?.get(&name)?.host()))
        .or_else(|| run.project.host_outside_cluster(host))
        .ok_or_else(|| failure!("{host} has not answered"))
}

/// What the user's roles share within one command.
pub(crate) struct UserRoles {
    controller: Arc<Controller>,
    shares_connections: Once,
    owned: Arc<Owned>,
}

impl UserRoles {
    pub(crate) fn new(project: &Arc<Project>) -> Arc<Self> {
        let cluster = &project.cluster;
        let mut hosts = cluster.hosts.clone();
        hosts.ssh = cluster.ssh.clone();
        let mut controller = super::play::controller(&hosts, cluster.folder());
        controller.tags = project.tags.clone();
        Arc::new(Self {
            controller: Arc::new(controller),
            shares_connections: Once::new(),
            owned: Arc::new(Owned::new(project)),
        })
    }

    pub(crate) async fn around_upgrade(
        self: &Arc<Self>,
        ctx: &HostContext,
        hook: Hook,
    ) -> Result<(), Failure> {
        let host = &ctx.member.machine.inventory_name;
        for (index, entry) in ctx.cluster().roles.iter().enumerate() {
            let anchors = match hook {
                Hook::Before => &entry.before,
                Hook::After => &entry.after,
            };
            if anchors.iter().any(|anchor| anchor == UPGRADE) && entry.hosts.contains(host) {
                let alone = PlayHosts {
                    all: entry.hosts.as_slice().into(),
                    batch: vec![host.clone()],
                    ..PlayHosts::default()
                };
                for batch_host in alone.batch_hosts(&self.controller) {
                    Box::pin(self.clone().play(
                        ctx.run.clone(),
                        index,
                        batch_host,
                        ctx.step.clone(),
                    ))
                    .await?;
                }
            }
        }
        Ok(())
    }

    fn scope(&self, entry: &UserRole, host: &str) -> Scope {
        let scope = self.controller.templar().scope(host);
        scope.with_vars(entry.vars.clone())
    }

    /// Lets delegated tasks use the connections that there are, and make none past the identity check.
    fn share_connections(&self, run: &Run) {
        self.shares_connections.call_once(|| {
            for (name, target) in &run.project.cluster.targets {
                let (connections, node) = (&self.controller.connections, name.to_lowercase());
                match connection(run, name) {
                    Ok(host) => connections.adopt(target, host),
                    Err(_)
                        if run.silent().contains_key(&node)
                            || run.answers().contains_key(&node) =>
                    {
                        connections.refuse(name);
                    }
                    Err(_) => {}
                }
            }
        });
    }

    async fn gather(&self, run: &Run, host: &str) -> Result<(), Failure> {
        let facts = role::facts::gather(connection(run, host)?).await?;
        self.controller.store_facts(host, &facts);
        Ok(())
    }

    /// Gathers the facts of the roles' hosts, and finds what a role would come to and could not do.
    pub(crate) async fn precheck(
        &self,
        run: &Run,
        is_upgrade: bool,
        findings: &mut preflight::Findings,
    ) {
        let (project, mode) = (&run.project, run.options.mode);
        let is_due = |entry: &UserRole| match is_upgrade {
            true => anchors(entry).any(|anchor| anchor == UPGRADE),
            false => !is_only_for_upgrades(entry),
        };
        let roles = project.cluster.roles.iter().zip(&project.user_roles);
        let roles: Vec<_> = roles.filter(|(entry, _)| is_due(entry)).collect();
        let batches = roles.iter().map(|(entry, _)| play_hosts(run, entry).batch);
        let mut hosts = BTreeSet::from_iter(batches.flatten());
        hosts.retain(|host| !run.silent().contains_key(&host.to_lowercase()));
        let asked: Vec<_> = hosts.iter().map(|host| self.gather(run, host)).collect();
        let answers = join_all(asked).await;
        let mut all = role::Findings::default();
        let play_vars = Vec::from_iter(
            roles
                .iter()
                .map(|(e, _)| play_hosts(run, e).variables(&self.controller)),
        );
        // A host that does not answer fails in a step of its own.
        for (host, _) in hosts
            .iter()
            .zip(answers)
            .filter(|(_, answer)| answer.is_ok())
        {
            let mut left = Vec::new();
            let found = (run.surveys().ok()).and_then(|all| all.get(&host.to_lowercase()));
            let survey = found.map(|found| &*found.survey);
            for ((entry, role), vars) in roles.iter().zip(&play_vars) {
                if entry.hosts.contains(host) {
                    let base = self.scope(entry, host).with(vars);
                    let scope = left.iter().fold(base, |scope, layer| scope.with(layer));
                    let mut found = role.precheck(&scope, &self.controller, mode);
                    left.append(&mut found.left);
                    for (path, at) in &found.writes {
                        let refusal = self.owned.refuse(host, path, survey).err();
                        found.faults.0.extend(refusal.map(|refusal| {
                            Problem::at(at, refusal.to_string())
                                .help(refusal.help.clone().unwrap_or_default())
                        }));
                    }
                    all.absorb(found);
                }
            }
        }
        let warnings = all.warnings().into_iter();
        (findings.warnings).extend(warnings.map(|warning| (None, warning.to_string())));
        (findings.faults).extend(all.faults.0.into_iter().map(|fault| (None, fault.into())));
    }

    async fn play(
        self: Arc<Self>,
        run: Arc<Run>,
        index: usize,
        batch_host: BatchHost,
        step: Step,
    ) -> Result<(), Failure> {
        let (project, cluster, host) = (&run.project, &run.project.cluster, batch_host.name());
        let (node, state) = (host.to_lowercase(), run.state.get());
        let removed = state.is_some_and(|state| state.membership.removed.contains(&node));
        let Some((entry, role)) = cluster
            .roles
            .get(index)
            .zip(project.user_roles.get(index))
            .filter(|_| run.selects(host) && !removed)
        else {
            return Ok(());
        };
        // Earlier steps may have changed them since preflight.
        if !run.is_plan() || !batch_host.controller().has_facts(host) {
            self.gather(&run, host).await?;
        }
        let default_user = match &cluster.hosts.config.become_user {
            _ if !entry.escalate => ssh::User::Login,
            Some(name) if name != "root" => ssh::User::Named(name.clone()),
            _ => ssh::User::Root,
        };
        let scope = self.scope(entry, host);
        let machine = project.machine(&node);
        let environment = state.zip(machine).map(|(state, machine)| {
            proxy::environment(cluster, &state.membership, machine.name.as_str())
        });
        let exports = proxy::exports(&environment.unwrap_or_default());
        let ssh_host = connection(&run, host)?;
        self.share_connections(&run);
        let is_ours = |unit: &Option<String>| {
            (unit.as_ref()).is_none_or(|unit| supervisor::component(cluster, unit).is_some())
        };
        // Keeping them costs a copy of every file that the role changes.
        let keep_previous = !run.is_plan()
            && machine.is_some()
            && role
                .precheck(&scope, &self.controller, Mode::Apply)
                .units
                .iter()
                .any(is_ours);
        let backup = keep_previous.then(|| RoleBackup {
            host: host.to_owned(),
            index,
            scope: scope.clone(),
            default_user: default_user.clone(),
        });
        let supervisor = Supervisor::new(&run, &self.owned, &step, role, backup);
        let running = role::Run {
            default_user,
            exports,
            keep_previous,
            batch_host: Some(&batch_host),
            owner: Some(&supervisor),
            ..role::Run::new(ssh_host, &step, scope, run.options.mode)
        };
        match role.run(&running).await?.kept_previous {
            true => role.forget_previous(&running).await,
            false => Ok(()),
        }
    }
}
