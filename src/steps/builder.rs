//! Turns a command's list of steps into its graph.
//!
//! Each line of a list gives a [`Steps`], which later lines name as what they wait for. A step on
//! a host waits for the other step on the same host, if the host has it. A step of the cluster
//! waits for it on every host.

use std::borrow::Borrow;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use super::context::{ClusterContext, HostContext};
use super::overview;
use super::run::Run;
use crate::base::event::{Failure, Outcome};
use crate::base::graph::{Graph, Step, StepId};
use crate::config::Machine;

/// The work of a step that is given a `C`.
pub(crate) trait Work<C>: Clone + Send + 'static {
    fn start(self, context: C) -> BoxFuture<'static, Result<(), Failure>>;
}

impl<C, W, F> Work<C> for W
where
    W: FnOnce(C) -> F + Clone + Send + 'static,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    fn start(self, context: C) -> BoxFuture<'static, Result<(), Failure>> {
        self(context).boxed()
    }
}

/// `work`, with the state that it shares with other steps of its command.
pub(crate) fn with<C: 'static, S, F>(state: &S, work: fn(C, S) -> F) -> impl Work<C> + use<C, S, F>
where
    S: Clone + Send + 'static,
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let state = state.clone();
    move |context: C| work(context, state)
}

/// `work`, for a step that only observes the result of a change, and so does nothing in a plan.
pub(crate) fn apply_only<C: Borrow<ClusterContext>>(work: impl Work<C>) -> impl Work<C> {
    move |ctx: C| match ctx.borrow().is_plan() {
        true => futures::future::ok::<(), Failure>(()).boxed(),
        false => work.start(ctx),
    }
}

/// One step of the cluster, or the same step on several hosts. The default is no step at all.
#[derive(Clone, Copy, Default)]
pub(crate) struct Steps {
    row: Option<usize>,
    may_fail: bool,
}

impl Steps {
    /// To wait only for their end, and not for their success.
    pub(crate) fn ended(self) -> Self {
        Self {
            may_fail: true,
            ..self
        }
    }
}

enum Row {
    Cluster(Vec<StepId>),
    /// In the order of the cluster's machines.
    Hosts(Vec<Option<StepId>>),
}

/// Which hosts a step reaches under `--limit`.
#[derive(Clone, Copy)]
enum Reach {
    Selected,
    /// Also the other members, if a host is joining: it would not work unless they learn of it.
    Everyone,
    /// Also the other control planes, if a `node` command joins an etcd member.
    EtcdClients,
}

/// The hosts that have a step.
#[derive(Clone, Copy)]
pub(crate) struct On<'a> {
    includes: &'a dyn Fn(&Machine) -> bool,
    reach: Reach,
}

impl<'a> On<'a> {
    pub(crate) const ALL: Self = Self::those(&|_| true);
    pub(crate) const NODES: Self = Self::those(&Machine::is_node);
    pub(crate) const ETCD: Self = Self::those(&|host| host.etcd);
    pub(crate) const ONLY_ETCD: Self = Self::those(&|host| !host.is_node());
    pub(crate) const CONTROL_PLANES: Self = Self::those(&|host| host.control_plane);
    pub(crate) const CONTROL_PLANES_AND_ETCD: Self =
        Self::those(&|host| host.control_plane || host.etcd);
    /// The nodes that are not control planes.
    pub(crate) const WORKERS: Self = Self::those(&|host| host.is_node() && !host.control_plane);

    pub(crate) const fn those(includes: &'a dyn Fn(&Machine) -> bool) -> Self {
        Self {
            includes,
            reach: Reach::Selected,
        }
    }

    pub(crate) fn includes(self, machine: &Machine) -> bool {
        (self.includes)(machine)
    }

    pub(crate) fn when(self, condition: bool) -> Self {
        if condition {
            self
        } else {
            Self::those(&|_| false)
        }
    }

    /// Also outside `--limit`, while a host is joining.
    pub(crate) fn and_members(self) -> Self {
        Self {
            reach: Reach::Everyone,
            ..self
        }
    }

    /// Also outside the hosts that a `node` command names, while an etcd member is joining.
    pub(crate) fn and_etcd_clients(self) -> Self {
        Self {
            reach: Reach::EtcdClients,
            ..self
        }
    }
}

