use std::time::Duration;

use serde_json::{Value, json};

use super::summary::{Summary, critical_path};
use super::{text, trace};
use crate::base::event::StepName;
use crate::base::timeline::{Kind, Span, Trip};

fn span(kind: Kind, name: &str, began: u64, ended: u64) -> Span {
    let (host, name) = name.split_once('/').unwrap();
    Span {
        kind,
        name: StepName {
            host: (!host.is_empty()).then(|| host.into()),
            name: name.into(),
        },
        began: Duration::from_secs(began),
        ended: Duration::from_secs(ended),
        within: None,
        after: None,
    }
}

fn run() -> Vec<Span> {
    let mut spans = vec![
        span(Kind::Step, "/lock", 0, 1),
        span(Kind::Step, "a/files", 1, 3),
        span(Kind::Step, "b/files", 1, 5),
        span(Kind::Step, "a/network", 2, 4),
        span(Kind::Step, "a/etcd", 6, 9),
        span(Kind::Task, "a/start", 7, 9),
        span(Kind::Step, "b/inner", 7, 10),
        span(Kind::Trip(Trip::Login), "a/", 0, 1),
        span(Kind::Trip(Trip::Script), "a/", 1, 9),
        span(Kind::Trip(Trip::Script), "a/", 2, 3),
        span(Kind::Trip(Trip::Tunnel), "a/", 3, 4),
    ];
    spans[4].after = Some(1);
    spans[5].within = Some(4);
    spans[6].within = Some(4);
    spans
}

#[test]
fn the_path_follows_what_was_waited_for_and_not_what_ended_last() {
    assert_eq!(critical_path(&run()), [0, 1, 4]);
    assert!(critical_path(&[]).is_empty());
    let instant = span(Kind::Step, "/x", 1, 1);
    assert_eq!(critical_path(&[instant.clone(), instant]), [0, 1]);
}

#[test]
fn the_tables_account_for_the_whole_run() {
    let shown = text::of(&Summary::of(&run(), Duration::from_secs(11)));
    let wanted = "
Critical path, 11.00s
     START      TOOK  STEP
     0.00s     1.00s  lock
     1.00s     2.00s  a: files
     3.00s     3.00s  (between steps)
     6.00s     3.00s  a: etcd
     9.00s     2.00s  (outside steps)

Slowest steps
   LONGEST  ON  RUNS  NAME
     4.00s  b   2     files
     3.00s  a   1     etcd
     3.00s  b   1     etcd > inner
     2.00s  a   1     network
     1.00s  -   1     lock

Slowest tasks
   LONGEST  ON  RUNS  NAME
     2.00s  a   1     etcd > start

Round trips
  HOST  TOTAL  IN A ROW  LOGIN  SHELL  SCRIPT  TUNNEL
  a     4      3         1      0      2       1
";
    assert_eq!(shown, wanted);
}

#[test]
fn a_trace_keeps_overlapping_steps_apart_and_a_task_with_its_step() {
    let mut written = Vec::new();
    trace::write(&run(), &mut written).unwrap();
    let trace: Value = serde_json::from_slice(&written).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let named = |name: &str| events.iter().find(|event| event["name"] == name).unwrap();
    assert_ne!(named("files")["tid"], named("network")["tid"]);
    assert_eq!(named("files")["pid"], named("network")["pid"]);
    assert_eq!(named("start")["tid"], named("etcd")["tid"]);
    let etcd = named("etcd");
    assert_eq!(
        json!([etcd["ts"], etcd["dur"], etcd["args"]["critical"]]),
        json!([6_000_000, 3_000_000, true])
    );
}
