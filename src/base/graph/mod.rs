//! The task graph: steps, the order between them, and the scheduler that runs them.

mod draw;
mod forks;
mod run;
mod step;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use futures::FutureExt;
use futures::future::BoxFuture;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};

use super::event::{Failure, StepName};
use super::problem::Problem;

pub(crate) use run::RunEnd;
pub(crate) use step::Pool;
pub use step::Step;

type Work = Box<dyn FnOnce(Step) -> BoxFuture<'static, Result<(), Failure>> + Send>;

/// A step of the graph that returned it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StepId(NodeIndex);

struct Node {
    name: StepName,
    /// Join nodes have none.
    work: Option<Work>,
    cleans_up: bool,
}

/// Edges point from the earlier step to the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edge {
    Needs,
    Follows,
}

/// Steps and their order. Nothing happens until [`Graph::run`].
#[derive(Default)]
pub(crate) struct Graph {
    dag: DiGraph<Node, Edge>,
    sequel: Option<Box<dyn FnOnce() -> Graph + Send>>,
}

impl Graph {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    /// Adds a step on `host`, or one for the cluster as a whole.
    pub(crate) fn add<F, Done>(&mut self, host: Option<&str>, name: &str, work: F) -> StepId
    where
        F: FnOnce(Step) -> Done + Send + 'static,
        Done: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.node(host, name, Some(Box::new(|step| work(step).boxed())))
    }

    /// `step` runs only once `earlier` has succeeded.
    pub(crate) fn needs(&mut self, step: StepId, earlier: StepId) {
        self.dag.add_edge(earlier.0, step.0, Edge::Needs);
    }

    /// `step` runs once `earlier` has ended, however that was.
    pub(crate) fn follows(&mut self, step: StepId, earlier: StepId) {
        self.dag.add_edge(earlier.0, step.0, Edge::Follows);
    }

    /// A node with no work. Between two groups of steps, it keeps edges linear in hosts.
    pub(crate) fn barrier(&mut self, name: &str) -> StepId {
        self.node(None, name, None)
    }

    /// Marks a clean-up step: it starts even while the run is stopping, and is never asked to stop.
    /// What it needs must still have succeeded.
    pub(crate) fn finally(&mut self, step: StepId) {
        if let Some(node) = self.dag.node_weight_mut(step.0) {
            node.cleans_up = true;
        }
    }

    /// Once every step has succeeded, builds a further graph and runs that: for steps that
    /// depend on what these have observed.
    pub(crate) fn then(&mut self, sequel: impl FnOnce() -> Graph + Send + 'static) {
        self.sequel = Some(Box::new(sequel));
    }

    /// Every step that does work, in the order of adding.
    pub(crate) fn steps(&self) -> impl Iterator<Item = &StepName> {
        self.ids().map(|(_, name)| name)
    }

    /// [`Self::steps`] with their ids, for a command that builds on another.
    pub(crate) fn ids(&self) -> impl Iterator<Item = (StepId, &StepName)> {
        let nodes = self.dag.node_indices().zip(self.dag.node_weights());
        let working = nodes.filter(|(_, node)| node.work.is_some());
        working.map(|(index, node)| (StepId(index), &node.name))
    }

    /// Fails if steps wait for each other in a circle.
    pub(crate) fn check(&self) -> Result<(), Problem> {
        let Some(cycle) = self.cycle() else {
            return Ok(());
        };
        let names: Vec<String> = (cycle.iter().chain(cycle.first()))
            .filter_map(|node| self.dag.node_weight(*node))
            .map(|node| node.name.to_string())
            .collect();
        Err(problem!(
            "these steps form a cycle, each waiting for the next: {}",
            names.join(" -> ")
        )
        .help("remove one of the `before` or `after` settings that order them"))
    }

    fn node(&mut self, host: Option<&str>, name: &str, work: Option<Work>) -> StepId {
        StepId(self.dag.add_node(Node {
            name: StepName::new(host, name),
            work,
            cleans_up: false,
        }))
    }

    /// Each node after those that it waits for, and otherwise in the order of adding. Nodes in or
    /// behind a cycle are left out.
    fn sorted(&self) -> Vec<NodeIndex> {
        let mut waits: Vec<usize> = (self.dag.node_indices())
            .map(|node| self.dag.neighbors_directed(node, Incoming).count())
            .collect();
        let mut free: BinaryHeap<_> = self.dag.externals(Incoming).map(Reverse).collect();
        let mut sorted = Vec::new();
        while let Some(Reverse(node)) = free.pop() {
            sorted.push(node);
            for later in self.dag.neighbors_directed(node, Outgoing) {
                if let Some(count) = waits.get_mut(later.index()) {
                    *count -= 1;
                    free.extend((*count == 0).then_some(Reverse(later)));
                }
            }
        }
        sorted
    }

    /// Each node that cannot be sorted waits for another such, so a walk backwards among them must
    /// meet itself.
    fn cycle(&self) -> Option<Vec<NodeIndex>> {
        let earlier = |node| self.dag.neighbors_directed(node, Incoming);
        let sorted: HashSet<NodeIndex> = self.sorted().into_iter().collect();
        let stuck = |node: &NodeIndex| !sorted.contains(node);
        let mut node = self.dag.node_indices().find(stuck)?;
        let (mut path, mut seen) = (Vec::new(), HashMap::new());
        loop {
            if let Some(start) = seen.insert(node, path.len()) {
                return Some(path.split_off(start));
            }
            path.push(node);
            node = earlier(node).find(stuck)?;
        }
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.steps()).finish()
    }
}