/// `None` unless the host is a member, has answered, and is within `reach`.
fn reached(ctx: ClusterContext, node: &str, reach: Reach) -> Option<HostContext> {
    let demoted = ctx.run.demoted().get(node).cloned();
    let member = demoted.or_else(|| ctx.state.present.get(node).cloned())?;
    // A node that is only half installed learns when its own install is finished.
    let must_learn = member.survey.identity.is_some()
        && (member.survey.joined() || !member.record.is_node())
        && match reach {
            Reach::Selected => false,
            Reach::Everyone => ctx.state.grown,
            Reach::EtcdClients => ctx.run.joiners().any(|machine| machine.etcd),
        };
    (must_learn || ctx.run.selects(&member.machine.inventory_name)).then(|| ctx.on(member))
}

pub(crate) struct Builder {
    pub graph: Graph,
    /// The run that further steps belong to.
    pub run: Arc<Run>,
    /// What the next step of a sequence waits for.
    pub last: Steps,
    rows: Vec<Row>,
}

impl Builder {
    pub(crate) fn new(run: impl Into<Arc<Run>>) -> Self {
        Self {
            graph: Graph::new(),
            run: run.into(),
            last: Steps::default(),
            rows: Vec::new(),
        }
    }

    fn push(&mut self, row: Row, needs: &[Steps]) -> Steps {
        let steps = Steps {
            row: Some(self.rows.len()),
            may_fail: false,
        };
        self.rows.push(row);
        self.order(steps, needs);
        steps
    }

    /// Makes `later` wait for `needs` too.
    pub(crate) fn order(&mut self, later: Steps, needs: &[Steps]) {
        let row = |steps: Steps| self.rows.get(steps.row?);
        let all = |row: &Row| match row {
            Row::Cluster(ids) => ids.clone(),
            Row::Hosts(ids) => ids.iter().flatten().copied().collect(),
        };
        for earlier in needs {
            let pairs: Vec<(StepId, StepId)> = match (row(later), row(*earlier)) {
                (Some(Row::Hosts(a)), Some(Row::Hosts(b))) => {
                    a.iter().zip(b).filter_map(|(a, b)| a.zip(*b)).collect()
                }
                (Some(a), Some(b)) => {
                    let b = all(b);
                    let with_each = |a| b.iter().map(move |b| (a, *b));
                    all(a).into_iter().flat_map(with_each).collect()
                }
                _ => Vec::new(),
            };
            for (step, before) in pairs {
                match earlier.may_fail {
                    true => self.graph.follows(step, before),
                    false => self.graph.needs(step, before),
                }
            }
        }
    }

