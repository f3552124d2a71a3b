//! `play`: Ansible's playbooks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::flags::{HostFlags, Login, TagFlags};
use super::report::Settings;
use super::session::Session;
use super::{Error, Exit, prompt, run};
use crate::ansible::cfg::Config;
use crate::ansible::role::playbook::{PlayDefaults, Playbook, PlaybookExecutor};
use crate::ansible::role::{Controller, PlayContext};
use crate::ansible::template::text_of;
use crate::base::event::{Event, Events};
use crate::base::graph::RunEnd;
use crate::base::problem::{Problem, Problems};
use crate::base::timeline::Lap;
use crate::cluster::api::{items, text};
use crate::config::{InventoryHosts, Overrides};
use crate::ssh::Prompt;
use crate::steps::play;

#[derive(Debug, Args)]
#[command(after_help = "\
The flags are those of ansible-playbook. The hosts need no Python.

Examples:
  provision play -i hosts.ini site.yml            Run a playbook
  provision play -i hosts.ini site.yml -CD        See what it would change
  provision play -i hosts.ini site.yml -t ntp     Run the tasks with one tag")]
pub(crate) struct Play {
    /// The playbooks, run in order
    #[arg(required = true, value_name = "PLAYBOOK", value_hint = ValueHint::FilePath)]
    playbooks: Vec<PathBuf>,
    #[command(flatten)]
    flags: PlayFlags,
    #[command(flatten)]
    tags: TagFlags,
    /// Run handlers even on a host that has failed
    #[arg(long)]
    force_handlers: bool,
    /// List each play's hosts, and run nothing
    #[arg(long)]
    list_hosts: bool,
    /// List each play's tasks, and run nothing
    #[arg(long)]
    list_tasks: bool,
    /// List each play's tags, and run nothing
    #[arg(long)]
    list_tags: bool,
    /// Check the files, with no network
    #[arg(long)]
    syntax_check: bool,
    /// There is no cache to flush.
    #[arg(long = "flush-cache", hide = true)]
    _flush_cache: bool,
}

/// The flags that `ansible-playbook` and `ansible` share.
#[derive(Debug, Args)]
#[group(skip)]
pub(super) struct PlayFlags {
    #[command(flatten)]
    hosts: HostFlags,
    /// Run only on the hosts that match
    #[arg(short, long, value_name = "PATTERN")]
    pub limit: Option<String>,
    /// Only show what would change
    #[arg(short = 'C', long)]
    check: bool,
    /// Show the diff of each file that is changed
    #[arg(short = 'D', long)]
    pub diff: bool,
    /// How many hosts to work on at once [default: 100]
    #[arg(short, long, value_name = "N", value_parser = super::flags::forks)]
    forks: Option<usize>,
    #[command(flatten)]
    login: Login,
    /// Whom `become` makes a task run as
    #[arg(long, value_name = "USER", help_heading = "Connection")]
    become_user: Option<String>,
    #[arg(long, value_parser = ["sudo"], hide = true)]
    become_method: Option<String>,
    /// ssh, or local for this machine
    #[arg(short, long, value_parser = ["ssh", "local", "smart"], hide_possible_values = true)]
    #[arg(value_name = "KIND", help_heading = "Connection")]
    connection: Option<String>,
    /// Ansible's name for -T.
    #[arg(long, value_parser = super::flags::timeout, hide = true)]
    timeout: Option<std::time::Duration>,
}

impl PlayFlags {
    /// `beside` is one more folder to look for `ansible.cfg` in.
    pub(super) fn overrides(
        &self,
        session: &mut Session,
        logs_in: bool,
        beside: Option<&Path>,
    ) -> Result<Overrides, Error> {
        session.plan_if(self.check);
        let login = logs_in.then_some(&self.login);
        let mut overrides = session.overrides(&self.hosts, login, beside)?;
        overrides.connect_timeout = overrides.connect_timeout.or(self.timeout);
        Ok(overrides)
    }

