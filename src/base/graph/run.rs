//! The scheduler. One loop owns all state; steps run as tokio tasks and report back to it.

use std::any::Any;
use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;
use petgraph::Direction::Incoming;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::forks::Forks;
use super::step::{Changed, Request, Scheduler};
use super::{Edge, Graph, Node, Step};
use crate::base::event::{Event, Events, Failure, StepEnd};
use crate::base::problem::Problem;
use crate::base::timeline;

/// How a run ended. A failure outranks an interruption.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunEnd {
    Done,
    Failed,
    Stopped,
}

/// What a step's end means for the steps that need it. The worst one wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Go,
    Stopped,
    Failed { root: NodeIndex },
}

struct State {
    node: Node,
    /// Earlier steps that have not ended.
    waits: usize,
    verdict: Verdict,
    fork: Fork,
    /// In the timeline: the last earlier step to end, and from its start on, this one.
    latest: Option<timeline::Id>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fork {
    /// Not started, ended, or a cluster step.
    Unwanted,
    Held,
    Lent,
}

enum Waiter {
    Start(NodeIndex),
    Resume(NodeIndex, oneshot::Sender<()>),
}

struct Finished {
    node: NodeIndex,
    end: StepEnd,
    faulted: bool,
    took: Duration,
}

struct Run {
    dag: DiGraph<State, Edge>,
    forks: Forks<Waiter>,
    /// Steps whose earlier steps have all ended.
    ready: VecDeque<NodeIndex>,
    /// Waiters that have been given a fork, or need none.
    admitted: VecDeque<Waiter>,
    running: JoinSet<Finished>,
    requests: mpsc::UnboundedSender<Request>,
    changed: Changed,
    events: Events,
    stop: CancellationToken,
    end: RunEnd,
}

impl Graph {
    /// Runs every step that can run, with at most `forks` hosts working at once.
    /// Once `stop` is cancelled, running steps finish and only clean-up steps start.
    pub(crate) async fn run(
        mut self,
        forks: usize,
        events: Events,
        stop: CancellationToken,
    ) -> Result<RunEnd, Problem> {
        loop {
            let sequel = self.sequel.take();
            let end = self.run_steps(forks, events.clone(), stop.clone()).await?;
            match sequel {
                Some(_) if end == RunEnd::Done && stop.is_cancelled() => {
                    return Ok(RunEnd::Stopped);
                }
                Some(build) if end == RunEnd::Done => self = build(),
                _ => return Ok(end),
            }
        }
    }

    async fn run_steps(
        self,
        forks: usize,
        events: Events,
        stop: CancellationToken,
    ) -> Result<RunEnd, Problem> {
        self.check()?;
        let nodes = self.sorted().into_iter().map(|node| &self.dag[node]);
        let steps = nodes.filter(|node| node.work.is_some());
        events.send(Event::Planned(
            steps.map(|node| node.name.clone()).collect(),
        ));
        let (requests, mut requested) = mpsc::unbounded_channel();
        let dag = self.into_states();
        let mut run = Run {
            ready: dag.externals(Incoming).collect(),
            dag,
            forks: Forks::new(forks),
            admitted: VecDeque::new(),
            running: JoinSet::new(),
            requests,
            changed: Changed::default(),
            events,
            stop: stop.clone(),
            end: RunEnd::Done,
        };
        let mut announced = false;
        loop {
            if !announced && stop.is_cancelled() {
                announced = true;
                run.events.send(Event::Stopping);
            }
            run.advance();
            tokio::select! {
                biased;
                () = stop.cancelled(), if !announced => {}
                Some(request) = requested.recv() => run.answer(request),
                finished = run.running.join_next() => match finished {
                    Some(Ok(finished)) => run.finish(finished),
                    Some(Err(error)) => {
                        return Err(problem!("a step was lost: {error}"));
                    }
                    None => return Ok(run.end),
                },
            }
        }
    }

    fn into_states(self) -> DiGraph<State, Edge> {
        let (nodes, edges) = self.dag.into_nodes_edges();
        let mut dag = DiGraph::with_capacity(nodes.len(), edges.len());
        for node in nodes {
            dag.add_node(State {
                node: node.weight,
                waits: 0,
                verdict: Verdict::Go,
                fork: Fork::Unwanted,
                latest: None,
            });
        }
        // petgraph lists the newest edge first; reversed, steps start in the order of their edges.
        for edge in edges.iter().rev() {
            dag.add_edge(edge.source(), edge.target(), edge.weight);
            dag[edge.target()].waits += 1;
        }
        dag
    }
}

// Every NodeIndex here comes from `dag` itself, from which nothing is ever removed.
impl Run {
    /// Does all that can be done without waiting. Queues stand in for recursion.
    fn advance(&mut self) {
        loop {
            if let Some(waiter) = self.admitted.pop_front() {
                self.admit(waiter);
            } else if let Some(node) = self.ready.pop_front() {
                self.consider(node);
            } else {
                return;
            }
        }
    }

    fn consider(&mut self, node: NodeIndex) {
        let state = &self.dag[node];
        match state.verdict {
            verdict if state.node.work.is_none() => self.pass_on(node, verdict),
            Verdict::Go if !self.gives_way(node) => self.ask(node, Waiter::Start(node)),
            Verdict::Go | Verdict::Stopped => self.ended(node, StepEnd::Stopped, Duration::ZERO),
            Verdict::Failed { root } => {
                let by = self.dag[root].node.name.clone();
                self.ended(node, StepEnd::Blocked { by }, Duration::ZERO);
            }
        }
    }

