//! `etcd restore`: replace etcd's data with a backup's, and then go on as `apply` does.
//!
//! All that can fail for lack of room or a bad file comes before anything stops. Each later phase
//! ends on every host before the next begins, so old and new members never run side by side.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::apply;
use crate::base::graph::Graph;
use crate::base::hash;
use crate::base::problem::{Problem, Problems};
use crate::cluster::backup::Backup;
use crate::cluster::etcd::restore::Attempt;
use crate::config::layout;
use crate::steps::backup::automatic::Automatic;
use crate::steps::builder::{Builder, On, with};
use crate::steps::context::ClusterContext;
use crate::steps::project::Project;
use crate::steps::restore::{self, Restore, check};
use crate::steps::run::{Options, Run};
use crate::steps::{host, published_cas};

pub(crate) fn graph(
    project: &Arc<Project>,
    backup: &Arc<Backup>,
    without: &[String],
    first: Option<Automatic>,
    options: Options,
) -> Result<Graph, Problems> {
    project.check_release()?;
    let without: Vec<String> = without.iter().map(|name| name.to_lowercase()).collect();
    if let Some(listed) = without.iter().find_map(|name| project.machine(name)) {
        let name = &listed.name;
        let message = format!("--without names {name}, which is still in the inventory");
        let help = "take a host that is gone for good out of the inventory";
        return Err(Problem::at(&listed.location, message).help(help).into());
    }
    let token = hash::random_name(16).map_err(|failure| Problem::new(failure.to_string()))?;
    let restore = Arc::new(Restore {
        backup: backup.clone(),
        without,
        attempt: Attempt {
            token,
            began: SystemTime::now(),
        },
        live_revision: OnceLock::new(),
        revision: OnceLock::new(),
    });
    let mut b = Builder::new(Run::new(project, options.clone())?);
    let checked = restore.clone();
    let check = |run, step| check::everything(run, step, checked);
    b.last = b.before_preflight("check", check, []);
    if let Some(first) = first {
        b.then("backup", move |ctx: ClusterContext| async move {
            if ctx
                .state
                .etcd_hosts()
                .any(|host| host.survey.has_etcd_data())
            {
                first.attempt(&ctx.run, &ctx.step).await;
            }
            Ok(())
        });
    }
    replace_data(&mut b, &restore);
    let task = "make the cluster match the file".to_owned();
    if !b.ends_plan("apply", task, "that depends on what the backup holds") {
        b.run = Arc::new(Run::new(project, options)?);
        apply_afresh(&mut b, &restore)?;
    }
    Ok(b.graph)
}

#[rustfmt::skip]
fn replace_data(b: &mut Builder, state: &Arc<Restore>) {
    b.then_on("claim",      On::CONTROL_PLANES_AND_ETCD, restore::claim);
    b.then_on("unpack",     On::ETCD,                    with(state, restore::unpack));
    b.then_on("begin",      On::CONTROL_PLANES_AND_ETCD, with(state, restore::begin));
    b.then_on("keys",       On::CONTROL_PLANES_AND_ETCD, host::record);
    b.then_on("stop-api",   On::CONTROL_PLANES,          restore::stop_control_plane);
    b.then_on("stop-etcd",  On::ETCD,                    restore::stop_etcd);
    b.then_on("swap",       On::ETCD,                    with(state, restore::swap));
    b.then_on("start-etcd", On::ETCD,                    restore::start_etcd);
    let whole = b.then("one-cluster", with(state, restore::one_cluster));
    let workers = b.on_hosts("restart", On::WORKERS, restore::restart_kubelet, [whole]);
    b.then_on("start-api",  On::CONTROL_PLANES,          restore::restart_kubelet);
    // A worker that fails must not hold up the rest.
    b.order(b.last, &[workers.ended()]);
    b.then_on("end",        On::CONTROL_PLANES_AND_ETCD, restore::end);
}

/// Adds all of `apply`, which looks at the hosts again, and the proof that nothing is stale.
fn apply_afresh(b: &mut Builder, state: &Arc<Restore>) -> Result<(), Problems> {
    let (apply, all) = b.group(|b| apply::add_to(b, apply::Purpose::Repair));
    let apply = apply?;
    b.order(all, &[b.last]);
    let forget = b.on_cluster("forget", restore::forget_removed, [apply.api]);
    let ca = (state.backup.files.get(&layout::pki("ca.crt"))).map(str::to_owned);
    let restart = with(&ca, published_cas::after_restore);
    let workloads = b.on_cluster("workloads", restart, [forget]);
    b.order(apply.addons, &[workloads]);
    for steps in apply.nodes {
        b.order(steps, &[forget]);
    }
    b.on_cluster("fresh", with(state, restore::fresh), [all]);
    Ok(())
}
