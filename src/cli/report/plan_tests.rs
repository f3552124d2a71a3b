use serde_json::{Value, json};

use super::effects::{self, Effects, Kind};
use super::tests::{closing, planned, report, summary, task};
use crate::base::event::{Change, Event, Mode, Outcome, Overview};

fn names(prefix: &str, count: usize) -> Vec<String> {
    (1..=count).map(|n| format!("{prefix}{n}")).collect()
}

fn cluster(control_planes: usize, workers: usize) -> Overview {
    Overview {
        name: "demo".into(),
        version: Some("1.34.3".into()),
        control_planes: names("cp", control_planes),
        etcd: names("cp", control_planes),
        workers: names("w", workers),
        plugin: Some("bridge".into()),
        pods: vec!["10.233.64.0/18".into()],
        services: vec!["10.233.0.0/18".into()],
        ..Overview::default()
    }
}

fn does(step: &str, summary: &str) -> Event {
    task(step, summary, Outcome::of([Change::new(summary)]))
}

fn about(cluster: Overview) -> Event {
    Event::Overview(Box::new(cluster))
}

#[test]
fn the_verb_of_a_change_tells_its_effect() {
    use Kind::{Delete, Drain, Evict, Lose, Reboot, Restart, Stop, Update};
    let check = |task: &str, summary: &str, expected: &[(Kind, &str)]| {
        let found = effects::of(task, &Change::new(summary));
        let found = Vec::from_iter(found.iter().map(|(kind, what)| (*kind, what.as_str())));
        assert_eq!(found, expected, "{summary}");
    };
    let server = [(Restart, "API server")];
    check("Restart the API server", "run retire-static-pod", &server);
    check("x", "restart the API server again, to write", &server);
    check("x", "move the API server to 1.34.3", &server);
    check("Restart it", "write /etc/a", &[]);
    check("x", "move calico from 3.30.1 to 3.31.0", &[]);
    check("x", "move the old data to /var/old", &[]);
    check("x", "cordon the node", &[]);
    check("x", "", &[]);
    check("drain the node", "cordon the node", &[(Drain, "")]);
    check("x", "reboot the host", &[(Reboot, "")]);
    check("x", "remove a from etcd, then", &[(Delete, "a from etcd")]);
    check("x", "remove the data in /a", &[(Lose, "the data in /a")]);
    check("x", "update DaemonSet a/b", &[(Update, "DaemonSet a/b")]);
    check("x", "update Service a/b", &[]);
    let stopped = [(Stop, "kubelet"), (Stop, "etcd"), (Stop, "scheduler")];
    check(
        "x",
        "stop the kubelet, the etcd and the scheduler",
        &stopped,
    );
    let evicted = [(Drain, ""), (Evict, "a/b"), (Lose, "a/b (emptyDir)")];
    check("x", "evict a/b (emptyDir)", &evicted);
    let past = (Delete, "a/b past its PodDisruptionBudget");
    check(
        "x",
        "ignore the PodDisruptionBudget and delete a/b (emptyDir)",
        &[&evicted[..], &[past]].concat(),
    );
}

#[test]
fn an_outage_is_what_no_other_host_can_cover() {
    let growing = Overview {
        new_hosts: vec!["cp2".into()],
        ..cluster(2, 2)
    };
    let promoting = Overview {
        new_control_planes: vec!["cp2".into()],
        new_etcd: vec!["cp2".into()],
        ..cluster(2, 2)
    };
    let moving = "restart containerd and every pod, and move its data from /a to /b";
    let (restart, stop) = ("restart the API server", "stop the API server");
    for (cluster, steps, change, expected) in [
        (cluster(1, 2), "cp1/x", restart, "the only API server"),
        (growing.clone(), "cp1/x", restart, "the only API server"),
        (growing, "cp2/x", restart, ""),
        (promoting.clone(), "cp1/x", restart, "the only API server"),
        (promoting, "cp2/x", "restart etcd", ""),
        (cluster(1, 2), "cp1/x", moving, "the only API server"),
        (cluster(3, 2), "cp1/x", moving, ""),
        (cluster(3, 2), "w1/x", "reboot the host", "the pods of w1"),
        (cluster(3, 2), "cp1/x cp2/x cp3/x", restart, ""),
        (cluster(3, 2), "cp1/x", stop, ""),
        (cluster(3, 2), "cp1/x cp2/x cp3/x", stop, "every API server"),
        (cluster(3, 2), "/x", stop, "every API server"),
        (cluster(1, 2), "cp1/x", "restart kubelet", ""),
        (cluster(1, 2), "cp1/x", "restart etcd", "the only etcd"),
        (cluster(2, 2), "cp2/x", "reboot the host", "the two etcd"),
        (cluster(3, 2), "cp2/x", "reboot the host", ""),
        (cluster(3, 1), "w1/x", "evict a/b", "no other worker"),
        (cluster(3, 2), "w1/x", "evict a/b", ""),
    ] {
        let mut events = vec![about(cluster)];
        events.extend(steps.split(' ').map(|step| does(step, change)));
        let report = report(Mode::Plan, &events);
        let found = Effects::gather(report.tally()).unwrap().outages().concat();
        assert!(
            found.contains(expected) && found.is_empty() == expected.is_empty(),
            "{steps}: {change}: {found}"
        );
    }
}