    /// A step of the cluster that needs no `ClusterState`, such as preflight.
    pub(crate) fn before_preflight<F>(
        &mut self,
        name: &str,
        work: impl FnOnce(Arc<Run>, Step) -> F + Send + 'static,
        needs: impl AsRef<[Steps]>,
    ) -> Steps
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let run = self.run.clone();
        let id = self.graph.add(None, name, move |step: Step| {
            let work = work(run.clone(), step.clone()).boxed();
            overview::after(run, step, work)
        });
        self.push(Row::Cluster(vec![id]), needs.as_ref())
    }

    /// As [`Self::before_preflight`], on each of `hosts`, whether it is a member or not.
    pub(crate) fn before_preflight_on<F>(
        &mut self,
        name: &str,
        hosts: On,
        work: impl FnOnce(Arc<Run>, Machine, Step) -> F + Clone + Send + 'static,
        needs: impl AsRef<[Steps]>,
    ) -> Steps
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.on_each(name, hosts, needs.as_ref(), |run, machine| {
            let (machine, work) = (machine.clone(), work.clone());
            |step| work(run, machine, step)
        })
    }

    fn on_each<W: Work<Step>>(
        &mut self,
        name: &str,
        hosts: On,
        needs: &[Steps],
        work: impl Fn(Arc<Run>, &Machine) -> W,
    ) -> Steps {
        let mut ids = Vec::new();
        for machine in &self.run.project.cluster.machines {
            ids.push(hosts.includes(machine).then(|| {
                let (host, work) = (&machine.inventory_name, work(self.run.clone(), machine));
                self.graph.add(Some(host), name, |step| work.start(step))
            }));
        }
        self.push(Row::Hosts(ids), needs)
    }

    pub(crate) fn on_cluster(
        &mut self,
        name: &str,
        work: impl Work<ClusterContext>,
        needs: impl AsRef<[Steps]>,
    ) -> Steps {
        let work = |run, step| async move { work.start(ClusterContext::new(run, step)?).await };
        self.before_preflight(name, work, needs)
    }

    pub(crate) fn on_hosts(
        &mut self,
        name: &str,
        hosts: On,
        work: impl Work<HostContext>,
        needs: impl AsRef<[Steps]>,
    ) -> Steps {
        let reach = hosts.reach;
        self.on_each(name, hosts, needs.as_ref(), |run, machine| {
            let (node, work) = (machine.name.to_string(), work.clone());
            move |step| async move {
                match reached(ClusterContext::new(run, step)?, &node, reach) {
                    Some(ctx) => work.start(ctx).await,
                    None => Ok(()),
                }
            }
        })
    }

    /// A step of the cluster with no work, at which hosts wait for each other.
    pub(crate) fn barrier(&mut self, name: &str, needs: impl AsRef<[Steps]>) -> Steps {
        let id = self.graph.barrier(name);
        self.push(Row::Cluster(vec![id]), needs.as_ref())
    }

    /// The next step of a sequence.
    pub(crate) fn then(&mut self, name: &str, work: impl Work<ClusterContext>) -> Steps {
        self.last = self.on_cluster(name, work, [self.last]);
        self.last
    }

    /// The next step of a sequence. It ends on all of `hosts` before the sequence goes on.
    pub(crate) fn then_on(&mut self, name: &str, hosts: On, work: impl Work<HostContext>) {
        let steps = self.on_hosts(name, hosts, work, [self.last]);
        self.last = self.barrier(name, [self.last, steps]);
    }

    /// Whether this is a plan. If so, ends the sequence with `task`, which cannot be planned.
    pub(crate) fn ends_plan(&mut self, name: &str, task: String, why: &'static str) -> bool {
        let is_plan = self.run.is_plan();
        if is_plan {
            self.then(name, move |ctx: ClusterContext| async move {
                ctx.step.task(task, Outcome::Unknown(why.to_owned()));
                Ok(())
            });
        }
        is_plan
    }

    /// Those of `steps` that are on `hosts`.
    pub(crate) fn only(&mut self, steps: Steps, hosts: On) -> Steps {
        let machines = self.run.project.cluster.machines.iter();
        let id = |machine| {
            self.id_on(steps, machine)
                .filter(|_| hosts.includes(machine))
        };
        let ids = machines.map(id).collect();
        self.push(Row::Hosts(ids), &[])
    }

    /// What `add` gives, and every step that it has added.
    pub(crate) fn group<T>(&mut self, add: impl FnOnce(&mut Self) -> T) -> (T, Steps) {
        let earlier = self.graph.ids().count();
        let result = add(self);
        let ids = Vec::from_iter(self.graph.ids().skip(earlier).map(|(id, _)| id));
        (result, self.push(Row::Cluster(ids), &[]))
    }

    /// Marks `steps` as clean-up, which starts even while the run is stopping.
    pub(crate) fn finally(&mut self, steps: Steps) {
        for id in self.ids(steps) {
            self.graph.finally(id);
        }
    }

    /// The graph's nodes for a step of the cluster, or for a [`Self::group`].
    pub(crate) fn ids(&self, steps: Steps) -> Vec<StepId> {
        match steps.row.and_then(|row| self.rows.get(row)) {
            Some(Row::Cluster(ids)) => ids.clone(),
            _ => Vec::new(),
        }
    }

    /// The graph's node for a step on `machine`, if that has it.
    pub(crate) fn id_on(&self, steps: Steps, machine: &Machine) -> Option<StepId> {
        let Row::Hosts(ids) = self.rows.get(steps.row?)? else {
            return None;
        };
        let machines = &self.run.project.cluster.machines;
        let place =
            machines.binary_search_by_key(&machine.name.as_str(), |other| other.name.as_str());
        *ids.get(place.ok()?)?
    }
}