    fn gives_way(&self, node: NodeIndex) -> bool {
        self.stop.is_cancelled() && !self.dag[node].node.cleans_up
    }

    fn ask(&mut self, node: NodeIndex, waiter: Waiter) {
        // A resuming step may hold a pool slot that others are queueing for.
        let urgent = matches!(waiter, Waiter::Resume(..));
        self.admitted.extend(match &self.dag[node].node.name.host {
            Some(host) => self.forks.ask(host, waiter, urgent),
            None => Some(waiter),
        });
    }

    fn release_fork(&mut self, node: NodeIndex) {
        if let Some(host) = &self.dag[node].node.name.host {
            self.admitted.extend(self.forks.release(host));
        }
    }

    fn admit(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Start(node) if self.gives_way(node) => {
                self.release_fork(node);
                self.ended(node, StepEnd::Stopped, Duration::ZERO);
            }
            Waiter::Start(node) => self.start(node),
            Waiter::Resume(node, answer) => {
                match self.dag[node].fork {
                    Fork::Lent => self.dag[node].fork = Fork::Held,
                    // It ended, or resumed through another clone, while this request waited.
                    Fork::Held | Fork::Unwanted => self.release_fork(node),
                }
                let _ = answer.send(());
            }
        }
    }

    fn answer(&mut self, request: Request) {
        match request {
            Request::Pause(node) if self.dag[node].fork == Fork::Held => {
                self.dag[node].fork = Fork::Lent;
                self.release_fork(node);
            }
            Request::Resume(node, answer) if self.dag[node].fork == Fork::Lent => {
                self.ask(node, Waiter::Resume(node, answer));
            }
            // Dropping the sender answers it.
            Request::Pause(_) | Request::Resume(..) => {}
        }
    }

    fn start(&mut self, node: NodeIndex) {
        let state = &mut self.dag[node];
        let Some(work) = state.node.work.take() else {
            return;
        };
        let name = state.node.name.clone();
        if name.host.is_some() {
            state.fork = Fork::Held;
        }
        let stop = if state.node.cleans_up {
            CancellationToken::new()
        } else {
            self.stop.clone()
        };
        let requests = self.requests.clone();
        let scheduler = Some(Scheduler {
            node,
            forks: self.forks.limit(),
            changed: self.changed.clone(),
            requests,
        });
        let events = self.events.clone();
        let step = Step::new(name.clone(), events, stop, scheduler, state.latest);
        state.latest = step.lap().id();
        self.events.send(Event::Started(name));
        self.running.spawn(async move {
            let began = Instant::now();
            let working = AssertUnwindSafe(async { work(step.clone()).await });
            let end = match step.lap().around(working.catch_unwind()).await {
                Ok(Ok(())) => StepEnd::Done,
                Ok(Err(failure)) if failure.stopped => {
                    tracing::debug!("{} gave way: {failure}", step.name());
                    StepEnd::Stopped
                }
                Ok(Err(failure)) => StepEnd::Failed(failure),
                Err(panic) => StepEnd::Failed(panic_failure(panic.as_ref())),
            };
            step.lap().end();
            step.release_slots(matches!(end, StepEnd::Failed(_)));
            Finished {
                node,
                end,
                faulted: step.has_faulted(),
                took: began.elapsed(),
            }
        });
    }

    fn finish(&mut self, finished: Finished) {
        let node = finished.node;
        if std::mem::replace(&mut self.dag[node].fork, Fork::Unwanted) == Fork::Held {
            self.release_fork(node);
        }
        if finished.faulted {
            self.end = RunEnd::Failed;
        }
        self.ended(node, finished.end, finished.took);
    }

    fn ended(&mut self, node: NodeIndex, end: StepEnd, took: Duration) {
        let verdict = match end {
            StepEnd::Done => Verdict::Go,
            StepEnd::Stopped => Verdict::Stopped,
            StepEnd::Failed(_) => Verdict::Failed { root: node },
            StepEnd::Blocked { .. } => self.dag[node].verdict,
        };
        self.end = match (self.end, verdict) {
            (_, Verdict::Failed { .. }) => RunEnd::Failed,
            (RunEnd::Done, Verdict::Stopped) => RunEnd::Stopped,
            (end, _) => end,
        };
        // Other steps may be waiting for what an unstarted one holds.
        self.dag[node].node.work = None;
        let step = self.dag[node].node.name.clone();
        self.events.send(Event::Ended { step, end, took });
        self.pass_on(node, verdict);
    }

    fn pass_on(&mut self, node: NodeIndex, verdict: Verdict) {
        let edges: Vec<(NodeIndex, Edge)> = (self.dag.edges(node))
            .map(|edge| (edge.target(), *edge.weight()))
            .collect();
        let latest = self.dag[node].latest;
        for (later, edge) in edges {
            let state = &mut self.dag[later];
            state.latest = latest.or(state.latest);
            if edge == Edge::Needs {
                state.verdict = state.verdict.max(verdict);
            }
            state.waits -= 1;
            if state.waits == 0 {
                self.ready.push_back(later);
            }
        }
    }
}

fn panic_failure(panic: &(dyn Any + Send)) -> Failure {
    let text = (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message");
    failure!("internal error: {text}")
        .with_help("this is a bug in provision; please report it with the log file")
}
