//! A role written into a temporary folder, and what a run of it reports. The lab's tests use it too.

use std::fs;

use provision::ansible::role::{Library, Role, RoleResult, Run};
use provision::ansible::template::Scope;
use provision::base::event::{Event, Events, Failure, Mode, Outcome};
use provision::base::graph::Step;
use provision::ssh::Host;
use tempfile::TempDir;

/// Writes `files` as `(path under the roles' folder, text)`.
pub fn library(files: &[(&str, &str)]) -> (TempDir, Library) {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let library = Library::folders(vec![folder.path().to_owned()]);
    (folder, library)
}

pub struct Bench {
    pub role: Role,
    _folder: TempDir,
}

pub struct Report {
    pub end: Result<RoleResult, Failure>,
    pub events: Vec<Event>,
    pub round_trips: u64,
}

impl Bench {
    pub fn new(tasks: &str, handlers: &str) -> Self {
        Self::of(&[
            ("r/tasks/main.yml", tasks),
            ("r/handlers/main.yml", handlers),
        ])
    }

    /// The role `r` among `files`.
    pub fn of(files: &[(&str, &str)]) -> Self {
        let (folder, library) = library(files);
        let role = library
            .load("r")
            .unwrap_or_else(|problems| panic!("{problems}"));
        Self {
            role,
            _folder: folder,
        }
    }

    pub async fn run(
        &self,
        host: &Host,
        mode: Mode,
        vars: serde_json::Value,
        adjust: impl FnOnce(&mut Run),
    ) -> Report {
        let (events, mut received) = Events::channel();
        let step = Step::detached(Some("host"), "role", events);
        let scope = Scope::empty().with_vars(vars.as_object().unwrap().clone());
        let mut run = Run::new(host, &step, scope, mode);
        adjust(&mut run);
        let before = host.round_trips();
        let end = self.role.run(&run).await;
        Report {
            end,
            events: std::iter::from_fn(|| received.try_recv().ok()).collect(),
            round_trips: host.round_trips() - before,
        }
    }
}

impl Report {
    fn outcomes(&self) -> impl Iterator<Item = (&str, &Outcome)> {
        self.events.iter().filter_map(|event| match event {
            Event::Task { task, outcome, .. } => Some((task.as_str(), outcome)),
            _ => None,
        })
    }

    /// Each task as `name:outcome`, for a run that must have succeeded.
    #[track_caller]
    pub fn tasks(&self) -> String {
        self.end.as_ref().unwrap();
        let word = |outcome: &Outcome| match outcome {
            Outcome::Ok => "ok",
            Outcome::Skipped => "skipped",
            Outcome::Changed(_) => "changed",
            Outcome::Unknown(_) => "unknown",
        };
        let each: Vec<_> = self
            .outcomes()
            .map(|(task, o)| format!("{task}:{}", word(o)))
            .collect();
        each.join(" ")
    }

    /// Each change with its diff, for a run that must have succeeded.
    #[track_caller]
    pub fn changes(&self) -> Vec<String> {
        self.end.as_ref().unwrap();
        let changes = self.outcomes().flat_map(|(_, outcome)| match outcome {
            Outcome::Changed(changes) => changes.clone(),
            _ => Vec::new(),
        });
        changes
            .map(|c| c.summary + &c.diff.map_or(String::new(), |d| format!("\n{d}")))
            .collect()
    }
}
