use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::*;
use crate::base::event::{Change, Outcome, StepEnd, StepName};
use crate::base::problem::Location;
use crate::base::secret::Secret;

fn step(name: &str) -> StepName {
    let (host, name) = name.split_once('/').unwrap();
    StepName {
        host: (!host.is_empty()).then(|| host.into()),
        name: name.into(),
    }
}

pub(super) fn planned(names: &[&str]) -> Event {
    Event::Planned(names.iter().map(|name| step(name)).collect())
}

pub(super) fn task(name: &str, task: &str, outcome: Outcome) -> Event {
    Event::Task {
        step: step(name),
        task: task.into(),
        outcome,
    }
}

fn changed(summary: &str, diff: Option<&str>) -> Outcome {
    Outcome::Changed(vec![Change {
        diff: diff.map(Into::into),
        ..Change::new(summary)
    }])
}

fn ended(name: &str, end: StepEnd) -> Event {
    Event::Ended {
        step: step(name),
        end,
        took: Duration::from_millis(1500),
    }
}

fn progress(name: &str, text: &str) -> Event {
    Event::Progress {
        step: step(name),
        text: text.into(),
    }
}

pub(super) fn report(mode: Mode, events: &[Event]) -> Report {
    let mut report = Report::new(Settings {
        format: Format::Text,
        mode,
        verbosity: 0,
        diff: false,
        results: Stream::Out,
        log_file: Some("run.log".into()),
    });
    report.followed = true;
    for event in events {
        report.tally.note(event, report.began);
    }
    report.tally.close();
    report
}

/// The closing text, less the time.
pub(super) fn closing(report: &Report) -> String {
    let mut page = Page::new(false, 80);
    report.closing(&mut page, Some("advice"));
    page.text().rsplit_once("  (").unwrap().0.to_owned()
}

pub(super) fn summary(report: &Report) -> String {
    json::line(json::summary(&report.tally, report.settings.mode))
}

#[test]
fn a_failure_is_shown_once_for_all_its_hosts_with_what_it_blocked() {
    let failure = Failure::new("apt-get exited with status 100")
        .in_task("Install packages")
        .at(&Location::new("roles/host/tasks/main.yml", 12))
        .with_output("Reading\r\nE: no space\n")
        .with_help("free some space");
    let report = report(
        Mode::Apply,
        &[
            planned(&["a/host", "b/host", "c/host", "c/join"]),
            task("c/host", "swap", Outcome::Ok),
            task("/init", "init", changed("run kubeadm", None)),
            ended("b/host", StepEnd::Failed(failure.clone())),
            ended("a/host", StepEnd::Failed(failure)),
            ended("c/host", StepEnd::Done),
            ended("c/join", StepEnd::Blocked { by: step("a/host") }),
        ],
    );
    let expected = "\
FAILED a, b: host
  apt-get exited with status 100
  task: Install packages
  at:   roles/host/tasks/main.yml:12
  | Reading
  | E: no space
  help: free some space

Blocked by host on a: join (1 step on c)

host       ok  changed   failed
a           0        0        1
b           0        0        1
c           1        0        0  not finished

Log: run.log

ok: 1  changed: 1  failed: 2";
    assert_eq!(closing(&report), expected);
    let expected = concat!(
        r#"{"event":"summary","ok":1,"changed":1,"failed":2,"hosts":{"#,
        r#""a":{"ok":0,"changed":0,"failed":1},"b":{"ok":0,"changed":0,"failed":1},"#,
        r#""c":{"ok":1,"changed":0,"failed":0}}}"#,
        "\n"
    );
    assert_eq!(summary(&report), expected);
}

#[test]
fn a_step_with_faults_is_counted_through_them() {
    let fault = |name, message| Event::Fault {
        step: step(name),
        failure: Failure::new(message),
    };
    let report = report(
        Mode::Apply,
        &[
            Event::Started(step("/preflight")),
            fault("b/preflight", "port 6443 is taken"),
            fault("a/preflight", "too little memory"),
            ended("/preflight", StepEnd::Failed(Failure::new("2 problems"))),
        ],
    );
    assert_eq!(report.tally.total.failed, 2);
    assert_eq!(report.tally.hosts["a"].counts.failed, 1);
    let expected = "FAILED cluster: preflight\n  2 problems\n\n  a\n    too little memory\n\n  b\n";
    assert!(
        closing(&report).starts_with(expected),
        "{}",
        closing(&report)
    );
}

#[test]
fn an_interrupted_run_says_where_each_host_stopped() {
    let report = report(
        Mode::Apply,
        &[
            planned(&["a/etcd", "b/etcd", "c/etcd", "a/join", "b/join"]),
            Event::Started(step("c/etcd")),
            Event::Stopping,
            ended("a/etcd", StepEnd::Done),
            ended("b/join", StepEnd::Stopped),
            ended("b/etcd", StepEnd::Stopped),
            ended("a/join", StepEnd::Stopped),
        ],
    );
    let expected = "\
Interrupted, with 4 steps left.
  cut off in etcd: c
  stopped at etcd: b
  stopped at join: a
Run the same command again to resume.
";
    assert!(
        closing(&report).starts_with(expected),
        "{}",
        closing(&report)
    );
}