#[test]
fn a_plan_opens_with_its_summary_and_counts_new_files() {
    let new = |path: &str| Change::of_file(format!("write {path}"), true);
    let events = [
        planned(&["w1/kubelet", "cp1/control-plane"]),
        about(cluster(1, 1)),
        does("cp1/control-plane", "restart the API server"),
        task("w1/kubelet", "Units", Outcome::of([new("/a"), new("/b")])),
        does("w1/kubelet", "restart kubelet"),
    ];
    let mut report = report(Mode::Plan, &events);
    let expected = "\
Plan for the cluster demo: Kubernetes 1.34.3
  Control planes  cp1
  etcd            cp1
  Workers         w1
  Network         CNI plugin bridge; pods 10.233.64.0/18; Services 10.233.0.0/18
  Restarts        kubelet on w1; API server on cp1
  Drains          none
  Deletes         none
  Outage          the API is down while the only API server restarts

kubelet: w1
  ~ 2 new files
  ~ restart kubelet

control-plane: cp1
  ~ restart the API server

-v lists the new files, and -D shows them.
";
    let shown = closing(&report);
    assert!(shown.starts_with(expected), "{shown}");
    report.settings.verbosity = 1;
    assert!(closing(&report).contains("    * write /b\n"));
    let line: Value = serde_json::from_str(&summary(&report)).unwrap();
    assert_eq!(line["plan"]["cluster"]["workers"], json!(["w1"]));
    assert_eq!(
        line["plan"]["restarts"][1],
        json!({"what": "API server", "hosts": ["cp1"]})
    );
}

#[test]
fn a_node_is_back_before_the_next_is_drained() {
    let mut events = vec![planned(&["w2/node", "w1/node"])];
    for (step, pod) in [("w1/node", "evict a/1"), ("w2/node", "evict a/2")] {
        events.extend([does(step, pod), does(step, "uncordon")]);
    }
    let shown = closing(&report(Mode::Plan, &events));
    let expected = "node: w2\n  ~ evict a/2\n  ~ uncordon\nnode: w1\n  ~ evict a/1\n  ~ uncordon\n";
    assert!(shown.starts_with(expected), "{shown}");
}

#[test]
fn the_summary_of_a_hundred_hosts_is_on_the_screen_with_the_question() {
    let long = "a-long-name.".repeat(9);
    let mut events = vec![about(Overview {
        name: long.clone(),
        new_hosts: names(&long, 20),
        leaving: names(&long, 20),
        ..cluster(2, 100)
    })];
    for host in names("w", 100).into_iter().chain(names("cp", 2)) {
        let step = format!("{host}/node");
        for verb in ["restart", "stop", "evict", "delete", "lose", "reboot"] {
            events.push(does(&step, &format!("{verb} {host}-{long}")));
            events.push(does(&step, &format!("{verb} {host} {}", "x ".repeat(99))));
        }
    }
    let mut report = report(Mode::Plan, &events);
    report.expect_question();
    let shown = closing(&report);
    assert!(shown.starts_with("Plan for the"));
    let screen = &shown[shown.rfind("\nPlan for the").unwrap() + 1..];
    assert!(screen.lines().count() <= 22, "{screen}");
    assert!(screen.lines().all(|line| line.len() <= 80), "{screen}");
    assert!(screen.contains("either of the two etcd"), "{screen}");
}
