use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use tokio::sync::{Barrier, Notify};
use tokio_util::sync::CancellationToken;

use super::*;
use crate::base::event::{Event, Events, StepEnd};

async fn succeed(_: Step) -> Result<(), Failure> {
    Ok(())
}

async fn fail(_: Step) -> Result<(), Failure> {
    Err(Failure::new("broken"))
}

/// Runs the graph, and checks that each planned step, and nothing else, ends exactly once.
async fn run(
    graph: Graph,
    forks: usize,
    stop: CancellationToken,
) -> (RunEnd, HashMap<String, StepEnd>) {
    let planned: HashSet<String> = graph.steps().map(StepName::to_string).collect();
    let (events, mut received) = Events::channel();
    let end = graph.run(forks, events, stop).await.unwrap();
    let mut ends = HashMap::new();
    while let Ok(event) = received.try_recv() {
        if let Event::Ended { step, end, .. } = event {
            assert!(ends.insert(step.to_string(), end).is_none());
        }
    }
    assert_eq!(planned, ends.keys().cloned().collect());
    (end, ends)
}

#[tokio::test]
async fn a_step_knows_of_changes_to_its_host_and_to_the_cluster() {
    use crate::base::event::Outcome::{self, Changed};
    for (place, outcome, is_known) in [
        (Some("a"), Changed(Vec::new()), true),
        (None, Changed(Vec::new()), true),
        (Some("b"), Changed(Vec::new()), false),
        (Some("a"), Outcome::Ok, false),
    ] {
        let mut graph = Graph::new();
        let first = graph.add(place, "first", |step| async move {
            step.task("task", outcome);
            Ok(())
        });
        let second = graph.add(Some("a"), "second", move |step| async move {
            assert_eq!(step.follows_change(), is_known);
            Ok(())
        });
        graph.needs(second, first);
        let (end, _) = run(graph, 1, CancellationToken::new()).await;
        assert_eq!(end, RunEnd::Done, "{place:?}");
    }
}

#[tokio::test]
async fn a_failure_blocks_only_what_needs_it_and_names_the_root() {
    let mut graph = Graph::new();
    let root = graph.add(Some("a"), "root", fail);
    let other = graph.add(Some("b"), "other", succeed);
    let (all, any) = (
        all_of(&mut graph, "all", [root, other]),
        after(&mut graph, "any", [root, other]),
    );
    let child = graph.add(None, "child", succeed);
    let grandchild = graph.add(None, "grandchild", succeed);
    let anyway = graph.add(None, "anyway", succeed);
    graph.needs(child, all);
    graph.needs(grandchild, child);
    graph.needs(anyway, any);
    let (end, ends) = run(graph, 1, CancellationToken::new()).await;
    assert_eq!(end, RunEnd::Failed);
    assert!(matches!(&ends["grandchild"], StepEnd::Blocked { by } if by.to_string() == "a: root"));
    assert_eq!(ends["b: other"], StepEnd::Done);
    assert_eq!(ends["anyway"], StepEnd::Done);
}

#[tokio::test]
async fn a_sequel_runs_only_after_success() {
    for (first_fails, expected) in [(false, 2), (true, 1)] {
        let mut graph = Graph::new();
        match first_fails {
            true => graph.add(None, "look", fail),
            false => graph.add(None, "look", succeed),
        };
        graph.then(|| {
            let mut sequel = Graph::new();
            sequel.add(None, "act", fail);
            sequel
        });
        let (events, mut received) = Events::channel();
        let end = graph.run(1, events, CancellationToken::new()).await;
        assert_eq!(end.unwrap(), RunEnd::Failed);
        let events = std::iter::from_fn(|| received.try_recv().ok());
        let ended = events.filter(|event| matches!(event, Event::Ended { .. }));
        assert_eq!(ended.count(), expected);
    }
}

#[tokio::test]
async fn a_panic_is_a_failure() {
    let mut graph = Graph::new();
    graph.add(None, "bug", |_| async { panic!("index {}", 7) });
    let (end, ends) = run(graph, 1, CancellationToken::new()).await;
    assert_eq!(end, RunEnd::Failed);
    assert!(matches!(&ends["bug"], StepEnd::Failed(f) if f.message.contains("index 7")));
}