#[test]
fn a_plan_shows_identical_changes_once_whatever_the_order_of_events() {
    let config = || changed("write /etc/k", Some("-old\n+new\n"));
    let mut events = vec![
        task("b/kubelet", "Configure", config()),
        task("/dns", "Deploy", Outcome::Unknown("no API yet".into())),
        task("a/host", "Stop swap", changed("stop swap", None)),
        task("a/kubelet", "Configure", config()),
        task("c/kubelet", "Configure", Outcome::Ok),
    ];
    let expected = "\
host: a
  ~ stop swap

kubelet: a, b (2 hosts)
  ~ Configure: write /etc/k
      -old
      +new

dns: cluster
  ? Deploy: unknown until apply (no API yet)

host ";
    for _ in 0..2 {
        events.reverse();
        let start = [planned(&["a/host", "a/kubelet", "b/kubelet", "/dns"])];
        let report = report(Mode::Plan, &[&start[..], &events].concat());
        assert!(
            closing(&report).starts_with(expected),
            "{}",
            closing(&report)
        );
        assert!(summary(&report).contains(r#""changed":3,"failed":0,"unknown":1,"#));
    }
    assert!(closing(&report(Mode::Plan, &[])).starts_with("Nothing to change."));
}

#[test]
fn no_display_shows_a_secret_or_a_control_character() {
    let _secret = Secret::new("pa\"ss\\w0rd\u{7}");
    let key = format!("-----BEGIN PRIVATE KEY-----\n{}", "w0rd\n".repeat(50));
    let text = format!("pa\"ss\\w0rd\u{7} \u{1b}[2J\u{9b}\r\u{202e} {key}");
    let failure = Failure::new(&text).in_task(&text).with_output(&text);
    let events = [
        Event::Started(step("a/x")),
        progress("a/x", &text),
        task("a/x", &text, changed(&text, Some(&text))),
        ended("a/y", StepEnd::Failed(failure.with_help(&text))),
    ];
    let report = report(Mode::Plan, &events);
    let mut page = Page::new(false, 30);
    report.closing(&mut page, None);
    live::hosts(&mut page, &report.tally, 12, report.began);
    let mut settings = report.settings.clone();
    (settings.mode, settings.diff) = (Mode::Apply, true);
    let mut shown = String::new();
    for event in &events {
        Lines::new(&settings, false).event(&mut page, event, report.began);
        let line = json::line(json::event(event, true));
        assert!(serde_json::from_str::<Value>(&line).unwrap()["event"].is_string());
        shown += &line;
    }
    shown += page.text();
    assert!(
        !shown.contains("w0rd") && !shown.contains("pa\""),
        "{shown}"
    );
    assert!(!shown.chars().any(|c| c != '\n' && page::is_unsafe(c)));
}

#[test]
fn plain_lines_show_changes_and_long_waits_but_not_every_poll() {
    let mut report = report(Mode::Apply, &[]);
    let mut lines = Lines::new(&report.settings, false);
    let mut page = Page::new(false, 80);
    let mut at = |second, event: Event| {
        let now = report.began + Duration::from_secs(second);
        report.tally.note(&event, now);
        lines.event(&mut page, &event, now);
        lines.waits(&mut page, &report.tally, now);
    };
    at(0, Event::Started(step("a/etcd")));
    at(0, task("a/etcd", "quiet", Outcome::Ok));
    at(0, task("a/etcd", "Unit", changed("start etcd", Some("+x"))));
    (0..40).for_each(|second| at(second, progress("a/etcd", "waiting for quorum")));
    at(40, ended("a/etcd", StepEnd::Done));
    let expected = "\
[a] etcd: changed: start etcd
[a] etcd: waiting for quorum (5.0s)
[a] etcd: waiting for quorum (35.0s)
[a] etcd: done in 1.5s
";
    assert_eq!(page.text(), expected);
}

#[test]
fn live_rows_fit_any_screen() {
    for (hosts, width, room) in [(3, 80, 12), (500, 80, 12), (10, 20, 12), (40, 1, 2)] {
        let names: Vec<String> = (0..hosts)
            .map(|n| format!("節点-{n}.a-long-domain.example.org/kubelet"))
            .collect();
        let mut events = vec![Event::Planned(names.iter().map(|n| step(n)).collect())];
        for name in names.iter().map(String::as_str).chain(["/dns"]) {
            events.extend([
                Event::Started(step(name)),
                progress(name, &"x\n".repeat(90)),
            ]);
        }
        let report = report(Mode::Apply, &events);
        let mut page = Page::new(true, width);
        live::hosts(&mut page, &report.tally, room, report.began);
        live::total(&mut page, &report.tally, Mode::Apply, Duration::ZERO);
        assert_eq!(page.text().lines().count(), room.min(hosts + 1) + 1);
        for row in page.text().lines() {
            assert!(console::measure_text_width(row) < width, "{row}");
        }
    }
}

#[test]
fn default_logs_are_private_and_only_ours_are_pruned() {
    let folder = tempfile::tempdir().unwrap();
    let old = |n| {
        folder
            .path()
            .join(format!("run-20200101T0000{n:02}Z-1.log"))
    };
    (0..60).for_each(|n| std::fs::write(old(n), "").unwrap());
    std::fs::write(folder.path().join("run-0-notes.log"), "").unwrap();
    let log = log::LogFile::in_folder(folder.path()).unwrap();
    let mode = log.path.metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_eq!(folder.path().read_dir().unwrap().count(), 51);
    assert!(old(11).exists() && !old(10).exists());
}
