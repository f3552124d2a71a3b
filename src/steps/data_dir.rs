//! Moving the data of etcd or of the runtime to the folder that the file names.
//!
//! Only `apply` moves data. Every other command works on it where the host has it.

use std::sync::Arc;

use futures::future::join_all;

use super::context::{ClusterContext, HostContext, is_blind};
use super::transaction::{Done, Host, KeptBy, Previous, Transaction};
use crate::base::event::{Change, Failure};
use crate::cluster::health::{Component, State};
use crate::cluster::preflight;
use crate::host::data_dir::{DataOf, Target};

/// One unit's data on one host.
pub(crate) struct DataDir {
    of: DataOf,
    key: &'static str,
    found: String,
    wanted: String,
    may_move: bool,
}

pub(crate) fn of_etcd(ctx: &HostContext) -> DataDir {
    let (wanted, has_data) = (
        &ctx.cluster().etcd.data_dir,
        ctx.member.survey.has_etcd_data(),
    );
    DataDir::new(
        ctx,
        DataOf::Etcd,
        "etcd.data_dir",
        wanted.as_deref(),
        has_data,
    )
}

pub(crate) fn of_runtime(ctx: &HostContext) -> DataDir {
    let (of, wanted) = (
        DataOf::Runtime(ctx.runtime()),
        &ctx.cluster().runtime_settings.data_dir,
    );
    DataDir::new(
        ctx,
        of,
        "runtime.data_dir",
        wanted.as_deref(),
        ctx.member.survey.joined(),
    )
}

/// Stops, before its first change, a run in which some host's data could not move, or not without a yes.
pub(crate) async fn check(ctx: ClusterContext) -> Result<(), Failure> {
    let (mut looks, mut drains) = (Vec::new(), false);
    for member in ctx.state.present.values() {
        let host = ctx.clone().on(member.clone());
        let etcd = member.record.etcd.is_some().then(|| of_etcd(&host));
        let runtime = member.record.is_node().then(|| of_runtime(&host));
        for data in etcd.into_iter().chain(runtime) {
            if data.is_due() && ctx.run.selects(&member.machine.inventory_name) {
                drains |= data.of != DataOf::Etcd && member.survey.joined();
                looks.push(data.check(host.clone()));
            }
        }
    }
    let mut faults = Vec::from_iter(join_all(looks).await.into_iter().filter_map(Result::err));
    let last = faults.pop();
    faults.into_iter().for_each(|fault| ctx.step.fault(fault));
    last.map_or(Ok(()), Err)?;
    // Pods with no controller are lost, and so is every emptyDir.
    if drains {
        ctx.run
            .demand_yes("the drain of each node for runtime.data_dir")?;
    }
    Ok(())
}

impl DataDir {
    fn new(
        ctx: &HostContext,
        of: DataOf,
        key: &'static str,
        wanted: Option<&str>,
        is_in_use: bool,
    ) -> Self {
        let found = ctx.member.survey.facts.data_dirs.get(of.unit());
        Self {
            of,
            key,
            found: found.map_or(of.usual(), String::as_str).to_owned(),
            wanted: wanted.unwrap_or(of.usual()).to_owned(),
            may_move: ctx.run.is_apply() || !(is_in_use || ctx.run.is_upgrade()),
        }
    }

    fn is_due(&self) -> bool {
        self.may_move && self.found != self.wanted
    }

    /// The path of `name` in the folder, once [`Self::converge`] has run.
    pub(crate) fn path(&self, name: &str) -> String {
        let folder = if self.may_move {
            &self.wanted
        } else {
            &self.found
        };
        format!("{folder}/{name}")
    }

    async fn check(self, ctx: HostContext) -> Result<(), Failure> {
        let (cluster, machine, to) = (ctx.cluster(), &ctx.member.machine, &self.wanted);
        let output = ctx
            .shell("looking at the data folder", self.of.look_at(to))
            .await?;
        let target = Target::parse(&output)
            .ok_or_else(|| failure!("the disk of {to} cannot be measured"))?;
        let (free, needed) = (target.free_mib, target.needed_mib);
        let shortage = match self.of {
            _ if free < needed => Some(format!(
                "its disk has {free} MiB free, and the data takes {needed}"
            )),
            DataOf::Etcd => None,
            DataOf::Runtime(_) => {
                let fills = ctx.member.survey.joined().then_some(needed);
                preflight::image_shortage(cluster, machine, to, (free, target.size_mib), fills)
            }
        };
        let Some(why) = target.obstacle.or(shortage) else {
            return Ok(());
        };
        let text = format!(
            "{}: {to} cannot take the data of {} on {}: {why}",
            self.key,
            self.of.unit(),
            machine.name
        );
        // One of the user's roles may be about to mount a disk there.
        if (cluster.roles.iter()).any(|role| role.hosts.contains(&machine.inventory_name)) {
            ctx.step.warn(text);
            return Ok(());
        }
        let help = "name an empty folder on a disk with room; `node remove` and `reset` erase it";
        Err(Failure::new(text)
            .at(&cluster.location(self.key))
            .with_help(help))
    }