#[tokio::test]
async fn a_fault_fails_the_run_without_blocking() {
    let mut graph = Graph::new();
    let survey = graph.add(None, "survey", |step| async move {
        step.on_host("a").fault(Failure::new("unreachable"));
        Ok(())
    });
    let rest = graph.add(None, "rest", succeed);
    graph.needs(rest, survey);
    let (end, ends) = run(graph, 1, CancellationToken::new()).await;
    assert_eq!((end, &ends["rest"]), (RunEnd::Failed, &StepEnd::Done));
}

#[tokio::test]
async fn stopping_finishes_running_steps_and_starts_only_clean_up() {
    let stop = CancellationToken::new();
    let interrupt = stop.clone();
    let mut graph = Graph::new();
    let token = graph.add(Some("a"), "token", |step| async move {
        interrupt.cancel();
        step.stopping().await;
        Ok(())
    });
    graph.add(Some("queued"), "prepare", succeed);
    let join = graph.add(Some("b"), "join", succeed);
    graph.needs(join, token);
    let joined = after(&mut graph, "joined", [join]);
    let delete = graph.add(Some("a"), "delete", |step| async move {
        assert!(!step.is_stopping());
        Ok(())
    });
    graph.needs(delete, token);
    graph.follows(delete, joined);
    graph.finally(delete);
    let needless = graph.add(None, "needless", succeed);
    graph.needs(needless, join);
    graph.finally(needless);
    let (end, ends) = run(graph, 1, stop).await;
    assert_eq!(end, RunEnd::Stopped);
    for done in ["a: token", "a: delete"] {
        assert_eq!(ends[done], StepEnd::Done, "{done}");
    }
    for stopped in ["queued: prepare", "b: join", "needless"] {
        assert_eq!(ends[stopped], StepEnd::Stopped, "{stopped}");
    }
}

#[tokio::test]
async fn a_failed_holder_closes_the_pool() {
    let mut graph = Graph::new();
    let pool = Pool::new("restarts", 1);
    for host in ["a", "b", "c"] {
        let pool = pool.clone();
        graph.add(Some(host), "restart", |step| async move {
            step.hold(&pool).await?;
            step.hold(&pool).await?;
            tokio::task::yield_now().await;
            Err(Failure::new("unhealthy"))
        });
    }
    let (end, ends) = run(graph, 3, CancellationToken::new()).await;
    assert_eq!(end, RunEnd::Failed);
    let stopped = ends.values().filter(|end| **end == StepEnd::Stopped);
    assert_eq!(stopped.count(), 2);
}

#[tokio::test]
async fn waiting_for_a_slot_leaves_the_fork_to_others() {
    let mut graph = Graph::new();
    let pool = Pool::new("one", 1);
    let (held, wanted) = (pool.clone(), pool);
    let go = Arc::new(Notify::new());
    let went = go.clone();
    graph.add(Some("a"), "hold", |step| async move {
        step.hold(&held).await?;
        went.notified().await;
        Ok(())
    });
    graph.add(
        Some("b"),
        "wait",
        |step| async move { step.hold(&wanted).await },
    );
    graph.add(Some("c"), "free", |_| async move {
        go.notify_one();
        Ok(())
    });
    let (end, _) = run(graph, 2, CancellationToken::new()).await;
    assert_eq!(end, RunEnd::Done);
}

#[tokio::test]
async fn one_fork_serves_a_hosts_steps_cluster_steps_and_lenders_side_by_side() {
    let mut graph = Graph::new();
    let all = Arc::new(Barrier::new(4));
    for (host, name) in [
        (Some("lender"), "x"),
        (Some("a"), "x"),
        (Some("a"), "y"),
        (None, "z"),
    ] {
        let all = all.clone();
        graph.add(host, name, move |step| async move {
            match host {
                Some("lender") => step.without_fork(all.wait()).await,
                _ => all.wait().await,
            };
            Ok(())
        });
    }
    let (end, _) = run(graph, 1, CancellationToken::new()).await;
    assert_eq!(end, RunEnd::Done);
}