    pub(super) fn controller(
        &self,
        hosts: &InventoryHosts,
        folder: &Path,
        session: &Session,
    ) -> Controller {
        let (config, mut controller) = (&hosts.config, play::controller(hosts, folder));
        let is_forced = config.is_on("defaults.force_handlers", "ANSIBLE_FORCE_HANDLERS");
        let forks = session.forks(self.forks);
        controller.play_context = Some(PlayContext {
            forks: Semaphore::new(forks.min(Semaphore::MAX_PERMITS)),
            stop: session.interrupts.first.clone(),
            force_handlers: is_forced == Ok(true),
            shows_output: session.global.verbose > 0,
        });
        let sources = hosts.sources.iter().map(|path| path.to_string_lossy());
        let config_file = config.file.as_ref().map(|file| file.to_string_lossy());
        let variables = [
            ("ansible_diff_mode", json!(self.diff)),
            ("ansible_verbosity", json!(session.global.verbose)),
            ("ansible_forks", json!(forks)),
            ("ansible_inventory_sources", sources.collect()),
            ("ansible_config_file", json!(config_file)),
        ];
        let limit = self.limit.iter().map(|l| ("ansible_limit", json!(l)));
        let variables = variables.into_iter().chain(limit);
        controller.variables = variables.map(|(k, v)| (k.to_owned(), v)).collect();
        controller
    }

    pub(super) fn defaults(&self, config: &Config) -> Result<PlayDefaults, Problems> {
        let setting = |key, variable| config.get(&[key], &[variable]).map(|s| s.text.clone());
        let gathering = setting("defaults.gathering", "ANSIBLE_GATHERING");
        let strategy = setting("defaults.strategy", "ANSIBLE_STRATEGY");
        Ok(PlayDefaults {
            escalate: self.login.escalate || config.escalate,
            become_user: self.become_user.clone().or(config.become_user.clone()),
            connection: self.connection.clone(),
            any_errors_fatal: config
                .is_on("defaults.any_errors_fatal", "ANSIBLE_ANY_ERRORS_FATAL")?,
            gathers_no_facts: gathering.as_deref() == Some("explicit"),
            gathers_once: gathering.as_deref() == Some("smart"),
            is_free: strategy
                .is_some_and(|name| name.ends_with("free") || name.ends_with("host_pinned")),
        })
    }

    /// Does all that comes before the first change: the checks, and the question of host keys.
    pub(super) async fn executor(
        &self,
        books: Vec<Playbook>,
        controller: &Arc<Controller>,
        session: &Session,
        loading: Lap,
    ) -> Result<PlaybookExecutor, Error> {
        let executor =
            PlaybookExecutor::new(books, controller.clone(), self.limit.clone(), session.mode)?;
        let warnings = session
            .interrupts
            .unless_interrupted(executor.precheck(session.forks(self.forks)));
        session.warn(&warnings.await??);
        loading.end();
        let logins = controller.connections.hosts().into_iter().map(Into::into);
        super::host_keys::offer(&session.interrupts, logins.collect()).await?;
        Ok(executor)
    }
}

/// Runs the plays, and says so once the run has been asked to stop.
pub(super) async fn execute(
    executor: &PlaybookExecutor,
    session: &Session,
    events: Events,
) -> Result<RunEnd, Problem> {
    let announce = async {
        session.interrupts.first.cancelled().await;
        events.send(Event::Stopping);
        std::future::pending().await
    };
    let is_whole = tokio::select! {
        end = executor.run(&events) => end?,
        never = announce => never,
    };
    Ok(if is_whole {
        RunEnd::Done
    } else {
        RunEnd::Failed
    })
}

impl Play {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let flags = &self.flags;
        let lists = self.list_hosts || self.list_tasks || self.list_tags;
        let folder = self.playbooks.first().and_then(|file| file.parent());
        let folder = folder.filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        let overrides = flags.overrides(session, !lists && !self.syntax_check, None)?;
        let session = &*session;
        let loading = Lap::phase("load");
        let mut hosts = InventoryHosts::load(&overrides, Some(folder))?;
        hosts.ssh.prompt = Prompt::new(prompt::hidden);
        session.warn(&hosts.warnings);

