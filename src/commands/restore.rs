//! `etcd restore`: replace etcd's data with a backup's, and then go on as `apply` does.
//!
//! All that can fail for lack of room or a bad file comes before anything stops. Each later phase
//! ends on every host before the next begins, so old and new members never run side by side.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::apply;
use crate::base::event::{Failure, Mode, Outcome};
use crate::base::graph::{Graph, StepId};
use crate::base::hash;
use crate::base::problem::{Problem, Problems};
use crate::cluster::backup::Backup;
use crate::cluster::etcd::restore::Attempt;
use crate::config::{Machine, layout};
use crate::steps::project::Project;
use crate::steps::restore::{self as steps, Restore, check};
use crate::steps::run::{Options, Reach, Run, Site};
use crate::steps::{host, published_cas};

/// Adds one phase after another. Each needs the whole of the one before.
struct Phases<'a> {
    graph: &'a mut Graph,
    run: Arc<Run>,
    restore: Arc<Restore>,
    last: StepId,
}

impl Phases<'_> {
    fn steps<F>(
        &mut self,
        name: &str,
        on: fn(&Machine) -> bool,
        work: fn(Site, Arc<Restore>) -> F,
    ) -> Vec<StepId>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let mut steps = Vec::new();
        for machine in self
            .run
            .project
            .cluster
            .machines
            .iter()
            .filter(|machine| on(machine))
        {
            let restore = self.restore.clone();
            let step = self
                .run
                .on_host(self.graph, machine, name, Reach::Selected, move |site| {
                    work(site, restore)
                });
            self.graph.needs(step, self.last);
            steps.push(step);
        }
        steps
    }

    fn add<F>(&mut self, name: &str, on: fn(&Machine) -> bool, work: fn(Site, Arc<Restore>) -> F)
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let steps = self.steps(name, on, work);
        self.last = self.graph.join(name, steps.into_iter().chain([self.last]));
    }
}

pub fn graph(
    project: &Arc<Project>,
    backup: &Arc<Backup>,
    without: &[String],
    options: Options,
) -> Result<Graph, Problems> {
    project.check_supply()?;
    let without: Vec<String> = without.iter().map(|name| name.to_lowercase()).collect();
    if let Some(listed) = without.iter().find_map(|name| project.machine(name)) {
        let problem = Problem::at(
            &listed.location,
            format!(
                "--without names {}, which is still in the inventory",
                listed.name
            ),
        );
        return Err(problem
            .help("take a host that is gone for good out of the inventory")
            .into());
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
    let mut graph = Graph::new();
    let run = Run::new(project, options.clone(), &mut graph)?;
    let (checking, shared) = (run.clone(), restore.clone());
    let last = graph.add(None, "check", |step| {
        check::everything(checking, shared, step)
    });

    let etcd = |machine: &Machine| machine.etcd;
    let control_plane = |machine: &Machine| machine.control_plane;
    let keeper = |machine: &Machine| machine.etcd || machine.control_plane;
    let mut phases = Phases {
        graph: &mut graph,
        run: run.clone(),
        restore: restore.clone(),
        last,
    };
    phases.add("claim", keeper, steps::claim);
    phases.add("unpack", etcd, steps::unpack);
    phases.add("begin", keeper, steps::begin);
    phases.add("keys", keeper, |site, _| host::record(site));
    phases.add("stop-api", control_plane, steps::stop_control_plane);
    phases.add("stop-etcd", etcd, steps::stop_etcd);
    phases.add("swap", etcd, steps::swap);
    phases.add("start-etcd", etcd, steps::start_etcd);
    let shared = restore.clone();
    let whole = run.on_cluster(phases.graph, "one-cluster", |stage| {
        steps::one_cluster(stage, shared)
    });
    phases.graph.needs(whole, phases.last);
    phases.last = whole;
    let workers = phases.steps(
        "restart",
        |machine| machine.worker && !machine.control_plane,
        steps::restart_kubelet,
    );
    phases.add("start-api", control_plane, steps::restart_kubelet);
    // A worker that fails must not hold up the rest.
    workers
        .into_iter()
        .for_each(|worker| phases.graph.follows(phases.last, worker));
    phases.add("end", keeper, steps::end);
    let restored = phases.last;

    if options.mode == Mode::Plan {
        let rest = graph.add(None, "apply", |step| async move {
            step.task(
                "make the cluster match the file",
                Outcome::Unknown("that depends on what the backup holds".to_owned()),
            );
            Ok(())
        });
        graph.needs(rest, restored);
    } else {
        apply_after(&mut graph, restored, project, options, restore)?;
    }
    Ok(graph)
}

/// Adds all of `apply`, which looks at the hosts afresh, and the proof that nothing is stale.
fn apply_after(
    graph: &mut Graph,
    restored: StepId,
    project: &Arc<Project>,
    options: Options,
    restore: Arc<Restore>,
) -> Result<(), Problems> {
    let (run, earlier) = (Run::new(project, options, graph)?, graph.ids().count());
    let apply = apply::add_to(graph, &run)?;
    let added = Vec::from_iter(graph.ids().skip(earlier).map(|(id, _)| id));
    let forget = run.on_cluster(graph, "forget", steps::forget_removed);
    let authority = restore.backup.files.get(&layout::pki("ca.crt"));
    let authority = authority.map(str::to_owned);
    let workloads = run.on_cluster(graph, "workloads", |stage| {
        published_cas::after_restore(stage, authority)
    });
    graph.needs(workloads, forget);
    let fresh = run.on_cluster(graph, "fresh", |stage| steps::fresh(stage, restore));
    for id in added {
        graph.needs(id, restored);
        graph.needs(fresh, id);
    }
    graph.needs(forget, apply.api);
    graph.needs(apply.addons, workloads);
    for node in apply.nodes {
        graph.needs(node, forget);
    }
    Ok(())
}