#[tokio::test]
async fn steps_are_announced_after_those_that_they_wait_for() {
    let mut graph = Graph::new();
    let [last, first, _] = ["last", "first", "free"].map(|name| graph.add(None, name, succeed));
    graph.needs(last, first);
    let (events, mut received) = Events::channel();
    graph
        .run(1, events, CancellationToken::new())
        .await
        .unwrap();
    let Ok(Event::Planned(steps)) = received.try_recv() else {
        panic!("the plan must come first");
    };
    let names: Vec<&str> = steps.iter().map(|step| &*step.name).collect();
    assert_eq!(names, ["first", "last", "free"]);
}

#[test]
fn a_cycle_is_printed_without_its_tails() {
    let mut graph = Graph::new();
    let [tail, a, b, c] = ["tail", "a", "b", "c"].map(|name| graph.add(None, name, succeed));
    graph.needs(tail, a);
    graph.needs(a, b);
    graph.follows(b, c);
    assert!(graph.check().is_ok());
    graph.needs(c, a);
    let message = graph.check().unwrap_err().message;
    assert!(message.ends_with(": a -> b -> c -> a"), "{message}");
}

#[test]
fn names_stay_text_in_drawings() {
    let mut graph = Graph::new();
    let odd = graph.add(Some("h"), "a\"]\\N\n<b>&", succeed);
    after(&mut graph, "end", [odd]);
    let (dot, mermaid) = (graph.to_dot(), graph.to_mermaid());
    assert!(dot.contains(r#"n0 [label="h: a\"]\\N\n<b>&amp;"];"#));
    assert!(dot.contains("n0 -> n1 [style=dashed];"));
    assert!(mermaid.contains(r#"n0["h: a#34;#93;#92;N #60;b#62;#38;"]"#));
    assert!(mermaid.contains("n0 -.-> n1"));
}

#[tokio::test]
async fn five_thousand_hosts_and_a_long_blocked_chain() {
    let mut graph = Graph::new();
    let mut gate = all_of(&mut graph, "start", []);
    for stage in 0..12 {
        let steps: Vec<StepId> = (0..5000)
            .map(|host| graph.add(Some(&format!("h{host}")), &format!("s{stage}"), succeed))
            .collect();
        steps.iter().for_each(|step| graph.needs(*step, gate));
        gate = all_of(&mut graph, "stage", steps);
    }
    let mut last = graph.add(None, "root", fail);
    for _ in 0..50_000 {
        last = all_of(&mut graph, "link", [last]);
    }
    let tip = graph.add(None, "tip", succeed);
    graph.needs(tip, last);
    let (_, ends) = run(graph, 100, CancellationToken::new()).await;
    let done = ends.values().filter(|end| **end == StepEnd::Done);
    assert_eq!(done.count(), 60_000);
    assert!(matches!(ends["tip"], StepEnd::Blocked { .. }));
}

#[derive(Clone, Debug)]
struct Shape {
    host: Option<u8>,
    /// Earlier steps, modulo this one's position, and whether each is needed.
    after: Vec<(usize, bool)>,
    yields: u8,
    pooled: bool,
    fails: bool,
}

fn shapes() -> impl Strategy<Value = Vec<Shape>> {
    let shape = (
        prop::option::weighted(0.85, 0..6u8),
        prop::collection::vec((0..100usize, any::<bool>()), 0..3),
        0..4u8,
        prop::bool::weighted(0.4),
        prop::bool::weighted(0.08),
    );
    let shape = shape.prop_map(|(host, after, yields, pooled, fails)| Shape {
        host,
        after,
        yields,
        pooled,
        fails,
    });
    prop::collection::vec(shape, 1..30)
}

/// What the steps themselves saw.
#[derive(Default)]
struct Seen {
    working: Vec<(usize, Option<u8>, bool)>,
    most_hosts: usize,
    most_holders: usize,
    /// Each step as it starts (true) and returns (false).
    order: Vec<(usize, bool)>,
}

async fn work(seen: &Mutex<Seen>, id: usize, shape: &Shape, holding: bool) {
    {
        let mut seen = seen.lock().unwrap();
        seen.working.push((id, shape.host, holding));
        let hosts: HashSet<u8> = seen.working.iter().filter_map(|step| step.1).collect();
        let holders = seen.working.iter().filter(|step| step.2).count();
        seen.most_hosts = seen.most_hosts.max(hosts.len());
        seen.most_holders = seen.most_holders.max(holders);
    }
    for _ in 0..shape.yields {
        tokio::task::yield_now().await;
    }
    seen.lock().unwrap().working.retain(|step| step.0 != id);
}

proptest! {
    #![proptest_config(crate::base::yaml::tests::cases(256))]

    #[test]
    fn order_forks_pools_and_failures_hold(shapes in shapes(), forks in 1..4usize, slots in 1..3usize) {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let mut graph = Graph::new();
        let pool = Pool::new("pool", slots);
        let mut ids = Vec::new();
        let earlier = |id: usize| {
            let edges = shapes[id].after.iter().filter(move |_| id > 0);
            edges.map(move |(other, needed)| (other % id, *needed))
        };
        for (id, shape) in shapes.iter().cloned().enumerate() {
            let (seen, pool) = (seen.clone(), pool.clone());
            let host = shape.host.map(|host| host.to_string());
            ids.push(graph.add(host.as_deref(), &id.to_string(), move |step| async move {
                seen.lock().unwrap().order.push((id, true));
                work(&seen, id, &shape, false).await;
                let held = if shape.pooled { step.hold(&pool).await } else { Ok(()) };
                work(&seen, id, &shape, shape.pooled && held.is_ok()).await;
                seen.lock().unwrap().order.push((id, false));
                held?;
                if shape.fails { fail(step).await } else { Ok(()) }
            }));
            for (other, needed) in earlier(id) {
                if needed { graph.needs(ids[id], ids[other]) } else { graph.follows(ids[id], ids[other]) }
            }
        }
        let names: Vec<StepName> = graph.steps().cloned().collect();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (end, ends) = runtime.block_on(run(graph, forks, CancellationToken::new()));

        let seen = seen.lock().unwrap();
        prop_assert!(seen.most_hosts <= forks && seen.most_holders <= slots);
        let end_of = |id: usize| &ends[&names[id].to_string()];
        let when = |mark| seen.order.iter().position(|seen| *seen == mark);
        let failed = |id: usize| matches!(end_of(id), StepEnd::Failed(_));
        let closed = (0..shapes.len()).any(|id| shapes[id].pooled && failed(id));
        for (id, shape) in shapes.iter().enumerate() {
            let may_run = earlier(id).all(|(other, needed)| !needed || *end_of(other) == StepEnd::Done);
            prop_assert_eq!(when((id, true)).is_some(), may_run);
            for (other, _) in earlier(id).filter(|_| may_run) {
                prop_assert!(when((other, false)) < when((id, true)));
            }
            match end_of(id) {
                StepEnd::Done => prop_assert!(may_run && !shape.fails),
                StepEnd::Failed(_) => prop_assert!(may_run && shape.fails),
                StepEnd::Stopped => prop_assert!(closed),
                StepEnd::Blocked { by } => prop_assert!(!may_run && failed(by.name.parse().unwrap())),
            }
        }
        prop_assert_eq!(end == RunEnd::Failed, (0..shapes.len()).any(failed));
    }
}

fn all_of(graph: &mut Graph, name: &str, steps: impl IntoIterator<Item = StepId>) -> StepId {
    let barrier = graph.barrier(name);
    steps
        .into_iter()
        .for_each(|step| graph.needs(barrier, step));
    barrier
}

fn after(graph: &mut Graph, name: &str, steps: impl IntoIterator<Item = StepId>) -> StepId {
    let barrier = graph.barrier(name);
    steps
        .into_iter()
        .for_each(|step| graph.follows(barrier, step));
    barrier
}
