//! Roles through a real sshd, as the login user and inside a temporary folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

use futures::FutureExt;
use provision::ansible::role::{Run, facts};
use provision::ansible::template::Scope;
use provision::base::event::{Events, Failure, Mode};
use provision::base::graph::Step;
use provision::ssh::Host;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::role_bench::{Bench, Report};
use crate::sshd::Sshd;

/// A host on which roles know only the folder `d`.
pub(crate) struct Site {
    pub host: Host,
    folder: TempDir,
    _sshd: Sshd,
}

impl Site {
    pub(crate) fn new() -> Self {
        let sshd = Sshd::start();
        let folder = tempfile::Builder::new()
            .prefix("it's $(a) role")
            .tempdir()
            .unwrap();
        Self {
            host: sshd.host(),
            folder,
            _sshd: sshd,
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn mode(&self, name: &str) -> u32 {
        self.path(name).metadata().unwrap().permissions().mode() & 0o7777
    }

    pub(crate) fn list(&self, name: &str) -> Vec<String> {
        let entries = self.path(name).read_dir().unwrap();
        let mut names: Vec<_> = entries
            .map(|e| e.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    pub(crate) async fn run_with(
        &self,
        bench: &Bench,
        mode: Mode,
        mut vars: Value,
        keep: bool,
    ) -> Report {
        vars["d"] = json!(self.folder.path());
        let adjust = |run: &mut Run| {
            run.state_folder = Some(self.path("state").display().to_string());
            run.keep_previous = keep;
        };
        bench.run(&self.host, mode, vars, adjust).await
    }

    pub(crate) async fn apply(&self, bench: &Bench, vars: Value) -> Report {
        self.run_with(bench, Mode::Apply, vars, false).await
    }

    pub(crate) async fn plan(&self, bench: &Bench, vars: Value) -> Report {
        self.run_with(bench, Mode::Plan, vars, false).await
    }

    pub(crate) fn bare_run<'a>(&'a self, step: &'a Step) -> Run<'a> {
        let vars = json!({"d": self.folder.path(), "text": "one"});
        let scope = Scope::empty().with_vars(vars.as_object().unwrap().clone());
        Run {
            state_folder: Some(self.path("state").display().to_string()),
            ..Run::new(&self.host, step, scope, Mode::Apply)
        }
    }
}

pub(crate) fn step() -> Step {
    Step::detached(None, "role", Events::channel().0)
}

const HANDLERS: &str = r#"
- {name: first, shell: "test ! -e broken && echo first >>log", args: {chdir: "{{ d }}"}, listen: both}
- {name: second, shell: "echo second >>log", args: {chdir: "{{ d }}"}, listen: both}
"#;

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_plan_foretells_the_run_and_a_second_run_is_one_round_trip() {
    let tasks = r#"
- file: {path: "{{ d }}/etc/app", state: directory, mode: 0750}
- file: {path: "{{ d }}/etc", state: directory}
- set_fact: {app: "{{ d }}/etc/app"}
- copy: {dest: "{{ app }}/{{ item.name }}", content: "{{ item.name }}", mode: "{{ item.mode }}"}
  loop: [{name: a, mode: 0644}, {name: "-b\nc\\", mode: 600}]
  notify: second
- template: src=app.j2 dest="{{ app }}/conf"
  notify: [second, first]
- copy: {src: data, dest: "{{ app }}/"}
- import_tasks: more.yml
"#;
    let more = r#"
- file: {path: "{{ app }}/link", src: conf, state: link}
- lineinfile: {path: "{{ app }}/lines", line: "{{ item }}", create: true}
  with_items: [[one], two]
- {stat: {path: "{{ app }}/a"}, register: found}
- {command: "touch made", args: {chdir: "{{ app }}", creates: made}, when: found.stat.exists}
"#;
    let bench = Bench::of(&[
        ("r/tasks/main.yml", tasks),
        ("r/tasks/more.yml", more),
        ("r/handlers/main.yml", HANDLERS),
        ("r/defaults/main.yml", "port: 80"),
        ("r/templates/app.j2", "port={{ port }}\n"),
        ("r/files/data", "\0binary"),
    ]);
    let site = Site::new();
    let plan = site.plan(&bench, json!({})).await;
    assert_eq!((site.list("").len(), plan.round_trips), (0, 1));
    let first = site.apply(&bench, json!({})).await;
    assert_eq!(plan.changes(), first.changes());
    assert_eq!(plan.end, first.end);
    assert_eq!(site.read("log"), "first\nsecond\n");
    assert_eq!(
        site.list("etc/app"),
        ["-b\nc\\", "a", "conf", "data", "lines", "link", "made"]
    );
    let modes = ["etc", "etc/app/a", "etc/app/-b\nc\\", "etc/app/conf"].map(|path| site.mode(path));
    assert_eq!(modes, [0o750, 0o644, 0o600, 0o644]);
    let texts = ["link", "lines", "data"].map(|name| site.read(&format!("etc/app/{name}")));
    assert_eq!(texts, ["port=80\n", "one\ntwo\n", "\0binary"]);

    let second = site.apply(&bench, json!({})).await;
    assert_eq!((second.changes(), second.round_trips), (vec![], 1));

    fs::set_permissions(site.path("etc/app/conf"), PermissionsExt::from_mode(0o640)).unwrap();
    fs::write(
        site.path("etc/app/.a.provision-new"),
        "left by a killed run",
    )
    .unwrap();
    let third = site.apply(&bench, json!({"port": 81})).await.changes();
    assert!(third[0].ends_with("-port=80\n+port=81\n"), "{third:?}");
    assert_eq!(
        (site.mode("etc/app/conf"), site.list("etc/app").len()),
        (0o640, 7)
    );
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn an_owed_handler_runs_until_it_has_succeeded() {
    let tasks = r#"
- meta: flush_handlers
- {name: write, copy: {dest: "{{ d }}/f", content: x}, notify: both}
- {name: crash, fail: {}, when: crash}
"#;
    let (site, bench) = (Site::new(), Bench::new(tasks, HANDLERS));
    let failure = site
        .apply(&bench, json!({"crash": true}))
        .await
        .end
        .unwrap_err();
    assert_eq!(
        (
            failure.task.as_deref(),
            failure.source.as_ref().unwrap().line
        ),
        (Some("crash"), 4)
    );

    let calm = || json!({"crash": false});
    let expected = "write:ok crash:skipped first:changed second:changed";
    assert_eq!(site.plan(&bench, calm()).await.tasks(), expected);
    fs::write(site.path("broken"), "").unwrap();
    assert!(site.apply(&bench, calm()).await.end.is_err());
    fs::remove_file(site.path("broken")).unwrap();
    assert_eq!(site.apply(&bench, calm()).await.tasks(), expected);
    assert_eq!(
        site.apply(&bench, calm()).await.tasks(),
        "write:ok crash:skipped"
    );
    assert_eq!(site.read("log"), "first\nsecond\n");

    fs::write(site.path("state/owed/r/v2-0"), "").unwrap();
    let failure = site.apply(&bench, calm()).await.end.unwrap_err();
    assert!(failure.message.contains("format"), "{failure}");
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn kept_files_are_put_back_as_they_first_were() {
    let tasks = r#"
- {copy: {dest: "{{ d }}/{{ item }}", content: "{{ text }}", mode: "0666"}, loop: [old, new], notify: second}
- file: {path: "{{ d }}/link", src: new, state: link}
- file: {path: "{{ d }}/gone", state: absent}
"#;
    let (site, bench, step) = (Site::new(), Bench::new(tasks, HANDLERS), step());
    fs::write(site.path("old"), "original").unwrap();
    fs::write(site.path("gone"), "missed").unwrap();
    fs::set_permissions(site.path("old"), PermissionsExt::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink("old", site.path("link")).unwrap();
    for text in ["one", "two", "two"] {
        let report = site
            .run_with(&bench, Mode::Apply, json!({"text": text}), true)
            .await;
        assert!(report.end.unwrap().kept_previous);
    }
    let kept = site.list("state/previous/r/files").into_iter();
    let kept = kept.map(|entry| format!("state/previous/r/files/{entry}/content"));
    let modes: Vec<_> = kept
        .filter(|file| site.path(file).exists())
        .map(|f| site.mode(&f))
        .collect();
    assert_eq!(modes, [0o600, 0o600]);

    let run = site.bare_run(&step);
    assert_eq!(bench.role.restore(&run).await, Ok(true));
    assert_eq!(site.list(""), ["gone", "link", "log", "old", "state"]);
    assert_eq!(
        (site.read("link").as_str(), site.mode("old")),
        ("original", 0o640)
    );
    assert_eq!(site.read("log"), "second\n".repeat(3));
    assert_eq!(bench.role.restore(&run).await, Ok(false));

    site.run_with(&bench, Mode::Apply, json!({"text": "one"}), true)
        .await
        .end
        .unwrap();
    bench.role.forget_previous(&run).await.unwrap();
    assert_eq!(bench.role.restore(&run).await, Ok(false));
    assert_eq!(site.list("state/previous"), [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn the_gate_is_passed_once_before_the_first_disruption() {
    let tasks = r#"
- copy: {dest: "{{ d }}/quiet", content: x}
- {copy: {dest: "{{ d }}/{{ item }}", content: x}, loop: [a, b], notify: first, ignore_errors: true}
"#;
    let (site, bench, step) = (Site::new(), Bench::new(tasks, HANDLERS), step());
    let seen = Mutex::new(Vec::new());
    for (answer, calls) in [(Err(Failure::stopped("no")), 1), (Ok(()), 2), (Ok(()), 2)] {
        let gate = || {
            seen.lock().unwrap().push(site.list(""));
            std::future::ready(answer.clone()).boxed()
        };
        let run = Run {
            before_disruption: Some(&gate),
            ..site.bare_run(&step)
        };
        assert_eq!(bench.role.run(&run).boxed().await.is_ok(), answer.is_ok());
        assert_eq!(*seen.lock().unwrap(), vec![["quiet"]; calls]);
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_rejected_file_leaves_nothing_behind() {
    let tasks = r#"- {copy: {dest: "{{ d }}/f", content: "{{ text }}", validate: "grep good %s"}, notify: first}"#;
    let (site, bench) = (Site::new(), Bench::new(tasks, HANDLERS));
    site.apply(&bench, json!({"text": "good"}))
        .await
        .end
        .unwrap();
    let failure = site
        .apply(&bench, json!({"text": "bad"}))
        .await
        .end
        .unwrap_err();
    assert!(failure.output.contains("failed validation"), "{failure:?}");
    assert_eq!(site.list(""), ["f", "log", "state"]);
    assert_eq!(
        site.apply(&bench, json!({"text": "good"})).await.tasks(),
        "copy:ok"
    );

    let large = "good\n".repeat(300_000);
    site.apply(&bench, json!({"text": large}))
        .await
        .end
        .unwrap();
    assert!(site.read("f") == large);
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn facts_take_one_round_trip() {
    let site = Site::new();
    let facts = facts::gather(&site.host).await.unwrap();
    assert_eq!(facts["ansible_architecture"], std::env::consts::ARCH);
    assert!(facts["ansible_facts"]["memtotal_mb"].as_u64() > Some(0));
    assert_eq!(site.host.round_trips(), 1);
}