    pub(crate) async fn converge(self, ctx: &HostContext) -> Result<(), Failure> {
        let (unit, from, to) = (self.of.unit(), &self.found, &self.wanted);
        if ctx.member.survey.facts.moving.contains(unit) {
            let change =
                format!("start {unit} on {from}, and remove what an interrupted move left");
            let (task, script) = ("end the move of the data", self.of.settle());
            ctx.change_by(task, vec![Change::new(change)], script)
                .await?;
        }
        if self.is_due() {
            return Box::pin(self.relocate(ctx)).await;
        }
        if from != to {
            ctx.step.warn(format!(
                "the data of {unit} stays in {from}, until `provision apply` moves it to {to}"
            ));
        }
        Ok(())
    }

    /// What stops for the move, with its state. The data's own component comes first.
    async fn affected(&self, ctx: &HostContext) -> Vec<(Component, State)> {
        let mut components = ctx.member.components(ctx.cluster());
        components.retain(|component| (*component == Component::Etcd) == (self.of == DataOf::Etcd));
        let probes = ctx.probe_before(&components).await;
        Vec::from_iter(components.into_iter().zip(probes.iter().map(State::of)))
    }

    async fn relocate(&self, ctx: &HostContext) -> Result<(), Failure> {
        let (unit, from, to) = (self.of.unit(), &self.found, &self.wanted);
        let (name, states) = (&ctx.member.record.name, self.affected(ctx).await);
        let is_running = (states.first()).is_some_and(|(_, state)| *state != State::Stopped);
        let drains = is_running && self.of != DataOf::Etcd && ctx.member.survey.joined();
        // Pods outlive a runtime that has stopped.
        let stops_pods = self.of != DataOf::Etcd && ctx.member.survey.joined();
        let summary = match (is_running || stops_pods, self.of) {
            (false, _) => format!("put the data of {unit} in {to}"),
            (true, DataOf::Etcd) => format!("restart etcd, and move its data from {from} to {to}"),
            (true, _) => {
                format!("restart {unit} and every pod, and move its data from {from} to {to}")
            }
        };
        let mut changes = vec![Change::new(summary)];
        if stops_pods {
            // By name, for the plan's summary to find an outage.
            changes.push(Change::new(match ctx.member.record.control_plane {
                true => {
                    "restart the kubelet, the API server, the controller manager and the scheduler"
                }
                false => "restart the kubelet",
            }));
        }
        let transaction = Transaction::begin(Arc::new(ctx.clone()), self.key, states);
        let moving = async {
            if drains && !ctx.is_plan() {
                // One node at a time, since a drain needs the API and a node for the pods.
                ctx.step.hold(&ctx.run.pools.control_plane).await?;
            }
            ctx.unless_plan(transaction.before_restart()).await?;
            if drains && !is_blind(ctx).await {
                Box::pin(ctx.drain(name, self.key, &ctx.run.drain)).await?;
            }
            let script = self.of.move_to(to);
            ctx.change_by("move the data", changes, script).await?;
            if !ctx.is_plan() && !transaction.worked().is_empty() {
                let back = MoveBack {
                    ctx: ctx.clone(),
                    of: self.of,
                    folder: from.clone(),
                };
                transaction.include(self.key, Arc::new(back), KeptBy::ThisRun);
                Host::verify(ctx, transaction.worked()).await?;
            }
            Ok::<(), Failure>(())
        };
        let moved = Box::pin(moving).await;
        if ctx.is_plan() {
            moved?;
            if drains && !is_blind(ctx).await {
                Box::pin(ctx.uncordon(name)).await?;
            }
            return Ok(());
        }
        let ended = async { transaction.end(moved).await.map_err(|(failure, _)| failure) };
        if !drains {
            return Box::pin(ended).await;
        }
        Box::pin(ctx.or_uncordon(name, ended)).await?;
        Box::pin(ctx.uncordon(name)).await
    }
}

/// No old copy is kept to go back to: an etcd member must never forget what it has acknowledged.
struct MoveBack {
    ctx: HostContext,
    of: DataOf,
    folder: String,
}

impl Previous for MoveBack {
    fn forget(&self) -> Done<'_> {
        Box::pin(async { Ok(()) })
    }

    fn restore(&self) -> Done<'_, bool> {
        Box::pin(async {
            let script = self.of.move_to(&self.folder);
            self.ctx
                .shell("moving the data back", script)
                .await
                .map(|_| true)
        })
    }

    /// Data cannot move under a running unit.
    fn put_back(&self) -> Done<'_, bool> {
        self.restore()
    }
}