        let mut controller = flags.controller(&hosts, folder, session);
        controller.tags = self.tags.selected();
        if let Some(play) = &mut controller.play_context {
            play.force_handlers |= self.force_handlers;
        }
        let controller = Arc::new(controller);
        let books = self.load(&hosts, &controller)?;
        if let Some(limit) = &flags.limit {
            let selection = hosts.inventory.select_leniently(limit)?;
            session.warn(&selection.unmatched);
            if selection.hosts.is_empty() {
                return Err(problem!("--limit `{limit}` leaves no host").into());
            }
        }
        if self.syntax_check {
            return self.check_syntax(&books, &controller, session);
        } else if lists {
            for book in &books {
                let listing = book.listing(&controller, flags.limit.as_deref())?;
                session.print("playbook", &self.listed(&listing), listing.clone())?;
            }
            return Ok(Exit::Done);
        }
        let executor = flags.executor(books, &controller, session, loading).await?;
        let settings = Settings {
            diff: flags.diff,
            ..session.settings()
        };
        let work = |events| execute(&executor, session, events);
        let (end, mut report) = run::watch(session, settings, work).await?;
        report.recap(controller.recaps());
        report.finish(None);
        Ok(Exit::of(end == RunEnd::Done))
    }

    fn load(
        &self,
        hosts: &InventoryHosts,
        controller: &Controller,
    ) -> Result<Vec<Playbook>, Problems> {
        let config = &hosts.config;
        let usual = self.flags.defaults(config)?;
        let (library, scope) = (play::library(config), controller.scope_without_host());
        let mut problems = Problems::default();
        let load = |file: &PathBuf| problems.take(Playbook::load(file, &library, &usual, &scope));
        let books = self.playbooks.iter().filter_map(load).collect();
        problems.or(books)
    }

    fn check_syntax(
        &self,
        books: &[Playbook],
        controller: &Controller,
        session: &Session,
    ) -> Result<Exit, Error> {
        let mut problems = Problems::default();
        for found in books.iter().map(|book| book.inspect(&controller.tags)) {
            session.warn(&found.warnings());
            problems.0.extend(found.faults.0);
        }
        problems.or(())?;
        for file in self.playbooks.iter().map(|file| file.to_string_lossy()) {
            let text = format!("playbook: {file}");
            session.print("playbook", &text, json!({"playbook": file}))?;
        }
        Ok(Exit::Done)
    }

    /// In ansible-playbook's form.
    fn listed(&self, listing: &Value) -> String {
        let words = |value: &Value, key| Vec::from_iter(items(value, key).iter().map(text_of));
        let mut lines = vec![format!("playbook: {}", text(listing, "/playbook"))];
        for (number, play) in (1..).zip(items(listing, "/plays")) {
            let (name, patterns) = (text(play, "/name"), words(play, "/pattern"));
            let (all, tags) = (patterns.join(","), words(play, "/tags").join(","));
            lines.push(format!(
                "\n  play #{number} ({all}): {name}\tTAGS: [{tags}]"
            ));
            if self.list_hosts {
                let hosts = words(play, "/hosts");
                lines.push(format!("    pattern: ['{}']", patterns.join("', '")));
                lines.push(format!("    hosts ({}):", hosts.len()));
                lines.extend(hosts.iter().map(|host| format!("      {host}")));
            }
            let tasks = items(play, "/tasks");
            lines.extend(self.list_tasks.then(|| "    tasks:".to_owned()));
            for task in tasks.iter().filter(|_| self.list_tasks) {
                let role = task.get("role").and_then(Value::as_str);
                let role = role.map(|role| format!("{role} : ")).unwrap_or_default();
                let (name, tags) = (text(task, "/name"), words(task, "/tags"));
                lines.push(format!("      {role}{name}\tTAGS: [{}]", tags.join(", ")));
            }
            if self.list_tags {
                let tags: BTreeSet<String> = tasks.iter().flat_map(|t| words(t, "/tags")).collect();
                let tags = Vec::from_iter(tags).join(", ");
                lines.push(format!("      TASK TAGS: [{tags}]"));
            }
        }
        lines.join("\n")
    }
}
